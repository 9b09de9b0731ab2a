//! Serves one queue: jobs start in turn until one must wait, and later ones start only if that does not delay it.
//!
//! - Only the first job of a queue has a backfill reservation: a start and a place, worked out from time limits.
//! - No later job starts on what that reservation needs, unless its own limit is up by then.
//! - A reservation may move forward, and moves back only when something that it counted on is lost.
//! - A job that the nodes in service cannot hold stands aside, so it blocks nobody.

use super::Scheduler;
use super::queue::{BackfillReservation, JobQueue, QueueEntry, QueueKey};
use crate::fit::fit;
use crate::ledger::View;
use crate::need::JobShape;
use crate::selector::{Keep, ResolvedAsk};
use muster_model::resources::{Allocation, Decision, JobId, NEVER, Outcome, Pause, Preemption, RunId, Time};
use std::ops::Bound::{Excluded, Unbounded};
use std::{borrow::Cow, cmp::Reverse, time::Duration};

type QueueName = Option<String>;

/// Jobs that are equal in this get the same answers.
type Likeness = (*const JobShape, Option<Duration>, i32);

fn likeness(query: &ResolvedAsk) -> Likeness {
    (query.shape, query.time_limit, query.priority)
}

impl Scheduler {
    pub(super) fn serve(&mut self, name: &QueueName, now: Time) {
        let mut hopeless = None;
        while let Some((&key, &QueueEntry { job, .. })) = self.queues[name].entries.first_key_value() {
            self.queue(name).backfill.take_if(|reservation| reservation.job != job);
            if self.start_first(name, job, now) || self.preempt_for(name, job, now) || self.admit_to_gang(job, now) {
                continue;
            }
            if self.queues[name].backfill.is_some() || self.reserve_for_backfill(name, job, now, &mut hopeless) {
                self.queue(name).has_news = false;
                return self.start_backfill(name, key, now);
            }
            self.stuck.push(job);
            self.update(job, |job| job.is_stuck = true);
        }
        self.queue(name).has_news = false;
        if name.is_some() {
            self.queues.remove(name);
        }
    }

    fn queue(&mut self, name: &QueueName) -> &mut JobQueue {
        self.queues.get_mut(name).expect("a queue stays while it is served")
    }

