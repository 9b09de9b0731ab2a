//! The processes of a job on their way through the pipeline.

use crate::Claimed;
use crate::hosts::JobHosts;
use foldhash::HashMap;
use muster_model::{AppId, CpuSet, NodeId};
use std::num::NonZeroU32;

/// Names a set in [`Sets`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SetId(NonZeroU32);

/// Sets of CPUs or GPUs, each stored once, so that a process is a few numbers.
#[derive(Debug, Default)]
pub struct Sets {
    all: Vec<CpuSet>,
    ids: HashMap<CpuSet, SetId>,
}

impl Sets {
    pub fn id(&mut self, set: &CpuSet) -> SetId {
        self.ids.get(set).copied().unwrap_or_else(|| {
            let id = SetId(NonZeroU32::MIN.saturating_add(self.all.len() as u32));
            self.all.push(set.clone());
            self.ids.insert(set.clone(), id);
            id
        })
    }
}

impl std::ops::Index<SetId> for Sets {
    type Output = CpuSet;

    fn index(&self, SetId(id): SetId) -> &CpuSet {
        &self.all[id.get() as usize - 1]
    }
}

/// One process: its host and program, and the CPUs and GPUs that it has been given so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct MappedProcess {
    /// Counts in the inventory.
    pub host: NodeId,
    pub app: AppId,
    /// The position of the object or GPU that it was mapped to, or 0.
    pub object: u32,
    /// OS indexes of hardware threads.
    pub cpus: Option<SetId>,
    /// Positions among the GPUs that the job may use on the host.
    pub gpus: Option<SetId>,
    /// The number of CPUs in its share, if it got one.
    pub share: Option<NonZeroU32>,
}

/// All of a job's processes. They are in the order of mapping until they have been ranked.
#[derive(Debug, Default)]
pub struct MappedJob {
    /// In the order of mapping, and then in rank order.
    pub processes: Vec<MappedProcess>,
    pub sets: Sets,
    pub warnings: Vec<String>,
}

impl MappedJob {
    /// For each host, where its processes are in the list.
    pub fn by_host(&self, hosts: usize) -> Vec<Vec<u32>> {
        let mut positions = vec![Vec::new(); hosts];
        for (position, process) in (0..).zip(&self.processes) {
            positions[process.host.index()].push(position);
        }
        positions
    }

    /// The CPUs in use on each host whose ranks are all bound and leave some over.
    pub fn partly_bound(&self, job_hosts: &JobHosts) -> Claimed {
        let mut used = vec![Some(CpuSet::default()); job_hosts.hosts.len()];
        for process in &self.processes {
            match (&mut used[process.host.index()], process.cpus) {
                (Some(used), Some(cpus)) if !self.sets[cpus].is_subset(used) => used.extend(self.sets[cpus].iter()),
                (used, None) => *used = None,
                _ => {}
            }
        }
        let used = (0..).map(NodeId).zip(used).filter_map(|(host, cpus)| Some((host, cpus?)));
        used.filter(|(host, cpus)| !cpus.is_empty() && *cpus != job_hosts.shape_of(host.index()).whole.threads)
            .collect()
    }

    pub fn has_hosts_of(&self, other: &Self) -> bool {
        let place = |process: &MappedProcess| (process.host, process.app);
        self.processes.iter().map(place).eq(other.processes.iter().map(place))
    }

    pub fn unbind(&mut self, is_chosen: impl Fn(NodeId) -> bool) {
        for process in self.processes.iter_mut().filter(|process| is_chosen(process.host)) {
            process.cpus = None;
        }
    }
}
