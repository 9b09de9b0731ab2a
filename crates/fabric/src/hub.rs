//! One branch of the tree: this machine's shepherds, and the links to the agents below.
//!
//! - The root and every agent have one, so one machine and many take the same road.
//! - Messages are queued and written at the next flush. Nothing here waits for a peer, since the heartbeat would stop.
//! - At most [`MOST_LOGINS`] logins are under way, and the other branches wait their turn.

use crate::binary::Binary;
use crate::launcher::Launcher;
use crate::login::{LoginStage, ShellLogin};
use crate::protocol::{AgentConfig, AgentRoute, Down, Greeting, HostId, Target, Up};
use crate::router::{Hop, Router};
use crate::succession::Succession;
use muster_batch::slurm::StepVariables;
use muster_io::{Beat, Channel, HandshakeResult, Heartbeat, Interest, Key, Link, NoiseListener, Poller};
use muster_message::Order;
use muster_model::{Inherit, Level, NodeId, printable};
use muster_node::{ShepherdSet, machine, marker::Marker};
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};
use std::{io, rc::Rc};

const SHEPHERDS: u64 = u64::MAX;
const NOISE_LISTENER: u64 = u64::MAX - 1;
/// Added to a child's number, for its launcher.
const LAUNCHER: u64 = 1 << 32;

/// More logins at once would only slow each other down.
const MOST_LOGINS: usize = 64;
/// How long launchers may take to end after their links have been closed.
pub const FAREWELL: Duration = Duration::from_secs(3);

#[derive(Debug)]
enum LinkState {
    Dialling,
    /// With the time by which the shell must have spoken.
    LoggingIn(ShellLogin, Option<Instant>),
    Linked(Link),
}

#[derive(Debug)]
struct ChildAgent {
    name: String,
    below: Vec<Target>,
    launcher: Option<Launcher>,
    state: LinkState,
}

/// Readable when [`Hub::poll`] has work.
#[derive(Debug)]
pub struct Hub {
    pub poller: Poller,
    pub shepherds: ShepherdSet,
    agent_config: AgentConfig,
    /// An agent gives up on a login sooner than the root, which then tries it itself.
    is_root: bool,
    router: Router,
    children: BTreeMap<HostId, ChildAgent>,
    /// Branches whose login has not begun.
    waiting: VecDeque<Vec<Target>>,
    unflushed: BTreeSet<HostId>,
    heartbeat: Heartbeat<HostId>,
    /// The beats for which this branch has not heard of the root.
    pub silence_above: u32,
    /// The children have been told not to expect the next beat in time.
    is_paused: bool,
    /// How long this process has last been silent itself, if its children must have noticed.
    pub stall: Option<Duration>,
    /// Says when the shepherds get a sign of life, if they are to end their jobs without.
    shepherds_beat: Option<Heartbeat<()>>,
    succession: Option<Succession>,
    binary: Option<Rc<Binary>>,
    noise_listener: Option<NoiseListener>,
    /// For an agent in a Slurm step.
    step_variables: Option<StepVariables>,
}

impl Hub {
    pub fn new(agent_config: AgentConfig, is_root: bool, now: Instant) -> io::Result<Self> {
        muster_node::limits::raise_open_files();
        let poller = Poller::new()?;
        let mut shepherds = ShepherdSet::new(is_root && agent_config.pool.is_none())?;
        shepherds.is_root = is_root;
        poller.add(&shepherds, SHEPHERDS, Interest::IN)?;
        let of_step = |exported| StepVariables::new(exported, &std::env::vars_os().collect());
        Ok(Self {
            step_variables: agent_config.exported.as_ref().map(of_step),
            heartbeat: Heartbeat::new(agent_config.settings.host_timeout, now),
            poller,
            shepherds,
            agent_config,
            is_root,
            router: Router::default(),
            children: BTreeMap::new(),
            waiting: VecDeque::new(),
            unflushed: BTreeSet::new(),
            silence_above: 0,
            is_paused: false,
            stall: None,
            shepherds_beat: None,
            succession: None,
            binary: None,
            noise_listener: None,
        })
    }

