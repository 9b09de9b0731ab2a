//! The keeper against pretended shepherds, files and clients. No test writes anything, and none waits.

use super::*;
use crate::journal::format::{EndCause, RunUsage};
use crate::keeper::files::{Append, RoomAnswer, WriteFailure};
use crate::keeper::protocol::{Blame, Command, FromFront, Next};
use crate::nodes::{self, Contact, Cores};
use muster_fabric::Loss;
use muster_message::{
    Chunk, Ending, Exit, NodeView, Order, Phase, Proc, RangeSet, Report, StartRefusal, Usage, WorldId,
};
use muster_model::resources::{Allocation, Share};
use muster_model::{App, CallerLimits, FilePattern, JobSpec, NodeId, Program, Request, Stream, Topology};
use proptest::prelude::*;
use std::ffi::OsStr;

const SECOND: Duration = Duration::from_secs(1);
const CONTROLLER: ClientId = ClientId(10);
const FRONT: ClientId = ClientId(11);
const OTHER: ClientId = ClientId(12);

fn node(name: &str) -> Node {
    let topology = Topology::uniform(1, 4, 1).into();
    Node {
        name: name.into(),
        cores: Cores::All,
        memory: 1000,
        ends: None,
        is_lent: false,
        terms: None,
        topology,
        contact: Contact::Sound,
    }
}

fn spec() -> JobSpec {
    let program = Program { argv: vec![OsStr::new("true").into()], ..Program::default() };
    let request = Request { apps: vec![App { program, count: Some(1), ..App::default() }], ..Request::default() };
    let limits = Some(CallerLimits { umask: 0, stack_bytes: None, core_bytes: None, open_files: None });
    JobSpec { request, folder: "/work".into(), limits, ..JobSpec::default() }
}

/// A keeper with one host, and all that it has asked for and not been questioned about.
struct Bench {
    state: KeeperCore,
    now: Instant,
    actions: Vec<KeeperAction>,
}

impl Bench {
    fn new() -> Self {
        let config = CoreConfig {
            folder: Folder::new("/pool".as_ref()).unwrap(),
            linger: 600 * SECOND,
            pool: Default::default(),
            host_timeout: 10 * SECOND,
            own_name: "head".into(),
            first_key: 100,
            awaits_nodes: false,
        };
        let now = Instant::now();
        let state = KeeperCore::new(config, vec![(HostId(0), node("ash"))], now).unwrap();
        let mut bench = Self { state, now, actions: Vec::new() };
        bench.command(Command::Greet);
        bench.command(Command::Configure(Box::new(nodes::cluster([node("ash")].iter(), None)), None));
        bench
    }

    fn turn(&mut self, event: Option<KeeperInput>) {
        self.state.begin_turn(self.now, SECOND, 100);
        if let Some(event) = event {
            self.state.handle(event);
        }
        self.actions.extend(self.state.advance());
        assert!(self.state.deadline().is_none_or(|at| at > self.now), "the loop would spin");
    }

    /// Takes a turn at each deadline on the way.
    fn wait(&mut self, span: Duration) {
        let until = self.now + span;
        while let Some(at) = self.state.deadline().filter(|&at| at <= until) {
            self.now = at;
            self.turn(None);
        }
        self.now = until;
    }

    fn say(&mut self, client: ClientId, message: ToKeeper) {
        self.turn(Some(KeeperInput::Said(client, message)));
    }

    fn command(&mut self, command: Command) {
        self.say(CONTROLLER, ToKeeper::Controller(command));
    }

    fn start(&mut self, run: RunId, time_limit: Option<Duration>, attach_token: Option<u64>) -> JobKey {
        let mut allocation = Allocation::default();
        allocation.push(0, NodeId(0), &Share { cpus: [0].into_iter().collect(), slots: 1, ..Share::default() });
        self.command(Command::Start { run, attempt: 1, allocation, time_limit, attach_token });
        JobKey(self.state.next_key)
    }

    fn load(&mut self, job: u32, spec: JobSpec) {
        self.command(Command::Load {
            job: JobId(job),
            spec: Ok(spec.into()),
            has_run_since: None,
            is_inherited: false,
        });
    }

