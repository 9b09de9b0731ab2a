//! What a running step holds, by names. It keeps its meaning for a launch that sees other nodes, or after a resize.

use super::{StepDemand, StepShare};
use muster_model::resources::{Allocation, Cluster, Megabytes, NodeKind, Share};
use muster_model::{CpuSet, NodeId, hostlist};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, HashMap};

/// The resources of one running step.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct StepHolding {
    /// The number of the step inside which it runs.
    pub parent: Option<u32>,
    pub is_firm: bool,
    /// Its ranks are kept to its CPUs.
    pub is_exact: bool,
    pub hosts: Vec<HostHolding>,
}

/// What a step holds of one host.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct HostHolding {
    pub name: String,
    /// By their places among the host's.
    pub slots: CpuSet,
    pub memory: Megabytes,
    pub devices: Vec<HeldDevice>,
}

/// A device, or some of its slices.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HeldDevice {
    name: String,
    index: u32,
    units: u64,
}

impl StepHolding {
    pub fn new(step: &StepDemand, share: &StepShare) -> Self {
        let host = |(node, share): (NodeId, Share)| {
            let kind = step.cluster.kind_of(node);
            let device = |&(position, units): &(usize, u64)| {
                let device = &kind.devices[position];
                HeldDevice { name: device.name.clone(), index: device.index, units }
            };
            HostHolding {
                name: step.cluster.node(node).name.clone(),
                slots: share.cpus.iter().map(|cpu| cpu / step.cpus_per_slot).collect(),
                memory: share.memory,
                devices: share.devices.iter().map(device).collect(),
            }
        };
        let hosts = share.allocation.by_node().into_iter().map(host).collect();
        Self { parent: step.parent, is_firm: step.is_firm, is_exact: step.is_exact, hosts }
    }

    /// Its hosts as one list, as in `n[1-4]`.
    pub fn host_list(&self) -> String {
        hostlist::fold(self.hosts.iter().map(|host| &*host.name))
    }

    pub(crate) fn as_allocation(&self, cluster: &Cluster, cpus_per_slot: u32) -> Allocation {
        merged(&[self], cluster, cpus_per_slot)
    }
}

/// All that the steps hold of this cluster. What several hold counts once, so a selector can take it as it is.
pub(super) fn merged(steps: &[&StepHolding], cluster: &Cluster, cpus_per_slot: u32) -> Allocation {
    let mut allocation = Allocation::default();
    if steps.is_empty() {
        return allocation;
    }
    let ids: HashMap<&str, NodeId> = cluster.nodes.iter().map(|node| &*node.name).zip(cluster.node_ids()).collect();
    let mut by_node = BTreeMap::<NodeId, Vec<&HostHolding>>::new();
    for host in steps.iter().flat_map(|step| &step.hosts) {
        if let Some(&node) = ids.get(&*host.name) {
            by_node.entry(node).or_default().push(host);
        }
    }
    for (node, holdings) in by_node {
        allocation.push(0, node, &share_of(&holdings, cluster.kind_of(node), cpus_per_slot));
    }
    allocation
}

fn share_of(holdings: &[&HostHolding], kind: &NodeKind, cpus_per_slot: u32) -> Share {
    let slots: CpuSet = holdings.iter().map(|held| &held.slots).collect();
    let width = kind.threads_per_core;
    let is_held = |cpu: u32| slots.contains(cpu / cpus_per_slot);
    let cores = (0..kind.cores()).map(|core| core * width..(core + 1) * width);
    let cpus: CpuSet = cores.filter(|threads| threads.clone().any(is_held)).flatten().collect();

    let mut devices = Vec::<(usize, u64)>::new();
    for (position, device) in kind.devices.iter().enumerate() {
        let held = holdings.iter().flat_map(|held| &held.devices);
        let units: u64 = held.filter(|it| it.name == device.name && it.index == device.index).map(|it| it.units).sum();
        // A device is used whole or in slices, never both.
        let clashes = |&(other, _): &(usize, u64)| {
            device.slices_of == Some(other) || kind.devices[other].slices_of == Some(position)
        };
        if units > 0 && !devices.iter().any(clashes) {
            devices.push((position, units.min(device.units)));
        }
    }
    let memory = holdings.iter().fold(0, |sum: Megabytes, held| sum.saturating_add(held.memory));
    Share { cpus: cpus.difference(&kind.system_cpus), memory: memory.min(kind.memory), devices, ..Share::default() }
}
