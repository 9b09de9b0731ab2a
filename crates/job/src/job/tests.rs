use super::*;
use muster_message::{FenceId, FenceKey, QuestionId, Spawn, SpawnApp, StartRefusal, Usage, WireAnswer, WorldShare};
use muster_model::{AppId, Program, Protocol, RankBinding};
use proptest::prelude::*;
use std::time::Duration;

const SECOND: Duration = Duration::from_secs(1);

/// Four ranks on two of three hosts.
pub fn launch(supervision: Supervision) -> Launch {
    let share = WorldShare { rank_bindings: vec![RankBinding::default(); 2], ..WorldShare::default() };
    let map = [0, 0, 1, 1].map(|node| (NodeId(node), AppId(0))).into_iter().collect();
    Launch {
        world: World { map, programs: vec![Program::default()], ..World::default() },
        shares: vec![share.into(); 2],
        places: ["a", "b", "c"].map(|host| LaunchHost { host: host.into(), slots: 2, ..LaunchHost::default() }).into(),
        topologies: vec![Topology::default()],
        supervision,
        ..Launch::default()
    }
}

fn running(supervision: Supervision, now: Instant) -> Job {
    let mut job = Job::start(launch(supervision), now);
    for node in 0..2 {
        job.hear(NodeId(node), Report::Prepared { world: WorldId(0), port: None }, now);
    }
    job.actions();
    job
}

fn end(job: &mut Job, rank: u32, exit: Exit, phase: Phase, was_stopped: bool) {
    let proc = Proc::new(0, rank);
    let ending = Ending { proc, pid: 7, exit, phase, links_mpi: false, was_stopped, usage: Usage::default() };
    job.hear(NodeId(rank / 2), Report::Ended(ending), Instant::now());
}

fn stall(job: &mut Job, rank: u32, now: Instant) {
    let key = FenceKey { members: Procs::of(WorldId(0), (0..4).into()), purpose: String::new() };
    let fence = FenceId { key, round: 0 };
    let waiting = Procs::from_iter([Proc::new(0, rank)]);
    job.hear(
        NodeId(rank / 2),
        Report::Wire(WireReport::Stalled { fence, protocol: Protocol::Pmix, waiting, needs_all: true }),
        now,
    );
}

fn sends(job: &mut Job, wanted: impl Fn(&Order) -> bool) -> Option<String> {
    job.actions().into_iter().find_map(|action| match action {
        Action::Send(nodes, order) if wanted(&order) => Some(nodes.to_string()),
        _ => None,
    })
}

#[test]
fn nothing_starts_unless_every_node_has_prepared() {
    let now = Instant::now();
    let mut job = Job::start(launch(Supervision::default()), now);
    job.hear(NodeId(0), Report::Prepared { world: WorldId(0), port: None }, now);
    let refusal = StartRefusal { status: 127, message: "no such program".into() };
    job.hear(NodeId(1), Report::Refused { world: WorldId(0), refusal }, now);
    assert_eq!(sends(&mut job, |order| matches!(order, Order::Start { .. })), None);
    assert_eq!((job.verdict().status(), job.verdict().lines()), (127, vec!["no such program".into()]));
}

#[test]
fn the_quick_start_is_what_every_node_has_chosen() {
    let now = Instant::now();
    let variables = |names: &[&str]| Vec::from_iter(names.iter().map(|name| (name.to_string(), "1".to_owned())));
    let mut job = Job::start(launch(Supervision::default()), now);
    job.actions();
    for (node, names) in [(NodeId(0), ["A", "B"]), (NodeId(1), ["B", "C"])] {
        job.hear(node, Report::QuickStart(variables(&names)), now);
        job.hear(node, Report::Prepared { world: WorldId(0), port: None }, now);
    }
    let orders = [Order::QuickStart(variables(&["B"])), Order::Start { world: WorldId(0), port: None }];
    assert_eq!(job.actions(), orders.map(|order| Action::Send((0..2).into(), order)));
}

