//! One node's side of the fences: who has entered which, and who waits to be let go.
//!
//! - The fences of one key are released in the order of their rounds, each once.
//! - A rank is in a round at most once, so entering again puts it into the next.
//! - Once the job has been told of a fence, only the job releases it.

use muster_message::{FenceId, FenceKey, Proc, Procs, RangeSet};
use muster_model::Protocol;
use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

/// The job hears of a fence only once it has been open this long, so quick ones cost no extra message.
const STALL_TIME: Duration = Duration::from_millis(250);

#[derive(Debug)]
struct Round<T> {
    protocol: Protocol,
    entered: Procs,
    waiters: Vec<(Proc, T)>,
    /// It has been found complete, and no rank has left it since.
    is_complete: bool,
    /// The ranks that want to leave it. It cannot become complete before the job has answered them.
    leaving: u32,
    /// When to tell the job who waits, if that has changed since it was last told.
    tell_at: Option<Instant>,
    was_told: bool,
}

/// The fences of one key. A rank that enters again before it is let go is in the next round.
#[derive(Debug)]
struct Series<T> {
    nodes: RangeSet,
    local_members: Procs,
    released: u64,
    rounds: VecDeque<Round<T>>,
}

/// The last of the node's members has entered a fence.
#[derive(Debug, PartialEq)]
pub struct Complete {
    pub fence: FenceId,
    pub nodes: RangeSet,
    /// The job knows of the fence, so it must be the one to release it.
    pub was_told: bool,
}

/// `T` stands for a waiting request.
#[derive(Debug)]
pub struct LocalFences<T> {
    series: HashMap<FenceKey, Series<T>>,
    /// The keys that have a round open.
    open: Vec<FenceKey>,
}

impl<T> Default for LocalFences<T> {
    fn default() -> Self {
        Self { series: HashMap::new(), open: Vec::new() }
    }
}

impl<T> LocalFences<T> {
    /// `extent` gives the nodes that have members, and the members on this one.
    pub fn enter(
        &mut self,
        key: FenceKey,
        extent: impl FnOnce(&Procs) -> (RangeSet, Procs),
        (proc, protocol, waiter): (Proc, Protocol, T),
        now: Instant,
    ) -> FenceId {
        let series = self.series.entry(key.clone()).or_insert_with(|| {
            let (nodes, local_members) = extent(&key.members);
            Series { nodes, local_members, released: 0, rounds: VecDeque::new() }
        });
        if series.rounds.is_empty() {
            self.open.push(key.clone());
        }
        let index = series.rounds.iter().take_while(|round| round.entered.contains(proc)).count();
        if index == series.rounds.len() {
            series.rounds.push_back(Round {
                protocol,
                entered: Procs::default(),
                waiters: Vec::new(),
                is_complete: false,
                leaving: 0,
                tell_at: None,
                was_told: false,
            });
        }
        let round = &mut series.rounds[index];
        round.entered.insert(proc);
        round.waiters.push((proc, waiter));
        round.tell_at.get_or_insert(now + STALL_TIME);
        FenceId { key, round: series.released + index as u64 }
    }

    /// Gives the fence once, when each of the node's members has entered it or is `gone`. No rank is spared the start-up,
    /// since its peers would wait for it inside their library.
    pub fn complete(&mut self, fence: &FenceId, gone: &Procs) -> Option<Complete> {
        let series = self.series.get_mut(&fence.key)?;
        let index = fence.round.checked_sub(series.released)? as usize;
        let round = series.rounds.get_mut(index).filter(|round| !round.is_complete && round.leaving == 0)?;
        let spares_some = !gone.is_empty() && fence.key.purpose != FenceKey::START_UP;
        round.is_complete = round.waiters.len() == series.local_members.len() as usize
            || (spares_some && series.local_members.difference(&round.entered).difference(gone).is_empty());
        round.is_complete.then(|| Complete {
            fence: fence.clone(),
            nodes: series.nodes.clone(),
            was_told: round.was_told || index > 0,
        })
    }

    /// Makes [`complete`](Self::complete) give the open fences that have no purpose once more.
    pub fn complete_plain_ones_anew(&mut self) {
        let plain = self.series.iter_mut().filter(|(key, _)| key.purpose.is_empty());
        for round in plain.flat_map(|(_, series)| &mut series.rounds) {
            round.is_complete = false;
        }
    }

    pub fn open_rounds(&self) -> Vec<FenceId> {
        let mut fences = Vec::new();
        for key in &self.open {
            let series = &self.series[key];
            fences
                .extend((series.released..).take(series.rounds.len()).map(|round| FenceId { key: key.clone(), round }));
        }
        fences
    }

    fn round_mut(&mut self, fence: &FenceId) -> Option<&mut Round<T>> {
        let series = self.series.get_mut(&fence.key)?;
        series.rounds.get_mut(fence.round.checked_sub(series.released)? as usize)
    }

