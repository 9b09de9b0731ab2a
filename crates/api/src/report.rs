//! Jobs as Slurm's commands need them. The rows are short and share their terms, since a listing may have millions.

use crate::{JobCause, JobState, StepRow};
use muster_model::resources::{Array, Demand, Dependencies, JobId, Megabytes, RunId, Span, WaitReason};
use muster_model::{Batch, Labels};
use serde::{Deserialize, Serialize};

/// Whole seconds: a span, or a moment since 1970.
pub type Seconds = u64;

/// A job, an element by its own number, or an element by its array and its index.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SlurmId {
    pub number: u64,
    pub element: Option<u32>,
}

/// Asks for a row for each single job and each element that has left the queue, and one for an array's other elements.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Report {
    /// `None` stands for all jobs.
    pub ids: Option<Vec<SlurmId>>,
    /// An empty list stands for all.
    pub states: Vec<JobState>,
    pub names: Option<Vec<String>>,
    /// Only what had not ended before this moment.
    pub since: Option<Seconds>,
    /// Only what had been submitted by this moment.
    pub until: Option<Seconds>,
    pub with_details: bool,
    /// The `next` of the page before.
    pub after: Option<JobId>,
}

/// Some rows, in the order of their jobs' ids.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ReportPage {
    pub jobs: Vec<JobReport>,
    pub terms: Vec<JobTerms>,
    /// The ids that name nothing.
    pub unknown: Vec<SlurmId>,
    pub cluster: Option<String>,
    pub default_partition: Option<String>,
    /// A cluster file has named some. Otherwise one partition answers to any name.
    pub has_partitions: bool,
    pub next: Option<JobId>,
}

/// What many jobs have asked for alike.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct JobTerms {
    pub demands: Vec<Demand>,
    pub array: Option<Array>,
    pub delay: Option<Seconds>,
    pub reservation: Option<String>,
    pub labels: Labels,
    pub batch: Option<Batch>,
    pub is_script: bool,
    pub is_attached: bool,
    pub may_requeue: bool,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// One row.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobReport {
    pub id: JobId,
    #[serde(default, skip_serializing_if = "is_default")]
    pub element: Option<u32>,
    /// If not empty, the row stands for all these elements.
    #[serde(default, skip_serializing_if = "is_default")]
    pub folded: Vec<Span>,
    /// An index into the page's.
    pub terms: usize,
    pub name: String,
    pub state: JobState,
    #[serde(default, skip_serializing_if = "is_default")]
    pub waits_for: Option<WaitReason>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub priority: i32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub time_limit: Option<Seconds>,
    pub submitted: Seconds,
    #[serde(default, skip_serializing_if = "is_default")]
    pub restarts: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub run: Option<Box<RunReport>>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub end: Option<Box<EndReport>>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub details: Option<Box<JobDetails>>,
}

impl JobReport {
    pub fn run_id(&self) -> RunId {
        RunId { job: self.id, element: self.element }
    }
}

/// A job's latest attempt, once it has started.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunReport {
    pub started: Seconds,
    /// While it holds its nodes, without the time in suspension.
    pub elapsed: Seconds,
    /// It has been told to end.
    pub is_stopping: bool,
    pub nodes: Vec<NodeAmount>,
}

/// What a job has of one node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeAmount {
    pub name: String,
    pub cpus: u32,
    pub mem: Megabytes,
    pub gpus: u32,
}

/// How a job has ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct EndReport {
    pub at: Seconds,
    pub cause: JobCause,
    pub status: Option<u8>,
    pub signal: Option<u8>,
    pub cpu_micros: u64,
    pub peak_bytes: u64,
}

/// What differs from job to job, and is long.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct JobDetails {
    pub command: String,
    pub folder: String,
    pub output: Option<String>,
    pub error: Option<String>,
    /// Those that are still open.
    pub dependencies: Dependencies,
    pub steps: Vec<StepRow>,
}
