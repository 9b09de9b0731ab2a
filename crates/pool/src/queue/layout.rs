//! Changes to the nodes and the policy, and to what is reserved.

use super::{Queue, convert};
use crate::journal::format::{Part, Record, Reservation};
use crate::micros;
use crate::nodes::{self, Node};
use crate::protocol::{self, Command, Description};
use muster_model::printable;
use muster_model::resources::{Allocation, Cluster, Demand, Event, NEVER, ReservationSpec};
use std::time::Duration;

impl Queue {
    pub(super) fn parts(&self, allocation: &Allocation) -> Box<[Part]> {
        convert::parts(allocation, self.scheduler.selector().cluster(), &self.nodes)
    }

    fn announce_node(&mut self, what: &str, name: &str) {
        self.output.events.extend(self.is_watched.then(|| protocol::Event::Node(what.into(), name.into())));
    }

    /// Brings the scheduler's cluster, and the keeper's copy of it, into line with the nodes and their description.
    pub(super) fn configure(&mut self) -> Result<(), String> {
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
            self.announce_node("joined", &name);
            if self.nodes.insert(name.clone(), node).is_none() {
                self.arrivals.push(name);
            }
        }
        let configured = if self.has_named_hosts { self.rebuild() } else { self.configure() };
        self.output.notes.extend(configured.err().map(|problem| format!("the new nodes cannot be used: {problem}")));
    }

    pub(super) fn lose(&mut self, name: &str, reason: String) {
        self.output.notes.push(format!("lost {}: {reason}", printable(name)));
        self.nodes.get_mut(name).into_iter().for_each(|node| node.lost = Some(reason.clone()));
        self.announce_node("lost", name);
        let _ = self.tell(&Event::Lose(name.into())).and_then(|()| self.configure());
    }

    pub fn reload(&mut self, mut description: Description) -> Result<(), String> {
        if let Some(earlier) = self.description.as_ref().filter(|_| description.cluster.nodes.is_empty()) {
            let Cluster { policy, rules, mut partitions, .. } = description.cluster;
            if partitions.is_empty() {
                partitions.clone_from(&earlier.cluster.partitions);
            }
            description.cluster = Cluster { policy, rules, partitions, ..earlier.cluster.clone() };
        }
        if let Some(stranger) = description.cluster.nodes.iter().find(|node| !self.nodes.contains_key(&node.name)) {
            let name = printable(&stranger.name);
            return Err(format!("the pool has no node '{name}'; add it with 'muster pool join --host {name}' first"));
        }
        let before = self.description.replace(description);
        self.configure().inspect_err(|_| self.description = before)
    }

    pub fn drain(&mut self, names: Vec<String>, is_drained: bool) -> Result<(), String> {
        if let Some(stranger) = names.iter().find(|name| !self.nodes.contains_key(*name)) {
            return Err(format!("the pool has no node '{}'; 'muster nodes' lists them", printable(stranger)));
        }
        let described = self.description.as_ref().map(|description| &description.cluster);
        let is_kept_out = |name: &&String| {
            let is_down = described.iter().flat_map(|cluster| &cluster.nodes).any(|it| it.name == **name && it.drained);
            is_down || !nodes::is_member(&self.nodes[*name], described)
        };
        if let Some(name) = names.iter().filter(|_| !is_drained).find(is_kept_out) {
            let (why, name) = (self.nodes[name].lost.as_ref(), printable(name));
            return Err(match why {
                Some(_) => format!("{name} is lost; 'muster pool join --host {name}' brings it back"),
                None => format!("the cluster's file keeps {name} out of service; change it, then 'muster pool reload'"),
            });
        }
        for node in names {
            self.announce_node(if is_drained { "drained" } else { "restored" }, &node);
            self.record(Record::Drain { node, is_drained });
        }
        self.configure()
    }

    pub fn reserve(
        &mut self,
        name: String,
        delay: Duration,
        length: Option<Duration>,
        components: Vec<Demand>,
    ) -> Result<Reservation, String> {
        let (start, components) = (self.now + delay, components.into());
        let spec = ReservationSpec {
            name: name.clone(),
            start,
            end: length.map_or(NEVER, |length| start + length),
            components,
        };
        self.tell(&Event::Reserve(Box::new(spec)))?;
        Ok(self.job_table.reservations[&name].clone())
    }

    pub fn unreserve(&mut self, name: String) -> Result<(), String> {
        self.tell(&Event::Unreserve(name))
    }

    /// Writes down the reservation as the scheduler has it, or that it has it no more.
    pub(super) fn record_reservation(&mut self, name: String) {
        let reservation = self.scheduler.selector().reservations().get(&name).map(|claim| Reservation {
            start: micros(claim.start),
            end: (claim.end != NEVER).then(|| micros(claim.end)),
            parts: self.parts(&claim.allocation),
        });
        self.record(Record::Reservation { name, reservation });
    }
}
