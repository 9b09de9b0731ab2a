//! Columns, spans and moments as people read them.

use crate::render::table;
use muster_model::{hostlist, printable};
use muster_pool::journal::format::{Micros, Part};
use std::collections::BTreeSet;
use std::io::{self, Write};
use std::time::{Duration, SystemTime};

pub fn write<const N: usize>(
    out: &mut dyn Write,
    heads: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> io::Result<()> {
    table::lines([heads.map(String::from)].into_iter().chain(rows), &[])
        .iter()
        .try_for_each(|line| writeln!(out, "{line}"))
}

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

pub fn cpu_count(part: &Part) -> u32 {
    part.cpus.parse::<muster_model::CpuSet>().map_or(0, |cpus| cpus.len())
}

pub fn node_list(parts: &[Part]) -> String {
    let mut seen = BTreeSet::new();
    hostlist::fold(parts.iter().map(|part| &*part.node).filter(|name| seen.insert(*name)))
}

/// As in "4 CPUs of n[1-2]".
pub fn share(parts: &[Part]) -> String {
    format!(
        "{} of {}",
        muster_model::counted(parts.iter().map(cpu_count).sum::<u32>(), "CPU"),
        printable(node_list(parts))
    )
}
