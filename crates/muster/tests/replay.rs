//! Replays the fuzzer's seeds, and the inputs with which it has found faults.

#[path = "../../../fuzz/harness/mod.rs"]
mod harness;

use std::{fs, path::Path};

/// An input's name starts with what muster must make of it: `good` or `bad`.
fn replay(target: &str, feed: fn(&[u8]) -> bool) {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../fuzz/inputs").join(target);
    let inputs: Vec<_> = fs::read_dir(folder).unwrap().map(Result::unwrap).collect();
    assert!(!inputs.is_empty());
    for input in inputs {
        let name = input.file_name().into_string().unwrap();
        println!("{name}");
        assert_eq!(feed(&fs::read(input.path()).unwrap()), name.starts_with("good"), "{name}");
    }
}

#[test]
fn commands() {
    replay("commands", harness::commands::feed);
}

#[test]
fn files() {
    replay("files", harness::files::feed);
}

#[test]
fn frames() {
    replay("frames", harness::frames::feed);
}

#[test]
fn wireup() {
    replay("wireup", harness::wireup::feed);
}
