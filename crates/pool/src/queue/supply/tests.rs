//! The queue against a pretended batch system, with controllers that die at any point.

use crate::errands::{Errand, Finding, Outcome, Task};
use crate::job_table::JobTable;
use crate::journal::format::{EndCause, RunEnd};
use crate::nodes::{Contact, JoinTerms, Node};
use crate::protocol::{Command, KeeperEvent, KeeperState, Next, Verdict};
use crate::queue::Queue;
use crate::queue::tests::{nodes, spec};
use muster_api::{AllocRemove, BatchKind, JobState, SourceSpec, Verb};
use muster_batch::submit::Standing;
use muster_model::resources::{JobId, RunId, Time};
use proptest::prelude::*;
use std::collections::BTreeMap;

/// Each allocation is one node of two cores.
struct World {
    queue: Queue,
    /// The batch system's jobs by name, each with its node once it has joined.
    batch: BTreeMap<String, Option<Node>>,
    all_nodes: Vec<Node>,
    runs: BTreeMap<RunId, (u32, String)>,
    /// When each submission came.
    asked: Vec<u64>,
    refuses: bool,
    /// A submission is queued although its command fails.
    loses_answers: bool,
    errands: Vec<Errand>,
}

fn source(flags: &str, max_allocations: u32) -> SourceSpec {
    SourceSpec {
        system: BatchKind::Slurm,
        flags: flags.split(' ').chain(["--exclusive"]).map(Into::into).collect(),
        environment: Default::default(),
        folder: "/".into(),
        setup: None,
        max_allocations,
        max_queued: None,
        max_node_hours: None,
        idle_timeout: 5_000_000,
        warn_before: None,
        drain_before: None,
    }
}

impl World {
    fn new(source: SourceSpec) -> Self {
        let keeper = KeeperState { awaits_nodes: true, ..KeeperState::default() };
        let mut queue = Queue::resume(JobTable::default(), keeper, None, 0, Time::ZERO).unwrap();
        queue.add_source(source, 7).unwrap();
        let (batch, all_nodes, runs, asked, errands) = Default::default();
        Self { queue, batch, all_nodes, runs, asked, refuses: false, loses_answers: false, errands }
    }

    fn submit(&mut self, line: &str) {
        let admitted = self.queue.admit(spec(line), None, &mut Vec::new()).unwrap();
        self.queue.enqueue(admitted);
    }

    fn perform(&mut self, task: Task) -> Outcome {
        match task {
            Task::Submit { allocation, name, .. } => {
                self.asked.push(self.queue.now.as_secs());
                self.batch.extend((!self.refuses).then_some((name, None)));
                let id = if self.refuses || self.loses_answers { Err("sbatch: no".into()) } else { Ok("9".into()) };
                Outcome::Submitted { allocation, id }
            }
            Task::LookUp(tickets) => {
                let findings = tickets.into_iter().map(|(allocation, ticket)| {
                    let standing = match self.batch.get(&ticket.name) {
                        Some(Some(_)) => Standing::Running { id: "9".into() },
                        Some(None) => Standing::Queued { id: "9".into(), reason: "Priority".into() },
                        None => Standing::Over(None),
                    };
                    Finding { allocation, standing, last_words: None }
                });
                Outcome::LookedUp(Ok(findings.collect()))
            }
            Task::Cancel(tickets) => {
                tickets.iter().for_each(|(_, ticket)| self.end(&ticket.name));
                Outcome::Cancelled { allocations: tickets.into_iter().map(|(id, _)| id).collect(), error: None }
            }
        }
    }

    fn obey(&mut self) {
        for command in std::mem::take(&mut self.queue.output).commands {
            match command {
                Command::Start { run, attempt, .. } => {
                    let node = self.queue.job_table.run(run).unwrap().parts[0].node.to_string();
                    assert!(
                        self.batch.values().flatten().any(|it| it.name == node),
                        "{run} starts on a node that has left"
                    );
                    self.runs.insert(run, (attempt, node));
                }
                Command::LetGo(id) => {
                    let is_meant = |node: &Node| node.terms.as_ref().is_some_and(|terms| terms.id == id);
                    let name =
                        self.batch.iter().find(|(_, node)| node.iter().any(is_meant)).map(|(name, _)| name.clone());
                    name.iter().for_each(|name| self.end(name));
                }
                _ => {}
            }
        }
    }

    fn pass(&mut self, seconds: u64) {
        for _ in 0..seconds {
            self.queue.set_time(self.queue.now + Time::from_secs(1));
            for errand in std::mem::take(&mut self.errands) {
                let outcome = self.perform(errand.task);
                self.queue.take_outcome(errand.source, outcome);
            }
            self.queue.decide();
            self.obey();
            self.errands = self.queue.review_supply();
            self.obey();
        }
    }

