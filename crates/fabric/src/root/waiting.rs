//! Waiting for the hosts to arrive, before any job runs.

use super::{Fabric, FabricEvent, Loss, Reachability};
use crate::protocol::HostId;
use muster_io::wait_for;
use muster_model::{Topology, hostlist, printable};
use std::collections::{BTreeMap, HashMap, HashSet};
use std::os::fd::AsFd;
use std::rc::Rc;
use std::time::{Duration, Instant};

const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);

const SECOND_ROUND: Duration = Duration::from_secs(5);
/// A wait that takes this much longer than it should shows that this process has been stopped.
const OVERSLEPT: Duration = Duration::from_secs(1);

/// Is told now and then how much of a total is done.
type OnProgress<'a> = &'a mut dyn FnMut(u64, u64);

/// What a host has. Hosts that differ only in their memory share one topology.
#[derive(Debug)]
pub struct Hardware {
    pub topology: Rc<Topology>,
    /// In megabytes.
    pub memory: u64,
}

impl Fabric {
    /// Waits for a moment. The time for which this process is stopped meanwhile is added to `give_up`.
    fn wait(&mut self, give_up: &mut Instant) -> Vec<FabricEvent> {
        let began = Instant::now();
        self.flush();
        wait_for([self.as_fd()], self.deadline().into_iter().chain([*give_up, began + PROGRESS_INTERVAL]).min());
        *give_up += began.elapsed().saturating_sub(OVERSLEPT);
        self.poll(Instant::now())
    }

    /// Waits until all the hosts are there, and gives what each has. It fails at the first that is not.
    pub fn await_hosts(&mut self, hosts: &[HostId], progress: OnProgress) -> Result<Vec<Hardware>, String> {
        let limit = self.hub.agent_config().settings.start_timeout;
        let mut give_up = Instant::now() + limit;
        let mut found = BTreeMap::new();
        let mut kinds = HashSet::<Rc<Topology>>::new();
        while found.len() < hosts.len() {
            for event in self.wait(&mut give_up) {
                match event {
                    FabricEvent::Ready(host, mut topology) => {
                        let memory = topology.take_memory();
                        let topology = kinds.get(&topology).cloned().unwrap_or_else(|| Rc::new(topology));
                        kinds.insert(topology.clone());
                        found.insert(host, Hardware { topology, memory });
                    }
                    FabricEvent::Lost(host, loss) => {
                        return Err(format!("cannot reach {}: {}", printable(self.name(host)), loss.reason));
                    }
                    FabricEvent::Terminated(host) => {
                        return Err(format!("the batch system is ending the job on {}", printable(self.name(host))));
                    }
                    _ => {}
                }
            }
            progress(found.len() as u64, hosts.len() as u64);
            if found.len() < hosts.len() && Instant::now() >= give_up {
                return Err(
                    self.explain_delay(hosts.iter().copied().filter(|host| !found.contains_key(host)).collect(), limit)
                );
            }
        }
        Ok(found.into_values().collect())
    }

    /// Waits until each of the hosts is there or is known not to come. Also gives what else has happened meanwhile.
    pub fn await_each(&mut self, hosts: &[HostId]) -> (Vec<Result<Topology, Loss>>, Vec<FabricEvent>) {
        let limit = self.hub.agent_config().settings.start_timeout;
        // A pool's fabric gives up on the late hosts at the limit, and only then turns to those behind them.
        let mut give_up = Instant::now() + limit + if self.is_for_pool() { SECOND_ROUND } else { Duration::ZERO };
        let mut found = HashMap::new();
        let mut others = Vec::new();
        while found.len() < hosts.len() && Instant::now() < give_up {
            for event in self.wait(&mut give_up) {
                match event {
                    FabricEvent::Ready(host, topology) if !found.contains_key(&host) => {
                        _ = found.insert(host, Ok(topology))
                    }
                    FabricEvent::Lost(host, loss) if !found.contains_key(&host) => _ = found.insert(host, Err(loss)),
                    event => others.push(event),
                }
            }
        }
        let problem = no_answer(limit);
        let mut late =
            |host| Loss { is_redialled: self.redials(host), ..Loss::of_try(self.add_launchers_words(host, &problem)) };
        (hosts.iter().map(|&host| found.remove(&host).unwrap_or_else(|| Err(late(host)))).collect(), others)
    }

    fn add_launchers_words(&mut self, host: HostId, problem: &str) -> String {
        let from_dial_in = self.dial_ins.iter_mut().find_map(|dial_in| dial_in.explain_delay(host, problem));
        from_dial_in.unwrap_or_else(|| self.hub.explain_delay(host, problem))
    }

    fn explain_delay(&mut self, mut missing: Vec<HostId>, limit: Duration) -> String {
        // The others only wait for these.
        let is_to_blame = |host: &HostId| {
            self.hosts[host.index()].reachability == Reachability::Approached
                || self.dial_ins.iter().any(|dial_in| dial_in.expects(*host))
        };
        if missing.iter().any(is_to_blame) {
            missing.retain(is_to_blame);
        }
        let names = printable(hostlist::fold(missing.iter().map(|&host| self.name(host))));
        self.add_launchers_words(missing[0], &format!("cannot reach {names}: {}", no_answer(limit)))
    }
}

pub(super) fn no_answer(limit: Duration) -> String {
    format!("no answer within {} (--start-timeout allows more)", humantime::format_duration(limit))
}
