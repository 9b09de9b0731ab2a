//! What each event does. Facts are noted apart from the decisions that they lead to, so that replay needs no policy.

use super::Scheduler;
use super::job::{QueuedJob, Waiting};
use crate::selector::ResolvedAsk;
use crate::{Claim, Holding, Refusal};
use muster_model::resources::{Decision, Event, Gang, JobDemand, JobId, Outcome, Pause, RunId, Time};
use std::sync::Arc;

impl Scheduler {
    /// The refusals that rest on a selection, and therefore do not apply in a replay.
    pub(super) fn check(&mut self, event: &Event, now: Time) -> Result<(), Refusal> {
        let Event::Submit(_, spec) = event else { return Ok(()) };
        let shape = self.shape_of(&spec.components)?;
        if let Some(name) = spec.queueing.reservation.as_deref() {
            let query = ResolvedAsk {
                shape: &shape,
                time_limit: spec.time_limit,
                priority: 0,
                reservation: Some(name),
                keep: &[],
            };
            self.selector.fit_ever(&query, now)?;
        }
        Ok(())
    }

    pub(super) fn note(&mut self, event: &Event, now: Time) -> Result<(), Refusal> {
        match event {
            Event::Submit(id, spec) => self.submit(*id, spec, now)?,
            Event::Ready(run) => self.selector.ready(*run)?,
            Event::Finish(run, outcome) => {
                let holding = self.selector.finish(*run)?;
                self.close(*run, &holding, holding.stop.unwrap_or((*outcome, false)), now);
            }
            Event::Requeue(run) => {
                let holding = self.selector.finish(*run)?;
                let cancelled = holding.stop.filter(|(cause, _)| *cause == Outcome::Cancelled);
                self.close(*run, &holding, cancelled.unwrap_or((Outcome::Failed, true)), now);
            }
            Event::Hold(id) | Event::Release(id) => {
                self.job(*id)?;
                self.update(*id, |job| job.is_held = matches!(event, Event::Hold(_)));
            }
            Event::Yield(run) => {
                if !matches!(self.selector.holding(*run)?, Holding { is_ready: true, pause: None, stop: None, .. }) {
                    return Err(Refusal::Invalid(format!("job {run} does not have its CPUs, or is still starting")));
                }
                let slice = self.selector.cluster().policy.gang.unwrap_or_default().slice;
                self.selector.rest_until(*run, now.saturating_add(slice));
            }
            Event::Resume(run) => {
                if self.selector.holding(*run)?.pause.is_none() {
                    return Err(Refusal::Invalid(format!("job {run} is not suspended")));
                }
                let gang: Option<Gang> = self.selector.cluster().policy.gang;
                self.selector.suspend(*run, if gang.is_some() { Pause::Slice } else { Pause::Displaced }, now)?;
                self.selector.rest_until(*run, Time::ZERO);
                self.void_backfill_reservations();
            }
            Event::TakeOver { run, from } => {
                let given = self.selector.take_over(*run, *from)?;
                self.close(*from, &given, (Outcome::TakenOver, false), now);
                self.void_backfill_reservations();
            }
            Event::GiveUpNode(run, name) => {
                self.selector.give_up_node(*run, self.selector.node_named(name)?)?;
                self.age_backfill_reservations();
            }
            Event::LowerMemory(run, most) => {
                self.selector.lower_memory(*run, *most)?;
                self.age_backfill_reservations();
            }
            Event::Reconfigure(cluster) => {
                // Reshaping visits every waiting job, and a pool that starts again mostly has the same nodes.
                if self.selector.reconfigure(cluster)? {
                    self.reshape();
                }
            }
            Event::Join(cluster) => self.selector.join(cluster).map(|()| self.reshape())?,
            Event::Drain(name) | Event::Lose(name) => {
                self.selector.set_drained(self.selector.node_named(name)?, true);
                self.void_backfill_reservations();
            }
            Event::Restore(name) => {
                self.selector.set_drained(self.selector.node_named(name)?, false);
                self.unstick();
            }
            Event::Begin(_)
            | Event::Cancel(_)
            | Event::Restart(_)
            | Event::Suspend(_)
            | Event::Reserve(_)
            | Event::Unreserve(_) => {}
        }
        Ok(())
    }

    pub(super) fn react(&mut self, event: &Event, now: Time) -> Result<(), Refusal> {
        match event {
            Event::Begin(id) => self.begin_out_of_turn(*id, now),
            Event::Cancel(run) => self.cancel(*run, now),
            Event::Restart(run) => {
                self.try_order(Decision::Stop { run: *run, cause: Outcome::Requeued, requeue: true }, now)
            }
            Event::Suspend(run) => self.try_order(Decision::Suspend(*run, Pause::Indefinite), now),
            Event::Yield(run) => self.try_order(Decision::Suspend(*run, Pause::Slice), now),
            Event::Reserve(spec) => {
                let Claim { start, end, allocation } = self.selector.select_reservation(spec, now)?;
                self.try_order(Decision::Reserve { name: spec.name.clone(), start, end, allocation }, now)
            }
            Event::Unreserve(name) => self.try_order(Decision::Unreserve(name.clone()), now),
            Event::Lose(name) => {
                let node = self.selector.node_named(name)?;
                let hit = self.selector.holdings().filter(|(_, it)| it.stop.is_none() && it.allocation.touches(node));
                for run in hit.map(|(run, _)| run).collect::<Vec<_>>() {
                    self.order(Decision::Stop { run, cause: Outcome::NodeLost, requeue: self.may_requeue(run) }, now);
                }
                Ok(())
            }
            _ => Ok(()),
        }
    }

