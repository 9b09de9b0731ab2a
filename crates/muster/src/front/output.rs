//! The caller's stdout and stderr. A thread does the writing, since a reader may stall and the caller's descriptors
//! must not be made non-blocking.

use super::merger::Merger;
use muster_io::Waker;
use muster_job::StopCause;
use muster_message::Chunk;
use muster_model::{Stdio, Stream, printable_lines, status};
use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use std::os::fd::BorrowedFd;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};
use std::{io, thread};

/// While more than this waits to be written, the shepherds get no credit.
const MOST_BACKLOG: usize = 1 << 20;
const USUAL_PIPE: usize = 64 << 10;
/// What a reader that has been given up still gets for each last message.
const LAST_CHANCE: Duration = Duration::from_millis(100);

#[derive(Debug)]
struct WriterState {
    backlog: AtomicUsize,
    failure: Mutex<Option<(Stream, Errno)>>,
    waker: Waker,
}

/// One file, which both streams may lead to.
#[derive(Debug)]
struct Outlet {
    merger: Merger,
    shared: Arc<WriterState>,
    /// Started at the first output, which comes after the shepherds have been forked.
    writer: Option<mpsc::Sender<(Stream, Vec<u8>)>>,
    /// Does the writing while the system refuses a thread. A stalled reader then holds up the front.
    own_writer: Writer,
}

/// Writes to one file, and blocks.
#[derive(Clone, Debug)]
struct Writer {
    shared: Arc<WriterState>,
    has_failed: [bool; 2],
    is_widened: bool,
}

/// Takes output without blocking, and says when its readers are behind.
#[derive(Debug)]
pub struct OutputStreams {
    /// Stdout's, then stderr's if that is another file.
    outlets: Vec<Outlet>,
    /// Once a stalled reader has been given up: until when it may still take what has been queued.
    pub last_chance: Option<Instant>,
}

fn descriptor(stream: Stream) -> BorrowedFd<'static> {
    if stream == Stream::Stdout { rustix::stdio::stdout() } else { rustix::stdio::stderr() }
}

