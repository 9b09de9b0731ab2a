//! Reads the ranks' output, and passes it on to files or to the front as far as the credit goes.
//!
//! - A stream's bytes are passed on once and in order. Without credit its pipe is not read, so the rank waits.
//! - The start of a line is held back only within [`LONGEST_LINE`] and [`MOST_PENDING`], which bounds the memory.
//! - Output that goes to a file alone takes no credit.

use super::lines::{Lines, OutputPiece};
use super::token::Token;
use muster_io::{Interest, Poller};
use muster_message::{Chunk, Proc, Report};
use muster_model::{Stream, printable};
use rustix::io::Errno;
use std::collections::{BTreeMap, VecDeque};
use std::io::{self, Write};
use std::time::{Duration, Instant, SystemTime};
use std::{fs::File, os::fd::OwnedFd, path::PathBuf, rc::Rc};

/// How long the start of a line, such as a prompt, waits for its end.
const LINE_TIMEOUT: Duration = Duration::from_millis(100);
/// A longer line is passed on in pieces.
const LONGEST_LINE: usize = 1 << 20;
/// The most that all unfinished lines together may hold.
const MOST_PENDING: usize = 16 << 20;
/// A read asks for a multiple of what the last one got, within these bounds.
const SMALL_READ: usize = 4 << 10;
const LARGE_READ: usize = 256 << 10;
/// What a pipe holds at first.
const USUAL_PIPE: usize = 64 << 10;
/// Pipes that are found full are widened, but only a few: all of a user's pipes share one allowance.
const MOST_WIDENED: u32 = 16;

/// An open output file, which several ranks may share.
#[derive(Debug)]
pub struct Sink {
    pub file: File,
    pub path: PathBuf,
}

/// One stream of one rank.
#[derive(Debug)]
pub struct RankStream {
    pub fd: OwnedFd,
    pub proc: Proc,
    pub stream: Stream,
    pub lines: Lines,
    pub sink: Option<Rc<Sink>>,
    pub to_front: bool,
    pub pace: Pace,
}

/// When the start of a line is passed on without its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pace {
    /// No other rank's lines could come between.
    AtOnce,
    AfterPause,
    /// Other ranks write to the same file, where nobody waits for a prompt.
    Never,
}

/// The output streams of one job's ranks, and the reports that wait to be sent.
#[derive(Debug, Default)]
pub struct RankOutputs {
    /// Each with the time at which its pending bytes are due.
    sources: BTreeMap<u32, (RankStream, Option<Instant>)>,
    next_index: u32,
    credit: i64,
    /// Sources that have bytes but wait for credit.
    parked: Vec<u32>,
    /// In the order of their times. An entry that its source no longer agrees with is stale.
    timers: VecDeque<(Instant, u32)>,
    pending: usize,
    last_read: usize,
    widened: u32,
    pub reports: Vec<Report>,
}

impl RankOutputs {
    pub fn add(&mut self, source: RankStream, poller: &Poller) -> io::Result<()> {
        rustix::io::ioctl_fionbio(&source.fd, true)?;
        poller.add(&source.fd, Token::Output(self.next_index).into(), Interest::IN)?;
        self.sources.insert(self.next_index, (source, None));
        self.next_index += 1;
        Ok(())
    }

    pub fn grant(&mut self, credit: i64, poller: &Poller) -> io::Result<()> {
        self.credit = self.credit.saturating_add(credit);
        for index in std::mem::take(&mut self.parked) {
            if let Some((source, _)) = self.sources.get(&index) {
                poller.add(&source.fd, Token::Output(index).into(), Interest::IN)?;
            }
        }
        Ok(())
    }

