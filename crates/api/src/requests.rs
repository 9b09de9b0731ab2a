//! Each request, followed by its answer.

use crate::{AllocAdd, AllocList, AllocRemove, SourceAdded, Supply};
use crate::{
    ApiError, Counts, Cursor, JobRef, JobRow, JobState, Micros, NodeRow, NodeShare, PoolEvent, Report, ReportPage,
    ReservationRow, Scope, Sealed, seconds,
};
use muster_model::resources::{Demand, JobId, Megabytes};
use muster_model::{JobSpec, SignalTarget};
use serde::de::{DeserializeOwned, MapAccess};
use serde::{Deserialize, Serialize};
use std::path::PathBuf;

/// A type of request.
pub trait Method: Serialize {
    /// The key under which a line holds it.
    const NAME: &str;
    type Answer: Serialize + DeserializeOwned;
}

macro_rules! methods {
    ($($name:literal: $request:ident -> $answer:ty,)*) => {
        /// Any request, as the controller gets it.
        #[derive(Clone, Debug, PartialEq)]
        pub enum Call {
            $($request($request),)*
        }

        /// Any answer, as the controller gives it.
        #[derive(Clone, Debug, Serialize)]
        #[serde(untagged)]
        pub enum Answer {
            $($request(Box<$answer>),)*
        }

        impl Call {
            /// The names of all requests.
            pub const NAMES: &[&str] = &[$($name,)*];

            /// Reads the map's next value as the request of this name, if there is such a one.
            pub(crate) fn read<'de, A: MapAccess<'de>>(name: &str, map: &mut A) -> Result<Option<Self>, A::Error> {
                Ok(match name {
                    $($name => Some(Self::$request(map.next_value()?)),)*
                    _ => None,
                })
            }
        }

        $(impl Method for $request {
            const NAME: &str = $name;
            type Answer = $answer;
        })*
    };
}

methods! {
    "submit": Submit -> Submitted,
    "forecast": Forecast -> Prospect,
    "list": List -> Page,
    "report": Report -> ReportPage,
    "describe": Describe -> Described,
    "wait": Wait -> Progress,
    "active": Active -> ActiveJobs,
    "why": Why -> Explanation,
    "act": Act -> Acted,
    "update": Update -> Done,
    "signal": Signal -> Acted,
    "resize": Resize -> Resized,
    "reserve": Reserve -> ReservationRow,
    "unreserve": Unreserve -> Done,
    "drain": Drain -> Done,
    "alloc_add": AllocAdd -> SourceAdded,
    "alloc_list": AllocList -> Supply,
    "alloc_remove": AllocRemove -> Done,
    "reload": Reload -> Done,
    "status": Status -> PoolStatus,
    "nodes": Nodes -> ClusterStatus,
    "events": Events -> PoolEvent,
    "lease": Lease -> Done,
    "stop": Stop -> Done,
}

/// The answer that says no more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Done {}

/// Queues a job. The answer comes once the journal has it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Submit {
    pub spec: Box<JobSpec>,
    /// From the keeper, for a job that the client will drive itself.
    pub attach_token: Option<u64>,
}

/// The job that has been queued.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Submitted {
    pub id: JobId,
    /// The pool had a job with this key already, and has queued nothing.
    #[serde(default)]
    pub existing: bool,
    /// For people: the job waits for nodes that the pool will not ask for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
}

/// Asks when and where a job would start, and queues nothing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Forecast {
    pub spec: Box<JobSpec>,
}

/// When and where a job would start.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Prospect {
    /// `None` if it depends on a job without a time limit.
    #[serde(with = "seconds::optional")]
    pub start: Option<Micros>,
    pub now: bool,
    pub nodes: Vec<NodeShare>,
    /// The jobs that would have to give way.
    pub preempts: Vec<JobRef>,
    /// All that a plan for these nodes needs.
    pub grant: Sealed,
}

/// Lists jobs in the order of their ids. A row must pass every filter that is given.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct List {
    pub jobs: Scope,
    /// Only rows with something in one of these states.
    pub states: Vec<JobState>,
    /// Only jobs with one of these names.
    pub names: Option<Vec<String>>,
    /// Only jobs with one of these keys.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub keys: Option<Vec<String>>,
    /// Only jobs that had not ended before this moment.
    #[serde(with = "seconds::optional")]
    pub since: Option<Micros>,
    /// Only jobs that had been submitted by this moment.
    #[serde(with = "seconds::optional")]
    pub until: Option<Micros>,
    /// A row for each element of an array, in place of one for the whole.
    pub elements: bool,
    /// The `next` of the page before.
    pub after: Option<JobRef>,
    /// At most [`crate::LONGEST_PAGE`].
    pub limit: u32,
}

impl Default for List {
    fn default() -> Self {
        Self {
            jobs: Scope::ALL,
            states: JobState::ALL.into(),
            names: None,
            keys: None,
            since: None,
            until: None,
            elements: false,
            after: None,
            limit: 1000,
        }
    }
}

/// Some rows of a listing. A client that only passes them on can take them as raw JSON.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Page<Row = JobRow> {
    pub jobs: Vec<Row>,
    /// Of the whole scope, whatever the filters.
    pub counts: Counts,
    /// Where to go on, if the page is full.
    pub next: Option<JobRef>,
    /// The highest id of any job that the pool has.
    pub latest: Option<JobId>,
}

/// Asks for a job's spec.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Describe {
    pub id: JobId,
}

/// A job as it is stored.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Described {
    Spec(Box<JobSpec>),
    /// Its record is lost, or makes no sense to this release.
    Unreadable {
        reason: String,
        /// Its output may have gone elsewhere than to the pool's log.
        may_name_files: bool,
    },
}

