//! A command line of any dialect, with the files and variables that it reads, through to the printed plan.

use super::{Bundle, accepted};
use muster_model::{Topology, resources::JobId};
use muster_syntax::pool::{self, Reading};
use std::ffi::{OsStr, OsString};
use std::{os::unix::ffi::OsStrExt, sync::LazyLock};

static TOPOLOGY: LazyLock<Topology> = LazyLock::new(|| {
    muster_node::machine::hwloc::parse(include_str!("../../tests/conformance/topologies/restricted.xml")).unwrap()
});

/// The head has one word on each line, the first of which names the dialect.
pub fn feed(input: &[u8]) -> bool {
    let bundle = Bundle::new(input);
    let words = bundle.head.split(|byte| b"\n\0".contains(byte));
    let words: Vec<OsString> = words.map(|word| OsStr::from_bytes(word).into()).collect();
    let mut dialects = muster_run::dialects().chain([&pool::SUBMIT, &pool::ATTACHED]);
    let Some(dialect) = dialects.find(|dialect| words[0] == dialect.command) else { return false };
    let Some(Reading::Job(job)) = accepted(pool::read(dialect, &words[1..], &bundle)) else { return false };
    let spec = job.spec;
    let request = if spec.is_attached { spec.request } else { spec.request_for(JobId(1).into(), 1, "pool".as_ref()) };
    // Printing fails once this is full, which spares the fuzzer the JSON of millions of ranks.
    let mut screen = [0; 1 << 16];
    let _ = muster_run::fuzz_entry::rehearse(request, &TOPOLOGY, &mut &mut screen[..]);
    assert_ne!(screen[0], 0, "neither a plan nor a refusal");
    true
}
