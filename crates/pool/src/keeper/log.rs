//! The file that takes the output of a job which names none. A job that says nothing gets no file.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

#[derive(Debug)]
pub struct Log {
    path: PathBuf,
    file: Option<File>,
}

impl Log {
    pub fn new(path: PathBuf) -> Self {
        Self { path, file: None }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn is_begun(&self) -> bool {
        self.file.is_some()
    }

    pub fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        let open = || File::options().append(true).create(true).mode(0o600).open(&self.path);
        let file = self.file.take().map_or_else(open, Ok)?;
        self.file.insert(file).write_all(bytes)
    }

    /// Adds one of muster's own messages, if it can.
    pub fn say(&mut self, line: &str) {
        let _ = self.write(format!("muster: {line}\n").as_bytes());
    }
}
