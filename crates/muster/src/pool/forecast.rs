//! What comes before a job is queued: its pool, its warnings, and the answer to `--test-only` and `--dry-run`.

use super::client::Pool;
use super::lookup::folder;
use crate::error::{Error, answer, say};
use crate::render::{pool as show, preview};
use muster_api::{Forecast, Prospect, seconds};
use muster_model::JobSpec;
use muster_plan::Grant;
use muster_pool::folder::Folder;
use muster_syntax::pool::Queued;
use serde_json::json;
use std::io;

/// The folder of the job's pool, which must exist.
pub fn folder_for(queued: &Queued) -> Result<Folder, Error> {
    let folder = accept(queued)?;
    folder.check_owner().map(|()| folder).map_err(Error::refused)
}

/// Gives the request's warnings and its pool's folder. It refuses what a pool cannot do: some of that is not sent to it.
pub fn accept(queued: &Queued) -> Result<Folder, Error> {
    queued.spec.check().map_err(Error::refused)?;
    let request = &queued.spec.request;
    request
        .warnings
        .iter()
        .filter(|_| !request.supervision.quiet)
        .for_each(|warning| say(format!("warning: {warning}")));
    folder(queued.pool.as_deref().map(AsRef::as_ref))
}

/// Prints when and where the job would start, or in a dry run its plan there.
pub fn forecast(pool: &mut Pool, spec: &JobSpec) -> Result<u8, Error> {
    let request = &spec.request;
    let Prospect { start, now, nodes, preempts, grant } = pool.call(&Forecast { spec: Box::new(spec.clone()) })?;
    if request.preview.dry_run {
        let plan = grant.open::<Grant>()?.plan(request, spec.is_script).map_err(Error::refused)?;
        let draw = if request.preview.json { preview::json } else { preview::picture };
        return answer(|out| draw(out, &plan, &[], &io::stdout()));
    }
    let when = match start {
        _ if now => "now".into(),
        Some(start) => show::future(start),
        None => "at a time that cannot be foreseen".into(),
    };
    let names: Vec<_> = preempts.iter().map(|job| job.0.to_string()).collect();
    let cost = match &names[..] {
        [] => String::new(),
        [name] => format!(" It would preempt job {name}."),
        names => format!(" It would preempt jobs {}.", names.join(", ")),
    };
    let value = json!({"start": start.map(seconds::of), "now": now, "nodes": nodes, "preempts": preempts});
    let text = format!("The job would start {when}, with {}.{cost}", show::share(&nodes));
    answer(|out| if request.preview.json { writeln!(out, "{value}") } else { writeln!(out, "{text}") })
}
