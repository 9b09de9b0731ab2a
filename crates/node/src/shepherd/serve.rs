//! A shepherd's loop for one job: orders in, reports out.

use super::clients::{self, Clients};
use super::prepare::{Entrant, Part};
use super::ranks::{Ranks, Running};
use super::start::{self, Additions, Started};
use super::token::Token;
use super::tracer::Tracing;
use super::{Base, environment, input::Inputs, inspect, memory::Guard, output::Outputs};
use crate::sys::signals;
use crate::{litter, tuning};
use muster_message::{Order, Phase, Proc, RangeSet, Refusal, Report, Setup, Share, World, WorldId};
use muster_model::{EnvChange, Input, Offer, Protocol, Rank, hostlist, printable, signal, status};
use muster_wireup::{Effect, Server, Site};
use rustix::process::Signal;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fmt, fs};

/// Between batches of this many starts, the shepherd looks at its orders and at the ranks that run.
const START_BATCH: usize = 16;
/// With nobody left to wait for, a long grace would only leave processes about.
const ORPHANED_GRACE: Duration = Duration::from_secs(2);

/// A world whose ranks have not all started.
struct Prepared {
    share: Share,
    entrants: VecDeque<Entrant>,
    port: u16,
    /// Keeps other jobs off the rendezvous port until rank 0 binds it.
    rendezvous: Option<(TcpListener, u16)>,
    /// Known once the world may start.
    additions: Option<Additions>,
}

pub struct Service<'a> {
    base: &'a mut Base,
    setup: Setup,
    host: String,
    server: Server,
    worlds: BTreeMap<WorldId, World>,
    prepared: BTreeMap<WorldId, Prepared>,
    held_ports: Vec<TcpListener>,
    started: u32,
    ranks: Ranks,
    clients: Clients,
    outputs: Outputs,
    inputs: Inputs,
    tracing: Tracing,
    memory: Guard,
    litter: BTreeSet<PathBuf>,
    is_suspended: bool,
    is_finishing: bool,
}

fn private_folder(setup: &Setup) -> String {
    let mut offered = Protocol::ALL.into_iter().rev().filter(|&protocol| setup.settings.mpi.includes(protocol));
    let configured = offered.find_map(|protocol| setup.settings.options(protocol).tmpdir.as_deref());
    let usual = setup.environment.get(std::ffi::OsStr::new("TMPDIR")).and_then(|folder| folder.to_str());
    let parent = configured.or(usual.filter(|folder| folder.starts_with('/'))).unwrap_or("/tmp");
    format!("{}/{}{}.{}", parent.trim_end_matches('/'), litter::FOLDER_PREFIX, setup.name, setup.node)
}

impl<'a> Service<'a> {
    pub fn new(base: &'a mut Base, mut setup: Setup) -> Self {
        environment::localize(&mut setup);
        let site = Site {
            job: setup.name.clone(),
            node: setup.node,
            hosts: hostlist::expand(&setup.hosts).unwrap_or_default(),
            universe: setup.universe,
            offer: setup.settings.mpi,
            folder: private_folder(&setup),
            crowded: false,
            trace: setup.trace,
        };
        let mut inputs = Inputs::default();
        inputs.is_shared = setup.stdio.input == Input::All;
        Self {
            base,
            host: site.host(site.node).into(),
            server: Server::new(site),
            setup,
            worlds: BTreeMap::new(),
            prepared: BTreeMap::new(),
            held_ports: Vec::new(),
            started: 0,
            ranks: Ranks::default(),
            clients: Clients::default(),
            outputs: Outputs::default(),
            inputs,
            tracing: Tracing::default(),
            memory: Guard::default(),
            litter: BTreeSet::new(),
            is_suspended: false,
            is_finishing: false,
        }
    }

    pub fn run(mut self) {
        self.grant(self.setup.credit.into());
        self.take_orders(Instant::now());
        while !self.advance(Instant::now()) {
            self.flush();
            let timers = [
                self.ranks.deadline(),
                self.outputs.deadline(),
                self.server.deadline(),
                self.tracing.deadline(),
                self.memory.deadline(),
            ];
            let deadline = timers.into_iter().chain([self.next_to_start().map(|_| Instant::now())]).flatten().min();
            for token in Token::sort(self.base.poller.wait(deadline)) {
                self.handle(token, Instant::now());
            }
        }
        self.litter.iter().for_each(|path| litter::remove(path));
        self.report(Report::Done);
        self.flush();
        while let Some(link) = self.base.link.as_mut().filter(|link| link.backlog() > 0) {
            self.base.poller.wait(None);
            self.base.signals.take();
            // Only credit can still come, and the parent's end must not go unnoticed.
            if link.fill().is_err() {
                break;
            }
            link.flush(&self.base.poller);
        }
    }

