//! What the batch job around the command has been given, besides its hosts.

use crate::this_process::ThisProcess;
use muster_model::resources::Memory;
use muster_syntax::{ProcessEnv, values};
use std::process::{Command, Stdio};
use std::time::Duration;

pub fn number(name: &str) -> Option<u64> {
    ThisProcess.var(name)?.to_str()?.parse().ok()
}

/// How long the job may still run. Slurm has told its jobs their end only since 23.02. Torque tells the whole length, of
/// which little has passed.
pub fn time_left() -> Option<Duration> {
    let Some(job) = ThisProcess.var("SLURM_JOB_ID") else { return number("PBS_WALLTIME").map(Duration::from_secs) };
    if let Some(end) = number("SLURM_JOB_END_TIME") {
        return Some(Duration::from_secs(end).saturating_sub(muster_pool::wall_clock()));
    }
    let said = Command::new("squeue").args(["-h", "-o", "%L", "-j"]).arg(job).stdin(Stdio::null()).output().ok()?;
    values::time_limit(String::from_utf8_lossy(&said.stdout).trim()).ok()?
}

/// Whether a job without a known end may have one all the same.
pub fn hides_its_end() -> bool {
    muster_node::batch::is_in_job() && std::env::var_os("SLURM_JOB_ID").is_none()
}

/// Whether this is the amount that Slurm has given the job.
pub fn has_memory(memory: Memory) -> bool {
    let (name, megabytes) = match memory {
        Memory::All => return false,
        Memory::PerNode(megabytes) => ("SLURM_MEM_PER_NODE", megabytes),
        Memory::PerCpu(megabytes) => ("SLURM_MEM_PER_CPU", megabytes),
        Memory::PerGpu(megabytes) => ("SLURM_MEM_PER_GPU", megabytes),
    };
    ThisProcess.var("SLURM_JOB_ID").is_some() && number(name) == Some(megabytes)
}
