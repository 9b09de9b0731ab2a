//! A job as listings and events show it.

use crate::{Counts, JobCause, JobState, Micros, seconds};
use muster_model::resources::{JobId, Megabytes, RunId};
use serde::{Deserialize, Serialize};

/// A single job, a whole array, or one element of an array.
///
/// A whole array has the ending of its first element that has not succeeded, with the time of its last, and the nodes
/// that its elements hold now.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobRow {
    pub id: JobId,
    pub state: JobState,
    pub element: Option<u32>,
    pub name: Option<String>,
    pub key: Option<String>,
    pub command: String,
    pub priority: i32,
    #[serde(with = "seconds::optional")]
    pub time_limit: Option<Micros>,
    pub held: bool,
    #[serde(with = "seconds")]
    pub submitted: Micros,
    #[serde(with = "seconds::optional")]
    pub started: Option<Micros>,
    #[serde(with = "seconds::optional")]
    pub ended: Option<Micros>,
    /// As `muster run` would have ended. `None` if that is not known, or nothing ran.
    pub status: Option<u8>,
    pub cause: Option<JobCause>,
    pub message: Option<String>,
    pub attempts: u32,
    /// Why it was last put back into the queue.
    pub requeued: Option<JobCause>,
    pub nodes: Vec<NodeShare>,
    /// For a whole array.
    pub elements: Option<Counts>,
    /// The pool could run it again by itself, since no launch command drives it.
    pub retryable: bool,
    pub folder: String,
    /// The file that the job names for stdout.
    pub output: Option<String>,
    /// The file that the job names for stderr.
    pub error: Option<String>,
    /// The signal that ended the rank which decided the status.
    pub signal: Option<u8>,
    /// Of all ranks, once the job has run and ended.
    #[serde(rename = "cpu_seconds", with = "seconds::optional")]
    pub cpu: Option<Micros>,
    /// Of the largest rank, once the job has run and ended.
    pub peak_bytes: Option<u64>,
    /// The launches of the latest attempt.
    pub steps: Vec<StepRow>,
}

impl JobRow {
    pub fn run_id(&self) -> RunId {
        RunId { job: self.id, element: self.element }
    }

    /// Whether it was to run only after a failure which never came.
    pub fn is_unneeded(&self) -> bool {
        self.cause == Some(JobCause::DependencyFailed) && self.status == Some(0)
    }

    /// Whether it has failed, or was dropped because another job had not succeeded.
    pub fn is_from_failure(&self) -> bool {
        let was_dropped = matches!(self.cause, Some(JobCause::DependencyFailed | JobCause::TooManyFailures));
        self.state == JobState::Failed || (was_dropped && !self.is_unneeded())
    }
}

/// One launch inside a job.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StepRow {
    /// Counts from 0 in each attempt.
    pub step: u32,
    pub name: String,
    /// As a folded list.
    pub hosts: String,
    pub tasks: u32,
    #[serde(with = "seconds")]
    pub started: Micros,
    #[serde(with = "seconds::optional")]
    pub ended: Option<Micros>,
    pub status: Option<u8>,
    pub signal: Option<u8>,
    #[serde(rename = "cpu_seconds", with = "seconds::optional")]
    pub cpu: Option<Micros>,
    pub peak_bytes: Option<u64>,
}

/// What one of a job's programs has of one node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeShare {
    /// The node's.
    pub name: String,
    /// The selector's logical ids, as a list such as `0-3,8`.
    pub cpus: String,
    pub cpu_count: u32,
    /// The OS indexes behind them, if the job is bound.
    pub bound_to: Option<String>,
    pub mem: Megabytes,
    pub gres: Vec<DeviceShare>,
}

/// What a job has of one device.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeviceShare {
    /// Among the node's devices of this name.
    pub index: u32,
    pub name: String,
    pub units: u64,
}
