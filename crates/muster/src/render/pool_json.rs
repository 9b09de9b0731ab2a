//! The pool's answers for programs. Moments are seconds since 1970, and memory is in MB.

use super::pool::cpu_count;
use muster_model::resources::RunId;
use muster_pool::job_table::{Counts, Row, State};
use muster_pool::journal::format::{Micros, Part, Reservation};
use serde::Serialize;
use serde_json::{Value, json};

pub fn seconds(micros: Micros) -> f64 {
    micros as f64 / 1e6
}

pub fn counts(counts: Counts) -> Value {
    State::ALL.into_iter().map(|state| (state.name(), counts[state])).collect()
}

pub fn id(id: RunId) -> Value {
    json!({"id": id.job, "element": id.element})
}

/// What a job has of a node.
#[derive(Serialize)]
pub struct Share<'a> {
    name: &'a str,
    cpus: &'a str,
    cpu_count: u32,
    bound_to: Option<&'a str>,
    mem: u64,
    gres: Vec<Value>,
}

pub fn share(part: &Part) -> Share<'_> {
    let gres = part.devices.iter().map(|it| json!({"name": it.name, "index": it.index, "units": it.units})).collect();
    Share {
        name: &part.node,
        cpus: &part.cpus,
        cpu_count: cpu_count(part),
        bound_to: part.bound_to.as_deref(),
        mem: part.megabytes,
        gres,
    }
}

pub fn shares(parts: &[Part]) -> Vec<Share<'_>> {
    parts.iter().map(share).collect()
}

/// A struct and no tree of values, since there may be a million.
#[derive(Serialize)]
pub struct Job<'a> {
    id: u32,
    state: &'static str,
    element: Option<u32>,
    name: Option<&'a str>,
    command: &'a str,
    priority: i32,
    time_limit: Option<f64>,
    held: bool,
    submitted: f64,
    started: Option<f64>,
    ended: Option<f64>,
    status: Option<u8>,
    cause: Option<&'static str>,
    message: Option<&'a str>,
    attempts: u32,
    requeued: Option<&'static str>,
    nodes: Vec<Share<'a>>,
    elements: Option<Value>,
}

pub fn job(row: &Row) -> Job<'_> {
    let ending = row.ending.as_ref();
    Job {
        id: row.id.job.0,
        state: row.state.name(),
        element: row.id.element,
        name: row.name.as_deref(),
        command: &row.command,
        priority: row.priority,
        time_limit: row.time_limit.map(seconds),
        held: row.is_held,
        submitted: seconds(row.submitted),
        started: row.started.map(seconds),
        ended: ending.map(|ending| seconds(ending.at)),
        status: ending.and_then(|ending| ending.status),
        cause: ending.map(|ending| ending.cause.words().0),
        message: ending.map(|ending| &*ending.message).filter(|message| !message.is_empty()),
        attempts: row.attempts,
        requeued: row.requeued.map(|cause| cause.words().0),
        nodes: shares(&row.parts),
        elements: row.elements.map(counts),
    }
}

pub fn reservation(name: &str, reservation: &Reservation) -> Value {
    let Reservation { start, end, parts } = reservation;
    json!({"name": name, "start": seconds(*start), "end": end.map(seconds), "nodes": shares(parts)})
}
