//! Turns a rank's request for more processes into a new world on the job's hosts.

mod hosts;
mod keys;
pub mod rank_binding;

use crate::LaunchHost;
use keys::SpawnOptions;
use muster_message::{Proc, Spawn, SpawnApp, World, WorldId};
use muster_model::{EnvChange, Program};

/// The rank that asks, and its world.
#[derive(Clone, Copy)]
pub struct Parent<'a> {
    pub proc: Proc,
    pub world: &'a World,
}

/// Spawned ranks get the job's variables and their parent program's, then those that the request names.
pub fn world(
    id: WorldId,
    spawn: Spawn,
    parent: Parent,
    places: &[LaunchHost],
    running: &[u32],
) -> Result<World, String> {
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
            ..Program::default()
        }
    };
    let programs = spawn.apps.into_iter().zip(options).map(program).collect();
    Ok(World { id, map, programs, env: parent.world.env.clone(), parent: Some(parent.proc), stored: spawn.stored })
}
