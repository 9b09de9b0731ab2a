//! What clients and the controller say to each other.

pub use crate::keeper::protocol::*;

use crate::grant::Grant;
use crate::job_table::{Counts, Listing, Page, Row, Scope, Unreadable};
use crate::journal::format::{Micros, Part, Reservation};
use crate::nodes::PoolHosts;
use muster_model::resources::{Cluster, Demand, JobId, Megabytes, RunId};
use muster_model::{HostSettings, JobSpec, Remote};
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
        spec: Box<JobSpec>,
        attach_token: Option<u64>,
    },
    Forecast(Box<JobSpec>),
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
    Spec(Result<Box<JobSpec>, Unreadable>),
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
