//! `muster submit`.

use crate::error::{Error, answer};
use crate::pool::capture::capture;
use crate::pool::client::Pool;
use crate::pool::forecast::{folder_for, forecast};
use muster_api::{JobState, Submit};
use muster_model::printable;
use muster_syntax::pool::{Reading, SUBMIT};
use serde_json::json;
use std::ffi::OsString;

pub fn submit(words: &[OsString]) -> Result<u8, Error> {
    let mut queued = match capture(&SUBMIT, words)? {
        Reading::Answer(text) => return answer(|out| out.write_all(text.as_bytes())),
        Reading::Job(queued) => queued,
    };
    muster_pool::script::keep(&mut queued.spec).map_err(Error::refused)?;
    let mut pool = Pool::open(folder_for(&queued)?)?;
    let request = &queued.spec.request;
    if request.resources.test_only || request.preview.dry_run {
        return forecast(&mut pool, &queued.spec);
    }
    let id = pool.call(&Submit { spec: Box::new(queued.spec.clone()), attach_token: None })?.id;
    if request.resources.queueing.immediate {
        let row = pool.row(id.into())?;
        let has_cancelled =
            row.elements.map_or(row.state == JobState::Cancelled, |counts| counts[JobState::Cancelled] > 0);
        if let Some(message) = row.message.filter(|_| has_cancelled) {
            return Err(Error::refused(format!("job {id} has not started: {}", printable(message))));
        }
    }
    answer(|out| if request.preview.json { writeln!(out, "{}", json!({"id": id})) } else { writeln!(out, "{id}") })
}
