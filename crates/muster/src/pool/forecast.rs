//! What comes before a job is queued: its pool, its warnings, and the answer to `--test-only` and `--dry-run`.

use super::client::{Client, folder, unpack};
use crate::error::{Error, answer, say};
use crate::render::{pool as table, pool_json as json, preview};
use muster_model::JobSpec;
use muster_pool::folder::Folder;
use muster_pool::protocol::{Ask, Reply};
use muster_syntax::pool::Queued;
use serde_json::json;
use std::io;

/// Also gives the request's warnings, and refuses what a pool cannot do: some of that is not sent to it.
pub fn folder_for(queued: &Queued) -> Result<Folder, Error> {
    queued.spec.check().map_err(Error::refused)?;
    let request = &queued.spec.request;
    request
        .warnings
        .iter()
        .filter(|_| !request.supervision.quiet)
        .for_each(|warning| say(format!("warning: {warning}")));
    let folder = folder(queued.pool.as_deref().map(AsRef::as_ref))?;
    folder.check_owner().map(|()| folder).map_err(Error::refused)
}

/// Prints when and where the job would start, or in a dry run its plan there.
pub fn forecast(client: &mut Client, spec: &JobSpec) -> Result<u8, Error> {
    let request = &spec.request;
    let reply = client.ask(&Ask::Forecast(Box::new(spec.clone())))?;
    let (start, is_now, parts, grant, preempted) = unpack!(reply, Reply::Forecast { start, is_now, parts, grant, preempted } => (start, is_now, parts, grant, preempted));
    if request.preview.dry_run {
        let plan = grant.plan(request, spec.is_script).map_err(Error::refused)?;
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