    /// The batch system starts one of its queued jobs.
    fn start_one(&mut self) {
        let Some((name, place)) = self.batch.iter_mut().find(|(_, node)| node.is_none()) else { return };
        let terms = JoinTerms {
            id: self.all_nodes.len() as u64,
            idle_timeout: Some(Time::from_secs(5)),
            drain_ahead: Time::from_secs(60),
            allocation: Some(name.clone()),
        };
        let ends = Some(self.queue.now + Time::from_secs(540));
        let node = Node { name: format!("n{}", terms.id), terms: Some(terms), ends, ..nodes().remove(0) };
        self.all_nodes.push(place.insert(node.clone()).clone());
        self.queue.hear(KeeperEvent::Joined(vec![node]));
        self.obey();
    }

    fn end_runs(&mut self, cause: EndCause, on: impl Fn(&str) -> bool) {
        for (run, (attempt, _)) in self.runs.extract_if(.., |_, (_, node)| on(node)).collect::<Vec<_>>() {
            let ending = RunEnd { at: 0, cause, status: None, message: "".into(), usage: Default::default() };
            self.queue.hear(KeeperEvent::Ended(Verdict {
                run,
                attempt,
                ending,
                next: Next::AsItEnded,
                blame: None,
                remnant: None,
            }));
        }
    }

    fn end(&mut self, name: &str) {
        let Some(node) = self.batch.remove(name).flatten() else { return };
        let gone = Contact::Gone("it has ended".into());
        self.all_nodes.iter_mut().find(|it| it.name == node.name).unwrap().contact = gone.clone();
        self.queue.hear(KeeperEvent::Contact(vec![node.name.clone()], gone));
        self.end_runs(EndCause::NodeLost, |name| name == node.name);
    }

    /// The errands under way may have been done, and their outcomes are lost.
    fn crash(&mut self, are_done: bool) {
        for errand in std::mem::take(&mut self.errands).into_iter().filter(|_| are_done) {
            self.perform(errand.task);
        }
        let mut job_table = JobTable::default();
        self.queue.job_table.records().for_each(|record| job_table.apply(record).unwrap());
        assert_eq!(job_table, self.queue.job_table);
        let runs = self.runs.iter().map(|(&run, &(attempt, _))| (run, attempt)).collect();
        let keeper = KeeperState { nodes: self.all_nodes.clone(), runs, awaits_nodes: true, ..KeeperState::default() };
        self.queue = Queue::resume(job_table, keeper, None, 0, self.queue.now).unwrap();
        self.obey();
    }

    /// Lets one allocation come and go, so that the pool knows their shape.
    fn learn(&mut self) {
        self.submit("");
        self.pass(3);
        self.start_one();
        self.pass(2);
        self.end_runs(EndCause::Completed, |_| true);
        self.pass(15);
        assert!(self.batch.is_empty());
        self.asked.clear();
    }

    fn why(&self, job: u32) -> String {
        self.queue.why(JobId(job).into()).unwrap().reason
    }
}

#[test]
fn one_allocation_is_asked_for_until_their_shape_is_known_and_then_as_many_as_the_jobs_fill() {
    let mut world = World::new(source("-N1 -t10", 9));
    world.submit("-a 1-7");
    world.pass(60);
    assert_eq!(world.asked.len(), 1);
    assert!(world.why(1).ends_with("allocation 1 (batch job 9) is queued for the reason Priority"), "{}", world.why(1));
    world.start_one();
    world.pass(60);
    assert_eq!((world.runs.len(), world.asked.len()), (2, 4));
}

#[test]
fn nothing_is_asked_for_jobs_that_could_not_start_or_would_not_fit() {
    let mut world = World::new(source("-N1 -t10", 9));
    world.learn();
    let lines = ["--hold", "-d afterok:2", "-b now+1h", "-n 3", "-N 2", "-t 9", "--mem 2000", "--gres gpu:1", "-w ash"];
    lines.into_iter().for_each(|line| world.submit(line));
    world.pass(60);
    assert_eq!(world.asked, [0; 0]);
    for (job, reason) in [(5, "3 CPUs"), (6, "2 nodes"), (7, "time limit"), (8, "2000 MB"), (9, "gpu")] {
        let why = world.why(job);
        assert!(why.split_once("source 1 could not hold it").is_some_and(|(_, it)| it.contains(reason)), "{why}");
    }
    assert!(!world.queue.expects_nodes());
    world.submit("-a 1-100%3 -t 8 -x ash");
    world.pass(60);
    assert_eq!(world.asked.len(), 2);
}

#[test]
fn a_source_that_fails_is_asked_ever_more_seldom_and_recovers() {
    let mut world = World::new(source("-N1", 9));
    world.refuses = true;
    world.submit("-a 1-9");
    world.pass(9000);
    let pauses: Vec<_> = world.asked.windows(2).map(|pair| (pair[1] - pair[0]) / 10).collect();
    assert_eq!(pauses, [1, 2, 4, 8, 16, 32, 64, 128, 180, 180, 180]);
    assert!(world.why(1).contains("sbatch: no"));
    world.refuses = false;
    world.pass(1800);
    world.start_one();
    world.pass(10);
    assert_eq!((world.batch.len(), world.queue.job_table.supply.sources[&1].failures), (5, 0));
}

