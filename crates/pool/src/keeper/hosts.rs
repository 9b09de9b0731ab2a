//! All the pool's hosts: those of the keeper's own fabric, and those that a worker reaches for it.

use super::protocol::ToWorker;
use crate::nodes::Node;
use muster_fabric::HostId;
use muster_io::ClientId;
use muster_message::{JobKey, Order, RangeSet};
use muster_model::printable;
use std::collections::{BTreeMap, BTreeSet, HashMap};

pub const LEAVING: &str = "the allocation or the 'muster pool join' that lent it has ended";

/// Whose fabric reaches a host: a worker's, or with `None` the keeper's own.
pub type Via = Option<ClientId>;

/// How a host is reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HostRoute {
    pub via: Via,
    pub host: HostId,
}

/// A host, and the way to it.
#[derive(Debug)]
pub struct KnownHost {
    pub node: Node,
    pub route: HostRoute,
}

/// Every host that the pool has had, by name.
#[derive(Debug, Default)]
pub struct HostTable {
    /// In the order in which they came.
    known: Vec<KnownHost>,
    indexes: HashMap<String, usize>,
    /// The fabrics whose hosts take no more jobs, but still serve those that are ending.
    pub leaving: BTreeSet<Via>,
}

impl HostTable {
    /// A host that was lost may come back. If one is in the pool already, none is added.
    pub fn add(&mut self, via: Via, nodes: Vec<(HostId, Node)>) -> Result<(), String> {
        let is_present = |name: &String| self.indexes.get(name).is_some_and(|&at| self.known[at].node.lost.is_none());
        if let Some((_, node)) = nodes.iter().find(|(_, node)| is_present(&node.name)) {
            let name = printable(&node.name);
            return Err(format!("{name} is in the pool already, and its cores must not be counted twice"));
        }
        for (host, node) in nodes {
            let at = *self.indexes.entry(node.name.clone()).or_insert(self.known.len());
            let known = KnownHost { node, route: HostRoute { via, host } };
            if at < self.known.len() { self.known[at] = known } else { self.known.push(known) }
        }
        Ok(())
    }

    /// As a controller must see them.
    pub fn nodes(&self) -> impl Iterator<Item = Node> {
        let seen = |node: &Node| Node { lost: self.why_unusable(&node.name).map(Into::into), ..node.clone() };
        self.known.iter().map(move |known| seen(&known.node))
    }

    pub fn why_unusable(&self, name: &str) -> Option<&str> {
        let KnownHost { node, route } = self.find(name);
        node.lost.as_deref().or(self.leaving.contains(&route.via).then_some(LEAVING))
    }

    /// The names of those that are not lost.
    pub fn reached_by(&self, via: Via) -> Vec<String> {
        let reached = self.known.iter().filter(|known| known.route.via == via && known.node.lost.is_none());
        reached.map(|known| known.node.name.clone()).collect()
    }

    /// The name must be that of a node which the keeper has told of.
    pub fn find(&self, name: &str) -> &KnownHost {
        &self.known[self.indexes[name]]
    }

    /// Marks the hosts on these routes as lost, and gives their names.
    pub fn lose(&mut self, is_cut: impl Fn(HostRoute) -> bool, reason: &str) -> Vec<String> {
        let mut names = Vec::new();
        for KnownHost { node, route } in &mut self.known {
            if node.lost.is_none() && is_cut(*route) {
                node.lost = Some(reason.into());
                names.push(node.name.clone());
            }
        }
        names
    }
}

/// The fabrics that these routes lead through, each once.
pub fn fabrics(routes: &[HostRoute]) -> BTreeSet<Via> {
    routes.iter().map(|route| route.via).collect()
}

/// Gives each fabric the order for its own nodes. `routes` leads to each of the job's nodes.
pub fn split_order(job: JobKey, routes: &[HostRoute], to: RangeSet, order: Order, mut send: impl FnMut(Via, ToWorker)) {
    if to.iter().all(|node| routes[node as usize].via.is_none()) {
        return send(None, ToWorker::Order(job, to, order));
    }
    let mut parts = BTreeMap::<Via, RangeSet>::new();
    for node in to.iter() {
        parts.entry(routes[node as usize].via).or_default().insert(node);
    }
    for (via, to) in parts {
        send(via, ToWorker::Order(job, to, order.clone()));
    }
}
