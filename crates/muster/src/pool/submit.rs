//! `muster submit`.

use super::client::{Client, folder, unpack};
use super::{json, table};
use crate::error::{Error, answer, say};
use crate::preview;
use crate::this_process::ThisProcess;
use muster_model::printable;
use muster_pool::folder::Folder;
use muster_pool::job_table::{Listing, Scope, State};
use muster_pool::protocol::{Ask, Reply};
use muster_pool::submission::{Submission, Typed, Work};
use muster_syntax::pool::SUBMIT;
use serde_json::json;
use std::{ffi::OsString, io};

pub fn submit(words: &[OsString]) -> Result<u8, Error> {
    let (mut submission, work) = match Submission::capture(&SUBMIT, words, &ThisProcess)? {
        Typed::Answer(text) => return answer(|out| out.write_all(text.as_bytes())),
        Typed::Job(submission, work) => (submission, work),
    };
    submission.keep_script(&work).map_err(Error::refused)?;
    let (mut client, request) = (Client::new(folder_for(&work)?)?, &work.queued.request);
    if request.resources.test_only || request.preview.dry_run {
        return forecast(&mut client, submission, &work);
    }
    let id = unpack!(client.ask(&Ask::Submit { submission, attach_token: None })?, Reply::Submitted(id) => id);
    if request.resources.queueing.immediate {
        let (scope, states) = (Scope::of(vec![id.into()]), vec![State::Cancelled]);
        let (rows, _) = client.page(&Listing { scope, states, by_element: false, after: None, limit: 1 })?;
        if let Some(ending) = rows.first().and_then(|row| row.ending.as_ref()) {
            return Err(Error::refused(format!("job {id} has not started: {}", printable(&*ending.message))));
        }
    }
    answer(|out| if request.preview.json { writeln!(out, "{}", json!({"id": id})) } else { writeln!(out, "{id}") })
}

/// Also gives the request's warnings.
pub fn folder_for(work: &Work) -> Result<Folder, Error> {
    let request = &work.queued.request;
    request
        .warnings
        .iter()
        .filter(|_| !request.supervision.quiet)
        .for_each(|warning| say(format!("warning: {warning}")));
    let folder = folder(work.queued.notes.folder.as_deref().map(AsRef::as_ref))?;
    folder.check_owner().map(|()| folder).map_err(Error::refused)
}

/// Prints when and where the job would start, or in a dry run its plan there.
pub fn forecast(client: &mut Client, submission: Submission, work: &Work) -> Result<u8, Error> {
    let (request, reply) = (&work.queued.request, client.ask(&Ask::Forecast(submission))?);
    let (start, is_now, parts, grant, preempted) = unpack!(reply, Reply::Forecast { start, is_now, parts, grant, preempted } => (start, is_now, parts, grant, preempted));
    if request.preview.dry_run {
        let plan = grant.plan(request, work.queued.notes.is_script).map_err(Error::refused)?;
        let show = if request.preview.json { preview::json } else { preview::picture };
        return answer(|out| show(out, &plan, &[], &io::stdout()));
    }
    let when = match start {
        _ if is_now => "now".into(),
        Some(start) => table::future(start),
        None => "at a time that cannot be foreseen".into(),
    };
    let names: Vec<_> = preempted.iter().map(|run| run.to_string()).collect();
    let cost = match &names[..] {
        [] => String::new(),
        [name] => format!(" It would preempt job {name}."),
        names => format!(" It would preempt jobs {}.", names.join(", ")),
    };
    let preempts: Vec<_> = preempted.into_iter().map(json::id).collect();
    let value =
        json!({"start": start.map(json::seconds), "now": is_now, "nodes": json::shares(&parts), "preempts": preempts});
    answer(|out| match request.preview.json {
        true => writeln!(out, "{value}"),
        false => writeln!(out, "The job would start {when}, with {}.{cost}", table::share(&parts)),
    })
}