    /// A rank wants to [`leave`](Self::leave) the fence, and the job is being asked.
    pub fn hold_back(&mut self, fence: &FenceId) {
        if let Some(round) = self.round_mut(fence) {
            round.leaving += 1;
            round.was_told = true;
        }
    }

    /// Takes the rank out of the fence, as if it had never entered, and gives its waiter.
    pub fn leave(&mut self, fence: &FenceId, proc: Proc) -> Option<T> {
        let round = self.round_mut(fence)?;
        let (_, waiter) = round.waiters.extract_if(.., |(waiting, _)| *waiting == proc).next()?;
        round.entered = round.waiters.iter().map(|&(waiting, _)| waiting).collect();
        round.leaving = round.leaving.saturating_sub(1);
        round.is_complete = false;
        Some(waiter)
    }

    /// The fence's waiters, unless it has been released before.
    pub fn release(&mut self, fence: &FenceId) -> Option<Vec<T>> {
        let series = self.series.get_mut(&fence.key).filter(|series| series.released == fence.round)?;
        let round = series.rounds.pop_front()?;
        series.released += 1;
        if series.rounds.is_empty() {
            self.open.retain(|key| *key != fence.key);
        }
        Some(round.waiters.into_iter().map(|(_, waiter)| waiter).collect())
    }

    fn oldest_rounds(&self) -> impl Iterator<Item = &Round<T>> {
        self.open.iter().map(|key| &self.series[key].rounds[0])
    }

    pub fn holds(&self, proc: Proc) -> bool {
        self.oldest_rounds().any(|round| round.entered.contains(proc))
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.oldest_rounds().filter_map(|round| round.tell_at).min()
    }

    /// The fences that the job should now hear of, each with who waits in it.
    pub fn stalled(&mut self, now: Instant) -> Vec<(FenceId, Protocol, Procs)> {
        let mut stalled = Vec::new();
        for key in &self.open {
            let series = self.series.get_mut(key).expect("an open key has a series");
            let round = &mut series.rounds[0];
            if round.tell_at.take_if(|at| *at <= now).is_some() {
                round.was_told = true;
                stalled.push((
                    FenceId { key: key.clone(), round: series.released },
                    round.protocol,
                    round.entered.clone(),
                ));
            }
        }
        stalled
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use muster_message::WorldId;

    fn enter(fences: &mut LocalFences<char>, rank: u32, waiter: char, now: Instant) -> Option<Complete> {
        let key = FenceKey { members: Procs::of(WorldId(0), (0..2).into()), purpose: String::new() };
        let extent = |members: &Procs| (RangeSet::one(0), members.clone());
        let fence = fences.enter(key, extent, (Proc::new(0, rank), Protocol::Pmix, waiter), now);
        fences.complete(&fence, &Procs::default())
    }

    #[test]
    fn a_rank_that_enters_twice_is_in_two_rounds() {
        let mut fences = LocalFences::default();
        let now = Instant::now();
        assert_eq!((enter(&mut fences, 0, 'a', now), enter(&mut fences, 0, 'b', now)), (None, None));
        let first = enter(&mut fences, 1, 'c', now).unwrap().fence;
        assert_eq!(fences.release(&first), Some(vec!['a', 'c']));
        assert_eq!(fences.release(&first), None);
        let second = enter(&mut fences, 1, 'd', now).unwrap().fence;
        assert_eq!((second.round, fences.release(&second)), (1, Some(vec!['b', 'd'])));
        assert_eq!(fences.deadline(), None);
    }

    #[test]
    fn a_rank_that_is_gone_is_not_waited_for_and_one_that_has_left_is() {
        let mut fences = LocalFences::default();
        let now = Instant::now();
        enter(&mut fences, 0, 'a', now);
        let fence = fences.open_rounds().remove(0);
        fences.hold_back(&fence);
        assert_eq!(enter(&mut fences, 1, 'b', now), None);
        assert_eq!(fences.leave(&fence, Proc::new(0, 0)), Some('a'));
        assert_eq!(fences.complete(&fence, &Procs::default()), None);
        let gone = Procs::from_iter([Proc::new(0, 0)]);
        assert!(fences.complete(&fence, &gone).unwrap().was_told);
        assert_eq!((fences.complete(&fence, &gone), fences.release(&fence)), (None, Some(vec!['b'])));
    }

    #[test]
    fn a_slow_fence_is_told_of_once() {
        let mut fences = LocalFences::default();
        let start = Instant::now();
        enter(&mut fences, 1, 'a', start);
        assert!(fences.stalled(start).is_empty());
        let due = fences.deadline().unwrap();
        assert_eq!(fences.stalled(due)[0].2.to_string(), "rank 1");
        assert!(fences.stalled(due + STALL_TIME).is_empty());
        assert!(enter(&mut fences, 0, 'b', due).unwrap().was_told);
    }
}
