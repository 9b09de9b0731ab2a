//! A job's time limits, which stand still while it is suspended.

use super::Job;
use crate::StopCause;
use crate::inspection::InspectionPurpose;
use muster_message::{Ending, Exit, Order, Origin};
use muster_model::Supervision;
use std::time::{Duration, Instant};

/// How long past its time limit a job may run while its stacks are collected.
pub const STACKS_TIMEOUT: Duration = Duration::from_secs(120);

/// When `--signal` is due, counted from the start. If that moment has passed, the ranks get half of their time to set up
/// their handlers.
fn time_to_warning(supervision: &Supervision, time_left: Option<Duration>) -> Option<Duration> {
    let end = supervision.time_limit.into_iter().chain(time_left).min()?;
    let before = supervision.warning?.before;
    Some(if before < end { end - before } else { end / 2 })
}

impl Job {
    pub(super) fn start_clock(&mut self, now: Instant) {
        // A suspension that has come before the start is made up for in full when it ends.
        let start = self.suspended_since.unwrap_or(now);
        let time_left = self.allocation_ends.map(|at| at.saturating_duration_since(start));
        self.time_is_up = self.supervision.time_limit.map(|limit| start + limit);
        self.warning_is_due = time_to_warning(&self.supervision, time_left).map(|span| start + span);
    }

    /// A pool will end the job at another time than it has said. No warning is sent twice.
    pub fn move_end(&mut self, time_left: Option<Duration>, now: Instant) {
        let start = self.suspended_since.unwrap_or(now);
        self.allocation_ends = time_left.and_then(|left| start.checked_add(left));
        self.warning_is_due = time_to_warning(&self.supervision, time_left).map(|span| start + span);
    }

    /// The job's own time limit, or that of a pool, has passed. If stacks are wanted, they are shown first.
    pub fn end_at_limit(&mut self, cause: StopCause, now: Instant) {
        if !std::mem::take(&mut self.supervision.stacks) || !self.is_busy() {
            return self.fail(cause);
        }
        self.limit_cause = Some(cause);
        self.time_is_up = Some(now + STACKS_TIMEOUT);
        self.inspections.ask(InspectionPurpose::TimeLimit, true);
        self.advance_inspections();
    }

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

    /// Whether all ranks had ended well before the one cause for stopping the job could reach them, as after an outage.
    pub fn has_outrun_its_stop(&self) -> bool {
        let has_ended_well = |ending: &Ending| !ending.was_stopped && ending.exit == Exit::Code(0);
        self.verdict.causes.len() == 1
            && self.is_over()
            && !self.is_busy()
            && !self.verdict.endings.is_empty()
            && self.verdict.endings.iter().all(has_ended_well)
    }

    pub(super) fn drop_needless_time_limit(&mut self) {
        if matches!(self.verdict.causes[..], [StopCause::TimeLimit(_)]) && self.has_outrun_its_stop() {
            self.verdict.causes.clear();
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.timer().into_iter().chain(self.silence_deadline()).min()
    }

    fn timer(&self) -> Option<Instant> {
        let is_timed = self.suspended_since.is_none() && !self.is_stopping;
        // Output that waits for a slow reader does not count against the limit.
        let time_is_up = self.time_is_up.filter(|_| self.is_busy());
        [time_is_up, self.warning_is_due, self.fences.deadline(), self.names.deadline(), self.meeting.deadline()]
            .into_iter()
            .flatten()
            .min()
            .filter(|_| is_timed)
    }

    fn is_busy(&self) -> bool {
        self.running_in_all > 0 || self.is_filtering
    }

    pub fn tick(&mut self, now: Instant) {
        if self.timer().is_some_and(|at| at <= now) {
            self.run_timers(now);
        }
        self.check_silences(now);
    }

    fn run_timers(&mut self, now: Instant) {
        self.names.tick(now);
        self.advance_meeting(now);
        if self.warning_is_due.take_if(|at| *at <= now).is_some()
            && let Some(warning) = self.supervision.warning.take()
        {
            self.broadcast(Order::Signal { signal: warning.signal, origin: Origin::Request });
        }
        for fence in self.fences.overdue(now) {
            if fence.is_fatal {
                return self.fail(StopCause::FenceTimeout { missing: fence.missing, limit: fence.waited });
            }
            let waited = humantime::format_duration(fence.waited);
            self.warn(format!("the start-up has been waiting {waited} for {} to call MPI_Init", fence.missing));
        }
        if self.is_busy() && self.time_is_up.is_some_and(|at| at <= now) {
            let own_limit = StopCause::TimeLimit(self.supervision.time_limit.unwrap_or_default());
            let cause = self.limit_cause.take().unwrap_or(own_limit);
            self.end_at_limit(cause, now);
        }
    }
}
