//! A pool's jobs, nodes and times as people read them.

use crate::render::table;
use muster_api::{JobCause, JobRow, JobState, Micros, NodeRow, NodeShare};
use muster_model::{counted, hostlist, printable};
use std::collections::BTreeSet;
use std::time::{Duration, SystemTime};

const LONGEST_TITLE: usize = 100;

pub fn now() -> Micros {
    muster_pool::micros(muster_pool::wall_clock())
}

/// As in `0.3s`, `4:05` or `26:04:05`.
pub fn span(micros: Micros) -> String {
    let span = Duration::from_micros(micros);
    if span.as_secs() < 60 { format!("{:.1}s", span.as_secs_f64()) } else { table::clock(span) }
}

pub fn moment(micros: Micros) -> String {
    humantime::format_rfc3339_seconds(SystemTime::UNIX_EPOCH + Duration::from_micros(micros)).to_string()
}

/// As in "in 4:05, at 2031-01-01T10:00:00Z".
pub fn future(micros: Micros) -> String {
    format!("in {}, at {}", span(micros.saturating_sub(now())), moment(micros))
}

pub fn cpu_count(shares: &[NodeShare]) -> u32 {
    shares.iter().map(|share| share.cpu_count).sum()
}

pub fn node_list(shares: &[NodeShare]) -> String {
    let mut seen = BTreeSet::new();
    hostlist::fold(shares.iter().map(|share| &*share.name).filter(|name| seen.insert(*name)))
}

/// As in "4 CPUs of n[1-2]".
pub fn share(shares: &[NodeShare]) -> String {
    format!("{} of {}", counted(cpu_count(shares), "CPU"), printable(node_list(shares)))
}

/// As in "2 nodes with 16 CPUs".
pub fn extent(nodes: &[NodeRow]) -> String {
    let (serving, others): (Vec<_>, Vec<_>) = nodes.iter().partition(|node| node.state.is_in_service());
    let cpus: u32 = serving.iter().map(|node| node.cpus).sum();
    let others = if others.is_empty() { String::new() } else { format!(", and {} out of service", others.len()) };
    format!("{} with {}{others}", counted(serving.len() as u64, "node"), counted(cpus, "CPU"))
}

/// What is worth knowing beside the state.
pub fn remark(row: &JobRow) -> String {
    let held = (row.held && row.state == JobState::Pending).then(|| "held".into());
    let outcome = match (row.elements, row.cause, row.status) {
        (Some(counts), ..) => Some(counts.to_string()),
        _ if row.is_unneeded() => Some("not needed".into()),
        (None, Some(JobCause::Failed), Some(status)) => Some(format!("status {status}")),
        (None, None | Some(JobCause::Completed | JobCause::Failed | JobCause::Cancelled), _) => None,
        (None, Some(cause), _) => Some(cause.to_string()),
    };
    let requeued = row.requeued.map(|cause| format!("requeued ({cause})"));
    [held, outcome, requeued].into_iter().flatten().collect::<Vec<_>>().join("; ")
}

/// The name or the command, cut to what a line has room for.
pub fn title(row: &JobRow) -> String {
    let whole = row.name.as_ref().unwrap_or(&row.command);
    whole.char_indices().nth(LONGEST_TITLE).map_or_else(|| whole.clone(), |(end, _)| format!("{}...", &whole[..end]))
}
