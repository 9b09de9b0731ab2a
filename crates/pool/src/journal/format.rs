//! The records of format 2, which every later release must read.
//!
//! They are encoded with postcard, so the order of fields and variants is the format. A variant may be added at the end
//! of its enum; any other change is a new format. No type of another crate may come in. What may grow, such as a job's
//! spec, is JSON inside a text, where the names are the format.

use serde::{Deserialize, Serialize};
use std::rc::Rc;

pub const VERSION: u32 = 2;

/// Microseconds: a span, or a moment since 1970.
pub type Micros = u64;

/// A [`Record::Text`] by its place among them, from 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TextId(pub u32);

/// Each record adds something or replaces it whole, so a compacted journal needs no records of its own.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Record {
    /// Bytes that any number of jobs refer to.
    Text(Rc<[u8]>),
    /// The next job. Their ids count from 1.
    Job {
        submitted: Micros,
        /// What is seldom the same for two jobs, as [`StoredSpec`] describes it.
        own: TextId,
        job: JobRecord,
    },
    Flags {
        job: u32,
        flags: Flags,
    },
    Run {
        job: u32,
        element: Option<u32>,
        run: RunRecord,
    },
    /// `None` ends the reservation.
    Reservation {
        name: String,
        reservation: Option<ReservationRecord>,
    },
    Drain {
        node: String,
        is_drained: bool,
    },
    /// A step of the run's latest attempt, when it has started and again when it has ended.
    Step {
        job: u32,
        element: Option<u32>,
        step: StepRecord,
    },
    /// It comes ahead of the `Run` that ends the attempt. What a later `Run` makes needless is dropped with that.
    Setbacks {
        job: u32,
        element: Option<u32>,
        setbacks: SetbackRecord,
    },
    /// Takes the place of the job's `Job` record. Its array stays as it is.
    Update {
        id: u32,
        own: TextId,
        job: JobRecord,
    },
    /// Drops all that is known of a job which has ended. Its id is not used again.
    Forget {
        job: u32,
    },
    /// In a compacted journal, stands for the next `jobs` jobs, which have been forgotten.
    Forgotten {
        jobs: u16,
        /// How many numbers the elements of arrays have had before the next array that is not forgotten.
        elements: u64,
    },
    /// A source of allocations, in JSON.
    Source {
        id: u32,
        json: Box<str>,
    },
    /// An allocation that has been asked for, in JSON. `None` drops one that has long ended.
    Allocation {
        id: u32,
        json: Option<Box<str>>,
    },
}

/// What a run's earlier attempts mean for its next one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SetbackRecord {
    /// The latest attempt that has been taken into account.
    pub attempt: u32,
    /// How many have ended because a node went down under them.
    pub losses: u32,
    /// The nodes on which it has failed, the latest last.
    pub failed_on: Vec<String>,
    pub remnant: Option<Remnant>,
}

/// Processes of an attempt that may be left on nodes which were out of reach when it ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Remnant {
    pub nodes: Vec<String>,
    pub since: Micros,
    /// How long they last as far as is known, which must do for a node that the pool no longer has.
    pub expected: Micros,
    /// How long they last if their node has been cut off without anybody's knowledge.
    pub longest: Micros,
}

/// A submitted job. What has a field here is stored nowhere else, so the queue can keep a job whose spec it cannot read.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobRecord {
    pub spec: StoredSpec,
    /// The working folder's path.
    pub folder: TextId,
    pub name: Option<TextId>,
    /// Each range's first element, last element and step, in rising order. Empty for a single job.
    pub array: Box<[(u32, u32, u32)]>,
    pub priority: i32,
    pub time_limit: Option<Micros>,
    pub retries: u32,
    pub may_requeue: bool,
    /// Names the front that waits to drive the job, if one does.
    pub attach_token: Option<u64>,
}

/// What the journal has of a job's spec.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum StoredSpec {
    /// The job's own text has its arguments and the names of its output files, in JSON.
    Whole(SpecTexts),
    /// An older format had words that could not be made into a spec. The job's own text is its command, for listings.
    Refused { reason: TextId, may_name_files: bool },
    /// The record was in a damaged part of the journal.
    #[default]
    Lost,
}

