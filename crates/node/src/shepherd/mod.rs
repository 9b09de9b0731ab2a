//! A shepherd serves one job at a time on one node. It starts and binds the ranks, answers their wire-up, relays
//! their stdio, and as their subreaper owns all their descendants.

mod clients;
mod environment;
mod input;
mod inspect;
mod lines;
mod memory;
mod output;
mod prepare;
mod ranks;
mod serve;
mod start;
mod token;
mod tracer;

use crate::sys::signals::{self, Signals};
use crate::sys::spawn::Spawner;
use crate::tuning::Tuner;
use crate::{Link, Poller, limits, machine};
use muster_message::Order;
use muster_model::{CpuSet, Seat};
use std::{io, os::fd::OwnedFd};
use token::Token;

/// What lasts from one job to the next.
struct Base {
    poller: Poller,
    /// `None` once the parent has gone.
    link: Option<Link>,
    signals: Signals,
    spawner: Spawner,
    /// The caller's input, until a rank takes it.
    input: Option<OwnedFd>,
    tuner: Tuner,
    /// Where it may run, if it serves one job after another.
    all_cpus: Option<CpuSet>,
}

/// The life of a freshly forked shepherd.
pub fn run(socket: OwnedFd, keeps_input: bool, serves_many: bool) {
    let mut base = match Base::new(socket, keeps_input, serves_many) {
        Ok(base) => base,
        Err(error) => return eprintln!("muster: cannot set up a shepherd: {error}"),
    };
    while let Some(setup) = base.next_job() {
        base.input.take_if(|_| !setup.hands_over_input);
        serve::Service::new(&mut base, *setup).run();
        if !serves_many {
            break;
        }
    }
}

impl Base {
    fn new(socket: OwnedFd, keeps_input: bool, serves_many: bool) -> io::Result<Self> {
        // Neither a terminal's keys nor a signal to the front's process group may reach it.
        rustix::process::setsid()?;
        rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
        let _ = rustix::thread::set_name(c"muster-shepherd");
        // Ranks inherit these actions, and must not inherit what the caller or Rust's runtime has changed.
        let all: Vec<_> = (1..=64).collect();
        signals::block(&all);
        all.iter().filter(|&&signal| signal != signals::SIGHUP).for_each(|&signal| signals::restore_default(signal));
        let input = keeps_input.then(|| rustix::io::fcntl_dupfd_cloexec(rustix::stdio::stdin(), 3)).transpose()?;
        let spawner = Spawner::new(limits::raise_open_files())?;
        let (poller, signals) = (Poller::new()?, Signals::catch(&[signals::SIGCHLD, signals::SIGTERM])?);
        poller.add(&signals, Token::Signals.into(), crate::Interest::IN)?;
        // Its first call asks the CPU what it can do, which is slow in a virtual machine. Now there is time for that.
        std::hint::black_box(memchr::memchr(0, std::hint::black_box(b"warm")));
        let link = Some(Link::over(socket, &poller, Token::Link.into())?);
        let all_cpus = serves_many.then(|| machine::affinity(None).ok()).flatten();
        Ok(Self { poller, link, signals, spawner, input, tuner: Tuner::default(), all_cpus })
    }

    /// In a pool the other CPUs are other jobs', and a start would queue behind their ranks.
    fn keep_to(&self, seats: &[Seat]) {
        let Some(all) = &self.all_cpus else { return };
        let bound: Option<CpuSet> = seats.iter().map(|seat| seat.cpus.as_ref()).collect();
        let _ = machine::move_to(bound.as_ref().unwrap_or(all));
    }

    /// Passes over what is left of the last job's orders.
    fn next_job(&mut self) -> Option<Box<muster_message::Setup>> {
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
