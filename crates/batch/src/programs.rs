//! Finding a batch system's own programs, since muster may stand in for them earlier on the path.

use std::ffi::OsStr;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

/// What an agent says once it runs. Every build of muster holds these bytes, and no other program does.
pub const AGENT_IS_READY: &str = "muster-agent-is-ready\n";

pub fn on_path<'a>(name: &'a OsStr, path: &'a OsStr) -> impl Iterator<Item = PathBuf> + 'a {
    let is_program = |file: &PathBuf| file.is_file() && rustix::fs::access(file, rustix::fs::Access::EXEC_OK).is_ok();
    std::env::split_paths(path).map(move |folder| folder.join(name)).filter(is_program)
}

/// The first program of this name on `path` that is not muster standing in for it.
pub fn find_real(name: &OsStr, path: &OsStr) -> Option<PathBuf> {
    let identity = |file: &Path| file.metadata().ok().map(|found| (found.dev(), found.ino()));
    let own = identity("/proc/self/exe".as_ref());
    on_path(name, path).find(|file| identity(file) != own && !std::fs::read(file).is_ok_and(|bytes| is_muster(&bytes)))
}

/// A command that asks the batch system's own program, if there is one.
pub(crate) fn real(name: &str) -> Option<Command> {
    let mut command = Command::new(find_real(name.as_ref(), &std::env::var_os("PATH")?)?);
    command.stdin(Stdio::null());
    Some(command)
}

/// Whether a file is any build of muster, or a script that calls it.
fn is_muster(content: &[u8]) -> bool {
    if content.starts_with(b"#!") {
        content.split(|byte| !byte.is_ascii_alphanumeric()).any(|word| word == b"muster")
    } else {
        memchr::memmem::find(content, AGENT_IS_READY.as_bytes()).is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn muster_is_known_in_any_build_and_behind_a_script() {
        assert!(is_muster(&std::fs::read("/proc/self/exe").unwrap()));
        assert!(is_muster(b"#!/bin/sh\nexec /opt/bin/muster srun \"$@\"\n"));
        assert!(!is_muster(b"#!/bin/sh\nexec /home/mustermann/bin/srun \"$@\"\n"));
        assert!(!is_muster(&std::fs::read("/bin/sh").unwrap()));
    }
}
