//! The API of a pool: JSON lines between its controller and any client. docs/api.md is the contract.
//!
//! Within one [`VERSION`], requests and their fields may be added but never changed, and the same holds for answers.
//! So a controller refuses what it does not know, and a client passes over it. These types are no part of the journal,
//! and either can change alone.

mod allocations;
mod client;
mod error;
mod event;
mod ids;
mod job;
mod node;
mod report;
mod requests;
mod sealed;
pub mod seconds;
mod state;
mod wire;

pub use allocations::*;
pub use client::Client;
pub use error::{ApiError, ErrorKind};
pub use event::{Change, Cursor, PoolEvent, Subject};
pub use ids::{JobRef, Scope};
pub use job::{DeviceShare, JobRow, NodeShare, StepRow};
pub use node::{DeviceTotals, NodeJob, NodeRow, NodeState, ReservationRow};
pub use report::*;
pub use requests::*;
pub use sealed::Sealed;
pub use state::{Counts, JobCause, JobState};
pub use wire::{Incoming, JsonLines, Reply, Tag};

/// The version of the API that this build speaks.
pub const VERSION: u32 = 1;
/// In a pool's folder `state`, the link to the controller's socket.
pub const SOCKET: &str = "api";
/// The most bytes in a line, which is room for the largest file of commands.
pub const LONGEST_LINE: usize = 1 << 30;
/// The most rows in one [`Page`], which keeps the controller from being busy for long.
pub const LONGEST_PAGE: u32 = 20_000;

/// Microseconds: a span, or a moment since 1970. JSON has it in [`seconds`].
pub type Micros = u64;
