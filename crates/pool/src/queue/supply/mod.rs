//! The allocations that the pool gets for itself: when to ask for one, and when to give one up.
//!
//! - An allocation is in the journal before it is asked for, and counts against its source's limits until the batch
//!   system has said that it is over.
//! - A source has one errand under way at most.
//! - After a failure a source is paused, for longer each time, and is then asked for one allocation at a time until one
//!   has run a job.

mod explain;
mod life;
mod packing;
#[cfg(test)]
mod tests;

use super::Queue;
use crate::errands::{self, Errand, Task};
use crate::job_table::supply::{StoredAllocation, StoredSource};
use crate::micros;
use muster_api::{AllocRemove, AllocationState, ApiError, ErrorKind, SourceAdded, SourceSpec};
use muster_batch::submit::Ticket;
use muster_model::resources::Time;
use packing::Bin;
use std::collections::HashMap;

/// The pauses between two questions to a batch system grow from one to the other while nothing happens.
const FIRST_LOOK: Time = Time::from_secs(1);
const LONGEST_LOOK: Time = Time::from_secs(30);
/// With more jobs than this to look at, the next plan is put off by a second for each so many.
const JOBS_PER_SECOND: usize = 20_000;

/// The talk with one source's batch system.
#[derive(Debug, Default)]
struct Talk {
    is_busy: bool,
    next_look: Time,
    pause: Time,
    /// Why its allocations cannot be looked up or cancelled.
    problem: Option<String>,
}

/// What the queue remembers of its supply beside the journal.
#[derive(Debug, Default)]
pub(super) struct Supply {
    pub began_without_nodes: bool,
    talks: HashMap<u32, Talk>,
    /// By allocation, since when it has been in its state, or for a queued one when it was last wanted.
    since: HashMap<u32, Time>,
    next_plan: Time,
    /// As of the last review, some waiting job could use nodes that may yet come.
    has_prospect: bool,
}

impl Supply {
    pub fn new(began_without_nodes: bool) -> Self {
        Self { began_without_nodes, ..Self::default() }
    }
}

impl Queue {
    /// Whether a job that the nodes cannot hold may wait for others.
    pub(super) fn awaits_nodes(&self) -> bool {
        self.supply.began_without_nodes || self.job_table.supply.active_sources().next().is_some()
    }

    /// Whether nodes may come for a waiting job although nobody changes the pool.
    pub(super) fn expects_nodes(&self) -> bool {
        self.supply.has_prospect
    }

    /// `seed` must be random.
    pub fn add_source(&mut self, spec: SourceSpec, seed: u64) -> Result<SourceAdded, ApiError> {
        errands::check(&spec).map_err(ApiError::refused)?;
        let table = &self.job_table.supply;
        let same = table.active_sources().find(|(_, it)| it.spec.system == spec.system && it.spec.flags == spec.flags);
        let added =
            SourceAdded { id: same.map_or(table.sources.len() as u32 + 1, |(id, _)| id), existing: same.is_some() };
        let source = StoredSource {
            seed,
            is_removed: false,
            node_seconds: same.map_or(0, |(_, it)| it.node_seconds),
            shape: same.filter(|(_, it)| it.spec.warn_before == spec.warn_before).and_then(|(_, it)| it.shape.clone()),
            failures: 0,
            error: None,
            paused_until: None,
            spec,
        };
        self.record(source.record(added.id));
        self.supply.next_plan = self.now;
        self.supply.has_prospect = true;
        Ok(added)
    }

    pub fn remove_source(&mut self, AllocRemove { id, now }: AllocRemove) -> Result<(), ApiError> {
        let is_known = |source: &StoredSource| !source.is_removed || self.allocations_of(id).next().is_some();
        if !self.job_table.supply.sources.get(&id).is_some_and(is_known) {
            let problem = format!("the pool has no source {id}; 'muster pool alloc list' lists them");
            return Err(ApiError::new(ErrorKind::NoSuchSource, problem));
        }
        self.change_source(id, |source| source.is_removed = true);
        for allocation in self.ids_of(id, AllocationState::is_coming) {
            self.give_up(allocation, "its source has been removed");
        }
        for loan in self.loans().iter().filter(|_| now) {
            if self.allocation_of(loan).is_some_and(|(_, it)| it.source == id) {
                self.let_go(loan, "its source has been removed");
            }
        }
        self.review_lenders();
        Ok(())
    }

