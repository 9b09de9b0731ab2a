//! srun's prologs and epilogs.

use crate::error::{Error, say};
use muster_message::Exit;
use muster_model::{EnvChange, Identity, Plan, printable, status};
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{self, ExitStatus, Stdio};

/// How a process has ended.
pub fn exit_of(status: ExitStatus) -> Exit {
    status.signal().map_or(Exit::Code(status.code().unwrap_or_default() as u8), Exit::Signal)
}

/// For a script or a program that could not be started.
pub fn cannot_run(what: &str, path: &Path, error: &io::Error) -> Error {
    let status = if error.kind() == io::ErrorKind::NotFound { status::NOT_FOUND } else { status::CANNOT_RUN };
    Error::new(status, format!("cannot run {what} '{}': {error}", printable(path)))
}

/// A bare name is a file in the working folder, if there is one.
pub fn script(path: &Path, context: &str) -> process::Command {
    let mut command = process::Command::new(if path.is_file() { Path::new(".").join(path) } else { path.into() });
    command.env("SLURM_SCRIPT_CONTEXT", context).stdin(Stdio::null());
    command
}

/// Runs one of the step's own scripts here, with the step's variables, and the first program's words as its arguments.
fn run_here(what: &str, path: &Path, context: &str, plan: &Plan) -> Result<Exit, Error> {
    let nobody = Identity::default();
    let mut command = script(path, context);
    command.args(plan.programs[0].argv_for(&nobody));
    for change in &plan.env {
        if let EnvChange::Set(name, value) = change
            && value.is_fixed()
        {
            command.env(name, value.render(&nobody));
        }
    }
    muster_node::sys::process::unblock_signals(&mut command);
    command.status().map(exit_of).map_err(|error| cannot_run(what, path, &error))
}

pub fn run_prolog(path: &Path, plan: &Plan) -> Result<(), Error> {
    match run_here("the prolog", path, "prolog_srun", plan)? {
        Exit::Code(0) => Ok(()),
        exit => {
            Err(Error::new(exit.status(), format!("the prolog '{}' has failed, so no task has run", printable(path))))
        }
    }
}

/// As under Slurm, it does not change the job's status.
pub fn run_epilog(path: &Path, plan: &Plan) {
    match run_here("the epilog", path, "epilog_srun", plan) {
        Ok(Exit::Code(0)) => {}
        Ok(_) => say(format!("warning: the epilog '{}' has failed", printable(path))),
        Err(error) => _ = error.report(),
    }
}
