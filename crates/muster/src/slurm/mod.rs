//! Launches that select resources as Slurm does.

mod features;
mod plan;

pub use plan::plan;
