//! The queue against a pretended keeper, with controllers that die at any point.

mod setbacks;

use super::*;
use crate::journal::codec;
use crate::keeper::protocol::{Next, Verdict};
use crate::nodes::{Contact, Cores, Node};
use crate::protocol::{Blame, KeeperState};
use muster_api::JobState;
use muster_api::Verb;
use muster_model::resources::{Allocation, Cluster};
use muster_model::{JobSpec, Topology};
use muster_syntax::pool::{Reading, SUBMIT};
use proptest::prelude::*;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

pub(super) fn nodes() -> Vec<Node> {
    let node = |name: &str| Node {
        name: name.into(),
        cores: Cores::All,
        memory: 1000,
        ends: None,
        is_lent: false,
        terms: None,
        topology: Topology::uniform(1, 2, 2).into(),
        contact: Contact::Sound,
    };
    ["ash", "birch"].map(node).into()
}

pub(super) fn spec(line: &str) -> JobSpec {
    let words: Vec<_> = line.split_whitespace().chain(["true"]).map(Into::into).collect();
    let Ok(Reading::Job(queued)) = muster_syntax::pool::read(&SUBMIT, &words, &BTreeMap::new()) else {
        panic!("'{line}' is no job");
    };
    JobSpec { folder: "/".into(), ..queued.spec }
}

#[derive(Clone, Copy, Debug)]
enum How {
    Completes,
    Fails,
    IsRefused(&'static str),
    /// With so many runs on it.
    LosesNode(u32),
}

#[derive(Default)]
struct Keeper {
    cluster: Cluster,
    /// With their attempts, and why they must end.
    running: BTreeMap<RunId, (u32, Allocation, Option<EndCause>)>,
    suspended: BTreeSet<RunId>,
    verdicts: BTreeMap<RunId, Verdict>,
    completed: BTreeSet<RunId>,
}

impl Keeper {
    fn state(&self) -> KeeperState {
        let runs = self.running.iter().map(|(&run, &(attempt, ..))| (run, attempt)).collect();
        let verdicts = self.verdicts.values().cloned().collect();
        KeeperState { nodes: nodes(), runs, verdicts, ..KeeperState::default() }
    }

    fn obey(&mut self, command: Command) {
        match command {
            Command::Configure(cluster, _) => self.cluster = *cluster,
            Command::Start { run, attempt, allocation, .. } => {
                assert!(!self.completed.contains(&run), "{run} has completed, and runs again");
                let mut active = self.running.iter().filter(|(run, _)| !self.suspended.contains(run));
                assert!(active.all(|(_, (_, held, _))| !held.clashes_with(&allocation)), "{run} gets a busy core");
                assert!(self.running.insert(run, (attempt, allocation, None)).is_none(), "{run} runs twice");
            }
            Command::Suspend(run) => _ = self.suspended.insert(run),
            Command::Resume(run) => _ = self.suspended.remove(&run),
            Command::Halt(run, cause) => {
                if let Some((_, _, halted)) = self.running.get_mut(&run) {
                    *halted = Some(cause);
                }
            }
            Command::Settle(run) => _ = self.verdicts.remove(&run),
            _ => {}
        }
    }

    fn node_of(&self, run: RunId) -> String {
        self.cluster.node(self.running[&run].1.shares().next().unwrap().0).name.clone()
    }

    fn end(&mut self, run: RunId, how: How) -> Verdict {
        let node = self.node_of(run);
        let (attempt, _, halted) = self.running.remove(&run).unwrap();
        let (cause, blame) = match how {
            How::Completes => (EndCause::Completed, None),
            How::Fails => (EndCause::Failed, Some(Blame::Failed { node })),
            How::IsRefused(reason) => {
                (EndCause::Failed, Some(Blame::Refused { node, reason: reason.into(), has_begun: false }))
            }
            How::LosesNode(runs_on_node) => (EndCause::NodeLost, Some(Blame::Lost { runs_on_node })),
        };
        let cause = halted.unwrap_or(cause);
        self.suspended.remove(&run);
        self.completed.extend((cause == EndCause::Completed).then_some(run));
        let ending = RunEnd { at: 0, cause, status: None, message: "".into(), usage: RunUsage::default() };
        let verdict = Verdict { run, attempt, ending, next: Next::AsItEnded, blame, remnant: None };
        self.verdicts.insert(run, verdict.clone());
        verdict
    }
}

struct Pool {
    queue: Queue,
    journal: Vec<u8>,
    keeper: Keeper,
    acknowledged: u64,
}

#[derive(Clone, Debug)]
enum Step {
    Submit(&'static str),
    End(prop::sample::Index, How),
    Act(Verb, u32, Option<u32>),
    Pass(u64),
}

/// How far the controller gets with what follows from a step.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Fate {
    Lives,
    DiesBeforeWriting,
    DiesBeforeCommanding,
    DiesWithKeeper,
}

impl Pool {
    fn new() -> Self {
        let keeper = Keeper::default();
        let queue =
            Queue::resume(JobTable::default(), keeper.state(), Some(Orphans::default()), 0, Time::ZERO).unwrap();
        Self { queue, journal: codec::header(), keeper, acknowledged: 0 }
    }

    fn write(&mut self, records: &[Record]) {
        for record in records.iter() {
            codec::encode(record, &mut self.journal);
        }
    }

