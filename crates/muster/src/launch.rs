//! The road that every launch command takes: words, request, plan, job.

use crate::error::{Error, answer, say};
use crate::front::{self, Outcome};
use crate::hosts::Hosts;
use crate::planning::{self, Planned};
use crate::render::preview;
use crate::this_process::ThisProcess;
use crate::{allocation, pool, slurm, staging};
use muster_fabric::protocol::AgentConfig;
use muster_job::{Caller, Launch};
use muster_model::{EnvOverlay, Environment, NodeId, Plan, Request, Settings, status};
use muster_node::{program::Search, sys::signals, tuning::Tuner};
use muster_syntax::flags::{Dialect, Parsed};
use std::ffi::{OsStr, OsString};
use std::{io, time::Duration};

/// Lets clap list a launch command, whose words its own dialect reads.
#[derive(clap::Args)]
pub struct Words {
    #[arg(allow_hyphen_values = true, trailing_var_arg = true)]
    pub words: Vec<OsString>,
}

pub fn launch(dialect: &'static Dialect, words: &[OsString]) -> Result<u8, Error> {
    let dialect = match pool::choose_way(dialect, words)? {
        pool::Way::Pool(status) => return Ok(status),
        pool::Way::Direct(dialect) => dialect,
    };
    let mut request = match dialect.parse(words, &ThisProcess)? {
        Parsed::Answer(text) => return answer(|out| out.write_all(text.as_bytes())),
        Parsed::Launch(request) => request,
    };
    let settings = muster_syntax::config::resolve(&request.overrides, &ThisProcess)?.settings;
    if let Some(share) = pool::confine(&mut request)? {
        return share.run(&request, settings);
    }
    let agent_config = AgentConfig {
        settings: settings.hosts.clone(),
        wants_gpus: request.placement.needs_gpus(),
        reuses_shepherds: false,
    };
    let mut hosts = Hosts::new(&request.placement.remote, agent_config)?;
    let own_name = muster_node::machine::host_name();
    if !request.preview.dry_run && muster_place::hosts_wanted(&request, &own_name) == [own_name] {
        hosts.fork_ahead();
    }
    let outcome = plan_and_run(&request, settings, &mut hosts);
    hosts.close();
    outcome.map(Outcome::conclude)
}

pub fn plan(request: &Request, probe: &mut planning::Probe) -> Result<Planned, Error> {
    slurm::plan(request, probe)?.map_or_else(|| planning::plan(request, probe), Ok)
}

pub fn check_input(plan: &Plan, request: &Request) -> Result<(), Error> {
    match request.stdio.input {
        muster_model::Input::Rank(rank) if rank.0 >= plan.map.size() => {
            Err(Error::refused(format!("the input cannot go to rank {rank}: the last rank is {}", plan.map.size() - 1)))
        }
        _ => Ok(()),
    }
}

fn plan_and_run(request: &Request, settings: Settings, hosts: &mut Hosts) -> Result<Outcome, Error> {
    let mut probe = |names: &[String]| {
        // Agents that are starting could not be told of the pause, so Ctrl-Z takes effect once the job runs.
        signals::block(&[signals::SIGTSTP]);
        hosts.reach(names)
    };
    let (plan, _claims) = match plan(request, &mut probe)? {
        Planned::Answer(text) => return answer(|out| out.write_all(text.as_bytes())).map(Outcome::Status),
        Planned::Job { plan, claims } => (plan, claims),
    };
    if !request.supervision.quiet {
        request.warnings.iter().chain(&plan.warnings).for_each(|warning| say(format!("warning: {warning}")));
    }
    if request.preview.topology.is_some() && !request.preview.dry_run && !request.supervision.quiet {
        say("warning: the job is launched as if the hosts were as --topology says; --dry-run only shows the plan");
    }
    check_input(&plan, request)?;
    let preview = &request.preview;
    if !preview.dry_run {
        if preview.report {
            let tuning = tuning(&plan, request, &settings);
            let _ = preview::picture(&mut io::BufWriter::new(io::stderr()), &plan, &tuning, &io::stderr());
        }
        return run(&plan, request, settings, hosts);
    } else if preview.probe {
        match run(&plan, request, settings.clone(), hosts)? {
            Outcome::Status(status::SUCCESS) => {}
            failure => return Ok(failure),
        }
    }
    let show = if preview.json { preview::json } else { preview::picture };
    answer(|out| show(out, &plan, &tuning(&plan, request, &settings), &io::stdout())).map(Outcome::Status)
}

/// In a dry run, the hosts only check the programs.
fn run(plan: &Plan, request: &Request, settings: Settings, hosts: &mut Hosts) -> Result<Outcome, Error> {
    let staged = staging::gather(plan, &request.placement.remote)?;
    hosts.reach(&plan.hosts.iter().map(|host| host.name.clone()).collect::<Vec<_>>())?;
    if request.preview.dry_run && !staged.programs.is_empty() {
        return Ok(Outcome::Status(status::SUCCESS));
    }
    let time_left = request.supervision.warning.and_then(|_| allocation::time_left());
    check_warning(request, time_left)?;
    let mut launch = Launch::new(plan, request, Caller { staged, time_left, ..hosts.caller(settings) });
    // Slurm's variables for the job's memory are no wish of the user's, and whether they bind is the site's choice.
    if request.apps.iter().any(|app| app.resources.demand.memory.is_some_and(allocation::has_memory)) {
        launch.memory_limits.clear();
    }
    if launch.setup.hands_over_input && hosts.home_is_a_step() {
        muster_node::handover::offer(&launch.setup.name).map_err(Error::internal)?;
    }
    hosts.open(&launch.places);
    front::run(launch, hosts)
}

/// `--signal` counts back from an end, which must be known if there is one.
fn check_warning(request: &Request, time_left: Option<Duration>) -> Result<(), Error> {
    let supervision = &request.supervision;
    if supervision.warning.is_none() || supervision.time_limit.or(time_left).is_some() {
        return Ok(());
    } else if allocation::hides_its_end() {
        return Err(Error::refused("--signal: this batch system does not say when the job ends; add --time"));
    } else if !supervision.quiet {
        say("warning: --signal is never sent, since the job has no time limit");
    }
    Ok(())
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
