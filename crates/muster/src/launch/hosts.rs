//! The hosts of one launch: reaching them, and carrying the job to them.

use crate::error::{Error, say};
use crate::front::{self, Carrier, Interruption};
use crate::render::progress::Bar;
use crate::this_process::ThisProcess;
use muster_fabric::{Engine, Fabric, FabricEvent, HostId, SlurmStep, StepFailure, StepRequest, protocol::AgentConfig};
use muster_job::{CallerContext, LaunchHost};
use muster_message::{JobKey, Order, RangeSet, Report};
use muster_model::resources::Megabytes;
use muster_model::{HostSettings, Inventory, Node, NodeId, Plan, Remote, Request, Settings, Topology};
use muster_node::{machine, sys::signals};
use std::collections::HashMap;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Instant;

/// A launch has one job.
const JOB: JobKey = JobKey(0);

/// The agents of one launch.
pub struct Hosts {
    fabric: Fabric,
    remote: Remote,
    /// By name as written.
    reached: HashMap<String, ReachedHost>,
    topologies: Vec<Topology>,
    /// Slurm has started the agents, with the limits and the umask that its own rules give.
    is_under_slurm: bool,
    /// By `NodeId`, the hosts of the job.
    opened: Vec<HostId>,
    /// The hosts that a spawn adds, each with its name and the time by which it must have answered.
    arriving: HashMap<HostId, (String, Instant)>,
    arrivals: Vec<Interruption>,
}

#[derive(Clone, Copy)]
struct ReachedHost {
    id: HostId,
    /// An index into `topologies`.
    topology: usize,
    /// Zero unless it was asked for.
    memory: Megabytes,
}

/// Slurm binds the shell of `srun -n 8 --pty bash` to one task's CPUs, and a command in it is meant to have those of all.
pub fn leave_interactive_task() {
    if !muster_batch::slurm::is_in_interactive_step() {
        return;
    }
    if let Some(cpus) = machine::topology().ok().and_then(|own| muster_batch::slurm::interactive_cpus(&own.cpus())) {
        // If that is forbidden, the launch has what the shell has.
        let _ = machine::move_to(&cpus);
    }
}

fn warn_of_no_step(problem: &str) {
    say(format!("warning: the ranks run outside any step, where Slurm's warnings miss them: {problem}"));
}

