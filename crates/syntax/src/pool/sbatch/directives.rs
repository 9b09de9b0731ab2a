//! A batch script, and its `#SBATCH` lines. As for Slurm, only those above the first command count.

use crate::flags::Draft;
use crate::mpi::split_words;
use crate::{Comments, Line, ProcessEnv, Source, SyntaxError, slurm};
use muster_model::printable;
use std::ffi::{OsStr, OsString};

pub(super) const NO_COMPONENTS: &str = "a pool has no heterogeneous jobs";

/// The text that is to run.
pub(super) fn read_script(path: &OsStr, process_env: &dyn ProcessEnv) -> Result<Vec<u8>, SyntaxError> {
    let name = if path == "-" { "the script on stdin".into() } else { format!("'{}'", printable(path)) };
    let mut text = process_env.read(path).map_err(|error| format!("cannot read {name}: {error}"))?;
    if text.starts_with("\u{feff}".as_bytes()) {
        text.drain(..3);
    }
    let (problem, fix) = if text.trim_ascii().is_empty() {
        ("is empty", "name a script, or give a command with --wrap")
    } else if !text.starts_with(b"#!") {
        ("does not look like a batch script", "begin it with a line such as #!/bin/bash, or give a command with --wrap")
    } else if text.contains(&0) {
        ("has a zero byte, so it is no script", "give a program with --wrap")
    } else if text.windows(2).any(|pair| pair == b"\r\n") {
        ("has DOS line breaks, which a shell takes for part of the commands", "convert it with dos2unix")
    } else {
        return Ok(text);
    };
    Err(SyntaxError::new(format!("{name} {problem}")).help(fix))
}

/// The draft's dialect must be sbatch's.
pub(super) fn apply(draft: &mut Draft, path: &OsStr, text: &[u8]) -> Result<(), SyntaxError> {
    let source = Source::new_with(&printable(path), text, Comments::Anywhere)?;
    let is_comment = |line: &Line| line.text.trim().is_empty() || line.text.trim_start().starts_with('#');
    let mut passed_over = None;
    for line in source.lines().take_while(is_comment) {
        if let Some(flags) = line.text.strip_prefix("#SBATCH") {
            source.check(source.span_of(flags))?;
            apply_line(draft, flags).map_err(|error| line.blame(flags.trim(), error))?;
        } else if line.text.trim_start().starts_with("#SBATCH") {
            let name = source.name();
            draft
                .request
                .warnings
                .push(format!("line {} of '{name}' is indented, so it is only a comment", line.number));
        } else if ["#PBS", "#BSUB"].iter().any(|mark| line.text.starts_with(mark)) {
            passed_over.get_or_insert(line.number);
        }
    }
    if let Some(number) = passed_over.filter(|_| !draft.pool.batch.ignores_pbs) {
        let name = source.name();
        draft.request.warnings.push(format!("line {number} of '{name}' is for another batch system, and is not read"));
    }
    slurm::let_later_flags_replace(draft);
    Ok(())
}

fn apply_line(draft: &mut Draft, flags: &str) -> Result<(), SyntaxError> {
    let words: Vec<OsString> = split_words(flags)?.into_iter().map(Into::into).collect();
    match draft.read_flags(&words)? {
        _ if draft.answer.is_some() || draft.pool.batch.wrap.is_some() => {
            Err("this flag is for the command line".into())
        }
        [] => Ok(()),
        [word, ..] if word == "hetjob" || word == "packjob" => Err(NO_COMPONENTS.into()),
        [word, ..] => Err(SyntaxError::new(format!("'{}' is no flag", printable(word)))
            .help("put a value with blanks in quotes, and begin a comment with #")),
    }
}
