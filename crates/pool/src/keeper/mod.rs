//! The keeper: holds the agents and drives the running jobs, whether a controller is there or not.
//!
//! It decides nothing. It forks this host's shepherds, so it has one thread.

mod account;
mod callers;
mod commands;
mod disk;
mod ending;
mod hosts;
mod loaded_job;
mod log;
mod outputs;
pub mod protocol;
mod run;

use crate::folder::Folder;
use crate::journal::format::Cause;
use crate::note;
use crate::protocol::{Description, KeeperEvent, Next, PoolConfig, ToFront, ToKeeper, ToWorker, Verdict};
use crate::signals::Signals;
use crate::worker;
use hosts::{Hosts, Route};
use loaded_job::LoadedJob;
use muster_fabric::{Engine, Event};
use muster_io::{Address, ClientEvent, ClientId, Interest, Listener};
use muster_message::{JobKey, Report};
use muster_model::resources::{Cluster, JobId, RunId};
use muster_model::{NodeId, printable};
use muster_node::sys::signals;
use run::{KeeperAction, Run};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::{Duration, Instant};

const FABRIC: u64 = 0;
const SIGNALS: u64 = 1;

/// With no controller and nothing to keep, the keeper waits this long at most.
const IDLE_LINGER: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub struct Keeper {
    folder: Folder,
    listener: Listener,
    signals: Signals,
    hosts: Hosts,
    linger: Duration,
    /// Or since when there has been none.
    controller: Result<ClientId, Instant>,
    cluster: Cluster,
    description: Option<Description>,
    loaded_jobs: HashMap<JobId, Result<LoadedJob, String>>,
    runs: HashMap<JobKey, Run>,
    /// Without the launches inside jobs.
    keys: HashMap<RunId, JobKey>,
    /// Starts at random, since jobs' names are made of it.
    next_key: u64,
    /// The runs to which something has happened in this turn.
    touched: BTreeSet<JobKey>,
    timers: BTreeSet<(Instant, JobKey)>,
    verdicts: BTreeMap<RunId, Verdict>,
    /// The fronts that wait, by their attach tokens.
    queued: HashMap<u64, ClientId>,
    fronts: HashMap<ClientId, callers::Front>,
    workers: BTreeSet<ClientId>,
    heartbeat: muster_io::Heartbeat<ClientId>,
    /// The runs that wait for another to open the output files which they share.
    following: BTreeSet<JobKey>,
    longest_log: log::Longest,
    /// The files of the ended runs that fill their disks.
    floods: Vec<disk::NamedFiles>,
    /// The jobs are being ended, and no more start.
    is_stopping: bool,
    is_closing: bool,
}

impl Keeper {
    pub fn start(folder: Folder, pool_config: PoolConfig, engine: Engine) -> Result<Self, String> {
        signals::block(&[signals::SIGXFSZ]);
        let (fabric, nodes) = worker::reach(&pool_config.wanted, pool_config.settings, engine)?;
        let mut hosts = Hosts::new(fabric);
        hosts.add(None, nodes)?;
        let failed = |error| folder.problem("write to", error);
        let signals = Signals::catch().map_err(failed)?;
        let listener = Listener::open(&folder.state(), "keeper", &pool_config.addresses).map_err(failed)?;
        listener.poller.add(&hosts.fabric, FABRIC, Interest::IN).map_err(failed)?;
        listener.poller.add(&signals, SIGNALS, Interest::IN).map_err(failed)?;
        let (cluster, loaded_jobs, runs, keys, touched, timers, verdicts, queued, fronts, workers) = Default::default();
        Ok(Self {
            heartbeat: muster_io::Heartbeat::new(hosts.fabric.settings().host_timeout, Instant::now()),
            folder,
            listener,
            signals,
            hosts,
            linger: pool_config.linger,
            controller: Err(Instant::now() + IDLE_LINGER),
            cluster,
            description: None,
            loaded_jobs,
            runs,
            keys,
            next_key: muster_node::random() >> 1,
            touched,
            timers,
            verdicts,
            queued,
            fronts,
            workers,
            following: BTreeSet::new(),
            longest_log: Default::default(),
            floods: Vec::new(),
            is_stopping: false,
            is_closing: false,
        })
    }

    pub fn address(&self) -> &Address {
        &self.listener.address
    }

