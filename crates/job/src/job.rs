//! The life of a job: prepare, start, run, stop and finish, on all its nodes.
//!
//! - It does no I/O. Reports and the time come in, and its owner performs the [`Action`]s in their order.
//! - No rank of a world starts before every node of that world has checked its programs.
//! - Only open nodes are heard or sent anything, and the job is over once no node is open.

mod clock;
mod meeting;
mod new_hosts;
mod processes;
mod recovery;
mod silence;
mod stop;
#[cfg(test)]
pub(crate) mod tests;
mod worlds;

pub use clock::STACKS_TIMEOUT;
pub use processes::RankEntry;

use crate::fences::{JobFences, Release};
use crate::inspection::{Inspection, InspectionPurpose, Inspections};
use crate::names::{NameClient, NameTable};
use crate::verdict::MOST_NAMED;
use crate::{Launch, LaunchHost, LaunchVerdict, LostHost, StopCause, stacks};
use meeting::Meeting;
use muster_message::{Ending, Exit, Order, Persistence, Phase, Proc, Procs, RangeSet, Report, WireQuestion};
use muster_message::{Setup, WireAnswer, WireOrder, WireReport, World, WorldId, WorldShare};
use muster_model::{NodeId, Supervision, Topology, printable, signal, status};
use new_hosts::NewHosts;
use silence::SilentNodes;
use std::sync::Arc;
use std::time::Instant;
use worlds::WorldState;

/// What the job's owner must do, in this order.
#[derive(Debug, PartialEq)]
pub enum Action {
    /// Pass the order to the shepherds on these nodes. `Order::Setup` asks for a shepherd.
    Send(RangeSet, Order),
    /// A line for the user.
    Say(String),
}

/// The ranks of one launch, and those that they spawn, from their preparation to the verdict.
#[derive(Debug)]
pub struct Job {
    setup: Setup,
    places: Vec<LaunchHost>,
    topologies: Vec<Topology>,
    supervision: Supervision,
    worlds: Vec<WorldState>,
    /// The nodes that have a shepherd which is not done.
    open: RangeSet,
    /// By node, the ranks that have been placed there and have not ended.
    running: Vec<u32>,
    running_in_all: u64,
    ended: Procs,
    /// Those of them that no fence waits for.
    gone: Procs,
    /// The ranks that another has asked to be ended.
    dismissed: Procs,
    meeting: Meeting,
    new_hosts: NewHosts,
    fences: JobFences,
    names: NameTable,
    inspections: Inspections,
    silences: SilentNodes,
    /// The nodes' parts of the first world, until the job begins.
    first_shares: Vec<Arc<WorldShare>>,
    /// What all nodes that have spoken so far have chosen.
    quick_start: Option<Vec<(String, String)>>,
    /// When a pool or a batch system will end the job.
    allocation_ends: Option<Instant>,
    time_is_up: Option<Instant>,
    /// What ends the job once the stacks at its time limit are in.
    limit_cause: Option<StopCause>,
    warning_is_due: Option<Instant>,
    /// Some node waits for the filters of its ranks' output.
    is_filtering: bool,
    /// A batch system has sent SIGTERM on some node.
    is_terminated: bool,
    suspended_since: Option<Instant>,
    is_stopping: bool,
    has_warned: bool,
    verdict: LaunchVerdict,
    actions: Vec<Action>,
}

impl Job {
    /// For a launch that sends no files.
    pub fn start(launch: Launch, now: Instant) -> Self {
        let mut job = Self::open_for(launch, now);
        job.begin(now);
        job
    }

