//! The life of one allocation, as the batch system's answers and its nodes' coming and going move it on.

use crate::errands::{self, Finding, Outcome, Task};
use crate::job_table::supply::{NodeShape, Shape, StoredAllocation};
use crate::journal::format::Record;
use crate::micros;
use crate::queue::Queue;
use crate::queue::lenders::Loan;
use muster_api::AllocationState::{self, Cancelling, Ended, Ending, Queued, Running, Starting, Submitting};
use muster_batch::submit::Standing;
use muster_model::hostlist;
use muster_model::resources::Time;

/// The pauses after a source's failures double from one to the other.
const FIRST_PAUSE: Time = Time::from_secs(10);
const LONGEST_PAUSE: Time = Time::from_secs(1800);
/// How long an allocation is looked for whose submission has had no answer.
const TIME_TO_APPEAR: Time = Time::from_secs(30);
/// An allocation that runs is cancelled if it has not joined after this long.
const TIME_TO_JOIN: Time = Time::from_secs(900);
/// And so is one that lasts this long after its last job has left it.
const TIME_TO_END: Time = Time::from_secs(60);
/// The journal keeps so many allocations that have ended.
const MOST_ENDED: usize = 100;

impl Queue {
    fn change_allocation(&mut self, id: u32, change: impl FnOnce(&mut StoredAllocation)) {
        let before = &self.job_table.supply.allocations[&id];
        let mut allocation = before.clone();
        change(&mut allocation);
        if allocation == *before {
            return;
        } else if allocation.state != before.state {
            self.supply.since.insert(id, self.now);
            let note = allocation.note.as_ref().map(|note| format!(": {note}")).unwrap_or_default();
            self.output.notes.push(format!("allocation {id}, {}{note}", allocation.state));
        }
        self.record(allocation.record(id));
    }

    fn set_state(&mut self, id: u32, state: AllocationState, note: Option<String>) {
        self.change_allocation(id, |allocation| {
            allocation.state = state;
            allocation.note = note;
        });
    }

    pub(super) fn begin_allocation(&mut self, source: u32) -> Task {
        let table = &self.job_table.supply;
        let id = table.allocations.last_key_value().map_or(1, |(id, _)| id + 1);
        let hash = blake3::hash(format!("{} {id}", table.sources[&source].seed).as_bytes());
        // Older kinds of PBS take 15 characters at most.
        let name = format!("muster-{}", &hash.to_hex()[..8]);
        let allocation = StoredAllocation {
            source,
            state: Submitting,
            name: name.clone(),
            batch_id: None,
            hosts: None,
            nodes: errands::size(&table.sources[&source].spec).ok().and_then(|size| size.nodes).unwrap_or(1),
            submitted: micros(self.now),
            started: None,
            ended: None,
            note: None,
            has_run_jobs: false,
        };
        let is_from_same_system = |loan: &Loan| {
            let system = |source| table.sources[&source].spec.system;
            self.allocation_of(loan).is_some_and(|(_, other)| system(other.source) == system(source))
        };
        let avoided = self.loans().into_iter().filter(is_from_same_system).flat_map(|loan| loan.nodes).collect();
        self.record(allocation.record(id));
        Task::Submit { allocation: id, name, avoided }
    }

    pub(super) fn give_up(&mut self, id: u32, reason: &str) {
        let allocation = &self.job_table.supply.allocations[&id];
        let (source, note) = (allocation.source, allocation.note.clone().filter(|_| allocation.state == Ending));
        self.set_state(id, Cancelling, note.or(Some(reason.into())));
        self.look_soon(source);
    }

    fn end_allocation(&mut self, id: u32, note: Option<String>) {
        let now = micros(self.now);
        self.change_allocation(id, |it| {
            it.state = Ended;
            it.ended = Some(now);
            it.note = note;
        });
        self.supply.since.remove(&id);
        let StoredAllocation { source, started, nodes, .. } = self.job_table.supply.allocations[&id];
        self.change_source(source, |source| {
            let length = errands::size(&source.spec).ok().and_then(|size| size.length).unwrap_or(Time::MAX);
            let used = Time::from_micros(now.saturating_sub(started.unwrap_or(now))).min(length);
            source.node_seconds += used.as_secs_f64().ceil() as u64 * u64::from(nodes);
        });
        let ended = self.job_table.supply.allocations.iter().rev().filter(|(_, it)| it.state == Ended);
        for id in ended.skip(MOST_ENDED).map(|(&id, _)| id).collect::<Vec<_>>() {
            self.record(Record::Allocation { id, json: None });
        }
    }