    fn take(&mut self, step: Step, fate: Fate) {
        match step {
            Step::Submit(line) => {
                let mut records = std::mem::take(&mut self.queue.output.records);
                let admitted = self.queue.admit(spec(line), None, &mut records);
                self.write(&records);
                self.acknowledged += admitted.map(|job| self.queue.enqueue(job)).map_or(0, |_| 1);
            }
            Step::End(which, how) if !self.keeper.running.is_empty() => {
                let run = *self.keeper.running.keys().nth(which.index(self.keeper.running.len())).unwrap();
                self.queue.hear(KeeperEvent::Ended(self.keeper.end(run, how)));
            }
            Step::End(..) => {}
            Step::Act(verb, job, element) => _ = self.queue.act(verb, Some(vec![RunId { job: JobId(job), element }])),
            Step::Pass(seconds) => self.queue.set_time(self.queue.now + Duration::from_secs(seconds)),
        }
        self.follow_through(fate);
    }

    fn follow_through(&mut self, fate: Fate) {
        self.queue.decide();
        assert_eq!(self.queue.scheduler.audit(), Ok(()));
        assert_eq!(self.queue.scheduler.waiting(), self.queue.job_table.counts()[JobState::Pending]);
        let QueueOutput { records, commands, .. } = std::mem::take(&mut self.queue.output);
        if fate != Fate::DiesBeforeWriting {
            self.write(&records);
            assert_eq!(JobTable::read(&self.journal).unwrap().0, self.queue.job_table);
        }
        match fate {
            Fate::Lives => return commands.into_iter().for_each(|command| self.keeper.obey(command)),
            Fate::DiesWithKeeper => {
                self.keeper = Keeper { completed: self.keeper.completed.clone(), ..Keeper::default() }
            }
            Fate::DiesBeforeWriting | Fate::DiesBeforeCommanding => {}
        }
        let (job_table, _) = JobTable::read(&self.journal).unwrap();
        let orphans = (fate == Fate::DiesWithKeeper).then(|| Orphans::of_dead_keeper(Duration::from_secs(10)));
        self.queue = Queue::resume(job_table, self.keeper.state(), orphans, 0, self.queue.now).unwrap();
        self.queue.output.records.clear();
        self.journal = codec::header();
        self.write(&Vec::from_iter(self.queue.job_table.records()));
        self.follow_through(Fate::Lives);
    }
}

fn steps() -> impl Strategy<Value = (Step, Fate)> {
    let lines = [
        "",
        "-n 3",
        "-a 1-4",
        "-a 1-9:4%1 --retries 1",
        "-N 2 --mem 600",
        "-t 1",
        "-d afterok:1",
        "-d afterany:2 -a 1-2",
        "-d afternotok:1",
        "-d afternotok:2?afterok:3 -a 1-3%1",
        "--priority 5 -n 2",
        "--hold",
        "--no-requeue",
        "--immediate -n 4",
        "-b now+30",
        "--host birch",
    ];
    let verbs = [Verb::Cancel, Verb::Retry, Verb::RetryFailed, Verb::Suspend, Verb::Resume, Verb::Hold, Verb::Release];
    let ends =
        [How::Completes, How::Completes, How::Fails, How::IsRefused("a"), How::IsRefused("b"), How::LosesNode(2)];
    let step = prop_oneof![
        3 => prop::sample::select(lines.to_vec()).prop_map(Step::Submit),
        4 => (any::<prop::sample::Index>(), prop::sample::select(ends.to_vec())).prop_map(|(which, how)| Step::End(which, how)),
        4 => (prop::sample::select(verbs.to_vec()), 1..6u32, prop::option::weighted(0.3, 1..6u32))
            .prop_map(|(verb, job, element)| Step::Act(verb, job, element)),
        1 => (0..90u64).prop_map(Step::Pass),
    ];
    let deaths = [Fate::DiesBeforeWriting, Fate::DiesBeforeCommanding, Fate::DiesWithKeeper];
    (step, prop_oneof![3 => Just(Fate::Lives), 1 => prop::sample::select(deaths.to_vec())])
}

proptest! {
    #[test]
    fn no_job_is_lost_or_completed_twice_and_no_core_is_held_twice(steps in prop::collection::vec(steps(), 1..50)) {
        let mut pool = Pool::new();
        steps.into_iter().for_each(|(step, fate)| pool.take(step, fate));
        for _ in 0..300 {
            if pool.queue.job_table.counts().unfinished() == 0 {
                break;
            }
            [Verb::Resume, Verb::Release].into_iter().for_each(|verb| _ = pool.queue.act(verb, None));
            pool.take(Step::Pass(10), Fate::Lives);
            let first = pool.keeper.running.keys().next().copied();
            first.into_iter().for_each(|run| pool.queue.hear(KeeperEvent::Ended(pool.keeper.end(run, How::Completes))));
            pool.follow_through(Fate::Lives);
        }
        let job_table = &pool.queue.job_table;
        prop_assert_eq!((job_table.counts().unfinished(), job_table.entries().count() as u64), (0, pool.acknowledged));
        prop_assert_eq!(job_table.counts()[JobState::Completed], pool.keeper.completed.len() as u64);
    }
}
