//! What the keeper hears from its hosts, and from the workers that reach further ones.

use super::{KeeperAction, KeeperCore};
use crate::keeper::hosts::Via;
use crate::keeper::protocol::{FromWorker, KeeperEvent, Orphans, ToWorker};
use crate::nodes::{Contact, Node};
use muster_fabric::{HostId, Loss};
use muster_io::ClientId;
use muster_message::Report;
use std::collections::HashSet;
use std::time::Duration;

impl KeeperCore {
    pub(super) fn hear_worker(&mut self, client: ClientId, message: FromWorker) {
        match message {
            FromWorker::Greet => {
                let host_timeout = self.config.host_timeout;
                let terms = ToWorker::Terms { pool: self.config.pool, host_timeout, now: self.wall_clock };
                self.actions.push(KeeperAction::TellHosts(Some(client), terms));
            }
            FromWorker::Join(hosts) => self.welcome(client, hosts),
            message if self.workers.contains(&client) => {
                if self.heartbeat.heard(client) {
                    self.hosts.silent_workers.remove(&client);
                    self.review_hosts();
                }
                self.hear_hosts(Some(client), message);
            }
            _ => {}
        }
    }

    fn welcome(&mut self, worker: ClientId, hosts: Vec<(HostId, Node)>) {
        let added = self.add_hosts(Some(worker), hosts);
        if added.is_ok() {
            self.workers.insert(worker);
            self.heartbeat.heard(worker);
        }
        self.actions.push(KeeperAction::TellHosts(Some(worker), ToWorker::Welcome(added)));
    }

    fn add_hosts(&mut self, via: Via, hosts: Vec<(HostId, Node)>) -> Result<(), String> {
        let nodes = hosts.iter().map(|(_, node)| node.clone()).collect();
        self.hosts.add(via, hosts)?;
        self.tell_controller(KeeperEvent::Joined(nodes));
        self.touched.extend(self.runs.iter().filter(|(_, run)| run.has_remnants()).map(|(key, _)| key));
        self.review_hosts();
        Ok(())
    }

    pub(super) fn hear_hosts(&mut self, via: Via, message: FromWorker) {
        match message {
            FromWorker::Report(key, node, report) => self.take_report(key, node, report),
            FromWorker::Lost(host, loss) => self.lose_hosts(via, Some(host), &loss),
            FromWorker::Back(host, node) => {
                if self.add_hosts(via, vec![(host, node)]).is_err() {
                    self.actions.push(KeeperAction::TellHosts(via, ToWorker::Release(host)));
                }
            }
            FromWorker::Alone(host) => {
                if let Some(known) = self.hosts.behind(via).find(|it| it.route.host == host && !it.is_lost()) {
                    known.own_contact = Contact::Sound;
                }
                self.review_hosts();
            }
            FromWorker::Silent(hosts) => self.set_silence(via, &hosts, true),
            FromWorker::Heard(hosts) => self.set_silence(via, &hosts, false),
            FromWorker::Leaving => self.let_leave(via),
            FromWorker::Greet | FromWorker::Join(_) | FromWorker::Beat => {}
        }
    }

    fn set_silence(&mut self, via: Via, hosts: &[HostId], is_silent: bool) {
        let hosts: HashSet<_> = hosts.iter().collect();
        for known in self.hosts.behind(via).filter(|known| hosts.contains(&known.route.host)) {
            known.is_silent = is_silent;
        }
        self.review_hosts();
    }

    /// Tells the controller, and the runs on them, of the hosts whose contact has changed.
    pub(super) fn review_hosts(&mut self) {
        for (names, contact) in self.hosts.review() {
            let changed: HashSet<_> = names.iter().map(String::as_str).collect();
            let report = match contact {
                Contact::Silent => Some(Report::Silent(self.config.host_timeout)),
                _ => contact.takes_jobs().then_some(Report::Heard),
            };
            for (&key, run) in &mut self.runs {
                if run.grant.nodes().iter().any(|node| changed.contains(node.name.as_str())) {
                    run.tell_front_of(|host| changed.contains(host), report.as_ref());
                    self.touched.insert(key);
                }
            }
            self.tell_controller(KeeperEvent::Contact(names, contact));
        }
    }

    pub(super) fn check_workers(&mut self) {
        let Some(beat) = self.heartbeat.beat(self.now) else { return };
        if !beat.silent.is_empty() {
            self.hosts.silent_workers.extend(beat.silent);
            self.review_hosts();
        }
        let lag = muster_io::lag_of_cut_off_side(self.config.host_timeout);
        for worker in beat.lost {
            self.actions.push(KeeperAction::Dismiss(worker));
            self.lose_worker(worker, "'muster pool join' has fallen silent", lag);
        }
        self.actions.extend(self.workers.iter().map(|&worker| KeeperAction::TellHosts(Some(worker), ToWorker::Beat)));
    }

    pub(super) fn lose_worker(&mut self, worker: ClientId, reason: &str, unaware_for: Duration) {
        self.heartbeat.forget(worker);
        if self.workers.remove(&worker) {
            let loss = Loss { reason: reason.into(), unaware_for, is_its_own: false, is_redialled: false };
            self.lose_hosts(Some(worker), None, &loss);
        }
        self.hosts.leaving.remove(&Some(worker));
        self.hosts.silent_workers.remove(&worker);
    }

    /// Without `host` it is all hosts of the fabric.
    fn lose_hosts(&mut self, via: Via, host: Option<HostId>, loss: &Loss) {
        let reason = loss.reason.clone();
        let contact = if loss.is_redialled { Contact::Redialled(reason) } else { Contact::Gone(reason) };
        let mut lost = Vec::new();
        for known in self.hosts.behind(via).filter(|known| host.is_none_or(|host| known.route.host == host)) {
            // A worker's end does not get through to a host that it could not hear.
            let unaware_for = if host.is_none() && known.is_silent { Duration::MAX } else { loss.unaware_for };
            if !known.is_lost() {
                lost.push((known.node.name.clone(), Orphans::of_lost_node(unaware_for, self.config.host_timeout)));
            }
            known.own_contact = contact.clone();
        }
        for (name, orphans) in lost {
            let runs_on_node = self.keys.values().filter(|key| self.runs[key].has_node(&name)).count() as u32;
            for (&key, run) in self.runs.iter_mut().filter(|(_, run)| run.has_node(&name)) {
                if loss.is_its_own {
                    run.suspect_of_loss(&name, via, runs_on_node);
                }
                run.lose_host(&name, &loss.reason, orphans, self.now);
                self.touched.insert(key);
            }
        }
        self.review_hosts();
    }
}
