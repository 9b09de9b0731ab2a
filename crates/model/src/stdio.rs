//! Where the ranks' input comes from and their output goes.

use crate::{Rank, Template};
use serde::{Deserialize, Serialize};

/// Who reads what on stdin.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Input {
    /// The caller's input goes to this rank; the others read nothing.
    Rank(Rank),
    /// Every rank gets a copy of the caller's input.
    All,
    None,
    /// Each rank reads the file that the pattern names for it.
    File(Template),
}

impl Default for Input {
    fn default() -> Self {
        Self::Rank(Rank(0))
    }
}

/// One of a rank's two outputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Stream {
    Stdout,
    Stderr,
}

/// What happens to one of the ranks' two output streams.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Output {
    /// Starts each line.
    pub label: Option<Template>,
    /// Takes the place of the caller's stream. Missing folders are made, and ranks whose names agree share the file.
    pub file: Option<Template>,
    /// With a file: the caller's stream gets the output as well.
    pub echo: bool,
    /// What all other ranks write to it is discarded.
    pub only: Option<Rank>,
}

/// Where the ranks' input comes from, and where their output goes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Stdio {
    pub input: Input,
    pub stdout: Output,
    pub stderr: Output,
    /// Treat what ranks write to stderr as stdout.
    pub merge: bool,
    /// Start each line with the time at which it was read.
    pub timestamps: bool,
    /// Add to existing output files instead of emptying them.
    pub append: bool,
    /// Output files that are not emptied, by their names as the patterns give them: other runs have written to them.
    #[serde(with = "crate::plain")]
    pub kept: Vec<std::ffi::OsString>,
    /// Give the rank that reads the input a terminal of its own for all three streams.
    pub terminal: bool,
    /// Each rank's stdout is a terminal, wherever it leads, so that a program that dies has passed on its last lines.
    #[serde(default)]
    pub unbuffered: bool,
}

impl Stdio {
    pub fn output(&self, stream: Stream) -> &Output {
        match stream {
            Stream::Stdout => &self.stdout,
            Stream::Stderr => &self.stderr,
        }
    }

    /// Labels both streams alike.
    pub fn label(&mut self, label: Template) {
        self.stdout.label = Some(label.clone());
        self.stderr.label = Some(label);
    }
}
