//! How the controller and the keeper are reached: a Unix socket on their own host, and Noise over TCP from others.

use crate::folder::Folder;
use muster_fabric::noise_listener::{Channel, HandshakeResult, Key, NoiseListener};
use muster_model::printable;
use muster_node::{Interest, Link, Poller, machine};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use std::collections::{BTreeSet, HashMap};
use std::fs::{self, File};
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::Instant;

/// Messages have no version of their own, so both ends must be this release.
const RELEASE: &str = env!("CARGO_PKG_VERSION");

/// The tokens up to this one are the owner's, in the poller that it shares with its listener.
pub const OWN_TOKENS: u64 = 7;
const SOCKET: u64 = OWN_TOKENS + 1;
const NOISE_LISTENER: u64 = OWN_TOKENS + 2;

/// A caller takes two descriptors, and half of all are kept for other work. Further callers wait their turn.
const DESCRIPTORS_PER_CALLER: u64 = 4;

/// It holds the key, so only the owner may read a file of it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Address {
    pub release: String,
    pub host: String,
    pub pid: u32,
    /// Within the folder of the pool's state.
    pub socket: String,
    pub ports: Vec<SocketAddr>,
    key: String,
}

impl Address {
    pub(crate) fn read(path: &Path) -> Option<Self> {
        serde_json::from_slice(&fs::read(path).ok()?).ok()
    }

    pub fn is_here(&self) -> bool {
        self.host == machine::host_name()
    }

    pub(crate) fn remove_socket(&self, folder: &Folder) {
        let _ = fs::remove_file(folder.state().join(&self.socket));
    }

    fn open(&self, folder: &Folder, poller: &Poller, token: u64) -> io::Result<Link> {
        if self.is_here() {
            let socket = at_short_path(folder, &self.socket, |path| UnixStream::connect(path))?;
            return if is_own(&socket) {
                Link::over(socket, poller, token)
            } else {
                Err(io::ErrorKind::PermissionDenied.into())
            };
        } else if self.ports.is_empty() {
            return Err(io::Error::other(format!("it takes commands only on {}", printable(&self.host))));
        }
        let mut channel = NoiseListener::new(self.key.parse()?)?.reach_any(&self.ports)?;
        channel.greet(&())?;
        over_tcp(channel, poller, token)
    }

    /// The error is `Unsupported` if somebody is there, but of another release.
    pub fn dial(&self, folder: &Folder, poller: &Poller, token: u64) -> io::Result<Link> {
        let link = self.open(folder, poller, token)?;
        if self.release != RELEASE {
            let problem = format!("it is run by muster {}, and this is {RELEASE}; use that", printable(&self.release));
            return Err(io::Error::new(io::ErrorKind::Unsupported, problem));
        }
        Ok(link)
    }
}

pub fn answers(folder: &Folder, address: &Address) -> bool {
    Poller::new().and_then(|poller| address.open(folder, &poller, 0)).is_ok()
}

/// A socket's path may have only 107 bytes, so it is reached through a descriptor of its folder.
fn at_short_path<T>(folder: &Folder, name: &str, open: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    let state = File::open(folder.state())?;
    open(format!("/proc/self/fd/{}/{name}", state.as_raw_fd()).as_ref())
}

fn is_own(socket: &UnixStream) -> bool {
    rustix::net::sockopt::socket_peercred(socket).is_ok_and(|peer| peer.uid == rustix::process::geteuid())
}

/// A peer whose host has died must not hold its place for good.
fn over_tcp(channel: Channel, poller: &Poller, token: u64) -> io::Result<Link> {
    use rustix::net::sockopt;
    sockopt::set_socket_keepalive(&channel.socket, true)?;
    sockopt::set_tcp_keepidle(&channel.socket, std::time::Duration::from_secs(30))?;
    sockopt::set_tcp_keepintvl(&channel.socket, std::time::Duration::from_secs(5))?;
    channel.into_link(poller, token)
}

/// One connection, for as long as it lasts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ClientId(u64);

#[derive(Debug)]
pub enum ClientEvent<T> {
    Said(ClientId, T),
    Left(ClientId),
}

/// The listening end, with the links of all who have come in.
#[derive(Debug)]
pub struct Listener {
    pub poller: Poller,
    pub address: Address,
    path: PathBuf,
    listener: UnixListener,
    noise_listener: NoiseListener,
    links: HashMap<ClientId, Link>,
    unflushed: BTreeSet<ClientId>,
    next_token: u64,
    most_callers: usize,
    is_open: bool,
}

impl Listener {
    /// `role` starts the socket's name. A port is opened on each of the addresses that allows it.
    pub fn open(folder: &Folder, role: &str, addresses: &[IpAddr]) -> io::Result<Self> {
        muster_node::limits::raise_open_files();
        let (poller, key, socket) = (Poller::new()?, Key::fresh()?, format!("{role}-{:016x}", muster_node::random()));
        let mut noise_listener = NoiseListener::new(key)?;
        let ports = addresses.iter().filter_map(|&address| noise_listener.listen(address).ok()).collect();
        let listener = at_short_path(folder, &socket, |path| UnixListener::bind(path))?;
        listener.set_nonblocking(true)?;
        let (path, host, pid) = (folder.state().join(&socket), machine::host_name(), std::process::id());
        let descriptors = rustix::process::getrlimit(rustix::process::Resource::Nofile).current.unwrap_or(u64::MAX);
        let mut listener = Self {
            address: Address { release: RELEASE.into(), host, pid, socket, ports, key: key.to_string() },
            most_callers: (descriptors / DESCRIPTORS_PER_CALLER) as usize,
            poller,
            path,
            listener,
            noise_listener,
            links: HashMap::new(),
            unflushed: BTreeSet::new(),
            next_token: NOISE_LISTENER,
            is_open: false,
        };
        listener.poller.add(&listener.noise_listener, NOISE_LISTENER, Interest::IN)?;
        listener.open_if_there_is_room();
        Ok(listener)
    }

