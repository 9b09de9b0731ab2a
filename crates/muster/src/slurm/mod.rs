//! The commands that select resources as Slurm does.

use crate::error::Error;
use crate::planning::Planned;
use muster_model::Request;
use muster_syntax::flags::Dialect;

pub static DIALECTS: &[&Dialect] = &[];

#[derive(clap::Subcommand)]
pub enum Command {}

impl Command {
    pub fn run(self) -> Result<u8, Error> {
        match self {}
    }
}

/// Plans a request that goes through the selector, and passes on any other.
pub fn plan(_: &Request) -> Result<Option<Planned>, Error> {
    Ok(None)
}
