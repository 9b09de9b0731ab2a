//! What `muster top` and `muster stacks` show of a pool.

use super::launch_view::phase;
use crate::commands::pool::nodes;
use crate::error::Error;
use crate::pool::client::{self, Client};
use crate::render::live::{self, Picture, Subject};
use crate::render::pool as table;
use muster_io::Connection;
use muster_model::resources::RunId;
use muster_model::{CpuSet, byte_size, counted, printable};
use muster_pool::job_table::{Listing, Row, Scope, State};
use muster_pool::protocol::{Measurement, NodeRow, Status, ToFront, ToKeeper};
use std::collections::HashMap;
use std::{path::Path, time::Duration};

/// Of a long queue, only the start is shown.
const MOST_WAITING: u32 = 200;
/// What the nodes get to measure their jobs.
const MEASURING_TIME: Duration = Duration::from_millis(150);

/// By job, one for each of its nodes.
type Measurements = HashMap<RunId, Vec<Measurement>>;

pub fn stacks(id: RunId, named: Option<&Path>) -> Result<Vec<String>, Error> {
    let folder = client::folder(named)?;
    let mut keeper = client::running_keeper(&folder)?;
    keeper.send(&ToKeeper::Stacks(id));
    match keeper.receive() {
        Ok(ToFront::Stacks(lines)) => Ok(lines),
        Ok(ToFront::Halt(status, reason)) => Err(Error::new(status, reason)),
        _ => Err(client::not_running(&folder)),
    }
}

pub struct PoolView {
    client: Client,
    keeper: Connection,
    status: Status,
    rows: Vec<Row>,
    earlier: Measurements,
    latest: Measurements,
}

impl PoolView {
    pub fn is_named() -> bool {
        client::folder_in_variable().is_some()
    }

    pub fn open(named: Option<&Path>) -> Result<Self, Error> {
        let mut client = Client::new(client::folder(named)?)?;
        let (status, folder) = (client.status()?, &client.folder);
        let keeper = client::running_keeper(folder)?;
        Ok(Self { client, keeper, status, rows: Vec::new(), earlier: HashMap::new(), latest: HashMap::new() })
    }

    fn measurements(&mut self) -> Option<Vec<Measurement>> {
        self.keeper.send(&ToKeeper::Watch);
        self.keeper.receive().ok()
    }

    fn look(&mut self) -> Option<()> {
        self.measurements()?;
        std::thread::sleep(MEASURING_TIME);
        self.earlier = std::mem::take(&mut self.latest);
        self.measurements()?.into_iter().for_each(|one| self.latest.entry(one.run).or_default().push(one));
        self.status = self.client.status().ok()?;
        let mut list = |states: &[State], by_element, limit| {
            let (listing, mut rows) =
                (Listing { scope: Scope::ALL, states: states.into(), by_element, after: None, limit }, Vec::new());
            self.client.each_page(&listing, |_, page| (rows.extend(page), Ok(())).1).ok().map(|_| rows)
        };
        self.rows =
            [list(&[State::Running, State::Suspended], true, u32::MAX)?, list(&[State::Pending], false, MOST_WAITING)?]
                .concat();
        Some(())
    }

    fn cells(&self, row: &Row) -> [String; 9] {
        let ranks =
            |measured: &'_ [Measurement]| measured.iter().flat_map(|one| one.view.ranks.clone()).collect::<Vec<_>>();
        let cpu = |measured: &[Measurement]| {
            Some((measured.first()?.at, ranks(measured).iter().map(|rank| rank.cpu).sum::<Duration>()))
        };
        let [earlier, latest] =
            [&self.earlier, &self.latest].map(|all| all.get(&row.id).map_or(&[][..], Vec::as_slice));
        let load = cpu(earlier).zip(cpu(latest)).filter(|(then, now)| now.0 > then.0).map(|(then, now)| {
            format!("{:.0}%", 100.0 * now.1.saturating_sub(then.1).div_duration_f64(now.0 - then.0))
        });
        let ranks = ranks(latest);
        let memory = ranks.iter().map(|rank| rank.resident_bytes).reduce(|sum, more| sum + more);
        let slowest = ranks.iter().min_by_key(|rank| (rank.phase as u8, !rank.is_in_fence));
        // The running elements of an array have rows of their own.
        let (state, parts) =
            if row.elements.is_some() { (State::Pending, &[][..]) } else { (row.state, &row.parts[..]) };
        let started = row.started.filter(|_| state != State::Pending);
        [
            row.id.to_string(),
            state.name().into(),
            started.map(|at| table::span(table::now().saturating_sub(at))).unwrap_or_default(),
            parts
                .iter()
                .map(table::cpu_count)
                .reduce(|sum, more| sum + more)
                .map(|cpus| cpus.to_string())
                .unwrap_or_default(),
            load.unwrap_or_default(),
            memory.map(byte_size).unwrap_or_default(),
            slowest.map(phase).unwrap_or_default().into(),
            table::node_list(parts),
            row.name.clone().unwrap_or_else(|| row.command.clone()),
        ]
    }
}

impl Subject for PoolView {
    fn refresh(&mut self) -> Result<bool, Error> {
        Ok(self.look().is_some())
    }

    fn picture(&self, columns: usize) -> Picture {
        let Status { nodes, counts, .. } = &self.status;
        let width = nodes.iter().map(|node| printable(&node.name).chars().count()).max().unwrap_or(0);
        let node = |node: &NodeRow| {
            let running = node.runs.iter().filter(|(.., is_suspended)| !is_suspended);
            let held = running
                .filter_map(|(_, part, _)| part.cpus.parse().ok())
                .fold(CpuSet::default(), |all, own| all.union(&own));
            let flags: Vec<_> = (0..node.cpus).map(|cpu| f64::from(held.contains(cpu))).collect();
            let note = format!("{}, {} of {} held", nodes::state(node), held.len(), counted(node.cpus, "CPU"));
            live::cores(&format!("{:width$}", printable(&node.name)), &flags, &note, columns)
        };
        let heading = ["ID", "STATE", "TIME", "CPUS", "CPU", "MEMORY", "WIRE-UP", "NODES", "COMMAND"].map(String::from);
        Picture {
            title: format!("pool of {}: {counts}", nodes::extent(nodes)),
            nodes: nodes.iter().flat_map(node).collect(),
            table: crate::render::table::lines(
                [heading].into_iter().chain(self.rows.iter().map(|row| self.cells(row))),
                &[2, 3, 4, 5],
            ),
        }
    }
}
