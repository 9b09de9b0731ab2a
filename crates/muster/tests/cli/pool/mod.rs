//! The pool on one machine. Its made-up nodes are all served by this one.

mod attached;
mod basics;
mod journal;
mod mistakes;
mod nodes;
mod policies;
mod safety;
mod watching;

use crate::support::{Ran, Run, Scratch, pool::PRELUDE};

/// Runs a bash script that has the functions of [`PRELUDE`].
#[track_caller]
fn script_in(scratch: &Scratch, text: &str) -> Ran {
    scratch.write("test.sh", format!("{PRELUDE}{text}"));
    scratch.command("bash").arg("test.sh").ran().succeeded()
}

#[track_caller]
fn script(text: &str) -> Ran {
    script_in(&Scratch::new(), text)
}
