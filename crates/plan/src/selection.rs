//! One question to the selector, with no queue and no clock.

use crate::PlanError;
use muster_model::Request;
use muster_model::resources::{Allocation, Cluster, Demand, JobId, Time};
use muster_select::{Ask, Question, Refusal, Selector};

/// What a new job gets of an idle cluster.
pub fn allocate(request: &Request, cluster: &Cluster) -> Result<Allocation, PlanError> {
    Ok(select_idle(cluster, &crate::demands(request, cluster)?)?)
}

pub(crate) fn select_idle(cluster: &Cluster, demands: &[Demand]) -> Result<Allocation, Refusal> {
    select(cluster, demands, &Allocation::default())
}

/// What the demands get of a cluster in which only `taken` is in use.
pub(crate) fn select(cluster: &Cluster, demands: &[Demand], taken: &Allocation) -> Result<Allocation, Refusal> {
    let mut selector = Selector::new(cluster.clone())?;
    selector.begin(JobId(0).into(), taken.clone(), &Ask::default(), Time::ZERO)?;
    let ask = Ask { components: demands, ..Ask::default() };
    Ok(selector.select(&ask, Question::Now, Time::ZERO)?.allocation)
}

/// The first of the choices that fits, or else why the last does not. There must be one.
pub(crate) fn select_first(
    cluster: &Cluster,
    choices: &[Vec<Demand>],
    taken: &Allocation,
) -> Result<Allocation, Refusal> {
    let (last, preferred) = choices.split_last().expect("there is a choice");
    let found = preferred.iter().find_map(|demands| select(cluster, demands, taken).ok());
    found.map_or_else(|| select(cluster, last, taken), Ok)
}
