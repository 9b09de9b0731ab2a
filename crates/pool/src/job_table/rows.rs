//! From the journal's types to the API's. Nothing else knows both, so either can change alone.

use super::specs::SpecSummary;
use super::{JobEntry, JobTable};
use crate::journal::format::{Micros, ReservationRecord, RunEnd, RunRecord, RunUsage, ShareRecord, Stage, StepRecord};
use muster_api::{DeviceShare, JobRow, NodeShare, ReservationRow, StepRow};
use muster_model::CpuSet;
use muster_model::resources::RunId;

pub fn shares(parts: &[ShareRecord]) -> Vec<NodeShare> {
    let share = |part: &ShareRecord| NodeShare {
        name: part.node.to_string(),
        cpus: part.cpus.to_string(),
        cpu_count: part.cpus.parse::<CpuSet>().map_or(0, |cpus| cpus.len()),
        bound_to: part.bound_to.as_deref().map(Into::into),
        mem: part.megabytes,
        gres: Vec::from_iter(part.devices.iter().map(|device| DeviceShare {
            index: device.index,
            name: device.name.to_string(),
            units: device.units,
        })),
    };
    parts.iter().map(share).collect()
}

pub fn reservation_row(name: &str, reservation: &ReservationRecord) -> ReservationRow {
    let ReservationRecord { start, end, parts } = reservation;
    ReservationRow { name: name.into(), start: *start, end: *end, nodes: shares(parts) }
}

/// The journal has all zeros where nothing is known.
fn if_known(usage: RunUsage) -> Option<RunUsage> {
    (usage.cpu > 0 || usage.peak_bytes > 0).then_some(usage)
}

pub(super) fn step_row(step: &StepRecord) -> StepRow {
    let usage = step.end.and_then(|end| if_known(end.usage));
    StepRow {
        step: step.number,
        name: step.name.to_string(),
        hosts: step.nodes.to_string(),
        tasks: step.tasks,
        started: step.started,
        ended: step.end.map(|end| end.at),
        status: step.end.and_then(|end| end.status),
        signal: step.end.and_then(|end| end.usage.signal),
        cpu: usage.map(|usage| usage.cpu),
        peak_bytes: usage.map(|usage| usage.peak_bytes),
    }
}

fn show_ending(row: &mut JobRow, ending: &RunEnd, at: Micros) {
    row.ended = Some(at);
    row.status = ending.status;
    row.signal = ending.usage.signal;
    row.cause = Some(ending.cause.words().0);
    row.message = (!ending.message.is_empty()).then(|| ending.message.to_string());
}

fn add_usage(row: &mut JobRow, ending: &RunEnd) {
    if let Some(usage) = if_known(ending.usage) {
        row.cpu = Some(row.cpu.unwrap_or(0).saturating_add(usage.cpu));
        row.peak_bytes = row.peak_bytes.max(Some(usage.peak_bytes));
    }
}

impl JobTable {
    pub fn row(&self, id: RunId, entry: &JobEntry) -> JobRow {
        let unstarted = RunRecord::default();
        let run = self.run(id).unwrap_or(&unstarted);
        let SpecSummary { key, command, output, error } = self.summary(id, entry);
        let mut row = JobRow {
            id: id.job,
            state: self.state_of(id, entry),
            element: id.element,
            name: self.name(entry).map(Into::into),
            key,
            command,
            priority: entry.job.priority,
            time_limit: entry.job.time_limit,
            held: entry.flags.is_held,
            submitted: entry.submitted,
            started: run.started,
            ended: None,
            status: None,
            cause: None,
            message: None,
            attempts: run.attempts,
            requeued: run.requeued.map(|cause| cause.words().0),
            nodes: shares(&run.parts),
            elements: None,
            retryable: self.can_retry(entry),
            folder: self.folder(entry).to_string_lossy().into(),
            output,
            error,
            signal: None,
            cpu: None,
            peak_bytes: None,
            steps: self.steps(id).map(step_row).collect(),
        };
        if entry.is_array() && id.element.is_none() {
            self.sum_up(&mut row, entry);
        } else if let Some(ending) = self.ending(id) {
            show_ending(&mut row, ending, ending.at);
            add_usage(&mut row, ending);
        }
        row
    }

    /// Makes the row speak for all elements of its array.
    fn sum_up(&self, row: &mut JobRow, entry: &JobEntry) {
        let counts = entry.counts();
        let mut telling = entry.flags.dropped.as_deref().filter(|_| entry.untouched > 0);
        let mut last_end = telling.map_or(0, |ending| ending.at);
        row.state = counts.state();
        row.elements = Some(counts);
        for (_, run) in self.runs_of(row.run_id()) {
            row.started = row.started.into_iter().chain(run.started).min();
            row.attempts = row.attempts.max(run.attempts);
            row.requeued = row.requeued.or(run.requeued.map(|cause| cause.words().0));
            match &run.stage {
                Stage::Waiting => {}
                Stage::Holding(_) => row.nodes.extend(shares(&run.parts)),
                Stage::Ended(ending) => {
                    last_end = last_end.max(ending.at);
                    telling = telling.filter(|it| it.state() == row.state).or(Some(ending));
                    add_usage(row, ending);
                }
            }
        }
        if let Some(ending) = telling.filter(|_| counts.unfinished() == 0) {
            show_ending(row, ending, last_end);
        }
    }
}
