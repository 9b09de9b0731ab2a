//! The allocation of the batch job that the command runs in.

use super::files::{self, affinity, hostfile};
use super::variable;
use crate::{ProcessEnv, SyntaxError, values};
use muster_model::hostlist::{self, MAX_HOSTS};
use muster_model::placement::{HostSlots, RankList, Scheduler};

/// The hosts and slots that a batch system has granted.
#[derive(Clone, Debug, PartialEq)]
pub struct BatchJob {
    pub scheduler: Scheduler,
    /// In the scheduler's order. A host that it lists in several places comes as often.
    pub hosts: Vec<HostSlots>,
    /// Each task's CPUs, if the scheduler has chosen them.
    pub pins: Option<RankList>,
}

/// Reads the variables of Slurm, PBS, LSF and Grid Engine, in that order.
pub fn batch_job(process_env: &dyn ProcessEnv) -> Result<Option<BatchJob>, SyntaxError> {
    let first_of = |names: &[&'static str]| names.iter().find_map(|&name| Some((name, variable(process_env, name)?)));
    let read =
        |(name, path): (&str, String)| files::read(path.as_ref(), process_env).map_err(|error| error.within(name));
    let from_file = |variable| {
        let one_a_line = |host: HostSlots| HostSlots { slots: host.slots.or(Some(1)), ..host };
        let lines = hostfile::read(&read(variable)?)?.into_iter().map(|line| one_a_line(line.host));
        Ok::<_, SyntaxError>(hostfile::join_neighbours(lines))
    };
    let (scheduler, hosts) = if let Some((name, list)) = first_of(&["SLURM_JOB_NODELIST", "SLURM_NODELIST"]) {
        let names = hostlist::expand(&list).map_err(|error| SyntaxError::new(error).within(name))?;
        let counts =
            |name| Some(repeated_counts(&variable(process_env, name)?, names.len()).map_err(|e| e.within(name)));
        // Inside a step the tasks are the step's, which may have fewer nodes than the job.
        let slots = match (counts("SLURM_TASKS_PER_NODE"), counts("SLURM_JOB_CPUS_PER_NODE")) {
            (Some(Ok(tasks)), _) => tasks,
            (_, Some(counts)) | (Some(counts), None) => counts?,
            (None, None) => vec![None; names.len()],
        };
        (Scheduler::Slurm, names.into_iter().zip(slots).map(|(name, slots)| HostSlots::new(name, slots)).collect())
    } else if let Some(file) = first_of(&["PBS_NODEFILE"]) {
        (Scheduler::Pbs, from_file(file)?)
    } else if let Some((name, pairs)) = first_of(&["LSB_MCPU_HOSTS"]) {
        (Scheduler::Lsf, host_count_pairs(&pairs).map_err(|error| error.within(name))?)
    } else if let Some(file) = first_of(&["LSB_DJOB_HOSTFILE"]) {
        (Scheduler::Lsf, from_file(file)?)
    } else if let Some((_, names)) = first_of(&["LSB_HOSTS"]) {
        (Scheduler::Lsf, hostfile::join_neighbours(names.split_whitespace().map(|name| HostSlots::new(name, Some(1)))))
    } else if let Some(file) = first_of(&["PE_HOSTFILE"]) {
        (Scheduler::GridEngine, from_file(file)?)
    } else {
        return Ok(None);
    };
    hosts.iter().try_for_each(|host| hostfile::check_name(&host.name).map_err(|error| error.within(scheduler)))?;
    let pins = match first_of(&["LSB_AFFINITY_HOSTFILE"]).filter(|_| scheduler == Scheduler::Lsf) {
        Some(file) => affinity::read(&read(file)?)?,
        None => None,
    };
    Ok(Some(BatchJob { scheduler, hosts, pins }))
}

/// Slurm's `4(x3),2`.
fn repeated_counts(text: &str, hosts: usize) -> Result<Vec<Option<u32>>, SyntaxError> {
    let mut counts = Vec::new();
    for item in text.split(',').take(hosts + 1) {
        let (count, times) = item.strip_suffix(')').and_then(|item| item.split_once("(x")).unwrap_or((item, "1"));
        let times = (values::number(times, 1, MAX_HOSTS as u32)? as usize).min(hosts + 1 - counts.len());
        counts.extend(std::iter::repeat_n(Some(hostfile::slots(count)?), times));
    }
    if counts.len() != hosts {
        return Err(format!("'{text}' does not have one count for each of the job's {hosts} hosts").into());
    }
    Ok(counts)
}

/// LSF's `ash 4 birch 2`.
fn host_count_pairs(text: &str) -> Result<Vec<HostSlots>, SyntaxError> {
    let host = |pair: &[&str]| match *pair {
        [name, count] => Ok(HostSlots::new(name, Some(hostfile::slots(count)?))),
        _ => Err("expected a count after each host".into()),
    };
    text.split_whitespace().collect::<Vec<_>>().chunks(2).map(host).collect()
}
