//! A file with a shell command or a value on each line.

use crate::flags::Draft;
use crate::{Source, SyntaxError};
use muster_model::resources::{Array, Span};
use muster_model::{Commands, SbatchLine};
use std::sync::Arc;

pub(super) fn read(source: &Source) -> Result<Commands, SyntaxError> {
    if let Some(line) = SbatchLine::find(source.name(), source.text().as_bytes()) {
        return Err(SyntaxError::new(line).help(SbatchLine::HELP));
    }
    let lines = source.lines().map(|line| line.text.trim()).filter(|line| !line.is_empty() && !line.starts_with('#'));
    let lines: Arc<[_]> = lines.map(Into::into).collect();
    if lines.is_empty() {
        return Err(SyntaxError::new("the file holds no command").help("write one on each line"));
    }
    Ok(Commands { file: source.name().into(), lines, are_values: false })
}

/// A value may begin with `#`, so such a file has no comments.
pub(super) fn read_values(source: &Source) -> Result<Commands, SyntaxError> {
    source.check(0..source.text().len())?;
    let lines = source.lines().map(|line| line.text.trim()).filter(|line| !line.is_empty());
    let lines: Arc<[_]> = lines.map(Into::into).collect();
    if lines.is_empty() {
        return Err(SyntaxError::new("the file holds no value").help("write one on each line"));
    }
    Ok(Commands { file: source.name().into(), lines, are_values: true })
}

pub(super) fn take(draft: &mut Draft, commands: Commands) -> Result<(), SyntaxError> {
    if draft.pool.commands.as_ref().is_some_and(|earlier| earlier.are_values != commands.are_values) {
        return Err(SyntaxError::new("--commands and --each-line exclude each other").help("leave one out"));
    }
    draft.pool.commands = Some(commands);
    Ok(())
}

/// Makes the job an array of the commands. With `--array` it runs some of them.
pub(super) fn finish(draft: &mut Draft) -> Result<(), SyntaxError> {
    let Some(commands) = &draft.pool.commands else { return Ok(()) };
    if !commands.are_values {
        if !draft.request.apps.is_empty() {
            let error = SyntaxError::new(format!("the commands come from '{}'", commands.file));
            return Err(error.help("leave out the program on the command line, or the file"));
        }
        draft.app.program.argv = Commands::argv(&commands.lines[0]);
        draft.request.apps.push(std::mem::take(&mut draft.app));
    }
    let last = commands.lines.len() as u32;
    let all = || Array::new(vec![Span { first: 1, last, step: 1 }], None);
    let array = draft.request.resources.queueing.array.get_or_insert_with(all);
    if array.spans.iter().any(|span| span.first < 1 || span.last > last) {
        let what = if commands.are_values { "lines" } else { "commands" };
        return Err(format!("--array: the {what} of '{}' count from 1 to {last}", commands.file).into());
    }
    Ok(())
}
