//! Finds out what planning needs to know about a launch's own hosts, and asks `muster_plan`.

use super::advice;
use super::claims::place_beside_others;
use crate::error::Error;
use muster_model::placement::Scheduler;
use muster_model::resources::{Cluster, Megabytes};
use muster_model::{Inventory, Node, Plan, Request};
use muster_node::machine;
use muster_place::{Claimed, Placed};
use muster_plan::{Candidates, Grant};
use std::os::fd::OwnedFd;

/// A plan, with the claims on this machine's cores that must stay open until its job has ended.
pub struct Planned {
    pub plan: Plan,
    pub claims: Vec<OwnedFd>,
}

/// Takes the hosts' names, as written, in order and without repeats, and gives a node for each in that order. The
/// topologies must hold the GPUs if the request's placement `needs_gpus`; see [`machine::survey`].
pub type Probe<'a> = dyn FnMut(&[String]) -> Result<Inventory, Error> + 'a;

/// The plan of a launch that has its hosts to itself.
pub fn plan(request: &Request, probe: &mut Probe) -> Result<Planned, Error> {
    if let Some(cluster) = &request.resources.cluster {
        return Ok(Planned { plan: on_cluster(request, cluster, probe)?, claims: Vec::new() });
    }
    let own_name = machine::host_name();
    if !request.asks_for_resources() {
        let mut names = muster_place::hosts_wanted(request, &own_name);
        names.retain(|name| !(request.placement.no_local && machine::is_own(name)));
        let inventory = survey(request, &names, probe)?;
        return claiming(request, &inventory, |claimed| map(request, &inventory, claimed));
    }
    let candidates = candidates(request.clone())?.shortlisted();
    let inventory = survey(request, &candidates.names(), probe)?;
    let is_guessed = request.preview.topology.is_some() || request.placement.scheduler.is_some();
    let memory_of = |node: &Node| (machine::is_own(&node.name) && !is_guessed).then(own_memory);
    let nodes = candidates.described(inventory, memory_of);
    claiming(request, nodes.inventory(), |claimed| nodes.place(claimed).map_err(Error::refused))
}

/// Asks the mapper, and adds advice to its refusal.
pub(super) fn map(request: &Request, inventory: &Inventory, claimed: &Claimed) -> Result<Placed, Error> {
    muster_plan::map(request, inventory, claimed).map_err(|refusal| advice::explain(refusal, request, inventory))
}

/// Places a job that will really start beside the user's others on this machine.
pub(super) fn claiming(
    request: &Request,
    inventory: &Inventory,
    place: impl Fn(&Claimed) -> Result<Placed, Error>,
) -> Result<Planned, Error> {
    if starts_nothing(request) || request.preview.topology.is_some() {
        return Ok(Planned { plan: place(&Claimed::new())?.plan, claims: Vec::new() });
    }
    let (plan, claims) = place_beside_others(place, inventory)?;
    Ok(Planned { plan, claims })
}

pub(super) fn starts_nothing(request: &Request) -> bool {
    request.preview.dry_run || request.resources.test_only
}

/// The hosts among which a launch with resource flags selects.
pub(super) fn candidates(mut request: Request) -> Result<Candidates, Error> {
    exclude_unsuitable(&mut request)?;
    Ok(Candidates::new(request, &machine::host_name()))
}

/// Inside a Slurm job, Slurm knows which nodes have which features.
pub(super) fn exclude_unsuitable(request: &mut Request) -> Result<(), Error> {
    if request.placement.scheduler == Some(Scheduler::Slurm) && request.placement.hosts.len() > 1 {
        muster_batch::slurm::exclude_unsuitable(request).map_err(Error::refused)?;
    }
    Ok(())
}

fn own_memory() -> Megabytes {
    let system = rustix::system::sysinfo();
    (system.totalram * Megabytes::from(system.mem_unit)) >> 20
}

/// The hosts' topologies, from wherever the request says that they come.
fn survey(request: &Request, names: &[String], probe: &mut Probe) -> Result<Inventory, Error> {
    let alike = |topology| Inventory::uniform(names.iter().cloned(), topology);
    match &request.preview.topology {
        Some(path) => machine::read_topology(path).map(alike).map_err(Error::refused),
        None if names.is_empty() => Ok(Inventory::default()),
        None if asks_no_host(request) => {
            machine::survey(request.placement.needs_gpus()).map(alike).map_err(Error::internal)
        }
        None => probe(names),
    }
}

fn asks_no_host(request: &Request) -> bool {
    starts_nothing(request) && !request.preview.probe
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
