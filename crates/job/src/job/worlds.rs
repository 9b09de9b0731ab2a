//! How a job's worlds come about: the first one, and those that ranks spawn.

use super::{Action, Job};
use crate::fences::Hopeless;
use crate::names::NameClient;
use crate::spawn::cores::{self, SpawnBinding};
use crate::{StopCause, spawn};
use muster_message::{
    Exit, Family, Order, Proc, RangeSet, Spawn, StartRefusal, StartedRanks, WireAnswer, World, WorldId, WorldShare,
};
use muster_model::{CpuSet, Level, NodeId, RankBinding, printable, signal, status};
use std::{collections::HashMap, sync::Arc};

/// A world, and how far its preparation has come.
#[derive(Debug)]
pub(super) struct WorldState {
    pub world: World,
    pub nodes: RangeSet,
    pub unprepared: u32,
    port: Option<u16>,
    /// Who waits to hear that the world has been spawned.
    pub asker: Option<NameClient>,
    pub is_abandoned: bool,
    /// Each node's ranks, once they have all started.
    pub started: Vec<(NodeId, Vec<StartedRanks>)>,
    shares: HashMap<NodeId, Arc<WorldShare>>,
}

impl Job {
    pub(crate) fn open_nodes(&mut self, nodes: &RangeSet) {
        let new = nodes.difference(&self.open);
        if !new.is_empty() {
            self.open.insert_all(&new);
            let mut setup = Box::new(self.setup.clone());
            // Only the first world waits for a debugger.
            setup.awaits_debugger &= self.worlds.is_empty();
            self.send(&new, Order::Setup(setup));
            for index in 0..self.worlds.len() {
                self.send(&new, Order::World(Box::new(self.worlds[index].world.clone())));
            }
        }
    }

    /// `nodes` are those on which the world will have ranks.
    pub(super) fn announce_world(&mut self, world: World, nodes: RangeSet, asker: Option<NameClient>) {
        self.open_nodes(&nodes);
        self.broadcast(Order::World(Box::new(world.clone())));
        self.worlds.push(WorldState {
            world,
            unprepared: nodes.len(),
            nodes,
            port: None,
            asker,
            is_abandoned: false,
            started: Vec::new(),
            shares: HashMap::new(),
        });
    }

    /// Nodes that have the very same share get it in one order.
    pub(super) fn prepare_world(&mut self, id: WorldId, shares: impl IntoIterator<Item = (NodeId, Arc<WorldShare>)>) {
        let mut groups: Vec<(Arc<WorldShare>, RangeSet)> = Vec::new();
        let mut group_of = HashMap::new();
        for (node, share) in shares {
            self.running[node.index()] += share.rank_bindings.len() as u32;
            self.worlds[id.index()].shares.insert(node, share.clone());
            let group = *group_of.entry(Arc::as_ptr(&share)).or_insert(groups.len());
            if group == groups.len() {
                groups.push((share, RangeSet::default()));
            }
            groups[group].1.insert(node.0);
        }
        for (share, nodes) in groups {
            self.send(&nodes, Order::Prepare(Box::new(Arc::unwrap_or_clone(share))));
        }
        let state = &self.worlds[id.index()];
        self.running_in_all += u64::from(state.world.map.size());
        // A lone node has nobody to wait for, and passes over the order if it cannot prepare.
        if state.nodes.len() == 1 {
            self.send(&state.nodes.clone(), Order::Start { world: id, port: None });
        }
    }

    pub(super) fn prepared(&mut self, id: WorldId, port: Option<u16>) {
        let state = &mut self.worlds[id.index()];
        if state.is_abandoned {
            return;
        }
        state.unprepared -= 1;
        state.port = state.port.or(port);
        if state.unprepared == 0 && self.setup.is_probe {
            self.end(signal::TERM);
        } else if state.unprepared == 0 && !self.is_stopping {
            let nodes = state.nodes.clone();
            let port = state.port;
            self.names.answers.extend(state.asker.take().map(|asker| (asker, WireAnswer::Spawned(id))));
            if let Some(agreed) = self.quick_start.take() {
                self.broadcast(Order::QuickStart(agreed));
            }
            if nodes.len() > 1 {
                self.send(&nodes, Order::Start { world: id, port });
            }
        }
    }

    pub(super) fn refused(&mut self, id: WorldId, refusal: StartRefusal) {
        let state = &mut self.worlds[id.index()];
        let Some(asker) = state.asker.take() else {
            if !state.is_abandoned && !self.is_stopping {
                self.fail(StopCause::Refused(refusal));
            }
            return;
        };
        state.is_abandoned = true;
        for node in state.world.map.nodes() {
            self.running[node.index()] -= 1;
        }
        self.running_in_all -= u64::from(state.world.map.size());
        self.broadcast(Order::Abandon(id));
        self.deny_spawn(asker, &refusal.message);
        self.finish_if_idle();
    }

