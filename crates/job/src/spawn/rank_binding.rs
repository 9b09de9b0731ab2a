//! What a spawned rank is given on a host: all that the job has there, shared with the job's other ranks.

use muster_model::placement::{MemoryBinding, MemoryMode};
use muster_model::{CpuSet, EnvChange, GpuVendor, Identity, Level, MemoryPolicy, RankBinding, Request, Topology};
use std::ffi::{OsStr, OsString};

/// `rank_bindings` are those of the job's first ranks on the host, if it has any.
pub fn shared(rank_bindings: &[&RankBinding], request: &Request, topology: &Topology) -> RankBinding {
    // A step holds its CPUs. The ranks of any other launch are merely bound, on a host that is all the job's.
    let bound = rank_bindings.iter().map(|rank_binding| rank_binding.cpus.as_ref()).collect::<Option<CpuSet>>();
    let cpus = bound.filter(|cpus| request.resources.step.is_some() && !cpus.is_empty());
    let memory = match &request.placement.memory {
        Some(binding) => asked_memory(binding, cpus.as_ref(), topology),
        None => united_memory(rank_bindings),
    };
    let gpus: CpuSet = rank_bindings.iter().flat_map(|rank_binding| rank_binding.gpus.iter().copied()).collect();
    RankBinding { cpus, memory, gpus: gpus.iter().collect(), env: gpu_variables(rank_bindings) }
}

fn asked_memory(binding: &MemoryBinding, cpus: Option<&CpuSet>, topology: &Topology) -> Option<MemoryPolicy> {
    let near = topology.objects(Level::Numa).iter().filter(|numa| cpus.is_none_or(|cpus| numa.cpus.intersects(cpus)));
    let nodes = binding.nodes.clone().unwrap_or_else(|| near.filter_map(|numa| numa.os_index).collect());
    match binding.mode {
        _ if nodes.is_empty() => None,
        MemoryMode::Bind => Some(MemoryPolicy::Bind(nodes)),
        // The kernel prefers a single node, and by itself takes the one that a process runs on.
        MemoryMode::Prefer if binding.nodes.is_none() && nodes.len() > 1 => None,
        MemoryMode::Prefer => Some(MemoryPolicy::Prefer(nodes)),
        MemoryMode::Interleave => Some(MemoryPolicy::Interleave(nodes)),
    }
}

fn united_memory(rank_bindings: &[&RankBinding]) -> Option<MemoryPolicy> {
    let nodes = rank_bindings
        .iter()
        .map(|rank_binding| Some(rank_binding.memory.as_ref()?.parts().1))
        .collect::<Option<CpuSet>>()?;
    match rank_bindings.first()?.memory.as_ref()? {
        MemoryPolicy::Bind(_) => Some(MemoryPolicy::Bind(nodes)),
        MemoryPolicy::Prefer(_) => (nodes.len() == 1).then_some(MemoryPolicy::Prefer(nodes)),
        MemoryPolicy::Interleave(_) => Some(MemoryPolicy::Interleave(nodes)),
    }
}

pub fn is_gpu_variable(name: &OsStr) -> bool {
    let orders = GpuVendor::ALL.into_iter().filter_map(GpuVendor::pci_order).map(|(name, _)| name);
    GpuVendor::all_variables().chain(orders).chain(["MUSTER_GPUS", "GPU_DEVICE_ORDINAL"]).any(|known| name == known)
}

/// Each variable lists the GPUs of all the bindings, once each.
fn gpu_variables(rank_bindings: &[&RankBinding]) -> Vec<EnvChange> {
    let mut lists: Vec<(&OsString, Vec<String>)> = Vec::new();
    for change in
        rank_bindings.iter().flat_map(|rank_binding| &rank_binding.env).filter(|change| is_gpu_variable(change.name()))
    {
        let EnvChange::Set(name, value) = change else { continue };
        let at = lists.iter().position(|(known, _)| *known == name).unwrap_or_else(|| {
            lists.push((name, Vec::new()));
            lists.len() - 1
        });
        let list = &mut lists[at].1;
        for item in value.render(&Identity::default()).to_string_lossy().split(',') {
            if !item.is_empty() && !list.iter().any(|known| known == item) {
                list.push(item.into());
            }
        }
    }
    lists.into_iter().map(|(name, list)| EnvChange::set(name, list.join(","))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spawned_rank_has_the_gpus_and_the_memory_of_all_seats_and_no_others() {
        let rank_binding = |gpu: &str, numa: &str| RankBinding {
            cpus: Some(numa.parse().unwrap()),
            memory: Some(MemoryPolicy::Bind(numa.parse().unwrap())),
            env: vec![EnvChange::set("CUDA_VISIBLE_DEVICES", gpu), EnvChange::default("OMP_NUM_THREADS", "1")],
            ..RankBinding::default()
        };
        let of =
            |rank_bindings: &[&RankBinding]| shared(rank_bindings, &Request::default(), &Topology::uniform(4, 1, 1));
        let both = of(&[&rank_binding("GPU-b", "1"), &rank_binding("GPU-d,GPU-b", "3")]);
        assert_eq!(both.env, [EnvChange::set("CUDA_VISIBLE_DEVICES", "GPU-b,GPU-d")]);
        assert_eq!((both.cpus, both.memory), (None, Some(MemoryPolicy::Bind("1,3".parse().unwrap()))));
        assert_eq!(of(&[&rank_binding("", "0")]).env, [EnvChange::set("CUDA_VISIBLE_DEVICES", "")]);
        assert_eq!(of(&[]), RankBinding::default());
    }
}
