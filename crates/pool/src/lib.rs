//! The pool: many jobs inside one allocation.
//!
//! Two processes serve it. The [`controller`] takes requests, decides through its `queue`, and writes the
//! [`journal`]. The [`keeper`] holds the agents and drives the running jobs. It outlives a controller that is killed,
//! and keeps each verdict until one has journalled it.

mod agents;
pub mod controller;
pub mod errands;
pub mod folder;
pub mod grant;
pub mod job_table;
pub mod journal;
pub mod keeper;
pub mod nodes;
pub mod protocol;
mod queue;
pub mod recovery;
pub mod script;
pub mod signals;
pub mod worker;

use journal::format::Micros;
use std::sync::LazyLock;
use std::time::{Duration, Instant, SystemTime};

pub fn micros(span: Duration) -> Micros {
    span.as_micros().try_into().unwrap_or(Micros::MAX)
}

/// The time since 1970. It runs on steadily from the first call, however the machine's clock is set later.
pub fn wall_clock() -> Duration {
    static FIRST: LazyLock<(Duration, Instant)> =
        LazyLock::new(|| (SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(), Instant::now()));
    FIRST.0 + FIRST.1.elapsed()
}

/// A line for the pool's own log, which is the stderr of its processes.
fn log_line(message: impl std::fmt::Display) -> String {
    let message = muster_model::printable(message.to_string());
    format!("{} {message}\n", humantime::format_rfc3339_seconds(SystemTime::now()))
}

/// Writes a line to that log. It may block, so the keeper does not use it.
fn note(message: impl std::fmt::Display) {
    let _ = std::io::Write::write_all(&mut std::io::stderr(), log_line(message).as_bytes());
}
