//! What a process gets by its place among its host's ranks: GPUs, and CPUs unless it took them as it was mapped.

mod cycle;
mod domains;
mod gpus;
mod shares;

pub use gpus::{Devices, too_few_gpus};

use crate::Refusal;
use crate::hosts::JobHosts;
use crate::policy::{Binder, MapPolicy};
use crate::process::{MappedJob, MappedProcess, Sets};
use crate::shape::HostShape;
use muster_model::Request;
use muster_model::placement::Placement;
use std::collections::HashMap;

pub fn bind(job: &mut MappedJob, request: &Request, policy: &MapPolicy, job_hosts: &JobHosts) -> Result<(), Refusal> {
    let Placement { gpus, host_bindings, .. } = &request.placement;
    let has_gpus = policy.maps_per_gpu() || gpus.per_rank.is_some() || !gpus.listed.is_empty();
    if !has_gpus && host_bindings.is_empty() && matches!(policy.binder, Binder::None | Binder::Object(_)) {
        return Ok(());
    }
    let own_binding = |(name, binding): (&String, _)| Some((job_hosts.index.find(name)?, binding));
    let own_bindings: HashMap<usize, _> = host_bindings.iter().filter_map(own_binding).collect();
    let mut cycles = HashMap::new();
    let mut far_from_gpus = 0;
    for (host, positions) in job.by_host(job_hosts.hosts.len()).into_iter().enumerate() {
        if positions.is_empty() {
            continue;
        }
        let ranks = positions.iter().map(|&position| job.processes[position as usize]).collect();
        let shape = job_hosts.shape_of(host);
        let mut local = OnHost { request, policy, job_hosts, host, shape, ranks, sets: &mut job.sets };
        let own_binding = own_bindings.get(&host).copied();
        let binder = own_binding.map_or(policy.binder, Binder::ByLocalRank);
        if let Binder::ByLocalRank(binding) = binder {
            let likeness = (job_hosts.hosts[host].shape, positions.len(), own_binding.map(|_| host));
            local.bind_in_cycle(binding, cycles.entry(likeness).or_default())?;
        }
        if has_gpus {
            far_from_gpus += local.give_gpus()?;
        }
        match binder {
            Binder::Shares => local.share_host(),
            Binder::BesideGpus(level) => local.share_beside_gpus(level)?,
            _ => {}
        }
        for (position, rank) in positions.into_iter().zip(local.ranks) {
            job.processes[position as usize] = rank;
        }
    }
    if far_from_gpus > 0 {
        let ranks = muster_model::counted(far_from_gpus, "rank");
        job.warnings.push(format!("no GPU is free beside the CPUs of {ranks}; --map-by ppr:1:gpu keeps them together"));
    }
    Ok(())
}

/// One host's ranks, in rank order.
struct OnHost<'a> {
    request: &'a Request,
    policy: &'a MapPolicy<'a>,
    job_hosts: &'a JobHosts<'a>,
    host: usize,
    shape: &'a HostShape,
    ranks: Vec<MappedProcess>,
    sets: &'a mut Sets,
}