/// The parts of a spec that many jobs may share, each in JSON.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SpecTexts {
    /// All that is stored nowhere else, whole or as changes to another such text.
    pub common: TextId,
    /// Whole, or as changes to another.
    pub environment: TextId,
    pub dependencies: Option<TextId>,
    /// The lines of a file of commands.
    pub commands: Option<TextId>,
    pub script: Option<TextId>,
}

/// What has been done to a whole job since it was submitted.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Flags {
    pub is_held: bool,
    /// What became of the elements that have no [`Record::Run`]. Without it, they wait.
    pub dropped: Option<Box<RunEnd>>,
}

/// A single job or an element of an array, with its latest attempt.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RunRecord {
    pub attempts: u32,
    /// The failed attempts that count against the job's retries.
    pub failures: u32,
    /// Why it was last put back into the queue.
    pub requeued: Option<EndCause>,
    pub started: Option<Micros>,
    pub parts: Box<[ShareRecord]>,
    pub stage: Stage,
}

/// Whether a run waits, holds resources or has ended.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stage {
    #[default]
    Waiting,
    Holding(HoldingRecord),
    Ended(RunEnd),
}

/// A run that has its resources.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HoldingRecord {
    /// When it last started, was suspended or was resumed.
    pub since: Micros,
    /// How long it had run by then.
    pub ran: Micros,
    pub pause: Option<StoredPause>,
    /// Why it has been told to stop, and whether it will run again.
    pub stop: Option<(EndCause, bool)>,
}

/// Why a run is suspended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum StoredPause {
    Indefinite,
    Displaced,
    Slice,
}

/// How and when a run has ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RunEnd {
    pub at: Micros,
    pub cause: EndCause,
    /// As `muster run` would have ended. `None` if that is not known, or nothing ran.
    pub status: Option<u8>,
    pub message: Box<str>,
    pub usage: RunUsage,
}

/// What the kernel has told of the processes of a run or of a step. It is all zeros if nothing is known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RunUsage {
    /// The signal that ended the rank which decided the status.
    pub signal: Option<u8>,
    /// User and system time, summed over all ranks.
    pub cpu: Micros,
    /// The most memory that one rank has had.
    pub peak_bytes: u64,
}

/// One launch inside a run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StepRecord {
    /// Counts from 0 in each attempt.
    pub number: u32,
    pub name: Box<str>,
    /// As a folded list of hosts.
    pub nodes: Box<str>,
    pub tasks: u32,
    pub started: Micros,
    pub end: Option<StepEnd>,
}

/// How a step has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StepEnd {
    pub at: Micros,
    /// `None` if its run has ended without word of it.
    pub status: Option<u8>,
    pub usage: RunUsage,
}

/// Why a run has ended, or was put back into the queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum EndCause {
    Completed,
    Failed,
    Cancelled,
    TimedOut,
    OutOfMemory,
    Preempted,
    NodeLost,
    PoolStopped,
    /// Its agents were gone when the pool started again.
    AgentLost,
    NotImmediate,
    DependencyFailed,
    ReservationOver,
    TakenOver,
    Requeued,
    TooManyFailures,
}

/// What one component of a job has of one node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ShareRecord {
    pub node: Box<str>,
    pub component: u32,
    pub sharing: StoredSharing,
    /// The selector's logical ids, as a list such as `0-3,8`.
    pub cpus: Box<str>,
    /// The OS indexes behind them, if the job is bound.
    pub bound_to: Option<Box<str>>,
    pub slots: u32,
    pub megabytes: u64,
    pub devices: Box<[DeviceRecord]>,
}

/// What a job has to itself on a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum StoredSharing {
    Shared,
    Cpus,
    Node,
}

/// What a job has of one device.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeviceRecord {
    pub name: Box<str>,
    /// Among the node's devices of this name.
    pub index: u32,
    pub units: u64,
}

/// Resources that are kept for the jobs that name them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReservationRecord {
    pub start: Micros,
    pub end: Option<Micros>,
    pub parts: Box<[ShareRecord]>,
}