    pub(super) fn may_requeue(&self, run: RunId) -> bool {
        !self.jobs[&run.job].spec.queueing.no_requeue
    }

    fn submit(&mut self, id: JobId, spec: &Arc<JobDemand>, now: Time) -> Result<(), Refusal> {
        let queueing = &spec.queueing;
        let waiting = Waiting::of(spec);
        if self.jobs.contains_key(&id) || self.ended.contains_key(&id) {
            return Err(Refusal::Invalid(format!("there is a job {id} already")));
        }
        if waiting.next().is_none() {
            return Err(Refusal::invalid("the array has no elements"));
        }
        let dependencies = &queueing.dependencies.on;
        let verdicts: Vec<_> =
            dependencies.iter().map(|&(after, on)| self.verdict(after, on)).collect::<Result<_, _>>()?;
        let reservation = queueing.reservation.as_ref().and_then(|name| self.selector.reservations().get(name));
        let not_before =
            now.saturating_add(queueing.delay.unwrap_or_default()).max(reservation.map_or(now, |it| it.start));

        self.arrivals += 1;
        self.waiting += waiting.count();
        let mut job = QueuedJob {
            spec: spec.clone(),
            shape: self.shape_of(&spec.components).ok(),
            avoidance: None,
            arrival: if self.orders_by_id { id.0.into() } else { self.arrivals },
            not_before,
            waiting,
            active: 0,
            open_dependencies: 0,
            open_conditions: Vec::new(),
            released: None,
            is_dependent: false,
            is_deferred: not_before > now,
            is_held: queueing.held,
            is_stuck: false,
            has_started: false,
            has_failed: false,
        };
        job.open_dependencies_anew();
        self.unexamined.extend(job.has_conditions().then_some(id));
        self.deferred.extend(job.is_deferred.then_some((not_before, id)));
        self.immediate.extend(queueing.immediate.then_some(id));
        let may_start = job.may_start();
        self.jobs.insert(id, Box::new(job));
        if may_start {
            self.file(id, true);
        }
        for (&(after, on), verdict) in dependencies.iter().zip(verdicts) {
            match verdict {
                Some(met) => self.settle_dependency(id, met),
                None => self.dependents.entry(on).or_default().push((after, id)),
            }
        }
        Ok(())
    }

    /// Books the end of a run that no longer holds anything.
    pub(super) fn close(&mut self, run: RunId, holding: &Holding, (outcome, requeue): (Outcome, bool), now: Time) {
        if holding.ends() > now {
            self.age_backfill_reservations();
        }
        self.update(run.job, |job| {
            job.active -= 1;
            job.has_failed |= !requeue && outcome != Outcome::Completed;
            if requeue {
                job.waiting.put_back(run.element);
                job.released.iter_mut().for_each(|released| released.extend(run.element));
            }
        });
        self.refit(run.job);
        let reservation = self.jobs.get(&run.job).and_then(|job| job.spec.queueing.reservation.as_ref());
        if requeue && reservation.is_some_and(|name| !self.selector.reservations().contains_key(name)) {
            self.doomed.push((run.job, Outcome::ReservationOver));
        }
        // A job that it depends on was reopened while it ran, and has ended the other way this time.
        if requeue && self.jobs.get(&run.job).is_some_and(|job| job.is_dependent && job.open_dependencies == 0) {
            self.doomed.push((run.job, Outcome::DependencyFailed));
        }
    }

    fn begin_out_of_turn(&mut self, id: JobId, now: Time) -> Result<(), Refusal> {
        let job = self.job(id)?;
        let element = job.waiting.next().ok_or_else(|| Refusal::Invalid(format!("job {id} is not waiting")))?;
        let ask = crate::Ask { may_preempt: false, ..crate::Ask::from(&*job.spec) };
        let answer = self.selector.select(&ask, crate::Question::Now, now)?;
        self.void_backfill_reservations();
        self.try_order(Decision::Start(RunId { job: id, element }, answer.allocation), now)
    }

    fn cancel(&mut self, target: RunId, now: Time) -> Result<(), Refusal> {
        let job = self.job(target.job)?;
        let waits =
            if target.element.is_some() { job.waiting.contains(target.element) } else { job.waiting.count() > 0 };
        let mut runs: Vec<RunId> = if target.element.is_none() && job.spec.queueing.array.is_some() {
            self.selector.holdings().map(|(run, _)| run).filter(|run| run.job == target.job).collect()
        } else {
            self.selector.holding(target).map(|_| target).into_iter().collect()
        };
        if !waits && runs.is_empty() {
            return Err(Refusal::Invalid(format!("job {target} is neither waiting nor running")));
        }
        runs.sort_unstable();
        if waits {
            self.order(Decision::Drop(target, Outcome::Cancelled), now);
        }
        for run in runs {
            self.order(Decision::Stop { run, cause: Outcome::Cancelled, requeue: false }, now);
        }
        Ok(())
    }
}
