//! What each fuzz target does with an input. `cargo test` replays `fuzz/inputs` through the same functions.
//!
//! Each `feed` panics on a fault, and otherwise says whether muster accepted the input.

pub mod commands;
pub mod files;
pub mod frames;
pub mod wireup;

use std::ffi::{OsStr, OsString};
use std::{io, os::unix::ffi::OsStrExt};

fn split<'a>(mut bytes: &'a [u8], mark: &[u8]) -> Vec<&'a [u8]> {
    let mut pieces = Vec::new();
    while let Some(at) = bytes.windows(mark.len()).position(|window| window == mark) {
        pieces.push(&bytes[..at]);
        bytes = &bytes[at + mark.len()..];
    }
    pieces.push(bytes);
    pieces
}

/// An input's head, and then its files and variables, each after a line `@NAME`.
struct Bundle<'a> {
    head: &'a [u8],
    entries: Vec<&'a [u8]>,
}

impl<'a> Bundle<'a> {
    fn new(input: &'a [u8]) -> Self {
        let mut entries = split(input, b"\n@");
        Self { head: entries.remove(0), entries }
    }

    fn get(&self, name: &[u8]) -> Option<&'a [u8]> {
        self.entries.iter().find_map(|entry| entry.strip_prefix(name)?.strip_prefix(b"\n"))
    }
}

impl muster_syntax::ProcessEnv for Bundle<'_> {
    fn read(&self, path: &OsStr) -> io::Result<Vec<u8>> {
        Ok(self.get(path.as_bytes()).ok_or(io::ErrorKind::NotFound)?.into())
    }

    fn var(&self, name: &str) -> Option<OsString> {
        self.get(name.as_bytes()).filter(|value| !value.contains(&0)).map(|value| OsStr::from_bytes(value).into())
    }
}

/// Wording a refusal is part of the work: it cuts the user's text at the place of the mistake.
fn accepted<T>(result: Result<T, impl ToString>) -> Option<T> {
    result.map_err(|refusal| assert!(!refusal.to_string().is_empty())).ok()
}
