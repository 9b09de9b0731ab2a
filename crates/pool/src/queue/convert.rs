//! Between the scheduler's values and the journal's.

use crate::journal::format::{DeviceRecord, EndCause, ShareRecord, StoredPause, StoredSharing};
use crate::nodes::Nodes;
use muster_model::CpuSet;
use muster_model::resources::{Allocation, Cluster, Outcome, Pause, Share, SharingMode};
use muster_select::Selector;

pub fn cause(outcome: Outcome) -> EndCause {
    match outcome {
        Outcome::Completed => EndCause::Completed,
        Outcome::Failed => EndCause::Failed,
        Outcome::Cancelled => EndCause::Cancelled,
        Outcome::TimedOut => EndCause::TimedOut,
        Outcome::Preempted => EndCause::Preempted,
        Outcome::NodeLost => EndCause::NodeLost,
        Outcome::NotImmediate => EndCause::NotImmediate,
        Outcome::DependencyFailed => EndCause::DependencyFailed,
        Outcome::ReservationOver => EndCause::ReservationOver,
        Outcome::TakenOver => EndCause::TakenOver,
        Outcome::Requeued => EndCause::Requeued,
    }
}

/// The scheduler tells only these apart.
pub fn outcome(cause: EndCause) -> Outcome {
    match cause {
        EndCause::Completed => Outcome::Completed,
        EndCause::Cancelled => Outcome::Cancelled,
        _ => Outcome::Failed,
    }
}

pub fn stored_pause(pause: Pause) -> StoredPause {
    match pause {
        Pause::Indefinite => StoredPause::Indefinite,
        Pause::Displaced => StoredPause::Displaced,
        Pause::Slice => StoredPause::Slice,
    }
}

pub fn live_pause(pause: StoredPause) -> Pause {
    match pause {
        StoredPause::Indefinite => Pause::Indefinite,
        StoredPause::Displaced => Pause::Displaced,
        StoredPause::Slice => Pause::Slice,
    }
}

fn stored_sharing(sharing: SharingMode) -> StoredSharing {
    match sharing {
        SharingMode::Shared => StoredSharing::Shared,
        SharingMode::Cpus => StoredSharing::Cpus,
        SharingMode::Node => StoredSharing::Node,
    }
}

fn live_sharing(sharing: StoredSharing) -> SharingMode {
    match sharing {
        StoredSharing::Shared => SharingMode::Shared,
        StoredSharing::Cpus => SharingMode::Cpus,
        StoredSharing::Node => SharingMode::Node,
    }
}

pub fn parts(allocation: &Allocation, cluster: &Cluster, nodes: &Nodes) -> Box<[ShareRecord]> {
    let part = |(component, node, share): (u32, _, &Share)| {
        let name = &cluster.node(node).name;
        let kind = cluster.kind_of(node);
        let device = |&(position, units): &(usize, u64)| {
            let device = &kind.devices[position];
            DeviceRecord { name: (*device.name).into(), index: device.index, units }
        };
        ShareRecord {
            node: (**name).into(),
            component,
            sharing: stored_sharing(share.sharing),
            cpus: share.cpus.to_string().into(),
            bound_to: muster_place::slurm::fence(kind, &nodes[name].topology, share)
                .map(|cpus| cpus.to_string().into()),
            slots: share.slots,
            megabytes: share.memory,
            devices: share.devices.iter().map(device).collect(),
        }
    };
    let shares = allocation.grants.iter().flat_map(|it| it.nodes().map(move |node| (it.component, node, &it.share)));
    shares.map(part).collect()
}

/// `None` if the cluster no longer has what the parts name.
pub fn allocation(parts: &[ShareRecord], selector: &Selector) -> Option<Allocation> {
    let mut allocation = Allocation::default();
    for part in parts {
        let node = selector.node_named(&part.node).ok()?;
        let kind = selector.cluster().kind_of(node);
        let device = |held: &DeviceRecord| {
            Some((kind.devices.iter().position(|it| it.name == *held.name && it.index == held.index)?, held.units))
        };
        let share = Share {
            sharing: live_sharing(part.sharing),
            cpus: part.cpus.parse::<CpuSet>().ok().filter(|cpus| cpus.is_subset(&kind.all_cpus()))?,
            slots: part.slots,
            memory: part.megabytes,
            devices: part.devices.iter().map(device).collect::<Option<_>>()?,
        };
        allocation.push(part.component, node, &share);
    }
    Some(allocation)
}
