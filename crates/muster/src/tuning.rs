//! Forecasts, for the plan's preview, what the shepherds will choose to speed up the MPI library.

use crate::staging;
use muster_model::{EnvOverlay, Environment, NodeId, PRELOADS, Plan, Request, Settings, YIELD_OBJECT};
use muster_node::container;
use muster_node::program::{Library, Search};
use muster_node::tuning::{Assignments, Spread, Tuner, crowding, yielding};
use std::collections::HashSet;
use std::ffi::OsString;

/// The variables of the first rank's quick start, and those for the hosts on which ranks outnumber CPUs. This machine's
/// devices and files stand in for those of other hosts, and the preloaded object goes by its name alone.
pub fn forecast(plan: &Plan, request: &Request, settings: &Settings) -> Assignments {
    let Some((who, rank_binding)) = plan.ranks().next().filter(|_| settings.tune) else { return Assignments::new() };
    let mut base: Environment = std::env::vars_os().collect();
    muster_model::drop_inherited_defaults(&mut base);
    let mut env = EnvOverlay::new(&base);
    let changes = [&plan.env, &request.env, &plan.programs[who.app.index()].env, &rank_binding.env];
    env.apply(changes.into_iter().flatten(), &who);
    let variable = |name: &str| env.get(name.as_ref()).cloned();

    let may_look = !request.preview.dry_run || request.preview.probe;
    let programs = may_look.then(|| staging::find_programs(plan).ok()).flatten().unwrap_or_default();
    let argv = plan.programs[who.app.index()].argv_for(&who);
    let (program, arguments) = (programs.get(&argv[0]), &argv[1..]);
    let path = env.get("PATH".as_ref()).map(OsString::as_os_str);
    let search = Search { first: &[], path, folders: [".".as_ref(); 2] };

    let (topology, spread) = (plan.topology_of(NodeId(0)), Spread::of(plan.nodes.len(), plan.hosts.len()));
    let mut chosen = match program {
        Some(program) => Tuner::default().choose_for_command(topology, spread, &env, program, arguments, search),
        None if may_look || spread == Spread::OneHost => Tuner::default().choose(topology, spread, &env, &[]),
        None => Assignments::new(),
    };
    if programs.values().any(container::is_runtime) {
        let unset = container::variables(&env).into_iter().filter(|(name, _)| variable(name).is_none());
        chosen.extend(unset.map(|(name, value)| (name.into(), value.into())));
    }

    if is_crowded(plan) {
        let switches = yielding::all_switches();
        let unset = switches.filter(|(name, _)| variable(name).is_none());
        chosen.extend(unset.map(|(name, value)| (name.into(), value.into())));
        let library = |program| Library::loaded_by(program, arguments, search, &variable);
        if program.is_none_or(|program| yielding::needs_object(program, arguments, &library(program))) {
            let list = muster_node::preload::preloads(variable(PRELOADS).as_ref(), YIELD_OBJECT.as_ref());
            chosen.push((PRELOADS.into(), list.to_string_lossy().into_owned()));
        }
    }
    chosen
}

/// Whether any node is. Only this machine's quota is known.
fn is_crowded(plan: &Plan) -> bool {
    let mut seen = HashSet::new();
    let mut unlike =
        (0..).map(NodeId).zip(&plan.nodes).filter(|(_, node)| seen.insert((node.topology, node.node_layout)));
    let exceeds_cpus = unlike.any(|(node, _)| {
        let bindings = plan.rank_bindings_on(node).map(|rank_binding| rank_binding.cpus.as_ref());
        crowding::exceeds_cpus(plan.topology_of(node), bindings, 0)
    });
    exceeds_cpus || (plan.nodes.len() == 1 && crowding::exceeds_quota(plan.map.size() as usize))
}
