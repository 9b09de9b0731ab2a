//! `muster pool start` and `reload`.

use super::flags::PoolFlags;
use super::host_options::HostOptions;
use super::last_start::{LastStart, NodeOptions};
use super::with_command;
use crate::error::{Error, say};
use crate::launch::hosts::engine;
use crate::pool::client::Pool;
use crate::pool::lookup;
use crate::render::pool::extent;
use crate::this_process::ThisProcess;
use clap::Parser;
use muster_api::{NodeState, Reload, Sealed};
use muster_model::{counted, hostlist, printable, ranges};
use muster_pool::controller::{Started, spawn};
use muster_pool::folder::Folder;
use muster_pool::protocol::{Description, PoolConfig};
use serde_json::json;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// The flags of `muster pool start`.
#[derive(clap::Parser)]
pub struct StartOptions {
    #[command(flatten)]
    hosts: HostOptions,
    /// Take no node, not even this machine; jobs wait for the nodes of 'pool join' or 'pool alloc add'
    #[arg(long, conflicts_with_all = ["host", "hostfile", "time", "local_only"])]
    no_nodes: bool,
    /// Take the policy, and the nodes if it has any, from a file in slurm.conf's syntax
    #[arg(long, value_name = "FILE")]
    cluster: Option<PathBuf>,
    /// How long running jobs go on if the controller is killed
    #[arg(long, value_name = "SECONDS", default_value = "300", value_parser = seconds)]
    linger: Duration,
    /// Stop once no job has run and no command has come for this long
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    idle_timeout: Option<Duration>,
    /// Open no port, so that the pool takes commands only on this host
    #[arg(long)]
    local_only: bool,
    /// If the journal is damaged, keep a copy of it and go on with the records before the damage
    #[arg(long)]
    accept_loss: bool,
    #[command(flatten)]
    flags: PoolFlags,
    /// Run this with MUSTER_POOL set, wait for its jobs, and stop the pool
    #[arg(last = true)]
    command: Vec<OsString>,
    #[arg(skip)]
    is_unasked: bool,
}

pub(super) fn seconds(text: &str) -> Result<Duration, String> {
    muster_syntax::values::seconds(text).map_err(|error| error.to_string())
}

fn describe(path: &Path) -> Result<Description, Error> {
    let cluster = muster_syntax::slurm::read_description(path.as_ref(), &ThisProcess)?;
    Ok(Description { path: std::path::absolute(path).map_err(Error::refused)?, cluster })
}

pub(super) fn names(wanted: &muster_pool::nodes::PoolHosts) -> Vec<String> {
    wanted.hosts.iter().map(|(name, _)| name.clone()).collect()
}

/// Starts the usual pool for a command that needs one. It says only what is amiss, and stops when it has long been idle.
pub fn start_unasked() -> Result<(), Error> {
    let mut options = StartOptions::parse_from(["start", "--idle-timeout", "600"]);
    options.is_unasked = true;
    options.start().map(drop)
}

impl StartOptions {
    /// Gives the pool's folder, with what the controller has found there.
    fn start(&mut self) -> Result<(Folder, Started), Error> {
        let mut pool_config = self.pool_config()?;
        let is_named = self.flags.pool.is_some() || lookup::folder_in_variable().is_some();
        let folder = match self.command.is_empty() || is_named {
            true => self.flags.folder()?,
            false => {
                lookup::folder(Some(&lookup::usual_place()?.join(format!("pool-{:016x}", muster_node::random()))))?
            }
        };
        folder.prepare().map_err(Error::refused)?;
        let is_by_default = |start: &Self, pool_config: &PoolConfig| {
            let has_nodes = pool_config.description.as_ref().is_some_and(|it| !it.cluster.nodes.is_empty());
            !start.hosts.names_hosts() && !start.no_nodes && !has_nodes && !pool_config.wanted.is_allocation
        };
        if is_by_default(self, &pool_config)
            && let Some(earlier) = LastStart::elsewhere(&folder)
        {
            if let Some(site) = earlier.named_site() {
                self.hosts = self.hosts.clone().or(site.options);
                self.no_nodes = site.no_nodes;
                self.cluster = self.cluster.take().or(site.cluster);
                pool_config = self.pool_config()?;
            }
            earlier.go_on(&folder, is_by_default(self, &pool_config))?;
        }
        let hosts = hostlist::fold(names(&pool_config.wanted).iter().map(String::as_str));
        let started: Started = spawn("controller", &folder, &pool_config).map_err(Error::refused)?;
        if !started.has_taken_back {
            let cluster = pool_config.description.map(|description| description.path);
            let site = NodeOptions { options: self.hosts.for_any_folder(), cluster, no_nodes: self.no_nodes };
            if let Err(error) =
                (LastStart { hosts, site: pool_config.wanted.ends.is_none().then_some(site) }).note(&folder)
            {
                super::stop::stop(&folder)?;
                return Err(Error::internal(folder.problem("write to", error)));
            }
        }
        self.tell_of_recovery(&started, &folder);
        Ok((folder, started))
    }

