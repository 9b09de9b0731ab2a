//! Hosts' slots, rankfiles and sequences, as limits on the selection.

use crate::PlanError;
use crate::demands::has_own_layout;
use muster_model::hostlist::{self, HostIndex};
use muster_model::placement::{Binding, Mapping};
use muster_model::resources::{Cluster, Demand, NodeCount, NodeSlots};
use muster_model::{App, Inventory, Node, NodeId, Request};
use muster_place::{Claimed, slurm};
use std::collections::HashMap;

/// A node that a list names, and the most ranks that it may have.
#[derive(Clone, Copy)]
struct Listed {
    node: NodeId,
    most: u32,
}

/// The slots of each mention of the program's hosts, or `None` where the host's cores decide.
pub(crate) fn stated_slots<'a>(request: &'a Request, app: &'a App) -> impl Iterator<Item = Option<u32>> + 'a {
    let placement = &request.placement;
    let in_a_lap = placement.most_per_host.or(placement.slot_level.is_none().then_some(1));
    let in_a_lap = in_a_lap.filter(|_| placement.mapping == Some(Mapping::Laps));
    request.hosts_of(app).iter().map(move |host| placement.slots_each.or(host.slots).or(in_a_lap))
}

/// Keeps each program that names hosts to those, in their order and within their slots.
pub(crate) fn constrain(request: &Request, cluster: &Cluster, demands: &mut [Demand]) -> Result<(), PlanError> {
    if request.apps.iter().all(|app| request.hosts_of(app).is_empty()) {
        return Ok(());
    }
    let index: HostIndex = cluster.nodes.iter().map(|node| &*node.name).collect();
    let lists = request.apps.iter().map(|app| list_of(request, app, cluster, &index));
    let lists = lists.collect::<Result<Vec<_>, _>>()?;
    if only_the_mapper_can_tell(request, &lists, demands) {
        match as_mapped(request, cluster, &index) {
            Ok(mapped) if fix_counts(request, cluster, &mapped, demands) => return Ok(()),
            Err(refusal) if !request.placement.has_bare_names => return Err(refusal),
            _ => {}
        }
    }
    for (demand, mut list) in demands.iter_mut().zip(lists) {
        // srun counts an allocation's slots as CPUs, and names without slots may only say which nodes to use.
        let has_room = demand.tasks.is_some_and(|tasks| u64::from(tasks) <= total(&list)) && !has_own_layout(demand);
        let is_lifted = request.placement.has_bare_names || request.placement.oversubscribe == Some(true);
        if request.resources.step.is_some() || (is_lifted && (!has_room || shares_a_list(request))) {
            for listed in &mut list {
                listed.most = u32::MAX;
            }
        }
        let says_nothing = list.len() == cluster.nodes.len() && request.resources.step.is_some();
        if !says_nothing {
            demand.slots = slots_of(&list, cluster);
        }
    }
    Ok(())
}

fn total(list: &[Listed]) -> u64 {
    list.iter().map(|listed| u64::from(listed.most)).sum()
}

fn slots_of(list: &[Listed], cluster: &Cluster) -> Vec<NodeSlots> {
    list.iter().map(|listed| NodeSlots { node: cluster.node(listed.node).name.clone(), most: listed.most }).collect()
}

fn find(name: &str, cluster: &Cluster, index: &HostIndex) -> Result<NodeId, PlanError> {
    let unknown = || PlanError::UnknownNode {
        name: name.into(),
        known: hostlist::fold(cluster.nodes.iter().map(|node| &*node.name)),
    };
    index.find(name).map(|node| NodeId(node as u32)).ok_or_else(unknown)
}

/// The program's nodes in the order of their first mentions. The mentions of one add up.
fn list_of(request: &Request, app: &App, cluster: &Cluster, index: &HostIndex) -> Result<Vec<Listed>, PlanError> {
    let mut list = Vec::new();
    let mut positions = HashMap::new();
    for (host, slots) in request.hosts_of(app).iter().zip(stated_slots(request, app)) {
        let node = find(&host.name, cluster, index)?;
        let position = *positions.entry(node).or_insert_with(|| {
            list.push(Listed { node, most: 0 });
            list.len() - 1
        });
        let ceiling = host.max_slots.into_iter().chain(request.placement.most_per_host).min();
        let most = &mut list[position].most;
        *most = most.saturating_add(slots.unwrap_or(u32::MAX)).min(ceiling.unwrap_or(u32::MAX));
    }
    Ok(list)
}

