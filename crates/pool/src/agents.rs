//! The agents of a keeper or of a worker: a fabric, in the words of the keeper's protocol.

use crate::nodes::{Contact, Node, PoolHosts};
use crate::protocol::{FromWorker, ToWorker};
use muster_fabric::protocol::AgentConfig;
use muster_fabric::{Engine, Fabric, FabricEvent, HostId};
use muster_model::{HostSettings, Topology, printable};
use muster_node::marker::PoolIdentity;
use std::collections::HashSet;
use std::rc::Rc;
use std::time::Instant;

/// A host's id in the fabric is its place among the wanted ones.
#[derive(Debug)]
pub(crate) struct Agents {
    pub fabric: Fabric,
    wanted: PoolHosts,
    topologies: HashSet<Rc<Topology>>,
    /// What has happened while the hosts were being reached.
    early: Vec<FabricEvent>,
}

impl Agents {
    /// Starts an agent on each host, and waits for them. One host is enough, since the others are tried again.
    pub fn start(
        wanted: PoolHosts,
        settings: HostSettings,
        pool: PoolIdentity,
        engine: Engine,
    ) -> Result<(Self, Vec<(HostId, Node)>), String> {
        let config = AgentConfig { settings, wants_gpus: true, wants_memory: true, pool: Some(pool), exported: None };
        let fabric = Fabric::new(config).map_err(|error| error.to_string())?;
        let mut agents = Self { fabric, wanted, topologies: HashSet::new(), early: Vec::new() };
        match agents.reach(engine) {
            Ok(nodes) => Ok((agents, nodes)),
            Err(problem) => {
                agents.fabric.close();
                Err(problem)
            }
        }
    }

    fn reach(&mut self, engine: Engine) -> Result<Vec<(HostId, Node)>, String> {
        let names: Vec<_> = self.wanted.hosts.iter().map(|(name, _)| name.clone()).collect();
        let ids = self.fabric.reach(&names, engine)?;
        let (answers, others) = self.fabric.await_each(&ids);
        let stand_in = answers.iter().find_map(|answer| answer.as_ref().ok()).cloned();
        let mut nodes = Vec::new();
        for (host, answer) in ids.into_iter().zip(answers) {
            let node = match (answer, stand_in.clone()) {
                (Ok(topology), _) => self.node(host, topology),
                (Err(loss), Some(topology)) if loss.is_redialled => {
                    Node { contact: Contact::Redialled(loss.reason), ..self.node(host, topology) }
                }
                (Err(loss), _) => {
                    return Err(format!("cannot reach {}: {}", printable(&names[host.index()]), loss.reason));
                }
            };
            nodes.push((host, node));
        }
        // Nearly every host says at once that it is alone, which need not be news.
        for event in others {
            match event {
                FabricEvent::Alone(host)
                    if self.early.is_empty() && nodes[host.index()].1.contact == Contact::Fresh =>
                {
                    nodes[host.index()].1.contact = Contact::Sound;
                }
                event => self.early.push(event),
            }
        }
        Ok(nodes)
    }

    fn node(&mut self, host: HostId, topology: Topology) -> Node {
        self.wanted.node(host.index(), topology, &mut self.topologies)
    }

    /// Does what the keeper wants of the hosts.
    pub fn pass_on(&mut self, message: ToWorker) {
        match message {
            ToWorker::Open(job, hosts) => self.fabric.open(job, hosts),
            ToWorker::Order(job, to, order) => self.fabric.send(job, to, order),
            ToWorker::Forget(job) => self.fabric.forget(job),
            ToWorker::Release(host) => self.fabric.release(host),
            ToWorker::Terms { .. } | ToWorker::Welcome(_) | ToWorker::Beat | ToWorker::Close => {}
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        if self.early.is_empty() { self.fabric.deadline() } else { Some(Instant::now()) }
    }

    /// What the keeper must hear of the hosts.
    pub fn poll(&mut self, now: Instant) -> Vec<FromWorker> {
        let events = std::mem::take(&mut self.early).into_iter().chain(self.fabric.poll(now));
        let translate = |event| match event {
            FabricEvent::Report(job, node, report) => FromWorker::Report(job, node, report),
            FabricEvent::Ready(host, topology) => FromWorker::Back(host, self.node(host, topology)),
            FabricEvent::Alone(host) => FromWorker::Alone(host),
            FabricEvent::Silent(hosts) => FromWorker::Silent(hosts),
            FabricEvent::Heard(hosts) => FromWorker::Heard(hosts),
            FabricEvent::Lost(host, loss) => FromWorker::Lost(host, loss),
            FabricEvent::Terminated(_) => FromWorker::Leaving,
        };
        events.map(translate).collect()
    }
}
