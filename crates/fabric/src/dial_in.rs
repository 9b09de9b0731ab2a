//! Starts agents through a batch system's own launcher, and holds them as they dial in.

use crate::binary::Binary;
use crate::engine::{Engine, EngineKind};
use crate::hub::FAREWELL;
use crate::launcher::Launcher;
use crate::protocol::{AgentRoute, Greeting, HostId, Target};
use muster_batch::slurm::{self, StepTask};
use muster_io::{Channel, HandshakeResult, Interest, Key, NoiseListener, Poller};
use muster_model::{CpuSet, hostlist, printable};
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::Write;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::process::Stdio;
use std::{fs, path::PathBuf, time::Instant};

const NOISE_LISTENER: u64 = u64::MAX;

/// A file that holds the key, for pbsdsh, which passes on neither input nor variables.
#[derive(Debug)]
struct KeyFile(PathBuf);

impl KeyFile {
    fn write(key: Key) -> Result<Self, String> {
        let home = std::env::home_dir().unwrap_or_default();
        let path = home.join(format!(".muster-key-{}-{}", muster_node::machine::host_name(), std::process::id()));
        let file = fs::File::options().write(true).create_new(true).mode(0o600).open(&path);
        let written = file.and_then(|mut file| writeln!(file, "{key}").map(|()| Self(path.clone())));
        written.map_err(|error| format!("cannot write the agents' key to '{}': {error}", printable(&path)))
    }
}

impl Drop for KeyFile {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

/// Readable when [`DialInLauncher::poll`] has work.
#[derive(Debug)]
pub struct DialInLauncher {
    poller: Poller,
    noise_listener: NoiseListener,
    key_file: Option<KeyFile>,
    /// Each with the hosts that it serves.
    launchers: BTreeMap<u64, (Launcher, Vec<HostId>)>,
    /// The names of the hosts that have not dialled in.
    expected: BTreeMap<HostId, String>,
    /// For a step whose nodes Slurm chooses.
    open_step: Option<OpenStep>,
    arrived: Vec<Target>,
    /// Kept until an agent has a parent, since the root takes on those that no other can dial.
    channels: BTreeMap<HostId, Channel>,
}

/// A step of which only its agents can tell where it runs.
#[derive(Debug)]
struct OpenStep {
    /// The id of its first node. The others follow.
    first: HostId,
    tasks: BTreeMap<HostId, StepTask>,
    /// Why srun has given up.
    failure: Option<String>,
}

impl OpenStep {
    fn is_awaited(&self) -> bool {
        self.tasks.values().next().is_none_or(|task| self.tasks.len() < task.nodes as usize)
    }
}

/// Where agents are to be started.
pub enum ExpectedAgents<'a> {
    Hosts(BTreeMap<HostId, String>),
    /// On the nodes that Slurm chooses for these flags of srun, which get the ids from `first` on.
    SlurmStep {
        flags: &'a [String],
        first: HostId,
    },
}

/// A command that starts agents, with their hosts as far as those are known.
struct AgentCommand {
    words: Vec<OsString>,
    hosts: Vec<HostId>,
}

fn commands(
    engine: &Engine,
    agent: &[OsString],
    expected_agents: &ExpectedAgents,
) -> Result<Vec<AgentCommand>, String> {
    match expected_agents {
        ExpectedAgents::SlurmStep { flags, .. } => {
            let words = [&engine.srun_with(flags), agent, &["--slurm-step".into()]].concat();
            Ok(vec![AgentCommand { words, hosts: Vec::new() }])
        }
        ExpectedAgents::Hosts(hosts) if engine.kind == EngineKind::Srun => {
            let ids: Vec<_> = hosts.keys().copied().collect();
            let names: Vec<_> = hosts.values().map(String::as_str).collect();
            let command = |step: slurm::OverlapStep| AgentCommand {
                words: [&engine.srun_with(&step.flags), agent].concat(),
                hosts: ids[step.hosts].into(),
            };
            Ok(slurm::overlap_steps(&names).into_iter().map(command).collect())
        }
        ExpectedAgents::Hosts(hosts) => {
            let command = |(host, name): (&HostId, &String)| {
                let own = ["--host", &host.to_string(), "--name", engine.remote.address_of(name)].map(Into::into);
                Ok(AgentCommand { words: [&engine.command_for(name)?, agent, &own].concat(), hosts: vec![*host] })
            };
            hosts.iter().map(command).collect()
        }
    }
}

