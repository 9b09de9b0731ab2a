//! What /proc shows of a process beyond its `stat`: its name, its threads, its signals and its pipes.

use super::Process;
use rustix::fs::{FileType, Mode, OFlags, Stat};
use rustix::process::Signal;
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::{fs, time::Duration};

/// What a process does with a signal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Disposition {
    Default,
    Ignored,
    /// It catches or blocks it.
    Handled,
}

impl Disposition {
    fn in_status(status: &str, signal: i32) -> Self {
        let lists = |label: &str| {
            let mask = status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix(label)?.trim(), 16).ok());
            mask.is_some_and(|mask| mask >> (signal - 1) & 1 == 1)
        };
        if lists("SigCgt:") || lists("SigBlk:") {
            Self::Handled
        } else if lists("SigIgn:") {
            Self::Ignored
        } else {
            Self::Default
        }
    }
}

/// Names a pipe, whichever process holds whichever end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pipe {
    device: u64,
    inode: u64,
}

impl Pipe {
    /// `None` for any other kind of file.
    pub fn behind(fd: impl AsFd) -> Option<Self> {
        Self::described_by(rustix::fs::fstat(fd).ok()?)
    }

    fn at(path: &PathBuf) -> Option<Self> {
        Self::described_by(rustix::fs::stat(path).ok()?)
    }

    fn described_by(stat: Stat) -> Option<Self> {
        (FileType::from_raw_mode(stat.st_mode) == FileType::Fifo)
            .then_some(Self { device: stat.st_dev, inode: stat.st_ino })
    }
}

impl Process {
    fn entry(&self, name: &str) -> PathBuf {
        format!("/proc/{}/{name}", self.pid).into()
    }

    fn text(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.entry(name)).unwrap_or_default()).into()
    }

    fn descriptors(&self) -> impl Iterator<Item = PathBuf> {
        fs::read_dir(self.entry("fd")).into_iter().flatten().flatten().map(|entry| entry.path())
    }

    /// The folder of each of its threads.
    pub(super) fn threads(&self) -> impl Iterator<Item = PathBuf> {
        fs::read_dir(self.entry("task")).into_iter().flatten().flatten().map(|entry| entry.path())
    }

    pub fn name(&self) -> String {
        self.text("comm").trim_end().into()
    }

    /// Its memory map, in which each line of a mapped file ends with the path.
    pub fn mappings(&self) -> String {
        self.text("maps")
    }

    /// A process whose first thread has ended shows as a zombie while its other threads run.
    pub fn is_alive(&self) -> bool {
        self.state != 'Z' || self.threads().count() > 1
    }

    /// The ids of those of its threads that are not waiting for an event.
    pub fn threads_awake(&self) -> Vec<i32> {
        let threads = self.threads().filter_map(|folder| Self::parse(&fs::read(folder.join("stat")).ok()?));
        threads.filter(|thread| !matches!(thread.state, 'S' | 'Z')).map(|thread| thread.pid).collect()
    }

    pub fn cpu_time(&self) -> Duration {
        Duration::from_millis(self.cpu * 1000 / rustix::param::clock_ticks_per_second())
    }

    /// By the first thread's mask, since libraries block all signals in their own threads.
    pub fn disposition(&self, signal: Signal) -> Disposition {
        Disposition::in_status(&self.text("status"), signal.as_raw())
    }

    pub fn pipe(&self, fd: u32) -> Option<Pipe> {
        Pipe::at(&self.entry(&format!("fd/{fd}")))
    }

    /// The pipes with a path that it holds only for reading. A link's mode shows how its file was opened.
    pub fn named_pipes_read(&self) -> Vec<Pipe> {
        let only_reads = |link: &PathBuf| link.symlink_metadata().is_ok_and(|it| it.permissions().mode() & 0o200 == 0);
        let has_path = |link: &PathBuf| link.read_link().is_ok_and(|target| target.is_absolute());
        self.descriptors().filter(only_reads).filter(has_path).filter_map(|link| Pipe::at(&link)).collect()
    }

    /// The bytes that wait in its stdin, if that is a pipe.
    pub fn unread_input(&self) -> u64 {
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let reader = self.pipe(0).and_then(|_| rustix::fs::open(self.entry("fd/0"), flags, Mode::empty()).ok());
        reader.and_then(|reader| rustix::io::ioctl_fionread(reader).ok()).unwrap_or(0)
    }

    /// Other than the one for the wire-up, which it may have inherited.
    pub fn has_socket(&self) -> bool {
        let wire_up = self.entry(&format!("fd/{}", crate::sys::spawn::PMI_FD));
        let is_socket = |link: PathBuf| {
            rustix::fs::stat(&link).is_ok_and(|stat| FileType::from_raw_mode(stat.st_mode) == FileType::Socket)
        };
        self.descriptors().filter(|link| *link != wire_up).any(is_socket)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_blocked_signal_counts_as_handled_and_an_ignored_one_does_not() {
        let status = "SigPnd:\t0000000000000004\nSigBlk:\t0000000000000001\nSigIgn:\t0000000000004001\nSigCgt:\t0000000000000002\n";
        let expected = [Disposition::Handled, Disposition::Handled, Disposition::Default, Disposition::Ignored];
        assert_eq!([1, 2, 3, 15].map(|signal| Disposition::in_status(status, signal)), expected);
    }
}
