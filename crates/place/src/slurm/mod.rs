//! From an allocation to a plan: task layout and binding as srun does them, or the mapper inside the allocation.
//!
//! Every job that has been through the selector is placed here, whichever command asked for it. Its ranks stay on the
//! allocation's nodes, and within the CPUs and GPUs that it holds there. The selector counts logical CPUs, and only
//! `hardware` turns those into the OS indexes that a plan holds.

mod bind;
mod gpus;
mod hardware;
mod layout;
mod mapped;
mod programs;
#[cfg(test)]
mod tests;
mod variables;

pub use hardware::{kind_of, topology_of};
pub use programs::assign_programs;
pub use variables::{folded_counts, job_variables, stated_distribution};

use crate::{Claimed, Placed};
use hardware::CpuMap;
use muster_model::hostlist::HostIndex;
use muster_model::resources::{Allocation, Cluster, CpuBind, Memory, NodeKind, Share, SharingMode};
use muster_model::{
    App, AppId, BindingId, CpuSet, EnvChange, Inventory, MAX_RANKS, NodeId, PlanBuilder, RankBinding, Request, Topology,
};
use std::collections::HashMap;

/// What the selector gave a job, and the machines that this stands for.
#[derive(Clone, Copy, Debug)]
pub struct Given<'a> {
    pub cluster: &'a Cluster,
    pub allocation: &'a Allocation,
    /// Holds each of the allocation's nodes under its name. The plan's nodes come in this order.
    pub inventory: &'a Inventory,
}

/// Why a request cannot be placed on its allocation.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error(transparent)]
    Mapper(#[from] crate::Refusal),
    #[error("the programs add up to {0} ranks, and the limit is {MAX_RANKS}; lower -n")]
    TooManyRanks(u64),
    #[error("the allocation has room for {room} of the program's {tasks} ranks")]
    NoRoom { tasks: u64, room: u64 },
    #[error("nothing is known of the node {0}")]
    UnknownNode(String),
    #[error("--cpu-bind names the {what} {asked}, and on {host} the job has {held}; name those, or add --exclusive")]
    NotHeld { what: &'static str, asked: CpuSet, host: String, held: CpuSet },
    #[error("--gpu-bind names the GPUs {asked}, and on {host} the job has {held}, which count from 0; ask for more")]
    NoSuchGpu { asked: CpuSet, host: String, held: u32 },
    #[error("--multi-prog's file has no line for rank {0}; give the count with -n")]
    NoProgram(u32),
}

/// One component's share of one node.
#[derive(Clone, Copy)]
struct ComponentShare<'a> {
    app: AppId,
    /// In the inventory.
    node: NodeId,
    /// In the cluster.
    id: NodeId,
    host: &'a str,
    kind: &'a NodeKind,
    topology: &'a Topology,
    share: &'a Share,
    tasks: u32,
}

impl ComponentShare<'_> {
    /// The OS indexes that the job must stay within. There are none if it does not hold its CPUs for itself, or if the
    /// machine lacks them.
    fn confinement(&self) -> Option<CpuSet> {
        fence(self.kind, self.topology, self.share)
    }
}

/// The OS indexes that a job with this share of a node is kept within, if it is.
pub fn fence(kind: &NodeKind, topology: &Topology, share: &Share) -> Option<CpuSet> {
    let map = CpuMap::new(kind, topology)?;
    match share.sharing {
        SharingMode::Shared if kind.system_cpus.is_empty() => None,
        SharingMode::Shared => Some(map.of(kind.all_cpus().iter_without(&kind.system_cpus))),
        SharingMode::Cpus | SharingMode::Node => Some(map.of(share.cpus.iter())),
    }
}

/// Places a request's ranks on its allocation, whose components are the request's apps. `claimed` matters only where
/// the mapper is free to choose among CPUs that the job does not hold.
pub fn plan(request: &Request, given: &Given, claimed: &Claimed) -> Result<Placed, Refusal> {
    let (parts, order) = layout::lay_out(request, given)?;
    let Placed { mut plan, claims } = match &request.resources.step {
        Some(step) => {
            let mut placed = as_step(request, given, &parts, &order)?;
            variables::describe(&mut placed.plan, request, step, given, &parts);
            placed
        }
        None => mapped::place(request, given, &parts, &order, claimed)?,
    };
    limit_memory(&mut plan, request, &parts);
    let short = parts.iter().find(|part| part.share.sharing != SharingMode::Shared && part.confinement().is_none());
    if let Some(part) = short.filter(|_| request.resources.cluster.is_some()) {
        let host = part.host;
        let has = part.topology.cpus().len();
        let said = part.kind.cpus();
        plan.warnings.push(format!(
            "{host} has {has} of the {said} CPUs that the cluster file gives it, so the job is not kept to its own"
        ));
    }
    let mut plan = assign_programs(plan, request)?;
    for program in &mut plan.programs {
        program.task = request.resources.step.as_ref().map(|step| step.task_scripts.clone());
    }
    Ok(Placed { plan, claims })
}

