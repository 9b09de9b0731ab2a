//! The records of format 1, as postcard has them. The types that it shares with format 2 are as frozen as these.

use muster_pool::journal::format::{self, EndCause, HoldingRecord, Micros, ReservationRecord, ShareRecord, TextId};
use serde::Deserialize;

pub const VERSION: u32 = 1;

/// A record as format 1 stored it.
#[derive(Deserialize)]
pub enum OldRecord {
    /// Bytes that any number of jobs refer to.
    Text(Box<[u8]>),
    /// The next job. Their ids count from 1.
    Job(OldJob),
    Flags {
        job: u32,
        flags: OldFlags,
    },
    Run {
        job: u32,
        element: Option<u32>,
        run: OldRun,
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
}

/// A submission as it was typed.
#[derive(Deserialize)]
pub struct OldJob {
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

/// A job's flags as format 1 stored them.
#[derive(Deserialize)]
pub struct OldFlags {
    pub is_held: bool,
    /// What became of the elements that have no [`OldRecord::Run`]. Without it, they wait.
    pub dropped: Option<Box<OldEnding>>,
}

/// A single job or an element of an array, with its latest attempt.
#[derive(Deserialize)]
pub struct OldRun {
    pub attempts: u32,
    /// The failed attempts that count against the job's retries.
    pub failures: u32,
    /// Why it was last put back into the queue.
    pub requeued: Option<EndCause>,
    pub started: Option<Micros>,
    pub parts: Box<[ShareRecord]>,
    pub stage: OldStage,
}

/// How far a run had come, as format 1 stored it.
#[derive(Deserialize)]
pub enum OldStage {
    Waiting,
    Holding(HoldingRecord),
    Ended(OldEnding),
}

/// The end of a run as format 1 stored it.
#[derive(Deserialize)]
pub struct OldEnding {
    at: Micros,
    cause: EndCause,
    status: Option<u8>,
    message: Box<str>,
}

impl From<OldEnding> for format::RunEnd {
    fn from(OldEnding { at, cause, status, message }: OldEnding) -> Self {
        Self { at, cause, status, message, usage: Default::default() }
    }
}

impl From<OldFlags> for format::Flags {
    fn from(OldFlags { is_held, dropped }: OldFlags) -> Self {
        Self { is_held, dropped: dropped.map(|ending| Box::new((*ending).into())) }
    }
}

impl From<OldRun> for format::RunRecord {
    fn from(OldRun { attempts, failures, requeued, started, parts, stage }: OldRun) -> Self {
        let stage = match stage {
            OldStage::Waiting => format::Stage::Waiting,
            OldStage::Holding(holding) => format::Stage::Holding(holding),
            OldStage::Ended(ending) => format::Stage::Ended(ending.into()),
        };
        Self { attempts, failures, requeued, started, parts, stage }
    }
}
