//! A link that is named like one of Slurm's commands steps aside where there is a real Slurm.

use crate::error::Error;
use muster_model::{job_env, printable};
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};

/// Where packages keep the configuration, and where a cluster without files caches it.
const CONFIGURATIONS: [&str; 4] =
    ["/etc/slurm/slurm.conf", "/etc/slurm-llnl/slurm.conf", "/etc/slurm.conf", "/run/slurm/conf/slurm.conf"];

fn variable(name: &str) -> Option<OsString> {
    std::env::var_os(name).filter(|value| !value.is_empty())
}

/// Returns only if a pool is named, or there is no Slurm.
pub fn hand_over(name: &str, words: &[OsString]) -> Result<(), Error> {
    if variable(job_env::FOLDER).is_some() { Ok(()) } else { become_slurms(name, words) }
}

/// Replaces this process with the command of a configured Slurm on the path. Returns only if there is none.
pub fn become_slurms(name: &str, words: &[OsString]) -> Result<(), Error> {
    let real = muster_batch::programs::find_real(name.as_ref(), &variable("PATH").unwrap_or_default());
    let Some(real) = real.filter(|real| is_configured(real)) else { return Ok(()) };
    let error = std::process::Command::new(&real).args(words).exec();
    Err(Error::internal(format!(
        "cannot start Slurm's '{}': {error}; 'muster {name}' does without it",
        printable(real)
    )))
}

/// Only files are looked at: asking Slurm would start a search in DNS on a machine that merely has its commands.
fn is_configured(command: &Path) -> bool {
    if variable("SLURM_CONF_SERVER").is_some() {
        return true;
    }
    let program = std::fs::canonicalize(command).unwrap_or_else(|_| command.into());
    let prefix = program.ancestors().nth(2).unwrap_or("/".as_ref());
    let own = ["etc/slurm.conf", "etc/slurm/slurm.conf"].map(|file| prefix.join(file));
    let named = variable("SLURM_CONF").map(PathBuf::from);
    named.into_iter().chain(own).chain(CONFIGURATIONS.map(PathBuf::from)).any(|file| file.is_file())
}
