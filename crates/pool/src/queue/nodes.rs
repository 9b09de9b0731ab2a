//! Changes to the nodes and the policy.

use super::{Queue, convert};
use crate::journal::format::{Record, ShareRecord};
use crate::nodes::{self, Node};
use crate::protocol::{Command, Description};
use muster_api::{ApiError, Change, ErrorKind, Subject};
use muster_model::printable;
use muster_model::resources::{Allocation, Cluster, Event};

impl Queue {
    pub(super) fn parts(&self, allocation: &Allocation) -> Box<[ShareRecord]> {
        convert::parts(allocation, self.scheduler.selector().cluster(), &self.nodes)
    }

    fn announce_node(&mut self, what: Change, name: &str) {
        if self.output.events.len() < self.event_room {
            self.output.events.push((what, Subject::Node(name.into())));
        }
    }

    /// Brings the scheduler's cluster, and the keeper's copy of it, into line with the nodes and their description.
    pub(super) fn configure(&mut self) -> Result<(), ApiError> {
        let described = self.description.as_ref().map(|description| &description.cluster);
        let members =
            self.arrivals.iter().map(|name| &self.nodes[name]).filter(|node| nodes::is_member(node, described));
        let cluster = nodes::cluster(members, described);
        self.tell(&Event::Reconfigure(Box::new(cluster.clone())))?;
        for node in cluster.nodes {
            let selector = self.scheduler.selector();
            let is_drained = selector.node_named(&node.name).is_ok_and(|id| selector.cluster().node(id).drained);
            match (is_drained, node.drained || self.job_table.drained.contains(&node.name)) {
                (false, true) => self.tell(&Event::Drain(node.name))?,
                (true, false) => self.tell(&Event::Restore(node.name))?,
                _ => {}
            }
        }
        let cluster = Box::new(self.scheduler.selector().cluster().clone());
        self.output.commands.push(Command::Configure(cluster, self.description.clone().map(Box::new)));
        Ok(())
    }

    pub(super) fn join(&mut self, nodes: Vec<Node>) {
        for node in nodes {
            let name = node.name.clone();
            self.announce_node(Change::Joined, &name);
            if self.nodes.insert(name.clone(), node).is_none() {
                self.arrivals.push(name);
            }
        }
        let configured =
            if self.has_named_hosts { self.rebuild() } else { self.configure().map_err(|error| error.message) };
        self.output.notes.extend(configured.err().map(|problem| format!("the new nodes cannot be used: {problem}")));
    }

    pub(super) fn lose(&mut self, name: &str, reason: String) {
        self.output.notes.push(format!("lost {}: {reason}", printable(name)));
        if let Some(node) = self.nodes.get_mut(name) {
            node.lost = Some(reason);
        }
        self.announce_node(Change::Lost, name);
        let _ = self.tell(&Event::Lose(name.into())).and_then(|()| self.configure());
    }

    pub fn reload(&mut self, mut description: Description) -> Result<(), ApiError> {
        if let Some(earlier) = self.description.as_ref().filter(|_| description.cluster.nodes.is_empty()) {
            let Cluster { policy, rules, mut partitions, .. } = description.cluster;
            if partitions.is_empty() {
                partitions.clone_from(&earlier.cluster.partitions);
            }
            description.cluster = Cluster { policy, rules, partitions, ..earlier.cluster.clone() };
        }
        if let Some(stranger) = description.cluster.nodes.iter().find(|node| !self.nodes.contains_key(&node.name)) {
            let name = printable(&stranger.name);
            return Err(ApiError::new(
                ErrorKind::NoSuchNode,
                format!("the pool has no node '{name}'; add it with 'muster pool join --host {name}' first"),
            ));
        }
        let before = self.description.replace(description);
        self.configure().inspect_err(|_| self.description = before)
    }

    pub fn drain(&mut self, names: Vec<String>, is_drained: bool) -> Result<(), ApiError> {
        if let Some(stranger) = names.iter().find(|name| !self.nodes.contains_key(*name)) {
            return Err(ApiError::new(
                ErrorKind::NoSuchNode,
                format!("the pool has no node '{}'; 'muster nodes' lists them", printable(stranger)),
            ));
        }
        let described = self.description.as_ref().map(|description| &description.cluster);
        let is_kept_out = |name: &&String| {
            let is_down = described.iter().flat_map(|cluster| &cluster.nodes).any(|it| it.name == **name && it.drained);
            is_down || !nodes::is_member(&self.nodes[*name], described)
        };
        if let Some(name) = names.iter().filter(|_| !is_drained).find(is_kept_out) {
            let why = self.nodes[name].lost.as_ref();
            let name = printable(name);
            return Err(ApiError::refused(match why {
                Some(_) => format!("{name} is lost; 'muster pool join --host {name}' brings it back"),
                None => format!("the cluster's file keeps {name} out of service; change it, then 'muster pool reload'"),
            }));
        }
        for node in names {
            self.announce_node(if is_drained { Change::Drained } else { Change::Restored }, &node);
            self.record(Record::Drain { node, is_drained });
        }
        self.configure()
    }
}
