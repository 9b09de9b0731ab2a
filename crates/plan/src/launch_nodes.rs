//! The nodes that a launch selects from when it is no new job: its own hosts, or those of the job around it.
//!
//! There srun's `--exclusive` means CPUs of its own, and a launch that does not ask for such is counted on as many CPUs
//! as it has tasks but may use all.

mod candidates;
mod in_grant;
mod in_slurm_step;

pub use candidates::Candidates;
pub use in_slurm_step::NodeOfStep;

use crate::PlanError;
use crate::demands::settled;
use crate::selection::{select_first, select_idle};
use crate::steps::{self, StepDemand, StepShare};
use muster_model::resources::{Allocation, Cluster, Demand, NodeCount, Share, SharingMode};
use muster_model::{App, CpuSet, Inventory, Level, NodeId, Plan, Request};
use muster_place::slurm::{self, Given};
use muster_place::{Claimed, Placed};

/// A request, with the nodes that it may use.
#[derive(Clone, Debug)]
pub struct LaunchNodes {
    /// Without what cannot be checked here, and with each host under one name.
    request: Request,
    /// In the cluster's order.
    inventory: Inventory,
    /// The inventory as the selector counts it.
    cluster: Cluster,
    /// How many of the cluster's CPUs stand for one of a host's slots.
    cpus_per_slot: u32,
    /// No limit was stated, so ranks may outnumber CPUs.
    is_elastic: bool,
    warnings: Vec<String>,
}

/// How far a launch is kept to the CPUs that it was counted on.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Confinement {
    /// They are its own.
    Exact,
    /// They are what it is bound to if it asks for that.
    Loose,
    WholeNodes,
}

/// Whether a program asks for CPUs of its own, as `-c` and srun's `--exact` and `--exclusive` do.
pub fn takes_own_cpus(request: &Request, app: &App) -> bool {
    let demand = &app.resources.demand;
    let is_exact = demand.exclusive && request.resources.step.is_some();
    !demand.overcommit && (is_exact || app.cpus_per_rank.or(demand.cpus_per_gpu).is_some())
}

impl LaunchNodes {
    /// The request as it is planned.
    pub fn request(&self) -> &Request {
        &self.request
    }

    /// Takes over the ids that the request's step has been given.
    pub fn name_step(&mut self, named: &Request) {
        self.request.resources.step.clone_from(&named.resources.step);
    }

    pub fn inventory(&self) -> &Inventory {
        &self.inventory
    }

    fn is_srun(&self) -> bool {
        self.request.resources.step.is_some()
    }

    fn is_exact(&self) -> bool {
        self.request.apps.iter().any(|app| takes_own_cpus(&self.request, app))
    }

    fn demands(&self, request: &Request) -> Result<Vec<Demand>, PlanError> {
        let mut demands = crate::demands(request, &self.cluster)?;
        let is_lone = demands.len() == 1;
        for demand in &mut demands {
            demand.exclusive &= !self.is_srun() && is_lone;
            if demand.tasks.is_none() && demand.required.is_empty() {
                demand.nodes.get_or_insert(self.any_number_of_nodes());
            }
        }
        Ok(demands)
    }

    fn any_number_of_nodes(&self) -> NodeCount {
        NodeCount::up_to(self.cluster.nodes.len() as u32)
    }

    /// Nodes that the user counted or named get equal shares, if that is possible.
    fn choices(&self, demands: Vec<Demand>) -> Vec<Vec<Demand>> {
        let evenly = |(demand, app): (&Demand, &App)| {
            let is_named = !demand.required.is_empty() && !demand.arbitrary;
            let nodes = demand.nodes.or(is_named.then(|| NodeCount::exactly(demand.required.len() as u32)));
            let is_even =
                nodes.is_some_and(|nodes| nodes.preferred == nodes.max) && app.resources.layout.pack != Some(true);
            if is_even { Demand { nodes, spread: true, ..demand.clone() } } else { demand.clone() }
        };
        let mut choices = vec![demands.iter().zip(&self.request.apps).map(evenly).collect(), demands];
        choices.dedup();
        choices
    }

