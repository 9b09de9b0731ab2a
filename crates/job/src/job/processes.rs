//! Which process each rank is, for debuggers and for PMIx's queries.

use super::Job;
use muster_message::{Proc, RankProcess, WorldId};
use muster_model::Rank;
use std::ffi::OsStr;

/// A rank that has started.
#[derive(Clone, Copy, Debug)]
pub struct RankEntry<'a> {
    pub rank: Rank,
    pub host: &'a str,
    pub program: &'a OsStr,
    pub pid: u32,
}

impl Job {
    pub fn have_first_ranks_started(&self) -> bool {
        self.worlds[0].started.len() == self.worlds[0].nodes.len() as usize
    }

    /// Node by node.
    pub fn started_ranks(&self, world: WorldId) -> impl Iterator<Item = RankEntry<'_>> {
        let state = &self.worlds[world.index()];
        state.started.iter().flat_map(move |(node, groups)| {
            let host = &self.places[node.index()].host;
            let processes = groups.iter().flat_map(|group| group.pids.iter().map(|&pid| (&*group.program, pid)));
            let ranks = state.world.map.ranks_on(*node).zip(processes);
            ranks.map(move |(rank, (program, pid))| RankEntry { rank, host, program, pid })
        })
    }

    /// By rank.
    pub(super) fn processes(&self, world: WorldId) -> Vec<RankProcess> {
        let process = |rank| RankProcess { pid: 0, has_ended: self.ended.contains(Proc::new(world.0, rank)) };
        let mut processes: Vec<_> = (0..self.world(world).map.size()).map(process).collect();
        for entry in self.started_ranks(world) {
            processes[entry.rank.index()].pid = entry.pid;
        }
        processes
    }
}
