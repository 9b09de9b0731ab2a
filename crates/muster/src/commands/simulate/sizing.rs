//! How many nodes a workload needs.

use super::{json, summary::clock};
use crate::error::Error;
use muster_model::counted;
use muster_model::hostlist::MAX_HOSTS;
use muster_model::resources::workload::Workload;
use muster_model::resources::{Cluster, ClusterNode};
use muster_plan::simulate::Statistics;
use muster_plan::simulate::simulate;
use std::io::{self, Write};
use std::{collections::BTreeMap, time::Duration};

/// The search ends here if more nodes have stopped helping, even though some job may be wider still.
const MOST_FRUITLESS_NODES: u32 = 4096;

/// The results of one workload on clusters of several sizes.
#[derive(Default)]
pub struct Trials {
    by_size: BTreeMap<u32, (Statistics, serde_json::Value)>,
    /// The time that was to be met, and the fewest nodes that were found to meet it.
    verdict: Option<(Duration, Option<u32>)>,
    /// Those of the largest cluster that was tried, if even that rejects jobs.
    pub refusals: Vec<(u32, String)>,
}

pub fn compare(cluster: &Cluster, workload: &Workload, sizes: &[u32]) -> Result<Trials, Error> {
    let mut trials = Trials::default();
    sizes.iter().try_for_each(|&size| trials.run(cluster, workload, size).map(drop))?;
    Ok(trials)
}

/// Doubles the cluster until it is enough, then halves the gap. Enough means that no job is left out.
pub fn fewest_nodes(cluster: &Cluster, workload: &Workload, deadline: Duration) -> Result<Trials, Error> {
    let is_enough =
        |statistics: &Statistics| statistics.rejected + statistics.unfinished == 0 && statistics.makespan <= deadline;
    let mut trials = Trials { verdict: Some((deadline, None)), ..Trials::default() };
    let (mut too_few, mut enough, mut before) = (0, cluster.nodes.len() as u32, None);
    loop {
        let statistics = trials.run(cluster, workload, enough)?;
        if is_enough(statistics) {
            break;
        }
        let left_out = statistics.rejected + statistics.unfinished;
        let is_unchanged = before.replace((left_out, statistics.makespan)) == Some((left_out, statistics.makespan));
        let nobody_waits = left_out == 0 && statistics.wait_of(100) == 0.0;
        if nobody_waits || (is_unchanged && enough >= MOST_FRUITLESS_NODES) || enough as usize * 2 > MAX_HOSTS {
            return Ok(trials);
        }
        (too_few, enough) = (enough, enough * 2);
    }
    while too_few + 1 < enough {
        let middle = too_few.midpoint(enough);
        if is_enough(trials.run(cluster, workload, middle)?) { enough = middle } else { too_few = middle }
    }
    Ok(Trials { verdict: Some((deadline, Some(enough))), ..trials })
}

fn resized(cluster: &Cluster, size: u32) -> Cluster {
    let mut cluster = cluster.clone();
    let last = cluster.nodes[cluster.nodes.len() - 1].clone();
    let copies =
        (1..).map(|copy| ClusterNode { name: format!("{}+{copy}", last.name), drained: false, ..last.clone() });
    cluster.nodes = cluster.nodes.into_iter().chain(copies).take(size as usize).collect();
    cluster.switches.iter_mut().for_each(|switch| switch.nodes.retain(|node| node.0 < size));
    cluster
}

impl Trials {
    fn run(&mut self, cluster: &Cluster, workload: &Workload, size: u32) -> Result<&Statistics, Error> {
        let simulated = simulate(resized(cluster, size), workload, false).map_err(Error::refused)?;
        if self.by_size.last_key_value().is_none_or(|(&largest, _)| size > largest) {
            let rejects = simulated.statistics.rejected > 0;
            self.refusals = if rejects { super::refusals(workload, &simulated).collect() } else { Vec::new() };
        }
        let summary = json::summary(&simulated.cluster, &simulated.statistics);
        Ok(&self.by_size.entry(size).or_insert((simulated.statistics, summary)).0)
    }

    pub fn table(&self, out: &mut dyn Write) -> io::Result<()> {
        writeln!(out, "  nodes     makespan  utilisation    mean wait  left out")?;
        for (size, (statistics, _)) in &self.by_size {
            let (makespan, wait) = (clock(statistics.makespan.as_secs_f64()), clock(statistics.mean_wait()));
            let (percent, left_out) = (statistics.utilisation() * 100.0, statistics.rejected + statistics.unfinished);
            writeln!(out, "{size:7}  {makespan:>11}  {percent:10.1}%  {wait:>11}  {left_out:8}")?;
        }
        match self.verdict.map(|(deadline, nodes)| (clock(deadline.as_secs_f64()), nodes)) {
            Some((deadline, Some(nodes))) => {
                writeln!(out, "It takes {} to finish within {deadline}.", counted(nodes, "node"))
            }
            Some((deadline, None)) => writeln!(out, "More nodes do not get every job done within {deadline}."),
            None => Ok(()),
        }
    }

    pub fn json(&self, out: &mut dyn Write) -> io::Result<()> {
        let trials: Vec<_> = self.by_size.values().map(|(_, summary)| summary).collect();
        writeln!(
            out,
            "{}",
            serde_json::json!({"trials": trials, "nodes_needed": self.verdict.and_then(|(_, nodes)| nodes)})
        )
    }
}
