//! The states that users see, and counts of them.

use crate::journal::format::{Cause, Ending, Holding, Micros, Stage};
use serde::{Deserialize, Serialize};
use std::{fmt, ops};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum State {
    Pending,
    Running,
    Suspended,
    Completed,
    Failed,
    Cancelled,
}

impl State {
    pub const ALL: [Self; 6] =
        [Self::Pending, Self::Running, Self::Suspended, Self::Completed, Self::Failed, Self::Cancelled];
    pub const UNFINISHED: [Self; 3] = [Self::Pending, Self::Running, Self::Suspended];
    pub const UNSUCCESSFUL: [Self; 2] = [Self::Failed, Self::Cancelled];

    pub fn of(stage: &Stage) -> Self {
        match stage {
            Stage::Waiting => Self::Pending,
            Stage::Holding(Holding { pause: None, .. }) => Self::Running,
            Stage::Holding(_) => Self::Suspended,
            Stage::Ended(ending) => Self::after(ending),
        }
    }

    pub fn after(ending: &Ending) -> Self {
        use Cause::*;
        match ending.cause {
            Completed => Self::Completed,
            Failed | TimedOut | OutOfMemory | NodeLost | AgentLost => Self::Failed,
            Cancelled | Preempted | PoolStopped | NotImmediate | DependencyFailed | ReservationOver | TakenOver => {
                Self::Cancelled
            }
        }
    }

    pub fn name(self) -> &'static str {
        ["pending", "running", "suspended", "completed", "failed", "cancelled"][self as usize]
    }
}

impl Ending {
    /// The end of a job that was to run only after a failure which never came.
    pub fn unneeded(at: Micros) -> Self {
        let message = "it was not needed, since the failure that it waited for has not come".into();
        Self { at, cause: Cause::DependencyFailed, status: Some(0), message, usage: Default::default() }
    }

    pub fn is_unneeded(&self) -> bool {
        self.cause == Cause::DependencyFailed && self.status == Some(0)
    }

    /// Whether the job has failed, or was dropped because another one had not succeeded.
    pub fn is_from_failure(&self) -> bool {
        State::after(self) == State::Failed || (self.cause == Cause::DependencyFailed && !self.is_unneeded())
    }
}

impl Cause {
    /// Its name for programs, and its meaning for people.
    pub fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Completed => ("completed", "it has completed"),
            Self::Failed => ("failed", "it failed"),
            Self::Cancelled => ("cancelled", "it was cancelled"),
            Self::TimedOut => ("timed-out", "its time limit has passed"),
            Self::OutOfMemory => ("out-of-memory", "it ran out of memory"),
            Self::Preempted => ("preempted", "it gave way to a job with a higher priority"),
            Self::NodeLost => ("node-lost", "one of its nodes was lost"),
            Self::PoolStopped => ("pool-stopped", "the pool was stopped"),
            Self::AgentLost => ("agent-lost", "its agent was gone when the pool started again"),
            Self::NotImmediate => ("not-immediate", "it could not start at once"),
            Self::DependencyFailed => ("dependency-failed", "a job that it depends on ended the other way"),
            Self::ReservationOver => ("reservation-over", "its reservation is over"),
            Self::TakenOver => ("taken-over", "another job took over its resources"),
        }
    }
}

/// How many single jobs and elements of arrays are in each state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    counts: [u64; State::ALL.len()],
    /// Those of the cancelled ones that were not needed.
    pub unneeded: u64,
}

impl Counts {
    /// Of `count` runs in this stage.
    pub fn of(stage: &Stage, count: u64) -> Self {
        match stage {
            Stage::Ended(ending) => Self::after(Some(ending), count),
            stage => Self::all(State::of(stage), count),
        }
    }

    /// Of `count` runs that have ended so, or else wait.
    pub fn after(ending: Option<&Ending>, count: u64) -> Self {
        let unneeded = if ending.is_some_and(Ending::is_unneeded) { count } else { 0 };
        Self { unneeded, ..Self::all(ending.map_or(State::Pending, State::after), count) }
    }

    fn all(state: State, count: u64) -> Self {
        let mut counts = Self::default();
        counts[state] = count;
        counts
    }

    /// Whether every job has completed, or was not needed.
    pub fn is_success(&self) -> bool {
        self[State::Completed] + self.unneeded == self.total()
    }

    pub fn sum(&self, states: &[State]) -> u64 {
        states.iter().map(|&state| self[state]).sum()
    }

    pub fn total(&self) -> u64 {
        self.sum(&State::ALL)
    }

    pub fn unfinished(&self) -> u64 {
        self.sum(&State::UNFINISHED)
    }

    /// The state of the whole: the most active, or else the worst.
    pub fn state(&self) -> State {
        let by_weight = [State::Running, State::Suspended, State::Pending, State::Failed, State::Cancelled];
        by_weight.into_iter().find(|&state| self[state] > 0).unwrap_or(State::Completed)
    }
}

impl ops::Index<State> for Counts {
    type Output = u64;

    fn index(&self, state: State) -> &u64 {
        &self.counts[state as usize]
    }
}

impl ops::IndexMut<State> for Counts {
    fn index_mut(&mut self, state: State) -> &mut u64 {
        &mut self.counts[state as usize]
    }
}

impl ops::AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        State::ALL.into_iter().for_each(|state| self[state] += other[state]);
        self.unneeded += other.unneeded;
    }
}

impl ops::SubAssign for Counts {
    fn sub_assign(&mut self, other: Self) {
        State::ALL.into_iter().for_each(|state| self[state] -= other[state]);
        self.unneeded -= other.unneeded;
    }
}

/// As in "3 running, 12 completed".
impl fmt::Display for Counts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let present = State::ALL.into_iter().filter(|&state| self[state] > 0);
        let counts: Vec<_> = present.map(|state| format!("{} {}", self[state], state.name())).collect();
        f.pad(&if counts.is_empty() { "no jobs".into() } else { counts.join(", ") })
    }
}