    /// The backfill reservations of the other queues.
    pub(super) fn other_backfill_reservations(&self, name: &QueueName) -> Vec<Keep<'_>> {
        let others = self.queues.iter().filter(|(other, _)| *other != name);
        others.filter_map(|(_, queue)| queue.backfill.as_ref()?.claim.as_ref()).map(Keep::Claim).collect()
    }

    fn query<'a>(&'a self, job: JobId, keep: &'a [Keep<'a>]) -> ResolvedAsk<'a> {
        self.jobs[&job].query(keep).expect("a job in a queue has a shape")
    }

    pub(super) fn start(&mut self, job: JobId, allocation: Allocation, now: Time) {
        let element = self.element_for(job, &allocation).expect("a job in a queue has a waiting element");
        self.order(Decision::Start(RunId { job, element }, allocation), now);
    }

    fn start_first(&mut self, name: &QueueName, job: JobId, now: Time) -> bool {
        let keep = self.other_backfill_reservations(name);
        let query = self.query(job, &keep);
        // Selection is greedy and may miss a fit, but it cannot miss the one that was reserved.
        let reserved = || {
            let reservation = self.queues[name].backfill.as_ref().filter(|reservation| reservation.is_due(now))?;
            reservation
                .claim
                .as_ref()
                .map(|claim| &claim.allocation)
                .filter(|it| self.selector.admits_now(&query, it, now))
                .cloned()
        };
        let Some(allocation) = self.selector.fit_now(&query, now).or_else(reserved) else { return false };
        self.queue(name).backfill = None;
        self.start(job, allocation, now);
        true
    }

    /// Makes room for the job and reserves that room for it. Returns whether anything was done.
    fn preempt_for(&mut self, name: &QueueName, job: JobId, now: Time) -> bool {
        let Some(mode) = self.selector.cluster().policy.preemption else { return false };
        if self.queues[name].backfill.as_ref().is_some_and(|reservation| reservation.is_due(now)) {
            return false;
        }
        let keep = self.other_backfill_reservations(name);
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
        self.queue(name).backfill = Some(BackfillReservation { job, claim: Some(claim), is_stale: false });
        true
    }

    /// Returns false if the nodes in service cannot hold the job, however long it waits.
    fn reserve_for_backfill(
        &mut self,
        name: &QueueName,
        job: JobId,
        now: Time,
        hopeless: &mut Option<Likeness>,
    ) -> bool {
        let keep = self.other_backfill_reservations(name);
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
        self.queue(name).backfill = Some(BackfillReservation { job, claim, is_stale: false });
        true
    }

    /// Brings a stale backfill reservation forward, if it can be. It never moves back.
    fn refresh_backfill_reservation(&mut self, name: &QueueName, now: Time) -> bool {
        let Some(reservation) = self.queues[name].backfill.as_ref().filter(|reservation| reservation.is_stale) else {
            return false;
        };
        let keep = self.other_backfill_reservations(name);
        let before = reservation.claim.as_ref().map_or(NEVER, |claim| claim.start);
        let earlier = self.selector.earliest(&self.query(reservation.job, &keep), now, before);
        let Some(reservation) = &mut self.queue(name).backfill else { return false };
        reservation.is_stale = false;
        earlier.map(|claim| reservation.claim = Some(claim)).is_some()
    }

    fn start_backfill(&mut self, name: &QueueName, first: QueueKey, now: Time) {
        let mut after = first;
        let mut depth = self.selector.cluster().policy.backfill_depth as usize;
        while let Some((passed, before, job, allocation)) = self.find_backfill(name, after, depth, now) {
            after = before;
            depth -= passed;
            // Working out a start is dear, so a stale backfill reservation is only renewed once a job is about to pass it.
            if !self.refresh_backfill_reservation(name, now) {
                self.start(job, allocation, now);
            }
        }
    }

    /// The next job that fits, with how many did not and the key of the last of those.
    fn find_backfill(
        &self,
        name: &QueueName,
        after: QueueKey,
        depth: usize,
        now: Time,
    ) -> Option<(usize, QueueKey, JobId, Allocation)> {
        let queue = &self.queues[name];
        let spare = self.selector.spare();
        let reservation = queue.backfill.as_ref().filter(|_| spare.cpus > 0)?;
        let mut keep = self.other_backfill_reservations(name);
        keep.push(
            reservation
                .claim
                .as_ref()
                .map_or_else(|| Keep::HeadroomFor(self.query(reservation.job, &[]).shape), Keep::Claim),
        );
        let time_to_spare = reservation.claim.as_ref().map_or(Duration::ZERO, |claim| claim.start.saturating_sub(now));

        let view = self.selector.view();
        // For jobs that end before the backfill reservation falls due, and for the others: what is left at one priority.
        let mut left: [Option<(i32, Cow<View>)>; 2] = [None, None];
        let (own, others) = keep.split_last()?;
        let mut failed = Vec::new();
        let mut before = after;
        for (passed, (&key, entry)) in queue.entries.range((Excluded(after), Unbounded)).take(depth).enumerate() {
            let before = std::mem::replace(&mut before, key);
            if !spare.covers(entry.floor) {
                continue;
            }
            let Reverse(priority) = key.0;
            let is_long = entry.time_limit > time_to_spare;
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
                .is_ok_and(|it| self.selector.can_resume(it) && !self.would_delay_first_job(it, now))
            {
                self.order(Decision::Resume(run), now);
            }
        }
    }

    fn would_delay_first_job(&self, holding: &crate::Holding, now: Time) -> bool {
        let end = holding.time_left.map_or(NEVER, |left| now.saturating_add(left));
        self.queues.values().filter_map(|queue| queue.backfill.as_ref()).any(|reservation| {
            let is_in_the_way =
                |claim: &crate::Claim| claim.start < end && claim.allocation.clashes_with(&holding.allocation);
            reservation.claim.as_ref().is_some_and(is_in_the_way)
        })
    }
}
