//! The records of version 1, which every later release must read.
//!
//! They are encoded with postcard, so the order of fields and variants is the format. Nothing here may change, and no
//! type of another crate may come in: a change is a new version, with a reader for this one kept beside it.

use serde::{Deserialize, Serialize};
use std::rc::Rc;

pub const VERSION: u32 = 1;

/// Microseconds: a span, or a moment since 1970.
pub type Micros = u64;

/// A [`Record::Text`] by its place among them, from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TextId(pub u32);

/// Each record adds something or replaces it whole, so a compacted journal needs no records of its own.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Record {
    /// Bytes that any number of jobs refer to.
    Text(Rc<[u8]>),
    /// The next job. Their ids count from 1.
    Job(Job),
    Flags {
        job: u32,
        flags: Flags,
    },
    Run {
        job: u32,
        element: Option<u32>,
        run: Run,
    },
    /// `None` ends the reservation.
    Reservation {
        name: String,
        reservation: Option<Reservation>,
    },
    Drain {
        node: String,
        is_drained: bool,
    },
}

/// A submission as it was typed. Command lines are a fixed interface, so any release can read one again.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Job {
    pub submitted: Micros,
    /// The command's name and its arguments, each followed by a zero byte.
    pub words: TextId,
    /// `NAME=VALUE`, each followed by a zero byte.
    pub environment: TextId,
    pub folder: TextId,
    /// The path and the content of each file that the words made muster read.
    pub files: Box<[(TextId, TextId)]>,
    /// The programs and their arguments, for listings.
    pub command: TextId,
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

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Flags {
    pub is_held: bool,
    /// What became of the elements that have no [`Record::Run`]. Without it, they wait.
    pub dropped: Option<Box<Ending>>,
}

/// A single job or an element of an array, with its latest attempt.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Run {
    pub attempts: u32,
    /// The failed attempts that count against the job's retries.
    pub failures: u32,
    /// Why it was last put back into the queue.
    pub requeued: Option<Cause>,
    pub started: Option<Micros>,
    pub parts: Box<[Part]>,
    pub stage: Stage,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stage {
    #[default]
    Waiting,
    Holding(Holding),
    Ended(Ending),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Holding {
    /// When it last started, was suspended or was resumed.
    pub since: Micros,
    /// How long it had run by then.
    pub ran: Micros,
    pub pause: Option<Pause>,
    /// Why it has been told to stop, and whether it will run again.
    pub stop: Option<(Cause, bool)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Pause {
    Indefinite,
    Displaced,
    Slice,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ending {
    pub at: Micros,
    pub cause: Cause,
    /// As `muster run` would have ended. `None` if that is not known, or nothing ran.
    pub status: Option<u8>,
    pub message: Box<str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cause {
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
}

/// What one component of a job has of one node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Part {
    pub node: Box<str>,
    pub component: u32,
    pub sharing: SharingMode,
    /// The selector's logical ids, as a list such as `0-3,8`.
    pub cpus: Box<str>,
    /// The OS indexes behind them, if the job is bound.
    pub bound_to: Option<Box<str>>,
    pub slots: u32,
    pub megabytes: u64,
    pub devices: Box<[Device]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SharingMode {
    Shared,
    Cpus,
    Node,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Device {
    pub name: Box<str>,
    /// Among the node's devices of this name.
    pub index: u32,
    pub units: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reservation {
    pub start: Micros,
    pub end: Option<Micros>,
    pub parts: Box<[Part]>,
}
