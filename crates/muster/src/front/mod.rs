//! The front: drives one job for the person who typed it, with their signals, input and output.
//!
//! - One loop hears the carrier, the signals and the threads of the streams, and the `Driver` makes the decisions.
//! - The caller's streams may block, so only those threads touch them.
//! - The threads start after this machine's shepherds have been forked.

mod input;
mod inspection_server;
mod meeting;
mod merger;
mod output;
mod own_links;
pub mod panes;
mod srun_rules;
pub mod terminal;

use crate::error::Error;
use crate::launch::restart::Failure;
use crate::render::progress::Bar;
use input::InputRelay;
use inspection_server::InspectionServer;
use meeting::MachineMeeting;
use muster_io::{Background, Connection, Waker};
use muster_job::{Action, CallerContext, Driver, Launch, LaunchVerdict, SendProgress, StopCause};
use muster_message::{Exit, MeetingNews, Order, Origin, RangeSet, Report, WireOrder, WorldId};
use muster_model::{NodeId, OnInterrupt, Settings, Topology, counted, signal};
use muster_node::sys::mpir;
use muster_node::sys::signals::{self, Caught, Signals};
use muster_node::{ReportFile, staging};
use muster_pool::protocol::{FromFront, ToKeeper};
use output::OutputStreams;
use panes::Panes;
use srun_rules::SrunRules;
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::path::Path;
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
    /// Flushes, and makes it known that this process is about to be silent.
    fn pause(&mut self);
    fn deadline(&self) -> Option<Instant>;
    fn poll(&mut self, now: Instant) -> Vec<(NodeId, Report)>;

    /// What the last poll has brought from outside the job.
    fn interruptions(&mut self) -> Vec<Interruption> {
        Vec::new()
    }

    /// The pool among whose launches the job meets others. Without one, it meets those of this machine.
    fn pool(&mut self) -> Option<&mut Connection> {
        None
    }

    /// Begins to reach a host that a spawn adds. Unless that fails at once, an [`Interruption::Reached`] follows.
    fn add_host(&mut self, _name: &str) -> Result<(), String> {
        Err("the job has been given its hosts".into())
    }

    /// No process of the job is left.
    fn conclude(&mut self, _verdict: &LaunchVerdict) {}
}

/// What a job is told from outside.
pub enum Interruption {
    Halt(StopCause),
    /// The job may show its stacks first.
    TimeLimit(StopCause),
    /// For the ranks.
    Signal(i32),
    Meeting(MeetingNews),
    Reached(String, Result<Topology, String>),
}

/// How the command must end.
pub enum LaunchEnd {
    Status(u8),
    /// A shell script stops at Ctrl-C only if the command that it waits for dies of the signal.
    Interrupted,
    /// The launch has failed, and may be started again.
    Failed(Failure),
}

impl LaunchEnd {
    pub fn status(&self) -> u8 {
        match self {
            Self::Status(status) => *status,
            Self::Failed(failure) => failure.status,
            Self::Interrupted => Exit::Signal(signals::SIGINT).status(),
        }
    }

    /// Call it when nothing is left to clear up. It does not return if the launch starts again.
    pub fn conclude(self) -> u8 {
        match &self {
            Self::Interrupted => signals::suffer(signals::SIGINT),
            Self::Failed(failure) => failure.start_again(),
            Self::Status(_) => {}
        }
        self.status()
    }
}

/// What a job takes over from this process.
pub fn caller(settings: Settings) -> CallerContext {
    CallerContext {
        job_name: muster_job::name(muster_node::random()),
        settings,
        environment: std::env::vars_os().collect(),
        // A folder that has been removed has no path, but ranks on this machine can still inherit it.
        folder: std::env::current_dir().unwrap_or_default().into(),
        // A rank has no controlling terminal, so it would read the keys even while the job is in the background.
        offers_input: !io::stdin().is_terminal(),
        screen: terminal::size(),
        limits: Some(muster_node::limits::of_caller()),
        ..CallerContext::default()
    }
}

