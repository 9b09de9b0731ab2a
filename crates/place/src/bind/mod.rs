//! What a process gets by its place among its host's ranks: GPUs, and CPUs unless it took them as it was mapped.

mod cycle;
mod gpus;
mod shares;

pub use gpus::{Devices, too_few_gpus};

use crate::Refusal;
use crate::hosts::JobHosts;
use crate::policy::{Binder, MapPolicy};
use crate::process::{MappedJob, MappedProcess, Sets};
use crate::shape::HostShape;
use muster_model::Request;

pub fn bind(job: &mut MappedJob, request: &Request, policy: &MapPolicy, job_hosts: &JobHosts) -> Result<(), Refusal> {
    let has_gpus = policy.maps_per_gpu() || request.placement.gpus.per_rank.is_some();
    if !has_gpus && matches!(policy.binder, Binder::None | Binder::Object(_)) {
        return Ok(());
    }
    let mut cycles = vec![None; job_hosts.shapes.len()];
    let mut far_from_gpus = 0;
    for (host, positions) in job.by_host(job_hosts.hosts.len()).into_iter().enumerate() {
        if positions.is_empty() {
            continue;
        }
        let ranks = positions.iter().map(|&position| job.processes[position as usize]).collect();
        let shape = job_hosts.shape_of(host);
        let mut local = OnHost { request, policy, job_hosts, host, shape, ranks, sets: &mut job.sets };
        if let Binder::ByLocalRank(binding) = policy.binder {
            local.bind_in_cycle(binding, &mut cycles[job_hosts.hosts[host].shape])?;
        }
        if has_gpus {
            far_from_gpus += local.give_gpus()?;
        }
        match policy.binder {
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
