//! Fitting a launch to what its job has been granted.

use muster_job::Launch;
use muster_model::{GpuVendor, Request};
use muster_plan::{Grant, PlanError};
use std::time::Duration;

/// What to tell a user whose `--signal` has no end to count back from.
pub fn idle_signal_warning(request: &Request, time_left: Option<Duration>) -> Option<String> {
    let is_idle = request.supervision.warning.is_some() && time_left.is_none();
    is_idle.then(|| "--signal is never sent, since the job has no time limit and its nodes have no known end".into())
}

/// Fits a launch to the job's nodes, wherever it was typed.
pub fn confine(launch: &mut Launch, grant: &Grant) -> Result<(), PlanError> {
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
