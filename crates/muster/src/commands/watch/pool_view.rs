//! What `muster top` and `muster stacks` show of a pool.

use super::launch_view::phase;
use crate::commands::pool::{JobWord, log_files};
use crate::error::Error;
use crate::pool::client::{self, Pool};
use crate::pool::lookup;
use crate::render::pool as show;
use crate::render::top::{self, Cell, Column, Picture, Row, TopView};
use muster_api::{Described, JobRow, JobState, List, NodeRow, PoolStatus};
use muster_io::Connection;
use muster_model::resources::RunId;
use muster_model::{counted, printable};
use muster_pool::protocol::{Measurement, ToFront, ToKeeper};
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// Of a long queue, only the start is shown.
const MOST_WAITING: u32 = 200;
/// What the nodes get to measure their jobs.
const MEASURING_TIME: Duration = Duration::from_millis(150);

const COLUMNS: [Column; 9] = [
    Column::text("ID"),
    Column::text("STATE"),
    Column::amount("TIME"),
    Column::amount("CPUS"),
    Column::amount("CPU"),
    Column::amount("MEMORY"),
    Column::text("WIRE-UP"),
    Column::text("NODES"),
    Column::text("COMMAND"),
];

/// By job, one for each of its nodes.
type Measurements = HashMap<RunId, Vec<Measurement>>;

pub fn stacks(job: &JobWord, named: Option<&Path>) -> Result<Vec<String>, Error> {
    let folder = lookup::folder(named)?;
    let mut keeper = client::running_keeper(&folder)?;
    keeper.send(&ToKeeper::Stacks(job.find_one(&mut Pool::open(folder.clone())?)?));
    match keeper.receive() {
        Ok(ToFront::Stacks(lines)) => Ok(lines),
        Ok(ToFront::Halt(status, reason)) => Err(Error::new(status, reason)),
        _ => Err(client::not_running(&folder)),
    }
}

/// A pool, as of the last two looks at it.
pub struct PoolView {
    pool: Pool,
    keeper: Connection,
    status: PoolStatus,
    rows: Vec<JobRow>,
    earlier: Measurements,
    latest: Measurements,
}

impl PoolView {
    pub fn is_named() -> bool {
        lookup::folder_in_variable().is_some()
    }

    pub fn open(named: Option<&Path>) -> Result<Self, Error> {
        let mut pool = Pool::open(lookup::folder(named)?)?;
        let (status, folder) = (pool.status()?, &pool.folder);
        let keeper = client::running_keeper(folder)?;
        Ok(Self { pool, keeper, status, rows: Vec::new(), earlier: HashMap::new(), latest: HashMap::new() })
    }

    fn measurements(&mut self) -> Option<Vec<Measurement>> {
        self.keeper.send(&ToKeeper::Watch);
        self.keeper.receive().ok()
    }

    /// A pool that is short of room ends the connections of those who only watch.
    fn look(&mut self) -> Option<()> {
        while self.try_to_look().is_none() {
            std::thread::sleep(MEASURING_TIME);
            self.pool = Pool::open(self.pool.folder.clone()).ok().filter(Pool::is_running)?;
            self.keeper = client::running_keeper(&self.pool.folder).ok()?;
        }
        Some(())
    }

    fn try_to_look(&mut self) -> Option<()> {
        self.measurements()?;
        std::thread::sleep(MEASURING_TIME);
        self.earlier = std::mem::take(&mut self.latest);
        self.measurements()?.into_iter().for_each(|one| self.latest.entry(one.run).or_default().push(one));
        self.status = self.pool.status().ok()?;
        let states = vec![JobState::Running, JobState::Suspended];
        let running = List { states, elements: true, limit: u32::MAX, ..List::default() };
        let waiting = List { states: vec![JobState::Pending], limit: MOST_WAITING, ..List::default() };
        self.rows = self.pool.rows(&running).ok()?.0;
        self.rows.extend(self.pool.rows(&waiting).ok()?.0);
        Some(())
    }