struct Front<'a> {
    driver: Driver,
    carrier: &'a mut dyn Carrier,
    signals: Signals,
    waker: Waker,
    output: OutputStreams,
    input: InputRelay,
    inspection_server: InspectionServer,
    /// Once the job has joined it.
    meeting: Option<MachineMeeting>,
    /// Under `muster debug`.
    panes: Option<Panes>,
    /// MPIR's table has been filled.
    has_listed_ranks: bool,
    /// Reads the pieces of the files that are sent.
    reader: Background<(), Result<Vec<u8>, String>>,
    /// While files are sent.
    bar: Option<Bar>,
    raw_mode: RawMode,
    srun_rules: SrunRules,
    /// `--forward-signals` names SIGWINCH, which otherwise only resizes the ranks' terminals.
    forwards_window_signal: bool,
    /// The first signal that ends the job, and when it came.
    ended_by: Option<(Caught, Instant)>,
    /// When the last of its processes was gone.
    over_since: Option<Instant>,
}

/// Runs the job to its end, and reports on it. The process must have one thread.
pub fn run(mut launch: Launch, carrier: &mut dyn Carrier) -> Result<LaunchEnd, Error> {
    launch.setup.awaits_debugger = mpir::is_being_debugged();
    let restarts = launch.supervision.restarts;
    let panes = Panes::open(&launch)?;
    let report_path = launch.supervision.report.as_deref().filter(|_| !launch.setup.is_probe);
    let report_file = report_path.map(|path| open_report(path, carrier)).transpose()?;
    let mut caught = vec![signal::INT, signal::TERM, signal::QUIT, signal::TSTP, signals::SIGWINCH];
    caught.extend((!signals::is_ignored(signal::HUP)).then_some(signal::HUP));
    caught.extend(launch.supervision.forwarded.as_deref().unwrap_or(&signal::FORWARDED));
    // With these blocked, reading in the background and writing past the file size limit fail instead.
    signals::block(&[signals::SIGTTIN, signals::SIGXFSZ]);
    let signals = Signals::catch(&caught).map_err(Error::internal)?;
    let waker = Waker::new().map_err(Error::internal)?;
    let mut front = Front {
        output: OutputStreams::new(&launch.setup.stdio, &waker),
        inspection_server: InspectionServer::open(&launch.setup.name).map_err(Error::internal)?,
        meeting: None,
        panes,
        has_listed_ranks: false,
        reader: Background::new(waker.clone()),
        bar: None,
        input: InputRelay::new(&launch, &waker),
        raw_mode: RawMode::new(launch.setup.stdio.terminal && !launch.setup.is_probe),
        forwards_window_signal: launch.supervision.forwarded.iter().flatten().any(|&it| it == signals::SIGWINCH),
        srun_rules: SrunRules::new(&launch.supervision),
        driver: Driver::start(launch, Instant::now()),
        carrier,
        signals,
        waker,
        ended_by: None,
        over_since: None,
    };
    front.raw_mode.enter();
    while !front.driver.job.is_over() {
        front.turn(None);
    }
    front.over_since = Some(Instant::now());
    front.meeting = None;
    front.carrier.conclude(front.driver.job.verdict());
    front.drain();
    front.raw_mode.leave();
    if let Some(Err(problem)) = report_file.map(|file| file.write(front.driver.report(Instant::now()))) {
        front.driver.job.fail(StopCause::internal(problem));
    }
    for line in front.driver.last_words(Instant::now()) {
        front.output.say(&line);
    }
    front.drain();
    Ok(match front.ended_by {
        Some((Caught { signal: signal::INT, from_terminal: true, .. }, _)) => LaunchEnd::Interrupted,
        None if restarts > 0 && front.driver.job.is_worth_a_restart() => {
            LaunchEnd::Failed(Failure::of(&front.driver, restarts))
        }
        _ => LaunchEnd::Status(front.driver.job.verdict().status()),
    })
}

/// A named pipe or a stalled disk may take longer to open than an agent waits for a sign of life.
fn open_report(path: &Path, carrier: &mut dyn Carrier) -> Result<ReportFile, Error> {
    carrier.pause();
    ReportFile::open(path).map_err(Error::refused)
}

