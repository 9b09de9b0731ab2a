//! A job's time limits, which stand still while it is suspended.

use super::Job;
use crate::Cause;
use crate::inspection::Purpose;
use muster_message::Order;
use std::time::{Duration, Instant};

/// How long past its time limit a job may run while its stacks are collected.
const STACKS_PATIENCE: Duration = Duration::from_secs(120);

impl Job {
    pub fn suspend(&mut self, now: Instant) {
        self.suspended_since.get_or_insert(now);
        self.broadcast(Order::Suspend);
    }

    /// The time in suspension counts against no limit.
    pub fn resume(&mut self, now: Instant) {
        if let Some(since) = self.suspended_since.take() {
            self.time_is_up = self.time_is_up.map(|at| at + (now - since));
            self.fences.postpone(now - since);
            self.broadcast(Order::Resume);
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        let is_timed = self.suspended_since.is_none() && !self.is_stopping;
        [self.time_is_up, self.fences.deadline(), self.names.deadline()]
            .into_iter()
            .flatten()
            .min()
            .filter(|_| is_timed)
    }

    pub fn tick(&mut self, now: Instant) {
        if self.deadline().is_none_or(|deadline| now < deadline) {
            return;
        }
        self.names.tick(now);
        for fence in self.fences.overdue(now) {
            if fence.is_fatal {
                return self.fail(Cause::FenceTimeout { missing: fence.missing, limit: fence.waited });
            }
            let waited = humantime::format_duration(fence.waited);
            self.warn(format!("the start-up has been waiting {waited} for {} to call MPI_Init", fence.missing));
        }
        if let Some(limit) = self.supervision.time_limit.filter(|_| self.time_is_up.is_some_and(|at| at <= now)) {
            if !std::mem::take(&mut self.supervision.stacks) {
                return self.fail(Cause::TimeLimit(limit));
            }
            self.time_is_up = Some(now + STACKS_PATIENCE);
            self.inspections.ask(Purpose::TimeLimit, true);
            self.advance_inspections();
        }
    }
}