fn shares_a_list(request: &Request) -> bool {
    !request.placement.hosts.is_empty() && request.apps.len() > 1
}

/// Whether the ranks' hosts follow from more than each list's slots: from a file's lines, from the programs before, or
/// from going through a list again.
fn only_the_mapper_can_tell(request: &Request, lists: &[Vec<Listed>], demands: &[Demand]) -> bool {
    let is_plain =
        |(demand, list): (&Demand, &Vec<Listed>)| demand.tasks.is_some() && !has_own_layout(demand) && !list.is_empty();
    if request.resources.step.is_some() || !demands.iter().zip(lists).all(is_plain) {
        return false;
    }
    let overflows = |(demand, list): (&Demand, &Vec<Listed>)| demand.tasks.map(u64::from) > Some(total(list));
    let repeats_a_host = |(app, list): (&App, &Vec<Listed>)| request.hosts_of(app).len() > list.len();
    match request.placement.mapping {
        Some(Mapping::Listed(_)) => true,
        Some(Mapping::FreeSlots { .. }) => false,
        Some(Mapping::Laps) if request.apps.iter().zip(lists).any(repeats_a_host) => true,
        _ => request.apps.len() > 1 || demands.iter().zip(lists).any(overflows),
    }
}

/// For each program, the nodes on which the mapper puts its ranks when it has the named hosts to itself.
fn as_mapped(request: &Request, cluster: &Cluster, index: &HostIndex) -> Result<Vec<Vec<Listed>>, PlanError> {
    let mut unbound = request.clone();
    unbound.placement.gpus.per_rank = None;
    match &mut unbound.placement.mapping {
        Some(Mapping::Listed(list)) => list.lines.iter_mut().for_each(|line| line.pin = None),
        _ => unbound.placement.memory = None,
    }
    unbound.placement.binding = Some(Binding::Unbound);
    for app in &mut unbound.apps {
        app.cpus_per_rank = None;
    }
    let mut inventory = Inventory { topologies: cluster.kinds.iter().map(slurm::topology_of).collect(), nodes: vec![] };
    let mut nodes = Vec::new();
    for name in muster_place::hosts_wanted(request, "") {
        let node = find(&name, cluster, index)?;
        inventory.nodes.push(Node { name, topology: cluster.node(node).kind });
        nodes.push(node);
    }
    let plan = muster_place::place(&unbound, &inventory, &Claimed::new())?.plan;
    let node_of: HashMap<_, _> = plan.hosts.iter().zip(nodes).map(|(host, node)| (host.node, node)).collect();
    let mut lists = vec![Vec::new(); request.apps.len()];
    let mut positions = HashMap::new();
    for (who, _) in plan.ranks() {
        let list: &mut Vec<Listed> = &mut lists[who.app.index()];
        let node = node_of[&Some(who.node)];
        let position = *positions.entry((who.app, node)).or_insert_with(|| {
            list.push(Listed { node, most: 0 });
            list.len() - 1
        });
        list[position].most += 1;
    }
    Ok(lists)
}

/// Asks for just the mapper's counts. Returns false, with nothing changed, if they need more CPUs than a node has and
/// the request does not say to oversubscribe.
fn fix_counts(request: &Request, cluster: &Cluster, mapped: &[Vec<Listed>], demands: &mut [Demand]) -> bool {
    let mut cpus = HashMap::<NodeId, u64>::new();
    for (demand, list) in demands.iter().zip(mapped) {
        for listed in list {
            *cpus.entry(listed.node).or_default() +=
                u64::from(listed.most) * u64::from(demand.cpus_per_task.unwrap_or(1));
        }
    }
    let is_crowded = cpus.iter().any(|(&node, &cpus)| cpus > cluster.kind_of(node).usable_cpus().into());
    let is_listed = matches!(request.placement.mapping, Some(Mapping::Listed(_)));
    let may_crowd = request.placement.oversubscribe == Some(true) && demands.len() == 1;
    if is_crowded && !may_crowd && !is_listed {
        return false;
    }
    // A line's CPUs count among the whole node's.
    let has_pins = matches!(&request.placement.mapping, Some(Mapping::Listed(list)) if list.lines.iter().any(|it| it.pin.is_some()));
    let is_alone = demands.len() == 1;
    for (demand, list) in demands.iter_mut().zip(mapped) {
        demand.slots = slots_of(list, cluster);
        demand.nodes = Some(NodeCount::exactly(list.len() as u32));
        demand.overcommit |= is_crowded && may_crowd;
        demand.exclusive |= is_alone && (has_pins || demand.overcommit);
    }
    true
}
