//! The ranks on this node and all below them: collecting their ends, signalling them, and seeing that none is left.

use super::token::Token;
use crate::descendants;
use crate::sys::process::{self, Children};
use crate::{Interest, Poller};
use muster_message::{Ending, Phase, Proc, Usage};
use rustix::process::{Pid, Signal};
use std::collections::{BTreeMap, HashSet};
use std::time::{Duration, Instant};
use std::{io, os::fd::OwnedFd};

/// What ranks leave running, such as the `tee` behind a redirection, may take this long to end by itself.
const LINGER: Duration = Duration::from_millis(250);
/// SIGKILL is repeated this often, for processes that were forked while it went round.
const KILL_INTERVAL: Duration = Duration::from_millis(50);
/// A process that outlasts SIGKILL this long is stuck in the kernel or belongs to another user.
const KILL_PATIENCE: Duration = Duration::from_secs(30);

#[derive(Debug)]
pub struct Running {
    pub proc: Proc,
    /// Also the id of its process group, and not given to another before the rank is collected.
    pub pid: Pid,
    pub pidfd: OwnedFd,
    pub started: Instant,
    pub links_mpi: bool,
}

#[derive(Clone, Copy, Debug, Default)]
enum Teardown {
    #[default]
    NotBegun,
    Linger {
        until: Instant,
        grace: Duration,
    },
    Grace {
        until: Instant,
    },
    Killing {
        next: Instant,
        until: Instant,
    },
    GivenUp,
}

#[derive(Debug, Default)]
pub struct Ranks {
    running: BTreeMap<u32, Running>,
    pids: HashSet<Pid>,
    teardown: Teardown,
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

    pub fn is_stopping(&self) -> bool {
        !matches!(self.teardown, Teardown::NotBegun)
    }

    /// The ending lacks the rank's phase.
    pub fn collect(&mut self, index: u32, now: Instant) -> Option<Ending> {
        let (exit, usage) = process::reap(self.running.get(&index)?.pid)?;
        let Running { proc, pid, started, links_mpi, .. } = self.running.remove(&index)?;
        self.pids.remove(&pid);
        let (pid, usage) = (pid.as_raw_pid() as u32, Usage { wall: now.saturating_duration_since(started), ..usage });
        Some(Ending { proc, pid, exit, phase: Phase::default(), links_mpi, was_stopped: self.is_stopping(), usage })
    }

    /// Collects the orphans that have ended, and says whether the shepherd still has children. It stops at a rank,
    /// whose turn comes with its pidfd.
    pub fn collect_orphans(&mut self) -> bool {
        loop {
            match process::children() {
                Children::Ended(pid) if !self.pids.contains(&pid) => _ = process::reap(pid),
                children => return children != Children::None && !matches!(self.teardown, Teardown::GivenUp),
            }
        }
    }

    pub fn signal_ranks(&self, signal: Signal) {
        self.running.values().for_each(|rank| _ = rustix::process::kill_process_group(rank.pid, signal));
    }

    /// Also reaches those that have left their rank's process group, or outlived the rank.
    pub fn signal_all(&self, signals: &[Signal]) {
        signals.iter().for_each(|&signal| self.signal_ranks(signal));
        if process::children() != Children::None {
            let in_group = |group: i32| Pid::from_raw(group).is_some_and(|leader| self.pids.contains(&leader));
            for stray in descendants::all().iter().filter(|process| !in_group(process.group)) {
                signals.iter().for_each(|&signal| stray.signal(signal));
            }
        }
    }

    /// A second call can only bring SIGKILL forward.
    pub fn stop(&mut self, signal: Signal, grace: Duration, now: Instant) {
        match &mut self.teardown {
            Teardown::NotBegun | Teardown::Linger { .. } => {
                self.teardown = Teardown::Grace { until: now + grace };
                // A suspended process handles no signal.
                self.signal_all(&[signal, Signal::CONT]);
            }
            Teardown::Grace { until } => *until = (*until).min(now + grace),
            Teardown::Killing { .. } | Teardown::GivenUp => {}
        }
    }

    /// Stops what the ranks have left behind, unless it ends by itself soon.
    pub fn stop_leftovers(&mut self, grace: Duration, now: Instant) {
        if !self.is_stopping() {
            self.teardown = Teardown::Linger { until: now + LINGER, grace };
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        match self.teardown {
            Teardown::Linger { until: at, .. } | Teardown::Grace { until: at } | Teardown::Killing { next: at, .. } => {
                Some(at)
            }
            Teardown::NotBegun | Teardown::GivenUp => None,
        }
    }

    /// Fails once, with the processes that cannot be ended.
    pub fn tick(&mut self, now: Instant) -> Result<(), String> {
        if self.deadline().is_none_or(|deadline| now < deadline) {
            return Ok(());
        }
        let until = match self.teardown {
            Teardown::Linger { grace, .. } => {
                self.stop(Signal::TERM, grace, now);
                return Ok(());
            }
            Teardown::Killing { until, .. } => until,
            _ => now + KILL_PATIENCE,
        };
        self.signal_all(&[Signal::KILL]);
        if now < until {
            self.teardown = Teardown::Killing { next: now + KILL_INTERVAL, until };
            return Ok(());
        }
        (self.teardown, self.running) = (Teardown::GivenUp, BTreeMap::new());
        let left: Vec<_> = descendants::all().iter().map(|process| process.pid.to_string()).collect();
        if left.is_empty() { Ok(()) } else { Err(format!("SIGKILL does not end pid {}", left.join(", "))) }
    }
}
