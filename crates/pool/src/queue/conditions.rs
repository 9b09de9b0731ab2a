//! Judges the dependencies that the scheduler cannot: those on single elements, on names and on times.
//!
//! A waiting job is filed under each job whose change could settle something of it, and is looked at again only then.

use super::Queue;
use crate::journal::format::{EndCause, Record, RunEnd};
use muster_api::SlurmId;
use muster_model::FIRST_ELEMENT_ID;
use muster_model::resources::{After, Condition, JobId, Queueing, RunId, Span, Time};
use std::collections::{BTreeSet, HashMap};

/// The most elements of an array that waits element by element.
const MOST_CORRESPONDING: u64 = 4_000_000;

/// Who waits for what.
#[derive(Debug, Default)]
pub(super) struct Watchers {
    by_awaited: HashMap<JobId, BTreeSet<JobId>>,
    /// The awaited runs and whole jobs that have changed.
    changed: Vec<RunId>,
}

impl Watchers {
    pub fn note(&mut self, record: &Record) {
        let id = match *record {
            Record::Run { job, element, .. } => RunId { job: JobId(job), element },
            Record::Flags { job, .. } => JobId(job).into(),
            _ => return,
        };
        if self.by_awaited.contains_key(&id.job) {
            self.changed.push(id);
        }
    }
}

/// How a condition stands.
enum Standing {
    Met,
    MetAt(Time),
    Unmet { is_failure: bool },
    Awaits(JobId),
}

impl Queue {
    /// Gives the elements that a new job names by their own numbers their arrays, and refuses what names nothing.
    pub(super) fn resolve_dependencies(&self, queueing: &mut Queueing) -> Result<(), String> {
        let dependencies = &mut queueing.dependencies;
        let numbered = dependencies.on.extract_if(.., |(_, job)| u64::from(job.0) >= FIRST_ELEMENT_ID);
        for (after, job) in numbered.collect::<Vec<_>>() {
            let element = self.job_table.find(SlurmId { number: job.0.into(), element: None });
            dependencies.conditions.push(Condition::Element(after, element.ok_or(format!("there is no job {job}"))?));
        }
        let elements: Option<u64> =
            queueing.array.as_ref().map(|array| array.spans.iter().copied().map(Span::count).sum());
        match elements {
            None => dependencies.on.extend(dependencies.corresponding.drain(..).map(|job| (After::Success, job))),
            Some(count) if count > MOST_CORRESPONDING && !dependencies.corresponding.is_empty() => {
                return Err(format!("an array with aftercorr may have {MOST_CORRESPONDING} elements at most"));
            }
            Some(_) if dependencies.any && !dependencies.corresponding.is_empty() => {
                return Err("aftercorr cannot be joined with '?'".into());
            }
            Some(_) => {}
        }
        dependencies.awaited().try_for_each(|run| self.job_table.entry_of(run).map(drop).map_err(|error| error.message))
    }

    pub(super) fn has_conditions_to_examine(&self) -> bool {
        self.scheduler.has_unexamined() || !self.watchers.changed.is_empty()
    }

    pub(super) fn examine_conditions(&mut self) {
        for id in self.scheduler.take_unexamined() {
            self.examine(id, None);
        }
        while let Some(changed) = self.watchers.changed.pop() {
            let is_over = self.job_table.entry(changed.job).is_ok_and(|entry| entry.counts().unfinished() == 0);
            for id in self.watchers.by_awaited.remove(&changed.job).unwrap_or_default() {
                self.examine(id, changed.element.filter(|_| !is_over));
            }
        }
    }

    /// `element` is the only one that can have been settled, if it is known.
    fn examine(&mut self, id: JobId, element: Option<u32>) {
        let open = self.scheduler.open_dependencies(id);
        for condition in open.conditions {
            match self.standing(id, condition) {
                Standing::Met => self.scheduler.settle_condition(id, condition, true, false),
                Standing::MetAt(time) => {
                    self.scheduler.postpone(id, time, self.now);
                    self.scheduler.settle_condition(id, condition, true, false);
                }
                Standing::Unmet { is_failure } => self.scheduler.settle_condition(id, condition, false, is_failure),
                Standing::Awaits(awaited) => self.watch(id, awaited),
            }
        }
        if open.corresponding.is_empty() {
            return;
        }
        for &awaited in &open.corresponding {
            self.watch(id, awaited);
        }
        for element in element.map_or_else(|| self.scheduler.kept_elements(id), |element| vec![element]) {
            let verdicts = open.corresponding.iter().map(|&awaited| self.has_succeeded(awaited, element));
            let verdicts: Vec<_> = verdicts.collect();
            let has_failed = verdicts.contains(&Some(false));
            if has_failed || !verdicts.contains(&None) {
                let run = RunId { job: id, element: Some(element) };
                for decision in self.scheduler.settle_element(run, !has_failed, self.now) {
                    self.carry_out(decision);
                }
            }
        }
    }

    fn watch(&mut self, id: JobId, awaited: JobId) {
        self.watchers.by_awaited.entry(awaited).or_default().insert(id);
    }

    /// Of the array's element, or of the whole job if it has no such one. `None` while that is open.
    fn has_succeeded(&self, job: JobId, element: u32) -> Option<bool> {
        let counts = self.job_table.counts_of(RunId { job, element: Some(element) });
        let counts = counts.or_else(|_| self.job_table.counts_of(job.into())).ok()?;
        (counts.unfinished() == 0).then(|| counts.is_success())
    }

    fn standing(&self, id: JobId, condition: Condition) -> Standing {
        match condition {
            Condition::Singleton => self.earlier_namesake(id).map_or(Standing::Met, Standing::Awaits),
            Condition::Element(After::Start, run) => {
                self.start_of(run).map_or(Standing::Awaits(run.job), |_| Standing::Met)
            }
            Condition::Element(after, run) => match self.job_table.ending(run) {
                Some(ending) => after_ending(after, ending),
                None => Standing::Awaits(run.job),
            },
            Condition::SinceStart { run, minutes } => match self.start_of(run) {
                Some(start) => Standing::MetAt(start + Time::from_secs(60 * u64::from(minutes))),
                None => Standing::Awaits(run.job),
            },
        }
    }

    /// When the run, or the last of an array's elements, has started or was dropped.
    fn start_of(&self, target: RunId) -> Option<Time> {
        let counts = self.job_table.counts_of(target).ok()?;
        let starts = self.job_table.runs_of(target).filter_map(|(_, run)| run.started);
        let latest = starts.max().or(self.job_table.ending(target).map(|ending| ending.at));
        (counts[muster_api::JobState::Pending] == 0).then(|| latest.map_or(self.now, Time::from_micros))
    }

    /// The latest earlier job of the same name that has not ended.
    fn earlier_namesake(&self, id: JobId) -> Option<JobId> {
        let name = self.job_table.name(self.job_table.entry(id).ok()?);
        (1..id.0).rev().map(JobId).find(|&earlier| {
            let entry = self.job_table.entry(earlier);
            entry.is_ok_and(|entry| entry.counts().unfinished() > 0 && self.job_table.name(entry) == name)
        })
    }
}

fn after_ending(after: After, ending: &RunEnd) -> Standing {
    let has_succeeded = ending.cause == EndCause::Completed;
    match after {
        After::Start | After::End => Standing::Met,
        _ if ending.is_unneeded() => Standing::Unmet { is_failure: false },
        After::Success if has_succeeded => Standing::Met,
        After::Failure if !has_succeeded => Standing::Met,
        _ => Standing::Unmet { is_failure: after == After::Success },
    }
}
