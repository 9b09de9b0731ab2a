//! The files that users and batch systems write.

pub mod affinity;
pub mod hostfile;
pub mod osc;
pub mod rankfile;
pub mod segments;
pub mod words;

use crate::{Comments, ProcessEnv, Source, SyntaxError};
use std::ffi::OsStr;

/// Every format here may have a comment at the end of a line.
pub fn read(path: &OsStr, process_env: &dyn ProcessEnv) -> Result<Source, SyntaxError> {
    Source::read_with(path, process_env, Comments::Trailing)
}

/// The first word, and the rest without its leading blanks.
fn first_word(text: &str) -> (&str, &str) {
    let (word, rest) = text.split_at(text.find(char::is_whitespace).unwrap_or(text.len()));
    (word, rest.trim_start())
}

/// A leading `KEY=VALUE`, with or without blanks around the sign, and the rest.
fn first_setting(text: &str) -> Option<(&str, &str, &str)> {
    let (key, after) = text.split_once('=')?;
    let (value, rest) = first_word(after.trim_start());
    first_word(key).1.is_empty().then_some((key.trim_end(), value, rest))
}
