//! A shepherd serves one job at a time on one node. It starts and binds the ranks, answers their wire-up, relays
//! their stdio, and as their subreaper owns all their descendants.

mod batch_daemon;
mod clients;
mod crashes;
mod debugger;
mod delivery;
mod environment;
mod filters;
mod input;
mod inspect;
mod lines;
mod memory;
mod output;
mod prepare;
mod ranks;
mod serve;
mod start;
mod store;
mod teardown;
mod token;
mod topology;
mod tracer;
mod watchers;

use crate::sys::ring::Ring;
use crate::sys::signals::{self, Signals};
use crate::sys::spawn::Spawner;
use crate::tuning::Tuner;
use crate::{handover, limits, machine};
use batch_daemon::BatchDaemon;
use muster_io::{Link, Poller};
use muster_message::{Order, Setup};
use muster_model::{CallerLimits, CpuSet, RankBinding};
use rustix::fs::{Access, Mode};
use rustix::process::Resource;
use std::{io, os::fd::OwnedFd, rc::Rc};
use token::Token;

/// What lasts from one job to the next.
struct Base {
    poller: Poller,
    /// `None` once the parent has gone.
    link: Option<Link>,
    ring: Option<Rc<Ring>>,
    signals: Signals,
    batch_daemon: Option<BatchDaemon>,
    spawner: Spawner,
    /// The caller's input, until a rank takes it.
    input: Option<OwnedFd>,
    tuner: Tuner,
    /// Where it may run, if it serves one job after another.
    all_cpus: Option<CpuSet>,
    /// The command that was typed has forked it, so it has that command's working folder.
    is_fronts_child: bool,
    /// No agent was needed to reach its host.
    is_roots_child: bool,
    /// For a job that brings none.
    own_limits: Option<CallerLimits>,
}

/// What a shepherd is forked for.
#[derive(Clone, Copy, Debug)]
pub struct ShepherdRole {
    pub is_fronts_child: bool,
    pub is_roots_child: bool,
    pub keeps_input: bool,
    pub serves_many: bool,
}

/// The life of a freshly forked shepherd.
pub fn run(socket: OwnedFd, ring: Option<Rc<Ring>>, role: ShepherdRole) {
    let mut base = match Base::new(socket, ring, role) {
        Ok(base) => base,
        Err(error) => return eprintln!("muster: cannot set up the ranks' parent process: {error}"),
    };
    while let Some(setup) = base.next_job() {
        base.input.take_if(|_| !setup.hands_over_input);
        serve::Service::new(&mut base, *setup).run();
        if !role.serves_many {
            break;
        }
    }
}

impl Base {
    fn new(
        socket: OwnedFd,
        ring: Option<Rc<Ring>>,
        ShepherdRole { is_fronts_child, is_roots_child, keeps_input, serves_many }: ShepherdRole,
    ) -> io::Result<Self> {
        // Neither a terminal's keys nor a signal to the front's process group may reach it.
        rustix::process::setsid()?;
        rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
        let _ = rustix::thread::set_name(crate::descendants::SHEPHERD_NAME);
        // Ranks inherit these actions, and must not inherit what the caller or Rust's runtime has changed.
        let all: Vec<_> = (1..=64).collect();
        signals::block(&all);
        for &signal in all.iter().filter(|&&signal| signal != signals::SIGHUP) {
            signals::restore_default(signal);
        }
        let input = keeps_input.then(|| rustix::io::fcntl_dupfd_cloexec(rustix::stdio::stdin(), 3)).transpose()?;
        let spawner = Spawner::new(vec![(Resource::Nofile, limits::raise_open_files())])?;
        let poller = Poller::new()?;
        let signals = Signals::catch(&[&signals::OF_BATCH_SYSTEMS[..], &[signals::SIGCHLD]].concat())?;
        poller.add(&signals, Token::Signals.into(), muster_io::Interest::IN)?;
        // Its first call asks the CPU what it can do, which is slow in a virtual machine. Now there is time for that.
        std::hint::black_box(memchr::memchr(0, std::hint::black_box(b"warm")));
        let link = Some(Link::over(socket, &poller, Token::Link.into())?);
        let all_cpus = serves_many.then(|| machine::affinity(None).ok()).flatten();
        let own_limits = serves_many.then(limits::of_caller);
        Ok(Self {
            poller,
            link,
            ring,
            signals,
            batch_daemon: BatchDaemon::find(),
            spawner,
            input,
            tuner: Tuner::default(),
            all_cpus,
            is_fronts_child,
            is_roots_child,
            own_limits,
        })
    }

    /// Takes over what a job's ranks inherit from its caller.
    fn adopt(&mut self, setup: &mut Setup) -> io::Result<()> {
        if let Some(limits) = setup.limits.or(self.own_limits) {
            // The output files that the shepherd makes are the job's too.
            rustix::process::umask(Mode::from_raw_mode(limits.umask));
            self.spawner.limits = limits::for_ranks(limits);
        }
        // A folder that has been removed, or lies below a closed one, can still be inherited.
        if self.is_fronts_child && rustix::fs::access(&setup.folder, Access::EXEC_OK).is_err() {
            setup.folder = ".".into();
        }
        if !self.is_fronts_child && setup.hands_over_input && setup.home == Some(setup.node) {
            self.input = Some(handover::fetch(&setup.name)?);
        }
        Ok(())
    }

    /// In a pool the other CPUs are other jobs', and a start would queue behind their ranks.
    fn keep_to(&self, rank_bindings: &[RankBinding]) {
        let Some(all) = &self.all_cpus else { return };
        let bound: Option<CpuSet> = rank_bindings.iter().map(|rank_binding| rank_binding.cpus.as_ref()).collect();
        let _ = machine::move_to(bound.as_ref().unwrap_or(all));
    }

    /// Passes over what is left of the last job's orders.
    fn next_job(&mut self) -> Option<Box<Setup>> {
        let link = self.link.as_mut()?;
        loop {
            match link.receive().ok()? {
                Some(Order::Setup(setup)) => return Some(setup),
                Some(_) => continue,
                None => self.poller.wait(None),
            };
            if self.signals.take().is_some_and(|caught| caught.signal == signals::SIGTERM) {
                return None;
            }
            link.fill().ok()?;
        }
    }
}
