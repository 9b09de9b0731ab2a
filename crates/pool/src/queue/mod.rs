//! The controller's decisions, free of I/O: requests, events and the time go in, and records and commands come out.
//!
//! The [`JobTable`] is the truth. The scheduler is rebuilt from it when a controller starts, so no scheduler's workings
//! are part of the journal. Every change to the table is a record in the output, which must be written before the
//! commands that came with it are sent.

mod admit;
mod conditions;
mod convert;
mod forget;
mod inquire;
mod lenders;
mod nodes;
#[cfg(test)]
mod odd_specs;
mod rebuild;
mod requests;
mod reservations;
mod resize;
mod runs;
mod setbacks;
mod standstill;
mod supply;
#[cfg(test)]
mod tests;
mod update;

use crate::job_table::JobTable;
use crate::journal::format::{EndCause, Flags, HoldingRecord, Record, RunEnd, RunRecord, RunUsage, Stage};
use crate::micros;
use crate::nodes::Nodes;
use crate::protocol::{Command, Description, KeeperEvent, Orphans};
use muster_api::{ApiError, Change, JobState, StandstillCause, Subject};
use muster_model::JobSpec;
use muster_model::resources::{Decision, Event, JobDemand, JobId, RunId, Time};
use muster_select::Scheduler;
use setbacks::Setbacks;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

/// What the controller must do, in this order.
#[derive(Debug, Default)]
pub struct QueueOutput {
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

/// The job table, and the scheduler that goes with it.
#[derive(Debug)]
pub struct Queue {
    job_table: JobTable,
    scheduler: Scheduler,
    nodes: Nodes,
    /// The nodes' names, in the order in which they came.
    arrivals: Vec<String>,
    /// Some node is lost, or has been.
    has_lost_nodes: bool,
    /// A node has come back changed while a run still held it, so the scheduler has yet to take the nodes as they are.
    must_configure: bool,
    host_timeout: Duration,
    description: Option<Description>,
    lenders: lenders::Lenders,
    supply: supply::Supply,
    setbacks: Setbacks,
    watchers: conditions::Watchers,
    /// With the time at which it began.
    standstill: Option<(StandstillCause, Time)>,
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
    /// The job table may have texts that only forgotten jobs have referred to.
    has_forgotten: bool,
    /// A stream of equal jobs shares one.
    last_demand: Arc<JobDemand>,
    /// How many ids have been lent to growing jobs, from the highest down.
    lent_ids: u32,
    started: Time,
    /// As of the latest call.
    now: Time,
    /// As the scheduler said after its last round. Asked later, it would pass over a time that has come.
    next_round: Option<Time>,
    /// How many events are worth collecting until the output is next taken.
    pub event_room: usize,
    pub output: QueueOutput,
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
        let has_news = self.scheduler.has_news() || self.has_conditions_to_examine();
        let round = if has_news { Some(self.now) } else { self.next_round };
        round.into_iter().chain(self.steering_deadline()).min()
    }

    pub fn decide(&mut self) {
        if self.deadline().is_some_and(|deadline| deadline <= self.now) {
            self.steer_all();
            self.examine_conditions();
            for decision in self.scheduler.decide(self.now) {
                self.carry_out(decision);
            }
            self.next_round = self.scheduler.next_deadline(self.now);
        }
        self.watch_for_standstill();
    }

    pub fn has_holders(&self) -> bool {
        self.job_table.counts().sum(&[JobState::Running, JobState::Suspended]) > 0
    }

    /// Nothing runs, and nothing will unless somebody acts.
    pub fn is_idle(&self) -> bool {
        !self.has_holders()
            && self.scheduler.has_no_prospect()
            && !self.scheduler.lacks_nodes()
            && !self.expects_nodes()
            && self.attach_tokens.is_empty()
    }

    /// Ends every run, to be started again by a later controller.
    pub fn interrupt(&mut self) {
        let runs = self.scheduler.selector().holdings().map(|(run, _)| Command::Halt(run, EndCause::PoolStopped));
        self.output.commands.extend(runs);
        for (_, job) in self.attach_tokens.clone() {
            self.drop_waiting(job.into(), EndCause::PoolStopped);
        }
    }

    /// Records the end of every run. Nothing is decided after this.
    pub fn lose_keeper(&mut self) {
        self.reconcile_runs(HashMap::new(), Some(Orphans::of_dead_keeper(self.host_timeout)));
        self.reconcile_fronts(HashSet::new());
    }

    pub fn hear(&mut self, event: KeeperEvent) {
        match event {
            KeeperEvent::Ended(verdict) => self.settle(verdict),
            KeeperEvent::Step { run, attempt, step } => self.record_step(run, attempt, step),
            KeeperEvent::Joined(nodes) => {
                self.join(nodes);
                self.review_lenders();
            }
            KeeperEvent::Contact(nodes, contact) => self.change_contact(&nodes, &contact),
            KeeperEvent::Left(attach_token) => {
                if let Some(job) = self.attach_tokens.remove(&attach_token) {
                    let _ = self.tell(&Event::Cancel(job.into()));
                }
            }
            KeeperEvent::State(_) | KeeperEvent::Stopping => {}
        }
    }

    fn record(&mut self, record: Record) {
        self.watchers.note(&record);
        self.output.records.push(record.clone());
        self.job_table.apply(record).expect("the queue writes only about jobs that it has");
    }

    fn announce(&mut self, what: Change, id: RunId) {
        if let Some(entry) = self.job_table.entry(id.job).ok().filter(|_| self.output.events.len() < self.event_room) {
            self.output.events.push((what, Subject::Job(Box::new(self.job_table.row(id, entry)))));
        }
    }

    fn change_run(&mut self, id: RunId, what: Change, change: impl FnOnce(&mut RunRecord)) {
        let mut run = self.job_table.run(id).cloned().unwrap_or_default();
        change(&mut run);
        self.record(Record::Run { job: id.job.0, element: id.element, run });
        self.announce(what, id);
    }

    fn change_holding(&mut self, id: RunId, what: Change, change: impl FnOnce(&mut HoldingRecord)) {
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
        for decision in decisions {
            self.carry_out(decision);
        }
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

    /// The job's spec, unless it cannot be read or today's rules refuse it.
    fn runnable_spec(&self, id: JobId) -> Result<JobSpec, String> {
        let entry = self.job_table.entry(id).map_err(|error| error.message)?;
        let spec = self.job_table.spec(id, entry).map_err(|unreadable| unreadable.reason)?;
        spec.check()?;
        Ok(spec)
    }

    fn ending(&self, cause: EndCause) -> RunEnd {
        RunEnd {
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
}