    fn row(&self, row: &JobRow) -> Row {
        let ranks =
            |measured: &'_ [Measurement]| measured.iter().flat_map(|one| one.view.ranks.clone()).collect::<Vec<_>>();
        let cpu = |measured: &[Measurement]| {
            Some((measured.first()?.at, ranks(measured).iter().map(|rank| rank.cpu).sum::<Duration>()))
        };
        let [earlier, latest] =
            [&self.earlier, &self.latest].map(|all| all.get(&row.run_id()).map_or(&[][..], Vec::as_slice));
        let load = cpu(earlier)
            .zip(cpu(latest))
            .filter(|(then, now)| now.0 > then.0)
            .map(|(then, now)| Cell::load(now.1.saturating_sub(then.1).div_duration_f64(now.0 - then.0)));
        let ranks = ranks(latest);
        let memory = ranks.iter().map(|rank| rank.resident_bytes).reduce(|sum, more| sum + more);
        let slowest = ranks.iter().min_by_key(|rank| (rank.phase as u8, !rank.is_in_fence));
        // The running elements of an array have rows of their own.
        let (state, shares) =
            if row.elements.is_some() { (JobState::Pending, &[][..]) } else { (row.state, &row.nodes[..]) };
        let started = row.started.filter(|_| state != JobState::Pending);
        let (time, cpus) = (started.map(|at| show::now().saturating_sub(at)), show::cpu_count(shares));
        let cells = vec![
            Cell::text(row.run_id()),
            Cell::text(state.name()),
            time.map(|time| Cell::number(show::span(time), time as f64 / 1e6)).unwrap_or_default(),
            if shares.is_empty() { Cell::default() } else { Cell::number(cpus, cpus as f64) },
            load.unwrap_or_default(),
            memory.map(Cell::bytes).unwrap_or_default(),
            slowest.map(phase).map(Cell::text).unwrap_or_default(),
            Cell::text(show::node_list(shares)),
            Cell::text(row.name.as_ref().unwrap_or(&row.command)),
        ];
        Row { cells, job: Some(row.run_id()) }
    }
}

impl TopView for PoolView {
    fn refresh(&mut self) -> Result<bool, Error> {
        Ok(self.look().is_some())
    }

    fn picture(&self, columns: usize) -> Picture {
        let PoolStatus { nodes, counts, .. } = &self.status;
        let width = nodes.iter().map(|node| printable(&node.name).chars().count()).max().unwrap_or(0);
        let node = |node: &NodeRow| {
            let held = NodeRow::busy_cpus(&node.jobs);
            let flags: Vec<_> = (0..node.cpus).map(|cpu| f64::from(held.contains(cpu))).collect();
            let note = format!("{}, {} of {} held", node.state, held.len(), counted(node.cpus, "CPU"));
            top::cores(&format!("{:width$}", printable(&node.name)), &flags, &note, columns)
        };
        Picture {
            title: format!("pool of {}: {counts}", show::extent(nodes)),
            nodes: nodes.iter().flat_map(node).collect(),
            columns: &COLUMNS,
            rows: self.rows.iter().map(|row| self.row(row)).collect(),
        }
    }

    fn log_files(&mut self, job: RunId) -> Result<Vec<PathBuf>, Error> {
        let row = self.pool.row(job)?;
        match self.pool.describe(job.job)? {
            _ if row.elements.is_some() => Err(Error::refused("these elements of the array have not started")),
            // Until then, a file that it names holds the output of another.
            _ if row.attempts == 0 => Err(Error::refused("the job has not started")),
            Described::Spec(spec) if spec.is_attached => {
                Err(Error::refused("the job's output goes to the command that launched it"))
            }
            Described::Spec(spec) => log_files(&spec, job, &self.pool),
            Described::Unreadable { .. } => Ok(vec![self.pool.folder.log_of(job)]),
        }
    }
}
