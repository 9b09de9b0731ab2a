//! Serves one line: jobs start in turn until one must wait, and later ones start only if that does not delay it.

use super::Scheduler;
use super::queue::{Entry, Line, Promise, Turn};
use crate::fit::fit;
use crate::ledger::View;
use crate::need::Shape;
use crate::selector::{Keep, Query};
use muster_model::resources::{Allocation, Decision, JobId, NEVER, Outcome, Pause, Preemption, RunId, Time};
use std::ops::Bound::{Excluded, Unbounded};
use std::{borrow::Cow, cmp::Reverse, time::Duration};

type LineName = Option<String>;

/// Jobs that are equal in this get the same answers.
type Likeness = (*const Shape, Option<Duration>, i32);

fn likeness(query: &Query) -> Likeness {
    (query.shape, query.time_limit, query.priority)
}

impl Scheduler {
    pub(super) fn serve(&mut self, name: &LineName, now: Time) {
        let mut hopeless = None;
        while let Some((&turn, &Entry { job, .. })) = self.lines[name].entries.first_key_value() {
            self.line(name).promise.take_if(|promise| promise.job != job);
            if self.start_first(name, job, now) || self.preempt_for(name, job, now) || self.admit_to_gang(job, now) {
                continue;
            }
            if self.lines[name].promise.is_some() || self.make_promise(name, job, now, &mut hopeless) {
                self.line(name).has_news = false;
                return self.backfill(name, turn, now);
            }
            self.stuck.push(job);
            self.update(job, |job| job.is_stuck = true);
        }
        self.line(name).has_news = false;
        if name.is_some() {
            self.lines.remove(name);
        }
    }

    fn line(&mut self, name: &LineName) -> &mut Line {
        self.lines.get_mut(name).expect("a line stays while it is served")
    }

