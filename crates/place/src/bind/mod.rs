//! What a process gets by its place among its host's ranks: GPUs, and CPUs unless it took them as it was mapped.

mod cycle;
mod gpus;
mod shares;

pub use gpus::{Devices, too_few_gpus};

use crate::Refusal;
use crate::hosts::Cluster;
use crate::policy::{Binder, Policy};
use crate::process::{Layout, Process, Sets};
use crate::shape::Shape;
use muster_model::Request;

pub fn bind(layout: &mut Layout, request: &Request, policy: &Policy, cluster: &Cluster) -> Result<(), Refusal> {
    let has_gpus = policy.maps_per_gpu() || request.placement.gpus.per_rank.is_some();
    if !has_gpus && matches!(policy.binder, Binder::None | Binder::Object(_)) {
        return Ok(());
    }
    let (mut cycles, mut far_from_gpus) = (vec![None; cluster.shapes.len()], 0);
    for (host, positions) in layout.by_host(cluster.hosts.len()).into_iter().enumerate() {
        if positions.is_empty() {
            continue;
        }
        let ranks = positions.iter().map(|&position| layout.processes[position as usize]).collect();
        let shape = cluster.shape_of(host);
        let mut local = OnHost { request, policy, cluster, host, shape, ranks, sets: &mut layout.sets };
        if let Binder::ByLocalRank(binding) = policy.binder {
            local.bind_in_cycle(binding, &mut cycles[cluster.hosts[host].shape])?;
        }
        if has_gpus {
            far_from_gpus += local.give_gpus()?;
        }
        match policy.binder {
            Binder::Shares => local.share_host(),
            Binder::BesideGpus(level) => local.share_beside_gpus(level)?,
            _ => {}
        }
        positions.into_iter().zip(local.ranks).for_each(|(position, rank)| layout.processes[position as usize] = rank);
    }
    if far_from_gpus > 0 {
        let ranks = muster_model::counted(far_from_gpus, "rank");
        layout
            .warnings
            .push(format!("no GPU is free beside the CPUs of {ranks}; --map-by ppr:1:gpu keeps them together"));
    }
    Ok(())
}

/// One host's ranks, in rank order.
struct OnHost<'a> {
    request: &'a Request,
    policy: &'a Policy<'a>,
    cluster: &'a Cluster<'a>,
    host: usize,
    shape: &'a Shape,
    ranks: Vec<Process>,
    sets: &'a mut Sets,
}
