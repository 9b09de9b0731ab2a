//! From the job table and the keeper's state to a scheduler that goes on where the last one left off.

use super::{Obstacle, Queue, QueueOutput, convert};
use crate::job_table::JobTable;
use crate::journal::format::{EndCause, HoldingRecord, JobRecord, Remnant, Stage};
use crate::protocol::{Command, KeeperState, Orphans};
use crate::{micros, nodes};
use muster_api::JobState;
use muster_model::resources::{Array, Cluster, Decision, Demand, JobDemand, JobId, NEVER, Queueing, RunId, Time};
use muster_select::Scheduler;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;

impl Queue {
    /// `orphans` is `None` if the keeper has served the job table's last controller.
    pub fn resume(
        job_table: JobTable,
        keeper: KeeperState,
        orphans: Option<Orphans>,
        event_room: usize,
        now: Time,
    ) -> Result<Self, String> {
        let KeeperState {
            nodes, description, runs, steps, verdicts, attach_tokens, host_timeout, awaits_nodes, ..
        } = keeper;
        let mut queue = Self {
            first_own: job_table.next_id(),
            job_table,
            obstacles: HashMap::new(),
            revived: HashSet::new(),
            scheduler: Scheduler::new(Cluster::default()).map_err(|refusal| refusal.to_string())?,
            arrivals: nodes.iter().map(|node| node.name.clone()).collect(),
            has_lost_nodes: nodes.iter().any(|node| node.contact.why_lost().is_some()),
            must_configure: false,
            host_timeout,
            lenders: Default::default(),
            supply: super::supply::Supply::new(awaits_nodes),
            setbacks: Default::default(),
            watchers: Default::default(),
            standstill: None,
            nodes: nodes.into_iter().map(|node| (node.name.clone(), node)).collect(),
            description,
            loaded: HashSet::new(),
            attach_tokens: HashMap::new(),
            has_named_hosts: false,
            has_forgotten: false,
            last_demand: Default::default(),
            lent_ids: 0,
            started: now,
            now,
            next_round: None,
            event_room,
            output: QueueOutput::default(),
        };
        if orphans.is_none() {
            let lost = queue.nodes.values().filter(|node| node.contact.why_lost().is_some());
            for name in lost.map(|node| node.name.clone()).collect::<Vec<_>>() {
                queue.await_return_of(name);
            }
        }
        for (run, attempt, step) in steps {
            queue.record_step(run, attempt, step);
        }
        for verdict in verdicts {
            queue.settle(verdict);
        }
        queue.reconcile_runs(runs.into_iter().collect(), orphans);
        queue.reconcile_fronts(attach_tokens.into_iter().collect());
        queue.rebuild()?;
        queue.review_lenders();
        Ok(queue)
    }

    pub(super) fn reconcile_runs(&mut self, mut alive: HashMap<RunId, u32>, orphans: Option<Orphans>) {
        let holders: Vec<_> = self.job_table.holders().map(|(id, run)| (id, run.attempts, run.stage.clone())).collect();
        for (id, attempt, stage) in holders {
            let Stage::Holding(HoldingRecord { pause, stop, .. }) = stage else { continue };
            if alive.get(&id) == Some(&attempt) {
                alive.remove(&id);
                // The last controller may not have lived to pass these on.
                self.output.commands.push(if pause.is_some() { Command::Suspend(id) } else { Command::Resume(id) });
                self.output.commands.extend(stop.map(|(cause, _)| Command::Halt(id, cause)));
            } else if orphans.is_none() && stop.is_none() {
                // The order to start never arrived.
                self.undo_start(id);
            } else {
                let remnant = orphans.and_then(|orphans| self.remnant_of(id, orphans, stop.is_some()));
                self.conclude(id, self.ending(EndCause::AgentLost), None, remnant);
            }
        }
        // These were started while the journal could not be written.
        self.output.commands.extend(alive.into_keys().map(|id| Command::Halt(id, EndCause::AgentLost)));
    }

    /// What may be left of a run whose keeper is gone. One that was being stopped keeps its time for a checkpoint.
    fn remnant_of(&self, id: RunId, orphans: Orphans, was_stopping: bool) -> Option<Remnant> {
        let nodes: Vec<_> = self.job_table.run(id)?.parts.iter().map(|part| part.node.to_string()).collect();
        let spec = was_stopping.then(|| self.runnable_spec(id.job).ok()).flatten();
        let grace = spec.map(|spec| spec.settings.grace.long).unwrap_or_default();
        let was_cut_off = nodes.iter().any(|name| self.nodes.get(name).is_some_and(|node| !node.contact.takes_jobs()));
        let expected = if was_cut_off { orphans.longest } else { orphans.expected };
        let remnant = Remnant {
            nodes,
            since: micros(self.now),
            expected: micros(expected + grace),
            longest: micros(orphans.longest + grace),
        };
        (!orphans.longest.is_zero()).then_some(remnant)
    }

    pub(super) fn reconcile_fronts(&mut self, waiting: HashSet<u64>) {
        let pending = self.job_table.entries().filter(|(_, entry)| entry.counts()[JobState::Pending] > 0);
        self.attach_tokens = pending.filter_map(|(id, entry)| Some((entry.job.attach_token?, id))).collect();
        for (_, job) in
            self.attach_tokens.extract_if(|attach_token, _| !waiting.contains(attach_token)).collect::<Vec<_>>()
        {
            self.drop_waiting(job.into(), EndCause::Cancelled);
        }
    }