    pub fn agent_config(&self) -> &AgentConfig {
        &self.agent_config
    }

    /// Tells the agents that are yet to come that srun has started them, with this process's environment.
    pub fn note_exported(&mut self) {
        self.agent_config.exported = Some(std::env::vars_os().collect());
    }

    pub fn binary(&mut self) -> io::Result<Rc<Binary>> {
        let binary = self.binary.take().map_or_else(|| Binary::own().map(Rc::new), Ok)?;
        Ok(self.binary.insert(binary).clone())
    }

    /// Lets the hub dial agents that hold the key.
    pub fn use_key(&mut self, key: Key) -> io::Result<()> {
        self.poller.add(&*self.noise_listener.insert(NoiseListener::new(key)?), NOISE_LISTENER, Interest::IN)
    }

    /// From now on, jobs on this machine end when this process is silent for the timeout. That is for those which a pool
    /// would then start again.
    pub fn beat_for_shepherds(&mut self, now: Instant) {
        self.shepherds_beat = Some(Heartbeat::within_host(self.agent_config.settings.host_timeout, now));
    }

    /// Makes this machine stand for the hosts. `name` is that of the first.
    pub fn serve(&mut self, hosts: &[HostId], name: &str) {
        if let Some(pool) = self.agent_config.pool {
            self.shepherds.marker = Marker::new(pool, name).ok();
            self.succession = Some(Succession::new(hosts.into(), Instant::now()));
        }
        let mut surveyed = machine::survey(self.agent_config.wants_gpus);
        if let Ok(topology) = &mut surveyed {
            if self.agent_config.wants_memory {
                topology.set_memory(machine::memory::usable());
            }
            if self.agent_config.pool.is_some() {
                self.shepherds.keep_idle(topology.count(Level::Core) as usize + 1);
            }
        }
        for &host in hosts {
            let message = match &surveyed {
                Ok(topology) => {
                    Up::Ready { host, topology: Box::new(topology.clone()), limits: muster_node::limits::Limits::own() }
                }
                Err(error) => {
                    Up::Lost { host, below: Vec::new(), reason: error.to_string(), unaware_for: Duration::ZERO }
                }
            };
            self.router.up(Hop::Here, message);
        }
        self.look_for_earlier_agents(Instant::now());
    }

    fn look_for_earlier_agents(&mut self, now: Instant) {
        let Some(marker) = &self.shepherds.marker else {
            self.succession = None;
            return;
        };
        if let Some(succession) = self.succession.take_if(|it| it.is_complete(marker, now)) {
            self.router.ups.extend(succession.hosts.into_iter().map(Up::Alone));
        }
    }

    pub fn has_child(&self, host: HostId) -> bool {
        self.children.contains_key(&host)
    }

    fn add_child(&mut self, host: HostId, child: ChildAgent) {
        if self.children.is_empty() {
            self.heartbeat.restart(Instant::now());
        }
        self.children.insert(host, child);
    }

    /// Links the first host of each branch, which then reaches the rest.
    pub fn reach(&mut self, branches: Vec<Vec<Target>>, now: Instant) {
        self.waiting.extend(branches);
        let under_way = self.children.values().filter(|child| !matches!(child.state, LinkState::Linked(..))).count();
        for _ in under_way..MOST_LOGINS {
            let Some(mut below) = self.waiting.pop_front() else { break };
            let Target { host, name, way } = below.remove(0);
            match self.approach(host, way, now) {
                Ok((state, launcher)) => self.add_child(host, ChildAgent { name, below, launcher, state }),
                Err(reason) => self.router.up(Hop::Here, Up::Unreachable { host, below: hosts_of(&below), reason }),
            }
        }
    }

