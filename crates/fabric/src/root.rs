//! The root of the tree: reaches the hosts, and carries jobs' orders and reports to and from them.

mod slurm_step;
mod waiting;

pub use slurm_step::{SlurmStep, SlurmStepNode, StepFailure, StepRequest};

use crate::dial_in::{DialInConfig, DialInLauncher, Invitation};
use crate::engine::{Engine, Kind};
use crate::hub::Hub;
use crate::protocol::{AgentConfig, Down, HostId, Target, Up, Way};
use crate::{addresses, tree};
use muster_io::{Interest, Key};
use muster_message::{JobKey, Order, RangeSet, Report};
use muster_model::{CpuSet, NodeId, Topology, printable};
use muster_node::{limits::Limits, machine};
use std::collections::{BTreeMap, HashMap};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};
use std::{io, rc::Rc};

/// Only wakes the hub's poller; the hub passes over it.
const DIAL_IN: u64 = u64::MAX - 2;

/// An agent on this machine needs no other network, and so no port is open to one.
const LOOPBACK: &str = "127.0.0.1";

/// What has happened on the hosts.
#[derive(Debug)]
pub enum Event {
    Ready(HostId, Topology),
    /// The host could not be reached, or no longer can. Its jobs get `Report::Lost`.
    Lost(HostId, String),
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
    way: Option<Way>,
    reachability: Reachability,
    limits: Limits,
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
}

