//! The step of agents that overlaps the job's other steps, and asks for all that the job has on its nodes.

use super::OF_AGENTS;
use muster_model::{hostlist, resources::GPU, resources::SlurmRelease};
use std::collections::BTreeMap;
use std::ops::Range;

/// A host's generic resources that are devices, by name.
type Resources = BTreeMap<String, u32>;

/// The flags of one srun command, and which of the hosts it serves.
#[derive(Debug)]
pub struct OverlapStep {
    pub flags: Vec<String>,
    pub hosts: Range<usize>,
}

/// From this release on, a step can have all of each node's resources without naming them.
const EXTERNAL_LAUNCHER: SlurmRelease = SlurmRelease::new(23, 11);

/// It is one step, unless an older Slurm makes the hosts ask for unlike numbers of GPUs, which no single step can.
pub fn overlap_steps(hosts: &[&str]) -> Vec<OverlapStep> {
    if super::release() >= Some(EXTERNAL_LAUNCHER) {
        return vec![OverlapStep { flags: flags(hosts, 1, vec!["--external-launcher".into()]), hosts: 0..hosts.len() }];
    }
    let record = job_record();
    let by_host = held_in(&record);
    let nothing = Resources::new();
    let held: Vec<_> = hosts.iter().map(|&host| by_host.get(host).unwrap_or(&nothing)).collect();
    // Where a job's nodes are unlike, a step may have GPUs only in the way that the job has asked for them.
    let has_no_gpus = held.iter().all(|resources| !resources.contains_key(GPU));
    let of_job = common_devices(by_host.values());
    if let Some(devices) = if has_no_gpus { Some(Vec::new()) } else { of_job } {
        return vec![OverlapStep { flags: flags(hosts, 1, devices), hosts: 0..hosts.len() }];
    }
    let alone = |index: usize| {
        let mut others = held[index].clone();
        let gpus = others.remove(GPU);
        let mut devices = Vec::from_iter(gres(&others));
        let mut tasks = 1;
        match (gpus, gpus_per_task(&record)) {
            (None, _) if devices.is_empty() => devices.push("--gres=none".into()),
            (None, _) => {}
            // All tasks but the first end at once.
            (Some(count), Some(each)) => tasks = count.div_ceil(each) as usize,
            (Some(count), None) => devices.extend([format!("--gpus={count}"), "--gpus-per-task=0".into()]),
        }
        OverlapStep { flags: flags(&[hosts[index]], tasks, devices), hosts: index..index + 1 }
    };
    (0..hosts.len()).map(alone).collect()
}

fn gres(resources: &Resources) -> Option<String> {
    let items: Vec<_> = resources.iter().map(|(name, count)| format!("{name}:{count}")).collect();
    (!items.is_empty()).then(|| format!("--gres={}", items.join(",")))
}

/// The flags with which one step sees all the GPUs of these hosts. `None` if they are unlike.
pub(super) fn common_devices<'a>(held: impl Iterator<Item = &'a Resources>) -> Option<Vec<String>> {
    let held: Vec<_> = held.collect();
    if held.iter().all(|resources| !resources.contains_key(GPU)) {
        return Some(Vec::new());
    }
    held.iter().all(|&resources| resources == held[0]).then(|| Vec::from_iter(gres(held[0])))
}

fn flags(hosts: &[&str], tasks_per_node: usize, resources: Vec<String>) -> Vec<String> {
    let count = hosts.len();
    let list = hostlist::fold(hosts.iter().copied());
    let mut flags: Vec<String> = OF_AGENTS.map(Into::into).into();
    flags.extend(["--overlap", "--whole", "--job-name=muster"].map(Into::into));
    flags.extend([format!("--nodes={count}"), format!("--nodelist={list}")]);
    flags.extend([format!("--ntasks={}", count * tasks_per_node), format!("--ntasks-per-node={tasks_per_node}")]);
    flags.extend(resources);
    flags
}

/// A step must ask for GPUs by number: it inherits none that come with exclusive nodes, and of those that were asked
/// for per job, task or socket only as many as its own tasks need. It then inherits no other resource either.
pub(super) fn held_by_host() -> BTreeMap<String, Resources> {
    held_in(&job_record())
}

/// What scontrol says of the job.
fn job_record() -> String {
    let Ok(job) = std::env::var("SLURM_JOB_ID") else { return String::new() };
    let details =
        crate::programs::real("scontrol").and_then(|mut it| it.args(["--details", "show", "job", &job]).output().ok());
    details.map(|details| record_of(&String::from_utf8_lossy(&details.stdout), &job).into()).unwrap_or_default()
}

/// An array's id shows all its jobs.
fn record_of<'a>(details: &'a str, job: &str) -> &'a str {
    details.split("\n\n").find(|record| record.starts_with(&format!("JobId={job} "))).unwrap_or_default()
}

/// Reads `TresPerTask=gres:gpu:a100:2`.
fn gpus_per_task(record: &str) -> Option<u32> {
    let list = record.split_whitespace().find_map(|word| word.strip_prefix("TresPerTask="))?;
    let item = list.split(',').find(|item| item.split([':', '/', '=']).any(|part| part == GPU))?;
    item.rsplit([':', '=']).next()?.parse().ok().filter(|&count| count > 0)
}

/// Reads lines such as `Nodes=n[1-2] CPU_IDs=0-3 Mem=0 GRES=gpu:a100:2(IDX:0-1)`.
fn held_in(record: &str) -> BTreeMap<String, Resources> {
    let line = |line: &str| {
        let (hosts, rest) = line.trim().strip_prefix("Nodes=")?.split_once(' ')?;
        let mut resources = Resources::new();
        for (name, count) in rest.split_once("GRES=")?.1.split(',').filter_map(devices) {
            *resources.entry(name.into()).or_default() += count;
        }
        Some(hostlist::expand(hosts).ok()?.into_iter().map(move |host| (host, resources.clone())))
    };
    record.lines().filter_map(line).flatten().collect()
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
        assert_eq!(
            format!("{:?}", super::held_in(super::record_of(details, "1"))),
            r#"{"a": {"gpu": 3, "nic": 1}, "b": {}}"#
        );
    }
}
