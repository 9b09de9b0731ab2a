//! Hosts that a spawn adds to the job. The spawn waits while the job's owner reaches them.

use super::Job;
use crate::names::NameClient;
use crate::{LaunchHost, spawn};
use muster_message::{Order, Proc, Spawn};
use muster_model::placement::HostSlots;
use muster_model::{Level, Topology, hostlist, printable};

#[derive(Debug)]
struct WaitingSpawn {
    asker: NameClient,
    parent: Proc,
    request: Spawn,
    missing: Vec<String>,
}

#[derive(Debug)]
pub(super) struct NewHosts {
    is_allowed: bool,
    /// Those that the owner is reaching, or must reach.
    awaited: Vec<HostSlots>,
    unasked: Vec<String>,
    spawns: Vec<WaitingSpawn>,
}

impl NewHosts {
    pub fn new(is_allowed: bool) -> Self {
        Self { is_allowed, awaited: Vec::new(), unasked: Vec::new(), spawns: Vec::new() }
    }
}

impl Job {
    pub(super) fn spawn_with_new_hosts(&mut self, asker: NameClient, parent: Proc, request: Spawn) {
        let new = spawn::hosts_to_add(&request, &self.places, self.node_of(parent));
        if new.is_empty() {
            return self.spawn(asker, parent, request);
        } else if !self.new_hosts.is_allowed || !self.setup.staged.offered.is_empty() {
            let host = printable(&new[0].name);
            let problem = format!(
                "'{host}' cannot be added to a job that a pool or a batch system has given its hosts, or that sends \
                 files; start the job with it"
            );
            return self.deny_spawn(asker, &problem);
        }
        let missing = new.iter().map(|host| host.name.clone()).collect();
        for host in new {
            if self.new_hosts.awaited.iter().all(|awaited| awaited.name != host.name) {
                self.new_hosts.unasked.push(host.name.clone());
                self.new_hosts.awaited.push(host);
            }
        }
        self.new_hosts.spawns.push(WaitingSpawn { asker, parent, request, missing });
    }

    /// The hosts that the owner must begin to reach. It answers for each with [`Job::add_host`].
    pub fn hosts_to_reach(&mut self) -> Vec<String> {
        std::mem::take(&mut self.new_hosts.unasked)
    }

    /// A host that has been reached becomes the job's next node.
    pub fn add_host(&mut self, name: &str, reached: Result<Topology, String>) {
        let Some(host) = self.new_hosts.awaited.extract_if(.., |host| host.name == name).next() else { return };
        let needs_it = |spawn: &mut WaitingSpawn| spawn.missing.contains(&host.name);
        let topology = match reached {
            Ok(topology) => topology,
            Err(problem) => {
                for spawn in Vec::from_iter(self.new_hosts.spawns.extract_if(.., needs_it)) {
                    self.deny_spawn(spawn.asker, &format!("cannot add the host '{}': {problem}", printable(name)));
                }
                return;
            }
        };
        self.places.push(LaunchHost {
            slots: host.slots.unwrap_or(topology.count(Level::Core)),
            max_slots: host.max_slots,
            topology: self.topologies.len(),
            host: host.name,
            ..LaunchHost::default()
        });
        self.topologies.push(topology);
        self.running.push(0);
        self.setup.hosts = hostlist::fold(self.places.iter().map(|place| place.host.as_str()));
        self.broadcast(Order::Hosts(self.setup.hosts.clone()));
        for spawn in &mut self.new_hosts.spawns {
            spawn.missing.retain(|missing| missing != name);
        }
        for spawn in Vec::from_iter(self.new_hosts.spawns.extract_if(.., |spawn| spawn.missing.is_empty())) {
            // Its parent may have ended meanwhile, and the job with it.
            if !self.is_stopping && self.running_in_all > 0 {
                self.spawn(spawn.asker, spawn.parent, spawn.request);
            }
        }
    }
}
