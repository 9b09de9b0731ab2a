//! `PartitionName` and `NodeSet` lines, and the rules for jobs that a partition or the whole cluster has.

use super::records::{ConfLine, Pair, last};
use super::{FileUse, keys, nodes};
use crate::slurm::features;
use crate::slurm::values::{memory, node_number, on_node};
use crate::{SyntaxError, values};
use muster_model::hostlist::{self, HostIndex, Mentions};
use muster_model::resources::{Cluster, JobRules, Memory, Partition, Tweak};
use std::collections::HashMap;
use std::time::Duration;

const MOST_PARTITIONS: usize = 1024;

pub(super) fn add(cluster: &mut Cluster, records: &[ConfLine], purpose: FileUse) -> Result<(), SyntaxError> {
    let general = records.iter().filter(|record| keys::concerns_cluster(record)).flat_map(|record| &record.0);
    let general = ConfLine(general.cloned().collect());
    cluster.rules = rules(&general, &JobRules::default())?;
    cluster.rules.no_requeue = general.get("JobRequeue").is_some_and(|pair| !pair.is_set());
    if let Some(pair) = general.get("OverSubscribe").filter(|pair| shares_cpus(pair, cluster, purpose)) {
        return Err(pair.blame(SyntaxError::new("jobs cannot share CPUs at the same time").help(SHARING)));
    }
    let lines = lines(records)?;
    if lines.is_empty() {
        return Ok(());
    }

    let members = Members::new(cluster, records)?;
    let mut mentions = Mentions::default();
    let mut tiers = Vec::new();
    for line in &lines {
        // A short line stands for a long list of the other nodes.
        line.0[0].read(|_| mentions.add(cluster.nodes.len() / 8).map_err(SyntaxError::new))?;
        let mut is_inside = vec![line.get("Nodes").is_none(); cluster.nodes.len()];
        for node in line.read("Nodes", |list| members.of(list))?.unwrap_or_default() {
            is_inside[node] = true;
        }
        let others = cluster.nodes.iter().zip(is_inside).filter(|(_, is_inside)| !is_inside);
        let partition = Partition {
            name: line.0[0].value.clone(),
            is_default: line.read("Default", values::switch)?.unwrap_or(false),
            other_nodes: others.map(|(node, _)| node.name.clone()).collect(),
            rules: rules(line, &cluster.rules)?,
            refusal: refusal(line, cluster, records, purpose)?,
        };
        cluster.partitions.push(partition);
        tiers.push(line.read("PriorityTier", |text| values::number(text, 0, 65_533))?.unwrap_or(1));
    }
    let usual = cluster.partitions.iter().rposition(|partition| partition.is_default).unwrap_or(0);
    for (partition, &tier) in cluster.partitions.iter_mut().zip(&tiers) {
        if purpose != FileUse::Launch && tier != tiers[usual] {
            let why =
                format!("has PriorityTier={tier}, which is not supported; leave that out, and give jobs --priority");
            partition.refusal.get_or_insert(why);
        }
    }
    Ok(())
}

/// Each partition's line with the defaults that stand above it.
fn lines(records: &[ConfLine]) -> Result<Vec<ConfLine>, SyntaxError> {
    let mut defaults = Vec::new();
    let mut lines = Vec::<ConfLine>::new();
    for record in records.iter().filter(|record| record.0[0].is("PartitionName")) {
        let name = &record.0[0];
        let own = &record.0[1..];
        if name.value.eq_ignore_ascii_case("default") {
            defaults.extend_from_slice(own);
        } else if lines.iter().any(|line| line.0[0].value == name.value) {
            return Err(name.blame(SyntaxError::new("this partition is described twice").help("keep one line for it")));
        } else if lines.len() == MOST_PARTITIONS {
            return Err(name.blame(format!("a cluster has at most {MOST_PARTITIONS} partitions")));
        } else {
            lines.push(ConfLine([&record.0[..1], &defaults, own].concat()));
        }
    }
    Ok(lines)
}

/// What the pairs say, and `above` for the keys that they lack.
fn rules(pairs: &ConfLine, above: &JobRules) -> Result<JobRules, SyntaxError> {
    let time = |key| Ok::<_, SyntaxError>(pairs.read_if_set(key, values::time_limit)?.flatten());
    let per_cpu = pairs.read_if_set("DefMemPerCPU", memory)?;
    let per_node = pairs.read_if_set("DefMemPerNode", memory)?;
    let limit = |key, above| match pairs.get(key) {
        Some(_) => pairs.read_if_set(key, memory).map(|size| size.filter(|&size| size > 0)),
        None => Ok(above),
    };
    let overtime = pairs.read("OverTimeLimit", |text| match text {
        "0" => Ok(Duration::ZERO),
        _ => Ok(values::time_limit(text)?.unwrap_or(Duration::MAX)),
    })?;
    let takes_whole = |pair: &&Pair| pair.has_item("exclusive") || pair.has_item("node");
    Ok(JobRules {
        max_time: time("MaxTime")?,
        default_time: time("DefaultTime")?,
        overtime: overtime.unwrap_or(above.overtime),
        min_nodes: pairs.read_if_set("MinNodes", node_number)?,
        max_nodes: pairs.read_if_set("MaxNodes", node_number)?,
        default_memory: per_cpu.map(Memory::PerCpu).or(per_node.map(Memory::PerNode)),
        default_memory_per_gpu: limit("DefMemPerGPU", above.default_memory_per_gpu)?,
        max_memory_per_node: limit("MaxMemPerNode", above.max_memory_per_node)?,
        max_memory_per_cpu: limit("MaxMemPerCPU", above.max_memory_per_cpu)?,
        default_cpus_per_gpu: pairs.read_if_set("DefCpuPerGPU", on_node)?.or(above.default_cpus_per_gpu),
        exclusive: above.exclusive
            || ["OverSubscribe", "Shared", "Exclusive"].iter().any(|key| pairs.get(key).filter(takes_whole).is_some()),
        no_requeue: above.no_requeue,
    })
}

