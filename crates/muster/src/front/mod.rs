//! The front: drives one job for the person who typed it, with their signals, input and output.

mod input;
mod inspection_server;
mod merger;
mod screen;
pub mod terminal;

use crate::error::Error;
use input::Relay;
use inspection_server::InspectionServer;
use muster_io::Waker;
use muster_job::{Action, Caller, Cause, Job, Launch, Verdict, statistics};
use muster_message::{Exit, Order, Origin, RangeSet, Report};
use muster_model::{NodeId, Settings, Supervision, printable, signal};
use muster_node::sys::signals::{self, Caught, Signals};
use screen::Screen;
use std::collections::BTreeMap;
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};
use terminal::RawMode;

/// Beyond the grace, the time in which a reader may still take the last output after a signal.
const LAST_WORDS: Duration = Duration::from_millis(250);
/// Tools such as `timeout` send one signal twice, which is no second Ctrl-C.
const DOUBLE_DELIVERY: Duration = Duration::from_millis(50);

/// What takes a job's orders to its shepherds and brings their reports. It is readable when `poll` has work.
pub trait Carrier: AsFd {
    fn send(&mut self, to: RangeSet, order: Order);
    fn flush(&mut self);
    /// Flushes, and makes it known that this process is about to be stopped.
    fn pause(&mut self);
    fn deadline(&self) -> Option<Instant>;
    fn poll(&mut self, now: Instant) -> Vec<(NodeId, Report)>;

    /// Why the job must end, if the last poll has brought a reason from outside it.
    fn interruption(&mut self) -> Option<Cause> {
        None
    }

    /// No process of the job is left.
    fn conclude(&mut self, _verdict: &Verdict) {}
}

pub enum Outcome {
    Status(u8),
    /// A shell script stops at Ctrl-C only if the command that it waits for dies of the signal.
    Interrupted,
}

impl Outcome {
    /// Call it when nothing is left to clear up.
    pub fn conclude(self) -> u8 {
        match self {
            Self::Status(status) => status,
            Self::Interrupted => {
                signals::suffer(signals::SIGINT);
                Exit::Signal(signals::SIGINT).status()
            }
        }
    }
}

/// What a job takes over from this process.
pub fn caller(settings: Settings) -> Caller {
    Caller {
        job_name: muster_job::name(muster_node::random()),
        settings,
        environment: std::env::vars_os().collect(),
        // A folder that has been removed has no path, but ranks on this machine can still inherit it.
        folder: std::env::current_dir().unwrap_or_default().into(),
        // A rank has no controlling terminal, so it would read the keys even while the job is in the background.
        offers_input: !io::stdin().is_terminal(),
        screen: terminal::size(),
        limits: Some(muster_node::limits::of_caller()),
        ..Caller::default()
    }
}

struct Front<'a> {
    job: Job,
    carrier: &'a mut dyn Carrier,
    signals: Signals,
    waker: Waker,
    screen: Screen,
    input: Relay,
    inspection_server: InspectionServer,
    started: Instant,
    raw_mode: RawMode,
    /// By node, the output that has come in and has not been made up for with credit.
    owed: BTreeMap<NodeId, u32>,
    /// The first signal that ends the job, and when it came.
    ended_by: Option<(Caught, Instant)>,
    /// When the last of its processes was gone.
    over_since: Option<Instant>,
}

/// Runs the job to its end, and reports on it. The process must have one thread.
pub fn run(launch: Launch, carrier: &mut dyn Carrier) -> Result<Outcome, Error> {
    let mut caught = vec![signal::INT, signal::TERM, signal::QUIT, signal::TSTP, signals::SIGWINCH];
    caught.extend((!signals::is_ignored(signal::HUP)).then_some(signal::HUP));
    caught.extend(launch.supervision.forwarded.as_deref().unwrap_or(&signal::FORWARDED));
    // With these blocked, reading in the background and writing past the file size limit fail instead.
    signals::block(&[signals::SIGTTIN, signals::SIGXFSZ]);
    let (signals, waker) = (Signals::catch(&caught).map_err(Error::internal)?, Waker::new().map_err(Error::internal)?);
    let supervision = launch.supervision.clone();
    let report_file = supervision
        .report
        .as_deref()
        .filter(|_| !launch.setup.is_probe)
        .map(muster_node::ReportFile::open)
        .transpose()
        .map_err(Error::refused)?;
    let mut front = Front {
        screen: Screen::new(&launch.setup.stdio, &waker),
        inspection_server: InspectionServer::open(&launch.setup.name).map_err(Error::internal)?,
        started: Instant::now(),
        input: Relay::new(&launch, &waker),
        raw_mode: RawMode::new(launch.setup.stdio.terminal && !launch.setup.is_probe),
        job: Job::start(launch, Instant::now()),
        carrier,
        signals,
        waker,
        owed: BTreeMap::new(),
        ended_by: None,
        over_since: None,
    };
    front.raw_mode.enter();
    while !front.job.is_over() {
        front.turn(None);
    }
    front.over_since = Some(Instant::now());
    let wall = front.started.elapsed();
    front.carrier.conclude(front.job.verdict());
    front.drain();
    front.raw_mode.leave();
    if let Some(Err(problem)) = report_file.map(|file| file.write(statistics::report(&front.job, wall))) {
        front.job.fail(Cause::internal(problem));
    }
    front.report(&supervision);
    if supervision.stats {
        statistics::lines(&front.job, wall).iter().for_each(|line| front.screen.say(line));
    }
    front.drain();
    Ok(match front.ended_by {
        Some((Caught { signal: signal::INT, from_terminal: true, .. }, _)) => Outcome::Interrupted,
        _ => Outcome::Status(front.job.verdict().status()),
    })
}

