//! The words and files of Slurm.

use crate::SyntaxError;
use crate::flags::{Draft, Section};

/// What this dialect remembers between flags.
#[derive(Debug, Default)]
pub struct Notes {}

/// The flags that `muster run` shares with srun.
pub const RUN_RESOURCES: Section = Section { title: "Resources", flags: &[] };

/// Completes what the flags of [`RUN_RESOURCES`] began.
pub fn finish_run(_: &mut Draft) -> Result<(), SyntaxError> {
    Ok(())
}
