//! Relays the caller's input to ranks that cannot inherit it, one piece at a time.

use muster_io::Waker;
use muster_job::Launch;
use muster_message::RangeSet;
use muster_model::{Input, NodeId};
use rustix::io::Errno;
use std::io::{self, IsTerminal};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::{Duration, Instant};

const PIECE: usize = 256 << 10;
/// How often a job in the background looks whether it has got the terminal back.
const BACKGROUND_PAUSE: Duration = Duration::from_millis(100);

/// How often the input is looked at while the system refuses a thread for it.
const LOOK_INTERVAL: Duration = Duration::from_millis(20);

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
    next_look: Option<Instant>,
}

impl InputRelay {
    pub fn new(launch: &Launch, waker: &Waker) -> Self {
        let readers = match launch.setup.stdio.input {
            Input::Rank(rank) if !launch.setup.hands_over_input => RangeSet::one(launch.world.map.node_of(rank).0),
            Input::All => (0..launch.shares.len() as u32).into(),
            _ => RangeSet::default(),
        };
        Self {
            readers,
            busy: RangeSet::default(),
            is_reading: false,
            waker: waker.clone(),
            thread: None,
            next_look: None,
        }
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
        if self.thread.is_none() {
            self.thread = start(self.waker.clone());
        }
        let piece = match &self.thread {
            Some((ask, pieces)) => {
                if !std::mem::replace(&mut self.is_reading, true) {
                    let _ = ask.send(());
                }
                pieces.try_recv().ok()?
            }
            None => {
                self.next_look = Some(Instant::now() + LOOK_INTERVAL);
                let [is_readable] = muster_io::wait_for([rustix::stdio::stdin()], Some(Instant::now()));
                is_readable.then(read_once)?.ok()?
            }
        };
        self.is_reading = false;
        self.busy = self.readers.clone();
        Some((self.readers.clone(), piece))
    }

    /// When [`Self::next`] must be called again, if the last call had no thread to wake the front.
    pub fn take_deadline(&mut self) -> Option<Instant> {
        self.next_look.take()
    }
}

/// Reading may block, and the caller's descriptor must not be made non-blocking, so a thread does it.
fn start(waker: Waker) -> Option<(Sender<()>, Receiver<Vec<u8>>)> {
    let (ask, asked) = mpsc::channel();
    let (bring, pieces) = mpsc::channel();
    let thread = thread::Builder::new().spawn(move || {
        while asked.recv().is_ok() && bring.send(read()).is_ok() {
            waker.ring();
        }
    });
    thread.ok().map(|_| (ask, pieces))
}

/// The error says why it is worth another try. An input that cannot be read has ended.
fn read_once() -> Result<Vec<u8>, Errno> {
    let mut piece = Vec::with_capacity(PIECE);
    match rustix::io::read(io::stdin(), rustix::buffer::spare_capacity(&mut piece)) {
        Err(error @ (Errno::AGAIN | Errno::INTR)) => Err(error),
        Err(Errno::IO) if io::stdin().is_terminal() => Err(Errno::IO),
        Ok(_) | Err(_) => Ok(piece),
    }
}

fn read() -> Vec<u8> {
    loop {
        match read_once() {
            Ok(piece) => return piece,
            Err(Errno::IO) => thread::sleep(BACKGROUND_PAUSE),
            Err(_) => _ = muster_io::wait_for([rustix::stdio::stdin()], None),
        }
    }
}