/// What agents need to be started and to dial back.
pub struct DialInConfig<'a> {
    pub engine: &'a Engine,
    pub binary: &'a Binary,
    pub key: Key,
    pub addresses: &'a [IpAddr],
    /// The agents are too many to be the root's children, so they must listen for a parent.
    pub forms_tree: bool,
    /// For an agent that stands in for the caller on its own node.
    pub cpus: Option<CpuSet>,
}

/// What has become of the agents that were to dial in.
#[derive(Debug, Default)]
pub struct Arrivals {
    /// All that have dialled in, once no other is expected.
    pub complete: Vec<Target>,
    pub failed: Vec<(HostId, String)>,
}

impl DialInLauncher {
    pub fn open(dial_in_config: DialInConfig, expected_agents: ExpectedAgents) -> Result<Self, String> {
        let DialInConfig { engine, binary, key, .. } = dial_in_config;
        let no_port = |error| format!("cannot open a port for the agents: {error}");
        let (poller, mut noise_listener) = (Poller::new().map_err(no_port)?, NoiseListener::new(key).map_err(no_port)?);
        poller.add(&noise_listener, NOISE_LISTENER, Interest::IN).map_err(no_port)?;
        // An address that is listed may not be usable, as IPv6's are not at first.
        let (ports, errors): (Vec<_>, Vec<_>) =
            dial_in_config.addresses.iter().map(|&ip| noise_listener.listen(ip)).partition(Result::is_ok);
        let ports: Vec<_> = ports.into_iter().flatten().map(|port| port.to_string()).collect();
        if ports.is_empty() {
            return Err(no_port(
                errors.into_iter().find_map(Result::err).unwrap_or(std::io::ErrorKind::NetworkDown.into()),
            ));
        }
        let key_file = (engine.kind == EngineKind::Pbsdsh).then(|| KeyFile::write(key)).transpose()?;
        let mut agent: Vec<OsString> = vec![binary.path.clone().into(), "agent".into(), binary.build.clone().into()];
        agent.extend(["--dial".into(), ports.join(",").into()]);
        agent.extend(dial_in_config.forms_tree.then(|| "--listen".into()));
        agent.extend(dial_in_config.cpus.iter().flat_map(|cpus| ["--cpus".into(), cpus.to_string().into()]));
        agent.extend(key_file.iter().flat_map(|file| ["--key-file".into(), file.0.clone().into()]));

        let mut launchers = BTreeMap::new();
        for (AgentCommand { words, hosts }, token) in commands(engine, &agent, &expected_agents)?.into_iter().zip(0..) {
            let mut command = Launcher::command(&words);
            for (name, _) in std::env::vars_os().filter(|(name, _)| slurm::shapes_a_step(name)) {
                command.env_remove(name);
            }
            command.stdout(Stdio::null());
            // Its agents end when their links do. Killing it would kill them before they have cleared up.
            let mut launcher = Launcher::start(command, false, &poller, token)?;
            let _ = launcher.child.stdin.take().map(|mut input| writeln!(input, "{key}"));
            launchers.insert(token, (launcher, hosts));
        }
        let (expected, open_step) = match expected_agents {
            ExpectedAgents::Hosts(hosts) => (hosts, None),
            ExpectedAgents::SlurmStep { first, .. } => {
                (BTreeMap::new(), Some(OpenStep { first, tasks: BTreeMap::new(), failure: None }))
            }
        };
        Ok(Self {
            poller,
            noise_listener,
            key_file,
            launchers,
            expected,
            open_step,
            arrived: Vec::new(),
            channels: BTreeMap::new(),
        })
    }

    pub fn launcher_ids(&self) -> impl Iterator<Item = u32> {
        self.launchers.values().map(|(launcher, _)| launcher.child.id())
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.noise_listener.deadline()
    }

    fn is_waiting(&self) -> bool {
        !self.expected.is_empty() || self.open_step.as_ref().is_some_and(OpenStep::is_awaited)
    }

    /// What the agents that have come so far say of the step whose nodes Slurm has chosen, in those nodes' order.
    pub fn step_tasks(&self) -> impl Iterator<Item = &StepTask> {
        self.open_step.iter().flat_map(|step| step.tasks.values())
    }

    /// Why that step's other agents will not come.
    pub fn step_failure(&self) -> Option<&str> {
        self.open_step.as_ref()?.failure.as_deref()
    }

