//! Finds the processes below this one, and signals them without the risk of hitting a stranger.
//!
//! A process is known by its id and its start time together. It is signalled through a descriptor that has been checked
//! against both, so an id that has gone to another process is never hit.

mod details;

pub use details::{Disposition, Pipe};

use rustix::fs::{Mode, OFlags};
use rustix::process::Signal;
use std::collections::HashMap;
use std::os::fd::OwnedFd;

/// What a shepherd calls itself, as `ps` shows it.
pub const SHEPHERD_NAME: &std::ffi::CStr = c"muster-shepherd";

/// A process as it was at one moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Process {
    pub pid: i32,
    pub parent: i32,
    pub group: i32,
    pub session: i32,
    /// In clock ticks since boot. With the id, it names the process for good.
    pub started: u64,
    /// As `ps` shows it.
    pub state: char,
    /// In clock ticks, with those of the children that it has waited for.
    pub cpu: u64,
    pub resident_pages: u64,
}

impl Process {
    fn parse(stat: &[u8]) -> Option<Self> {
        // The name between the brackets may hold anything, brackets included.
        let stat = String::from_utf8_lossy(stat);
        let (head, tail) = stat.rsplit_once(") ")?;
        let fields: Vec<_> = tail.split(' ').collect();
        let number = |index: usize| fields.get(index)?.parse::<u64>().ok();
        Some(Self {
            pid: head.split(' ').next()?.parse().ok()?,
            state: fields[0].chars().next()?,
            parent: number(1)? as i32,
            group: number(2)? as i32,
            session: number(3)? as i32,
            cpu: (11..15).filter_map(number).sum(),
            started: number(19)?,
            resident_pages: number(21)?,
        })
    }

    /// The folder under /proc serves as a pidfd, and what is read through it is about that same process.
    fn open(name: &str) -> Option<(Self, OwnedFd)> {
        let open = OFlags::RDONLY | OFlags::CLOEXEC;
        let folder = rustix::fs::open(format!("/proc/{name}"), open | OFlags::DIRECTORY, Mode::empty()).ok()?;
        let mut stat = [0; 1024];
        let length =
            rustix::io::read(rustix::fs::openat(&folder, "stat", open, Mode::empty()).ok()?, &mut stat).ok()?;
        Some((Self::parse(&stat[..length])?, folder))
    }

    /// The processes above the calling one, nearest first.
    pub fn ancestors() -> impl Iterator<Item = Self> {
        let read = |name: &str| Self::open(name).map(|(process, _)| process);
        std::iter::successors(read("self"), move |child| read(&child.parent.to_string())).skip(1)
    }

    /// Whether the list holds this same process, as it was at any time.
    pub fn is_among(&self, others: &[Self]) -> bool {
        others.iter().any(|other| (other.pid, other.started) == (self.pid, self.started))
    }

    /// Does nothing if the process has ended, even if another has its id by now.
    pub fn signal(&self, signal: Signal) {
        if let Some((_, pidfd)) = Self::open(&self.pid.to_string()).filter(|(now, _)| now.started == self.started) {
            let _ = rustix::process::pidfd_send_signal(pidfd, signal);
        }
    }
}

/// The machine's processes at one moment.
#[derive(Debug)]
pub struct Census {
    pub own: Option<Process>,
    by_parent: HashMap<i32, Vec<Process>>,
}

impl Census {
    pub fn take() -> Self {
        let names = std::fs::read_dir("/proc").into_iter().flatten().flatten();
        let names = names.filter_map(|entry| entry.file_name().into_string().ok());
        let mut by_parent: HashMap<_, Vec<_>> = HashMap::new();
        for name in names.filter(|name| name.starts_with(|first: char| first.is_ascii_digit())) {
            if let Some((found, _)) = Process::open(&name) {
                by_parent.entry(found.parent).or_default().push(found);
            }
        }
        Self { own: Process::open("self").map(|(own, _)| own), by_parent }
    }

    /// Only of the processes below this one, at a cost that does not grow with the rest of the machine. The kernel's
    /// lists of children may skip one while another ends, so this is for measuring and not for signalling.
    pub fn take_quickly() -> Self {
        if !std::path::Path::new("/proc/thread-self/children").exists() {
            return Self::take();
        }
        Self::below(rustix::process::getpid().as_raw_pid())
    }

    /// As [`Self::take_quickly`], from another process down. A kernel without lists of children shows it none.
    pub fn below(pid: i32) -> Self {
        let own = Process::open(&pid.to_string()).map(|(own, _)| own);
        let mut by_parent = HashMap::new();
        let mut parents = Vec::from_iter(own);
        while let Some(parent) = parents.pop() {
            let ids: String =
                parent.threads().filter_map(|thread| std::fs::read_to_string(thread.join("children")).ok()).collect();
            let children: Vec<_> = ids.split_whitespace().filter_map(Process::open).map(|(child, _)| child).collect();
            parents.extend(&children);
            by_parent.insert(parent.pid, children);
        }
        Self { own, by_parent }
    }

    pub fn children(&self) -> Vec<Process> {
        self.own.map(|own| self.children_of(&own).collect()).unwrap_or_default()
    }

    pub fn living_descendants(&self) -> Vec<Process> {
        let mut all = self.families(self.children());
        all.retain(Process::is_alive);
        all
    }

    fn children_of(&self, parent: &Process) -> impl Iterator<Item = Process> {
        // A child that is older than its parent was read while an earlier process had the parent's id.
        let started = parent.started;
        self.by_parent.get(&parent.pid).into_iter().flatten().copied().filter(move |child| child.started >= started)
    }

    /// These processes and all below them, parents first.
    pub fn families(&self, mut found: Vec<Process>) -> Vec<Process> {
        let mut next = 0;
        while let Some(&parent) = found.get(next) {
            found.extend(self.children_of(&parent));
            next += 1;
        }
        found
    }
}

/// The shepherds of launches that the ranks have made, and all below them. Such a launch passes a signal on to its
/// own ranks, which would get it twice if it were sent to them as well.
pub fn of_nested_launches() -> Vec<Process> {
    let census = Census::take_quickly();
    let mut shepherds = census.families(census.children());
    shepherds.retain(|process| process.name().as_bytes() == SHEPHERD_NAME.to_bytes());
    census.families(shepherds)
}

/// Every process below this one.
pub fn all() -> Vec<Process> {
    let census = Census::take();
    census.families(census.children())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_that_looks_like_fields_does_not_shift_them() {
        let stat = b"7 (a) S 1 (\xff) R 3 4 5 0 -1 0 0 0 0 0 10 20 1 2 20 0 1 0 99 4096 12 0\n";
        let expected =
            Process { pid: 7, parent: 3, group: 4, session: 5, started: 99, state: 'R', cpu: 33, resident_pages: 12 };
        assert_eq!(Process::parse(stat), Some(expected));
    }
}
