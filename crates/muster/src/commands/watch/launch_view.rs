//! What `muster top` shows of a launch.

use crate::error::Error;
use crate::inspection::{FrontConnection, Query, Snapshot};
use crate::render::table;
use crate::render::top::{self, Cell, Column, Picture, Row, TopView};
use muster_message::{CpuClock, Exit, NodeView, Phase, RankView};
use muster_model::{counted, printable, signal};
use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

/// After this, the last picture stays up and the keys work again.
const TIMEOUT: Duration = Duration::from_secs(2);

const COLUMNS: [Column; 8] = [
    Column::number("RANK"),
    Column::text("HOST"),
    Column::number("PID"),
    Column::text("STATE"),
    Column::amount("CPU"),
    Column::amount("MEMORY"),
    Column::text("WIRE-UP"),
    Column::text("CPUS"),
];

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
            top::cores(&format!("{:width$}", printable(host)), &loads, &note, columns)
        };
        Picture {
            title,
            nodes: latest.nodes.iter().flat_map(node).collect(),
            columns: &COLUMNS,
            rows: rank_rows(earlier, latest),
        }
    }
}

fn rank_rows(earlier: &Snapshot, latest: &Snapshot) -> Vec<Row> {
    let cpu_before: HashMap<_, _> =
        earlier.nodes.iter().flat_map(|(_, view)| &view.ranks).map(|rank| (rank.proc, rank.cpu)).collect();
    let span = latest.elapsed.saturating_sub(earlier.elapsed).max(Duration::from_millis(1));
    let mut rows = BTreeMap::new();
    for (host, rank) in latest.nodes.iter().flat_map(|(host, view)| view.ranks.iter().map(move |rank| (host, rank))) {
        let used = rank.cpu.saturating_sub(cpu_before.get(&rank.proc).copied().unwrap_or_default());
        let cells = vec![
            Cell::text(host),
            Cell::number(rank.pid, f64::from(rank.pid)),
            Cell::text(state(rank)),
            Cell::load(used.div_duration_f64(span)),
            Cell::bytes(rank.resident_bytes),
            Cell::text(phase(rank)),
            Cell::text(&rank.cpus),
        ];
        rows.insert(rank.proc, cells);
    }
    for (proc, host, exit) in &latest.ended {
        let state = match *exit {
            Exit::Code(code) => format!("exit {code}"),
            Exit::Signal(number) => signal::name(number),
        };
        rows.insert(*proc, [host, "", &state, "", "", "", ""].map(Cell::text).into());
    }
    let rows = rows.into_iter().zip(0..).map(|((proc, mut cells), place)| {
        let rank = if proc.world.0 == 0 { proc.rank.to_string() } else { format!("{}:{}", proc.world, proc.rank) };
        cells.insert(0, Cell::number(rank, f64::from(place)));
        Row { cells, job: None }
    });
    rows.collect()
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
