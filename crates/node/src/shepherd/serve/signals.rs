//! The signals that reach a job on this node, from its front, its agent or the batch system, and stopping it.

use super::Service;
use crate::descendants;
use crate::shepherd::delivery;
use crate::shepherd::teardown::TeardownEvent;
use muster_message::{Origin, Report};
use muster_model::{Grace, printable, signal};
use rustix::process::Signal;
use std::time::Instant;

pub(super) fn named(number: i32) -> Signal {
    Signal::from_named_raw(number).unwrap_or(Signal::TERM)
}

impl Service<'_> {
    /// Takes in the signals that the shepherd itself has got.
    pub(super) fn take_signals(&mut self, now: Instant) {
        while let Some(caught) = self.base.signals.take() {
            if caught.from_batch_system {
                self.pass_on(caught.signal, Origin::BatchToRanks, now);
            } else if caught.signal == signal::TERM && !self.teardown.is_stopping() {
                self.report(Report::Interrupted("the ranks' parent process got SIGTERM".into()));
                self.stop(signal::TERM, Origin::Request, self.setup.settings.grace, now);
            }
        }
    }

    /// For a signal that does not stop the job by itself.
    pub(super) fn pass_on(&mut self, number: i32, origin: Origin, now: Instant) {
        self.delivery.arrive(number, origin, now);
        let is_from_batch = matches!(origin, Origin::BatchToAgent | Origin::BatchToRanks);
        if number != signal::TERM || !is_from_batch || std::mem::replace(&mut self.is_terminated, true) {
            return;
        }
        self.report(Report::Terminated);
        if self.started == 0 || !self.prepared.is_empty() {
            self.report(Report::Interrupted("the batch system sent SIGTERM before all ranks had started".into()));
        }
        if self.teardown.is_stopping() {
            self.teardown.leave_to_batch();
        }
    }

    /// Only SIGKILL changes a stop that is under way.
    pub(super) fn stop(&mut self, number: i32, origin: Origin, grace: Grace, now: Instant) {
        self.prepared.clear();
        self.server.begin_stop();
        if number == signal::KILL {
            return self.teardown.kill(now);
        } else if self.teardown.is_stopping() {
            return;
        }
        // After the batch system's signal, only a later request is news to the ranks.
        let is_echo = self.is_terminated && origin != Origin::Request;
        let is_new = !is_echo && self.delivery.arrive(number, origin, now);
        if origin == Origin::BatchToFront || (self.is_terminated && !is_new) {
            return self.teardown.leave_to_batch();
        }
        self.teardown.stop(named(number), grace, now + delivery::delay(origin));
        if origin == Origin::Failure {
            self.teardown.spare_filters(&self.ranks, now + self.setup.settings.grace.long);
        }
    }

    /// The job has lost its driver. A grace that is under way goes on.
    pub(super) fn stop_as_orphan(&mut self, now: Instant) {
        let grace = self.setup.settings.grace;
        if self.teardown.is_left_to_batch() && !self.is_terminated {
            // The batch system has killed the front, and may know nothing of this node.
            self.teardown.stop(Signal::TERM, grace, now);
        }
        self.stop(signal::TERM, Origin::Failure, Grace::fixed(grace.short.min(Grace::ORPHANED)), now);
    }

    /// The ranks have ended, and have left something running.
    pub(super) fn clear_leftovers(&mut self, now: Instant) {
        if !self.is_terminated {
            self.teardown.clear_leftovers(self.setup.settings.grace.short, now);
        } else if !self.teardown.is_stopping() {
            // A wrapper has died of the batch system's signal, and its child may be writing a checkpoint.
            self.teardown.leave_to_batch();
        }
    }

    pub(super) fn send_due_signals(&mut self, now: Instant) {
        for number in self.delivery.take_due(now) {
            let is_ending = self.teardown.is_stopping() || self.is_terminated;
            if is_ending && signal::ENDING.contains(&number) {
                let mut spared = descendants::of_nested_launches();
                spared.extend(self.teardown.spared());
                self.ranks.signal_all(&[named(number)], &spared);
                // A suspended process handles no signal.
                self.ranks.signal_all(&[Signal::CONT], &[]);
            } else {
                self.ranks.signal_ranks(named(number));
            }
        }
        for event in self.teardown.tick(&mut self.ranks, now) {
            self.report(match event {
                TeardownEvent::Notice(line) => Report::Notice(format!("on {}: {line}", printable(&self.host))),
                TeardownEvent::Filtering => Report::Filtering,
                TeardownEvent::Failed(problem) => Report::Failed(problem),
            });
        }
    }
}
