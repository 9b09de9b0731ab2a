//! `muster pool start -- COMMAND`: runs the command, waits for its jobs, and stops the pool.

use super::stop::stop;
use super::wait::{self, MOST_NAMED, WaitSummary};
use crate::error::{Error, say};
use crate::pool::client::Pool;
use muster_api::{Lease, Scope, Standstill, StandstillCause};
use muster_message::Exit;
use muster_model::{counted, printable, status};
use muster_node::sys::signals::{self, Signals};
use muster_pool::controller::Started;
use muster_pool::folder::Folder;
use muster_syntax::values::shell_line;
use rustix::process::{Pid, PidfdFlags, Signal};
use std::ffi::OsString;
use std::io::{self, PipeReader, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::Child;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

/// What the command has left in the background gets this long to queue a job.
const STRAGGLER_TIMEOUT: Duration = Duration::from_secs(2);
/// How often the pool is asked whether its jobs can still start.
const LOOK_INTERVAL: Duration = Duration::from_secs(2);
/// Above the descriptors that shell scripts name.
const LOWEST_INHERITED_FD: i32 = 20;

/// The command's own failure comes first, then that of the jobs.
pub fn run(words: &[OsString], mut pool: Pool, started: &Started) -> Result<u8, Error> {
    pool.call(&Lease {})?;
    let folder = pool.folder.clone();
    let status = run_and_wait(words, &mut pool, started);
    let stopped = stop(&folder);
    match (status, stopped) {
        (Ok(status::SUCCESS), Err(error)) => Err(error),
        (status, stopped) => {
            if let Err(error) = stopped {
                error.report();
            }
            status
        }
    }
}

fn run_and_wait(words: &[OsString], pool: &mut Pool, started: &Started) -> Result<u8, Error> {
    let (mut child, descendants) = spawn(words, &pool.folder)?;
    let relay = SignalRelay::start(&child, pool.folder.clone()).map_err(Error::internal)?;
    while !is_readable(&relay.command, LOOK_INTERVAL) {
        relay.pass_on();
        if let Some(standstill) = pool.status().ok().and_then(|status| status.standstill).filter(is_beyond_the_command)
        {
            let _ = rustix::process::pidfd_send_signal(&relay.command, Signal::TERM);
            return Err(give_up(&pool.folder, &standstill.reason));
        }
    }
    let ended = child.wait().map_err(Error::internal)?;
    let own = ended.signal().map_or(Exit::Code(ended.code().unwrap_or(0) as u8), Exit::Signal).status();
    relay.pass_on();
    let ended_by = &relay.ended_by;
    let of_jobs =
        if ended_by.get().is_none() { await_jobs(pool, started, descendants, &relay) } else { Ok(status::FAILURE) };
    let of_jobs = match ended_by.get() {
        Some(&signal) => Exit::Signal(signal).status(),
        None => of_jobs?,
    };
    Ok(if own == status::SUCCESS { of_jobs } else { own })
}

/// Also gives a pipe that ends when the command and all that it has started are gone.
fn spawn(words: &[OsString], folder: &Folder) -> Result<(Child, PipeReader), Error> {
    let (descendants, writer) = io::pipe().map_err(Error::internal)?;
    let inherited = rustix::io::fcntl_dupfd_cloexec(writer, LOWEST_INHERITED_FD).map_err(Error::internal)?;
    rustix::io::fcntl_setfd(&inherited, rustix::io::FdFlags::empty()).map_err(Error::internal)?;
    let mut command = std::process::Command::new(&words[0]);
    command
        .args(&words[1..])
        .env(muster_model::job_env::FOLDER, folder.path())
        .env_remove(muster_model::job_env::JOB_ID);
    let child = command.spawn().map_err(|error| {
        let status = if error.kind() == io::ErrorKind::NotFound { status::NOT_FOUND } else { status::CANNOT_RUN };
        Error::new(status, format!("cannot run '{}': {error}", printable(&words[0])))
    })?;
    Ok((child, descendants))
}

fn is_readable(fd: impl AsFd, timeout: Duration) -> bool {
    muster_io::wait_for([fd.as_fd()], Some(Instant::now() + timeout)) == [true]
}

/// A command that still runs may yet release a job or add a node, but it brings no lost host back.
fn is_beyond_the_command(standstill: &Standstill) -> bool {
    match standstill.cause {
        StandstillCause::NoNodeIsLeft => true,
        StandstillCause::HostsAreAbsent => standstill.is_awaited,
        StandstillCause::Other => false,
    }
}

fn give_up(folder: &Folder, reason: &str) -> Error {
    Error::internal(format!(
        "the pool stops, since {reason}\nits jobs are kept, and '{}' goes on with them",
        start_again(folder)
    ))
}

/// Passes signals on to the command. None ends this process, since a batch system may kill the jobs once it has gone.
struct SignalRelay {
    caught: Signals,
    command: OwnedFd,
    folder: Folder,
    /// The first signal that ends the pool.
    ended_by: OnceLock<i32>,
    has_thread: OnceLock<()>,
}

impl SignalRelay {
    fn start(child: &Child, folder: Folder) -> io::Result<Arc<Self>> {
        let command = rustix::process::pidfd_open(Pid::from_child(child), PidfdFlags::empty())?;
        let caught = Signals::catch(&signals::OF_BATCH_SYSTEMS)?;
        let relay = Arc::new(Self { caught, command, folder, ended_by: OnceLock::new(), has_thread: OnceLock::new() });
        let shared = relay.clone();
        let thread = std::thread::Builder::new().spawn(move || {
            loop {
                muster_io::wait_for([shared.caught.as_fd()], None);
                shared.take_signals();
            }
        });
        if thread.is_ok() {
            relay.has_thread.get_or_init(|| ());
        }
        Ok(relay)
    }

    /// Stands in, a few seconds late, for a thread that the system has refused.
    fn pass_on(&self) {
        if self.has_thread.get().is_none() {
            self.take_signals();
        }
    }

    fn take_signals(&self) {
        while let Some(came) = self.caught.take() {
            if signals::is_ignored(came.signal) {
                continue;
            }
            let is_ending = muster_pool::signals::ENDING.contains(&came.signal);
            if is_ending {
                self.ended_by.get_or_init(|| came.signal);
            }
            if let Some(signal) = Signal::from_named_raw(came.signal).filter(|_| !came.from_terminal) {
                let _ = rustix::process::pidfd_send_signal(&self.command, signal);
            }
            // An interactive command goes on after Ctrl-C, and needs its pool until it ends.
            if is_ending && (came.signal != signals::SIGINT || is_readable(&self.command, Duration::ZERO)) {
                let _ = stop(&self.folder);
            }
        }
    }
}

/// The jobs of this start: the new ones, and the earlier ones that have gone on or were retried or released.
fn scope_now(pool: &mut Pool, started: &Started) -> Result<Scope, Error> {
    let mut earlier = pool.active(started.next_id, started.at)?;
    // An array that goes on counts as a whole, with the elements that failed before.
    for id in earlier.iter_mut().filter(|id| started.unfinished.binary_search(&id.job).is_ok()) {
        id.element = None;
    }
    Ok(Scope::new(earlier, Some(started.next_id)))
}

/// The typed `pool start` without its command, and with the folder if that was made up.
fn start_again(folder: &Folder) -> String {
    let typed: Vec<_> = std::env::args_os().skip(1).take_while(|word| word != "--").collect();
    let names_folder = typed.iter().any(|word| word.as_encoded_bytes().starts_with(b"--pool"));
    let words = shell_line(typed.iter().filter(|word| *word != "--accept-loss"));
    if names_folder { format!("muster {words}") } else { folder.command(&words) }
}

fn await_jobs(
    pool: &mut Pool,
    started: &Started,
    mut descendants: PipeReader,
    relay: &SignalRelay,
) -> Result<u8, Error> {
    let mut next_look = Instant::now() + LOOK_INTERVAL;
    let mut look = |pool: &mut Pool| {
        relay.pass_on();
        let scope = scope_now(pool, started)?;
        if Instant::now() >= next_look {
            next_look = Instant::now() + LOOK_INTERVAL;
            if let Some(standstill) = pool.status().ok().and_then(|status| status.standstill)
                && pool.counts(&scope)?.unfinished() > 0
            {
                return Err(give_up(&pool.folder, &standstill.reason));
            }
        }
        Ok(scope)
    };
    let mut counted_before = None;
    let scope = loop {
        let are_gone = is_readable(&descendants, Duration::ZERO) && matches!(descendants.read(&mut [0; 512]), Ok(0));
        let scope = wait::wait(pool, &mut look)?;
        if are_gone {
            break scope;
        }
        let counts = pool.counts(&scope)?;
        if counted_before.replace(counts) == Some(counts) {
            break scope;
        }
        is_readable(&descendants, STRAGGLER_TIMEOUT);
    };
    let (summary, folder) = (WaitSummary::of(pool, &scope, MOST_NAMED)?, pool.folder.clone());
    let text = summary.text(&folder, |retry| format!("{} -- muster {retry}", start_again(&folder)));
    say(format!("the pool in '{}': {text}", printable(folder.path())));
    let left = pool.counts(&Scope::ALL)?.unfinished();
    if left > 0 {
        say(format!("left waiting, as held or unable to start: {}", counted(left, "earlier job")));
    }
    Ok(summary.status())
}
