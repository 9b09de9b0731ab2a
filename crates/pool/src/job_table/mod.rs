//! The pool's state as its records leave it. It needs no scheduler, so results can be read with the pool stopped.
//!
//! - Every change is a record, so replaying the journal gives the same table.
//! - A record that refers to an unknown text, job or run is refused.
//! - An element of an array takes no room until it has a record of its own.

mod changes;
mod documents;
mod forget;
mod keys;
mod listing;
mod report;
mod rows;
mod specs;
mod state;
pub mod supply;
mod texts;

pub(crate) use rows::{reservation_row, shares};
pub use specs::Unreadable;

use crate::journal::codec::{self, Damage};
use crate::journal::format::{
    EndCause, Flags, JobRecord, Micros, Record, ReservationRecord, RunEnd, RunRecord, SetbackRecord, Stage, StepRecord,
    StoredSpec, TextId,
};
use muster_api::{ApiError, Counts, ErrorKind, JobState};
use muster_model::resources::{JobId, RunId, Span};
use state::counts_after;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;
use texts::Texts;

/// One job, with what has become of it as a whole.
#[derive(Debug, PartialEq)]
pub struct JobEntry {
    /// Shared with the job before it, if they differ only in their own texts.
    pub job: Rc<JobRecord>,
    pub submitted: Micros,
    own: TextId,
    pub flags: Flags,
    /// Of the elements that have a record.
    touched: Option<Box<Counts>>,
    /// The elements that have no record of their own.
    untouched: u64,
}

impl JobRecord {
    fn texts(&self) -> impl Iterator<Item = TextId> + use<> {
        let of_spec = match self.spec {
            StoredSpec::Whole(ref it) => {
                [Some(it.common), Some(it.environment), it.dependencies, it.commands, it.script]
            }
            StoredSpec::Refused { reason, .. } => [Some(reason), None, None, None, None],
            StoredSpec::Lost => [None; 5],
        };
        of_spec.into_iter().flatten().chain([self.folder]).chain(self.name)
    }
}

impl JobEntry {
    pub fn counts(&self) -> Counts {
        let mut counts = self.touched.as_deref().copied().unwrap_or_default();
        counts += counts_after(self.flags.dropped.as_deref(), self.untouched);
        counts
    }

    fn untouched_state(&self) -> JobState {
        self.flags.dropped.as_deref().map_or(JobState::Pending, RunEnd::state)
    }

    pub fn is_array(&self) -> bool {
        !self.job.array.is_empty()
    }

    pub fn spans(&self) -> impl Iterator<Item = Span> {
        self.job.array.iter().map(|&(first, last, step)| Span { first, last, step })
    }

    /// Its spans, less some of their elements in rising order.
    fn spans_without(&self, gaps: impl Iterator<Item = u32>) -> Vec<Span> {
        let mut gaps = gaps.peekable();
        let mut spans = Vec::new();
        for span in self.spans() {
            let mut next = Some(span.first);
            while let Some((first, gap)) = next.and_then(|first| Some((first, gaps.next_if(|&it| it <= span.last)?))) {
                spans.extend((first < gap).then(|| Span { first, last: gap - span.step, ..span }));
                next = gap.checked_add(span.step).filter(|&first| first <= span.last);
            }
            spans.extend(next.map(|first| Span { first, ..span }));
        }
        spans
    }

    fn has(&self, element: Option<u32>) -> bool {
        let Some(element) = element else { return !self.is_array() };
        let span = self.job.array.get(self.job.array.partition_point(|&(_, last, _)| last < element));
        span.is_some_and(|&(first, last, step)| Span { first, last, step }.contains(element))
    }
}

/// All jobs, reservations and drained nodes. Only [`Self::apply`] changes them, so replaying the records gives the same.
#[derive(Debug, Default, PartialEq)]
pub struct JobTable {
    texts: Texts,
    caches: specs::Caches,
    /// `None` for a job that has been forgotten.
    entries: Vec<Option<JobEntry>>,
    keys: HashMap<String, JobId>,
    element_ids: report::ElementIds,
    runs: BTreeMap<RunId, RunRecord>,
    /// Those of each run's latest attempt, by their numbers.
    steps: BTreeMap<(RunId, u32), StepRecord>,
    /// Of the few runs that have had any.
    setbacks: BTreeMap<RunId, SetbackRecord>,
    counts: Counts,
    pub reservations: BTreeMap<String, ReservationRecord>,
    pub drained: BTreeSet<String>,
    pub supply: supply::SupplyTable,
}

