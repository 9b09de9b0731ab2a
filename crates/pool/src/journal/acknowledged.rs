//! How much of a journal is known to have reached the disk, in a small file beside it.
//!
//! The journal alone cannot tell a write that never finished from damage to its end. This file is written after each
//! sync, so it may say too little, and never says too much.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

/// The start of a journal that users may have been told of.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Acknowledged {
    pub bytes: u64,
    /// The highest id that has been given out.
    pub jobs: u32,
}

impl Acknowledged {
    /// Its length is fixed, so that it can be written on a full disk.
    fn line(self) -> String {
        let numbers = format!("{:020} {:010}", self.bytes, self.jobs);
        format!("{numbers} {:.16}\n", blake3::hash(numbers.as_bytes()).to_hex())
    }

    /// `None` if the file is missing or fails its checksum.
    pub fn read(path: &Path) -> Option<Self> {
        let line = std::fs::read_to_string(path).ok()?;
        let mut words = line.split(' ');
        let stated = Self { bytes: words.next()?.parse().ok()?, jobs: words.next()?.parse().ok()? };
        (stated.line() == line).then_some(stated)
    }

    pub(super) fn write(self, file: &File) -> io::Result<()> {
        file.write_all_at(self.line().as_bytes(), 0)
    }
}