/// The way to reach the hosts: what the request says, or else the settings, or else the surrounding allocation.
pub fn engine(remote: &Remote, settings: &HostSettings, names: &[String]) -> Result<Engine, Error> {
    let mut remote = remote.clone();
    if remote.launcher.is_none() && remote.launcher_command.is_empty() {
        muster_syntax::hosts::choose_launcher(&mut remote, &settings.launcher);
    }
    let leaves_machine = !names.iter().all(|name| machine::is_own(remote.address_of(name)));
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
    pub fn new(request: &Request, remote: &Remote, settings: &Settings, wants_memory: bool) -> Result<Self, Error> {
        let agent_config = AgentConfig {
            settings: settings.hosts.clone(),
            wants_gpus: request.placement.needs_gpus(),
            wants_memory,
            ..AgentConfig::default()
        };
        let fabric = Fabric::new(agent_config).map_err(Error::internal)?;
        Ok(Self {
            fabric,
            remote: remote.clone(),
            reached: HashMap::new(),
            topologies: Vec::new(),
            is_under_slurm: false,
            opened: Vec::new(),
            arriving: HashMap::new(),
            arrivals: Vec::new(),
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
            // Agents that are starting could not be told of the pause, so Ctrl-Z takes effect once the job runs.
            signals::block(&[signals::SIGTSTP]);
            let engine = engine(&self.remote, self.fabric.settings(), &new)?;
            self.is_under_slurm |= engine.is_slurm();
            let ids = self.fabric.reach(&new, engine).map_err(Error::refused)?;
            self.await_hosts(new, ids).map_err(Error::internal)?;
            if let Some(problem) = self.fabric.step_failure() {
                warn_of_no_step(problem);
            }
        }
        let node = |name: &String| Node { name: name.clone(), topology: self.reached[name].topology };
        Ok(Inventory { topologies: self.topologies.clone(), nodes: names.iter().map(node).collect() })
    }

    fn await_hosts(&mut self, names: Vec<String>, ids: Vec<HostId>) -> Result<(), String> {
        let mut bar = Bar::new("starting");
        let mut progress = |done, all| bar.show(done, all, || format!("{done} of {all} hosts"));
        let found = self.fabric.await_hosts(&ids, &mut progress)?;
        for ((name, id), muster_fabric::Hardware { topology, memory }) in names.into_iter().zip(ids).zip(found) {
            let known = self.topologies.iter().position(|known| *known == *topology);
            let index = known.unwrap_or(self.topologies.len());
            if known.is_none() {
                self.topologies.push((*topology).clone());
            }
            self.reached.insert(name, ReachedHost { id, topology: index, memory });
        }
        // Planning and hashing files may take longer than an agent waits for a sign of life.
        self.fabric.pause();
        Ok(())
    }

    pub fn reach_those_of(&mut self, plan: &Plan) -> Result<(), Error> {
        self.reach(&Vec::from_iter(plan.hosts.iter().map(|host| host.name.clone()))).map(drop)
    }

    pub fn memory_of(&self, name: &str) -> Option<Megabytes> {
        Some(self.reached.get(name)?.memory).filter(|&megabytes| megabytes > 0)
    }

    /// The engine for all of a Slurm job's hosts, if that is srun.
    pub fn slurm_engine(&self, all: &[String]) -> Result<Option<Engine>, Error> {
        Ok(Some(engine(&self.remote, self.fabric.settings(), all)?).filter(Engine::is_slurm))
    }

    /// Starts agents on the nodes that Slurm chooses.
    pub fn start_step(&mut self, request: StepRequest) -> Result<SlurmStep, StepFailure> {
        let step = self.fabric.start_step(request)?;
        signals::block(&[signals::SIGTSTP]);
        self.is_under_slurm = true;
        let (names, ids) = step.nodes.iter().map(|node| (node.name.clone(), node.host)).unzip();
        self.await_hosts(names, ids).map_err(StepFailure::NoAgents)?;
        Ok(step)
    }

    /// For a job of this machine alone, whose ranks can run all the same.
    pub fn do_without_steps(&mut self, problem: &str) {
        warn_of_no_step(problem);
        self.remote.launcher = Some("fork".into());
    }

    /// What the job takes over from this process on these hosts.
    pub fn caller(&self, settings: Settings) -> CallerContext {
        let own = self.reached.iter().filter(|(_, host)| self.fabric.is_home(host.id));
        let mut caller =
            CallerContext { own_hosts: own.map(|(name, _)| name.clone()).collect(), ..front::caller(settings) };
        caller.limits.take_if(|_| self.is_under_slurm);
        caller
    }

    /// Whether this machine's shepherd is an agent's child, and so has to be handed the caller's input.
    pub fn home_is_a_step(&self) -> bool {
        self.reached.values().any(|host| self.fabric.is_home(host.id) && !self.fabric.is_here(host.id))
    }

    /// Makes the job's nodes stand for these hosts, which have been reached.
    pub fn open(&mut self, places: &[LaunchHost]) {
        self.opened = places.iter().map(|place| self.reached[&place.host].id).collect();
        self.fabric.open(JOB, self.opened.clone());
    }

    /// Takes in how reaching a host has ended, if a spawn waits for that.
    fn settle_arrival(&mut self, host: HostId, topology: Result<Topology, String>) {
        let Some((name, _)) = self.arriving.remove(&host) else { return };
        if topology.is_ok() {
            self.opened.push(host);
            self.fabric.open(JOB, self.opened.clone());
        }
        self.arrivals.push(Interruption::Reached(name, topology));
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
        self.arriving.values().map(|&(_, deadline)| deadline).chain(self.fabric.deadline()).min()
    }

    /// The loss of a host on which the job has nothing does not concern it.
    fn poll(&mut self, now: Instant) -> Vec<(NodeId, Report)> {
        let mut reports = Vec::new();
        for event in self.fabric.poll(now) {
            match event {
                FabricEvent::Report(_, node, report) => reports.push((node, report)),
                FabricEvent::Ready(host, topology) => self.settle_arrival(host, Ok(topology)),
                FabricEvent::Lost(host, loss) => self.settle_arrival(host, Err(loss.reason)),
                _ => {}
            }
        }
        let late = self.arriving.iter().filter(|(_, (_, deadline))| *deadline <= now);
        for host in Vec::from_iter(late.map(|(&host, _)| host)) {
            self.settle_arrival(host, Err("it does not answer (--start-timeout allows more time)".into()));
        }
        reports
    }

    fn interruptions(&mut self) -> Vec<Interruption> {
        std::mem::take(&mut self.arrivals)
    }

    fn add_host(&mut self, name: &str) -> Result<(), String> {
        let names = [name.to_owned()];
        let engine = engine(&self.remote, self.fabric.settings(), &names).map_err(Error::into_message)?;
        // This process has threads by now, and can fork no shepherd.
        if engine.serves_here(name, &names) {
            return Err("the machine on which the job was typed must be among its hosts from the start".into());
        }
        let deadline = Instant::now() + self.fabric.settings().start_timeout;
        self.arriving.insert(self.fabric.reach(&names, engine)?[0], (name.into(), deadline));
        Ok(())
    }
}

impl AsFd for Hosts {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fabric.as_fd()
    }
}
