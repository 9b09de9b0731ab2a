//! A shepherd's loop for one job: orders in, reports out.
//!
//! - One thread does everything, and waits only in the poller.
//! - A world is prepared before it is started, and preparing starts nothing.
//! - Reports leave in the order in which they arose, so output that has been read goes ahead of its rank's ending.
//! - `Done` is the last report. It is sent once no process of the job is left and all output has been passed on.

mod files;
mod signals;
mod wire;
mod worlds;

use super::crashes::CrashWatch;
use super::topology::NodeTopology;
use super::{Base, clients::Clients, environment, input::Inputs, inspect, memory::MemoryGuard, output::RankOutputs};
use super::{delivery::Delivery, ranks::Ranks, store::Store, teardown::Teardown, token::Token, tracer::Tracing};
use crate::cleanup;
use crate::descendants::Pipe;
use crate::preload::PlacedObject;
use crate::tuning::Assignments;
use muster_io::Heartbeat;
use muster_message::{Exit, Order, Origin, Phase, Report, Setup, Window, World, WorldId};
use muster_model::{Grace, Input, Rank, hostlist, signal};
use muster_wireup::{Server, ServerConfig};
use rustix::process::Signal;
use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};
use std::{fmt, net::TcpListener, os::fd::OwnedFd, path::PathBuf, rc::Rc};
use worlds::PreparedWorld;

/// Less output than this is not worth the pages of the ring.
const LARGE_CHUNK: usize = 16 << 10;

/// All that a shepherd holds for one job. Nothing in it outlasts the job.
pub struct Service<'a> {
    base: &'a mut Base,
    setup: Setup,
    host: String,
    server: Server,
    worlds: BTreeMap<WorldId, World>,
    prepared: BTreeMap<WorldId, PreparedWorld>,
    /// Where the first rank's stderr goes, if to a file.
    error_file: Option<std::rc::Rc<super::output::Sink>>,
    held_ports: Vec<TcpListener>,
    /// What the first world gets. Spawned worlds need the same to reach it.
    quick_start: Assignments,
    yield_object: Option<PlacedObject>,
    crash_watch: Option<CrashWatch>,
    /// Those of the ranks that run under a debugger, and the sizes of the panes that show them.
    terminals: BTreeMap<Rank, OwnedFd>,
    pane_sizes: BTreeMap<Rank, Window>,
    topology: Rc<NodeTopology>,
    started: u32,
    ranks: Ranks,
    delivery: Delivery,
    teardown: Teardown,
    clients: Clients,
    outputs: RankOutputs,
    inputs: Inputs,
    tracing: Tracing,
    memory: MemoryGuard,
    /// Once the parent has promised signs of life.
    heartbeat: Option<Heartbeat<()>>,
    /// While files may come in.
    store: Option<Store>,
    cleanup: BTreeSet<PathBuf>,
    is_suspended: bool,
    is_finishing: bool,
    /// The batch system has sent SIGTERM on this node.
    is_terminated: bool,
}

impl<'a> Service<'a> {
    pub fn new(base: &'a mut Base, mut setup: Setup) -> Self {
        environment::localize(&mut setup);
        let config = ServerConfig {
            job: setup.name.clone(),
            node: setup.node,
            hosts: hostlist::expand(&setup.hosts).unwrap_or_default(),
            universe: setup.universe,
            is_universe_unbounded: setup.is_universe_unbounded,
            is_universe_fixed: setup.is_universe_fixed,
            offer: setup.settings.mpi,
            folder: files::private_folder(&setup),
            crowded: false,
            has_intel_mpi: setup.environment.contains_key(std::ffi::OsStr::new("I_MPI_ROOT")),
            trace: setup.trace,
            working_folder: setup.folder.clone().into(),
            may_lose_ranks: setup.recovery.is_some(),
            awaits_debugger: setup.awaits_debugger,
        };
        let mut inputs = Inputs::default();
        inputs.is_shared = setup.stdio.input == Input::All;
        Self {
            base,
            host: config.host(config.node).into(),
            topology: Rc::new(NodeTopology::new(&config.folder)),
            server: Server::new(config),
            setup,
            worlds: BTreeMap::new(),
            prepared: BTreeMap::new(),
            error_file: None,
            held_ports: Vec::new(),
            quick_start: Assignments::new(),
            yield_object: None,
            crash_watch: None,
            terminals: BTreeMap::new(),
            pane_sizes: BTreeMap::new(),
            started: 0,
            ranks: Ranks::default(),
            delivery: Delivery::default(),
            teardown: Teardown::default(),
            clients: Clients::default(),
            outputs: RankOutputs::default(),
            inputs,
            tracing: Tracing::default(),
            memory: MemoryGuard::default(),
            heartbeat: None,
            store: None,
            cleanup: BTreeSet::new(),
            is_suspended: false,
            is_finishing: false,
            is_terminated: false,
        }
    }

