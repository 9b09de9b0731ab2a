//! The words and files of mpirun and mpiexec.
//!
//! Both commands take the flags of Open MPI, Hydra, Intel, PALS and OSC. A flag whose meaning depends on the others
//! only leaves a note, and `finish` turns the notes into a request.

mod batch;
mod family;
mod files;
mod finish;
mod hosts;
mod options;
mod parameters;
mod policy;
mod relative_hosts;
#[cfg(test)]
mod tests;

pub use batch::{BatchJob, batch_job};
pub use files::hostfile::{Mention, list as host_list, read as read_hostfile};
pub(crate) use files::hostfile::{check_name, check_no_count};
pub use files::words::split as split_words;
pub use finish::{finish_run, note_gpu_variables};
pub use options::{MPIEXEC, MPIRUN, OTHER_NAMES, RUN_PLACEMENT};

use crate::SyntaxError;
use std::ffi::OsString;

/// Whose rules of placement hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum LauncherFamily {
    OpenMpi,
    Hydra,
}

/// What these dialects remember between flags.
#[derive(Debug, Default)]
pub struct MpiNotes {
    /// The families whose own placement flags were used.
    families: Vec<LauncherFamily>,
    /// Every flag so far, as it was spelled. Launchers that share a flag's meaning may differ in that.
    pub(crate) written_flags: Vec<String>,
    hydra_kind: family::HydraKind,
    /// A `:` may come twice or at the end, as it does where a script joins the segments.
    pub(crate) skips_empty_segments: bool,
    /// The count of programs that state none.
    default_count: Option<u32>,
    hosts: hosts::HostNotes,
    policy: policy::PolicyNotes,
    parameters: parameters::ParameterNotes,
    program_file: Option<(ProgramFile, OsString)>,
    /// The flags come from a line of that file.
    is_in_file: bool,
    /// For programs that do not say it themselves.
    inherit: muster_model::Inherit,
    /// The programs that said `-envall`.
    inheriting_all: Vec<usize>,
    universe_is_slots: bool,
    /// The working folder of programs that name none.
    common_folder: Option<OsString>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum ProgramFile {
    /// Open MPI's `--app` and Hydra's `-configfile`.
    Segments,
    Osc,
}

/// Stores a choice that holds for the whole job. Saying the same again is harmless.
fn choose<T: PartialEq>(place: &mut Option<T>, choice: T, what: &str) -> Result<(), SyntaxError> {
    if place.as_ref().is_some_and(|earlier| *earlier != choice) {
        return Err(SyntaxError::new(format!("{what} is given twice")).help("keep one; it holds for the whole job"));
    }
    *place = Some(choice);
    Ok(())
}

/// A variable as text, unless it is unset or blank.
fn variable(process_env: &dyn crate::ProcessEnv, name: &str) -> Option<String> {
    Some(process_env.var(name)?.to_string_lossy().trim().to_owned()).filter(|value| !value.is_empty())
}
