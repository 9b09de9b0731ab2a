//! The file that takes the output of a job which names none. A job that says nothing gets no file.
//!
//! All logs share a disk with each other and with the journal. A job that floods it is ended while some room is left.
//! The output of any other job waits here while the disk is full, and the job waits with it.

use super::disk::Disk;
use muster_model::{byte_size, printable};
use std::cell::Cell;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::PathBuf;
use std::rc::Rc;

/// The disk is looked at when a log has grown by a part of the room that was left, within these bounds.
const FIRST_LOOK: u64 = 32 << 10;
const LONGEST_STRIDE: u64 = 16 << 20;

/// The length of the longest log that the keeper has written.
pub type Longest = Rc<Cell<u64>>;

#[derive(Debug)]
pub struct Log {
    path: PathBuf,
    file: Option<File>,
    length: u64,
    longest: Longest,
    /// How much more may be written before the disk is looked at.
    allowance: u64,
    /// What the disk has had no room for.
    waiting: Vec<u8>,
    /// Nothing more is written.
    has_failed: bool,
}

fn is_lack_of_room(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}

impl Log {
    pub fn new(path: PathBuf, longest: Longest) -> Self {
        Self { path, file: None, length: 0, longest, allowance: FIRST_LOOK, waiting: Vec::new(), has_failed: false }
    }

    pub fn is_begun(&self) -> bool {
        self.file.is_some()
    }

    pub fn is_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// An error means that the job must fail.
    pub fn write(&mut self, bytes: &[u8]) -> Result<(), String> {
        if self.is_waiting() {
            self.waiting.extend_from_slice(bytes);
            return Ok(());
        } else if self.has_failed {
            return Ok(());
        }
        let mut rest = bytes;
        let problem = match self.append(&mut rest) {
            Ok(()) => return Ok(()),
            Err(error) if !is_lack_of_room(&error) => error.to_string(),
            Err(_) if self.floods(None) => {
                format!("the disk is nearly full, and this log holds {}", byte_size(self.length))
            }
            Err(_) => {
                // Whoever makes room may remove the file.
                (self.waiting, self.file) = (rest.into(), None);
                return Ok(());
            }
        };
        self.has_failed = true;
        Err(format!("cannot write to '{}': {problem}", printable(&self.path)))
    }

    /// Writes what has been waiting, if there is room now.
    pub fn try_again(&mut self) -> Result<(), String> {
        let waiting = std::mem::take(&mut self.waiting);
        self.write(&waiting)
    }

    pub fn drop_waiting(&mut self) {
        self.waiting = Vec::new();
    }

    /// Adds one of muster's own messages, if it can.
    pub fn say(&mut self, line: &str) {
        let line = format!("muster: {line}\n");
        if self.is_waiting() {
            self.waiting.extend_from_slice(line.as_bytes());
        } else if let Ok(file) = self.open() {
            let _ = file.write_all(line.as_bytes());
        }
    }

    fn open(&mut self) -> io::Result<&mut File> {
        let file = match self.file.take() {
            Some(file) => file,
            None => {
                let open = || File::options().append(true).create(true).mode(0o600).open(&self.path);
                let file = match (open(), self.path.parent()) {
                    (Err(error), Some(logs)) if error.kind() == io::ErrorKind::NotFound => {
                        fs::DirBuilder::new().mode(0o700).create(logs).and_then(|()| open())?
                    }
                    (opened, _) => opened?,
                };
                let found = file.metadata()?;
                if found.uid() != rustix::process::geteuid().as_raw() {
                    return Err(io::Error::other("it is another user's"));
                }
                self.length = found.len();
                file
            }
        };
        Ok(self.file.insert(file))
    }

    /// Leaves in `rest` what has not been written.
    fn append(&mut self, rest: &mut &[u8]) -> io::Result<()> {
        while !rest.is_empty() {
            if self.allowance == 0 && self.floods(self.disk()) {
                return Err(io::ErrorKind::StorageFull.into());
            } else if self.allowance == 0 {
                self.allowance =
                    self.disk().map_or(LONGEST_STRIDE, |disk| disk.room() / 16).clamp(FIRST_LOOK, LONGEST_STRIDE);
            }
            let piece = &rest[..rest.len().min(self.allowance as usize)];
            let written = self.open()?.write(piece)?;
            *rest = &rest[written..];
            self.length += written as u64;
            self.allowance -= written as u64;
            self.longest.set(self.longest.get().max(self.length));
        }
        Ok(())
    }

    fn disk(&self) -> Option<Disk> {
        rustix::fs::fstatvfs(self.file.as_ref()?).ok().map(Disk::from)
    }

    /// `None` stands for a disk that has refused a write, which a quota may do while the disk has room.
    fn floods(&self, disk: Option<Disk>) -> bool {
        let disk = disk.or_else(|| Some(Disk { free: 0, ..self.disk()? }));
        disk.is_some_and(|disk| disk.is_flooded_by(self.length, self.longest.get()))
    }
}
