//! Where a listener is reached: a Unix socket on its own host, and Noise over TCP from others.

use crate::{Channel, Link, NoiseListener, Poller};
use muster_model::printable;
use rustix::net::sockopt;
use serde::{Deserialize, Serialize};
use std::fs::{self, File};
use std::io;
use std::net::SocketAddr;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

/// All that a client needs to reach a [`crate::Listener`]. It holds the key, so only the owner may read a file of it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Address {
    /// As [`crate::release`] gives it. The first release has no build in it.
    pub release: String,
    pub host: String,
    pub pid: u32,
    /// Within the folder in which the listener was opened.
    pub socket: String,
    pub ports: Vec<SocketAddr>,
    pub(crate) key: String,
}

impl Address {
    pub fn is_here(&self) -> bool {
        self.host == host_name()
    }

    pub fn remove_socket(&self, folder: &Path) {
        let _ = fs::remove_file(folder.join(&self.socket));
    }

    /// Blocks until the link is made, whichever release listens.
    pub fn open(&self, folder: &Path, poller: &Poller, token: u64) -> io::Result<Link> {
        if self.is_here() {
            let socket = at_short_path(folder, &self.socket, |path| UnixStream::connect(path))?;
            if !is_own(&socket) {
                return Err(io::ErrorKind::PermissionDenied.into());
            }
            return Link::over(socket, poller, token);
        } else if self.ports.is_empty() {
            return Err(io::Error::other(format!("it takes commands only on {}", printable(&self.host))));
        }
        let mut channel = NoiseListener::new(self.key.parse()?)?.reach_any(&self.ports)?;
        channel.greet(&())?;
        over_tcp(channel, poller, token)
    }

    /// For messages without a version of their own. The error is `Unsupported` if another build listens.
    pub fn dial(&self, folder: &Path, poller: &Poller, token: u64) -> io::Result<Link> {
        let link = self.open(folder, poller, token)?;
        if !self.is_same_build() {
            return Err(self.other_build());
        }
        Ok(link)
    }

    pub fn build(&self) -> Option<&str> {
        self.release.split_once('+').map(|(_, build)| build)
    }

    pub fn is_same_build(&self) -> bool {
        self.release == crate::release()
    }

    /// The error for a listener that this build cannot talk to.
    pub fn other_build(&self) -> io::Error {
        let problem = match self.build() {
            Some(_) => format!("it is run by another build of muster, {}", printable(&self.release)),
            None => format!("it is run by an older muster, {}", printable(&self.release)),
        };
        io::Error::new(io::ErrorKind::Unsupported, problem)
    }

    /// Whether anybody listens there.
    pub fn answers(&self, folder: &Path) -> bool {
        Poller::new().and_then(|poller| self.open(folder, &poller, 0)).is_ok()
    }
}

pub(crate) fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// A socket's path may have only 107 bytes, so it is reached through a descriptor of its folder.
pub(crate) fn at_short_path<T>(folder: &Path, name: &str, open: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    let folder = File::open(folder)?;
    open(format!("/proc/self/fd/{}/{name}", folder.as_raw_fd()).as_ref())
}

pub(crate) fn is_own(socket: &UnixStream) -> bool {
    sockopt::socket_peercred(socket).is_ok_and(|peer| peer.uid == rustix::process::geteuid())
}

/// A peer whose host has died must not hold its place for good, but an outage of ten minutes costs no connection.
pub(crate) fn over_tcp(channel: Channel, poller: &Poller, token: u64) -> io::Result<Link> {
    sockopt::set_socket_keepalive(&channel.socket, true)?;
    sockopt::set_tcp_keepidle(&channel.socket, Duration::from_secs(30))?;
    sockopt::set_tcp_keepintvl(&channel.socket, Duration::from_secs(15))?;
    sockopt::set_tcp_keepcnt(&channel.socket, 40)?;
    channel.into_link(poller, token)
}
