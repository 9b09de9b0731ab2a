//! Makes TCP links, in both directions, with those who hold the key. No handshake waits for another.
//!
//! - A caller is admitted only after a greeting under the new session's keys, which a replay cannot produce.
//! - Nothing past the greeting is read, so the link that follows loses no byte.
//! - Unfinished handshakes are bounded in number and in time.

use crate::noise::{HANDSHAKE, Noise, TAG};
use crate::{Interest, Key, Link, Poller, wait_for};
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketFlags, SocketType};
use serde::{Serialize, de::DeserializeOwned};
use snow::HandshakeState;
use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

const TIMEOUT: Duration = Duration::from_secs(10);
/// Beyond this many unfinished handshakes from outside, the oldest makes room.
const MOST_CALLERS: usize = 256;
/// A greeting has a fixed size, so that nothing that follows it is read too early.
const GREETING: usize = 512;

/// A connection whose other end holds the key.
#[derive(Debug)]
pub struct Channel {
    pub socket: TcpStream,
    noise: Noise,
}

impl Channel {
    /// The dialling end's first words, without which the other end does not admit it. They prove that its handshake
    /// was no replay.
    pub fn greet(&mut self, greeting: &impl Serialize) -> io::Result<()> {
        let mut plain = [0; GREETING];
        let mut sealed = Vec::new();
        postcard::to_slice(greeting, &mut plain).map_err(io::Error::other)?;
        self.noise.seal(&plain, &mut sealed);
        self.socket.write_all(&sealed)
    }

    pub fn into_link(self, poller: &Poller, token: u64) -> io::Result<Link> {
        let mut link = Link::over(self.socket, poller, token)?;
        link.encrypt(self.noise);
        Ok(link)
    }
}

/// How a handshake has ended. `G` is the greeting of a peer that has dialled in.
#[derive(Debug)]
pub enum HandshakeResult<G> {
    /// With the tag that was given to [`NoiseListener::dial`].
    Dialled(u64, io::Result<Channel>),
    Admitted(Channel, G),
}

#[derive(Debug)]
enum HandshakeStage {
    Connecting,
    AwaitsAnswer(Box<HandshakeState>),
    AwaitsOpening,
    AwaitsGreeting(Noise),
}

#[derive(Debug)]
struct Pending {
    socket: TcpStream,
    /// `None` for a caller.
    tag: Option<u64>,
    stage: HandshakeStage,
    received: Vec<u8>,
    deadline: Instant,
}

/// Readable when [`NoiseListener::poll`] has work.
#[derive(Debug)]
pub struct NoiseListener {
    key: Key,
    poller: Poller,
    listeners: BTreeMap<u64, TcpListener>,
    /// Oldest first.
    pending: BTreeMap<u64, Pending>,
    next_token: u64,
}

fn stream_socket(address: SocketAddr) -> io::Result<std::os::fd::OwnedFd> {
    let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    Ok(rustix::net::socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK, None)?)
}

fn sum_up(problems: &[(SocketAddr, io::Error)]) -> io::Error {
    let is_refusal = |(_, error): &&(SocketAddr, io::Error)| error.kind() == io::ErrorKind::ConnectionRefused;
    // Some addresses, such as those of containers' bridges, are the same on every host.
    let is_foreign = |(address, _): &(SocketAddr, io::Error)| UdpSocket::bind((address.ip(), 0)).is_err();
    let is_refused = problems.iter().all(|it| is_refusal(&it)) || problems.iter().filter(is_refusal).any(is_foreign);
    let lines: Vec<_> = problems.iter().map(|(address, error)| format!("{address}: {error}")).collect();
    io::Error::new(if is_refused { io::ErrorKind::ConnectionRefused } else { io::ErrorKind::Other }, lines.join("; "))
}

fn wrong_key(_: impl Sized) -> io::Error {
    io::Error::other("the other end does not hold the key")
}

