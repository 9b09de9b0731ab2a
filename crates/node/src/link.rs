//! Messages over a stream of bytes: each is its length in four bytes, then its postcard encoding.

use crate::{Interest, Poller};
use rustix::io::Errno;
use serde::{Serialize, de::DeserializeOwned};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::{fmt, io};

/// Room for the wire-up data of some million ranks. Memory is taken only as the bytes come.
pub const MAX_FRAME: usize = 1 << 30;
const READ_SIZE: usize = 256 << 10;

/// Encrypts a link's bytes.
pub trait Cipher: fmt::Debug {
    fn seal(&mut self, plain: &[u8], sealed: &mut Vec<u8>);
    /// Opens the whole records at the start of `sealed`, and gives their length.
    fn open(&mut self, sealed: &[u8], plain: &mut Vec<u8>) -> io::Result<usize>;
}

/// Bytes that are added at one end and taken from the other.
#[derive(Debug, Default)]
struct Queue {
    bytes: Vec<u8>,
    taken: usize,
}

impl Queue {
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
    incoming: Queue,
    outgoing: Queue,
    /// With the bytes that have come but are not yet a whole record.
    cipher: Option<(Box<dyn Cipher>, Vec<u8>)>,
    is_blocked: bool,
}

impl Link {
    /// The poller gives `token` when the link should be read or flushed.
    pub fn new(reader: OwnedFd, writer: OwnedFd, poller: &Poller, token: u64) -> io::Result<Self> {
        rustix::io::ioctl_fionbio(&reader, true)?;
        rustix::io::ioctl_fionbio(&writer, true)?;
        poller.add(&reader, token, Interest::IN)?;
        let (incoming, outgoing) = Default::default();
        Ok(Self { reader, writer, token, incoming, outgoing, cipher: None, is_blocked: false })
    }

    pub fn over(socket: impl Into<OwnedFd>, poller: &Poller, token: u64) -> io::Result<Self> {
        let socket = socket.into();
        Self::new(socket.try_clone()?, socket, poller, token)
    }

    /// Encrypts all that follows, in both directions.
    pub fn encrypt(&mut self, cipher: Box<dyn Cipher>) {
        self.cipher = Some((cipher, Vec::new()));
    }

    /// Queues the message for the next flush.
    pub fn send(&mut self, message: &impl Serialize) {
        match &mut self.cipher {
            None => Self::frame(message, &mut self.outgoing.bytes),
            Some((cipher, _)) => {
                let mut plain = Vec::new();
                Self::frame(message, &mut plain);
                cipher.seal(&plain, &mut self.outgoing.bytes);
            }
        }
    }

    /// Appends the message as a link would send it.
    pub fn frame(message: &impl Serialize, bytes: &mut Vec<u8>) {
        let start = bytes.len() + 4;
        bytes.resize(start, 0);
        postcard::to_io(message, &mut *bytes).expect("every message can be encoded");
        let length = u32::try_from(bytes.len() - start).unwrap_or(u32::MAX);
        bytes[start - 4..start].copy_from_slice(&length.to_le_bytes());
    }

    /// The message at the start of `bytes` with its framed length, or `None` if it is not whole yet.
    pub fn unframe<T: DeserializeOwned>(bytes: &[u8]) -> io::Result<Option<(T, usize)>> {
        let Some((&length, rest)) = bytes.split_first_chunk() else { return Ok(None) };
        let length = u32::from_le_bytes(length) as usize;
        if length > MAX_FRAME {
            return Err(io::Error::other(format!("a message is larger than the limit of {} MiB", MAX_FRAME >> 20)));
        }
        let Some(body) = rest.get(..length) else { return Ok(None) };
        let message = postcard::from_bytes(body).map_err(|_| io::Error::other("a message is malformed"))?;
        Ok(Some((message, 4 + length)))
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
        let raw = self.cipher.as_mut().map_or(&mut self.incoming.bytes, |(_, sealed)| sealed);
        raw.reserve(READ_SIZE);
        let length = match rustix::io::read(&self.reader, rustix::buffer::spare_capacity(raw)) {
            Ok(0) | Err(Errno::CONNRESET) => return Err(io::ErrorKind::UnexpectedEof.into()),
            Err(Errno::AGAIN) => 0,
            result => result?,
        };
        if let Some((cipher, sealed)) = &mut self.cipher {
            let opened = cipher.open(sealed, &mut self.incoming.bytes)?;
            sealed.drain(..opened);
        }
        Ok(length)
    }

    /// The next whole message among those read.
    pub fn receive<T: DeserializeOwned>(&mut self) -> io::Result<Option<T>> {
        let Some((message, length)) = Self::unframe(self.incoming.rest())? else { return Ok(None) };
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
    use proptest::prelude::*;
    use std::os::unix::net::UnixStream;

    #[test]
    fn messages_larger_than_the_socket_arrive_whole_and_in_order() {
        let (poller, (near, far)) = (Poller::new().unwrap(), UnixStream::pair().unwrap());
        let (mut near, mut far) = (Link::over(near, &poller, 0).unwrap(), Link::over(far, &poller, 1).unwrap());
        let sent = ["a".repeat(3 << 20), String::new(), "b".repeat(70_000)];
        sent.iter().for_each(|message| near.send(message));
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

    #[test]
    fn a_length_above_the_limit_is_refused_before_its_bytes_come() {
        assert!(Link::unframe::<String>(&[0xff; 4]).unwrap_err().to_string().contains("limit of 1024 MiB"));
    }

    proptest! {
        #[test]
        fn any_bytes_give_an_order_or_an_error(body in prop::collection::vec(0..12u8, 0..60)) {
            let bytes = [&(body.len() as u32).to_le_bytes(), &body[..]].concat();
            prop_assert!(!matches!(Link::unframe::<muster_message::Order>(&bytes), Ok(None)));
        }
    }
}
