//! How a running launch is found and asked.
//!
//! Each front listens on an abstract Unix socket, which leaves no file behind however the front ends. Anyone can
//! connect to such a socket or imitate one, so both ends check the other's user.

use muster_io::{Link, Poller};
use muster_message::{Exit, NodeView, Proc};
use serde::{Deserialize, Serialize};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::time::{Duration, Instant};
use std::{collections::BTreeSet, fs, io};

/// What `ps`, `top` or `stacks` asks of a front.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Query {
    /// Answered at once, without the nodes.
    Summary,
    Ranks,
    Stacks,
}

/// A front's answer: its job at one moment.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Snapshot {
    pub elapsed: Duration,
    pub is_stopping: bool,
    pub size: u32,
    /// As a folded list.
    pub hosts: String,
    pub nodes: Vec<(String, NodeView)>,
    /// Each with its host.
    pub ended: Vec<(Proc, String, Exit)>,
}

/// The number goes up whenever the messages change.
fn prefix() -> String {
    format!("muster/launch-1/{}/", rustix::process::geteuid().as_raw())
}

pub fn listen(job_name: &str) -> io::Result<UnixListener> {
    UnixListener::bind_addr(&SocketAddr::from_abstract_name(prefix() + job_name)?)
}

/// The process at the other end, if it is this user's and can be seen from here.
pub fn own_users_pid(socket: &UnixStream) -> Option<u32> {
    let (pid, uid) = muster_node::sys::process::peer(socket).ok()?;
    (uid == rustix::process::geteuid().as_raw() && pid > 0).then_some(pid)
}

/// A connection to the front of a running launch.
pub struct FrontConnection {
    /// The front's.
    pub pid: u32,
    poller: Poller,
    link: Link,
}

/// Connects to each of this user's listeners whose name begins so, and gives its process id too.
pub fn connect_to_all(prefix: &str, except: &str) -> io::Result<Vec<(u32, UnixStream)>> {
    let sockets = fs::read("/proc/net/unix")?;
    let sockets = String::from_utf8_lossy(&sockets);
    let names: BTreeSet<_> = sockets.lines().filter_map(|line| line.split_once(" @")).map(|(_, name)| name).collect();
    let connect = |name: &str| {
        use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
        // A front that is stopped accepts nobody, and a blocking call would wait for it once its queue is full.
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let socket =
            UnixStream::from(rustix::net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None).ok()?);
        rustix::net::connect(&socket, &SocketAddrUnix::new_abstract_name(name.as_bytes()).ok()?).ok()?;
        Some((own_users_pid(&socket)?, socket))
    };
    Ok(names.into_iter().filter(|&name| name.starts_with(prefix) && name != except).filter_map(connect).collect())
}

/// This user's launches on this machine, by their process ids.
pub fn launches() -> io::Result<Vec<FrontConnection>> {
    let link = |(pid, socket)| {
        let poller = Poller::new().ok()?;
        Some(FrontConnection { pid, link: Link::over(socket, &poller, 0).ok()?, poller })
    };
    let mut launches: Vec<_> = connect_to_all(&prefix(), "")?.into_iter().filter_map(link).collect();
    launches.sort_by_key(|launch| launch.pid);
    Ok(launches)
}

impl FrontConnection {
    /// As it was typed, without the folder of muster itself.
    pub fn command(&self) -> String {
        let words = fs::read(format!("/proc/{}/cmdline", self.pid)).unwrap_or_default();
        let words = String::from_utf8_lossy(&words);
        let mut words: Vec<_> = words.split_terminator('\0').collect();
        words.iter_mut().take(1).for_each(|own| *own = own.rsplit('/').next().unwrap_or_default());
        words.into_iter().map(muster_syntax::values::shell_word).collect::<Vec<_>>().join(" ")
    }

    pub fn is_suspended(&self) -> bool {
        fs::read(format!("/proc/{}/status", self.pid))
            .is_ok_and(|status| String::from_utf8_lossy(&status).contains("\nState:\tT"))
    }

    pub fn ask(&mut self, query: Query) {
        self.link.send(&query);
        self.link.flush(&self.poller);
    }

    /// `None` if no answer has come in that time, and an error if the launch has ended.
    pub fn answer(&mut self, timeout: Duration) -> io::Result<Option<Snapshot>> {
        let deadline = Instant::now() + timeout;
        while !self.poller.wait(Some(deadline)).is_empty() {
            self.link.fill()?;
            if let Some(snapshot) = self.link.receive()? {
                return Ok(Some(snapshot));
            }
        }
        Ok(None)
    }
}