    /// Gives a job whose one rank runs.
    fn submit(&mut self, job: u32, spec: JobSpec, time_limit: Option<Duration>) -> JobKey {
        self.load(job, spec);
        let key = self.start(JobId(job).into(), time_limit, None);
        self.pass_preparation(key);
        self.report(key, Report::Prepared { world: WorldId(0), port: None });
        assert!(self.orders(key).contains(&"Start".into()), "{:?}", self.actions);
        key
    }

    fn pass_preparation(&mut self, key: JobKey) {
        if let Some(FileTask::Prepare(draft)) = self.task(key) {
            self.answer(key, FileResult::Prepared(Ok(draft.prepared)));
        }
    }

    /// Gives job 1, driven by `FRONT`, whose one rank runs.
    fn attach(&mut self, time_limit: Option<Duration>, wants_stacks: bool) -> JobKey {
        self.say(FRONT, ToKeeper::Front(FromFront::Queue));
        let key = self.start(JobId(1).into(), time_limit, Some(self.state.next_key));
        self.open(key, wants_stacks);
        key
    }

    fn open(&mut self, key: JobKey, wants_stacks: bool) {
        self.say(FRONT, ToKeeper::Front(FromFront::Open { hosts: vec!["ash".into()], wants_stacks }));
        self.order(Order::Setup(Box::default()));
        let share = muster_message::WorldShare { rank_bindings: vec![Default::default()], ..Default::default() };
        self.order(Order::Prepare(share.into()));
        self.orders(key);
        self.told(FRONT);
    }

    fn order(&mut self, order: Order) {
        self.say(FRONT, ToKeeper::Front(FromFront::Order(RangeSet::one(0), order)));
    }

    fn report(&mut self, key: JobKey, report: Report) {
        self.turn(Some(KeeperInput::OwnHosts(FromWorker::Report(key, NodeId(0), report))));
    }

    fn hear_hosts(&mut self, message: FromWorker) {
        self.turn(Some(KeeperInput::OwnHosts(message)));
    }

    fn lose_host(&mut self, unaware_for: Duration) {
        let loss = Loss { reason: "gone".into(), unaware_for, is_its_own: true, is_redialled: true };
        self.hear_hosts(FromWorker::Lost(HostId(0), loss));
    }

    fn print(&mut self, key: JobKey, bytes: impl Into<Vec<u8>>) {
        let bytes = bytes.into();
        let chunk =
            Chunk { proc: Proc::default(), stream: Stream::Stdout, bytes, unfinished: false, label: Vec::new() };
        self.report(key, Report::Output(chunk));
    }

    fn end(&mut self, key: JobKey, exit: Exit) {
        let ending = Ending {
            proc: Proc::default(),
            pid: 7,
            exit,
            phase: Phase::Unconnected,
            links_mpi: false,
            was_stopped: false,
            usage: Usage { wall: SECOND, cpu: SECOND, peak_bytes: 1000 },
        };
        self.report(key, Report::Ended(ending));
        self.report(key, Report::Done);
    }

    fn answer(&mut self, key: JobKey, result: FileResult) {
        self.turn(Some(KeeperInput::Files(key, result)));
    }

    /// The first word of each new order for the run.
    fn orders(&mut self, key: JobKey) -> Vec<String> {
        let is_order = |action: &mut KeeperAction| matches!(action, KeeperAction::TellHosts(_, ToWorker::Order(job, ..)) if *job == key);
        let word = |action| match action {
            KeeperAction::TellHosts(_, ToWorker::Order(_, to, order)) if !to.is_empty() => Some(first_word(order)),
            _ => None,
        };
        self.actions.extract_if(.., is_order).filter_map(word).collect()
    }

    fn told(&mut self, client: ClientId) -> Vec<String> {
        let is_told =
            |action: &mut KeeperAction| matches!(action, KeeperAction::TellFront(front, _) if *front == client);
        let word =
            |action| if let KeeperAction::TellFront(_, message) = action { first_word(message) } else { String::new() };
        self.actions.extract_if(.., is_told).map(word).collect()
    }

    fn task(&mut self, key: JobKey) -> Option<FileTask> {
        match self
            .actions
            .extract_if(.., |action| matches!(action, KeeperAction::Files(_, job, _) if *job == key))
            .next()
        {
            Some(KeeperAction::Files(_, _, task)) => Some(task),
            _ => None,
        }
    }

