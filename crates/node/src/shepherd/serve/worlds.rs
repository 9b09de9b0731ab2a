//! Brings a world's ranks on this node from their share of the plan to running.

use super::Service;
use crate::shepherd::prepare::{PreparedRank, WorldPart};
use crate::shepherd::ranks::Running;
use crate::shepherd::start::{self, Additions, StartedRank};
use crate::shepherd::{clients, environment, input};
use crate::tuning::{Spread, crowding};
use muster_message::{Proc, RangeSet, Report, StartRefusal, StartedRanks, WorldId, WorldShare};
use muster_model::Stream;
use muster_model::{EnvChange, Offer, Rank, printable, status};
use std::collections::VecDeque;
use std::net::{Ipv4Addr, TcpListener};
use std::time::Instant;

/// Between batches of this many starts, the shepherd looks at its orders and at the ranks that run.
const START_BATCH: usize = 16;

/// A world whose ranks have not all started.
pub(super) struct PreparedWorld {
    share: WorldShare,
    prepared_ranks: VecDeque<PreparedRank>,
    port: u16,
    /// Keeps other jobs off the rendezvous port until rank 0 binds it.
    rendezvous: Option<(TcpListener, u16)>,
    /// Known once the world may start.
    additions: Option<Additions>,
    started: Vec<StartedRanks>,
}

