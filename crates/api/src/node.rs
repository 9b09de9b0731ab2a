//! Nodes and reservations as the pool's status shows them.

use crate::{Micros, NodeShare, seconds};
use muster_model::CpuSet;
use muster_model::resources::{JobId, Megabytes, RunId};
use serde::{Deserialize, Serialize};
use std::fmt;

/// A node, with what is in use.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeRow {
    pub name: String,
    pub state: NodeState,
    /// Why it is lost, or is kept from some jobs.
    pub reason: Option<String>,
    /// When its allocation ends.
    #[serde(with = "seconds::optional")]
    pub ends: Option<Micros>,
    pub cpus: u32,
    pub cpus_used: u32,
    pub mem: Megabytes,
    pub mem_used: Megabytes,
    pub gres: Vec<DeviceTotals>,
    pub jobs: Vec<NodeJob>,
}

impl NodeRow {
    /// Jobs may share CPUs, and a suspended one holds none.
    pub fn busy_cpus(jobs: &[NodeJob]) -> CpuSet {
        let held = jobs.iter().filter(|job| !job.suspended).filter_map(|job| job.share.cpus.parse().ok());
        held.fold(CpuSet::default(), |all, cpus| all.union(&cpus))
    }
}

/// Whether a node has jobs, and takes more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum NodeState {
    Idle,
    Busy,
    Draining,
    Drained,
    /// It keeps its jobs, and takes no more until it is heard again.
    Silent,
    Lost,
    /// A state that a later release has added.
    #[serde(other)]
    Other,
}

impl NodeState {
    pub fn is_in_service(self) -> bool {
        matches!(self, Self::Idle | Self::Busy)
    }
}

/// As in JSON.
impl fmt::Display for NodeState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// A node's devices of one name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeviceTotals {
    pub name: String,
    pub units: u64,
    pub used: u64,
}

/// A job that holds something of a node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeJob {
    pub id: JobId,
    pub element: Option<u32>,
    pub suspended: bool,
    pub share: NodeShare,
}

impl NodeJob {
    pub fn run_id(&self) -> RunId {
        RunId { job: self.id, element: self.element }
    }
}

/// Resources that are kept for the jobs which name them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReservationRow {
    pub name: String,
    #[serde(with = "seconds")]
    pub start: Micros,
    #[serde(with = "seconds::optional")]
    pub end: Option<Micros>,
    pub nodes: Vec<NodeShare>,
}
