//! A job's time limits, which stand still while it is suspended.

use super::Job;
use crate::Cause;
use crate::inspection::Purpose;
use muster_message::{Order, Origin};
use muster_model::Supervision;
use std::time::{Duration, Instant};

/// How long past its time limit a job may run while its stacks are collected.
const STACKS_TIMEOUT: Duration = Duration::from_secs(120);

/// When `--signal` is due, counted from the start. If that moment has passed, the ranks get half of their time to set up
/// their handlers.
pub(super) fn time_to_warning(supervision: &Supervision, time_left: Option<Duration>) -> Option<Duration> {
    let end = supervision.time_limit.into_iter().chain(time_left).min()?;
    let before = supervision.warning?.before;
    Some(if before < end { end - before } else { end / 2 })
}

impl Job {
    pub fn suspend(&mut self, now: Instant) {
        self.suspended_since.get_or_insert(now);
        self.broadcast(Order::Suspend);
    }

    /// The time in suspension counts against no limit.
    pub fn resume(&mut self, now: Instant) {
        if let Some(since) = self.suspended_since.take() {
            self.time_is_up = self.time_is_up.map(|at| at + (now - since));
            self.warning_is_due = self.warning_is_due.map(|at| at + (now - since));
            self.fences.postpone(now - since);
            self.broadcast(Order::Resume);
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        let is_timed = self.suspended_since.is_none() && !self.is_stopping;
        // Output that waits for a slow reader does not count against the limit.
        let time_is_up = self.time_is_up.filter(|_| self.is_busy());
        [time_is_up, self.warning_is_due, self.fences.deadline(), self.names.deadline()]
            .into_iter()
            .flatten()
            .min()
            .filter(|_| is_timed)
    }

    fn is_busy(&self) -> bool {
        self.running_in_all > 0 || self.is_filtering
    }

    pub fn tick(&mut self, now: Instant) {
        if self.deadline().is_none_or(|deadline| now < deadline) {
            return;
        }
        self.names.tick(now);
        if self.warning_is_due.take_if(|at| *at <= now).is_some()
            && let Some(warning) = self.supervision.warning
        {
            self.broadcast(Order::Signal { signal: warning.signal, origin: Origin::Request });
        }
        for fence in self.fences.overdue(now) {
            if fence.is_fatal {
                return self.fail(Cause::FenceTimeout { missing: fence.missing, limit: fence.waited });
            }
            let waited = humantime::format_duration(fence.waited);
            self.warn(format!("the start-up has been waiting {waited} for {} to call MPI_Init", fence.missing));
        }
        let has_run_out = self.is_busy() && self.time_is_up.is_some_and(|at| at <= now);
        if let Some(limit) = self.supervision.time_limit.filter(|_| has_run_out) {
            if !std::mem::take(&mut self.supervision.stacks) {
                return self.fail(Cause::TimeLimit(limit));
            }
            self.time_is_up = Some(now + STACKS_TIMEOUT);
            self.inspections.ask(Purpose::TimeLimit, true);
            self.advance_inspections();
        }
    }
}