    /// Output that was read before the report goes first.
    fn report(&mut self, report: Report) {
        self.outputs.reports.push(report);
    }

    fn flush(&mut self) {
        let reports = self.outputs.reports.drain(..);
        if let Some(link) = &mut self.base.link {
            reports.for_each(|report| link.send(&report));
            link.flush(&self.base.poller);
        }
    }

    fn check<T>(&mut self, what: &str, result: Result<T, impl fmt::Display>) -> Option<T> {
        result.map_err(|error| self.report(Report::Failed(format!("{what}: {error}")))).ok()
    }

    fn grant(&mut self, credit: i64) {
        let granted = self.outputs.grant(credit, &self.base.poller);
        self.check("cannot watch the ranks' output", granted);
    }

    /// Does what has become due. True once nothing of the job is left.
    fn advance(&mut self, now: Instant) -> bool {
        if self.next_to_start().is_some() {
            self.memory.enter();
            self.start_batch();
            self.memory.leave();
        }
        if let Some(problem) = self.memory.tick(now) {
            self.report(Report::OutOfMemory(problem));
            self.obey(Order::Stop { signal: signal::KILL, grace: Duration::ZERO }, now);
        }
        self.server.tick(now);
        self.apply_effects();
        self.outputs.tick(&self.base.poller, now);
        let traced = self.tracing.advance(&self.setup.environment, &mut self.base.spawner, &self.base.poller, now);
        self.outputs.reports.extend(traced.map(Report::Inspected));
        let ticked = self.ranks.tick(now);
        self.check("cannot clear up", ticked);
        if !self.prepared.contains_key(&WorldId(0)) {
            self.outputs.reports.extend(self.inputs.pump(&self.base.poller));
        }
        // The only node of a job knows by itself that nothing more will come.
        let is_alone_and_done = self.server.site().hosts.len() == 1 && self.started > 0 && self.prepared.is_empty();
        if !(self.is_finishing || is_alone_and_done) || self.ranks.running().len() > 0 {
            return false;
        } else if self.ranks.collect_orphans() {
            self.ranks.stop_leftovers(self.setup.settings.grace, now);
            return false;
        }
        self.outputs.drain(&self.base.poller, now)
    }

    fn handle(&mut self, token: Token, now: Instant) {
        let poller = &self.base.poller;
        match token {
            Token::Listener(world) => {
                let accepted = self.clients.accept(WorldId(world), &mut self.server, poller);
                let notice = self.check("cannot accept a wire-up connection", accepted).flatten();
                self.outputs.reports.extend(notice.map(Report::Notice));
            }
            Token::Client(index) => {
                self.clients.serve(index, &mut self.server, poller, now);
                self.apply_effects();
            }
            Token::Output(index) => _ = self.outputs.read(index, poller, now),
            Token::Input(index) => self.inputs.unblock(index, poller),
            Token::Rank(index) => {
                let Some(mut ending) = self.ranks.collect(index, now) else { return };
                self.inputs.remove(index, poller);
                ending.phase = self.server.rank_ended(ending.proc);
                if ending.phase == Phase::Connected {
                    self.expect_mpich_litter(ending.proc.world);
                }
                self.outputs.reports.extend(self.memory.explain_death().map(Report::OutOfMemory));
                self.report(Report::Ended(ending));
            }
            Token::Tracer => {}
            Token::Signals => {
                while let Some(caught) = self.base.signals.take() {
                    if caught.signal == signals::SIGTERM && !self.ranks.is_stopping() {
                        self.report(Report::Failed("muster's shepherd got SIGTERM".into()));
                    }
                }
                self.ranks.collect_orphans();
            }
            Token::Link => match self.base.link.as_mut().map(crate::Link::fill) {
                Some(Ok(_)) => self.take_orders(now),
                Some(Err(_)) => self.lose_link(now),
                None => {}
            },
        }
    }

    fn take_orders(&mut self, now: Instant) {
        while let Some(link) = &mut self.base.link {
            match link.receive() {
                Ok(Some(order)) => self.obey(order, now),
                Ok(None) => break,
                Err(_) => self.lose_link(now),
            }
        }
    }