    fn blame_source(&mut self, id: u32, error: String) {
        let now = self.now;
        self.change_source(id, |source| {
            let pause = FIRST_PAUSE.saturating_mul(2u32.saturating_pow(source.failures)).min(LONGEST_PAUSE);
            source.failures += 1;
            source.paused_until = Some(micros(now + pause));
            source.error = Some(error);
        });
    }

    pub fn take_outcome(&mut self, source: u32, outcome: Outcome) {
        self.supply.talks.entry(source).or_default().is_busy = false;
        match outcome {
            Outcome::Submitted { allocation, id: Ok(batch_id) } => {
                self.change_allocation(allocation, |it| {
                    it.batch_id = Some(batch_id);
                    it.state = if it.state == Submitting { Queued } else { it.state };
                });
                self.look_soon(source);
            }
            // A command that has failed or timed out may still have queued it.
            Outcome::Submitted { allocation, id: Err(error) } => {
                if self.job_table.supply.allocations[&allocation].state == Submitting {
                    self.give_up(allocation, &error);
                    self.blame_source(source, error);
                }
            }
            Outcome::LookedUp(found) => {
                self.look_later(source, found.as_ref().err().cloned());
                found.into_iter().flatten().for_each(|finding| self.take_finding(finding));
            }
            Outcome::Cancelled { allocations, error } => {
                self.look_later(source, error);
                for id in allocations {
                    self.end_allocation(id, self.job_table.supply.allocations[&id].note.clone());
                }
            }
        }
    }

    fn take_finding(&mut self, Finding { allocation: id, standing, last_words }: Finding) {
        let StoredAllocation { source, state, note, .. } = self.job_table.supply.allocations[&id].clone();
        let now = micros(self.now);
        match standing {
            Standing::Queued { id: batch_id, reason } if state.is_coming() => self.change_allocation(id, |it| {
                it.state = Queued;
                it.batch_id = Some(batch_id);
                it.note = Some(reason).filter(|reason| !["", "None"].contains(&&**reason));
            }),
            Standing::Running { id: batch_id } if state.is_coming() => self.change_allocation(id, |it| {
                it.state = Starting;
                it.batch_id = Some(batch_id);
                it.started.get_or_insert(now);
                it.note = None;
            }),
            // A busy batch system may yet take the submission of a controller that has died.
            Standing::Over(None) if state == Submitting && self.time_in_state(id) < TIME_TO_APPEAR => {}
            Standing::Over(None) if state == Submitting => {
                self.end_allocation(id, Some("the controller ended before it was queued".into()));
            }
            Standing::Over(how) if state.is_coming() => {
                let how = how.map(|how| format!(" as {how}")).unwrap_or_default();
                let last_words = last_words.map(|words| format!(": {words}")).unwrap_or_default();
                let note = format!("ended{how} before it joined{last_words}");
                self.blame_source(source, format!("allocation {id} {note}"));
                self.end_allocation(id, Some(format!("it {note}")));
            }
            Standing::Over(how) if state == Ending => {
                let how = how.filter(|how| how != "COMPLETED").map(|how| format!("it has ended as {how}"));
                self.end_allocation(id, how.or(note));
            }
            _ => {}
        }
    }

    pub(super) fn allocation_of(&self, loan: &Loan) -> Option<(u32, &StoredAllocation)> {
        self.job_table.supply.open_allocations().find(|(_, it)| Some(&it.name) == loan.terms.allocation.as_ref())
    }

    /// Whether the nodes may take jobs. Those that somebody has joined by hand always may.
    pub(in crate::queue) fn is_wanted(&self, loan: &Loan) -> bool {
        let is_in_use =
            |it: &StoredAllocation| it.state == Running && !self.job_table.supply.sources[&it.source].is_removed;
        loan.terms.allocation.is_none() || self.allocation_of(loan).is_some_and(|(_, it)| is_in_use(it))
    }

