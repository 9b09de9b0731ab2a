//! The private folder in which a host keeps the programs and files that it has been sent.

use rustix::fs::{CWD, RenameFlags};
use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::{fs, fs::File, time::Duration};

/// What has not been used for this long goes when something new comes.
const KEPT_FOR: Duration = Duration::from_secs(7 * 24 * 3600);

pub fn path(parent: &str) -> PathBuf {
    Path::new(parent).join(format!("muster-{}", rustix::process::geteuid().as_raw()))
}

/// Makes the folder, or checks that the one which is there is this user's alone.
pub fn open(parent: &str) -> io::Result<PathBuf> {
    let folder = path(parent);
    fs::DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
    let found = folder.symlink_metadata()?;
    let is_private = found.is_dir() && found.uid() == rustix::process::geteuid().as_raw() && found.mode() & 0o022 == 0;
    if is_private { Ok(folder) } else { Err(io::Error::other("it is not a folder that only this user can write to")) }
}

pub fn sweep(folder: &Path) {
    let is_old = |found: fs::Metadata| found.modified().is_ok_and(|at| at.elapsed().is_ok_and(|age| age > KEPT_FOR));
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        if entry.metadata().is_ok_and(is_old) && !std::env::current_exe().is_ok_and(|own| own == entry.path()) {
            let _ = fs::remove_file(entry.path()).or_else(|_| fs::remove_dir_all(entry.path()));
        }
    }
}

/// Whether `target` is a copy of the cached file. On a shared disk it may be the very original. Anything else of that
/// name is the error `AlreadyExists`.
pub(crate) fn is_delivered(cached: &Path, target: &Path) -> io::Result<bool> {
    match target.symlink_metadata() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
        Err(error) => Err(error),
        Ok(_) if target.is_file() && have_same_content(cached, target)? => Ok(true),
        Ok(_) => Err(io::ErrorKind::AlreadyExists.into()),
    }
}

/// Makes `target` a copy of a cached file, in one step that replaces nothing. `mark` keeps the hosts' unfinished copies
/// apart.
pub(crate) fn deliver(cached: &Path, target: &Path, mark: &str) -> io::Result<()> {
    let unfinished = target.with_file_name(format!(".muster.{mark}"));
    let writable = fs::Permissions::from_mode(cached.metadata()?.mode() | 0o200);
    let copied = fs::copy(cached, &unfinished).and_then(|_| fs::set_permissions(&unfinished, writable));
    // NFS has only the link, and some other file systems only the rename.
    let rename = |_| rustix::fs::renameat_with(CWD, &unfinished, CWD, target, RenameFlags::NOREPLACE);
    let placed = copied.and_then(|()| Ok(fs::hard_link(&unfinished, target).or_else(rename)?));
    let _ = fs::remove_file(&unfinished);
    // Another host may have been quicker.
    placed.or_else(|error| if is_delivered(cached, target)? { Ok(()) } else { Err(error) })
}

fn have_same_content(one: &Path, other: &Path) -> io::Result<bool> {
    if one.metadata()?.len() != other.metadata()?.len() {
        return Ok(false);
    }
    let mut one = BufReader::new(File::open(one)?);
    let mut other = BufReader::new(File::open(other)?);
    loop {
        let left = one.fill_buf()?;
        let right = other.fill_buf()?;
        let length = left.len().min(right.len());
        if length == 0 || left[..length] != right[..length] {
            return Ok(length == 0);
        }
        one.consume(length);
        other.consume(length);
    }
}
