//! What a shepherd tells its job.

use crate::{Frame, NodeView, Proc, WireReport, WorldId};
use muster_model::Stream;
use serde::{Deserialize, Serialize};
use std::{ffi::OsString, time::Duration};

/// One message from a shepherd to its job. `Done` is the last.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Report {
    /// The offered files that are not in the node's cache, by their indexes.
    Lacks(Vec<u32>),
    /// One more piece is stored, and if it was a file's last, the file has the right hash.
    Stored,
    /// The variables of the quick start that suit this node, ahead of `Prepared` for a first world that spans nodes.
    QuickStart(Vec<(String, String)>),
    /// `port` is free for the rendezvous, if one is wanted and rank 0 is on this node.
    Prepared {
        world: WorldId,
        port: Option<u16>,
    },
    /// The node's part of the world cannot start.
    Refused {
        world: WorldId,
        refusal: StartRefusal,
    },
    /// All the node's ranks of the world have started. The groups follow the order of the ranks.
    Started {
        world: WorldId,
        groups: Vec<StartedRanks>,
    },
    /// The backtrace of a rank that has crashed, ahead of its end.
    Crashed(Proc, Result<Vec<Frame>, String>),
    Ended(Ending),
    Output(Chunk),
    /// Only between a shepherd and its parent: output whose bytes lie in the memory that they share.
    SharedOutput {
        chunk: Chunk,
        length: usize,
    },
    /// The last `Order::Input` has been passed on. `more` is false once no rank on the node reads any longer.
    InputTaken {
        more: bool,
    },
    /// A line for the user, from muster itself.
    Notice(String),
    /// The shepherd cannot do its work, so the job must end.
    Failed(String),
    /// The job must end for this reason, and its ranks may write a checkpoint first.
    Interrupted(String),
    /// The job has passed its `Order::LimitMemory`, by these figures, and its processes have been killed.
    OutOfMemory(String),
    /// A batch system has sent SIGTERM to the job on this node, and will kill what is left of it. This comes ahead of
    /// the ends of the ranks that have had the signal.
    Terminated,
    /// The node's ranks have ended, and it waits for processes that filter their output.
    Filtering,
    /// A path that must not outlast the job. The shepherd's parent removes it if the shepherd is killed.
    CleanupPaths(OsString),
    Wire(WireReport),
    Inspected(NodeView),
    Measured(NodeView),
    /// The node has fallen silent, and will count as lost after this time. Whoever noticed says so in its name.
    Silent(Duration),
    /// The silence is over.
    Heard,
    /// The shepherd is gone or out of reach, for this reason. Whoever noticed says so in its name.
    Lost(String),
    /// Nothing of the job is left on the node, and all its output has been sent.
    Done,
}

/// Ranks that follow each other on a node, and run the same file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StartedRanks {
    pub program: OsString,
    pub pids: Vec<u32>,
}

/// Why a node cannot start its ranks, with the status that the job ends with.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StartRefusal {
    pub status: u8,
    pub message: String,
}

/// How a process has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Exit {
    Code(u8),
    Signal(i32),
}

impl Exit {
    /// As a shell would give it.
    pub fn status(self) -> u8 {
        match self {
            Self::Code(code) => code,
            Self::Signal(signal) => 128 | signal as u8,
        }
    }
}

/// How far a rank has come with its wire-up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    #[default]
    Unconnected,
    Connected,
    Finalized,
}

/// What a rank has used by its end.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    pub wall: Duration,
    /// Of the rank and the children that it waited for.
    pub cpu: Duration,
    pub peak_bytes: u64,
}

/// All that is known of a rank that has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ending {
    pub proc: Proc,
    pub pid: u32,
    pub exit: Exit,
    pub phase: Phase,
    pub links_mpi: bool,
    /// The shepherd had been told to stop the job by then.
    pub was_stopped: bool,
    pub usage: Usage,
}

/// A piece of one rank's output: whole lines, unless it says otherwise.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Chunk {
    pub proc: Proc,
    pub stream: Stream,
    #[serde(with = "serde_bytes")]
    pub bytes: Vec<u8>,
    /// The start of a line whose rest is slow to come, such as a prompt.
    pub unfinished: bool,
    /// For a chunk that goes on with an unfinished line: the label to repeat if other output has come between.
    #[serde(with = "serde_bytes")]
    pub label: Vec<u8>,
}
