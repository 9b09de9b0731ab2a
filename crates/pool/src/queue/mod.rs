//! The controller's decisions, free of I/O: requests, events and the time go in, and records and commands come out.
//!
//! The [`JobTable`] is the truth. The scheduler is rebuilt from it when a controller starts, so no scheduler's workings
//! are part of the journal.

mod admit;
mod convert;
mod inquire;
mod layout;
#[cfg(test)]
mod odd_specs;
mod rebuild;
mod requests;
#[cfg(test)]
mod tests;

use crate::job_table::JobTable;
use crate::journal::format::{
    Cause, Ending, Flags, Holding, Micros, Record, Run, RunUsage, Stage, StepEnd, StepRecord,
};
use crate::micros;
use crate::nodes::Nodes;
use crate::protocol::{Command, Description, KeeperEvent, Next, Verdict};
use muster_api::{ApiError, Change, JobState, Subject};
use muster_model::JobSpec;
use muster_model::resources::{Decision, Event, JobDemand, JobId, RunId, Time};
use muster_select::Scheduler;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

/// What the controller must do, in this order.
#[derive(Debug, Default)]
pub struct Output {
    pub records: Vec<Record>,
    pub commands: Vec<Command>,
    /// No more than [`Queue::event_room`].
    pub events: Vec<(Change, Subject)>,
    /// For the pool's own log.
    pub notes: Vec<String>,
}

/// Why a stored job cannot run.
#[derive(Debug)]
struct Obstacle {
    reason: String,
    /// The scheduler has only a stand-in for the job, which never starts.
    has_stand_in: bool,
}

#[derive(Debug)]
pub struct Queue {
    job_table: JobTable,
    scheduler: Scheduler,
    nodes: Nodes,
    /// The nodes' names, in the order in which they came.
    arrivals: Vec<String>,
    description: Option<Description>,
    /// The jobs whose specs the keeper has.
    loaded: HashSet<JobId>,
    /// The jobs that are held or kept waiting because they cannot be run as they are stored, with the reasons.
    obstacles: HashMap<JobId, Obstacle>,
    /// The first job that this controller has taken itself.
    first_own: JobId,
    /// The jobs before it that have been retried or released.
    revived: HashSet<JobId>,
    /// The jobs that a front waits for.
    attach_tokens: HashMap<u64, JobId>,
    /// Some job is kept to hosts that it names, so its demands must be read again when a node joins.
    has_named_hosts: bool,
    /// A stream of equal jobs shares one.
    last_demand: Arc<JobDemand>,
    /// How many ids have been lent to growing jobs, from the highest down.
    lent_ids: u32,
    /// As of the latest call.
    now: Time,
    /// As the scheduler said after its last round. Asked later, it would pass over a time that has come.
    next_round: Option<Time>,
    /// How many events are worth collecting until the output is next taken.
    pub event_room: usize,
    pub output: Output,
}

impl Queue {
    pub fn job_table(&self) -> &JobTable {
        &self.job_table
    }

    /// Sets the time for all that follows.
    pub fn set_time(&mut self, now: Time) {
        self.now = now;
    }

    /// When [`Self::decide`] is due.
    pub fn deadline(&self) -> Option<Time> {
        if self.scheduler.has_news() { Some(self.now) } else { self.next_round }
    }

    pub fn decide(&mut self) {
        if self.deadline().is_some_and(|deadline| deadline <= self.now) {
            self.scheduler.decide(self.now).into_iter().for_each(|decision| self.carry_out(decision));
            self.next_round = self.scheduler.next_deadline(self.now);
        }
    }

    pub fn has_holders(&self) -> bool {
        self.job_table.counts().sum(&[JobState::Running, JobState::Suspended]) > 0
    }

    /// Ends every run, to be started again by a later controller.
    pub fn interrupt(&mut self) {
        let runs = self.scheduler.selector().holdings().map(|(run, _)| Command::Halt(run, Cause::PoolStopped));
        self.output.commands.extend(runs);
        for (_, job) in self.attach_tokens.clone() {
            self.drop_waiting(job.into(), Cause::PoolStopped);
        }
    }