/// Answers once all these jobs have ended, or else when the timeout has passed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Wait {
    pub jobs: Scope,
    #[serde(with = "seconds::optional")]
    pub timeout: Option<Micros>,
}

/// How far some jobs have come.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Progress {
    /// All of them have ended.
    pub ended: bool,
    counts: Counts,
    /// Those of the cancelled ones that were to run only after a failure which never came.
    not_needed: u64,
}

impl Progress {
    pub fn of(counts: Counts) -> Self {
        Self { ended: counts.unfinished() == 0, counts, not_needed: counts.unneeded }
    }

    pub fn counts(&self) -> Counts {
        let mut counts = self.counts;
        counts.unneeded = self.not_needed;
        counts
    }
}

/// Asks which of the jobs before an id have ended since a moment, or are worth waiting for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Active {
    pub before: JobId,
    #[serde(with = "seconds")]
    pub since: Micros,
}

/// The jobs that are or were active, in rising order.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ActiveJobs {
    pub jobs: Vec<JobRef>,
}

/// Asks why a job waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Why {
    pub job: JobRef,
}

/// Why a job waits, and until when.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Explanation {
    pub reason: String,
    #[serde(with = "seconds::optional")]
    pub expected_start: Option<Micros>,
}

/// Does one thing to each of some jobs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Act {
    pub verb: Verb,
    /// An empty list means no job, so that a client's slip cancels nothing.
    #[serde(default)]
    pub jobs: Vec<JobRef>,
    /// In place of `jobs`: every job that the verb suits.
    #[serde(default)]
    pub all: bool,
}

/// What can be done to a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verb {
    Cancel,
    Retry,
    /// Only what has failed, and what was dropped because of that.
    RetryFailed,
    /// Start again what runs or has ended, however it has.
    Requeue,
    /// The same, but the job is held.
    RequeueHeld,
    Suspend,
    Resume,
    Hold,
    Release,
    /// Drop the record of a job that has ended.
    Forget,
}

/// The jobs that were acted on, and the others.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Acted {
    pub done: Vec<JobRef>,
    pub refused: Vec<NotActed>,
}

/// A job that was not acted on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NotActed {
    pub job: JobRef,
    pub error: ApiError,
}

/// Gives an unfinished job another spec. What runs of it keeps all but its name, its labels and its time limit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Update {
    pub id: JobId,
    pub spec: Box<JobSpec>,
    /// What has failed or was cancelled counts as waiting, since it is about to be retried.
    #[serde(default)]
    pub for_retry: bool,
}

/// Sends running jobs a signal.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Signal {
    pub jobs: Vec<JobRef>,
    pub signal: i32,
    #[serde(default)]
    pub target: SignalTarget,
}

/// Changes what a running job holds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Resize {
    pub job: JobRef,
    pub change: SizeChange,
}

/// One way to grow or shrink.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SizeChange {
    /// That are free now.
    AddCpus(u32),
    /// Whole ones that are free now.
    AddNodes(u32),
    /// Ends this job, and takes what it holds.
    TakeOver(JobRef),
    DropNodes(Vec<String>),
    /// The most on each node.
    Mem(Megabytes),
}

/// What a job holds after a change.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Resized {
    pub nodes: Vec<NodeShare>,
}

/// Keeps resources free for the jobs that name the reservation.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Reserve {
    pub name: String,
    /// From now to its start.
    #[serde(default, with = "seconds")]
    pub delay: Micros,
    #[serde(default, with = "seconds::optional")]
    pub length: Option<Micros>,
    pub demands: Vec<Demand>,
}

/// Ends a reservation.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Unreserve {
    pub name: String,
}

/// Takes nodes out of service once their jobs have ended, or back into it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Drain {
    pub nodes: Vec<String>,
    pub drained: bool,
}

/// Applies a cluster file, as `muster pool reload` has read it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Reload {
    pub description: Sealed,
}

/// Asks for the pool's processes, nodes and reservations.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Status {}

/// A running pool.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PoolStatus {
    /// Of muster, with its build.
    pub release: String,
    pub host: String,
    pub controller: u32,
    pub keeper: u32,
    /// For people.
    pub policy: String,
    #[serde(with = "muster_model::plain")]
    pub cluster_file: Option<PathBuf>,
    pub counts: Counts,
    pub nodes: Vec<NodeRow>,
    /// A job that its nodes cannot hold waits for others to join.
    #[serde(default)]
    pub awaits_nodes: bool,
    pub reservations: Vec<ReservationRow>,
    /// Why the journal cannot be written, if it cannot.
    pub journal_error: Option<String>,
    /// Only once it has lasted for a while.
    pub standstill: Option<Standstill>,
}

/// None of the waiting jobs will start unless somebody acts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Standstill {
    pub cause: StandstillCause,
    /// For people.
    pub reason: String,
    /// Some client is waiting for jobs to start or to end.
    pub is_awaited: bool,
}

/// What keeps all waiting jobs from starting.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum StandstillCause {
    NoNodeIsLeft,
    /// They need hosts that the pool is trying to reach.
    HostsAreAbsent,
    /// They are held, or need what the pool lacks.
    #[serde(other)]
    Other,
}

/// Asks for the pool's status, with the nodes' hardware and the partitions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Nodes {}

/// A running pool, and its cluster.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ClusterStatus {
    pub status: PoolStatus,
    pub cluster: Sealed,
}

/// Follows what happens. It gets any number of answers, starting with `listening`, until an error ends them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Events {
    /// Begin with the events behind this place, and not with the next one.
    pub after: Option<Cursor>,
}

/// Stops the pool when this connection ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Lease {}

/// Stops the pool. The answer comes when no job is left, and the connection ends when the controller has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Stop {}
