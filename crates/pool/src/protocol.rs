//! What clients, the controller and the keeper say to each other.

use crate::grant::Grant;
use crate::job_table::{Counts, Listing, Page, Row, Scope};
use crate::journal::format::{Cause, Ending, Micros, Part, Reservation};
use crate::nodes::{Node, PoolHosts};
use crate::submission::Submission;
use muster_fabric::HostId;
use muster_message::{JobKey, Order, RangeSet, Report};
use muster_model::resources::{Allocation, Cluster, Demand, JobId, Megabytes, RunId};
use muster_model::{HostSettings, NodeId, Remote};
use serde::{Deserialize, Serialize};
use std::{net::IpAddr, path::PathBuf, time::Duration};

/// A cluster's file, and what it says. It may describe no node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Description {
    pub path: PathBuf,
    pub cluster: Cluster,
}

/// What `muster pool start` was told.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PoolConfig {
    pub wanted: PoolHosts,
    pub remote: Remote,
    pub settings: HostSettings,
    pub description: Option<Description>,
    /// Where other hosts may dial the pool.
    pub addresses: Vec<IpAddr>,
    /// How long running jobs go on without a controller.
    pub linger: Duration,
    /// Start no job: the pool is only to be stopped.
    pub is_closing: bool,
    /// Go on with what can be read of a damaged journal.
    pub accepts_loss: bool,
}

/// A client's request to the controller. Each gets one [`Reply`], and `Events` any number.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Ask {
    /// `attach_token` comes from the keeper, for a job that the client will drive itself.
    Submit {
        submission: Submission,
        attach_token: Option<u64>,
    },
    Forecast(Submission),
    List(Listing),
    Describe(JobId),
    /// Answers once all these jobs have ended, or else when the timeout has run out.
    Await {
        scope: Scope,
        timeout: Duration,
    },
    /// Which of the jobs before `first` have ended since this moment, or can be waited for.
    ActiveSince {
        first: JobId,
        at: Micros,
    },
    Act(Verb, Vec<RunId>),
    Resize(RunId, Resize),
    Why(RunId),
    Reserve {
        name: String,
        delay: Duration,
        length: Option<Duration>,
        components: Vec<Demand>,
    },
    Unreserve(String),
    Drain {
        nodes: Vec<String>,
        is_drained: bool,
    },
    Reload(Box<Description>),
    Status,
    Events,
    /// Stop the pool when this connection ends.
    Lease,
    /// Answers when no job is left, and the connection ends when the controller has.
    Stop,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Verb {
    Cancel,
    Retry,
    /// Only what has failed, and what was dropped because of that.
    RetryFailed,
    Suspend,
    Resume,
    Hold,
    Release,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Resize {
    /// By resources that are free now.
    Grow(Box<Demand>),
    TakeOver(RunId),
    GiveUp(Vec<String>),
    LowerMemory(Megabytes),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Reply {
    Done,
    Refused(String),
    /// The pool itself is at fault.
    Failed(String),
    Submitted(JobId),
    /// `start` is `None` if it depends on a job without a time limit.
    Forecast {
        start: Option<Micros>,
        is_now: bool,
        parts: Vec<Part>,
        grant: Box<Grant>,
        /// The runs that would have to give way.
        preempted: Vec<RunId>,
    },
    Jobs(Vec<RunId>),
    Page(Page),
    Submission(Submission),
    Counts(Counts),
    /// What was acted on, and the refusals for the rest.
    Acted {
        done: Vec<RunId>,
        refused: Vec<String>,
    },
    Why {
        reason: String,
        expected: Option<Micros>,
    },
    Resized(Vec<Part>),
    Reserved(Reservation),
    Status(Box<Status>),
    Event(Micros, Box<Event>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Status {
    pub host: String,
    pub controller: u32,
    pub keeper: u32,
    pub policy: muster_model::resources::Policy,
    pub cluster_file: Option<PathBuf>,
    pub counts: Counts,
    pub nodes: Vec<NodeRow>,
    pub reservations: Vec<(String, Reservation)>,
    /// Why the journal cannot be written, if it cannot.
    pub journal_error: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NodeRow {
    pub name: String,
    pub cpus: u32,
    pub megabytes: Megabytes,
    /// Each name with its units.
    pub devices: Vec<(String, u64)>,
    pub is_drained: bool,
    pub lost: Option<String>,
    pub ends: Option<Micros>,
    /// What each run holds here, and whether it is suspended.
    pub runs: Vec<(RunId, Part, bool)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Event {
    /// With a word for what has just happened to it.
    Job(String, Box<Row>),
    Node(String, String),
}

/// All that the keeper is told, by whichever kind of caller.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ToKeeper {
    Controller(Command),
    Front(FromFront),
    Worker(FromWorker),
    /// Gets every running job's last [`Measurement`]s, and has new ones taken.
    Watch,
    /// Gets [`ToFront::Stacks`] of a submitted job, or a `Halt` with the reason why not.
    Stacks(RunId),
    /// With no controller to ask: cancels these jobs as far as they run, or all. Gets [`ToFront::Released`].
    Cancel(Vec<RunId>),
    /// With no controller to ask: ends all jobs, and then the keeper and this connection.
    Stop,
}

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
        submission: Submission,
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
    Halt(RunId, Cause),
    /// The front with this attach token waits in vain.
    Dismiss(u64, Cause),
    /// The run's verdict is in the journal.
    Settle(RunId),
    /// End all agents, and then the keeper.
    Close,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Verdict {
    pub run: RunId,
    pub attempt: u32,
    pub ending: Ending,
    pub next: Next,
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
    Joined(Vec<Node>),
    Lost {
        node: String,
        reason: String,
    },
    /// The front with this attach token no longer waits.
    Left(u64),
    /// The keeper has been told to end. It ends its jobs, and starts no more.
    Stopping,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct KeeperState {
    pub nodes: Vec<Node>,
    pub description: Option<Description>,
    /// With their attempts, and those whose verdicts are not settled among them.
    pub runs: Vec<(RunId, u32)>,
    pub verdicts: Vec<Verdict>,
    /// Of the fronts that wait.
    pub attach_tokens: Vec<u64>,
}

/// From a launch command that drives its own job on the pool's agents.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum FromFront {
    /// Gets a attach token, and later the job's grant.
    Queue,
    /// Gets the grant of a running job, for a launch inside it.
    Enter(RunId),
    /// The hosts of the job's nodes, in their order.
    Open(Vec<String>),
    Order(RangeSet, Order),
    /// The job's status, and the first line of its report.
    Concluded(u8, String),
}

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
    Report(NodeId, Report),
    /// The job must end, or will never start, with this status and for this reason.
    Halt(u8, String),
    /// The verdict has been taken.
    Released,
    Stacks(Vec<String>),
}

/// From `muster pool join`, which reaches further hosts for the keeper.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum FromWorker {
    Join(Vec<(HostId, Node)>),
    Report(JobKey, NodeId, Report),
    Lost(HostId, String),
    /// The hosts are about to go. The answer is [`ToWorker::Close`], once their jobs have ended.
    Leaving,
    Beat,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ToWorker {
    /// With the silence after which each end gives up on the other.
    Welcome(Result<Duration, String>),
    Open(JobKey, Vec<HostId>),
    Order(JobKey, RangeSet, Order),
    Forget(JobKey),
    Beat,
    /// The pool needs the hosts no more.
    Close,
}