    /// Reads once if there is credit. False if the source had nothing to give.
    pub fn read(&mut self, index: u32, poller: &Poller, now: Instant) -> bool {
        let Some((source, due)) = self.sources.get_mut(&index) else { return true };
        if source.to_front && self.credit <= 0 {
            if !self.parked.contains(&index) {
                poller.remove(&source.fd);
                self.parked.push(index);
            }
            return true;
        }
        let held = source.lines.pending();
        let inlet = source.lines.inlet();
        inlet.reserve((4 * self.last_read).clamp(SMALL_READ, LARGE_READ));
        match rustix::io::read(&source.fd, rustix::buffer::spare_capacity(inlet)) {
            Err(Errno::AGAIN) => return false,
            // A terminal ends with an error.
            Ok(0) | Err(_) => self.close(index),
            Ok(length) => {
                if length == USUAL_PIPE && self.widened < MOST_WIDENED {
                    self.widened += 1;
                    let _ = rustix::pipe::fcntl_setpipe_size(&source.fd, LARGE_READ);
                }
                let time = SystemTime::now();
                self.pending -= held;
                self.last_read = length;
                let whole = source.lines.cut(length, time);
                let room = LONGEST_LINE.min(MOST_PENDING.saturating_sub(self.pending));
                let cannot_wait = source.pace == Pace::AtOnce || source.lines.pending() > room;
                let start = if cannot_wait { source.lines.flush(time) } else { None };
                self.pending += source.lines.pending();
                if whole.is_some() || start.is_some() {
                    *due = None;
                }
                if source.lines.pending() > 0 && due.is_none() && source.pace == Pace::AfterPause {
                    self.timers.push_back((*due.insert(now + LINE_TIMEOUT), index));
                }
                for piece in whole.into_iter().chain(start) {
                    self.deliver(index, piece);
                }
            }
        }
        true
    }

    fn close(&mut self, index: u32) {
        let Some((source, _)) = self.sources.get_mut(&index) else { return };
        self.pending -= source.lines.pending();
        if let Some(piece) = source.lines.finish(SystemTime::now()) {
            self.deliver(index, piece);
        }
        self.sources.remove(&index);
    }

    fn deliver(&mut self, index: u32, OutputPiece { bytes, unfinished, label }: OutputPiece) {
        let (source, _) = self.sources.get_mut(&index).expect("only an open source gives output");
        if let Some(sink) = &source.sink
            && let Err(error) = (&sink.file).write_all(&bytes)
        {
            self.reports.push(Report::Failed(format!("cannot write to '{}': {error}", printable(&sink.path))));
            source.sink = None;
        }
        if source.to_front {
            self.credit -= bytes.len() as i64;
            self.reports.push(Report::Output(Chunk {
                proc: source.proc,
                stream: source.stream,
                bytes,
                unfinished,
                label,
            }));
        }
    }

    /// Shows text as if the rank had written it.
    pub fn print(&mut self, proc: Proc, stream: Stream, bytes: &[u8]) {
        let own = self.sources.iter().filter(|(_, (source, _))| source.proc == proc);
        if let Some((&index, (source, _))) = own.min_by_key(|(_, (source, _))| source.stream != stream) {
            let mut lines = source.lines.fresh();
            let time = SystemTime::now();
            for piece in lines.feed(bytes, time).into_iter().chain(lines.finish(time)) {
                self.deliver(index, piece);
            }
        }
    }

    /// Without credit, the rest of a line may be waiting in the pipe, so no timer runs.
    pub fn deadline(&self) -> Option<Instant> {
        self.timers.front().map(|&(at, _)| at).filter(|_| self.credit > 0)
    }

    pub fn tick(&mut self, poller: &Poller, now: Instant) {
        while self.deadline().is_some_and(|at| at <= now) {
            let (at, index) = self.timers.pop_front().expect("there is a deadline");
            let is_due = |outputs: &Self| outputs.sources.get(&index).is_some_and(|(_, due)| *due == Some(at));
            if is_due(self) && self.read(index, poller, now) && !is_due(self) {
                continue;
            }
            if let Some((source, due)) = self.sources.get_mut(&index).filter(|(_, due)| *due == Some(at)) {
                *due = None;
                self.pending -= source.lines.pending();
                if let Some(piece) = source.lines.flush(SystemTime::now()) {
                    self.deliver(index, piece);
                }
            }
        }
    }

    /// Once no process of the job is left, an empty pipe has ended, even if a stranger has got hold of it.
    /// True when all output has been passed on.
    pub fn drain(&mut self, poller: &Poller, now: Instant) -> bool {
        while let Some((&index, _)) = self.sources.first_key_value() {
            if !self.read(index, poller, now) {
                self.close(index);
            } else if self.credit <= 0 && self.parked.contains(&index) {
                return false;
            }
        }
        true
    }
}