    /// Asks for the shepherds, but for no rank yet.
    pub(crate) fn open_for(launch: Launch, now: Instant) -> Self {
        let Launch {
            setup,
            world,
            shares,
            places,
            own_nodes,
            topologies,
            supervision,
            time_left,
            memory_limits,
            name_group,
            may_add_hosts,
        } = launch;
        let mut fences = JobFences::default();
        fences.is_patient = setup.debugging.is_some() || setup.awaits_debugger;
        let mut job = Self {
            running: vec![0; places.len()],
            first_shares: Vec::new(),
            quick_start: None,
            allocation_ends: time_left.and_then(|left| now.checked_add(left)),
            time_is_up: None,
            limit_cause: None,
            warning_is_due: None,
            is_filtering: false,
            is_terminated: false,
            setup,
            places,
            topologies,
            supervision,
            worlds: Vec::new(),
            open: RangeSet::default(),
            running_in_all: 0,
            ended: Procs::default(),
            gone: Procs::default(),
            dismissed: Procs::default(),
            meeting: Meeting::new(name_group),
            new_hosts: NewHosts::new(may_add_hosts),
            fences,
            names: NameTable::default(),
            inspections: Inspections::default(),
            silences: SilentNodes::default(),
            suspended_since: None,
            is_stopping: false,
            has_warned: false,
            verdict: LaunchVerdict::default(),
            actions: Vec::new(),
        };
        // A front can fork shepherds only now, before it has threads for its streams, even where no rank runs yet.
        job.open_nodes(&own_nodes.iter().chain(0..shares.len() as u32).collect());
        for (node, limit) in (0..).map(NodeId).zip(memory_limits) {
            if let Some(megabytes) = limit {
                job.send_to(node, Order::LimitMemory(megabytes.saturating_mul(1 << 20)));
            }
        }
        job.announce_world(world, (0..shares.len() as u32).into(), None);
        job.first_shares = shares;
        job
    }

    /// Starts the clock, and has the first world prepared.
    pub(crate) fn begin(&mut self, now: Instant) {
        self.start_clock(now);
        let shares = std::mem::take(&mut self.first_shares);
        self.prepare_world(WorldId(0), (0..).map(NodeId).zip(shares));
    }

    pub fn setup(&self) -> &Setup {
        &self.setup
    }

    pub fn places(&self) -> &[LaunchHost] {
        &self.places
    }

    pub fn world(&self, id: WorldId) -> &World {
        &self.worlds[id.index()].world
    }

    pub fn node_of(&self, proc: Proc) -> NodeId {
        self.world(proc.world).map.node_of(proc.rank)
    }

    pub fn host_of(&self, proc: Proc) -> &str {
        &self.places[self.node_of(proc).index()].host
    }

    /// The nodes whose shepherds still take orders.
    pub fn open(&self) -> &RangeSet {
        &self.open
    }

    /// Every node has checked its programs, and the first world has been told to start.
    pub fn has_started(&self) -> bool {
        self.worlds[0].unprepared == 0
    }

    /// Whether to start the job again, if the user has asked for that. A batch system may have signalled the ranks.
    pub fn is_worth_a_restart(&self) -> bool {
        self.verdict.is_worth_a_restart() && !self.is_terminated
    }

    pub fn is_stopping(&self) -> bool {
        self.is_stopping
    }

    /// No process of the job is left, and all its output has come in.
    pub fn is_over(&self) -> bool {
        self.open.is_empty()
    }

    pub fn verdict(&self) -> &LaunchVerdict {
        &self.verdict
    }

    /// All that has become due since the last call.
    pub fn actions(&mut self) -> Vec<Action> {
        for ((node, id), answer) in std::mem::take(&mut self.names.answers) {
            self.send_to(node, Order::Wire(WireOrder::Answer { id, answer }));
        }
        self.announce_silences();
        std::mem::take(&mut self.actions)
    }

    pub(crate) fn send(&mut self, nodes: &RangeSet, order: Order) {
        let nodes = nodes.intersection(&self.open);
        if !nodes.is_empty() {
            self.actions.push(Action::Send(nodes, order));
        }
    }

    fn send_to(&mut self, node: NodeId, order: Order) {
        self.send(&RangeSet::one(node.0), order);
    }

    /// Sends the order to every shepherd.
    pub fn broadcast(&mut self, order: Order) {
        self.send(&self.open.clone(), order);
    }

    fn warn(&mut self, line: String) {
        if !self.supervision.quiet {
            self.actions.push(Action::Say(line));
        }
    }

