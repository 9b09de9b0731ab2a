//! Messages over a stream of bytes, which may be encrypted.

use crate::noise::Noise;
use crate::{Framing, Interest, Poller, Postcard, Unframe};
use rustix::io::Errno;
use serde::{Serialize, de::DeserializeOwned};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

const READ_SIZE: usize = 256 << 10;

/// Bytes that are added at one end and taken from the other.
#[derive(Debug, Default)]
struct ByteQueue {
    bytes: Vec<u8>,
    taken: usize,
}

impl ByteQueue {
    fn rest(&self) -> &[u8] {
        &self.bytes[self.taken..]
    }

    /// Moves the rest to the front once that is cheap, so that moving costs no more than adding did.
    fn compact(&mut self) {
        if self.taken >= self.rest().len() {
            self.bytes.drain(..std::mem::take(&mut self.taken));
            self.bytes.shrink_to((2 * self.bytes.len()).max(8 * READ_SIZE));
        }
    }
}

/// Never blocks: what the peer cannot take yet waits here, and the poller says when to go on.
#[derive(Debug)]
pub struct Link {
    reader: OwnedFd,
    writer: OwnedFd,
    token: u64,
    incoming: ByteQueue,
    outgoing: ByteQueue,
    /// With the bytes that have come but are not yet a whole record.
    cipher: Option<Box<(Noise, Vec<u8>)>>,
    /// So many of the incoming bytes hold no whole message.
    searched: usize,
    is_blocked: bool,
}

impl Link {
    /// The poller gives `token` when the link should be read or flushed.
    pub fn new(reader: OwnedFd, writer: OwnedFd, poller: &Poller, token: u64) -> io::Result<Self> {
        rustix::io::ioctl_fionbio(&reader, true)?;
        rustix::io::ioctl_fionbio(&writer, true)?;
        poller.add(&reader, token, Interest::IN)?;
        Ok(Self {
            reader,
            writer,
            token,
            incoming: ByteQueue::default(),
            outgoing: ByteQueue::default(),
            cipher: None,
            searched: 0,
            is_blocked: false,
        })
    }

    pub fn over(socket: impl Into<OwnedFd>, poller: &Poller, token: u64) -> io::Result<Self> {
        let socket = socket.into();
        Self::new(socket.try_clone()?, socket, poller, token)
    }

    /// Encrypts all that follows, in both directions.
    pub(crate) fn encrypt(&mut self, noise: Noise) {
        self.cipher = Some(Box::new((noise, Vec::new())));
    }

    /// Queues the message for the next flush.
    pub fn send(&mut self, message: &impl Serialize) {
        self.send_as::<Postcard>(message);
    }

    pub fn send_as<F: Framing>(&mut self, message: &impl Serialize) {
        match self.cipher.as_deref_mut() {
            None => F::frame(message, &mut self.outgoing.bytes),
            Some((cipher, _)) => {
                let mut plain = Vec::new();
                F::frame(message, &mut plain);
                cipher.seal(&plain, &mut self.outgoing.bytes);
            }
        }
    }

    /// The bytes that the peer has not taken yet.
    pub fn backlog(&self) -> usize {
        self.outgoing.rest().len()
    }

    /// Writes what the peer takes. If the peer has gone, the bytes are dropped, and reading says so once its last
    /// words have been heard.
    pub fn flush(&mut self, poller: &Poller) {
        while self.backlog() > 0 {
            match rustix::io::write(&self.writer, self.outgoing.rest()) {
                Ok(length) => self.outgoing.taken += length,
                Err(Errno::AGAIN) => break,
                Err(_) => self.outgoing.taken = self.outgoing.bytes.len(),
            }
        }
        self.outgoing.compact();
        if self.backlog() > 0 && !self.is_blocked {
            self.is_blocked = poller.add(&self.writer, self.token, Interest::OUT).is_ok();
        } else if self.backlog() == 0 && std::mem::take(&mut self.is_blocked) {
            poller.remove(&self.writer);
        }
    }

    /// Reads once, and says how many bytes came. The end of the stream is the error `UnexpectedEof`.
    pub fn fill(&mut self) -> io::Result<usize> {
        self.incoming.compact();
        let raw = self.cipher.as_deref_mut().map_or(&mut self.incoming.bytes, |(_, sealed)| sealed);
        raw.reserve(READ_SIZE);
        let length = match rustix::io::read(&self.reader, rustix::buffer::spare_capacity(raw)) {
            Ok(0) | Err(Errno::CONNRESET) => return Err(io::ErrorKind::UnexpectedEof.into()),
            Err(Errno::AGAIN) => 0,
            result => result?,
        };
        if let Some((cipher, sealed)) = self.cipher.as_deref_mut() {
            let opened = cipher.open(sealed, &mut self.incoming.bytes)?;
            sealed.drain(..opened);
        }
        Ok(length)
    }

    /// The next whole message among those read.
    pub fn receive<T: DeserializeOwned>(&mut self) -> io::Result<Option<T>> {
        self.receive_as::<Postcard, T>()
    }

    pub fn receive_as<F: Unframe<T>, T>(&mut self) -> io::Result<Option<T>> {
        let Some((message, length)) = F::unframe(self.incoming.rest(), self.searched)? else {
            self.searched = self.incoming.rest().len();
            return Ok(None);
        };
        self.searched = 0;
        self.incoming.taken += length;
        Ok(Some(message))
    }

    /// Ends the link for the peer at once, even if a forked copy of this process still holds its descriptors.
    pub fn close(self, poller: &Poller) {
        poller.remove(&self.reader);
        poller.remove(&self.writer);
        let _ = rustix::net::shutdown(&self.writer, rustix::net::Shutdown::Write);
    }
}

impl AsFd for Link {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.reader.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::os::unix::net::UnixStream;

    #[test]
    fn messages_larger_than_the_socket_arrive_whole_and_in_order() {
        let poller = Poller::new().unwrap();
        let (near, far) = UnixStream::pair().unwrap();
        let mut near = Link::over(near, &poller, 0).unwrap();
        let mut far = Link::over(far, &poller, 1).unwrap();
        let sent = ["a".repeat(3 << 20), String::new(), "b".repeat(70_000)];
        for message in sent.iter() {
            near.send(message);
        }
        let mut received: Vec<String> = Vec::new();
        while received.len() < sent.len() {
            near.flush(&poller);
            far.fill().unwrap();
            received.extend(std::iter::from_fn(|| far.receive().unwrap()));
        }
        assert!(received == sent && poller.ready().is_empty());
        near.close(&poller);
        assert_eq!(far.fill().unwrap_err().kind(), io::ErrorKind::UnexpectedEof);
    }
}
