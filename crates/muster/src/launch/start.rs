//! From a plan to a job, on every way: what the user is shown, and what the job takes along.

use crate::error::{Error, answer, say};
use crate::front::Outcome;
use crate::render::preview;
use crate::staging;
use muster_job::{Caller, Launch};
use muster_model::{EnvChange, EnvOverlay, Environment, Input, NodeId, Plan, Request, Settings};
use muster_model::{counted, hostlist, printable, status};
use muster_node::{machine, program::Search, tuning::Tuner};
use std::ffi::{OsStr, OsString};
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
            let tuning = tuning(&plan, request, &settings);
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
    answer(|out| show(out, &plan, &tuning(&plan, request, &settings), &io::stdout())).map(Outcome::Status)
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

/// What the shepherd will choose for the first rank.
fn tuning(plan: &Plan, request: &Request, settings: &Settings) -> Vec<(String, String)> {
    let Some((who, rank_binding)) = plan.ranks().next().filter(|_| settings.tune && plan.hosts.len() == 1) else {
        return Vec::new();
    };
    let mut base: Environment = std::env::vars_os().collect();
    muster_model::drop_inherited_defaults(&mut base);
    let mut env = EnvOverlay::new(&base);
    env.apply(
        [&plan.env, &request.env, &plan.programs[who.app.index()].env, &rank_binding.env].into_iter().flatten(),
        &who,
    );
    let may_look = !request.preview.dry_run || request.preview.probe;
    let programs = may_look.then(|| staging::find_programs(plan).ok()).flatten().unwrap_or_default();
    let argv = plan.programs[who.app.index()].argv_for(&who);
    let topology = plan.topology_of(NodeId(0));
    let path = env.get("PATH".as_ref()).map(OsString::as_os_str);
    let search = Search { first: &[], path, folders: [".".as_ref(); 2] };
    let mut chosen = match programs.get(&argv[0]) {
        Some(program) => Tuner::default().choose_for_command(topology, &env, program, &argv[1..], search),
        None => Tuner::default().choose(topology, &env, &[]),
    };
    let programs: Vec<_> = programs.values().collect();
    chosen.extend(muster_node::container::variables(&programs).filter(|(name, _)| env.get(OsStr::new(name)).is_none()));
    chosen
}
