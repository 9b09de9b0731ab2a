//! A bar on the terminal for work that turns out to take long.

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

const HIDDEN_FOR: Duration = Duration::from_secs(1);
const FRAME: Duration = Duration::from_millis(100);
const NARROWEST: usize = 8;
const WIDEST: usize = 24;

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
            let size = rustix::termios::tcgetwinsize(io::stderr()).ok();
            let columns = size.map(|size| usize::from(size.ws_col)).filter(|&columns| columns > 0).unwrap_or(80);
            let line = frame(self.title, done.min(total) as f64 / total.max(1) as f64, &detail(), columns);
            let _ = io::stderr().write_all(format!("\r{line}\x1b[K").as_bytes());
        }
    }
}

/// A line that wraps cannot be drawn over, so the bar gives way to the text, and then the text is cut.
fn frame(title: &str, share: f64, detail: &str, columns: usize) -> String {
    let room = columns.saturating_sub(1);
    let width = room.saturating_sub(format!("{title} [] {detail}").chars().count()).clamp(NARROWEST, WIDEST);
    let filled = "#".repeat((share * width as f64) as usize);
    format!("{title} [{filled:-<width$}] {detail}").chars().take(room).collect()
}

impl Drop for Bar {
    fn drop(&mut self) {
        if self.is_shown {
            let _ = io::stderr().write_all(b"\r\x1b[K");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_frame_never_fills_the_terminals_line() {
        let detail = "about 0:03 left; 48 pending, 2 running, 50 completed";
        assert_eq!(frame("waiting", 0.5, detail, 80), format!("waiting [########--------] {detail}"));
        assert_eq!(frame("waiting", 0.5, detail, 35), "waiting [####----] about 0:03 left");
        assert!((1..200).all(|columns| frame("waiting", 1.0, detail, columns).len() < columns));
    }
}
