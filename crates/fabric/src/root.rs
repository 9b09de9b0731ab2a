//! The root of the tree: reaches the hosts, and carries jobs' orders and reports to and from them.
//!
//! - Hosts keep the ids that they got when they were asked for, lost or not.
//! - A host that another agent has failed to reach is tried by the root itself before it counts as lost.
//! - Each job that has a node on a lost host gets `Report::Lost` for it. Only a pool's hosts are reached again.

mod redial;
mod silence;
mod slurm_step;
mod waiting;

pub use slurm_step::{SlurmStep, SlurmStepNode, StepFailure, StepRequest};
pub use waiting::Hardware;

use crate::dial_in::{Arrivals, DialInConfig, DialInLauncher, ExpectedAgents};
use crate::engine::{Engine, EngineKind};
use crate::hub::Hub;
use crate::protocol::{AgentConfig, AgentRoute, Down, HostId, Target, Up};
use crate::{addresses, tree};
use muster_io::{Interest, Key};
use muster_message::{JobKey, Order, RangeSet, Report};
use muster_model::{CpuSet, NodeId, Topology, printable};
use muster_node::{limits::Limits, machine};
use redial::{DialInRetry, Redials};
use silence::{SilenceChange, Silences};
use std::collections::{BTreeMap, HashMap};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};
use std::{io, rc::Rc};

/// Only wakes the hub's poller; the hub passes over it.
const DIAL_IN: u64 = u64::MAX - 2;

/// An agent on this machine needs no other network, and so no port is open to one.
const LOOPBACK: &str = "127.0.0.1";

/// After a stop of this process that was as long as the timeout, the links take this long to end.
const AFTERMATH_OF_STOP: Duration = Duration::from_secs(10);

/// How a host has been lost.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Loss {
    pub reason: String,
    /// How long its agent may go on without knowing.
    pub unaware_for: Duration,
    /// It is neither the root's doing, nor that of an agent on the way.
    pub is_its_own: bool,
    /// The fabric goes on trying to reach it.
    pub is_redialled: bool,
}

impl Loss {
    /// For a host that has not been reached.
    fn of_try(reason: String) -> Self {
        Self { reason, unaware_for: Duration::ZERO, is_its_own: false, is_redialled: false }
    }
}

/// What has happened on the hosts.
#[derive(Debug)]
pub enum FabricEvent {
    /// In a pool it comes again when a lost host is back.
    Ready(HostId, Topology),
    /// In a pool: no process of an earlier agent is left on the host.
    Alone(HostId),
    /// In a pool. A launch gets `Report::Silent` instead.
    Silent(Vec<HostId>),
    Heard(Vec<HostId>),
    /// The host could not be reached, or no longer can. Its jobs get `Report::Lost`.
    Lost(HostId, Loss),
    /// A batch system has sent SIGTERM to the host's agent, and will soon kill it.
    Terminated(HostId),
    Report(JobKey, NodeId, Report),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Reachability {
    /// Left to another agent to reach.
    Delegated,
    /// The root is trying it itself, so there is no other way left.
    Approached,
    Ready,
    Lost,
}

#[derive(Debug)]
struct FabricHost {
    name: String,
    /// Its shepherds are this process's own children.
    is_here: bool,
    /// It is this machine, though its agent runs in a Slurm step.
    is_own_step: bool,
    way: Option<AgentRoute>,
    reachability: Reachability,
    limits: Limits,
    /// For a host whose agent a batch system has started.
    dial_in_retry: Option<DialInRetry>,
}

impl FabricHost {
    fn new(name: String) -> Self {
        Self {
            name,
            is_here: false,
            is_own_step: false,
            way: None,
            reachability: Reachability::Delegated,
            limits: Limits::default(),
            dial_in_retry: None,
        }
    }
}

/// Readable when [`Fabric::poll`] has work. It forks whenever a job takes a node on this machine, so the process must
/// then have no further threads but those of a [`muster_io::Background`].
#[derive(Debug)]
pub struct Fabric {
    hub: Hub,
    hosts: Vec<FabricHost>,
    dial_ins: Vec<DialInLauncher>,
    /// By `NodeId`, each job's hosts.
    jobs: HashMap<JobKey, Vec<HostId>>,
    step_failure: Option<String>,
    silences: Silences,
    redials: Redials,
    /// A batch system is ending the allocation.
    is_terminated: bool,
    /// Until then, an agent that ends has probably given up on this process.
    is_to_blame_until: Option<Instant>,
}

impl Fabric {
    pub fn new(agent_config: AgentConfig) -> io::Result<Self> {
        Ok(Self {
            hub: Hub::new(agent_config, true, Instant::now())?,
            hosts: Vec::new(),
            dial_ins: Vec::new(),
            jobs: HashMap::new(),
            step_failure: None,
            silences: Silences::default(),
            redials: Redials::default(),
            is_terminated: false,
            is_to_blame_until: None,
        })
    }

