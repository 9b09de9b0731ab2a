//! The job table's answer to Slurm's commands, and the numbers that they give to the elements of arrays.

use super::specs::SpecSummary;
use super::{JobEntry, JobTable, rows};
use crate::journal::format::{Micros, RunEnd, RunRecord, ShareRecord, Stage, StoredSpec, TextId};
use muster_api::{
    EndReport, JobDetails, JobReport, JobState, JobTerms, LONGEST_PAGE, NodeAmount, Report, ReportPage, RunReport,
    Seconds, SlurmId,
};
use muster_model::resources::{Demand, GPU, JobId, RunId, WaitReason};
use muster_model::{CpuSet, FIRST_ELEMENT_ID};
use std::collections::HashMap;

/// The number of each array's first element. They follow from the order of the jobs, so no record holds them.
#[derive(Debug, Default, PartialEq)]
pub(super) struct ElementIds {
    firsts: Vec<(JobId, u64)>,
    given_out: u64,
}

impl ElementIds {
    pub fn add(&mut self, job: JobId, elements: u64) {
        self.firsts.push((job, FIRST_ELEMENT_ID + self.given_out));
        self.given_out = self.given_out.saturating_add(elements);
    }

    /// Undoes the latest `add`.
    pub fn pop(&mut self) {
        if let Some((_, first)) = self.firsts.pop() {
            self.given_out = first - FIRST_ELEMENT_ID;
        }
    }

    pub fn forget(&mut self, job: JobId) {
        if let Ok(at) = self.firsts.binary_search_by_key(&job, |&(job, _)| job) {
            self.firsts.remove(at);
        }
    }

    /// How many numbers had been given out when the first array from this job on came, or else by now.
    pub fn given_out_before(&self, job: JobId) -> u64 {
        let next = self.firsts.get(self.firsts.partition_point(|&(array, _)| array < job));
        next.map_or(self.given_out, |&(_, first)| first - FIRST_ELEMENT_ID)
    }

    pub fn skip_to(&mut self, given_out: u64) -> Result<(), &'static str> {
        if !(self.given_out..u64::MAX / 2).contains(&given_out) {
            return Err("has an impossible number of elements");
        }
        self.given_out = given_out;
        Ok(())
    }

    pub fn first_of(&self, job: JobId) -> u64 {
        self.firsts.binary_search_by_key(&job, |&(job, _)| job).map_or(0, |at| self.firsts[at].1)
    }
}

fn seconds(micros: Micros) -> Seconds {
    micros / 1_000_000
}

fn amounts(parts: &[ShareRecord]) -> Vec<NodeAmount> {
    let mut nodes = Vec::<NodeAmount>::new();
    for part in parts {
        let known = nodes.iter().rposition(|node| part.component > 0 && *node.name == *part.node);
        let at = known.unwrap_or(nodes.len());
        if known.is_none() {
            nodes.push(NodeAmount { name: part.node.to_string(), cpus: 0, mem: 0, gpus: 0 });
        }
        nodes[at].cpus += part.cpus.parse::<CpuSet>().map_or(0, |cpus| cpus.len());
        nodes[at].mem += part.megabytes;
        nodes[at].gpus += part.devices.iter().filter(|device| &*device.name == GPU).count() as u32;
    }
    nodes
}

fn run_report(run: &RunRecord, now: Micros) -> Option<RunReport> {
    let started = run.started?;
    let (elapsed, is_stopping) = match &run.stage {
        Stage::Waiting => return None,
        Stage::Holding(it) => {
            (it.ran + if it.pause.is_some() { 0 } else { now.saturating_sub(it.since) }, it.stop.is_some())
        }
        Stage::Ended(ending) => (ending.at.saturating_sub(started), false),
    };
    Some(RunReport { started: seconds(started), elapsed: seconds(elapsed), is_stopping, nodes: amounts(&run.parts) })
}

fn end_report(ending: &RunEnd) -> EndReport {
    EndReport {
        at: seconds(ending.at),
        cause: ending.cause.words().0,
        status: ending.status,
        signal: ending.usage.signal,
        cpu_micros: ending.usage.cpu,
        peak_bytes: ending.usage.peak_bytes,
    }
}

/// Jobs with equal keys have equal terms.
#[derive(PartialEq, Eq, Hash)]
struct TermsKey {
    common: Option<TextId>,
    array: Option<JobId>,
    may_requeue: bool,
}

impl JobTable {
    /// The run's own number.
    pub fn slurm_id(&self, id: RunId, entry: &JobEntry) -> u64 {
        muster_model::slurm_id(id, self.element_ids.first_of(id.job), entry.spans())
    }

    /// The job or the element that has this id.
    pub fn find(&self, SlurmId { number, element }: SlurmId) -> Option<RunId> {
        if number < FIRST_ELEMENT_ID {
            let id = RunId { job: JobId(number as u32), element };
            return self.entry_of(id).is_ok().then_some(id);
        }
        let firsts = &self.element_ids.firsts;
        let &(job, first) = firsts[..firsts.partition_point(|&(_, first)| first <= number)].last()?;
        let mut place = number - first;
        for span in self.entry(job).ok().filter(|_| element.is_none())?.spans() {
            if place < span.count() {
                return Some(RunId { job, element: Some(span.first + place as u32 * span.step) });
            }
            place -= span.count();
        }
        None
    }

