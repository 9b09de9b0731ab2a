//! One JSON object on each line: a job, or with `event` something that happens.

use super::{Happening, SharedDemands, Workload, WorkloadJob, mistakes, seconds};
use crate::pool::SUBMIT;
use crate::slurm::{read_cluster, values};
use crate::{ProcessEnv, Source, SyntaxError};
use muster_model::Request;
use muster_model::resources::{Event, JobDemand, JobId, NEVER, Outcome, ReservationSpec, RunId};
use serde::Deserialize;
use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::sync::Arc;
use std::{io, path::Path};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WorkloadLine {
    #[serde(default)]
    at: f64,
    runtime: Option<f64>,
    #[serde(default)]
    args: Vec<String>,
    #[serde(default)]
    startup: f64,
    #[serde(default)]
    fails: bool,
    event: Option<WorkloadEvent>,
    job: Option<u32>,
    element: Option<u32>,
    from: Option<u32>,
    node: Option<String>,
    mem: Option<serde_json::Value>,
    name: Option<String>,
    start: Option<f64>,
    end: Option<f64>,
    cluster: Option<String>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum WorkloadEvent {
    Begin,
    Ready,
    Finish,
    Requeue,
    Cancel,
    Hold,
    Release,
    Suspend,
    Yield,
    Resume,
    TakeOver,
    GiveUpNode,
    LowerMemory,
    Reserve,
    Unreserve,
    Reconfigure,
    Join,
    Drain,
    Restore,
    Lose,
    Totals,
}

/// Files are found beside the workload, and the caller's variables do not reach its jobs.
struct Beside<'a>(&'a Source, &'a dyn ProcessEnv);

impl ProcessEnv for Beside<'_> {
    fn read(&self, path: &OsStr) -> io::Result<Vec<u8>> {
        self.1.read(Path::new(self.0.name()).parent().unwrap_or("".as_ref()).join(path).as_ref())
    }

    fn var(&self, _: &str) -> Option<OsString> {
        None
    }
}

pub(super) fn read(source: &Source, process_env: &dyn ProcessEnv) -> Result<Workload, SyntaxError> {
    let mut workload = Workload::default();
    let mut shared = SharedDemands::default();
    // Such jobs keep their whole requests, so equal ones share them.
    let mut with_mapper_flags = HashMap::new();
    let process_env = &Beside(source, process_env);
    for line in source.lines().filter(|line| !line.text.trim().is_empty() && !line.text.trim_start().starts_with('#')) {
        let entry: WorkloadLine = serde_json::from_str(line.text).map_err(|error| mistakes::explain(&line, &error))?;
        let number = line.number as u32;
        let blame = |error| line.blame(line.text, error);
        let at = seconds(entry.at).map_err(blame)?;
        if let Some(kind) = entry.event {
            workload.happenings.push(Happening {
                line: number,
                at,
                event: event(kind, entry, process_env).map_err(blame)?,
            });
            continue;
        }
        let runtime =
            entry.runtime.ok_or_else(|| "a job needs a \"runtime\" in seconds, and anything else an \"event\"".into());
        let startup = seconds(entry.startup).map_err(blame)?;
        let runtime = runtime.and_then(seconds).map_err(blame)?;
        let (spec, request) = if let Some(known) = with_mapper_flags.get(&entry.args) {
            Clone::clone(known)
        } else {
            let request = request_of(&entry.args, process_env);
            let spec = request.as_ref().map(JobDemand::of).map_err(|error| error.to_string().into());
            spec.iter().try_for_each(|spec| shared.admit(spec)).map_err(blame)?;
            let spec = spec.map(|spec| shared.share(spec));
            let request = request.ok().filter(Request::constrains_selection).map(Arc::new);
            if let Some(request) = &request {
                shared.count_hosts(request).map_err(blame)?;
                with_mapper_flags.insert(entry.args, (spec.clone(), Some(request.clone())));
            }
            (spec, request)
        };
        workload.jobs.push(WorkloadJob { line: number, at, startup, runtime, fails: entry.fails, spec, request });
    }
    Ok(workload)
}