    fn is_for_pool(&self) -> bool {
        self.hub.agent_config().pool.is_some()
    }

    /// Makes the jobs on this machine end when this process is silent for the timeout, as those of a pool's agents do.
    pub fn beat_for_shepherds(&mut self) {
        self.hub.beat_for_shepherds(Instant::now());
    }

    pub fn settings(&self) -> &muster_model::HostSettings {
        &self.hub.agent_config().settings
    }

    pub fn name(&self, host: HostId) -> &str {
        &self.hosts[host.index()].name
    }

    /// For a launch that is sure to use this machine.
    pub fn fork_ahead(&mut self) {
        self.hub.shepherds.fork_ahead();
    }

    /// Known once the host is ready.
    pub fn limits(&self, host: HostId) -> Limits {
        self.hosts[host.index()].limits
    }

    /// Whether the host's shepherds are this process's own children.
    pub fn is_here(&self, host: HostId) -> bool {
        self.hosts[host.index()].is_here
    }

    /// Whether the host is this machine, with the caller's CPUs and GPUs.
    pub fn is_home(&self, host: HostId) -> bool {
        self.is_here(host) || self.hosts[host.index()].is_own_step
    }

    /// Why this machine is served without the Slurm step that it should have had.
    pub fn step_failure(&self) -> Option<&str> {
        self.step_failure.as_deref()
    }

    /// Begins to reach the hosts, which get the next ids. Each ends in `FabricEvent::Ready` or `FabricEvent::Lost`.
    pub fn reach(&mut self, names: &[String], mut engine: Engine) -> Result<Vec<HostId>, String> {
        let now = Instant::now();
        let ids: Vec<_> = (self.hosts.len() as u32..).take(names.len()).map(HostId).collect();
        if self.is_for_pool() {
            for &host in &ids {
                self.redials.set_timer(host, Some(now + self.settings().start_timeout));
            }
        }
        if let ([name], Some(node)) = (names, engine.own_node.clone()) {
            self.reach_own_node(name, node, engine);
            return Ok(ids);
        }
        let (here, away): (Vec<_>, Vec<_>) =
            ids.iter().zip(names).partition(|(_, name)| engine.serves_here(name, names));
        let here: Vec<_> = here.into_iter().map(|(&host, _)| host).collect();
        let away: BTreeMap<_, _> = away.into_iter().map(|(&host, name)| (host, name.clone())).collect();
        if let Some(name) = away.values().find(|name| name.starts_with('-')) {
            return Err(format!("'{}' cannot be a host's name", printable(name)));
        } else if !away.is_empty() {
            engine.locate(&std::env::var_os("PATH").unwrap_or_default())?;
        }
        let mut targets = Vec::new();
        if matches!(engine.kind, EngineKind::Ssh | EngineKind::Template) {
            for (&host, name) in &away {
                targets.push(Target { host, name: name.clone(), way: AgentRoute::Login(engine.command_for(name)?) });
            }
        } else if !away.is_empty() {
            self.invite(&engine, away.clone(), None)?;
        }
        let is_invited = targets.is_empty();
        let engine = Rc::new(engine);
        let host = |(id, name): (&HostId, &String)| {
            let dial_in_retry =
                is_invited.then(|| DialInRetry { engine: engine.clone(), name: name.clone(), cpus: None });
            FabricHost { is_here: !away.contains_key(id), dial_in_retry, ..FabricHost::new(name.clone()) }
        };
        self.hosts.extend(ids.iter().zip(names).map(host));
        // A template's command, such as kubectl, is seldom there on the hosts that it reaches.
        self.branch_out(
            targets,
            if engine.kind == EngineKind::Template { u32::MAX } else { self.hub.agent_config().settings.fanout },
            now,
        );
        if let Some(first) = here.first() {
            self.hub.serve(&here, &self.hosts[first.index()].name);
        }
        Ok(ids)
    }

