//! `muster pool join`.

use super::flags::PoolFlags;
use super::host_options::HostOptions;
use super::lifecycle::{names, seconds};
use crate::error::{Error, say};
use crate::launch::hosts::engine;
use crate::pool::client::{self, Pool};
use muster_model::{hostlist, printable, status};
use muster_pool::controller::announce;
use muster_pool::nodes::{JoinTerms, Margins, PoolHosts};
use serde::{Deserialize, Serialize};
use serde_json::json;
use std::io::{self, Read};
use std::process::{Command, Stdio};
use std::time::Duration;

/// The flags of `muster pool join`.
#[derive(clap::Args)]
pub struct JoinOptions {
    #[command(flatten)]
    hosts: HostOptions,
    /// Leave when the nodes have had no job for this long, or when all are drained and have none
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    idle_timeout: Option<Duration>,
    /// Tell the jobs to end this long before the allocation does, so that they can write a checkpoint
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    warn_before: Option<Duration>,
    /// Take no more jobs from this long before the allocation ends
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    drain_before: Option<Duration>,
    /// Return once the nodes have joined, and go on lending them in the background
    #[arg(long)]
    detach: bool,
    /// This is the process that --detach has started.
    #[arg(long, hide = true)]
    detached: bool,
    /// The name under which the pool has asked for this allocation.
    #[arg(long, hide = true)]
    allocation: Option<String>,
    #[command(flatten)]
    flags: PoolFlags,
}

/// The hosts that are in the pool now.
#[derive(Serialize, Deserialize)]
struct Joined {
    names: Vec<String>,
    /// A line about each one that could not be reached yet.
    absent: Vec<String>,
}

impl JoinOptions {
    pub fn run(self) -> Result<u8, Error> {
        if self.detach && !self.detached {
            return self.run_in_background();
        }
        let mut has_joined = false;
        let served = self.lend(|joined| {
            has_joined = true;
            if self.detached { announce(Ok(&joined)) } else { _ = self.tell_of(joined, None) }
        });
        match served {
            Ok(()) => Ok(status::SUCCESS),
            Err(problem) if has_joined => Err(Error::internal(problem)),
            Err(problem) => {
                if self.detached {
                    announce::<Joined>(Err(&problem));
                }
                Err(Error::refused(problem))
            }
        }
    }

    fn tell_of(&self, Joined { names, absent }: Joined, pid: Option<u32>) -> Result<u8, Error> {
        absent.into_iter().for_each(say);
        let text = format!("{} joined the pool", printable(hostlist::fold(names.iter().map(String::as_str))));
        match pid {
            Some(pid) => {
                self.flags.print(&json!({"joined": names, "pid": pid}), &format!("{text}; 'kill {pid}' ends that"))
            }
            None => self.flags.print(&json!({"joined": names}), &text),
        }
    }

    fn lend(&self, joined: impl FnOnce(Joined)) -> Result<(), String> {
        let folder = self.flags.folder().map_err(Error::into_message)?;
        let (mut wanted, remote, settings) = self.hosts.resolve(None).map_err(Error::into_message)?;
        self.add_terms(&mut wanted)?;
        folder.check_owner()?;
        // Without a controller no job would come, and the allocation would be paid for all the same.
        if self.allocation.is_some() && !Pool::open(folder.clone()).map_err(Error::into_message)?.is_running() {
            return Err(client::not_running(&folder).into_message());
        }
        let keeper = client::running_keeper(&folder).map_err(Error::into_message)?;
        let names = names(&wanted);
        let engine = engine(&remote, &settings, &names).map_err(Error::into_message)?;
        muster_pool::worker::serve(keeper, wanted, settings, engine, |absent| joined(Joined { names, absent }))
    }

    fn add_terms(&self, wanted: &mut PoolHosts) -> Result<(), String> {
        let has_margins = self.warn_before.is_some() || self.drain_before.is_some();
        let left = wanted.ends.map(|ends| ends.saturating_sub(muster_pool::wall_clock()));
        let usual = left.filter(|_| self.allocation.is_some()).map(Margins::usual).unwrap_or_default();
        let margins = usual.or(self.warn_before, self.drain_before);
        match left {
            None if has_margins && self.allocation.is_none() => {
                return Err("--warn-before and --drain-before count from an end that is not known; add --time".into());
            }
            Some(left) if has_margins && left <= margins.drain => {
                let left = left.as_secs();
                return Err(format!("the nodes have {left} s left; lower --warn-before and --drain-before"));
            }
            _ if self.idle_timeout.is_some_and(|timeout| timeout < Duration::from_secs(1)) => {
                return Err("--idle-timeout must be at least a second".into());
            }
            _ => {}
        }
        wanted.ends = wanted.ends.map(|ends| ends - margins.warn);
        wanted.terms = (has_margins || self.idle_timeout.is_some() || self.allocation.is_some()).then(|| JoinTerms {
            id: muster_node::random(),
            idle_timeout: self.idle_timeout,
            drain_ahead: margins.drain - margins.warn,
            allocation: self.allocation.clone(),
        });
        Ok(())
    }

    /// What goes wrong later is written to the pool's own log.
    fn run_in_background(&self) -> Result<u8, Error> {
        let folder = self.flags.folder()?;
        folder.check_owner().map_err(Error::refused)?;
        let start = || -> io::Result<_> {
            let log = std::fs::File::options().append(true).open(folder.daemon_log())?;
            let mut command = Command::new(std::env::current_exe()?);
            command.args(std::env::args_os().skip(1)).arg("--detached");
            muster_node::sys::process::detach(&mut command, false);
            let mut child = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(log).spawn()?;
            let mut said = Vec::new();
            child.stdout.take().expect("it is piped").read_to_end(&mut said)?;
            Ok((child.id(), said))
        };
        let (pid, said) =
            start().map_err(|error| Error::internal(format!("cannot start the process that joins: {error}")))?;
        match postcard::from_bytes::<Result<Joined, String>>(&said) {
            Ok(joined) => self.tell_of(joined.map_err(Error::refused)?, Some(pid)),
            Err(_) => Err(Error::internal(format!(
                "the process that joins has ended; see '{}'",
                printable(folder.daemon_log())
            ))),
        }
    }
}
