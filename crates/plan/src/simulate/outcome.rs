//! What a simulation found.

use muster_model::resources::{Allocation, Cluster, Outcome, RunId, Time};
use muster_select::NodeTotals;
use std::{collections::BTreeMap, time::Duration};

/// All that a simulation has found.
#[derive(Default)]
pub struct Simulated {
    /// As it is at the end. Nodes keep their ids.
    pub cluster: Cluster,
    /// In the workload's order.
    pub jobs: Vec<Fate>,
    /// In the order of time. Empty unless it was asked for.
    pub history: Vec<HistoryEntry>,
    /// With their lines in the workload.
    pub refused_events: Vec<(u32, String)>,
    pub totals: Vec<(Time, Vec<NodeTotals>)>,
    pub statistics: Statistics,
}

/// For an array this concerns the first start, the last end, and the first outcome that is not a success.
#[derive(Clone, Default)]
pub struct Fate {
    pub rejected: Option<Box<str>>,
    pub start: Option<Time>,
    pub end: Option<Time>,
    pub outcome: Option<Outcome>,
    /// Why it still waits when nothing more happens.
    pub stranded: Option<Box<str>>,
}

/// One entry of the history.
pub struct HistoryEntry {
    pub at: Time,
    pub run: RunId,
    pub what: What,
}

/// What has happened to a run.
pub enum What {
    Start(Allocation),
    Ready,
    Suspend,
    Resume,
    Resize(Allocation),
    Requeue,
    End(Outcome),
}

/// Each element of an array counts as a job.
#[derive(Default)]
pub struct Statistics {
    pub ended: BTreeMap<Outcome, u64>,
    pub rejected: u64,
    pub unfinished: u64,
    /// From the first submission to the last end.
    pub makespan: Duration,
    /// These three are summed over the makespan, in seconds.
    pub busy_cpus: f64,
    pub all_cpus: f64,
    pub waiting_jobs: f64,
    /// From submission to first start, in seconds and rising.
    pub waits: Vec<f64>,
}

impl Statistics {
    pub fn jobs(&self) -> u64 {
        self.ended.values().sum::<u64>() + self.rejected + self.unfinished
    }

    pub fn utilisation(&self) -> f64 {
        if self.all_cpus > 0.0 { self.busy_cpus / self.all_cpus } else { 0.0 }
    }

    pub fn mean_waiting(&self) -> f64 {
        if self.makespan.is_zero() { 0.0 } else { self.waiting_jobs / self.makespan.as_secs_f64() }
    }

    pub fn mean_wait(&self) -> f64 {
        self.waits.iter().fold(0.0, |sum, wait| sum + wait) / self.waits.len().max(1) as f64
    }

    /// The wait that this percentage of jobs stayed within.
    pub fn wait_of(&self, percent: usize) -> f64 {
        self.waits.get((self.waits.len() * percent).div_ceil(100).saturating_sub(1)).copied().unwrap_or(0.0)
    }
}
