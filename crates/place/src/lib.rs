//! Map, rank and bind: a request and the nodes that it may use into a plan.

mod share;
pub mod slurm;

pub use share::share;