#[test]
fn the_report_keeps_the_culprit_apart_from_those_that_were_stopped() {
    let mut job = running(Supervision::default(), Instant::now());
    end(&mut job, 2, Exit::Signal(11), Phase::Connected, false);
    end(&mut job, 3, Exit::Code(4), Phase::Connected, false);
    for rank in 0..2 {
        end(&mut job, rank, Exit::Signal(15), Phase::Connected, true);
    }
    let lines = [
        "rank 2 (pid 7 on b) was killed by SIGSEGV",
        "after that, rank 3 (pid 7 on b) exited with status 4",
        "ranks 0-1 were then stopped",
    ];
    assert_eq!((job.verdict().status(), job.verdict().lines()), (139, lines.map(String::from).into()));
}

#[test]
fn an_early_zero_ends_the_job_only_once_somebody_waits() {
    let now = Instant::now();
    let mut job = running(Supervision::default(), now);
    end(&mut job, 0, Exit::Code(0), Phase::Unconnected, false);
    assert!(!job.is_stopping());
    stall(&mut job, 3, now);
    assert_eq!((job.is_stopping(), job.verdict().status()), (true, 1));
}

#[test]
fn keep_going_holds_until_the_failed_rank_is_waited_for() {
    let now = Instant::now();
    let mut job = running(Supervision { keep_going: true, ..Supervision::default() }, now);
    end(&mut job, 0, Exit::Code(3), Phase::Unconnected, false);
    assert!(!job.is_stopping());
    stall(&mut job, 3, now);
    assert_eq!((job.is_stopping(), job.verdict().status()), (true, 3));
}

#[test]
fn a_slow_start_up_names_the_missing_ranks_once() {
    let now = Instant::now();
    let mut job = running(Supervision::default(), now);
    for rank in [0, 3] {
        stall(&mut job, rank, now);
    }
    job.tick(job.deadline().unwrap());
    assert_eq!(job.actions(), [Action::Say("the start-up has been waiting 10s for ranks 1-2 to call MPI_Init".into())]);
    assert_eq!((job.deadline(), job.is_stopping()), (None, false));
}

#[test]
fn suspension_does_not_count_against_the_time_limit() {
    let now = Instant::now();
    let mut job = running(Supervision { time_limit: Some(2 * SECOND), ..Supervision::default() }, now);
    job.suspend(now + SECOND);
    job.tick(now + 9 * SECOND);
    job.resume(now + 10 * SECOND);
    assert_eq!((job.is_stopping(), job.deadline()), (false, Some(now + 11 * SECOND)));
    job.tick(now + 11 * SECOND);
    assert_eq!(job.verdict().status(), 124);
}

#[test]
fn a_spawn_opens_an_unused_host_and_a_refused_one_frees_it() {
    let now = Instant::now();
    let mut job = running(Supervision::default(), now);
    let apps = vec![SpawnApp { count: 2, ..SpawnApp::default() }];
    let question = WireQuestion::Spawn(Spawn { apps, stored: Vec::new() });
    job.hear(NodeId(0), Report::Wire(WireReport::Ask { id: QuestionId(1), proc: Proc::default(), question }), now);
    assert_eq!(sends(&mut job, |order| matches!(order, Order::Setup(_))).as_deref(), Some("2"));
    let refusal = StartRefusal { status: 127, message: "no such program".into() };
    job.hear(NodeId(2), Report::Refused { world: WorldId(1), refusal }, now);
    let denial = Order::Wire(WireOrder::Answer { id: QuestionId(1), answer: WireAnswer::Failed });
    assert_eq!(sends(&mut job, |order| *order == denial).as_deref(), Some("0"));
    for rank in 0..4 {
        end(&mut job, rank, Exit::Code(0), Phase::Finalized, false);
    }
    assert_eq!(sends(&mut job, |order| *order == Order::Finish).as_deref(), Some("0-2"));
    assert_eq!(job.verdict().status(), 0);
}

