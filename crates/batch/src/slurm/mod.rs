//! Slurm's steps, in which muster's agents run.
//!
//! A launch that asks for resources gets a step of just those (`launch_step`), and Slurm makes it wait and chooses its
//! nodes. Any other launch, and a pool, gets one that overlaps the job's other steps (`overlap_step`).

mod features;
mod launch_step;
mod overlap_step;
mod step_variables;

pub use features::exclude_unsuitable;
pub use launch_step::{StepTask, launch_step, pinned_step};
pub use overlap_step::{OverlapStep, overlap_steps};
pub use step_variables::StepVariables;

use muster_model::CpuSet;
use muster_model::resources::SlurmRelease;
use std::ffi::OsStr;

/// Holds the id of a task's process.
pub const TASK_PID: &str = "SLURM_TASK_PID";

/// What every step of agents has: they need no wire-up and no binding, get their key on stdin, and outlive each other.
const OF_AGENTS: [&str; 8] = [
    "--mpi=none",
    "--cpu-bind=none",
    "--input=all",
    "--export=ALL",
    "--kill-on-bad-exit=0",
    "--wait=0",
    "--no-kill",
    "--chdir=/",
];

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok()
}

/// Whether this process is, or descends from, a task of a step. The batch script and the interactive shell are none.
pub fn is_in_step() -> bool {
    /// From here on, the numbers are those of the batch script and the interactive shell.
    const FIRST_SPECIAL_STEP: u64 = 0xffff_fff0;
    crate::job::number("SLURM_STEP_ID").is_some_and(|id| id < FIRST_SPECIAL_STEP)
}

/// Whether it descends from a task with a terminal, as the shell of `srun --pty bash` is. That is no rank: it stands for
/// the whole job.
pub fn is_in_interactive_step() -> bool {
    is_in_step() && variable("SLURM_PTY_PORT").is_some() && variable("MUSTER_RANK").is_none()
}

/// The CPUs of all of an interactive step's tasks on this node, if the shell still has just those of its own task.
pub fn interactive_cpus(own: &CpuSet) -> Option<CpuSet> {
    let list = variable("SLURM_CPU_BIND_LIST").filter(|_| is_in_interactive_step())?;
    let masks: Vec<CpuSet> = list.split(',').map(CpuSet::from_mask).collect::<Option<_>>()?;
    masks.contains(own).then(|| masks.iter().collect())
}

/// That of the Slurm on the path.
pub fn release() -> Option<SlurmRelease> {
    let said = crate::programs::real("scontrol")?.arg("--version").output().ok()?;
    let said = String::from_utf8_lossy(&said.stdout);
    let mut numbers = said.split_whitespace().nth(1)?.split('.').map(|number| number.parse().ok());
    Some(SlurmRelease { year: numbers.next()??, month: numbers.next()?? })
}

/// Slurm's name for this node, if a launch on it alone must still be a step.
///
/// Slurm sends its warnings only to steps, and kills what a batch script leaves behind as soon as the script's shell has
/// died of SIGTERM. A command that runs in a step already needs no other, and one in a container cannot use one.
pub fn own_node() -> Option<String> {
    let node = crate::job::slurm_job().and(variable("SLURMD_NODENAME"))?;
    let is_in_step = is_in_step() || variable("MUSTER_RANK").is_some();
    let mounts = |process: &str| std::fs::read_link(format!("/proc/{process}/ns/mnt")).ok();
    let sees_scripts_files = mounts(&variable(TASK_PID)?)? == mounts("self")?;
    (!is_in_step && sees_scripts_files).then_some(node)
}

/// Whether srun would take the variable for an option, such as CPUs per task, that changes the step.
pub fn shapes_a_step(name: &OsStr) -> bool {
    const KEPT: [&str; 9] =
        ["JOB_ID", "JOBID", "CONF", "CONF_SERVER", "CLUSTER_NAME", "WORKING_CLUSTER", "JWT", "NETWORK", "SACK_SOCKET"];
    let name = name.to_str().unwrap_or_default();
    // srun finds a heterogeneous job's components by these. muster's own srun sets the first for its tasks too.
    let names_components = name == "SLURM_HET_SIZE" || name.starts_with("SLURM_JOB_ID_HET_GROUP_");
    if names_components && variable("SLURM_JOB_ID_HET_GROUP_0").is_some() {
        return false;
    }
    name.starts_with("SRUN_") || name.strip_prefix("SLURM_").is_some_and(|rest| !KEPT.contains(&rest))
}
