//! The jobs that wait for nothing but resources, for a caller that can get more nodes.

use super::Scheduler;
use super::job::QueuedJob;
use super::queue::QueueKey;
use muster_model::resources::{Demand, JobId};
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

/// Jobs and elements that ask for the same.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Backlog {
    pub components: Arc<[Demand]>,
    pub time_limit: Option<Duration>,
    /// How many could start at once.
    pub count: u64,
}

impl QueuedJob {
    /// New nodes are of no use to a job in a reservation.
    fn could_start(&self) -> u64 {
        let queueing = &self.spec.queueing;
        if self.is_held || self.is_dependent || self.is_deferred || queueing.reservation.is_some() {
            return 0;
        }
        let free = self.released.as_ref().map_or(self.waiting.count(), |released| released.len() as u64);
        let throttle = queueing.array.as_ref().and_then(|array| array.throttle);
        throttle.map_or(free, |most| free.min(most.saturating_sub(self.active).into()))
    }

    fn backlog(&self) -> Option<Backlog> {
        let count = Some(self.could_start()).filter(|&count| count > 0)?;
        Some(Backlog { components: self.spec.components.clone(), time_limit: self.spec.time_limit, count })
    }
}

impl Scheduler {
    pub fn has_backlog(&self) -> bool {
        self.jobs.values().any(|job| job.could_start() > 0)
    }

    pub fn backlog_of(&self, id: JobId) -> Option<Backlog> {
        self.jobs.get(&id)?.backlog()
    }

    /// Each kind stands where its first job does in the queue. Also gives how many jobs there are.
    pub fn backlog(&self) -> (Vec<Backlog>, usize) {
        let mut kinds = HashMap::<_, (QueueKey, u64)>::new();
        for job in self.jobs.values() {
            if let count @ 1.. = job.could_start() {
                let (first, sum) = kinds.entry((&job.spec.components, job.spec.time_limit)).or_insert((job.key(), 0));
                *first = job.key().min(*first);
                *sum = sum.saturating_add(count);
            }
        }
        let mut kinds = Vec::from_iter(kinds);
        kinds.sort_unstable_by_key(|(_, (first, _))| *first);
        let backlog =
            |((components, time_limit), (_, count))| Backlog { components: Arc::clone(components), time_limit, count };
        (kinds.into_iter().map(backlog).collect(), self.jobs.len())
    }
}
