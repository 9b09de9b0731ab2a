//! Relays the caller's input to ranks that cannot inherit it, one piece at a time.

use muster_io::Waker;
use muster_job::Launch;
use muster_message::RangeSet;
use muster_model::{Input, NodeId};
use rustix::io::Errno;
use std::io::{self, IsTerminal};
use std::sync::mpsc::{self, Receiver, Sender};
use std::{thread, time::Duration};

const PIECE: usize = 256 << 10;
/// How often a job in the background looks whether it has got the terminal back.
const BACKGROUND_PAUSE: Duration = Duration::from_millis(100);

/// Reads the next piece only when every node has passed on the last.
pub struct InputRelay {
    /// The nodes on which a rank still reads.
    readers: RangeSet,
    /// Those that have not passed on the last piece.
    busy: RangeSet,
    is_reading: bool,
    waker: Waker,
    /// Asks the thread for a piece, and brings it.
    thread: Option<(Sender<()>, Receiver<Vec<u8>>)>,
}

impl InputRelay {
    pub fn new(launch: &Launch, waker: &Waker) -> Self {
        let readers = match launch.setup.stdio.input {
            Input::Rank(rank) if !launch.setup.hands_over_input => RangeSet::one(launch.world.map.node_of(rank).0),
            Input::All => (0..launch.shares.len() as u32).into(),
            _ => RangeSet::default(),
        };
        Self { readers, busy: RangeSet::default(), is_reading: false, waker: waker.clone(), thread: None }
    }

    pub fn taken(&mut self, NodeId(node): NodeId, more: bool) {
        self.busy = self.busy.difference(&RangeSet::one(node));
        if !more {
            self.readers = self.readers.difference(&RangeSet::one(node));
        }
    }

    /// The piece to send now, with the nodes that it is for. An empty piece is the last.
    pub fn next(&mut self) -> Option<(RangeSet, Vec<u8>)> {
        if self.readers.is_empty() || !self.busy.is_empty() {
            return None;
        }
        let (ask, pieces) = self.thread.get_or_insert_with(|| start(self.waker.clone()));
        if !std::mem::replace(&mut self.is_reading, true) {
            let _ = ask.send(());
        }
        let piece = pieces.try_recv().ok()?;
        self.is_reading = false;
        self.busy = self.readers.clone();
        Some((self.readers.clone(), piece))
    }
}

/// Reading may block, and the caller's descriptor must not be made non-blocking, so a thread does it.
fn start(waker: Waker) -> (Sender<()>, Receiver<Vec<u8>>) {
    let (ask, asked) = mpsc::channel();
    let (bring, pieces) = mpsc::channel();
    thread::spawn(move || {
        while asked.recv().is_ok() && bring.send(read()).is_ok() {
            waker.ring();
        }
    });
    (ask, pieces)
}

/// An input that cannot be read has ended.
fn read() -> Vec<u8> {
    let mut piece = Vec::with_capacity(PIECE);
    loop {
        match rustix::io::read(io::stdin(), rustix::buffer::spare_capacity(&mut piece)) {
            Err(Errno::AGAIN) => _ = muster_io::wait_for([rustix::stdio::stdin()], None),
            Err(Errno::IO) if io::stdin().is_terminal() => thread::sleep(BACKGROUND_PAUSE),
            Err(Errno::INTR) => {}
            Ok(_) | Err(_) => return piece,
        }
    }
}
