//! Output patterns that name the job as well as the rank.

use super::Notes;
use crate::{SyntaxError, run};
use muster_model::resources::RunId;
use muster_model::{Stream, Template};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

/// The file for one of the run's streams, if a pattern was given for it. `-` is no file.
pub(super) fn file(notes: &Notes, stream: Stream, run: RunId) -> Option<Result<Template, SyntaxError>> {
    notes.streams[stream as usize].as_ref().filter(|pattern| *pattern != "-").map(|pattern| fill(pattern, notes, run))
}

pub(super) fn fill(pattern: &OsStr, notes: &Notes, run: RunId) -> Result<Template, SyntaxError> {
    let (mut rest, mut filled) = (pattern.as_bytes(), Vec::new());
    while let Some(percent) = rest.iter().position(|&byte| byte == b'%') {
        let digits = rest[percent + 1..].iter().take_while(|byte| byte.is_ascii_digit()).count();
        let (field, after) = rest[percent..].split_at((digits + 2).min(rest.len() - percent));
        let width =
            field[1..][..digits].iter().fold(0, |width, digit| (width * 10 + usize::from(digit - b'0')).min(10));
        filled.extend_from_slice(&rest[..percent]);
        match field[1 + digits..] {
            [b'j' | b'A'] => filled.extend(format!("{:0width$}", run.job.0).bytes()),
            [b'a'] => filled.extend(format!("{:0width$}", run.element.unwrap_or(0)).bytes()),
            [b'x'] => filled.extend(notes.name.as_deref().unwrap_or("job").replace('%', "%%").bytes()),
            _ => filled.extend_from_slice(field),
        }
        rest = after;
    }
    filled.extend_from_slice(rest);
    let help = "use %j, %a, %x, %r, %l, %h or %n, or %% for a percent sign";
    run::file_pattern(OsStr::from_bytes(&filled)).map_err(|error| error.help(help))
}