    fn open_if_there_is_room(&mut self) {
        match (self.is_open, self.links.len() < self.most_callers) {
            (false, true) => self.is_open = self.poller.add(&self.listener, SOCKET, Interest::IN).is_ok(),
            (true, false) => (self.poller.remove(&self.listener), self.is_open = false).1,
            _ => {}
        }
    }

    fn admit(&mut self, link: impl FnOnce(&Poller, u64) -> io::Result<Link>) {
        self.next_token += 1;
        self.links.extend(link(&self.poller, self.next_token).map(|link| (ClientId(self.next_token), link)));
        self.open_if_there_is_room();
    }

    /// Waits for something to happen. Gives the owner's tokens that are ready, and what the callers have done.
    pub fn wait<T: DeserializeOwned>(&mut self, deadline: Option<Instant>) -> (Vec<u64>, Vec<ClientEvent<T>>) {
        let (mut tokens, mut client_events) =
            (self.poller.wait(deadline.into_iter().chain(self.noise_listener.deadline()).min()), Vec::new());
        if tokens.contains(&NOISE_LISTENER) || self.noise_listener.deadline().is_some() {
            for handshake_result in self.noise_listener.poll::<()>(Instant::now()) {
                let HandshakeResult::Admitted(channel, ()) = handshake_result else { continue };
                self.admit(|poller, token| over_tcp(channel, poller, token));
            }
        }
        while let Some((socket, _)) =
            (tokens.contains(&SOCKET) && self.is_open).then(|| self.listener.accept().ok()).flatten()
        {
            if is_own(&socket) {
                self.admit(|poller, token| Link::over(socket, poller, token));
            }
        }
        for caller in tokens.extract_if(.., |token| *token > OWN_TOKENS).map(ClientId) {
            if self.listen(caller, &mut client_events).is_err() {
                self.dismiss(caller);
                client_events.push(ClientEvent::Left(caller));
            }
        }
        (tokens, client_events)
    }

    fn listen<T: DeserializeOwned>(
        &mut self,
        caller: ClientId,
        client_events: &mut Vec<ClientEvent<T>>,
    ) -> io::Result<()> {
        let Some(link) = self.links.get_mut(&caller) else { return Ok(()) };
        link.flush(&self.poller);
        link.fill()?;
        while let Some(message) = link.receive()? {
            client_events.push(ClientEvent::Said(caller, message));
        }
        Ok(())
    }

    /// Queues the message for the next flush, unless the caller has left.
    pub fn send(&mut self, caller: ClientId, message: &impl Serialize) {
        if let Some(link) = self.links.get_mut(&caller) {
            link.send(message);
            self.unflushed.insert(caller);
        }
    }

    /// How many more may come in.
    pub fn room(&self) -> usize {
        self.most_callers.saturating_sub(self.links.len())
    }

    pub fn backlog(&self, caller: ClientId) -> usize {
        self.links.get(&caller).map_or(0, Link::backlog)
    }

    pub fn flush(&mut self) {
        for caller in std::mem::take(&mut self.unflushed) {
            self.links.get_mut(&caller).into_iter().for_each(|link| link.flush(&self.poller));
        }
    }

    pub fn dismiss(&mut self, caller: ClientId) {
        self.links.remove(&caller).into_iter().for_each(|link| link.close(&self.poller));
        self.open_if_there_is_room();
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

/// The calling end. It is readable when [`Connection::poll`] has work.
#[derive(Debug)]
pub struct Connection {
    poller: Poller,
    link: Link,
}

impl Connection {
    pub fn to(address: &Address, folder: &Folder) -> io::Result<Self> {
        let poller = Poller::new()?;
        Ok(Self { link: address.dial(folder, &poller, 0)?, poller })
    }

    /// Queues the message for the next flush or wait.
    pub fn send(&mut self, message: &impl Serialize) {
        self.link.send(message);
    }

    pub fn flush(&mut self) {
        self.link.flush(&self.poller);
    }

    /// From now on it is never readable.
    pub fn hang_up(&mut self) {
        self.poller.remove(&self.link);
    }

    /// The next message, if one is there.
    pub fn poll<T: DeserializeOwned>(&mut self) -> io::Result<Option<T>> {
        loop {
            if let Some(message) = self.link.receive()? {
                return Ok(Some(message));
            } else if self.link.fill()? == 0 {
                return Ok(None);
            }
        }
    }

    /// Waits for the next message.
    pub fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        loop {
            self.flush();
            match self.poll()? {
                Some(message) => return Ok(message),
                None => self.poller.wait(None),
            };
        }
    }
}

impl AsFd for Connection {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.poller.as_fd()
    }
}
