//! One job on the pool's agents. The keeper drives it, or relays for a front that does.

use super::account::Account;
use super::disk::NamedFiles;
use super::hosts::Route;
use super::log::Log;
use crate::grant::Grant;
use crate::journal::format::{Cause, Ending};
use crate::protocol::{Measurement, ToFront};
use muster_io::ClientId;
use muster_job::{Action, Job};
use muster_message::{JobKey, Order, Origin, RangeSet, Report};
use muster_model::resources::RunId;
use muster_model::{Grace, NodeId, printable, signal, status};
use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// How often output that waits for room on the disk is tried again.
pub const ROOM_RETRY: Duration = Duration::from_millis(500);
/// A batch system ends an allocation by signalling all its processes, and ranks may die before their agent does. A
/// failure that looks like this is held back this long, to see whether its node goes too.
const DOUBT: Duration = Duration::from_secs(1);
/// Enough credit for what the pipes of a node's ranks still hold.
const LAST_OUTPUT: u32 = 64 << 20;

#[derive(Debug)]
pub enum Driver {
    Keeper {
        job: Box<Job>,
        log: Log,
        account: Account,
    },
    /// `front` is `None` once it has left. `conclusion` is the status and the message that it has given.
    Front {
        front: Option<ClientId>,
        conclusion: Option<(u8, String)>,
    },
}

#[derive(Clone, Debug, Default)]
struct Place {
    host: String,
    ranks: u32,
    /// Output that has not been made up for with credit.
    owed: u32,
    measured: Option<Measurement>,
}

/// What the keeper must do for a run, in this order.
#[derive(Debug)]
pub enum KeeperAction {
    Order(RangeSet, Order),
    Tell(ClientId, ToFront),
}

#[derive(Debug)]
pub struct Run {
    pub id: RunId,
    pub attempt: u32,
    pub grant: Grant,
    /// For a launch inside a job: that job.
    pub parent: Option<JobKey>,
    /// The launches inside it.
    pub steps: Vec<JobKey>,
    /// By `NodeId`, as `places` is.
    pub routes: Vec<Route>,
    /// The deadline under which the keeper has filed it.
    pub timer: Option<Instant>,
    /// It ends itself at its time limit, once it has collected its stacks.
    pub keeps_own_time: bool,
    /// When its time limit passes, unless it is suspended before.
    pub time_is_up: Option<Instant>,
    /// It does nothing until these runs have opened their output files.
    pub follows: Vec<JobKey>,
    pub files: NamedFiles,
    /// It has failed because another job had filled the disk of its files.
    pub was_crowded_out: bool,
    driver: Driver,
    /// The job's own, once its setup has passed through.
    grace: Grace,
    /// Its shepherds have been told to stop it.
    is_stopped: bool,
    /// Some node waits for the filters of its ranks' output.
    is_filtering: bool,
    /// When the log is tried again, while the disk has no room for it.
    log_retry: Option<Instant>,
    /// Those who wait for its stacks, in the order of their asking.
    askers: VecDeque<ClientId>,
    places: Vec<Place>,
    /// The nodes that have a shepherd which is not done.
    open: RangeSet,
    suspended_since: Option<Instant>,
    /// Why the pool has ended it, if it was not ending by itself.
    halted: Option<(Cause, String)>,
    doubted_until: Option<Instant>,
    actions: Vec<KeeperAction>,
}

pub fn status_of(cause: Cause) -> u8 {
    match cause {
        Cause::TimedOut => status::TIME_LIMIT,
        Cause::NodeLost | Cause::AgentLost | Cause::Failed => status::INTERNAL,
        Cause::OutOfMemory => 128 + signal::KILL as u8,
        Cause::NotImmediate | Cause::DependencyFailed | Cause::ReservationOver => status::REFUSED,
        _ => 128 + signal::TERM as u8,
    }
}

impl Run {
    pub fn new(id: RunId, attempt: u32, grant: Grant, driver: Driver) -> Self {
        let (steps, routes, places, open, actions) = Default::default();
        let (parent, timer, halted, doubted_until) = Default::default();
        Self {
            id,
            attempt,
            grant,
            parent,
            steps,
            routes,
            timer,
            keeps_own_time: false,
            driver,
            askers: VecDeque::new(),
            places,
            open,
            suspended_since: None,
            time_is_up: None,
            follows: Vec::new(),
            files: NamedFiles::default(),
            was_crowded_out: false,
            grace: Grace::default(),
            is_stopped: false,
            is_filtering: false,
            log_retry: None,
            halted,
            doubted_until,
            actions,
        }
    }

    /// Says which hosts the job's nodes are, and how each is reached.
    pub fn place(&mut self, hosts: impl Iterator<Item = (String, Route)>) {
        (self.places, self.routes) = hosts.map(|(host, route)| (Place { host, ..Place::default() }, route)).unzip();
    }

