//! Changes to the nodes and the policy.

use super::{Queue, convert};
use crate::journal::format::{Record, ShareRecord};
use crate::nodes::{self, Contact, Node};
use crate::protocol::{Command, Description};
use muster_api::{ApiError, Change, ErrorKind, Subject};
use muster_model::printable;
use muster_model::resources::{Allocation, Cluster, Event};

impl Queue {
    pub(super) fn parts(&self, allocation: &Allocation) -> Box<[ShareRecord]> {
        convert::parts(allocation, self.scheduler.selector().cluster(), &self.nodes)
    }

    pub(super) fn announce_node(&mut self, what: Change, name: &str) {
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
        self.must_configure = false;
        for node in cluster.nodes {
            self.update_service(node.name, node.drained)?;
        }
        let cluster = Box::new(self.scheduler.selector().cluster().clone());
        self.output.commands.push(Command::Configure(cluster, self.description.clone().map(Box::new)));
        Ok(())
    }

    /// To the scheduler, a node that is out of reach for now is drained, so that the jobs which need it wait.
    fn update_service(&mut self, name: String, is_down_in_file: bool) -> Result<(), ApiError> {
        self.setbacks.are_stale = true;
        let selector = self.scheduler.selector();
        let was_out = selector.node_named(&name).is_ok_and(|id| selector.cluster().node(id).drained);
        let is_out = is_down_in_file
            || self.lenders.why_closing(&name).is_some()
            || self.job_table.drained.contains(&name)
            || !self.nodes[&name].contact.takes_jobs();
        match (was_out, is_out) {
            (false, true) => self.tell(&Event::Drain(name)),
            (true, false) => self.tell(&Event::Restore(name)),
            _ => Ok(()),
        }
    }

    fn is_kept_out_by_file(&self, name: &str) -> bool {
        let described = self.description.as_ref().map(|description| &description.cluster);
        let is_down = described.iter().flat_map(|cluster| &cluster.nodes).any(|it| it.name == name && it.drained);
        is_down || !nodes::is_member(&self.nodes[name], described)
    }

    pub(super) fn join(&mut self, nodes: Vec<Node>) {
        let mut is_as_before = true;
        let names: Vec<_> = nodes.iter().map(|node| node.name.clone()).collect();
        for node in nodes {
            let name = node.name.clone();
            self.announce_node(if node.contact.takes_jobs() { Change::Joined } else { Change::Lost }, &name);
            self.forget_refusals_by(&name);
            self.lenders.reopen(&name);
            match self.nodes.insert(name.clone(), node.clone()) {
                Some(before) if matches!(before.contact, Contact::Redialled(_)) => {
                    self.output.notes.push(format!("{name} is back"));
                    is_as_before &= Node { contact: node.contact.clone(), ..before } == node;
                }
                Some(_) => is_as_before = false,
                None => {
                    is_as_before = false;
                    self.arrivals.push(name);
                }
            }
        }
        if is_as_before {
            return self.update_services(&names);
        }
        let configured =
            if self.has_named_hosts { self.rebuild() } else { self.configure().map_err(|error| error.message) };
        if let Err(problem) = configured {
            self.must_configure = true;
            self.output.notes.push(format!("the new nodes cannot be used yet: {problem}"));
        }
    }

    /// Far cheaper than [`Self::configure`], which reads every waiting job anew.
    pub(super) fn update_services(&mut self, names: &[String]) {
        for name in names {
            let _ = self.update_service(name.clone(), self.is_kept_out_by_file(name));
        }
    }

    pub(super) fn change_contact(&mut self, names: &[String], contact: &Contact) {
        for name in names {
            let Some(node) = self.nodes.get_mut(name) else { continue };
            let before = std::mem::replace(&mut node.contact, contact.clone());
            let (change, note) = match contact.why_lost() {
                Some(reason) if before.why_lost().is_none() => (Change::Lost, format!("lost {name}: {reason}")),
                None if *contact == Contact::Silent => (Change::Silent, format!("{name} has fallen silent")),
                None if before == Contact::Silent => (Change::Heard, format!("{name} can be heard again")),
                _ => continue,
            };
            self.output.notes.push(note);
            self.announce_node(change, name);
            if change == Change::Lost {
                self.has_lost_nodes = true;
                self.await_return_of(name.clone());
                let _ = self.tell(&Event::Lose(name.clone()));
            }
        }
        if contact.is_gone() {
            let _ = self.configure();
        }
        self.update_services(names);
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
        if let Some(name) = names.iter().find(|name| !is_drained && self.is_kept_out_by_file(name)) {
            let is_gone = self.nodes[name].contact.is_gone();
            let name = printable(name);
            return Err(ApiError::refused(if is_gone {
                format!("{name} is lost; 'muster pool join --host {name}' brings it back")
            } else {
                format!("the cluster file keeps {name} out of service; change it, then 'muster pool reload'")
            }));
        }
        if let Some(reason) = names.iter().filter(|_| !is_drained).find_map(|name| self.lenders.why_closing(name)) {
            return Err(ApiError::refused(format!("a node cannot take jobs again if {reason}")));
        }
        for node in names {
            self.announce_node(if is_drained { Change::Drained } else { Change::Restored }, &node);
            if !is_drained {
                self.forget_refusals_by(&node);
            }
            self.record(Record::Drain { node, is_drained });
        }
        self.configure()
    }
}
