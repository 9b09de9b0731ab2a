//! The nodes of a step that Slurm has made for a launch. Slurm has chosen them, and how many tasks each has.

use super::{Candidates, LaunchNodes};
use muster_model::placement::{Binding, HostSlots};
use muster_model::resources::{CpuBind, NodeCount, NodeSlots};
use muster_model::{Inventory, NodeId, Request};

/// What a step has of one node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeOfStep {
    pub name: String,
    pub tasks: u32,
    pub cpus: u32,
}

impl LaunchNodes {
    /// For a request of one program. The inventory has the nodes in their order, as the step's agents see them.
    pub fn in_slurm_step(mut request: Request, nodes: &[NodeOfStep], inventory: Inventory) -> Self {
        // Where Slurm keeps no step to its CPUs, nobody knows which are this one's.
        let sees_more = |(at, node): (u32, &NodeOfStep)| inventory.topology_of(NodeId(at)).cpus().len() > node.cpus;
        let is_unconfined = (0..).zip(nodes).any(sees_more) && super::takes_own_cpus(&request, &request.apps[0]);
        let is_counted = !request.has_open_count(&request.apps[0]);
        let is_srun = request.resources.step.is_some();
        request.placement.hosts.clear();
        request.placement.oversubscribe = None;
        let app = &mut request.apps[0];
        if is_unconfined {
            request.placement.binding.get_or_insert(Binding::Unbound);
            if app.resources.layout.cpu_bind == CpuBind::Auto {
                app.resources.layout.cpu_bind = CpuBind::None;
            }
        }
        let demand = &mut app.resources.demand;
        demand.nodes = Some(NodeCount::exactly(nodes.len() as u32));
        demand.excluded.clear();
        // Slurm has counted them by its own rules.
        demand.cpus_per_gpu = None;
        if is_counted && !demand.arbitrary {
            app.count = Some(nodes.iter().map(|node| node.tasks).sum());
            demand.tasks_per_node = None;
            demand.required.clear();
            demand.slots = nodes.iter().map(|node| NodeSlots { node: node.name.clone(), most: node.tasks }).collect();
        }
        let cpus_per_slot = app.cpus_per_rank.filter(|_| !is_srun).unwrap_or(1);
        let hosts = nodes.iter().map(|node| HostSlots::new(&node.name, Some((node.cpus / cpus_per_slot).max(1))));
        Candidates { hosts: hosts.collect(), request }.described(inventory, |_| None)
    }
}
