//! What jobs ask of the selector, what a cluster has, and what a job is given.

mod allocation;
mod cluster;
mod demand;
mod event;
mod job;
mod layout;
mod partition;
mod policy;
pub mod workload;

pub use allocation::*;
pub use cluster::*;
pub use demand::*;
pub use event::*;
pub use job::*;
pub use layout::*;
pub use partition::*;
pub use policy::*;

use crate::{Program, TaskScripts};
use serde::{Deserialize, Serialize};
use std::{path::PathBuf, time::Duration};

/// A moment, counted from any fixed one.
pub type Time = Duration;
/// The end of a job that has no time limit, and the start of one that waits for such a job.
pub const NEVER: Time = Duration::MAX;
/// Of 1,048,576 bytes each.
pub type Megabytes = u64;

/// What the whole job asks of the selector.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Resources {
    /// The nodes and the policy, if a file gave them.
    #[serde(skip)]
    pub cluster: Option<Box<Cluster>>,
    /// Lay the tasks out by their [`Layout`] instead of by the mapper, and describe them in `SLURM_*` variables.
    pub step: Option<Step>,
    /// Say when and where the job would run, and start nothing.
    #[serde(skip)]
    pub test_only: bool,
    /// If not empty, these share the ranks of the request's only app. Each runs on its `listed_ranks`, and one that
    /// lists none on the rest.
    pub programs_by_rank: Vec<Program>,
    pub queueing: Queueing,
}

/// Holds the value of `SLURM_JOB_ID` where muster, and not Slurm, has described the step.
pub const IMITATED_JOB: &str = "MUSTER_SRUN_JOB";

/// A release of Slurm, such as 23.11.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SlurmRelease {
    pub year: u32,
    pub month: u32,
}

impl SlurmRelease {
    pub const fn new(year: u32, month: u32) -> Self {
        Self { year, month }
    }
}

/// What tasks are told about their job.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Step {
    pub name: String,
    pub job: u64,
    /// The job is this element of an array.
    pub element: Option<u32>,
    /// That array's id, if `job` is the element's own number.
    pub array: Option<u32>,
    pub number: u32,
    /// Never wait for other steps, and let none wait for this one.
    pub overlaps: bool,
    /// The job is a real Slurm allocation, whose own variables stay as they are.
    pub is_in_slurm: bool,
    /// Leave the counts of nodes and tasks as the caller's environment has them.
    pub preserve_counts: bool,
    /// The launch command runs these before and after the step.
    #[serde(with = "crate::plain")]
    pub prolog: Option<PathBuf>,
    #[serde(with = "crate::plain")]
    pub epilog: Option<PathBuf>,
    pub task_scripts: TaskScripts,
}

impl Step {
    /// The job's own id, if it is no element of an array.
    pub fn array_id(&self) -> u64 {
        self.array.map_or(self.job, u64::from)
    }
}

/// What one component asks of the selector.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AppResources {
    /// Without the counts that the app itself holds; [`Demand::of`] adds them.
    pub demand: Demand,
    pub layout: Layout,
}
