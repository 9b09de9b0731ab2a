//! The queues of jobs that may start, and the filing of jobs as their state changes.
//!
//! Every change to a job goes through [`Scheduler::update`], which keeps three things true: a job is in a queue exactly
//! while it may start, the count of waiting elements is right, and dependents hear of each start and end once.

use super::Scheduler;
use super::job::{QueuedJob, final_verdict};
use crate::ledger::Spare;
use crate::{Claim, Refusal};
use muster_model::resources::{After, JobId, NEVER, Outcome, Time};
use std::{cmp::Reverse, collections::BTreeMap, time::Duration};

/// Priority, then arrival.
pub(super) type QueueKey = (Reverse<i32>, u64);

/// Enough of a job for backfill to pass over it without looking it up.
#[derive(Clone, Copy, Debug)]
pub(super) struct QueueEntry {
    pub job: JobId,
    pub floor: Spare,
    /// [`NEVER`] stands for none.
    pub time_limit: Duration,
}

/// What protects the first job of a queue.
#[derive(Clone, Debug)]
pub(super) struct BackfillReservation {
    pub job: JobId,
    /// When and where it starts at the latest; `None` if that depends on a job without a time limit.
    pub claim: Option<Claim>,
    /// Resources came free ahead of time, so an earlier start may be possible.
    pub is_stale: bool,
}

impl BackfillReservation {
    pub fn is_due(&self, now: Time) -> bool {
        self.claim.as_ref().is_some_and(|claim| claim.start <= now)
    }
}

/// The jobs that may start, in their order. There is one for each named reservation, and one for all other jobs.
#[derive(Debug, Default)]
pub(super) struct JobQueue {
    pub entries: BTreeMap<QueueKey, QueueEntry>,
    pub backfill: Option<BackfillReservation>,
    /// It has changed since it was last served.
    pub has_news: bool,
}

impl JobQueue {
    pub fn has(&self, key: QueueKey) -> bool {
        self.entries.contains_key(&key)
    }
}

fn verdict_on_unneeded(after: After) -> bool {
    matches!(after, After::Start | After::End)
}

impl Scheduler {
    /// Changes a job, files it where it now belongs, and tells the jobs that depend on it.
    pub(super) fn update(&mut self, id: JobId, change: impl FnOnce(&mut QueuedJob)) {
        let Some(job) = self.jobs.get_mut(&id) else { return };
        let was_listed = job.may_start();
        let had_started = job.has_started;
        let was_waiting = job.waiting.count();
        change(job);
        self.waiting = self.waiting + job.waiting.count() - was_waiting;
        job.has_started |= job.waiting.next().is_none();
        let is_listed = job.may_start();
        let has_news = job.has_started != had_started || job.is_over();
        if is_listed != was_listed {
            self.file(id, is_listed);
        }
        if has_news {
            self.tell_dependents(id);
        }
    }

    pub(super) fn file(&mut self, id: JobId, is_listed: bool) {
        let job = &self.jobs[&id];
        let queue = self.queues.entry(job.spec.queueing.reservation.clone()).or_default();
        queue.has_news = true;
        if let Some(shape) = job.shape.as_ref().filter(|_| is_listed) {
            let entry = QueueEntry { job: id, floor: shape.floor, time_limit: job.spec.time_limit.unwrap_or(NEVER) };
            queue.entries.insert(job.key(), entry);
        } else {
            queue.entries.remove(&job.key());
            queue.backfill.take_if(|reservation| reservation.job == id);
        }
    }

    fn tell_dependents(&mut self, id: JobId) {
        let job = &self.jobs[&id];
        let is_unneeded = self.unneeded.contains(&id);
        let mut verdicts = Vec::new();
        let verdict = |after| if is_unneeded { Some(verdict_on_unneeded(after)) } else { job.verdict(after) };
        if let Some(dependents) = self.dependents.get_mut(&id) {
            dependents
                .retain(|&(after, dependent)| verdict(after).map(|met| verdicts.push((dependent, met))).is_none());
        }
        if job.is_over() {
            self.ended.insert(id, !job.has_failed);
            self.dependents.remove(&id);
            self.jobs.remove(&id);
        }
        for (dependent, met) in verdicts {
            self.settle_dependency(dependent, met);
        }
    }

    /// Whether a dependency is met, or `None` while that is open.
    pub(super) fn verdict(&self, after: After, id: JobId) -> Result<Option<bool>, Refusal> {
        match self.ended.get(&id) {
            Some(_) if self.unneeded.contains(&id) => Ok(Some(verdict_on_unneeded(after))),
            Some(&succeeded) => Ok(Some(final_verdict(after, succeeded))),
            None => Ok(self.job(id)?.verdict(after)),
        }
    }

    /// Whether the job's dependencies are unmet only because a failure that it waited for has not come.
    pub(super) fn waits_for_no_failure(&self, id: JobId) -> bool {
        let job = &self.jobs[&id];
        let dependencies = job.spec.queueing.dependencies.on.iter();
        let mut unmet = dependencies.filter(|&&(after, on)| self.verdict(after, on) == Ok(Some(false)));
        job.active == 0
            && !job.has_failed
            && unmet.all(|(after, on)| *after == After::Failure || self.unneeded.contains(on))
    }

    pub(super) fn settle_dependency(&mut self, id: JobId, met: bool) {
        let Some(job) = self.jobs.get_mut(&id).filter(|job| job.open_dependencies > 0) else { return };
        // One that is met settles "any", and one that is not settles "all"; otherwise the last one does.
        job.open_dependencies = if met == job.spec.queueing.dependencies.any { 0 } else { job.open_dependencies - 1 };
        match (job.open_dependencies, met) {
            (0, true) => self.update(id, |job| job.is_dependent = false),
            (0, false) => self.doomed.push((id, Outcome::DependencyFailed)),
            _ => {}
        }
    }

    /// Something that the backfill reservations counted on has changed for the worse.
    pub(super) fn void_backfill_reservations(&mut self) {
        for queue in self.queues.values_mut() {
            queue.backfill = None;
        }
    }

    /// Something has changed for the better.
    pub(super) fn age_backfill_reservations(&mut self) {
        for reservation in self.queues.values_mut().filter_map(|queue| queue.backfill.as_mut()) {
            reservation.is_stale = true;
        }
    }

    pub(super) fn unstick(&mut self) {
        self.age_backfill_reservations();
        for id in std::mem::take(&mut self.stuck) {
            self.update(id, |job| job.is_stuck = false);
        }
    }

    /// Reads every job's demands anew, under a new configuration.
    pub(super) fn reshape(&mut self) {
        self.shapes.clear();
        self.queues.clear();
        self.stuck.clear();
        let mut jobs = std::mem::take(&mut self.jobs);
        // In the table's own order, nearly every access to a long queue would miss the cache.
        let mut by_id = Vec::from_iter(jobs.iter_mut().map(|(&id, job)| (id, job)));
        by_id.sort_unstable_by_key(|&(id, _)| id);
        let (mut listed, mut avoiding) = (Vec::new(), Vec::new());
        for (id, job) in by_id {
            job.shape = self.shape_of(&job.spec.components).ok();
            job.is_stuck = false;
            listed.extend(job.may_start().then_some(id));
            avoiding.extend(job.avoidance.is_some().then_some(id));
        }
        self.jobs = jobs;
        for id in listed {
            self.file(id, true);
        }
        for id in avoiding {
            self.refit(id);
        }
    }
}