    /// Those that have not ended.
    fn allocations_of(&self, source: u32) -> impl Iterator<Item = (u32, &StoredAllocation)> {
        self.job_table.supply.open_allocations().filter(move |(_, it)| it.source == source)
    }

    fn ids_of(&self, source: u32, fits: impl Fn(AllocationState) -> bool) -> Vec<u32> {
        self.allocations_of(source).filter(|(_, it)| fits(it.state)).map(|(id, _)| id).collect()
    }

    fn change_source(&mut self, id: u32, change: impl FnOnce(&mut StoredSource)) {
        let mut source = self.job_table.supply.sources[&id].clone();
        change(&mut source);
        if source != self.job_table.supply.sources[&id] {
            self.record(source.record(id));
        }
    }

    /// Call it about once a second, after a round. The errands must wait until the journal is on the disk.
    pub fn review_supply(&mut self) -> Vec<Errand> {
        self.review_lenders();
        self.give_up_overdue();
        let mut wanted = Vec::new();
        if self.job_table.supply.active_sources().next().is_none() {
            // Somebody may have queued a `pool join` by hand.
            let has_work = || self.has_holders() || !self.obstacles.is_empty() || self.scheduler.has_backlog();
            self.supply.has_prospect = self.supply.began_without_nodes && has_work();
        } else if self.now >= self.supply.next_plan {
            wanted = self.plan();
        }
        let sources: Vec<_> = self.job_table.supply.sources.keys().copied().collect();
        sources.into_iter().filter_map(|source| self.next_errand(source, wanted.contains(&source))).collect()
    }

    /// An empty allocation of each source that has not been removed.
    fn bins(&self) -> Vec<(u32, Bin)> {
        let sources = self.job_table.supply.active_sources();
        let mut bins: Vec<_> = sources.map(|(id, source)| (id, Bin::new(source, &self.cluster().policy))).collect();
        let has_gpus = bins.iter().any(|(_, bin)| bin.names_gpus());
        for (_, bin) in &mut bins {
            bin.leaves_gpus_to_others = has_gpus && !bin.names_gpus();
        }
        bins
    }

    /// Whether the source's node-hours would do for so many allocations more than have ended.
    fn can_afford(source: &StoredSource, allocations: usize) -> bool {
        let Some(most) = source.spec.max_node_hours else { return true };
        let size = errands::size(&source.spec).unwrap_or_default();
        let each = size.length.unwrap_or(Time::MAX).as_secs_f64() * f64::from(size.nodes.unwrap_or(1));
        source.node_seconds as f64 + each * allocations as f64 <= most * 3600.0
    }

    fn has_room(&self, id: u32) -> bool {
        let source = &self.job_table.supply.sources[&id];
        let open = self.allocations_of(id).count();
        let is_on_trial = source.failures > 0 || source.shape.is_none();
        let most_coming = if is_on_trial { 1 } else { source.max_queued() };
        source.paused_until.is_none_or(|until| until <= micros(self.now))
            && open < source.spec.max_allocations as usize
            && self.ids_of(id, AllocationState::is_coming).len() < most_coming as usize
            && Self::can_afford(source, open + 1)
    }

