//! Plans a launch that goes through the selector.

use super::features;
use crate::error::Error;
use crate::planning::{self, Planned, Probe};
use muster_model::placement::Scheduler;
use muster_model::resources::{Cluster, Megabytes};
use muster_model::{EnvChange, Inventory, Node, Plan, Request, counted, hostlist, printable};
use muster_node::machine;
use muster_place::{Claimed, slurm};
use muster_plan::{Candidates, Grant, LaunchNodes};

/// Passes on a request that has no use for the selector.
pub fn plan(request: &Request, probe: &mut Probe) -> Result<Option<Planned>, Error> {
    let resources = &request.resources;
    let (mut plan, claims) = if let Some(cluster) = &resources.cluster {
        (on_cluster(request, cluster, probe)?, Vec::new())
    } else if request.asks_for_resources() {
        let (hosts, preview) = (launch_nodes(request, probe)?, &request.preview);
        let place = |claimed: &Claimed| hosts.place(claimed).map_err(Error::refused);
        match preview.dry_run || preview.topology.is_some() || resources.test_only {
            true => (place(&Claimed::new())?.plan, Vec::new()),
            false => planning::place_beside_others(place, hosts.inventory(), &machine::host_name())?,
        }
    } else if resources.programs_by_rank.is_empty() {
        return Ok(None);
    } else {
        let Planned::Job { plan, claims } = planning::plan(request, probe)? else { return Ok(None) };
        (slurm::assign_programs(*plan, request).map_err(Error::refused)?, claims)
    };
    if resources.step.as_ref().is_some_and(|step| !step.is_in_slurm) {
        plan.env.push(EnvChange::set("SLURM_SUBMIT_HOST", machine::host_name()));
        plan.env.extend(std::env::current_dir().map(|folder| EnvChange::set("SLURM_SUBMIT_DIR", folder)));
    }
    Ok(Some(match resources.test_only {
        true => {
            let (tasks, nodes) =
                (counted(plan.map.size(), "task"), hostlist::fold(plan.nodes.iter().map(|node| &*node.host)));
            Planned::Answer(format!("The job would start now, with {tasks} on {}.\n", printable(nodes)))
        }
        false => Planned::Job { plan: Box::new(plan), claims },
    }))
}

fn launch_nodes(request: &Request, probe: &mut Probe) -> Result<LaunchNodes, Error> {
    let mut request = request.clone();
    if request.placement.scheduler == Some(Scheduler::Slurm) && request.placement.hosts.len() > 1 {
        features::exclude_unsuitable(&mut request)?;
    }
    let own_name = machine::host_name();
    let candidates = Candidates::new(request.clone(), &own_name).shortlisted();
    let inventory = survey(&request, &candidates.names(), probe)?;
    let is_guessed = request.preview.topology.is_some() || request.placement.scheduler.is_some();
    let memory_of = |node: &Node| (hostlist::is_local(&node.name, &own_name) && !is_guessed).then(own_memory);
    Ok(candidates.described(inventory, memory_of))
}

fn own_memory() -> Megabytes {
    let system = rustix::system::sysinfo();
    (system.totalram * Megabytes::from(system.mem_unit)) >> 20
}

/// The hosts' topologies, from wherever the request says that they come.
pub(super) fn survey(request: &Request, names: &[String], probe: &mut Probe) -> Result<Inventory, Error> {
    match &request.preview.topology {
        Some(path) => {
            Ok(Inventory::uniform(names.iter().cloned(), machine::read_topology(path).map_err(Error::refused)?))
        }
        None if asks_no_host(request) => planning::like_this_machine(request, names),
        None => probe(names),
    }
}

fn asks_no_host(request: &Request) -> bool {
    (request.preview.dry_run || request.resources.test_only) && !request.preview.probe
}

fn on_cluster(request: &Request, cluster: &Cluster, probe: &mut Probe) -> Result<Plan, Error> {
    let mut grant = Grant::as_described(cluster, &muster_plan::allocate(request, cluster).map_err(Error::refused)?);
    // Unless the hosts are asked, the file says more about them than this machine does.
    if !asks_no_host(request) || request.preview.topology.is_some() {
        let names: Vec<_> = grant.nodes().iter().map(|node| node.name.clone()).collect();
        grant = grant.on_machines(survey(request, &names, probe)?);
    }
    grant.place(request).map_err(Error::refused)
}
