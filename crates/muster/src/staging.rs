//! The programs and files of a launch, as this process finds them.

use crate::error::Error;
use muster_message::{Staged, StartRefusal};
use muster_model::{Plan, Remote};
use muster_node::program::Executable;
use muster_node::staging::{self, Hashes, Sender};
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

fn as_sender<T>(look: impl FnOnce(Sender) -> T) -> T {
    look(Sender { environment: &std::env::vars_os().collect(), folder: ".".as_ref() })
}

fn error(refusal: StartRefusal) -> Error {
    Error::new(refusal.status, refusal.message)
}

/// The plan's programs, by the names written for them.
pub fn find_programs(plan: &Plan) -> Result<BTreeMap<OsString, Executable>, Error> {
    as_sender(|sender| sender.find_programs(plan)).map_err(error)
}

/// The files that the job's driver will send.
pub fn gather(plan: &Plan, remote: &Remote) -> Result<Staged, Error> {
    if !staging::sends_files(remote) {
        return Ok(Staged::default());
    }
    as_sender(|sender| sender.gather(plan, remote, &mut Hashes::default())).map_err(error)
}

/// All that the loader would load for the program.
pub fn libraries_of(program: &Path) -> Result<Vec<PathBuf>, String> {
    as_sender(|sender| sender.libraries_of(program))
}