    pub fn run(mut self) {
        self.grant(self.setup.credit.into());
        let adopted = self.base.adopt(&mut self.setup);
        self.check("cannot take over the caller's input", adopted);
        self.teardown.filters.add_input(self.base.input.as_ref().and_then(Pipe::behind));
        self.answer_offer();
        self.take_orders(Instant::now());
        while !self.advance(Instant::now()) {
            self.flush();
            let timers = [
                self.delivery.deadline(),
                self.teardown.deadline(),
                self.outputs.deadline(),
                self.server.deadline(),
                self.tracing.deadline(),
                self.memory.deadline(),
                self.heartbeat.as_ref().map(Heartbeat::deadline),
            ];
            let deadline = timers.into_iter().chain([self.next_to_start().map(|_| Instant::now())]).flatten().min();
            let ready: Vec<_> = Token::sort(self.base.poller.wait(deadline)).collect();
            if let Some(daemon) = &self.base.batch_daemon
                && ready.iter().any(|token| matches!(token, Token::Rank(_)))
            {
                daemon.await_signals();
            }
            for token in ready {
                self.handle(token, Instant::now());
            }
        }
        self.store = None;
        for path in &self.cleanup {
            cleanup::remove(path);
        }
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
            for report in reports {
                let is_shared = |bytes: &[u8]| {
                    bytes.len() >= LARGE_CHUNK && self.base.ring.as_ref().is_some_and(|ring| ring.put(bytes))
                };
                match report {
                    Report::Output(mut chunk) if is_shared(&chunk.bytes) => {
                        let length = std::mem::take(&mut chunk.bytes).len();
                        link.send(&Report::SharedOutput { chunk, length });
                    }
                    report => link.send(&report),
                }
            }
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
        if self.heartbeat.as_mut().and_then(|it| it.beat(now)).is_some_and(|beat| !beat.lost.is_empty()) {
            self.lose_link(now);
        }
        // A file that has stalled the preparation may have done so until the pool has given the job to another node.
        if self.heartbeat.is_some() && self.next_to_start().is_some() {
            self.handle(Token::Link, now);
        }
        if self.next_to_start().is_some() {
            self.memory.enter();
            self.start_batch();
            self.memory.leave();
            for pipe in self.inputs.take_new_pipes() {
                self.teardown.filters.add_input(Some(pipe));
            }
        }
        if let Some(problem) = self.memory.tick(now) {
            self.report(Report::OutOfMemory(problem));
            self.stop(signal::KILL, Origin::Failure, Grace::fixed(Duration::ZERO), now);
        }
        self.server.tick(now);
        self.apply_effects();
        self.outputs.tick(&self.base.poller, now);
        let traced = self.tracing.advance(&self.setup.environment, &mut self.base.spawner, &self.base.poller, now);
        self.outputs.reports.extend(traced.map(Report::Inspected));
        self.send_due_signals(now);
        if !self.prepared.contains_key(&WorldId(0)) {
            self.outputs.reports.extend(self.inputs.pump(&self.base.poller));
        }
        // The only node of a job knows by itself that nothing more will come.
        let is_alone_and_done = self.server.config().hosts.len() == 1 && self.started > 0 && self.prepared.is_empty();
        if !(self.is_finishing || is_alone_and_done) || self.ranks.running().len() > 0 {
            return false;
        } else if self.ranks.collect_orphans() && !self.teardown.has_given_up() {
            self.clear_leftovers(now);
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
                self.clients.serve(index, &mut self.server, &self.ranks, poller, now);
                if let Some(folder) = self.topology.take_new_folder() {
                    self.remove_at_end(folder);
                }
                self.apply_effects();
            }
            Token::Output(index) => _ = self.outputs.read(index, poller, now),
            Token::Input(index) => self.inputs.unblock(index, poller),
            Token::Rank(index) => {
                // The job must hear of a batch system's signal before it hears of a rank that has died of it.
                self.take_signals(now);
                let poller = &self.base.poller;
                let Some(mut ending) = self.ranks.collect(index, now) else { return };
                ending.was_stopped = self.teardown.is_stopping();
                self.inputs.remove(index, poller);
                ending.phase = self.server.rank_ended(ending.proc);
                if ending.phase == Phase::Connected {
                    self.expect_mpich_files(ending.proc.world);
                }
                self.outputs.reports.extend(self.memory.explain_death().map(Report::OutOfMemory));
                let watch = self.crash_watch.as_ref().filter(|_| ending.exit != Exit::Code(0));
                let backtrace = watch.and_then(|watch| watch.backtrace(ending.proc));
                self.outputs.reports.extend(backtrace.map(|stack| Report::Crashed(ending.proc, stack)));
                self.report(Report::Ended(ending));
            }
            Token::Tracer => {}
            Token::Signals => {
                self.take_signals(now);
                self.ranks.collect_orphans();
            }
            Token::Link => match self.base.link.as_mut().map(muster_io::Link::fill) {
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
        if let Some(link) = self.base.link.take() {
            link.close(&self.base.poller);
        }
        self.heartbeat = None;
        // Ranks that write while they shut down must not block.
        self.grant(i64::MAX);
        self.take_signals(now);
        self.stop_as_orphan(now);
        self.obey(Order::Finish, now);
    }

    fn obey(&mut self, order: Order, now: Instant) {
        match order {
            Order::Setup(_) => self.report(Report::Failed("the ranks' parent process was given a second job".into())),
            Order::World(world) => {
                self.server.add_world(&world);
                self.worlds.insert(world.id, *world);
            }
            Order::Piece { file, bytes } => self.store_piece(file, &bytes),
            Order::Prepare(share) => {
                let world = share.world;
                match self.prepare(*share) {
                    Ok(port) => self.report(Report::Prepared { world, port }),
                    Err(refusal) => self.refuse(world, refusal),
                }
            }
            Order::QuickStart(agreed) => self.quick_start = agreed,
            Order::Start { world, port } => self.allow_start(world, port),
            Order::Abandon(world) => {
                self.prepared.remove(&world);
                self.clients.stop_listening(world);
            }
            Order::Signal { signal, origin } => self.pass_on(signal, origin, now),
            Order::SignalLeaders(signal) => self.ranks.signal_leaders(signals::named(signal)),
            Order::SignalRanks(procs, signal) => self.ranks.signal_some(&procs, signals::named(signal)),
            Order::Hosts(hosts) => self.server.set_hosts(hostlist::expand(&hosts).unwrap_or_default()),
            // A terminal that is full drops keys, as any does.
            Order::Keys(rank, keys) => _ = self.terminals.get(&rank).map(|fd| rustix::io::write(fd, &keys)),
            Order::Pane(rank, size) => {
                self.pane_sizes.insert(rank, size);
                self.terminals.get(&rank).into_iter().for_each(|terminal| super::input::resize(terminal, size));
            }
            Order::Remark(line) => self.remark(&line),
            Order::Suspend | Order::Resume => {
                self.is_suspended = order == Order::Suspend;
                self.ranks.signal_all(&[if self.is_suspended { Signal::STOP } else { Signal::CONT }], &[]);
            }
            Order::Stop { signal, origin, grace } => self.stop(signal, origin, grace, now),
            Order::Finish => self.is_finishing = true,
            Order::Input(bytes) => self.inputs.receive(&bytes),
            Order::Window(window) => self.inputs.resize(window),
            Order::Credit(credit) => self.grant(credit.into()),
            Order::LimitMemory(bytes) => {
                let name = (self.started == 0).then(|| format!("{}.{}", self.setup.name, self.setup.node));
                self.memory.limit(bytes, name.as_deref(), now);
                if let Some(folder) = self.memory.cgroup_folder() {
                    self.remove_at_end(folder);
                }
            }
            Order::Wire(order) => self.obey_for_wireup(order),
            Order::Beat(timeout) => {
                self.heartbeat.get_or_insert_with(|| Heartbeat::within_host(timeout, now)).heard(());
            }
            Order::Measure => self.report(Report::Measured(inspect::view(self.ranks.running(), &self.server, false))),
            Order::Inspect { stacks } => {
                let view = inspect::view(self.ranks.running(), &self.server, stacks);
                if stacks { self.tracing.begin(view) } else { self.report(Report::Inspected(view)) }
            }
        }
    }
}
