//! What a job is given.

use super::Megabytes;
use crate::{CpuSet, NodeId};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// How firmly a job holds its CPUs. It is fixed when the job begins, so that it outlasts a change of policy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum SharingMode {
    /// Other jobs may be given the same CPUs.
    Shared,
    #[default]
    Cpus,
    /// No other job runs on the node.
    Node,
}

/// A job's part of one node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Share {
    pub sharing: SharingMode,
    /// Logical ids, always of whole cores.
    pub cpus: CpuSet,
    /// The most tasks that fit.
    pub slots: u32,
    /// Zero where memory is not consumable.
    pub memory: Megabytes,
    /// Positions in the node's list of devices, rising, with the units held of each.
    pub devices: Vec<(usize, u64)>,
}

impl Share {
    fn absorb(&mut self, other: &Self) {
        self.sharing = self.sharing.max(other.sharing);
        self.cpus = self.cpus.union(&other.cpus);
        self.slots = self.slots.saturating_add(other.slots);
        self.memory += other.memory;
        let mut devices: BTreeMap<usize, u64> = self.devices.drain(..).collect();
        other.devices.iter().for_each(|&(device, units)| *devices.entry(device).or_default() += units);
        self.devices.extend(devices);
    }
}

/// The same share of neighbouring nodes, for one component of a job.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    pub component: u32,
    pub first: NodeId,
    pub count: u32,
    pub share: Share,
}

impl Grant {
    pub fn nodes(&self) -> impl Iterator<Item = NodeId> + use<> {
        (self.first.0..self.first.0 + self.count).map(NodeId)
    }
}

/// A node appears once for each component that has a part of it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Allocation {
    pub grants: Vec<Grant>,
}

impl Allocation {
    pub fn push(&mut self, component: u32, node: NodeId, share: &Share) {
        match self.grants.last_mut() {
            Some(last)
                if last.component == component && last.first.0 + last.count == node.0 && last.share == *share =>
            {
                last.count += 1;
            }
            _ => self.grants.push(Grant { component, first: node, count: 1, share: share.clone() }),
        }
    }

    pub fn shares(&self) -> impl Iterator<Item = (NodeId, &Share)> {
        self.grants.iter().flat_map(|grant| grant.nodes().map(move |node| (node, &grant.share)))
    }

    pub fn shares_of(&self, component: u32) -> impl Iterator<Item = (NodeId, &Share)> {
        let own = self.grants.iter().filter(move |grant| grant.component == component);
        own.flat_map(|grant| grant.nodes().map(move |node| (node, &grant.share)))
    }

    /// The components' shares added up for each node.
    pub fn by_node(&self) -> BTreeMap<NodeId, Share> {
        let mut nodes = BTreeMap::<NodeId, Share>::new();
        for (node, share) in self.shares() {
            nodes.entry(node).and_modify(|sum| sum.absorb(share)).or_insert_with(|| share.clone());
        }
        nodes
    }

    pub fn touches(&self, node: NodeId) -> bool {
        self.grants.iter().any(|grant| node.0.wrapping_sub(grant.first.0) < grant.count)
    }

    pub fn cpus(&self) -> u64 {
        self.grants.iter().map(|grant| u64::from(grant.count) * u64::from(grant.share.cpus.len())).sum()
    }

    /// The pairs of shares that the two allocations have on a common node.
    pub fn meetings<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = (&'a Share, &'a Share)> {
        let meet = |a: &Grant, b: &Grant| a.first.0 < b.first.0 + b.count && b.first.0 < a.first.0 + a.count;
        let pairs = self.grants.iter().flat_map(|a| other.grants.iter().map(move |b| (a, b)));
        pairs.filter(move |(a, b)| meet(a, b)).map(|(a, b)| (&a.share, &b.share))
    }

    /// Whether the two cannot run at the same time for want of CPUs.
    pub fn clashes_with(&self, other: &Self) -> bool {
        self.meetings(other).any(|(a, b)| {
            a.sharing.max(b.sharing) == SharingMode::Node
                || (a.sharing.min(b.sharing) == SharingMode::Cpus && a.cpus.intersects(&b.cpus))
        })
    }

    /// A copy in which each share is changed, or left out if `change` gives `None`.
    pub fn filter_map(&self, mut change: impl FnMut(NodeId, &Share) -> Option<Share>) -> Self {
        let mut changed = Self::default();
        for grant in &self.grants {
            for node in grant.nodes() {
                change(node, &grant.share).iter().for_each(|share| changed.push(grant.component, node, share));
            }
        }
        changed
    }
}
