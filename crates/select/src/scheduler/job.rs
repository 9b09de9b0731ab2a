//! What the queue knows about one submission.

use super::avoid::Avoidance;
use super::queue::QueueKey;
use crate::need::JobShape;
use crate::selector::{Keep, ResolvedAsk};
use muster_model::resources::{After, JobDemand, Span, Time};
use std::{cmp::Reverse, collections::VecDeque, sync::Arc};

/// A job or an array with an element that waits or runs.
#[derive(Debug)]
pub(super) struct QueuedJob {
    pub spec: Arc<JobDemand>,
    /// `None` while the cluster, as it is configured now, could never hold it.
    pub shape: Option<Arc<JobShape>>,
    pub avoidance: Option<Box<Avoidance>>,
    pub arrival: u64,
    pub not_before: Time,
    pub waiting: Waiting,
    /// How many of its elements hold resources.
    pub active: u32,
    /// How many dependencies are still open.
    pub open_dependencies: u32,
    pub is_dependent: bool,
    pub is_deferred: bool,
    pub is_held: bool,
    pub is_stuck: bool,
    pub has_started: bool,
    pub has_failed: bool,
}

impl QueuedJob {
    pub fn key(&self) -> QueueKey {
        (Reverse(self.spec.queueing.priority), self.arrival)
    }

    pub fn is_throttled(&self) -> bool {
        self.spec.queueing.array.as_ref().and_then(|array| array.throttle).is_some_and(|most| self.active >= most)
    }

    /// Whether nothing but resources keeps it waiting.
    pub fn may_start(&self) -> bool {
        let is_kept = self.is_dependent || self.is_deferred || self.is_held || self.is_stuck || self.is_throttled();
        self.waiting.next().is_some() && self.shape.is_some() && !is_kept
    }

    pub fn is_over(&self) -> bool {
        self.active == 0 && self.waiting.next().is_none()
    }

    /// Whether a dependency on this job is met, or `None` while that is open.
    pub fn verdict(&self, after: After) -> Option<bool> {
        match after {
            After::Start => self.has_started.then_some(true),
            _ => self.is_over().then(|| final_verdict(after, !self.has_failed)),
        }
    }

    pub fn query<'a>(&'a self, keep: &'a [Keep<'a>]) -> Option<ResolvedAsk<'a>> {
        let shape = self.shape.as_deref()?;
        let queueing = &self.spec.queueing;
        let reservation = queueing.reservation.as_deref();
        Some(ResolvedAsk { shape, time_limit: self.spec.time_limit, priority: queueing.priority, reservation, keep })
    }
}

pub(super) fn final_verdict(after: After, succeeded: bool) -> bool {
    match after {
        After::Start | After::End => true,
        After::Success => succeeded,
        After::Failure => !succeeded,
    }
}

/// The elements that wait, in the order in which they start. An array costs the same whatever its length.
#[derive(Debug)]
pub(super) enum Waiting {
    Single(bool),
    Elements(VecDeque<Span>),
}

impl Waiting {
    pub fn of(spec: &JobDemand) -> Self {
        spec.queueing.array.as_ref().map_or(Self::Single(true), |array| Self::Elements(array.spans.clone().into()))
    }

    pub fn count(&self) -> u64 {
        match self {
            Self::Single(waits) => u64::from(*waits),
            Self::Elements(spans) => spans.iter().map(|span| span.count()).sum(),
        }
    }

    /// The element that starts next, which for a single job is `None`.
    pub fn next(&self) -> Option<Option<u32>> {
        match self {
            Self::Single(waits) => waits.then_some(None),
            Self::Elements(spans) => spans.front().map(|span| Some(span.first)),
        }
    }

    /// Those of an array, in their order.
    pub fn elements(&self) -> impl Iterator<Item = u32> {
        let spans = if let Self::Elements(spans) = self { Some(spans) } else { None };
        spans.into_iter().flatten().flat_map(|span| (span.first..=span.last).step_by(span.step as usize))
    }

    pub fn contains(&self, element: Option<u32>) -> bool {
        match (self, element) {
            (Self::Single(waits), None) => *waits,
            (Self::Elements(spans), Some(element)) => spans.iter().any(|span| span.contains(element)),
            _ => false,
        }
    }

    pub fn remove(&mut self, element: Option<u32>) {
        match (self, element) {
            (Self::Single(waits), _) => *waits = false,
            (Self::Elements(spans), None) => spans.clear(),
            (Self::Elements(spans), Some(element)) => {
                let Some(at) = spans.iter().position(|span| span.contains(element)) else { return };
                let Some(span) = spans.remove(at) else { return };
                if let Some(first) = element.checked_add(span.step).filter(|&first| first <= span.last) {
                    spans.insert(at, Span { first, ..span });
                }
                if element > span.first {
                    spans.insert(at, Span { last: element - span.step, ..span });
                }
            }
        }
    }

    /// A requeued element goes ahead of those that have not run yet.
    pub fn put_back(&mut self, element: Option<u32>) {
        match self {
            Self::Single(waits) => *waits = true,
            Self::Elements(spans) => {
                if let Some(it) = element {
                    spans.push_front(Span { first: it, last: it, step: 1 });
                }
            }
        }
    }
}
