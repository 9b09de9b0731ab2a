//! From a plan to a job, on every way: what the user is shown, and what the job takes along.

use crate::error::{Error, answer, say};
use crate::front::Outcome;
use crate::render::preview;
use crate::{staging, tuning};
use muster_job::{Caller, Launch};
use muster_model::{EnvChange, Input, Plan, Request, Settings};
use muster_model::{counted, hostlist, printable, status};
use muster_node::machine;
use std::io;

pub fn warn(request: &Request, warning: &str) {
    if !request.supervision.quiet {
        say(format!("warning: {warning}"));
    }
}

/// Tells the user what a step waits for, or refuses one that was not to wait.
pub fn announce_wait(request: &Request, shortage: &str) -> Result<(), Error> {
    if request.resources.queueing.immediate {
        return Err(Error::refused(format!("the step cannot start at once, as --immediate asks: {shortage}")));
    } else if !request.supervision.quiet {
        say(format!("waiting for other steps of the job to end: {shortage}"));
    }
    Ok(())
}

/// Shows the plan as far as the request asks, and has `run` start the job unless that was all. In a dry run with
/// `--probe`, the job only checks its programs.
pub fn carry_out(
    mut plan: Plan,
    request: &Request,
    settings: Settings,
    run: impl FnOnce(&Plan, Settings) -> Result<Outcome, Error>,
) -> Result<Outcome, Error> {
    if request.resources.test_only {
        let nodes = printable(hostlist::fold(plan.nodes.iter().map(|node| &*node.host)));
        let tasks = counted(plan.map.size(), "task");
        return answer(|out| writeln!(out, "The job would start now, with {tasks} on {nodes}.")).map(Outcome::Status);
    }
    let preview = &request.preview;
    for warning in request.warnings.iter().chain(&plan.warnings) {
        warn(request, warning);
    }
    if preview.topology.is_some() && !preview.dry_run {
        warn(request, "the job is launched as if the hosts were as --topology says; --dry-run only shows the plan");
    }
    check_input(&plan, request)?;
    if request.resources.step.as_ref().is_some_and(|step| !step.is_in_slurm) {
        plan.env.push(EnvChange::set("SLURM_SUBMIT_HOST", machine::host_name()));
        plan.env.extend(std::env::current_dir().map(|folder| EnvChange::set("SLURM_SUBMIT_DIR", folder)));
    }
    if !preview.dry_run {
        if preview.report {
            let tuning = tuning::forecast(&plan, request, &settings);
            let _ = preview::picture(&mut io::BufWriter::new(io::stderr()), &plan, &tuning, &io::stderr());
        }
        return run(&plan, settings);
    }
    // Programs that would be sent are checked here, where they are.
    if preview.probe && request.placement.remote.preload_binary {
        staging::gather(&plan, &request.placement.remote)?;
    } else if preview.probe {
        match run(&plan, settings.clone())? {
            Outcome::Status(status::SUCCESS) => {}
            failure => return Ok(failure),
        }
    }
    let show = if preview.json { preview::json } else { preview::picture };
    answer(|out| show(out, &plan, &tuning::forecast(&plan, request, &settings), &io::stdout())).map(Outcome::Status)
}

/// The job, with the files that it sends.
pub fn prepare(plan: &Plan, request: &Request, caller: Caller) -> Result<Launch, Error> {
    if request.supervision.warning.is_some() && request.supervision.time_limit.or(caller.time_left).is_none() {
        if muster_batch::job::hides_its_end() {
            return Err(Error::refused("--signal: this batch system does not say when the job ends; add --time"));
        }
        warn(request, "--signal is never sent, since the job has no time limit");
    }
    let staged = staging::gather(plan, &request.placement.remote)?;
    Ok(Launch::new(plan, request, Caller { staged, ..caller }))
}

fn check_input(plan: &Plan, request: &Request) -> Result<(), Error> {
    match request.stdio.input {
        Input::Rank(rank) if rank.0 >= plan.map.size() => {
            Err(Error::refused(format!("the input cannot go to rank {rank}: the last rank is {}", plan.map.size() - 1)))
        }
        _ => Ok(()),
    }
}
