//! The shepherds of one machine, as their parent sees them: forked on demand, reused, and cleared up after.
//!
//! - A shepherd serves one node of one job at a time.
//! - This process is a subreaper. Any child of its own that is no shepherd and is not spared counts as an orphan of a
//!   killed shepherd, and is killed too.
//! - A shepherd that cannot be forked, or that dies, becomes a `Report::Lost` for its job.

use crate::descendants::Census;
use crate::marker::Marker;
use crate::sys::{process, ring::Ring, signals};
use crate::{cleanup, shepherd};
use muster_io::{Background, Interest, Link, Poller, Waker};
use muster_message::{Chunk, Exit, JobKey, Order, Report};
use muster_model::{NodeId, signal};
use rustix::process::{Pid, PidfdFlags, Signal};
use std::collections::HashMap;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};
use std::{io, path::PathBuf, rc::Rc};

/// Which job a shepherd serves, and as which of its nodes.
pub type JobNode = (JobKey, NodeId);

/// How the reason of a `Report::Lost` begins if nothing of the job has run on the node.
pub const NO_SHEPHERD: &str = "cannot start the ranks' parent process";

/// How long the orphans of a killed shepherd get to die of SIGKILL.
const ORPHAN_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Debug)]
struct Shepherd {
    pid: Pid,
    pidfd: OwnedFd,
    /// `None` once the shepherd has been told to go.
    link: Option<Link>,
    ring: Option<Rc<Ring>>,
    job_node: Option<JobNode>,
    cleanup: Vec<PathBuf>,
}

/// Readable when [`ShepherdSet::poll`] has work.
#[derive(Debug)]
pub struct ShepherdSet {
    poller: Poller,
    /// By the token of the link; the pidfd's is one more.
    shepherds: HashMap<u64, Shepherd>,
    job_nodes: HashMap<JobNode, u64>,
    idle: Vec<u64>,
    most_idle: usize,
    next_token: u64,
    unflushed: Vec<u64>,
    reports: Vec<(JobNode, Report)>,
    /// Children that this process has started itself, in sessions of their own.
    spared: Vec<u32>,
    /// This process is the command that was typed, and its shepherds inherit its input and its working folder.
    is_front: bool,
    /// This process is the root of the tree, and no agent.
    pub is_root: bool,
    /// Every shepherd holds it too.
    pub marker: Option<Marker>,
    /// Removes the files of killed shepherds, whose disk may stall.
    cleaner: Background<u64, ()>,
}

impl ShepherdSet {
    /// Makes this process a subreaper.
    pub fn new(is_front: bool) -> io::Result<Self> {
        rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
        // A caller that ignores SIGCHLD would have the kernel throw the children's statuses away.
        signals::restore_default(signals::SIGCHLD);
        Ok(Self {
            poller: Poller::new()?,
            shepherds: HashMap::new(),
            job_nodes: HashMap::new(),
            idle: Vec::new(),
            most_idle: 0,
            next_token: 0,
            unflushed: Vec::new(),
            reports: Vec::new(),
            spared: Vec::new(),
            is_front,
            is_root: is_front,
            marker: None,
            cleaner: Background::new(Waker::new()?),
        })
    }

    /// Lets up to this many shepherds wait for another job when theirs is done. Call it before the first job.
    pub fn keep_idle(&mut self, most: usize) {
        self.most_idle = most;
    }

    /// Forks a shepherd for the first job now, so that it sets itself up while that job is being planned.
    pub fn fork_ahead(&mut self) {
        let forked = self.fork(true);
        self.idle.extend(forked);
    }

    /// Tells a child of this process apart from the orphans of a killed shepherd.
    pub fn spare(&mut self, pid: u32) {
        self.spared.push(pid);
    }

    /// That child has been collected, so its id may be another's.
    pub fn stop_sparing(&mut self, pid: u32) {
        self.spared.retain(|&spared| spared != pid);
    }

