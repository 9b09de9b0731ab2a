//! Links to other processes of this user on this machine, around an abstract Unix socket that leaves no file behind.

use crate::inspection::own_users_pid;
use muster_io::{Interest, Link, Poller};
use serde::{Serialize, de::DeserializeOwned};
use std::collections::HashMap;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};

const LISTENER: u64 = 0;

/// Each with the number of its link.
pub enum LinkEvent<Message> {
    Opened(u64),
    Said(u64, Message),
    Closed(u64),
}

/// Readable when [`OwnLinks::poll`] has work.
pub struct OwnLinks {
    poller: Poller,
    listener: UnixListener,
    links: HashMap<u64, Link>,
    last_token: u64,
}

impl OwnLinks {
    pub fn listen(name: &str) -> io::Result<Self> {
        let poller = Poller::new()?;
        let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(name)?)?;
        listener.set_nonblocking(true)?;
        poller.add(&listener, LISTENER, Interest::IN)?;
        Ok(Self { poller, listener, links: HashMap::new(), last_token: LISTENER })
    }

    pub fn add(&mut self, socket: UnixStream) -> Option<u64> {
        self.last_token += 1;
        self.links.insert(self.last_token, Link::over(socket, &self.poller, self.last_token).ok()?);
        Some(self.last_token)
    }

    pub fn send(&mut self, token: u64, message: &impl Serialize) {
        if let Some(link) = self.links.get_mut(&token) {
            link.send(message);
            link.flush(&self.poller);
        }
    }

    /// The bytes that the other ends have yet to take.
    pub fn backlog(&self) -> usize {
        self.links.values().map(Link::backlog).sum()
    }

    pub fn poll<Message: DeserializeOwned>(&mut self) -> Vec<LinkEvent<Message>> {
        let mut events = Vec::new();
        for token in self.poller.ready() {
            if token == LISTENER {
                let accepted = self.listener.accept().ok().filter(|(socket, _)| own_users_pid(socket).is_some());
                events.extend(accepted.and_then(|(socket, _)| self.add(socket)).map(LinkEvent::Opened));
            } else if self.read(token, &mut events).is_err()
                && let Some(link) = self.links.remove(&token)
            {
                link.close(&self.poller);
                events.push(LinkEvent::Closed(token));
            }
        }
        events
    }

    fn read<Message: DeserializeOwned>(&mut self, token: u64, events: &mut Vec<LinkEvent<Message>>) -> io::Result<()> {
        let Some(link) = self.links.get_mut(&token) else { return Ok(()) };
        link.flush(&self.poller);
        link.fill()?;
        while let Some(message) = link.receive()? {
            events.push(LinkEvent::Said(token, message));
        }
        Ok(())
    }
}

impl AsFd for OwnLinks {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.poller.as_fd()
    }
}