    fn approach(
        &mut self,
        host: HostId,
        way: AgentRoute,
        now: Instant,
    ) -> Result<(LinkState, Option<Launcher>), String> {
        match way {
            AgentRoute::Dial(address) => {
                let noise_listener = self.noise_listener.as_mut().ok_or("there is no key to dial it with")?;
                noise_listener
                    .dial(address, host.0.into(), now)
                    .map(|()| (LinkState::Dialling, None))
                    .map_err(|error| error.to_string())
            }
            AgentRoute::Login(mut words) => {
                let binary = self.binary().map_err(|error| format!("cannot read muster's own binary: {error}"))?;
                words.push("sh".into());
                let mut launcher =
                    Launcher::start(Launcher::command(&words), true, &self.poller, LAUNCHER + u64::from(host.0))?;
                self.shepherds.spare(launcher.child.id());
                let login = ShellLogin::begin(
                    &mut launcher.child,
                    binary,
                    &self.agent_config.settings.cache,
                    &self.poller,
                    host.0.into(),
                );
                let deadline = (!self.is_root).then(|| now + self.agent_config.settings.start_timeout / 6);
                Ok((LinkState::LoggingIn(login.map_err(|error| error.to_string())?, deadline), Some(launcher)))
            }
        }
    }

    /// Takes an agent that has dialled in as the first host of a branch.
    pub fn adopt(&mut self, mut below: Vec<Target>, channel: Channel) {
        let Target { host, name, .. } = below.remove(0);
        self.add_child(host, ChildAgent { name, below, launcher: None, state: LinkState::Dialling });
        self.link(host, channel.into_link(&self.poller, host.0.into()));
    }

    fn link(&mut self, host: HostId, link: io::Result<Link>) {
        let (mut link, child) = match (link, self.children.get_mut(&host)) {
            (Ok(link), Some(child)) => (link, child),
            (Err(error), _) => return self.fail(host, &error.to_string()),
            (Ok(_), None) => return,
        };
        if let Some(launcher) = &mut child.launcher {
            launcher.forget_words(&self.poller);
        }
        let name = child.name.clone();
        link.send(&Down::Assign { host, name, below: child.below.clone(), agent_config: self.agent_config.clone() });
        child.state = LinkState::Linked(link);
        self.heartbeat.heard(host);
        self.unflushed.insert(host);
    }

    /// Queues the message for all whom it concerns.
    pub fn send(&mut self, message: Down) {
        for (hop, part) in self.router.down(message) {
            match hop {
                Hop::Here => self.obey(part),
                Hop::Child(host) => self.tell(host, &part),
            }
        }
    }

    fn tell(&mut self, host: HostId, message: &Down) {
        if let Some(ChildAgent { state: LinkState::Linked(link), .. }) = self.children.get_mut(&host) {
            link.send(message);
            self.unflushed.insert(host);
        }
    }

    /// Tells the children that this process will be silent for a while.
    pub fn pause(&mut self) {
        self.is_paused = true;
        self.tell_children(&Down::Pause);
    }

    /// For a message that concerns each link by itself.
    fn tell_children(&mut self, message: &Down) {
        let children: Vec<_> = self.children.keys().copied().collect();
        for host in children {
            self.tell(host, message);
        }
    }

    fn obey(&mut self, message: Down) {
        match message {
            Down::Order { job, to, mut order } => {
                if let Some(variables) = &self.step_variables {
                    add_step_variables(&mut order, variables);
                }
                for node in to.iter() {
                    self.shepherds.send((job, NodeId(node)), &order);
                    if self.shepherds_beat.is_some() && matches!(*order, Order::Setup(_)) {
                        self.shepherds.send((job, NodeId(node)), &Order::Beat(self.agent_config.settings.host_timeout));
                    }
                }
            }
            Down::Abandon(job) => self.shepherds.abandon(job),
            Down::Assign { .. } | Down::Open { .. } | Down::Beat(_) | Down::Pause => {}
        }
    }

    /// Writes what has been queued, and says whether all of it has gone to the children.
    pub fn flush(&mut self) -> bool {
        self.shepherds.flush();
        self.unflushed.retain(|host| match self.children.get_mut(host) {
            Some(ChildAgent { state: LinkState::Linked(link), .. }) => {
                link.flush(&self.poller);
                link.backlog() > 0
            }
            _ => false,
        });
        self.unflushed.is_empty()
    }

