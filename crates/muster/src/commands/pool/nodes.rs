//! `muster nodes`, `muster pool status` and draining.

use super::flags::PoolFlags;
use crate::error::{Error, answer};
use crate::pool::client::{self, Pool};
use crate::render::{pool as show, table};
use muster_api::{Counts, Drain, NodeRow};
use muster_model::{hostlist, printable, status};
use serde_json::json;

fn cells(node: &NodeRow) -> [String; 7] {
    let devices = node.gres.iter().map(|device| format!("{} {}/{}", device.name, device.used, device.units));
    let mut jobs: Vec<_> = node.jobs.iter().map(|job| job.run_id().to_string()).collect();
    jobs.dedup();
    jobs.extend(
        node.reason.as_deref().map(|reason| if jobs.is_empty() { reason.into() } else { format!("({reason})") }),
    );
    [
        node.name.clone(),
        node.state.to_string(),
        format!("{}/{}", node.cpus_used, node.cpus),
        format!("{}/{}", node.mem_used, node.mem),
        Vec::from_iter(devices).join(", "),
        node.ends.map(|ends| show::span(ends.saturating_sub(show::now()))).unwrap_or_default(),
        jobs.join(" "),
    ]
}

pub fn list(flags: &PoolFlags) -> Result<u8, Error> {
    let nodes = flags.open()?.status()?.nodes;
    if flags.json {
        return flags.print(&json!({"nodes": nodes}), "");
    }
    let heading = ["NAME", "STATE", "CPUS", "MB", "DEVICES", "LEFT", "JOBS"];
    answer(|out| table::write(out, heading, nodes.iter().map(cells)))
}

/// The status is 1 if the pool is not running.
pub fn status(flags: &PoolFlags) -> Result<u8, Error> {
    let folder = flags.folder()?;
    let path = folder.path().to_string_lossy();
    let shown = printable(folder.path());
    let tell_stopped = |keeper: Option<u32>, counts: Counts, text: String| {
        let value = json!({"folder": path, "running": false, "keeper": keeper, "counts": counts});
        flags.print(&value, &text).and(Ok(status::FAILURE))
    };
    if folder.state().try_exists().is_ok_and(|exists| !exists) {
        return tell_stopped(None, Counts::default(), format!("there is no pool in '{shown}'"));
    }
    let mut pool = Pool::open(folder.clone())?;
    if !pool.is_running() {
        let counts = pool.job_table()?.counts();
        let keeper = client::living_keeper(&folder).map(|keeper| keeper.pid);
        let how = match keeper {
            Some(_) => &format!("has lost its controller; '{}' takes its jobs back", folder.command("pool start")),
            None => "is not running",
        };
        return tell_stopped(keeper, counts, format!("the pool in '{shown}' {how}\njobs: {counts}"));
    }
    let it = pool.status()?;
    let mut text = format!(
        "the pool in '{shown}' is running on {} (controller {}, supervisor {})\nnodes: {}\npolicy: {}\njobs: {}",
        printable(&it.host),
        it.controller,
        it.keeper,
        show::extent(&it.nodes),
        it.policy,
        it.counts
    );
    if let Some(journal_error) = &it.journal_error {
        text += &format!("\nno job can start: {journal_error}");
    }
    let value = json!({
        "folder": path, "running": true, "host": it.host, "controller": it.controller, "keeper": it.keeper,
        "nodes": it.nodes.len(), "policy": it.policy, "counts": it.counts, "trouble": it.journal_error,
    });
    flags.print(&value, &text)
}

/// The flags of `muster pool drain` and `undrain`.
#[derive(clap::Args)]
pub struct DrainOptions {
    /// As in n[1-4],head
    #[arg(required = true)]
    nodes: Vec<String>,
    #[command(flatten)]
    flags: PoolFlags,
}

impl DrainOptions {
    pub fn run(self, drained: bool) -> Result<u8, Error> {
        let nodes = hostlist::expand(&self.nodes.join(",")).map_err(Error::refused)?;
        self.flags.open()?.call(&Drain { nodes: nodes.clone(), drained })?;
        self.flags.print(&json!({"nodes": nodes}), "")
    }
}
