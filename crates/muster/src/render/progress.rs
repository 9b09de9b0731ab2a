//! A bar on the terminal for work that turns out to take long.

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

const HIDDEN_FOR: Duration = Duration::from_secs(1);
const FRAME: Duration = Duration::from_millis(100);
const WIDTH: u64 = 24;

/// Leaves no trace when it is dropped.
pub struct Bar {
    title: &'static str,
    next_frame: Instant,
    is_shown: bool,
}

impl Bar {
    pub fn new(title: &'static str) -> Self {
        Self { title, next_frame: Instant::now() + HIDDEN_FOR, is_shown: false }
    }

    /// `detail` follows the bar, as in "3 of 8 hosts".
    pub fn show(&mut self, done: u64, total: u64, detail: impl FnOnce() -> String) {
        if Instant::now() >= self.next_frame && io::stderr().is_terminal() {
            (self.next_frame, self.is_shown) = (Instant::now() + FRAME, true);
            let filled = "#".repeat((done.min(total) * WIDTH / total.max(1)) as usize);
            let line = format!("\r{} [{filled:-<width$}] {}\x1b[K", self.title, detail(), width = WIDTH as usize);
            let _ = io::stderr().write_all(line.as_bytes());
        }
    }
}

impl Drop for Bar {
    fn drop(&mut self) {
        if self.is_shown {
            let _ = io::stderr().write_all(b"\r\x1b[K");
        }
    }
}
