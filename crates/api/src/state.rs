//! The states of jobs, the causes of their ends, and counts of them.

use serde::{Deserialize, Serialize};
use std::{fmt, ops};

/// Where a job is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum JobState {
    Pending,
    Running,
    Suspended,
    Completed,
    Failed,
    Cancelled,
}

impl JobState {
    pub const ALL: [Self; 6] =
        [Self::Pending, Self::Running, Self::Suspended, Self::Completed, Self::Failed, Self::Cancelled];
    pub const UNFINISHED: [Self; 3] = [Self::Pending, Self::Running, Self::Suspended];
    pub const UNSUCCESSFUL: [Self; 2] = [Self::Failed, Self::Cancelled];

    /// As in JSON.
    pub fn name(self) -> &'static str {
        ["pending", "running", "suspended", "completed", "failed", "cancelled"][self as usize]
    }
}

/// Why a job has ended, or was put back into the queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum JobCause {
    Completed,
    Failed,
    Cancelled,
    TimedOut,
    OutOfMemory,
    Preempted,
    NodeLost,
    PoolStopped,
    /// Its agents were gone when the pool started again.
    AgentLost,
    NotImmediate,
    DependencyFailed,
    ReservationOver,
    TakenOver,
    /// A user has asked for it to start again.
    Requeued,
    /// As many other elements of its array have failed as that allows.
    TooManyFailures,
    /// A cause that a later release has added.
    #[serde(other)]
    Other,
}

/// As in JSON.
impl fmt::Display for JobCause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// How many single jobs and elements of arrays are in each state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    cancelled: u64,
    completed: u64,
    failed: u64,
    pending: u64,
    running: u64,
    suspended: u64,
    /// Those of the cancelled ones that were not needed. JSON leaves it out, so that its numbers add up.
    #[serde(skip)]
    pub unneeded: u64,
}

impl Counts {
    /// Of `count` jobs that are all in one state.
    pub fn all(state: JobState, count: u64) -> Self {
        let mut counts = Self::default();
        counts[state] = count;
        counts
    }

    /// Whether every job has completed, or was not needed.
    pub fn is_success(&self) -> bool {
        self.completed + self.unneeded == self.total()
    }

    pub fn sum(&self, states: &[JobState]) -> u64 {
        states.iter().map(|&state| self[state]).sum()
    }

    pub fn total(&self) -> u64 {
        self.sum(&JobState::ALL)
    }

    pub fn unfinished(&self) -> u64 {
        self.sum(&JobState::UNFINISHED)
    }

    /// The state of the whole: the most active, or else the worst.
    pub fn state(&self) -> JobState {
        use JobState::*;
        [Running, Suspended, Pending, Failed, Cancelled].into_iter().find(|&state| self[state] > 0).unwrap_or(Completed)
    }
}

impl ops::Index<JobState> for Counts {
    type Output = u64;

    fn index(&self, state: JobState) -> &u64 {
        match state {
            JobState::Pending => &self.pending,
            JobState::Running => &self.running,
            JobState::Suspended => &self.suspended,
            JobState::Completed => &self.completed,
            JobState::Failed => &self.failed,
            JobState::Cancelled => &self.cancelled,
        }
    }
}

impl ops::IndexMut<JobState> for Counts {
    fn index_mut(&mut self, state: JobState) -> &mut u64 {
        match state {
            JobState::Pending => &mut self.pending,
            JobState::Running => &mut self.running,
            JobState::Suspended => &mut self.suspended,
            JobState::Completed => &mut self.completed,
            JobState::Failed => &mut self.failed,
            JobState::Cancelled => &mut self.cancelled,
        }
    }
}

impl ops::AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        for state in JobState::ALL {
            self[state] += other[state];
        }
        self.unneeded += other.unneeded;
    }
}

impl ops::SubAssign for Counts {
    fn sub_assign(&mut self, other: Self) {
        for state in JobState::ALL {
            self[state] -= other[state];
        }
        self.unneeded -= other.unneeded;
    }
}

/// As in "3 running, 12 completed".
impl fmt::Display for Counts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let present = JobState::ALL.into_iter().filter(|&state| self[state] > 0);
        let counts: Vec<_> = present.map(|state| format!("{} {}", self[state], state.name())).collect();
        f.pad(&if counts.is_empty() { "no jobs".into() } else { counts.join(", ") })
    }
}