fn write_all(fd: BorrowedFd, mut bytes: &[u8]) -> Result<(), Errno> {
    while !bytes.is_empty() {
        match rustix::io::write(fd, bytes) {
            Ok(length) => bytes = &bytes[length..],
            Err(Errno::AGAIN | Errno::INTR) => _ = rustix::event::poll(&mut [PollFd::new(&fd, PollFlags::OUT)], None),
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

/// A reader of much output is then woken less often. Other files than pipes refuse.
fn widen(fd: BorrowedFd) {
    if rustix::pipe::fcntl_getpipe_size(fd) == Ok(USUAL_PIPE) {
        let _ = rustix::pipe::fcntl_setpipe_size(fd, MOST_BACKLOG);
    }
}

impl Writer {
    fn write(&mut self, stream: Stream, bytes: &[u8]) {
        if bytes.len() > USUAL_PIPE && !std::mem::replace(&mut self.is_widened, true) {
            widen(descriptor(stream));
        }
        let failure = (!self.has_failed[stream as usize]).then(|| write_all(descriptor(stream), bytes).err()).flatten();
        if let Some(error) = failure {
            self.has_failed[stream as usize] = true;
            *self.shared.failure.lock().expect("no holder panics") = Some((stream, error));
        }
        let before = self.shared.backlog.fetch_sub(bytes.len(), SeqCst);
        if failure.is_some() || before == bytes.len() || (before - bytes.len()..before).contains(&MOST_BACKLOG) {
            self.shared.waker.ring();
        }
    }

    fn move_to_thread(mut self) -> Option<mpsc::Sender<(Stream, Vec<u8>)>> {
        let (sender, queue) = mpsc::channel::<(Stream, Vec<u8>)>();
        let thread = thread::Builder::new().spawn(move || {
            for (stream, bytes) in queue {
                self.write(stream, &bytes);
            }
        });
        thread.ok().map(|_| sender)
    }
}

impl Outlet {
    fn backlog(&self) -> usize {
        self.shared.backlog.load(SeqCst)
    }

    fn pass_on(&mut self) {
        for (stream, bytes) in self.merger.merged.drain(..) {
            self.shared.backlog.fetch_add(bytes.len(), SeqCst);
            if self.writer.is_none() {
                self.writer = self.own_writer.clone().move_to_thread();
            }
            match &self.writer {
                Some(writer) => _ = writer.send((stream, bytes)),
                None => self.own_writer.write(stream, &bytes),
            }
        }
    }
}

impl OutputStreams {
    pub fn new(stdio: &Stdio, waker: &Waker) -> Self {
        let file = |stream| rustix::fs::fstat(descriptor(stream)).map(|found| (found.st_dev, found.st_ino));
        let streams = [Stream::Stdout, Stream::Stderr];
        let outlet = |&stream: &Stream| {
            let shared =
                Arc::new(WriterState { backlog: AtomicUsize::new(0), failure: Mutex::new(None), waker: waker.clone() });
            Outlet {
                merger: Merger::new(stdio.timestamps || stdio.output(stream).label.is_some()),
                own_writer: Writer { shared: shared.clone(), has_failed: [false; 2], is_widened: false },
                shared,
                writer: None,
            }
        };
        let count = if file(Stream::Stdout) == file(Stream::Stderr) { 1 } else { 2 };
        Self { outlets: streams[..count].iter().map(outlet).collect(), last_chance: None }
    }

    fn outlet(&mut self, stream: Stream) -> &mut Outlet {
        let index = (stream as usize).min(self.outlets.len() - 1);
        &mut self.outlets[index]
    }

    pub fn show(&mut self, chunk: Chunk, now: Instant) {
        let is_patient = self.is_patient();
        let outlet = self.outlet(chunk.stream);
        if is_patient || outlet.backlog() <= MOST_BACKLOG {
            outlet.merger.push(chunk, now);
            outlet.pass_on();
        }
    }

    pub fn say(&mut self, line: &str) {
        self.last_chance = self.last_chance.map(|_| Instant::now() + LAST_CHANCE);
        let outlet = self.outlet(Stream::Stderr);
        outlet.merger.say(&printable_lines(line));
        outlet.pass_on();
    }

    /// Stops holding lines back for a rank that has not finished its own.
    pub fn release(&mut self) {
        self.last_chance = self.last_chance.map(|_| Instant::now() + LAST_CHANCE);
        for outlet in &mut self.outlets {
            outlet.merger.release();
            outlet.pass_on();
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.outlets.iter().filter_map(|outlet| outlet.merger.deadline()).min()
    }

    pub fn tick(&mut self, now: Instant) {
        if self.outlets.iter().any(|outlet| outlet.merger.deadline().is_some_and(|at| at <= now)) {
            self.release();
        }
    }

    pub fn has_room(&self) -> bool {
        !self.is_patient() || self.outlets.iter().all(|outlet| outlet.backlog() <= MOST_BACKLOG)
    }

    pub fn is_patient(&self) -> bool {
        self.last_chance.is_none()
    }

    /// From now on, output that a reader has no room for is dropped.
    pub fn give_up_waiting(&mut self) {
        self.last_chance = Some(Instant::now() + LAST_CHANCE);
    }

    pub fn is_drained(&self) -> bool {
        self.outlets.iter().all(|outlet| outlet.backlog() == 0)
            || self.last_chance.is_some_and(|at| at <= Instant::now())
    }

    /// A failure to write that has not been heard of.
    pub fn failure(&self) -> Option<StopCause> {
        Some(
            match self
                .outlets
                .iter()
                .find_map(|outlet| outlet.shared.failure.lock().expect("no holder panics").take())?
            {
                (_, Errno::PIPE) => StopCause::Other { status: status::READER_GONE, message: String::new() },
                (Stream::Stdout, error) => {
                    StopCause::internal(format!("cannot write to stdout: {}", io::Error::from(error)))
                }
                (Stream::Stderr, _) => StopCause::internal(""),
            },
        )
    }
}
