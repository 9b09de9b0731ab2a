//! The life of a run: its start, its steps and its end.
//!
//! An attempt counts from its start, and is taken back if it never began. The keeper repeats a verdict until it has been
//! settled, so all that is heard here may come twice, or late. A run that has completed never runs again
//! by itself.

use super::setbacks::MOST_LOSSES;
use super::{Obstacle, Queue, convert};
use crate::journal::format::{
    EndCause, HoldingRecord, Micros, Record, Remnant, RunEnd, RunRecord, RunUsage, Stage, StepEnd, StepRecord,
};
use crate::micros;
use crate::protocol::{Blame, Command, Next, Verdict};
use muster_api::{Change, JobState};
use muster_model::resources::{Allocation, Event, JobId, RunId, Time};

impl RunRecord {
    /// The run as it waits for another attempt.
    fn requeued(&self, cause: EndCause) -> Self {
        Self { attempts: self.attempts, failures: self.failures, requeued: Some(cause), ..Self::default() }
    }
}

impl Queue {
    pub(super) fn start(&mut self, id: RunId, allocation: Allocation) {
        let now = micros(self.now);
        let parts = self.parts(&allocation);
        self.note_use_of(&parts);
        self.change_run(id, Change::Started, |run| {
            let stage = Stage::Holding(HoldingRecord { since: now, ran: 0, pause: None, stop: None });
            *run = RunRecord { attempts: run.attempts + 1, started: Some(now), parts, stage, ..*run };
        });
        let entry = self.job_table.entry(id.job).expect("it was just changed");
        let time_limit = entry.job.time_limit.map(Time::from_micros);
        let attach_token = entry.job.attach_token;
        match attach_token {
            Some(attach_token) => _ = self.attach_tokens.remove(&attach_token),
            None if self.loaded.insert(id.job) => self.load(id.job, Some(id)),
            None => {}
        }
        let attempt = self.job_table.run(id).map_or(1, |run| run.attempts);
        self.output.commands.push(Command::Start { run: id, attempt, allocation, time_limit, attach_token });
        // A shepherd takes a suspension at any time, even before its ranks have started.
        let _ = self.tell(&Event::Ready(id));
    }

    /// Gives the keeper the job's spec. The attempt that is `starting` has not run yet.
    pub(super) fn load(&mut self, job: JobId, starting: Option<RunId>) {
        let has_run =
            self.job_table.runs_of(job.into()).any(|(id, run)| run.attempts > u32::from(Some(id) == starting));
        self.output.commands.push(Command::Load {
            job,
            spec: self.runnable_spec(job).map(Box::new),
            has_run_since: self.job_table.entry(job).ok().filter(|_| has_run).map(|entry| entry.submitted),
            is_inherited: job < self.first_own,
        });
    }

    /// Word of a step may come twice, or after its attempt is over.
    pub(super) fn record_step(&mut self, id: RunId, attempt: u32, step: StepRecord) {
        let is_current = |run: &RunRecord| run.attempts == attempt && matches!(run.stage, Stage::Holding(_));
        let is_known = self.job_table.step(id, step.number).is_some_and(|known| *known == step || known.end.is_some());
        if self.job_table.run(id).is_some_and(is_current) && !is_known {
            self.record(Record::Step { job: id.job.0, element: id.element, step });
        }
    }

    /// No step outlasts its run.
    pub(super) fn end_steps(&mut self, id: RunId, at: Micros) {
        let open: Vec<_> = self.job_table.steps(id).filter(|step| step.end.is_none()).cloned().collect();
        for step in open {
            let end = Some(StepEnd { at, status: None, usage: RunUsage::default() });
            self.record(Record::Step { job: id.job.0, element: id.element, step: StepRecord { end, ..step } });
        }
    }