    /// Demands that let tasks share CPUs, and what they get of the idle nodes.
    fn crowded(&self, demands: &[Demand]) -> Result<(Vec<Demand>, Allocation), PlanError> {
        let crowd = |demand: &Demand| {
            let nodes = demand.nodes.or(demand.tasks_per_node.is_none().then(|| self.any_number_of_nodes()));
            let mut crowded = Demand { overcommit: true, cpus_per_task: None, nodes, ..demand.clone() };
            crowded.slots.iter_mut().for_each(|slots| slots.most = u32::MAX);
            crowded
        };
        let demands: Vec<Demand> = demands.iter().map(crowd).collect();
        let wants_several = demands.iter().any(|demand| demand.nodes.is_some_and(|nodes| nodes.min > 1));
        match select_idle(&steps::with_shared_cpus(&self.cluster), &demands) {
            Ok(allocation) => Ok((demands, allocation)),
            Err(_) if wants_several && self.cluster.nodes.len() == 1 => Err(PlanError::OnlyOneNode),
            Err(refusal) => Err(refusal.into()),
        }
    }

    /// Places a launch that meets no step. `claimed` holds the cores of the user's other launches on these machines.
    pub fn place(&self, claimed: &Claimed) -> Result<Placed, PlanError> {
        let demands = self.demands(&self.request)?;
        let choices = self.choices(demands.clone());
        let is_exact = self.is_srun() && self.is_exact();
        if is_exact && let Ok(allocation) = select_first(&self.cluster, &choices, &self.taken(claimed)) {
            return self.place_on(&self.request, &allocation, Confinement::Exact, claimed);
        }
        match select_first(&self.cluster, &choices, &Allocation::default()) {
            Ok(allocation) => self.place_on(&self.request, &allocation, self.without_own_cpus(), claimed),
            Err(_) if self.is_elastic => {
                self.place_on(&self.request, &self.crowded(&demands)?.1, Confinement::WholeNodes, claimed)
            }
            Err(refusal) => Err(refusal.into()),
        }
    }

    fn without_own_cpus(&self) -> Confinement {
        let is_loose = self.is_srun() && (self.is_exact() || self.request.apps.len() > 1);
        if is_loose { Confinement::Loose } else { Confinement::WholeNodes }
    }

    /// What a launch that asks for resources needs as a step. It is refused if it could never have that.
    pub fn step_demand(&self, may_wait: bool) -> Result<StepDemand, PlanError> {
        let demands = self.demands(&self.request)?;
        let mut choices = self.choices(demands.clone());
        let is_crowded = match select_first(&self.cluster, &choices, &Allocation::default()) {
            Ok(_) => false,
            Err(_) if self.is_elastic => true,
            Err(refusal) => return Err(refusal.into()),
        };
        if is_crowded {
            choices = vec![self.crowded(&demands)?.0];
        }
        let overlaps = self.request.resources.step.as_ref().is_some_and(|step| step.overlaps);
        let step = StepDemand {
            cluster: self.cluster.clone(),
            cpus_per_slot: self.cpus_per_slot,
            choices,
            is_crowded,
            is_exact: self.is_exact() && !is_crowded,
            is_firm: may_wait && !overlaps,
            parent: None,
        };
        // What is refused should be refused before it waits.
        self.place_step(&step, &steps::choose(&step, []).map_err(PlanError::Invalid)?, &Claimed::new())?;
        Ok(step)
    }

    /// Places a launch that asks for resources on what it has been given as a step.
    pub fn place_step(&self, step: &StepDemand, share: &StepShare, claimed: &Claimed) -> Result<Placed, PlanError> {
        let confinement = match (step.is_exact, step.is_crowded) {
            (_, true) => Confinement::WholeNodes,
            (true, _) if !share.overlaps => Confinement::Exact,
            _ => self.without_own_cpus(),
        };
        self.place_on(&self.request, &share.allocation, confinement, &self.claimed_by(&share.others, claimed))
    }

    /// The plain launch's request with the counts of its plan, which no other step may change.
    fn counted(&self, plan: &Plan) -> Request {
        let mut request = self.request.clone();
        request.apps.iter_mut().for_each(|app| app.count = Some(0));
        for (who, _) in plan.ranks() {
            let app = who.app.index().min(request.apps.len() - 1);
            request.apps[app].count = request.apps[app].count.map(|count| count + 1);
        }
        request
    }

