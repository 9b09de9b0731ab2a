//! What a demand becomes under the rules of its partition.

use crate::Refusal;
use crate::site::Site;
use muster_model::resources::{Demand, GPU, JobRules, Memory, NodeCount};
use muster_model::{counted, printable};

/// The demand with the partition's defaults filled in and the other nodes excluded, and the rules that hold for it.
pub(crate) fn apply<'a>(site: &'a Site, demand: &Demand) -> Result<(Demand, &'a JobRules), Refusal> {
    let cluster = &site.cluster;
    let mut demand = demand.clone();
    let partition = cluster.partition(demand.partition.as_deref()).map_err(Refusal::Invalid)?;
    if let Some(partition) = partition {
        let required: std::collections::HashSet<&String> = demand.required.iter().collect();
        if let Some(node) = partition.other_nodes.iter().find(|node| required.contains(node)) {
            let problem = format!("{node} is not in the partition {}; name another with -p", partition.name);
            return Err(Refusal::Invalid(printable(problem)));
        }
        demand.excluded.extend(partition.other_nodes.iter().filter(|node| site.find(node).is_some()).cloned());
    }
    let rules = partition.map_or(&cluster.rules, |partition| &partition.rules);
    demand.exclusive |= rules.exclusive;
    let has_gpus = demand.devices.iter().any(|device| device.name == GPU && device.count > 0);
    if has_gpus && demand.cpus_per_task.is_none() {
        demand.cpus_per_gpu = demand.cpus_per_gpu.or(rules.default_cpus_per_gpu);
    }
    if demand.memory.is_none() && cluster.policy.parameters.memory {
        let for_gpus = rules.default_memory_per_gpu.filter(|_| has_gpus).map(Memory::PerGpu);
        demand.memory = for_gpus.or(rules.default_memory).or(Some(cluster.policy.default_memory));
    }
    limit_memory(&mut demand, rules)?;
    Ok((demand, rules))
}

fn limit_memory(demand: &mut Demand, rules: &JobRules) -> Result<(), Refusal> {
    let cpus_on_node = demand.cpus_per_task.unwrap_or(1).saturating_mul(demand.tasks_per_node.unwrap_or(1));
    let on_node = match demand.memory {
        Some(Memory::PerNode(size)) => size,
        Some(Memory::PerCpu(each)) => each.saturating_mul(cpus_on_node.into()),
        _ => 0,
    };
    match (demand.memory, rules.max_memory_per_node, rules.max_memory_per_cpu) {
        (_, Some(most), _) if on_node > most => {
            return Err(Refusal::invalid(format!("MaxMemPerNode is {most} MB; ask for less")));
        }
        (Some(Memory::All), Some(most), _) => demand.memory = Some(Memory::PerNode(most)),
        (Some(Memory::All), _, Some(most)) => demand.memory = Some(Memory::PerCpu(most)),
        (Some(Memory::PerCpu(each)), _, Some(most)) if each > most => {
            return Err(Refusal::invalid(format!("MaxMemPerCPU is {most} MB; ask for less, and for more CPUs")));
        }
        // As in Slurm, the job pays for its memory in CPUs.
        (Some(Memory::PerNode(size)), _, Some(most)) => {
            let cpus = u32::try_from(size.div_ceil(most)).unwrap_or(u32::MAX);
            demand.min_cpus_per_node = demand.min_cpus_per_node.max(Some(cpus.max(1)));
        }
        _ => {}
    }
    Ok(())
}

/// The part of the range that the partition allows.
pub(crate) fn limit_nodes(nodes: NodeCount, rules: &JobRules) -> Result<NodeCount, Refusal> {
    if let Some(most) = rules.max_nodes.filter(|&most| most < nodes.min) {
        let needed = counted(nodes.min, "node");
        return Err(Refusal::invalid(format!("it needs {needed}, and its partition has MaxNodes={most}")));
    }
    if let Some(least) = rules.min_nodes.filter(|&least| least > nodes.max) {
        let usable = counted(nodes.max, "node");
        return Err(Refusal::invalid(format!("it can use {usable}, and its partition has MinNodes={least}")));
    }
    let min = nodes.min.max(rules.min_nodes.unwrap_or(0));
    let max = nodes.max.min(rules.max_nodes.unwrap_or(u32::MAX)).max(min);
    Ok(NodeCount { min, max, preferred: nodes.preferred.clamp(min, max) })
}
