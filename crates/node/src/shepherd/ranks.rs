//! The ranks on this node and all below them: collecting their ends, and signalling them.

use super::token::Token;
use crate::descendants::{self, Census, Disposition, Process};
use crate::program;
use crate::sys::process::{self, Children};
use muster_io::{Interest, Poller};
use muster_message::{Ending, Family, Phase, Proc, Procs, Usage};
use rustix::process::{Pid, Signal};
use std::collections::{BTreeMap, HashSet};
use std::time::Instant;
use std::{io, os::fd::OwnedFd};

/// A rank that has been started and not yet collected.
#[derive(Debug)]
pub struct Running {
    pub proc: Proc,
    /// Also the id of its process group, and not given to another before the rank is collected.
    pub pid: Pid,
    pub pidfd: OwnedFd,
    pub started: Instant,
    pub links_mpi: bool,
}

/// The running ranks of one job on this node.
#[derive(Debug, Default)]
pub struct Ranks {
    running: BTreeMap<u32, Running>,
    pids: HashSet<Pid>,
}

impl Ranks {
    pub fn add(&mut self, index: u32, rank: Running, poller: &Poller) -> io::Result<()> {
        poller.add(&rank.pidfd, Token::Rank(index).into(), Interest::IN)?;
        self.pids.insert(rank.pid);
        self.running.insert(index, rank);
        Ok(())
    }

    pub fn running(&self) -> impl ExactSizeIterator<Item = &Running> {
        self.running.values()
    }

    /// Whether a rank that still runs leads this process group.
    pub fn leads(&self, group: i32) -> bool {
        Pid::from_raw(group).is_some_and(|leader| self.pids.contains(&leader))
    }

    /// The MPI family of the rank's topmost process that has loaded a library and has children. Behind a wrapper,
    /// that is the rank's own program, and a client of the other family is its subprocess.
    pub fn family_of_parent(&self, proc: Proc) -> Option<Family> {
        let rank = self.running.values().find(|rank| rank.proc == proc)?;
        let census = Census::below(rank.pid.as_raw_pid());
        let processes = census.families(Vec::from_iter(census.own));
        let mut parents = processes.iter().filter(|parent| processes.iter().any(|child| child.parent == parent.pid));
        parents.find_map(|parent| program::family_of_loaded(&parent.mappings()))
    }

    /// Gives up on ranks that cannot be ended.
    pub fn forget(&mut self) {
        self.running.clear();
    }

    /// The ending lacks the rank's phase, and whether it was stopped.
    pub fn collect(&mut self, index: u32, now: Instant) -> Option<Ending> {
        let (exit, usage) = process::reap(self.running.get(&index)?.pid)?;
        let Running { proc, pid, started, links_mpi, .. } = self.running.remove(&index)?;
        self.pids.remove(&pid);
        let pid = pid.as_raw_pid() as u32;
        let usage = Usage { wall: now.saturating_duration_since(started), ..usage };
        Some(Ending { proc, pid, exit, phase: Phase::default(), links_mpi, was_stopped: false, usage })
    }

    /// Collects the orphans that have ended, and says whether the shepherd still has children. It stops at a rank,
    /// whose turn comes with its pidfd.
    pub fn collect_orphans(&mut self) -> bool {
        loop {
            match process::children() {
                Children::Ended(pid) if !self.pids.contains(&pid) => _ = process::reap(pid),
                children => return children != Children::None,
            }
        }
    }

    /// Where some of a rank's processes handle the signal, the others are spared. A wrapper or a `tee` would die of it, and
    /// take the program with it before that has written its checkpoint.
    pub fn signal_ranks(&self, signal: Signal) {
        let is_job_control = [Signal::CONT, Signal::TSTP, Signal::TTIN, Signal::TTOU].contains(&signal);
        let mut handlers = if is_job_control { Vec::new() } else { descendants::all() };
        handlers.retain(|process| self.leads(process.group) && process.disposition(signal) == Disposition::Handled);
        let groups_with_handlers: HashSet<i32> = handlers.iter().map(|process| process.group).collect();
        handlers.iter().for_each(|process| process.signal(signal));
        for rank in self.running.values().filter(|rank| !groups_with_handlers.contains(&rank.pid.as_raw_pid())) {
            let _ = rustix::process::kill_process_group(rank.pid, signal);
        }
    }

    pub fn signal_some(&self, procs: &Procs, signal: Signal) {
        for rank in self.running.values().filter(|rank| procs.contains(rank.proc)) {
            let _ = rustix::process::kill_process_group(rank.pid, signal);
        }
    }

    /// Signals those processes of the chosen ranks that handle the signal, so that no wrapper dies of it.
    pub fn signal_handlers(&self, is_chosen: impl Fn(Proc) -> bool, signal: Signal) {
        for rank in self.running.values().filter(|rank| is_chosen(rank.proc)) {
            let census = Census::below(rank.pid.as_raw_pid());
            let processes = census.families(Vec::from_iter(census.own));
            for process in processes.iter().filter(|process| process.disposition(signal) == Disposition::Handled) {
                process.signal(signal);
            }
        }
    }

    pub fn signal_leaders(&self, signal: Signal) {
        for rank in self.running.values() {
            let _ = rustix::process::pidfd_send_signal(&rank.pidfd, signal);
        }
    }

    /// Also reaches those that have left their rank's process group, or outlived the rank.
    pub fn signal_all(&self, signals: &[Signal], spared: &[Process]) {
        // A whole group is signalled at once where it can be, so that no fork escapes.
        let is_whole = |group: i32| self.leads(group) && spared.iter().all(|process| process.group != group);
        for rank in self.running.values().filter(|rank| is_whole(rank.pid.as_raw_pid())) {
            for &signal in signals.iter() {
                let _ = rustix::process::kill_process_group(rank.pid, signal);
            }
        }
        if process::children() != Children::None {
            for other in descendants::all().iter().filter(|other| !is_whole(other.group) && !other.is_among(spared)) {
                for &signal in signals.iter() {
                    other.signal(signal);
                }
            }
        }
    }
}