    /// The promises of the other lines.
    pub(super) fn other_promises(&self, name: &LineName) -> Vec<Keep<'_>> {
        let others = self.lines.iter().filter(|(other, _)| *other != name);
        others.filter_map(|(_, line)| line.promise.as_ref()?.claim.as_ref()).map(Keep::Claim).collect()
    }

    fn query<'a>(&'a self, job: JobId, keep: &'a [Keep<'a>]) -> Query<'a> {
        self.jobs[&job].query(keep).expect("a job in a line has a shape")
    }

    pub(super) fn start(&mut self, job: JobId, allocation: Allocation, now: Time) {
        let element = self.jobs[&job].waiting.next().expect("a job in a line has a waiting element");
        self.order(Decision::Start(RunId { job, element }, allocation), now);
    }

    fn start_first(&mut self, name: &LineName, job: JobId, now: Time) -> bool {
        let keep = self.other_promises(name);
        let query = self.query(job, &keep);
        // Selection is greedy and may miss a fit, but it cannot miss the one that was promised.
        let promised = || {
            let promise = self.lines[name].promise.as_ref().filter(|promise| promise.is_due(now))?;
            promise
                .claim
                .as_ref()
                .map(|claim| &claim.allocation)
                .filter(|it| self.selector.admits_now(&query, it, now))
                .cloned()
        };
        let Some(allocation) = self.selector.fit_now(&query, now).or_else(promised) else { return false };
        self.line(name).promise = None;
        self.start(job, allocation, now);
        true
    }

    /// Makes room for the job and promises it that room. Returns whether anything was done.
    fn preempt_for(&mut self, name: &LineName, job: JobId, now: Time) -> bool {
        let Some(mode) = self.selector.cluster().policy.preemption else { return false };
        if self.lines[name].promise.as_ref().is_some_and(|promise| promise.is_due(now)) {
            return false;
        }
        let keep = self.other_promises(name);
        let query = self.query(job, &keep);
        let Some((allocation, victims)) = self.selector.preemption_for(&query, now) else { return false };
        let claim = crate::Claim { start: now, end: query.end(now), allocation };
        for run in victims {
            let requeue = mode == Preemption::Requeue && self.may_requeue(run);
            match mode {
                Preemption::Suspend => self.order(Decision::Suspend(run, Pause::Displaced), now),
                _ => self.order(Decision::Stop { run, cause: Outcome::Preempted, requeue }, now),
            }
        }
        self.line(name).promise = Some(Promise { job, claim: Some(claim), is_stale: false });
        true
    }

    /// Returns false if the nodes in service cannot hold the job, however long it waits.
    fn make_promise(&mut self, name: &LineName, job: JobId, now: Time, hopeless: &mut Option<Likeness>) -> bool {
        let keep = self.other_promises(name);
        let query = self.query(job, &keep);
        if *hopeless == Some(likeness(&query)) {
            return false;
        }
        let claim = self.selector.earliest(&query, now, NEVER);
        if claim.is_none()
            && !self.selector.has_no_lasting_obstacle()
            && self.selector.fit_some_day(&query, now).is_none()
        {
            *hopeless = Some(likeness(&query));
            return false;
        }
        self.line(name).promise = Some(Promise { job, claim, is_stale: false });
        true
    }

    /// Brings a stale promise forward, if it can be. It never moves back.
    fn refresh_promise(&mut self, name: &LineName, now: Time) -> bool {
        let Some(promise) = self.lines[name].promise.as_ref().filter(|promise| promise.is_stale) else { return false };
        let (keep, before) = (self.other_promises(name), promise.claim.as_ref().map_or(NEVER, |claim| claim.start));
        let earlier = self.selector.earliest(&self.query(promise.job, &keep), now, before);
        let Some(promise) = &mut self.line(name).promise else { return false };
        promise.is_stale = false;
        earlier.map(|claim| promise.claim = Some(claim)).is_some()
    }

    fn backfill(&mut self, name: &LineName, first: Turn, now: Time) {
        let (mut after, mut depth) = (first, self.selector.cluster().policy.backfill_depth as usize);
        while let Some((passed, before, job, allocation)) = self.find_backfill(name, after, depth, now) {
            (after, depth) = (before, depth - passed);
            // Working out a start is dear, so a stale promise is only renewed once a job is about to pass it.
            if !self.refresh_promise(name, now) {
                self.start(job, allocation, now);
            }
        }
    }

    /// The next job that fits, with how many did not and the turn of the last of those.
    fn find_backfill(
        &self,
        name: &LineName,
        after: Turn,
        depth: usize,
        now: Time,
    ) -> Option<(usize, Turn, JobId, Allocation)> {
        let (line, spare) = (&self.lines[name], self.selector.spare());
        let promise = line.promise.as_ref().filter(|_| spare.cpus > 0)?;
        let mut keep = self.other_promises(name);
        keep.push(
            promise.claim.as_ref().map_or_else(|| Keep::HeadroomFor(self.query(promise.job, &[]).shape), Keep::Claim),
        );
        let time_to_spare = promise.claim.as_ref().map_or(Duration::ZERO, |claim| claim.start.saturating_sub(now));

        let view = self.selector.view();
        // For jobs that end before the promise falls due, and for the others: what is left at one priority.
        let mut left: [Option<(i32, Cow<View>)>; 2] = [None, None];
        let (own, others) = keep.split_last()?;
        let (mut failed, mut before) = (Vec::new(), after);
        for (passed, (&turn, entry)) in line.entries.range((Excluded(after), Unbounded)).take(depth).enumerate() {
            let before = std::mem::replace(&mut before, turn);
            if !spare.covers(entry.floor) {
                continue;
            }
            let (Reverse(priority), is_long) = (turn.0, entry.time_limit > time_to_spare);
            let known = &mut left[usize::from(is_long)];
            known.take_if(|(other, _)| *other != priority);
            let (_, view) = known.get_or_insert_with(|| {
                let mut view = Cow::Borrowed(&view);
                if is_long {
                    self.selector.block(view.to_mut(), own);
                }
                (priority, self.selector.clear_of_suspended(view, priority, now))
            });
            if !view.spare().covers(entry.floor) {
                continue;
            }
            let query = self.query(entry.job, others);
            if !failed.contains(&likeness(&query)) {
                match fit(&self.selector.clear_of_claims(view, &query, now), query.shape, query.until(now)) {
                    Some(allocation) => return Some((passed, before, entry.job, allocation)),
                    None => failed.push(likeness(&query)),
                }
            }
        }
        None
    }

    /// Gives suspended runs their CPUs back, by priority and then by how long they have waited.
    pub(super) fn resume_displaced(&mut self, now: Time) {
        let waiting = self.selector.suspended().filter(|(_, holding)| holding.wants_cpus(now));
        let mut waiting: Vec<_> =
            waiting.map(|(run, holding)| (Reverse(holding.priority), holding.since, run)).collect();
        waiting.sort_unstable();
        for (_, _, run) in waiting {
            if self
                .selector
                .holding(run)
                .is_ok_and(|it| self.selector.can_resume(it) && !self.would_break_promise(it, now))
            {
                self.order(Decision::Resume(run), now);
            }
        }
    }

    fn would_break_promise(&self, holding: &crate::Holding, now: Time) -> bool {
        let end = holding.time_left.map_or(NEVER, |left| now.saturating_add(left));
        self.lines.values().filter_map(|line| line.promise.as_ref()).any(|promise| {
            let is_in_the_way =
                |claim: &crate::Claim| claim.start < end && claim.allocation.clashes_with(&holding.allocation);
            promise.claim.as_ref().is_some_and(is_in_the_way)
        })
    }
}
