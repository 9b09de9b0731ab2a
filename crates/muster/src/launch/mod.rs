//! The road that every launch command takes: words, request, plan, job.
//!
//! The ways differ only in where the plan's nodes come from, and in what carries the job to them:
//!
//! | Module | Nodes | Carrier |
//! |---|---|---|
//! | `direct` | the command's own hosts | its own agents |
//! | `in_batch_job` | a step of the batch job around it | its own agents |
//! | `queued` | a new job of a pool | the pool's agents |
//! | `in_pool_job` | a step of the pool's job around it | the pool's agents, or its own shepherd on one node |
//!
//! All of them end in `start`.

mod advice;
mod claims;
mod direct;
pub mod hosts;
mod in_batch_job;
mod in_pool_job;
mod ledger;
mod local_step;
pub mod planning;
pub mod queued;
pub mod relay;
pub mod restart;
pub mod scripts;
mod start;

use crate::error::{Error, answer};
use crate::front::LaunchEnd;
use crate::this_process::ThisProcess;
use muster_model::Request;
use muster_syntax::flags::{Dialect, Parsed};
use queued::Way;
use std::ffi::OsString;

/// Reads the words in the dialect, runs the job, and gives its exit status.
pub fn launch(dialect: &'static Dialect, words: &[OsString]) -> Result<u8, Error> {
    let dialect = match queued::choose_way(dialect, words)? {
        Way::Pool(status) => return Ok(status),
        Way::Direct(dialect) => dialect,
    };
    match dialect.parse(words, &ThisProcess)? {
        Parsed::Answer(text) => answer(|out| out.write_all(text.as_bytes())),
        Parsed::Launch(request) => run_request(*request),
    }
}

/// For a launch that does not queue.
pub fn run_request(mut request: Request) -> Result<u8, Error> {
    let settings = muster_syntax::config::resolve(&request.overrides, &ThisProcess)?.settings;
    let attempt = restart::Attempt::current();
    attempt.adjust(&mut request);
    let outcome = attempt.check(&request).and_then(|()| match in_pool_job::enter(&mut request)? {
        Some(job) => job.run(request, settings),
        None => direct::run(request, settings),
    });
    outcome.map(LaunchEnd::conclude).map_err(|error| attempt.explain(error))
}

/// For a launch that is part of the calling program, and so no step of any job around it.
pub fn run_here(request: Request) -> Result<u8, Error> {
    let settings = muster_syntax::config::resolve(&request.overrides, &ThisProcess)?.settings;
    direct::run_outside_steps(request, settings).map(LaunchEnd::conclude)
}
