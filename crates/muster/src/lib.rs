//! The `muster` command, and everything that a person reads.

mod commands;
mod error;
mod format_1;
mod front;
pub mod fuzz_entry;
mod inspection;
mod launch;
mod pool;
mod render;
mod staging;
mod this_process;
mod tuning;

use error::Error;
use muster_syntax::flags::Dialect;
use muster_syntax::mpi::{MPIEXEC, MPIRUN};
use muster_syntax::run::RUN;
use muster_syntax::slurm::SRUN;
use std::process::ExitCode;

/// The dialects of the commands that launch a job.
pub fn dialects() -> impl Iterator<Item = &'static Dialect> {
    [&RUN, &MPIRUN, &MPIEXEC, &SRUN].into_iter()
}

pub fn main() -> ExitCode {
    muster_node::sys::process::keep_freed_memory();
    ExitCode::from(commands::dispatch(&std::env::args_os().collect::<Vec<_>>()).unwrap_or_else(Error::report))
}
