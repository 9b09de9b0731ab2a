//! From the book and the keeper's state to a scheduler that goes on where the last one left off.

use super::{Output, Queue, convert};
use crate::book::{Book, State};
use crate::journal::format::{Cause, Ending, Holding, Stage};
use crate::nodes;
use crate::protocol::{Command, KeeperState};
use crate::submission::{Submission, Work};
use muster_model::resources::{Cluster, Decision, JobId, NEVER, RunId, Time};
use muster_select::Scheduler;
use std::collections::{HashMap, HashSet};

impl Queue {
    /// `is_same_keeper` says that the keeper has served the book's last controller.
    pub fn resume(book: Book, keeper: KeeperState, is_same_keeper: bool, now: Time) -> Result<Self, String> {
        let KeeperState { nodes, description, runs, verdicts, tickets } = keeper;
        let mut queue = Self {
            book,
            scheduler: Scheduler::new(Cluster::default()).map_err(|refusal| refusal.to_string())?,
            arrivals: nodes.iter().map(|node| node.name.clone()).collect(),
            nodes: nodes.into_iter().map(|node| (node.name.clone(), node)).collect(),
            description,
            taught: HashSet::new(),
            tickets: HashMap::new(),
            has_named_hosts: false,
            last_spec: Default::default(),
            lent_ids: 0,
            now,
            next_round: None,
            is_watched: false,
            output: Output::default(),
        };
        verdicts.into_iter().for_each(|verdict| queue.settle(verdict));
        queue.reconcile_runs(runs.into_iter().collect(), is_same_keeper);
        queue.reconcile_fronts(tickets.into_iter().collect());
        queue.rebuild()?;
        Ok(queue)
    }

    pub(super) fn reconcile_runs(&mut self, mut alive: HashMap<RunId, u32>, is_same_keeper: bool) {
        let holders: Vec<_> = self.book.holders().map(|(id, run)| (id, run.attempts, run.stage.clone())).collect();
        for (id, attempt, stage) in holders {
            let Stage::Holding(Holding { pause, stop, .. }) = stage else { continue };
            if alive.get(&id) == Some(&attempt) {
                alive.remove(&id);
                // The last controller may not have lived to pass these on.
                self.output.commands.push(if pause.is_some() { Command::Suspend(id) } else { Command::Resume(id) });
                self.output.commands.extend(stop.map(|(cause, _)| Command::Halt(id, cause)));
            } else if is_same_keeper && stop.is_none() {
                // The order to start never arrived.
                self.change_run(id, "requeued", |run| {
                    (run.attempts, run.started, run.parts, run.stage) =
                        (run.attempts - 1, None, [].into(), Stage::Waiting);
                });
            } else {
                self.conclude(id, self.ending(Cause::AgentLost));
            }
        }
        // These were started while the journal could not be written.
        self.output.commands.extend(alive.into_keys().map(|id| Command::Halt(id, Cause::AgentLost)));
    }

    pub(super) fn reconcile_fronts(&mut self, waiting: HashSet<u64>) {
        let pending = self.book.entries().filter(|(_, entry)| entry.tally()[State::Pending] > 0);
        self.tickets = pending.filter_map(|(id, entry)| Some((entry.job.ticket?, id))).collect();
        for (_, job) in self.tickets.extract_if(|ticket, _| !waiting.contains(ticket)).collect::<Vec<_>>() {
            self.drop_waiting(job.into(), Cause::Cancelled);
        }
    }

    pub(super) fn rebuild(&mut self) -> Result<(), String> {
        // Runs may still hold nodes that have left, so all are in the cluster at first.
        let described = self.description.as_ref().map(|description| &description.cluster);
        let mut cluster = nodes::cluster(self.arrivals.iter().map(|name| &self.nodes[name]), described);
        cluster.nodes.iter_mut().for_each(|node| node.drained = false);
        self.scheduler = Scheduler::new(cluster).map_err(|refusal| refusal.to_string())?;
        self.restore_reservations();
        let mut last_read = None;
        for id in (1..self.book.next_id().0).map(JobId) {
            if let Err(problem) = self.restore(id, &mut last_read) {
                self.give_up(id, &problem);
            }
        }
        // A suspended run's CPUs may be another's by now, so it must let go of them first.
        let mut holders: Vec<_> =
            self.book.holders().map(|(id, run)| (State::of(&run.stage) == State::Running, id)).collect();
        holders.sort_unstable();
        for (_, id) in holders {
            if self.restore_holding(id).is_none() {
                self.output.commands.push(Command::Halt(id, Cause::NodeLost));
                self.conclude(id, self.ending(Cause::NodeLost));
                return self.rebuild();
            }
        }
        self.configure()
    }

