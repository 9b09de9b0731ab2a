//! The step that asks Slurm for just one launch's resources.
//!
//! It has the launch's own shape, so that Slurm counts, chooses and accounts as it would for srun. On each node the first
//! task becomes the agent, and the others end at once.

use super::overlap_step::{common_devices, held_by_host};
use super::{OF_AGENTS, variable};
use crate::job::number;
use muster_model::hostlist;
use muster_model::resources::{Demand, DeviceDemand, GPU, Memory, Per, SlurmRelease};
use muster_model::{App, Request};
use serde::{Deserialize, Serialize};

/// What a step's task is told of the step, and of its part on the task's node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StepTask {
    pub step: u32,
    pub nodes: u32,
    /// The node's place among the step's.
    pub node: u32,
    pub tasks: u32,
    pub cpus: u32,
}

impl StepTask {
    /// That of this process.
    pub fn own() -> Option<Self> {
        let count = |name| u32::try_from(number(name)?).ok();
        Some(Self {
            step: count("SLURM_STEP_ID")?,
            nodes: count("SLURM_STEP_NUM_NODES")?,
            node: count("SLURM_NODEID")?,
            tasks: variable("SLURM_GTIDS")?.split(',').count() as u32,
            cpus: count("SLURM_CPUS_ON_NODE")?,
        })
    }

    /// Whether another task of this node is its agent.
    pub fn is_spare() -> bool {
        number("SLURM_LOCALID").is_some_and(|place| place > 0)
    }
}

/// srun's flags for a request of one program. With `is_exact` the step has only its tasks' CPUs, and otherwise all that
/// the job has on its nodes. `None` if the job's nodes hold unlike numbers of GPUs: Slurm may then never start
/// a step that asks for some, and one that does not ask sees none.
pub fn launch_step(request: &Request, is_exact: bool, job_nodes: u32) -> Option<Vec<String>> {
    let all_devices = common_devices(held_by_host().values())?;
    let app = &request.apps[0];
    let demand = Demand::of(app);
    let mut flags = common_flags(request, is_exact);
    flags.extend(size_flags(app, &demand, job_nodes));
    flags.extend(demand.memory.and_then(memory_flag));
    flags.extend(device_flags(&demand, job_nodes));
    if demand.devices.is_empty() && !is_exact {
        flags.extend(all_devices);
    }
    Some(flags)
}

/// srun's flags for a step that has all of the job's part of these hosts, for a launch whose layout Slurm cannot tell.
pub fn pinned_step(request: &Request, hosts: &[&str]) -> Option<Vec<String>> {
    let mut flags = common_flags(request, false);
    let list = hostlist::fold(hosts.iter().copied());
    flags.extend([format!("--nodes={}", hosts.len()), "--ntasks-per-node=1".into(), format!("--nodelist={list}")]);
    flags.push(format!("--ntasks={}", hosts.len()));
    flags.extend(common_devices(held_by_host().values())?);
    Some(flags)
}

fn common_flags(request: &Request, is_exact: bool) -> Vec<String> {
    let step = request.resources.step.as_ref();
    let mut flags: Vec<String> = OF_AGENTS.map(Into::into).into();
    flags.push(format!("--job-name={}", request.step_name()));
    flags.push(if is_exact { "--exact" } else { "--whole" }.into());
    flags.extend(step.filter(|step| step.overlaps).map(|_| "--overlap".into()));
    flags.extend(request.resources.queueing.immediate.then(|| "--immediate".into()));
    flags
}

fn size_flags(app: &App, demand: &Demand, job_nodes: u32) -> Vec<String> {
    let mut flags = Vec::new();
    match demand.nodes {
        Some(nodes) if !demand.arbitrary => flags.push(format!("--nodes={}-{}", nodes.min, nodes.max.min(job_nodes))),
        None if demand.tasks.is_none() && demand.required.is_empty() => flags.push(format!("--nodes=1-{job_nodes}")),
        _ => {}
    }
    let counts = [
        ("ntasks", demand.tasks),
        ("ntasks-per-node", demand.tasks_per_node),
        ("cpus-per-task", demand.cpus_per_task),
        ("cpus-per-gpu", demand.cpus_per_gpu),
        ("threads-per-core", demand.threads_per_core),
    ];
    flags.extend(counts.into_iter().filter_map(|(flag, count)| Some(format!("--{flag}={}", count?))));
    for (flag, names) in [("nodelist", &demand.required), ("exclude", &demand.excluded)] {
        if !names.is_empty() {
            flags.push(format!("--{flag}={}", hostlist::fold(names.iter().map(String::as_str))));
        }
    }
    flags.extend(demand.overcommit.then(|| "--overcommit".into()));
    let layout = &app.resources.layout;
    let distribution = if demand.arbitrary {
        Some("arbitrary".into())
    } else if layout.cyclic {
        Some("cyclic".into())
    } else if layout.pack == Some(true) {
        Some("block,Pack".into())
    } else {
        demand.plane.map(|size| format!("plane={size}"))
    };
    flags.extend(distribution.map(|distribution: String| format!("--distribution={distribution}")));
    flags
}

fn memory_flag(memory: Memory) -> Option<String> {
    match memory {
        Memory::PerNode(0) | Memory::PerCpu(0) | Memory::PerGpu(0) => None,
        Memory::All => Some("--mem=0".into()),
        Memory::PerNode(megabytes) => Some(format!("--mem={megabytes}M")),
        Memory::PerCpu(megabytes) => Some(format!("--mem-per-cpu={megabytes}M")),
        Memory::PerGpu(megabytes) => Some(format!("--mem-per-gpu={megabytes}M")),
    }
}

/// The agent hands the GPUs to the ranks, so it must see those of all its node's tasks. Under `--gpu-bind=none`, an older
/// Slurm shows it none, so there the step asks for their sum.
fn task_gpu_flags(gpus: &DeviceDemand, demand: &Demand, job_nodes: u32) -> Vec<String> {
    const SHOWS_UNBOUND_GPUS: SlurmRelease = SlurmRelease::new(23, 11);
    let times = |tasks: u64| counted(&DeviceDemand { count: gpus.count.saturating_mul(tasks), ..gpus.clone() });
    if super::release() >= Some(SHOWS_UNBOUND_GPUS) {
        return vec![format!("--gpus-per-task={}", times(1)), "--gpu-bind=none".into()];
    }
    let nodes = demand.nodes.map_or(job_nodes, |nodes| nodes.max.min(job_nodes));
    vec![format!("--gpus={}", times(demand.tasks_on(nodes)))]
}

fn counted(device: &DeviceDemand) -> String {
    device.model.as_ref().map_or(device.count.to_string(), |model| format!("{model}:{}", device.count))
}

fn device_flags(demand: &Demand, job_nodes: u32) -> Vec<String> {
    let mut flags = Vec::new();
    let mut per_node = Vec::new();
    for device in &demand.devices {
        let counted = counted(device);
        match device.per {
            Per::Job if device.name == GPU => flags.push(format!("--gpus={counted}")),
            Per::Task if device.name == GPU => flags.extend(task_gpu_flags(device, demand, job_nodes)),
            Per::Task => flags.push(format!("--tres-per-task=gres/{device}={}", device.count)),
            Per::Job | Per::Node if device.count == 0 => per_node.push("none".into()),
            Per::Job | Per::Node => per_node.push(format!("{}:{counted}", device.name)),
        }
    }
    if !per_node.is_empty() {
        flags.push(format!("--gres={}", per_node.join(",")));
    }
    flags
}
