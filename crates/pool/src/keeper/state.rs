//! The keeper as a state machine: [`KeeperInput`]s and the time go in, and [`KeeperAction`]s come out.
//!
//! - It decides nothing about who runs where. It does what the controller says, and goes on alone while there is none.
//! - Each run that the controller starts gets exactly one verdict, when no process of it or of its steps is left and
//!   its files are written. The verdict is held until a controller has settled it.
//! - Events only change runs and mark them as touched. [`KeeperCore::advance`] then acts on each touched run, once a turn.

mod commands;
mod fronts;
mod meeting;
mod runs;
mod stacks;
mod steps;
mod stopping;
#[cfg(test)]
mod tests;
mod workers;

use super::files::{FileResult, FileTask, Lane, NamedFiles};
use super::hosts::{HostTable, Via};
use super::loaded_job::LoadedJob;
use super::protocol::{FromWorker, KeeperEvent, Measurement, ToFront, ToKeeper, ToWorker, Verdict};
use super::run::ActiveRun;
use crate::folder::Folder;
use crate::journal::format::StepRecord;
use crate::nodes::Node;
use crate::protocol::Description;
use fronts::FrontStage;
use muster_fabric::HostId;
use muster_io::{ClientId, Heartbeat};
use muster_message::JobKey;
use muster_model::resources::{Cluster, JobId, RunId};
use muster_node::marker::PoolIdentity;
use stacks::StackRequest;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::{Duration, Instant};

/// With no controller and nothing to keep, the keeper waits this long at most.
const IDLE_LINGER: Duration = Duration::from_secs(5);

/// Something that has happened to the keeper.
#[derive(Debug)]
pub enum KeeperInput {
    Said(ClientId, ToKeeper),
    Left(ClientId),
    /// From the keeper's own fabric, which is treated as one more worker.
    OwnHosts(FromWorker),
    Files(JobKey, FileResult),
    /// A signal has told the keeper to end.
    Signalled,
}

/// What the keeper's loop must do, in this order.
#[derive(Debug)]
pub enum KeeperAction {
    TellController(ClientId, KeeperEvent),
    TellFront(ClientId, ToFront),
    TellWatcher(ClientId, Vec<Measurement>),
    TellHosts(Via, ToWorker),
    /// Close the connection. No `KeeperInput::Left` follows.
    Dismiss(ClientId),
    /// Answer with `KeeperInput::Files` under this key.
    Files(Lane, JobKey, FileTask),
    RemoveScripts(JobId),
    /// A line for the pool's own log.
    Note(String),
}

/// What stays the same for a keeper's whole life.
#[derive(Debug)]
pub struct CoreConfig {
    /// Only its paths are used.
    pub folder: Folder,
    /// How long running jobs go on without a controller.
    pub linger: Duration,
    pub pool: PoolIdentity,
    pub host_timeout: Duration,
    pub own_name: String,
    /// Only for the controllers.
    pub awaits_nodes: bool,
    /// It must be random, since jobs' names and attach tokens are counted from it.
    pub first_key: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum ControllerLink {
    Connected(ClientId),
    AbsentSince(Instant),
}

/// All that the keeper knows.
#[derive(Debug)]
pub struct KeeperCore {
    config: CoreConfig,
    now: Instant,
    /// The time since 1970.
    wall_clock: Duration,
    /// How many more clients may connect.
    room: usize,
    hosts: HostTable,
    controller: ControllerLink,
    cluster: Cluster,
    description: Option<Description>,
    /// Each may be the reason why it cannot be read.
    loaded_jobs: HashMap<JobId, Result<LoadedJob, String>>,
    runs: HashMap<JobKey, ActiveRun>,
    /// Without the launches inside jobs.
    keys: HashMap<RunId, JobKey>,
    next_key: u64,
    /// The runs to which something has happened in this turn.
    touched: BTreeSet<JobKey>,
    /// The runs that wait for another to open the output files which they share.
    following: BTreeSet<JobKey>,
    /// The runs whose ranks may share names with other runs, or connect to them.
    meeting: BTreeSet<JobKey>,
    timers: BTreeSet<(Instant, JobKey)>,
    verdicts: BTreeMap<RunId, Verdict>,
    /// By run and number, each with its attempt. They are kept for a new controller until the run is settled.
    step_records: BTreeMap<(RunId, u32), (u32, StepRecord)>,
    /// The fronts that wait, by their attach tokens.
    queued: HashMap<u64, ClientId>,
    fronts: HashMap<ClientId, FrontStage>,
    stack_requests: HashMap<ClientId, StackRequest>,
    workers: BTreeSet<ClientId>,
    /// Those who only ask for measurements.
    watchers: BTreeSet<ClientId>,
    heartbeat: Heartbeat<ClientId>,
    /// The files of the ended runs that fill their disks.
    floods: Vec<NamedFiles>,
    /// The jobs are being ended, and no more start.
    is_stopping: bool,
    is_closed: bool,
    actions: Vec<KeeperAction>,
}

impl KeeperCore {
    pub fn new(config: CoreConfig, own_hosts: Vec<(HostId, Node)>, now: Instant) -> Result<Self, String> {
        let mut hosts = HostTable::default();
        hosts.add(None, own_hosts)?;
        Ok(Self {
            now,
            wall_clock: Duration::ZERO,
            room: 0,
            hosts,
            // The first controller has yet to connect, however short the linger is.
            controller: ControllerLink::AbsentSince(now + IDLE_LINGER),
            cluster: Cluster::default(),
            description: None,
            loaded_jobs: HashMap::new(),
            runs: HashMap::new(),
            keys: HashMap::new(),
            next_key: config.first_key,
            touched: BTreeSet::new(),
            following: BTreeSet::new(),
            meeting: BTreeSet::new(),
            timers: BTreeSet::new(),
            verdicts: BTreeMap::new(),
            step_records: BTreeMap::new(),
            queued: HashMap::new(),
            fronts: HashMap::new(),
            stack_requests: HashMap::new(),
            workers: BTreeSet::new(),
            watchers: BTreeSet::new(),
            heartbeat: Heartbeat::new(config.host_timeout, now),
            floods: Vec::new(),
            is_stopping: false,
            is_closed: false,
            actions: Vec::new(),
            config,
        })
    }

