//! For a caller that keeps the jobs' fates itself, as the pool does in its journal.

use super::Scheduler;
use super::job::{QueuedJob, Waiting};
use crate::Refusal;
use muster_model::resources::{Decision, Event, JobDemand, JobId, Outcome, Time};
use std::collections::BTreeSet;
use std::sync::Arc;

impl Scheduler {
    /// Lets the elements of `spec` wait, but for those that run, whether the job is new, under way or has ended.
    /// `has_failed` speaks for its other elements.
    pub fn reopen(
        &mut self,
        id: JobId,
        spec: &Arc<JobDemand>,
        has_failed: bool,
        submitted: Time,
    ) -> Result<(), Refusal> {
        let mut waiting = Waiting::of(spec);
        if self.jobs.contains_key(&id) {
            for (run, _) in self.selector.holdings().filter(|(run, _)| run.job == id) {
                waiting.remove(run.element);
            }
        } else {
            self.ended.remove(&id);
            self.unneeded.remove(&id);
            self.note(&Event::Submit(id, spec.clone()), submitted)?;
        }
        self.update(id, |job| {
            job.has_started = false;
            job.waiting = waiting;
            job.has_failed = has_failed;
            job.released.iter_mut().for_each(BTreeSet::clear);
        });
        self.unexamined.extend(self.jobs.get(&id).is_some_and(|job| job.has_conditions()).then_some(id));
        self.refit(id);
        if spec.queueing.reservation.as_ref().is_some_and(|name| !self.selector.reservations().contains_key(name)) {
            self.doomed.push((id, Outcome::ReservationOver));
        }
        self.has_new_events = true;
        Ok(())
    }

    /// Makes the jobs that depend on these reopened ones wait for them again, as they did the first time.
    pub fn await_again(&mut self, reopened: &BTreeSet<JobId>) {
        let depends = |spec: &JobDemand| spec.queueing.dependencies.awaited().any(|run| reopened.contains(&run.job));
        let affected: BTreeSet<JobId> =
            self.jobs.iter().filter(|(_, job)| depends(&job.spec)).map(|(id, _)| *id).collect();
        for jobs in self.dependents.values_mut() {
            jobs.retain(|(_, id)| !affected.contains(id));
        }
        self.doomed.retain(|(id, outcome)| *outcome != Outcome::DependencyFailed || !affected.contains(id));
        for id in affected {
            let dependencies = self.jobs[&id].spec.queueing.dependencies.on.clone();
            self.update(id, QueuedJob::open_dependencies_anew);
            self.unexamined.extend(self.jobs[&id].has_conditions().then_some(id));
            for (after, on) in dependencies {
                match self.verdict(after, on) {
                    Ok(Some(met)) => self.settle_dependency(id, met),
                    _ => self.dependents.entry(on).or_default().push((after, id)),
                }
            }
        }
    }

    /// The jobs that this one still waits for.
    pub fn awaited_by(&self, id: JobId) -> impl Iterator<Item = JobId> {
        let awaited: Vec<_> = self.open_dependencies(id).awaited().map(|run| run.job).collect();
        awaited.into_iter()
    }

    /// Whether the job was dropped because the failure that it waited for never came.
    pub fn is_unneeded(&self, id: JobId) -> bool {
        self.unneeded.contains(&id)
    }

    /// As [`Self::replay_ended`], for such a job.
    pub fn replay_unneeded(&mut self, id: JobId) {
        self.replay_ended(id, false);
        self.unneeded.insert(id);
    }

    /// Drops what still waits of the job, and lets what runs of it go on.
    pub fn drop_rest(&mut self, id: JobId, now: Time) {
        self.has_new_events |= self.enact(&Decision::Drop(id.into(), Outcome::Cancelled), now).is_ok();
    }

    /// Takes an [`Event::Finish`] or an [`Event::Requeue`] at its word, whatever the run has been told.
    pub fn conclude(&mut self, event: &Event, now: Time) -> Result<(), Refusal> {
        let (run, fate) = match *event {
            Event::Finish(run, outcome) => (run, (outcome, false)),
            Event::Requeue(run) => (run, (Outcome::Failed, true)),
            _ => return Err(Refusal::invalid("the event ends no run")),
        };
        let holding = self.selector.finish(run)?;
        self.close(run, &holding, fate, now);
        self.has_new_events = true;
        Ok(())
    }
}
