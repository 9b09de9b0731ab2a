//! The job table's answers to those who list jobs or wait for them. They need no running pool.

use super::state::counts_after;
use super::{JobEntry, JobTable, Unreadable};
use crate::journal::format::{Micros, RunRecord, Stage};
use muster_api::{Active, ActiveJobs, ApiError, Counts, Described, JobRef, JobState, LONGEST_PAGE, List, Page, Scope};
use muster_model::resources::{JobId, RunId};
use std::collections::BTreeSet;

impl JobTable {
    /// The scope's jobs, from this one on.
    fn targets(&self, scope: &Scope, start: JobId) -> impl Iterator<Item = RunId> {
        let end = self.next_id();
        let later = scope.from().unwrap_or(end).max(start).0..end.0;
        let named = scope.named().iter().copied().skip_while(move |id| id.job < start);
        named.chain(later.map(JobId).filter(|&id| !self.is_forgotten(id)).map(RunId::from))
    }

    pub(super) fn state_of(&self, id: RunId, entry: &JobEntry) -> JobState {
        self.run(id).map_or(entry.untouched_state(), |run| run.stage.state())
    }

    pub fn counts_of(&self, target: RunId) -> Result<Counts, ApiError> {
        let entry = self.entry_of(target)?;
        if target.element.is_none() {
            return Ok(entry.counts());
        }
        Ok(self.run(target).map_or_else(|| counts_after(entry.flags.dropped.as_deref(), 1), |run| run.stage.counts()))
    }

    /// Refuses an id that is not known.
    pub fn count(&self, scope: &Scope) -> Result<Counts, ApiError> {
        if *scope == Scope::ALL {
            return Ok(self.counts());
        }
        let mut counts = Counts::default();
        for target in self.targets(scope, JobId(0)) {
            counts += self.counts_of(target)?;
        }
        Ok(counts)
    }

    pub fn describe(&self, id: JobId) -> Result<Described, ApiError> {
        Ok(match self.spec(id, self.entry(id)?) {
            Ok(spec) => Described::Spec(Box::new(spec)),
            Err(Unreadable { reason, may_name_files }) => Described::Unreadable { reason, may_name_files },
        })
    }

    /// Without the scheduler, every unfinished job that is not held is worth waiting for.
    pub fn active(&self, request: Active) -> ActiveJobs {
        self.active_among(request, |_, entry| !entry.flags.is_held)
    }

    /// Of the earlier jobs, all that has ended since the moment, and the unfinished ones that are awaited.
    pub fn active_among(&self, request: Active, is_awaited: impl Fn(JobId, &JobEntry) -> bool) -> ActiveJobs {
        let mut jobs = Vec::new();
        for (id, entry) in self.entries().take_while(|(id, _)| *id < request.before) {
            let was_dropped = entry.flags.dropped.as_ref().is_some_and(|ending| ending.at >= request.since);
            if was_dropped || (entry.counts().unfinished() > 0 && is_awaited(id, entry)) {
                jobs.push(JobRef(id.into()));
                continue;
            }
            let has_ended = |run: &RunRecord| matches!(&run.stage, Stage::Ended(ending) if ending.at >= request.since);
            jobs.extend(self.runs_of(id.into()).filter(|(_, run)| has_ended(run)).map(|(id, _)| JobRef(id)));
        }
        ActiveJobs { jobs }
    }

    pub fn list(&self, list: &List) -> Result<Page, ApiError> {
        if !(1..=LONGEST_PAGE).contains(&list.limit) {
            return Err(ApiError::invalid(format!("the limit must be from 1 to {LONGEST_PAGE}")));
        }
        let counts = self.count(&list.jobs)?;
        let after = list.after.map(|after| after.0);
        let limit = list.limit as usize;
        let mut jobs = Vec::new();
        let keyed = list.keys.as_ref().map(|keys| self.keyed_among(&list.jobs, keys));
        for target in self.targets(keyed.as_ref().unwrap_or(&list.jobs), after.map_or(JobId(1), |after| after.job)) {
            let entry = self.entry(target.job)?;
            if jobs.len() == limit {
                break;
            } else if !self.passes(target, entry, list)? {
                continue;
            } else if list.elements && entry.is_array() && target.element.is_none() {
                let room = limit - jobs.len();
                jobs.extend(self.elements(target.job, entry, list).take(room).map(|id| self.row(id, entry)));
            } else if Some(target) > after {
                jobs.push(self.row(target, entry));
            }
        }
        let next = jobs.last().filter(|_| jobs.len() == limit).map(|row| JobRef(row.run_id()));
        Ok(Page { jobs, counts, next, latest: self.entries().next_back().map(|(id, _)| id) })
    }

    /// What the scope has of the jobs with these keys.
    fn keyed_among(&self, scope: &Scope, keys: &[String]) -> Scope {
        let keyed: BTreeSet<JobId> = keys.iter().filter_map(|key| self.keys.get(key)).copied().collect();
        let named = scope.named().iter().copied().filter(|id| keyed.contains(&id.job));
        let later = keyed.iter().filter(|&&id| scope.from().is_some_and(|first| id >= first)).map(|&id| id.into());
        Scope::new(named.chain(later).collect(), None)
    }

    fn passes(&self, target: RunId, entry: &JobEntry, list: &List) -> Result<bool, ApiError> {
        let is_named = |names: &Vec<String>| self.name(entry).is_some_and(|own| names.iter().any(|name| *name == own));
        let counts = self.counts_of(target)?;
        Ok(counts.sum(&list.states) > 0
            && list.until.is_none_or(|until| entry.submitted <= until)
            && list.names.as_ref().is_none_or(is_named)
            && list.since.is_none_or(|since| counts.unfinished() > 0 || self.last_end(target, entry) >= since))
    }

    /// Of a job or an element that has ended.
    fn last_end(&self, target: RunId, entry: &JobEntry) -> Micros {
        let own = self.ending(target).filter(|_| target.element.is_some() || entry.untouched > 0);
        let of_runs = self.runs_of(target).filter_map(|(id, _)| self.ending(id));
        of_runs.chain(own).map(|ending| ending.at).max().unwrap_or(0)
    }

    fn elements<'a>(&'a self, job: JobId, entry: &'a JobEntry, list: &'a List) -> impl Iterator<Item = RunId> {
        let after = list.after.map(|after| after.0).filter(|after| after.job == job).unwrap_or(job.into());
        let least = after.element.map_or(0, |element| u64::from(element) + 1);
        let since = list.since.unwrap_or(0);
        let is_recent = move |id| self.ending(id).is_none_or(|ending| ending.at >= since);
        // An array may have billions of elements, so those without a record are only gone through if they are wanted.
        let ids: Box<dyn Iterator<Item = RunId>> =
            if list.states.contains(&entry.untouched_state()) && is_recent(job.into()) {
                Box::new(entry.spans().flat_map(move |span| {
                    let skipped = least.saturating_sub(span.first.into()).div_ceil(span.step.into());
                    let element = move |n| RunId { job, element: Some(span.first + n as u32 * span.step) };
                    (skipped..span.count()).map(element)
                }))
            } else {
                let later = self.runs.range(after..).map(|(id, _)| *id).filter(move |id| *id != after);
                Box::new(later.take_while(move |id| id.job == job))
            };
        ids.filter(move |&id| list.states.contains(&self.state_of(id, entry)) && is_recent(id))
    }
}
