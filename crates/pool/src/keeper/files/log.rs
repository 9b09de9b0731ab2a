//! Appends to a job's log.
//!
//! All logs share a disk with each other and with the journal. A job that floods it is refused while some room is left.
//! The file is closed after each append, since closing may block too, and since whoever makes room may remove it.

use super::disk::Disk;
use muster_model::{byte_size, printable};
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The disk is looked at when a log has grown by a part of the room that was left, within these bounds.
pub const FIRST_LOOK: u64 = 32 << 10;
const LONGEST_STRIDE: u64 = 16 << 20;

/// The length of the longest log that the keeper has written.
pub type LongestLog = Arc<AtomicU64>;

/// Bytes for the end of a log.
#[derive(Debug)]
pub struct Append {
    pub path: PathBuf,
    pub bytes: Vec<u8>,
    /// How much may be written before the disk is looked at. `None` for muster's own messages, which are written if
    /// they can be, and never fail the job.
    pub allowance: Option<u64>,
}

/// With what is left of the allowance, if the append had one and has succeeded.
pub type Appended = Result<Option<u64>, WriteFailure>;

/// Why an [`Append`] has not been written in full.
#[derive(Debug)]
pub enum WriteFailure {
    /// Something else has filled the disk, and these bytes are left.
    NoRoom(Vec<u8>),
    /// The job must fail.
    Fatal(String),
}

struct OpenLog<'a> {
    file: File,
    length: u64,
    longest: &'a AtomicU64,
}

fn is_lack_of_room(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}

impl Append {
    pub fn perform(self, longest: &AtomicU64) -> Appended {
        let log = OpenLog::open(&self.path, longest);
        let Some(allowance) = self.allowance else {
            let _ = log.and_then(|mut log| log.file.write_all(&self.bytes));
            return Ok(None);
        };
        let fatal = |problem| WriteFailure::Fatal(format!("cannot write to '{}': {problem}", printable(&self.path)));
        let mut rest = &self.bytes[..];
        let error = match log {
            Err(error) => error,
            Ok(mut log) => match log.append(&mut rest, allowance) {
                Ok(allowance) => return Ok(Some(allowance)),
                // A quota may refuse a write while the disk has room.
                Err(error) if is_lack_of_room(&error) && log.floods(log.disk().map(Disk::when_full)) => {
                    return Err(fatal(format!(
                        "the disk is nearly full, and this log holds {}",
                        byte_size(log.length)
                    )));
                }
                Err(error) => error,
            },
        };
        Err(if is_lack_of_room(&error) { WriteFailure::NoRoom(rest.into()) } else { fatal(error.to_string()) })
    }
}

impl<'a> OpenLog<'a> {
    fn open(path: &Path, longest: &'a AtomicU64) -> io::Result<Self> {
        let open = || File::options().append(true).create(true).mode(0o600).open(path);
        let file = match (open(), path.parent()) {
            (Err(error), Some(logs)) if error.kind() == io::ErrorKind::NotFound => {
                // Another job's thread may be quicker.
                let made = fs::DirBuilder::new().mode(0o700).create(logs);
                open().map_err(|error| made.err().unwrap_or(error))?
            }
            (opened, _) => opened?,
        };
        let found = file.metadata()?;
        if found.uid() != rustix::process::geteuid().as_raw() {
            return Err(io::Error::other("it is another user's"));
        }
        Ok(Self { file, length: found.len(), longest })
    }

    /// Leaves in `rest` what has not been written, and gives what is left of the allowance.
    fn append(&mut self, rest: &mut &[u8], mut allowance: u64) -> io::Result<u64> {
        while !rest.is_empty() {
            if allowance == 0 {
                let disk = self.disk();
                if self.floods(disk) {
                    return Err(io::ErrorKind::StorageFull.into());
                }
                allowance = disk.map_or(LONGEST_STRIDE, |disk| disk.room() / 16).clamp(FIRST_LOOK, LONGEST_STRIDE);
            }
            let written = self.file.write(&rest[..rest.len().min(allowance as usize)])?;
            *rest = &rest[written..];
            self.length += written as u64;
            allowance -= written as u64;
            self.longest.fetch_max(self.length, Relaxed);
        }
        Ok(allowance)
    }

    fn disk(&self) -> Option<Disk> {
        rustix::fs::fstatvfs(&self.file).ok().map(Disk::from)
    }

    fn floods(&self, disk: Option<Disk>) -> bool {
        disk.is_some_and(|disk| disk.is_flooded_by(self.length, self.longest.load(Relaxed)))
    }
}