    /// What a launch without resource flags would like as a step. `plan` is what the mapper gives it alone.
    pub fn plain_step_demand(&self, plan: &Plan) -> StepDemand {
        let fits = |demands: &Vec<Demand>| select_idle(&self.cluster, demands).is_ok();
        let elsewhere = self.may_move().then(|| self.demands(&self.counted(plan)).ok()).flatten();
        let movable = elsewhere.filter(|demands| demands.iter().all(|demand| !demand.overcommit) && fits(demands));
        let is_crowded = movable.is_none();
        let hosts = || plan.nodes.iter().map(|node| node.host.clone()).collect();
        let nodes = Some(NodeCount::exactly(plan.nodes.len() as u32));
        let in_place = || vec![Demand { required: hosts(), nodes, ..Demand::default() }];
        StepDemand {
            cluster: self.cluster.clone(),
            cpus_per_slot: self.cpus_per_slot,
            choices: vec![movable.unwrap_or_else(in_place)],
            is_crowded,
            is_exact: false,
            is_firm: false,
            parent: None,
        }
    }

    /// Whether other hosts or cores would do as well: the request names no CPUs and counts none.
    fn may_move(&self) -> bool {
        use muster_model::placement::{Binding, Mapping};
        let placement = &self.request.placement;
        matches!(placement.mapping, None | Some(Mapping::Slot | Mapping::Node | Mapping::Laps | Mapping::Object(_)))
            && !matches!(placement.binding, Some(Binding::Listed { .. }))
            && placement.merge.is_none()
    }

    /// The plan of a launch without resource flags beside other steps, or `None` if its plan alone stands.
    pub fn move_aside(&self, plan: &Plan, step: &StepDemand, share: &StepShare, claimed: &Claimed) -> Option<Placed> {
        if step.is_crowded || share.overlaps || share.others.grants.is_empty() {
            return None;
        }
        let claimed = self.claimed_by(&share.others, claimed);
        self.place_on(&self.counted(plan), &share.allocation, Confinement::WholeNodes, &claimed).ok()
    }

    fn place_on(
        &self,
        request: &Request,
        allocation: &Allocation,
        confinement: Confinement,
        claimed: &Claimed,
    ) -> Result<Placed, PlanError> {
        let allocation = self.widened(allocation, confinement);
        let given = Given { cluster: &self.cluster, allocation: &allocation, inventory: &self.inventory };
        let mut placed = slurm::plan(&settled(request), &given, claimed)?;
        placed.plan.warnings.extend_from_slice(&self.warnings);
        Ok(placed)
    }

    /// The claimed cores, in logical ids.
    fn taken(&self, claimed: &Claimed) -> Allocation {
        let mut taken = Allocation::default();
        for (&node, threads) in claimed {
            let kind = self.cluster.kind_of(node);
            let topology = self.inventory.topology_of(node);
            let width = kind.threads_per_core;
            let cpus = if kind.cores() <= topology.count(Level::Core) {
                let cores = topology.touched_by(Level::Core, threads);
                cores.flat_map(|core| core * width..(core + 1) * width).filter(|&cpu| cpu < kind.cpus()).collect()
            } else {
                kind.all_cpus()
            };
            taken.push(0, node, &Share { cpus, ..Share::default() });
        }
        taken
    }

    /// The hardware threads of other steps, together with those that are claimed.
    fn claimed_by(&self, others: &Allocation, claimed: &Claimed) -> Claimed {
        let mut all = claimed.clone();
        for (node, share) in others.shares() {
            let threads = slurm::fence(self.cluster.kind_of(node), self.inventory.topology_of(node), share);
            all.entry(node).or_default().extend(threads.iter().flat_map(CpuSet::iter));
        }
        all
    }

    /// A component that asked for no GPU may use all of them.
    fn widened(&self, allocation: &Allocation, confinement: Confinement) -> Allocation {
        allocation.filter_map(|node: NodeId, share| {
            let kind = self.cluster.kind_of(node);
            let mut share = share.clone();
            if share.devices.is_empty() {
                share.devices = (0..kind.devices.len()).map(|position| (position, 1)).collect();
            }
            if confinement != Confinement::Exact {
                share.sharing = SharingMode::Shared;
            }
            if confinement == Confinement::WholeNodes {
                share.cpus = kind.all_cpus().difference(&kind.system_cpus);
            }
            Some(share)
        })
    }
}
