//! Ending a job: which signal its ranks get, and how long they then have.

use super::Job;
use crate::StopCause;
use muster_message::{Exit, Order, Origin};
use muster_model::{Grace, signal};
use std::time::Duration;

impl Job {
    /// Ends the job: the ranks get SIGTERM, and SIGKILL after the grace.
    pub fn fail(&mut self, cause: StopCause) {
        self.end_for(&cause);
        self.record(cause);
    }

    /// Ends the job with a signal that its front has got. Ctrl-C asks for no checkpoint.
    pub fn interrupt(&mut self, signal: i32, origin: Origin) {
        let grace = self.setup.settings.grace;
        let allows_checkpoint = signal == signal::TERM || signal == signal::HUP;
        let grace = if allows_checkpoint { grace } else { Grace::fixed(grace.short) };
        self.stop(signal, origin, grace);
        self.silences.limit_wait(grace.long);
        self.record(StopCause::Signal(signal));
    }

    /// Cuts the grace short.
    pub fn kill(&mut self) {
        let grace = Grace::fixed(Duration::ZERO);
        self.silences.limit_wait(grace.long);
        self.broadcast(Order::Stop { signal: signal::KILL, origin: Origin::Request, grace });
    }

    pub(super) fn end_for(&mut self, cause: &StopCause) {
        let grace = self.setup.settings.grace;
        match cause {
            StopCause::TimeLimit(_) | StopCause::Halted { .. } => {
                self.stop(signal::TERM, Origin::Request, grace);
                self.silences.limit_wait(grace.long);
            }
            // Whoever has sent that SIGTERM is probably ending the whole job.
            StopCause::Rank { ending, .. } if ending.exit.status() == Exit::Signal(signal::TERM).status() => {
                self.stop(signal::TERM, Origin::Relayed, grace)
            }
            _ => self.end(signal::TERM),
        }
    }

    /// Ends the job after a failure, which gives the other ranks no time for a checkpoint.
    pub(super) fn end(&mut self, signal: i32) {
        self.end_within(signal, self.setup.settings.grace.short);
    }

    /// Ranks that are writing a checkpoint already keep their time.
    pub(super) fn fail_for_loss(&mut self, cause: StopCause) {
        // That is what the ranks on the lost node get.
        self.end_within(signal::TERM, self.setup.settings.grace.short.min(Grace::ORPHANED));
        self.record(cause);
    }

    fn end_within(&mut self, signal: i32, span: Duration) {
        if self.is_terminated {
            self.stop(signal, Origin::Relayed, self.setup.settings.grace);
        } else {
            self.stop(signal, Origin::Failure, Grace::fixed(span));
        }
    }

    fn stop(&mut self, signal: i32, origin: Origin, grace: Grace) {
        if !std::mem::replace(&mut self.is_stopping, true) {
            self.broadcast(Order::Stop { signal, origin, grace });
            self.broadcast(Order::Finish);
        }
    }

    fn record(&mut self, cause: StopCause) {
        if !self.verdict.causes.contains(&cause) {
            self.verdict.causes.push(cause);
        }
    }
}
