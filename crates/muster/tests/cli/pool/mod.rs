//! The pool on one machine. Its made-up nodes are all served by this one.

mod api;
mod attached;
mod basics;
mod journal;
mod mistakes;
mod nodes;
mod policies;
mod safety;
mod watching;

use crate::support::{Ran, Scratch};

/// Runs `tests/scripts/pool/NAME.sh`, which must succeed.
#[track_caller]
fn script_in(scratch: &Scratch, name: &str) -> Ran {
    scratch.run_script(&format!("pool/{name}"), &[]).succeeded()
}

#[track_caller]
fn script(name: &str) -> Ran {
    script_in(&Scratch::new(), name)
}
