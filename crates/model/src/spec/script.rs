//! A job's script: the text that is kept of it, and whether it has `#SBATCH` lines.

use crate::printable;
use serde::{Deserialize, Serialize};
use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

/// A `#!` file as it was at the submit.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Script {
    /// Where the original was.
    #[serde(with = "crate::plain")]
    pub path: PathBuf,
    #[serde(with = "crate::plain")]
    pub text: OsString,
}

/// An option for sbatch in a script.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line} of '{file}' is an #SBATCH line, which has not been read")]
pub struct SbatchLine {
    file: String,
    line: usize,
}

impl SbatchLine {
    pub const HELP: &str = "queue the script with 'muster submit' or 'muster sbatch', or begin such lines with ##";

    /// The first in the file's text. As for sbatch, only those above the first command count.
    pub fn find(file: impl AsRef<OsStr>, text: &[u8]) -> Option<Self> {
        let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
        let lines = text.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii);
        let mut comments = lines.take_while(|line| line.is_empty() || line.starts_with(b"#"));
        let index = comments.position(|line| line.starts_with(b"#SBATCH"))?;
        Some(Self { file: printable(file), line: index + 1 })
    }
}

#[cfg(test)]
mod tests {
    fn sbatch_line(text: &[u8]) -> Option<usize> {
        super::SbatchLine::find("job.sh", text).map(|found| found.line)
    }

    #[test]
    fn only_lines_that_sbatch_would_read_count() {
        assert_eq!(sbatch_line(b"#!/bin/sh\r\n\r\n# M\xfcller\r\n#SBATCH -n 4\r\nsrun a\r\n"), Some(4));
        assert_eq!(sbatch_line("\u{feff}#SBATCH -n 4".as_bytes()), Some(1));
        assert_eq!(sbatch_line(b"#!/bin/sh\n##SBATCH -n 4\n# SBATCH -n 4\ncat >job <<E\n#SBATCH -n 4\nE\n"), None);
    }
}
