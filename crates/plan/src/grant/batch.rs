//! The variables by which Slurm tells a batch script, or salloc's command, about its job.

use super::Grant;
use muster_model::resources::{GPU, IMITATED_JOB, Memory, Per, RunId, Step, Time};
use muster_model::{EnvChange, JobSpec, UNNAMED_CLUSTER};
use muster_place::slurm;
use std::time::Duration;

/// One attempt of a batch job, as it starts.
#[derive(Clone, Copy, Debug)]
pub struct BatchStart {
    pub run: RunId,
    pub attempt: u32,
    /// The time since 1970.
    pub now: Time,
    pub time_left: Option<Duration>,
}

#[derive(Default)]
struct Variables(Vec<EnvChange>);

impl Variables {
    fn set(&mut self, name: &str, value: impl ToString) {
        self.0.push(EnvChange::set(format!("SLURM_{name}"), value.to_string()));
    }

    fn set_any(&mut self, name: &str, value: Option<impl ToString>) {
        if let Some(value) = value {
            self.set(name, value);
        }
    }
}

impl Grant {
    /// Those that hold for the whole job.
    pub fn batch_variables(&self, spec: &JobSpec, start: BatchStart) -> Vec<EnvChange> {
        let mut all = Variables(slurm::job_variables(self.amounts().map(|(name, cpus, _)| (name, cpus))).into());
        let id = spec.slurm_id(start.run);
        all.0.push(EnvChange::set(IMITATED_JOB, id.to_string()));
        all.set("JOB_ID", id);
        all.set("JOBID", id);
        all.set("NNODES", self.nodes.len());
        all.set("TASKS_PER_NODE", slurm::folded_counts(self.tasks_by_node(spec)));
        all.set("CLUSTER_NAME", self.cluster.name.as_deref().unwrap_or(UNNAMED_CLUSTER));
        let asked = spec.request.apps[0].resources.demand.partition.as_deref();
        let described = self.cluster.partition(asked).ok().flatten().map(|partition| &*partition.name);
        all.set("JOB_PARTITION", described.or(asked).unwrap_or(UNNAMED_CLUSTER));
        all.set("JOB_START_TIME", start.now.as_secs());
        all.set_any("JOB_END_TIME", start.time_left.map(|left| (start.now + left).as_secs()));
        all.set_any("RESTART_COUNT", Some(start.attempt - 1).filter(|&count| count > 0));
        all.set_any("JOB_NAME", spec.name.as_ref());
        all.set_any("JOB_ACCOUNT", spec.labels.account.as_ref());
        all.set_any("JOB_QOS", spec.labels.qos.as_ref());
        all.set_any("JOB_RESERVATION", spec.request.resources.queueing.reservation.as_ref());
        all.set_any("SUBMIT_HOST", spec.batch.as_ref().map(|batch| &batch.submit_host));
        describe_array(&mut all, spec, start.run);
        describe_request(&mut all, spec);
        all.0
    }

    /// Those that a batch script gets besides, as the only task on the job's first node.
    pub fn script_variables(&self) -> Vec<EnvChange> {
        let mut all = Variables(vec![EnvChange::set("SLURMD_NODENAME", &self.nodes[0].name)]);
        for name in ["NODEID", "PROCID", "LOCALID", "GTIDS"] {
            all.set(name, 0);
        }
        let (node, share) = self.allocation.by_node().pop_first().expect("a grant has a node");
        all.set("CPUS_ON_NODE", share.cpus.len());
        let devices = share.devices.iter().map(|&(position, _)| &self.cluster.kind_of(node).devices[position]);
        let gpus: Vec<_> = devices.filter(|device| device.name == GPU).map(|device| device.index.to_string()).collect();
        if !gpus.is_empty() {
            all.set("GPUS_ON_NODE", gpus.len());
            all.set("JOB_GPUS", gpus.join(","));
        }
        all.0
    }

    /// As srun would lay them out, or without a count as many as the CPUs hold.
    fn tasks_by_node(&self, spec: &JobSpec) -> Vec<u32> {
        let mut request = spec.request.clone();
        request.resources.step = Some(Step::default());
        let app = &request.apps[0];
        let is_counted = app.count.is_some() || app.resources.demand.tasks_per_node.is_some();
        let Some(plan) = is_counted.then(|| self.place(&request).ok()).flatten() else {
            return self.amounts().map(|(_, cpus, _)| (cpus / app.cpus_per_rank.unwrap_or(1)).max(1)).collect();
        };
        let mut tasks = vec![0; plan.nodes.len()];
        for node in plan.map.nodes() {
            tasks[node.index()] += 1;
        }
        tasks
    }
}

fn describe_array(all: &mut Variables, spec: &JobSpec, run: RunId) {
    let (Some(array), Some(element)) = (&spec.request.resources.queueing.array, run.element) else { return };
    all.set("ARRAY_JOB_ID", run.job);
    all.set("ARRAY_TASK_ID", element);
    all.set("ARRAY_TASK_COUNT", array.spans.iter().map(|span| span.count()).sum::<u64>());
    all.set_any("ARRAY_TASK_MIN", array.spans.first().map(|span| span.first));
    all.set_any("ARRAY_TASK_MAX", array.spans.last().map(|span| span.last));
    all.set("ARRAY_TASK_STEP", if let [span] = array.spans[..] { span.step } else { 1 });
}

/// Each is set only if its flag was given.
fn describe_request(all: &mut Variables, spec: &JobSpec) {
    let app = &spec.request.apps[0];
    let demand = &app.resources.demand;
    let nodes = demand.nodes.filter(|nodes| nodes.min == nodes.max).map(|nodes| nodes.min);
    let tasks = app.count.or(demand.tasks_per_node.zip(nodes).map(|(each, nodes)| each.saturating_mul(nodes)));
    all.set_any("NTASKS", tasks);
    all.set_any("NPROCS", tasks);
    all.set_any("CPUS_PER_TASK", app.cpus_per_rank);
    all.set_any("NTASKS_PER_NODE", demand.tasks_per_node);
    all.set_any("NTASKS_PER_SOCKET", demand.tasks_per_socket);
    all.set_any("NTASKS_PER_CORE", demand.tasks_per_core);
    all.set_any("THREADS_PER_CORE", demand.threads_per_core);
    all.set_any("CPUS_PER_GPU", demand.cpus_per_gpu);
    all.set_any("OVERCOMMIT", demand.overcommit.then_some(1));
    all.set_any("DIST_PLANESIZE", demand.plane);
    all.set_any("DISTRIBUTION", slurm::stated_distribution(&spec.request));
    match demand.memory {
        None => {}
        Some(Memory::All) => all.set("MEM_PER_NODE", 0),
        Some(Memory::PerNode(megabytes)) => all.set("MEM_PER_NODE", megabytes),
        Some(Memory::PerCpu(megabytes)) => all.set("MEM_PER_CPU", megabytes),
        Some(Memory::PerGpu(megabytes)) => all.set("MEM_PER_GPU", megabytes),
    }
    for (per, name) in [(Per::Job, "GPUS"), (Per::Node, "GPUS_PER_NODE"), (Per::Task, "GPUS_PER_TASK")] {
        let gpus = demand.devices.iter().filter(|device| device.name == GPU && device.per == per);
        let counts =
            gpus.map(|gpus| gpus.model.iter().cloned().chain([gpus.count.to_string()]).collect::<Vec<_>>().join(":"));
        all.set_any(name, Some(counts.collect::<Vec<_>>().join(",")).filter(|list| !list.is_empty()));
    }
}
