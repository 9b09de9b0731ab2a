//! One job, or one launch inside a job, on the pool's agents. The keeper drives it, or relays for a front that does.
//!
//! Either way every order passes through [`ActiveRun::order`] and every report through [`ActiveRun::hear`]. So the run
//! knows its shepherds, ranks and usage by itself, and can suspend or end them when its front is stopped or gone.

mod ending;
mod inspections;
mod log;
mod missing;
mod submitted;
mod trouble;
mod usage;

pub use ending::status_of;

use super::files::{FileResult, FileTask, NamedFiles, SharedFiles};
use super::hosts::HostRoute;
use super::loaded_job::{Preparation, PreparedLaunch, StartFailure};
use super::protocol::{Measurement, ToFront};
use crate::journal::format::EndCause;
use ending::{Halt, TimeLimit};
use inspections::{InspectionQueue, InspectionTurn, Inspector};
use muster_io::ClientId;
use muster_message::{Ending, JobKey, MeetingCall, MeetingNews, NodeView, Order, Origin, RangeSet, Report};
use muster_model::resources::RunId;
use muster_model::{Grace, NodeId, SignalTarget, printable, signal};
use muster_plan::{Grant, steps::Steps};
use std::path::PathBuf;
use std::time::{Duration, Instant};
use submitted::SubmittedJob;
use trouble::Trouble;
use usage::Meter;

/// What the keeper must do for a run, in this order.
#[derive(Debug)]
pub enum RunAction {
    Order(RangeSet, Order),
    Tell(ClientId, ToFront),
    /// The answer to [`ActiveRun::ask_for_stacks`].
    Stacks(ClientId, Vec<String>),
    /// For the job and the launches inside it.
    Signal(i32, SignalTarget),
    Meet(MeetingCall),
    Files(FileTask),
    /// Find out whether another job has filled the disk of these files.
    CheckRoom(NamedFiles),
    /// What the pool's log should say about the job.
    Note(&'static str),
}

/// Who drives the run, if anybody does yet.
#[derive(Debug)]
enum RunStage {
    /// Another thread looks at its files.
    Preparing,
    Prepared(Box<PreparedLaunch>),
    Refused(StartFailure),
    Submitted(Box<SubmittedJob>),
    Relayed {
        /// `None` once it has left.
        front: Option<ClientId>,
        conclusion: Option<Conclusion>,
    },
}

/// How a job has ended, in its driver's words.
#[derive(Clone, Debug, Default)]
struct Conclusion {
    status: u8,
    message: String,
}

#[derive(Clone, Debug)]
struct RunNode {
    host: String,
    /// Those that have not ended.
    ranks: u32,
    measured: Option<Measurement>,
}

/// A run from its start to its verdict.
#[derive(Debug)]
pub struct ActiveRun {
    pub id: RunId,
    pub attempt: u32,
    pub grant: Grant,
    /// For a launch inside a job: that job.
    pub parent: Option<JobKey>,
    /// The launches inside it.
    pub steps: Vec<JobKey>,
    /// Which of those hold what of its grant, and which wait.
    pub step_queue: Steps<JobKey>,
    /// For a launch inside a job: its number, if it is a step of its own and has started.
    pub step_number: Option<u32>,
    /// By `NodeId`, as `nodes` is.
    pub routes: Vec<HostRoute>,
    /// The deadline under which the keeper has filed it.
    pub timer: Option<Instant>,
    /// Its driver shows the stacks before the time limit ends it.
    pub wants_stacks: bool,
    /// That of its front, if that may wait again for other nodes.
    pub attach_token: Option<u64>,
    /// Set for a batch job: who gets the warning ahead of its time limit.
    pub batch_warning: Option<SignalTarget>,
    stage: RunStage,
    trouble: Trouble,
    /// The files of its array that it is the first to use, and so empties.
    first_used: SharedFiles,
    nodes: Vec<RunNode>,
    /// The nodes that have a shepherd which is not done.
    open: RangeSet,
    /// The job's own, once its setup has passed through.
    grace: Grace,
    /// Its shepherds have been told to stop it.
    is_stopped: bool,
    /// Some node waits for the filters of its ranks' output.
    is_filtering: bool,
    /// Its grant has changed, so it may have been planned for nodes that it no longer has.
    is_reallocated: bool,
    time_limit: TimeLimit,
    suspended_since: Option<Instant>,
    /// Why the pool has ended it, if it was not ending by itself.
    halted: Option<Halt>,
    /// A halt that has come while it was ending by itself. It takes effect if the run's files hold up that end.
    deferred_halt: Option<Halt>,
    /// Its time limit has found no launch inside it, so its own ranks tell whether any work was cut short.
    was_plain_at_limit: bool,
    /// While its failure may yet turn out to be the end of an allocation.
    doubted_until: Option<Instant>,
    has_been_doubted: bool,
    inspections: InspectionQueue,
    meter: Meter,
    actions: Vec<RunAction>,
}

impl ActiveRun {
    pub fn submitted(id: RunId, attempt: u32, grant: Grant, preparation: Preparation) -> Self {
        let mut run = Self::new(id, attempt, grant, RunStage::Preparing);
        match preparation {
            Preparation::Done(prepared) => run.stage = RunStage::Prepared(prepared),
            Preparation::NeedsFiles(draft) => run.actions.push(RunAction::Files(FileTask::Prepare(draft))),
        }
        run
    }

