//! From a plan to a job, on every way: what the user is shown, and what the job takes along.

use super::scripts;
use crate::error::{Error, answer, say};
use crate::front::LaunchEnd;
use crate::render::preview;
use crate::{staging, tuning};
use muster_job::{CallerContext, Launch};
use muster_model::{EnvChange, Input, Plan, Request, Settings};
use muster_model::{counted, hostlist, printable, status};
use muster_node::machine;
use std::{io, net::Ipv4Addr};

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
    run: impl FnOnce(&Plan, Settings) -> Result<LaunchEnd, Error>,
) -> Result<LaunchEnd, Error> {
    if request.resources.test_only {
        let nodes = printable(hostlist::fold(plan.nodes.iter().map(|node| &*node.host)));
        let tasks = counted(plan.map.size(), "task");
        return answer(|out| writeln!(out, "The job would start now, with {tasks} on {nodes}.")).map(LaunchEnd::Status);
    }
    let preview = &request.preview;
    for warning in request.warnings.iter().chain(&plan.warnings) {
        warn(request, warning);
    }
    if preview.topology.is_some() && !preview.dry_run {
        warn(request, "the job is launched as if the hosts were as --topology says; --dry-run only shows the plan");
    }
    check_streams(&plan, request)?;
    if request.resources.step.as_ref().is_some_and(|step| !step.is_in_slurm) {
        describe_caller(&mut plan, request, &settings);
    }
    if !preview.dry_run {
        if preview.report {
            let tuning = tuning::forecast(&plan, request, &settings);
            let _ = preview::picture(&mut io::BufWriter::new(io::stderr()), &plan, &tuning, &io::stderr());
        }
        let step = request.resources.step.clone().unwrap_or_default();
        step.prolog.map_or(Ok(()), |prolog| scripts::run_prolog(&prolog, &plan))?;
        let outcome = run(&plan, settings);
        if let Some(epilog) = step.epilog {
            scripts::run_epilog(&epilog, &plan);
        }
        return outcome;
    }
    // Programs that would be sent are checked here, where they are.
    if preview.probe && request.placement.remote.preload_binary {
        staging::gather(&plan, &request.placement.remote)?;
    } else if preview.probe {
        match run(&plan, settings.clone())? {
            LaunchEnd::Status(status::SUCCESS) => {}
            failure => return Ok(failure),
        }
    }
    let show = if preview.json { preview::json } else { preview::picture };
    answer(|out| show(out, &plan, &tuning::forecast(&plan, request, &settings), &io::stdout())).map(LaunchEnd::Status)
}

/// The job, with the files that it sends.
pub fn prepare(plan: &Plan, request: &Request, caller: CallerContext) -> Result<Launch, Error> {
    if request.supervision.warning.is_some() && request.supervision.time_limit.or(caller.time_left).is_none() {
        if muster_batch::job::hides_its_end() {
            return Err(Error::refused("--signal: this batch system does not say when the job ends; add --time"));
        }
        warn(request, "--signal is never sent, since the job has no time limit");
    }
    let staged = staging::gather(plan, &request.placement.remote)?;
    Ok(Launch::new(plan, request, CallerContext { staged, ..caller }))
}

/// What Slurm would tell srun's tasks of the command that has started them.
fn describe_caller(plan: &mut Plan, request: &Request, settings: &Settings) {
    let own_name = machine::host_name();
    let leaves_machine = plan.nodes.iter().any(|node| !muster_node::machine::is_own(&node.host));
    let interface = request.placement.remote.interface.as_deref().or(settings.hosts.iface.as_deref());
    let addresses = leaves_machine.then(|| muster_fabric::addresses::own(interface).ok()).flatten().unwrap_or_default();
    let address = addresses.into_iter().min_by_key(|address| (address.is_loopback(), address.is_ipv6()));
    let address = address.unwrap_or(Ipv4Addr::LOCALHOST.into()).to_string();
    plan.env.extend([
        EnvChange::set("SLURM_SUBMIT_HOST", own_name),
        EnvChange::set("SLURM_LAUNCH_NODE_IPADDR", &address),
        EnvChange::set("SLURM_SRUN_COMM_HOST", &address),
        EnvChange::set("SLURM_JOB_UID", rustix::process::getuid().as_raw().to_string()),
        EnvChange::set("SLURM_JOB_GID", rustix::process::getgid().as_raw().to_string()),
        EnvChange::set("SLURM_PRIO_PROCESS", rustix::process::getpriority_process(None).unwrap_or(0).to_string()),
    ]);
    let user = std::env::var_os("USER").or_else(|| std::env::var_os("LOGNAME"));
    plan.env.extend(user.map(|user| EnvChange::set("SLURM_JOB_USER", user)));
    plan.env.extend(std::env::current_dir().map(|folder| EnvChange::set("SLURM_SUBMIT_DIR", folder)));
}

fn check_streams(plan: &Plan, request: &Request) -> Result<(), Error> {
    let stdio = &request.stdio;
    let last = plan.map.size().saturating_sub(1);
    if let Input::Rank(rank) = stdio.input
        && rank.0 > last
    {
        return Err(Error::refused(format!("the input cannot go to rank {rank}: the last rank is {last}")));
    }
    match [stdio.stdout.only, stdio.stderr.only].into_iter().flatten().find(|rank| rank.0 > last) {
        Some(rank) => Err(Error::refused(format!(
            "the output of rank {rank} cannot be shown: the last rank is {last}; write ./{rank} for a file"
        ))),
        None => Ok(()),
    }
}
