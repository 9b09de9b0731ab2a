//! The batch job around this process, as its variables tell of it.

use muster_model::placement::Scheduler;
use muster_model::resources::Memory;
use std::env;
use std::time::{Duration, SystemTime};

/// Whether this process runs in a job of Slurm, PBS, LSF or Grid Engine.
pub fn is_in_job() -> bool {
    ["SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "PE_HOSTFILE"].iter().any(|name| env::var_os(name).is_some())
}

/// Whether it is a real Slurm's. A pool's job has none of its variables.
pub fn is_in_slurm_job() -> bool {
    let is_in_own_step = env::var(muster_model::job_env::STEP_JOB).ok() == key(Scheduler::Slurm);
    env::var_os("SLURM_JOB_ID").is_some() && (slurm_job().is_some() || is_in_own_step)
}

/// The id of the Slurm job, unless muster's own srun has made it up.
pub(crate) fn slurm_job() -> Option<String> {
    let imitated = env::var(muster_model::resources::IMITATED_JOB).ok();
    env::var("SLURM_JOB_ID").ok().filter(|job| Some(job) != imitated.as_ref())
}

/// The variable's value, if it is a number.
pub fn number(name: &str) -> Option<u64> {
    env::var(name).ok()?.parse().ok()
}

/// The variables that tell one job from another, with the one that holds its id first.
fn identifying_variables(scheduler: Scheduler) -> &'static [&'static str] {
    match scheduler {
        Scheduler::Slurm => &["SLURM_JOB_ID", "SLURM_CLUSTER_NAME", "SLURM_RESTART_COUNT"],
        Scheduler::Pbs => &["PBS_JOBID"],
        Scheduler::Lsf => &["LSB_JOBID", "LSB_JOBINDEX"],
        Scheduler::GridEngine => &["JOB_ID", "SGE_TASK_ID"],
    }
}

/// The number with which the job's id begins.
pub fn id(scheduler: Scheduler) -> Option<u32> {
    let id = env::var(identifying_variables(scheduler)[0]).ok()?;
    id.split(|letter: char| !letter.is_ascii_digit()).next()?.parse().ok()
}

/// A name for the job that no other on this machine has, and that is fit for a file. `None` if it has no id.
pub fn key(scheduler: Scheduler) -> Option<String> {
    let names = identifying_variables(scheduler);
    env::var_os(names[0]).filter(|id| !id.is_empty())?;
    let values = names.iter().filter_map(|name| env::var(name).ok());
    let key = Vec::from_iter([scheduler.to_string()].into_iter().chain(values)).join("-");
    Some(key.chars().map(|letter| if letter.is_ascii_alphanumeric() { letter } else { '-' }).take(200).collect())
}

/// How long the job may still run. Slurm has told its jobs their end only since 23.02. Torque tells the whole length, of
/// which little has passed.
pub fn time_left() -> Option<Duration> {
    let Some(job) = slurm_job() else { return number("PBS_WALLTIME").map(Duration::from_secs) };
    if let Some(end) = number("SLURM_JOB_END_TIME") {
        return Some(Duration::from_secs(end).saturating_sub(SystemTime::UNIX_EPOCH.elapsed().ok()?));
    }
    let said = crate::programs::real("squeue")?.args(["-h", "-o", "%L", "-j", &job]).output().ok()?;
    span(String::from_utf8_lossy(&said.stdout).trim())
}

/// Reads squeue's `[DAYS-][HOURS:]MINUTES:SECONDS`.
fn span(text: &str) -> Option<Duration> {
    let parts = text.rsplit(['-', ':']).zip([1, 60, 3600, 86_400]);
    let seconds = parts.map(|(part, unit)| Some(u64::from(part.parse::<u32>().ok()?) * unit));
    seconds.sum::<Option<u64>>().map(Duration::from_secs)
}

/// Whether a job without a known end may have one all the same.
pub fn hides_its_end() -> bool {
    is_in_job() && env::var_os("SLURM_JOB_ID").is_none()
}

/// Whether this is the amount that Slurm has given the job.
pub fn has_memory(memory: Memory) -> bool {
    let (name, megabytes) = match memory {
        Memory::All => return false,
        Memory::PerNode(megabytes) => ("SLURM_MEM_PER_NODE", megabytes),
        Memory::PerCpu(megabytes) => ("SLURM_MEM_PER_CPU", megabytes),
        Memory::PerGpu(megabytes) => ("SLURM_MEM_PER_GPU", megabytes),
    };
    slurm_job().is_some() && number(name) == Some(megabytes)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_time_left_is_read_in_each_of_its_forms() {
        let seconds = ["0:59", "1:02:03", "2-00:00:01", "UNLIMITED", ""].map(|text| Some(super::span(text)?.as_secs()));
        assert_eq!(seconds, [Some(59), Some(3723), Some(172_801), None, None]);
    }
}
