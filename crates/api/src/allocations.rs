//! The allocations that a pool gets for itself, and the sources from which it gets them.

use crate::{Micros, seconds};
use muster_model::Environment;
use serde::{Deserialize, Serialize};
use std::fmt;
use std::path::PathBuf;

/// A batch system that a pool can ask.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum BatchKind {
    Slurm,
    Pbs,
}

/// As in JSON.
impl fmt::Display for BatchKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// One way to ask for allocations, with its limits. The journal stores it under these names.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SourceSpec {
    pub system: BatchKind,
    /// Of its submit command.
    pub flags: Vec<String>,
    /// That of the batch system's commands, which are looked for on its `PATH`.
    #[serde(with = "muster_model::plain")]
    pub environment: Environment,
    /// In which they run.
    #[serde(with = "muster_model::plain")]
    pub folder: PathBuf,
    /// Shell commands that run in each allocation before it joins.
    pub setup: Option<String>,
    /// Queued and running ones together.
    pub max_allocations: u32,
    pub max_queued: Option<u32>,
    /// Over the source's whole life.
    pub max_node_hours: Option<f64>,
    #[serde(with = "seconds")]
    pub idle_timeout: Micros,
    /// So long before an allocation's end, its jobs are told to end.
    #[serde(default, with = "seconds::optional")]
    pub warn_before: Option<Micros>,
    /// So long before its end, it takes no more jobs.
    #[serde(default, with = "seconds::optional")]
    pub drain_before: Option<Micros>,
}

/// Lets the pool ask for allocations. A source with the same system and flags is replaced.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AllocAdd {
    pub source: Box<SourceSpec>,
}

/// The source that has been added.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SourceAdded {
    pub id: u32,
    /// It has taken the place of an earlier one, and has its id.
    pub existing: bool,
}

/// Asks a source for nothing more, and cancels what it has queued.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AllocRemove {
    pub id: u32,
    /// Its running allocations do not finish their jobs first.
    #[serde(default)]
    pub now: bool,
}

/// Asks for the sources and their allocations.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AllocList {}

/// Both lists are in the order of their ids.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Supply {
    pub sources: Vec<SourceRow>,
    pub allocations: Vec<AllocationRow>,
}

/// A source, and how it has fared.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SourceRow {
    pub id: u32,
    pub system: BatchKind,
    pub flags: Vec<String>,
    pub max_allocations: u32,
    pub max_queued: u32,
    pub max_node_hours: Option<f64>,
    /// Of the allocations that have ended.
    pub node_hours: f64,
    #[serde(with = "seconds")]
    pub idle_timeout: Micros,
    /// Since one of its allocations has last run a job.
    pub failures: u32,
    /// The latest failure.
    pub error: Option<String>,
    /// It is not asked again before this.
    #[serde(with = "seconds::optional")]
    pub paused_until: Option<Micros>,
}

/// Where an allocation is in its life. The journal stores these names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum AllocationState {
    /// It is in the journal, and the batch system has yet to answer.
    Submitting,
    Queued,
    /// The batch system has started it, and its nodes have yet to join.
    Starting,
    Running,
    /// Its nodes have left, and the batch system may still have it.
    Ending,
    Cancelling,
    Ended,
}

impl AllocationState {
    /// Whether its nodes are still to join.
    pub fn is_coming(self) -> bool {
        matches!(self, Self::Submitting | Self::Queued | Self::Starting)
    }
}

/// As in JSON.
impl fmt::Display for AllocationState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// One allocation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AllocationRow {
    pub id: u32,
    pub source: u32,
    pub state: AllocationState,
    /// Its job's name in the batch system.
    pub name: String,
    /// Its job's id there.
    pub batch_id: Option<String>,
    /// As a folded list, once they have joined.
    pub hosts: Option<String>,
    #[serde(with = "seconds")]
    pub submitted: Micros,
    #[serde(with = "seconds::optional")]
    pub started: Option<Micros>,
    #[serde(with = "seconds::optional")]
    pub ended: Option<Micros>,
    /// Why it waits, or has ended.
    pub note: Option<String>,
}