    /// Output, input and files are the driver's business, and are passed over here.
    pub fn hear(&mut self, node: NodeId, report: Report, now: Instant) {
        if !self.open.contains(node.0) {
            return;
        }
        let host = |job: &Self| printable(&job.places[node.index()].host);
        match report {
            Report::QuickStart(chosen) => {
                self.quick_start.get_or_insert_with(|| chosen.clone()).retain(|variable| chosen.contains(variable));
            }
            Report::Prepared { world, port } => self.prepared(world, port),
            Report::Refused { world, refusal } => self.refused(world, refusal),
            Report::Started { world, groups } => self.worlds[world.index()].started.push((node, groups)),
            Report::Crashed(proc, stack) if self.verdict.crashes.len() < MOST_NAMED => {
                self.verdict.crashes.push((proc, stack));
            }
            Report::Ended(ending) => self.rank_ended(node, ending),
            Report::Wire(report) if !self.is_stopping => self.serve(node, report, now),
            Report::Notice(line) => self.actions.push(Action::Say(line)),
            Report::Failed(problem) => self.fail(StopCause::internal(format!("on {}: {problem}", host(self)))),
            Report::Interrupted(reason) => self
                .fail(StopCause::Halted { status: status::INTERNAL, message: format!("on {}: {reason}", host(self)) }),
            Report::OutOfMemory(problem) => {
                let message = format!("out of memory on {}: {problem}", host(self));
                self.fail(StopCause::Other { status: Exit::Signal(signal::KILL).status(), message });
            }
            Report::Terminated => self.is_terminated = true,
            Report::Filtering => self.is_filtering = true,
            Report::Lost(reason) => {
                self.open = self.open.difference(&RangeSet::one(node.0));
                let host = self.places[node.index()].host.clone();
                self.lose_node(node, LostHost { host, reason, was_silent: self.silences.includes(node) });
            }
            Report::Silent(timeout) => self.silences.begin(node, timeout),
            Report::Heard => self.silences.end(node),
            Report::Done => {
                self.open = self.open.difference(&RangeSet::one(node.0));
                self.drop_needless_time_limit();
            }
            Report::Inspected(view) => self.inspections.hear(node, view),
            Report::Wire(_)
            | Report::Crashed(..)
            | Report::Lacks(_)
            | Report::Stored
            | Report::Measured(_)
            | Report::Output(_)
            | Report::SharedOutput { .. }
            | Report::InputTaken { .. }
            | Report::CleanupPaths(_) => {}
        }
        self.advance_inspections();
    }

    fn rank_ended(&mut self, node: NodeId, ending: Ending) {
        self.running[node.index()] -= 1;
        self.running_in_all -= 1;
        self.ended.insert(ending.proc);
        self.verdict.endings.push(ending);
        self.drop_names_of(ending.proc);
        let host = self.places[node.index()].host.clone();
        // Its peers would wait for it inside the library, where muster cannot see them.
        let left_mpi = ending.phase == Phase::Connected && self.running_in_all > 0;
        let has_aborted = |cause: &StopCause| matches!(cause, StopCause::Aborted { proc, .. } if *proc == ending.proc);
        if ending.was_stopped || self.verdict.causes.first().is_some_and(has_aborted) {
            return;
        }
        let has_failed = ending.exit != Exit::Code(0) || (left_mpi && !self.is_stopping);
        if self.dismissed.contains(ending.proc) {
            self.excuse(ending.proc);
        } else if has_failed && self.recovery().is_some() {
            self.survive(ending, host);
        } else if has_failed {
            let cause = StopCause::Rank { ending, host };
            if self.supervision.keep_going && !self.is_stopping && self.running_in_all > 0 {
                self.warn(format!("{cause}; the others go on"));
            } else {
                self.end_for(&cause);
            }
            self.verdict.causes.push(cause);
        } else if ending.links_mpi && ending.phase == Phase::Unconnected && !self.has_warned {
            self.has_warned = true;
            self.warn(format!(
                "warning: {} links an MPI library but ended without connecting to muster; if it called MPI_Init, it \
                 ran alone as rank 0 of 1 ('muster doctor PROGRAM' may say why)",
                ending.proc
            ));
        }
        self.check_fences();
        self.finish_if_idle();
    }

    fn drop_names_of(&mut self, proc: Proc) {
        let size = self.world(proc.world).map.size();
        let has_world_ended = || self.ended.worlds().any(|(world, ranks)| world == proc.world && ranks.len() == size);
        self.names.remove_own(|name| match name.persistence {
            Persistence::Rank => name.owner == proc,
            Persistence::World => name.owner.world == proc.world && has_world_ended(),
            Persistence::FirstRead | Persistence::Launch => false,
        });
    }

    fn finish_if_idle(&mut self) {
        if self.running_in_all == 0 && !self.is_stopping {
            self.judge_survival();
            self.broadcast(Order::Finish);
        }
    }

