//! The Slurm step in which the agents run. It overlaps other steps, and asks for all that the job has.

use muster_model::{hostlist, resources::GPU};
use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::ops::Range;
use std::process::{Command, Stdio};

/// A host's generic resources that are devices, by name.
type Resources = BTreeMap<String, u32>;

/// Slurm's name for this node, if a launch on it alone must still be a step.
///
/// Slurm sends its warnings only to steps, and kills what a batch script leaves behind as soon as the script's shell has
/// died of SIGTERM. A command that runs in a step already needs no other, and one in a container cannot use one.
pub fn own_node() -> Option<String> {
    /// From here on, the numbers are those of the batch script and the interactive shell.
    const FIRST_SPECIAL_STEP: u32 = 0xffff_fff0;
    let variable = |name| std::env::var(name).ok();
    let node = variable("SLURM_JOB_ID").and(variable("SLURMD_NODENAME"))?;
    let step = variable("SLURM_STEP_ID").and_then(|id| id.parse::<u32>().ok());
    let is_in_step = step.is_some_and(|id| id < FIRST_SPECIAL_STEP) || variable("MUSTER_RANK").is_some();
    let mounts = |process: &str| std::fs::read_link(format!("/proc/{process}/ns/mnt")).ok();
    let sees_scripts_files = mounts(&variable("SLURM_TASK_PID")?)? == mounts("self")?;
    (!is_in_step && sees_scripts_files).then_some(node)
}

/// The srun commands, each with the indexes of its hosts. It is one step, unless the hosts must ask for unlike numbers
/// of GPUs, which no single step can. `srun` is the program with the user's arguments for it.
pub fn commands(srun: &[OsString], hosts: &[&str]) -> Vec<(Vec<OsString>, Range<usize>)> {
    let (held, nothing) = (held_by_host(), Resources::new());
    let held: Vec<_> = hosts.iter().map(|&host| held.get(host).unwrap_or(&nothing)).collect();
    let gres = |resources: &Resources| {
        let items: Vec<_> = resources.iter().map(|(name, count)| format!("{name}:{count}")).collect();
        (!items.is_empty()).then(|| format!("--gres={}", items.join(",")))
    };
    if held.iter().all(|resources| !resources.contains_key(GPU)) {
        return vec![(command(srun, hosts, &[]), 0..hosts.len())];
    } else if held.iter().all(|&resources| resources == held[0]) {
        return vec![(command(srun, hosts, gres(held[0]).as_slice()), 0..hosts.len())];
    }
    let alone = |index: usize| {
        let mut others = held[index].clone();
        let flags = match others.remove(GPU) {
            Some(count) => {
                [format!("--gpus={count}"), "--gpus-per-task=0".into()].into_iter().chain(gres(&others)).collect()
            }
            None => vec![gres(&others).unwrap_or("--gres=none".into())],
        };
        command(srun, &[hosts[index]], &flags)
    };
    (0..hosts.len()).map(|index| (alone(index), index..index + 1)).collect()
}

fn command(srun: &[OsString], hosts: &[&str], devices: &[String]) -> Vec<OsString> {
    let fixed = "--ntasks-per-node=1 --overlap --whole --mpi=none --cpu-bind=none --input=all --export=ALL \
                 --kill-on-bad-exit=0 --wait=0 --no-kill --chdir=/ --job-name=muster";
    let (count, list) = (hosts.len(), hostlist::fold(hosts.iter().copied()));
    let sizes = [format!("--nodes={count}"), format!("--ntasks={count}"), format!("--nodelist={list}")];
    let ours =
        fixed.split_whitespace().map(String::from).chain(sizes).chain(devices.iter().cloned()).map(OsString::from);
    srun[..1].iter().cloned().chain(ours).chain(srun[1..].iter().cloned()).collect()
}

/// Whether srun would take the variable for an option, such as CPUs per task, that shrinks the step.
pub fn is_shaped_by(name: &OsStr) -> bool {
    const KEPT: [&str; 9] =
        ["JOB_ID", "JOBID", "CONF", "CONF_SERVER", "CLUSTER_NAME", "WORKING_CLUSTER", "JWT", "NETWORK", "SACK_SOCKET"];
    let name = name.to_str().unwrap_or_default();
    name.starts_with("SRUN_") || name.strip_prefix("SLURM_").is_some_and(|rest| !KEPT.contains(&rest))
}

/// A step must ask for GPUs by number: it inherits none that come with exclusive nodes, and of those that were asked
/// for per job, task or socket only as many as its own tasks need. It then inherits no other resource either.
fn held_by_host() -> BTreeMap<String, Resources> {
    let Ok(job) = std::env::var("SLURM_JOB_ID") else { return BTreeMap::new() };
    let details = Command::new("scontrol").args(["--details", "show", "job", &job]).stdin(Stdio::null()).output();
    details.map(|details| held_in(&String::from_utf8_lossy(&details.stdout), &job)).unwrap_or_default()
}

/// Reads lines such as `Nodes=n[1-2] CPU_IDs=0-3 Mem=0 GRES=gpu:a100:2(IDX:0-1)`. An array's id shows all its jobs.
fn held_in(details: &str, job: &str) -> BTreeMap<String, Resources> {
    let own = details.split("\n\n").find(|record| record.starts_with(&format!("JobId={job} "))).unwrap_or_default();
    let line = |line: &str| {
        let (hosts, rest) = line.trim().strip_prefix("Nodes=")?.split_once(' ')?;
        let mut resources = Resources::new();
        for (name, count) in rest.split_once("GRES=")?.1.split(',').filter_map(devices) {
            *resources.entry(name.into()).or_default() += count;
        }
        Some(hostlist::expand(hosts).ok()?.into_iter().map(move |host| (host, resources.clone())))
    };
    own.lines().filter_map(line).flatten().collect()
}

fn devices(item: &str) -> Option<(&str, u32)> {
    let counted = item.split_once("(IDX:")?.0;
    Some((counted.split_once(':')?.0, counted.rsplit_once(':')?.1.parse().ok()?))
}

#[cfg(test)]
mod tests {
    #[test]
    fn devices_of_several_types_add_up_and_other_jobs_do_not_count() {
        let details = "JobId=12 ArrayJobId=1\n  Nodes=b CPU_IDs=1 Mem=0 GRES=gpu:1(IDX:0)\n\n\
            JobId=1 ArrayJobId=1\n  Nodes=a CPU_IDs=0 Mem=0 GRES=gpu:x:2(IDX:0,2),nic:1(IDX:0),gpu:y:1(IDX:3)\n  \
            Nodes=b CPU_IDs=0 Mem=0 GRES=\n";
        assert_eq!(format!("{:?}", super::held_in(details, "1")), r#"{"a": {"gpu": 3, "nic": 1}, "b": {}}"#);
    }
}
