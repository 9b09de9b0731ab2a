//! The figures of a simulation, for people.

use muster_model::counted;
use muster_plan::simulate::Simulated;
use std::io::{self, Write};

/// How many jobs that never end are named, with their reasons.
const SHOWN_STRANDED: usize = 5;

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