    /// Only a running pool can add why the jobs wait.
    pub fn report(&self, request: &Report, now: Micros) -> ReportPage {
        let mut page = ReportPage::default();
        let mut named = Vec::new();
        for &id in request.ids.iter().flatten() {
            match self.find(id) {
                Some(found) => named.push(found),
                None => page.unknown.push(id),
            }
        }
        named.sort_unstable();
        named.dedup_by(|later, earlier| later == earlier || *earlier == later.job.into());
        let start = request.after.map_or(1, |after| after.0.saturating_add(1));
        let all = (start..self.next_id().0).map(|id| RunId::from(JobId(id)));
        let targets = named.into_iter().filter(|id| id.job.0 >= start).chain(all.filter(|_| request.ids.is_none()));
        let mut terms = HashMap::new();
        for target in targets.take_while(|id| request.ids.is_some() || id.job < self.next_id()) {
            let last = page.jobs.last().map(|row| row.id).filter(|&last| last != target.job);
            if last.is_some() && page.jobs.len() >= LONGEST_PAGE as usize {
                page.next = last;
                break;
            }
            if let Ok(entry) = self.entry(target.job) {
                self.add_rows(&mut page, &mut terms, target, entry, request, now);
            }
        }
        page
    }

    fn add_rows(
        &self,
        page: &mut ReportPage,
        known_terms: &mut HashMap<TermsKey, usize>,
        target: RunId,
        entry: &JobEntry,
        request: &Report,
        now: Micros,
    ) {
        let is_wanted = |id: RunId| {
            (request.states.is_empty() || request.states.contains(&self.state_of(id, entry)))
                && request.since.is_none_or(|since| self.ending(id).is_none_or(|ending| seconds(ending.at) >= since))
        };
        if request.until.is_some_and(|until| seconds(entry.submitted) > until)
            || (!request.states.is_empty() && entry.counts().sum(&request.states) == 0)
        {
            return;
        }
        let is_whole_array = entry.is_array() && target.element.is_none();
        let own = (!is_whole_array || entry.untouched > 0).then_some(target);
        let elements = is_whole_array.then(|| self.runs_of(target).map(|(id, _)| id)).into_iter().flatten();
        let mut ids = elements.chain(own).filter(|&id| is_wanted(id)).peekable();
        let Some(name) = ids.peek().map(|_| self.shown_name(target, entry)) else { return };
        if request.names.as_ref().is_some_and(|names| !names.contains(&name)) {
            return;
        }
        let common = if let StoredSpec::Whole(texts) = &entry.job.spec { Some(texts.common) } else { None };
        let key =
            TermsKey { common, array: entry.is_array().then_some(target.job), may_requeue: entry.job.may_requeue };
        let terms = *known_terms.entry(key).or_insert_with(|| {
            page.terms.push(self.terms(target.job, entry));
            page.terms.len() - 1
        });
        for id in ids {
            let run = self.run(id);
            let state = self.state_of(id, entry);
            let recorded = || self.runs_of(id).filter_map(|(id, _)| id.element);
            page.jobs.push(JobReport {
                id: id.job,
                element: id.element,
                folded: if is_whole_array && id == target { entry.spans_without(recorded()) } else { Vec::new() },
                terms,
                name: name.clone(),
                state,
                waits_for: (state == JobState::Pending && entry.flags.is_held).then_some(WaitReason::Held),
                priority: entry.job.priority,
                time_limit: entry.job.time_limit.map(seconds),
                submitted: seconds(entry.submitted),
                restarts: run.map_or(0, |run| run.attempts.saturating_sub(run.started.is_some().into())),
                run: run.and_then(|run| run_report(run, now)).map(Box::new),
                end: self.ending(id).map(end_report).map(Box::new),
                details: request.with_details.then(|| Box::new(self.details(id, entry))),
            });
        }
    }

    /// A job without a name goes by its program's.
    fn shown_name(&self, id: RunId, entry: &JobEntry) -> String {
        self.name(entry).map(Into::into).unwrap_or_else(|| {
            let command = self.summary(id.job.into(), entry).command;
            command.split(' ').next().and_then(|program| program.rsplit('/').next()).unwrap_or_default().into()
        })
    }

    fn terms(&self, id: JobId, entry: &JobEntry) -> JobTerms {
        let Ok(spec) = self.outline(id, entry) else { return JobTerms::default() };
        let queueing = spec.request.resources.queueing;
        JobTerms {
            demands: spec.request.apps.iter().map(Demand::of).collect(),
            array: queueing.array,
            delay: queueing.delay.map(|delay| delay.as_secs()),
            reservation: queueing.reservation,
            labels: spec.labels,
            batch: spec.batch,
            is_script: spec.is_script,
            is_attached: spec.is_attached,
            may_requeue: entry.job.may_requeue,
        }
    }

    fn details(&self, id: RunId, entry: &JobEntry) -> JobDetails {
        let SpecSummary { command, output, error, .. } = self.summary(id, entry);
        JobDetails {
            command,
            folder: self.folder(entry).to_string_lossy().into(),
            output,
            error,
            dependencies: Default::default(),
            steps: self.steps(id).map(rows::step_row).collect(),
        }
    }
}
