//! The result of a simulation, for programs.

use muster_model::resources::workload::Workload;
use muster_model::resources::{Allocation, Cluster, Time};
use muster_plan::simulate::{Fate, HistoryEntry, Simulated, Statistics, What};
use muster_select::NodeTotals;
use serde_json::{Map, Value, json};
use std::collections::BTreeMap;
use std::io::{self, Write};

/// Whole seconds print as whole numbers.
fn seconds(time: Time) -> Value {
    if time.subsec_nanos() == 0 { time.as_secs().into() } else { time.as_secs_f64().into() }
}

pub fn write(out: &mut dyn Write, workload: &Workload, simulated: &Simulated) -> io::Result<()> {
    let mut changes: Vec<&HistoryEntry> = simulated.history.iter().collect();
    changes.sort_by_key(|change| change.run.job);
    let mut changes = &changes[..];
    out.write_all(b"{\"jobs\":[")?;
    for ((id, fate), given) in (1..).zip(&simulated.jobs).zip(&workload.jobs) {
        let own;
        (own, changes) = changes.split_at(changes.partition_point(|change| change.run.job.0 == id));
        write!(out, "{}{}", if id == 1 { "" } else { ",\n" }, job(id, given.at, fate, own, &simulated.cluster))?;
    }
    let refused = simulated.refused_events.iter().map(|(line, reason)| json!({"line": line, "reason": reason}));
    let totals = simulated.totals.iter().map(|(at, all)| {
        let nodes =
            simulated.cluster.nodes.iter().zip(all).map(|(node, totals)| (node.name.clone(), node_totals(totals)));
        json!({"at": seconds(*at), "nodes": Map::from_iter(nodes)})
    });
    let (refused, totals) = (Value::from_iter(refused), Value::from_iter(totals));
    writeln!(
        out,
        "],\n\"refused_events\":{refused},\"totals\":{totals},\"summary\":{}}}",
        summary(&simulated.cluster, &simulated.statistics)
    )
}

fn job(id: u32, at: Time, fate: &Fate, changes: &[&HistoryEntry], cluster: &Cluster) -> Value {
    let state = match (&fate.rejected, fate.end.and(fate.outcome)) {
        (Some(_), _) => "rejected".into(),
        (None, Some(outcome)) => outcome.to_string(),
        (None, None) => "unfinished".into(),
    };
    let first = changes
        .iter()
        .find_map(|change| if let What::Start(allocation) = &change.what { Some(allocation) } else { None });
    json!({
        "id": id,
        "state": state,
        "rejected": fate.rejected,
        "waits_because": fate.stranded,
        "submit": seconds(at),
        "start": fate.start.map(seconds),
        "end": fate.end.map(seconds),
        "nodes": nodes(first.unwrap_or(&Allocation::default()), cluster),
        "history": Value::from_iter(changes.iter().map(|it| change(it, cluster))),
    })
}

fn change(change: &HistoryEntry, cluster: &Cluster) -> Value {
    let (name, detail) = match &change.what {
        What::Start(allocation) => ("start", Some(("nodes", nodes(allocation, cluster)))),
        What::Resize(allocation) => ("resize", Some(("nodes", nodes(allocation, cluster)))),
        What::End(outcome) => ("end", Some(("state", outcome.to_string().into()))),
        What::Ready => ("ready", None),
        What::Suspend => ("suspend", None),
        What::Resume => ("resume", None),
        What::Requeue => ("requeue", None),
    };
    let element = change.run.element.map(|element| ("element", element.into()));
    Value::from_iter([("at", seconds(change.at)), ("change", name.into())].into_iter().chain(element).chain(detail))
}

fn nodes(allocation: &Allocation, cluster: &Cluster) -> Value {
    Value::from_iter(allocation.by_node().into_iter().map(|(node, share)| {
        let (mut indexes, mut units) = (BTreeMap::<&str, Vec<u32>>::new(), BTreeMap::<&str, Vec<u64>>::new());
        for (device, held) in
            share.devices.iter().filter_map(|&(at, held)| Some((cluster.kind_of(node).devices.get(at)?, held)))
        {
            indexes.entry(&device.name).or_default().push(device.index);
            if device.units > 1 || device.slices_of.is_some() {
                units.entry(&device.name).or_default().push(held);
            }
        }
        let mut held = json!({"cpus": share.cpus.to_string(), "mem": share.memory, "gres": indexes});
        if !units.is_empty() {
            held["units"] = json!(units);
        }
        (&cluster.node(node).name, held)
    }))
}

fn node_totals(totals: &NodeTotals) -> Value {
    json!({"cpus": totals.cpus, "mem": totals.memory, "gres": totals.devices, "drained": totals.is_drained})
}

pub fn summary(cluster: &Cluster, statistics: &Statistics) -> Value {
    let ended = statistics.ended.iter().map(|(outcome, &count)| (outcome.to_string(), count));
    json!({
        "nodes": cluster.nodes.len(),
        "selector": cluster.policy.selector.to_string(),
        "parameters": cluster.policy.parameters.to_string(),
        "jobs": statistics.jobs(),
        "states": Value::from_iter(ended.chain([("rejected".into(), statistics.rejected), ("unfinished".into(), statistics.unfinished)])),
        "makespan": seconds(statistics.makespan),
        "utilisation": statistics.utilisation(),
        "mean_waiting": statistics.mean_waiting(),
        "wait": {"mean": statistics.mean_wait(), "median": statistics.wait_of(50), "p95": statistics.wait_of(95), "max": statistics.wait_of(100)},
    })
}
