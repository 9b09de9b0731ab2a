//! Why a job waits, and until when.

use super::Scheduler;
use crate::selector::{Keep, ResolvedAsk};
use crate::{Answer, Ask, Question, Refusal, Shortage};
use muster_model::resources::{JobDemand, JobId, NEVER, Pause, RunId, Time};
use std::fmt;

/// The reason for which a job waits, and its expected start.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Why {
    pub wait: Wait,
    /// For the first job in the queue the latest start, and for others the earliest, if it can be foreseen.
    pub expected: Option<Time>,
}

/// What a job waits for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Wait {
    Held,
    /// For these jobs, or without any for the earlier ones of its name.
    Dependency(Vec<JobId>),
    /// For its begin time, or for its reservation's.
    BeginTime,
    Throttle,
    /// The cluster has changed since it was accepted.
    Impossible(Refusal),
    /// The nodes in service cannot hold it.
    Nodes(Shortage),
    Resources(Shortage),
    /// For this job, which is first in the queue.
    Behind(JobId),
    Suspended(Pause),
}

impl fmt::Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Held => f.write_str("it is held"),
            Self::Dependency(jobs) if jobs.is_empty() => f.write_str("an earlier job of its name has not ended"),
            Self::Dependency(jobs) => {
                write!(f, "it depends on job {}", muster_model::ranges::fold(jobs.iter().map(|job| job.0)))
            }
            Self::BeginTime => f.write_str("its time to begin has not come"),
            Self::Throttle => f.write_str("as many elements of its array run as it allows"),
            Self::Impossible(refusal) => write!(f, "the cluster has changed, and {refusal}"),
            Self::Nodes(shortage) => write!(f, "the nodes in service cannot hold it: {shortage}"),
            Self::Resources(shortage) => write!(f, "it is first in the queue; {shortage}"),
            Self::Behind(job) => write!(f, "job {job} is ahead of it"),
            Self::Suspended(Pause::Indefinite) => f.write_str("it is suspended until it is resumed"),
            Self::Suspended(Pause::Displaced) => f.write_str("it is suspended until its CPUs are free"),
            Self::Suspended(Pause::Slice) => f.write_str("it waits for its time slice"),
        }
    }
}

impl Scheduler {
    /// Refuses a job that does not wait.
    pub fn why(&self, run: RunId, now: Time) -> Result<Why, Refusal> {
        let job = self.job(run.job)?;
        let because = |wait| Ok(Why { wait, expected: None });
        match self.selector.holding(run).map(|holding| holding.pause) {
            Ok(Some(pause)) => return because(Wait::Suspended(pause)),
            Err(_) if job.waiting.contains(run.element) || (run.element.is_none() && job.waiting.count() > 0) => {}
            _ => return Err(Refusal::Invalid(format!("job {run} is not waiting"))),
        }
        if job.is_held {
            return because(Wait::Held);
        }
        if job.is_dependent || job.keeps_back(run.element) {
            return because(Wait::Dependency(self.awaited_by(run.job).collect()));
        }
        if job.is_deferred {
            return Ok(Why { wait: Wait::BeginTime, expected: Some(job.not_before) });
        }
        if job.is_throttled() {
            return because(Wait::Throttle);
        }
        let name = &job.spec.queueing.reservation;
        let mut keep = self.other_backfill_reservations(name);
        let Some(query) = job.query(&[]) else {
            let refusal = self.selector.select(&Ask::from(&*job.spec), Question::Ever, now);
            return because(Wait::Impossible(refusal.expect_err("a job that the cluster could hold has a shape")));
        };
        if job.is_stuck {
            return because(Wait::Nodes(self.selector.shortage(&query, now)));
        }
        let queue = &self.queues[name];
        let first = queue.entries.first_key_value().map_or(run.job, |(_, entry)| entry.job);
        let reserved =
            queue.backfill.as_ref().filter(|reservation| reservation.job == first).and_then(|it| it.claim.as_ref());
        if first == run.job {
            let query = ResolvedAsk { keep: &keep, ..query };
            let latest = reserved.map(|claim| claim.start);
            let earlier = self.selector.earliest(&query, now, latest.unwrap_or(NEVER)).map(|claim| claim.start);
            // Only a reservation is protected against backfill, but a stale one is renewed before any job passes it.
            return Ok(Why {
                wait: Wait::Resources(self.selector.shortage(&query, now)),
                expected: earlier.or(latest),
            });
        }
        keep.extend(reserved.map(Keep::Claim));
        let earliest = reserved.and_then(|_| self.selector.earliest(&ResolvedAsk { keep: &keep, ..query }, now, NEVER));
        Ok(Why { wait: Wait::Behind(first), expected: earliest.map(|claim| claim.start) })
    }

    /// When and where a job would start at the earliest if it were submitted now, beside the first one in the queue.
    pub fn forecast(&self, spec: &JobDemand, now: Time) -> Result<Answer, Refusal> {
        let ask = Ask::from(spec);
        let alone = self.selector.select(&ask, Question::When, now)?;
        let backfill = self.queues.get(&spec.queueing.reservation).and_then(|queue| queue.backfill.as_ref());
        let Some(ahead) = backfill.filter(|first| self.jobs[&first.job].spec.queueing.priority >= ask.priority) else {
            return Ok(alone);
        };
        let shape = self.selector.shape(ask.components)?;
        let first = self.jobs[&ahead.job].shape.as_deref();
        let keep = Vec::from_iter(ahead.claim.as_ref().map(Keep::Claim).or(first.map(Keep::HeadroomFor)));
        let Ask { time_limit, priority, reservation, .. } = ask;
        let query = ResolvedAsk { shape: &shape, time_limit, priority, reservation, keep: &keep };
        let (start, allocation) = self
            .selector
            .earliest(&query, now, NEVER)
            .map_or((NEVER, alone.allocation), |it| (it.start, it.allocation));
        Ok(Answer { start, allocation, victims: Vec::new() })
    }
}
