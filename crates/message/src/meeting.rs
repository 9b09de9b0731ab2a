//! What separate launches say to each other when their ranks share names, connect or accept.
//!
//! Launches meet on one machine or in one pool. Whoever runs that meeting only carries the notes.

use crate::{Committed, Name, RangeSet, WorldId};
use muster_model::{Rank, RankMap};
use serde::{Deserialize, Serialize};

/// Another launch, by the number that the carrier has for the way to it. There may be two ways to one launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PeerId(pub u64);

/// What a launch asks of the carrier.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum MeetingCall {
    /// The answer is [`MeetingNews::Linked`] for each launch that has joined, and then [`MeetingNews::Joined`].
    Join,
    Tell(PeerId, PeerNote),
}

/// What the carrier tells a launch that has asked to join.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum MeetingNews {
    /// Both sides of a new link get this.
    Linked(PeerId),
    Joined,
    Said(PeerId, PeerNote),
    Left(PeerId),
}

/// One message between two launches. A world's id is that of the launch to which the world belongs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum PeerNote {
    /// The first note in each direction.
    Hello {
        job: String,
        group: Option<String>,
    },
    /// The answer to `Hello`, and later each further name that the reader may see.
    Published(Vec<Name>),
    Removed(String),
    AskForWorld(WorldId),
    /// The world's layout, and the hosts that its nodes stand for.
    World(WorldId, Option<(RankMap, Vec<String>)>),
    /// The sender's ranks have all entered the fence.
    Arrived {
        fence: JointFence,
        context: u64,
    },
    Fetch {
        world: WorldId,
        rank: Rank,
        after: u32,
    },
    Fetched {
        world: WorldId,
        rank: Rank,
        after: u32,
        data: Option<Committed>,
    },
}

/// A fence of several launches, named so that all of them know it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct JointFence {
    /// Each with its launch's name, and sorted.
    pub members: Vec<(String, WorldId, RangeSet)>,
    pub purpose: String,
    pub round: u64,
}
