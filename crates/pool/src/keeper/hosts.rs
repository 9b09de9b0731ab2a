//! All the pool's hosts: those of the keeper's own fabric, and those that a worker reaches for it.

use super::protocol::ToWorker;
use crate::nodes::{Contact, Node};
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
    /// With its contact as the controller has been told.
    pub node: Node,
    pub route: HostRoute,
    /// As far as its own fabric knows, and never `Silent`.
    pub own_contact: Contact,
    pub is_silent: bool,
}

impl KnownHost {
    pub fn is_lost(&self) -> bool {
        self.own_contact.why_lost().is_some()
    }
}

/// Every host that the pool has had, by name.
#[derive(Debug, Default)]
pub struct HostTable {
    /// In the order in which they came.
    known: Vec<KnownHost>,
    indexes: HashMap<String, usize>,
    /// The fabrics whose hosts take no more jobs, but still serve those that are ending.
    pub leaving: BTreeSet<Via>,
    pub silent_workers: BTreeSet<ClientId>,
}

impl HostTable {
    /// A host that was lost may come back. If one is in the pool already, none is added.
    pub fn add(&mut self, via: Via, nodes: Vec<(HostId, Node)>) -> Result<(), String> {
        let is_present = |name: &String| self.indexes.get(name).is_some_and(|&at| !self.known[at].is_lost());
        if let Some((_, node)) = nodes.iter().find(|(_, node)| is_present(&node.name)) {
            let name = printable(&node.name);
            return Err(format!("{name} is in the pool already, and its cores must not be counted twice"));
        }
        for (host, node) in nodes {
            let at = *self.indexes.entry(node.name.clone()).or_insert(self.known.len());
            let own_contact = node.contact.clone();
            let known = KnownHost { node, route: HostRoute { via, host }, own_contact, is_silent: false };
            if at < self.known.len() { self.known[at] = known } else { self.known.push(known) }
        }
        Ok(())
    }

    pub fn nodes(&self) -> impl ExactSizeIterator<Item = &Node> {
        self.known.iter().map(|known| &known.node)
    }

    /// The worker that has joined under the terms with this id.
    pub fn worker_with(&self, id: u64) -> Option<ClientId> {
        self.known.iter().find(|known| known.node.terms.as_ref().is_some_and(|terms| terms.id == id))?.route.via
    }

    pub fn why_unusable(&self, name: &str) -> Option<&str> {
        self.find(name).node.contact.why_lost()
    }

    /// The name must be that of a node which the keeper has told of.
    pub fn find(&self, name: &str) -> &KnownHost {
        &self.known[self.indexes[name]]
    }

    /// Follow a change with [`Self::review`].
    pub fn behind(&mut self, via: Via) -> impl Iterator<Item = &mut KnownHost> {
        self.known.iter_mut().filter(move |known| known.route.via == via)
    }

    pub fn is_silent(&self, name: &str) -> bool {
        let known = self.find(name);
        !known.is_lost() && (known.is_silent || known.route.via.is_some_and(|it| self.silent_workers.contains(&it)))
    }

    /// Brings each node's contact up to date, and gives the names of those that have changed, with the new one.
    pub fn review(&mut self) -> Vec<(Vec<String>, Contact)> {
        let mut changes: Vec<(Vec<String>, Contact)> = Vec::new();
        for KnownHost { node, route, own_contact, is_silent } in &mut self.known {
            let is_cut_off = *is_silent || route.via.is_some_and(|worker| self.silent_workers.contains(&worker));
            let contact = match &*own_contact {
                contact if self.leaving.contains(&route.via) && !contact.is_gone() => Contact::Gone(LEAVING.into()),
                Contact::Fresh | Contact::Sound if is_cut_off => Contact::Silent,
                contact => contact.clone(),
            };
            if node.contact == contact || node.contact.is_gone() {
                continue;
            }
            node.contact = contact.clone();
            match changes.last_mut().filter(|(_, last)| *last == contact) {
                Some((names, _)) => names.push(node.name.clone()),
                None => changes.push((vec![node.name.clone()], contact)),
            }
        }
        changes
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