/// A node has a limit if each program there has asked for an amount. The limit is their sum.
fn limit_memory(plan: &mut muster_model::Plan, request: &Request, parts: &[ComponentShare]) {
    let mut sums = HashMap::new();
    for part in parts {
        let app = &request.apps[part.app.index()];
        let asked = match app.resources.demand.memory {
            None | Some(Memory::All | Memory::PerNode(0) | Memory::PerCpu(0) | Memory::PerGpu(0)) => None,
            Some(Memory::PerNode(megabytes)) => Some(megabytes),
            Some(Memory::PerCpu(each)) => {
                Some(each.saturating_mul(u64::from(part.tasks) * u64::from(app.cpus_per_rank.unwrap_or(1))))
            }
            Some(Memory::PerGpu(each)) => Some(each.saturating_mul(gpus::held(part).len() as u64)),
        };
        // A selector that counts memory may have charged for whole cores.
        let amount = asked.map(|asked| asked.max(part.share.memory));
        let sum = sums.entry(part.node).or_insert(Some(0));
        *sum = sum.zip(amount).map(|(sum, amount)| amount.saturating_add(sum));
    }
    for (node, sum) in sums {
        if let Some(planned) = plan.hosts[node.index()].node {
            plan.nodes[planned.index()].memory = sum.filter(|&sum| sum > 0);
        }
    }
}

fn parts_of<'a>(given: &Given<'a>, app: AppId, hosts: &HostIndex) -> Result<Vec<ComponentShare<'a>>, Refusal> {
    let part = |(id, share)| {
        let host = &given.cluster.node(id).name;
        let node = NodeId(hosts.get(host).ok_or_else(|| Refusal::UnknownNode(muster_model::printable(host)))? as u32);
        let kind = given.cluster.kind_of(id);
        let topology = given.inventory.topology_of(node);
        Ok(ComponentShare { app, node, id, host, kind, topology, share, tasks: 0 })
    };
    given.allocation.shares_of(app.0).map(part).collect()
}

/// `order` holds each rank's place in `parts`.
fn as_step(request: &Request, given: &Given, parts: &[ComponentShare], order: &[u32]) -> Result<Placed, Refusal> {
    let mut builder = PlanBuilder::default();
    let mut claims = Claimed::new();
    let mut node_layouts = Vec::<Vec<BindingId>>::new();
    let mut known = HashMap::new();
    let mut node_layout_of = Vec::new();
    for part in parts {
        let app = &request.apps[part.app.index()];
        let likeness = (
            part.app,
            given.cluster.node(part.id).kind,
            given.inventory.nodes[part.node.index()].topology,
            part.share,
            part.tasks,
        );
        let node_layout = *known.entry(likeness).or_insert(node_layouts.len());
        if node_layout == node_layouts.len() {
            let mut rank_bindings: Vec<RankBinding> = bind::rank_bindings(part, app, &given.cluster.policy)?;
            gpus::give(&mut rank_bindings, part, request)?;
            node_layouts
                .push(rank_bindings.into_iter().map(|rank_binding| builder.rank_binding(rank_binding)).collect());
        }
        node_layout_of.push(node_layout);
        if part.share.sharing == SharingMode::Cpus && app.resources.layout.cpu_bind != CpuBind::None {
            claims.entry(part.node).or_default().extend(part.confinement().iter().flat_map(CpuSet::iter));
        }
    }
    let mut placed = vec![0; parts.len()];
    for &at in order {
        let part = &parts[at as usize];
        let task = &mut placed[at as usize];
        builder.push(part.node, part.app, node_layouts[node_layout_of[at as usize]][*task]);
        *task += 1;
    }
    let program = |app: &App| {
        let mut program = app.program.clone();
        program.env.extend(app.cpus_per_rank.map(|cpus| EnvChange::set("SLURM_CPUS_PER_TASK", cpus.to_string())));
        program
    };
    let mut plan = builder.finish(request.apps.iter().map(program).collect(), given.inventory);
    for host in &mut plan.hosts {
        host.slots = 0;
    }
    for part in parts {
        let room = part.share.cpus.len() / request.apps[part.app.index()].cpus_per_rank.unwrap_or(1);
        plan.hosts[part.node.index()].slots += room.max(part.tasks);
    }
    claims.retain(|node, cpus| *cpus != given.inventory.topology_of(*node).cpus());
    Ok(Placed { plan, claims })
}