impl Service<'_> {
    pub(super) fn refuse(&mut self, world: WorldId, mut refusal: StartRefusal) {
        if self.setup.home != Some(self.setup.node) {
            refusal.message = format!("on {}: {}", printable(&self.host), refusal.message);
        }
        self.prepared.remove(&world);
        self.report(Report::Refused { world, refusal });
    }

    /// Gives the rendezvous port, if this node has to choose it.
    pub(super) fn prepare(&mut self, share: WorldShare) -> Result<Option<u16>, StartRefusal> {
        if share.world == WorldId(0) {
            self.base.keep_to(&share.rank_bindings);
        }
        let part = WorldPart { setup: &self.setup, host: &self.host, world: &self.worlds[&share.world], share: &share };
        let mut prepared_ranks = part.check()?;
        start::check_protocol(part, &prepared_ranks)?;
        part.check_open_files(self.ranks.running().len())?;
        if share.world == WorldId(0) && self.setup.settings.tune {
            let blocks = part.world.map.blocks().iter();
            let mut nodes = RangeSet::default();
            blocks.for_each(|block| nodes.insert_range(block.first_node..block.first_node + block.nodes));
            let spread = Spread::of(nodes.len() as usize, self.server.config().hosts.len());
            let chosen = start::quick_start(part, &prepared_ranks, spread, &mut self.base.tuner);
            if nodes.len() == 1 {
                self.quick_start = chosen;
            } else {
                self.outputs.reports.push(Report::QuickStart(chosen));
            }
        }
        if self.setup.is_probe {
            return Ok(None);
        }
        let no_port = |error| StartRefusal {
            status: status::INTERNAL,
            message: format!("cannot open a port on the loopback interface: {error}"),
        };
        let port = match self.setup.settings.mpi {
            Offer::None => 0,
            _ => self.clients.listen(share.world, &self.base.poller).map_err(no_port)?,
        };
        let chooses = self.setup.torch && part.world.map.node_of(Rank(0)) == self.setup.node;
        let rendezvous =
            chooses.then(|| clients::bind_free_port(Ipv4Addr::UNSPECIFIED)).transpose().map_err(no_port)?;
        // With this, a program may bind the port, as PyTorch does, while the kernel still gives it to no other.
        for (socket, _) in rendezvous.iter() {
            let _ = rustix::net::sockopt::set_socket_reuseaddr(socket, true);
        }
        part.deliver_files(&prepared_ranks)?;
        part.open_files(&mut prepared_ranks)?;
        if let Some(first) = prepared_ranks.first().filter(|_| self.started == 0) {
            let stream = if self.setup.stdio.merge { Stream::Stdout } else { Stream::Stderr };
            self.error_file.clone_from(&first.sinks[stream as usize]);
        }
        let crowded = self.is_crowded(&share, &prepared_ranks);
        self.server.add_ranks(&share, crowded);
        let chosen = rendezvous.as_ref().map(|&(_, port)| port);
        self.prepared.insert(
            share.world,
            PreparedWorld {
                share,
                prepared_ranks: prepared_ranks.into(),
                port,
                rendezvous,
                additions: None,
                started: Vec::new(),
            },
        );
        Ok(chosen)
    }

    fn is_crowded(&self, share: &WorldShare, prepared_ranks: &[PreparedRank]) -> bool {
        let waiting: usize = self.prepared.values().map(|prepared| prepared.prepared_ranks.len()).sum();
        let others = self.ranks.running().len() + waiting;
        let bindings = share.rank_bindings.iter().map(|rank_binding| rank_binding.cpus.as_ref());
        // Reading the quota takes a tenth of a millisecond.
        let may_wait = || prepared_ranks.iter().any(|prepared_rank| prepared_rank.executable.may_lead_to_mpi());
        crowding::exceeds_cpus(&share.topology, bindings, others)
            || (may_wait() && crowding::exceeds_quota(others + prepared_ranks.len()))
    }

    pub(super) fn allow_start(&mut self, id: WorldId, rendezvous_port: Option<u16>) {
        let Some(prepared) = self.prepared.get_mut(&id) else { return };
        let config = self.server.config();
        let world = &self.worlds[&id];
        let part = WorldPart { setup: &self.setup, host: &self.host, world, share: &prepared.share };
        let (socket, own_port) = prepared.rendezvous.take().unzip();
        self.held_ports.extend(socket);
        let mut further =
            rendezvous_port.or(own_port).map(|port| environment::torch(config, world, port)).unwrap_or_default();
        if self.base.is_roots_child && config.hosts.len() > 1 && !crate::machine::is_own(&self.host) {
            // This machine stands for several hosts, whose shared memory Open MPI 4 would give the same names.
            further.push(EnvChange::default("OMPI_MCA_btl_vader_backing_directory", &config.folder));
        }
        let mut additions =
            Additions::new(config, part, prepared.prepared_ranks.iter(), prepared.port, &further, &self.quick_start);
        for prepared_rank in &prepared.prepared_ranks {
            let (proc, program) = (Proc { world: id, rank: prepared_rank.rank }, additions.of(part, prepared_rank));
            if let Some(family) = program.family {
                self.server.set_family(proc, family);
            }
            if !program.locates_ranks {
                self.server.spare_locations(proc);
            }
        }
        if !additions.has_own_topology() {
            self.server.share_topology(id, self.topology.clone());
        }
        if additions.needs_yield_object() {
            additions.yield_object = self.yield_object();
        }
        if self.setup.traces_crashes && self.started == 0 && self.crash_watch.is_none() {
            self.watch_for_crashes();
        }
        self.prepared.entry(id).and_modify(|prepared| prepared.additions = Some(additions));
    }

    pub(super) fn next_to_start(&self) -> Option<WorldId> {
        let allowed = self.prepared.iter().find(|(_, prepared)| prepared.additions.is_some());
        allowed.map(|(&id, _)| id).filter(|_| !self.is_suspended)
    }

    pub(super) fn start_batch(&mut self) {
        for _ in 0..START_BATCH {
            let Some(id) = self.next_to_start() else { break };
            let prepared = self.prepared.get_mut(&id).expect("it was just found");
            let prepared_rank = prepared.prepared_ranks.pop_front().expect("a world goes with its last prepared rank");
            let proc = Proc { world: id, rank: prepared_rank.rank };
            let links_mpi = prepared_rank.executable.links_mpi();
            let program = prepared_rank.executable.path.as_os_str();
            if prepared.started.last().is_none_or(|group| group.program != program) {
                prepared.started.push(StartedRanks { program: program.into(), pids: Vec::new() });
            }
            let part =
                WorldPart { setup: &self.setup, host: &self.host, world: &self.worlds[&id], share: &prepared.share };
            let additions = prepared.additions.as_ref().expect("the world may start");
            let (spawner, input) = (&mut self.base.spawner, &mut self.base.input);
            let started = start::start(part, prepared_rank, additions, self.crash_watch.as_ref(), spawner, input);
            if let (Ok(started), Some(group)) = (&started, prepared.started.last_mut()) {
                group.pids.push(started.pid.as_raw_pid() as u32);
            }
            if prepared.prepared_ranks.is_empty() {
                let groups = std::mem::take(&mut prepared.started);
                self.outputs.reports.extend(started.is_ok().then_some(Report::Started { world: id, groups }));
                self.prepared.remove(&id);
            }
            match started {
                Ok(started) => {
                    let watched = self.watch(proc, links_mpi, started);
                    self.check("cannot watch a rank", watched);
                }
                Err(refusal) => self.refuse(id, refusal),
            }
        }
        let released = self.base.spawner.release();
        self.check("cannot close a rank's descriptors", released);
    }

    fn watch(
        &mut self,
        proc: Proc,
        links_mpi: bool,
        StartedRank { pid, pidfd, ends, trace }: StartedRank,
    ) -> std::io::Result<()> {
        let index = self.started;
        let poller = &self.base.poller;
        self.started += 1;
        self.outputs.reports.extend(trace.map(Report::Notice));
        self.ranks.add(index, Running { proc, pid, pidfd, started: Instant::now(), links_mpi }, poller)?;
        ends.sources.into_iter().try_for_each(|source| self.outputs.add(source, poller))?;
        if let Some(terminal) = ends.terminal {
            let size = self.pane_sizes.get(&proc.rank);
            size.into_iter().for_each(|&size| input::resize(&terminal, size));
            self.terminals.insert(proc.rank, terminal);
        }
        ends.input.map_or(Ok(()), |(fd, is_terminal)| self.inputs.add(index, fd, is_terminal))?;
        ends.pmi.map_or(Ok(()), |socket| self.clients.add(socket, (proc.world, Some(proc)), &mut self.server, poller))
    }
}
