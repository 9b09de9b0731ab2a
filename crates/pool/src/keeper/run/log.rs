//! The queue in front of the file that takes the output of a job which names none. A job that says nothing gets no file.
//!
//! - One write is under way at a time, and what comes meanwhile makes the next.
//! - While the disk is slow, stalled or full, the job gets no credit, so the queue is bounded and nothing is lost.
//! - Only a job that the pool is ending cannot wait. Its output is dropped if the disk is full, and beyond a larger bound
//!   if the file has stalled.

use crate::keeper::files::{Append, Appended, FIRST_LOOK, WriteFailure};
use muster_model::byte_size;
use std::path::PathBuf;
use std::time::{Duration, Instant};

/// How often what waits for room on a disk is tried again.
pub const ROOM_RETRY: Duration = Duration::from_millis(500);
/// A file that takes longer than this has stalled.
pub const STALL: Duration = Duration::from_secs(2);
/// While more than this waits to be written, the shepherds get no credit.
const MOST_PENDING: usize = 1 << 20;
/// What is kept of a job that cannot wait for its stalled file.
const MOST_KEPT: usize = 32 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
enum WriteStatus {
    Idle,
    Writing { stalls_at: Instant },
    Stalled,
    AwaitsRoom { retry_at: Instant },
}

/// What a submitted job has said, until it is in the job's log.
#[derive(Debug)]
pub struct Log {
    path: PathBuf,
    pending: Vec<u8>,
    /// `pending` holds output of the ranks, and not only muster's messages.
    has_output: bool,
    writer: WriteStatus,
    /// How much more may be written before the disk is looked at.
    allowance: u64,
    is_begun: bool,
    /// The last write has found the disk full.
    lacks_room: bool,
    /// No more output is written.
    has_failed: bool,
    is_hurried: bool,
    dropped_bytes: u64,
}

impl Log {
    pub fn new(path: PathBuf) -> Self {
        Self {
            path,
            pending: Vec::new(),
            has_output: false,
            writer: WriteStatus::Idle,
            allowance: FIRST_LOOK,
            is_begun: false,
            lacks_room: false,
            has_failed: false,
            is_hurried: false,
            dropped_bytes: 0,
        }
    }

    pub fn add_output(&mut self, bytes: Vec<u8>) {
        if self.has_failed || bytes.is_empty() {
            return;
        } else if self.is_hurried && self.writer == WriteStatus::Stalled && self.pending.len() >= MOST_KEPT {
            self.dropped_bytes += bytes.len() as u64;
            return;
        }
        self.is_begun = true;
        self.has_output = true;
        if self.pending.is_empty() { self.pending = bytes } else { self.pending.extend_from_slice(&bytes) }
    }

    /// Adds one of muster's own messages.
    pub fn say(&mut self, line: &str) {
        self.is_begun = true;
        self.pending.extend_from_slice(format!("muster: {line}\n").as_bytes());
    }

    pub fn is_begun(&self) -> bool {
        self.is_begun
    }

    /// The pool is ending the job.
    pub fn hurry(&mut self) {
        self.is_hurried = true;
        if matches!(self.writer, WriteStatus::AwaitsRoom { .. }) {
            self.writer = WriteStatus::Idle;
        }
    }

    pub fn has_room(&self) -> bool {
        let is_short = self.pending.len() < MOST_PENDING && !self.lacks_room;
        is_short || self.is_given_up()
    }

    pub fn lacks_room(&self) -> bool {
        self.lacks_room
    }

    pub fn has_stalled(&self) -> bool {
        self.writer == WriteStatus::Stalled
    }

    fn is_given_up(&self) -> bool {
        self.is_hurried && self.has_stalled()
    }

    /// Nothing is left that is worth waiting for.
    pub fn is_settled(&self) -> bool {
        (self.writer == WriteStatus::Idle && self.pending.is_empty()) || self.is_given_up()
    }

    pub fn deadline(&self) -> Option<Instant> {
        match self.writer {
            WriteStatus::Writing { stalls_at: at } | WriteStatus::AwaitsRoom { retry_at: at } => Some(at),
            WriteStatus::Idle | WriteStatus::Stalled => None,
        }
    }

    /// The write that must begin now. It is answered with [`Log::appended`].
    pub fn next_write(&mut self, now: Instant) -> Option<Append> {
        match self.writer {
            WriteStatus::Writing { stalls_at } if stalls_at <= now => self.writer = WriteStatus::Stalled,
            WriteStatus::AwaitsRoom { retry_at } if retry_at <= now => self.writer = WriteStatus::Idle,
            _ => {}
        }
        if self.writer != WriteStatus::Idle {
            return None;
        }
        let append = self.take_pending()?;
        self.writer = WriteStatus::Writing { stalls_at: now + STALL };
        Some(append)
    }

    /// All that waits. At the job's end it may be queued behind a write that has stalled.
    pub fn take_pending(&mut self) -> Option<Append> {
        if self.dropped_bytes > 0 {
            let dropped = byte_size(std::mem::take(&mut self.dropped_bytes));
            self.say(&format!(
                "{dropped} of output is lost, since this file had stalled while the job was being ended"
            ));
        }
        if self.pending.is_empty() {
            return None;
        }
        let allowance = std::mem::take(&mut self.has_output).then_some(self.allowance);
        Some(Append { path: self.path.clone(), bytes: std::mem::take(&mut self.pending), allowance })
    }

    /// An error means that the job must fail.
    pub fn appended(&mut self, appended: Appended, now: Instant) -> Result<(), String> {
        self.writer = WriteStatus::Idle;
        self.lacks_room = false;
        match appended {
            Ok(allowance) => self.allowance = allowance.unwrap_or(self.allowance),
            Err(WriteFailure::NoRoom(_)) if self.is_hurried => {}
            Err(WriteFailure::NoRoom(mut rest)) => {
                rest.append(&mut self.pending);
                self.pending = rest;
                self.has_output = true;
                self.lacks_room = true;
                self.writer = WriteStatus::AwaitsRoom { retry_at: now + ROOM_RETRY };
            }
            Err(WriteFailure::Fatal(problem)) => {
                self.has_failed = true;
                if std::mem::take(&mut self.has_output) {
                    self.pending = Vec::new();
                }
                return Err(problem);
            }
        }
        Ok(())
    }
}
