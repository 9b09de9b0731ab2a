//! The figures of a simulation, for people.

use super::outcome::{Simulated, Statistics};
use muster_model::counted;
use std::io::{self, Write};

/// How many jobs that never end are named, with their reasons.
const SHOWN_STRANDED: usize = 5;

impl Statistics {
    pub fn jobs(&self) -> u64 {
        self.ended.values().sum::<u64>() + self.rejected + self.unfinished
    }

    pub fn utilisation(&self) -> f64 {
        if self.all_cpus > 0.0 { self.busy_cpus / self.all_cpus } else { 0.0 }
    }

    pub fn mean_waiting(&self) -> f64 {
        if self.makespan.is_zero() { 0.0 } else { self.waiting_jobs / self.makespan.as_secs_f64() }
    }

    pub fn mean_wait(&self) -> f64 {
        self.waits.iter().fold(0.0, |sum, wait| sum + wait) / self.waits.len().max(1) as f64
    }

    /// The wait that this percentage of jobs stayed within.
    pub fn wait_of(&self, percent: usize) -> f64 {
        self.waits.get((self.waits.len() * percent).div_ceil(100).saturating_sub(1)).copied().unwrap_or(0.0)
    }
}

/// As in `45 s`, `12:05` or `2-03:00:00`.
pub fn clock(seconds: f64) -> String {
    let whole = seconds.round() as u64;
    let (days, hours, minutes, rest) = (whole / 86_400, whole / 3600 % 24, whole / 60 % 60, whole % 60);
    match whole {
        0..60 => format!("{} s", (seconds * 100.0).round() / 100.0),
        60..86_400 => format!("{hours}:{minutes:02}:{rest:02}"),
        _ => format!("{days}-{hours:02}:{minutes:02}:{rest:02}"),
    }
}

pub fn write(out: &mut dyn Write, simulated: &Simulated) -> io::Result<()> {
    let Simulated { cluster, statistics, .. } = simulated;
    let cpus: u64 = cluster.node_ids().map(|node| u64::from(cluster.kind_of(node).usable_cpus())).sum();
    let (nodes, policy) = (counted(cluster.nodes.len() as u64, "node"), &cluster.policy);
    writeln!(out, "cluster      {nodes}, {}; {} with {}", counted(cpus, "CPU"), policy.selector, policy.parameters)?;
    let ended = statistics.ended.iter().map(|(outcome, &count)| (count, outcome.to_string()));
    let kinds = ended.chain([(statistics.rejected, "rejected".into()), (statistics.unfinished, "unfinished".into())]);
    let kinds: Vec<_> = kinds.filter(|(count, _)| *count > 0).map(|(count, kind)| format!("{count} {kind}")).collect();
    writeln!(out, "jobs         {}", if kinds.is_empty() { "none".into() } else { kinds.join(", ") })?;
    writeln!(out, "makespan     {}", clock(statistics.makespan.as_secs_f64()))?;
    writeln!(out, "utilisation  {:.1}%", statistics.utilisation() * 100.0)?;
    let [mean, median, most, longest] =
        [statistics.mean_wait(), statistics.wait_of(50), statistics.wait_of(95), statistics.wait_of(100)].map(clock);
    writeln!(out, "wait         mean {mean}, median {median}, 95% within {most}, longest {longest}")?;
    writeln!(out, "queue        {:.1} jobs on average", statistics.mean_waiting())?;
    let stranded = simulated.jobs.iter().zip(1..).filter_map(|(fate, id)| Some((id, fate.stranded.as_ref()?)));
    stranded.take(SHOWN_STRANDED).try_for_each(|(id, why)| writeln!(out, "job {id} never ends: {why}"))?;
    for (at, nodes) in &simulated.totals {
        writeln!(out, "\nin use at {}", clock(at.as_secs_f64()))?;
        for (node, totals) in cluster.nodes.iter().zip(nodes) {
            let ((cpus, all_cpus), (memory, all_memory)) = (totals.cpus, totals.memory);
            write!(out, "  {}: {cpus}/{all_cpus} CPUs, {memory}/{all_memory} MB", muster_model::printable(&node.name))?;
            totals
                .devices
                .iter()
                .try_for_each(|(name, (held, all))| write!(out, ", {held}/{all} {}", muster_model::printable(name)))?;
            writeln!(out, "{}", if totals.is_drained { ", drained" } else { "" })?;
        }
    }
    Ok(())
}
