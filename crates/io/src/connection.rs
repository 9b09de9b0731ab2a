//! A client's link to a listener.

use crate::{Address, Framing, Link, Poller, Postcard, Unframe};
use serde::Serialize;
use std::io;
use std::marker::PhantomData;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;

/// The calling end. It is readable when [`Connection::poll`] has work.
#[derive(Debug)]
pub struct Connection<F = Postcard> {
    poller: Poller,
    link: Link,
    framing: PhantomData<F>,
}

impl Connection {
    /// The error is `Unsupported` if another build listens.
    pub fn to(address: &Address, folder: &Path) -> io::Result<Self> {
        let poller = Poller::new()?;
        Ok(Self { link: address.dial(folder, &poller, 0)?, poller, framing: PhantomData })
    }
}

impl<F: Framing> Connection<F> {
    /// For a protocol that has a version of its own.
    pub fn to_any_release(address: &Address, folder: &Path) -> io::Result<Self> {
        let poller = Poller::new()?;
        Ok(Self { link: address.open(folder, &poller, 0)?, poller, framing: PhantomData })
    }

    /// Queues the message for the next flush or wait.
    pub fn send(&mut self, message: &impl Serialize) {
        self.link.send_as::<F>(message);
    }

    pub fn flush(&mut self) {
        self.link.flush(&self.poller);
    }

    /// From now on it is never readable.
    pub fn hang_up(&mut self) {
        self.poller.remove(&self.link);
    }

    /// The next message, if one is there.
    pub fn poll<T>(&mut self) -> io::Result<Option<T>>
    where
        F: Unframe<T>,
    {
        loop {
            if let Some(message) = self.link.receive_as::<F, T>()? {
                return Ok(Some(message));
            } else if self.link.fill()? == 0 {
                return Ok(None);
            }
        }
    }

    /// Waits for the next message.
    pub fn receive<T>(&mut self) -> io::Result<T>
    where
        F: Unframe<T>,
    {
        loop {
            self.flush();
            match self.poll()? {
                Some(message) => return Ok(message),
                None => self.poller.wait(None),
            };
        }
    }
}

impl<F> AsFd for Connection<F> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.poller.as_fd()
    }
}
