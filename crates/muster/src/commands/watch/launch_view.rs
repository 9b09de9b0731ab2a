//! What `muster top` shows of a launch.

use crate::error::Error;
use crate::inspection::{FrontConnection, Query, Snapshot};
use crate::render::live::{self, Picture, TopView};
use crate::render::table;
use muster_message::{CpuClock, Exit, NodeView, Phase, RankView};
use muster_model::{byte_size, counted, printable, signal};
use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

/// After this, the last picture stays up and the keys work again.
const TIMEOUT: Duration = Duration::from_secs(2);

/// `top` of one launch.
pub struct LaunchView {
    launch: FrontConnection,
    command: String,
    is_asked: bool,
    earlier: Snapshot,
    latest: Snapshot,
}

impl LaunchView {
    pub fn new(launch: FrontConnection) -> Self {
        Self {
            command: launch.command(),
            launch,
            is_asked: false,
            earlier: Snapshot::default(),
            latest: Snapshot::default(),
        }
    }
}

impl TopView for LaunchView {
    fn refresh(&mut self) -> Result<bool, Error> {
        if !std::mem::replace(&mut self.is_asked, true) {
            self.launch.ask(Query::Ranks);
        }
        let Ok(answer) = self.launch.answer(if self.launch.is_suspended() { Duration::ZERO } else { TIMEOUT }) else {
            return Ok(false);
        };
        if let Some(snapshot) = answer {
            (self.is_asked, self.earlier) = (false, std::mem::replace(&mut self.latest, snapshot));
        }
        Ok(true)
    }

    fn picture(&self, columns: usize) -> Picture {
        let Self { earlier, latest, .. } = self;
        let state = match latest.is_stopping {
            _ if self.launch.is_suspended() => "suspended",
            true => "ending",
            false => "running",
        };
        let (ranks, hosts) = (counted(latest.size, "rank"), counted(latest.nodes.len() as u64, "host"));
        let (id, time) = (self.launch.pid, table::clock(latest.elapsed));
        let title = printable(format!("{id} {state} for {time}, {ranks} on {hosts}: {}", self.command));

        let before: HashMap<_, _> = earlier.nodes.iter().map(|(host, view)| (host, view)).collect();
        let width = latest.nodes.iter().map(|(host, _)| printable(host).chars().count()).max().unwrap_or(0);
        let node = |(host, view): &(String, NodeView)| {
            let clocks = before
                .get(host)
                .map_or(&[][..], |view| &view.cpus)
                .iter()
                .copied()
                .chain(std::iter::repeat(CpuClock::default()));
            let load = |(now, then): (&CpuClock, CpuClock)| {
                now.busy.saturating_sub(then.busy) as f64 / now.total.saturating_sub(then.total).max(1) as f64
            };
            let loads: Vec<_> = view.cpus.iter().zip(clocks).map(load).collect();
            let mean = 100.0 * loads.iter().sum::<f64>() / loads.len().max(1) as f64;
            let note = format!(
                "{mean:3.0}% of {}, {}",
                counted(loads.len() as u64, "CPU"),
                counted(view.ranks.len() as u64, "rank")
            );
            live::cores(&format!("{:width$}", printable(host)), &loads, &note, columns)
        };
        Picture { title, nodes: latest.nodes.iter().flat_map(node).collect(), table: rank_table(earlier, latest) }
    }
}

fn rank_table(earlier: &Snapshot, latest: &Snapshot) -> Vec<String> {
    let cpu_before: HashMap<_, _> =
        earlier.nodes.iter().flat_map(|(_, view)| &view.ranks).map(|rank| (rank.proc, rank.cpu)).collect();
    let span = latest.elapsed.saturating_sub(earlier.elapsed).max(Duration::from_millis(1));
    let mut rows = BTreeMap::new();
    for (host, rank) in latest.nodes.iter().flat_map(|(host, view)| view.ranks.iter().map(move |rank| (host, rank))) {
        let used = rank.cpu.saturating_sub(cpu_before.get(&rank.proc).copied().unwrap_or_default());
        let (load, memory) = (format!("{:.0}%", 100.0 * used.div_duration_f64(span)), byte_size(rank.resident_bytes));
        rows.insert(
            rank.proc,
            [
                host.clone(),
                rank.pid.to_string(),
                state(rank).into(),
                load,
                memory,
                phase(rank).into(),
                rank.cpus.to_string(),
            ],
        );
    }
    for (proc, host, exit) in &latest.ended {
        let state = match *exit {
            Exit::Code(code) => format!("exit {code}"),
            Exit::Signal(number) => signal::name(number),
        };
        rows.insert(*proc, [host, "", &state, "", "", "", ""].map(String::from));
    }
    let rows = rows.into_iter().map(|(proc, [host, pid, state, load, memory, phase, cpus])| {
        let rank = if proc.world.0 == 0 { proc.rank.to_string() } else { format!("{}:{}", proc.world, proc.rank) };
        [rank, host, pid, state, load, memory, phase, cpus]
    });
    let heading = ["RANK", "HOST", "PID", "STATE", "CPU", "MEMORY", "WIRE-UP", "CPUS"].map(String::from);
    table::lines([heading].into_iter().chain(rows), &[0, 2, 4, 5])
}

fn state(rank: &RankView) -> &'static str {
    match rank.state {
        'R' => "running",
        'D' => "in I/O",
        'T' | 't' => "stopped",
        'Z' | 'X' => "ending",
        _ => "sleeping",
    }
}

pub fn phase(rank: &RankView) -> &'static str {
    match rank.phase {
        _ if rank.is_in_fence => "in a fence",
        Phase::Unconnected => "not yet",
        Phase::Connected => "connected",
        Phase::Finalized => "finalized",
    }
}