    fn lose_link(&mut self, now: Instant) {
        self.base.link.take().into_iter().for_each(|link| link.close(&self.base.poller));
        // Ranks that write while they shut down must not block.
        self.grant(i64::MAX);
        self.obey(Order::Stop { signal: signals::SIGTERM, grace: self.setup.settings.grace.min(ORPHANED_GRACE) }, now);
        self.obey(Order::Finish, now);
    }

    fn obey(&mut self, order: Order, now: Instant) {
        let named = |number| Signal::from_named_raw(number).unwrap_or(Signal::TERM);
        match order {
            Order::Setup(_) => self.report(Report::Failed("a shepherd was given a second job".into())),
            Order::World(world) => {
                self.server.add_world(&world);
                self.worlds.insert(world.id, *world);
            }
            Order::Prepare(share) => {
                let world = share.world;
                match self.prepare(*share) {
                    Ok(port) => self.report(Report::Prepared { world, port }),
                    Err(refusal) => self.refuse(world, refusal),
                }
            }
            Order::Start { world, port } => self.allow_start(world, port),
            Order::Abandon(world) => {
                self.prepared.remove(&world);
                self.clients.stop_listening(world);
            }
            Order::Signal(number) => self.ranks.signal_ranks(named(number)),
            Order::Suspend | Order::Resume => {
                self.is_suspended = order == Order::Suspend;
                self.ranks.signal_all(&[if self.is_suspended { Signal::STOP } else { Signal::CONT }]);
            }
            Order::Stop { signal, grace } => {
                self.prepared.clear();
                self.ranks.stop(named(signal), grace, now);
            }
            Order::Finish => self.is_finishing = true,
            Order::Input(bytes) => self.inputs.receive(&bytes),
            Order::Window(window) => self.inputs.resize(window),
            Order::Credit(credit) => self.grant(credit.into()),
            Order::LimitMemory(bytes) => {
                let name = (self.started == 0).then(|| format!("{}.{}", self.setup.name, self.setup.node));
                self.memory.limit(bytes, name.as_deref(), now);
            }
            Order::Wire(order) => self.server.obey(order),
            Order::Measure => self.report(Report::Measured(inspect::view(self.ranks.running(), &self.server, false))),
            Order::Inspect { stacks } => {
                let view = inspect::view(self.ranks.running(), &self.server, stacks);
                if stacks { self.tracing.begin(view) } else { self.report(Report::Inspected(view)) }
            }
        }
    }

    fn refuse(&mut self, world: WorldId, mut refusal: Refusal) {
        if self.setup.home != Some(self.setup.node) {
            refusal.message = format!("on {}: {}", printable(&self.host), refusal.message);
        }
        self.prepared.remove(&world);
        self.report(Report::Refused { world, refusal });
    }

