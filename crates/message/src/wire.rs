//! The part of the wire-up that one node cannot settle alone.

use crate::{Proc, Procs, RangeSet, WorldId};
use muster_model::{NodeId, Protocol};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use std::{ffi::OsString, time::Duration};

muster_model::id! {
    /// Pairs an answer with a question of one shepherd.
    QuestionId
}

/// What a node's wire-up server tells or asks the job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum WireReport {
    /// The members on some nodes have all entered a fence.
    Arrived(FenceArrival),
    /// A fence has been open for a while, and these of the node's ranks wait in it.
    Stalled {
        fence: FenceId,
        protocol: Protocol,
        waiting: Procs,
    },
    Abort {
        proc: Proc,
        code: i32,
        message: String,
    },
    Ask {
        id: QuestionId,
        proc: Proc,
        question: WireQuestion,
    },
    /// A rank here wants what a rank elsewhere has committed.
    Fetch(Proc),
    Fetched {
        proc: Proc,
        asker: NodeId,
        data: Option<Committed>,
    },
}

/// What the job tells a node's wire-up server.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum WireOrder {
    /// All members have entered. `context` is a number that no other fence of the job gets.
    Release {
        fence: FenceId,
        context: u64,
        puts: Vec<(String, String)>,
    },
    Answer {
        id: QuestionId,
        answer: WireAnswer,
    },
    Fetch {
        proc: Proc,
        asker: NodeId,
    },
    /// `None` if the rank has ended without committing.
    Fetched {
        proc: Proc,
        data: Option<Committed>,
    },
}

/// What tells one series of fences from another.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct FenceKey {
    pub members: Procs,
    /// Empty for a plain PMIx fence; otherwise the operation that it stands for, such as making a named group.
    pub purpose: String,
}

impl FenceKey {
    /// The purpose of a PMI barrier, which never meets a PMIx fence.
    pub const BARRIER: &str = "barrier";
    /// The purpose of the fence that a PMI client enters, without waiting, as it starts up. No barrier can stand for
    /// the start-up: on one host, MPICH 5 waits for its peers in shared memory, and makes its first in `MPI_Finalize`.
    pub const START_UP: &str = "start-up";

    pub fn is_pmi(&self) -> bool {
        [Self::BARRIER, Self::START_UP].contains(&self.purpose.as_str())
    }
}

/// One fence among those that share a key, which are numbered in order.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct FenceId {
    pub key: FenceKey,
    /// How many fences of the series came before.
    pub round: u64,
}

/// Word that all members on some of a fence's nodes have entered it, with the keys that they have put.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FenceArrival {
    pub fence: FenceId,
    /// Every node that has members.
    pub nodes: RangeSet,
    /// The nodes that this arrival speaks for.
    pub arrived: RangeSet,
    /// What their ranks have put into the world's store since the last fence.
    pub puts: Vec<(String, String)>,
}

/// A rank's request that only the job can answer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum WireQuestion {
    /// `once` makes the first lookup remove the names.
    Publish {
        names: Vec<Name>,
        once: bool,
    },
    /// Waits for all the keys to appear, if `timeout` is above zero.
    Lookup {
        keys: Vec<String>,
        timeout: Duration,
    },
    /// No keys stand for all that the rank has published.
    Unpublish {
        keys: Vec<String>,
    },
    Spawn(Spawn),
}

/// The job's reply to a [`WireQuestion`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum WireAnswer {
    Done,
    Found(Vec<Name>),
    NotFound,
    Taken,
    TimedOut,
    Spawned(WorldId),
    Failed,
}

/// A published name, with its value and the rank that has published it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Name {
    pub key: String,
    pub owner: Proc,
    /// A PMIx value in the newest encoding, whichever protocol brought it.
    pub value: ByteBuf,
}

/// A rank's request to start a further world.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Spawn {
    pub apps: Vec<SpawnApp>,
    /// What the new world's store starts with.
    pub stored: Vec<(String, String)>,
}

/// One program of a [`Spawn`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SpawnApp {
    pub argv: Vec<OsString>,
    pub count: u32,
    pub env: Vec<(OsString, OsString)>,
    pub folder: Option<OsString>,
    pub info: Vec<SpawnKey>,
    /// The hosts that `info` names get their counts in turn, as under Hydra. Otherwise the counts are slots, which
    /// the running ranks fill too, as under Open MPI.
    pub deals_hosts: bool,
}

/// An entry of the info object of a spawn, under the name that an MPI program gives it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SpawnKey {
    pub name: String,
    pub value: String,
    /// For a key that names a hostfile: its content, or why the parent's shepherd could not read it.
    pub file: Option<Result<ByteBuf, String>>,
}

impl SpawnKey {
    pub fn new(name: &str, value: &str) -> Self {
        Self { name: name.into(), value: value.into(), file: None }
    }

    pub fn names_hostfile(&self) -> bool {
        matches!(self.name.as_str(), "hostfile" | "machinefile" | "add-hostfile")
    }
}

/// The two ways in which PMIx clients pack their data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Encoding {
    /// Fixed-width big-endian integers, up to PMIx 3.
    V3,
    /// Base-128 integers, from PMIx 4.
    V41,
}

/// What a PMIx client has committed, as it packed it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Committed {
    pub encoding: Encoding,
    pub bytes: ByteBuf,
}

/// Bytes that travel as one piece.
pub use serde_bytes::ByteBuf as Bytes;
