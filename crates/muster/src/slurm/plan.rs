//! Plans a launch that goes through the selector.

use super::hosts::Hosts;
use crate::error::Error;
use crate::planning::{self, Planned, Probe};
use muster_model::hostlist::{self, HostIndex};
use muster_model::placement::HostSlots;
use muster_model::resources::{Allocation, Cluster, Demand, JobId, Time};
use muster_model::{EnvChange, Inventory, Node, Plan, Request, counted, printable};
use muster_node::machine;
use muster_place::slurm::{self, Given};
use muster_place::{Claimed, Placed};
use muster_select::{Ask, Question, Refusal, Selector};
use std::collections::BTreeMap;

/// Passes on a request that has no use for the selector.
pub fn plan(request: &Request, probe: &mut Probe) -> Result<Option<Planned>, Error> {
    let resources = &request.resources;
    let (mut plan, claims) = if let Some(cluster) = &resources.cluster {
        (on_cluster(request, cluster, probe)?, Vec::new())
    } else if resources.step.is_some() || request.apps.iter().any(|app| app.resources != Default::default()) {
        let (hosts, preview) = (Hosts::find(request, probe)?, &request.preview);
        let place = |claimed: &Claimed| hosts.place(claimed);
        match preview.dry_run || preview.topology.is_some() || resources.test_only {
            true => (place(&Claimed::new())?.plan, Vec::new()),
            false => planning::place_beside_others(place, &hosts.inventory, &machine::host_name())?,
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

/// What the job gets of a cluster in which only `taken` is in use.
pub(super) fn select(cluster: &Cluster, components: &[Demand], taken: &Allocation) -> Result<Allocation, Refusal> {
    let (mut selector, ask) = (Selector::new(cluster.clone())?, Ask { components, ..Ask::default() });
    selector.begin(JobId(0).into(), taken.clone(), &Ask::default(), Time::ZERO)?;
    Ok(selector.select(&ask, Question::Now, Time::ZERO)?.allocation)
}

pub(super) fn refused(refusal: Refusal) -> Error {
    match refusal {
        Refusal::Never(shortage) | Refusal::NotNow(shortage) => {
            Error::refused(format!("the job does not fit: {shortage}"))
        }
        Refusal::Invalid(problem) => Error::refused(format!("the job cannot run: {problem}")),
    }
}

/// The components, each kept to the hosts that were named for it.
pub(super) fn components(request: &Request, cluster: &Cluster) -> Result<Vec<Demand>, Error> {
    let known: HostIndex = cluster.nodes.iter().map(|node| &*node.name).collect();
    let mut components = slurm::components(request, cluster.nodes.len() as u32);
    // A cluster's file outranks the batch job around the command.
    let for_all = &request.placement.hosts;
    let for_all =
        if request.resources.cluster.is_some() && request.placement.scheduler.is_some() { &[][..] } else { for_all };
    for (demand, app) in components.iter_mut().zip(&request.apps) {
        let named = if app.placement.hosts.is_empty() { for_all } else { &app.placement.hosts };
        let may_exceed = request.placement.wraps || request.placement.oversubscribe == Some(true);
        if request.resources.cluster.is_some() && !may_exceed {
            demand.tasks_per_node = demand.tasks_per_node.or(common_slots(named)?);
        }
        let mut is_named = vec![named.is_empty(); cluster.nodes.len()];
        for host in named {
            match known.find(&host.name) {
                Some(node) => is_named[node] = true,
                None if request.resources.cluster.is_none() => {}
                None => {
                    return Err(Error::refused(format!("the cluster's file has no node '{}'", printable(&host.name))));
                }
            }
        }
        demand.excluded.extend(
            cluster.nodes.iter().zip(is_named).filter(|(_, is_named)| !is_named).map(|(node, _)| node.name.clone()),
        );
    }
    Ok(components)
}

/// The slots that a list gives each of a cluster's nodes. A name alone, which has one, only chooses the node.
fn common_slots(hosts: &[HostSlots]) -> Result<Option<u32>, Error> {
    let mut sums = BTreeMap::new();
    for host in hosts {
        let sum: &mut u32 = sums.entry(host.name.to_ascii_lowercase()).or_default();
        *sum = sum.saturating_add(host.slots.unwrap_or(1));
    }
    match (sums.values().min(), sums.values().max()) {
        (Some(least), Some(most)) if least != most => Err(Error::refused(
            "with --cluster, all hosts must have the same number of slots; name them alone, or leave --cluster out",
        )),
        (_, most) => Ok(most.copied().filter(|&slots| slots > 1)),
    }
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
    let allocation = select(cluster, &components(request, cluster)?, &Allocation::default()).map_err(refused)?;
    let nodes: Vec<_> = allocation.by_node().into_keys().map(|node| cluster.node(node)).collect();
    let inventory = if asks_no_host(request) && request.preview.topology.is_none() {
        // The file says more about the nodes than this machine does.
        let mut kinds: Vec<usize> = nodes.iter().map(|node| node.kind).collect();
        kinds.sort_unstable();
        kinds.dedup();
        let nodes = nodes
            .iter()
            .map(|node| Node { name: node.name.clone(), topology: kinds.partition_point(|&kind| kind < node.kind) });
        Inventory {
            nodes: nodes.collect(),
            topologies: kinds.iter().map(|&kind| slurm::topology_of(&cluster.kinds[kind])).collect(),
        }
    } else {
        survey(request, &Vec::from_iter(nodes.iter().map(|node| node.name.clone())), probe)?
    };
    let given = Given { cluster, allocation: &allocation, inventory: &inventory };
    let Placed { plan, .. } = slurm::plan(request, &given, &Claimed::new()).map_err(Error::refused)?;
    Ok(plan)
}