    pub fn deadline(&self) -> Option<Instant> {
        let has_work = !self.router.ups.is_empty() || self.shepherds.has_reports();
        let beat = (!self.children.is_empty()).then(|| self.heartbeat.deadline());
        let timers = [
            has_work.then(Instant::now),
            beat,
            self.shepherds_beat.as_ref().map(Heartbeat::deadline),
            self.succession.as_ref().map(Succession::deadline),
            self.noise_listener.as_ref().and_then(NoiseListener::deadline),
        ];
        timers.into_iter().flatten().min()
    }

    /// What must go up the tree.
    pub fn poll(&mut self, now: Instant) -> Vec<Up> {
        let ready = self.poller.ready();
        if std::mem::take(&mut self.is_paused) {
            // The caller's time may be from before the pause.
            self.heartbeat.restart(Instant::now());
        } else if !self.children.is_empty() {
            // This comes first, since the end of the last link would hide that it was this side's doing.
            self.stall = self.stall.or(self.heartbeat.stall(now));
        }
        if ready.contains(&SHEPHERDS) || self.shepherds.has_reports() {
            for ((job, node), report) in self.shepherds.poll() {
                self.router.up(Hop::Here, Up::Report { job, node, report });
            }
        }
        if let Some(noise_listener) = self
            .noise_listener
            .as_mut()
            .filter(|noise_listener| ready.contains(&NOISE_LISTENER) || noise_listener.deadline().is_some())
        {
            for handshake_result in noise_listener.poll::<()>(now) {
                let HandshakeResult::Dialled(tag, channel) = handshake_result else { continue };
                let greeted = channel.and_then(|mut channel| channel.greet(&Greeting::default()).map(|()| channel));
                self.link(HostId(tag as u32), greeted.and_then(|channel| channel.into_link(&self.poller, tag)));
            }
        }
        for token in ready.into_iter().filter(|&token| token < 2 * LAUNCHER) {
            let host = HostId(token as u32);
            if let Err(problem) = if token < LAUNCHER { self.hear(host) } else { self.watch_launcher(host) } {
                self.fail(host, &problem);
            }
        }
        if !self.children.is_empty()
            && let Some(beat) = self.heartbeat.beat(now)
        {
            self.beat(beat, now);
        }
        if self.shepherds_beat.as_mut().is_some_and(|heartbeat| heartbeat.beat(now).is_some()) {
            self.shepherds.send_to_all(&Order::Beat(self.agent_config.settings.host_timeout));
        }
        self.look_for_earlier_agents(now);
        if !self.waiting.is_empty() {
            self.reach(Vec::new(), now);
        }
        std::mem::take(&mut self.router.ups)
    }

    fn hear(&mut self, host: HostId) -> Result<(), String> {
        let Some(child) = self.children.get_mut(&host) else { return Ok(()) };
        let describe = |error: io::Error| match error.kind() {
            io::ErrorKind::UnexpectedEof => "its agent has ended, or the link was closed".into(),
            _ => format!("the link has failed: {error}"),
        };
        match &mut child.state {
            LinkState::Dialling => {}
            LinkState::LoggingIn(login, deadline) => match login.advance(&self.poller).map_err(describe)? {
                LoginStage::Waiting => {}
                LoginStage::Sending => {
                    *deadline = None;
                    if let Some(launcher) = &mut child.launcher {
                        launcher.forget_words(&self.poller);
                    }
                }
                LoginStage::Ready => {
                    if let LinkState::LoggingIn(login, _) = std::mem::replace(&mut child.state, LinkState::Dialling) {
                        self.link(host, login.into_link(&self.poller));
                    }
                }
            },
            LinkState::Linked(link) => {
                if link.fill().map_err(describe)? > 0 && self.heartbeat.heard(host) {
                    self.router.up(Hop::Child(host), Up::Heard(host));
                }
                while let Some(message) = link.receive().map_err(describe)? {
                    self.router.up(Hop::Child(host), message);
                }
            }
        }
        Ok(())
    }