    /// Gives up the queued allocations that no job has wanted for a while, and gives the sources to ask for one more.
    fn plan(&mut self) -> Vec<u32> {
        let table = &self.job_table.supply;
        let mut new = self.bins();
        let bin_of = |source| new.iter().find(|(id, _)| *id == source).map(|(_, bin)| bin.clone());
        let coming = table.open_allocations().filter(|(_, it)| it.state.is_coming());
        let mut coming: Vec<_> = coming.filter_map(|(id, it)| Some((id, bin_of(it.source)?))).collect();
        let (backlog, jobs) = self.scheduler.backlog();
        self.supply.has_prospect = new.iter().any(|(id, bin)| {
            let has_hope = Self::can_afford(&table.sources[id], 1) || self.allocations_of(*id).next().is_some();
            has_hope && backlog.iter().any(|job| bin.could_hold(job).is_ok())
        });
        new.retain(|(id, _)| self.has_room(*id));
        packing::pack(&backlog, &mut coming, &mut new);
        let runs: usize = coming.iter().chain(&new).map(|(_, bin)| bin.runs as usize).sum();
        self.supply.next_plan = self.now + Time::from_secs(((jobs + runs) / JOBS_PER_SECOND) as u64);

        for (id, bin) in coming {
            let allocation = &self.job_table.supply.allocations[&id];
            let timeout = Time::from_micros(self.job_table.supply.sources[&allocation.source].spec.idle_timeout);
            if allocation.state != AllocationState::Queued {
                continue;
            } else if bin.runs > 0 {
                self.supply.since.insert(id, self.now);
            } else if self.time_in_state(id) >= timeout {
                self.give_up(id, "no job needs it any more");
            }
        }
        new.into_iter().filter(|(_, bin)| bin.runs > 0).map(|(id, _)| id).collect()
    }

    fn time_in_state(&mut self, allocation: u32) -> Time {
        self.now - *self.supply.since.entry(allocation).or_insert(self.now)
    }

    fn tickets(&self, source: u32, fits: impl Fn(AllocationState) -> bool) -> Vec<(u32, Ticket)> {
        let ticket =
            |(id, it): (u32, &StoredAllocation)| (id, Ticket { name: it.name.clone(), id: it.batch_id.clone() });
        self.allocations_of(source).filter(|(_, it)| fits(it.state)).map(ticket).collect()
    }

    fn errand(&mut self, source: u32, task: Task) -> Errand {
        self.supply.talks.entry(source).or_default().is_busy = true;
        Errand { source, spec: self.job_table.supply.sources[&source].spec.clone(), task }
    }

    fn next_errand(&mut self, source: u32, is_wanted: bool) -> Option<Errand> {
        let talk = self.supply.talks.entry(source).or_default();
        if talk.is_busy {
            return None;
        }
        let is_due = talk.next_look <= self.now;
        let unwanted = self.tickets(source, |state| state == AllocationState::Cancelling);
        let unsure = self.tickets(source, |state| state.is_coming() || state == AllocationState::Ending);
        let task = if is_due && !unwanted.is_empty() {
            Task::Cancel(unwanted)
        } else if is_wanted {
            self.begin_allocation(source)
        } else if is_due && !unsure.is_empty() {
            Task::LookUp(unsure)
        } else {
            return None;
        };
        Some(self.errand(source, task))
    }

    /// Something has happened that the batch system may soon have more to say about.
    fn look_soon(&mut self, source: u32) {
        let talk = self.supply.talks.entry(source).or_default();
        if talk.problem.is_none() {
            talk.pause = Time::ZERO;
            talk.next_look = self.now;
        }
    }

    fn look_later(&mut self, source: u32, problem: Option<String>) {
        let talk = self.supply.talks.entry(source).or_default();
        talk.pause = (2 * talk.pause).clamp(FIRST_LOOK, LONGEST_LOOK);
        talk.next_look = self.now + talk.pause;
        if let Some(new) = problem.as_ref().filter(|_| problem != talk.problem) {
            self.output.notes.push(format!("source {source}: {new}"));
        }
        talk.problem = problem;
    }

    /// For a pool that stops, once no errand is under way.
    pub fn cancel_all_allocations(&mut self) -> Vec<Errand> {
        let open = self.job_table.supply.open_allocations().filter(|(_, it)| it.state != AllocationState::Cancelling);
        for id in open.map(|(id, _)| id).collect::<Vec<_>>() {
            self.give_up(id, "the pool was stopped");
        }
        let sources = self.job_table.supply.sources.keys();
        let tasks: Vec<_> =
            sources.map(|&id| (id, self.tickets(id, |_| true))).filter(|(_, all)| !all.is_empty()).collect();
        tasks.into_iter().map(|(source, tickets)| self.errand(source, Task::Cancel(tickets))).collect()
    }
}
