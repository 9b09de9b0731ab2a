//! A launch that starts its own agents.

use super::hosts::Hosts;
use super::in_batch_job::EnclosingBatchJob;
use super::planning::{self, Planned};
use super::start;
use crate::error::Error;
use crate::front::{self, LaunchEnd};
use muster_batch::job;
use muster_job::{CallerContext, Launch};
use muster_model::{Plan, Request, Settings};

pub fn run(request: Request, settings: Settings) -> Result<LaunchEnd, Error> {
    let batch_job = EnclosingBatchJob::around(&request, &settings);
    run_in(batch_job, request, settings)
}

pub fn run_outside_steps(request: Request, settings: Settings) -> Result<LaunchEnd, Error> {
    run_in(None, request, settings)
}

fn run_in(batch_job: Option<EnclosingBatchJob>, mut request: Request, settings: Settings) -> Result<LaunchEnd, Error> {
    let wants_memory = batch_job.as_ref().is_some_and(|job| job.counts_memory(&request));
    let mut hosts = Hosts::new(&request, &request.placement.remote, &settings, wants_memory)?;
    let own_name = muster_node::machine::host_name();
    if !request.preview.dry_run && muster_place::hosts_wanted(&request, &own_name) == [own_name] {
        hosts.fork_ahead();
    }
    let plan_and_run = || {
        let (Planned { plan, claims: _claims }, _step) = match batch_job {
            Some(job) => job.plan(&mut request, &mut hosts)?,
            None => (planning::plan(&request, &mut |names| hosts.reach(names))?, None),
        };
        start::carry_out(plan, &request, settings, |plan, settings| {
            let launch = prepare(plan, &request, settings, &mut hosts)?;
            drive(launch, &mut hosts)
        })
    };
    let outcome = plan_and_run();
    hosts.close();
    outcome
}

fn prepare(plan: &Plan, request: &Request, settings: Settings, hosts: &mut Hosts) -> Result<Launch, Error> {
    hosts.reach_those_of(plan)?;
    let time_left = request.supervision.warning.and_then(|_| job::time_left());
    let mut launch = start::prepare(plan, request, CallerContext { time_left, ..hosts.caller(settings) })?;
    launch.may_add_hosts = !job::is_in_job();
    // Slurm's variables for the job's memory are no wish of the user's, and whether they bind is the site's choice.
    if request.apps.iter().any(|app| app.resources.demand.memory.is_some_and(job::has_memory)) {
        launch.memory_limits.clear();
    }
    Ok(launch)
}

/// Runs the job on hosts that have been reached.
pub fn drive(launch: Launch, hosts: &mut Hosts) -> Result<LaunchEnd, Error> {
    if launch.setup.hands_over_input && hosts.home_is_a_step() {
        muster_node::handover::offer(&launch.setup.name).map_err(Error::internal)?;
    }
    hosts.open(&launch.places);
    front::run(launch, hosts)
}
