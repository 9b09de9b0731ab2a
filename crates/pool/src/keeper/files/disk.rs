//! Telling the job that floods a disk with its output from those that only find it full.

use rustix::fs::StatVfs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// The room that a flood must leave, unless that is more than a quarter of the disk.
const RESERVE: u64 = 64 << 20;
/// Output of this size is large on any disk.
const LARGE: u64 = 1 << 30;

/// In bytes.
#[derive(Clone, Copy, Debug)]
pub struct Disk {
    pub size: u64,
    pub free: u64,
}

impl From<StatVfs> for Disk {
    fn from(found: StatVfs) -> Self {
        Self {
            size: found.f_blocks.saturating_mul(found.f_frsize),
            free: found.f_bavail.saturating_mul(found.f_frsize),
        }
    }
}

impl Disk {
    pub fn when_full(self) -> Self {
        Self { free: 0, ..self }
    }

    /// What is free beyond the reserve.
    pub fn room(self) -> u64 {
        self.free.saturating_sub(RESERVE.min(self.size / 4))
    }

    /// Whether output of this length is what fills the disk. `longest` is that of any job.
    pub fn is_flooded_by(self, length: u64, longest: u64) -> bool {
        self.size > 0 && self.room() == 0 && length >= LARGE.min(self.size / 8) && length >= longest / 2
    }
}

/// The files that one run's own nodes write, as far as the keeper sees them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NamedFiles(Arc<[PathBuf]>);

/// Whether a run has failed because the files of another fill its disk.
#[derive(Debug)]
pub struct RoomQuestion {
    pub own: NamedFiles,
    /// Those of the other runs.
    pub running: Vec<NamedFiles>,
    /// Those of the ended runs that have been found to fill their disks.
    pub floods: Vec<NamedFiles>,
}

/// What the disks have shown for a [`RoomQuestion`].
#[derive(Debug, Default)]
pub struct RoomAnswer {
    pub is_crowded_out: bool,
    /// The run's own files, if those fill the disk.
    pub new_flood: Option<NamedFiles>,
    /// Those that fill their disks no longer.
    pub ended_floods: Vec<NamedFiles>,
}

impl RoomQuestion {
    pub fn answer(self) -> RoomAnswer {
        let (floods, ended_floods): (Vec<_>, Vec<_>) = self.floods.into_iter().partition(NamedFiles::are_flood);
        let is_crowded_out = self.own.are_crowded_out(self.running.iter().chain(&floods));
        let new_flood = Some(self.own).filter(|own| !is_crowded_out && own.are_flood());
        RoomAnswer { is_crowded_out, new_flood, ended_floods }
    }
}

/// The disk that has the file, or would have it, with its device's number.
fn disk_of(path: &Path) -> Option<(Disk, u64)> {
    let (there, found) = path.ancestors().find_map(|path| Some((path, path.metadata().ok()?)))?;
    Some((rustix::fs::statvfs(there).ok()?.into(), found.dev()))
}

impl NamedFiles {
    pub fn new(paths: Vec<PathBuf>) -> Self {
        Self(paths.into())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn length_on(&self, device: u64) -> u64 {
        let found = self.0.iter().filter_map(|path| path.metadata().ok());
        found.filter(|found| found.dev() == device).map(|found| found.len()).sum()
    }

    /// Whether these files fill their disk.
    fn are_flood(&self) -> bool {
        let disk = self.0.first().and_then(|path| disk_of(path));
        disk.is_some_and(|(disk, device)| disk.is_flooded_by(self.length_on(device), 0))
    }

    /// Whether the files of another run fill the disk of these.
    fn are_crowded_out<'a>(&self, others: impl Iterator<Item = &'a Self>) -> bool {
        let Some((disk, device)) = self.0.first().and_then(|path| disk_of(path)).filter(|(disk, _)| disk.room() == 0)
        else {
            return false;
        };
        let longest = others.map(|other| other.length_on(device)).max().unwrap_or(0);
        disk.is_flooded_by(longest, 0) && !disk.is_flooded_by(self.length_on(device), longest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_large_output_on_a_nearly_full_disk_is_a_flood() {
        let floods = |size: u64, free: u64, length: u64, longest: u64| {
            Disk { size: size << 20, free: free << 20 }.is_flooded_by(length << 20, longest << 20)
        };
        assert!(floods(100, 20, 80, 80) && floods(1 << 20, 60, 2000, 3000));
        assert!(!floods(100, 30, 70, 70), "there is room");
        assert!(!floods(100, 0, 5, 5), "something else has filled the disk");
        assert!(!floods(100, 0, 20, 75), "another job has");
    }
}