/// A workload may leave out the programs, which nothing runs.
fn request_of(args: &[String], process_env: &dyn ProcessEnv) -> Result<Request, SyntaxError> {
    let mut draft = SUBMIT.draft(process_env)?;
    let words = Vec::from_iter(args.iter().map(OsString::from));
    for segment in words.split(|word| word == ":") {
        let command = draft.read_flags(segment)?;
        draft.app.program.argv =
            command.iter().map(Into::into).chain(command.is_empty().then(|| "true".into())).collect();
        draft.request.apps.push(std::mem::take(&mut draft.app));
    }
    if draft.answer.is_some() {
        return Err("it asks for a text, and not for a job".into());
    }
    (SUBMIT.finish)(&mut draft)?;
    Ok(draft.request)
}

fn event(kind: WorkloadEvent, entry: WorkloadLine, process_env: &dyn ProcessEnv) -> Result<Option<Event>, SyntaxError> {
    fn need<T: Clone>(field: &Option<T>, name: &str) -> Result<T, SyntaxError> {
        field.clone().ok_or_else(|| format!("this event needs \"{name}\"").into())
    }
    let job = || need(&entry.job, "job").map(JobId);
    let run = || job().map(|job| RunId { job, element: entry.element });
    let node = || need(&entry.node, "node");
    let cluster = || read_cluster(need(&entry.cluster, "cluster")?.as_ref(), process_env).map(Box::new);
    Ok(Some(match kind {
        WorkloadEvent::Begin => Event::Begin(job()?),
        WorkloadEvent::Ready => Event::Ready(run()?),
        WorkloadEvent::Finish => Event::Finish(run()?, if entry.fails { Outcome::Failed } else { Outcome::Completed }),
        WorkloadEvent::Requeue => Event::Requeue(run()?),
        WorkloadEvent::Cancel => Event::Cancel(run()?),
        WorkloadEvent::Hold => Event::Hold(job()?),
        WorkloadEvent::Release => Event::Release(job()?),
        WorkloadEvent::Suspend => Event::Suspend(run()?),
        WorkloadEvent::Yield => Event::Yield(run()?),
        WorkloadEvent::Resume => Event::Resume(run()?),
        WorkloadEvent::TakeOver => Event::TakeOver { run: run()?, from: JobId(need(&entry.from, "from")?).into() },
        WorkloadEvent::GiveUpNode => Event::GiveUpNode(run()?, node()?),
        WorkloadEvent::LowerMemory => {
            Event::LowerMemory(run()?, values::memory(need(&entry.mem, "mem")?.to_string().trim_matches('"'))?)
        }
        WorkloadEvent::Reserve => Event::Reserve(Box::new(ReservationSpec {
            name: need(&entry.name, "name")?,
            start: seconds(entry.start.unwrap_or(entry.at))?,
            end: entry.end.map_or(Ok(NEVER), seconds)?,
            components: JobDemand::of(&request_of(&entry.args, process_env)?).components,
        })),
        WorkloadEvent::Unreserve => Event::Unreserve(need(&entry.name, "name")?),
        WorkloadEvent::Reconfigure => Event::Reconfigure(cluster()?),
        WorkloadEvent::Join => Event::Join(cluster()?),
        WorkloadEvent::Drain => Event::Drain(node()?),
        WorkloadEvent::Restore => Event::Restore(node()?),
        WorkloadEvent::Lose => Event::Lose(node()?),
        WorkloadEvent::Totals => return Ok(None),
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// serde lists what it expects in backquotes, after the word that it has found.
    fn expected_by_serde(line: &str) -> Vec<String> {
        let error = serde_json::from_str::<WorkloadLine>(line).err().unwrap().to_string();
        error.split('`').skip(3).step_by(2).map(Into::into).collect()
    }

    #[test]
    fn the_messages_know_every_field_and_event() {
        assert_eq!(expected_by_serde(r#"{"?":0}"#), mistakes::FIELDS.map(|(name, _)| name));
        assert_eq!(expected_by_serde(r#"{"event":"?"}"#), mistakes::EVENTS);
    }
}
