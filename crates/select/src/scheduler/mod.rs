//! The queue policy: events and the time go in, and decisions come out.
//!
//! A caller [`tell`](Scheduler::tell)s all that has happened, lets the scheduler [`decide`](Scheduler::decide),
//! carries out the decisions of both in order, and comes back when something happens or at
//! [`next_deadline`](Scheduler::next_deadline). Accepted events and decisions are the whole history: replaying them
//! in order rebuilds the state without any selection.

mod avoid;
mod backlog;
mod conditions;
mod enact;
mod events;
mod gang;
mod job;
mod pass;
mod queue;
mod reopen;
mod why;

pub use backlog::Backlog;
pub use why::{Wait, Why};

use crate::need::JobShape;
use crate::selector::ResolvedAsk;
use crate::{Claim, Refusal, Selector};
use job::QueuedJob;
use muster_model::resources::{
    After, Cluster, Decision, Demand, Event, JobId, NEVER, Outcome, Preemption, RunId, Time,
};
use queue::{BackfillReservation, JobQueue};
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

/// Shapes are remembered so that equal jobs are checked once; the table is emptied when it holds this many.
const REMEMBERED_SHAPES: usize = 65_536;

/// The waiting jobs, on top of the selector that holds the running ones.
#[derive(Debug)]
pub struct Scheduler {
    selector: Selector,
    /// Those that have a waiting or a running element. Boxed, so that the table's spare room costs little.
    jobs: foldhash::HashMap<JobId, Box<QueuedJob>>,
    /// Whether all elements succeeded, for the sake of later dependencies.
    ended: HashMap<JobId, bool>,
    /// The ended jobs that waited for a failure which never came. They have neither succeeded nor failed.
    unneeded: HashSet<JobId>,
    /// The jobs that may start: one queue for each named reservation, and one for all others.
    queues: BTreeMap<Option<String>, JobQueue>,
    dependents: HashMap<JobId, Vec<(After, JobId)>>,
    /// Jobs that may not start before a certain time.
    deferred: BTreeSet<(Time, JobId)>,
    /// Jobs that the nodes in service cannot hold. They stand aside until the cluster changes.
    stuck: Vec<JobId>,
    /// Jobs that the next round drops, if they still wait.
    doomed: Vec<(JobId, Outcome)>,
    immediate: Vec<JobId>,
    /// Jobs with conditions that the caller has yet to look at.
    unexamined: Vec<JobId>,
    shapes: foldhash::HashMap<Arc<[Demand]>, Result<Arc<JobShape>, Refusal>>,
    /// An event since the last round may have changed what can run.
    has_new_events: bool,
    arrivals: u64,
    /// Among equals the lower id goes first, whenever it has come.
    pub orders_by_id: bool,
    waiting: u64,
    decisions: Vec<Decision>,
}

impl Scheduler {
    pub fn new(cluster: Cluster) -> Result<Self, Refusal> {
        Ok(Self {
            selector: Selector::new(cluster)?,
            jobs: Default::default(),
            ended: HashMap::new(),
            unneeded: HashSet::new(),
            orders_by_id: false,
            queues: BTreeMap::new(),
            dependents: HashMap::new(),
            deferred: BTreeSet::new(),
            stuck: Vec::new(),
            doomed: Vec::new(),
            immediate: Vec::new(),
            unexamined: Vec::new(),
            shapes: Default::default(),
            has_new_events: false,
            arrivals: 0,
            waiting: 0,
            decisions: Vec::new(),
        })
    }

    /// The nodes, the runs and the reservations.
    pub fn selector(&self) -> &Selector {
        &self.selector
    }

    /// How many jobs and elements of arrays wait.
    pub fn waiting(&self) -> u64 {
        self.waiting
    }

    /// Takes an event, and returns the decisions that follow from it directly. A refused event changes nothing.
    pub fn tell(&mut self, event: &Event, now: Time) -> Result<Vec<Decision>, Refusal> {
        self.check(event, now)?;
        self.note(event, now)?;
        self.react(event, now)?;
        // A run that is ready can be suspended, and that is all that it changes.
        let policy = &self.selector.cluster().policy;
        self.has_new_events |= !matches!(event, Event::Ready(_)) || policy.preemption == Some(Preemption::Suspend);
        Ok(std::mem::take(&mut self.decisions))
    }

    /// One round: enforces time limits, starts what may start, preempts, and resumes.
    pub fn decide(&mut self, now: Time) -> Vec<Decision> {
        self.has_new_events = false;
        self.expire(now);
        for name in self.queues.keys().cloned().collect::<Vec<_>>() {
            self.serve(&name, now);
        }
        self.resume_displaced(now);
        self.rotate(now);
        self.drop_unserved_immediates(now);
        self.drop_doomed(now);
        std::mem::take(&mut self.decisions)
    }

    /// When the next round is due even if nothing happens. It is `now` if the last one left work for another.
    pub fn next_deadline(&self, now: Time) -> Option<Time> {
        let limit = self.selector.first_to_end().map(|(ends, _)| ends);
        let deferred = self.deferred.first().map(|(until, _)| *until);
        let reservations = self.selector.reservations().values().map(|claim| claim.end);
        let rests = self.selector.suspended().map(|(_, holding)| holding.rests_until).filter(|&until| until > now);
        let news = self.has_news().then_some(now);
        let all = [limit, deferred, self.next_slice(now), news].into_iter().flatten().chain(reservations).chain(rests);
        all.min().filter(|&deadline| deadline != NEVER).map(|deadline| deadline.max(now))
    }

