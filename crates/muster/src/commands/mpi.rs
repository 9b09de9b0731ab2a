//! The commands that stand in for mpirun and mpiexec.

use super::Words;
use super::link;
use crate::error::Error;
use crate::launch::launch;
use muster_syntax::mpi::{MPIEXEC, MPIRUN};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Start a job with the flags and defaults of Open MPI's mpirun
    #[command(disable_help_flag = true)]
    Mpirun(Words),
    /// Start a job with the flags and defaults of Hydra's and OSC's mpiexec
    #[command(disable_help_flag = true)]
    Mpiexec(Words),
    /// Make links to muster under the names of the launchers that it stands in for
    Link(link::Options),
}

impl Command {
    pub fn run(self) -> Result<u8, Error> {
        match self {
            Self::Mpirun(typed) => launch(&MPIRUN, &typed.words),
            Self::Mpiexec(typed) => launch(&MPIEXEC, &typed.words),
            Self::Link(options) => link::run(&options),
        }
    }
}
