//! Jobs and events with their times, for a simulation.

use super::{Event, JobDemand, JobId, Time};
use crate::Request;
use std::{sync::Arc, time::Duration};

/// In the order written. The first job has the id 1.
#[derive(Debug, Default)]
pub struct Workload {
    pub jobs: Vec<WorkloadJob>,
    pub happenings: Vec<Happening>,
}

/// One submission, and how it behaves once it runs.
#[derive(Debug)]
pub struct WorkloadJob {
    pub line: u32,
    pub at: Time,
    /// From its start until it is ready; its run time counts from there.
    pub startup: Duration,
    pub runtime: Duration,
    pub fails: bool,
    /// Or why `submit` would refuse its options.
    pub spec: Result<Arc<JobDemand>, Box<str>>,
    /// Kept only if its demands depend on the nodes that there are when it comes.
    pub request: Option<Arc<Request>>,
}

/// Something that is done to a job or to the cluster.
#[derive(Debug)]
pub struct Happening {
    pub line: u32,
    pub at: Time,
    /// `None` asks for each node's totals.
    pub event: Option<Event>,
}

impl Workload {
    pub fn job(&self, id: JobId) -> &WorkloadJob {
        &self.jobs[id.index() - 1]
    }
}