    /// Books the end of every run. Nothing is decided after this.
    pub fn lose_keeper(&mut self) {
        self.reconcile_runs(HashMap::new(), false);
        self.reconcile_fronts(HashSet::new());
    }

    pub fn hear(&mut self, keeper_events: KeeperEvent) {
        match keeper_events {
            KeeperEvent::Ended(verdict) => self.settle(verdict),
            KeeperEvent::Step { run, attempt, step } => self.record_step(run, attempt, step),
            KeeperEvent::Joined(nodes) => self.join(nodes),
            KeeperEvent::Lost { node, reason } => self.lose(&node, reason),
            KeeperEvent::Left(attach_token) => {
                _ = self.attach_tokens.remove(&attach_token).map(|job| self.tell(&Event::Cancel(job.into())))
            }
            KeeperEvent::State(_) | KeeperEvent::Stopping => {}
        }
    }

    fn record(&mut self, record: Record) {
        self.output.records.push(record.clone());
        self.job_table.apply(record).expect("the queue writes only about jobs that it has");
    }

    fn announce(&mut self, what: Change, id: RunId) {
        if let Some(entry) = self.job_table.entry(id.job).ok().filter(|_| self.output.events.len() < self.event_room) {
            self.output.events.push((what, Subject::Job(Box::new(self.job_table.row(id, entry)))));
        }
    }

    fn change_run(&mut self, id: RunId, what: Change, change: impl FnOnce(&mut Run)) {
        let mut run = self.job_table.run(id).cloned().unwrap_or_default();
        change(&mut run);
        self.record(Record::Run { job: id.job.0, element: id.element, run });
        self.announce(what, id);
    }

    fn change_holding(&mut self, id: RunId, what: Change, change: impl FnOnce(&mut Holding)) {
        let now = micros(self.now);
        self.change_run(id, what, |run| {
            if let Stage::Holding(holding) = &mut run.stage {
                let was_paused = holding.pause.is_some();
                change(holding);
                if was_paused != holding.pause.is_some() {
                    holding.ran += if was_paused { 0 } else { now.saturating_sub(holding.since) };
                    holding.since = now;
                }
            }
        });
    }

    fn change_flags(&mut self, id: JobId, change: impl FnOnce(&mut Flags)) {
        let mut flags = self.job_table.entry(id).map(|entry| entry.flags.clone()).unwrap_or_default();
        change(&mut flags);
        self.record(Record::Flags { job: id.0, flags });
    }

    fn tell(&mut self, event: &Event) -> Result<(), ApiError> {
        let decisions = self.scheduler.tell(event, self.now).map_err(ApiError::refused)?;
        decisions.into_iter().for_each(|decision| self.carry_out(decision));
        Ok(())
    }

    fn carry_out(&mut self, decision: Decision) {
        let command = match decision {
            Decision::Start(run, allocation) => return self.start(run, allocation),
            Decision::Drop(target, outcome) => return self.drop_waiting(target, convert::cause(outcome)),
            Decision::Reserve { name, .. } | Decision::Unreserve(name) => return self.record_reservation(name),
            Decision::Suspend(run, pause) => {
                self.change_holding(run, Change::Suspended, |holding| {
                    holding.pause = Some(convert::stored_pause(pause))
                });
                Command::Suspend(run)
            }
            Decision::Resume(run) => {
                self.change_holding(run, Change::Resumed, |holding| holding.pause = None);
                Command::Resume(run)
            }
            Decision::Stop { run, cause, requeue } => {
                self.change_holding(run, Change::Stopping, |holding| {
                    holding.stop = Some((convert::cause(cause), requeue))
                });
                Command::Halt(run, convert::cause(cause))
            }
        };
        self.output.commands.push(command);
    }