    fn append(&mut self, key: JobKey) -> Append {
        let Some(FileTask::Append(append)) = self.task(key) else { panic!("nothing is appended") };
        append
    }

    fn verdict(&self, job: u32) -> Option<&Verdict> {
        self.state.verdicts.get(&JobId(job).into())
    }

    fn cause(&self, job: u32) -> Option<EndCause> {
        self.verdict(job).map(|verdict| verdict.ending.cause)
    }
}

fn first_word(message: impl std::fmt::Debug) -> String {
    format!("{message:?}").split(['(', ' ']).next().unwrap().into()
}

#[test]
fn a_plain_job_needs_no_file_and_its_verdict_waits_for_the_next_controller() {
    let mut bench = Bench::new();
    let key = bench.submit(1, spec(), None);
    bench.turn(Some(KeeperInput::Left(CONTROLLER)));
    bench.end(key, Exit::Code(0));
    assert!(!bench.actions.iter().any(|action| matches!(action, KeeperAction::Files(..))));
    bench.command(Command::Greet);
    let Some(KeeperAction::TellController(_, KeeperEvent::State(known))) = bench.actions.pop() else { panic!() };
    assert_eq!((known.runs.len(), known.verdicts[0].ending.cause), (0, EndCause::Completed));
    bench.command(Command::Settle(JobId(1).into()));
    assert_eq!(bench.cause(1), None);
}

#[test]
fn a_stalled_log_holds_up_its_own_job_alone_and_loses_nothing() {
    let mut bench = Bench::new();
    let stalled = bench.submit(1, spec(), None);
    bench.print(stalled, "first");
    assert_eq!(bench.append(stalled).bytes, b"first");
    bench.print(stalled, vec![b'x'; 2 << 20]);
    bench.wait(100 * SECOND);
    assert!(bench.orders(stalled).is_empty() && bench.task(stalled).is_none(), "no credit, and no second write");

    let other = bench.submit(2, spec(), None);
    bench.print(other, "words");
    bench.end(other, Exit::Code(0));
    assert_eq!(bench.cause(2), None, "its log is not written yet");
    bench.answer(other, FileResult::Appended(Ok(None)));
    assert_eq!(bench.cause(2), Some(EndCause::Completed));

    bench.answer(stalled, FileResult::Appended(Ok(None)));
    assert_eq!(bench.append(stalled).bytes.len(), 2 << 20);
    assert_eq!(bench.orders(stalled), ["Credit"]);
}

#[test]
fn a_stop_spares_a_finished_job_unless_its_log_stalls() {
    for (delay, cause) in [(SECOND, EndCause::Completed), (3 * SECOND, EndCause::PoolStopped)] {
        let mut bench = Bench::new();
        let key = bench.submit(1, spec(), None);
        bench.print(key, "words");
        bench.end(key, Exit::Code(0));
        bench.turn(Some(KeeperInput::Signalled));
        bench.wait(delay);
        bench.answer(key, FileResult::Appended(Ok(None)));
        assert_eq!(bench.cause(1), Some(cause));
    }
}

#[test]
fn a_cancelled_job_gets_credit_past_a_stalled_log_and_its_output_stays_queued() {
    let mut bench = Bench::new();
    let key = bench.submit(1, spec(), None);
    bench.print(key, "first");
    bench.append(key);
    bench.print(key, vec![b'x'; 2 << 20]);
    bench.command(Command::Halt(JobId(1).into(), EndCause::Cancelled));
    bench.wait(3 * SECOND);
    assert_eq!(bench.orders(key), ["Stop", "Finish", "Credit"]);
    bench.end(key, Exit::Signal(15));
    assert_eq!(bench.cause(1), Some(EndCause::Cancelled));
    assert!(bench.append(key).bytes.len() > 2 << 20);
}

#[test]
fn output_waits_for_room_and_keeps_its_order() {
    let mut bench = Bench::new();
    let key = bench.submit(1, spec(), None);
    bench.print(key, "one ");
    let refused = bench.append(key).bytes;
    bench.print(key, "two");
    bench.end(key, Exit::Code(0));
    bench.answer(key, FileResult::Appended(Err(WriteFailure::NoRoom(refused))));
    assert!(bench.task(key).is_none() && bench.cause(1).is_none());
    bench.wait(SECOND);
    assert_eq!(bench.append(key).bytes, b"one two");
}

