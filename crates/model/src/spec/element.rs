//! What differs from one element of an array to the next: its line of a file, and its folder.

use super::{FilePattern, JobSpec};
use crate::resources::RunId;
use crate::{EnvChange, Identity, Request, Template, job_env, shell_word};
use serde::{Deserialize, Serialize};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::sync::Arc;

/// Where an element's value goes, in an argument or a path.
const PLACE: &[u8] = b"{}";

/// The lines of a file, each of which is one element of an array.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Commands {
    /// The name of the file that they came from, for listings.
    pub file: String,
    pub lines: Arc<[Box<str>]>,
    /// The job's own program gets each line as a value. Otherwise each is a shell command.
    pub are_values: bool,
}

impl Commands {
    /// The lines count from 1.
    pub fn line(&self, element: u32) -> Option<&str> {
        self.lines.get((element as usize).checked_sub(1)?).map(|line| &**line)
    }

    /// The program and arguments that run a line.
    pub fn argv(line: &str) -> Vec<Template> {
        ["/bin/sh", "-c", line].map(Into::into).into()
    }

    /// What listings show for the whole array.
    pub fn describe(file: &str) -> String {
        format!("the commands in {}", shell_word(file))
    }
}

fn with_value(text: &OsStr, value: &str) -> OsString {
    let mut filled = Vec::new();
    let mut rest = text.as_bytes();
    while let Some(at) = rest.windows(PLACE.len()).position(|part| part == PLACE) {
        filled.extend_from_slice(&rest[..at]);
        filled.extend_from_slice(value.as_bytes());
        rest = &rest[at + PLACE.len()..];
    }
    filled.extend_from_slice(rest);
    OsString::from_vec(filled)
}

/// Puts the value in the place of each `{}`. A word stays one word, whatever the value holds.
pub fn put_value_into(argv: &mut [Template], value: &str) {
    for word in argv.iter_mut().filter(|word| word.is_fixed()) {
        *word = with_value(&word.render(&Identity::default()), value).into();
    }
}

impl FilePattern {
    /// With the value in the place of each `{}`. A percent sign in it stands for itself.
    pub fn with_value(&self, value: &str) -> Self {
        Self(with_value(&self.0, &value.replace('%', "%%")))
    }
}

impl JobSpec {
    /// Whether its elements run the lines of a file in place of a program.
    pub fn runs_commands(&self) -> bool {
        self.commands.as_ref().is_some_and(|commands| !commands.are_values)
    }

    /// The line that an element gets as its value.
    pub(super) fn value_of(&self, run: RunId) -> Option<&str> {
        self.commands.as_ref().filter(|commands| commands.are_values)?.line(run.element?)
    }

    /// An element's own working folder. A path that is no pattern stands for itself.
    pub fn folder_of(&self, asked: &OsStr, run: RunId) -> OsString {
        let filled = run.element.and_then(|_| self.fill(&FilePattern(asked.into()), run)).filter(Template::is_fixed);
        match (filled, self.value_of(run)) {
            (Some(filled), _) => filled.render(&Identity::default()),
            (None, Some(value)) => with_value(asked, value),
            (None, None) => asked.into(),
        }
    }

    pub(super) fn fit_to_element(&self, request: &mut Request, run: RunId) {
        for program in request.apps.iter_mut().map(|app| &mut app.program) {
            program.chdir = program.chdir.as_ref().map(|asked| self.folder_of(asked, run));
        }
        if let Some(value) = self.value_of(run) {
            request.env.push(EnvChange::set(job_env::ARRAY_LINE, value));
            for app in &mut request.apps {
                put_value_into(&mut app.program.argv, value);
            }
        } else if let Some(line) = self.commands.as_ref().and_then(|commands| commands.line(run.element?)) {
            request.apps[0].program.argv = Commands::argv(line);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::resources::JobId;
    use crate::{App, Input};
    use proptest::prelude::*;

    proptest! {
        #[test]
        fn a_value_arrives_as_it_was_written(value in "[%{}a j$'/]{1,8}") {
            let commands = Commands { lines: [value.as_str().into()].into(), are_values: true, ..Commands::default() };
            let input = Some(FilePattern("{}.%a".into()));
            let mut spec = JobSpec { commands: Some(commands), input, ..JobSpec::default() };
            let mut app = App::default();
            app.program.argv = vec!["app".into(), "{}={}".into()];
            app.program.chdir = Some("%j/{}".into());
            spec.request.apps.push(app);
            let request = spec.request_for(RunId { job: JobId(7), element: Some(1) }, 1, "/pool".as_ref());
            let program = &request.apps[0].program;
            prop_assert_eq!(program.argv_for(&Identity::default()), ["app", &format!("{value}={value}")]);
            prop_assert_eq!(&program.chdir, &Some(format!("7/{value}").into()));
            prop_assert_eq!(request.stdio.input, Input::File(format!("{value}.1").into()));
        }
    }

    #[test]
    fn a_folder_is_a_pattern_only_for_an_element_and_only_if_all_of_it_has_a_meaning() {
        let folder =
            |asked: &str, element| JobSpec::default().folder_of(asked.as_ref(), RunId { job: JobId(7), element });
        assert_eq!(folder("run/%3a", Some(5)), "run/005");
        assert_eq!(folder("run/%a", None), "run/%a");
        assert_eq!(folder("50%/%a", Some(5)), "50%/%a");
        assert_eq!(folder("%r", Some(5)), "%r");
    }
}
