//! PMI-1, PMI-2 and PMIx as state machines over one key-value store and one fence.
//!
//! A [`Server`] serves one job's ranks on one node: bytes and orders go in, [`Effect`]s come out. The protocols
//! only translate; what a request means is settled in `exchange`, and across nodes by the job.

mod alone;
mod exchange;
mod fence;
mod pmi;
mod pmix;
mod server;
mod variables;
mod world;

pub use exchange::{Effect, ServerConfig};
pub use muster_message::Family;
pub use server::{ConnectionId, FamilyOfParent, Server};
pub use variables::{PmiChannel, YIELDING, is_stale_variable, rank_variables};
pub use world::{SharedTopology, world_name};

/// On failure, what was wrong with the client's bytes. That costs it the connection.
type WireResult<T> = Result<T, String>;
