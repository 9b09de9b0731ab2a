//! Starting the pool's processes, and taking over what an earlier controller has left.
//!
//! Each is started as `muster pool ROLE FOLDER`, reads the charter on stdin, and says on stdout how it went.

use super::{Clock, Controller, KEEPER, SIGNALS};
use crate::book::Tally;
use crate::door::{Address, Door};
use crate::folder::{Folder, HEARTBEAT, Lease};
use crate::journal::Journal;
use crate::journal::format::Micros;
use crate::protocol::{Charter, Command, KeeperState, News, ToKeeper};
use crate::queue::Queue;
use crate::recovery::Recovered;
use crate::signals::Signals;
use muster_model::{printable, resources::JobId};
use muster_node::sys::signals;
use muster_node::{Interest, Link, Poller, wait_for};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::process::Stdio;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

/// How long a controller that only stops the pool waits for the command that has started it.
const STOPPER_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Started {
    /// The keeper of an earlier controller was still there, with its hosts.
    pub has_taken_back: bool,
    pub tally: Tally,
    pub at: Micros,
    pub next_id: JobId,
    /// The jobs that had not ended, in rising order.
    pub unfinished: Vec<JobId>,
    /// Those of them that cannot run as they are stored.
    pub obstructed: Vec<JobId>,
    pub torn_bytes: u64,
    /// The ids of the jobs whose records have been given up.
    pub lost_jobs: std::ops::Range<u32>,
}

/// Starts a process of the pool, detached, and waits for what it announces.
pub fn spawn<T: DeserializeOwned>(role: &str, folder: &Folder, charter: &Charter) -> Result<T, String> {
    let said = (|| {
        let diary = File::options().append(true).create(true).mode(0o600).open(folder.diary())?;
        let mut command = std::process::Command::new(std::env::current_exe()?);
        command.args(["pool", role]).arg(folder.path()).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(diary);
        muster_node::sys::process::detach(&mut command, false);
        let (mut child, mut said) = (command.spawn()?, Vec::new());
        postcard::to_io(charter, child.stdin.take().expect("it is piped")).map_err(io::Error::other)?;
        child.stdout.take().expect("it is piped").read_to_end(&mut said).map(|_| said)
    })();
    let said = said.map_err(|error| format!("cannot start the pool's {role}: {error}"))?;
    let silent = |_| format!("the pool's {role} has ended as it started; see '{}'", printable(folder.diary()));
    postcard::from_bytes::<Result<T, String>>(&said).map_err(silent)?
}

pub fn hear_charter() -> Result<Charter, String> {
    let mut bytes = Vec::new();
    io::stdin().read_to_end(&mut bytes).map_err(|error| error.to_string())?;
    postcard::from_bytes(&bytes).map_err(|_| "this command is for 'muster pool start' to run".into())
}

/// Tells the process that started this one how it went, and lets go of it.
pub fn announce<T: Serialize>(result: Result<&T, &String>) {
    let _ =
        postcard::to_stdvec(&result).map(|bytes| io::stdout().write_all(&bytes).and_then(|()| io::stdout().flush()));
    if let Ok(null) = File::options().read(true).write(true).open("/dev/null") {
        let _ = rustix::stdio::dup2_stdin(&null).and_then(|()| rustix::stdio::dup2_stdout(&null));
    }
}

/// Waits for the keeper, if it is this process's child.
pub(super) fn reap_keeper() {
    let _ = rustix::process::wait(rustix::process::WaitOptions::empty());
}

fn greet(address: &Address, folder: &Folder, poller: &Poller) -> io::Result<(Link, KeeperState)> {
    let mut link = address.dial(folder, poller, KEEPER)?;
    link.send(&ToKeeper::Controller(Command::Greet));
    link.flush(poller);
    loop {
        wait_for([link.as_fd()], None);
        link.fill()?;
        if let Some(News::State(state)) = link.receive()? {
            return Ok((link, *state));
        }
    }
}

