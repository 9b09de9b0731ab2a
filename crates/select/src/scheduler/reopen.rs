//! For a caller that keeps the jobs' fates itself, as the pool does in its journal.

use super::Scheduler;
use super::job::Waiting;
use crate::Refusal;
use muster_model::resources::{Event, JobId, JobSpec, Outcome, Time};
use std::sync::Arc;

impl Scheduler {
    /// Lets the elements of `spec` wait, but for those that run, whether the job is new, under way or has ended.
    /// `has_failed` speaks for its other elements.
    pub fn reopen(&mut self, id: JobId, spec: &Arc<JobSpec>, has_failed: bool, submitted: Time) -> Result<(), Refusal> {
        let mut waiting = Waiting::of(spec);
        if self.jobs.contains_key(&id) {
            self.selector.holdings().filter(|(run, _)| run.job == id).for_each(|(run, _)| waiting.remove(run.element));
        } else {
            self.ended.remove(&id);
            self.note(&Event::Submit(id, spec.clone()), submitted)?;
        }
        self.update(id, |job| (job.waiting, job.has_failed) = (waiting, has_failed));
        if spec.queueing.reservation.as_ref().is_some_and(|name| !self.selector.reservations().contains_key(name)) {
            self.doomed.push((id, Outcome::ReservationOver));
        }
        self.has_new_events = true;
        Ok(())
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
