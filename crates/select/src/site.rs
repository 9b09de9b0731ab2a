//! A cluster with the look-up tables that selection needs.

use crate::Refusal;
use muster_model::resources::Cluster;
use muster_model::{NodeId, printable};
use std::collections::HashMap;

/// A cluster whose nodes can be found by name, and whose switches by node.
#[derive(Clone, Debug)]
pub(crate) struct Site {
    pub cluster: Cluster,
    /// Nodes that a change of configuration left out. They keep their ids, since jobs may still run on them.
    pub retired: Vec<bool>,
    /// For each node, the switches above it, lowest level first.
    pub switches_above: Vec<Vec<u32>>,
    pub widest_node: u32,
    /// Some node is drained or will be taken away, so what fits the empty cluster may still not fit.
    pub is_impaired: bool,
    ids: HashMap<String, NodeId>,
}

impl Site {
    pub fn new(cluster: Cluster, retired: Vec<bool>) -> Self {
        let mut switches_above = vec![Vec::new(); cluster.nodes.len()];
        let mut by_level: Vec<_> = (0..).zip(&cluster.switches).collect();
        by_level.sort_by_key(|(_, switch)| switch.level);
        for (number, switch) in by_level {
            for node in &switch.nodes {
                switches_above[node.index()].push(number);
            }
        }
        let mut site = Self {
            ids: cluster.nodes.iter().map(|node| node.name.clone()).zip(cluster.node_ids()).collect(),
            widest_node: cluster.kinds.iter().map(|kind| kind.cpus()).max().unwrap_or(1),
            is_impaired: false,
            cluster,
            retired,
            switches_above,
        };
        site.review();
        site
    }

    pub fn set_drained(&mut self, node: NodeId, drained: bool) {
        self.cluster.nodes[node.index()].drained = drained || self.retired[node.index()];
        self.review();
    }

    fn review(&mut self) {
        let mut nodes = self.cluster.nodes.iter().zip(&self.retired);
        self.is_impaired = nodes.any(|(node, retired)| !retired && (node.drained || node.ends.is_some()));
    }

    pub fn find(&self, name: &str) -> Option<NodeId> {
        self.ids.get(name).copied()
    }

    pub fn id_of(&self, name: &str) -> Result<NodeId, Refusal> {
        self.find(name).ok_or_else(|| {
            let known = muster_model::hostlist::fold(self.cluster.nodes.iter().map(|node| &*node.name));
            Refusal::Invalid(printable(format!("there is no node '{name}'; the nodes are {known}")))
        })
    }

    pub fn leaf_of(&self, node: NodeId) -> Option<u32> {
        self.switches_above[node.index()].first().copied()
    }
}