/// Also says whether the keeper was there already.
fn find_keeper(
    folder: &Folder,
    charter: &Charter,
    poller: &Poller,
) -> Result<(Link, KeeperState, Address, bool), String> {
    match folder.keeper().map(|address| (greet(&address, folder, poller), address)) {
        Some((Ok((link, state)), address)) => return Ok((link, state, address, true)),
        Some((Err(error), _)) if error.kind() == io::ErrorKind::Unsupported => {
            return Err(format!("the pool still has running jobs, but {error}"));
        }
        _ => folder.forget_keeper(),
    }
    let address: Address = spawn("keeper", folder, charter)?;
    let (link, state) =
        greet(&address, folder, poller).map_err(|error| format!("cannot reach the pool's keeper: {error}"))?;
    Ok((link, state, address, false))
}

/// Shows other hosts that the controller lives while it does slow work.
fn with_heartbeat<T>(lease: &Lease, work: impl FnOnce() -> T) -> T {
    let (running, ended) = mpsc::channel::<()>();
    std::thread::scope(|scope| {
        scope.spawn(move || {
            while ended.recv_timeout(HEARTBEAT) == Err(RecvTimeoutError::Timeout) {
                lease.beat();
            }
        });
        (work(), drop(running)).0
    })
}

impl Controller {
    pub fn start(folder: Folder, charter: &Charter) -> Result<(Self, Started), String> {
        // With this blocked, writing past the file size limit fails as on a full disk.
        signals::block(&[signals::SIGXFSZ]);
        let failed = |error| folder.problem("write to", error);
        let signals = Signals::catch().map_err(failed)?;
        let door = Door::open(&folder, "controller", &charter.addresses).map_err(failed)?;
        door.poller.add(&signals, SIGNALS, Interest::IN).map_err(failed)?;
        let (lease, clock) = (folder.take(&door.address)?, Clock(Instant::now(), crate::wall_clock()));
        let (journal, queue, keeper, keeper_pid, started) = with_heartbeat(&lease, || {
            let Recovered { book, torn_bytes, lost_jobs } = folder.recover(charter.accepts_loss)?;
            let (keeper, mut state, address, has_taken_back) = find_keeper(&folder, charter, &door.poller)?;
            state.description = charter.description.clone().or(state.description);
            let mut queue = Queue::resume(book, state, has_taken_back, clock.now())?;
            queue.output.records.clear();
            let journal = Journal::create(&lease.journal(), queue.book().records()).map_err(failed)?;
            // Only now does the journal hold no run of an earlier keeper, which this one would be taken to know.
            folder.set_keeper(&address).map_err(failed)?;
            let book = queue.book();
            let unfinished = book.entries().filter(|(_, entry)| entry.tally().unfinished() > 0);
            let started = Started {
                has_taken_back,
                tally: book.tally(),
                // What has ended on the way here, such as a job whose agent is gone, is not this start's doing.
                at: crate::micros(clock.now()),
                next_id: book.next_id(),
                unfinished: unfinished.map(|(id, _)| id).collect(),
                obstructed: queue.obstructed(),
                torn_bytes: torn_bytes as u64,
                lost_jobs,
            };
            Ok::<_, String>((journal, queue, keeper, address.pid, started))
        })?;
        lease.remove_earlier();
        let (submissions, replies, unsettled, waiters, watchers, tethers) = Default::default();
        let mut controller = Self {
            folder,
            journal,
            queue,
            lease,
            door,
            signals,
            keeper,
            keeper_pid,
            clock,
            next_beat: Instant::now() + HEARTBEAT,
            submissions,
            replies,
            changes: Vec::new(),
            questions: Vec::new(),
            unpublished: Vec::new(),
            book_on_disk: None,
            stoppers: Vec::new(),
            awaits_stopper_until: charter.is_closing.then(|| Instant::now() + STOPPER_PATIENCE),
            is_promising: false,
            unsettled,
            trouble: None,
            waiters,
            watchers,
            tethers,
            is_stopping: false,
        };
        controller.take_in_news().map_err(|error| format!("cannot understand the pool's keeper: {error}"))?;
        if charter.is_closing {
            controller.stop();
        }
        Ok((controller, started))
    }
}