    pub fn relayed(id: RunId, attempt: u32, grant: Grant, front: ClientId) -> Self {
        Self::new(id, attempt, grant, RunStage::Relayed { front: Some(front), conclusion: None })
    }

    fn new(id: RunId, attempt: u32, grant: Grant, stage: RunStage) -> Self {
        Self {
            id,
            attempt,
            grant,
            parent: None,
            steps: Vec::new(),
            step_queue: Steps::default(),
            step_number: None,
            routes: Vec::new(),
            timer: None,
            wants_stacks: false,
            attach_token: None,
            batch_warning: None,
            stage,
            trouble: Trouble::default(),
            first_used: SharedFiles::default(),
            nodes: Vec::new(),
            open: RangeSet::default(),
            grace: Grace::default(),
            is_stopped: false,
            is_filtering: false,
            is_reallocated: false,
            time_limit: TimeLimit::None,
            suspended_since: None,
            halted: None,
            deferred_halt: None,
            was_plain_at_limit: false,
            doubted_until: None,
            has_been_doubted: false,
            inspections: InspectionQueue::default(),
            meter: Meter::default(),
            actions: Vec::new(),
        }
    }

    /// Its launch, while that only waits for [`ActiveRun::launch`].
    pub fn prepared(&self) -> Option<&PreparedLaunch> {
        match &self.stage {
            RunStage::Prepared(prepared) if self.halted.is_none() => Some(prepared),
            _ => None,
        }
    }

    /// Starts the prepared launch, whose nodes have been placed.
    pub fn launch(&mut self, key: JobKey, log: PathBuf, now: Instant) {
        let RunStage::Prepared(mut prepared) = std::mem::replace(&mut self.stage, RunStage::Preparing) else {
            unreachable!("only a prepared run is launched");
        };
        self.first_used = std::mem::take(&mut prepared.shared_files);
        prepared.launch.setup.stdio.kept = self.first_used.claim(key);
        prepared.launch.time_left = self.time_left(now);
        self.wants_stacks = prepared.launch.supervision.stacks;
        let mut submitted = SubmittedJob::start(*prepared, log, now);
        if self.is_suspended() {
            submitted.driver.job.suspend(now);
        }
        self.stage = RunStage::Submitted(Box::new(submitted));
    }

    /// Says which hosts the job's nodes are.
    pub fn place(&mut self, hosts: Vec<String>) {
        self.nodes = hosts.into_iter().map(|host| RunNode { host, ranks: 0, measured: None }).collect();
    }

    pub fn has_node(&self, name: &str) -> bool {
        self.grant.nodes().iter().any(|node| node.name == name)
    }

    pub fn busy_hosts(&self) -> impl Iterator<Item = &String> {
        self.nodes.iter().filter(|node| node.ranks > 0).map(|node| &node.host)
    }

    pub fn has_ranks(&self) -> bool {
        self.busy_hosts().next().is_some()
    }

    /// The job's open nodes on the hosts that fit.
    pub fn open_nodes(&self, fits: impl Fn(&str) -> bool) -> Vec<NodeId> {
        self.open.iter().map(NodeId).filter(|node| fits(&self.nodes[node.index()].host)).collect()
    }

    pub fn front(&self) -> Option<ClientId> {
        if let RunStage::Relayed { front, .. } = self.stage { front } else { None }
    }

    pub fn named_files(&self) -> Option<&NamedFiles> {
        if let RunStage::Submitted(submitted) = &self.stage { submitted.named_files() } else { None }
    }