    pub fn has_node(&self, name: &str) -> bool {
        self.grant.nodes().iter().any(|node| node.name == name)
    }

    pub fn busy_hosts(&self) -> impl Iterator<Item = &String> {
        self.places.iter().filter(|place| place.ranks > 0).map(|place| &place.host)
    }

    /// The job's open nodes on the hosts that fit.
    pub fn open_nodes(&self, fits: impl Fn(&str) -> bool) -> Vec<NodeId> {
        self.open.iter().map(NodeId).filter(|node| fits(&self.places[node.index()].host)).collect()
    }

    /// Passes on an order of the job's driver. A new shepherd also hears what the pool has imposed on the job.
    pub fn order(&mut self, to: RangeSet, order: Order) {
        let (is_setup, to) = (matches!(order, Order::Setup(_)), to.intersection(&(0..self.places.len() as u32).into()));
        match &order {
            Order::Setup(setup) => {
                self.grace = setup.settings.grace;
                self.open.insert_all(&to);
            }
            // The pool and a front may both end the job, and the ranks must get one signal.
            Order::Stop { signal, .. } if self.is_stopped && *signal != signal::KILL => return,
            Order::Stop { .. } => self.is_stopped = true,
            Order::Prepare(share) => {
                to.iter().for_each(|node| self.places[node as usize].ranks += share.rank_bindings.len() as u32)
            }
            Order::Resume if self.is_suspended() => return,
            _ => {}
        }
        self.actions.push(KeeperAction::Order(to.clone(), order));
        if is_setup {
            self.limit_memory(&to);
            self.actions.extend(self.is_suspended().then_some(KeeperAction::Order(to, Order::Suspend)));
        }
    }

    fn limit_memory(&mut self, nodes: &RangeSet) {
        for (host, _, megabytes) in self.grant.amounts().filter(|&(_, _, megabytes)| megabytes > 0) {
            let there = nodes.iter().filter(|&node| self.places[node as usize].host == host);
            self.actions.push(KeeperAction::Order(there.collect(), Order::LimitMemory(megabytes << 20)));
        }
    }

    /// Gives the last measurements, and asks for new ones.
    pub fn measure(&mut self) -> Vec<Measurement> {
        self.broadcast(Order::Measure);
        self.places.iter().filter_map(|place| place.measured.clone()).collect()
    }

