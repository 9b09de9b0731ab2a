//! Protects a waiting job whose start cannot be foreseen.

use super::devices::suits;
use super::offer::suits_need;
use crate::ledger::{HeldPart, View};
use crate::need::{JobShape, Need};
use muster_model::resources::{Memory, NodeKind, Share, SharingMode};
use muster_model::{CpuSet, NodeId};

/// Blocks, on every node that the job could use in the `empty` cluster, as much as it could take there. What is
/// left can be given away without delaying the job, whichever of the running jobs ends first.
pub(crate) fn keep_headroom(view: &mut View, empty: &View, shape: &JobShape) {
    for node in view.open_nodes().collect::<Vec<NodeId>>() {
        let kind = view.site.cluster.kind_of(node);
        for need in shape.needs.iter().filter(|need| suits_need(empty, need, node)) {
            match most_taken(need, kind, &view.used(node).cpus) {
                Some(share) => view.block_share(node, &share, HeldPart::All),
                None => view.bar(node),
            }
        }
    }
}

/// `None` stands for all that is free.
fn most_taken(need: &Need, kind: &NodeKind, busy: &CpuSet) -> Option<Share> {
    let width = kind.threads_per_core;
    let most_cpus = if need.demand.tasks_per_node.is_some() { need.cpus_per_node.into() } else { need.cpus };
    let cores = most_cpus.div_ceil(need.threads(kind).into());
    let is_particular = need.whole_sockets || need.enforce_binding || need.demand.tasks_per_socket.is_some();
    if need.sharing != SharingMode::Cpus
        || is_particular
        || cores * u64::from(width) >= u64::from(kind.cpus() - busy.len())
    {
        return None;
    }
    let free = (0..kind.cpus()).rev().filter(|&cpu| !busy.contains(cpu));
    let cpus: CpuSet = free.take(cores as usize * width as usize).collect();
    let memory = match need.memory {
        _ if !need.counts_memory => 0,
        Memory::PerNode(size) => size,
        Memory::PerCpu(each) => each.saturating_mul(cpus.len().into()),
        Memory::All | Memory::PerGpu(_) => kind.memory,
    };
    let wanted =
        kind.devices.iter().enumerate().filter(|(_, device)| need.demand.devices.iter().any(|it| suits(device, it)));
    let devices = wanted.map(|(position, device)| (position, device.units)).collect();
    Some(Share { cpus, memory, devices, ..Share::default() })
}
