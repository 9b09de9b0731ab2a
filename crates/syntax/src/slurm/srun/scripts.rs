//! The scripts that run before and after a step, and around each of its tasks.

use super::step;
use crate::flags::{Flag, Section, Takes, Values};
use std::path::PathBuf;

pub(super) const SCRIPTS: Section = Section {
    title: "Scripts around the job; none stands for no script",
    flags: &[
        Flag::new(
            &["--prolog"],
            Takes::One("FILE"),
            "Run this here first, with the command as its arguments",
            |d, v| {
                step(d).prolog = script(v);
                Ok(())
            },
        ),
        Flag::new(&["--epilog"], Takes::One("FILE"), "Run this here afterwards, in the same way", |d, v| {
            step(d).epilog = script(v);
            Ok(())
        }),
        Flag::new(
            &["--task-prolog"],
            Takes::One("FILE"),
            "Run this before each task. Its lines 'export NAME=VALUE', 'unset NAME' and 'print TEXT' are obeyed",
            |d, v| {
                step(d).task_scripts.prolog = script(v);
                Ok(())
            },
        ),
        Flag::new(&["--task-epilog"], Takes::One("FILE"), "Run this after each task", |d, v| {
            step(d).task_scripts.epilog = script(v);
            Ok(())
        }),
    ],
};

fn script(value: &Values) -> Option<PathBuf> {
    Some(value.raw(0)).filter(|path| !path.is_empty() && !path.eq_ignore_ascii_case("none")).map(Into::into)
}
