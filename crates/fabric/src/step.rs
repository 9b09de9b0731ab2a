//! The Slurm step in which the agents run. It overlaps other steps, and asks for all that the job has.

use muster_model::hostlist;
use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::ops::Range;
use std::process::{Command, Stdio};

/// The srun commands, each with the indexes of its hosts. It is one step, unless the hosts must ask for unlike numbers
/// of GPUs, which no single step can. `srun` is the program with the user's arguments for it.
pub fn commands(srun: &[OsString], hosts: &[&str]) -> Vec<(Vec<OsString>, Range<usize>)> {
    let gpus = gpus_to_ask_for();
    let counts: Vec<_> = hosts.iter().map(|&host| gpus.get(host).copied().unwrap_or(0)).collect();
    if counts.iter().all(|&count| count == counts[0]) {
        let gpus = (counts[0] > 0).then(|| format!("--gres=gpu:{}", counts[0]));
        return vec![(command(srun, hosts, gpus.as_slice()), 0..hosts.len())];
    }
    let alone = |index: usize| match counts[index] {
        0 => command(srun, &[hosts[index]], &["--gres=none".into()]),
        count => command(srun, &[hosts[index]], &[format!("--gpus={count}"), "--gpus-per-task=0".into()]),
    };
    (0..hosts.len()).map(|index| (alone(index), index..index + 1)).collect()
}

fn command(srun: &[OsString], hosts: &[&str], gpus: &[String]) -> Vec<OsString> {
    let fixed = "--ntasks-per-node=1 --overlap --whole --mpi=none --cpu-bind=none --input=all --export=ALL \
                 --kill-on-bad-exit=0 --wait=0 --no-kill --chdir=/ --job-name=muster";
    let (count, list) = (hosts.len(), hostlist::fold(hosts.iter().copied()));
    let sizes = [format!("--nodes={count}"), format!("--ntasks={count}"), format!("--nodelist={list}")];
    let ours = fixed.split_whitespace().map(String::from).chain(sizes).chain(gpus.iter().cloned()).map(OsString::from);
    srun[..1].iter().cloned().chain(ours).chain(srun[1..].iter().cloned()).collect()
}

/// Whether srun would take the variable for an option, such as CPUs per task, that shrinks the step.
pub fn is_shaped_by(name: &OsStr) -> bool {
    const KEPT: [&str; 9] =
        ["JOB_ID", "JOBID", "CONF", "CONF_SERVER", "CLUSTER_NAME", "WORKING_CLUSTER", "JWT", "NETWORK", "SACK_SOCKET"];
    let name = name.to_str().unwrap_or_default();
    name.starts_with("SRUN_") || name.strip_prefix("SLURM_").is_some_and(|rest| !KEPT.contains(&rest))
}

/// By host, the GPUs that the step must ask for by number. A step inherits the job's GPUs per node, but of those
/// that were asked for per job, task or socket it gets as few as its own tasks need.
fn gpus_to_ask_for() -> BTreeMap<String, u32> {
    let is_needed =
        ["", "_PER_TASK", "_PER_SOCKET"].iter().any(|per| std::env::var_os(format!("SLURM_GPUS{per}")).is_some());
    let Some(job) = std::env::var_os("SLURM_JOB_ID").filter(|_| is_needed) else { return BTreeMap::new() };
    let details = Command::new("scontrol").args(["--details", "show", "job"]).arg(job).stdin(Stdio::null()).output();
    details.map(|details| gpus_in(&String::from_utf8_lossy(&details.stdout))).unwrap_or_default()
}

/// Reads lines such as `Nodes=n[1-2] CPU_IDs=0-3 Mem=0 GRES=gpu:a100:2(IDX:0-1)`.
fn gpus_in(details: &str) -> BTreeMap<String, u32> {
    let line = |line: &str| {
        let (hosts, rest) = line.trim().strip_prefix("Nodes=")?.split_once(' ')?;
        let resources = rest.split_once("GRES=")?.1.split(',').filter(|resource| resource.starts_with("gpu:"));
        let count = |resource: &str| resource.split('(').next()?.rsplit(':').next()?.parse::<u32>().ok();
        let total = resources.filter_map(count).sum();
        Some(hostlist::expand(hosts).ok()?.into_iter().map(move |host| (host, total)))
    };
    details.lines().filter_map(line).flatten().collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn gpus_of_several_types_add_up() {
        let details = "JobId=1\n  Nodes=a[1-2] CPU_IDs=0 Mem=0 GRES=gpu:x:2(IDX:0,2),nic:1(IDX:0),gpu:y:1(IDX:3)\n  \
                       Nodes=b CPU_IDs=0 Mem=0 GRES=\n";
        assert_eq!(super::gpus_in(details), [("a1".into(), 3), ("a2".into(), 3), ("b".into(), 0)].into());
    }
}
