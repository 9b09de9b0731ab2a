//! The states and causes that users see, from what the journal has.

use crate::journal::format::{EndCause, HoldingRecord, Micros, RunEnd, Stage};
use muster_api::{Counts, JobCause, JobState};

impl Stage {
    pub fn state(&self) -> JobState {
        match self {
            Self::Waiting => JobState::Pending,
            Self::Holding(HoldingRecord { pause: None, .. }) => JobState::Running,
            Self::Holding(_) => JobState::Suspended,
            Self::Ended(ending) => ending.state(),
        }
    }

    /// Of one run in this stage.
    pub(super) fn counts(&self) -> Counts {
        match self {
            Self::Ended(ending) => counts_after(Some(ending), 1),
            stage => Counts::all(stage.state(), 1),
        }
    }
}

/// Of `count` runs that have ended so, or else wait.
pub(super) fn counts_after(ending: Option<&RunEnd>, count: u64) -> Counts {
    let mut counts = Counts::all(ending.map_or(JobState::Pending, RunEnd::state), count);
    if ending.is_some_and(RunEnd::is_unneeded) {
        counts.unneeded = count;
    }
    counts
}

impl RunEnd {
    pub fn state(&self) -> JobState {
        use EndCause::*;
        match self.cause {
            Completed => JobState::Completed,
            Failed | TimedOut | OutOfMemory | NodeLost | AgentLost => JobState::Failed,
            Cancelled | Preempted | PoolStopped | NotImmediate | DependencyFailed | ReservationOver | TakenOver
            | Requeued | TooManyFailures => JobState::Cancelled,
        }
    }

    /// The end of a job that was to run only after a failure which never came.
    pub fn unneeded(at: Micros) -> Self {
        let message = "it was not needed, since the failure that it waited for has not come".into();
        Self { at, cause: EndCause::DependencyFailed, status: Some(0), message, usage: Default::default() }
    }

    pub fn is_unneeded(&self) -> bool {
        self.cause == EndCause::DependencyFailed && self.status == Some(0)
    }

    /// Whether the job has failed, or was dropped because another one had not succeeded.
    pub fn is_from_failure(&self) -> bool {
        let was_dropped = matches!(self.cause, EndCause::DependencyFailed | EndCause::TooManyFailures);
        self.state() == JobState::Failed || (was_dropped && !self.is_unneeded())
    }
}

impl EndCause {
    /// Its name in the API, and its meaning for people.
    pub fn words(self) -> (JobCause, &'static str) {
        match self {
            Self::Completed => (JobCause::Completed, "it has completed"),
            Self::Failed => (JobCause::Failed, "it failed"),
            Self::Cancelled => (JobCause::Cancelled, "it was cancelled"),
            Self::TimedOut => (JobCause::TimedOut, "its time limit has passed"),
            Self::OutOfMemory => (JobCause::OutOfMemory, "it ran out of memory"),
            Self::Preempted => (JobCause::Preempted, "it gave way to a job with a higher priority"),
            Self::NodeLost => (JobCause::NodeLost, "one of its nodes was lost"),
            Self::PoolStopped => (JobCause::PoolStopped, "the pool was stopped"),
            Self::AgentLost => (JobCause::AgentLost, "its agent was gone when the pool started again"),
            Self::NotImmediate => (JobCause::NotImmediate, "it could not start at once"),
            Self::DependencyFailed => (JobCause::DependencyFailed, "a job that it depends on did not end as required"),
            Self::ReservationOver => (JobCause::ReservationOver, "its reservation is over"),
            Self::TakenOver => (JobCause::TakenOver, "another job took over its resources"),
            Self::Requeued => (JobCause::Requeued, "it was requeued"),
            Self::TooManyFailures => {
                (JobCause::TooManyFailures, "its array has had as many failures as --max-fails allows")
            }
        }
    }
}
