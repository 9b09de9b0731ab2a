//! Processes that a rank has put into sessions of their own, to keep signals from them. One may be there to report the
//! rank's end, so it gets the signal that stops the job only a moment after its parent has ended.
//!
//! - Only a process that the signal would end on the spot waits, so no checkpoint starts late.
//! - None waits longer than half its grace, since its parent may be waiting for it.

use crate::descendants::{self, Census, Disposition, Process};
use muster_model::Grace;
use rustix::process::Signal;
use std::time::{Duration, Instant};

/// How long a watcher outlives its parent.
const MOMENT: Duration = Duration::from_secs(1);
/// How long it waits for a parent that handles the signal.
const LONGEST_WAIT: Duration = Duration::from_secs(10);
const LOOK_INTERVAL: Duration = Duration::from_millis(100);

/// The watchers that have not had the signal yet, each with the time at which it will.
#[derive(Debug)]
pub struct Watchers {
    waiting: Vec<(Process, Instant)>,
    signal: Signal,
    next_look: Instant,
}

impl Watchers {
    /// Picks them from `mortal`, the processes that a signal sent at `sent` would end.
    pub fn find(
        mut mortal: Vec<Process>,
        census: &Census,
        signal: Signal,
        grace: Grace,
        sent: Instant,
    ) -> Option<Self> {
        let shepherd = census.own?;
        mortal.retain(|process| process.session == process.pid && process.parent != shepherd.pid);
        if mortal.is_empty() {
            return None;
        }
        let nested = descendants::of_nested_launches();
        let all = census.living_descendants();
        let mut waiting = Vec::new();
        for process in mortal.into_iter().filter(|process| !process.is_among(&nested)) {
            let parent = all.iter().find(|parent| parent.pid == process.parent);
            let wait = match parent.map(|parent| parent.disposition(signal)) {
                Some(Disposition::Handled) => LONGEST_WAIT.min(grace.long / 2),
                _ => MOMENT.min(grace.short / 2),
            };
            waiting.push((process, sent + wait));
        }
        Some(Self { waiting, signal, next_look: sent })
    }

    pub fn processes(&self) -> impl Iterator<Item = Process> {
        self.waiting.iter().map(|&(process, _)| process)
    }

    pub fn deadline(&self) -> Option<Instant> {
        (!self.waiting.is_empty()).then_some(self.next_look)
    }

    pub fn tick(&mut self, now: Instant) {
        if self.deadline().is_none_or(|deadline| now < deadline) {
            return;
        }
        self.next_look = now + LOOK_INTERVAL;
        // The shepherd takes in all orphans.
        let orphans = Census::take_quickly().children();
        for (process, due) in &mut self.waiting {
            if process.is_among(&orphans) {
                *due = (now + MOMENT).min(*due);
            }
        }
        for (process, _) in self.waiting.extract_if(.., |(_, due)| *due <= now) {
            process.signal(self.signal);
        }
    }
}