fn said(job: &mut Job) -> Vec<String> {
    job.actions()
        .into_iter()
        .filter_map(|action| if let Action::Say(line) = action { Some(line) } else { None })
        .collect()
}

#[test]
fn silence_gets_one_notice_and_ends_nothing() {
    let now = Instant::now();
    let mut job = running(Supervision::default(), now);
    for node in 0..2 {
        job.hear(NodeId(node), Report::Silent(300 * SECOND), now);
    }
    assert_eq!(said(&mut job), ["no word from a,b; the job waits, and ends if that lasts 5m (--host-timeout)"]);
    job.tick(now + 3600 * SECOND);
    job.hear(NodeId(1), Report::Heard, now);
    assert_eq!((said(&mut job), job.is_stopping()), (vec!["b can be heard again".into()], false));
}

#[test]
fn after_a_signal_a_silent_node_is_waited_for_until_its_grace_is_over() {
    for (number, grace) in [(signal::INT, 2), (signal::TERM, 30)] {
        let now = Instant::now();
        let mut job = running(Supervision::default(), now);
        job.interrupt(number, muster_message::Origin::Request);
        job.tick(now);
        job.hear(NodeId(0), Report::Done, now);
        assert_eq!(job.deadline(), None);
        job.hear(NodeId(1), Report::Silent(300 * SECOND), now);
        assert_eq!(job.deadline(), Some(now + grace * SECOND));
        job.tick(now + grace * SECOND);
        assert_eq!((job.is_over(), job.verdict().status()), (true, 128 + number as u8));
    }
}

#[test]
fn a_time_limit_that_has_stopped_no_rank_is_no_failure() {
    for (was_stopped, status) in [(false, 0), (true, 124)] {
        let now = Instant::now();
        let mut job = running(Supervision { time_limit: Some(SECOND), ..Supervision::default() }, now);
        job.tick(now + SECOND);
        for rank in 0..4 {
            end(&mut job, rank, Exit::Code(0), Phase::Finalized, was_stopped && rank == 3);
        }
        for node in 0..2 {
            job.hear(NodeId(node), Report::Done, now);
        }
        assert_eq!(job.verdict().status(), status);
    }
}

fn recovering(now: Instant) -> Job {
    let mut job = running(Supervision { keep_going: true, ..Supervision::default() }, now);
    job.setup.recovery = Some(muster_model::Recovery::OpenMpi);
    job
}

fn ask(job: &mut Job, question: WireQuestion) {
    let ask = WireReport::Ask { id: QuestionId(1), proc: Proc::default(), question };
    job.hear(NodeId(0), Report::Wire(ask), Instant::now());
}

fn answer(job: &mut Job) -> Option<WireAnswer> {
    job.actions().into_iter().find_map(|action| match action {
        Action::Send(_, Order::Wire(WireOrder::Answer { answer, .. })) => Some(answer),
        _ => None,
    })
}

/// Carries the notes between two jobs over `links` links, until they have no more to say.
fn carry(jobs: &mut [Job; 2], links: u64) {
    use muster_message::{MeetingCall, MeetingNews, PeerId};
    let now = Instant::now();
    while let calls = jobs.each_mut().map(Job::meeting_calls)
        && calls.iter().any(|calls| !calls.is_empty())
    {
        for (from, call) in
            calls.into_iter().enumerate().flat_map(|(from, all)| all.into_iter().map(move |it| (from, it)))
        {
            match call {
                MeetingCall::Tell(link, note) => jobs[1 - from].hear_meeting(MeetingNews::Said(link, note), now),
                MeetingCall::Join => {
                    // The first job joins first.
                    for link in (0..links).filter(|_| from == 1) {
                        jobs.iter_mut().for_each(|job| job.hear_meeting(MeetingNews::Linked(PeerId(link)), now));
                    }
                    jobs[from].hear_meeting(MeetingNews::Joined, now);
                }
            }
        }
    }
}