    fn restore_reservations(&mut self) {
        for (name, stored) in self.book.reservations.clone() {
            let (start, end) = (Time::from_micros(stored.start), stored.end.map_or(NEVER, Time::from_micros));
            let allocation = convert::allocation(&stored.parts, self.scheduler.selector());
            let decision =
                allocation.map(|allocation| Decision::Reserve { name: name.clone(), start, end, allocation });
            if decision.is_none_or(|decision| self.scheduler.replay_decision(&decision, self.now).is_err()) {
                self.record_reservation(name);
            }
        }
    }

    /// Tells the scheduler what is left to do of a job. Those of its runs that hold resources are told apart.
    pub(super) fn restore(&mut self, id: JobId, last_read: &mut Option<(Submission, Work)>) -> Result<(), String> {
        let entry = self.book.entry(id)?;
        let (tally, submission, is_held) = (entry.tally(), self.book.submission(entry), entry.marks.is_held);
        let has_failed = tally.sum(&State::UNSUCCESSFUL) > 0;
        if tally.unfinished() == 0 {
            self.scheduler.replay_ended(id, !has_failed);
            return Ok(());
        }
        let (submitted, is_attached) = (Time::from_micros(entry.submitted), entry.job.ticket.is_some());
        let spans = self.book.unfinished_spans(id, entry);
        let has_run = self.book.runs_of(id.into()).any(|(_, run)| run.attempts > 0);
        let (_, work) = match last_read.take().filter(|(known, _)| *known == submission) {
            Some(known) => last_read.insert(known),
            None => last_read.insert((submission.clone(), submission.work()?)),
        };
        let mut spec = self.spec(work, is_attached)?;
        spec.queueing.array.iter_mut().for_each(|array| array.spans.clone_from(&spans));
        spec.queueing.held = is_held;
        if has_run {
            (spec.queueing.dependencies, spec.queueing.immediate) = Default::default();
        }
        let spec = self.share(spec);
        self.scheduler.reopen(id, &spec, has_failed, submitted).map_err(|refusal| refusal.to_string())
    }

    fn restore_holding(&mut self, id: RunId) -> Option<()> {
        let run = self.book.run(id)?;
        let Stage::Holding(Holding { since, ran, pause, stop }) = run.stage else { return None };
        let start = Decision::Start(id, convert::allocation(&run.parts, self.scheduler.selector())?);
        self.scheduler.replay_decision(&start, Time::from_micros(since.saturating_sub(ran))).ok()?;
        self.scheduler.replay_event(&muster_model::resources::Event::Ready(id), self.now).ok()?;
        let pause = pause.map(|pause| Decision::Suspend(id, convert::live_pause(pause)));
        let stop = stop.map(|(cause, requeue)| Decision::Stop { run: id, cause: convert::outcome(cause), requeue });
        pause
            .iter()
            .chain(&stop)
            .try_for_each(|decision| self.scheduler.replay_decision(decision, Time::from_micros(since)).ok())
    }

    /// Fails a job that the scheduler cannot take.
    pub(super) fn give_up(&mut self, id: JobId, problem: &str) {
        let ending = Ending { message: problem.into(), ..self.ending(Cause::Failed) };
        for run in self.each_in(id.into(), &State::UNFINISHED) {
            self.output.commands.push(Command::Halt(run, Cause::Failed));
            self.change_run(run, "ended", |run| run.stage = Stage::Ended(ending.clone()));
        }
        self.change_marks(id, |marks| _ = marks.dropped.get_or_insert(Box::new(ending)));
        self.drop_waiting(id.into(), Cause::Failed);
        self.scheduler.replay_ended(id, false);
    }
}