    /// Whether something has changed that the last round has not seen.
    pub fn has_news(&self) -> bool {
        self.has_new_events || self.queues.values().any(|queue| queue.has_news)
    }

    /// Whether no waiting job is in a queue or waits for its time. With nothing running, none then starts unless a user
    /// acts or the nodes change.
    pub fn has_no_prospect(&self) -> bool {
        self.deferred.is_empty() && self.queues.values().all(|queue| queue.entries.is_empty()) && !self.has_news()
    }

    /// Whether some job waits only because nodes are out of service.
    pub fn lacks_nodes(&self) -> bool {
        self.stuck.iter().any(|id| self.jobs.get(id).is_some_and(|job| job.is_stuck && !job.is_held))
    }

    /// Takes an event that was accepted before. Its decisions follow through [`Self::replay_decision`].
    pub fn replay_event(&mut self, event: &Event, now: Time) -> Result<(), Refusal> {
        self.note(event, now)
    }

    /// Takes a decision that was made before, by whatever policy.
    pub fn replay_decision(&mut self, decision: &Decision, now: Time) -> Result<(), Refusal> {
        self.enact(decision, now)
    }

    /// Stands in for the whole history of a job that has ended, so that a journal can drop that.
    pub fn replay_ended(&mut self, id: JobId, succeeded: bool) {
        self.ended.insert(id, succeeded);
    }

    /// The job that is first in the queue, and what is reserved for it, if its start can be foreseen.
    pub fn backfill_reservation(&self) -> Option<(JobId, &Claim)> {
        match &self.queues.get(&None)?.backfill {
            Some(BackfillReservation { job, claim: Some(claim), .. }) => Some((*job, claim)),
            _ => None,
        }
    }

    /// Checks the scheduler's books and the selector's.
    pub fn audit(&self) -> Result<(), String> {
        self.selector.audit()?;
        let mut active = HashMap::<JobId, u32>::new();
        for (run, _) in self.selector.holdings() {
            *active.entry(run.job).or_default() += 1;
        }
        for (id, job) in &self.jobs {
            let is_listed = self.queues.get(&job.spec.queueing.reservation).is_some_and(|queue| queue.has(job.key()));
            if active.remove(id).unwrap_or(0) != job.active || is_listed != job.may_start() || job.is_over() {
                return Err(format!("job {id} is filed wrongly: {job:?}"));
            }
        }
        if active.is_empty() && self.waiting == self.jobs.values().map(|job| job.waiting.count()).sum::<u64>() {
            Ok(())
        } else {
            Err("the counts of waiting and running jobs are wrong".into())
        }
    }

    fn job(&self, id: JobId) -> Result<&QueuedJob, Refusal> {
        self.jobs.get(&id).map(|job| &**job).ok_or_else(|| {
            if self.ended.contains_key(&id) {
                Refusal::Invalid(format!("job {id} has ended"))
            } else {
                Refusal::Invalid(format!("there is no job {id}"))
            }
        })
    }

    /// The shape of components that the empty cluster holds.
    fn shape_of(&mut self, components: &Arc<[Demand]>) -> Result<Arc<JobShape>, Refusal> {
        if let Some(known) = self.shapes.get(components) {
            return known.clone();
        }
        let checked = self.selector.shape(components).and_then(|shape| {
            let query = ResolvedAsk { shape: &shape, time_limit: None, priority: 0, reservation: None, keep: &[] };
            self.selector.fit_ever(&query, Time::ZERO)?;
            Ok(Arc::new(shape))
        });
        if self.shapes.len() == REMEMBERED_SHAPES {
            self.shapes.clear();
        }
        self.shapes.insert(components.clone(), checked.clone());
        checked
    }

    /// Makes a decision, which the scheduler has just found possible.
    fn order(&mut self, decision: Decision, now: Time) {
        self.try_order(decision, now).expect("the scheduler decided on something that its own books refuse");
    }

    fn try_order(&mut self, decision: Decision, now: Time) -> Result<(), Refusal> {
        self.enact(&decision, now)?;
        self.decisions.push(decision);
        Ok(())
    }

    fn expire(&mut self, now: Time) {
        while let Some((_, run)) = self.selector.first_to_end().filter(|(ends, _)| *ends <= now) {
            self.order(Decision::Stop { run, cause: Outcome::TimedOut, requeue: false }, now);
        }
        while let Some(&(until, id)) = self.deferred.first().filter(|(until, _)| *until <= now) {
            self.deferred.remove(&(until, id));
            self.update(id, |job| job.is_deferred = false);
        }
        let over = self.selector.reservations().iter().filter(|(_, claim)| claim.end <= now);
        for name in over.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            self.try_order(Decision::Unreserve(name), now).expect("the reservation was just seen");
        }
        self.drop_doomed(now);
    }

    fn drop_unserved_immediates(&mut self, now: Time) {
        for id in std::mem::take(&mut self.immediate) {
            let mut reservations = self.queues.values().filter_map(|queue| queue.backfill.as_ref());
            // One whose victims are still on their way out has as good as started.
            if reservations.any(|reservation| reservation.job == id && reservation.is_due(now)) {
                self.immediate.push(id);
            } else {
                self.doomed.push((id, Outcome::NotImmediate));
            }
        }
    }

    fn drop_doomed(&mut self, now: Time) {
        while !self.doomed.is_empty() {
            for (id, outcome) in std::mem::take(&mut self.doomed) {
                if self.jobs.get(&id).is_some_and(|job| job.waiting.count() > 0) {
                    self.order(Decision::Drop(RunId::from(id), outcome), now);
                }
            }
        }
    }
}