    /// `node` is Slurm's name for this machine.
    fn reach_own_node(&mut self, name: &str, node: String, mut engine: Engine) {
        let host = HostId(self.hosts.len() as u32);
        engine.remote.interface = Some(LOOPBACK.into());
        let cpus = machine::topology().ok().map(|topology| topology.cpus());
        let located = engine.locate(&std::env::var_os("PATH").unwrap_or_default());
        let invited = located.and_then(|()| self.invite(&engine, BTreeMap::from([(host, node.clone())]), cpus.clone()));
        let dial_in_retry = Some(DialInRetry { engine: Rc::new(engine), name: node, cpus });
        self.hosts.push(FabricHost { is_own_step: true, dial_in_retry, ..FabricHost::new(name.into()) });
        if let Err(problem) = invited {
            self.serve_without_step(host, problem);
        }
    }

    /// The ranks can run all the same, and lose only Slurm's warnings.
    fn serve_without_step(&mut self, host: HostId, problem: String) {
        self.step_failure = Some(problem);
        self.hosts[host.index()].is_own_step = false;
        self.hosts[host.index()].is_here = true;
        self.hub.serve(&[host], &self.hosts[host.index()].name);
    }

    fn invite(&mut self, engine: &Engine, hosts: BTreeMap<HostId, String>, cpus: Option<CpuSet>) -> Result<(), String> {
        let dial_in = self.open_dial_in(engine, hosts.len(), ExpectedAgents::Hosts(hosts), cpus)?;
        self.add_dial_in(dial_in)
    }

    fn open_dial_in(
        &mut self,
        engine: &Engine,
        most_hosts: usize,
        expected_agents: ExpectedAgents,
        cpus: Option<CpuSet>,
    ) -> Result<DialInLauncher, String> {
        let settings = &self.hub.agent_config().settings;
        let addresses = addresses::own(engine.remote.interface.as_deref().or(settings.iface.as_deref()))?;
        let forms_tree = most_hosts > settings.fanout as usize;
        let binary = self.hub.binary().map_err(cannot_prepare)?;
        let key = Key::fresh().map_err(cannot_prepare)?;
        let config = DialInConfig { engine, binary: &binary, key, addresses: &addresses, forms_tree, cpus };
        let dial_in = DialInLauncher::open(config, expected_agents)?;
        if engine.is_slurm() {
            self.hub.note_exported();
        }
        for pid in dial_in.launcher_ids() {
            self.hub.shepherds.spare(pid);
        }
        Ok(dial_in)
    }

    fn add_dial_in(&mut self, dial_in: DialInLauncher) -> Result<(), String> {
        self.hub.poller.add(&dial_in, DIAL_IN, Interest::IN).map_err(cannot_prepare)?;
        self.dial_ins.push(dial_in);
        Ok(())
    }

    fn branch_out(&mut self, targets: Vec<Target>, fanout: u32, now: Instant) {
        for target in targets.iter() {
            self.hosts[target.host.index()].way = Some(target.way.clone());
        }
        for branch in tree::branches(targets, fanout) {
            let first = branch[0].host;
            self.hosts[first.index()].reachability = Reachability::Approached;
            match self.take_channel(first) {
                Some(channel) => self.hub.adopt(branch, channel),
                None => self.hub.reach(vec![branch], now),
            }
        }
    }

