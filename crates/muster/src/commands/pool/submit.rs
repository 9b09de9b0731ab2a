//! `muster submit`.

use crate::error::{Error, answer};
use crate::pool::capture::capture;
use crate::pool::client::{Client, unpack};
use crate::pool::forecast::{folder_for, forecast};
use muster_model::printable;
use muster_pool::job_table::{Listing, Scope, State};
use muster_pool::protocol::{Ask, Reply};
use muster_syntax::pool::{Reading, SUBMIT};
use serde_json::json;
use std::ffi::OsString;

pub fn submit(words: &[OsString]) -> Result<u8, Error> {
    let mut queued = match capture(&SUBMIT, words)? {
        Reading::Answer(text) => return answer(|out| out.write_all(text.as_bytes())),
        Reading::Job(queued) => queued,
    };
    muster_pool::script::keep(&mut queued.spec).map_err(Error::refused)?;
    let mut client = Client::new(folder_for(&queued)?)?;
    let request = &queued.spec.request;
    if request.resources.test_only || request.preview.dry_run {
        return forecast(&mut client, &queued.spec);
    }
    let submit = Ask::Submit { spec: Box::new(queued.spec.clone()), attach_token: None };
    let id = unpack!(client.ask(&submit)?, Reply::Submitted(id) => id);
    if request.resources.queueing.immediate {
        let (scope, states) = (Scope::of(vec![id.into()]), vec![State::Cancelled]);
        let (rows, _) = client.page(&Listing { scope, states, by_element: false, after: None, limit: 1 })?;
        if let Some(ending) = rows.first().and_then(|row| row.ending.as_ref()) {
            return Err(Error::refused(format!("job {id} has not started: {}", printable(&*ending.message))));
        }
    }
    answer(|out| if request.preview.json { writeln!(out, "{}", json!({"id": id})) } else { writeln!(out, "{id}") })
}