    fn start(&mut self, id: RunId, allocation: muster_model::resources::Allocation) {
        let (now, parts) = (micros(self.now), self.parts(&allocation));
        self.change_run(id, Change::Started, |run| {
            let stage = Stage::Holding(Holding { since: now, ran: 0, pause: None, stop: None });
            *run = Run { attempts: run.attempts + 1, started: Some(now), parts, stage, ..*run };
        });
        let entry = self.job_table.entry(id.job).expect("it was just changed");
        match entry.job.attach_token {
            Some(attach_token) => _ = self.attach_tokens.remove(&attach_token),
            None if self.loaded.insert(id.job) => {
                let has_run =
                    self.job_table.runs_of(id.job.into()).any(|(other, run)| run.attempts > u32::from(other == id));
                self.output.commands.push(Command::Load {
                    job: id.job,
                    spec: self.runnable_spec(id.job).map(Box::new),
                    has_run_since: has_run.then_some(entry.submitted),
                    is_inherited: id.job < self.first_own,
                });
            }
            None => {}
        }
        let attempt = self.job_table.run(id).map_or(1, |run| run.attempts);
        let (time_limit, attach_token) = (entry.job.time_limit.map(Time::from_micros), entry.job.attach_token);
        self.output.commands.push(Command::Start { run: id, attempt, allocation, time_limit, attach_token });
        // A shepherd takes a suspension at any time, even before its ranks have started.
        let _ = self.tell(&Event::Ready(id));
    }

    /// The job's spec, unless it cannot be read or today's rules refuse it.
    fn runnable_spec(&self, id: JobId) -> Result<JobSpec, String> {
        let spec = self
            .job_table
            .spec(self.job_table.entry(id).map_err(|error| error.message)?)
            .map_err(|unreadable| unreadable.reason)?;
        spec.check()?;
        Ok(spec)
    }

    /// Word of a step may come twice, or after its attempt is over.
    fn record_step(&mut self, id: RunId, attempt: u32, step: StepRecord) {
        let is_current = |run: &Run| run.attempts == attempt && matches!(run.stage, Stage::Holding(_));
        let is_known = self.job_table.step(id, step.number).is_some_and(|known| *known == step || known.end.is_some());
        if self.job_table.run(id).is_some_and(is_current) && !is_known {
            self.record(Record::Step { job: id.job.0, element: id.element, step });
        }
    }

    /// No step outlasts its run.
    fn end_steps(&mut self, id: RunId, at: Micros) {
        let open: Vec<_> = self.job_table.steps(id).filter(|step| step.end.is_none()).cloned().collect();
        for step in open {
            let end = Some(StepEnd { at, status: None, usage: RunUsage::default() });
            self.record(Record::Step { job: id.job.0, element: id.element, step: StepRecord { end, ..step } });
        }
    }

    fn ending(&self, cause: Cause) -> Ending {
        Ending {
            at: micros(self.now),
            cause,
            status: None,
            message: cause.words().1.into(),
            usage: RunUsage::default(),
        }
    }

    /// The one element, or those of a whole job's runs that have a record and are in one of these states.
    fn each_in(&self, target: RunId, states: &[JobState]) -> Vec<RunId> {
        let runs = self.job_table.runs_of(target).filter(|(_, run)| states.contains(&run.stage.state()));
        if target.element.is_some() { vec![target] } else { runs.map(|(id, _)| id).collect() }
    }

    /// Books the end of what still waits of a job, or of one element.
    fn drop_waiting(&mut self, target: RunId, cause: Cause) {
        let is_unneeded = cause == Cause::DependencyFailed && self.scheduler.is_unneeded(target.job);
        let ending = if is_unneeded { Ending::unneeded(micros(self.now)) } else { self.ending(cause) };
        for id in self.each_in(target, &[JobState::Pending]) {
            self.change_run(id, Change::Ended, |run| run.stage = Stage::Ended(ending.clone()));
        }
        if target.element.is_none()
            && self.job_table.counts_of(target).is_ok_and(|counts| counts[JobState::Pending] > 0)
        {
            self.change_flags(target.job, |flags| flags.dropped = Some(Box::new(ending)));
            self.announce(Change::Ended, target);
        }
        let attach_token = self.job_table.entry(target.job).ok().and_then(|entry| entry.job.attach_token);
        if let Some(attach_token) =
            attach_token.filter(|attach_token| self.attach_tokens.remove(attach_token).is_some())
        {
            self.output.commands.push(Command::Dismiss(attach_token, cause));
        }
        self.forget_if_over(target.job);
    }