impl JobTable {
    /// Reads a journal, and gives the number of bytes in its torn tail too.
    pub fn read(journal: &[u8]) -> Result<(Self, usize), Damage> {
        let mut job_table = Self::default();
        codec::decode(journal, |record| job_table.apply(record)).map(|torn| (job_table, torn))
    }

    pub fn apply(&mut self, record: Record) -> Result<(), &'static str> {
        match record {
            Record::Text(text) => self.texts.push(&text),
            Record::Job { submitted, own, job } => self.add(submitted, own, job)?,
            Record::Update { id, own, job } => self.replace(JobId(id), own, job)?,
            Record::Forget { job } => self.forget(JobId(job))?,
            Record::Forgotten { jobs, elements } => self.skip_forgotten(jobs, elements)?,
            Record::Flags { job, flags } => self.change(JobId(job), |entry| entry.flags = flags)?,
            Record::Run { job, element, run } => self.replace_run(RunId { job: JobId(job), element }, run)?,
            Record::Step { job, element, step } => {
                let id = RunId { job: JobId(job), element };
                self.runs.get(&id).ok_or("is about an unknown run")?;
                self.steps.insert((id, step.number), step);
            }
            Record::Setbacks { job, element, setbacks } => {
                let id = RunId { job: JobId(job), element };
                self.runs.get(&id).ok_or("is about an unknown run")?;
                self.setbacks.insert(id, setbacks);
            }
            Record::Reservation { name, reservation: Some(new) } => _ = self.reservations.insert(name, new),
            Record::Reservation { name, reservation: None } => _ = self.reservations.remove(&name),
            Record::Source { id, json } => self.supply.put_source(id, &json)?,
            Record::Allocation { id, json } => self.supply.put_allocation(id, json.as_deref())?,
            Record::Drain { node, is_drained: true } => _ = self.drained.insert(node),
            Record::Drain { node, is_drained: false } => _ = self.drained.remove(&node),
        }
        Ok(())
    }

    fn check_texts(&self, own: TextId, job: &JobRecord) -> Result<(), &'static str> {
        let are_known = job.texts().chain([own]).all(|text| text.0 < self.texts.next_id().0);
        if are_known { Ok(()) } else { Err("refers to an unknown text") }
    }

    fn replace(&mut self, id: JobId, own: TextId, job: JobRecord) -> Result<(), &'static str> {
        self.check_texts(own, &job)?;
        if self.entry(id).is_ok_and(|entry| entry.job.array != job.array) {
            return Err("changes an array");
        }
        self.change(id, |entry| {
            entry.own = own;
            entry.job = Rc::new(job);
        })
    }

    fn add(&mut self, submitted: Micros, own: TextId, job: JobRecord) -> Result<(), &'static str> {
        self.check_texts(own, &job)?;
        let job = match self.entries.last() {
            Some(Some(last)) if *last.job == job => last.job.clone(),
            _ => Rc::new(job),
        };
        let mut entry = JobEntry { job, submitted, own, flags: Flags::default(), touched: None, untouched: 0 };
        if !Span::are_sound(&Vec::from_iter(entry.spans())) {
            return Err("has an impossible array");
        }
        entry.untouched = entry.spans().map(Span::count).sum::<u64>().max(1);
        if entry.is_array() {
            self.element_ids.add(self.next_id(), entry.untouched);
        }
        self.counts += entry.counts();
        if let Some(key) = self.stored_key(&entry) {
            self.keys.insert(key.name, self.next_id());
        }
        self.entries.push(Some(entry));
        Ok(())
    }

    fn replace_run(&mut self, id: RunId, run: RunRecord) -> Result<(), &'static str> {
        self.entry(id.job).ok().filter(|entry| entry.has(id.element)).ok_or("is about an unknown job")?;
        if run.stage == Stage::Waiting {
            self.steps.extract_if((id, 0)..=(id, u32::MAX), |_, _| true).for_each(drop);
        }
        self.outdate_setbacks(id, &run.stage);
        let counted = run.stage.counts();
        let before = self.runs.insert(id, run);
        self.change(id.job, |entry| {
            let touched = entry.touched.get_or_insert_default();
            **touched += counted;
            match before {
                Some(before) => **touched -= before.stage.counts(),
                None => entry.untouched -= 1,
            }
        })
    }

    /// A run that is retried by hand begins afresh, but not beside what is left of its last attempt.
    fn outdate_setbacks(&mut self, id: RunId, stage: &Stage) {
        let Some(setbacks) = self.setbacks.get_mut(&id) else { return };
        match stage {
            Stage::Waiting => {}
            Stage::Holding(_) => setbacks.remnant = None,
            Stage::Ended(_) if setbacks.remnant.is_none() => _ = self.setbacks.remove(&id),
            Stage::Ended(_) => *setbacks = SetbackRecord { remnant: setbacks.remnant.take(), ..Default::default() },
        }
    }

    fn change(&mut self, id: JobId, change: impl FnOnce(&mut JobEntry)) -> Result<(), &'static str> {
        let entry = self.entries.get_mut(id.index().wrapping_sub(1)).and_then(Option::as_mut);
        let entry = entry.ok_or("is about an unknown job")?;
        self.counts -= entry.counts();
        change(entry);
        self.counts += entry.counts();
        Ok(())
    }

    /// Adds a failed job for each id up to `last` that has no record, so that none is given out again.
    pub fn add_lost_jobs(&mut self, last: u32, now: Micros) {
        if self.next_id().0 > last {
            return;
        }
        let empty = self.texts.next_id();
        self.texts.push(b"");
        let message = "its record was lost with the damaged part of the journal".into();
        let ending = RunEnd { at: now, cause: EndCause::Failed, status: None, message, usage: Default::default() };
        for id in self.next_id().0..=last {
            let job = JobRecord { spec: StoredSpec::Lost, folder: empty, ..JobRecord::default() };
            let flags = Flags { is_held: false, dropped: Some(Box::new(ending.clone())) };
            for record in [Record::Job { submitted: now, own: empty, job }, Record::Flags { job: id, flags }] {
                self.apply(record).expect("these records are sound");
            }
        }
    }

    /// Whether the pool could run the job again by itself.
    pub fn can_retry(&self, entry: &JobEntry) -> bool {
        entry.job.attach_token.is_none() && entry.job.spec != StoredSpec::Lost
    }

    /// Takes back the latest records, which have added texts and jobs and nothing else.
    pub fn take_back(&mut self, records: &[Record]) {
        self.caches = Default::default();
        for record in records.iter().rev() {
            match record {
                Record::Text(_) => self.texts.pop(),
                Record::Job { .. } => {
                    if let Some(entry) = self.entries.pop().flatten() {
                        self.drop_key(&entry);
                        self.counts -= entry.counts();
                        if entry.is_array() {
                            self.element_ids.pop();
                        }
                    }
                }
                _ => {}
            }
        }
    }

    /// The fewest records that give this state.
    pub fn records(&self) -> impl Iterator<Item = Record> {
        let mut next = 1;
        let stretches = self.entries.chunk_by(|one, other| one.is_none() && other.is_none());
        let jobs = stretches.flat_map(|stretch| stretch.chunks(u16::MAX.into())).flat_map(move |stretch| {
            let job = next;
            next += stretch.len() as u32;
            let Some(entry) = &stretch[0] else {
                let elements = self.element_ids.given_out_before(JobId(job));
                return [Some(Record::Forgotten { jobs: stretch.len() as u16, elements }), None];
            };
            let flags = (entry.flags != Flags::default()).then(|| Record::Flags { job, flags: entry.flags.clone() });
            [Some(Record::Job { submitted: entry.submitted, own: entry.own, job: JobRecord::clone(&entry.job) }), flags]
        });
        let runs =
            self.runs.iter().map(|(id, run)| Record::Run { job: id.job.0, element: id.element, run: run.clone() });
        let steps = self.steps.iter();
        let steps =
            steps.map(|((id, _), step)| Record::Step { job: id.job.0, element: id.element, step: step.clone() });
        let setbacks = self.setbacks.iter();
        let setbacks =
            setbacks.map(|(id, it)| Record::Setbacks { job: id.job.0, element: id.element, setbacks: it.clone() });
        let reservations = self.reservations.clone().into_iter();
        let reservations = reservations.map(|(name, it)| Record::Reservation { name, reservation: Some(it) });
        let drains = self.drained.iter().map(|node| Record::Drain { node: node.clone(), is_drained: true });
        self.texts
            .iter()
            .map(|text| Record::Text(text.into()))
            .chain(jobs.flatten())
            .chain(runs)
            .chain(steps)
            .chain(setbacks)
            .chain(reservations)
            .chain(drains)
            .chain(self.supply.records())
    }

    /// About as many as [`Self::records`] gives.
    pub fn size(&self) -> u64 {
        u64::from(self.texts.next_id().0)
            + (self.entries.len() + self.runs.len() + self.steps.len() + self.setbacks.len()) as u64
    }

    pub fn next_id(&self) -> JobId {
        JobId(self.entries.len() as u32 + 1)
    }

    pub fn counts(&self) -> Counts {
        self.counts
    }

    /// All jobs but the forgotten ones.
    pub fn entries(&self) -> impl DoubleEndedIterator<Item = (JobId, &JobEntry)> {
        self.entries.iter().enumerate().filter_map(|(at, entry)| Some((JobId(at as u32 + 1), entry.as_ref()?)))
    }

    pub fn entry(&self, id: JobId) -> Result<&JobEntry, ApiError> {
        match self.entries.get(id.index().wrapping_sub(1)) {
            Some(Some(entry)) => Ok(entry),
            Some(None) => Err(ApiError::new(ErrorKind::NoSuchJob, format!("job {id} has been forgotten"))),
            None => Err(ApiError::no_such_job(id.into())),
        }
    }

    /// The entry of a whole job, or of the array that has this element.
    pub fn entry_of(&self, target: RunId) -> Result<&JobEntry, ApiError> {
        match self.entry(target.job) {
            Ok(entry) if target.element.is_none() || entry.has(target.element) => Ok(entry),
            Err(error) if self.is_forgotten(target.job) => Err(error),
            _ => Err(ApiError::no_such_job(target)),
        }
    }

    pub fn run(&self, id: RunId) -> Option<&RunRecord> {
        self.runs.get(&id)
    }

    /// The runs that have a record: all of a whole job's, or the one element's.
    pub fn runs_of(&self, target: RunId) -> impl Iterator<Item = (RunId, &RunRecord)> {
        let last = RunId { element: target.element.or(Some(u32::MAX)), ..target };
        self.runs.range(target..=last).map(|(id, run)| (*id, run))
    }

    /// The steps of the run's latest attempt, in the order of their numbers.
    pub fn steps(&self, id: RunId) -> impl Iterator<Item = &StepRecord> {
        self.steps.range((id, 0)..=(id, u32::MAX)).map(|(_, step)| step)
    }

    pub fn step(&self, id: RunId, number: u32) -> Option<&StepRecord> {
        self.steps.get(&(id, number))
    }

    pub fn setbacks(&self, id: RunId) -> Option<&SetbackRecord> {
        self.setbacks.get(&id)
    }

    /// Those of a whole job's runs, or of the one element.
    pub fn setbacks_of(&self, target: RunId) -> impl Iterator<Item = (RunId, &SetbackRecord)> {
        let last = RunId { element: target.element.or(Some(u32::MAX)), ..target };
        self.setbacks.range(target..=last).map(|(id, setbacks)| (*id, setbacks))
    }

    pub fn runs_with_setbacks(&self) -> impl Iterator<Item = RunId> {
        self.setbacks.keys().copied()
    }

    pub fn holders(&self) -> impl Iterator<Item = (RunId, &RunRecord)> {
        self.runs.iter().filter(|(_, run)| matches!(run.stage, Stage::Holding(_))).map(|(id, run)| (*id, run))
    }

    /// How the run has ended, if it has.
    pub fn ending(&self, id: RunId) -> Option<&RunEnd> {
        match self.runs.get(&id).map(|run| &run.stage) {
            Some(Stage::Ended(ending)) => Some(ending),
            Some(_) => None,
            None => self.entry(id.job).ok()?.flags.dropped.as_deref(),
        }
    }

    /// The elements of an array that have not ended.
    pub fn unfinished_spans(&self, id: JobId, entry: &JobEntry) -> Vec<Span> {
        let elements = |have_ended| {
            let runs = self.runs_of(id.into());
            runs.filter(move |(_, run)| matches!(run.stage, Stage::Ended(_)) == have_ended)
                .flat_map(|(id, _)| id.element)
        };
        if entry.flags.dropped.is_some() {
            return elements(false).map(|element| Span { first: element, last: element, step: 1 }).collect();
        }
        entry.spans_without(elements(true))
    }
}