impl Fabric {
    pub fn new(agent_config: AgentConfig) -> io::Result<Self> {
        Ok(Self {
            hub: Hub::new(agent_config, true, Instant::now())?,
            hosts: Vec::new(),
            dial_ins: Vec::new(),
            jobs: HashMap::new(),
            step_failure: None,
        })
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

    /// Begins to reach the hosts, which get the next ids. Each ends in `Event::Ready` or `Event::Lost`.
    pub fn reach(&mut self, names: &[String], mut engine: Engine) -> Result<Vec<HostId>, String> {
        let own_name = machine::host_name();
        let now = Instant::now();
        let ids: Vec<_> = (self.hosts.len() as u32..).take(names.len()).map(HostId).collect();
        if let ([name], Some(node)) = (names, engine.own_node.clone()) {
            self.reach_own_node(name, node, engine);
            return Ok(ids);
        }
        let (here, away): (Vec<_>, Vec<_>) =
            ids.iter().zip(names).partition(|(_, name)| engine.serves_here(name, names, &own_name));
        let here: Vec<_> = here.into_iter().map(|(&host, _)| host).collect();
        let away: BTreeMap<_, _> = away.into_iter().map(|(&host, name)| (host, name.clone())).collect();
        if let Some(name) = away.values().find(|name| name.starts_with('-')) {
            return Err(format!("'{}' cannot be a host's name", printable(name)));
        } else if !away.is_empty() {
            engine.locate(&std::env::var_os("PATH").unwrap_or_default())?;
        }
        let mut targets = Vec::new();
        if matches!(engine.kind, Kind::Ssh | Kind::Template) {
            for (&host, name) in &away {
                targets.push(Target { host, name: name.clone(), way: Way::Login(engine.command_for(name)?) });
            }
        } else if !away.is_empty() {
            self.invite(&engine, away.clone(), None)?;
        }
        let host = |(id, name): (&HostId, &String)| FabricHost {
            name: name.clone(),
            is_here: !away.contains_key(id),
            is_own_step: false,
            way: None,
            reachability: Reachability::Delegated,
            limits: Limits::default(),
        };
        self.hosts.extend(ids.iter().zip(names).map(host));
        // A template's command, such as kubectl, is seldom there on the hosts that it reaches.
        self.branch_out(
            targets,
            if engine.kind == Kind::Template { u32::MAX } else { self.hub.agent_config().settings.fanout },
            now,
        );
        if !here.is_empty() {
            self.hub.serve(&here);
        }
        Ok(ids)
    }

    /// `node` is Slurm's name for this machine.
    fn reach_own_node(&mut self, name: &str, node: String, mut engine: Engine) {
        let host = HostId(self.hosts.len() as u32);
        let reachability = Reachability::Delegated;
        let limits = Limits::default();
        self.hosts.push(FabricHost {
            name: name.into(),
            is_here: false,
            is_own_step: true,
            way: None,
            reachability,
            limits,
        });
        engine.remote.interface = Some(LOOPBACK.into());
        let cpus = machine::topology().ok().map(|topology| topology.cpus());
        let located = engine.locate(&std::env::var_os("PATH").unwrap_or_default());
        if let Err(problem) = located.and_then(|()| self.invite(&engine, BTreeMap::from([(host, node)]), cpus)) {
            self.serve_without_step(host, problem);
        }
    }

    /// The ranks can run all the same, and lose only Slurm's warnings.
    fn serve_without_step(&mut self, host: HostId, problem: String) {
        self.step_failure = Some(problem);
        self.hosts[host.index()].is_own_step = false;
        self.hosts[host.index()].is_here = true;
        self.hub.serve(&[host]);
    }

    fn invite(&mut self, engine: &Engine, hosts: BTreeMap<HostId, String>, cpus: Option<CpuSet>) -> Result<(), String> {
        let dial_in = self.open_dial_in(engine, hosts.len(), Invitation::Hosts(hosts), cpus)?;
        self.add_dial_in(dial_in)
    }

    fn open_dial_in(
        &mut self,
        engine: &Engine,
        most_hosts: usize,
        invitation: Invitation,
        cpus: Option<CpuSet>,
    ) -> Result<DialInLauncher, String> {
        let settings = &self.hub.agent_config().settings;
        let addresses = addresses::own(engine.remote.interface.as_deref().or(settings.iface.as_deref()))?;
        let forms_tree = most_hosts > settings.fanout as usize;
        let binary = self.hub.binary().map_err(cannot_prepare)?;
        let key = Key::fresh().map_err(cannot_prepare)?;
        let config = DialInConfig { engine, binary: &binary, key, addresses: &addresses, forms_tree, cpus };
        let dial_in = DialInLauncher::open(config, invitation)?;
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
        self.hub.tell_children(&Down::Pause);
        let give_up = Instant::now() + Duration::from_secs(1);
        while !self.hub.flush() && Instant::now() < give_up {
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.dial_ins.iter().filter_map(DialInLauncher::deadline).chain(self.hub.deadline()).min()
    }

    pub fn poll(&mut self, now: Instant) -> Vec<Event> {
        let mut events = Vec::new();
        for arrivals in self.dial_ins.iter_mut().map(|dial_in| dial_in.poll(now)).collect::<Vec<_>>() {
            for (host, reason) in arrivals.failed {
                if self.hosts[host.index()].is_own_step {
                    self.serve_without_step(host, reason);
                } else {
                    events.extend(self.lose(host, reason));
                }
            }
            self.branch_out(arrivals.complete, self.hub.agent_config().settings.fanout, now);
        }
        for message in self.hub.poll(now) {
            match message {
                Up::Report { job, node, report } => events.push(Event::Report(job, node, report)),
                Up::Ready { host, mut topology, limits } => {
                    // The script may have narrowed the GPUs that Slurm shows to a step.
                    if self.hosts[host.index()].is_own_step && topology.gpu_variables().is_some() {
                        topology.set_gpu_variables(machine::gpu_variables());
                    }
                    self.hosts[host.index()].limits = limits;
                    self.hosts[host.index()].reachability = Reachability::Ready;
                    self.take_channel(host);
                    events.push(Event::Ready(host, *topology));
                }
                Up::Unreachable { host, below, reason } => {
                    if self.hosts[host.index()].reachability == Reachability::Approached {
                        events.extend(self.lose(host, reason));
                    }
                    self.go_direct([host].into_iter().chain(below), now);
                }
                Up::Lost { host, below, reason } => {
                    let through = format!("it was reached through {}, and {reason}", printable(self.name(host)));
                    events.extend(self.lose(host, reason));
                    for &host in &below {
                        if self.hosts[host.index()].reachability == Reachability::Ready {
                            events.extend(self.lose(host, through.clone()));
                        }
                    }
                    self.go_direct(below.into_iter(), now);
                }
                Up::Terminated(host) => events.push(Event::Terminated(host)),
                Up::Beat => {}
            }
        }
        events
    }

    fn lose(&mut self, host: HostId, reason: String) -> Option<Event> {
        let was = std::mem::replace(&mut self.hosts[host.index()].reachability, Reachability::Lost);
        (was != Reachability::Lost).then_some(Event::Lost(host, reason))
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
