//! Why a command could not do its work, and the status that it ends with.

use muster_model::{printable_lines, status};
use std::fmt::Display;
use std::io::{self, Write};

/// What ends a command: its status, and perhaps a message.
#[derive(Debug)]
pub struct Error {
    status: u8,
    message: Option<String>,
}

impl Error {
    pub fn new(status: u8, message: impl Display) -> Self {
        Self { status, message: Some(message.to_string()) }
    }

    /// The request cannot be met, and nothing was started.
    pub fn refused(message: impl Display) -> Self {
        Self::new(status::REFUSED, message)
    }

    pub fn internal(message: impl Display) -> Self {
        Self::new(status::INTERNAL, message)
    }

    /// A reader that has gone keeps its status.
    pub fn with_status(self, status: u8) -> Self {
        if self.message.is_some() { Self { status, ..self } } else { self }
    }

    pub fn into_message(self) -> String {
        self.message.unwrap_or_default()
    }

    /// Tells the user, and gives the exit status.
    pub fn report(self) -> u8 {
        self.message.into_iter().for_each(say);
        self.status
    }
}

impl From<muster_syntax::SyntaxError> for Error {
    fn from(error: muster_syntax::SyntaxError) -> Self {
        Self::refused(error)
    }
}

/// Writes one of muster's own messages to stderr. There is nowhere to complain if that fails.
pub fn say(message: impl Display) {
    let _ = io::stderr().write_all(format!("muster: {}\n", printable_lines(&message.to_string())).as_bytes());
}

/// Writes a command's answer to stdout.
pub fn answer(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<u8, Error> {
    let mut out = io::BufWriter::new(io::stdout().lock());
    match write(&mut out).and_then(|()| out.flush()) {
        Ok(()) => Ok(status::SUCCESS),
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
            Err(Error { status: status::READER_GONE, message: None })
        }
        Err(error) => Err(Error::internal(format!("cannot write to stdout: {error}"))),
    }
}
