//! Between the scheduler's values and the journal's.

use crate::journal::format::{self, Cause, Part};
use crate::nodes::Nodes;
use muster_model::CpuSet;
use muster_model::resources::{Allocation, Cluster, Outcome, Pause, Share, SharingMode};
use muster_select::Selector;

pub fn cause(outcome: Outcome) -> Cause {
    match outcome {
        Outcome::Completed => Cause::Completed,
        Outcome::Failed => Cause::Failed,
        Outcome::Cancelled => Cause::Cancelled,
        Outcome::TimedOut => Cause::TimedOut,
        Outcome::Preempted => Cause::Preempted,
        Outcome::NodeLost => Cause::NodeLost,
        Outcome::NotImmediate => Cause::NotImmediate,
        Outcome::DependencyFailed => Cause::DependencyFailed,
        Outcome::ReservationOver => Cause::ReservationOver,
        Outcome::TakenOver => Cause::TakenOver,
    }
}

/// The scheduler tells only these apart.
pub fn outcome(cause: Cause) -> Outcome {
    match cause {
        Cause::Completed => Outcome::Completed,
        Cause::Cancelled => Outcome::Cancelled,
        _ => Outcome::Failed,
    }
}

const PAUSES: [(Pause, format::Pause); 3] = [
    (Pause::Indefinite, format::Pause::Indefinite),
    (Pause::Displaced, format::Pause::Displaced),
    (Pause::Slice, format::Pause::Slice),
];

const SHARING_MODES: [(SharingMode, format::SharingMode); 3] = [
    (SharingMode::Shared, format::SharingMode::Shared),
    (SharingMode::Cpus, format::SharingMode::Cpus),
    (SharingMode::Node, format::SharingMode::Node),
];

fn stored<A: PartialEq, B>(table: [(A, B); 3], live: A) -> B {
    table.into_iter().find(|(known, _)| *known == live).expect("the table is complete").1
}

fn live<A, B: PartialEq>(table: [(A, B); 3], stored: B) -> A {
    table.into_iter().find(|(_, known)| *known == stored).expect("the table is complete").0
}

pub fn stored_pause(pause: Pause) -> format::Pause {
    stored(PAUSES, pause)
}

pub fn live_pause(pause: format::Pause) -> Pause {
    live(PAUSES, pause)
}

pub fn parts(allocation: &Allocation, cluster: &Cluster, nodes: &Nodes) -> Box<[Part]> {
    let part = |(component, node, share): (u32, _, &Share)| {
        let (name, kind) = (&cluster.node(node).name, cluster.kind_of(node));
        let device = |&(position, units): &(usize, u64)| {
            let device = &kind.devices[position];
            format::Device { name: (*device.name).into(), index: device.index, units }
        };
        Part {
            node: (**name).into(),
            component,
            sharing: stored(SHARING_MODES, share.sharing),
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
pub fn allocation(parts: &[Part], selector: &Selector) -> Option<Allocation> {
    let mut allocation = Allocation::default();
    for part in parts {
        let node = selector.node_named(&part.node).ok()?;
        let kind = selector.cluster().kind_of(node);
        let device = |held: &format::Device| {
            Some((kind.devices.iter().position(|it| it.name == *held.name && it.index == held.index)?, held.units))
        };
        let share = Share {
            sharing: live(SHARING_MODES, part.sharing),
            cpus: part.cpus.parse::<CpuSet>().ok().filter(|cpus| cpus.is_subset(&kind.all_cpus()))?,
            slots: part.slots,
            memory: part.megabytes,
            devices: part.devices.iter().map(device).collect::<Option<_>>()?,
        };
        allocation.push(part.component, node, &share);
    }
    Some(allocation)
}
