//! Keeps jobs off nodes on which they have failed, and from starting too soon. The caller decides which and how long.
//!
//! An array has one place in the queue, although its elements may avoid different nodes. It asks for the nodes that
//! suit any of its waiting elements, and what it gets goes to the first element that it suits.

use super::Scheduler;
use super::job::QueuedJob;
use crate::Refusal;
use crate::need::JobShape;
use crate::selector::ResolvedAsk;
use muster_model::resources::{Allocation, Demand, JobId, RunId, Time};
use std::collections::BTreeMap;
use std::sync::Arc;

/// With more elements than this waiting for other nodes, the rest of the array avoids the same ones. A node on which
/// everything fails at once would otherwise go through the whole array.
const MOST_PASSED_ELEMENTS: usize = 64;

/// The names of the nodes that a job is kept from.
#[derive(Debug, Default)]
pub(super) struct Avoidance {
    by_all: Vec<String>,
    /// Only for elements that wait.
    by_element: BTreeMap<Option<u32>, Vec<String>>,
    /// In place of [`MOST_PASSED_ELEMENTS`], if it is lower.
    most_passed: Option<usize>,
}

impl QueuedJob {
    /// The nodes that its next start must not have.
    fn avoided(&self) -> Vec<String> {
        let Some(Avoidance { by_all, by_element, most_passed }) = self.avoidance.as_deref() else { return Vec::new() };
        let most_passed = most_passed.unwrap_or(usize::MAX).min(MOST_PASSED_ELEMENTS);
        let mut lists = by_element.values();
        let has_others = by_element.len() <= most_passed && self.waiting.count() > by_element.len() as u64;
        let mut names = lists.next().filter(|_| !has_others).cloned().unwrap_or_default();
        // Several nodes might each suit some element, and together none.
        if self.shape.as_ref().is_some_and(|shape| matches!(&shape.needs[..], [need] if need.nodes.max == 1)) {
            while let Some(list) = lists.next().filter(|_| !names.is_empty()) {
                names.retain(|name| list.contains(name));
            }
        }
        names.extend_from_slice(by_all);
        names
    }
}

impl Scheduler {
    /// Keeps all elements of the job from these nodes, in place of those that were named before.
    pub fn keep_job_from(&mut self, id: JobId, nodes: Vec<String>) {
        if let Some(job) = self.jobs.get_mut(&id).filter(|job| job.avoidance.is_some() || !nodes.is_empty()) {
            job.avoidance.get_or_insert_default().by_all = nodes;
            self.refit(id);
        }
    }

    /// The same for the next start of one waiting job or element.
    pub fn keep_run_from(&mut self, run: RunId, nodes: Vec<String>) {
        let Some(job) = self.jobs.get_mut(&run.job).filter(|job| job.waiting.contains(run.element)) else { return };
        if !nodes.is_empty() {
            job.avoidance.get_or_insert_default().by_element.insert(run.element, nodes);
        } else if let Some(avoidance) = &mut job.avoidance {
            avoidance.by_element.remove(&run.element);
        }
        self.refit(run.job);
    }

    /// Lets the rest of an array overtake no more than so many elements that wait for other nodes.
    pub fn limit_overtaking(&mut self, id: JobId, most: usize) {
        if let Some(job) = self.jobs.get_mut(&id) {
            job.avoidance.get_or_insert_default().most_passed = Some(most);
            self.refit(id);
        }
    }

    /// The nodes that a waiting job or element is kept from.
    pub fn avoided_by(&self, run: RunId) -> Vec<&String> {
        let avoidance = self.jobs.get(&run.job).and_then(|job| job.avoidance.as_deref());
        let Some(Avoidance { by_all, by_element, .. }) = avoidance else { return Vec::new() };
        by_all.iter().chain(by_element.get(&run.element).into_iter().flatten()).collect()
    }

    /// Whether the other nodes in service could hold the job some day. A drained node that `returns` counts as in
    /// service. `None` if there is no such job.
    pub fn could_hold_without(
        &mut self,
        id: JobId,
        nodes: &[String],
        returns: impl Fn(&str) -> bool,
        now: Time,
    ) -> Option<bool> {
        let spec = self.jobs.get(&id)?.spec.clone();
        let Ok(shape) = self.shape_without(&spec.components, nodes) else { return Some(false) };
        let reservation = spec.queueing.reservation.as_deref();
        let query = ResolvedAsk { shape: &shape, time_limit: spec.time_limit, priority: 0, reservation, keep: &[] };
        Some(self.selector.has_no_lasting_obstacle() || self.selector.fit_in_service(&query, returns, now).is_some())
    }

    /// Lets nothing more of a job that has begun start before this time, in place of the one that was given before.
    pub fn defer(&mut self, id: JobId, until: Time, now: Time) {
        let Some(job) = self.jobs.get(&id) else { return };
        self.deferred.remove(&(job.not_before, id));
        self.deferred.extend((until > now).then_some((until, id)));
        self.update(id, |job| {
            job.not_before = until;
            job.is_deferred = until > now;
        });
        self.has_new_events = true;
    }

    fn shape_without(&mut self, components: &Arc<[Demand]>, nodes: &[String]) -> Result<Arc<JobShape>, Refusal> {
        let mut known: Vec<_> = nodes.iter().filter(|name| self.selector.has_node(name)).cloned().collect();
        if known.is_empty() {
            return self.shape_of(components);
        }
        known.sort_unstable();
        known.dedup();
        let without = |demand: &Demand| Demand { excluded: [&demand.excluded[..], &known].concat(), ..demand.clone() };
        self.shape_of(&components.iter().map(without).collect())
    }

    /// Brings the job's shape into line with the elements that wait. Nodes that it cannot do without are not avoided.
    pub(super) fn refit(&mut self, id: JobId) {
        let Some(job) = self.jobs.get(&id).filter(|job| job.avoidance.is_some()) else { return };
        let components = job.spec.components.clone();
        let avoided = job.avoided();
        let shape = self.shape_without(&components, &avoided).or_else(|_| self.shape_of(&components)).ok();
        if shape.as_ref().map(Arc::as_ptr) != self.jobs[&id].shape.as_ref().map(Arc::as_ptr) {
            // It leaves the queue and comes back, since its backfill reservation may lie on the wrong nodes.
            self.update(id, |job| job.shape = None);
            self.update(id, |job| {
                job.shape = shape;
                job.is_stuck = false;
            });
        }
    }

    /// The element no longer waits. Without one, nothing of the job does.
    pub(super) fn forget_avoidance(&mut self, run: RunId) {
        let Some(avoidance) = self.jobs.get_mut(&run.job).and_then(|job| job.avoidance.as_mut()) else { return };
        match run.element {
            Some(_) => _ = avoidance.by_element.remove(&run.element),
            None => avoidance.by_element.clear(),
        }
        self.refit(run.job);
    }

    /// The first waiting element that may have these nodes.
    pub(super) fn element_for(&self, id: JobId, allocation: &Allocation) -> Option<Option<u32>> {
        let job = &self.jobs[&id];
        let first = || job.free_elements().next().map(Some).or_else(|| job.waiting.next());
        let Some(avoidance) = &job.avoidance else { return first() };
        let cluster = self.selector.cluster();
        let touches =
            |names: &Vec<String>| allocation.shares().any(|(node, _)| names.contains(&cluster.node(node).name));
        let suits = |element: &u32| !avoidance.by_element.get(&Some(*element)).is_some_and(touches);
        job.free_elements().find(suits).map(Some).or_else(first)
    }
}
