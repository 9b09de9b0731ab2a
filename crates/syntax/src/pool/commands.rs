//! A file with a shell command on each line.

use crate::flags::Draft;
use crate::{Source, SyntaxError};
use muster_model::Template;
use muster_model::resources::{Array, Span};
use std::rc::Rc;

#[derive(Clone, Debug)]
pub struct Commands {
    pub name: String,
    lines: Rc<[Box<str>]>,
}

impl Commands {
    pub(super) fn read(source: &Source) -> Result<Self, SyntaxError> {
        if let Some(line) = super::sbatch_line(source.text().as_bytes()) {
            return Err(super::sbatch_refusal(source.name(), line));
        }
        let lines =
            source.lines().map(|line| line.text.trim()).filter(|line| !line.is_empty() && !line.starts_with('#'));
        let lines: Rc<[_]> = lines.map(Into::into).collect();
        match lines.is_empty() {
            true => Err(SyntaxError::new("the file holds no command").help("write one on each line")),
            false => Ok(Self { name: source.name().into(), lines }),
        }
    }

    /// The commands count from 1.
    pub fn line(&self, number: u32) -> &str {
        &self.lines[number as usize - 1]
    }

    pub(super) fn argv(&self, number: u32) -> Vec<Template> {
        ["/bin/sh", "-c", self.line(number)].map(Template::from).into()
    }
}

/// Makes the job an array of the commands. With `--array` it runs some of them.
pub(super) fn finish(draft: &mut Draft) -> Result<(), SyntaxError> {
    let Some(commands) = &draft.pool.commands else { return Ok(()) };
    if !draft.request.apps.is_empty() {
        let error = SyntaxError::new(format!("the commands come from '{}'", commands.name));
        return Err(error.help("leave out the program on the command line, or the file"));
    }
    draft.app.program.argv = commands.argv(1);
    draft.request.apps.push(std::mem::take(&mut draft.app));
    let last = commands.lines.len() as u32;
    let all = || Array { spans: vec![Span { first: 1, last, step: 1 }], throttle: None };
    match draft
        .request
        .resources
        .queueing
        .array
        .get_or_insert_with(all)
        .spans
        .iter()
        .any(|it| it.first < 1 || it.last > last)
    {
        true => Err(format!("--array: the commands of '{}' count from 1 to {last}", commands.name).into()),
        false => Ok(()),
    }
}
