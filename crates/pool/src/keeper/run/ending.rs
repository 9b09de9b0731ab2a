//! How a run ends: by itself, at its time limit, or because the pool halts it; and the verdict that follows.

use super::{ActiveRun, Conclusion, RunAction, RunStage};
use crate::journal::format::{EndCause, RunEnd};
use crate::keeper::protocol::{Next, ToFront, Verdict};
use muster_job::STACKS_TIMEOUT;
use muster_message::{Order, Origin, StartRefusal};
use muster_model::{Grace, signal, status};
use std::time::{Duration, Instant};

/// A batch system ends an allocation by signalling all its processes, and ranks may die before their agent does. A
/// failure that looks like this is held back this long, to see whether its node goes too.
const DOUBT: Duration = Duration::from_secs(1);
/// Enough credit for what the pipes of a node's ranks still hold.
const LAST_OUTPUT: u32 = 64 << 20;

/// Why the pool ends a run.
#[derive(Clone, Debug)]
pub(super) struct Halt {
    cause: EndCause,
    message: String,
}

/// The keeper keeps the time as well as the controller, so that a limit holds while there is none.
#[derive(Clone, Copy, Debug)]
pub(super) enum TimeLimit {
    None,
    /// Unless the run is suspended before.
    PassesAt(Instant),
    /// It has passed, and the driver has until then to show the stacks.
    AwaitsStacks(Instant),
    Passed,
}

impl TimeLimit {
    pub fn postpone(&mut self, span: Duration) {
        if let Self::PassesAt(at) = *self {
            *self = at.checked_add(span).map_or(Self::None, Self::PassesAt);
        }
    }
}

/// The status of a run that the pool has ended for this cause.
pub fn status_of(cause: EndCause) -> u8 {
    match cause {
        EndCause::TimedOut => status::TIME_LIMIT,
        EndCause::NodeLost | EndCause::AgentLost | EndCause::Failed => status::INTERNAL,
        EndCause::OutOfMemory => 128 + signal::KILL as u8,
        EndCause::NotImmediate | EndCause::DependencyFailed | EndCause::ReservationOver => status::REFUSED,
        _ => 128 + signal::TERM as u8,
    }
}

fn origin_of(cause: EndCause) -> Origin {
    match cause {
        // Whatever stops the pool may have signalled the ranks too.
        EndCause::PoolStopped => Origin::Relayed,
        EndCause::NodeLost | EndCause::AgentLost | EndCause::OutOfMemory | EndCause::Failed => Origin::Failure,
        _ => Origin::Request,
    }
}

impl ActiveRun {
    pub fn limit_time(&mut self, limit: Option<Duration>, now: Instant) {
        self.time_limit = limit.and_then(|limit| now.checked_add(limit)).map_or(TimeLimit::None, TimeLimit::PassesAt);
    }

    /// Gives it so long from now, unless its time is up already.
    pub fn move_time_limit(&mut self, left: Option<Duration>, now: Instant) {
        if matches!(self.time_limit, TimeLimit::None | TimeLimit::PassesAt(_)) {
            self.limit_time(left, self.suspended_since.unwrap_or(now));
            let time_left = self.time_left(now);
            if let RunStage::Submitted(submitted) = &mut self.stage {
                submitted.driver.job.move_end(time_left, now);
            }
        }
    }

    /// Until its time limit, or the end of one of its nodes.
    pub fn time_left(&self, now: Instant) -> Option<Duration> {
        let of_limit = match self.time_limit {
            TimeLimit::None => None,
            TimeLimit::PassesAt(at) => Some(at.saturating_duration_since(self.suspended_since.unwrap_or(now))),
            TimeLimit::AwaitsStacks(_) | TimeLimit::Passed => Some(Duration::ZERO),
        };
        self.grant.time_left(of_limit, crate::wall_clock())
    }

    pub(super) fn time_limit_deadline(&self) -> Option<Instant> {
        match self.time_limit {
            TimeLimit::PassesAt(at) if !self.is_suspended() => Some(at),
            TimeLimit::AwaitsStacks(until) => Some(until),
            _ => None,
        }
    }

    pub(super) fn check_time_limit(&mut self, now: Instant) {
        if self.time_limit_deadline().is_none_or(|at| now < at) {
            return;
        } else if matches!(self.time_limit, TimeLimit::PassesAt(_)) {
            return self.reach_time_limit(now);
        }
        self.time_limit = TimeLimit::Passed;
        self.halt_for(EndCause::TimedOut);
    }

    /// The controller counts from before it has written the start to its journal, which may have stalled.
    pub fn take_controllers_time_limit(&mut self, now: Instant) {
        if self.time_limit_deadline().is_none() {
            self.reach_time_limit(now);
        }
    }

