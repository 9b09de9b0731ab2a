//! Starting the pool's processes, and taking over what an earlier controller has left.
//!
//! Each is started as `muster pool ROLE FOLDER`, reads the pool config on stdin, and says on stdout how it went.

use super::event_log::EventLog;
use super::watchers::{ROOM_WITHOUT_WATCHERS, log_path};
use super::{Clock, Controller, KEEPER, SIGNALS};
use crate::folder::{Folder, FolderLease, HEARTBEAT, KeeperNote};
use crate::journal::Journal;
use crate::journal::format::Micros;
use crate::protocol::{Command, KeeperEvent, KeeperState, Orphans, PoolConfig, ToKeeper};
use crate::queue::Queue;
use crate::recovery::{Convert, Recovered};
use crate::signals::SignalCatcher;
use muster_api::Counts;
use muster_io::{Address, Interest, Link, Listener, Poller, wait_for};
use muster_model::{Grace, printable, resources::JobId};
use muster_node::sys::signals;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::process::Stdio;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

/// How long a controller that only stops the pool waits for the command that has started it.
const STOPPER_TIMEOUT: Duration = Duration::from_secs(10);

/// What a controller has found in the folder, for the command that has started it.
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
    let said = start_process(role, folder, pool_config);
    let said = said.map_err(|error| format!("cannot start the pool's {role}: {error}"))?;
    let silent = |_| format!("the pool's {role} has ended as it started; see '{}'", printable(folder.daemon_log()));
    postcard::from_bytes::<Result<T, String>>(&said).map_err(silent)?
}

fn start_process(role: &str, folder: &Folder, pool_config: &PoolConfig) -> io::Result<Vec<u8>> {
    let daemon_log = File::options().append(true).create(true).mode(0o600).open(folder.daemon_log())?;
    let mut command = std::process::Command::new(std::env::current_exe()?);
    command.args(["pool", role]).arg(folder.path()).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(daemon_log);
    muster_node::sys::process::detach(&mut command, false);
    let mut child = command.spawn()?;
    let input = child.stdin.take().expect("it is piped");
    postcard::to_io(&(muster_io::release(), pool_config), input).map_err(io::Error::other)?;
    let mut said = Vec::new();
    child.stdout.take().expect("it is piped").read_to_end(&mut said)?;
    Ok(said)
}

/// Refuses that of another build, as when muster's file is replaced while the pool starts.
pub fn read_pool_config() -> Result<PoolConfig, String> {
    let mut bytes = Vec::new();
    io::stdin().read_to_end(&mut bytes).map_err(|error| error.to_string())?;
    let from_this_build =
        postcard::take_from_bytes::<&str>(&bytes).ok().filter(|(from, _)| *from == muster_io::release());
    let pool_config = from_this_build.and_then(|(_, rest)| postcard::from_bytes(rest).ok());
    pool_config.ok_or_else(|| "this command is for 'muster pool start' of the same build to run".into())
}

/// Tells the process that started this one how it went, and lets go of it.
pub fn announce<T: Serialize>(result: Result<&T, &String>) {
    if let Ok(bytes) = postcard::to_stdvec(&result) {
        let _ = io::stdout().write_all(&bytes).and_then(|()| io::stdout().flush());
    }
    if let Ok(null) = File::options().read(true).write(true).open("/dev/null") {
        let _ = rustix::stdio::dup2_stdin(&null).and_then(|()| rustix::stdio::dup2_stdout(&null));
    }
}

/// Waits for the keeper, if it is this process's child.
pub(super) fn reap_keeper() {
    let _ = rustix::process::wait(rustix::process::WaitOptions::empty());
}

fn greet(address: &Address, folder: &Folder, poller: &Poller) -> io::Result<FoundKeeper> {
    let asked = Instant::now();
    let mut link = address.dial(&folder.state(), poller, KEEPER)?;
    link.send(&ToKeeper::Controller(Command::Greet));
    link.flush(poller);
    loop {
        wait_for([link.as_fd()], None);
        link.fill()?;
        if let Some(KeeperEvent::State(state)) = link.receive()? {
            let clock = Clock::follow(state.now, asked);
            return Ok(FoundKeeper { link, state: *state, clock, address: address.clone(), orphans: None });
        }
    }
}

