//! Who runs where: the mapper's result, as plain data.

use crate::resources::Megabytes;
use crate::{
    AppId, CpuSet, EnvChange, Identity, Inventory, Level, LocalRank, NodeId, Program, Rank, RankMap, Topology,
};
use serde::{Deserialize, Serialize};
use std::collections::HashMap;

/// Where a rank's memory comes from. The sets hold the kernel's numbers of NUMA nodes.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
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
pub struct Seat {
    /// OS indexes, or `None` for an unbound rank.
    pub cpus: Option<CpuSet>,
    pub memory: Option<MemoryPolicy>,
    /// The node's GPUs that are the rank's own.
    pub gpus: Vec<u32>,
    /// Applied after the program's changes.
    pub env: Vec<EnvChange>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodePlan {
    /// As the user wrote it.
    pub host: String,
    /// An index into [`Plan::topologies`].
    pub topology: usize,
    /// An index into [`Plan::seatings`].
    pub seating: usize,
    /// Changes for all ranks on this node, applied after the seats'.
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

/// `nodes` holds only nodes that have ranks, in the inventory's order. Equal topologies, seats and seatings are
/// stored once.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Plan {
    pub programs: Vec<Program>,
    pub map: RankMap,
    pub nodes: Vec<NodePlan>,
    /// The whole inventory, used or not. Unless the mapper knows better, a host has a slot for each core.
    pub hosts: Vec<HostPlan>,
    pub topologies: Vec<Topology>,
    pub seats: Vec<Seat>,
    /// For each local rank of a node, an index into `seats`.
    pub seatings: Vec<Vec<SeatId>>,
    /// Changes for every rank that follow from the layout, applied before the request's.
    pub env: Vec<EnvChange>,
    /// What the user should hear about the placement.
    pub warnings: Vec<String>,
}

crate::id! {
    /// An index into [`Plan::seats`].
    SeatId
}

impl Plan {
    /// The node's seats by local rank.
    pub fn seats_on(&self, node: NodeId) -> impl ExactSizeIterator<Item = &Seat> {
        self.seatings[self.nodes[node.index()].seating].iter().map(|seat| &self.seats[seat.index()])
    }

    pub fn topology_of(&self, node: NodeId) -> &Topology {
        &self.topologies[self.nodes[node.index()].topology]
    }

    /// Every rank with its seat, in rank order.
    pub fn ranks(&self) -> impl Iterator<Item = (Identity<'_>, &Seat)> {
        let mut seated = vec![0; self.nodes.len()];
        (0..).map(Rank).zip(self.map.nodes()).map(move |(rank, node)| {
            let (host, seating) = (&self.nodes[node.index()].host, &self.seatings[self.nodes[node.index()].seating]);
            let (local_rank, app) = (LocalRank(seated[node.index()]), self.map.app_of(rank));
            seated[node.index()] += 1;
            let (size, local_size) = (self.map.size(), seating.len() as u32);
            let offset = self.programs[app.index()].offset_of(rank);
            let who = Identity { rank, size, local_rank, local_size, node, host, app, offset };
            (who, &self.seats[seating[local_rank.index()].index()])
        })
    }
}

/// Takes ranks in rank order and compresses them into a [`Plan`].
#[derive(Debug, Default)]
pub struct PlanBuilder {
    ranks: Vec<(NodeId, AppId, SeatId)>,
    seats: Interner<Seat>,
}

impl PlanBuilder {
    /// Registers a seat, so that any number of ranks can be given it cheaply.
    pub fn seat(&mut self, seat: Seat) -> SeatId {
        SeatId(self.seats.intern(seat) as u32)
    }

    /// Adds the next rank; `node` counts in the inventory.
    pub fn push(&mut self, node: NodeId, app: AppId, seat: SeatId) {
        self.ranks.push((node, app, seat));
    }

    pub fn finish(self, programs: Vec<Program>, inventory: &Inventory) -> Plan {
        let mut seated = vec![Vec::new(); inventory.nodes.len()];
        self.ranks.iter().for_each(|&(node, _, seat)| seated[node.index()].push(seat));
        let (mut nodes, mut renumbered, mut seatings) = (Vec::new(), Vec::new(), Interner::default());
        let mut hosts = Vec::new();
        for (node, seating) in inventory.nodes.iter().zip(seated) {
            let id = NodeId(nodes.len() as u32);
            renumbered.push(id);
            hosts.push(HostPlan {
                name: node.name.clone(),
                slots: inventory.topologies[node.topology].count(Level::Core),
                max_slots: None,
                topology: node.topology,
                node: (!seating.is_empty()).then_some(id),
            });
            if !seating.is_empty() {
                let seating = seatings.intern(seating);
                let host = node.name.clone();
                nodes.push(NodePlan { host, topology: node.topology, seating, env: Vec::new(), memory: None });
            }
        }
        Plan {
            programs,
            map: self.ranks.iter().map(|&(node, app, _)| (renumbered[node.index()], app)).collect(),
            nodes,
            hosts,
            topologies: inventory.topologies.clone(),
            seats: self.seats.into_values(),
            seatings: seatings.into_values(),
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
