//! `muster submit`.

use super::wait::{self, MOST_NAMED, WaitSummary};
use crate::error::{Error, answer, say};
use crate::pool::capture::{capture, capture_with, take_along_batch};
use crate::pool::client::{Pool, pass_on_warning};
use crate::pool::forecast::{folder_for, forecast};
use crate::this_process::ThisProcess;
use muster_api::{JobState, Scope, Submit, Submitted};
use muster_model::resources::JobId;
use muster_model::{printable, status};
use muster_pool::script;
use muster_syntax::ProcessEnv;
use muster_syntax::pool::{Reading, SUBMIT, read_submit_with_directives};
use serde_json::json;
use std::ffi::OsString;

/// A script with `#SBATCH` lines is a batch job, and they come before the words.
fn read(words: &[OsString]) -> Result<Reading, Error> {
    let mut reading = capture(&SUBMIT, words)?;
    let Reading::Job(queued) = &reading else { return Ok(reading) };
    if let Some((path, _)) = script::with_sbatch_lines(&queued.spec) {
        let text = ThisProcess.read(path.as_ref());
        let text = text.map_err(|error| Error::refused(format!("cannot read '{}': {error}", printable(&path))))?;
        reading = capture_with(|process_env| read_submit_with_directives(words, path.as_ref(), &text, process_env))?;
        if let Reading::Job(queued) = &mut reading {
            take_along_batch(&mut queued.spec, Some(&path));
        }
    }
    Ok(reading)
}

pub fn submit(words: &[OsString]) -> Result<u8, Error> {
    let mut queued = match read(words)? {
        Reading::Answer(text) => return answer(|out| out.write_all(text.as_bytes())),
        Reading::Job(queued) => queued,
    };
    script::keep(&mut queued.spec).map_err(Error::refused)?;
    if queued.prints_spec {
        queued.spec.check().map_err(Error::refused)?;
        return answer(|out| writeln!(out, "{}", json!(queued.spec)));
    }
    let mut pool = Pool::open(folder_for(&queued)?)?;
    if queued.spec.batch.is_some() {
        crate::commands::slurm::lend_links(&mut queued.spec, &pool.folder)?;
    }
    let request = &queued.spec.request;
    if request.resources.test_only || request.preview.dry_run {
        return forecast(&mut pool, &queued.spec);
    }
    let submitted = pool.call(&Submit { spec: Box::new(queued.spec.clone()), attach_token: None })?;
    let Submitted { id, existing, .. } = submitted;
    pass_on_warning(&submitted);
    if !existing && request.resources.queueing.immediate {
        check_started(&mut pool, id)?;
    } else if existing && !request.supervision.quiet && !request.preview.json {
        say(format!("job {id} has this key already, and is {}", pool.row(id.into())?.state.name()));
    }
    let value = if queued.spec.key.is_some() { json!({"id": id, "existing": existing}) } else { json!({"id": id}) };
    answer(|out| if request.preview.json { writeln!(out, "{value}") } else { writeln!(out, "{id}") })?;
    if queued.batch.waits { await_status(&mut pool, id) } else { Ok(status::SUCCESS) }
}

/// The status with which `muster run` would have ended. An array has that of its first element that has failed.
fn await_status(pool: &mut Pool, id: JobId) -> Result<u8, Error> {
    let scope = wait::wait(pool, |_| Ok(Scope::one(id.into())))?;
    let summary = WaitSummary::of(pool, &scope, MOST_NAMED)?;
    if summary.status() == status::SUCCESS {
        return Ok(status::SUCCESS);
    }
    say(summary.text(&pool.folder, |retry| pool.folder.command(retry)));
    Ok(pool.row(id.into())?.status.unwrap_or(0).max(status::FAILURE))
}

/// For a job that was to start at once or not at all.
pub fn check_started(pool: &mut Pool, id: JobId) -> Result<(), Error> {
    let row = pool.row(id.into())?;
    let has_cancelled = row.elements.map_or(row.state == JobState::Cancelled, |counts| counts[JobState::Cancelled] > 0);
    match row.message.filter(|_| has_cancelled) {
        Some(message) => Err(Error::refused(format!("job {id} has not started: {}", printable(message)))),
        None => Ok(()),
    }
}
