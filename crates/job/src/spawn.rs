//! Turns a rank's request for more processes into a new world on the job's hosts.

pub mod cores;
mod hosts;
mod keys;
pub mod rank_binding;

use crate::LaunchHost;
use cores::SpawnBinding;
use keys::SpawnOptions;
use muster_message::{MEMORY_KINDS, Proc, Spawn, SpawnApp, World, WorldId};
use muster_model::placement::HostSlots;
use muster_model::{EnvChange, NodeId, Program};

/// The rank that asks, and its world.
#[derive(Clone, Copy)]
pub struct Parent<'a> {
    pub proc: Proc,
    pub world: &'a World,
}

/// The hosts that the request adds to the job. A key that cannot be read adds none, and fails the spawn later.
pub fn hosts_to_add(spawn: &Spawn, places: &[LaunchHost], parent: NodeId) -> Vec<HostSlots> {
    let options = spawn.apps.iter().map(SpawnOptions::read).collect::<Result<Vec<_>, _>>().unwrap_or_default();
    let lists = options.into_iter().flat_map(|options| options.host_lists).filter(|list| list.key.starts_with("add"));
    let index = hosts::index_of(places);
    lists.flat_map(|list| list.hosts).filter(|host| hosts::find(&host.name, &index, places, parent).is_none()).collect()
}

/// Spawned ranks get the job's variables and their parent program's, then those that the request names. The world comes
/// with how each of its programs is to be bound.
pub fn world(
    id: WorldId,
    spawn: Spawn,
    parent: Parent,
    places: &[LaunchHost],
    running: &[u32],
) -> Result<(World, Vec<SpawnBinding>), String> {
    let options = spawn.apps.iter().map(SpawnOptions::read).collect::<Result<Vec<_>, _>>()?;
    let map = hosts::place(&spawn.apps, &options, places, running, parent.world.map.node_of(parent.proc.rank))?;
    let model = &parent.world.programs[parent.world.map.app_of(parent.proc.rank).index()];
    let program = |(app, options): (SpawnApp, SpawnOptions)| {
        let named = app.env.into_iter().chain(options.env).map(|(name, value)| EnvChange::set(name, value));
        Program {
            argv: app.argv.into_iter().map(Into::into).collect(),
            inherit: model.inherit.clone(),
            env: model.env.iter().cloned().chain(named).collect(),
            chdir: options.folder.or(app.folder).or_else(|| model.chdir.clone()),
            search_path: [options.search_path, model.search_path.clone()].concat(),
            process_set: options.process_set,
            ..Program::default()
        }
    };
    let bindings = options.iter().map(|options| options.binding).collect();
    let inherited = || parent.world.stored.iter().find(|(key, _)| key == MEMORY_KINDS).map(|(_, kinds)| kinds.clone());
    let memory_kinds = options.iter().find_map(|options| options.memory_kinds.clone()).or_else(inherited);
    let mut stored = spawn.stored;
    stored.extend(memory_kinds.map(|kinds| (MEMORY_KINDS.into(), kinds)));
    let programs = spawn.apps.into_iter().zip(options).map(program).collect();
    let env = parent.world.env.clone();
    Ok((World { id, map, programs, env, parent: Some(parent.proc), stored, guest: None }, bindings))
}
