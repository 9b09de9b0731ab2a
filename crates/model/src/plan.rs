//! Who runs where: the mapper's result, as plain data.

use crate::resources::Megabytes;
use crate::{
    AppId, CpuSet, EnvChange, Identity, Inventory, Level, LocalRank, NodeId, Program, Rank, RankMap, Topology,
};
use serde::{Deserialize, Serialize};
use std::collections::HashMap;

/// Where a rank's memory comes from. The sets hold the kernel's numbers of NUMA nodes.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MemoryPolicy {
    Bind(CpuSet),
    /// Other nodes serve once these are full.
    Prefer(CpuSet),
    Interleave(CpuSet),
}

impl MemoryPolicy {
    /// Its name as `--membind` spells it, and its nodes.
    pub fn parts(&self) -> (&'static str, &CpuSet) {
        match self {
            Self::Bind(nodes) => ("bind", nodes),
            Self::Prefer(nodes) => ("prefer", nodes),
            Self::Interleave(nodes) => ("interleave", nodes),
        }
    }
}

/// What one rank is given on its node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct RankBinding {
    /// OS indexes, or `None` for an unbound rank.
    pub cpus: Option<CpuSet>,
    pub memory: Option<MemoryPolicy>,
    /// The node's GPUs that are the rank's own.
    pub gpus: Vec<u32>,
    /// Applied after the program's changes.
    pub env: Vec<EnvChange>,
}

/// The part of a plan for one node that has ranks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodePlan {
    /// As the user wrote it.
    pub host: String,
    /// An index into [`Plan::topologies`].
    pub topology: usize,
    /// An index into [`Plan::node_layouts`].
    pub node_layout: usize,
    /// Changes for all ranks on this node, applied after the bindings'.
    pub env: Vec<EnvChange>,
    /// The most that they may use together, if the request has named an amount.
    pub memory: Option<Megabytes>,
}

/// A host that the job may use, now or for ranks that it spawns.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostPlan {
    /// As the user wrote it.
    pub name: String,
    /// Those that the plan's ranks fill included. Oversubscribed ranks outnumber them.
    pub slots: u32,
    /// A ceiling that holds even when oversubscribing.
    pub max_slots: Option<u32>,
    /// An index into [`Plan::topologies`].
    pub topology: usize,
    /// Its place in [`Plan::nodes`], if it has ranks.
    pub node: Option<NodeId>,
}

/// `nodes` holds only nodes that have ranks, in the inventory's order. Equal topologies, bindings and node layouts are
/// stored once.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Plan {
    pub programs: Vec<Program>,
    pub map: RankMap,
    pub nodes: Vec<NodePlan>,
    /// The whole inventory, used or not. Unless the mapper knows better, a host has a slot for each core.
    pub hosts: Vec<HostPlan>,
    pub topologies: Vec<Topology>,
    pub rank_bindings: Vec<RankBinding>,
    /// For each local rank of a node, an index into `rank_bindings`.
    pub node_layouts: Vec<Vec<BindingId>>,
    /// Changes for every rank that follow from the layout, applied before the request's.
    pub env: Vec<EnvChange>,
    /// What the user should hear about the placement.
    pub warnings: Vec<String>,
}

crate::id! {
    /// An index into [`Plan::rank_bindings`].
    BindingId
}

impl Plan {
    /// The node's bindings by local rank.
    pub fn rank_bindings_on(&self, node: NodeId) -> impl ExactSizeIterator<Item = &RankBinding> {
        self.node_layouts[self.nodes[node.index()].node_layout]
            .iter()
            .map(|rank_binding| &self.rank_bindings[rank_binding.index()])
    }

    pub fn topology_of(&self, node: NodeId) -> &Topology {
        &self.topologies[self.nodes[node.index()].topology]
    }

    /// Every rank with its binding, in rank order.
    pub fn ranks(&self) -> impl Iterator<Item = (Identity<'_>, &RankBinding)> {
        let mut placed = vec![0; self.nodes.len()];
        (0..).map(Rank).zip(self.map.nodes()).map(move |(rank, node)| {
            let (host, node_layout) =
                (&self.nodes[node.index()].host, &self.node_layouts[self.nodes[node.index()].node_layout]);
            let (local_rank, app) = (LocalRank(placed[node.index()]), self.map.app_of(rank));
            placed[node.index()] += 1;
            let (size, local_size) = (self.map.size(), node_layout.len() as u32);
            let offset = self.programs[app.index()].offset_of(rank);
            let who = Identity { rank, size, local_rank, local_size, node, host, app, offset };
            (who, &self.rank_bindings[node_layout[local_rank.index()].index()])
        })
    }
}

/// Takes ranks in rank order and compresses them into a [`Plan`].
#[derive(Debug, Default)]
pub struct PlanBuilder {
    ranks: Vec<(NodeId, AppId, BindingId)>,
    rank_bindings: Interner<RankBinding>,
}

impl PlanBuilder {
    /// Registers a binding, so that any number of ranks can be given it cheaply.
    pub fn rank_binding(&mut self, rank_binding: RankBinding) -> BindingId {
        BindingId(self.rank_bindings.intern(rank_binding) as u32)
    }

    /// Adds the next rank; `node` counts in the inventory.
    pub fn push(&mut self, node: NodeId, app: AppId, rank_binding: BindingId) {
        self.ranks.push((node, app, rank_binding));
    }

    pub fn finish(self, programs: Vec<Program>, inventory: &Inventory) -> Plan {
        let mut placed = vec![Vec::new(); inventory.nodes.len()];
        self.ranks.iter().for_each(|&(node, _, rank_binding)| placed[node.index()].push(rank_binding));
        let (mut nodes, mut renumbered, mut node_layouts) = (Vec::new(), Vec::new(), Interner::default());
        let mut hosts = Vec::new();
        for (node, node_layout) in inventory.nodes.iter().zip(placed) {
            let id = NodeId(nodes.len() as u32);
            renumbered.push(id);
            hosts.push(HostPlan {
                name: node.name.clone(),
                slots: inventory.topologies[node.topology].count(Level::Core),
                max_slots: None,
                topology: node.topology,
                node: (!node_layout.is_empty()).then_some(id),
            });
            if !node_layout.is_empty() {
                let node_layout = node_layouts.intern(node_layout);
                let host = node.name.clone();
                nodes.push(NodePlan { host, topology: node.topology, node_layout, env: Vec::new(), memory: None });
            }
        }
        Plan {
            programs,
            map: self.ranks.iter().map(|&(node, app, _)| (renumbered[node.index()], app)).collect(),
            nodes,
            hosts,
            topologies: inventory.topologies.clone(),
            rank_bindings: self.rank_bindings.into_values(),
            node_layouts: node_layouts.into_values(),
            env: Vec::new(),
            warnings: Vec::new(),
        }
    }
}

/// Numbers distinct values in the order in which they first come.
#[derive(Debug, Default)]
struct Interner<T>(HashMap<T, usize>);

impl<T: Eq + std::hash::Hash> Interner<T> {
    fn intern(&mut self, value: T) -> usize {
        let next = self.0.len();
        *self.0.entry(value).or_insert(next)
    }

    fn into_values(self) -> Vec<T> {
        let mut numbered: Vec<_> = self.0.into_iter().collect();
        numbered.sort_unstable_by_key(|&(_, number)| number);
        numbered.into_iter().map(|(value, _)| value).collect()
    }
}