    /// Brings the allocations into line with the nodes that the pool has.
    pub(in crate::queue) fn follow_loans(&mut self, loans: &[Loan]) {
        let mut present = Vec::new();
        for loan in loans {
            let Some((id, &StoredAllocation { source, state, has_run_jobs, .. })) = self.allocation_of(loan) else {
                continue;
            };
            present.push(id);
            if state.is_coming() {
                self.welcome(id, source, loan);
            }
            if loan.has_run_jobs && !has_run_jobs {
                self.change_allocation(id, |it| it.has_run_jobs = true);
                self.change_source(source, |it| (it.failures, it.error, it.paused_until) = (0, None, None));
            }
        }
        let running = self.job_table.supply.open_allocations().filter(|(_, it)| it.state == Running);
        for id in running.map(|(id, _)| id).filter(|id| !present.contains(id)).collect::<Vec<_>>() {
            self.begin_ending(id, "its nodes have left the pool");
        }
    }

    fn welcome(&mut self, id: u32, source: u32, loan: &Loan) {
        let now = micros(self.now);
        self.change_allocation(id, |it| {
            it.state = Running;
            it.hosts = Some(hostlist::fold(loan.nodes.iter().map(String::as_str)));
            it.nodes = loan.nodes.len() as u32;
            it.started.get_or_insert(now);
            it.note = None;
        });
        let described = self.description.as_ref().map(|description| &description.cluster);
        let cluster = crate::nodes::cluster(loan.nodes.iter().map(|name| &self.nodes[name]), described);
        let count = |kind| cluster.nodes.iter().filter(|node| node.kind == kind).count() as u32;
        let nodes = cluster.kinds.iter().enumerate().map(|(at, kind)| (NodeShape::of(kind), count(at)));
        let usable = loan.ends.map(|ends| micros(ends.saturating_sub(self.now)));
        let shape = Shape { nodes: nodes.filter(|(_, count)| *count > 0).collect(), usable };
        // A small allocation must not keep the pool from asking for the large ones that the same flags can bring.
        self.change_source(source, |source| {
            source.shape = source.shape.take().filter(|known| known.size() >= shape.size()).or(Some(shape));
        });
    }

    pub(in crate::queue) fn note_departure(&mut self, loan: &Loan, reason: &str) {
        if let Some((id, _)) = self.allocation_of(loan).filter(|(_, it)| it.state == Running) {
            self.begin_ending(id, reason);
        }
    }

    fn begin_ending(&mut self, id: u32, reason: &str) {
        self.set_state(id, Ending, Some(reason.into()));
        let StoredAllocation { source, has_run_jobs, .. } = self.job_table.supply.allocations[&id];
        self.look_soon(source);
        // The jobs that have not used this one would have the pool ask for the next, and so on without end.
        let is_asked_again = || {
            let (backlog, _) = self.scheduler.backlog();
            self.bins().iter().any(|(of, bin)| *of == source && backlog.iter().any(|job| bin.could_hold(job).is_ok()))
        };
        if !has_run_jobs && is_asked_again() {
            self.blame_source(source, format!("allocation {id} has run none of the waiting jobs, and {reason}"));
        }
    }

    pub(super) fn give_up_overdue(&mut self) {
        let watched = self.job_table.supply.open_allocations().filter(|(_, it)| matches!(it.state, Starting | Ending));
        let watched: Vec<_> = watched.map(|(id, it)| (id, it.clone())).collect();
        let busy = if watched.is_empty() { Default::default() } else { self.busy_nodes() };
        for (id, StoredAllocation { state, source, name, .. }) in watched {
            let is_its_own = |node: &String| {
                self.nodes[node].terms.as_ref().is_some_and(|terms| terms.allocation.as_ref() == Some(&name))
            };
            let has_jobs = busy.iter().any(is_its_own);
            if state == Starting && self.time_in_state(id) >= TIME_TO_JOIN {
                let problem = format!("has not joined within {} s of its start", TIME_TO_JOIN.as_secs());
                self.give_up(id, &format!("it {problem}"));
                self.blame_source(source, format!("allocation {id} {problem}"));
            } else if state == Ending && has_jobs {
                // Its jobs are writing their checkpoints.
                self.supply.since.insert(id, self.now);
            } else if state == Ending && self.time_in_state(id) >= TIME_TO_END {
                self.give_up(id, "its nodes have left the pool");
            }
        }
    }
}
