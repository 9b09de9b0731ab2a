//! What each decision does to the books. Live decisions and replayed ones take this same road.

use super::Scheduler;
use crate::{Ask, Claim, Refusal};
use muster_model::resources::{Decision, JobId, Outcome, RunId, Time};

impl Scheduler {
    pub(super) fn enact(&mut self, decision: &Decision, now: Time) -> Result<(), Refusal> {
        let not_waiting = |run: &RunId| Err(Refusal::Invalid(format!("job {run} is not waiting")));
        match decision {
            Decision::Start(run, allocation) => {
                let job = self.job(run.job)?;
                if !job.waiting.contains(run.element) {
                    return not_waiting(run);
                }
                let spec = job.spec.clone();
                self.selector.begin(*run, allocation.clone(), &Ask::from(&*spec), now)?;
                self.update(run.job, |job| {
                    job.stop_waiting(run.element);
                    job.active += 1;
                });
                self.forget_avoidance(*run);
            }
            Decision::Suspend(run, pause) => {
                self.selector.suspend(*run, *pause, now)?;
                self.void_backfill_reservations();
            }
            Decision::Resume(run) => {
                self.selector.resume(*run, now)?;
                self.age_backfill_reservations();
            }
            Decision::Stop { run, cause, requeue } => {
                self.selector.stop(*run, *cause, *requeue)?;
                if *cause != Outcome::TimedOut {
                    self.age_backfill_reservations();
                }
            }
            Decision::Drop(run, outcome) => {
                let waiting = &self.job(run.job)?.waiting;
                if waiting.next().is_none() || (run.element.is_some() && !waiting.contains(run.element)) {
                    return not_waiting(run);
                }
                if *outcome == Outcome::DependencyFailed && self.waits_for_no_failure(run.job) {
                    self.unneeded.insert(run.job);
                }
                self.update(run.job, |job| {
                    job.stop_waiting(run.element);
                    job.has_failed = true;
                });
                self.forget_avoidance(*run);
            }
            Decision::Reserve { name, start, end, allocation } => {
                self.selector.reserve(name, Claim { start: *start, end: *end, allocation: allocation.clone() })?;
                self.void_backfill_reservations();
            }
            Decision::Unreserve(name) => {
                self.selector.unreserve(name)?;
                let inside = self.jobs.iter().filter(|(_, job)| job.spec.queueing.reservation.as_ref() == Some(name));
                let mut inside: Vec<JobId> = inside.map(|(id, _)| *id).collect();
                inside.sort_unstable();
                self.doomed.extend(inside.into_iter().map(|id| (id, Outcome::ReservationOver)));
                self.unstick();
            }
        }
        Ok(())
    }
}