    /// Says when the next events happen, and how many more clients may connect.
    pub fn begin_turn(&mut self, now: Instant, wall_clock: Duration, room: usize) {
        self.now = now;
        self.wall_clock = wall_clock;
        self.room = room;
    }

    pub fn handle(&mut self, event: KeeperInput) {
        match event {
            KeeperInput::Said(client, message) => self.hear(client, message),
            KeeperInput::Left(client) if self.controller == ControllerLink::Connected(client) => {
                self.controller = ControllerLink::AbsentSince(self.now);
            }
            KeeperInput::Left(client) => {
                self.stack_requests.remove(&client);
                self.lose_front(client);
                self.watchers.remove(&client);
                self.lose_worker(client, "'muster pool join' has ended", self.heartbeat.unaware_for(client));
            }
            KeeperInput::OwnHosts(message) => self.hear_hosts(None, message),
            KeeperInput::Files(key, result) => self.take_file_result(key, result),
            KeeperInput::Signalled => self.stop(),
        }
    }

    fn hear(&mut self, client: ClientId, message: ToKeeper) {
        match message {
            ToKeeper::Controller(command) => self.obey(client, command),
            ToKeeper::Front(message) => self.hear_front(client, message),
            ToKeeper::Worker(message) => self.hear_worker(client, message),
            ToKeeper::Watch => {
                self.watchers.insert(client);
                self.touched.extend(self.runs.keys());
                let measurements = self.runs.values_mut().flat_map(ActiveRun::measure).collect();
                self.actions.push(KeeperAction::TellWatcher(client, measurements));
            }
            ToKeeper::Stacks(id) => self.ask_for_stacks(client, id),
            ToKeeper::Cancel(targets) => self.cancel(client, &targets),
            ToKeeper::Stop => self.stop(),
        }
    }

    /// Ends the turn, and gives all that has become due.
    pub fn advance(&mut self) -> Vec<KeeperAction> {
        self.check_workers();
        if self.room == 0 {
            // They must not lock out a launch or a controller, and come back by themselves.
            self.actions.extend(std::mem::take(&mut self.watchers).into_iter().map(KeeperAction::Dismiss));
        }
        if self.linger_ends().is_some_and(|at| at <= self.now) {
            let running = self.keys.len();
            let note = format!("no controller has come back, so the supervisor ends, with {running} running jobs");
            self.actions.push(KeeperAction::Note(note));
            self.stop();
        }
        self.advance_runs();
        self.release_workers();
        let has_controller = matches!(self.controller, ControllerLink::Connected(_));
        self.is_closed |= self.is_stopping && self.runs.is_empty() && !has_controller;
        if self.is_closed {
            self.actions
                .extend(self.workers.iter().map(|&worker| KeeperAction::TellHosts(Some(worker), ToWorker::Close)));
        }
        std::mem::take(&mut self.actions)
    }

    /// When a turn is due even if nothing happens.
    pub fn deadline(&self) -> Option<Instant> {
        let timer = self.timers.first().map(|&(at, _)| at);
        let beat = (!self.workers.is_empty()).then(|| self.heartbeat.deadline());
        [timer, beat, self.linger_ends()].into_iter().flatten().min()
    }

    /// The agents must be ended, and then the keeper.
    pub fn is_closed(&self) -> bool {
        self.is_closed
    }

    fn linger_ends(&self) -> Option<Instant> {
        let ControllerLink::AbsentSince(since) = self.controller else { return None };
        let has_nothing =
            self.runs.is_empty() && self.verdicts.is_empty() && self.queued.is_empty() && self.workers.is_empty();
        let linger = if has_nothing { self.config.linger.min(IDLE_LINGER) } else { self.config.linger };
        since.checked_add(linger).filter(|_| !self.is_stopping)
    }

    /// A number that this keeper has not used, and no other will.
    fn fresh_number(&mut self) -> u64 {
        self.next_key += 1;
        self.next_key
    }

    fn tell_controller(&mut self, event: KeeperEvent) {
        if let ControllerLink::Connected(controller) = self.controller {
            self.actions.push(KeeperAction::TellController(controller, event));
        }
    }

    fn tell_front(&mut self, front: ClientId, message: ToFront) {
        self.actions.push(KeeperAction::TellFront(front, message));
    }
}