    pub(super) fn spawn(&mut self, asker: NameClient, parent: Proc, request: Spawn) {
        let id = WorldId(self.worlds.len() as u32);
        let home = &self.places[self.node_of(parent).index()];
        let cpus = self.running_on(self.node_of(parent)).find(|&(proc, _)| proc == parent).and_then(|(_, cpus)| cpus);
        let cores = cpus.map(|cpus| self.topologies[home.topology].touched_by(Level::Core, cpus).count() as u32);
        let parent = spawn::Parent { proc: parent, world: self.world(parent.world) };
        let planned = spawn::world(id, request, parent, &self.places, &self.running).and_then(|(world, bindings)| {
            let nodes: RangeSet = world.map.nodes().map(|node| node.0).collect();
            let share = |node| Ok((node, Arc::new(self.spawned_share(&world, node, &bindings, cores)?)));
            let shares = nodes.iter().map(NodeId).map(share).collect::<Result<Vec<_>, String>>()?;
            Ok((world, nodes, shares))
        });
        match planned {
            Ok((world, nodes, shares)) => {
                self.announce_world(world, nodes, Some(asker));
                self.prepare_world(id, shares);
            }
            Err(problem) => self.deny_spawn(asker, &problem),
        }
    }

    /// `bindings` holds what each of the world's programs asks for, and `parents_cores` what its parent is bound to.
    fn spawned_share(
        &self,
        world: &World,
        node: NodeId,
        bindings: &[SpawnBinding],
        parents_cores: Option<u32>,
    ) -> Result<WorldShare, String> {
        let place = &self.places[node.index()];
        let topology = &self.topologies[place.topology];
        let wanted: Vec<_> = world.map.ranks_on(node).map(|rank| bindings[world.map.app_of(rank).index()]).collect();
        let running = self.running_on(node).map(|(_, cpus)| cpus);
        let cpus = cores::bind(topology, place.rank_binding.cpus.as_ref(), running, &wanted, parents_cores)
            .map_err(|problem| format!("on {}, {problem}", printable(&place.host)))?;
        let rank_bindings = cpus.into_iter().map(|cpus| RankBinding { cpus, ..place.rank_binding.clone() }).collect();
        Ok(WorldShare { world: world.id, rank_bindings, env: place.env.clone(), topology: topology.clone() })
    }

    /// The ranks on the node that have not ended, each with the CPUs that it is bound to.
    pub(super) fn running_on(&self, node: NodeId) -> impl Iterator<Item = (Proc, Option<&CpuSet>)> {
        let worlds = self.worlds.iter().filter(|state| !state.is_abandoned);
        let shares = worlds.filter_map(move |state| Some((&state.world, state.shares.get(&node)?)));
        let ranks = shares.flat_map(move |(world, share)| {
            let bound = world.map.ranks_on(node).zip(&share.rank_bindings);
            bound.map(|(rank, binding)| (Proc { world: world.id, rank }, binding.cpus.as_ref()))
        });
        ranks.filter(|&(proc, _)| !self.ended.contains(proc))
    }

    /// Ends the job if some of its ranks wait for what can never come.
    pub(super) fn check_fences(&mut self) {
        self.check_families();
        while let Some(Hopeless { gone, waiting, needs_all }) =
            self.fences.hopeless(&self.ended, &self.gone).filter(|_| !self.is_stopping)
        {
            if self.go_on_without_finished(&gone, needs_all) {
                continue;
            }
            match self.verdict.endings.iter().find(|ending| gone.contains(ending.proc)).copied() {
                Some(ending) if ending.exit == Exit::Code(0) => {
                    let host = self.host_of(ending.proc).into();
                    self.verdict.causes.push(StopCause::Deserted { ending, host, waiting });
                }
                Some(ending) if self.verdict.causes.is_empty() => {
                    self.verdict.causes.push(StopCause::Rank { ending, host: self.host_of(ending.proc).into() });
                }
                Some(_) => {}
                None => self.verdict.causes.append(&mut self.verdict.survived),
            }
            self.end(signal::TERM);
        }
    }

    /// Ends the job if ranks of the two families wait for each other.
    fn check_families(&mut self) {
        if let Some((pmi, pmix)) = self.fences.mismatched().filter(|_| !self.is_stopping) {
            let message = format!(
                "{} on {pmi} and {} on {pmix} wait for each other, and cannot make one world; build the programs with \
                 one library, or if one of them is a rank's subprocess, start that with 'muster run -n 1'",
                Family::Mpich,
                Family::OpenMpi
            );
            self.fail(StopCause::Other { status: status::FAILURE, message });
        }
    }

    pub(super) fn deny_spawn(&mut self, asker: NameClient, problem: &str) {
        self.actions.push(Action::Say(format!("cannot spawn: {problem}")));
        self.names.answers.push((asker, WireAnswer::Failed));
    }
}
