//! What users do to jobs that have been submitted.

use super::Queue;
use crate::job_table::JobEntry;
use crate::journal::format::{EndCause, HoldingRecord, RunEnd, RunRecord, Stage};
use muster_api::{Acted, ApiError, Change, ErrorKind, JobRef, JobState, NotActed, Verb};
use muster_model::resources::{Event, JobId, Pause, RunId};
use std::collections::BTreeSet;

impl Queue {
    /// `None` stands for all jobs that the verb suits.
    pub fn act(&mut self, verb: Verb, targets: Option<Vec<RunId>>) -> Acted {
        let suited: &[JobState] = match verb {
            Verb::Forget => return self.forget(targets),
            Verb::Cancel => &JobState::UNFINISHED,
            Verb::Retry | Verb::RetryFailed => &JobState::UNSUCCESSFUL,
            Verb::Suspend | Verb::Requeue | Verb::RequeueHeld => &[JobState::Running],
            Verb::Resume => &[JobState::Suspended],
            Verb::Hold | Verb::Release => &[JobState::Pending],
        };
        let mut targets = targets.unwrap_or_else(|| {
            let all = self.job_table.entries().filter(|(_, entry)| entry.counts().sum(suited) > 0);
            let suits = |&(id, entry): &(JobId, &JobEntry)| match verb {
                Verb::Retry => self.job_table.can_retry(entry),
                Verb::RetryFailed => {
                    self.job_table.can_retry(entry) && self.has_ended_so(id.into(), RunEnd::is_from_failure)
                }
                _ => true,
            };
            all.filter(suits).map(|(id, _)| RunId::from(id)).collect()
        });
        // A job is retried after those that it depends on.
        targets.sort_unstable();
        targets.dedup();
        let mut done = Vec::new();
        let mut refused = Vec::new();
        let is_retry = matches!(verb, Verb::Retry | Verb::RetryFailed | Verb::Requeue | Verb::RequeueHeld);
        // What costs as much as a whole array is done once for it, however many of its elements are named.
        for targets in targets.chunk_by(|a, b| a.job == b.job) {
            let job = targets[0].job;
            let obstacle = if is_retry { self.check_retry(job).err() } else { None };
            let done_before = done.len();
            for &target in targets {
                match self.act_on(verb, target, obstacle.as_deref()) {
                    Ok(()) => done.push(target),
                    Err(error) => refused.push(NotActed { job: JobRef(target), error }),
                }
            }
            if is_retry && done.len() > done_before {
                self.obstacles.remove(&job);
                self.setbacks.are_stale = true;
                self.restore(job, &mut None);
            }
        }
        let acted_on: BTreeSet<JobId> = done.iter().map(|target| target.job).collect();
        if is_retry {
            self.scheduler.await_again(&acted_on);
        }
        if is_retry || verb == Verb::Release {
            self.revived.extend(acted_on.range(..self.first_own));
        }
        Acted { done: done.into_iter().map(JobRef).collect(), refused }
    }

    /// A pool without nodes is only there to record the change, so the next start finds out whether the job fits.
    fn check_retry(&mut self, job: JobId) -> Result<(), String> {
        let mut spec = self.runnable_spec(job)?;
        self.resolve_dependencies(&mut spec.request.resources.queueing)?;
        if self.is_only_recording() { Ok(()) } else { self.validate_or_await(&spec).map(drop) }
    }

    /// Whether the run, or any element of the array, has an ending that fits.
    fn has_ended_so(&self, target: RunId, fits: fn(&RunEnd) -> bool) -> bool {
        let mut runs = self.job_table.runs_of(target).map(|(id, _)| id).chain([target]);
        runs.any(|id| self.job_table.ending(id).is_some_and(fits))
    }

