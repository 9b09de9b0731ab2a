//! What a request asks of the selector.
//!
//! On an idle cluster the selection, and the plan inside it, put each rank on the host where the mapper alone would put
//! it. On a busy one they may use other hosts only where the request leaves that open.

use crate::selection::select_idle;
use crate::{PlanError, host_lists};
use muster_model::placement::{DefaultCount, Mapping, Unit};
use muster_model::resources::{Cluster, Demand, DeviceDemand, GPU, NodeCount, Per};
use muster_model::{App, Request};
use std::borrow::Cow;

/// The demand of each of the request's programs, as a new job on this cluster.
pub fn demands(request: &Request, cluster: &Cluster) -> Result<Vec<Demand>, PlanError> {
    if !request.constrains_selection() {
        return Ok(request.apps.iter().map(Demand::of).collect());
    }
    let request = &*settled(request);
    let mut demands: Vec<Demand> = request.apps.iter().map(|app| implied_demand(request, app, cluster)).collect();
    host_lists::constrain(request, cluster, &mut demands)?;
    for demand in demands.iter_mut().filter(|demand| !demand.overcommit) {
        if request.placement.oversubscribe == Some(true) {
            crowd_if_too_large(demand, cluster);
        }
        if request.placement.mapping == Some(Mapping::Node) && !has_own_layout(demand) {
            spread_over_nodes(demand, cluster);
        }
    }
    Ok(demands)
}

/// As [`demands`], for a pool. There srun's `--exclusive` means CPUs of its own, which every job has.
pub fn queued_demands(request: &Request, cluster: &Cluster) -> Result<Vec<Demand>, PlanError> {
    let mut demands = demands(request, cluster)?;
    if request.resources.step.is_some() {
        for demand in &mut demands {
            demand.exclusive = false;
        }
    }
    Ok(demands)
}

/// The request with what follows from its words alone, so that the selection and the placement agree on it.
pub(crate) fn settled(request: &Request) -> Cow<'_, Request> {
    if !request.constrains_selection() {
        return Cow::Borrowed(request);
    }
    let mut request = request.clone();
    // A cluster file outranks the batch job around the command.
    if request.resources.cluster.is_some() && request.placement.scheduler.is_some() {
        request.placement.hosts.clear();
    }
    for at in 0..request.apps.len() {
        let app = &request.apps[at];
        let count = app.count.or_else(|| listed_count(&request, app));
        let fills_hosts_in_turn = request.resources.step.is_none()
            && request.placement.mapping != Some(Mapping::Node)
            && !request.hosts_of(app).is_empty()
            && !has_own_layout(&app.resources.demand);
        let app = &mut request.apps[at];
        app.count = count;
        if fills_hosts_in_turn {
            app.resources.layout.pack.get_or_insert(true);
        }
    }
    Cow::Owned(request)
}

/// The number of ranks, if a file's lines or the hosts' slots give it whatever the nodes hold.
fn listed_count(request: &Request, app: &App) -> Option<u32> {
    let has_list_to_itself = request.apps.len() == 1 || !app.placement.hosts.is_empty();
    if !request.has_open_count(app) || has_own_layout(&app.resources.demand) || !has_list_to_itself {
        return None;
    }
    let placement = &request.placement;
    let takes_all_slots = match &placement.mapping {
        Some(Mapping::Listed(list)) => return u32::try_from(list.lines.len()).ok().filter(|_| request.apps.len() == 1),
        Some(Mapping::Laps) => true,
        None | Some(Mapping::Slot | Mapping::Node | Mapping::Object(_)) => {
            placement.default_count == DefaultCount::AllSlots && placement.gpus.per_rank.is_none()
        }
        Some(Mapping::Pattern { .. } | Mapping::CpuList { .. } | Mapping::FreeSlots { .. }) => false,
    };
    let slots = host_lists::stated_slots(request, app).try_fold(0u32, |sum, slots| sum.checked_add(slots?));
    slots.filter(|&slots| takes_all_slots && slots > 0)
}

/// Whether resource flags say how the tasks lie on the nodes.
pub(crate) fn has_own_layout(demand: &Demand) -> bool {
    demand.nodes.is_some() || demand.tasks_per_node.is_some() || !demand.required.is_empty() || demand.plane.is_some()
}

/// The program's own demand, with what the mapper's counts imply.
fn implied_demand(request: &Request, app: &App, cluster: &Cluster) -> Demand {
    let mut demand = Demand::of(app);
    if request.has_open_count(app) {
        demand.exclusive = true;
        if demand.required.is_empty() {
            demand.nodes.get_or_insert(NodeCount::up_to(cluster.nodes.len().max(1) as u32));
        }
    }
    if let Some(Mapping::Pattern { ranks, unit: Unit::Host }) = request.placement.mapping {
        demand.tasks_per_node.get_or_insert(ranks);
    }
    if let Some(each) = request.placement.gpus.per_rank.filter(|_| demand.devices.is_empty() && !demand.exclusive) {
        demand.devices.push(DeviceDemand { name: GPU.into(), model: None, count: each.into(), per: Per::Task });
    }
    demand
}

/// A program with more ranks than its nodes have CPUs takes all of those nodes, and crowds them.
fn crowd_if_too_large(demand: &mut Demand, cluster: &Cluster) {
    let Some(tasks) = demand.tasks else { return };
    if select_idle(cluster, std::slice::from_ref(demand)).is_ok() {
        return;
    }
    let mut crowded = Demand { overcommit: true, exclusive: true, ..demand.clone() };
    if !has_own_layout(demand) {
        crowded.nodes = Some(NodeCount::up_to(tasks));
    }
    if let Ok(allocation) = select_idle(cluster, std::slice::from_ref(&crowded)) {
        *demand = Demand { nodes: Some(NodeCount::exactly(allocation.shares().count() as u32)), ..crowded };
    }
}

/// `--map-by node` takes as many nodes as it can have ranks on, and the same number of CPUs on each as far as they go.
fn spread_over_nodes(demand: &mut Demand, cluster: &Cluster) {
    let Some(tasks) = demand.tasks else { return };
    let widest = Demand { nodes: Some(NodeCount::up_to(tasks)), spread: true, plane: Some(1), ..demand.clone() };
    let Ok(allocation) = select_idle(cluster, std::slice::from_ref(&widest)) else { return };
    let nodes = allocation.shares().count() as u32;
    let each = demand.cpus_per_task.unwrap_or(1);
    let fewest_cpus = allocation.shares().map(|(node, _)| cluster.kind_of(node).usable_cpus() / each).min();
    let fewest_slots = demand.slots.iter().map(|slots| slots.most).min();
    let least = fewest_cpus.into_iter().chain(fewest_slots).fold(tasks / nodes, u32::min);
    let spread = Demand { nodes: Some(NodeCount::exactly(nodes)), ..widest };
    let even = Demand { min_cpus_per_node: spread.min_cpus_per_node.max(Some(least * each)), ..spread.clone() };
    *demand = if select_idle(cluster, std::slice::from_ref(&even)).is_ok() { even } else { spread };
}