    /// Queues the order. `Order::Setup` may fork a shepherd, so the process must then have no further threads but those
    /// of a [`muster_io::Background`].
    pub fn send(&mut self, job_node: JobNode, order: &Order) {
        if let Order::Setup(setup) = order {
            let token = match self.idle.pop().map_or_else(|| self.fork(setup.hands_over_input), Ok) {
                Ok(token) => token,
                Err(error) => {
                    return self.reports.push((job_node, Report::Lost(format!("{NO_SHEPHERD}: {error}"))));
                }
            };
            self.job_nodes.insert(job_node, token);
            self.shepherds.get_mut(&token).expect("an idle shepherd is known").job_node = Some(job_node);
            if setup.node == job_node.1 {
                return self.queue(token, order);
            }
            let setup = muster_message::Setup { node: job_node.1, ..(**setup).clone() };
            return self.queue(token, &Order::Setup(Box::new(setup)));
        }
        if let Some(token) = self.job_nodes.get(&job_node).copied() {
            self.queue(token, order);
        }
    }

    /// Queues the order for every job on this machine.
    pub fn send_to_all(&mut self, order: &Order) {
        for token in Vec::from_iter(self.job_nodes.values().copied()) {
            self.queue(token, order);
        }
    }

    /// Has every job on this machine end as at a SIGTERM of its own, with time for a checkpoint.
    pub fn terminate_all(&self) {
        for shepherd in self.shepherds.values() {
            let _ = rustix::process::pidfd_send_signal(&shepherd.pidfd, rustix::process::Signal::TERM);
        }
    }

    pub fn has_jobs(&self) -> bool {
        !self.job_nodes.is_empty()
    }

    fn queue(&mut self, token: u64, order: &Order) {
        if let Some(link) = self.shepherds.get_mut(&token).and_then(|shepherd| shepherd.link.as_mut()) {
            link.send(order);
            self.unflushed.push(token);
        }
    }

    pub fn flush(&mut self) {
        self.unflushed.dedup();
        for token in self.unflushed.drain(..) {
            for link in self.shepherds.get_mut(&token).into_iter().flat_map(|one| &mut one.link) {
                link.flush(&self.poller);
            }
        }
    }

    fn fork(&mut self, keeps_input: bool) -> io::Result<u64> {
        let (near, far) = UnixStream::pair()?;
        // Output that the socket cannot take has to be moved in the queue.
        let _ = rustix::net::sockopt::set_socket_send_buffer_size(&far, 1 << 20);
        // Out of the way of the numbers that the shepherd keeps for its ranks' descriptors.
        let far = rustix::io::fcntl_dupfd_cloexec(OwnedFd::from(far), crate::sys::spawn::PMI_FD + 1)?;
        let token = self.next_token;
        let role = shepherd::ShepherdRole {
            is_fronts_child: self.is_front,
            is_roots_child: self.is_root,
            keeps_input: keeps_input && self.is_front,
            serves_many: self.most_idle > 0,
        };
        self.next_token += 2;
        let kept: Vec<_> = self.marker.iter().map(|it| it.as_fd().as_raw_fd()).chain([far.as_raw_fd()]).collect();
        let ring = Ring::new().map(Rc::new);
        let pid = process::fork(&kept, || shepherd::run(far, ring.clone(), role))?;
        let pidfd = rustix::process::pidfd_open(pid, PidfdFlags::empty())?;
        self.poller.add(&pidfd, token + 1, Interest::IN)?;
        let link = Some(Link::over(near, &self.poller, token)?);
        self.shepherds.insert(token, Shepherd { pid, pidfd, link, ring, job_node: None, cleanup: Vec::new() });
        Ok(token)
    }

    /// Whether reports are waiting even though the descriptor may not be readable.
    pub fn has_reports(&self) -> bool {
        !self.reports.is_empty()
    }

    /// What the shepherds have said. A job and node's last report is `Done` or `Lost`.
    pub fn poll(&mut self) -> Vec<(JobNode, Report)> {
        for token in self.poller.ready() {
            if token % 2 == 0 { _ = self.listen(token) } else { self.bury(token - 1) }
        }
        std::mem::take(&mut self.reports)
    }

