//! All the pool's hosts: those of the keeper's own fabric, and those that a worker reaches for it.

use crate::nodes::Node;
use crate::protocol::ToWorker;
use muster_fabric::{Fabric, HostId};
use muster_io::{ClientId, Listener};
use muster_message::{JobKey, Order, RangeSet};
use muster_model::printable;
use std::collections::{BTreeMap, BTreeSet, HashMap};

/// How a host is reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Route {
    /// `None` for the keeper's own fabric.
    pub worker: Option<ClientId>,
    pub host: HostId,
}

#[derive(Debug)]
pub struct Hosts {
    pub fabric: Fabric,
    /// In the order in which they came.
    known: Vec<(Node, Route)>,
    places: HashMap<String, usize>,
    /// The workers whose hosts take no more jobs, but still serve those that are ending. `None` is the keeper's fabric.
    pub leaving: BTreeSet<Option<ClientId>>,
}

pub const LEAVING: &str = "the allocation or the 'muster pool join' that lent it has ended";

fn workers(routes: &[Route]) -> BTreeSet<Option<ClientId>> {
    routes.iter().map(|route| route.worker).collect()
}

impl Hosts {
    pub fn new(fabric: Fabric) -> Self {
        Self { fabric, known: Vec::new(), places: HashMap::new(), leaving: BTreeSet::new() }
    }

    /// A host that was lost may come back. If one is in the pool already, none is added.
    pub fn add(&mut self, worker: Option<ClientId>, nodes: Vec<(HostId, Node)>) -> Result<(), String> {
        let is_present = |name: &String| self.places.get(name).is_some_and(|&at| self.known[at].0.lost.is_none());
        if let Some((_, node)) = nodes.iter().find(|(_, node)| is_present(&node.name)) {
            return Err(format!(
                "{} is in the pool already, and its cores must not be counted twice",
                printable(&node.name)
            ));
        }
        for (host, node) in nodes {
            let (at, entry) =
                (*self.places.entry(node.name.clone()).or_insert(self.known.len()), (node, Route { worker, host }));
            if at < self.known.len() { self.known[at] = entry } else { self.known.push(entry) }
        }
        Ok(())
    }

    /// As a controller must see them.
    pub fn nodes(&self) -> impl Iterator<Item = Node> {
        self.known.iter().map(|(node, _)| Node { lost: self.why_unusable(&node.name).map(Into::into), ..node.clone() })
    }

    pub fn why_unusable(&self, name: &str) -> Option<&str> {
        let (node, route) = self.find(name);
        node.lost.as_deref().or(self.leaving.contains(&route.worker).then_some(LEAVING))
    }

    /// Those that are not lost.
    pub fn reached_by(&self, worker: Option<ClientId>) -> Vec<String> {
        let reached = self.known.iter().filter(|(node, route)| route.worker == worker && node.lost.is_none());
        reached.map(|(node, _)| node.name.clone()).collect()
    }

    /// The name must be that of a node which the keeper has told of.
    pub fn find(&self, name: &str) -> &(Node, Route) {
        &self.known[self.places[name]]
    }

    /// Marks the hosts on these routes as lost, and gives their names.
    pub fn lose(&mut self, is_cut: impl Fn(Route) -> bool, reason: &str) -> Vec<String> {
        let cut = self.known.iter_mut().filter(|(node, route)| node.lost.is_none() && is_cut(*route));
        cut.map(|(node, _)| (node.lost = Some(reason.into()), node.name.clone()).1).collect()
    }

    /// `routes` leads to each of the job's nodes. Each fabric is told of all, and is sent orders only for its own.
    pub fn open(&mut self, job: JobKey, routes: &[Route], listener: &mut Listener) {
        for worker in workers(routes) {
            let hosts = routes.iter().map(|route| route.host).collect();
            match worker {
                None => self.fabric.open(job, hosts),
                Some(worker) => listener.send(worker, &ToWorker::Open(job, hosts)),
            }
        }
    }

    pub fn send(&mut self, job: JobKey, routes: &[Route], to: RangeSet, order: Order, listener: &mut Listener) {
        if to.iter().all(|node| routes[node as usize].worker.is_none()) {
            return self.fabric.send(job, to, order);
        }
        let mut by_worker = BTreeMap::<_, RangeSet>::new();
        to.iter().for_each(|node| by_worker.entry(routes[node as usize].worker).or_default().insert(node));
        for (worker, to) in by_worker {
            match worker {
                None => self.fabric.send(job, to, order.clone()),
                Some(worker) => listener.send(worker, &ToWorker::Order(job, to, order.clone())),
            }
        }
    }

    pub fn forget(&mut self, job: JobKey, routes: &[Route], listener: &mut Listener) {
        for worker in workers(routes) {
            match worker {
                None => self.fabric.forget(job),
                Some(worker) => listener.send(worker, &ToWorker::Forget(job)),
            }
        }
    }
}