    /// Whether a shepherd of its may still empty an output file.
    pub fn is_opening_files(&self) -> bool {
        match &self.stage {
            RunStage::Preparing | RunStage::Prepared(_) => true,
            RunStage::Submitted(submitted) => !submitted.driver.job.has_started() && !submitted.driver.job.is_over(),
            RunStage::Refused(_) | RunStage::Relayed { .. } => false,
        }
    }

    /// Passes on an order of the job's driver. A new shepherd also hears what the pool has imposed on the job.
    pub fn order(&mut self, to: RangeSet, order: Order) {
        let to = to.intersection(&(0..self.nodes.len() as u32).into());
        if matches!(order, Order::Stop { .. }) {
            self.driver_stops();
        }
        match &order {
            Order::Setup(setup) => {
                self.grace = setup.settings.grace;
                self.open.insert_all(&to);
                self.actions.push(RunAction::Order(to.clone(), order));
                self.limit_memory(&to);
                if self.is_suspended() {
                    self.actions.push(RunAction::Order(to, Order::Suspend));
                }
                return;
            }
            // The pool and the driver may both end the job, and the ranks must get one signal.
            Order::Stop { signal, .. } if self.is_stopped && *signal != signal::KILL => return,
            Order::Stop { .. } => self.is_stopped = true,
            Order::Prepare(share) => {
                for node in to.iter() {
                    self.nodes[node as usize].ranks += share.rank_bindings.len() as u32;
                }
            }
            Order::Resume if self.is_suspended() => return,
            &Order::Inspect { stacks } => return self.inspections.ask(Inspector::Driver { to, stacks }),
            _ => {}
        }
        self.actions.push(RunAction::Order(to, order));
    }

    fn broadcast(&mut self, order: Order) {
        self.actions.push(RunAction::Order(self.open.clone(), order));
    }

    fn limit_memory(&mut self, nodes: &RangeSet) {
        for (host, _, megabytes) in self.grant.amounts().filter(|&(_, _, megabytes)| megabytes > 0) {
            let there = nodes.iter().filter(|&node| self.nodes[node as usize].host == host);
            self.actions.push(RunAction::Order(there.collect(), Order::LimitMemory(megabytes << 20)));
        }
    }

    pub fn hear(&mut self, id: NodeId, report: Report, now: Instant) {
        if !self.open.contains(id.0) || self.watch_start(id, &report) {
            return;
        }
        let node = &mut self.nodes[id.index()];
        match &report {
            Report::Filtering => self.is_filtering = true,
            Report::Ended(ending) => {
                node.ranks = node.ranks.saturating_sub(1);
                self.meter.add_rank(ending);
            }
            Report::Done | Report::Lost(_) => {
                node.ranks = 0;
                self.open = self.open.difference(&RangeSet::one(id.0));
                if self.open.is_empty() && self.trouble.was_refused_outright() {
                    self.first_used.release();
                }
            }
            Report::OutOfMemory(problem) => {
                let problem = format!("out of memory on {}: {problem}", printable(&node.host));
                return self.halt(EndCause::OutOfMemory, problem);
            }
            Report::Inspected(view) => {
                let is_for_driver = self.inspections.hear(id, view);
                if !is_for_driver {
                    return;
                }
            }
            _ => {}
        }
        match &mut self.stage {
            RunStage::Submitted(submitted) => submitted.hear(id, report, now),
            RunStage::Relayed { front: Some(front), .. } => {
                self.actions.push(RunAction::Tell(*front, ToFront::Report(id, report)));
            }
            _ => {}
        }
    }

    pub fn hear_meeting(&mut self, news: MeetingNews, now: Instant) {
        if let RunStage::Submitted(submitted) = &mut self.stage {
            submitted.driver.job.hear_meeting(news, now);
        } else if let Some(front) = self.front() {
            self.actions.push(RunAction::Tell(front, ToFront::Meeting(news)));
        }
    }

    pub fn take_file_result(&mut self, result: FileResult, now: Instant) {
        match (&mut self.stage, result) {
            (RunStage::Preparing, FileResult::Prepared(Ok(prepared))) => self.stage = RunStage::Prepared(prepared),
            (RunStage::Preparing, FileResult::Prepared(Err(failure))) => self.stage = RunStage::Refused(failure),
            (RunStage::Submitted(submitted), result) => submitted.take_file_result(result, now, &mut self.actions),
            _ => {}
        }
    }

