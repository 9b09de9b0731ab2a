//! The part of the wire-up that one node cannot settle alone.

use crate::{Exit, Proc, Procs, RangeSet, WorldId};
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
    /// As `Arrived`, in a job whose nodes may drop out. No agent holds it back to merge it with others.
    ArrivedAlone(FenceArrival),
    /// A rank's time in a fence is up, and its node has arrived there. The answer is `Withdrawn`, `Broken` or `Release`.
    Withdraw {
        fence: FenceId,
        proc: Proc,
    },
    /// A rank has raised an event for others.
    Event(Event),
    /// A fence has been open for a while, and these of the node's ranks wait in it.
    Stalled {
        fence: FenceId,
        protocol: Protocol,
        waiting: Procs,
        /// They cannot do without a member, even one that has finalized and ended well.
        needs_all: bool,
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
    /// A rank here wants what a rank elsewhere has committed, once that has made more than `after` commits.
    Fetch {
        proc: Proc,
        after: u32,
    },
    Fetched {
        proc: Proc,
        after: u32,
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
    /// The fence has ended without all its members, who get this answer.
    Broken {
        fence: FenceId,
        answer: WireAnswer,
    },
    /// The rank's node no longer counts as having arrived.
    Withdrawn {
        fence: FenceId,
        proc: Proc,
    },
    /// The job goes on without these ranks, and no fence waits for them.
    Gone(Procs, Departure),
    Event(Event),
    /// A debugger has found the ranks, which have been kept waiting for that.
    Proceed,
    Answer {
        id: QuestionId,
        answer: WireAnswer,
    },
    Fetch {
        proc: Proc,
        after: u32,
        asker: NodeId,
    },
    /// `None` if the rank will make no such commit.
    Fetched {
        proc: Proc,
        after: u32,
        data: Option<Committed>,
    },
}

/// How ranks have left a job that goes on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Departure {
    /// That is no failure, so nobody is told.
    Finished,
    Failed(Exit),
    /// With their host.
    Lost,
}

/// A PMIx event on its way to the ranks that have asked for it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    pub code: i32,
    pub source: Proc,
    pub targets: Procs,
    /// An array of PMIx's keys and values, in the newest encoding.
    pub details: ByteBuf,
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

    /// The barrier of a group has the group's tag behind that word.
    pub fn is_barrier(&self) -> bool {
        self.purpose.starts_with(Self::BARRIER)
    }

    pub fn is_pmi(&self) -> bool {
        self.is_barrier() || self.purpose == Self::START_UP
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
    Publish(Vec<Name>),
    /// Waits for all the keys to appear, if `timeout` is above zero.
    Lookup {
        keys: Vec<String>,
        timeout: Duration,
    },
    /// No keys stand for all that the rank has published, or all of that with this persistence.
    Unpublish {
        keys: Vec<String>,
        persistence: Option<Persistence>,
    },
    Spawn(Spawn),
    /// Finds the worlds of these names in other launches. They are announced ahead of the answer.
    FindWorlds(Vec<String>),
    /// `dismisses` says that the signal is meant to end the ranks, which is then no failure.
    Signal {
        procs: Procs,
        signal: i32,
        dismisses: bool,
    },
    Processes(WorldId),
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
    /// A launch that the request depends on has ended.
    Unreachable,
    /// By rank.
    Processes(WorldId, Vec<RankProcess>),
}

/// A rank's process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RankProcess {
    /// Zero until it has started.
    pub pid: u32,
    pub has_ended: bool,
}

/// A published name, with its value and the rank that has published it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Name {
    pub key: String,
    pub owner: Proc,
    /// The name of the owner's job, if that is another launch.
    pub launch: Option<String>,
    /// A PMIx value in the newest encoding, whichever protocol brought it.
    pub value: ByteBuf,
    pub persistence: Persistence,
}

/// How long a name stays published. None outlasts its launch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Persistence {
    FirstRead,
    /// Until its owner has ended.
    Rank,
    /// Until its owner's world has ended.
    World,
    #[default]
    Launch,
}

/// The key under which MPICH looks for the kinds of memory that it should support.
pub const MEMORY_KINDS: &str = "PMI_mpi_memory_alloc_kinds";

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
    /// How many commits the client has made.
    pub count: u32,
    pub bytes: ByteBuf,
}

/// Bytes that travel as one piece.
pub use serde_bytes::ByteBuf as Bytes;
