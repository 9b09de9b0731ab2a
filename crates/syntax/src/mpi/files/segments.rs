//! Open MPI's appfiles and Hydra's config files: each line is a segment of a command line.

use super::words::{self, Word};
use crate::flags::Draft;
use crate::{Source, SyntaxError};
use std::ffi::OsString;

/// A line of flags alone, as Intel's files begin with, leaves them to the next program.
pub fn read(source: &Source, draft: &mut Draft) -> Result<(), SyntaxError> {
    let mut unfinished = None;
    for line in words::lines(source)? {
        for segment in line.split(|word| word.is_bare(":")).filter(|segment| !segment.is_empty()) {
            let program = read_flags(source, segment, draft)?;
            unfinished = segment.last().filter(|_| program.is_empty()).map(|last| last.span.end);
            if !program.is_empty() {
                draft.app.program.argv = program.iter().map(|word| word.text.as_str().into()).collect();
                draft.request.apps.push(std::mem::take(&mut draft.app));
            }
        }
    }
    match unfinished {
        Some(end) => Err(source.error(end..end, "no program follows these options").help("write: -n 2 ./app")),
        None => Ok(()),
    }
}

/// Applies the leading flags and returns the words after them.
fn read_flags<'w>(source: &Source, segment: &'w [Word], draft: &mut Draft) -> Result<&'w [Word], SyntaxError> {
    let texts: Vec<OsString> = segment.iter().map(|word| word.text.as_str().into()).collect();
    let mut at = 0;
    while let Some(flag) = segment.get(at).filter(|word| word.text.len() > 1 && word.text.starts_with('-')) {
        if flag.text == "--" {
            return Ok(&segment[at + 1..]);
        }
        let mut rest = &texts[at + 1..];
        let outcome = draft.read_flag(&texts[at], &mut rest);
        at = texts.len() - rest.len();
        let span = flag.span.start..segment[at - 1].span.end;
        outcome.map_err(|error| source.blame(span.clone(), error))?;
        if draft.mpi.program_file.is_some() {
            return Err(source.error(span, "a file of programs cannot name another").help("copy its lines here"));
        }
    }
    Ok(&segment[at..])
}