    /// Records the end of what still waits of a job, or of one element.
    pub(super) fn drop_waiting(&mut self, target: RunId, cause: EndCause) {
        let is_unneeded = cause == EndCause::DependencyFailed && self.scheduler.is_unneeded(target.job);
        let ending = if is_unneeded { RunEnd::unneeded(micros(self.now)) } else { self.ending(cause) };
        for id in self.each_in(target, &[JobState::Pending]) {
            self.change_run(id, Change::Ended, |run| run.stage = Stage::Ended(ending.clone()));
        }
        if target.element.is_none()
            && self.job_table.counts_of(target).is_ok_and(|counts| counts[JobState::Pending] > 0)
        {
            self.change_flags(target.job, |flags| flags.dropped = Some(Box::new(ending)));
            self.announce(Change::Ended, target);
        }
        let attach_token = self.job_table.entry(target.job).ok().and_then(|entry| entry.job.attach_token);
        if let Some(attach_token) =
            attach_token.filter(|attach_token| self.attach_tokens.remove(attach_token).is_some())
        {
            self.output.commands.push(Command::Dismiss(attach_token, cause));
        }
        self.forget_if_over(target.job);
    }

    pub(super) fn forget_if_over(&mut self, id: JobId) {
        if self.job_table.entry(id).is_ok_and(|entry| entry.counts().unfinished() == 0) {
            self.forget_refusals_of(id);
            if self.loaded.remove(&id) {
                self.output.commands.push(Command::Forget(id));
            }
        }
    }

    /// A verdict may come twice, if a controller was killed before it could settle it.
    pub(super) fn settle(&mut self, verdict: Verdict) {
        let run = verdict.run;
        let was_refused = matches!(verdict.blame, Some(Blame::Refused { .. }));
        self.output.commands.push(Command::Settle(run));
        if let Some(event) = self.record_verdict(verdict) {
            let _ = self.scheduler.conclude(&event, self.now);
            self.steer(run);
            self.enforce_max_fails(run);
        }
        // The front of a refused launch waits again, for other nodes or to hear that there are none.
        let attach_token = self.job_table.entry(run.job).ok().and_then(|entry| entry.job.attach_token);
        if let Some(attach_token) = attach_token.filter(|_| was_refused) {
            match self.job_table.ending(run) {
                Some(ending) => self.output.commands.push(Command::Dismiss(attach_token, ending.cause)),
                None => _ = self.attach_tokens.insert(attach_token, run.job),
            }
        }
        if self.must_configure {
            let _ = self.configure();
        }
    }

    pub(super) fn max_fails(&self, job: JobId) -> Option<u32> {
        self.job_table.outline(job, self.job_table.entry(job).ok()?).ok()?.max_fails
    }

    /// Only a new failure counts, so that an element which is retried by hand gets its turn.
    fn enforce_max_fails(&mut self, ended: RunId) {
        let Ok(entry) = self.job_table.entry(ended.job) else { return };
        let counts = entry.counts();
        let has_failed = self.job_table.ending(ended).is_some_and(|ending| ending.state() == JobState::Failed);
        if has_failed
            && counts[JobState::Pending] > 0
            && self.max_fails(ended.job).is_some_and(|most| counts[JobState::Failed] >= most.into())
        {
            self.scheduler.drop_rest(ended.job, self.now);
            self.drop_waiting(ended.job.into(), EndCause::TooManyFailures);
        }
    }

    /// Gives what the scheduler must hear of it, unless it has been recorded before.
    fn record_verdict(&mut self, Verdict { run, attempt, ending, next, blame, remnant }: Verdict) -> Option<Event> {
        let Stage::Holding(holding) = self.job_table.run(run).filter(|it| it.attempts == attempt)?.stage else {
            return None;
        };
        let may_requeue = self.job_table.entry(run.job).is_ok_and(|entry| entry.job.may_requeue);
        if let Some(Blame::Refused { node, reason, has_begun }) = blame.clone() {
            if holding.stop.is_none() && (may_requeue || !has_begun) && self.take_refusal(run, node, reason) {
                if has_begun {
                    self.end_steps(run, ending.at);
                    self.change_run(run, Change::Requeued, |it| *it = it.requeued(ending.cause));
                } else {
                    self.undo_start(run);
                }
                return Some(Event::Requeue(run));
            }
        } else {
            self.clear_refusals(run, ending.cause == EndCause::Completed);
        }
        Some(match (next, holding.stop) {
            (Next::Hold, None) => self.hold_unstarted(run, ending.message.into()),
            (Next::Requeue, None) if may_requeue => {
                self.change_run(run, Change::Requeued, |it| *it = it.requeued(ending.cause));
                Event::Requeue(run)
            }
            _ => self.conclude(run, ending, blame, remnant),
        })
    }

