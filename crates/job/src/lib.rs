//! One running job as a state machine: its worlds, free slots, fences, published names and verdict.
//!
//! Reports and the time go into a [`Driver`], which holds the [`Job`], and [`Action`]s come out. The front and a pool's
//! keeper both carry those out.

mod broadcast;
mod driver;
mod fences;
mod inspection;
mod job;
mod launch;
mod names;
mod spawn;
pub mod stacks;
mod statistics;
mod verdict;

pub use broadcast::{FileRange, SendProgress};
pub use driver::Driver;
pub use inspection::Inspection;
pub use job::{Action, Job, RankEntry, STACKS_TIMEOUT};
pub use launch::{CallerContext, Launch, LaunchHost};
pub use verdict::{LaunchVerdict, LostHost, StopCause};

const NAME_PREFIX: &str = "muster-";

/// What the MPI libraries and the temporary files know a job by. No other job may have the number.
pub fn name(number: u64) -> String {
    format!("{NAME_PREFIX}{number:016x}")
}
