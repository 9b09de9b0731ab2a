//! A link named srun steps aside for what only Slurm's own can do: asking for nodes on a login node, and inside a job any
//! command that muster cannot read, such as one with a plug-in's flag.

use crate::error::Error;
use crate::this_process::PlainFiles;
use muster_model::{job_env, printable};
use muster_syntax::slurm::{SRUN, has_own_flag};
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};

/// With one of these set, the command runs in an allocation or is meant for a pool.
const HAS_NODES: [&str; 9] = [
    "SLURM_JOB_ID",
    "SLURM_JOB_NODELIST",
    "SLURM_NODELIST",
    "PBS_NODEFILE",
    "LSB_MCPU_HOSTS",
    "LSB_HOSTS",
    "PE_HOSTFILE",
    job_env::FOLDER,
    job_env::JOB_ID,
];

/// Where packages keep the configuration, and where a cluster without files caches it.
const CONFIGURATIONS: [&str; 4] =
    ["/etc/slurm/slurm.conf", "/etc/slurm-llnl/slurm.conf", "/etc/slurm.conf", "/run/slurm/conf/slurm.conf"];

fn variable(name: &str) -> Option<OsString> {
    std::env::var_os(name).filter(|value| !value.is_empty())
}

/// Replaces this process with the real srun if the job is Slurm's to place. Returns only if it is not.
pub fn hand_over(words: &[OsString]) -> Result<(), Error> {
    let is_file = |path: &std::ffi::OsStr| path == "-" || Path::new(path).exists();
    let has_nodes = HAS_NODES.iter().any(|name| variable(name).is_some());
    let is_beyond_muster = || muster_batch::job::is_in_slurm_job() && SRUN.parse(words, &PlainFiles).is_err();
    if has_own_flag(words, is_file) || (has_nodes && !is_beyond_muster()) {
        return Ok(());
    }
    let real = muster_fabric::find_real_program("srun".as_ref(), &variable("PATH").unwrap_or_default());
    let Some(real) = real.filter(|real| is_configured(real)) else { return Ok(()) };
    let error = std::process::Command::new(&real).args(words).exec();
    Err(Error::internal(format!(
        "cannot start Slurm's '{}': {error}; 'muster srun' runs the job without it",
        printable(real)
    )))
}

/// Only files are looked at: asking Slurm would start a search in DNS on a machine that merely has its commands.
fn is_configured(srun: &Path) -> bool {
    if variable("SLURM_CONF_SERVER").is_some() {
        return true;
    }
    let program = std::fs::canonicalize(srun).unwrap_or_else(|_| srun.into());
    let prefix = program.ancestors().nth(2).unwrap_or("/".as_ref());
    let own = ["etc/slurm.conf", "etc/slurm/slurm.conf"].map(|file| prefix.join(file));
    let named = variable("SLURM_CONF").map(PathBuf::from);
    named.into_iter().chain(own).chain(CONFIGURATIONS.map(PathBuf::from)).any(|file| file.is_file())
}
