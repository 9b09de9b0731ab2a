//! The lines of jobs that may start, and the filing of jobs as their state changes.

use super::Scheduler;
use super::job::{Job, final_verdict};
use crate::ledger::Spare;
use crate::{Claim, Refusal};
use muster_model::resources::{After, JobId, NEVER, Outcome, Time};
use std::{cmp::Reverse, collections::BTreeMap, time::Duration};

/// Priority, then arrival.
pub(super) type Turn = (Reverse<i32>, u64);

/// Enough of a job for backfill to pass over it without looking it up.
#[derive(Clone, Copy, Debug)]
pub(super) struct Entry {
    pub job: JobId,
    pub floor: Spare,
    /// [`NEVER`] stands for none.
    pub time_limit: Duration,
}

/// What protects the first job of a line.
#[derive(Clone, Debug)]
pub(super) struct Promise {
    pub job: JobId,
    /// When and where it starts at the latest; `None` if that depends on a job without a time limit.
    pub claim: Option<Claim>,
    /// Resources came free ahead of time, so an earlier start may be possible.
    pub is_stale: bool,
}

impl Promise {
    pub fn is_due(&self, now: Time) -> bool {
        self.claim.as_ref().is_some_and(|claim| claim.start <= now)
    }
}

#[derive(Debug, Default)]
pub(super) struct Line {
    pub entries: BTreeMap<Turn, Entry>,
    pub promise: Option<Promise>,
    /// It has changed since it was last served.
    pub has_news: bool,
}

impl Line {
    pub fn has(&self, turn: Turn) -> bool {
        self.entries.contains_key(&turn)
    }
}

fn verdict_on_unneeded(after: After) -> bool {
    matches!(after, After::Start | After::End)
}

impl Scheduler {
    /// Changes a job, files it where it now belongs, and tells the jobs that depend on it.
    pub(super) fn update(&mut self, id: JobId, change: impl FnOnce(&mut Job)) {
        let Some(job) = self.jobs.get_mut(&id) else { return };
        let (was_listed, had_started, was_waiting) = (job.may_start(), job.has_started, job.waiting.count());
        change(job);
        self.waiting = self.waiting + job.waiting.count() - was_waiting;
        job.has_started |= job.waiting.next().is_none();
        let (is_listed, has_news) = (job.may_start(), job.has_started != had_started || job.is_over());
        if is_listed != was_listed {
            self.file(id, is_listed);
        }
        if has_news {
            self.tell_dependents(id);
        }
    }

    pub(super) fn file(&mut self, id: JobId, is_listed: bool) {
        let job = &self.jobs[&id];
        let line = self.lines.entry(job.spec.queueing.reservation.clone()).or_default();
        line.has_news = true;
        if let Some(shape) = job.shape.as_ref().filter(|_| is_listed) {
            let entry = Entry { job: id, floor: shape.floor, time_limit: job.spec.time_limit.unwrap_or(NEVER) };
            line.entries.insert(job.turn(), entry);
        } else {
            line.entries.remove(&job.turn());
            line.promise.take_if(|promise| promise.job == id);
        }
    }

    fn tell_dependents(&mut self, id: JobId) {
        let job = &self.jobs[&id];
        let (is_unneeded, mut verdicts) = (self.unneeded.contains(&id), Vec::new());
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
        verdicts.into_iter().for_each(|(dependent, met)| self.settle_dependency(dependent, met));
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

    /// Something that the promises counted on has changed for the worse.
    pub(super) fn void_promises(&mut self) {
        self.lines.values_mut().for_each(|line| line.promise = None);
    }

    /// Something has changed for the better.
    pub(super) fn age_promises(&mut self) {
        self.lines.values_mut().filter_map(|line| line.promise.as_mut()).for_each(|promise| promise.is_stale = true);
    }

    pub(super) fn unstick(&mut self) {
        self.age_promises();
        std::mem::take(&mut self.stuck).into_iter().for_each(|id| self.update(id, |job| job.is_stuck = false));
    }

    /// Reads every job's demands anew, under a new configuration.
    pub(super) fn reshape(&mut self) {
        self.shapes.clear();
        self.lines.clear();
        self.stuck.clear();
        let mut jobs = std::mem::take(&mut self.jobs);
        for job in jobs.values_mut() {
            (job.shape, job.is_stuck) = (self.shape_of(&job.spec.components).ok(), false);
        }
        let listed: Vec<JobId> = jobs.iter().filter(|(_, job)| job.may_start()).map(|(id, _)| *id).collect();
        self.jobs = jobs;
        listed.into_iter().for_each(|id| self.file(id, true));
    }
}