    pub(super) fn rebuild(&mut self) -> Result<(), String> {
        // Runs may still hold nodes that have left, so all are in the cluster at first.
        let described = self.description.as_ref().map(|description| &description.cluster);
        let mut cluster = nodes::cluster(self.arrivals.iter().map(|name| &self.nodes[name]), described);
        for node in &mut cluster.nodes {
            node.drained = false;
        }
        self.scheduler = Scheduler::new(cluster).map_err(|refusal| refusal.to_string())?;
        self.scheduler.orders_by_id = true;
        // A pool without any node is only there to record something, and says nothing about the next one's nodes.
        if !self.is_only_recording() {
            self.restore_reservations();
        }
        self.obstacles.retain(|_, obstacle| !obstacle.has_stand_in);
        let mut last = None;
        for id in self.job_table.entries().map(|(id, _)| id).collect::<Vec<_>>() {
            self.restore(id, &mut last);
        }
        // A suspended run's CPUs may be another's by now, so it must let go of them first.
        let mut holders: Vec<_> =
            self.job_table.holders().map(|(id, run)| (run.stage.state() == JobState::Running, id)).collect();
        holders.sort_unstable();
        for (_, id) in holders {
            if self.restore_holding(id).is_none() {
                self.output.commands.push(Command::Halt(id, EndCause::NodeLost));
                self.conclude(id, self.ending(EndCause::NodeLost), None, None);
                return self.rebuild();
            }
        }
        self.configure().map_err(|error| error.message)
    }

    pub(super) fn is_only_recording(&self) -> bool {
        self.nodes.is_empty() && !self.supply.began_without_nodes
    }

    fn restore_reservations(&mut self) {
        for (name, stored) in self.job_table.reservations.clone() {
            let start = Time::from_micros(stored.start);
            let end = stored.end.map_or(NEVER, Time::from_micros);
            let allocation = convert::allocation(&stored.parts, self.scheduler.selector());
            let decision =
                allocation.map(|allocation| Decision::Reserve { name: name.clone(), start, end, allocation });
            if decision.is_none_or(|decision| self.scheduler.replay_decision(&decision, self.now).is_err()) {
                self.record_reservation(name);
            }
        }
    }

    /// Tells the scheduler what is left to do of a job. Those of its runs that hold resources are told apart.
    ///
    /// `last` keeps the demand of the job before, which most jobs share.
    pub(super) fn restore(&mut self, id: JobId, last: &mut Option<(Rc<JobRecord>, JobDemand)>) {
        let entry = self.job_table.entry(id).expect("only jobs in the table are restored");
        let counts = entry.counts();
        if counts.unneeded > 0 && counts.is_success() {
            return self.scheduler.replay_unneeded(id);
        } else if counts.unfinished() == 0 {
            return self.scheduler.replay_ended(id, counts.is_success());
        }
        let demand = match last {
            Some((job, demand)) if Rc::ptr_eq(job, &entry.job) => Ok(demand.clone()),
            _ => {
                let job = entry.job.clone();
                match self.job_table.outline(id, entry) {
                    Ok(spec) => self.demand(&spec.request).inspect(|demand| *last = Some((job, demand.clone()))),
                    Err(unreadable) => return self.set_aside(id, unreadable.reason, true),
                }
            }
        };
        // It names a node that the pool lacks, and goes on by itself when that comes.
        if let Err(problem) = demand.and_then(|demand| self.reopen(id, demand)) {
            self.set_aside(id, problem, false);
        }
    }

    fn reopen(&mut self, id: JobId, mut demand: JobDemand) -> Result<(), String> {
        let entry = self.job_table.entry(id).map_err(|error| error.message)?;
        let has_failed = entry.counts().sum(&JobState::UNSUCCESSFUL) > 0;
        let submitted = Time::from_micros(entry.submitted);
        if let Some(array) = &mut demand.queueing.array {
            array.spans = self.job_table.unfinished_spans(id, entry);
        }
        demand.queueing.held = entry.flags.is_held || self.obstacles.get(&id).is_some_and(|it| it.has_stand_in);
        if self.job_table.runs_of(id.into()).any(|(_, run)| run.attempts > 0) {
            demand.queueing.immediate = false;
        }
        self.drop_absent_exclusions(&mut demand);
        let demand = self.share(demand);
        self.scheduler.reopen(id, &demand, has_failed, submitted).map_err(|refusal| refusal.to_string())
    }

    /// A later allocation need not have the nodes that a job was to stay away from.
    fn drop_absent_exclusions(&mut self, demand: &mut JobDemand) {
        let selector = self.scheduler.selector();
        if demand.components.iter().flat_map(|it| &it.excluded).all(|name| selector.has_node(name)) {
            return;
        }
        let mut components = demand.components.to_vec();
        for component in &mut components {
            component.excluded.retain(|name| selector.has_node(name));
        }
        demand.components = components.into();
        self.has_named_hosts = true;
    }

    fn restore_holding(&mut self, id: RunId) -> Option<()> {
        let run = self.job_table.run(id)?;
        let Stage::Holding(HoldingRecord { since, ran, pause, stop }) = run.stage else { return None };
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

    /// Keeps a job that the scheduler cannot take waiting. What runs of it goes on, and so do those that depend on it.
    pub(super) fn set_aside(&mut self, id: JobId, reason: String, holds: bool) {
        let entry = self.job_table.entry(id).expect("only jobs in the table are set aside");
        let queueing = Queueing {
            priority: entry.job.priority,
            no_requeue: !entry.job.may_requeue,
            array: entry.is_array().then(|| Array::new(Vec::new(), None)),
            ..Queueing::default()
        };
        let time_limit = entry.job.time_limit.map(Time::from_micros);
        let obstacle = Obstacle { reason, has_stand_in: true };
        if holds {
            self.hold_for(id, obstacle);
        } else {
            self.obstacles.insert(id, obstacle);
        }
        let stand_in = JobDemand { components: [Demand::default()].into(), time_limit, queueing };
        self.reopen(id, stand_in).expect("a job that depends on nothing is always taken");
    }
}