#[test]
fn a_log_or_a_report_that_cannot_be_written_fails_a_job_that_has_ended_well() {
    let mut bench = Bench::new();
    let key = bench.submit(1, spec(), None);
    bench.print(key, "words");
    bench.end(key, Exit::Code(0));
    bench.answer(key, FileResult::Appended(Err(WriteFailure::Fatal("no log".into()))));
    bench.answer(key, FileResult::Appended(Ok(None)));
    assert_eq!(&*bench.verdict(1).unwrap().ending.message, "no log");

    let mut reporting = spec();
    reporting.request.supervision.report = Some("report".into());
    let key = bench.submit(2, reporting, None);
    bench.end(key, Exit::Code(0));
    assert!(matches!(bench.task(key), Some(FileTask::Report { path, .. }) if path.as_os_str() == "/work/report"));
    bench.answer(key, FileResult::Reported(Err("no report".into())));
    assert_eq!(bench.cause(2), Some(EndCause::Failed));
}

#[test]
fn a_job_whose_preparation_stalls_can_be_cancelled_and_then_never_starts() {
    let mut bench = Bench::new();
    bench.load(1, JobSpec { limits: None, ..spec() });
    let key = bench.start(JobId(1).into(), None, None);
    bench.command(Command::Halt(JobId(1).into(), EndCause::Cancelled));
    assert_eq!(bench.cause(1), Some(EndCause::Cancelled));
    bench.pass_preparation(key);
    assert!(bench.orders(key).is_empty());
}

/// Two elements with one output file, of which the first has been launched.
fn sharing_a_file(bench: &mut Bench) -> [JobKey; 2] {
    bench.load(1, JobSpec { output: Some(FilePattern("out".into())), ..spec() });
    let keys = [1, 2].map(|index| bench.start(RunId { job: JobId(1), element: Some(index) }, None, None));
    for key in keys {
        let Some(FileTask::Prepare(draft)) = bench.task(key) else { panic!() };
        bench.answer(key, FileResult::Prepared(draft.complete()));
    }
    keys
}

/// Whether the run has been launched, and if so, whether it empties its files.
fn empties(bench: &Bench, key: JobKey) -> Option<bool> {
    bench.actions.iter().find_map(|action| match action {
        KeeperAction::TellHosts(_, ToWorker::Order(job, _, Order::Setup(setup))) if *job == key => {
            Some(setup.stdio.kept.is_empty())
        }
        _ => None,
    })
}

fn refusal() -> Report {
    Report::Refused { world: WorldId(0), refusal: StartRefusal { status: 127, message: "on ash: no program".into() } }
}

#[test]
fn an_element_waits_until_the_first_user_of_its_file_has_emptied_it() {
    let mut bench = Bench::new();
    let [first, second] = sharing_a_file(&mut bench);
    assert_eq!([empties(&bench, first), empties(&bench, second)], [Some(true), None]);
    bench.report(first, Report::Prepared { world: WorldId(0), port: None });
    assert_eq!(empties(&bench, second), Some(false));
}

#[test]
fn an_element_that_is_refused_leaves_the_emptying_to_the_next() {
    let mut bench = Bench::new();
    let [first, second] = sharing_a_file(&mut bench);
    bench.report(first, refusal());
    bench.report(first, Report::Done);
    assert_eq!(empties(&bench, second), Some(true));
}

#[test]
fn a_job_that_another_has_crowded_out_runs_again_once_there_is_room() {
    let mut bench = Bench::new();
    let key = bench.submit(1, JobSpec { output: Some(FilePattern("out".into())), ..spec() }, None);
    bench.end(key, Exit::Code(1));
    for is_crowded_out in [true, true, false] {
        assert!(matches!(bench.task(key), Some(FileTask::CheckRoom(_))) && bench.cause(1).is_none());
        bench.answer(key, FileResult::Room(RoomAnswer { is_crowded_out, ..RoomAnswer::default() }));
        bench.wait(SECOND);
    }
    assert_eq!(bench.verdict(1).unwrap().next, Next::Requeue);
}

