//! The `SLURM_*` variables that tasks expect.

use super::{ComponentShare, Given, gpus};
use muster_model::resources::{AppResources, CoreOrder, IMITATED_JOB, Step};
use muster_model::{EnvChange, Field, Plan, Protocol, Request, hostlist};
use std::collections::BTreeSet;

pub(super) fn describe(plan: &mut Plan, request: &Request, step: &Step, given: &Given, parts: &[ComponentShare]) {
    let mut ranks = vec![Vec::new(); plan.nodes.len()];
    for (rank, node) in (0u32..).zip(plan.map.nodes()) {
        ranks[node.index()].push(rank);
    }
    let mut cpus = vec![0; ranks.len()];
    let mut gpus = vec![BTreeSet::new(); ranks.len()];
    for (part, node) in parts.iter().filter_map(|part| Some((part, plan.hosts[part.node.index()].node?.index()))) {
        cpus[node] = part.kind.cpus().min(cpus[node] + part.share.cpus.len());
        gpus[node].extend(gpus::held(part).iter().map(|held| held.0));
    }
    for (at, node) in plan.nodes.iter_mut().enumerate() {
        node.env.push(EnvChange::set("SLURM_GTIDS", listed(&ranks[at])));
        node.env.push(EnvChange::set("SLURM_CPUS_ON_NODE", cpus[at].to_string()));
        if !gpus[at].is_empty() {
            node.env.push(EnvChange::set("SLURM_STEP_GPUS", listed(&gpus[at])));
            node.env.push(EnvChange::set("SLURM_GPUS_ON_NODE", gpus[at].len().to_string()));
        }
    }

    let names = hostlist::fold(plan.nodes.iter().map(|node| &*node.host));
    let nodes = plan.nodes.len().to_string();
    let tasks = plan.map.size().to_string();
    let tasks_per_node = folded_counts(ranks.iter().map(|ranks| ranks.len() as u32).collect());
    let demand = &request.apps[0].resources.demand;
    let mut set = |names: &[&str], value: &str| plan.env.extend(names.iter().map(|name| EnvChange::set(name, value)));
    set(&[IMITATED_JOB, "SLURM_JOB_ID", "SLURM_JOBID"], &step.job.to_string());
    set(&["SLURM_JOB_NAME"], &step.name);
    if let Some(element) = step.element {
        set(&["SLURM_ARRAY_JOB_ID"], &step.array_id().to_string());
        set(&["SLURM_ARRAY_TASK_ID"], &element.to_string());
    }
    set(&["SLURM_STEP_ID", "SLURM_STEPID"], &step.number.to_string());
    set(&["SLURM_STEP_NODELIST"], &names);
    set(&["SLURM_STEP_NUM_NODES"], &nodes);
    set(&["SLURM_STEP_NUM_TASKS"], &tasks);
    set(&["SLURM_STEP_TASKS_PER_NODE"], &tasks_per_node);
    set(&["SLURM_DISTRIBUTION"], &distribution(request));
    if !step.preserve_counts {
        set(&["SLURM_NNODES"], &nodes);
        set(&["SLURM_NTASKS", "SLURM_NPROCS"], &tasks);
        set(&["SLURM_TASKS_PER_NODE"], &tasks_per_node);
    }
    if !step.is_in_slurm {
        set(&["SLURM_JOB_NODELIST", "SLURM_NODELIST"], &names);
        set(&["SLURM_JOB_NUM_NODES"], &nodes);
        set(&["SLURM_JOB_CPUS_PER_NODE"], &folded_counts(cpus));
        let cluster = given.cluster.name.as_deref().unwrap_or("muster");
        let asked = demand.partition.as_deref();
        let described = given.cluster.partition(asked).ok().flatten().map(|partition| &*partition.name);
        set(&["SLURM_CLUSTER_NAME"], cluster);
        set(&["SLURM_JOB_PARTITION"], described.or(asked).unwrap_or(cluster));
    }
    if let Some(size) = &demand.plane {
        set(&["SLURM_DIST_PLANESIZE"], &size.to_string());
    }
    if let Some(each) = &demand.tasks_per_node {
        set(&["SLURM_NTASKS_PER_NODE"], &each.to_string());
    }
    if request.apps.len() > 1 {
        set(&["SLURM_HET_SIZE"], &request.apps.len().to_string());
    }
    let own = [
        ("SLURM_PROCID", Field::Rank),
        ("SLURM_LOCALID", Field::LocalRank),
        ("SLURM_NODEID", Field::Node),
        ("SLURMD_NODENAME", Field::Host),
    ];
    plan.env.extend(own.map(|(name, field)| EnvChange::set(name, field)));
    if !step.is_in_slurm {
        plan.env.push(EnvChange::set("SLURM_TOPOLOGY_ADDR", Field::Host));
        plan.env.push(EnvChange::set("SLURM_TOPOLOGY_ADDR_PATTERN", "node"));
    }
    if request.overrides.mpi.is_some_and(|offer| !offer.includes(Protocol::Pmix)) {
        // Open MPI 4, finding no PMIx server, would take this for a real step and insist on Slurm's own PMI library.
        plan.env.push(EnvChange::Unset("SLURM_STEP_ID".into()));
    }
}

/// `None` if the request has the usual one, or one that means nothing without its list of nodes.
pub fn stated_distribution(request: &Request) -> Option<String> {
    Some(distribution(request)).filter(|text| text != "block" && !text.starts_with("arbitrary"))
}

/// As `-m` takes it.
fn distribution(request: &Request) -> String {
    let AppResources { demand, layout } = &request.apps[0].resources;
    let over_nodes = if demand.arbitrary || request.apps.len() > 1 {
        "arbitrary"
    } else if demand.plane.is_some() {
        "plane"
    } else if layout.cyclic {
        "cyclic"
    } else {
        "block"
    };
    let over_sockets = match demand.core_order.filter(|_| matches!(over_nodes, "block" | "cyclic")) {
        None => "",
        Some(CoreOrder::Block) => ":block",
        Some(CoreOrder::Cyclic) => ":cyclic",
        Some(CoreOrder::FullCyclic) => ":fcyclic",
    };
    let packing = layout.pack.map_or("", |pack| if pack { ",pack" } else { ",nopack" });
    [over_nodes, over_sockets, packing].concat()
}

/// What a step's tasks are told of the whole job around it, from each of that job's nodes with its CPUs.
pub fn job_variables<'a>(nodes: impl Iterator<Item = (&'a str, u32)>) -> [EnvChange; 4] {
    let (names, cpus): (Vec<_>, Vec<_>) = nodes.unzip();
    let list = hostlist::fold(names.iter().copied());
    [
        EnvChange::set("SLURM_JOB_NODELIST", &list),
        EnvChange::set("SLURM_NODELIST", &list),
        EnvChange::set("SLURM_JOB_NUM_NODES", names.len().to_string()),
        EnvChange::set("SLURM_JOB_CPUS_PER_NODE", folded_counts(cpus)),
    ]
}

fn listed<'a>(numbers: impl IntoIterator<Item = &'a u32>) -> String {
    Vec::from_iter(numbers.into_iter().map(u32::to_string)).join(",")
}

/// As in `8(x2),4`.
pub fn folded_counts(counts: Vec<u32>) -> String {
    let run =
        |equal: &[u32]| if equal.len() == 1 { equal[0].to_string() } else { format!("{}(x{})", equal[0], equal.len()) };
    Vec::from_iter(counts.chunk_by(|a, b| a == b).map(run)).join(",")
}