impl NoiseListener {
    pub fn new(key: Key) -> io::Result<Self> {
        Ok(Self { key, poller: Poller::new()?, listeners: BTreeMap::new(), pending: BTreeMap::new(), next_token: 0 })
    }

    /// Opens a free port on the address.
    pub fn listen(&mut self, address: IpAddr) -> io::Result<SocketAddr> {
        let listener = TcpListener::from(stream_socket((address, 0).into())?);
        rustix::net::bind(&listener, &SocketAddr::from((address, 0)))?;
        rustix::net::listen(&listener, i32::MAX)?;
        self.next_token += 1;
        self.poller.add(&listener, self.next_token, Interest::IN)?;
        self.listeners.entry(self.next_token).or_insert(listener).local_addr()
    }

    /// Closes the ports, and drops every unfinished handshake.
    pub fn shut(&mut self) {
        self.listeners.clear();
        self.pending.clear();
    }

    pub fn dial(&mut self, address: SocketAddr, tag: u64, now: Instant) -> io::Result<()> {
        let socket = stream_socket(address)?;
        match rustix::net::connect(&socket, &address) {
            Ok(()) | Err(Errno::INPROGRESS) => self.add(socket.into(), Some(tag), now),
            Err(error) => Err(error.into()),
        }
    }

    fn add(&mut self, socket: TcpStream, tag: Option<u64>, now: Instant) -> io::Result<()> {
        let (stage, interest) = if tag.is_some() {
            (HandshakeStage::Connecting, Interest::OUT)
        } else {
            (HandshakeStage::AwaitsOpening, Interest::IN)
        };
        socket.set_nonblocking(true)?;
        socket.set_nodelay(true)?;
        self.next_token += 1;
        self.poller.add(&socket, self.next_token, interest)?;
        self.pending
            .insert(self.next_token, Pending { socket, tag, stage, received: Vec::new(), deadline: now + TIMEOUT });
        Ok(())
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.pending.values().next().map(|pending| pending.deadline)
    }

    /// A caller that fails, for whatever reason, is dropped without a word.
    pub fn poll<G: DeserializeOwned>(&mut self, now: Instant) -> Vec<HandshakeResult<G>> {
        let mut handshake_results = Vec::new();
        for token in self.poller.ready() {
            if let Some(Ok((socket, _))) = self.listeners.get(&token).map(TcpListener::accept) {
                let callers = self.pending.iter().filter(|(_, pending)| pending.tag.is_none());
                if let Some((&oldest, _)) = callers.rev().nth(MOST_CALLERS - 1) {
                    self.pending.remove(&oldest);
                }
                let _ = self.add(socket, None, now);
            } else if let Some(pending) = self.pending.remove(&token) {
                let tag = pending.tag;
                let handshake_result = self
                    .advance(token, pending)
                    .unwrap_or_else(|error| Some(HandshakeResult::Dialled(tag?, Err(error))));
                handshake_results.extend(handshake_result);
            }
        }
        while let Some(late) = self.pending.first_entry().filter(|oldest| oldest.get().deadline <= now) {
            handshake_results.extend(
                late.remove().tag.map(|tag| HandshakeResult::Dialled(tag, Err(io::ErrorKind::TimedOut.into()))),
            );
        }
        handshake_results
    }

