//! Sees to it that `TMPDIR` names a folder in which muster and the libraries can write, or is not set.

use rustix::fs::Access;
use std::ffi::{OsStr, OsString};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

pub const NAME: &str = "TMPDIR";

pub fn is_usable(folder: &Path) -> bool {
    // The dot fails for a file that is no folder.
    folder.is_absolute() && rustix::fs::access(folder.join("."), Access::WRITE_OK | Access::EXEC_OK).is_ok()
}

/// Makes the folder, for this user alone, unless it is there. Says whether it can be used.
pub fn make(folder: &Path) -> bool {
    is_usable(folder)
        || (std::fs::DirBuilder::new().recursive(true).mode(0o700).create(folder).is_ok() && is_usable(folder))
}

/// The value to use in place of `written`. A relative one counts from `start`, so that it still holds for a process
/// that changes its folder. One that cannot be used gives way to this host's own.
pub fn settle(written: &OsStr, start: &Path, may_make: bool) -> Option<OsString> {
    let folder = start.join(written);
    if !written.is_empty() && if may_make { make(&folder) } else { is_usable(&folder) } {
        return Some(folder.into());
    }
    std::env::var_os(NAME).filter(|own| is_usable(own.as_ref()))
}