    /// Says whether more may be there to read.
    fn listen(&mut self, token: u64) -> bool {
        let Some(shepherd) = self.shepherds.get_mut(&token) else { return false };
        let Some(link) = &mut shepherd.link else { return false };
        link.flush(&self.poller);
        let filled = link.fill();
        let mut stays = filled.is_ok();
        while let Some(report) = link.receive().inspect_err(|_| stays = false).ok().flatten() {
            match (report, shepherd.job_node) {
                (Report::CleanupPaths(path), _) => shepherd.cleanup.push(path.into()),
                (Report::SharedOutput { chunk, length }, job_node) => {
                    let bytes = shepherd.ring.as_ref().and_then(|ring| ring.take(length));
                    stays &= bytes.is_some();
                    self.reports.extend(job_node.zip(bytes.map(|bytes| Report::Output(Chunk { bytes, ..chunk }))));
                }
                (Report::Done, Some(job_node)) => {
                    self.reports.push((job_node, Report::Done));
                    self.job_nodes.remove(&job_node);
                    shepherd.job_node = None;
                    shepherd.cleanup = Vec::new();
                    stays &= self.idle.len() < self.most_idle;
                    self.idle.push(token);
                }
                (report, job_node) => self.reports.extend(job_node.map(|job_node| (job_node, report))),
            }
        }
        if !stays {
            self.dismiss(token);
        }
        filled.is_ok_and(|length| length > 0)
    }

    fn dismiss(&mut self, token: u64) {
        self.idle.retain(|&idle| idle != token);
        if let Some(link) = self.shepherds.get_mut(&token).and_then(|one| one.link.take()) {
            link.close(&self.poller);
        }
    }

    fn bury(&mut self, token: u64) {
        while self.listen(token) {}
        self.dismiss(token);
        let Some(shepherd) = self.shepherds.remove(&token) else { return };
        self.poller.remove(&shepherd.pidfd);
        let exit = process::reap(shepherd.pid).map_or(Exit::Code(0), |(exit, _)| exit);
        if exit != Exit::Code(0) {
            self.kill_orphans();
            self.cleaner.run(token, move || {
                for path in &shepherd.cleanup {
                    cleanup::remove(path);
                }
            });
        }
        if let Some(job_node) = shepherd.job_node {
            let how = match exit {
                Exit::Signal(number) => format!("was killed by {}", signal::name(number)),
                Exit::Code(_) => "has failed".into(),
            };
            self.job_nodes.remove(&job_node);
            self.reports.push((
                job_node,
                Report::Lost(format!("the ranks' parent process (pid {}) {how}", shepherd.pid.as_raw_pid())),
            ));
        }
    }

    /// A shepherd has a session of its own, so none of its descendants is in this process's. Children that are, or
    /// that are older than this process, came with it through exec and are not muster's to end.
    fn kill_orphans(&self) {
        let give_up = Instant::now() + ORPHAN_TIMEOUT;
        let known = self.shepherds.values().map(|shepherd| shepherd.pid.as_raw_pid() as u32);
        let known: Vec<_> = known.chain(self.spared.iter().copied()).collect();
        while Instant::now() < give_up {
            let census = Census::take();
            let Some(own) = census.own else { return };
            let mut orphans = census.children();
            orphans.retain(|child| {
                child.session != own.session && child.started >= own.started && !known.contains(&(child.pid as u32))
            });
            if orphans.is_empty() {
                return;
            }
            for process in census.families(orphans.clone()).iter() {
                process.signal(Signal::KILL);
            }
            std::thread::sleep(Duration::from_millis(2));
            for pid in orphans.iter().filter_map(|orphan| Pid::from_raw(orphan.pid)) {
                let _ = process::reap(pid);
            }
        }
    }

    /// Makes the job's shepherds end it, and hears no more of it.
    pub fn abandon(&mut self, job: JobKey) {
        for (_, token) in self.job_nodes.extract_if(|job_node, _| job_node.0 == job).collect::<Vec<_>>() {
            self.shepherds.get_mut(&token).expect("a job's node has a shepherd").job_node = None;
            self.dismiss(token);
        }
    }

    /// Makes every shepherd end its job, and waits until all have gone.
    pub fn close(mut self) {
        for token in self.shepherds.keys().copied().collect::<Vec<_>>() {
            self.dismiss(token);
        }
        while !self.shepherds.is_empty() {
            for token in self.poller.wait(None) {
                self.bury(token & !1);
            }
        }
        self.cleaner.finish();
    }
}

impl AsFd for ShepherdSet {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.poller.as_fd()
    }
}