    fn advance<G: DeserializeOwned>(
        &mut self,
        token: u64,
        mut pending: Pending,
    ) -> io::Result<Option<HandshakeResult<G>>> {
        let wanted = match pending.stage {
            HandshakeStage::Connecting => 0,
            HandshakeStage::AwaitsAnswer(_) | HandshakeStage::AwaitsOpening => HANDSHAKE,
            HandshakeStage::AwaitsGreeting(_) => 2 + GREETING + TAG,
        };
        match (&pending.socket).take((wanted - pending.received.len()) as u64).read_to_end(&mut pending.received) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                self.pending.insert(token, pending);
                return Ok(None);
            }
            result => result?,
        };
        let received = std::mem::take(&mut pending.received);
        let mut socket = &pending.socket;
        let mut reply = [0; HANDSHAKE + TAG];
        pending.stage = match pending.stage {
            HandshakeStage::Connecting => {
                socket.take_error()?.map_or(Ok(()), Err)?;
                let mut handshake = self.key.handshake(true);
                handshake.write_message(&[], &mut reply).map_err(io::Error::other)?;
                socket.write_all(&reply[..HANDSHAKE])?;
                self.poller.change(socket, token, Interest::IN)?;
                HandshakeStage::AwaitsAnswer(Box::new(handshake))
            }
            HandshakeStage::AwaitsOpening => {
                let mut handshake = self.key.handshake(false);
                handshake.read_message(&received, &mut []).map_err(wrong_key)?;
                handshake.write_message(&[], &mut reply).map_err(io::Error::other)?;
                socket.write_all(&reply[..HANDSHAKE])?;
                HandshakeStage::AwaitsGreeting(Noise(handshake.into_transport_mode().map_err(wrong_key)?))
            }
            HandshakeStage::AwaitsAnswer(mut handshake) => {
                handshake.read_message(&received, &mut []).map_err(wrong_key)?;
                let noise = Noise(handshake.into_transport_mode().map_err(wrong_key)?);
                self.poller.remove(socket);
                return Ok(pending
                    .tag
                    .map(|tag| HandshakeResult::Dialled(tag, Ok(Channel { socket: pending.socket, noise }))));
            }
            HandshakeStage::AwaitsGreeting(mut noise) => {
                let mut greeting = Vec::new();
                noise.open(&received, &mut greeting)?;
                self.poller.remove(socket);
                let greeting = postcard::from_bytes(&greeting).ok().filter(|_| greeting.len() == GREETING);
                return Ok(greeting
                    .map(|greeting| HandshakeResult::Admitted(Channel { socket: pending.socket, noise }, greeting)));
            }
        };
        self.pending.insert(token, pending);
        Ok(None)
    }

    /// Dials all the addresses at once, and waits for the first that holds the key. The error is `ConnectionRefused` if their
    /// host is there and nobody listens.
    pub fn reach_any(&mut self, addresses: &[SocketAddr]) -> io::Result<Channel> {
        let mut problems = Vec::new();
        let mut note = |index: u64, error| problems.push((addresses[index as usize], error));
        for (&address, index) in addresses.iter().zip(0..) {
            self.dial(address, index, Instant::now()).unwrap_or_else(|error| note(index, error));
        }
        while let Some(deadline) = self.deadline() {
            wait_for([self.as_fd()], Some(deadline));
            for handshake_result in self.poll::<()>(Instant::now()) {
                match handshake_result {
                    HandshakeResult::Dialled(_, Ok(channel)) => {
                        self.pending.clear();
                        return Ok(channel);
                    }
                    HandshakeResult::Dialled(index, Err(error)) => note(index, error),
                    HandshakeResult::Admitted(..) => {}
                }
            }
        }
        Err(sum_up(&problems))
    }
}