    pub fn run(mut self) -> Result<u8, Error> {
        let (folder, started) = self.start()?;
        if !self.command.is_empty() {
            say(format!("the pool is in '{}'", printable(folder.path())));
        }
        let mut pool = Pool::open(folder)?;
        let it = pool.status()?;
        for node in it.nodes.iter().filter(|node| node.state == NodeState::Lost && !started.has_taken_back) {
            say(muster_pool::nodes::describe_absence(&node.name, node.reason.as_deref().unwrap_or_default()));
        }
        if !self.command.is_empty() {
            return with_command::run(&self.command, pool, &started);
        }
        let folder = pool.folder.path();
        if !self.flags.json {
            let jobs = if started.counts.total() > 0 {
                format!("; of its earlier jobs, {}", started.counts)
            } else {
                String::new()
            };
            let nodes = if it.nodes.is_empty() { "no nodes yet".into() } else { extent(&it.nodes) };
            say(format!("the pool in '{}' has {nodes}{jobs}", printable(folder)));
        }
        let (controller, keeper, counts) = (it.controller, it.keeper, started.counts);
        self.flags.print(
            &json!({"folder": folder.to_string_lossy(), "controller": controller, "keeper": keeper, "counts": counts}),
            "",
        )
    }

    fn pool_config(&self) -> Result<PoolConfig, Error> {
        let description = self.cluster.as_deref().map(describe).transpose()?;
        let (wanted, remote, settings) = self.hosts.resolve(description.as_ref().map(|it| &it.cluster))?;
        let wanted = if self.no_nodes { Default::default() } else { wanted };
        engine(&remote, &settings, &names(&wanted))?;
        // Nobody has asked for a port, and no job needs one.
        let is_alone = self.is_unasked && names(&wanted) == [muster_node::machine::host_name()];
        let addresses = if self.local_only || is_alone {
            Vec::new()
        } else {
            let interface = remote.interface.as_deref().or(settings.iface.as_deref());
            muster_fabric::addresses::own(interface).map_err(Error::refused)?
        };
        Ok(PoolConfig {
            wanted,
            awaits_nodes: self.no_nodes,
            remote,
            settings,
            description,
            addresses,
            linger: self.linger,
            idle_timeout: self.idle_timeout,
            is_closing: false,
            accepts_loss: self.accept_loss,
        })
    }

    fn tell_of_recovery(&self, started: &Started, folder: &Folder) {
        if started.torn_bytes > 0 {
            let bytes = counted(started.torn_bytes, "byte");
            say(format!("the journal's last {bytes} had not been written to the end, and are dropped"));
        }
        if !started.lost_jobs.is_empty() {
            let ids = ranges::fold(started.lost_jobs.clone());
            say(format!("the records of job {ids} are lost; they count as failed, and their ids are not used again"));
        }
        if let Some(first) = started.obstructed.first() {
            let ids = ranges::fold(started.obstructed.iter().map(|id| id.0));
            let why = folder.command(&format!("why {first}"));
            say(format!("job {ids} cannot run as submitted, and will be kept waiting; '{why}' gives the reason"));
        }
        if started.has_taken_back && (self.hosts.names_hosts() || self.no_nodes) {
            say("the pool has kept the hosts that it had; stop it first to change them");
        }
    }
}

/// The flags of `muster pool reload`.
#[derive(clap::Args)]
pub struct ReloadOptions {
    /// The file to read (default: the one that was read last)
    #[arg(long, value_name = "FILE")]
    cluster: Option<PathBuf>,
    #[command(flatten)]
    flags: PoolFlags,
}

impl ReloadOptions {
    pub fn run(self) -> Result<u8, Error> {
        let mut pool = self.flags.open()?;
        let path = self.cluster.or(pool.status()?.cluster_file);
        let path = path.ok_or_else(|| Error::refused("the pool has no cluster file; name one with --cluster"))?;
        pool.call(&Reload { description: Sealed::new(&describe(&path)?) })?;
        self.flags.print(&json!({"cluster": path.to_string_lossy()}), "")
    }
}
