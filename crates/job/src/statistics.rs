//! `--stats` and `--report`: what the ranks have used, and how each has ended.

use crate::Job;
use muster_message::{Ending, Exit};
use muster_model::{byte_size, counted, signal};
use serde_json::json;
use std::time::Duration;

struct Sums<'a> {
    cpu: Duration,
    peak_bytes: u64,
    busiest: &'a Ending,
    idlest: &'a Ending,
    largest: &'a Ending,
    /// The busiest rank's CPU time over the mean, less one.
    imbalance: f64,
}

fn sums(endings: &[Ending]) -> Option<Sums<'_>> {
    let cpu: Duration = endings.iter().map(|ending| ending.usage.cpu).sum();
    let busiest = endings.iter().max_by_key(|ending| ending.usage.cpu)?;
    Some(Sums {
        cpu,
        peak_bytes: endings.iter().map(|ending| ending.usage.peak_bytes).sum(),
        busiest,
        idlest: endings.iter().min_by_key(|ending| ending.usage.cpu)?,
        largest: endings.iter().max_by_key(|ending| ending.usage.peak_bytes)?,
        imbalance: if cpu.is_zero() {
            0.0
        } else {
            busiest.usage.cpu.div_duration_f64(cpu) * endings.len() as f64 - 1.0
        },
    })
}

pub fn lines(job: &Job, wall: Duration) -> Vec<String> {
    let endings = &job.verdict().endings;
    let Some(Sums { cpu, peak_bytes, busiest, idlest, largest, imbalance }) = sums(endings) else { return Vec::new() };
    let ranks = counted(endings.len() as u64, "rank");
    let share = 100.0 * cpu.div_duration_f64(wall) / endings.len() as f64;
    let cpu_of = |ending: &Ending| format!("{:.2} s in {}", ending.usage.cpu.as_secs_f64(), ending.proc);
    vec![
        format!("time       {:.2} s for {ranks}", wall.as_secs_f64()),
        format!("CPU        {:.2} s, which is {share:.0}% of that time for each rank", cpu.as_secs_f64()),
        format!(
            "memory     {} for all peaks together, and {} in {}",
            byte_size(peak_bytes),
            byte_size(largest.usage.peak_bytes),
            largest.proc
        ),
        format!(
            "imbalance  {:.0}% above the mean CPU time: from {} to {}",
            100.0 * imbalance,
            cpu_of(idlest),
            cpu_of(busiest)
        ),
    ]
}

pub fn report(job: &Job, wall: Duration) -> serde_json::Value {
    let verdict = job.verdict();
    let mut endings = verdict.endings.clone();
    endings.sort_by_key(|ending| ending.proc);
    let backtrace = |ending: &Ending| {
        let (_, stack) = verdict.crashes.iter().find(|(proc, _)| *proc == ending.proc)?;
        let frames = stack.as_ref().ok()?.iter();
        Some(Vec::from_iter(frames.map(|frame| json!({"function": frame.function, "place": frame.place}))))
    };
    let rank = |ending: &Ending| {
        let signal = if let Exit::Signal(number) = ending.exit { Some(signal::name(number)) } else { None };
        json!({
            "rank": ending.proc.rank, "world": ending.proc.world, "host": job.host_of(ending.proc), "pid": ending.pid,
            "status": ending.exit.status(), "signal": signal, "stopped": ending.was_stopped,
            "seconds": ending.usage.wall.as_secs_f64(), "cpu_seconds": ending.usage.cpu.as_secs_f64(),
            "peak_bytes": ending.usage.peak_bytes, "backtrace": backtrace(ending),
        })
    };
    let sums = sums(&endings);
    let cpu = sums.as_ref().map_or(Duration::ZERO, |sums| sums.cpu);
    let peak_bytes = sums.as_ref().map_or(0, |sums| sums.peak_bytes);
    let imbalance = sums.as_ref().map_or(0.0, |sums| sums.imbalance);
    json!({
        "status": verdict.status(), "cause": verdict.causes.first().map(ToString::to_string),
        "seconds": wall.as_secs_f64(), "cpu_seconds": cpu.as_secs_f64(), "peak_bytes": peak_bytes,
        "imbalance": imbalance, "ranks": endings.iter().map(rank).collect::<Vec<_>>(),
    })
}