    /// Halts the run, or leaves that to a driver that wants to show the stacks first.
    pub fn reach_time_limit(&mut self, now: Instant) {
        if matches!(self.time_limit, TimeLimit::AwaitsStacks(_)) {
            return;
        } else if !self.wants_stacks || !self.has_ranks() || self.is_stopped {
            self.time_limit = TimeLimit::Passed;
            return self.halt_for(EndCause::TimedOut);
        }
        self.time_limit = TimeLimit::AwaitsStacks(now + STACKS_TIMEOUT);
        let status = status_of(EndCause::TimedOut);
        let message = EndCause::TimedOut.words().1.into();
        match &mut self.stage {
            RunStage::Submitted(submitted) => {
                submitted.driver.job.end_at_limit(muster_job::StopCause::Halted { status, message }, now);
            }
            RunStage::Relayed { front: Some(front), .. } => {
                self.actions.push(RunAction::Tell(*front, ToFront::TimeIsUp(status, message)));
            }
            _ => {}
        }
    }

    /// Past the time limit, the driver's order to stop means that it has shown the stacks.
    pub(super) fn driver_stops(&mut self) {
        if matches!(self.time_limit, TimeLimit::AwaitsStacks(_)) {
            self.time_limit = TimeLimit::Passed;
            self.stop(
                Halt { cause: EndCause::TimedOut, message: EndCause::TimedOut.words().1.into() },
                Origin::Request,
            );
        }
    }

    pub fn has_timed_out(&self) -> bool {
        self.halted.as_ref().is_some_and(|halt| halt.cause == EndCause::TimedOut)
    }

    pub fn halt_for(&mut self, cause: EndCause) {
        self.halt(cause, cause.words().1.into());
    }

    /// Ends the job, unless it is ending by itself.
    pub fn halt(&mut self, cause: EndCause, message: String) {
        let explains_failure = matches!(cause, EndCause::NodeLost | EndCause::PoolStopped) && self.may_be_evicted();
        let is_ending = match &self.stage {
            RunStage::Preparing | RunStage::Prepared(_) => false,
            RunStage::Refused(_) => true,
            RunStage::Submitted(submitted) => submitted.is_ending(),
            RunStage::Relayed { conclusion, .. } => conclusion.is_some(),
        };
        if explains_failure || !is_ending {
            self.stop(Halt { cause, message }, origin_of(cause));
        } else if cause != EndCause::TimedOut {
            // Output that waits for its disk does not count against the time limit.
            self.deferred_halt.get_or_insert(Halt { cause, message });
        }
    }

    pub(super) fn check_deferred_halt(&mut self) {
        let is_stuck = matches!(&self.stage, RunStage::Submitted(submitted) if submitted.is_stuck());
        if let Some(halt) = self.deferred_halt.take_if(|_| is_stuck) {
            let origin = origin_of(halt.cause);
            self.stop(halt, origin);
        }
    }

    /// Ends the job because its nodes are taken away. Its ranks may have been signalled, so how they end from now on
    /// says nothing about their work.
    pub fn evict(&mut self, cause: EndCause, message: String) {
        if self.has_ranks() || self.is_filtering || self.is_opening_files() {
            self.stop(Halt { cause, message }, Origin::Relayed);
        } else {
            self.halt(cause, message);
        }
    }

    fn stop(&mut self, halt: Halt, origin: Origin) {
        if self.halted.is_some() {
            return;
        }
        self.was_plain_at_limit = halt.cause == EndCause::TimedOut && self.steps.is_empty() && self.has_ranks();
        self.halted = Some(halt.clone());
        let grace = if origin == Origin::Failure { Grace::fixed(self.grace.short) } else { self.grace };
        // A driver's own order to stop is dropped after this one. A job that has no shepherd yet needs that order.
        if !self.open.is_empty() {
            if self.batch_warning.is_some() {
                self.broadcast(Order::Remark(self.cancellation_line(&halt)));
            }
            self.order(self.open.clone(), Order::Stop { signal: signal::TERM, origin, grace });
        }
        let status = status_of(halt.cause);
        match &mut self.stage {
            RunStage::Submitted(submitted) => submitted.halt(status, halt.message),
            RunStage::Relayed { front, .. } => {
                if let Some(front) = *front {
                    self.actions.push(RunAction::Tell(front, ToFront::Halt(status, halt.message)));
                }
                // The front may be stopped, or stuck behind the reader of its output.
                self.broadcast(Order::Finish);
                self.broadcast(Order::Credit(LAST_OUTPUT));
            }
            RunStage::Preparing | RunStage::Prepared(_) | RunStage::Refused(_) => {}
        }
    }

