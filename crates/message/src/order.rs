//! What a job tells its shepherds.

use crate::{Proc, Procs, WireOrder, WorldId};
use muster_model::{
    CallerLimits, Debugging, EnvChange, Environment, Grace, NodeId, Program, Rank, RankBinding, RankMap, Recovery,
    Settings, Stdio, Topology,
};
use serde::{Deserialize, Serialize};
use std::{ffi::OsString, path::PathBuf, time::Duration};

/// One message from a job to a shepherd. Each shepherd gets its orders in the order sent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Order {
    /// The first order of every job.
    Setup(Box<Setup>),
    /// Goes to every node, since any rank may ask about any world.
    World(Box<World>),
    /// The next piece of one of [`Staged::offered`] that the node lacks. The answer is `Report::Stored`.
    Piece {
        file: u32,
        #[serde(with = "serde_bytes")]
        bytes: Vec<u8>,
    },
    /// Check the node's part of a world and open its files, but start nothing yet.
    Prepare(Box<WorldShare>),
    /// The variables of the quick start that every node has chosen. It comes ahead of the first world's `Start`.
    QuickStart(Vec<(String, String)>),
    /// Start a prepared world. `port` is the rendezvous port, if another node has chosen it.
    Start {
        world: WorldId,
        port: Option<u16>,
    },
    /// Forget a prepared world, which another node could not prepare.
    Abandon(WorldId),
    /// Pass a signal on to the ranks.
    Signal {
        signal: i32,
        origin: Origin,
    },
    /// Signal each rank's own process, and none of its children.
    SignalLeaders(i32),
    /// Signal those of these ranks that run on the node.
    SignalRanks(Procs, i32),
    /// A spawn has added to the job's hosts, which are now these, as a folded host list.
    Hosts(String),
    /// What has been typed at the terminal of a rank that runs under a debugger.
    Keys(Rank, #[serde(with = "serde_bytes")] Vec<u8>),
    /// That terminal has this size now.
    Pane(Rank, Window),
    /// Add one of muster's messages to the file that the first rank has for stderr, if it has one.
    Remark(String),
    Suspend,
    Resume,
    /// Send the signal to every process of the job, and SIGKILL after the grace.
    Stop {
        signal: i32,
        origin: Origin,
        grace: Grace,
    },
    /// Once the node's ranks have ended, clear up after them and answer with `Done`.
    Finish,
    /// The caller's input. Empty at its end.
    Input(#[serde(with = "serde_bytes")] Vec<u8>),
    /// The caller's terminal has this size now.
    Window(Window),
    /// This many more bytes of output may be sent.
    Credit(u32),
    /// The most bytes of memory that the job may use on the node. It comes ahead of the ranks, and can only lower the limit.
    LimitMemory(u64),
    Wire(WireOrder),
    /// A sign of life of the shepherd's parent. After the first, a silence of this length ends the job.
    Beat(Duration),
    /// Answer with `Report::Measured`, which is for the pool and not for the job.
    Measure,
    /// Answer with `Report::Inspected`.
    Inspect {
        stacks: bool,
    },
}

/// Where a signal for the ranks comes from. A batch system may send one signal to the front, the agents and the ranks
/// themselves, or to any of them, so a shepherd needs this to deliver it exactly once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Origin {
    /// The job has failed.
    Failure,
    /// The user, a time limit or the pool has asked for it.
    Request,
    /// It may be the echo of a batch system's signal: a script has passed it on, or a rank has died of it.
    Relayed,
    BatchToFront,
    BatchToAgent,
    /// The shepherd has got it, and so have the ranks.
    BatchToRanks,
}

/// A terminal's size, in characters.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Window {
    pub rows: u16,
    pub columns: u16,
}

/// What holds for the whole job on every node.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Setup {
    /// Unique among all jobs, since MPI libraries name their shared memory after it.
    pub name: String,
    /// The job's hosts by `NodeId`, as a folded host list.
    pub hosts: String,
    /// The node that gets this order. The shepherd's parent fills it in, so that one order serves many nodes.
    pub node: NodeId,
    /// The node on which the job was typed, if it is one of the job's.
    pub home: Option<NodeId>,
    pub settings: Settings,
    pub environment: Environment,
    pub folder: OsString,
    /// `None` leaves the ranks with those of the shepherd.
    pub limits: Option<CallerLimits>,
    pub stdio: Stdio,
    /// The reading rank inherits the caller's input; otherwise `Order::Input` brings it.
    pub hands_over_input: bool,
    /// The size of the terminal that the caller's stdout is, if it is one.
    pub screen: Option<Window>,
    /// How many bytes of output a shepherd may send before it gets any credit.
    pub credit: u32,
    pub universe: u32,
    pub is_universe_unbounded: bool,
    /// The user has chosen the universe.
    pub is_universe_fixed: bool,
    pub torch: bool,
    pub trace: bool,
    pub recovery: Option<Recovery>,
    /// Take the backtrace of a rank that crashes.
    pub traces_crashes: bool,
    pub debugging: Option<Debugging>,
    /// Any debugger of the user's may attach to the ranks, whose wire-up waits for `WireOrder::Proceed`.
    pub awaits_debugger: bool,
    pub staged: Staged,
    /// Check the programs and folders, and touch nothing.
    pub is_probe: bool,
}

/// The files that are sent to every node, as paths within its cache.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Staged {
    /// Each with the name that the user wrote for it.
    pub programs: Vec<(OsString, OsString)>,
    pub libraries: Vec<OsString>,
    /// To be copied into the ranks' working folder.
    pub files: Vec<OsString>,
    /// All of the above, each once. Unless it is empty or the job is a probe, a shepherd answers with `Report::Lacks`.
    pub offered: Vec<StagedFile>,
}

/// A file that is ready to be sent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StagedFile {
    /// Where the job's driver reads it.
    pub source: PathBuf,
    /// Within a host's cache.
    pub copy: PathBuf,
    pub hash: [u8; 32],
    pub size: u64,
    pub is_executable: bool,
}

/// A set of ranks that start together.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct World {
    pub id: WorldId,
    pub map: RankMap,
    pub programs: Vec<Program>,
    /// Applied before the programs' changes.
    pub env: Vec<EnvChange>,
    /// The rank that spawned this world.
    pub parent: Option<Proc>,
    /// What the world's store holds from the start.
    pub stored: Vec<(String, String)>,
    /// Set for a world of another launch, to which ranks of this job connect. It has no programs here.
    pub guest: Option<GuestWorld>,
}

/// Where a world of another launch comes from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GuestWorld {
    pub job: String,
    /// Its id in that job.
    pub id: WorldId,
    /// That job's hosts, by the nodes of the world's map.
    pub hosts: Vec<String>,
}

/// One node's part of a world.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct WorldShare {
    pub world: WorldId,
    /// By local rank.
    pub rank_bindings: Vec<RankBinding>,
    /// Applied last.
    pub env: Vec<EnvChange>,
    pub topology: Topology,
}
