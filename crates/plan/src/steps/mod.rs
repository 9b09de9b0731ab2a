//! Launches that share one allocation.
//!
//! - A *firm* step, which is srun's or has resource flags, waits until its CPUs, memory and devices are held by no other
//!   firm step. So no two firm steps ever hold the same.
//! - Any other step never waits, and nobody waits for it. It takes what is free if that is enough, and else overlaps.
//!   Firm steps keep clear of it too where they can.
//! - A launch inside a rank is a step of the second kind below that rank's step, and meets only its siblings.
//!
//! [`choose`] decides for one step. [`Steps`] adds the queue, for a pool's keeper.

mod holding;
mod queue;

pub use holding::{HostHolding, StepHolding};
pub use queue::{StepAnswer, Steps};

use crate::selection::select_first;
use muster_model::resources::{Allocation, Cluster, Demand, Share};
use muster_select::Refusal;
use serde::{Deserialize, Serialize};

/// What a step needs, with the nodes that it may have.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StepDemand {
    pub(crate) cluster: Cluster,
    /// Steps count in slots among themselves, and one may be several of this cluster's CPUs.
    pub(crate) cpus_per_slot: u32,
    /// In the order of preference. One of them fits the idle cluster.
    pub(crate) choices: Vec<Vec<Demand>>,
    /// Its tasks may share CPUs, so it holds all that its nodes have.
    pub(crate) is_crowded: bool,
    pub(crate) is_exact: bool,
    pub(crate) is_firm: bool,
    /// The number of the step from one of whose ranks it is launched.
    pub parent: Option<u32>,
}

/// What a step is given, in its own cluster's terms.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct StepShare {
    pub(crate) allocation: Allocation,
    /// What the other steps hold at that moment.
    pub(crate) others: Allocation,
    /// Some of it is another step's too.
    pub(crate) overlaps: bool,
}

impl StepDemand {
    /// Whether it waits for other steps, and they for it.
    pub fn is_firm(&self) -> bool {
        self.is_firm
    }

    /// Whether it has more ranks than its nodes have CPUs, or else cannot be moved.
    pub fn is_crowded(&self) -> bool {
        self.is_crowded
    }
}

/// The same nodes, where components and tasks may share CPUs.
pub(crate) fn with_shared_cpus(cluster: &Cluster) -> Cluster {
    let mut shared = cluster.clone();
    shared.policy.parameters.unit = None;
    shared.policy.parameters.memory = true;
    shared
}

/// The step's share beside the running ones, or what it must wait for.
pub fn choose<'a>(step: &StepDemand, running: impl IntoIterator<Item = &'a StepHolding>) -> Result<StepShare, String> {
    let siblings: Vec<_> = running.into_iter().filter(|other| other.parent == step.parent).collect();
    let held_by = |steps: &[&StepHolding]| holding::merged(steps, &step.cluster, step.cpus_per_slot);
    let others = held_by(&siblings);
    let mut shortage = match select_beside(step, &others) {
        Ok(allocation) => return Ok(StepShare { allocation, others, overlaps: false }),
        Err(refusal) => refusal,
    };
    let firm: Vec<_> = siblings.iter().copied().filter(|other| other.is_firm).collect();
    if firm.len() < siblings.len() {
        shortage = match select_beside(step, &held_by(&firm)) {
            // Its CPUs are its own among the firm steps, so it may be bound to them.
            Ok(allocation) => return Ok(StepShare { allocation, others, overlaps: !step.is_firm }),
            Err(refusal) => refusal,
        };
    }
    if !step.is_firm
        && let Ok(allocation) = select_beside(step, &Allocation::default())
    {
        return Ok(StepShare { allocation, others, overlaps: true });
    }
    Err(match shortage {
        Refusal::NotNow(shortage) | Refusal::Never(shortage) if !step.is_crowded => shortage.to_string(),
        _ => "it needs whole nodes".into(),
    })
}

fn select_beside(step: &StepDemand, taken: &Allocation) -> Result<Allocation, Refusal> {
    if !step.is_crowded {
        return select_first(&step.cluster, &step.choices, taken);
    }
    let mut cluster = with_shared_cpus(&step.cluster);
    for (node, _) in taken.shares() {
        cluster.nodes[node.index()].drained = true;
    }
    let allocation = select_first(&cluster, &step.choices, &Allocation::default())?;
    Ok(allocation.filter_map(|node, share| {
        let kind = cluster.kind_of(node);
        Some(Share { cpus: kind.all_cpus().difference(&kind.system_cpus), ..share.clone() })
    }))
}
