//! Starting the pool's processes, and taking over what an earlier controller has left.
//!
//! Each is started as `muster pool ROLE FOLDER`, reads the pool config on stdin, and says on stdout how it went.

use super::{Clock, Controller, KEEPER, SIGNALS};
use crate::folder::{Folder, HEARTBEAT, Lease};
use crate::job_table::Counts;
use crate::journal::Journal;
use crate::journal::format::Micros;
use crate::protocol::{Command, KeeperEvent, KeeperState, PoolConfig, ToKeeper};
use crate::queue::Queue;
use crate::recovery::{Convert, Recovered};
use crate::signals::Signals;
use muster_io::{Address, Interest, Link, Listener, Poller, wait_for};
use muster_model::{printable, resources::JobId};
use muster_node::sys::signals;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::process::Stdio;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

/// How long a controller that only stops the pool waits for the command that has started it.
const STOPPER_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Started {
    /// The keeper of an earlier controller was still there, with its hosts.
    pub has_taken_back: bool,
    pub counts: Counts,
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
pub fn spawn<T: DeserializeOwned>(role: &str, folder: &Folder, pool_config: &PoolConfig) -> Result<T, String> {
    let said = (|| {
        let daemon_log = File::options().append(true).create(true).mode(0o600).open(folder.daemon_log())?;
        let mut command = std::process::Command::new(std::env::current_exe()?);
        command.args(["pool", role]).arg(folder.path()).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(daemon_log);
        muster_node::sys::process::detach(&mut command, false);
        let (mut child, mut said) = (command.spawn()?, Vec::new());
        postcard::to_io(pool_config, child.stdin.take().expect("it is piped")).map_err(io::Error::other)?;
        child.stdout.take().expect("it is piped").read_to_end(&mut said).map(|_| said)
    })();
    let said = said.map_err(|error| format!("cannot start the pool's {role}: {error}"))?;
    let silent = |_| format!("the pool's {role} has ended as it started; see '{}'", printable(folder.daemon_log()));
    postcard::from_bytes::<Result<T, String>>(&said).map_err(silent)?
}

pub fn read_pool_config() -> Result<PoolConfig, String> {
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
    let mut link = address.dial(&folder.state(), poller, KEEPER)?;
    link.send(&ToKeeper::Controller(Command::Greet));
    link.flush(poller);
    loop {
        wait_for([link.as_fd()], None);
        link.fill()?;
        if let Some(KeeperEvent::State(state)) = link.receive()? {
            return Ok((link, *state));
        }
    }
}

/// Also says whether the keeper was there already.
fn find_keeper(
    folder: &Folder,
    pool_config: &PoolConfig,
    poller: &Poller,
) -> Result<(Link, KeeperState, Address, bool), String> {
    match folder.keeper().map(|address| (greet(&address, folder, poller), address)) {
        Some((Ok((link, state)), address)) => return Ok((link, state, address, true)),
        Some((Err(error), _)) if error.kind() == io::ErrorKind::Unsupported => {
            return Err(format!("the pool still has running jobs, but {error}"));
        }
        _ => folder.forget_keeper(),
    }
    let address: Address = spawn("keeper", folder, pool_config)?;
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
    pub fn start(folder: Folder, pool_config: &PoolConfig, convert: Convert) -> Result<(Self, Started), String> {
        // With this blocked, writing past the file size limit fails as on a full disk.
        signals::block(&[signals::SIGXFSZ]);
        let failed = |error| folder.problem("write to", error);
        let signals = Signals::catch().map_err(failed)?;
        muster_node::limits::raise_open_files();
        let listener = Listener::open(&folder.state(), "controller", &pool_config.addresses).map_err(failed)?;
        listener.poller.add(&signals, SIGNALS, Interest::IN).map_err(failed)?;
        let (lease, clock) = (folder.take(&listener.address)?, Clock(Instant::now(), crate::wall_clock()));
        let (journal, queue, keeper, keeper_pid, started) = with_heartbeat(&lease, || {
            let Recovered { job_table, torn_bytes, lost_jobs } = folder.recover(pool_config.accepts_loss, convert)?;
            let (keeper, mut state, address, has_taken_back) = find_keeper(&folder, pool_config, &listener.poller)?;
            state.description = pool_config.description.clone().or(state.description);
            let mut queue = Queue::resume(job_table, state, has_taken_back, clock.now())?;
            queue.output.records.clear();
            let journal = Journal::create(&lease.journal(), queue.job_table().records()).map_err(failed)?;
            // Only now does the journal hold no run of an earlier keeper, which this one would be taken to know.
            folder.set_keeper(&address).map_err(failed)?;
            let job_table = queue.job_table();
            let unfinished = job_table.entries().filter(|(_, entry)| entry.counts().unfinished() > 0);
            let started = Started {
                has_taken_back,
                counts: job_table.counts(),
                // What has ended on the way here, such as a job whose agent is gone, is not this start's doing.
                at: crate::micros(clock.now()),
                next_id: job_table.next_id(),
                unfinished: unfinished.map(|(id, _)| id).collect(),
                obstructed: queue.obstructed(),
                torn_bytes: torn_bytes as u64,
                lost_jobs,
            };
            Ok::<_, String>((journal, queue, keeper, address.pid, started))
        })?;
        lease.remove_earlier();
        let (submissions, replies, unsettled, waiters, watchers, leases) = Default::default();
        let mut controller = Self {
            folder,
            journal,
            queue,
            lease,
            listener,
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
            job_table_on_disk: None,
            stoppers: Vec::new(),
            awaits_stopper_until: pool_config.is_closing.then(|| Instant::now() + STOPPER_TIMEOUT),
            is_promising: false,
            unsettled,
            journal_error: None,
            waiters,
            watchers,
            leases,
            is_stopping: false,
        };
        controller.take_keeper_events().map_err(|error| format!("cannot understand the pool's keeper: {error}"))?;
        if pool_config.is_closing {
            controller.stop();
        }
        Ok((controller, started))
    }
}
