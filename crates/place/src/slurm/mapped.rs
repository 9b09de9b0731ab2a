//! Lets the mapper place a request of `run`, `mpirun` or `mpiexec` inside an allocation.

use super::{ComponentShare, Given, Refusal, gpus};
use crate::{Claimed, Placed};
use muster_model::hostlist::HostIndex;
use muster_model::placement::{Binding, HostSlots, Mapping};
use muster_model::resources::SharingMode;
use muster_model::{
    CpuSet, Gpu, GpuVariables, GpuVendor, Inventory, Level, NodeId, Plan, PlanBuilder, RankBinding, Request,
};
use std::collections::{BTreeMap, HashMap};

pub(super) fn place(
    request: &Request,
    given: &Given,
    parts: &[ComponentShare],
    order: &[u32],
    claimed: &Claimed,
) -> Result<Placed, Refusal> {
    let mut by_node = BTreeMap::<NodeId, Vec<&ComponentShare>>::new();
    for part in parts.iter() {
        by_node.entry(part.node).or_default().push(part);
    }
    let has_gpus = parts.iter().any(|part| !gpus::held(part).is_empty());
    let inventory = confined(request, given.inventory, &by_node, has_gpus);
    let mut inner = inside(request, parts, order);
    if has_gpus {
        inner.placement.gpus.assigned.clear();
    }
    // The selector counts each hardware thread as a CPU.
    let lacks_cores = |(node, parts): (&NodeId, &Vec<&ComponentShare>)| {
        let wanted = parts
            .iter()
            .map(|part| u64::from(part.tasks) * u64::from(request.apps[part.app.index()].cpus_per_rank.unwrap_or(1)));
        parts[0].confinement().is_some() && wanted.sum::<u64>() > inventory.topology_of(*node).count(Level::Core).into()
    };
    if by_node.iter().any(lacks_cores) {
        inner.placement.cpu_level.get_or_insert(Level::HwThread);
    }
    // Nobody knows which CPUs of a node are the job's if it has fewer than the cluster counts.
    if parts.iter().any(|part| part.share.sharing != SharingMode::Shared && part.confinement().is_none()) {
        inner.placement.binding.get_or_insert(Binding::Unbound);
    }
    let Placed { plan, claims } = crate::place(&inner, &inventory, claimed)?;
    Ok(Placed { plan: on_whole_nodes(plan, request, given.inventory, parts)?, claims })
}

/// The request with the allocation for its hosts.
fn inside(request: &Request, parts: &[ComponentShare], order: &[u32]) -> Request {
    let mut inner = request.clone();
    inner.placement.hosts.clear();
    inner.placement.gpus.is_selected = false;
    for app in &mut inner.apps {
        app.placement.hosts.clear();
    }
    let is_by_node = order.is_sorted();
    if request.placement.mapping.is_none() && !is_by_node {
        inner.placement.mapping = Some(Mapping::Laps);
        for ranks in order.chunk_by(|a, b| a == b) {
            let part = &parts[ranks[0] as usize];
            inner.apps[part.app.index()].placement.hosts.push(HostSlots::new(part.host, Some(ranks.len() as u32)));
        }
    }
    if let [app] = &request.apps[..]
        && request.placement.mapping == Some(Mapping::Laps)
        && app.count.is_some()
    {
        inner.apps[0].placement.hosts = held_mentions(request.hosts_of(app), parts);
        inner.placement.wraps = true;
    }
    for (app, own) in inner.apps.iter_mut().zip(parts.chunk_by(|a, b| a.app == b.app)) {
        let is_open = request.has_open_count(app);
        let slots = |part: &ComponentShare| if is_open { part.share.slots.min(part.kind.cores()) } else { part.tasks };
        if app.placement.hosts.is_empty() {
            app.placement.hosts = own.iter().map(|part| HostSlots::new(part.host, Some(slots(part)))).collect();
        }
        app.count = (!is_open).then(|| own.iter().map(|part| part.tasks).sum());
    }
    inner
}

/// The list's mentions of the job's nodes, so that the laps over it keep their order.
fn held_mentions(mentions: &[HostSlots], parts: &[ComponentShare]) -> Vec<HostSlots> {
    let held: HostIndex = parts.iter().map(|part| part.host).collect();
    let within = |mention: &HostSlots| {
        let part = &parts[held.find(&mention.name)?];
        Some(HostSlots { name: part.host.into(), slots: mention.slots, max_slots: Some(part.tasks) })
    };
    mentions.iter().filter_map(within).collect()
}

