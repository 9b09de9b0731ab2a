//! What the queue knows about one submission.

use super::avoid::Avoidance;
use super::queue::QueueKey;
use crate::need::JobShape;
use crate::selector::{Keep, ResolvedAsk};
use muster_model::resources::{After, Condition, JobDemand, Span, Time};
use std::{cmp::Reverse, collections::BTreeSet, collections::VecDeque, sync::Arc};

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
    /// Those of them that only the caller can settle.
    pub open_conditions: Vec<Condition>,
    /// If it waits element by element, those of its waiting elements that may start.
    pub released: Option<BTreeSet<u32>>,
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
        self.waiting.next().is_some() && self.shape.is_some() && !is_kept && !self.keeps_back(None)
    }

    /// Whether the element waits for its counterparts in other arrays. Without one, whether all do.
    pub fn keeps_back(&self, element: Option<u32>) -> bool {
        let Some(released) = &self.released else { return false };
        element.map_or(released.is_empty(), |element| !released.contains(&element))
    }

    /// The elements that may start, in their order.
    pub fn free_elements(&self) -> impl Iterator<Item = u32> {
        let all = self.released.is_none().then(|| self.waiting.elements());
        all.into_iter().flatten().chain(self.released.iter().flatten().copied())
    }

    /// It has started, or was dropped. Without an element, so have all.
    pub fn stop_waiting(&mut self, element: Option<u32>) {
        self.waiting.remove(element);
        match (&mut self.released, element) {
            (Some(released), Some(element)) => _ = released.remove(&element),
            (Some(released), None) => released.clear(),
            (None, _) => {}
        }
    }

    /// Opens all its dependencies, whatever has been settled.
    pub fn open_dependencies_anew(&mut self) {
        let dependencies = &self.spec.queueing.dependencies;
        self.open_conditions.clone_from(&dependencies.conditions);
        self.open_dependencies = (dependencies.on.len() + dependencies.conditions.len()) as u32;
        self.is_dependent = self.open_dependencies > 0;
        self.released = (!dependencies.corresponding.is_empty()).then(BTreeSet::new);
    }

    pub fn has_conditions(&self) -> bool {
        !self.open_conditions.is_empty() || self.released.is_some()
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
