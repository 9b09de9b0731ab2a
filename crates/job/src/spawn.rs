//! Turns a rank's request for more processes into a new world on the job's free slots.

use crate::Place;
use muster_message::{Proc, Spawn, SpawnApp, World, WorldId};
use muster_model::{AppId, EnvChange, MAX_RANKS, NodeId, Program, RankMap, counted, hostlist, printable};

/// Free slots are filled host by host. Once there are none, the least crowded host takes the next rank, since a
/// program cannot pass `--oversubscribe` and its parents often only wait; `max_slots` still holds.
pub fn place(apps: &[SpawnApp], places: &[Place], running: &[u32], parent: NodeId) -> Result<RankMap, String> {
    let total: u64 = apps.iter().map(|app| u64::from(app.count)).sum();
    if total == 0 || total > MAX_RANKS.into() {
        return Err(format!("it asks for {}, and a world has 1 to {MAX_RANKS}", counted(total, "rank")));
    }
    let (mut running, mut map) = (running.to_vec(), RankMap::default());
    for (app, id) in apps.iter().zip(0..) {
        let allowed = allowed_nodes(&app.hosts, places, parent)?;
        let mut first_free = 0;
        for _ in 0..app.count {
            first_free += allowed[first_free..].iter().take_while(|&&node| running[node] >= places[node].slots).count();
            let has_room = |&&node: &&usize| places[node].max_slots.is_none_or(|most| running[node] < most);
            let crowding = |&&node: &&usize| u64::from(running[node]) * 1024 / u64::from(places[node].slots.max(1));
            let node = allowed.get(first_free).or_else(|| allowed.iter().filter(has_room).min_by_key(crowding));
            let &node = node.ok_or("every host has reached its max_slots; raise them, or add hosts")?;
            running[node] += 1;
            map.push(NodeId(node as u32), AppId(id));
        }
    }
    Ok(map)
}

fn allowed_nodes(hosts: &[String], places: &[Place], parent: NodeId) -> Result<Vec<usize>, String> {
    if hosts.is_empty() {
        return Ok((0..places.len()).collect());
    }
    let find = |written: &String| {
        let name = written.split(':').next().unwrap_or_default();
        let exact = places.iter().position(|place| place.host.eq_ignore_ascii_case(name));
        let short = || places.iter().position(|place| hostlist::short(&place.host) == hostlist::short(name));
        let own = (name == "localhost").then_some(parent.index());
        exact.or_else(short).or(own).ok_or_else(|| {
            format!("'{}' is not one of the job's hosts; name it with --host or --hostfile", printable(name))
        })
    };
    hosts.iter().map(find).collect()
}

/// Spawned ranks get the job's variables and their parent program's, then those that the request names.
pub fn world(id: WorldId, spawn: Spawn, map: RankMap, (parent, parents): (Proc, &World)) -> World {
    let model = &parents.programs[parents.map.app_of(parent.rank).index()];
    let program = |app: SpawnApp| Program {
        argv: app.argv.into_iter().map(Into::into).collect(),
        inherit: model.inherit.clone(),
        env: model.env.iter().cloned().chain(app.env.into_iter().map(|(name, to)| EnvChange::set(name, to))).collect(),
        chdir: app.folder.or_else(|| model.chdir.clone()),
        search_path: [app.search_path, model.search_path.clone()].concat(),
        listed_ranks: Vec::new(),
    };
    let programs = spawn.apps.into_iter().map(program).collect();
    World { id, map, programs, env: parents.env.clone(), parent: Some(parent), stored: spawn.stored }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn placed(count: u32, hosts: &[&str], max_slots: Option<u32>) -> Result<Vec<u32>, String> {
        let places = ["ash.example", "birch"].map(|host| Place { host: host.into(), slots: 2, max_slots, topology: 0 });
        let app = SpawnApp { count, hosts: hosts.iter().map(|&host| host.into()).collect(), ..SpawnApp::default() };
        Ok(place(&[app], &places, &[1, 0], NodeId(0))?.nodes().map(|node| node.0).collect())
    }

    #[test]
    fn free_slots_come_first_and_the_rest_spreads_evenly() {
        assert_eq!(placed(7, &[], None).unwrap(), [0, 1, 1, 0, 1, 0, 1]);
    }

    #[test]
    fn named_hosts_and_ceilings_hold() {
        assert_eq!(placed(2, &["ash"], None).unwrap(), [0, 0]);
        assert!(placed(1, &["cedar"], None).unwrap_err().contains("'cedar' is not one of the job's hosts"));
        assert!(placed(4, &[], Some(2)).unwrap_err().contains("max_slots"));
        assert!(placed(0, &[], None).is_err());
    }
}