proptest! {
    #[test]
    fn a_fence_is_released_once_whenever_the_other_nodes_ranks_go(
        steps in Just(vec![0, 2, 3]).prop_shuffle(),
        is_lost: bool,
    ) {
        let now = Instant::now();
        let mut job = recovering(now);
        let fence = FenceId { key: FenceKey { members: Procs::of(WorldId(0), (0..4).into()), purpose: String::new() }, round: 0 };
        let arrival = muster_message::FenceArrival { fence, nodes: (0..2).into(), arrived: (0..1).into(), puts: Vec::new() };
        for step in steps {
            match step {
                0 => job.hear(NodeId(0), Report::Wire(WireReport::ArrivedAlone(arrival.clone())), now),
                3 if is_lost => job.hear(NodeId(1), Report::Lost("it is silent".into()), now),
                rank => end(&mut job, rank, Exit::Signal(9), Phase::Connected, false),
            }
        }
        let is_release = |action: &Action| matches!(action, Action::Send(_, Order::Wire(WireOrder::Release { .. })));
        prop_assert_eq!(job.actions().into_iter().filter(is_release).count(), 1);
        for rank in 0..2 {
            end(&mut job, rank, Exit::Code(0), Phase::Finalized, false);
        }
        prop_assert!(sends(&mut job, |order| *order == Order::Finish).is_some());
        prop_assert_eq!(job.verdict().status(), 0);
    }

    #[test]
    fn another_launch_sees_a_name_of_its_group_or_a_port_and_only_once(
        groups in [prop::option::of("[ab]"), prop::option::of("[ab]")],
        key in "sea|7\\.0:12:accept",
        links in 1..3u64,
    ) {
        let mut number = 0;
        let mut jobs = groups.clone().map(|name_group| {
            let mut launch = Launch { name_group, ..launch(Supervision::default()) };
            number += 1;
            launch.setup.name = crate::name(number);
            Job::start(launch, Instant::now())
        });
        let persistence = Persistence::FirstRead;
        let name = muster_message::Name { key: key.clone(), owner: Proc::default(), launch: None, value: Default::default(), persistence };
        ask(&mut jobs[0], WireQuestion::Publish(vec![name]));
        carry(&mut jobs, links);
        prop_assert_eq!(answer(&mut jobs[0]), Some(WireAnswer::Done));
        let is_shared = key != "sea" || (groups[0].is_some() && groups[0] == groups[1]);
        for (reader, finds) in [(1, is_shared), (0, !is_shared)] {
            let timeout = if finds { SECOND } else { Duration::ZERO };
            ask(&mut jobs[reader], WireQuestion::Lookup { keys: vec![key.clone()], timeout });
            carry(&mut jobs, links);
            prop_assert_eq!(matches!(answer(&mut jobs[reader]).unwrap(), WireAnswer::Found(_)), finds);
        }
    }

    #[test]
    fn the_status_is_the_first_failure_and_the_job_always_finishes(
        order in Just(vec![0, 1, 2, 3]).prop_shuffle(),
        codes in prop::collection::vec(prop_oneof![Just(0), any::<u8>()], 4),
        keep_going: bool,
    ) {
        let mut job = running(Supervision { keep_going, ..Supervision::default() }, Instant::now());
        for (&rank, &code) in order.iter().zip(&codes) {
            end(&mut job, rank, Exit::Code(code), Phase::Finalized, false);
        }
        prop_assert_eq!(job.verdict().status(), codes.into_iter().find(|&code| code != 0).unwrap_or(0));
        prop_assert_eq!(sends(&mut job, |order| *order == Order::Finish), Some("0-1".into()));
    }

    #[test]
    fn an_abort_never_gives_zero(code in prop_oneof![Just(0), Just(256), any::<i32>()]) {
        let now = Instant::now();
        let mut job = running(Supervision::default(), now);
        let abort = WireReport::Abort { proc: Proc::default(), code, message: String::new() };
        job.hear(NodeId(0), Report::Wire(abort), now);
        prop_assert_eq!(i32::from(job.verdict().status()), if code & 255 == 0 { 1 } else { code & 255 });
    }
}