    /// Gives the last measurements, and asks for new ones.
    pub fn measure(&mut self) -> Vec<Measurement> {
        self.broadcast(Order::Measure);
        self.nodes.iter().filter_map(|node| node.measured.clone()).collect()
    }

    pub fn keep_measurement(&mut self, node: NodeId, view: NodeView, at: Duration) {
        if let Some(node) = self.nodes.get_mut(node.index()) {
            node.measured = Some(Measurement { run: self.id, at, view });
        }
    }

    pub fn ask_for_stacks(&mut self, asker: ClientId) {
        self.inspections.ask(Inspector::Client(asker));
    }

    pub fn reallocate(&mut self, grant: Grant) {
        self.grant = grant;
        self.is_reallocated = true;
        self.limit_memory(&self.open.clone());
    }

    pub fn is_suspended(&self) -> bool {
        self.suspended_since.is_some()
    }

    pub fn suspend(&mut self, now: Instant) {
        if self.is_suspended() {
            return;
        }
        self.suspended_since = Some(now);
        match &mut self.stage {
            _ if self.halted.is_some() => {}
            RunStage::Submitted(submitted) => submitted.driver.job.suspend(now),
            _ => self.broadcast(Order::Suspend),
        }
    }

    pub fn resume(&mut self, now: Instant) {
        let Some(since) = self.suspended_since.take() else { return };
        self.time_limit.postpone(now - since);
        match &mut self.stage {
            _ if self.halted.is_some() => {}
            RunStage::Submitted(submitted) => submitted.driver.job.resume(now),
            _ => self.broadcast(Order::Resume),
        }
    }

    /// Signals its ranks, each with its process group.
    pub fn signal(&mut self, signal: i32) {
        match self.front() {
            Some(front) if self.open.is_empty() => self.actions.push(RunAction::Tell(front, ToFront::Signal(signal))),
            _ => self.broadcast(Order::Signal { signal, origin: Origin::Request }),
        }
    }

    pub fn signal_leaders(&mut self, signal: i32) {
        self.broadcast(Order::SignalLeaders(signal));
    }

    /// Counts ranks that the keeper has not seen.
    pub fn add_ranks(&mut self, endings: &[Ending]) {
        endings.iter().for_each(|ending| self.meter.add_rank(ending));
    }

    /// A launch inside this job has ended.
    pub fn end_step(&mut self, key: JobKey, step: &Self) {
        self.steps.retain(|&other| other != key);
        self.meter.add_step(&step.meter);
    }

    /// Does what has become due.
    pub fn tick(&mut self, now: Instant) {
        self.check_time_limit(now);
        self.drive(now);
        let was_halted = self.halted.is_some();
        self.check_deferred_halt();
        self.check_nodes_are_its_own();
        if self.halted.is_some() && !was_halted {
            self.drive(now);
        }
        while let Some(turn) = self.inspections.advance(&self.open) {
            self.actions.push(match turn {
                InspectionTurn::Begin { to, stacks } => RunAction::Order(to, Order::Inspect { stacks }),
                InspectionTurn::Answer { asker, views } => {
                    let views = views.iter().map(|(node, view)| (self.nodes[node.index()].host.as_str(), view));
                    RunAction::Stacks(asker, muster_job::stacks::describe(views))
                }
            });
        }
    }

    fn check_nodes_are_its_own(&mut self) {
        if !self.is_reallocated {
            return;
        }
        let given_up = self.busy_hosts().find(|host| !self.has_node(host)).map(printable);
        if let Some(host) = given_up {
            self.halt(EndCause::Cancelled, format!("it had ranks on {host}, which it has given up"));
        }
    }

    fn drive(&mut self, now: Instant) {
        let RunStage::Submitted(submitted) = &mut self.stage else { return };
        for (to, order) in submitted.tick(now, &mut self.actions) {
            match (order, self.batch_warning) {
                (Order::Signal { signal, .. }, Some(target)) => self.actions.push(RunAction::Signal(signal, target)),
                (order, _) => self.order(to, order),
            }
        }
    }

    pub fn take_actions(&mut self) -> Vec<RunAction> {
        std::mem::take(&mut self.actions)
    }

    pub fn deadline(&self) -> Option<Instant> {
        let driven = if let RunStage::Submitted(submitted) = &self.stage { submitted.deadline() } else { None };
        [driven, self.time_limit_deadline(), self.doubted_until, self.trouble.deadline()].into_iter().flatten().min()
    }
}