/// Each node with only the CPUs and GPUs that the job holds.
fn confined(
    request: &Request,
    inventory: &Inventory,
    by_node: &BTreeMap<NodeId, Vec<&ComponentShare>>,
    has_gpus: bool,
) -> Inventory {
    let mut confined = inventory.clone();
    let mut known = HashMap::new();
    for (node, parts) in by_node {
        let confinements: Option<Vec<CpuSet>> = parts.iter().map(|part| part.confinement()).collect();
        let gpus: CpuSet = parts.iter().flat_map(|part| gpus::held(part)).map(|(gpu, _)| gpu).collect();
        let topology = &mut confined.nodes[node.index()].topology;
        let likeness = (*topology, confinements.map(|confinements| confinements.iter().collect::<CpuSet>()), gpus);
        *topology = *known.entry(likeness).or_insert_with_key(|(whole, confinement, gpus)| {
            let whole = &inventory.topologies[*whole];
            let mut part =
                confinement.iter().fold(whole.clone(), |topology, confinement| topology.restricted(confinement));
            if has_gpus {
                let visible = gpus::devices(parts[0], request);
                let real = visible.indexes(&gpus.iter().filter(|&gpu| gpu < visible.count()).collect());
                // Each is one device now, be it a card or a tile.
                let held = real.iter().filter_map(|&gpu| whole.gpus().get(gpu as usize));
                part.set_gpus(held.map(|gpu| Gpu { tiles: 1, ..gpu.clone() }).collect());
                part.set_gpu_variables(GpuVariables::new());
            }
            confined.topologies.push(part);
            confined.topologies.len() - 1
        });
    }
    confined
}

/// Keeps unbound ranks inside the allocation, and names the GPUs as the whole machine numbers them.
fn on_whole_nodes(
    plan: Plan,
    request: &Request,
    inventory: &Inventory,
    parts: &[ComponentShare],
) -> Result<Plan, Refusal> {
    let mut in_inventory = vec![NodeId(0); plan.nodes.len()];
    for (host, planned) in (0..).zip(&plan.hosts) {
        if let Some(node) = &planned.node {
            in_inventory[node.index()] = NodeId(host);
        }
    }
    let places: HashMap<_, _> = parts.iter().map(|part| (part.node, part.app)).zip(0..).collect();
    let mut rank_bindings = vec![Vec::<RankBinding>::new(); parts.len()];
    let mut order = Vec::new();
    for (who, rank_binding) in plan.ranks() {
        let at: usize = *places
            .get(&(in_inventory[who.node.index()], who.app))
            .ok_or_else(|| Refusal::UnknownNode(who.host.into()))?;
        order.push((at, rank_bindings[at].len()));
        rank_bindings[at].push(rank_binding.clone());
    }

    let mut builder = PlanBuilder::default();
    let mut ids = Vec::new();
    let is_gpu_variable = |name: &std::ffi::OsString| {
        let of =
            |vendor: &GpuVendor| vendor.variables().concat().into_iter().chain(vendor.pci_order().map(|order| order.0));
        GpuVendor::ALL.iter().flat_map(of).any(|known| name == known)
    };
    for (part, mut rank_bindings) in parts.iter().zip(rank_bindings) {
        let confinement = part.confinement().filter(|confinement| *confinement != part.topology.cpus());
        let held = gpus::held(part).len() as u32;
        let has_node_to_itself = parts.len() == plan.nodes.len();
        for rank_binding in &mut rank_bindings {
            rank_binding.cpus = rank_binding.cpus.take().or_else(|| confinement.clone());
            if held > 0 {
                rank_binding.env.retain(|change| !is_gpu_variable(change.name()));
                // The mapper counted the GPUs of all components on the node.
                rank_binding.gpus.retain(|_| has_node_to_itself);
            }
        }
        gpus::give(&mut rank_bindings, part, request)?;
        ids.push(Vec::from_iter(rank_bindings.into_iter().map(|rank_binding| builder.rank_binding(rank_binding))));
    }
    for (at, task) in order {
        builder.push(parts[at].node, parts[at].app, ids[at][task]);
    }
    let mut whole = builder.finish(plan.programs, inventory);
    for (host, inner) in whole.hosts.iter_mut().zip(plan.hosts) {
        host.slots = inner.slots;
        host.max_slots = inner.max_slots;
    }
    Ok(Plan { env: plan.env, warnings: plan.warnings, ..whole })
}
