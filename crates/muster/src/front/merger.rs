//! Merges the ranks' output into one stream. A rank in the middle of a line has the floor, and the others wait a
//! little for it to finish.

use muster_message::{Chunk, Proc};
use muster_model::Stream;
use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// The longest that a prompt or a progress bar holds up other ranks' lines.
const LONGEST_HOLD: Duration = Duration::from_secs(1);
const MOST_HELD: usize = 8 << 20;

/// Orders the chunks that go to one file. It does no I/O.
#[derive(Debug, Default)]
pub struct Merger {
    /// Unlabelled output must arrive unchanged, so only a labelled line is ever broken with a newline.
    is_labelled: bool,
    floor: Option<(Proc, Stream)>,
    /// The last byte so far is no newline.
    is_mid_line: bool,
    held: VecDeque<Chunk>,
    held_bytes: usize,
    held_since: Option<Instant>,
    /// What is ready to be written.
    pub merged: Vec<(Stream, Vec<u8>)>,
}

impl Merger {
    pub fn new(is_labelled: bool) -> Self {
        Self { is_labelled, ..Self::default() }
    }

    pub fn push(&mut self, chunk: Chunk, now: Instant) {
        if self.floor.is_some_and(|(holder, _)| holder != chunk.proc) {
            self.held_bytes += chunk.bytes.len();
            self.held_since.get_or_insert(now);
            self.held.push_back(chunk);
            return if self.held_bytes > MOST_HELD {
                self.release()
            };
        }
        self.emit(chunk);
        while self.emit_held() {}
    }

    /// Passes on the first held chunk that may go.
    fn emit_held(&mut self) -> bool {
        let may_go = |chunk: &Chunk| self.floor.is_none_or(|(holder, _)| holder == chunk.proc);
        let Some(chunk) = self.held.iter().position(may_go).and_then(|index| self.held.remove(index)) else {
            return false;
        };
        self.held_bytes -= chunk.bytes.len();
        self.held_since = self.held_since.filter(|_| !self.held.is_empty());
        self.emit(chunk);
        true
    }

    fn emit(&mut self, Chunk { proc, stream, bytes, unfinished, label }: Chunk) {
        if self.floor != Some((proc, stream)) {
            if let Some((_, broken)) = self.floor.filter(|_| self.is_labelled) {
                self.write(broken, b"\n".into());
            }
            self.write(stream, label);
        }
        self.write(stream, bytes);
        self.floor = unfinished.then_some((proc, stream));
    }

    fn write(&mut self, stream: Stream, bytes: Vec<u8>) {
        if let Some(&last) = bytes.last() {
            self.is_mid_line = last != b'\n';
            self.merged.push((stream, bytes));
        }
    }

    /// One of muster's own lines, which neither waits nor shares a line.
    pub fn say(&mut self, line: &str) {
        self.write(Stream::Stderr, format!("{}muster: {line}\n", if self.is_mid_line { "\n" } else { "" }).into());
        self.floor = None;
        while self.emit_held() {}
    }

    pub fn deadline(&self) -> Option<Instant> {
        Some(self.held_since? + LONGEST_HOLD)
    }

    /// Passes on all that is held, whoever has the floor.
    pub fn release(&mut self) {
        while let Some(chunk) = self.held.pop_front() {
            self.held_bytes -= chunk.bytes.len();
            self.emit(chunk);
            while self.emit_held() {}
        }
        self.held_since = None;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn push(merger: &mut Merger, rank: u32, text: &str, label: &str) {
        let proc = Proc::new(0, rank);
        let unfinished = !text.ends_with('\n');
        merger.push(
            Chunk { proc, stream: Stream::Stdout, bytes: text.into(), unfinished, label: label.into() },
            Instant::now(),
        );
    }

    fn shown(merger: &Merger) -> String {
        merger.merged.iter().map(|(_, bytes)| String::from_utf8_lossy(bytes)).collect()
    }

    #[test]
    fn others_wait_for_an_unfinished_line() {
        let mut merger = Merger::new(true);
        push(&mut merger, 0, "0: a", "");
        push(&mut merger, 1, "1: b", "");
        push(&mut merger, 2, "2: c\n", "");
        push(&mut merger, 1, "B\n", "1: ");
        assert!(merger.deadline().is_some());
        push(&mut merger, 0, "A\n", "0: ");
        assert_eq!((shown(&merger).as_str(), merger.deadline()), ("0: aA\n1: bB\n2: c\n", None));
    }

    #[test]
    fn a_line_that_takes_too_long_is_broken_and_labelled_again() {
        let mut merger = Merger::new(true);
        push(&mut merger, 0, "0: name? ", "");
        push(&mut merger, 1, "1: b\n", "");
        merger.release();
        push(&mut merger, 0, "thanks", "0: ");
        merger.say("hello");
        assert_eq!(shown(&merger), "0: name? \n1: b\n0: thanks\nmuster: hello\n");
    }
}
