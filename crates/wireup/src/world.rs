//! What a node knows of one world.

use crate::server::ConnectionId;
use crate::{Family, ServerConfig};
use muster_message::{Committed, Phase, Proc, Procs, RangeSet, World, WorldId, WorldShare};
use muster_model::{CpuSet, Identity, NodeId, Program, Rank, RankMap, Topology};
use std::collections::{BTreeMap, HashMap};
use std::fmt::{self, Write};
use std::rc::Rc;

/// The kvsname of PMI and the namespace of PMIx. Open MPI 5 reads the number after `@` as a job within a family.
pub fn world_name(job: &str, world: WorldId) -> String {
    format!("{job}@{}", world.0 + 1)
}

/// The node's topology in hwloc's format, which spares each rank from reading it. `None` leaves the ranks to do that.
pub trait SharedTopology: fmt::Debug {
    fn xml(&self) -> Option<&str>;
    /// The path of a file that holds the same.
    fn file(&self) -> Option<&str>;
}

/// One of a world's ranks on this node.
#[derive(Debug, Default)]
pub struct LocalMember {
    pub cpus: Option<CpuSet>,
    /// The rank's place among all that the job has started on this node.
    pub node_rank: u32,
    pub phase: Phase,
    /// That of the rank's own program, if its file tells.
    pub family: Option<Family>,
    /// The client that is the rank, from its greeting until it finalizes or goes.
    pub client: Option<(ConnectionId, Family)>,
    pub has_ended: bool,
    pub is_spared_locations: bool,
    /// It has entered the barrier of a group that is less than its world.
    pub has_own_group: bool,
    pub has_fenced: bool,
    /// Its latest fence is its program's first, and follows a commit. That is how an MPI library finds its peers.
    pub is_starting_up: bool,
    /// For readers on this node, and for readers elsewhere.
    pub committed: Option<[Committed; 2]>,
    /// Packed pairs that belong to each of its commits.
    pub shared_with_groups: Vec<u8>,
}

/// What clients are told about one of a world's programs.
#[derive(Debug, Default)]
pub struct AppFacts {
    /// Its words, which Open MPI shows in `MPI_INFO_ENV`.
    pub command: String,
    pub file: String,
    pub folder: String,
    pub process_set: Option<String>,
}

impl AppFacts {
    fn new(program: &Program, config: &ServerConfig) -> Self {
        let words = program.argv_for(&Identity::default());
        let folder = &config.working_folder;
        let folder = program.chdir.as_ref().map_or_else(|| folder.clone(), |chdir| folder.join(chdir));
        Self {
            command: words.join(" ".as_ref()).to_string_lossy().into(),
            file: words.first().map(|word| word.to_string_lossy().into()).unwrap_or_default(),
            folder: folder.to_string_lossy().into(),
            process_set: program.process_set.clone(),
        }
    }
}

/// A world's layout and store, and its ranks on this node.
#[derive(Debug, Default)]
pub struct LocalWorld {
    pub id: WorldId,
    pub name: String,
    pub map: RankMap,
    pub parent: Option<Proc>,
    /// A guest has none.
    pub apps: Vec<AppFacts>,
    /// The number of ranks in the job's earlier worlds.
    pub ranks_before: u32,
    /// For a world of another launch, the hosts that the nodes of its map stand for.
    guest_hosts: Option<Vec<String>>,
    /// This node, as the world's map calls it.
    pub here: Option<NodeId>,
    pub topology: Topology,
    pub shared_topology: Option<Rc<dyn SharedTopology>>,
    /// The world's ranks on this node.
    pub members: BTreeMap<Rank, LocalMember>,
    pub store: HashMap<String, String>,
    /// What the other nodes have yet to hear.
    pub new_puts: Vec<(String, String)>,
    pub node_attributes: HashMap<String, String>,
}

impl LocalWorld {
    pub fn new(world: &World, config: &ServerConfig, ranks_before: u32) -> Self {
        let (name, here) = match &world.guest {
            None => (world_name(&config.job, world.id), Some(config.node)),
            Some(guest) => {
                let here = guest.hosts.iter().position(|host| host == config.host(config.node));
                (world_name(&guest.job, guest.id), here.map(|node| NodeId(node as u32)))
            }
        };
        Self {
            id: world.id,
            name,
            map: world.map.clone(),
            parent: world.parent,
            apps: world.programs.iter().map(|program| AppFacts::new(program, config)).collect(),
            ranks_before,
            guest_hosts: world.guest.as_ref().map(|guest| guest.hosts.clone()),
            here,
            store: world.stored.iter().cloned().collect(),
            ..Self::default()
        }
    }