    /// Gives the rendezvous port, if this node has to choose it.
    fn prepare(&mut self, share: Share) -> Result<Option<u16>, Refusal> {
        let part = Part { setup: &self.setup, host: &self.host, world: &self.worlds[&share.world], share: &share };
        let mut entrants = part.check()?;
        part.check_open_files(self.ranks.running().len())?;
        if self.setup.is_rehearsal {
            return Ok(None);
        }
        let no_port = |error| Refusal {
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
        rendezvous.iter().for_each(|(socket, _)| _ = rustix::net::sockopt::set_socket_reuseaddr(socket, true));
        part.deliver_files(&entrants)?;
        part.open_files(&mut entrants)?;
        if self.setup.home != Some(self.setup.node) && entrants.iter().any(|entrant| entrant.folder.is_none()) {
            let (host, folder) = (printable(&self.host), printable(&self.setup.folder));
            self.report(Report::Notice(format!(
                "warning: {host} has no folder '{folder}', so its ranks start in the login folder"
            )));
        }
        let crowded = self.ranks.running().len() + entrants.len() > share.topology.cpus().len() as usize;
        self.server.seat(&share, crowded);
        let chosen = rendezvous.as_ref().map(|&(_, port)| port);
        self.prepared
            .insert(share.world, Prepared { share, entrants: entrants.into(), port, rendezvous, additions: None });
        Ok(chosen)
    }

    fn allow_start(&mut self, id: WorldId, rendezvous_port: Option<u16>) {
        let Some(prepared) = self.prepared.get_mut(&id) else { return };
        let (site, world) = (self.server.site(), &self.worlds[&id]);
        let part = Part { setup: &self.setup, host: &self.host, world, share: &prepared.share };
        let (socket, own_port) = prepared.rendezvous.take().unzip();
        self.held_ports.extend(socket);
        let mut further =
            rendezvous_port.or(own_port).map(|port| environment::torch(site, world, port)).unwrap_or_default();
        let mut programs: Vec<_> = prepared.entrants.iter().map(|entrant| &*entrant.executable).collect();
        programs.dedup_by(|one, other| std::ptr::eq(*one, *other));
        let for_containers = crate::container::variables(&programs).filter(|_| self.setup.settings.tune);
        further.extend(for_containers.map(|(name, value)| EnvChange::default(name, value)));
        if self.setup.settings.tune && site.hosts.len() == 1 {
            let first = &prepared.entrants[0];
            let env = part.overlay(&self.setup.environment, &part.identity(first.rank, first.local_rank));
            let env = env.iter().map(|(name, value)| (name.clone(), value.clone())).collect();
            let chosen = tuning::choose(&prepared.share.topology, &env, &programs);
            further.extend(chosen.into_iter().map(|(name, value)| EnvChange::default(name, value)));
        }
        prepared.additions = Some(Additions::new(site, part, prepared.port, &further));
    }

    fn next_to_start(&self) -> Option<WorldId> {
        let allowed = self.prepared.iter().find(|(_, prepared)| prepared.additions.is_some());
        allowed.map(|(&id, _)| id).filter(|_| !self.is_suspended)
    }

    fn start_batch(&mut self) {
        for _ in 0..START_BATCH {
            let Some(id) = self.next_to_start() else { break };
            let prepared = self.prepared.get_mut(&id).expect("it was just found");
            let entrant = prepared.entrants.pop_front().expect("a world goes with its last entrant");
            let (proc, links_mpi) = (Proc { world: id, rank: entrant.rank }, entrant.executable.links_mpi());
            let part = Part { setup: &self.setup, host: &self.host, world: &self.worlds[&id], share: &prepared.share };
            let additions = prepared.additions.as_ref().expect("the world may start");
            let started = start::start(part, entrant, additions, &mut self.base.spawner, &mut self.base.input);
            if prepared.entrants.is_empty() {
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
        Started { pid, pidfd, ends, trace }: Started,
    ) -> std::io::Result<()> {
        let (index, poller) = (self.started, &self.base.poller);
        self.started += 1;
        self.outputs.reports.extend(trace.map(Report::Notice));
        self.ranks.add(index, Running { proc, pid, pidfd, started: Instant::now(), links_mpi }, poller)?;
        ends.sources.into_iter().try_for_each(|source| self.outputs.add(source, poller))?;
        ends.input.map_or(Ok(()), |(fd, is_terminal)| self.inputs.add(index, fd, is_terminal))?;
        ends.pmi.map_or(Ok(()), |socket| self.clients.add(socket, (proc.world, Some(proc)), &mut self.server, poller))
    }

    fn apply_effects(&mut self) {
        for effect in self.server.effects() {
            match effect {
                Effect::Send(id, bytes) => self.clients.send(id, &bytes, &self.base.poller),
                Effect::Close(id) => self.clients.close(id),
                Effect::Report(report) => self.report(Report::Wire(report)),
                Effect::Notice(line) => self.report(Report::Notice(line)),
                Effect::Print(proc, stream, bytes) => self.outputs.print(proc, stream, &bytes),
                Effect::RemoveAtEnd(path) => self.remove_at_end(path),
                Effect::MakeFolder => self.make_folder(),
            }
        }
    }

    fn make_folder(&mut self) {
        let folder = PathBuf::from(&self.server.site().folder);
        if !self.litter.contains(&folder) {
            let made = fs::DirBuilder::new().mode(0o700).create(&folder);
            let parent = printable(folder.parent().unwrap_or(Path::new("/")));
            if self
                .check(&format!("cannot make the job's folder in '{parent}' (TMPDIR chooses another place)"), made)
                .is_some()
            {
                self.remove_at_end(folder);
            }
        }
    }

    fn remove_at_end(&mut self, path: PathBuf) {
        if self.litter.insert(path.clone()) {
            self.report(Report::Litter(path.into()));
        }
    }

    fn expect_mpich_litter(&mut self, id: WorldId) {
        let blocks = self.worlds[&id].map.blocks().iter();
        let mut earlier = RangeSet::default();
        blocks.for_each(|block| {
            earlier.insert_range(block.first_node..(block.first_node + block.nodes).min(self.setup.node.0))
        });
        let name = muster_wireup::world_name(&self.setup.name, id);
        self.litter.extend(litter::mpich_segments(&name, earlier.len()));
    }
}