    fn forget_if_over(&mut self, id: JobId) {
        if self.job_table.entry(id).is_ok_and(|entry| entry.counts().unfinished() == 0) && self.loaded.remove(&id) {
            self.output.commands.push(Command::Forget(id));
        }
    }

    /// A verdict may come twice, if a controller was killed before it could settle it.
    fn settle(&mut self, Verdict { run, attempt, ending, next }: Verdict) {
        self.output.commands.push(Command::Settle(run));
        let Some(Run { stage: Stage::Holding(holding), .. }) =
            self.job_table.run(run).filter(|it| it.attempts == attempt)
        else {
            return;
        };
        let may_requeue = self.job_table.entry(run.job).is_ok_and(|entry| entry.job.may_requeue);
        let event = match (next, holding.stop) {
            (Next::Hold, None) => self.hold_unstarted(run, ending.message.into()),
            (Next::Requeue, None) if may_requeue => {
                self.change_run(run, Change::Requeued, |it| {
                    *it = Run {
                        attempts: it.attempts,
                        failures: it.failures,
                        requeued: Some(ending.cause),
                        ..Run::default()
                    };
                });
                Event::Requeue(run)
            }
            _ => self.conclude(run, ending),
        };
        let _ = self.scheduler.conclude(&event, self.now);
    }

    /// Takes back an attempt that never began.
    fn undo_start(&mut self, id: RunId) {
        self.change_run(id, Change::Requeued, |run| {
            *run = Run { attempts: run.attempts - 1, failures: run.failures, requeued: run.requeued, ..Run::default() };
        });
    }

    fn hold_unstarted(&mut self, id: RunId, reason: String) -> Event {
        self.undo_start(id);
        self.hold_for(id.job, Obstacle { reason, has_stand_in: false });
        let _ = self.tell(&Event::Hold(id.job));
        Event::Requeue(id)
    }

    fn hold_for(&mut self, id: JobId, obstacle: Obstacle) {
        if self.job_table.entry(id).is_ok_and(|entry| !entry.flags.is_held) {
            self.output.notes.push(format!("job {id} is held: {}", obstacle.reason));
            self.change_flags(id, |flags| flags.is_held = true);
            self.announce(Change::Held, id.into());
        }
        self.obstacles.insert(id, obstacle);
    }

    /// Books the end of an attempt, and gives what the scheduler must hear of it.
    fn conclude(&mut self, id: RunId, mut ending: Ending) -> Event {
        self.end_steps(id, ending.at);
        let (job, run) =
            (&self.job_table.entry(id.job).expect("it has a run").job, self.job_table.run(id).expect("it holds"));
        let stop = if let Stage::Holding(holding) = run.stage { holding.stop } else { None };
        // A run that has completed is never run again, whatever it was about to be told.
        if let Some((cause, _)) = stop.filter(|&(cause, _)| ending.cause != Cause::Completed && ending.cause != cause) {
            ending = Ending { status: ending.status, usage: ending.usage, ..self.ending(cause) };
        }
        let is_retried = ending.state() == JobState::Failed && run.failures < job.retries;
        let (requeues, is_failure) = match ending.cause {
            Cause::NodeLost | Cause::AgentLost | Cause::PoolStopped if job.may_requeue => (true, false),
            Cause::Preempted => (stop.is_some_and(|(_, requeues)| requeues), false),
            _ => (is_retried, is_retried),
        };
        let cause = ending.cause;
        self.change_run(id, if requeues { Change::Requeued } else { Change::Ended }, |run| {
            run.failures += u32::from(is_failure);
            match requeues {
                true => {
                    *run =
                        Run { attempts: run.attempts, failures: run.failures, requeued: Some(cause), ..Run::default() }
                }
                false => run.stage = Stage::Ended(ending),
            }
        });
        self.forget_if_over(id.job);
        if requeues { Event::Requeue(id) } else { Event::Finish(id, convert::outcome(cause)) }
    }
}
