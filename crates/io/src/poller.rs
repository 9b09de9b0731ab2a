//! Waiting for descriptors. A descriptor shows as ready for as long as it is, so handlers may do a little at a time.

use rustix::event::{PollFd, PollFlags, Timespec, epoll};
use rustix::io::Errno;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Instant;

pub use epoll::EventFlags as Interest;

/// A poller is itself readable while any of its descriptors is ready, so one loop can wait for several parts.
#[derive(Debug)]
pub struct Poller(OwnedFd);

fn time_until(deadline: Option<Instant>) -> Option<Timespec> {
    // Whole milliseconds, and no more than a day, keep to the call that every kernel has.
    let millis = deadline?.saturating_duration_since(Instant::now()).as_micros().div_ceil(1000).min(86_400_000) as i64;
    Some(Timespec { tv_sec: millis / 1000, tv_nsec: millis % 1000 * 1_000_000 })
}

impl Poller {
    pub fn new() -> io::Result<Self> {
        Ok(Self(epoll::create(epoll::CreateFlags::CLOEXEC)?))
    }

    pub fn add(&self, fd: impl AsFd, token: u64, interest: Interest) -> io::Result<()> {
        Ok(epoll::add(&self.0, fd, epoll::EventData::new_u64(token), interest)?)
    }

    pub fn change(&self, fd: impl AsFd, token: u64, interest: Interest) -> io::Result<()> {
        Ok(epoll::modify(&self.0, fd, epoll::EventData::new_u64(token), interest)?)
    }

    /// Closing the descriptor does the same, unless the file is open elsewhere too.
    pub fn remove(&self, fd: impl AsFd) {
        let _ = epoll::delete(&self.0, fd);
    }

    /// The tokens of the ready descriptors, in the order in which they became so.
    pub fn wait(&self, deadline: Option<Instant>) -> Vec<u64> {
        let mut events = [const { std::mem::MaybeUninit::uninit() }; 256];
        match epoll::wait(&self.0, &mut events, time_until(deadline).as_ref()) {
            Ok((events, _)) => events.iter().map(|event| event.data.u64()).collect(),
            Err(Errno::INTR) => Vec::new(),
            Err(error) => panic!("epoll_wait failed on a valid descriptor: {error}"),
        }
    }

    pub fn ready(&self) -> Vec<u64> {
        self.wait(Some(Instant::now()))
    }
}

impl AsFd for Poller {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Waits until one of a few descriptors is readable, and says which are.
pub fn wait_for<const N: usize>(fds: [BorrowedFd; N], deadline: Option<Instant>) -> [bool; N] {
    let mut fds = fds.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
    // An interrupted wait finds nothing ready, and the caller's loop comes back.
    let _ = rustix::event::poll(&mut fds, time_until(deadline).as_ref());
    fds.map(|fd| !fd.revents().is_empty())
}