    /// `obstacle` says why the job could not be retried.
    fn act_on(&mut self, verb: Verb, target: RunId, obstacle: Option<&str>) -> Result<(), ApiError> {
        let counts = self.job_table.counts_of(target)?;
        let unsuited = |should| {
            Err(ApiError::new(
                ErrorKind::WrongState,
                format!("job {target} is {}, not {should}", counts.state().name()),
            ))
        };
        let goes_on = |run: &RunRecord| matches!(run.stage, Stage::Holding(holding) if holding.stop.is_none());
        let holders: Vec<_> =
            self.job_table.runs_of(target).filter(|(_, run)| goes_on(run)).map(|(id, _)| id).collect();
        match verb {
            Verb::Forget => unreachable!("jobs are forgotten together"),
            // Whoever cancels a job that has just ended has what they want.
            Verb::Cancel if counts.unfinished() == 0 => Ok(()),
            Verb::Cancel => self.tell(&Event::Cancel(target)),
            Verb::Retry if counts.sum(&JobState::UNSUCCESSFUL) == 0 => unsuited("failed or cancelled"),
            Verb::Retry => self.retry(target, obstacle, |ending| ending.state() != JobState::Completed),
            Verb::Requeue | Verb::RequeueHeld if counts[JobState::Pending] == counts.total() => {
                unsuited("running or ended")
            }
            Verb::Requeue | Verb::RequeueHeld => self.requeue(target, obstacle, verb == Verb::RequeueHeld),
            Verb::RetryFailed if !self.has_ended_so(target, RunEnd::is_from_failure) => unsuited("failed"),
            Verb::RetryFailed => self.retry(target, obstacle, RunEnd::is_from_failure),
            Verb::Suspend if counts.sum(&[JobState::Running, JobState::Suspended]) == 0 => unsuited("running"),
            Verb::Suspend => holders.into_iter().try_for_each(|run| self.tell(&Event::Suspend(run))),
            Verb::Resume if counts[JobState::Suspended] == 0 => unsuited("suspended"),
            Verb::Resume => holders.into_iter().try_for_each(|run| self.let_resume(run)),
            Verb::Hold | Verb::Release if target.element.is_some() => {
                Err(ApiError::refused(format!("an array is held and released as a whole; name job {}", target.job)))
            }
            Verb::Hold | Verb::Release if counts[JobState::Pending] == 0 => unsuited("pending"),
            Verb::Release if self.obstacles.get(&target.job).is_some_and(|it| it.has_stand_in) => {
                self.release_set_aside(target.job)
            }
            Verb::Hold | Verb::Release => {
                let is_held = verb == Verb::Hold;
                self.tell(&if is_held { Event::Hold(target.job) } else { Event::Release(target.job) })?;
                if !is_held {
                    self.obstacles.remove(&target.job);
                }
                self.note_hold(target.job, is_held);
                Ok(())
            }
        }
    }

    fn note_hold(&mut self, id: JobId, is_held: bool) {
        self.change_flags(id, |flags| flags.is_held = is_held);
        self.announce(if is_held { Change::Held } else { Change::Released }, id.into());
    }

    /// Lets all of the target that runs or has ended start again. What is being cancelled stays so.
    fn requeue(&mut self, target: RunId, obstacle: Option<&str>, holds: bool) -> Result<(), ApiError> {
        if !self.job_table.entry(target.job)?.job.may_requeue {
            return Err(ApiError::refused(format!("job {target} was submitted not to be requeued")));
        } else if holds && target.element.is_some() {
            return Err(ApiError::refused(format!(
                "an array is held and released as a whole; name job {}",
                target.job
            )));
        }
        self.retry(target, obstacle, |_| true)?;
        let is_cancelled = |holding: HoldingRecord| matches!(holding.stop, Some((EndCause::Cancelled, _)));
        let holders = self.job_table.runs_of(target);
        let holders = holders.filter(|(_, run)| matches!(run.stage, Stage::Holding(holding) if !is_cancelled(holding)));
        for run in holders.map(|(id, _)| id).collect::<Vec<_>>() {
            self.tell(&Event::Restart(run))?;
        }
        if holds {
            // The scheduler takes a job that has ended from the job table.
            let _ = self.tell(&Event::Hold(target.job));
            self.note_hold(target.job, true);
        }
        Ok(())
    }

    /// A job that only lacks its nodes goes on waiting for them.
    fn release_set_aside(&mut self, id: JobId) -> Result<(), ApiError> {
        self.runnable_spec(id).map_err(|problem| {
            ApiError::refused(format!("job {id} stays held; cancel it and submit it anew, since {problem}"))
        })?;
        self.note_hold(id, false);
        Ok(())
    }

    /// The run goes on once its CPUs are free.
    fn let_resume(&mut self, run: RunId) -> Result<(), ApiError> {
        let pause = |queue: &Self| queue.scheduler.selector().holding(run).ok().and_then(|holding| holding.pause);
        if pause(self) == Some(Pause::Indefinite) {
            self.tell(&Event::Resume(run))?;
            let pause = pause(self).map(super::convert::stored_pause);
            self.change_holding(run, Change::Resuming, |holding| holding.pause = pause);
        }
        Ok(())
    }

    /// Queues again those of the target's runs whose endings fit. The scheduler is not told yet.
    fn retry(&mut self, target: RunId, obstacle: Option<&str>, fits: fn(&RunEnd) -> bool) -> Result<(), ApiError> {
        let entry = self.job_table.entry(target.job)?;
        if entry.job.attach_token.is_some() {
            return Err(ApiError::refused(format!("job {target} belonged to a launch command; run that again")));
        } else if !self.job_table.can_retry(entry) {
            return Err(ApiError::refused(format!("the record of job {target} has been lost; submit it anew")));
        } else if let Some(problem) = obstacle {
            return Err(ApiError::refused(format!("cannot retry job {target}: {problem}")));
        }
        let was_dropped = entry.flags.dropped.as_deref().is_some_and(fits);
        for id in self.each_in(target, &[JobState::Completed, JobState::Failed, JobState::Cancelled]) {
            let Some(ending) = self.job_table.ending(id).filter(|ending| fits(ending)) else { continue };
            let requeued = Some(ending.cause);
            self.change_run(id, Change::Requeued, |run| {
                *run = RunRecord { attempts: run.attempts, requeued, ..RunRecord::default() }
            });
        }
        if was_dropped && target.element.is_none() {
            self.change_flags(target.job, |flags| flags.dropped = None);
            self.announce(Change::Requeued, target);
        }
        Ok(())
    }
}
