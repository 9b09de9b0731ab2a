//! The commands that stand in for mpirun and mpiexec.

use crate::error::Error;
use muster_syntax::flags::Dialect;

pub static DIALECTS: &[&Dialect] = &[];

#[derive(clap::Subcommand)]
pub enum Command {}

impl Command {
    pub fn run(self) -> Result<u8, Error> {
        match self {}
    }
}