    /// Takes back an attempt that never began.
    pub(super) fn undo_start(&mut self, id: RunId) {
        self.change_run(id, Change::Requeued, |run| {
            *run = RunRecord {
                attempts: run.attempts - 1,
                failures: run.failures,
                requeued: run.requeued,
                ..RunRecord::default()
            };
        });
    }

    fn hold_unstarted(&mut self, id: RunId, reason: String) -> Event {
        self.undo_start(id);
        self.hold_for(id.job, Obstacle { reason, has_stand_in: false });
        let _ = self.tell(&Event::Hold(id.job));
        Event::Requeue(id)
    }

    pub(super) fn hold_for(&mut self, id: JobId, obstacle: Obstacle) {
        if self.job_table.entry(id).is_ok_and(|entry| !entry.flags.is_held) {
            self.output.notes.push(format!("job {id} is held: {}", obstacle.reason));
            self.change_flags(id, |flags| flags.is_held = true);
            self.announce(Change::Held, id.into());
        }
        self.obstacles.insert(id, obstacle);
    }

    /// Records the end of an attempt, and gives what the scheduler must hear of it.
    pub(super) fn conclude(
        &mut self,
        id: RunId,
        mut ending: RunEnd,
        blame: Option<Blame>,
        remnant: Option<Remnant>,
    ) -> Event {
        self.end_steps(id, ending.at);
        let job = &self.job_table.entry(id.job).expect("it has a run").job;
        let run = self.job_table.run(id).expect("it holds");
        let stop = if let Stage::Holding(holding) = run.stage { holding.stop } else { None };
        // A run that has completed is never run again unless a user has asked for that. And only the keeper knows when
        // a run's time began, which is later than it is here if the journal has stalled.
        let stands = |cause| match ending.cause {
            EndCause::Completed => cause != EndCause::Requeued,
            EndCause::Failed => cause == EndCause::TimedOut,
            _ => false,
        };
        if let Some((cause, _)) = stop.filter(|&(cause, _)| ending.cause != cause && !stands(cause)) {
            ending = RunEnd { status: ending.status, usage: ending.usage, ..self.ending(cause) };
        }
        let is_retried = ending.state() == JobState::Failed && run.failures < job.retries;
        let is_no_fault = matches!(ending.cause, EndCause::NodeLost | EndCause::AgentLost | EndCause::PoolStopped);
        let is_owed_another = match ending.cause {
            EndCause::Preempted => stop.is_some_and(|(_, requeues)| requeues),
            EndCause::Requeued => true,
            _ => is_no_fault && job.may_requeue,
        };
        let is_failure = is_retried && !is_owed_another;
        let mut requeues = is_owed_another || is_failure;
        let cause = ending.cause;
        let failed_on = match &blame {
            _ if !is_failure || is_no_fault || self.arrivals.len() == 1 => Vec::new(),
            Some(Blame::Failed { node } | Blame::Refused { node, .. }) => vec![node.clone()],
            _ => run.parts.iter().map(|part| part.node.to_string()).collect(),
        };
        let runs_on_node = match blame {
            Some(Blame::Lost { runs_on_node }) if cause == EndCause::NodeLost => Some(runs_on_node),
            _ => None,
        };
        let losses = self.add_setback(id, runs_on_node.is_some(), failed_on, remnant);
        if let Some(runs_on_node) = runs_on_node.filter(|_| requeues) {
            if losses >= MOST_LOSSES {
                requeues = false;
                let last = &ending.message;
                ending.message =
                    format!("{losses} nodes have gone down under it, so it is not run again; {last}").into();
            } else if losses + 1 == MOST_LOSSES {
                self.part_from_neighbours(id, runs_on_node);
            }
        }
        self.change_run(id, if requeues { Change::Requeued } else { Change::Ended }, |run| {
            run.failures += u32::from(is_failure && requeues);
            if requeues {
                *run = run.requeued(cause);
            } else {
                run.stage = Stage::Ended(ending);
            }
        });
        self.forget_if_over(id.job);
        if requeues { Event::Requeue(id) } else { Event::Finish(id, convert::outcome(cause)) }
    }
}
