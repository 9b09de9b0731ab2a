//! What the launcher tells a PMIx client about a world and its ranks.

use super::codec::Packer;
use super::value::{Data, Info, PmixValue, ProcName, kind, write_pair};
use crate::exchange::Exchange;
use crate::world::LocalWorld;
use muster_message::{MEMORY_KINDS, Proc};
use muster_model::{AppId, CpuSet, Level, NodeId, Rank, Topology, ranges};
use std::collections::BTreeMap;

type Facts = Vec<(&'static str, PmixValue)>;

fn count(number: u32) -> PmixValue {
    PmixValue::number(kind::UINT32, number)
}

pub fn listed(items: impl IntoIterator<Item = impl ToString>) -> PmixValue {
    PmixValue::text(items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(","))
}

/// The world's name and facts, and those of its ranks on this node. Other ranks' facts are fetched when needed.
pub fn write_job_data(to: &mut Packer, exchange: &Exchange, world: &LocalWorld, reader: Proc) {
    to.one().string(&world.name);
    write_world(to, exchange, world);
    write_apps(to, world);
    write_map(to, exchange, world, exchange.member(reader).is_none_or(|member| !member.is_spared_locations));
    for (&rank, local_rank) in world.members.keys().zip(0..) {
        let mut facts = rank_facts(exchange, world, rank, local_rank);
        if reader == (Proc { world: world.id, rank }) {
            facts.extend(rare_facts(world, rank));
        }
        write_blob(to, rank, facts);
    }
}

pub fn write_topology(to: &mut Packer, world: &LocalWorld) {
    if let Some(xml) = world.shared_topology.as_ref().and_then(|topology| topology.xml()) {
        write_pair(to, "pmix.hwlocxml2", &PmixValue::text(xml));
    }
}

/// Where all ranks are. Clients look for this in their own store, and never ask.
fn write_map(to: &mut Packer, exchange: &Exchange, world: &LocalWorld, by_rank_too: bool) {
    let mut ranks_by_node = BTreeMap::<NodeId, Vec<Rank>>::new();
    for (node, rank) in world.map.nodes().zip((0..).map(Rank)) {
        ranks_by_node.entry(node).or_default().push(rank);
        if by_rank_too && !world.members.contains_key(&rank) {
            let mut facts = location(exchange, world, node);
            // A client finds a rank's process set by way of its program.
            facts.extend(world.has_process_sets().then(|| ("pmix.appnum", count(world.map.app_of(rank).0))));
            write_blob(to, rank, facts);
        }
    }
    for (&node, ranks) in &ranks_by_node {
        let facts = location(exchange, world, node).into_iter().chain([
            ("pmix.lpeers", listed(ranks)),
            ("pmix.local.size", count(ranks.len() as u32)),
            ("pmix.lldr", PmixValue::number(kind::RANK, ranks[0].0)),
        ]);
        write_pair(to, "pmix.node.arr", &PmixValue::infos(facts.map(|(key, value)| Info::new(key, value))));
    }
    write_hosts(to, exchange, world);
}

pub fn write_hosts(to: &mut Packer, exchange: &Exchange, world: &LocalWorld) {
    write_pair(to, "pmix.nlist", &listed(hosts_of(exchange, world)));
}

/// Those that have ranks of the world.
pub fn hosts_of<'a>(exchange: &'a Exchange, world: &'a LocalWorld) -> Vec<&'a str> {
    world.nodes().iter().map(|node| world.host(NodeId(node), &exchange.config)).collect()
}

fn location(exchange: &Exchange, world: &LocalWorld, node: NodeId) -> Facts {
    vec![("pmix.hname", PmixValue::text(world.host(node, &exchange.config))), ("pmix.nodeid", count(node.0))]
}

fn write_apps(to: &mut Packer, world: &LocalWorld) {
    let mut leaders_and_sizes = BTreeMap::<AppId, (u32, u32)>::new();
    for (app, ranks) in world.map.app_runs() {
        leaders_and_sizes.entry(app).or_insert((ranks.start, 0)).1 += ranks.len() as u32;
    }
    for (id, (leader, size)) in leaders_and_sizes {
        let mut facts = vec![
            ("pmix.appnum", count(id.0)),
            ("pmix.app.size", count(size)),
            ("pmix.aldr", PmixValue::number(kind::RANK, leader)),
        ];
        if let Some(app) = world.apps.get(id.index()) {
            facts.extend([
                ("pmix.app.argv", PmixValue::text(&app.command)),
                ("pmix.wdir", PmixValue::text(&app.folder)),
            ]);
            // Open MPI gives up on a set at the first rank that has no name of one.
            let name = app.process_set.as_deref().unwrap_or_default();
            facts.extend(world.has_process_sets().then(|| ("pmix.pset.nm", PmixValue::text(name))));
        }
        write_pair(to, "pmix.app.arr", &PmixValue::infos(facts.into_iter().map(|(key, value)| Info::new(key, value))));
    }
}

fn write_blob(to: &mut Packer, rank: Rank, facts: Facts) {
    let mut blob = to.inner();
    blob.one().unsigned(4, rank.0.into());
    write_all(&mut blob, facts);
    write_pair(to, "pmix.pblob", &PmixValue { kind: kind::BYTES, data: Data::Bytes(blob.into_bytes()) });
}

pub fn write_world(to: &mut Packer, exchange: &Exchange, world: &LocalWorld) {
    let config = &exchange.config;
    let map = &world.map;
    let runs: Vec<_> = map.app_runs().map(|(_, ranks)| ranks).collect();
    let spaced = |numbers: Vec<u32>| PmixValue::text(numbers.iter().map(u32::to_string).collect::<Vec<_>>().join(" "));
    let mut facts = vec![
        // A client files the size of the universe under the session that it has heard of before.
        ("pmix.session.id", count(0)),
        ("pmix.jobid", PmixValue::text(&world.name)),
        ("pmix.job.size", count(map.size())),
        ("pmix.univ.size", count(config.universe)),
        ("pmix.max.size", count(config.universe)),
        ("pmix.job.napps", count(runs.len() as u32)),
        ("pmix.num.nodes", count(world.nodes().len())),
        ("pmix.offset", PmixValue::number(kind::RANK, world.ranks_before)),
        ("pmix.srv.nspace", PmixValue::text(&config.job)),
        ("pmix.srv.rank", PmixValue::number(kind::RANK, config.node.0)),
        ("pmix.rm.name", PmixValue::text("muster")),
        ("OMPI_APP_SIZES", spaced(runs.iter().map(|ranks| ranks.len() as u32).collect())),
        ("OMPI_FIRST_RANKS", spaced(runs.iter().map(|ranks| ranks.start).collect())),
        ("pmix.tmpdir", PmixValue::text(&config.folder)),
        ("pmix.nsdir", PmixValue::text(format!("{}/{}", config.folder, world.id))),
        ("pmix.tdir.rmclean", PmixValue::flag(true)),
    ];
    // Open MPI takes the mere presence of this key for a yes.
    facts.extend(config.crowded.then(|| ("pmix.ndosub", PmixValue::flag(true))));
    // Clients before PMIx 4 look for this among the world's facts.
    facts.extend(world.apps.first().map(|app| ("pmix.app.argv", PmixValue::text(&app.command))));
    facts.extend(world.store.get(MEMORY_KINDS).map(|kinds| ("pmix.alloc.mkind", PmixValue::text(kinds))));
    let local: Vec<_> = world.here.into_iter().flat_map(|here| map.ranks_on(here)).collect();
    let name = |rank: &Rank| PmixValue::proc(ProcName { namespace: world.name.clone(), rank: rank.0 });
    if let Some(leader) = local.first() {
        facts.extend([
            ("pmix.local.size", count(local.len() as u32)),
            ("pmix.node.size", count(local.len() as u32)),
            ("pmix.lpeers", listed(&local)),
            ("pmix.lprocs", PmixValue::array(kind::PROC, local.iter().map(name))),
            ("pmix.lldr", PmixValue::number(kind::RANK, leader.0)),
        ]);
    }
    facts.extend(origin(exchange, world));
    write_all(to, facts);
}

/// Open MPI looks for this among the world's facts, and MPICH among the rank's.
fn origin(exchange: &Exchange, world: &LocalWorld) -> Facts {
    let Some(parent) = world.parent else { return Vec::new() };
    let name = ProcName { namespace: exchange.world(parent.world).name.clone(), rank: parent.rank.0 };
    vec![("pmix.spawned", PmixValue::flag(true)), ("pmix.parent", PmixValue::proc(name))]
}

pub fn write_rank(to: &mut Packer, exchange: &Exchange, world: &LocalWorld, rank: Rank) {
    write_all(to, rank_facts(exchange, world, rank, world.map.local_rank_of(rank).0));
    write_all(to, rare_facts(world, rank));
}

/// Those that a client is told only about itself, unless it asks.
fn rare_facts(world: &LocalWorld, rank: Rank) -> Facts {
    let own_app = world.map.app_of(rank);
    let runs = world.map.app_runs().filter(|&(app, _)| app == own_app);
    let app_rank: u32 = runs.map(|(_, ranks)| rank.0.clamp(ranks.start, ranks.end) - ranks.start).sum();
    let mut facts = vec![
        ("pmix.apprank", PmixValue::number(kind::RANK, app_rank)),
        ("pmix.grank", PmixValue::number(kind::RANK, world.ranks_before.saturating_add(rank.0))),
        ("pmix.reinc", count(0)),
    ];
    let set = world.app_of(rank).and_then(|app| app.process_set.as_ref());
    facts.extend(set.map(|name| ("pmix.pset.nms", PmixValue::text(name))));
    facts
}

fn write_all(to: &mut Packer, facts: Facts) {
    for (key, value) in facts.iter() {
        write_pair(to, key, value);
    }
}

fn rank_facts(exchange: &Exchange, world: &LocalWorld, rank: Rank, local_rank: u32) -> Facts {
    let node = world.map.node_of(rank);
    let member = world.members.get(&rank);
    let mut facts = vec![
        ("pmix.lrank", PmixValue::number(kind::UINT16, local_rank as u16)),
        ("pmix.nrank", PmixValue::number(kind::UINT16, member.map_or(local_rank, |member| member.node_rank) as u16)),
        ("pmix.appnum", count(world.map.app_of(rank).0)),
    ];
    facts.extend(location(exchange, world, node));
    if let Some(cpus) = member.and_then(|member| member.cpus.as_ref()) {
        facts.push(("pmix.locstr", PmixValue::text(locality(&world.topology, cpus))));
        facts.push(("pmix.cpuset", PmixValue::text(format!("hwloc:{cpus}"))));
    }
    facts.extend(origin(exchange, world));
    facts
}

/// The objects that a bound rank touches, by which Open MPI tells what two ranks share.
fn locality(topology: &Topology, cpus: &CpuSet) -> String {
    let levels = ["SK", "NM", "L3", "L2", "L1", "CR", "HT"].into_iter().zip(Level::ALL);
    let touched = levels.map(|(tag, level)| (tag, ranges::fold(topology.touched_by(level, cpus))));
    touched
        .filter(|(_, objects)| !objects.is_empty())
        .map(|(tag, objects)| format!("{tag}{objects}"))
        .collect::<Vec<_>>()
        .join(":")
}

#[cfg(test)]
mod tests {
    #[test]
    fn locality_names_each_level_that_the_machine_has() {
        let topology = muster_model::Topology::uniform(2, 4, 2);
        assert_eq!(super::locality(&topology, &"8-11".parse().unwrap()), "SK1:NM1:CR4-5:HT8-11");
    }
}
