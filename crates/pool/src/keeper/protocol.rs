//! What the keeper and its clients say to each other: the controller, fronts and workers.

use crate::journal::format::{EndCause, Micros, Remnant, RunEnd, StepRecord};
use crate::nodes::{Contact, Node};
use crate::protocol::Description;
use muster_fabric::{HostId, Loss};
use muster_message::{Ending, JobKey, Order, RangeSet, Report};
use muster_model::resources::{Allocation, Cluster, JobId, RunId};
use muster_model::{Grace, JobSpec, NodeId, SignalTarget};
use muster_node::marker::PoolIdentity;
use muster_plan::Grant;
use muster_plan::steps::{StepAnswer, StepDemand, StepHolding};
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// All that the keeper is told, by whichever kind of caller.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ToKeeper {
    Controller(Command),
    Front(FromFront),
    Worker(FromWorker),
    /// Gets every running job's last [`Measurement`]s, and has new ones taken.
    Watch,
    /// Gets [`ToFront::Stacks`] of a running job, or a `Halt` with the reason why not.
    Stacks(RunId),
    /// With no controller to ask: cancels these jobs as far as they run, or all. Gets [`ToFront::Released`].
    Cancel(Vec<RunId>),
    /// With no controller to ask: ends all jobs, and then the keeper and this connection.
    Stop,
}

/// What one node's ranks of a run were doing, at a time since 1970.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Measurement {
    pub run: RunId,
    pub at: Duration,
    pub view: muster_message::NodeView,
}

/// From the controller.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Command {
    /// Takes the place of any earlier controller. The answer is [`KeeperEvent::State`].
    Greet,
    /// What allocations refer to from now on, and what to remember for the next controller.
    Configure(Box<Cluster>, Option<Box<Description>>),
    /// Comes ahead of a job's first start, and holds until `Forget`.
    Load {
        job: JobId,
        /// Or why it cannot be read.
        spec: Result<Box<JobSpec>, String>,
        /// When it was submitted, if some of it has run already.
        has_run_since: Option<Micros>,
        /// An earlier controller has taken it, perhaps under other rules.
        is_inherited: bool,
    },
    Forget(JobId),
    Start {
        run: RunId,
        attempt: u32,
        allocation: Allocation,
        time_limit: Option<Duration>,
        attach_token: Option<u64>,
    },
    Reallocate(RunId, Allocation),
    Suspend(RunId),
    Resume(RunId),
    Halt(RunId, EndCause),
    Signal(RunId, i32, SignalTarget),
    /// The run has so long from now.
    LimitTime(RunId, Option<Duration>),
    /// The front with this attach token waits in vain.
    Dismiss(u64, EndCause),
    /// The run's verdict is in the journal.
    Settle(RunId),
    /// The nodes that have joined under the terms with this id are to leave.
    LetGo(u64),
    /// End all agents, and then the keeper.
    Close,
}

/// How one attempt of a run has ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Verdict {
    pub run: RunId,
    pub attempt: u32,
    pub ending: RunEnd,
    pub next: Next,
    pub blame: Option<Blame>,
    /// Only if the pool is stopping. Otherwise the verdict waits until nothing of the attempt can be left.
    pub remnant: Option<Remnant>,
}

/// What one node has to do with the end of an attempt.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Blame {
    /// The first rank to fail ran there.
    Failed { node: String },
    /// It could not start its ranks, though some ranks of the job may have begun.
    Refused { node: String, reason: String, has_begun: bool },
    /// It went down under the attempt, which may be the attempt's doing or that of another run there.
    Lost { runs_on_node: u32 },
}

/// How long the ranks of a job may go on after their shepherds have lost the pool.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Orphans {
    /// As far as is known.
    pub expected: Duration,
    /// If their node has been cut off without anybody's knowledge.
    pub longest: Duration,
}

impl Orphans {
    /// From the end of a shepherd's link to the end of its ranks, with a second to spare.
    pub const TEARDOWN: Duration = Grace::ORPHANED.saturating_add(Duration::from_secs(1));

    /// For a node whose agent takes this long to learn of its loss.
    pub fn of_lost_node(unaware_for: Duration, host_timeout: Duration) -> Self {
        let longest = host_timeout + muster_io::lag_of_cut_off_side(host_timeout);
        Self { expected: unaware_for.min(longest) + Self::TEARDOWN, longest: longest + Self::TEARDOWN }
    }

    pub fn of_dead_keeper(host_timeout: Duration) -> Self {
        Self::of_lost_node(Duration::ZERO, host_timeout)
    }
}

/// What is to become of a run after its verdict.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Next {
    AsItEnded,
    /// It could not be started, for no fault of its own. The ending's message says why.
    Hold,
    /// It has failed because another job had filled the disk, where there is room again.
    Requeue,
}

