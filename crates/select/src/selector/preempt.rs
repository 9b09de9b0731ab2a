//! The least set of runs that must make way for a job.

use super::{Holding, ResolvedAsk, Selector};
use crate::fit::fit;
use crate::ledger::HeldPart;
use muster_model::resources::{Allocation, Preemption, RunId, Time};
use std::cmp::Reverse;

/// How many runs are tried on their own, before sets of them are.
const SINGLE_TRIES: usize = 64;

/// How a run makes way, which decides how much of its share comes free.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Eviction {
    /// The victims keep their memory and devices.
    Suspend,
    /// The same, and the job may share CPUs with runs that wait for their time slice.
    Slice,
    End,
}

type PossibleVictim<'a> = (RunId, &'a Holding);

impl Selector {
    /// Room for the job at the cost of runs with a lower priority, under the cluster's policy.
    pub(crate) fn preemption_for(&self, query: &ResolvedAsk, now: Time) -> Option<(Allocation, Vec<RunId>)> {
        let is_lower = |(_, holding): &PossibleVictim| holding.priority < query.priority;
        match self.cluster().policy.preemption? {
            Preemption::Suspend => {
                let candidates = self.running().filter(is_lower).filter(|(_, holding)| holding.is_ready);
                self.make_room(query, now, candidates.collect(), Eviction::Suspend)
            }
            Preemption::Requeue | Preemption::Cancel => self.make_room(
                query,
                now,
                self.running().chain(self.suspended()).filter(is_lower).collect(),
                Eviction::End,
            ),
        }
    }

    /// No victim has a higher priority than it must, and none could be spared.
    pub(crate) fn make_room(
        &self,
        query: &ResolvedAsk,
        now: Time,
        mut candidates: Vec<PossibleVictim>,
        eviction: Eviction,
    ) -> Option<(Allocation, Vec<RunId>)> {
        let attempt = |victims: &[PossibleVictim]| self.fit_without(query, now, victims, eviction);
        let cpus = |(_, holding): &PossibleVictim| holding.allocation.cpus();
        candidates.sort_by_key(|(run, holding)| (holding.priority, Reverse((holding.began, *run))));
        if candidates.is_empty() {
            return None;
        }
        let all = attempt(&candidates)?;
        if let Some(allocation) = attempt(&[]) {
            return Some((allocation, Vec::new()));
        }
        let (needed, found) = shortest_prefix(&candidates, all, attempt);
        let highest = candidates[needed - 1].1.priority;
        candidates.retain(|(_, holding)| holding.priority <= highest);

        candidates.sort_by_cached_key(|candidate| (cpus(candidate), candidate.1.priority));
        let spare = self.view_after_stops().spare().cpus;
        let big_enough = candidates.iter().filter(|candidate| spare + cpus(candidate) >= query.shape.floor.cpus);
        let mut singles = big_enough.take(SINGLE_TRIES);
        if let Some(alone) = singles.find_map(|&candidate| Some((attempt(&[candidate])?, vec![candidate.0]))) {
            return Some(alone);
        }

        // The largest go first, so that few are needed; then each one that can be spared is.
        candidates.sort_by_cached_key(|candidate| Reverse(cpus(candidate)));
        let (needed, mut allocation) = shortest_prefix(&candidates, found, attempt);
        candidates.truncate(needed);
        candidates.retain(|(_, holding)| holding.allocation.meetings(&allocation).next().is_some());
        for spared in (0..candidates.len()).rev() {
            let victim = candidates.remove(spared);
            match attempt(&candidates) {
                Some(without) => allocation = without,
                None => candidates.insert(spared, victim),
            }
        }
        Some((allocation, candidates.into_iter().map(|(run, _)| run).collect()))
    }

    fn fit_without(
        &self,
        query: &ResolvedAsk,
        now: Time,
        victims: &[PossibleVictim],
        eviction: Eviction,
    ) -> Option<Allocation> {
        let mut view = if eviction == Eviction::Slice { self.view() } else { self.view_after_stops() };
        for (_, holding) in victims {
            view.release(&holding.allocation, if eviction == Eviction::End { holding.part() } else { HeldPart::Cpus });
        }
        let view = match eviction {
            Eviction::Slice => self.clear_of_claims(&view, query, now),
            Eviction::Suspend | Eviction::End => self.fenced(&view, query, now),
        };
        fit(&view, query.shape, query.until(now))
    }
}

/// How many of the first candidates make room, given that all of them make room for `found` and none do not.
fn shortest_prefix<'a>(
    candidates: &[PossibleVictim<'a>],
    mut found: Allocation,
    attempt: impl Fn(&[PossibleVictim<'a>]) -> Option<Allocation>,
) -> (usize, Allocation) {
    let mut too_few = 0;
    let mut enough = candidates.len();
    while too_few + 1 < enough {
        let middle = too_few.midpoint(enough);
        match attempt(&candidates[..middle]) {
            Some(allocation) => {
                enough = middle;
                found = allocation;
            }
            None => too_few = middle,
        }
    }
    (enough, found)
}