/// A keeper that has answered.
struct FoundKeeper {
    link: Link,
    state: KeeperState,
    clock: Clock,
    address: Address,
    /// What may be left of an earlier keeper's jobs. `None` if this one has served the last controller.
    orphans: Option<Orphans>,
}

/// For a keeper that does not answer. `is_dead` says that its host has vouched for that, and `age` is the time since its
/// last controller was known to live.
fn orphans_of(KeeperNote { host_timeout, linger, .. }: KeeperNote, is_dead: bool, age: Duration) -> Orphans {
    let of_dead = Orphans::of_dead_keeper(host_timeout);
    let left = of_dead.longest.max(linger.saturating_add(Grace::default().long)).saturating_sub(age);
    if is_dead {
        Orphans { expected: of_dead.expected.min(left), longest: of_dead.longest.min(left) }
    } else {
        Orphans { expected: left, longest: left }
    }
}

fn find_keeper(
    folder: &Folder,
    lease: &FolderLease,
    pool_config: &PoolConfig,
    poller: &Poller,
) -> Result<FoundKeeper, String> {
    use io::ErrorKind::{ConnectionRefused, NotFound, UnexpectedEof, Unsupported};
    let mut orphans = Orphans::default();
    if let Some(address) = folder.keeper() {
        let error = match greet(&address, folder, poller) {
            Ok(keeper) => return Ok(keeper),
            Err(error) => error,
        };
        if error.kind() == Unsupported {
            return Err(format!(
                "the pool still has running jobs, but {error}; start it with that muster, or end them with 'muster pool stop'"
            ));
        } else if let Some(note) = folder.keeper_note() {
            let is_dead = matches!(error.kind(), ConnectionRefused | NotFound | UnexpectedEof);
            orphans = orphans_of(note, is_dead, lease.time_since_predecessor().unwrap_or_default());
        }
        address.remove_socket(&folder.state());
    }
    let address: Address = spawn("keeper", folder, pool_config)?;
    let keeper =
        greet(&address, folder, poller).map_err(|error| format!("cannot reach the pool's supervisor: {error}"))?;
    Ok(FoundKeeper { orphans: Some(orphans), ..keeper })
}

/// Gives the socket a name that clients can know without reading an address.
fn link_socket(folder: &Folder, address: &Address) -> io::Result<()> {
    let draft = folder.state().join(format!("{}.link", address.socket));
    std::os::unix::fs::symlink(&address.socket, &draft)?;
    fs::rename(&draft, folder.state().join(muster_api::SOCKET))
}

/// Shows other hosts that the controller lives while it does slow work.
fn with_heartbeat<T>(lease: &FolderLease, work: impl FnOnce() -> T) -> T {
    let (running, ended) = mpsc::channel::<()>();
    std::thread::scope(|scope| {
        // Without the thread, another host may take the folder, which this controller then notices.
        let _ = std::thread::Builder::new().spawn_scoped(scope, move || {
            while ended.recv_timeout(HEARTBEAT) == Err(RecvTimeoutError::Timeout) {
                lease.beat();
            }
        });
        let result = work();
        drop(running);
        result
    })
}

/// What a controller has once it has taken over the folder's jobs.
struct Takeover {
    journal: Journal,
    queue: Queue,
    event_log: Option<EventLog>,
    keeper: Link,
    keeper_pid: u32,
    clock: Clock,
    started: Started,
}

