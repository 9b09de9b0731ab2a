//! From a request to a plan, on every way to a launch. Nothing here does I/O.
//!
//! A request becomes [`demands`], the selector answers those with an allocation, and the allocation becomes a plan. The
//! ways differ only in whose nodes are selected from:
//!
//! - A pool, `--cluster` and [`simulate`] select from a whole cluster, and the job gets a [`Grant`].
//! - A launch on its own hosts, or inside a job, selects from [`LaunchNodes`]. Inside a job it is one of the [`steps`].
//! - A launch that needs no selector, and meets no other step, goes to the mapper directly.

mod demands;
mod grant;
mod host_lists;
mod launch_nodes;
mod refusal;
mod selection;
pub mod simulate;
pub mod steps;

pub use demands::{demands, queued_demands};
pub use grant::{BatchStart, Grant, GrantedNode};
pub use launch_nodes::{Candidates, LaunchNodes, NodeOfStep, takes_own_cpus};
pub use refusal::PlanError;
pub use selection::allocate;

use muster_model::{Inventory, Request};
use muster_place::{Claimed, Placed, slurm};

/// The plan of a launch that has the inventory's hosts to itself, and asks for no resources.
pub fn map(request: &Request, inventory: &Inventory, claimed: &Claimed) -> Result<Placed, PlanError> {
    let Placed { plan, claims } = muster_place::place(request, inventory, claimed)?;
    Ok(Placed { plan: slurm::assign_programs(plan, request)?, claims })
}
