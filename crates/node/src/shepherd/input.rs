//! Feeds the caller's input to the ranks that read it through the shepherd.

use super::token::Token;
use crate::descendants::Pipe;
use muster_io::{Interest, Poller};
use muster_message::{Report, Window};
use rustix::io::Errno;
use std::collections::BTreeMap;
use std::{io, os::fd::OwnedFd};

/// When all ranks read the input, how far the quickest may get ahead of the slowest.
const MOST_AHEAD: usize = 32 << 20;

#[derive(Debug)]
struct InputPipe {
    fd: OwnedFd,
    is_terminal: bool,
    /// How much of the buffer it has been given.
    given: usize,
    is_blocked: bool,
}

/// The ranks that read the caller's input, and the bytes that some have yet to take.
#[derive(Debug, Default)]
pub struct Inputs {
    readers: BTreeMap<u32, InputPipe>,
    new_pipes: Vec<Pipe>,
    /// From the place of the slowest reader on.
    buffer: Vec<u8>,
    has_ended: bool,
    /// The front waits to hear that it may send more.
    owes_answer: bool,
    /// Every rank of the job reads, so those on other nodes may be the quick ones.
    pub is_shared: bool,
}

impl Inputs {
    /// `index` is the rank's, and `fd` the end that writes to it.
    pub fn add(&mut self, index: u32, fd: OwnedFd, is_terminal: bool) -> io::Result<()> {
        rustix::io::ioctl_fionbio(&fd, true)?;
        self.new_pipes.extend(Pipe::behind(&fd));
        self.readers.insert(index, InputPipe { fd, is_terminal, given: 0, is_blocked: false });
        Ok(())
    }

    /// Those that have been added since the last call.
    pub fn take_new_pipes(&mut self) -> impl Iterator<Item = Pipe> {
        self.new_pipes.drain(..)
    }

    pub fn remove(&mut self, index: u32, poller: &Poller) {
        if let Some(reader) = self.readers.remove(&index) {
            poller.remove(reader.fd);
        }
    }

    /// No bytes stand for the end of the input.
    pub fn receive(&mut self, bytes: &[u8]) {
        const END_OF_FILE: u8 = 4;
        self.buffer.extend_from_slice(bytes);
        self.has_ended = bytes.is_empty();
        self.owes_answer = !bytes.is_empty();
        if self.has_ended && self.readers.values().any(|reader| reader.is_terminal) {
            self.buffer.push(END_OF_FILE);
        }
    }

    pub fn unblock(&mut self, index: u32, poller: &Poller) {
        if let Some(reader) = self.readers.get_mut(&index) {
            reader.is_blocked = false;
            poller.remove(&reader.fd);
        }
    }

    pub fn resize(&self, window: Window) {
        for reader in self.readers.values().filter(|reader| reader.is_terminal) {
            resize(&reader.fd, window);
        }
    }

    /// Writes what the ranks take. Call it only when all that will read have been added.
    pub fn pump(&mut self, poller: &Poller) -> Option<Report> {
        if self.buffer.is_empty() && !self.has_ended && !self.owes_answer {
            return None;
        }
        self.readers.retain(|&index, reader| {
            while reader.given < self.buffer.len() && !reader.is_blocked {
                match rustix::io::write(&reader.fd, &self.buffer[reader.given..]) {
                    Ok(length) => reader.given += length,
                    Err(Errno::AGAIN) if poller.add(&reader.fd, Token::Input(index).into(), Interest::OUT).is_ok() => {
                        reader.is_blocked = true;
                    }
                    Err(_) => return false,
                }
            }
            !self.has_ended || reader.is_terminal || reader.given < self.buffer.len()
        });
        let slowest = self.readers.values().map(|reader| reader.given).min().unwrap_or(self.buffer.len());
        let behind = self.buffer.len() - slowest;
        if slowest >= behind {
            self.buffer.drain(..slowest);
            for reader in self.readers.values_mut() {
                reader.given -= slowest;
            }
        }
        let has_room = behind == 0 || (self.is_shared && behind < MOST_AHEAD);
        (has_room && std::mem::take(&mut self.owes_answer))
            .then_some(Report::InputTaken { more: !self.readers.is_empty() })
    }
}

pub fn resize(terminal: &OwnedFd, Window { rows, columns }: Window) {
    let size = rustix::termios::Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 };
    let _ = rustix::termios::tcsetwinsize(terminal, size);
}