#[test]
fn a_time_limit_holds_without_a_controller_and_stands_still_in_suspension() {
    let mut bench = Bench::new();
    let key = bench.attach(Some(10 * SECOND), false);
    bench.command(Command::Suspend(JobId(1).into()));
    bench.wait(60 * SECOND);
    bench.command(Command::Resume(JobId(1).into()));
    bench.turn(Some(KeeperInput::Left(CONTROLLER)));
    bench.wait(9 * SECOND);
    assert_eq!(bench.orders(key), ["Suspend", "Resume"]);
    bench.wait(SECOND);
    assert_eq!(bench.orders(key), ["Stop", "Finish", "Credit"]);
    bench.end(key, Exit::Signal(15));
    assert_eq!(bench.cause(1), Some(EndCause::TimedOut));
}

#[test]
fn a_submitted_job_shows_its_stacks_before_the_time_limit_ends_it() {
    let mut bench = Bench::new();
    let mut watched = spec();
    watched.request.supervision.stacks = true;
    let key = bench.submit(1, watched, Some(SECOND));
    bench.command(Command::Halt(JobId(1).into(), EndCause::TimedOut));
    bench.wait(5 * SECOND);
    assert_eq!(bench.orders(key), ["Inspect"]);
    bench.report(key, Report::Inspected(NodeView::default()));
    assert_eq!(bench.orders(key), ["Stop", "Finish"]);
    assert!(bench.append(key).bytes.starts_with(b"muster: at the time limit"));
}

#[test]
fn a_front_that_never_shows_its_stacks_does_not_keep_its_cores() {
    let mut bench = Bench::new();
    let key = bench.attach(Some(SECOND), true);
    bench.wait(100 * SECOND);
    assert_eq!((bench.told(FRONT), bench.orders(key)), (vec!["TimeIsUp".to_string()], vec![]));
    bench.wait(30 * SECOND);
    assert_eq!(bench.orders(key)[0], "Stop");
}

#[test]
fn a_client_and_a_front_take_turns_to_inspect() {
    let mut bench = Bench::new();
    let key = bench.attach(None, false);
    bench.say(OTHER, ToKeeper::Stacks(JobId(1).into()));
    bench.order(Order::Inspect { stacks: false });
    assert_eq!(bench.orders(key), ["Inspect"]);
    bench.report(key, Report::Inspected(NodeView::default()));
    assert_eq!((bench.told(OTHER), bench.told(FRONT)), (vec!["Stacks".to_string()], vec![]));
    assert_eq!(bench.orders(key), ["Inspect"]);
    bench.report(key, Report::Inspected(NodeView::default()));
    assert_eq!(bench.told(FRONT), ["Report"]);
}

#[test]
fn a_job_has_no_verdict_until_the_launches_inside_it_have_ended() {
    let mut bench = Bench::new();
    let job = bench.submit(1, spec(), None);
    bench.say(FRONT, ToKeeper::Front(FromFront::Enter(JobId(1).into())));
    let step = JobKey(bench.state.next_key);
    bench.open(step, false);
    bench.end(job, Exit::Code(0));
    assert_eq!((bench.orders(step)[0].as_str(), bench.cause(1)), ("Stop", None));
    bench.end(step, Exit::Signal(15));
    assert_eq!(bench.cause(1), Some(EndCause::Completed));
    assert_eq!(bench.verdict(1).unwrap().ending.usage, RunUsage { signal: None, cpu: 2_000_000, peak_bytes: 1000 });
}

#[test]
fn a_verdict_has_the_signal_and_the_usage_whoever_drives_the_job() {
    let mut bench = Bench::new();
    let attached = bench.attach(None, false);
    let submitted = bench.submit(2, spec(), None);
    bench.end(attached, Exit::Signal(11));
    bench.say(FRONT, ToKeeper::Front(FromFront::Concluded(139, String::new())));
    bench.end(submitted, Exit::Signal(11));
    for job in [1, 2] {
        let usage = RunUsage { signal: Some(11), cpu: 1_000_000, peak_bytes: 1000 };
        assert_eq!(bench.verdict(job).unwrap().ending.usage, usage);
    }
}

#[test]
fn a_rank_that_dies_of_sigterm_just_before_the_pool_stops_has_not_failed() {
    for (delay, cause) in [(SECOND / 2, EndCause::PoolStopped), (2 * SECOND, EndCause::Failed)] {
        let mut bench = Bench::new();
        let key = bench.submit(1, spec(), None);
        bench.end(key, Exit::Signal(15));
        bench.wait(delay);
        bench.turn(Some(KeeperInput::Signalled));
        assert_eq!(bench.cause(1), Some(cause));
    }
}

