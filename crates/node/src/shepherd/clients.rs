//! The sockets over which ranks reach the wire-up server.

use super::ranks::Ranks;
use super::token::Token;
use crate::peer;
use muster_io::{Interest, Poller};
use muster_message::{Proc, WorldId};
use muster_wireup::{ConnectionId, Server};
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketFlags, SocketType, sockopt};
use std::collections::HashMap;
use std::net::{Ipv4Addr, SocketAddrV4, TcpListener};
use std::{io, os::fd::OwnedFd, time::Instant};

#[derive(Debug)]
struct ClientSocket {
    socket: OwnedFd,
    is_tcp: bool,
    /// While replies wait here, no further request is read.
    unsent: Vec<u8>,
}

/// One job's wire-up ports and connections on this node.
#[derive(Debug, Default)]
pub struct Clients {
    listeners: HashMap<WorldId, TcpListener>,
    clients: HashMap<u32, ClientSocket>,
    next_index: u32,
    buffer: Vec<u8>,
    has_refused: bool,
}

/// A TCP socket on a port that the kernel has chosen.
pub fn bind_free_port(address: Ipv4Addr) -> io::Result<(TcpListener, u16)> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = rustix::net::socket_with(AddressFamily::INET, SocketType::STREAM, flags, None)?;
    rustix::net::bind(&socket, &SocketAddrV4::new(address, 0))?;
    let socket = TcpListener::from(socket);
    let port = socket.local_addr()?.port();
    Ok((socket, port))
}

impl Clients {
    /// Opens the world's port, on the loopback interface alone.
    pub fn listen(&mut self, world: WorldId, poller: &Poller) -> io::Result<u16> {
        let (listener, port) = bind_free_port(Ipv4Addr::LOCALHOST)?;
        rustix::net::listen(&listener, i32::MAX)?;
        poller.add(&listener, Token::Listener(world.0).into(), Interest::IN)?;
        self.listeners.insert(world, listener);
        Ok(port)
    }

    pub fn stop_listening(&mut self, world: WorldId) {
        self.listeners.remove(&world);
    }

    /// Admits only this user's sockets. Gives a notice the first time that it refuses one.
    pub fn accept(&mut self, world: WorldId, server: &mut Server, poller: &Poller) -> io::Result<Option<String>> {
        let stream = match self.listeners.get(&world).map(TcpListener::accept) {
            Some(Ok((stream, _))) => stream,
            Some(Err(error)) if matches!(Errno::from_io_error(&error), Some(Errno::MFILE | Errno::NFILE)) => {
                self.stop_listening(world);
                return Err(error);
            }
            _ => return Ok(None),
        };
        let problem = match peer::owner(&stream) {
            Ok(uid) if uid == rustix::process::geteuid().as_raw() => {
                stream.set_nodelay(true)?;
                return self.add(stream.into(), (world, None), server, poller).map(|()| None);
            }
            Ok(uid) => format!("it comes from another user (uid {uid})"),
            Err(error) if error.kind() == io::ErrorKind::NotConnected => return Ok(None),
            Err(error) => format!("the kernel does not say who owns it (sock_diag: {error})"),
        };
        Ok((!std::mem::replace(&mut self.has_refused, true))
            .then(|| format!("refused a wire-up connection: {problem}")))
    }

    /// A socket that was made for one rank has its `Proc`.
    pub fn add(
        &mut self,
        socket: OwnedFd,
        (world, proc): (WorldId, Option<Proc>),
        server: &mut Server,
        poller: &Poller,
    ) -> io::Result<()> {
        rustix::io::ioctl_fionbio(&socket, true)?;
        poller.add(&socket, Token::Client(self.next_index).into(), Interest::IN)?;
        server.open(ConnectionId(self.next_index as usize), world, proc);
        self.clients.insert(self.next_index, ClientSocket { socket, is_tcp: proc.is_none(), unsent: Vec::new() });
        self.next_index += 1;
        Ok(())
    }

    pub fn serve(&mut self, index: u32, server: &mut Server, ranks: &Ranks, poller: &Poller, now: Instant) {
        let (id, Some(client)) = (ConnectionId(index as usize), self.clients.get_mut(&index)) else { return };
        if !client.unsent.is_empty() {
            return client.write(index, true, poller);
        }
        self.buffer.clear();
        self.buffer.reserve(64 << 10);
        match rustix::io::read(&client.socket, rustix::buffer::spare_capacity(&mut self.buffer)) {
            Err(Errno::AGAIN) => {}
            Ok(0) | Err(_) => {
                server.closed(id);
                self.close(id);
            }
            Ok(_) => {
                // A PMIx client holds back a request until its last one is acknowledged, and some get no reply.
                if client.is_tcp {
                    let _ = sockopt::set_tcp_quickack(&client.socket, true);
                }
                server.receive_asking(id, &self.buffer, now, &|proc| ranks.family_of_parent(proc));
            }
        }
    }

    pub fn send(&mut self, ConnectionId(index): ConnectionId, bytes: &[u8], poller: &Poller) {
        if let Some(client) = self.clients.get_mut(&(index as u32)) {
            let was_blocked = !client.unsent.is_empty();
            client.unsent.extend_from_slice(bytes);
            client.write(index as u32, was_blocked, poller);
        }
    }

    pub fn close(&mut self, ConnectionId(index): ConnectionId) {
        self.clients.remove(&(index as u32));
    }
}

impl ClientSocket {
    fn write(&mut self, index: u32, was_blocked: bool, poller: &Poller) {
        match rustix::io::write(&self.socket, &self.unsent) {
            Ok(length) if length < self.unsent.len() => drop(self.unsent.drain(..length)),
            Err(Errno::AGAIN) => {}
            // If the client has gone, the next read says so.
            Ok(_) | Err(_) => self.unsent = Vec::new(),
        }
        if self.unsent.is_empty() == was_blocked {
            let interest = if was_blocked { Interest::IN } else { Interest::OUT };
            let _ = poller.change(&self.socket, Token::Client(index).into(), interest);
        }
    }
}
