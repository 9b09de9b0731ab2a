//! `muster pool start`, `stop`, `reload` and `join`.

use super::client::{self, Client, Common, connect};
use super::earlier::{Earlier, Site};
use super::wanted::HostOptions;
use super::{json, nodes, wait};
use crate::error::{Error, say};
use crate::hosts::engine;
use crate::outside::Outside;
use muster_message::Exit;
use muster_model::{counted, hostlist, printable, status};
use muster_node::machine;
use muster_node::sys::signals::{self, Signals};
use muster_pool::book::Scope;
use muster_pool::controller::{Started, spawn};
use muster_pool::folder::Folder;
use muster_pool::protocol::{Ask, Charter, Description};
use rustix::process::{Pid, PidfdFlags, Signal};
use serde_json::json;
use std::ffi::OsString;
use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::{io, time::Duration};

#[derive(clap::Args)]
pub struct Start {
    #[command(flatten)]
    hosts: HostOptions,
    /// Take the policy, and the nodes if it has any, from a file in slurm.conf's syntax
    #[arg(long, value_name = "FILE")]
    cluster: Option<PathBuf>,
    /// How long running jobs go on if the controller is killed
    #[arg(long, value_name = "SECONDS", default_value = "300", value_parser = seconds)]
    linger: Duration,
    /// Open no port, so that the pool takes commands only on this host
    #[arg(long)]
    local_only: bool,
    #[command(flatten)]
    common: Common,
    /// Run this with MUSTER_POOL set, wait for its jobs, and stop the pool
    #[arg(last = true)]
    command: Vec<OsString>,
}

fn seconds(text: &str) -> Result<Duration, String> {
    muster_syntax::values::seconds(text).map_err(|error| error.to_string())
}

fn describe(path: &Path) -> Result<Description, Error> {
    let cluster = muster_syntax::slurm::read_description(path.as_ref(), &Outside)?;
    Ok(Description { path: std::path::absolute(path).map_err(Error::refused)?, cluster })
}

fn names(wanted: &muster_pool::nodes::Wanted) -> Vec<String> {
    wanted.hosts.iter().map(|(name, _)| name.clone()).collect()
}

impl Start {
    pub fn run(mut self) -> Result<u8, Error> {
        let mut charter = self.charter()?;
        let is_named = self.common.pool.is_some() || client::folder_in_variable().is_some();
        let folder = match self.command.is_empty() || is_named {
            true => self.common.folder()?,
            false => {
                client::folder(Some(&client::usual_place()?.join(format!("pool-{:016x}", muster_node::random()))))?
            }
        };
        folder.prepare().map_err(Error::refused)?;
        let is_by_default =
            !self.hosts.names_hosts() && self.cluster.is_none() && names(&charter.wanted) == [machine::host_name()];
        if is_by_default && let Some(site) = Earlier::site_to_resume(&folder)? {
            (self.hosts, self.cluster) = (self.hosts.or(site.options), site.cluster);
            charter = self.charter()?;
        }
        let started: Started = spawn("controller", &folder, &charter).map_err(Error::refused)?;
        if !started.has_taken_back {
            let cluster = charter.description.map(|description| description.path);
            let site = Site { options: self.hosts.for_any_folder(), cluster };
            let hosts = hostlist::fold(names(&charter.wanted).iter().map(String::as_str));
            Earlier { hosts, site: charter.wanted.ends.is_none().then_some(site) }.note(&folder);
        }
        if started.torn_bytes > 0 {
            say(format!(
                "the journal's last {} had not been written to the end, and are dropped",
                counted(started.torn_bytes, "byte")
            ));
        }
        if started.has_taken_back && self.hosts.names_hosts() {
            say("the pool has kept the hosts that it had; stop it first to change them");
        }
        let mut client = Client::new(folder)?;
        if !self.command.is_empty() {
            return self.run_command(client, started);
        }
        let (it, folder) = (client.status()?, client.folder.path());
        if !self.common.json {
            let jobs = if started.tally.total() > 0 {
                format!("; of its earlier jobs, {}", started.tally)
            } else {
                String::new()
            };
            say(format!("the pool in '{}' has {}{jobs}", printable(folder), nodes::extent(&it.nodes)));
        }
        let (controller, keeper, counts) = (it.controller, it.keeper, json::tally(started.tally));
        self.common.print(
            &json!({"folder": folder.to_string_lossy(), "controller": controller, "keeper": keeper, "counts": counts}),
            "",
        )
    }

    fn charter(&self) -> Result<Charter, Error> {
        let description = self.cluster.as_deref().map(describe).transpose()?;
        let (wanted, remote, settings) = self.hosts.resolve(description.as_ref().map(|it| &it.cluster))?;
        engine(&remote, &settings, &names(&wanted))?;
        let addresses = match self.local_only {
            true => Vec::new(),
            false => muster_fabric::addresses::own(remote.interface.as_deref().or(settings.iface.as_deref()))
                .map_err(Error::refused)?,
        };
        Ok(Charter { wanted, remote, settings, description, addresses, linger: self.linger, is_closing: false })
    }

    /// The command's own failure comes first, then that of the jobs.
    fn run_command(&self, mut client: Client, started: Started) -> Result<u8, Error> {
        client.ask(&Ask::Tether)?;
        let status = supervise(&self.command, &client.folder).and_then(|(status, was_signalled)| {
            if was_signalled {
                return Ok(status);
            }
            // The script has seen how its own launches went.
            let summary = wait::wait(&mut client, &Scope::SubmittedFrom(started.first_unfinished), 10)?;
            say(format!("the pool in '{}': {}", printable(client.folder.path()), summary.text()));
            if summary.status() != status::SUCCESS {
                say("other commands find this pool if MUSTER_POOL names its folder; 'retry' needs 'pool start' first");
            }
            Ok(if status == status::SUCCESS { summary.status() } else { status })
        });
        stop(&mut client)?;
        status
    }
}