#[test]
fn a_worker_is_lost_when_it_falls_silent_but_not_when_the_keeper_was_stopped() {
    let mut bench = Bench::new();
    bench.say(OTHER, ToKeeper::Worker(FromWorker::Join(vec![(HostId(0), node("birch"))])));
    bench.now += 3600 * SECOND;
    bench.turn(None);
    assert_eq!(bench.state.hosts.why_unusable("birch"), None);
    bench.wait(6 * SECOND);
    assert_eq!(bench.state.hosts.find("birch").node.contact, Contact::Silent);
    bench.wait(4 * SECOND);
    assert_eq!(bench.state.hosts.why_unusable("birch"), Some("'muster pool join' has fallen silent"));
}

#[test]
fn a_refusal_names_its_node_and_its_reason() {
    let mut bench = Bench::new();
    bench.load(1, spec());
    let key = bench.start(JobId(1).into(), None, None);
    bench.report(key, refusal());
    bench.report(key, Report::Done);
    let blame = Blame::Refused { node: "ash".into(), reason: "no program".into(), has_begun: false };
    assert_eq!(bench.verdict(1).unwrap().blame, Some(blame));
}

#[test]
fn a_run_on_a_lost_host_has_no_verdict_until_that_side_must_have_ended_it() {
    for (unaware_for, was_stopping, seconds) in [(0, false, 3), (8, false, 11), (0, true, 33)] {
        let mut bench = Bench::new();
        bench.submit(1, spec(), None);
        if was_stopping {
            bench.command(Command::Halt(JobId(1).into(), EndCause::Preempted));
        }
        bench.lose_host(unaware_for * SECOND);
        bench.wait(seconds * SECOND - SECOND / 10);
        assert_eq!(bench.cause(1), None);
        bench.wait(SECOND / 10);
        let blame = (!was_stopping).then_some(Blame::Lost { runs_on_node: 1 });
        assert_eq!(bench.verdict(1).unwrap().blame, blame);
    }
}

#[test]
fn the_new_agent_of_a_lost_host_says_when_the_old_attempt_is_gone() {
    let mut bench = Bench::new();
    bench.submit(1, spec(), None);
    bench.lose_host(Duration::ZERO);
    bench.hear_hosts(FromWorker::Back(HostId(0), Node { contact: Contact::Fresh, ..node("ash") }));
    bench.wait(10 * SECOND);
    assert_eq!(bench.cause(1), None, "it has found something left");
    bench.hear_hosts(FromWorker::Alone(HostId(0)));
    assert_eq!(bench.cause(1), Some(EndCause::NodeLost));
}

#[test]
fn a_loss_just_ahead_of_the_allocations_end_is_not_the_jobs_doing() {
    let mut bench = Bench::new();
    bench.submit(1, spec(), None);
    bench.lose_host(Duration::ZERO);
    bench.turn(Some(KeeperInput::Signalled));
    assert_eq!(bench.verdict(1).unwrap().blame, None);
}

#[test]
fn a_stop_waits_for_a_silent_host_only_as_long_as_a_checkpoint_takes() {
    let mut bench = Bench::new();
    bench.submit(1, spec(), None);
    bench.hear_hosts(FromWorker::Silent(vec![HostId(0)]));
    bench.command(Command::Halt(JobId(1).into(), EndCause::PoolStopped));
    bench.wait(29 * SECOND);
    assert_eq!(bench.cause(1), None);
    bench.wait(SECOND);
    let verdict = bench.verdict(1).unwrap();
    assert_eq!((verdict.ending.cause, verdict.remnant.as_ref().unwrap().expected), (EndCause::PoolStopped, 46_000_000));
}

#[test]
fn a_job_that_has_ended_well_behind_an_outage_has_not_timed_out() {
    let mut bench = Bench::new();
    let key = bench.submit(1, spec(), Some(SECOND));
    bench.wait(5 * SECOND);
    bench.end(key, Exit::Code(0));
    assert_eq!(bench.cause(1), Some(EndCause::Completed));
}