    pub fn poll(&mut self, now: Instant) -> Arrivals {
        let mut arrivals = Arrivals::default();
        let was_waiting = self.is_waiting();
        for handshake_result in self.noise_listener.poll(now) {
            if let HandshakeResult::Admitted(channel, greeting) = handshake_result {
                arrivals.failed.extend(self.admit(channel, greeting));
            }
        }
        for token in self.poller.ready() {
            let Some((launcher, hosts)) = self.launchers.get_mut(&token) else { continue };
            launcher.listen(&self.poller);
            // srun goes on when one of its tasks has failed, and only says so.
            let has_ended = launcher.has_ended();
            if has_ended || launcher.has_said("Exited with exit code") {
                let mut reason = launcher.explain_end(&self.poller);
                if self.key_file.is_some() {
                    reason += "; PBS writes what the agent said to the batch job's error file";
                }
                if let Some(step) = self.open_step.as_mut().filter(|step| step.is_awaited()) {
                    step.failure = Some(reason.clone());
                }
                let missing = hosts.iter().filter(|host| self.expected.remove(host).is_some());
                arrivals.failed.extend(missing.map(|&host| (host, reason.clone())));
            }
            if has_ended {
                self.launchers.remove(&token).into_iter().for_each(|(launcher, _)| launcher.end(now, &self.poller));
            }
        }
        if was_waiting && !self.is_waiting() {
            arrivals.complete = self.complete();
        }
        arrivals
    }

    fn complete(&mut self) -> Vec<Target> {
        self.noise_listener.shut();
        self.key_file = None;
        self.arrived.sort_by_key(|target| target.host);
        std::mem::take(&mut self.arrived)
    }

    /// Goes on with the agents that have come, and ends the launchers that have brought none.
    pub fn stop_waiting(&mut self, problem: &str, now: Instant) -> Arrivals {
        let missing = std::mem::take(&mut self.expected);
        let explained = |&host: &HostId| (host, self.explain_delay(host, problem).unwrap_or(problem.into()));
        let failed = missing.keys().map(explained).collect();
        let in_vain =
            self.launchers.extract_if(.., |_, (_, hosts)| hosts.iter().all(|host| missing.contains_key(host)));
        for (_, (launcher, _)) in in_vain {
            launcher.end(now, &self.poller);
        }
        Arrivals { failed, complete: self.complete() }
    }

    /// Nothing is left of it.
    pub fn is_spent(&self) -> bool {
        self.launchers.is_empty() && self.channels.is_empty() && !self.is_waiting()
    }

    /// Gives the host whose agent has come up on another machine, with the message for that.
    fn admit(&mut self, channel: Channel, greeting: Greeting) -> Option<(HostId, String)> {
        let Greeting { who, address, wrong_host, step } = greeting;
        if let (Some(open_step), Some(task)) = (&mut self.open_step, step) {
            let host = HostId(open_step.first.0 + task.node);
            open_step.tasks.insert(host, task);
            self.keep(host, who, address, channel);
            return None;
        }
        let by_name = |fits: fn(&str, &str) -> bool| {
            self.expected.iter().find(|(_, name)| fits(name, &who)).map(|(&host, _)| host)
        };
        let host = by_name(str::eq).or_else(|| by_name(hostlist::is_local)).or(who.parse().ok().map(HostId));
        let (host, name) = self.expected.remove_entry(&host?)?;
        if let Some(actual) = wrong_host {
            let fix = "name the hosts as the batch system does, or use --launcher ssh";
            return Some((host, format!("the batch system has started its agent on {}; {fix}", printable(actual))));
        }
        self.keep(host, name, address, channel);
        None
    }

    fn keep(&mut self, host: HostId, name: String, address: Option<SocketAddr>, channel: Channel) {
        let address = address.unwrap_or(SocketAddr::from(([0; 4], 0)));
        self.arrived.push(Target { host, name, way: AgentRoute::Dial(address) });
        self.channels.insert(host, channel);
    }

    /// The connection on which the host's agent has dialled in, unless it has been taken before.
    pub fn take_channel(&mut self, host: HostId) -> Option<Channel> {
        self.channels.remove(&host)
    }

    pub fn explain_delay(&mut self, host: HostId, problem: &str) -> Option<String> {
        let (launcher, _) = self.launchers.values_mut().find(|(_, hosts)| hosts.contains(&host))?;
        Some(launcher.explain(problem, &self.poller))
    }

    pub fn expects(&self, host: HostId) -> bool {
        self.expected.contains_key(&host)
    }

    /// Call it after the links have been closed. A launcher with a host that is lost or missing may never end.
    pub fn close(mut self, all_is_well: bool) {
        self.noise_listener.shut();
        self.channels.clear();
        let deadline = Instant::now() + if all_is_well && !self.is_waiting() { FAREWELL } else { FAREWELL / 10 };
        self.launchers.into_values().for_each(|(launcher, _)| launcher.end(deadline, &self.poller));
    }
}

impl AsFd for DialInLauncher {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.poller.as_fd()
    }
}
