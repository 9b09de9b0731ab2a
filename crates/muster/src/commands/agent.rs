//! `muster agent`: what muster starts on other hosts. It is no command for users.

use crate::error::Error;
use muster_batch::slurm::StepTask;
use muster_fabric::agent::{self, Dial, WRONG_BUILD};
use muster_model::{CpuSet, status};
use std::{net::SocketAddr, path::PathBuf};

#[derive(clap::Args)]
pub struct Command {
    /// The build that the parent is
    build: String,
    /// Where the front listens; without this, stdin and stdout are the link
    #[arg(long, value_delimiter = ',')]
    dial: Vec<SocketAddr>,
    /// The host's number; without this, the name that Slurm has for it
    #[arg(long)]
    host: Option<String>,
    /// The host that this is meant to be
    #[arg(long)]
    name: Option<String>,
    /// Keep to these CPUs
    #[arg(long)]
    cpus: Option<CpuSet>,
    /// Where the key is; without this, on stdin
    #[arg(long)]
    key_file: Option<PathBuf>,
    /// Let another agent become the parent
    #[arg(long)]
    listen: bool,
    /// Slurm has chosen the step's nodes
    #[arg(long)]
    slurm_step: bool,
}

impl Command {
    pub fn run(self) -> Result<u8, Error> {
        let is_slurms_task = self.host.is_none() && !self.dial.is_empty();
        if is_slurms_task && StepTask::is_spare() {
            return Ok(status::SUCCESS);
        } else if !agent::is_build(&self.build) {
            return Err(Error::new(
                WRONG_BUILD,
                "this host's muster is another build than the one that has started it",
            ));
        }
        if let Some(cpus) = &self.cpus {
            let moved = muster_node::machine::move_to(cpus);
            moved.map_err(|error| Error::internal(format!("cannot move to the caller's CPUs {cpus}: {error}")))?;
        }
        let who = self.host.or_else(|| std::env::var("SLURMD_NODENAME").ok()).unwrap_or_default();
        let unknown = || Error::internal("Slurm has not told this task of its step");
        let step = self.slurm_step.then(|| StepTask::own().ok_or_else(unknown)).transpose()?;
        let dial = Dial {
            addresses: self.dial,
            key_file: self.key_file,
            who,
            meant_for: self.name,
            listens: self.listen,
            step,
        };
        agent::run(Some(dial).filter(|dial| !dial.addresses.is_empty())).map_err(Error::internal)?;
        Ok(status::SUCCESS)
    }
}