    pub fn is_guest(&self) -> bool {
        self.guest_hosts.is_some()
    }

    pub fn host<'a>(&'a self, node: NodeId, config: &'a ServerConfig) -> &'a str {
        self.guest_hosts.as_ref().unwrap_or(&config.hosts).get(node.index()).map_or("", String::as_str)
    }

    pub fn app_of(&self, rank: Rank) -> Option<&AppFacts> {
        self.apps.get(self.map.app_of(rank).index())
    }

    pub fn has_process_sets(&self) -> bool {
        self.apps.iter().any(|app| app.process_set.is_some())
    }

    pub fn add_ranks(&mut self, node: NodeId, share: &WorldShare, first_node_rank: u32) {
        let members = share.rank_bindings.iter().zip(first_node_rank..);
        let members = members.map(|(rank_binding, node_rank)| LocalMember {
            cpus: rank_binding.cpus.clone(),
            node_rank,
            ..LocalMember::default()
        });
        self.members = self.map.ranks_on(node).zip(members).collect();
        self.topology = share.topology.clone();
    }

    pub fn everyone(&self) -> Procs {
        Procs::of(self.id, (0..self.map.size()).into())
    }

    pub fn nodes(&self) -> RangeSet {
        let mut nodes = RangeSet::default();
        for block in self.map.blocks().iter() {
            nodes.insert_range(block.first_node..block.first_node + block.nodes);
        }
        nodes
    }

    /// `PMI_process_mapping`, in which the world's own nodes count from 0. It is spelled out for all ranks where
    /// `limit` allows, because Intel MPI misreads the short form, which other clients repeat. Without a mapping,
    /// the ranks exchange their hosts' names.
    pub fn process_mapping(&self, limit: usize, may_shorten: bool) -> Option<String> {
        let nodes = self.nodes();
        let number = |node: u32| nodes.intersection(&(0..node).into()).len();
        let blocks: Vec<_> =
            self.map.blocks().iter().map(|block| (number(block.first_node), block.nodes, block.each)).collect();
        let spell = |blocks: &[(u32, u32, u32)]| {
            let mut text = String::from("(vector");
            for (first, nodes, each) in blocks.iter() {
                let _ = write!(text, ",({first},{nodes},{each})");
            }
            Some(text + ")").filter(|text| text.len() < limit)
        };
        spell(&blocks).or_else(|| {
            // MPICH repeats from the first block on node 0.
            blocks.first().filter(|&&(first, ..)| may_shorten && first == 0)?;
            let repeats = |&period: &usize| {
                let last = blocks[blocks.len() - 1];
                let earlier = blocks[(blocks.len() - 1) % period];
                let last_fits = last.0 == earlier.0 && last.1 <= earlier.1 && last.2 == earlier.2;
                last_fits && blocks[period..blocks.len() - 1].iter().zip(&blocks).all(|(later, first)| later == first)
            };
            spell(&blocks[..(1..blocks.len().min(limit / 8)).find(repeats)?])
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use muster_model::AppId;

    fn mapping(nodes: impl IntoIterator<Item = u32>, limit: usize) -> Option<String> {
        let map = nodes.into_iter().map(|node| (NodeId(node), AppId(0))).collect();
        LocalWorld { map, ..LocalWorld::default() }.process_mapping(limit, true)
    }

    #[test]
    fn the_mapping_is_spelled_out_while_it_fits() {
        assert_eq!(mapping([0, 1, 0, 1], 99).unwrap(), "(vector,(0,2,1),(0,2,1))");
        assert_eq!(mapping((0..101).map(|rank| rank % 2), 99).unwrap(), "(vector,(0,2,1))");
        assert_eq!(mapping((0..200).map(|rank| rank * rank / 50 % 7), 40), None);
        assert_eq!(mapping((1..101).map(|rank| rank % 2), 99), None);
    }

    #[test]
    fn a_spawned_world_counts_its_own_nodes() {
        assert_eq!(mapping([2, 2, 5], 99).unwrap(), "(vector,(0,1,2),(1,1,1))");
    }
}
