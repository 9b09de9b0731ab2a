//! `muster nodes`, `muster pool status` and draining.

use crate::error::{Error, answer};
use crate::pool::client::{Common, connect};
use crate::render::{pool as table, pool_json as json};
use muster_model::{CpuSet, counted, hostlist, printable, status};
use muster_pool::job_table::Counts;
use muster_pool::protocol::{Ask, NodeRow};
use serde_json::{Value, json};

/// Jobs may share CPUs, and a suspended one holds none.
fn busy_cpus(node: &NodeRow) -> u32 {
    let running = node.runs.iter().filter(|(_, _, is_suspended)| !is_suspended);
    running
        .filter_map(|(_, part, _)| part.cpus.parse().ok())
        .fold(CpuSet::default(), |all, cpus| all.union(&cpus))
        .len()
}

fn held_memory(node: &NodeRow) -> u64 {
    node.runs.iter().map(|(_, part, _)| part.megabytes).sum()
}

fn held_units(node: &NodeRow, name: &str) -> u64 {
    node.runs.iter().flat_map(|(_, part, _)| &part.devices).filter(|it| *it.name == *name).map(|it| it.units).sum()
}

pub fn state(node: &NodeRow) -> &'static str {
    match (node.is_drained, node.runs.is_empty()) {
        _ if node.lost.is_some() => "lost",
        (true, true) => "drained",
        (true, false) => "draining",
        (false, true) => "idle",
        (false, false) => "busy",
    }
}

fn as_json(node: &NodeRow) -> Value {
    let gres =
        node.devices.iter().map(|(name, units)| json!({"name": name, "units": units, "used": held_units(node, name)}));
    let job = |(id, part, is_suspended): &(muster_model::resources::RunId, _, _)| json!({"id": id.job, "element": id.element, "suspended": is_suspended, "share": json::share(part)});
    json!({
        "name": node.name, "state": state(node), "reason": node.lost, "ends": node.ends.map(json::seconds),
        "cpus": node.cpus, "cpus_used": busy_cpus(node), "mem": node.megabytes, "mem_used": held_memory(node),
        "gres": Vec::from_iter(gres), "jobs": Vec::from_iter(node.runs.iter().map(job)),
    })
}

fn cells(node: &NodeRow) -> [String; 7] {
    let devices = node.devices.iter().map(|(name, units)| format!("{name} {}/{units}", held_units(node, name)));
    let mut jobs: Vec<_> = node.runs.iter().map(|(id, ..)| id.to_string()).collect();
    jobs.dedup();
    [
        node.name.clone(),
        state(node).into(),
        format!("{}/{}", busy_cpus(node), node.cpus),
        format!("{}/{}", held_memory(node), node.megabytes),
        Vec::from_iter(devices).join(", "),
        node.ends.map(|ends| table::span(ends.saturating_sub(table::now()))).unwrap_or_default(),
        node.lost.clone().unwrap_or_else(|| jobs.join(" ")),
    ]
}

pub fn list(common: &Common) -> Result<u8, Error> {
    let nodes = common.client()?.status()?.nodes;
    match common.json {
        true => common.print(&json!({"nodes": Vec::from_iter(nodes.iter().map(as_json))}), ""),
        false => answer(|out| {
            table::write(out, ["NAME", "STATE", "CPUS", "MB", "DEVICES", "LEFT", "JOBS"], nodes.iter().map(cells))
        }),
    }
}

/// As in "2 nodes with 16 CPUs".
pub fn extent(nodes: &[NodeRow]) -> String {
    let serving = || nodes.iter().filter(|node| !node.is_drained);
    let others = Some(nodes.len() - serving().count()).filter(|&count| count > 0);
    let others = others.map(|count| format!(", and {count} out of service")).unwrap_or_default();
    format!(
        "{} with {}{others}",
        counted(serving().count() as u64, "node"),
        counted(serving().map(|node| node.cpus).sum::<u32>(), "CPU")
    )
}

/// The status is 1 if the pool is not running.
pub fn status(common: &Common) -> Result<u8, Error> {
    let place = common.folder()?;
    let (folder, shown) = (place.path().to_string_lossy(), printable(place.path()));
    if place.state().try_exists().is_ok_and(|exists| !exists) {
        let value =
            json!({"folder": folder, "running": false, "keeper": null, "counts": json::counts(Counts::default())});
        return common.print(&value, &format!("there is no pool in '{shown}'")).and(Ok(status::FAILURE));
    }
    let mut client = common.client()?;
    if !client.is_running() {
        let (counts, address) = (client.job_table()?.counts(), client.folder.keeper());
        let keeper = connect(&client.folder, address.clone())?.and(address).map(|keeper| keeper.pid);
        let how = if keeper.is_some() {
            &format!("has lost its controller; '{}' takes its jobs back", place.command("pool start"))
        } else {
            "is not running"
        };
        let value = json!({"folder": folder, "running": false, "keeper": keeper, "counts": json::counts(counts)});
        return common.print(&value, &format!("the pool in '{shown}' {how}\njobs: {counts}")).and(Ok(status::FAILURE));
    }
    let it = client.status()?;
    let mut policy = format!("{}, {}", it.policy.selector, it.policy.parameters);
    policy.extend(it.policy.preemption.map(|how| format!(", preemption by {how:?}").to_lowercase()));
    policy.extend(it.policy.gang.as_ref().map(|gang| format!(", gang slices of {} s", gang.slice.as_secs())));
    let mut text = format!(
        "the pool in '{shown}' is running on {} (controller {}, keeper {})\nnodes: {}\npolicy: {policy}\njobs: {}",
        printable(&it.host),
        it.controller,
        it.keeper,
        extent(&it.nodes),
        it.counts
    );
    it.journal_error.iter().for_each(|journal_error| text += &format!("\nno job can start: {journal_error}"));
    let value = json!({
        "folder": folder, "running": true, "host": it.host, "controller": it.controller, "keeper": it.keeper,
        "nodes": it.nodes.len(), "policy": policy, "counts": json::counts(it.counts), "trouble": it.journal_error,
    });
    common.print(&value, &text)
}

#[derive(clap::Args)]
pub struct Names {
    /// As in n[1-4],head
    #[arg(required = true)]
    nodes: Vec<String>,
    #[command(flatten)]
    common: Common,
}

impl Names {
    pub fn drain(self, is_drained: bool) -> Result<u8, Error> {
        let nodes = hostlist::expand(&self.nodes.join(",")).map_err(Error::refused)?;
        self.common.client()?.ask(&Ask::Drain { nodes: nodes.clone(), is_drained })?;
        self.common.print(&json!({"nodes": nodes}), "")
    }
}
