//! How the pool's processes take signals. A batch system may send its own to every process of an allocation.

use muster_node::sys::signals::{self, SIGHUP, SIGINT, SIGTERM};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};

/// These end the pool in good order.
pub const ENDING: [i32; 3] = [SIGTERM, SIGINT, SIGHUP];

/// Readable when a signal has come. None that can be caught ends the process.
#[derive(Debug)]
pub(crate) struct SignalCatcher(signals::Signals);

impl SignalCatcher {
    pub fn catch() -> io::Result<Self> {
        // The others are warnings, which are meant for the ranks.
        signals::block(&signals::OF_BATCH_SYSTEMS);
        signals::Signals::catch(&ENDING).map(Self)
    }

    pub fn is_told_to_end(&self) -> bool {
        std::iter::from_fn(|| self.0.take()).count() > 0
    }
}

impl AsFd for SignalCatcher {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
