//! `muster pool stop`. It ends the jobs whatever else is amiss, and succeeds only if all has been recorded.

use super::wait;
use crate::error::{Error, say};
use crate::pool::client::{Client, Common, connect};
use muster_io::Address;
use muster_model::printable;
use muster_pool::controller::{Started, spawn};
use muster_pool::folder::Folder;
use muster_pool::job_table::Scope;
use muster_pool::protocol::{Ask, PoolConfig, ToFront, ToKeeper};
use rustix::process::{Pid, PidfdFlags};
use serde_json::json;
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

/// How long a process may take to go once it has closed its connections.
const LAST_MOMENT: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Options {
    /// Let all jobs finish first
    #[arg(long)]
    wait: bool,
    #[command(flatten)]
    common: Common,
}

impl Options {
    pub fn run(self) -> Result<u8, Error> {
        let folder = self.common.folder()?;
        if self.wait {
            wait::wait(&mut Client::new(folder.clone())?, |_| Ok(Scope::ALL))?;
        }
        if !stop(&folder)? {
            say(format!("the pool in '{}' was not running", printable(folder.path())));
        }
        self.common.print(&json!({"folder": folder.path().to_string_lossy(), "running": false}), "")
    }
}

/// Returns once no process of the pool is left, and says whether there was one.
pub fn stop(folder: &Folder) -> Result<bool, Error> {
    let mut client = Client::new(folder.clone())?;
    if !client.is_running() {
        if let Some(controller) = folder.controller().filter(|_| folder.has_living_controller()) {
            return Err(Error::internal(format!(
                "the pool goes on, since it cannot be reached from here; run '{}' on {}",
                folder.command("pool stop"),
                printable(controller.host)
            )));
        } else if connect(folder, folder.keeper())?.is_none() {
            return check_keeper_is_gone(folder).map(|()| false);
        }
        // Only a controller can write down what the keeper holds.
        if let Err(problem) =
            spawn::<Started>("controller", folder, &PoolConfig { is_closing: true, ..PoolConfig::default() })
        {
            stop_keeper(folder)?;
            return Err(Error::internal(format!("the jobs have been ended, but that is not recorded: {problem}")));
        }
        client = Client::new(folder.clone())?;
    }
    let controller = watch(folder.controller());
    let answer = client.ask(&Ask::Stop);
    let has_answered = client.is_running();
    while client.listen().is_some() {}
    await_end(controller);
    if has_answered {
        return answer.map(|_| true);
    }
    // It was ending already, or it has been killed.
    let is_recorded =
        !stop_keeper(folder)? && folder.controller().is_none() && client.job_table()?.holders().next().is_none();
    if is_recorded { Ok(true) } else { answer.map(|_| true) }
}

/// A keeper on another host that has lost its controller shows no sign of life, but its jobs may go on.
fn check_keeper_is_gone(folder: &Folder) -> Result<(), Error> {
    let Some(keeper) = folder.keeper().filter(|keeper| !keeper.is_here() && keeper.ports.is_empty()) else {
        return Ok(());
    };
    if folder.read_job_table(crate::format_1::convert).is_ok_and(|job_table| job_table.holders().next().is_none()) {
        return Ok(());
    }
    let (host, stop) = (printable(keeper.host), folder.command("pool stop"));
    Err(Error::internal(format!(
        "the pool has no controller, but its jobs may still be running; run '{stop}' on {host}"
    )))
}

/// Ends the keeper and its jobs without a controller, and says whether it was there.
fn stop_keeper(folder: &Folder) -> Result<bool, Error> {
    let Some(mut keeper) = connect(folder, folder.keeper())? else { return Ok(false) };
    let process = watch(folder.keeper());
    keeper.send(&ToKeeper::Stop);
    while keeper.receive::<ToFront>().is_ok() {}
    await_end(process);
    Ok(true)
}

/// The process is only waited for, and never signalled.
fn watch(address: Option<Address>) -> Option<OwnedFd> {
    let pid = Pid::from_raw(address.filter(Address::is_here)?.pid as i32)?;
    rustix::process::pidfd_open(pid, PidfdFlags::empty()).ok()
}

fn await_end(process: Option<OwnedFd>) {
    if let Some(process) = process {
        muster_io::wait_for([process.as_fd()], Some(Instant::now() + LAST_MOMENT));
    }
}