impl Takeover {
    fn run(
        folder: &Folder,
        lease: &FolderLease,
        pool_config: &PoolConfig,
        convert: Convert,
        poller: &Poller,
    ) -> Result<Self, String> {
        let failed = |error| folder.problem("write to", error);
        let Recovered { mut job_table, torn_bytes, lost_jobs } = folder.recover(pool_config.accepts_loss, convert)?;
        job_table.drop_unused_texts();
        if pool_config.accepts_loss {
            EventLog::remove(&log_path(folder));
        }
        let mut event_log = EventLog::recover(&log_path(folder), &job_table);
        let FoundKeeper { link, mut state, clock, address, orphans } = find_keeper(folder, lease, pool_config, poller)?;
        let is_only_recording = pool_config.is_closing && orphans.is_some();
        let note = KeeperNote { host_timeout: state.host_timeout, linger: state.linger, is_only_recording };
        state.description = pool_config.description.clone().or(state.description);
        let event_room = if event_log.is_some() { usize::MAX } else { 0 };
        let mut queue = Queue::resume(job_table, state, orphans, event_room, clock.now())?;
        queue.output.records.clear();
        if let Some(log) = &mut event_log {
            log.append(std::mem::take(&mut queue.output.events), crate::micros(clock.now()));
            queue.event_room = ROOM_WITHOUT_WATCHERS;
        }
        let journal = Journal::create(&lease.journal(), queue.job_table().records()).map_err(failed)?;
        // Only now does the journal hold no run of an earlier keeper, which this one would be taken to know.
        folder.set_keeper(&address, note).map_err(failed)?;
        let job_table = queue.job_table();
        let unfinished = job_table.entries().filter(|(_, entry)| entry.counts().unfinished() > 0);
        let started = Started {
            has_taken_back: orphans.is_none(),
            counts: job_table.counts(),
            // What has ended on the way here, such as a job whose agent is gone, is not this start's doing.
            at: crate::micros(clock.now()),
            next_id: job_table.next_id(),
            unfinished: unfinished.map(|(id, _)| id).collect(),
            obstructed: queue.obstructed(),
            torn_bytes: torn_bytes as u64,
            lost_jobs,
        };
        Ok(Self { journal, queue, event_log, keeper: link, keeper_pid: address.pid, clock, started })
    }
}

impl Controller {
    pub fn start(folder: Folder, pool_config: &PoolConfig, convert: Convert) -> Result<(Self, Started), String> {
        // With this blocked, writing past the file size limit fails as on a full disk.
        signals::block(&[signals::SIGXFSZ]);
        let failed = |error| folder.problem("write to", error);
        let signals = SignalCatcher::catch().map_err(failed)?;
        muster_node::limits::raise_open_files();
        let listener = Listener::open(&folder.state(), "controller", &pool_config.addresses).map_err(failed)?;
        listener.poller.add(&signals, SIGNALS, Interest::IN).map_err(failed)?;
        let lease = folder.take(&listener.address)?;
        let takeover =
            with_heartbeat(&lease, || Takeover::run(&folder, &lease, pool_config, convert, &listener.poller))?;
        let Takeover { journal, queue, event_log, keeper, keeper_pid, clock, started } = takeover;
        lease.remove_earlier();
        if let Err(error) = link_socket(&folder, &listener.address) {
            crate::note(format!(
                "only muster's own commands will find the pool, since state/api cannot be made: {error}"
            ));
        }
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
            submissions: Vec::new(),
            replies: Vec::new(),
            changes: Vec::new(),
            questions: Vec::new(),
            is_promising: false,
            job_table_on_disk: None,
            unsettled: Vec::new(),
            journal_error: None,
            errands: super::errands::Errands::new(),
            waiters: Vec::new(),
            event_log,
            watchers: Vec::new(),
            new_watchers: Vec::new(),
            leases: BTreeSet::new(),
            speakers: BTreeSet::new(),
            stoppers: Vec::new(),
            awaits_stopper_until: pool_config.is_closing.then(|| Instant::now() + STOPPER_TIMEOUT),
            idle_timeout: pool_config.idle_timeout,
            last_used: Instant::now(),
            is_stopping: false,
        };
        controller.take_keeper_events().map_err(|error| format!("cannot understand the pool's supervisor: {error}"))?;
        if pool_config.is_closing {
            controller.stop();
        }
        Ok((controller, started))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_jobs_of_a_keeper_that_may_live_are_waited_for_longest() {
        let seconds = |is_dead, age| {
            let five_minutes = Duration::from_secs(300);
            let note = KeeperNote { host_timeout: five_minutes, linger: five_minutes, is_only_recording: false };
            let orphans = orphans_of(note, is_dead, Duration::from_secs(age));
            [orphans.expected.as_secs(), orphans.longest.as_secs()]
        };
        assert_eq!([seconds(true, 0), seconds(false, 30), seconds(false, 3600)], [[3, 318], [300, 300], [0, 0]]);
    }
}