    /// Serves until it is told to close, or has been without a controller for too long.
    pub fn serve(mut self) {
        while !self.is_closing {
            let deadline = self.deadline();
            let (tokens, client_events) = self.listener.wait::<ToKeeper>(deadline);
            let now = Instant::now();
            // This comes first, since ranks that have had the same signal may have ended of it.
            if tokens.contains(&SIGNALS) && self.signals.is_told_to_end() {
                self.stop();
            }
            client_events.into_iter().for_each(|client_event| self.hear(client_event, now));
            if tokens.contains(&FABRIC) || self.hosts.fabric.deadline().is_some_and(|due| due <= now) {
                self.poll_fabric(now);
            }
            self.check_workers(now);
            if self.patience_ends().is_some_and(|at| at <= now) {
                note(format!("no controller has come back, so the keeper ends, with {} running jobs", self.keys.len()));
                self.stop();
            }
            self.advance(now);
            self.release_workers(now);
            self.listener.flush();
            self.hosts.fabric.flush();
            self.is_closing |= self.is_stopping && self.runs.is_empty() && self.controller.is_err();
        }
        self.workers.iter().for_each(|&worker| self.listener.send(worker, &ToWorker::Close));
        self.listener.flush();
        self.hosts.fabric.close();
    }

    fn patience_ends(&self) -> Option<Instant> {
        let has_nothing =
            self.runs.is_empty() && self.verdicts.is_empty() && self.queued.is_empty() && self.workers.is_empty();
        Some(
            self.controller.err().filter(|_| !self.is_stopping)?
                + if has_nothing { self.linger.min(IDLE_LINGER) } else { self.linger },
        )
    }

    fn deadline(&self) -> Option<Instant> {
        let own = [self.hosts.fabric.deadline(), self.timers.first().map(|&(at, _)| at), self.patience_ends()];
        own.into_iter().flatten().chain(self.workers.first().map(|_| self.heartbeat.deadline())).min()
    }

    fn hear(&mut self, client_event: ClientEvent<ToKeeper>, now: Instant) {
        match client_event {
            ClientEvent::Said(caller, ToKeeper::Controller(command)) => self.obey(caller, command, now),
            ClientEvent::Said(caller, ToKeeper::Front(message)) => self.hear_front(caller, message, now),
            ClientEvent::Said(caller, ToKeeper::Worker(message)) => self.hear_worker(caller, message, now),
            ClientEvent::Said(caller, ToKeeper::Watch) => {
                self.touched.extend(self.runs.keys());
                self.listener.send(caller, &self.runs.values_mut().flat_map(Run::measure).collect::<Vec<_>>());
            }
            ClientEvent::Said(caller, ToKeeper::Stacks(id)) => self.ask_for_stacks(caller, id),
            ClientEvent::Said(caller, ToKeeper::Cancel(targets)) => self.cancel(caller, &targets),
            ClientEvent::Said(_, ToKeeper::Stop) => self.stop(),
            ClientEvent::Left(caller) if self.controller == Ok(caller) => self.controller = Err(now),
            ClientEvent::Left(caller) => {
                self.lose_front(caller);
                self.lose_worker(caller, "'muster pool join' has ended", now);
            }
        }
    }

    fn tell_controller(&mut self, keeper_events: &KeeperEvent) {
        self.controller.into_iter().for_each(|controller| self.listener.send(controller, keeper_events));
    }

    fn poll_fabric(&mut self, now: Instant) {
        for event in self.hosts.fabric.poll(now) {
            match event {
                Event::Report(key, node, report) => self.report(key, node, report, now),
                Event::Lost(host, reason) => {
                    self.lose_hosts(|route| route == Route { worker: None, host }, &reason, now)
                }
                Event::Terminated(_) => self.let_leave(None),
                Event::Ready(..) => {}
            }
        }
    }

    fn touch(&mut self, key: JobKey) -> Option<&mut Run> {
        self.touched.insert(key);
        self.runs.get_mut(&key)
    }

    fn report(&mut self, key: JobKey, node: NodeId, report: Report, now: Instant) {
        let route = self.runs.get(&key).and_then(|run| run.routes.get(node.index()));
        if let (Report::Terminated, Some(route)) = (&report, route) {
            self.let_leave(route.worker);
        }
        if let Some(run) = self.touch(key) {
            run.hear(node, report, now);
        }
    }

    fn lose_hosts(&mut self, is_cut: impl Fn(Route) -> bool, reason: &str, now: Instant) {
        for name in self.hosts.lose(is_cut, reason) {
            for (&key, run) in self.runs.iter_mut().filter(|(_, run)| run.has_node(&name)) {
                run.halt(Cause::NodeLost, format!("lost {}: {reason}", printable(&name)));
                let gone = run.open_nodes(|host| host == name);
                gone.into_iter().for_each(|node| run.hear(node, Report::Lost(reason.into()), now));
                self.touched.insert(key);
            }
            self.tell_controller(&KeeperEvent::Lost { node: name, reason: reason.into() });
        }
    }