    fn serve(&mut self, node: NodeId, report: WireReport, now: Instant) {
        match report {
            WireReport::Arrived(arrival) | WireReport::ArrivedAlone(arrival) => match self.fences.arrive(arrival) {
                Some(release) => self.release(release),
                None => self.release_for_survivors(),
            },
            WireReport::Withdraw { fence, proc } => {
                if self.fences.withdraw(&fence, proc, node) {
                    self.send_to(node, Order::Wire(WireOrder::Withdrawn { fence, proc }));
                } else {
                    self.give_up_joint_fence(&fence);
                }
            }
            WireReport::Event(event) => self.broadcast(Order::Wire(WireOrder::Event(event))),
            WireReport::Stalled { fence, protocol, waiting, needs_all } => {
                self.fences.stall(fence, &waiting, needs_all, self.setup.settings.options(protocol).fence_timeout, now);
                self.check_fences();
            }
            WireReport::Abort { proc, code, message } => {
                self.fail(StopCause::Aborted { proc, host: self.host_of(proc).into(), code, message });
            }
            WireReport::Ask { id, proc, question } => self.answer((node, id), proc, question, now),
            WireReport::Fetch { proc, after } => self.fetch(proc, after, node),
            WireReport::Fetched { proc, after, asker, data } => self.pass_on_fetched(proc, after, asker, data),
        }
    }

    fn answer(&mut self, asker: NameClient, proc: Proc, question: WireQuestion, now: Instant) {
        let Some(question) = self.join_meeting_for(asker, proc, question, now) else { return };
        match question {
            WireQuestion::Publish(names) => self.names.publish(asker, names),
            WireQuestion::Lookup { keys, timeout } => {
                self.names.look_up(asker, keys, (!timeout.is_zero()).then(|| now + timeout));
            }
            WireQuestion::Unpublish { keys, persistence } => self.names.unpublish(asker, proc, keys, persistence),
            WireQuestion::Spawn(request) => self.spawn_with_new_hosts(asker, proc, request),
            WireQuestion::FindWorlds(names) => self.find_worlds(asker, &names, now),
            WireQuestion::Signal { procs, signal, dismisses } => {
                if dismisses {
                    self.dismissed.insert_all(&procs);
                }
                // The asker may be among them, and must not be stopped before it has its answer.
                self.send_to(asker.0, Order::Wire(WireOrder::Answer { id: asker.1, answer: WireAnswer::Done }));
                self.broadcast(Order::SignalRanks(procs, signal));
            }
            WireQuestion::Processes(world) => {
                self.names.answers.push((asker, WireAnswer::Processes(world, self.processes(world))));
            }
        }
    }

    fn release(&mut self, release: Release) {
        if release.fence.key.members.worlds().any(|(world, _)| self.world(world).guest.is_some()) {
            return self.enter_joint_fence(release);
        }
        let Release { fence, nodes, context, puts } = release;
        self.send(&nodes, Order::Wire(WireOrder::Release { fence, context, puts }));
    }

    fn fetch(&mut self, proc: Proc, after: u32, asker: NodeId) {
        if self.world(proc.world).guest.is_some() {
            self.fetch_from_guest(proc, after, asker);
        } else if self.open.contains(self.node_of(proc).0) {
            self.send_to(self.node_of(proc), Order::Wire(WireOrder::Fetch { proc, after, asker }));
        } else {
            self.pass_on_fetched(proc, after, asker, None);
        }
    }

    /// Asks every node what its ranks are doing. The answer comes under `ticket` from [`Job::inspected`].
    pub fn inspect(&mut self, ticket: u64, stacks: bool) {
        self.inspections.ask(InspectionPurpose::Asked(ticket), stacks);
        self.advance_inspections();
    }

    pub fn inspected(&mut self) -> Vec<(u64, Inspection)> {
        std::mem::take(&mut self.inspections.answered)
    }

    pub fn describe_stacks(&self, views: &Inspection) -> Vec<String> {
        stacks::describe(views.iter().map(|(node, view)| (self.places[node.index()].host.as_str(), view)))
    }

    fn advance_inspections(&mut self) {
        if let Some(views) = self.inspections.conclude(&self.open).filter(|_| !self.is_stopping) {
            let lines = self.describe_stacks(&views);
            self.actions.push(Action::Say(format!("at the time limit: {}", lines.join("\n"))));
            if let Some(cause) = self.limit_cause.take() {
                self.fail(cause);
            }
        }
        if let Some(stacks) = self.inspections.begin_next(&self.open) {
            self.broadcast(Order::Inspect { stacks });
        }
    }
}