#[test]
fn an_allocation_that_runs_none_of_its_jobs_counts_as_a_failure() {
    let mut world = World::new(source("-N1", 1));
    world.submit("");
    world.pass(3);
    world.queue.record(crate::journal::format::Record::Drain { node: "n0".into(), is_drained: true });
    world.start_one();
    world.pass(5);
    assert!(world.why(1).contains("has run none of the waiting jobs, and it has been drained"), "{}", world.why(1));
}

#[test]
fn a_queued_allocation_outlasts_a_short_lull() {
    let mut world = World::new(source("-N1", 1));
    world.submit("");
    world.pass(5);
    for (lull, left) in [(3, 1), (9, 0)] {
        world.queue.act(Verb::Hold, None);
        world.pass(lull);
        assert_eq!((world.batch.len(), world.asked.len()), (left, 1));
        world.queue.act(Verb::Release, None);
        world.pass(1);
    }
}

#[test]
fn the_node_hours_count_what_is_queued_in_full_and_what_has_ended_as_it_was_used() {
    let mut world = World::new(SourceSpec { max_node_hours: Some(0.4), ..source("-N1 -t10", 9) });
    world.learn();
    world.submit("-a 1-99");
    world.pass(30);
    assert_eq!(world.asked.len(), 2);
    world.start_one();
    world.start_one();
    world.pass(500);
    assert_eq!(world.queue.status().nodes.last().unwrap().reason.as_deref(), Some("its allocation is about to end"));
    world.end_runs(EndCause::Completed, |_| true);
    world.pass(60);
    assert!(world.batch.is_empty() && world.runs.is_empty() && world.why(2).contains("--max-node-hours"));
    assert!(!world.queue.expects_nodes());
}

#[test]
fn a_removed_source_finishes_its_jobs_unless_it_is_to_end_now() {
    let mut world = World::new(source("-N1", 2));
    world.submit("-a 1-9");
    world.pass(3);
    world.start_one();
    world.pass(5);
    for (now, left) in [(false, 1), (true, 0)] {
        world.queue.remove_source(AllocRemove { id: 1, now }).unwrap();
        world.pass(5);
        assert_eq!((world.batch.len(), world.runs.len(), world.asked.len()), (left, 2 * left, 2));
    }
}

#[derive(Clone, Debug)]
enum Step {
    Submit(&'static str),
    Pass(u64),
    Start,
    CancelBatchJob(prop::sample::Index),
    FinishRuns,
    Crash { are_errands_done: bool },
    LoseAnswers(bool),
}

fn steps() -> impl Strategy<Value = Step> {
    prop_oneof![
        2 => prop::sample::select(vec!["", "-n 2", "-a 1-5", "-t 5 -a 1-3%2"]).prop_map(Step::Submit),
        6 => (1..4u64).prop_map(Step::Pass),
        3 => Just(Step::Start),
        1 => any::<prop::sample::Index>().prop_map(Step::CancelBatchJob),
        1 => Just(Step::FinishRuns),
        2 => any::<bool>().prop_map(|are_errands_done| Step::Crash { are_errands_done }),
        1 => any::<bool>().prop_map(Step::LoseAnswers),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(64))]
    #[test]
    fn the_limits_hold_and_no_allocation_is_left_behind(steps in prop::collection::vec(steps(), 1..60), stops: bool) {
        let mut world = World::new(SourceSpec { max_queued: Some(2), ..source("-N1 -t10", 3) });
        for step in steps {
            match step {
                Step::Submit(line) => world.submit(line),
                Step::Pass(seconds) => world.pass(seconds),
                Step::Start => world.start_one(),
                Step::CancelBatchJob(which) if !world.batch.is_empty() => {
                    world.end(&which.get(&Vec::from_iter(world.batch.keys().cloned())).clone());
                }
                Step::CancelBatchJob(_) => {}
                Step::FinishRuns => world.end_runs(EndCause::Completed, |_| true),
                Step::Crash { are_errands_done } => world.crash(are_errands_done),
                Step::LoseAnswers(loses) => world.loses_answers = loses,
            }
            prop_assert!(world.batch.len() <= 3 && world.batch.values().filter(|node| node.is_none()).count() <= 2);
        }
        world.loses_answers = false;
        if stops {
            world.crash(true);
            for errand in world.queue.cancel_all_allocations() {
                world.perform(errand.task);
            }
        }
        let mut turns = if stops { 0..0 } else { 0..2000 };
        while (world.queue.job_table.counts().unfinished() > 0 || !world.batch.is_empty()) && turns.next().is_some() {
            world.start_one();
            world.pass(2);
            world.end_runs(EndCause::Completed, |_| true);
        }
        let counts = world.queue.job_table.counts();
        prop_assert!(world.batch.is_empty() && (stops || counts[JobState::Completed] == counts.total()));
    }
}
