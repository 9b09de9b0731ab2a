//! The nodes that the selector hands out.

use super::{JobRules, Megabytes, Partition, Policy, Time};
use crate::{CpuSet, NodeId};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// The nodes that a selector chooses from, and its policy.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cluster {
    pub name: Option<String>,
    pub policy: Policy,
    /// Nodes that are alike share a kind.
    pub kinds: Vec<NodeKind>,
    /// In configuration order.
    pub nodes: Vec<ClusterNode>,
    pub switches: Vec<Switch>,
    pub partitions: Vec<Partition>,
    /// These hold where there are no partitions.
    pub rules: JobRules,
    /// By a node's name, where it is reached, if not under that name.
    pub addresses: BTreeMap<String, String>,
}

impl Cluster {
    pub fn node(&self, node: NodeId) -> &ClusterNode {
        &self.nodes[node.index()]
    }

    pub fn kind_of(&self, node: NodeId) -> &NodeKind {
        &self.kinds[self.node(node).kind]
    }

    pub fn node_ids(&self) -> impl Iterator<Item = NodeId> + use<> {
        (0..self.nodes.len() as u32).map(NodeId)
    }

    /// Appends nodes of one kind.
    pub fn add(&mut self, names: impl IntoIterator<Item = String>, kind: NodeKind) {
        let node = |name| ClusterNode { name, kind: self.kinds.len(), drained: false, ends: None };
        self.nodes.extend(names.into_iter().map(node));
        self.kinds.push(kind);
    }

    /// The switches that nodes hang on directly, in the order written.
    pub fn leaves(&self) -> impl Iterator<Item = &Switch> {
        self.switches.iter().filter(|switch| switch.level == 0)
    }
}

/// One node of a [`Cluster`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClusterNode {
    pub name: String,
    /// An index into [`Cluster::kinds`].
    pub kind: usize,
    /// Takes no new jobs.
    pub drained: bool,
    /// When the node will be taken away. No job whose time limit runs past that starts on it.
    pub ends: Option<Time>,
}

/// A node's hardware. Its logical CPU ids are `(socket * cores_per_socket + core) * threads_per_core + thread`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeKind {
    /// Which `NodeName` line this came from: the linear selector admits nodes line by line.
    pub line: u32,
    pub sockets: u32,
    pub cores_per_socket: u32,
    pub threads_per_core: u32,
    /// The logical CPUs of the cores that are kept for the system. No job gets them.
    pub system_cpus: CpuSet,
    pub memory: Megabytes,
    /// Lighter nodes are used first.
    pub weight: u32,
    pub features: Vec<String>,
    pub devices: Vec<Device>,
}

impl NodeKind {
    pub fn new(sockets: u32, cores_per_socket: u32, threads_per_core: u32, memory: Megabytes) -> Self {
        let (system_cpus, features, devices) = Default::default();
        Self { line: 0, sockets, cores_per_socket, threads_per_core, system_cpus, memory, weight: 1, features, devices }
    }

    pub fn cores(&self) -> u32 {
        self.sockets * self.cores_per_socket
    }

    pub fn cpus(&self) -> u32 {
        self.cores() * self.threads_per_core
    }

    /// How many of the CPUs can go to jobs.
    pub fn usable_cpus(&self) -> u32 {
        self.cpus() - self.system_cpus.len()
    }

    pub fn all_cpus(&self) -> CpuSet {
        let mut words = vec![u64::MAX; self.cpus() as usize / 64];
        words.push((1 << (self.cpus() % 64)) - 1);
        CpuSet::from_words(words)
    }
}

/// One device, the slices of one device, or a resource that is only counted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Device {
    pub name: String,
    pub model: Option<String>,
    /// Counts among the node's devices of this name. Slices have the index of their device.
    pub index: u32,
    /// How much there is to hand out: 1 for a whole device.
    pub units: u64,
    /// The logical CPUs that are near it, if not all are.
    pub cpus: Option<CpuSet>,
    /// For slices: their device's position in [`NodeKind::devices`]. It is used whole or in slices, never both.
    pub slices_of: Option<usize>,
}

impl Device {
    pub fn whole(name: &str, model: Option<&str>, index: u32) -> Self {
        Self { name: name.into(), model: model.map(Into::into), index, units: 1, cpus: None, slices_of: None }
    }
}

/// A switch of the network, with the nodes that it joins.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Switch {
    pub name: String,
    /// 0 for a leaf, otherwise one more than its highest child.
    pub level: u32,
    /// All nodes below it, in rising order.
    pub nodes: Vec<NodeId>,
}
