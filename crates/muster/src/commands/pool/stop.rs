//! `muster pool stop`. It ends the jobs whatever else is amiss, and succeeds only if all has been recorded.
//!
//! It also stops a pool that it cannot talk to, such as one of an earlier release. Every release's controller and keeper
//! end in good order on SIGTERM, so no old protocol is kept for that.

use super::flags::PoolFlags;
use super::wait;
use crate::error::{Error, say};
use crate::pool::client::{self, Pool};
use muster_api::{ErrorKind, PoolStatus, Scope, Stop};
use muster_io::{Address, Poller};
use muster_model::printable;
use muster_pool::controller::{Started, spawn};
use muster_pool::folder::Folder;
use muster_pool::protocol::{PoolConfig, ToFront, ToKeeper};
use rustix::process::{Pid, PidfdFlags, Signal};
use serde_json::json;
use std::ffi::OsStr;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::{ffi::OsStrExt, net::UnixStream};
use std::time::{Duration, Instant};
use std::{fs, io};

/// How long a process may take to go once it has closed its connections.
const LAST_MOMENT: Duration = Duration::from_secs(1);

/// How long a change to a stopped pool waits for others.
const LONGEST_TURN: Duration = Duration::from_secs(60);

/// The flags of `muster pool stop`.
#[derive(clap::Args)]
pub struct StopOptions {
    /// Let all jobs finish first
    #[arg(long)]
    wait: bool,
    #[command(flatten)]
    flags: PoolFlags,
}

impl StopOptions {
    pub fn run(self) -> Result<u8, Error> {
        let folder = self.flags.folder()?;
        if self.wait {
            wait::wait(&mut Pool::open(folder.clone())?, |_| Ok(Scope::ALL))?;
        }
        if !stop(&folder)? {
            say(format!("the pool in '{}' was not running", printable(folder.path())));
        }
        self.flags.print(&json!({"folder": folder.path().to_string_lossy(), "running": false}), "")
    }
}

/// Returns once no process of the pool is left, and says whether there was one.
pub fn stop(folder: &Folder) -> Result<bool, Error> {
    folder.check_owner().map_err(Error::refused)?;
    let lacks_api = |controller: &Address| controller.build().is_none() && controller.answers(&folder.state());
    if let Some(controller) = folder.controller().filter(lacks_api) {
        return stop_by_signal(folder, &controller, "controller");
    }
    let mut pool = Pool::open(folder.clone())?;
    if !pool.is_running() {
        if let Some(controller) = folder.controller().filter(|_| folder.has_living_controller()) {
            return Err(out_of_reach(folder, &controller));
        }
        match client::living_keeper(folder) {
            None => {
                check_keeper_is_gone(folder)?;
                // A pool that has crashed may have left allocations, which only a controller cancels.
                if !pool.job_table().is_ok_and(|table| table.supply.open_allocations().next().is_some()) {
                    return Ok(false);
                }
                start_closing_controller(folder)?;
            }
            Some(keeper) if !keeper.is_same_build() => return stop_by_signal(folder, &keeper, "keeper"),
            Some(_) => start_closing_controller(folder)?,
        }
        pool = Pool::open(folder.clone())?;
    }
    let address = folder.controller();
    let process = address.as_ref().and_then(watch);
    let mut controller = pool.into_controller()?;
    let answer = controller.call(&Stop {});
    if let (Err(error), Some(address)) = (&answer, &address)
        && error.kind == ErrorKind::UnsupportedVersion
    {
        return stop_by_signal(folder, address, "controller");
    }
    controller.await_end();
    await_end(process);
    match answer {
        Ok(_) => Ok(true),
        Err(error) if error.kind != ErrorKind::Disconnected => Err(error.into()),
        // It was ending already, or it has been killed.
        Err(_) if !stop_keeper(folder)? && folder.controller().is_none() && !has_running_jobs(folder)? => Ok(true),
        Err(_) => Err(client::unanswered(folder)),
    }
}

fn out_of_reach(folder: &Folder, process: &Address) -> Error {
    let stop = folder.command("pool stop");
    let host = printable(&process.host);
    Error::internal(format!("the pool goes on, since it cannot be reached from here; run '{stop}' on {host}"))
}

/// As the journal has it.
fn has_running_jobs(folder: &Folder) -> Result<bool, Error> {
    Ok(client::read_job_table(folder)?.holders().next().is_some())
}

/// Whether nothing runs of the pool, but perhaps the processes of another [`change_stopped`].
pub fn is_stopped(pool: &Pool) -> bool {
    let folder = &pool.folder;
    let is_only_recording = folder.keeper_note().is_some_and(|note| note.is_only_recording);
    is_only_recording || (!pool.is_running() && client::living_keeper(folder).is_none())
}

/// Makes a change to a pool of which nothing runs, through a controller that has no node and starts no job.
pub fn change_stopped<T>(folder: &Folder, change: impl Fn(&mut Pool) -> Result<T, Error>) -> Result<T, Error> {
    check_keeper_is_gone(folder)?;
    let give_up = Instant::now() + LONGEST_TURN;
    loop {
        let started = spawn::<Started>("controller", folder, &PoolConfig { is_closing: true, ..PoolConfig::default() });
        let mut pool = Pool::open(folder.clone())?;
        match started {
            Ok(_) => {
                let changed = change(&mut pool);
                return stop(folder).and(changed);
            }
            Err(problem) if !Folder::is_taken(&problem) || Instant::now() >= give_up => {
                return Err(Error::refused(problem));
            }
            // Another such command has the folder for a moment, or the pool has just been started.
            Err(_) if pool.status().is_ok_and(|status| takes_jobs(folder, &status)) => return change(&mut pool),
            Err(_) => std::thread::sleep(Duration::from_millis(50)),
        }
    }
}

