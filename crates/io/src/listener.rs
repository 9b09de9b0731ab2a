//! Takes the connections of this user's clients, on a Unix socket and by Noise over TCP, and holds their links.

use crate::address::{at_short_path, host_name, is_own, over_tcp};
use crate::{Address, Framing, HandshakeResult, Interest, Key, Link, NoiseListener, Poller, Postcard, Unframe};
use serde::Serialize;
use std::collections::{BTreeSet, HashMap};
use std::marker::PhantomData;
use std::net::IpAddr;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::time::Instant;
use std::{fs, io};

/// The tokens up to this one are the owner's, in the poller that it shares with its listener.
pub const OWN_TOKENS: u64 = 7;
const SOCKET: u64 = OWN_TOKENS + 1;
const NOISE_LISTENER: u64 = OWN_TOKENS + 2;

/// A client takes two descriptors, and half of all are kept for other work. Further clients wait their turn.
const DESCRIPTORS_PER_CLIENT: u64 = 4;

/// One connection, for as long as it lasts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ClientId(pub u64);

/// What a client has done.
#[derive(Debug)]
pub enum ClientEvent<T> {
    Said(ClientId, T),
    Left(ClientId),
}

/// The listening end, with the links of all who have come in.
#[derive(Debug)]
pub struct Listener<F = Postcard> {
    pub poller: Poller,
    pub address: Address,
    path: PathBuf,
    socket: UnixListener,
    noise_listener: NoiseListener,
    links: HashMap<ClientId, Link>,
    unflushed: BTreeSet<ClientId>,
    next_token: u64,
    newest_at_last_look: u64,
    most_clients: usize,
    is_open: bool,
    framing: PhantomData<F>,
}

impl<F: Framing> Listener<F> {
    /// The socket is made in `folder`, and `role` starts its name. A port is opened on each of the addresses that allows
    /// it. The limit on open files, as it is now, bounds the number of clients.
    pub fn open(folder: &Path, role: &str, addresses: &[IpAddr]) -> io::Result<Self> {
        let key = Key::fresh()?;
        let name = format!("{role}-{}", &Key::fresh()?.to_string()[..16]);
        let mut noise_listener = NoiseListener::new(key)?;
        let ports = addresses.iter().filter_map(|&address| noise_listener.listen(address).ok()).collect();
        let socket = at_short_path(folder, &name, |path| UnixListener::bind(path))?;
        socket.set_nonblocking(true)?;
        let descriptors = rustix::process::getrlimit(rustix::process::Resource::Nofile).current.unwrap_or(u64::MAX);
        let mut listener = Self {
            path: folder.join(&name),
            address: Address {
                release: crate::release().into(),
                host: host_name(),
                pid: std::process::id(),
                socket: name,
                ports,
                key: key.to_string(),
            },
            most_clients: (descriptors / DESCRIPTORS_PER_CLIENT) as usize,
            poller: Poller::new()?,
            socket,
            noise_listener,
            links: HashMap::new(),
            unflushed: BTreeSet::new(),
            next_token: NOISE_LISTENER,
            newest_at_last_look: 0,
            is_open: false,
            framing: PhantomData,
        };
        listener.poller.add(&listener.noise_listener, NOISE_LISTENER, Interest::IN)?;
        listener.open_if_there_is_room();
        Ok(listener)
    }

    fn open_if_there_is_room(&mut self) {
        let has_room = self.room() > 0;
        if has_room && !self.is_open {
            self.is_open = self.poller.add(&self.socket, SOCKET, Interest::IN).is_ok();
        } else if !has_room && self.is_open {
            self.poller.remove(&self.socket);
            self.is_open = false;
        }
    }

    fn admit(&mut self, link: impl FnOnce(&Poller, u64) -> io::Result<Link>) {
        self.next_token += 1;
        if let Ok(link) = link(&self.poller, self.next_token) {
            self.links.insert(ClientId(self.next_token), link);
        }
        self.open_if_there_is_room();
    }

    /// Waits for something to happen. Gives the owner's tokens that are ready, and what the clients have done.
    pub fn wait<T>(&mut self, deadline: Option<Instant>) -> (Vec<u64>, Vec<ClientEvent<T>>)
    where
        F: Unframe<T>,
    {
        let mut tokens = self.poller.wait(deadline.into_iter().chain(self.noise_listener.deadline()).min());
        if tokens.contains(&NOISE_LISTENER) || self.noise_listener.deadline().is_some() {
            for result in self.noise_listener.poll::<()>(Instant::now()) {
                if let HandshakeResult::Admitted(channel, ()) = result {
                    self.admit(|poller, token| over_tcp(channel, poller, token));
                }
            }
        }
        while tokens.contains(&SOCKET)
            && self.is_open
            && let Ok((socket, _)) = self.socket.accept()
        {
            if is_own(&socket) {
                self.admit(|poller, token| Link::over(socket, poller, token));
            }
        }
        let mut events = Vec::new();
        for client in tokens.extract_if(.., |token| *token > OWN_TOKENS).map(ClientId) {
            if self.listen(client, &mut events).is_err() {
                self.dismiss(client);
                events.push(ClientEvent::Left(client));
            }
        }
        (tokens, events)
    }

    fn listen<T>(&mut self, client: ClientId, events: &mut Vec<ClientEvent<T>>) -> io::Result<()>
    where
        F: Unframe<T>,
    {
        let Some(link) = self.links.get_mut(&client) else { return Ok(()) };
        link.flush(&self.poller);
        link.fill()?;
        while let Some(message) = link.receive_as::<F, T>()? {
            events.push(ClientEvent::Said(client, message));
        }
        Ok(())
    }

    /// Queues the message for the next flush, unless the client has left.
    pub fn send(&mut self, client: ClientId, message: &impl Serialize) {
        if let Some(link) = self.links.get_mut(&client) {
            link.send_as::<F>(message);
            self.unflushed.insert(client);
        }
    }

    /// Those who were let in before the last call, and so have had a while to speak.
    pub fn older_clients(&mut self) -> impl Iterator<Item = ClientId> + use<F> {
        let newest = std::mem::replace(&mut self.newest_at_last_look, self.next_token);
        Vec::from_iter(self.links.keys().copied().filter(|client| client.0 <= newest)).into_iter()
    }

    /// How many more may come in.
    pub fn room(&self) -> usize {
        self.most_clients.saturating_sub(self.links.len())
    }

    /// The bytes that the client has not taken yet.
    pub fn backlog(&self, client: ClientId) -> usize {
        self.links.get(&client).map_or(0, Link::backlog)
    }

    pub fn flush(&mut self) {
        for client in std::mem::take(&mut self.unflushed) {
            self.flush_to(client);
        }
    }

    pub fn flush_to(&mut self, client: ClientId) {
        if let Some(link) = self.links.get_mut(&client) {
            link.flush(&self.poller);
        }
    }

    pub fn dismiss(&mut self, client: ClientId) {
        if let Some(link) = self.links.remove(&client) {
            link.close(&self.poller);
        }
        self.open_if_there_is_room();
    }
}

impl<F> Drop for Listener<F> {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}
