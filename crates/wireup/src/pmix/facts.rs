//! What the launcher tells a PMIx client about a world and its ranks.

use super::codec::Packer;
use super::value::{Data, Info, PmixValue, ProcName, kind, write_pair};
use crate::exchange::Exchange;
use crate::world::LocalWorld;
use muster_message::Proc;
use muster_model::{CpuSet, Level, NodeId, Rank, Topology, ranges};
use std::collections::BTreeMap;

type Facts = Vec<(&'static str, PmixValue)>;

fn count(number: u32) -> PmixValue {
    PmixValue::number(kind::UINT32, number)
}

fn flag(is_set: bool) -> PmixValue {
    PmixValue::number(kind::BOOL, is_set)
}

fn listed(items: impl IntoIterator<Item = impl ToString>) -> PmixValue {
    PmixValue::text(items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(","))
}

/// The world's name and facts, and those of its ranks on this node. Other ranks' facts are fetched when needed.
pub fn write_job_data(to: &mut Packer, exchange: &Exchange, world: &LocalWorld, reader: Proc) {
    to.one().string(&world.name);
    write_world(to, exchange, world);
    write_map(to, exchange, world, exchange.member(reader).is_none_or(|member| !member.is_spared_locations));
    for (&rank, local_rank) in world.members.keys().zip(0..) {
        write_blob(to, rank, rank_facts(exchange, world, rank, local_rank));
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
        if by_rank_too && node != exchange.config.node {
            write_blob(to, rank, location(exchange, node));
        }
    }
    for (&node, ranks) in &ranks_by_node {
        let facts = location(exchange, node).into_iter().chain([("pmix.lpeers", listed(ranks))]);
        write_pair(to, "pmix.node.arr", &PmixValue::infos(facts.map(|(key, value)| Info::new(key, value))));
    }
    write_pair(to, "pmix.nlist", &listed(ranks_by_node.keys().map(|&node| exchange.config.host(node))));
}

fn location(exchange: &Exchange, node: NodeId) -> Facts {
    vec![("pmix.hname", PmixValue::text(exchange.config.host(node))), ("pmix.nodeid", count(node.0))]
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
        ("pmix.jobid", PmixValue::text(&world.name)),
        ("pmix.job.size", count(map.size())),
        ("pmix.univ.size", count(config.universe)),
        ("pmix.max.size", count(config.universe)),
        ("pmix.job.napps", count(runs.len() as u32)),
        ("pmix.num.nodes", count(world.nodes().len())),
        ("pmix.app.argv", PmixValue::text(&world.command)),
        ("OMPI_APP_SIZES", spaced(runs.iter().map(|ranks| ranks.len() as u32).collect())),
        ("OMPI_FIRST_RANKS", spaced(runs.iter().map(|ranks| ranks.start).collect())),
        ("pmix.tmpdir", PmixValue::text(&config.folder)),
        ("pmix.nsdir", PmixValue::text(format!("{}/{}", config.folder, world.id))),
        ("pmix.tdir.rmclean", flag(true)),
    ];
    // Open MPI takes the mere presence of this key for a yes.
    facts.extend(config.crowded.then(|| ("pmix.ndosub", flag(true))));
    let local: Vec<_> = map.ranks_on(config.node).collect();
    if let Some(leader) = local.first() {
        facts.extend([
            ("pmix.local.size", count(local.len() as u32)),
            ("pmix.node.size", count(local.len() as u32)),
            ("pmix.lpeers", listed(&local)),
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
    vec![("pmix.spawned", flag(true)), ("pmix.parent", PmixValue { kind: kind::PROC, data: Data::Proc(name) })]
}

pub fn write_rank(to: &mut Packer, exchange: &Exchange, world: &LocalWorld, rank: Rank) {
    write_all(to, rank_facts(exchange, world, rank, world.map.local_rank_of(rank).0));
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
    facts.extend(location(exchange, node));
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