const SHARING: &str = "write OverSubscribe=NO, or add PreemptMode=GANG";

/// A lone launch has nobody to share with.
fn shares_cpus(pair: &Pair, cluster: &Cluster, purpose: FileUse) -> bool {
    purpose != FileUse::Launch && pair.has_item("force") && !pair.value.ends_with(":1") && cluster.policy.gang.is_none()
}

/// A site's file may have many partitions, so what is wrong with one concerns only the jobs that go there.
fn refusal(
    line: &ConfLine,
    cluster: &Cluster,
    records: &[ConfLine],
    purpose: FileUse,
) -> Result<Option<String>, SyntaxError> {
    let is_up = line.read("State", |state| match &*state.to_ascii_lowercase() {
        "up" => Ok(true),
        "down" | "drain" | "inactive" => Ok(false),
        _ => Err("expected UP, DOWN, DRAIN or INACTIVE".into()),
    })?;
    if let Some(state) = line.get("State").filter(|_| is_up == Some(false)) {
        return Ok(Some(format!("has {}; name another with -p", state.written())));
    }
    let differs = |pair: &Pair, key| !last(records, key).map_or(!pair.is_set(), |all| all.has_item(&pair.value));
    let is_queue = purpose != FileUse::Launch;
    let fix = |pair: &Pair| {
        if (pair.is("MaxCPUsPerNode") || pair.is("MaxCPUsPerSocket")) && pair.is_set() {
            Some("keep CPUs from jobs with the nodes' CpuSpecList")
        } else if pair.is("LLN") && pair.is_set() && !cluster.policy.parameters.has(Tweak::LeastLoadedNode) {
            Some("add CR_LLN to the cluster's SelectTypeParameters")
        } else if (pair.is("SelectTypeParameters") && differs(pair, "SelectTypeParameters"))
            || (pair.is("PreemptMode") && is_queue && differs(pair, "PreemptMode"))
        {
            Some("give it a line of its own")
        } else if pair.is("GraceTime") && is_queue && pair.is_set() && cluster.policy.preemption.is_some() {
            Some("leave that out, and give jobs --grace")
        } else if pair.is("CpuBind") {
            Some("leave that out, and give srun --cpu-bind")
        } else if (pair.is("OverSubscribe") || pair.is("Shared")) && shares_cpus(pair, cluster, purpose) {
            Some(SHARING)
        } else {
            None
        }
    };
    let mut in_force = line.0.iter().filter(|pair| line.is_last(pair));
    Ok(in_force.find_map(|pair| Some(format!("has {}, which is not supported; {}", pair.written(), fix(pair)?))))
}

/// Tells which nodes a partition's list of nodes and node sets stands for.
struct Members {
    index: HostIndex,
    count: usize,
    sets: HashMap<String, Vec<usize>>,
}

impl Members {
    fn new(cluster: &Cluster, records: &[ConfLine]) -> Result<Self, SyntaxError> {
        let index = nodes::index(cluster);
        let count = cluster.nodes.len();
        let mut sets = HashMap::new();
        let mut mentions = Mentions::default();
        for record in records.iter().filter(|record| record.0[0].is("NodeSet")) {
            record.0[0].read(|_| mentions.add(count / 8).map_err(SyntaxError::new))?;
            let mut members = record.read("Nodes", |list| nodes::look_up(list, &index, count))?.unwrap_or_default();
            if let Some(wanted) = record.read("Feature", features::parse)? {
                members
                    .extend((0..count).filter(|&at| wanted.allow(&cluster.kinds[cluster.nodes[at].kind].features, 0)));
            }
            sets.insert(record.0[0].value.clone(), members);
        }
        Ok(Self { index, count, sets })
    }

    fn of(&self, list: &str) -> Result<Vec<usize>, SyntaxError> {
        let mut members = Vec::new();
        let mut seen = std::collections::HashSet::new();
        for item in hostlist::items(list.trim()).filter(|item| seen.insert(item.to_owned())) {
            match self.sets.get(item) {
                Some(set) => members.extend(set),
                None => members.extend(nodes::look_up(item, &self.index, self.count)?),
            }
        }
        Ok(members)
    }
}
