//! The exchange's part in a fence: who on this node must enter, what goes to the job, and how the fence ends.

use super::{Exchange, Resolution};
use crate::fence::Complete;
use crate::server::Ticket;
use muster_message::{FenceArrival, FenceId, FenceKey, Phase, Proc, Procs, RangeSet, WireAnswer, WireReport};
use muster_model::{Protocol, Rank};
use std::time::{Duration, Instant};

/// A rank's request to enter a fence.
#[derive(Debug)]
pub struct FenceEntry {
    pub proc: Proc,
    pub protocol: Protocol,
    /// `None` if the rank does not wait.
    pub ticket: Option<Ticket>,
    pub timeout: Option<Duration>,
}

/// Pairs from one rank for all that leave a fence with it.
#[derive(Debug)]
pub(super) struct Notes {
    key: FenceKey,
    proc: Proc,
    pairs: Vec<(String, String)>,
}

impl Exchange {
    /// Comes before the rank enters the fence.
    pub fn bring_to_fence(&mut self, key: &FenceKey, proc: Proc, pairs: Vec<(String, String)>) {
        if !pairs.is_empty() {
            self.fence_notes.push(Notes { key: key.clone(), proc, pairs });
        }
    }

    fn notes_for(&self, key: &FenceKey) -> Vec<(String, String)> {
        self.fence_notes.iter().filter(|notes| notes.key == *key).flat_map(|notes| notes.pairs.clone()).collect()
    }

    /// `key.members` must hold the rank, and only ranks that exist.
    pub fn enter_fence(&mut self, key: FenceKey, entry: FenceEntry, now: Instant) {
        let FenceEntry { proc, protocol, ticket, timeout } = entry;
        let member = self.member_mut(proc);
        member.is_starting_up = !std::mem::replace(&mut member.has_fenced, true) && member.committed.is_some();
        let worlds = &self.worlds;
        let here = self.config.node;
        let extent = |members: &Procs| {
            let mut nodes = RangeSet::default();
            let mut local = Procs::default();
            let all = members.worlds().map(|(id, ranks)| (&worlds[&id], ranks));
            for (world, ranks) in all.filter(|(world, _)| !world.is_guest()) {
                for rank in world.map.ranks_on(here).filter(|rank| ranks.contains(rank.0)) {
                    local.insert(Proc { world: world.id, rank });
                }
                if ranks.len() == world.map.size() {
                    nodes.insert_all(&world.nodes());
                } else {
                    nodes.extend(ranks.iter().map(|rank| world.map.node_of(Rank(rank)).0));
                }
            }
            (nodes, local)
        };
        let fence = self.fences.enter(key, extent, (proc, protocol, ticket), now);
        let complete = self.fences.complete(&fence, &self.gone);
        self.fence_limits.extend(timeout.map(|timeout| (now + timeout, fence, proc)));
        if let Some(complete) = complete {
            self.arrive(complete);
        }
    }

    pub(super) fn arrive_where_complete(&mut self) {
        for fence in self.fences.open_rounds() {
            if let Some(complete) = self.fences.complete(&fence, &self.gone) {
                self.arrive(complete);
            }
        }
    }

    fn arrive(&mut self, Complete { fence, nodes, was_told }: Complete) {
        let arrived = RangeSet::one(self.config.node.0);
        let is_local = nodes == arrived;
        let puts = self.puts_for(&fence.key, is_local);
        let has_guests = fence.key.members.worlds().any(|(world, _)| self.world(world).is_guest());
        // Only the job can hand out a context, which plain fences do without.
        let is_plain = fence.key.purpose.is_empty() || fence.key.is_pmi();
        if is_local && !was_told && is_plain && !has_guests {
            return self.release(&fence, 0, Vec::new());
        }
        let report = if self.config.may_lose_ranks { WireReport::ArrivedAlone } else { WireReport::Arrived };
        self.report(report(FenceArrival { fence, nodes, arrived, puts }));
    }

    /// The barrier of a group reaches only some nodes, so its keys are kept for the next of the whole world.
    fn puts_for(&mut self, key: &FenceKey, is_local: bool) -> Vec<(String, String)> {
        let Some((world, ranks)) = key.members.worlds().next().filter(|_| key.is_barrier()) else {
            return self.notes_for(key);
        };
        let world = self.world_mut(world);
        if ranks.len() == world.map.size() {
            std::mem::take(&mut world.new_puts)
        } else if is_local {
            Vec::new()
        } else {
            world.new_puts.clone()
        }
    }

    fn end_fence(&mut self, fence: &FenceId) -> Option<impl Iterator<Item = Ticket> + use<>> {
        let tickets = self.fences.release(fence)?;
        self.fence_limits.retain(|(_, limited, _)| limited != fence);
        self.fence_notes.retain(|notes| notes.key != fence.key);
        Some(tickets.into_iter().flatten())
    }

    pub(super) fn release(&mut self, fence: &FenceId, context: u64, puts: Vec<(String, String)>) {
        let mut notes = self.notes_for(&fence.key);
        let Some(tickets) = self.end_fence(fence) else { return };
        match fence.key.members.worlds().next().filter(|_| fence.key.is_pmi()) {
            Some((world, _)) => self.world_mut(world).store.extend(puts),
            None => notes.extend(puts),
        }
        self.reads.fetched.clear();
        let members = &fence.key.members;
        let released =
            |ticket| (ticket, Resolution::Released { members: members.clone(), context, notes: notes.clone() });
        self.resolutions.extend(tickets.map(released));
    }

    pub(super) fn break_fence(&mut self, fence: &FenceId, answer: &WireAnswer) {
        let tickets = self.end_fence(fence).into_iter().flatten();
        self.resolutions.extend(tickets.map(|ticket| (ticket, Resolution::Answer(answer.clone()))));
    }

    pub(super) fn leave_fence(&mut self, fence: &FenceId, proc: Proc) {
        let ticket = self.fences.leave(fence, proc).flatten();
        self.fence_notes.retain(|notes| notes.key != fence.key || notes.proc != proc);
        self.resolutions.extend(ticket.map(|ticket| (ticket, Resolution::Answer(WireAnswer::TimedOut))));
    }

    pub(super) fn check_fences(&mut self, now: Instant) {
        for (fence, protocol, mut waiting) in self.fences.stalled(now) {
            if fence.key.purpose == FenceKey::START_UP && waiting.iter().all(|proc| self.does_without_peers(proc)) {
                waiting = Procs::default();
            }
            let is_starting_up = |proc| self.member(proc).is_some_and(|member| member.is_starting_up);
            let needs_all = !fence.key.purpose.is_empty() || waiting.iter().any(is_starting_up);
            self.report(WireReport::Stalled { fence, protocol, waiting, needs_all });
        }
        // The job may be releasing the fence at this moment, so it has the last word.
        for (_, fence, proc) in Vec::from_iter(self.fence_limits.extract_if(.., |(at, ..)| *at <= now)) {
            self.fences.hold_back(&fence);
            self.report(WireReport::Withdraw { fence, proc });
        }
    }

    /// The rank works with a group of its choice, and not with its whole world.
    pub fn note_group_barrier(&mut self, proc: Proc) {
        self.member_mut(proc).has_own_group = true;
    }

    fn does_without_peers(&self, proc: Proc) -> bool {
        self.member(proc).is_some_and(|member| member.phase == Phase::Finalized || member.has_own_group)
    }
}
