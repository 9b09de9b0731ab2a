//! The words and files of mpirun and mpiexec.

use crate::SyntaxError;
use crate::flags::{Draft, Section};

/// What these dialects remember between flags.
#[derive(Debug, Default)]
pub struct Notes {}

/// The flags that `muster run` shares with mpirun.
pub const RUN_PLACEMENT: Section = Section { title: "Placement", flags: &[] };

/// Completes what the flags of [`RUN_PLACEMENT`] began.
pub fn finish_run(_: &mut Draft) -> Result<(), SyntaxError> {
    Ok(())
}
