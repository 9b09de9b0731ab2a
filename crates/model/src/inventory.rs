//! The machines that a job may be placed on.

use crate::{NodeId, Topology};

/// A host that a launch may use.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Node {
    /// As the user wrote it.
    pub name: String,
    /// An index into [`Inventory::topologies`].
    pub topology: usize,
}

/// Equal topologies are stored once.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Inventory {
    pub topologies: Vec<Topology>,
    pub nodes: Vec<Node>,
}

impl Inventory {
    /// Nodes that all look alike.
    pub fn uniform(names: impl IntoIterator<Item = String>, topology: Topology) -> Self {
        Self { topologies: vec![topology], nodes: names.into_iter().map(|name| Node { name, topology: 0 }).collect() }
    }

    pub fn topology_of(&self, node: NodeId) -> &Topology {
        &self.topologies[self.nodes[node.index()].topology]
    }
}