    fn add(&mut self, run: Run) -> JobKey {
        let key = JobKey(self.next_key);
        self.next_key += 1;
        match run.parent {
            None => _ = self.keys.insert(run.id, key),
            Some(parent) => self.runs.get_mut(&parent).into_iter().for_each(|parent| parent.steps.push(key)),
        }
        self.runs.insert(key, run);
        self.touched.insert(key);
        key
    }

    /// Tells the fabrics which hosts the run's nodes are. They must be among those of its grant.
    fn place(&mut self, key: JobKey, names: impl Iterator<Item = String>) {
        let Some(run) = self.runs.get_mut(&key) else { return };
        run.place(names.map(|name| (self.hosts.find(&name).1, name)).map(|(route, name)| (name, route)));
        self.hosts.open(key, &run.routes, &mut self.listener);
    }

    /// Does what has become due for the runs.
    fn advance(&mut self, now: Instant) {
        self.touched.extend(self.timers.iter().take_while(|(at, _)| *at <= now).map(|&(_, key)| key));
        self.touched.append(&mut self.following);
        // A run's key is higher than the keys of those that it follows, so it sees what has just become of them.
        while let Some(key) = self.touched.pop_first() {
            let is_opening = |other: &JobKey| self.runs.get(other).is_some_and(Run::is_opening_files);
            if self.runs.get(&key).is_some_and(|run| run.follows.iter().any(is_opening)) {
                self.following.insert(key);
                continue;
            }
            let Some(run) = self.runs.get_mut(&key) else { continue };
            for action in run.actions(now) {
                match action {
                    KeeperAction::Order(to, order) => self.hosts.send(key, &run.routes, to, order, &mut self.listener),
                    KeeperAction::Tell(front, message) => self.listener.send(front, &message),
                }
            }
            run.timer.take().into_iter().for_each(|at| _ = self.timers.remove(&(at, key)));
            // No report will come from a host that was lost before the run's shepherd there was asked for.
            let gone = run.open_nodes(|host| self.hosts.find(host).0.lost.is_some());
            if !gone.is_empty() {
                gone.into_iter()
                    .for_each(|node| self.report(key, node, Report::Lost("it is out of reach".into()), now));
            } else if !run.is_over(now) {
                run.timer = run.deadline().inspect(|&at| _ = self.timers.insert((at, key)));
            } else if run.steps.is_empty() {
                if !self.waits_for_room(key, now) {
                    self.finish(key);
                }
            } else {
                for step in run.steps.clone() {
                    self.touch(step)
                        .into_iter()
                        .for_each(|step| step.halt(Cause::Cancelled, "the job around it has ended".into()));
                }
            }
        }
    }

    /// A run that could not write its files because another's fill the disk keeps its cores until there is room, so
    /// that the jobs behind it do not fail in the same way. It then runs again.
    fn waits_for_room(&mut self, key: JobKey, now: Instant) -> bool {
        let run = &self.runs[&key];
        if !run.may_lack_room() {
            return false;
        }
        self.floods.retain(disk::NamedFiles::are_flood);
        let others = self.runs.iter().filter(|(other, _)| **other != key).map(|(_, run)| &run.files);
        if !run.files.are_crowded_out(others.chain(&self.floods)) {
            if run.files.are_flood() && !self.floods.contains(&run.files) {
                self.floods.push(run.files.clone());
            }
            return false;
        }
        let run = self.runs.get_mut(&key).expect("it was just seen");
        if !std::mem::replace(&mut run.was_crowded_out, true) {
            note(format!("job {} runs again when there is room for its output, which another job has taken", run.id));
        }
        self.timers.insert((*run.timer.insert(now + run::ROOM_RETRY), key));
        true
    }

    fn finish(&mut self, key: JobKey) {
        let Some(mut run) = self.runs.remove(&key) else { return };
        self.hosts.forget(key, &run.routes, &mut self.listener);
        run.front().into_iter().for_each(|front| self.listener.send(front, &ToFront::Released));
        if let Some(parent) = run.parent {
            self.touch(parent).into_iter().for_each(|parent| parent.steps.retain(|&step| step != key));
        } else if self.keys.get(&run.id) == Some(&key) {
            self.keys.remove(&run.id);
            let next = if run.was_crowded_out && run.may_lack_room() { Next::Requeue } else { Next::AsItEnded };
            self.deliver(Verdict { run: run.id, attempt: run.attempt, ending: run.ending(), next });
        }
    }

    fn deliver(&mut self, verdict: Verdict) {
        self.tell_controller(&KeeperEvent::Ended(verdict.clone()));
        self.verdicts.insert(verdict.run, verdict);
    }
}