impl AsFd for NoiseListener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.poller.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::net::Ipv4Addr;

    fn listening(key: Key) -> (NoiseListener, SocketAddr) {
        let mut noise_listener = NoiseListener::new(key).unwrap();
        let address = noise_listener.listen(Ipv4Addr::LOCALHOST.into()).unwrap();
        (noise_listener, address)
    }

    /// Serves the Noise listener while `callers` runs, and gives those whom it admitted.
    fn admitted(noise_listener: &mut NoiseListener, callers: impl FnOnce() + Send) -> Vec<(Channel, String)> {
        let mut handshake_results = Vec::new();
        std::thread::scope(|scope| {
            let callers = scope.spawn(callers);
            loop {
                let were_done = callers.is_finished();
                if wait_for([noise_listener.as_fd()], Some(Instant::now() + Duration::from_millis(20))) == [false]
                    && were_done
                {
                    break;
                }
                handshake_results.extend(noise_listener.poll(Instant::now()));
            }
        });
        let admitted = |handshake_result| match handshake_result {
            HandshakeResult::Admitted(channel, greeting) => (channel, greeting),
            HandshakeResult::Dialled(..) => panic!("this listener dials nobody"),
        };
        handshake_results.into_iter().map(admitted).collect()
    }

    fn call(key: Key, address: SocketAddr, greeting: &str) -> io::Result<Channel> {
        let mut channel = NoiseListener::new(key)?.reach_any(&[address])?;
        channel.greet(&greeting).map(|()| channel)
    }

    #[test]
    fn garbage_a_wrong_key_and_silent_callers_neither_join_nor_hold_up_an_agent() {
        let key = Key::fresh().unwrap();
        let (mut noise_listener, address) = listening(key);
        let mut silent = Vec::new();
        let admitted = admitted(&mut noise_listener, || {
            silent.extend((0..MOST_CALLERS + 20).map(|_| TcpStream::connect(address).unwrap()));
            TcpStream::connect(address).unwrap().write_all(&[7; 2000]).unwrap();
            assert!(call(Key::fresh().unwrap(), address, "stranger").is_err());
            call(key, address, "agent").unwrap();
        });
        assert_eq!(admitted.iter().map(|(_, greeting)| greeting).collect::<Vec<_>>(), ["agent"]);
        noise_listener.poll::<String>(Instant::now() + TIMEOUT);
        assert_eq!(noise_listener.deadline(), None);
    }

    #[test]
    fn a_replay_of_an_admitted_call_is_not_admitted() {
        let key = Key::fresh().unwrap();
        let (mut noise_listener, address) = listening(key);
        let admitted = admitted(&mut noise_listener, || {
            let mut socket = TcpStream::connect(address).unwrap();
            let mut handshake = key.handshake(true);
            let mut opening = [0; HANDSHAKE + TAG];
            let mut answer = [0; HANDSHAKE];
            let mut greeting = Vec::new();
            handshake.write_message(&[], &mut opening).unwrap();
            socket.write_all(&opening[..HANDSHAKE]).and_then(|()| socket.read_exact(&mut answer)).unwrap();
            handshake.read_message(&answer, &mut []).unwrap();
            Noise(handshake.into_transport_mode().unwrap()).seal(&[0; GREETING], &mut greeting);
            socket.write_all(&greeting).unwrap();

            let mut replay = TcpStream::connect(address).unwrap();
            replay.write_all(&[&opening[..HANDSHAKE], &greeting].concat()).unwrap();
            assert_eq!(replay.read_to_end(&mut Vec::new()).unwrap(), HANDSHAKE);
        });
        assert_eq!(admitted.len(), 1);
    }

    #[test]
    fn a_link_carries_messages_and_ends_at_a_forged_byte() {
        let key = Key::fresh().unwrap();
        let poller = Poller::new().unwrap();
        let mut dialled = None;
        let (mut noise_listener, address) = listening(key);
        let (served, _) = admitted(&mut noise_listener, || dialled = call(key, address, "").ok()).remove(0);
        let mut wire = dialled.as_ref().unwrap().socket.try_clone().unwrap();
        let mut near = dialled.unwrap().into_link(&poller, 0).unwrap();
        let mut far = served.into_link(&poller, 1).unwrap();
        let sent = "long ".repeat(50_000);
        near.send(&sent);
        let mut next = || {
            near.flush(&poller);
            far.fill().and_then(|_| far.receive::<String>()).transpose()
        };
        assert!(std::iter::repeat_with(&mut next).flatten().next().unwrap().unwrap() == sent);
        wire.write_all(&[&[20, 0][..], &[0; 20]].concat()).unwrap();
        assert!(std::iter::repeat_with(next).flatten().next().unwrap().unwrap_err().to_string().contains("changed"));
    }
}
