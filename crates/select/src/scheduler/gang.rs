//! Time slicing: jobs that were given the same CPUs take turns on them.

use super::Scheduler;
use crate::selector::{Eviction, Keep};
use crate::{Claim, Holding};
use muster_model::resources::{Allocation, Decision, Gang, JobId, NEVER, Pause, RunId, Share, Time};
use muster_model::{CpuSet, NodeId};
use std::collections::BTreeMap;

fn has_had_its_slice(holding: &Holding, gang: Gang, now: Time) -> bool {
    holding.is_ready && holding.since.saturating_add(gang.slice) <= now
}

impl Scheduler {
    /// Starts the first waiting job on the CPUs of runs that have had their slice.
    pub(super) fn admit_to_gang(&mut self, id: JobId, now: Time) -> bool {
        let Some(gang) = self.selector.cluster().policy.gang else { return false };
        let job = &self.jobs[&id];
        let off_limits =
            Claim { start: Time::ZERO, end: NEVER, allocation: self.crowded_cpus(gang, job.spec.queueing.priority) };
        let mut keep = self.other_backfill_reservations(&job.spec.queueing.reservation);
        keep.push(Keep::Claim(&off_limits));
        let Some(query) = job.query(&keep) else { return false };
        let gives_way = |holding: &Holding| holding.priority <= query.priority && has_had_its_slice(holding, gang, now);
        let candidates = self.selector.running().filter(|(_, holding)| gives_way(holding)).collect();
        let Some((allocation, victims)) = self.selector.make_room(&query, now, candidates, Eviction::Slice) else {
            return false;
        };
        for run in victims {
            self.order(Decision::Suspend(run, Pause::Slice), now);
        }
        self.void_backfill_reservations();
        self.start(id, allocation, now);
        true
    }

    /// The CPUs that enough jobs take turns on already, or that a job with a higher priority waits for.
    fn crowded_cpus(&self, gang: Gang, priority: i32) -> Allocation {
        // For each node, the CPUs that have at least one job, at least two, and so on.
        let mut layers = BTreeMap::<NodeId, Vec<CpuSet>>::new();
        for (_, holding) in self.selector.holdings().filter(|(_, holding)| holding.pause != Some(Pause::Indefinite)) {
            let times = if holding.priority > priority { gang.depth } else { 1 };
            for (node, share) in holding.allocation.shares().flat_map(|held| std::iter::repeat_n(held, times as usize))
            {
                let mut rising = share.cpus.clone();
                for layer in layers.entry(node).or_insert_with(|| vec![CpuSet::default(); gang.depth as usize]) {
                    let doubled = layer.intersection(&rising);
                    *layer = layer.union(&rising);
                    rising = doubled;
                }
            }
        }
        let mut crowded = Allocation::default();
        for (node, cpus) in layers.into_iter().filter_map(|(node, mut layers)| Some((node, layers.pop()?))) {
            if !cpus.is_empty() {
                crowded.push(0, node, &Share { cpus, ..Share::default() });
            }
        }
        crowded
    }

    /// Gives the runs that have waited longest their turn.
    pub(super) fn rotate(&mut self, now: Time) {
        let Some(gang) = self.selector.cluster().policy.gang else { return };
        let sliced = self.selector.suspended().filter(|(_, it)| it.pause == Some(Pause::Slice) && it.wants_cpus(now));
        let sliced: Vec<(RunId, Holding)> = sliced.map(|(run, holding)| (run, holding.clone())).collect();
        // A wide job's turn would never come if narrow ones kept swapping on its CPUs.
        let mut passed_over: Vec<&Allocation> = Vec::new();
        for (run, waiting) in &sliced {
            let in_the_way = self
                .selector
                .holdings()
                .filter(|(_, it)| it.pause.is_none() && it.allocation.clashes_with(&waiting.allocation));
            let gives_way =
                |it: &Holding| it.stop.is_none() && it.priority <= waiting.priority && has_had_its_slice(it, gang, now);
            let victims: Option<Vec<RunId>> =
                in_the_way.map(|(run, holding)| gives_way(holding).then_some(run)).collect();
            match victims.filter(|_| !passed_over.iter().any(|earlier| earlier.clashes_with(&waiting.allocation))) {
                Some(victims) => {
                    for victim in victims {
                        self.order(Decision::Suspend(victim, Pause::Slice), now);
                    }
                    // Jobs that share their CPUs can together leave a node no room, without any one being in the way.
                    if self.selector.can_resume(waiting) {
                        self.order(Decision::Resume(*run), now);
                    }
                    self.void_backfill_reservations();
                    self.queues.entry(None).or_default().has_news = true;
                }
                None => passed_over.push(&waiting.allocation),
            }
        }
    }

    /// When the next running job has had its slice, if any job waits for one.
    pub(super) fn next_slice(&self, now: Time) -> Option<Time> {
        let gang = self.selector.cluster().policy.gang?;
        let is_contended = self.queues.values().any(|queue| !queue.entries.is_empty())
            || self.selector.suspended().any(|(_, holding)| holding.pause == Some(Pause::Slice));
        let ends = self.selector.running().map(|(_, holding)| holding.since.saturating_add(gang.slice));
        ends.filter(|&end| is_contended && end > now).min()
    }
}
