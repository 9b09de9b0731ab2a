//! The commands that select resources as Slurm does.

mod features;
mod handover;
mod hosts;
mod plan;
mod simulate;
mod step;

pub use handover::hand_over;
pub use plan::plan;

use crate::error::Error;
use muster_syntax::flags::Dialect;
use muster_syntax::slurm::SRUN;

pub static DIALECTS: &[&Dialect] = &[&SRUN];

#[derive(clap::Subcommand)]
pub enum Command {
    /// Start a parallel job in the words of Slurm's srun
    #[command(disable_help_flag = true)]
    Srun(crate::launch::Words),
    /// Run the scheduler on a workload under simulated time
    Simulate(simulate::Options),
}

impl Command {
    pub fn run(self) -> Result<u8, Error> {
        match self {
            Self::Srun(words) => crate::launch::launch(&SRUN, &words.words),
            Self::Simulate(options) => options.run(),
        }
    }
}
