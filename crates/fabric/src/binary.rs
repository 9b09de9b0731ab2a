//! The running muster binary, which every agent must share.

use std::os::unix::fs::MetadataExt;
use std::{fs::File, io, path::PathBuf};

/// Still the running binary after its file has been replaced.
const SELF: &str = "/proc/self/exe";

/// muster's own file, as a host that lacks it is sent it.
#[derive(Debug)]
pub struct Binary {
    pub path: PathBuf,
    pub file: File,
    pub size: u64,
    pub owner: u32,
    /// A hash of the content, in hexadecimal.
    pub build: String,
}

impl Binary {
    pub fn own() -> io::Result<Self> {
        let file = File::open(SELF)?;
        let found = file.metadata()?;
        let build = muster_io::build_id()
            .map(Into::into)
            .ok_or_else(|| io::Error::other("muster was linked without a build id"))?;
        Ok(Self { path: std::env::current_exe()?, file, size: found.len(), owner: found.uid(), build })
    }
}
