//! `muster sbatch`.

use super::{access, lend_links};
use crate::error::{Error, answer, say};
use crate::pool::capture::{capture_with, take_along_batch};
use crate::pool::client::{self, Pool};
use crate::pool::forecast::accept;
use crate::render::slurm::Site;
use muster_api::{Forecast, JobCause, JobRow, List, Scope, Submit};
use muster_model::resources::JobId;
use muster_model::{Identity, JobSpec, UNNAMED_CLUSTER, hostlist, status};
use muster_syntax::pool::{Queued, Reading, read_sbatch};
use std::ffi::OsString;
use std::time::Duration;

pub fn run(words: &[OsString]) -> Result<u8, Error> {
    let mut queued = match capture_with(|process_env| read_sbatch(words, process_env))? {
        Reading::Answer(text) => return answer(|out| out.write_all(text.as_bytes())),
        Reading::Job(queued) => queued,
    };
    let spec = &mut queued.spec;
    let script = spec
        .script
        .as_ref()
        .map(|_| spec.folder.join(spec.request.apps[0].program.argv[0].render(&Identity::default())));
    take_along_batch(spec, script.as_deref());
    let folder = accept(&queued)?;
    lend_links(&mut queued.spec, &folder)?;
    let Queued { spec, batch: options, .. } = *queued;
    if spec.request.resources.test_only {
        return forecast(spec);
    }
    let is_quiet = spec.request.supervision.quiet;
    let is_immediate = spec.request.resources.queueing.immediate;
    let (mut pool, submitted) = access::call(&Submit { spec: Box::new(spec), attach_token: None })?;
    let id = submitted.id;
    client::pass_on_warning(&submitted);
    if is_immediate {
        crate::commands::pool::check_started(&mut pool, id)?;
    }
    let cluster = options.names_cluster.then(|| access::cluster(&[])).transpose()?;
    let cluster = cluster.map(|view| view.cluster.name.unwrap_or(UNNAMED_CLUSTER.into()));
    answer(|out| match (options.is_parsable, cluster) {
        _ if is_quiet => Ok(()),
        (true, None) => writeln!(out, "{id}"),
        (true, Some(cluster)) => writeln!(out, "{id};{cluster}"),
        (false, None) => writeln!(out, "Submitted batch job {id}"),
        (false, Some(cluster)) => writeln!(out, "Submitted batch job {id} on cluster {cluster}"),
    })?;
    if options.waits { wait(pool, id) } else { Ok(status::SUCCESS) }
}

/// As under Slurm, the answer goes to stderr.
fn forecast(spec: JobSpec) -> Result<u8, Error> {
    let (_, prospect) = access::call(&Forecast { spec: Box::new(spec) })?;
    let start = Site::here().moment(prospect.start.map(|micros| micros / 1_000_000), "an unknown time");
    let cpus: u32 = prospect.nodes.iter().map(|node| node.cpu_count).sum();
    let nodes = hostlist::fold(prospect.nodes.iter().map(|node| &*node.name));
    say(format!("Job to start at {start} using {cpus} processors on nodes {nodes}"));
    Ok(status::SUCCESS)
}

/// The job's own code, or 1 if something else has ended it.
fn code_of(row: &JobRow) -> u8 {
    match (row.cause, row.signal) {
        (Some(JobCause::Completed), _) => status::SUCCESS,
        (Some(JobCause::Failed), None) => row.status.unwrap_or(0).max(status::FAILURE),
        _ => status::FAILURE,
    }
}

/// Gives the highest code of an array's elements. It outlasts a controller that is started again.
fn wait(mut pool: Pool, id: JobId) -> Result<u8, Error> {
    let jobs = Scope::one(id.into());
    while pool.wait(&jobs, Duration::from_secs(3600))?.unfinished() > 0 {
        if !pool.is_running() {
            if client::living_keeper(&pool.folder).is_none() {
                return Err(Error::internal(format!("the pool has stopped before job {id} has ended")));
            }
            std::thread::sleep(Duration::from_millis(500));
            pool = Pool::open(pool.folder)?;
        }
    }
    let mut highest = pool.row(id.into()).map(|row| code_of(&row))?;
    let failed =
        List { jobs, states: vec![muster_api::JobState::Failed], elements: true, limit: u32::MAX, ..List::default() };
    pool.each_page(&failed, |_, rows: Vec<JobRow>| {
        highest = rows.iter().map(code_of).fold(highest, u8::max);
        Ok(())
    })?;
    Ok(highest)
}
