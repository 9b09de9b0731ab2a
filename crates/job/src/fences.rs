//! The job's side of the fences: releasing those that span nodes, and watching those that are slow.

use muster_message::{FenceArrival, FenceId, FenceKey, Gather, Proc, Procs, RangeSet};
use muster_model::NodeId;
use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

/// The user hears who is missing from a world's start-up once it has waited this long.
const START_UP_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug)]
struct Stall {
    since: Instant,
    limit: Option<Duration>,
    waiting: Procs,
    mention: bool,
    needs_all: bool,
}

/// A fence that has waited for `missing` since `waited` ago.
#[derive(Debug, PartialEq)]
pub struct Overdue {
    pub missing: Procs,
    pub waited: Duration,
    /// Its time limit has passed.
    pub is_fatal: bool,
}

/// A fence that waits for members which have ended.
#[derive(Debug)]
pub struct Hopeless {
    pub gone: Procs,
    pub waiting: Procs,
    /// Even members that have finalized and ended well are missed.
    pub needs_all: bool,
}

/// A fence that all the job's own members have entered.
#[derive(Debug)]
pub struct Release {
    pub fence: FenceId,
    pub nodes: RangeSet,
    pub context: u64,
    pub puts: Vec<(String, String)>,
}

/// The fences that span nodes, and those in which ranks have been waiting.
#[derive(Debug, Default)]
pub struct JobFences {
    gather: Gather,
    /// For each series, the first round that the job has not released.
    next_round: HashMap<FenceKey, u64>,
    released: u64,
    stalls: BTreeMap<FenceId, Stall>,
    /// A debugger holds ranks up, so the start-up may take any time.
    pub is_patient: bool,
}

impl JobFences {
    /// Gives the release once the last node has arrived.
    pub fn arrive(&mut self, arrival: FenceArrival) -> Option<Release> {
        if self.is_released(&arrival.fence) {
            return None;
        }
        let nodes = arrival.nodes.clone();
        let merged = self.gather.add(arrival, &nodes)?;
        Some(self.release(merged))
    }

    fn release(&mut self, FenceArrival { fence, nodes, mut puts, .. }: FenceArrival) -> Release {
        self.stalls.remove(&fence);
        self.next_round.insert(fence.key.clone(), fence.round + 1);
        self.released += 1;
        if nodes.len() == 1 {
            puts.clear();
        }
        Release { fence, nodes, context: self.released, puts }
    }

    /// A node's report may have crossed the release on its way.
    fn is_released(&self, fence: &FenceId) -> bool {
        self.next_round.get(&fence.key).is_some_and(|&next| fence.round < next)
    }

    /// Releases the fences that only lack nodes whose members are all `gone`, and which will therefore never arrive.
    pub fn release_without(&mut self, gone: &Procs, node_of: impl Fn(Proc) -> Option<NodeId>) -> Vec<Release> {
        let is_complete = |arrival: &&FenceArrival| {
            let left = arrival.fence.key.members.difference(gone);
            arrival.fence.key.purpose != FenceKey::START_UP
                && left.iter().filter_map(&node_of).all(|node| arrival.arrived.contains(node.0))
        };
        let mut complete: Vec<_> = self.gather.unfinished().filter(is_complete).map(|it| it.fence.clone()).collect();
        complete.sort();
        let arrivals: Vec<_> = complete.iter().filter_map(|fence| self.gather.take(fence)).collect();
        arrivals.into_iter().map(|arrival| self.release(arrival)).collect()
    }

    /// Takes the rank and its node out of the fence, unless that has been released.
    pub fn withdraw(&mut self, fence: &FenceId, proc: Proc, node: NodeId) -> bool {
        if self.is_released(fence) {
            return false;
        }
        if let Some(mut arrival) = self.gather.take(fence) {
            arrival.arrived = arrival.arrived.difference(&RangeSet::one(node.0));
            let nodes = arrival.nodes.clone();
            self.gather.add(arrival, &nodes);
        }
        if let Some(stall) = self.stalls.get_mut(fence) {
            stall.waiting = stall.waiting.difference(&Procs::from_iter([proc]));
        }
        self.stalls.retain(|_, stall| !stall.waiting.is_empty());
        true
    }

    /// `limit` holds for a start-up alone. In any later fence, such as that of `MPI_Finalize`, the missing ranks may
    /// well be at work.
    pub fn stall(&mut self, fence: FenceId, waiting: &Procs, needs_all: bool, limit: Option<Duration>, now: Instant) {
        if !self.is_released(&fence) && !waiting.is_empty() {
            let purpose = &fence.key.purpose;
            let is_first = purpose.is_empty() && fence.round == 0 && fence.key.members.worlds().count() == 1;
            let is_start_up = (purpose == FenceKey::START_UP || is_first) && !self.is_patient;
            let mention = is_start_up && fence.round == 0;
            let new = Stall {
                since: now,
                limit: limit.filter(|_| is_start_up),
                waiting: Procs::default(),
                mention,
                needs_all,
            };
            let stall = self.stalls.entry(fence).or_insert(new);
            stall.waiting.insert_all(waiting);
            stall.needs_all |= needs_all;
        }
    }

    /// Only the start-up still needs those that are `spared`.
    pub fn hopeless(&self, ended: &Procs, spared: &Procs) -> Option<Hopeless> {
        self.stalls.iter().find_map(|(fence, stall)| {
            let mut gone = fence.key.members.intersection(ended).difference(&stall.waiting);
            if fence.key.purpose != FenceKey::START_UP {
                gone = gone.difference(spared);
            }
            let waiting = stall.waiting.difference(ended);
            (!gone.is_empty() && !waiting.is_empty()).then_some(Hopeless { gone, waiting, needs_all: stall.needs_all })
        })
    }

    /// Ranks of the two families that wait for each other: first those that speak PMI, then those that speak PMIx.
    pub fn mismatched(&self) -> Option<(Procs, Procs)> {
        let stalls = |is_pmi| self.stalls.iter().filter(move |(fence, _)| fence.key.is_pmi() == is_pmi);
        for (pmi_fence, pmi) in stalls(true) {
            for (pmix_fence, pmix) in stalls(false) {
                let in_pmi = pmi.waiting.intersection(&pmix_fence.key.members).difference(&pmix.waiting);
                let in_pmix = pmix.waiting.intersection(&pmi_fence.key.members).difference(&pmi.waiting);
                if !in_pmi.is_empty() && !in_pmix.is_empty() {
                    return Some((in_pmi, in_pmix));
                }
            }
        }
        None
    }

    /// Time in which the job was suspended does not count.
    pub fn postpone(&mut self, pause: Duration) {
        for stall in self.stalls.values_mut() {
            stall.since += pause;
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        let due = |stall: &Stall| {
            let span = stall.limit.into_iter().chain(stall.mention.then_some(START_UP_TIMEOUT)).min();
            Some(stall.since + span?)
        };
        self.stalls.values().filter_map(due).min()
    }

    pub fn overdue(&mut self, now: Instant) -> Vec<Overdue> {
        let check = |(fence, stall): (&FenceId, &mut Stall)| {
            let limit = stall.limit.take_if(|limit| stall.since + *limit <= now);
            let mention = stall.mention && stall.since + START_UP_TIMEOUT <= now;
            stall.mention &= !mention;
            let missing = fence.key.members.difference(&stall.waiting);
            let waited = limit.or(mention.then_some(START_UP_TIMEOUT)).filter(|_| !missing.is_empty())?;
            Some(Overdue { missing, waited, is_fatal: limit.is_some() })
        };
        self.stalls.iter_mut().filter_map(check).collect()
    }
}
