//! The hosts of one launch: reaching them, and carrying the job to them.

use crate::error::{Error, say};
use crate::front::{self, Carrier};
use crate::render::progress::Bar;
use crate::this_process::ThisProcess;
use muster_fabric::{Engine, Event, Fabric, HostId, protocol::AgentConfig};
use muster_job::{Caller, Place};
use muster_message::{JobKey, Order, RangeSet, Report};
use muster_model::{HostSettings, Inventory, Node, NodeId, Remote, Settings, hostlist};
use muster_node::machine;
use std::collections::HashMap;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Instant;

/// A launch has one job.
const JOB: JobKey = JobKey(0);

pub struct Hosts {
    fabric: Fabric,
    remote: Remote,
    /// By name as written, with an index into `topologies`.
    reached: HashMap<String, (HostId, usize)>,
    topologies: Vec<muster_model::Topology>,
    /// Slurm has started the agents, with the limits and the umask that its own rules give.
    is_under_slurm: bool,
}

/// The way to reach the hosts: what the request says, or else the settings, or else the surrounding allocation.
pub fn engine(remote: &Remote, settings: &HostSettings, names: &[String]) -> Result<Engine, Error> {
    let (mut remote, own_name) = (remote.clone(), machine::host_name());
    if remote.launcher.is_none() && remote.launcher_command.is_empty() {
        muster_syntax::hosts::choose_launcher(&mut remote, &settings.launcher);
    }
    let leaves_machine = !names.iter().all(|name| hostlist::is_local(remote.address_of(name), &own_name));
    if let Some(engine) = Engine::for_own_node(&remote).filter(|_| !leaves_machine && names.len() == 1) {
        return Ok(engine);
    }
    let batch = if leaves_machine { muster_syntax::mpi::batch_job(&ThisProcess)? } else { None };
    let lines = |hosts: Vec<muster_model::placement::HostSlots>| {
        hosts.into_iter().map(|host| (host.name, host.slots.unwrap_or(1))).collect()
    };
    Engine::choose(&remote, batch.map(|batch| (batch.scheduler, lines(batch.hosts)))).map_err(Error::refused)
}

impl Hosts {
    pub fn new(remote: &Remote, agent_config: AgentConfig) -> Result<Self, Error> {
        let fabric = Fabric::new(agent_config).map_err(Error::internal)?;
        Ok(Self {
            fabric,
            remote: remote.clone(),
            reached: HashMap::new(),
            topologies: Vec::new(),
            is_under_slurm: false,
        })
    }

    pub fn fork_ahead(&mut self) {
        if Engine::for_own_node(&self.remote).is_none() {
            self.fabric.fork_ahead();
        }
    }

    /// Starts an agent on each host that has none yet, and gives all the hosts' topologies.
    pub fn reach(&mut self, names: &[String]) -> Result<Inventory, Error> {
        let new: Vec<_> = names.iter().filter(|name| !self.reached.contains_key(*name)).cloned().collect();
        if !new.is_empty() {
            let engine = engine(&self.remote, self.fabric.settings(), &new)?;
            self.is_under_slurm |= engine.is_slurm();
            let (ids, mut bar) = (self.fabric.reach(&new, engine).map_err(Error::refused)?, Bar::new("starting"));
            let found = self
                .fabric
                .await_hosts(&ids, &mut |done, all| bar.show(done, all, || format!("{done} of {all} hosts")));
            for ((name, id), topology) in new.into_iter().zip(ids).zip(found.map_err(Error::internal)?) {
                let index =
                    self.topologies.iter().position(|known| *known == topology).unwrap_or(self.topologies.len());
                if index == self.topologies.len() {
                    self.topologies.push(topology);
                }
                self.reached.insert(name, (id, index));
            }
            if let Some(problem) = self.fabric.step_failure() {
                say(format!("warning: the ranks run outside any step, where Slurm's warnings miss them: {problem}"));
            }
            // Planning and hashing files may take longer than an agent waits for a sign of life.
            self.fabric.pause();
        }
        let node = |name: &String| Node { name: name.clone(), topology: self.reached[name].1 };
        Ok(Inventory { topologies: self.topologies.clone(), nodes: names.iter().map(node).collect() })
    }

    /// What the job takes over from this process on these hosts.
    pub fn caller(&self, settings: Settings) -> Caller {
        let own = self.reached.iter().filter(|(_, (id, _))| self.fabric.is_home(*id));
        let mut caller = Caller { own_hosts: own.map(|(name, _)| name.clone()).collect(), ..front::caller(settings) };
        caller.limits.take_if(|_| self.is_under_slurm);
        caller
    }

    /// Whether this machine's shepherd is an agent's child, and so has to be handed the caller's input.
    pub fn home_is_a_step(&self) -> bool {
        self.reached.values().any(|&(id, _)| self.fabric.is_home(id) && !self.fabric.is_here(id))
    }

    /// Makes the job's nodes stand for these hosts, which have been reached.
    pub fn open(&mut self, places: &[Place]) {
        self.fabric.open(JOB, places.iter().map(|place| self.reached[&place.host].0).collect());
    }

    pub fn close(self) {
        self.fabric.close();
    }
}

impl Carrier for Hosts {
    fn send(&mut self, to: RangeSet, order: Order) {
        self.fabric.send(JOB, to, order);
    }

    fn flush(&mut self) {
        self.fabric.flush();
    }

    fn pause(&mut self) {
        self.fabric.pause();
    }

    fn deadline(&self) -> Option<Instant> {
        self.fabric.deadline()
    }

    /// The loss of a host on which the job has nothing does not concern it.
    fn poll(&mut self, now: Instant) -> Vec<(NodeId, Report)> {
        let report = |event| if let Event::Report(_, node, report) = event { Some((node, report)) } else { None };
        self.fabric.poll(now).into_iter().filter_map(report).collect()
    }
}

impl AsFd for Hosts {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fabric.as_fd()
    }
}
