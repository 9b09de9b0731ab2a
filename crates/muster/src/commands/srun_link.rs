//! A link named srun steps aside for what only Slurm's own can do: asking for nodes on a login node, and inside a job any
//! command that muster cannot read, such as one with a plug-in's flag.

use crate::error::Error;
use crate::this_process::PlainFiles;
use muster_model::job_env;
use muster_syntax::slurm::{SRUN, has_own_flag};
use std::ffi::OsString;
use std::path::Path;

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

/// Replaces this process with the real srun if the job is Slurm's to place. Returns only if it is not.
pub fn hand_over(words: &[OsString]) -> Result<(), Error> {
    let is_file = |path: &std::ffi::OsStr| path == "-" || Path::new(path).exists();
    let has_nodes = HAS_NODES.iter().any(|name| std::env::var_os(name).is_some_and(|value| !value.is_empty()));
    let is_beyond_muster = || muster_batch::job::is_in_slurm_job() && SRUN.parse(words, &PlainFiles).is_err();
    if has_own_flag(words, is_file) || (has_nodes && !is_beyond_muster()) {
        return Ok(());
    }
    super::slurm::become_slurms(SRUN.command, words)
}