/// To the controller.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum KeeperEvent {
    State(Box<KeeperState>),
    Ended(Verdict),
    /// A launch inside a run has started, or has ended.
    Step {
        run: RunId,
        attempt: u32,
        step: StepRecord,
    },
    Joined(Vec<Node>),
    Contact(Vec<String>, Contact),
    /// The front with this attach token no longer waits.
    Left(u64),
    /// The keeper has been told to end. It ends its jobs, and starts no more.
    Stopping,
}

/// All that a new controller must know.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct KeeperState {
    pub nodes: Vec<Node>,
    /// The pool was started without nodes, to wait for some.
    pub awaits_nodes: bool,
    pub description: Option<Description>,
    /// With their attempts, and those whose verdicts are not settled among them.
    pub runs: Vec<(RunId, u32)>,
    /// The steps of those runs, each with its attempt, since the last controller may not have recorded them.
    pub steps: Vec<(RunId, u32, StepRecord)>,
    pub verdicts: Vec<Verdict>,
    /// Of the fronts that wait.
    pub attach_tokens: Vec<u64>,
    pub host_timeout: Duration,
    /// How long the keeper goes on without a controller.
    pub linger: Duration,
    /// The time since 1970 by the keeper's clock, which is never set. It is the pool's time.
    pub now: Duration,
}

/// From a launch command that drives its own job on the pool's agents.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum FromFront {
    /// Gets an attach token, and later the job's grant.
    Queue,
    /// Gets the grant of a running job, for a launch inside it.
    Enter(RunId),
    /// After `Enter`: gets [`ToFront::FoundStep`] for the job's step of this number.
    FindStep(u32),
    /// After `Enter`: gets [`ToFront::Step`], or `Granted` again if the job's share changes while it waits.
    AskStep(Box<StepDemand>),
    /// The step has been planned, and goes into the job's record.
    StepStarted {
        name: String,
        nodes: String,
        tasks: u32,
    },
    Open {
        /// Those of the job's nodes, in their order.
        hosts: Vec<String>,
        /// The time limit must come as [`ToFront::TimeIsUp`].
        wants_stacks: bool,
    },
    Order(RangeSet, Order),
    /// For the pool's other launches.
    Meet(muster_message::MeetingCall),
    /// From a step that has its own shepherd, for the job's account.
    RanksEnded(Vec<Ending>),
    /// The job's status, and the first line of its report.
    Concluded(u8, String),
}

/// To a launch command, or to a client that has asked for stacks or a cancel.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ToFront {
    AttachToken(u64),
    /// So many fronts wait that there would be no room for other callers. Ask again later.
    Crowded,
    /// With the nodes on which the job has ranks now.
    Granted {
        grant: Box<Grant>,
        busy: Vec<String>,
        /// Until the job's time limit, or the end of one of its nodes.
        time_left: Option<Duration>,
    },
    Step(StepAnswer),
    FoundStep(Option<StepHolding>),
    Report(NodeId, Report),
    /// The job must end, or will never start, with this status and for this reason.
    Halt(u8, String),
    /// A node cannot start the job. End it without a word, and after `Released` wait for `Granted` or `Halt` again.
    TryElsewhere,
    /// The verdict has been taken.
    Released,
    Stacks(Vec<String>),
    /// As `Halt`, but the front ends the job itself, once it has shown the stacks.
    TimeIsUp(u8, String),
    Meeting(muster_message::MeetingNews),
    /// For the ranks of a step that has its own shepherd.
    Signal(i32),
}

/// From `muster pool join`, which reaches further hosts for the keeper.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum FromWorker {
    /// Gets [`ToWorker::Terms`].
    Greet,
    Join(Vec<(HostId, Node)>),
    Report(JobKey, NodeId, Report),
    Lost(HostId, Loss),
    /// A lost host has been reached again.
    Back(HostId, Node),
    /// No process of an earlier agent is left on the host.
    Alone(HostId),
    Silent(Vec<HostId>),
    Heard(Vec<HostId>),
    /// The hosts are about to go. The answer is [`ToWorker::Close`], once their jobs have ended.
    Leaving,
    Beat,
}

/// To `muster pool join`. The keeper's own fabric takes the same orders.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ToWorker {
    Terms {
        pool: PoolIdentity,
        /// The silence after which each end gives up on the other.
        host_timeout: Duration,
        /// The pool's time.
        now: Duration,
    },
    Welcome(Result<(), String>),
    /// The host that is back has joined by another way meanwhile.
    Release(HostId),
    Open(JobKey, Vec<HostId>),
    Order(JobKey, RangeSet, Order),
    Forget(JobKey),
    Beat,
    /// The pool needs the hosts no more.
    Close,
}