impl Front<'_> {
    /// Does what is due, waits for something to happen, and takes that in.
    fn turn(&mut self, limit: Option<Instant>) {
        self.act();
        self.carrier.flush();
        let deadlines =
            [self.job.deadline(), self.carrier.deadline(), self.screen.deadline(), self.timeout_ends(), limit];
        let fds = [self.signals.as_fd(), self.waker.as_fd(), self.inspection_server.as_fd(), self.carrier.as_fd()];
        let [signalled, rung, asked, _] = muster_io::wait_for(fds, deadlines.into_iter().flatten().min());
        let now = Instant::now();
        if rung {
            self.waker.silence();
        }
        while signalled && let Some(caught) = self.signals.take() {
            self.take_signal(caught, now);
        }
        let reports = self.carrier.poll(now);
        self.carrier.interruption().into_iter().for_each(|cause| self.job.fail(cause));
        for (node, report) in reports {
            match report {
                Report::Output(chunk) => {
                    *self.owed.entry(node).or_default() += chunk.bytes.len() as u32;
                    self.screen.show(chunk, now);
                }
                Report::InputTaken { more } => self.input.taken(node, more),
                report => self.job.hear(node, report, now),
            }
        }
        if asked {
            self.inspection_server.listen(&mut self.job, now - self.started);
        }
        self.inspection_server.answer(&mut self.job, now - self.started);
        self.job.tick(now);
        self.screen.tick(now);
        if self.timeout_ends().is_some_and(|at| at <= now) {
            self.screen.give_up_waiting();
        }
    }

    fn act(&mut self) {
        self.screen.failure().into_iter().for_each(|cause| self.job.fail(cause));
        for action in self.job.actions() {
            match action {
                Action::Send(to, order) => self.carrier.send(to, order),
                Action::Say(line) => self.screen.say(&line),
            }
        }
        if self.job.has_started() && !self.job.is_stopping() {
            self.input.next().into_iter().for_each(|(to, bytes)| self.carrier.send(to, Order::Input(bytes)));
        }
        if self.screen.has_room() {
            // A shepherd that is owed less than this still has credit, so small sums can wait.
            let worth_sending = self.job.setup().credit / 4;
            for (node, credit) in self.owed.extract_if(.., |_, owed| *owed >= worth_sending) {
                self.carrier.send(RangeSet::one(node.0), Order::Credit(credit));
            }
        }
    }

    /// After a signal, a reader that has stalled holds up neither a checkpoint nor the end. One that keeps up loses nothing.
    fn timeout_ends(&self) -> Option<Instant> {
        let (_, since) = self.ended_by.filter(|_| self.screen.is_patient())?;
        let earliest = since + self.job.setup().settings.grace.short;
        match self.over_since {
            Some(over) => Some(over.max(earliest) + LAST_WORDS),
            None => (!self.screen.has_room()).then_some(earliest + LAST_WORDS),
        }
    }

    fn take_signal(&mut self, caught: Caught, now: Instant) {
        let origin = if caught.from_batch_system {
            Origin::BatchToFront
        } else if !caught.from_terminal && muster_node::batch::is_in_job() {
            Origin::Relayed
        } else {
            Origin::Request
        };
        match (caught.signal, self.ended_by) {
            (signals::SIGWINCH, _) => {
                terminal::size().into_iter().for_each(|size| self.job.broadcast(Order::Window(size)))
            }
            (signals::SIGTSTP, _) => {
                self.job.suspend(now);
                self.act();
                self.carrier.pause();
                self.raw_mode.leave();
                signals::suffer(signals::SIGTSTP);
                self.raw_mode.enter();
                self.job.resume(Instant::now());
            }
            (number, _) if !signal::ENDING.contains(&number) => {
                self.job.broadcast(Order::Signal { signal: number, origin })
            }
            (number, None) => {
                self.ended_by = Some((caught, now));
                self.job.interrupt(number, origin);
            }
            (signals::SIGINT, Some((_, since))) if now > since + DOUBLE_DELIVERY => {
                self.job.kill();
                self.screen.give_up_waiting();
            }
            _ => {}
        }
    }

    /// Waits until the output has been written, or has been given up.
    fn drain(&mut self) {
        self.screen.release();
        self.act();
        while !self.screen.is_drained() {
            self.turn(self.screen.last_chance);
        }
        self.screen.failure().into_iter().for_each(|cause| self.job.fail(cause));
    }

    fn report(&mut self, supervision: &Supervision) {
        let verdict = self.job.verdict();
        let is_about_ranks =
            |cause: &Cause| !matches!(cause, Cause::Refused(_) | Cause::Halted { .. } | Cause::Other { .. });
        if !(supervision.quiet && verdict.causes.first().is_some_and(is_about_ranks)) {
            verdict.lines().iter().for_each(|line| self.screen.say(line));
        }
        if supervision.list_statuses {
            let by_rank: BTreeMap<_, _> = verdict.endings.iter().map(|ending| (ending.proc, ending.exit)).collect();
            for (proc, exit) in by_rank {
                let how = match exit {
                    Exit::Code(code) => format!("status {code}"),
                    Exit::Signal(number) => signal::name(number),
                };
                self.screen.say(&format!("{proc} on {}: {how}", printable(self.job.host_of(proc))));
            }
        }
    }
}
