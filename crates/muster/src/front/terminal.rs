//! The caller's terminal, if there is one.

use muster_message::Window;
use rustix::termios::{self, OptionalActions, Termios};
use std::io;

/// The size of the terminal that stdout is.
pub fn size() -> Option<Window> {
    termios::tcgetwinsize(io::stdout()).ok().map(|size| Window { rows: size.ws_row, columns: size.ws_col })
}

/// Passes every key on untouched, for a rank that has a terminal of its own.
pub struct RawMode {
    is_wanted: bool,
    /// The modes to go back to, while it is on.
    saved: Option<Termios>,
}

impl RawMode {
    pub fn new(is_wanted: bool) -> Self {
        Self { is_wanted, saved: None }
    }

    pub fn enter(&mut self) {
        self.saved = self.is_wanted.then(|| termios::tcgetattr(io::stdin()).ok()).flatten();
        if let Some(mut modes) = self.saved.clone() {
            modes.make_raw();
            let _ = termios::tcsetattr(io::stdin(), OptionalActions::Now, &modes);
        }
    }

    pub fn leave(&mut self) {
        if let Some(modes) = self.saved.take() {
            let _ = termios::tcsetattr(io::stdin(), OptionalActions::Now, &modes);
        }
    }
}