    fn take_channel(&mut self, host: HostId) -> Option<muster_io::Channel> {
        self.dial_ins.iter_mut().find_map(|dial_in| dial_in.take_channel(host))
    }

    /// Says on which host each of a job's nodes lies.
    pub fn open(&mut self, job: JobKey, hosts: Vec<HostId>) {
        self.jobs.insert(job, hosts);
    }

    /// Queues the order for the next [`Fabric::flush`].
    pub fn send(&mut self, job: JobKey, to: RangeSet, order: Order) {
        if let (Order::Setup(_), Some(hosts)) = (&order, self.jobs.get(&job)) {
            self.hub
                .send(Down::Open { job, nodes: to.iter().map(|node| (NodeId(node), hosts[node as usize])).collect() });
        }
        self.hub.send(Down::Order { job, to, order: Rc::new(order) });
    }

    /// Ends what is left of the job, if anything, and reports no more of it.
    pub fn forget(&mut self, job: JobKey) {
        self.jobs.remove(&job);
        self.hub.send(Down::Abandon(job));
    }

    pub fn flush(&mut self) {
        self.hub.flush();
    }

    /// Tells the agents that this process will be silent for a while, and waits a little for all to be sent.
    pub fn pause(&mut self) {
        self.hub.pause();
        let give_up = Instant::now() + Duration::from_secs(1);
        while !self.hub.flush() && Instant::now() < give_up {
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.dial_ins
            .iter()
            .filter_map(DialInLauncher::deadline)
            .chain(self.hub.deadline())
            .chain(self.redials.deadline())
            .min()
    }

    pub fn poll(&mut self, now: Instant) -> Vec<FabricEvent> {
        let mut events = Vec::new();
        for arrivals in self.dial_ins.iter_mut().map(|dial_in| dial_in.poll(now)).collect::<Vec<_>>() {
            self.take_arrivals(arrivals, now, &mut events);
        }
        let messages = self.hub.poll(now);
        if let Some(stall) = self.hub.stall.take() {
            self.own_up_to(stall, now, &mut events);
        }
        for message in messages {
            self.hear(message, now, &mut events);
        }
        self.run_redial_timers(now, &mut events);
        events
    }

    fn take_arrivals(&mut self, arrivals: Arrivals, now: Instant, events: &mut Vec<FabricEvent>) {
        for (host, reason) in arrivals.failed {
            if self.hosts[host.index()].is_own_step {
                self.serve_without_step(host, reason);
            } else {
                events.extend(self.lose(host, Loss::of_try(reason), now));
            }
        }
        self.branch_out(arrivals.complete, self.hub.agent_config().settings.fanout, now);
    }

    /// This process has been stopped or starved for so long that its agents have noticed.
    fn own_up_to(&mut self, stall: Duration, now: Instant, events: &mut Vec<FabricEvent>) {
        let timeout = self.settings().host_timeout;
        if stall >= timeout / 2 {
            self.is_to_blame_until = Some(now + AFTERMATH_OF_STOP);
        }
        if !self.is_for_pool() {
            let stall = humantime::format_duration(Duration::from_secs(stall.as_secs_f64().round() as u64));
            let timeout = humantime::format_duration(timeout);
            let line =
                format!("this command has stood still for {stall}; the hosts wait {timeout} for it (--host-timeout)");
            events
                .extend(self.jobs.keys().map(|&job| FabricEvent::Report(job, NodeId(0), Report::Notice(line.clone()))));
        }
    }

    fn hear(&mut self, message: Up, now: Instant, events: &mut Vec<FabricEvent>) {
        match message {
            Up::Report { job, node, report } => events.push(FabricEvent::Report(job, node, report)),
            Up::Ready { host, mut topology, limits } => {
                // The script may have narrowed the GPUs that Slurm shows to a step.
                if self.hosts[host.index()].is_own_step && topology.gpu_variables().is_some() {
                    topology.set_gpu_variables(machine::gpu_variables());
                }
                self.hosts[host.index()].limits = limits;
                self.hosts[host.index()].reachability = Reachability::Ready;
                self.take_channel(host);
                if self.is_for_pool() {
                    self.redials.reached(host, now);
                }
                events.push(FabricEvent::Ready(host, *topology));
            }
            Up::Unreachable { host, below, reason } => {
                if self.hosts[host.index()].reachability == Reachability::Approached {
                    events.extend(self.lose(host, Loss::of_try(reason), now));
                }
                self.go_direct([host].into_iter().chain(below), now);
            }
            Up::Lost { host, below, reason, unaware_for } => {
                let timeout = self.settings().host_timeout;
                // The links of an agent that has ended may have been cut before it could tell of that.
                let unknown = timeout + muster_io::lag_of_cut_off_side(timeout);
                let through = Loss {
                    unaware_for: if unaware_for.is_zero() { unknown } else { unaware_for },
                    ..Loss::of_try(format!("it was reached through {}, and {reason}", printable(self.name(host))))
                };
                let is_its_own = self.is_to_blame_until.is_none_or(|until| now >= until);
                events.extend(self.lose(host, Loss { unaware_for, is_its_own, ..Loss::of_try(reason) }, now));
                for &host in &below {
                    if self.hosts[host.index()].reachability == Reachability::Ready {
                        events.extend(self.lose(host, through.clone(), now));
                    }
                }
                self.go_direct(below.into_iter(), now);
            }
            Up::Silent(mut hosts) => {
                let Some(&link) = hosts.first() else { return };
                hosts.retain(|host| self.hosts[host.index()].reachability == Reachability::Ready);
                let change = self.silences.begin(link, hosts);
                self.tell_of(change, events);
            }
            Up::Heard(link) => {
                let change = self.silences.end(link);
                self.tell_of(change, events);
            }
            Up::Alone(host) => events.push(FabricEvent::Alone(host)),
            Up::Terminated(host) => {
                self.is_terminated = true;
                events.push(FabricEvent::Terminated(host));
            }
            Up::Beat => {}
        }
    }

    fn tell_of(&self, SilenceChange { silent, heard }: SilenceChange, events: &mut Vec<FabricEvent>) {
        if self.is_for_pool() {
            return events.extend([FabricEvent::Silent(silent), FabricEvent::Heard(heard)]);
        }
        for (&job, hosts) in &self.jobs {
            for (node, host) in (0..).map(NodeId).zip(hosts) {
                if silent.binary_search(host).is_ok() {
                    events.push(FabricEvent::Report(job, node, Report::Silent(self.settings().host_timeout)));
                } else if heard.binary_search(host).is_ok() {
                    events.push(FabricEvent::Report(job, node, Report::Heard));
                }
            }
        }
    }

    fn lose(&mut self, host: HostId, mut loss: Loss, now: Instant) -> Option<FabricEvent> {
        if std::mem::replace(&mut self.hosts[host.index()].reachability, Reachability::Lost) == Reachability::Lost {
            return None;
        }
        self.silences.forget(host);
        loss.is_redialled = self.redials(host);
        if loss.is_redialled {
            self.redials.failed(host, now);
        }
        Some(FabricEvent::Lost(host, loss))
    }

    /// Where one host cannot log in to another, the rest are unlikely to, so each becomes a child of the root.
    fn go_direct(&mut self, hosts: impl Iterator<Item = HostId>, now: Instant) {
        let target = |host: HostId| {
            let known =
                Some(&self.hosts[host.index()]).filter(|known| known.reachability == Reachability::Delegated)?;
            Some(Target { host, name: known.name.clone(), way: known.way.clone()? })
        };
        self.branch_out(hosts.filter_map(target).collect(), u32::MAX, now);
    }

    /// Ends every job and agent, and waits until they have gone.
    pub fn close(self) {
        let all_is_well = self.hosts.iter().all(|host| host.reachability == Reachability::Ready);
        self.hub.close();
        for dial_in in self.dial_ins {
            dial_in.close(all_is_well);
        }
    }
}

fn cannot_prepare(error: io::Error) -> String {
    format!("cannot prepare for the agents: {error}")
}

impl AsFd for Fabric {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.hub.as_fd()
    }
}
