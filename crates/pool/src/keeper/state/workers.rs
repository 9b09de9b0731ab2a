//! What the keeper hears from its hosts, and from the workers that reach further ones.

use super::{KeeperAction, KeeperCore};
use crate::journal::format::EndCause;
use crate::keeper::hosts::{HostRoute, Via};
use crate::keeper::protocol::{FromWorker, KeeperEvent, ToWorker};
use crate::nodes::Node;
use muster_fabric::HostId;
use muster_io::ClientId;
use muster_message::Report;
use muster_model::printable;

impl KeeperCore {
    pub(super) fn hear_worker(&mut self, client: ClientId, message: FromWorker) {
        if let FromWorker::Join(hosts) = message {
            self.welcome(client, hosts);
        } else if self.workers.contains(&client) {
            self.heartbeat.heard(client);
            self.hear_hosts(Some(client), message);
        }
    }

    fn welcome(&mut self, worker: ClientId, hosts: Vec<(HostId, Node)>) {
        let nodes = hosts.iter().map(|(_, node)| node.clone()).collect();
        let added = self.hosts.add(Some(worker), hosts);
        if added.is_ok() {
            self.workers.insert(worker);
            self.heartbeat.heard(worker);
            self.tell_controller(KeeperEvent::Joined(nodes));
        }
        let welcome = ToWorker::Welcome(added.map(|()| self.config.host_timeout));
        self.actions.push(KeeperAction::TellHosts(Some(worker), welcome));
    }

    pub(super) fn hear_hosts(&mut self, via: Via, message: FromWorker) {
        match message {
            FromWorker::Report(key, node, report) => self.take_report(key, node, report),
            FromWorker::Lost(host, reason) => self.lose_hosts(|route| route == HostRoute { via, host }, &reason),
            FromWorker::Leaving => self.let_leave(via),
            FromWorker::Join(_) | FromWorker::Beat => {}
        }
    }

    pub(super) fn check_workers(&mut self) {
        let Some(silent) = self.heartbeat.beat(self.now) else { return };
        for worker in silent {
            self.actions.push(KeeperAction::Dismiss(worker));
            self.lose_worker(worker, "'muster pool join' has fallen silent");
        }
        self.actions.extend(self.workers.iter().map(|&worker| KeeperAction::TellHosts(Some(worker), ToWorker::Beat)));
    }

    pub(super) fn lose_worker(&mut self, worker: ClientId, reason: &str) {
        self.hosts.leaving.remove(&Some(worker));
        self.heartbeat.forget(worker);
        if self.workers.remove(&worker) {
            self.lose_hosts(|route| route.via == Some(worker), reason);
        }
    }

    fn lose_hosts(&mut self, is_cut: impl Fn(HostRoute) -> bool, reason: &str) {
        for name in self.hosts.lose(is_cut, reason) {
            for (&key, run) in self.runs.iter_mut().filter(|(_, run)| run.has_node(&name)) {
                run.halt(EndCause::NodeLost, format!("lost {}: {reason}", printable(&name)));
                for node in run.open_nodes(|host| host == name) {
                    run.hear(node, Report::Lost(reason.into()), self.now);
                }
                self.touched.insert(key);
            }
            self.tell_controller(KeeperEvent::Lost { node: name, reason: reason.into() });
        }
    }
}
