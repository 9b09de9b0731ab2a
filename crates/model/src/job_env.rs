//! The variables by which a job is told about itself, and a rank about its step.

use std::ffi::OsStr;

/// Names the pool's folder.
pub const FOLDER: &str = "MUSTER_POOL";
pub const JOB_ID: &str = "MUSTER_JOB_ID";
pub const JOB_HOSTS: &str = "MUSTER_JOB_HOSTS";
/// Tells a script how many ranks its job was submitted for.
pub const JOB_TASKS: &str = "MUSTER_JOB_TASKS";
pub const ARRAY_INDEX: &str = "MUSTER_ARRAY_INDEX";
/// The line of a file that an element gets as its value.
pub const ARRAY_LINE: &str = "MUSTER_ARRAY_LINE";
pub const ATTEMPT: &str = "MUSTER_JOB_ATTEMPT";
/// Set for salloc's command, which runs on none of its job's CPUs.
pub const LEASED: &str = "MUSTER_JOB_LEASED";
/// The number of the step that a rank belongs to, in a pool's job or a batch job. A script has none.
pub const STEP_ID: &str = "MUSTER_STEP_ID";
/// Under a batch system, tells the job to which that step belongs from any other.
pub const STEP_JOB: &str = "MUSTER_STEP_JOB";
/// Under a batch system, the hosts of a step that has resources of its own.
pub const STEP_HOSTS: &str = "MUSTER_STEP_HOSTS";

/// Whether the variable describes the batch job or the pool's job around a command. A queued job has a share of its
/// own, so it must not see these.
pub fn describes_allocation(name: &OsStr) -> bool {
    const NAMES: [&str; 21] = [
        "PBS_NODEFILE",
        "PBS_JOBID",
        "PBS_ENVIRONMENT",
        "PBS_NP",
        "LSB_JOBID",
        "LSB_HOSTS",
        "LSB_MCPU_HOSTS",
        "LSB_DJOB_HOSTFILE",
        "LSB_AFFINITY_HOSTFILE",
        "PE_HOSTFILE",
        JOB_ID,
        JOB_HOSTS,
        JOB_TASKS,
        ARRAY_INDEX,
        ARRAY_LINE,
        ATTEMPT,
        LEASED,
        crate::resources::IMITATED_JOB,
        STEP_ID,
        STEP_JOB,
        STEP_HOSTS,
    ];
    const OF_SLURM: [&str; 15] = [
        "NODE",
        "TASK",
        "PROC",
        "CPU",
        "GPU",
        "MEM",
        "STEP",
        "JOB_ID",
        "JOBID",
        "LOCALID",
        "GTIDS",
        "GRES",
        "TRES",
        "DISTRIBUTION",
        "JOB_END_TIME",
    ];
    let name = name.to_str().unwrap_or_default();
    let is_slurms = name.starts_with("SLURM") && !name.starts_with("SLURM_ARRAY_");
    NAMES.contains(&name) || (is_slurms && OF_SLURM.iter().any(|part| name.contains(part)))
}

/// Whether the variable tells of the array, the attempt or the labels of the batch job around a command. A new batch
/// job has its own, or none.
pub fn describes_batch_job(name: &OsStr) -> bool {
    let starts = [
        "SLURM_ARRAY_",
        "SLURM_JOB_",
        "SLURM_RESTART_COUNT",
        "SLURM_OVERCOMMIT",
        "SLURM_DIST_PLANESIZE",
        "SLURM_THREADS_PER_CORE",
    ];
    starts.iter().any(|start| name.as_encoded_bytes().starts_with(start.as_bytes()))
}