    pub fn ask_for_stacks(&mut self, asker: ClientId) -> Result<(), &'static str> {
        let Driver::Keeper { job, .. } = &mut self.driver else {
            return Err("has a launch command of its own, which 'muster ps' lists where it was typed");
        };
        job.inspect(0, true);
        self.askers.push_back(asker);
        Ok(())
    }

    fn broadcast(&mut self, order: Order) {
        self.actions.push(KeeperAction::Order(self.open.clone(), order));
    }

    pub fn reallocate(&mut self, grant: Grant) {
        self.grant = grant;
        self.limit_memory(&self.open.clone());
        let taken = self.busy_hosts().find(|host| !self.has_node(host)).map(printable);
        taken
            .into_iter()
            .for_each(|host| self.halt(Cause::Cancelled, format!("it had ranks on {host}, which it has given up")));
    }

    pub fn hear(&mut self, node: NodeId, report: Report, now: Instant) {
        let Some(place) = self.places.get_mut(node.index()).filter(|_| self.open.contains(node.0)) else { return };
        match &report {
            Report::Filtering => self.is_filtering = true,
            Report::Ended(_) => place.ranks = place.ranks.saturating_sub(1),
            Report::Output(chunk) => place.owed = place.owed.saturating_add(chunk.bytes.len() as u32),
            Report::Done | Report::Lost(_) => {
                (place.ranks, self.open) = (0, self.open.difference(&RangeSet::one(node.0)))
            }
            Report::Measured(view) => {
                return place.measured =
                    Some(Measurement { run: self.id, at: crate::wall_clock(), view: view.clone() });
            }
            Report::OutOfMemory(problem) => {
                let problem = format!("out of memory on {}: {problem}", printable(&place.host));
                return self.halt(Cause::OutOfMemory, problem);
            }
            _ => {}
        }
        match (&mut self.driver, report) {
            (Driver::Keeper { job, log, .. }, Report::Output(chunk)) => {
                if let Err(problem) = log.write(&chunk.bytes) {
                    job.fail(muster_job::Cause::internal(problem));
                }
                let is_worth_sending = place.owed >= job.setup().credit / 4;
                if is_worth_sending && !log.is_waiting() {
                    let credit = Order::Credit(std::mem::take(&mut place.owed));
                    self.actions.push(KeeperAction::Order(RangeSet::one(node.0), credit));
                }
            }
            (Driver::Keeper { job, .. }, report) => job.hear(node, report, now),
            (Driver::Front { front, .. }, report) => {
                self.actions.extend(front.map(|front| KeeperAction::Tell(front, ToFront::Report(node, report))));
            }
        }
    }

    pub fn suspend(&mut self, is_suspended: bool, now: Instant) {
        if is_suspended == self.is_suspended() {
            return;
        }
        if let Some(since) = std::mem::replace(&mut self.suspended_since, is_suspended.then_some(now)) {
            self.time_is_up = self.time_is_up.and_then(|at| at.checked_add(now - since));
        }
        if self.halted.is_none() {
            match &mut self.driver {
                Driver::Keeper { job, .. } if is_suspended => job.suspend(now),
                Driver::Keeper { job, .. } => job.resume(now),
                Driver::Front { .. } => self.broadcast(if is_suspended { Order::Suspend } else { Order::Resume }),
            }
        }
    }

    pub fn is_suspended(&self) -> bool {
        self.suspended_since.is_some()
    }

    /// Whether a shepherd of its may still empty an output file.
    pub fn is_opening_files(&self) -> bool {
        matches!(&self.driver, Driver::Keeper { job, .. } if !job.has_started() && !job.is_over())
    }

    /// Ends the job, unless it is ending by itself.
    pub fn halt(&mut self, cause: Cause, message: String) {
        let explains_failure = matches!(cause, Cause::NodeLost | Cause::PoolStopped) && self.may_be_evicted();
        let is_ending = match &self.driver {
            _ if self.was_crowded_out => false,
            Driver::Keeper { log, .. } if log.is_waiting() && cause != Cause::TimedOut => false,
            Driver::Keeper { job, .. } => job.is_stopping() || job.is_over(),
            Driver::Front { conclusion, .. } => conclusion.is_some(),
        };
        let origin = match cause {
            // Whatever stops the pool may have signalled the ranks too.
            Cause::PoolStopped => Origin::Relayed,
            Cause::NodeLost | Cause::AgentLost | Cause::OutOfMemory | Cause::Failed => Origin::Failure,
            _ => Origin::Request,
        };
        if explains_failure || !is_ending {
            self.stop(cause, message, origin);
        }
    }

    /// Ends the job because its nodes are taken away. Its ranks may have been signalled, so how they end from now on
    /// says nothing about their work.
    pub fn evict(&mut self, cause: Cause, message: String) {
        let has_ranks = self.places.iter().any(|place| place.ranks > 0);
        if has_ranks || self.is_filtering || self.is_opening_files() {
            self.stop(cause, message, Origin::Relayed);
        } else {
            self.halt(cause, message);
        }
    }

    fn stop(&mut self, cause: Cause, message: String, origin: Origin) {
        if self.halted.is_some() {
            return;
        }
        let status = status_of(cause);
        self.halted = Some((cause, message.clone()));
        let grace = if origin == Origin::Failure { Grace::fixed(self.grace.short) } else { self.grace };
        // A driver's own order to stop is dropped after this one. A job that has no shepherd yet needs that order.
        if !self.open.is_empty() {
            self.order(self.open.clone(), Order::Stop { signal: signal::TERM, origin, grace });
        }
        match &mut self.driver {
            Driver::Keeper { job, .. } if job.is_stopping() || job.is_over() => {}
            Driver::Keeper { job, .. } => job.fail(muster_job::Cause::Other { status, message }),
            Driver::Front { front, .. } => {
                self.actions.extend(front.map(|front| KeeperAction::Tell(front, ToFront::Halt(status, message))));
                // The front may be stopped, or stuck behind the reader of its output.
                self.broadcast(Order::Finish);
                self.broadcast(Order::Credit(LAST_OUTPUT));
            }
        }
    }

    /// Whether it has failed, and has output files that it may not have been able to write.
    pub fn may_lack_room(&self) -> bool {
        let Driver::Keeper { job, .. } = &self.driver else { return false };
        let has_failed = !matches!(job.verdict().causes.first(), None | Some(muster_job::Cause::TimeLimit(_)));
        has_failed && self.halted.is_none() && !self.files.0.is_empty()
    }

    /// Whether it has failed as a job does whose allocation ends.
    fn may_be_evicted(&self) -> bool {
        let Driver::Keeper { job, .. } = &self.driver else { return false };
        // SIGTERM for a rank or a shepherd may be on its way to the keeper too, on any machine.
        let had_sigterm = job.verdict().status() == status_of(Cause::Cancelled)
            || matches!(job.verdict().causes.first(), Some(muster_job::Cause::Halted { .. }));
        let was_killed = [status_of(Cause::OutOfMemory), status::INTERNAL].contains(&job.verdict().status());
        let is_lent = || {
            self.grant.nodes().iter().any(|node| node.is_lent) || self.routes.iter().any(|route| route.worker.is_some())
        };
        self.halted.is_none() && (had_sigterm || (was_killed && is_lent()))
    }

    pub fn conclude(&mut self, status: u8, message: String) {
        if let Driver::Front { conclusion, .. } = &mut self.driver {
            *conclusion = Some((status, message));
        }
    }

    pub fn lose_front(&mut self) {
        self.halt(Cause::Cancelled, "its launch command has ended".into());
        if let Driver::Front { front, .. } = &mut self.driver {
            *front = None;
            self.broadcast(Order::Credit(u32::MAX));
        }
    }

    pub fn front(&self) -> Option<ClientId> {
        if let Driver::Front { front, .. } = self.driver { front } else { None }
    }

    pub fn deadline(&self) -> Option<Instant> {
        let Driver::Keeper { job, .. } = &self.driver else { return None };
        self.log_retry.or(self.doubted_until).into_iter().chain(job.deadline()).min()
    }

    /// The ranks get no credit while their output waits for room. A job that is being ended cannot wait.
    fn check_log(&mut self, now: Instant) {
        let Driver::Keeper { job, log, .. } = &mut self.driver else { return };
        if !log.is_waiting() {
            return;
        } else if self.log_retry.is_none() && self.halted.is_none() {
            crate::note(format!("job {} waits until there is room for its log", self.id));
        }
        if self.halted.is_some() || self.log_retry.take_if(|at| *at <= now).is_some() {
            if let Err(problem) = log.try_again() {
                job.fail(muster_job::Cause::internal(problem));
            }
            if self.halted.is_some() {
                log.drop_waiting();
            }
        }
        if log.is_waiting() {
            self.log_retry.get_or_insert(now + ROOM_RETRY);
            return;
        }
        self.log_retry = None;
        for node in self.open.iter() {
            let credit = Order::Credit(std::mem::take(&mut self.places[node as usize].owed));
            self.actions.push(KeeperAction::Order(RangeSet::one(node), credit));
        }
    }

    /// All that has become due.
    pub fn actions(&mut self, now: Instant) -> Vec<KeeperAction> {
        self.check_log(now);
        let mut orders = Vec::new();
        if let Driver::Keeper { job, log, .. } = &mut self.driver {
            job.tick(now);
            for (_, views) in job.inspected() {
                let lines = job.describe_stacks(&views);
                self.actions
                    .extend(self.askers.pop_front().map(|asker| KeeperAction::Tell(asker, ToFront::Stacks(lines))));
            }
            for action in job.actions() {
                match action {
                    Action::Send(to, order) => orders.push((to, order)),
                    Action::Say(line) => log.say(&line),
                }
            }
        }
        orders.into_iter().for_each(|(to, order)| self.order(to, order));
        std::mem::take(&mut self.actions)
    }

    /// None of its own processes is left, and how it went is known.
    pub fn is_over(&mut self, now: Instant) -> bool {
        if self.log_retry.is_some() {
            return false;
        } else if self.open.is_empty() && self.may_be_evicted() {
            return now >= *self.doubted_until.get_or_insert(now + DOUBT);
        }
        let awaits_front = matches!(self.driver, Driver::Front { conclusion: None, .. }) && self.halted.is_none();
        self.open.is_empty() && !awaits_front
    }

    pub fn ending(&mut self) -> Ending {
        let (status, message, is_timed_out) = match &mut self.driver {
            Driver::Front { conclusion, .. } => {
                let (status, message) = conclusion.take().unwrap_or_default();
                (status, message, false)
            }
            Driver::Keeper { job, log, account } => {
                account.close(job, log);
                let (verdict, lines) = (job.verdict(), job.verdict().lines());
                // A log that exists should be whole, but a job that has said nothing needs none.
                lines.iter().take(if log.is_begun() { usize::MAX } else { 0 }).for_each(|line| log.say(line));
                let is_timed_out = matches!(verdict.causes.first(), Some(muster_job::Cause::TimeLimit(_)));
                (verdict.status(), lines.into_iter().next().unwrap_or_default(), is_timed_out)
            }
        };
        let (cause, status, message) = match self.halted.take() {
            Some((cause, message)) => (cause, status_of(cause), message),
            None if is_timed_out => (Cause::TimedOut, status, message),
            None => (if status == status::SUCCESS { Cause::Completed } else { Cause::Failed }, status, message),
        };
        Ending { at: crate::micros(crate::wall_clock()), cause, status: Some(status), message: message.into() }
    }
}
