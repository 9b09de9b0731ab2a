//! Places a launch on hosts that it has to itself, as a step inside an allocation is placed.

use super::hosts::Hosts;
use super::plan::{components, refused, select};
use crate::error::Error;
use muster_model::resources::{Allocation, Cluster, Demand, NodeCount, Share, SharingMode};
use muster_model::{App, Level};
use muster_place::slurm::{self, Given};
use muster_place::{Claimed, Placed};
use muster_select::Refusal;

/// How far a job is kept to the CPUs that it was counted on.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Hold {
    /// They are its own.
    Exact,
    /// They are what it is bound to if it asks for that.
    Loose,
    WholeNodes,
}

impl Hosts {
    pub fn place(&self, claimed: &Claimed) -> Result<Placed, Error> {
        let (request, mut cluster) = (&self.request, self.cluster.clone());
        let (is_step, mut demands) = (request.resources.step.is_some(), components(request, &cluster)?);
        // For a step, --exclusive means CPUs of its own and not whole nodes.
        let takes_own_cpus =
            |it: &Demand| !it.overcommit && (it.exclusive || it.cpus_per_task.or(it.cpus_per_gpu).is_some());
        let is_exact = is_step && demands.iter().any(takes_own_cpus);
        let is_lone = demands.len() == 1;
        for demand in &mut demands {
            demand.exclusive &= !is_step && is_lone;
            if demand.tasks.is_none() && demand.required.is_empty() {
                demand.nodes.get_or_insert(self.any_number_of_nodes());
            }
        }

        let beside_others = || self.select(&cluster, &demands, &self.taken(claimed)).ok();
        let (allocation, hold) = match is_exact.then(beside_others).flatten() {
            Some(allocation) => (allocation, Hold::Exact),
            None => match self.select(&cluster, &demands, &Allocation::default()) {
                Ok(allocation) if is_step && (is_exact || !is_lone) => (allocation, Hold::Loose),
                Ok(allocation) => (allocation, Hold::WholeNodes),
                Err(_) if self.is_elastic => (self.overcommit(&mut cluster, &demands)?, Hold::WholeNodes),
                Err(refusal) => return Err(refused(refusal)),
            },
        };
        let allocation = widened(&allocation, &cluster, hold);
        let given = Given { cluster: &cluster, allocation: &allocation, inventory: &self.inventory };
        let mut placed = slurm::plan(request, &given, claimed).map_err(Error::refused)?;
        placed.plan.warnings.extend_from_slice(&self.warnings);
        Ok(placed)
    }

    fn any_number_of_nodes(&self) -> NodeCount {
        NodeCount { min: 1, ..NodeCount::exactly(self.cluster.nodes.len() as u32) }
    }

    /// The claimed cores, in logical ids.
    fn taken(&self, claimed: &Claimed) -> Allocation {
        let mut taken = Allocation::default();
        for (&node, threads) in claimed {
            let (kind, topology) = (self.cluster.kind_of(node), self.inventory.topology_of(node));
            let (width, is_by_core) = (kind.threads_per_core, kind.cores() <= topology.count(Level::Core));
            let cores = topology.touched_by(Level::Core, threads).flat_map(|core| core * width..(core + 1) * width);
            let cpus = if is_by_core { cores.filter(|&cpu| cpu < kind.cpus()).collect() } else { kind.all_cpus() };
            taken.push(0, node, &Share { cpus, ..Share::default() });
        }
        taken
    }

    /// Nodes that the user counted or named get equal shares, if that is possible.
    fn select(&self, cluster: &Cluster, demands: &[Demand], taken: &Allocation) -> Result<Allocation, Refusal> {
        let evenly = |(demand, app): (&Demand, &App)| {
            let is_named = !demand.required.is_empty() && !demand.arbitrary;
            let nodes = demand.nodes.or(is_named.then(|| NodeCount::exactly(demand.required.len() as u32)));
            let is_even =
                nodes.is_some_and(|nodes| nodes.preferred == nodes.max) && app.resources.layout.pack != Some(true);
            if is_even { Demand { nodes, spread: true, ..demand.clone() } } else { demand.clone() }
        };
        let even: Vec<Demand> = demands.iter().zip(&self.request.apps).map(evenly).collect();
        select(cluster, &even, taken).or_else(|_| select(cluster, demands, taken))
    }

    /// Lets tasks, and the job's components, share CPUs.
    fn overcommit(&self, cluster: &mut Cluster, demands: &[Demand]) -> Result<Allocation, Error> {
        (cluster.policy.parameters.unit, cluster.policy.parameters.memory) = (None, true);

        let crowded = |demand: &Demand| {
            let nodes = demand.nodes.or(demand.tasks_per_node.is_none().then(|| self.any_number_of_nodes()));
            Demand { overcommit: true, cpus_per_task: None, nodes, ..demand.clone() }
        };
        let demands: Vec<Demand> = demands.iter().map(crowded).collect();
        select(cluster, &demands, &Allocation::default()).map_err(|refusal| match cluster.nodes.len() {
            1 if demands.iter().any(|demand| demand.nodes.is_some_and(|nodes| nodes.min > 1)) => {
                Error::refused("the job asks for several nodes, and only one is known; name them with -w, or describe them with --cluster")
            }
            _ => refused(refusal),
        })
    }
}

/// A component that asked for no GPU may use all of them.
fn widened(allocation: &Allocation, cluster: &Cluster, hold: Hold) -> Allocation {
    allocation.filter_map(|node, share| {
        let (kind, mut share) = (cluster.kind_of(node), share.clone());
        if share.devices.is_empty() {
            share.devices = (0..kind.devices.len()).map(|position| (position, 1)).collect();
        }
        if hold != Hold::Exact {
            share.sharing = SharingMode::Shared;
        }
        if hold == Hold::WholeNodes {
            share.cpus = kind.all_cpus();
        }
        Some(share)
    })
}