impl Front<'_> {
    /// Does what is due, waits for something to happen, and takes that in.
    fn turn(&mut self, limit: Option<Instant>) {
        self.act();
        self.carrier.flush();
        let deadlines = [
            self.driver.job.deadline(),
            self.carrier.deadline(),
            self.output.deadline(),
            self.input.take_deadline(),
            self.timeout_ends(),
            self.srun_rules.deadline(),
            limit,
        ];
        // The waker stands in for a part that the front does not have.
        let meeting = self.meeting.as_ref().map_or(self.waker.as_fd(), AsFd::as_fd);
        let panes = self.panes.as_ref().map_or(self.waker.as_fd(), AsFd::as_fd);
        let inspections = self.inspection_server.as_fd();
        let fds = [self.signals.as_fd(), self.waker.as_fd(), inspections, self.carrier.as_fd(), meeting, panes];
        let [signalled, rung, asked, ..] = muster_io::wait_for(fds, deadlines.into_iter().flatten().min());
        let now = Instant::now();
        if rung {
            self.waker.silence();
            for piece in self.reader.results() {
                self.driver.take_piece(piece);
            }
        }
        while signalled && let Some(caught) = self.signals.take() {
            self.take_signal(caught, now);
        }
        let reports = self.carrier.poll(now);
        // A rank may ask for a name because it knows that another launch has published it, so this comes before the reports.
        for news in self.meeting.as_mut().map(MachineMeeting::poll).unwrap_or_default() {
            self.driver.job.hear_meeting(news, now);
        }
        if let Some(panes) = &mut self.panes {
            panes.poll(&mut self.driver.job);
        }
        for interruption in self.carrier.interruptions() {
            match interruption {
                Interruption::Meeting(news) => self.driver.job.hear_meeting(news, now),
                Interruption::Reached(host, topology) => self.driver.job.add_host(&host, topology),
                Interruption::Halt(cause) => self.driver.job.fail(cause),
                Interruption::TimeLimit(cause) => self.driver.job.end_at_limit(cause, now),
                Interruption::Signal(signal) => {
                    self.driver.job.broadcast(Order::Signal { signal, origin: Origin::Request })
                }
            }
        }
        for (node, report) in reports {
            if matches!(report, Report::Ended(_)) {
                self.srun_rules.rank_ended(now);
            } else if matches!(report, Report::Lost(_)) {
                self.input.taken(node, false);
            }
            match self.driver.hear(node, report, now) {
                Some(Report::Output(chunk)) => match self.panes.as_mut().filter(|panes| panes.shows(chunk.proc)) {
                    Some(panes) => panes.show(chunk),
                    None => self.output.show(chunk, now),
                },
                Some(Report::InputTaken { more }) => self.input.taken(node, more),
                _ => {}
            }
        }
        let elapsed = self.driver.elapsed(now);
        if asked {
            self.inspection_server.listen(&mut self.driver.job, elapsed);
        }
        self.inspection_server.answer(&mut self.driver.job, elapsed);
        if let Some(cause) = self.srun_rules.overdue(now).filter(|_| self.running_ranks() > 0) {
            self.driver.job.fail(cause);
        }
        self.driver.job.tick(now);
        self.output.tick(now);
        if self.timeout_ends().is_some_and(|at| at <= now) {
            self.output.give_up_waiting();
        }
    }

    fn act(&mut self) {
        self.check_output();
        self.send_files();
        self.meet();
        self.list_ranks();
        for host in self.driver.job.hosts_to_reach() {
            if let Err(problem) = self.carrier.add_host(&host) {
                self.driver.job.add_host(&host, Err(problem));
            }
        }
        for action in self.driver.actions(self.output.has_room() && self.panes.as_ref().is_none_or(Panes::has_room)) {
            match action {
                Action::Send(to, order) => self.carrier.send(to, order),
                Action::Say(line) => self.output.say(&line),
            }
        }
        if self.driver.job.has_started()
            && !self.driver.job.is_stopping()
            && let Some((to, bytes)) = self.input.next()
        {
            self.carrier.send(to, Order::Input(bytes));
        }
    }

    fn meet(&mut self) {
        while let calls = self.driver.job.meeting_calls()
            && !calls.is_empty()
        {
            for call in calls {
                if let Some(keeper) = self.carrier.pool() {
                    keeper.send(&ToKeeper::Front(FromFront::Meet(call)));
                    keeper.flush();
                    continue;
                }
                match MachineMeeting::serve(&mut self.meeting, call, &self.driver.job.setup().name) {
                    Ok(all) => all.into_iter().for_each(|news| self.driver.job.hear_meeting(news, Instant::now())),
                    Err(error) => {
                        self.driver.job.fail(StopCause::internal(format!("cannot meet other launches: {error}")))
                    }
                }
            }
        }
    }

    /// A debugger may attach to this process at any time, and then expects MPIR's table to be there.
    fn list_ranks(&mut self) {
        let job = &mut self.driver.job;
        if self.has_listed_ranks || !job.have_first_ranks_started() {
            return;
        }
        self.has_listed_ranks = true;
        let ranks = job.started_ranks(WorldId(0)).map(|it| (it.rank.0, it.host, it.program, it.pid));
        mpir::publish(job.world(WorldId(0)).map.size(), ranks);
        if mpir::is_being_debugged() {
            self.carrier.pause();
            mpir::tell_debugger();
        }
        if job.setup().awaits_debugger {
            job.broadcast(Order::Wire(WireOrder::Proceed));
        }
    }

    fn check_output(&mut self) {
        if let Some(cause) = self.output.failure() {
            self.driver.job.fail(cause);
        }
    }

    fn send_files(&mut self) {
        let Some(SendProgress { sent, total }) = self.driver.progress() else {
            self.bar = None;
            return;
        };
        let bar = self.bar.get_or_insert_with(|| Bar::new("sending"));
        bar.show(sent, total, || format!("{} of {} MiB", sent >> 20, total >> 20));
        if let Some(piece) = self.driver.piece_to_read() {
            self.reader.run((), move || staging::read_piece(&piece.source, piece.range));
        }
    }

    /// After a signal, a reader that has stalled holds up neither a checkpoint nor the end. One that keeps up loses nothing.
    fn timeout_ends(&self) -> Option<Instant> {
        let (_, since) = self.ended_by.filter(|_| self.output.is_patient())?;
        let earliest = since + self.driver.job.setup().settings.grace.short;
        match self.over_since {
            Some(over) => Some(over.max(earliest) + LAST_WORDS),
            None => (!self.output.has_room()).then_some(earliest + LAST_WORDS),
        }
    }

    fn take_signal(&mut self, caught: Caught, now: Instant) {
        let origin = if caught.from_batch_system {
            Origin::BatchToFront
        } else if !caught.from_terminal && muster_batch::job::is_in_job() {
            Origin::Relayed
        } else {
            Origin::Request
        };
        match (caught.signal, self.ended_by) {
            (signals::SIGWINCH, _) => {
                if self.forwards_window_signal {
                    self.driver.job.broadcast(Order::Signal { signal: signals::SIGWINCH, origin });
                }
                if let Some(size) = terminal::size() {
                    self.driver.job.broadcast(Order::Window(size));
                }
            }
            (signals::SIGTSTP, _) => {
                self.driver.job.suspend(now);
                self.act();
                self.carrier.pause();
                self.raw_mode.leave();
                signals::suffer(signals::SIGTSTP);
                self.raw_mode.enter();
                self.driver.job.resume(Instant::now());
                self.srun_rules.postpone(now.elapsed());
            }
            (number, _) if !signal::ENDING.contains(&number) => {
                self.driver.job.broadcast(Order::Signal { signal: number, origin })
            }
            (signals::SIGINT, None) if self.running_ranks() > 0 && !caught.from_batch_system => {
                match self.srun_rules.interrupt(now) {
                    OnInterrupt::End => self.end_by(caught, origin, now),
                    OnInterrupt::Forward => {
                        self.driver.job.broadcast(Order::Signal { signal: signals::SIGINT, origin })
                    }
                    OnInterrupt::Report => {
                        let running = counted(self.running_ranks(), "task");
                        self.output.say(&format!("{running} running; a second Ctrl-C within a second ends the job"));
                    }
                }
            }
            (_, None) => self.end_by(caught, origin, now),
            (signals::SIGINT, Some((_, since))) if now > since + DOUBLE_DELIVERY => {
                self.driver.job.kill();
                self.output.give_up_waiting();
            }
            _ => {}
        }
    }

    /// Of the first world.
    fn running_ranks(&self) -> u32 {
        let job = &self.driver.job;
        let ended = job.verdict().endings.iter().filter(|ending| ending.proc.world == WorldId(0)).count();
        if job.has_started() { job.world(WorldId(0)).map.size() - ended as u32 } else { 0 }
    }

    fn end_by(&mut self, caught: Caught, origin: Origin, now: Instant) {
        self.ended_by = Some((caught, now));
        self.driver.job.interrupt(caught.signal, origin);
    }

    /// Waits until the output has been written, or has been given up.
    fn drain(&mut self) {
        self.output.release();
        self.act();
        while !self.output.is_drained() {
            self.turn(self.output.last_chance);
        }
        self.check_output();
    }
}