/// Runs the command, and passes on signals that are sent to this process alone. Also says whether one came.
fn supervise(words: &[OsString], folder: &Folder) -> Result<(u8, bool), Error> {
    let mut command = std::process::Command::new(&words[0]);
    command.args(&words[1..]).env(muster_syntax::pool::FOLDER, folder.path()).env_remove(muster_syntax::pool::JOB_ID);
    let mut child = command.spawn().map_err(|error| {
        let status = if error.kind() == io::ErrorKind::NotFound { status::NOT_FOUND } else { status::CANNOT_RUN };
        Error::new(status, format!("cannot run '{}': {error}", printable(&words[0])))
    })?;
    let ending = [signals::SIGINT, signals::SIGTERM, signals::SIGHUP];
    let pidfd = rustix::process::pidfd_open(Pid::from_child(&child), PidfdFlags::empty()).map_err(Error::internal)?;
    let (caught, mut was_signalled) = (Signals::catch(&ending).map_err(Error::internal)?, false);
    loop {
        let [has_ended, _] = muster_node::wait_for([pidfd.as_fd(), caught.as_fd()], None);
        while let Some(signal) = caught.take().filter(|it| !signals::is_ignored(it.signal)) {
            was_signalled = true;
            let passed = Signal::from_named_raw(signal.signal).filter(|_| !signal.from_terminal);
            passed.into_iter().for_each(|signal| _ = rustix::process::pidfd_send_signal(&pidfd, signal));
        }
        if has_ended {
            break;
        }
    }
    // From here on a signal ends this process, and the tether then stops the pool.
    signals::unblock(&ending);
    let ended = child.wait().map_err(Error::internal)?;
    Ok((ended.signal().map_or(Exit::Code(ended.code().unwrap_or(0) as u8), Exit::Signal).status(), was_signalled))
}

/// Returns once no process of the pool is left.
fn stop(client: &mut Client) -> Result<(), Error> {
    let own = client.folder.controller().filter(|controller| controller.is_here());
    // It is only waited for, and never signalled.
    let pidfd = own.and_then(|it| rustix::process::pidfd_open(Pid::from_raw(it.pid as i32)?, PidfdFlags::empty()).ok());
    if client.is_running() && client.ask(&Ask::Stop).is_ok() {
        while client.listen().is_some() {}
        let give_up = std::time::Instant::now() + Duration::from_secs(1);
        pidfd.into_iter().for_each(|pidfd| _ = muster_node::wait_for([pidfd.as_fd()], Some(give_up)));
    }
    Ok(())
}

#[derive(clap::Args)]
pub struct Stop {
    /// Let all jobs finish first
    #[arg(long)]
    wait: bool,
    #[command(flatten)]
    common: Common,
}

impl Stop {
    pub fn run(self) -> Result<u8, Error> {
        let mut client = self.common.client()?;
        if self.wait {
            wait::wait(&mut client, &Scope::ALL, 0)?;
        }
        let folder = client.folder.clone();
        if !client.is_running() && connect(&folder, folder.keeper())?.is_some() {
            // Only a controller can write down what the keeper holds.
            let _: Started = spawn("controller", &folder, &Charter { is_closing: true, ..Charter::default() })
                .map_err(Error::internal)?;
            client = Client::new(folder.clone())?;
        } else if !client.is_running() {
            say(format!("the pool in '{}' was not running", printable(folder.path())));
        }
        stop(&mut client)?;
        self.common.print(&json!({"folder": folder.path().to_string_lossy(), "running": false}), "")
    }
}

#[derive(clap::Args)]
pub struct Reload {
    /// The file to read (default: the one that was read last)
    #[arg(long, value_name = "FILE")]
    cluster: Option<PathBuf>,
    #[command(flatten)]
    common: Common,
}

impl Reload {
    pub fn run(self) -> Result<u8, Error> {
        let mut client = self.common.client()?;
        let path = self.cluster.or(client.status()?.cluster_file);
        let path = path.ok_or_else(|| Error::refused("the pool has no cluster's file; name one with --cluster"))?;
        client.ask(&Ask::Reload(describe(&path)?))?;
        self.common.print(&json!({"cluster": path.to_string_lossy()}), "")
    }
}

#[derive(clap::Args)]
pub struct Join {
    #[command(flatten)]
    hosts: HostOptions,
    #[command(flatten)]
    common: Common,
}

impl Join {
    pub fn run(self) -> Result<u8, Error> {
        let (folder, (wanted, remote, settings)) = (self.common.folder()?, self.hosts.resolve(None)?);
        folder.check_owner().map_err(Error::refused)?;
        let (keeper, names) = (client::running_keeper(&folder)?, names(&wanted));
        let (engine, mut has_joined) = (engine(&remote, &settings, &names)?, false);
        let served = muster_pool::wing::serve(keeper, &wanted, settings, engine, || {
            has_joined = true;
            let text = format!("{} joined the pool", printable(hostlist::fold(names.iter().map(String::as_str))));
            let _ = self.common.print(&json!({"joined": names}), &text);
        });
        served.map(|()| status::SUCCESS).map_err(if has_joined { Error::internal } else { Error::refused })
    }
}
