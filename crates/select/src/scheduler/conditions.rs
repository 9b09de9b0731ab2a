//! The dependencies that only a caller with a record of every run can judge: those on single elements, on names and on
//! times. The scheduler keeps them open, and is told when they are settled.

use super::Scheduler;
use muster_model::resources::{Condition, Decision, Dependencies, JobId, Outcome, RunId, Time, WaitReason};

impl Scheduler {
    /// The jobs whose conditions and elements have yet to be looked at, since they are new or have been reopened.
    pub fn take_unexamined(&mut self) -> Vec<JobId> {
        std::mem::take(&mut self.unexamined)
    }

    pub fn has_unexamined(&self) -> bool {
        !self.unexamined.is_empty()
    }

    /// What the job still waits for.
    pub fn open_dependencies(&self, id: JobId) -> Dependencies {
        let Some(job) = self.jobs.get(&id) else { return Dependencies::default() };
        let all = &job.spec.queueing.dependencies;
        let mut open = Dependencies { any: all.any, corresponding: all.corresponding.clone(), ..Default::default() };
        if job.is_dependent {
            open.on = all.on.iter().copied().filter(|&(after, on)| self.verdict(after, on) == Ok(None)).collect();
            open.conditions.clone_from(&job.open_conditions);
        }
        open
    }

    /// `is_failure` says that it is unmet because something has failed.
    pub fn settle_condition(&mut self, id: JobId, condition: Condition, met: bool, is_failure: bool) {
        let Some(job) = self.jobs.get_mut(&id) else { return };
        let Some(at) = job.open_conditions.iter().position(|open| *open == condition) else { return };
        job.open_conditions.swap_remove(at);
        job.has_failed |= is_failure && (!job.spec.queueing.dependencies.any || job.open_dependencies == 1);
        self.settle_dependency(id, met);
        self.has_new_events = true;
    }

    /// Lets the job start no sooner than this, nor sooner than it could before.
    pub fn postpone(&mut self, id: JobId, until: Time, now: Time) {
        if self.jobs.get(&id).is_some_and(|job| job.not_before < until) {
            self.defer(id, until, now);
        }
    }

    /// The elements that wait for their counterparts in other arrays.
    pub fn kept_elements(&self, id: JobId) -> Vec<u32> {
        let Some((job, released)) = self.jobs.get(&id).and_then(|job| Some((job, job.released.as_ref()?))) else {
            return Vec::new();
        };
        job.waiting.elements().filter(|element| !released.contains(element)).collect()
    }

    /// Lets such an element start, or drops it. It gives the decisions that follow.
    pub fn settle_element(&mut self, run: RunId, met: bool, now: Time) -> Vec<Decision> {
        if let Some(element) = run.element
            && self.jobs.get(&run.job).is_some_and(|job| job.waiting.contains(run.element))
        {
            self.update(run.job, |job| match &mut job.released {
                Some(released) if met => _ = released.insert(element),
                _ => job.has_failed |= !met,
            });
            if !met {
                self.order(Decision::Drop(run, Outcome::DependencyFailed), now);
            }
            self.has_new_events = true;
        }
        std::mem::take(&mut self.decisions)
    }

    /// The kind of [`Self::why`]'s answer, which takes no selection.
    pub fn wait_reason(&self, run: RunId) -> Option<WaitReason> {
        let job = self.jobs.get(&run.job)?;
        let first = || self.queues.get(&job.spec.queueing.reservation)?.entries.first_key_value();
        Some(match job {
            _ if job.is_held => WaitReason::Held,
            _ if job.is_dependent || job.keeps_back(run.element) => WaitReason::Dependency,
            _ if job.is_deferred => WaitReason::BeginTime,
            _ if job.is_throttled() => WaitReason::Throttle,
            _ if job.shape.is_none() || job.is_stuck => WaitReason::Nodes,
            _ if first().is_none_or(|(_, entry)| entry.job == run.job) => WaitReason::Resources,
            _ => WaitReason::Priority,
        })
    }
}