#[test]
fn a_time_limit_counts_from_the_start_and_not_from_the_controllers_decision() {
    let mut bench = Bench::new();
    let key = bench.submit(1, spec(), Some(10 * SECOND));
    bench.command(Command::Halt(JobId(1).into(), EndCause::TimedOut));
    bench.wait(9 * SECOND);
    assert!(bench.orders(key).is_empty());
    bench.wait(SECOND);
    assert_eq!(bench.orders(key)[0], "Stop");
}

proptest! {
    #[test]
    fn a_run_gets_one_stop_at_most_and_exactly_one_verdict(
        happenings in prop::collection::vec(0..10u8, 0..20),
        stacks: bool,
    ) {
        let mut bench = Bench::new();
        let mut reporting = spec();
        reporting.request.supervision.report = Some("report".into());
        reporting.request.supervision.stacks = stacks;
        let key = bench.submit(1, reporting, Some(5 * SECOND));
        let id = JobId(1).into();
        let finish_task = |bench: &mut Bench| match bench.task(key) {
            Some(FileTask::Report { .. }) => bench.answer(key, FileResult::Reported(Ok(()))),
            Some(_) => bench.answer(key, FileResult::Appended(Ok(None))),
            None => {}
        };
        for happening in happenings {
            match happening {
                0 => bench.print(key, "words"),
                1 => finish_task(&mut bench),
                2 => bench.wait(3 * SECOND),
                3 => bench.command(Command::Halt(id, EndCause::Cancelled)),
                4 => bench.command(Command::Suspend(id)),
                5 => bench.command(Command::Resume(id)),
                6 => bench.lose_host(Duration::ZERO),
                7 => bench.turn(Some(KeeperInput::Signalled)),
                8 => bench.end(key, Exit::Signal(15)),
                _ => bench.end(key, Exit::Code(0)),
            }
        }
        bench.end(key, Exit::Code(0));
        for _ in 0..5 {
            bench.wait(10 * SECOND);
            finish_task(&mut bench);
        }
        let is_verdict = |action: &&KeeperAction| matches!(action, KeeperAction::TellController(_, KeeperEvent::Ended(_)));
        prop_assert_eq!(bench.actions.iter().filter(is_verdict).count(), 1);
        prop_assert!(bench.orders(key).iter().filter(|order| *order == "Stop").count() <= 1);
        prop_assert!(bench.state.runs.is_empty() && bench.state.timers.is_empty());
    }
}

#[test]
fn a_step_waits_for_the_one_before_and_both_are_recorded() {
    let mut bench = Bench::new();
    let job = bench.submit(1, JobSpec { is_script: true, ..spec() }, None);
    let mut request = spec().request;
    request.resources.step = Some(Default::default());
    let nodes = muster_plan::LaunchNodes::in_grant(&bench.state.runs[&job].grant, request, "head", None).unwrap();
    let ask = FromFront::AskStep(nodes.step_demand(true).unwrap().into());
    let started = FromFront::StepStarted { name: "solve".into(), nodes: "ash".into(), tasks: 1 };
    let is_start = |told: &ToFront| matches!(told, ToFront::Step(muster_plan::steps::StepAnswer::Start { .. }));
    let has_started = |bench: &Bench, front| {
        bench.actions.iter().any(|it| matches!(it, KeeperAction::TellFront(to, told) if *to == front && is_start(told)))
    };
    for front in [FRONT, OTHER] {
        bench.say(front, ToKeeper::Front(FromFront::Enter(JobId(1).into())));
        bench.say(front, ToKeeper::Front(ask.clone()));
    }
    bench.say(FRONT, ToKeeper::Front(started.clone()));
    assert!(has_started(&bench, FRONT) && !has_started(&bench, OTHER));
    bench.say(FRONT, ToKeeper::Front(FromFront::Concluded(3, String::new())));
    assert!(has_started(&bench, OTHER));
    bench.say(OTHER, ToKeeper::Front(started));
    bench.command(Command::Greet);
    let Some(KeeperAction::TellController(_, KeeperEvent::State(state))) = bench.actions.last() else { panic!() };
    let ends: Vec<_> = state.steps.iter().map(|(_, _, step)| (step.number, step.end.map(|end| end.status))).collect();
    assert_eq!(ends, [(0, Some(Some(3))), (1, None)]);
}
