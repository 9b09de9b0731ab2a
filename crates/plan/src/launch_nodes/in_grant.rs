//! The nodes of a launch inside a pool's job: the job's grant, seen as a small cluster of its own.

use super::LaunchNodes;
use super::candidates::in_order;
use crate::steps::StepHolding;
use crate::{Grant, PlanError};
use muster_model::hostlist::{self, HostIndex};
use muster_model::placement::HostSlots;
use muster_model::resources::{Allocation, ClusterNode, Device, NodeKind, Share, SharingMode, Tweak};
use muster_model::{EnvChange, GpuVariables, GpuVendor, Identity, Inventory, RankBinding, Request};

impl Grant {
    /// The part that a step holds, for the launches inside its ranks. It has all of its nodes' CPUs unless it took its
    /// own, and all of the job's devices there unless it took some.
    pub fn part_of(&self, step: &StepHolding) -> Option<Self> {
        let held = step.as_allocation(self.cluster(), 1).by_node();
        let mut part = Allocation::default();
        for (node, mut share) in self.allocation().by_node() {
            let Some(own) = held.get(&node) else { continue };
            if step.is_exact {
                share.cpus = share.cpus.intersection(&own.cpus);
                share.sharing = share.sharing.min(SharingMode::Cpus);
            }
            if !own.devices.is_empty() {
                share.devices.clone_from(&own.devices);
            }
            part.push(0, node, &share);
        }
        (!part.grants.is_empty()).then(|| self.with_allocation(&part))
    }
}

impl LaunchNodes {
    /// `own_name` is this machine's, and `home` the grant's node that it stands for, if any does.
    pub fn in_grant(
        grant: &Grant,
        mut request: Request,
        own_name: &str,
        home: Option<usize>,
    ) -> Result<Self, PlanError> {
        name_as_granted(&mut request, grant, own_name, home)?;
        let wants_devices =
            request.placement.needs_gpus() || request.apps.iter().any(|app| !app.resources.demand.devices.is_empty());
        let mut cluster = in_order();
        cluster.name.clone_from(&grant.cluster().name);
        cluster.partitions.clone_from(&grant.cluster().partitions);
        if request.resources.step.is_none() {
            cluster.policy.parameters = cluster.policy.parameters.with(Tweak::BlockCoresByDefault);
        }
        for (node, share) in grant.allocation().by_node() {
            let mut kind = narrowed(grant.cluster().kind_of(node), &share);
            kind.devices.retain(|_| wants_devices);
            if cluster.kinds.last() != Some(&kind) {
                cluster.kinds.push(kind);
            }
            let name = grant.cluster().node(node).name.clone();
            cluster.nodes.push(ClusterNode { name, kind: cluster.kinds.len() - 1, drained: false, ends: None });
        }
        // Too many ranks crowd only each other.
        let is_elastic = request.placement.oversubscribe.unwrap_or(true);
        if request.asks_for_resources() {
            // The GPUs are counted among those that each node has for the pool, as the job's own were.
            request.placement.gpus.assigned.clear();
        } else {
            if request.placement.hosts.is_empty() && request.apps.iter().any(|app| app.placement.hosts.is_empty()) {
                let slots = grant.amounts().map(|(name, cpus, _)| HostSlots::new(name, Some(cpus)));
                request.placement.hosts = slots.collect();
            }
            request.placement.oversubscribe = Some(is_elastic);
        }
        let inventory = grant.inventory(&Request::default());
        Ok(Self { request, inventory, cluster, cpus_per_slot: 1, is_elastic, warnings: Vec::new() })
    }
}

impl Grant {
    /// The named nodes with only the CPUs and GPUs that the job has there, for the mapper alone. On the node `home`, the
    /// caller's own GPU variables hold.
    pub fn confined_inventory(
        &self,
        names: &[String],
        whole: &[RankBinding],
        home: Option<(usize, GpuVariables)>,
    ) -> Inventory {
        let held: HostIndex = self.nodes().iter().map(|node| &*node.name).collect();
        let mut inventory = Inventory::default();
        for (name, at) in names.iter().filter_map(|name| Some((name, held.get(name)?))) {
            let mut topology = (*self.nodes()[at].topology).clone();
            let variables = match &home {
                Some((home, variables)) if *home == at => variables.clone(),
                _ => with_changes(topology.gpu_variables().cloned().unwrap_or_default(), &whole[at].env),
            };
            topology.set_gpu_variables(variables);
            if let Some(cpus) = &whole[at].cpus {
                topology = topology.restricted(cpus);
            }
            if inventory.topologies.last() != Some(&topology) {
                inventory.topologies.push(topology);
            }
            inventory.nodes.push(muster_model::Node { name: name.clone(), topology: inventory.topologies.len() - 1 });
        }
        inventory
    }
}

fn with_changes(mut variables: GpuVariables, changes: &[EnvChange]) -> GpuVariables {
    for change in changes {
        let Some(name) = GpuVendor::all_variables().find(|known| change.name() == known) else { continue };
        match change {
            EnvChange::Unset(_) => variables.remove(name),
            EnvChange::Set(_, value) | EnvChange::Default(_, value) => {
                variables.insert(name.into(), value.render(&Identity::default()).to_string_lossy().into())
            }
        };
    }
    variables
}

/// Spells every host as the grant does, and refuses any other.
fn name_as_granted(request: &mut Request, grant: &Grant, own_name: &str, home: Option<usize>) -> Result<(), PlanError> {
    let held: HostIndex = grant.nodes().iter().map(|node| &*node.name).collect();
    let granted = |name: &str| {
        let at = held.find(name).or(home.filter(|_| hostlist::is_local(name, own_name)))?;
        Some(grant.nodes()[at].name.clone())
    };
    let rename = |name: &mut String| {
        *name = granted(name).ok_or_else(|| PlanError::OutsideJob(name.clone()))?;
        Ok::<_, PlanError>(())
    };
    for app in &mut request.apps {
        let demand = &mut app.resources.demand;
        demand.excluded = demand.excluded.iter().filter_map(|name| granted(name)).collect();
        demand.partition = None;
        let named = app.placement.hosts.iter_mut().map(|host| &mut host.name);
        named.chain(&mut demand.required).try_for_each(rename)?;
    }
    if let Some(muster_model::placement::Mapping::Listed(list)) = &mut request.placement.mapping {
        list.lines.iter_mut().try_for_each(|line| rename(&mut line.host))?;
    }
    request.placement.hosts.iter_mut().try_for_each(|host| rename(&mut host.name))
}

/// A node that has nothing but the share. The other CPUs keep their ids, and count as the system's.
fn narrowed(kind: &NodeKind, share: &Share) -> NodeKind {
    let device = |&(position, units): &(usize, u64)| {
        let device = &kind.devices[position];
        let slices_of = device.slices_of.and_then(|whole| share.devices.iter().position(|held| held.0 == whole));
        Device { units, slices_of, ..device.clone() }
    };
    let mut narrowed = NodeKind { devices: share.devices.iter().map(device).collect(), weight: 1, ..kind.clone() };
    if share.sharing != SharingMode::Shared {
        narrowed.system_cpus = kind.all_cpus().difference(&share.cpus);
    }
    if share.memory > 0 {
        narrowed.memory = share.memory;
    }
    narrowed
}
