//! The job table's answers to those who list jobs or wait for them.

use super::{Counts, Entry, JobTable, State};
use crate::journal::format::{Cause, Ending, Micros, Part, Run, Stage};
use muster_model::resources::{JobId, RunId};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Scope {
    /// This job and all later ones.
    From(JobId),
    /// These earlier ones, in rising order, and then all from this job on.
    TheseAndFrom(Vec<RunId>, JobId),
    /// In rising order. Without an element, an id means a whole array.
    These(Vec<RunId>),
}

impl Scope {
    pub const ALL: Self = Self::From(JobId(1));

    /// All jobs if there are no ids.
    pub fn of(mut ids: Vec<RunId>) -> Self {
        ids.sort_unstable();
        ids.dedup_by(|later, earlier| later == earlier || *earlier == later.job.into());
        if ids.is_empty() { Self::ALL } else { Self::These(ids) }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Listing {
    pub scope: Scope,
    /// Only rows with something in one of these states.
    pub states: Vec<State>,
    /// A row for each element of an array, in place of one for the whole.
    pub by_element: bool,
    /// The last row of the page before.
    pub after: Option<RunId>,
    pub limit: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Page {
    pub rows: Vec<Row>,
    /// Of the whole scope.
    pub counts: Counts,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Row {
    pub id: RunId,
    pub state: State,
    pub name: Option<String>,
    pub command: String,
    pub priority: i32,
    pub time_limit: Option<Micros>,
    pub is_held: bool,
    pub can_retry: bool,
    pub submitted: Micros,
    pub started: Option<Micros>,
    /// For a whole array: that of its first element that has not succeeded, with the time of its last.
    pub ending: Option<Ending>,
    pub attempts: u32,
    pub requeued: Option<Cause>,
    /// For a whole array: what its elements hold now.
    pub parts: Vec<Part>,
    /// For a whole array.
    pub elements: Option<Counts>,
}

impl JobTable {
    fn targets<'a>(&'a self, scope: &'a Scope, from: JobId) -> Box<dyn Iterator<Item = RunId> + 'a> {
        match scope {
            Scope::From(first) => Box::new((first.0.max(from.0)..self.next_id().0).map(|id| JobId(id).into())),
            Scope::TheseAndFrom(ids, first) => {
                let later = (first.0.max(from.0)..self.next_id().0).map(|id| JobId(id).into());
                Box::new(ids.iter().copied().skip_while(move |id| id.job < from).chain(later))
            }
            Scope::These(ids) => Box::new(ids.iter().copied().skip_while(move |id| id.job < from)),
        }
    }

    fn state_of(&self, id: RunId, entry: &Entry) -> State {
        self.run(id).map_or(entry.untouched_state(), |run| State::of(&run.stage))
    }

    pub fn counts_of(&self, target: RunId) -> Result<Counts, String> {
        let entry = self.entry_of(target)?;
        Ok(match (target.element, self.run(target)) {
            (None, _) => entry.counts(),
            (Some(_), Some(run)) => Counts::of(&run.stage, 1),
            (Some(_), None) => Counts::after(entry.flags.dropped.as_deref(), 1),
        })
    }

    /// Of the jobs before `first`, all that has ended since this moment, and the unfinished ones that are `awaited`.
    pub fn active_since(&self, first: JobId, at: Micros, awaited: impl Fn(JobId, &Entry) -> bool) -> Vec<RunId> {
        let mut active = Vec::new();
        for (id, entry) in self.entries().take_while(|(id, _)| *id < first) {
            let was_dropped = entry.flags.dropped.as_ref().is_some_and(|ending| ending.at >= at);
            if was_dropped || (entry.counts().unfinished() > 0 && awaited(id, entry)) {
                active.push(id.into());
                continue;
            }
            let has_ended = |run: &Run| matches!(&run.stage, Stage::Ended(ending) if ending.at >= at);
            active.extend(self.runs_of(id.into()).filter(|(_, run)| has_ended(run)).map(|(id, _)| id));
        }
        active
    }

    /// Refuses an id that is not known.
    pub fn count(&self, scope: &Scope) -> Result<Counts, String> {
        if *scope == Scope::ALL {
            return Ok(self.counts());
        }
        let mut counts = Counts::default();
        self.targets(scope, JobId(1)).try_for_each(|target| self.counts_of(target).map(|part| counts += part))?;
        Ok(counts)
    }

    pub fn list(&self, listing: &Listing) -> Result<Page, String> {
        let (counts, mut rows) = (self.count(&listing.scope)?, Vec::new());
        for target in self.targets(&listing.scope, listing.after.map_or(JobId(1), |after| after.job)) {
            let (entry, room) = (self.entry(target.job)?, listing.limit as usize - rows.len());
            if room == 0 {
                break;
            } else if self.counts_of(target)?.sum(&listing.states) == 0 {
                continue;
            } else if listing.by_element && entry.is_array() && target.element.is_none() {
                rows.extend(self.elements(target.job, entry, listing).take(room).map(|id| self.row(id, entry)));
            } else if Some(target) > listing.after {
                rows.push(self.row(target, entry));
            }
        }
        Ok(Page { rows, counts })
    }

    fn elements<'a>(&'a self, job: JobId, entry: &'a Entry, listing: &'a Listing) -> impl Iterator<Item = RunId> {
        let after = listing.after.filter(|after| after.job == job).unwrap_or(job.into());
        let least = after.element.map_or(0, |element| u64::from(element) + 1);
        // An array may have billions of elements, so those without a record are only gone through if they are wanted.
        let ids: Box<dyn Iterator<Item = RunId>> = if listing.states.contains(&entry.untouched_state()) {
            Box::new(entry.spans().flat_map(move |span| {
                let skipped = least.saturating_sub(span.first.into()).div_ceil(span.step.into());
                (skipped..span.count()).map(move |n| RunId { job, element: Some(span.first + n as u32 * span.step) })
            }))
        } else {
            let later = self.runs.range(after..).map(|(id, _)| *id).filter(move |id| *id != after);
            Box::new(later.take_while(move |id| id.job == job))
        };
        ids.filter(move |&id| listing.states.contains(&self.state_of(id, entry)))
    }

    pub fn row(&self, id: RunId, entry: &Entry) -> Row {
        let job = &entry.job;
        let unstarted = Run::default();
        let run = self.run(id).unwrap_or(&unstarted);
        let mut row = Row {
            id,
            state: self.state_of(id, entry),
            name: self.name(entry).map(Into::into),
            command: self.command(id, entry),
            priority: job.priority,
            time_limit: job.time_limit,
            is_held: entry.flags.is_held,
            can_retry: self.can_retry(entry),
            submitted: entry.submitted,
            started: run.started,
            ending: self.ending(id).cloned(),
            attempts: run.attempts,
            requeued: run.requeued,
            parts: run.parts.to_vec(),
            elements: None,
        };
        if entry.is_array() && id.element.is_none() {
            self.sum_up(&mut row, entry);
        }
        row
    }

    fn sum_up(&self, row: &mut Row, entry: &Entry) {
        let dropped = entry.flags.dropped.as_deref().filter(|_| entry.untouched > 0);
        let (counts, mut telling, mut last) = (entry.counts(), dropped, dropped.map_or(0, |ending| ending.at));
        row.state = counts.state();
        for (_, run) in self.runs_of(row.id) {
            row.started = row.started.into_iter().chain(run.started).min();
            (row.attempts, row.requeued) = (row.attempts.max(run.attempts), row.requeued.or(run.requeued));
            match &run.stage {
                Stage::Waiting => {}
                Stage::Holding(_) => row.parts.extend_from_slice(&run.parts),
                Stage::Ended(ending) => {
                    last = last.max(ending.at);
                    telling = telling.filter(|it| State::after(it) == row.state).or(Some(ending));
                }
            }
        }
        row.ending = telling.filter(|_| counts.unfinished() == 0).map(|ending| Ending { at: last, ..ending.clone() });
        row.elements = Some(counts);
    }
}
