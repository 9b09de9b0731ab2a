//! Fitting a launch to what its job has been granted.

use muster_job::Launch;
use muster_model::resources::{Allocation, Cluster, Demand};
use muster_model::{GpuVendor, Plan, RankBinding, Request};
use muster_plan::PlanError;
use std::time::Duration;

/// What to tell a user whose `--signal` has no end to count back from.
pub fn idle_signal_warning(request: &Request, time_left: Option<Duration>) -> Option<String> {
    let is_idle = request.supervision.warning.is_some() && time_left.is_none();
    is_idle.then(|| "--signal is never sent, since the job has no time limit and its nodes have no known end".into())
}

/// Fits a launch to the job's nodes, wherever it was typed.
pub fn confine(launch: &mut Launch, grant: &muster_plan::Grant) -> Result<(), PlanError> {
    // The other nodes' shepherds replace the caller's GPU variables themselves.
    let home = launch.setup.home.map(|node| &launch.places[node.index()].host);
    if let Some(node) = grant.nodes().iter().find(|node| Some(&node.name) == home) {
        let own = node.topology.gpu_variables().cloned().unwrap_or_default();
        if !own.is_empty() || !node.topology.gpus().is_empty() {
            let environment = &mut launch.setup.environment;
            environment.retain(|name, _| !GpuVendor::all_variables().any(|known| name == known));
            environment.extend(own.into_iter().map(|(name, value)| (name.into(), value.into())));
        }
    }
    for (node, whole) in grant.nodes().iter().zip(grant.whole_bindings()?) {
        launch.confine_spawns(&node.name, &whole);
    }
    Ok(())
}

/// What to ask the selector for.
pub fn components(request: &Request, cluster: &Cluster) -> Result<Vec<Demand>, String> {
    muster_plan::queued_demands(request, cluster).map_err(|refusal| refusal.to_string())
}

/// Whether the job's demands depend on which nodes there are.
pub fn names_hosts(request: &Request) -> bool {
    request.constrains_selection()
}

/// A job's share of the pool's nodes.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Grant(muster_plan::Grant);

impl std::ops::Deref for Grant {
    type Target = muster_plan::Grant;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl Grant {
    pub fn new<'a>(whole: &Cluster, held: &Allocation, find: impl Fn(&str) -> &'a crate::nodes::Node) -> Self {
        Self(muster_plan::Grant::new(whole, held, |name| find(name).granted()))
    }

    pub fn time_left(&self, of_limit: Option<Duration>) -> Option<Duration> {
        self.0.time_left(of_limit, crate::wall_clock())
    }

    pub fn plan(&self, request: &Request, is_script: bool) -> Result<Plan, String> {
        self.0.plan(request, is_script).map_err(|refusal| refusal.to_string())
    }

    pub fn rank_bindings(&self) -> Result<Vec<RankBinding>, PlanError> {
        self.0.whole_bindings()
    }

    pub fn confine(&self, launch: &mut Launch) -> Result<(), String> {
        confine(launch, self).map_err(|refusal| refusal.to_string())
    }
}