    /// Clients look for these words in a batch job's stderr.
    fn cancellation_line(&self, halt: &Halt) -> String {
        let reason = match halt.cause {
            EndCause::Cancelled => String::new(),
            EndCause::TimedOut => " DUE TO TIME LIMIT".into(),
            EndCause::Preempted => " DUE TO PREEMPTION".into(),
            EndCause::Requeued => " DUE TO JOB REQUEUE".into(),
            _ => format!(" ({})", halt.message),
        };
        let at = humantime::format_rfc3339_seconds(std::time::UNIX_EPOCH + crate::wall_clock());
        format!("*** JOB {} ON {} CANCELLED AT {at}{reason} ***", self.id, self.grant.nodes()[0].name)
    }

    /// Whether it has failed as a job does whose allocation ends.
    fn may_be_evicted(&self) -> bool {
        let RunStage::Submitted(submitted) = &self.stage else { return false };
        let verdict = submitted.driver.job.verdict();
        // SIGTERM for a rank or a shepherd may be on its way to the keeper too, on any machine.
        let had_sigterm = verdict.status() == status_of(EndCause::Cancelled)
            || matches!(verdict.causes.first(), Some(muster_job::StopCause::Halted { .. }));
        let was_killed = [status_of(EndCause::OutOfMemory), status::INTERNAL].contains(&verdict.status());
        let is_lent = || {
            self.grant.nodes().iter().any(|node| node.is_lent) || self.routes.iter().any(|route| route.via.is_some())
        };
        self.halted.is_none() && (had_sigterm || (was_killed && is_lent()))
    }

    /// The front's own verdict.
    pub fn conclude(&mut self, status: u8, message: String) {
        if let RunStage::Relayed { conclusion, .. } = &mut self.stage {
            *conclusion = Some(Conclusion { status, message });
        }
        // It has given up on a silent node, which keeps the job's cores but not the command.
        if let Some(front) = self.front().filter(|_| !self.open.is_empty()) {
            self.actions.push(RunAction::Tell(front, ToFront::Released));
            self.lose_front();
        }
    }

    pub fn lose_front(&mut self) {
        self.halt(EndCause::Cancelled, "its launch command has ended".into());
        if let RunStage::Relayed { front, .. } = &mut self.stage {
            *front = None;
            self.broadcast(Order::Credit(u32::MAX));
        }
    }

    /// None of its own processes is left, and how it went is known.
    pub fn is_over(&mut self, now: Instant) -> bool {
        if !self.open.is_empty() {
            return false;
        } else if self.halted.is_some() {
            self.doubted_until = None;
            return true;
        }
        match &self.stage {
            RunStage::Preparing | RunStage::Prepared(_) => false,
            RunStage::Refused(_) => true,
            RunStage::Relayed { conclusion, .. } => conclusion.is_some(),
            RunStage::Submitted(_) => !self.is_in_doubt(now),
        }
    }

    fn is_in_doubt(&mut self, now: Instant) -> bool {
        if !self.has_been_doubted && self.may_be_evicted() {
            self.has_been_doubted = true;
            self.doubted_until = Some(now + DOUBT);
        }
        self.doubted_until.take_if(|until| *until <= now);
        self.doubted_until.is_some()
    }

    /// Writes the files of a run that is over, and says whether its verdict may be given now.
    pub fn close(&mut self, now: Instant) -> bool {
        match &mut self.stage {
            RunStage::Submitted(submitted) => submitted.close(now, &mut self.actions),
            _ => true,
        }
    }

    /// `at` is the time since 1970.
    pub fn verdict(mut self, at: Duration) -> Verdict {
        let mut next = Next::AsItEnded;
        let refusal = self.refusal().cloned();
        let own = match self.stage {
            RunStage::Refused(failure) if self.halted.is_none() => return failure.verdict(self.id, self.attempt, at),
            RunStage::Relayed { conclusion, .. } => match refusal {
                Some(StartRefusal { status, message }) => Conclusion { status, message },
                None => conclusion.unwrap_or_default(),
            },
            // The news of its end has been held up by an outage.
            RunStage::Submitted(submitted)
                if self.was_plain_at_limit && !self.is_filtering && submitted.driver.job.has_outrun_its_stop() =>
            {
                self.halted = None;
                Conclusion::default()
            }
            RunStage::Submitted(submitted) => {
                if submitted.must_run_again() {
                    next = Next::Requeue;
                }
                let verdict = submitted.driver.job.verdict();
                Conclusion { status: verdict.status(), message: verdict.lines().into_iter().next().unwrap_or_default() }
            }
            _ => Conclusion::default(),
        };
        let (cause, status, message) = match self.halted {
            Some(Halt { cause, message }) => (cause, status_of(cause), message),
            None if own.status == status::SUCCESS => (EndCause::Completed, own.status, own.message),
            None => (EndCause::Failed, own.status, own.message),
        };
        let ending = RunEnd {
            at: crate::micros(at),
            cause,
            status: Some(status),
            message: message.into(),
            usage: self.meter.usage(status),
        };
        Verdict { run: self.id, attempt: self.attempt, ending, next, blame: None, remnant: None }
    }
}