/// Whether this is a pool that somebody has started, and not one that only records a change.
fn takes_jobs(folder: &Folder, status: &PoolStatus) -> bool {
    !status.nodes.is_empty()
        || (status.awaits_nodes && folder.keeper_note().is_some_and(|note| !note.is_only_recording))
}

/// Only a controller can write down what the keeper holds.
fn start_closing_controller(folder: &Folder) -> Result<(), Error> {
    let pool_config = PoolConfig { is_closing: true, ..PoolConfig::default() };
    if let Err(problem) = spawn::<Started>("controller", folder, &pool_config) {
        stop_keeper(folder)?;
        return Err(Error::internal(format!("the jobs have been ended, but that is not recorded: {problem}")));
    }
    Ok(())
}

/// A keeper on another host that has lost its controller shows no sign of life, but its jobs may go on.
fn check_keeper_is_gone(folder: &Folder) -> Result<(), Error> {
    let Some(keeper) = folder.keeper().filter(|keeper| !keeper.is_here() && keeper.ports.is_empty()) else {
        return Ok(());
    };
    if has_running_jobs(folder).is_ok_and(|has_some| !has_some) {
        return Ok(());
    }
    let stop = folder.command("pool stop");
    let host = printable(keeper.host);
    Err(Error::internal(format!(
        "the pool has no controller, but its jobs may still be running; run '{stop}' on {host}"
    )))
}

/// Ends the keeper and its jobs without a controller, and says whether it was there.
fn stop_keeper(folder: &Folder) -> Result<bool, Error> {
    let Some(address) = client::living_keeper(folder) else { return Ok(false) };
    if !address.is_same_build() {
        terminate(folder, &address, "keeper")?;
    } else if let Some(mut keeper) = client::keeper(folder)? {
        let process = watch(&address);
        keeper.send(&ToKeeper::Stop);
        while keeper.receive::<ToFront>().is_ok() {}
        await_end(process);
    }
    Ok(true)
}

/// Stops a pool that speaks no language of this build's.
fn stop_by_signal(folder: &Folder, address: &Address, role: &str) -> Result<bool, Error> {
    terminate(folder, address, role)?;
    stop_keeper(folder)?;
    if has_running_jobs(folder)? {
        return Err(Error::internal(
            "the jobs have been ended, but the pool's own muster has not recorded that; at the next start they count as agent-lost",
        ));
    }
    Ok(true)
}

/// Sends SIGTERM to one of the pool's processes, and waits for its end.
fn terminate(folder: &Folder, address: &Address, role: &str) -> Result<(), Error> {
    if !address.is_here() {
        return Err(out_of_reach(folder, address));
    }
    let cannot = |error: io::Error| Error::internal(format!("cannot stop the pool's process {}: {error}", address.pid));
    let process = identify(folder, address, role).map_err(cannot)?;
    rustix::process::pidfd_send_signal(&process, Signal::TERM).map_err(|error| cannot(error.into()))?;
    while muster_io::wait_for([process.as_fd()], None) != [true] {}
    Ok(())
}

/// The process that listens on the address's socket, if it is this folder's process in that role. The pid in the file
/// counts for nothing, since it may be stale, or belong to another pid namespace.
fn identify(folder: &Folder, address: &Address, role: &str) -> io::Result<OwnedFd> {
    let link = address.open(&folder.state(), &Poller::new()?, 0)?;
    let (pid, _) = muster_node::sys::process::peer(&UnixStream::from(link.as_fd().try_clone_to_owned()?))?;
    let visible = Pid::from_raw(pid as i32).ok_or_else(|| io::Error::other("it runs in another pid namespace"))?;
    let process = rustix::process::pidfd_open(visible, PidfdFlags::empty())?;
    // Should the pid be used again after this, the descriptor is still that of the process which has ended.
    let command = fs::read(format!("/proc/{pid}/cmdline"))?;
    let words: Vec<_> = command.split(|&byte| byte == 0).map(OsStr::from_bytes).collect();
    match words[..] {
        [_, pool, its_role, path, ..]
            if pool == "pool" && its_role == role && fs::canonicalize(path)? == fs::canonicalize(folder.path())? =>
        {
            Ok(process)
        }
        _ => Err(io::Error::other("the process at its socket does not belong to this pool")),
    }
}

/// The process is only waited for, and never signalled.
fn watch(address: &Address) -> Option<OwnedFd> {
    let pid = Pid::from_raw(address.pid as i32).filter(|_| address.is_here())?;
    rustix::process::pidfd_open(pid, PidfdFlags::empty()).ok()
}

fn await_end(process: Option<OwnedFd>) {
    if let Some(process) = process {
        muster_io::wait_for([process.as_fd()], Some(Instant::now() + LAST_MOMENT));
    }
}