    fn watch_launcher(&mut self, host: HostId) -> Result<(), String> {
        let Some(ChildAgent { launcher: Some(launcher), state, .. }) = self.children.get_mut(&host) else {
            return Ok(());
        };
        launcher.listen(&self.poller);
        match state {
            _ if !launcher.has_ended() => Ok(()),
            // The link may still hold the agent's last words, and its end follows them.
            LinkState::Linked(link) if muster_io::wait_for([link.as_fd()], Some(Instant::now())) == [true] => Ok(()),
            LinkState::Linked(..) => Err("its launcher has ended".into()),
            _ => Err("the login has failed".into()),
        }
    }

    fn beat(&mut self, Beat { silent, lost }: Beat<HostId>, now: Instant) {
        for host in silent {
            let hosts = [host].into_iter().chain(hosts_of(&self.children[&host].below)).collect();
            self.router.up(Hop::Child(host), Up::Silent(hosts));
        }
        let lag = muster_io::lag_of_cut_off_side(self.agent_config.settings.host_timeout);
        for host in lost {
            self.cut_off(host, &self.heartbeat.complaint(), lag);
        }
        let is_late =
            |child: &ChildAgent| matches!(child.state, LinkState::LoggingIn(_, Some(deadline)) if deadline <= now);
        let late: Vec<_> = self.children.iter().filter(|(_, child)| is_late(child)).map(|(&host, _)| host).collect();
        for host in late {
            self.fail(host, "the login takes too long");
        }
        self.tell_children(&Down::Beat(self.silence_above));
    }

    /// Gives up on a child, and on all below it.
    pub fn fail(&mut self, host: HostId, problem: &str) {
        self.cut_off(host, problem, self.heartbeat.unaware_for(host));
    }

    fn cut_off(&mut self, host: HostId, problem: &str, unaware_for: Duration) {
        let Some(ChildAgent { name, below, mut launcher, state }) = self.children.remove(&host) else { return };
        let reason = launcher.as_mut().map_or(problem.into(), |launcher| launcher.explain(problem, &self.poller));
        if let LinkState::Linked(link) = state {
            self.heartbeat.forget(host);
            link.close(&self.poller);
            self.router.lose(host, &printable(name), &hosts_of(&below), &reason, unaware_for);
        } else {
            self.router.up(Hop::Here, Up::Unreachable { host, below: hosts_of(&below), reason });
        }
        if let Some(launcher) = launcher {
            self.shepherds.stop_sparing(launcher.child.id());
            launcher.end(Instant::now(), &self.poller);
        }
    }

    /// `problem`, with what the launcher of a host that is slow to come has said so far.
    pub fn explain_delay(&mut self, host: HostId, problem: &str) -> String {
        let launcher = self.children.get_mut(&host).and_then(|child| child.launcher.as_mut());
        launcher.map_or(problem.into(), |launcher| launcher.explain(problem, &self.poller))
    }

    /// Ends every job and agent at and below this branch, and waits until they have gone.
    pub fn close(self) {
        let mut launchers = Vec::new();
        for child in self.children.into_values() {
            let timeout = if matches!(child.state, LinkState::Linked(..)) { FAREWELL } else { Duration::ZERO };
            launchers.extend(child.launcher.map(|launcher| (launcher, Instant::now() + timeout)));
            if let LinkState::Linked(link) = child.state {
                link.close(&self.poller);
            }
        }
        self.shepherds.close();
        for (launcher, deadline) in launchers {
            launcher.end(deadline, &self.poller);
        }
    }
}

fn add_step_variables(order: &mut Rc<Order>, variables: &StepVariables) {
    if !matches!(**order, Order::Setup(_) | Order::World(_)) {
        return;
    }
    match Rc::make_mut(order) {
        Order::Setup(setup) => variables.apply(&mut setup.environment),
        Order::World(world) => {
            if world.programs.iter().any(|program| program.task.is_some()) {
                world.env.splice(..0, variables.of_tasks().iter().cloned());
            }
            for program in &mut world.programs {
                if let Inherit::Only(names) = &mut program.inherit {
                    names.extend(variables.names().cloned());
                }
            }
        }
        _ => {}
    }
}

fn hosts_of(targets: &[Target]) -> Vec<HostId> {
    targets.iter().map(|target| target.host).collect()
}

impl AsFd for Hub {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.poller.as_fd()
    }
}
