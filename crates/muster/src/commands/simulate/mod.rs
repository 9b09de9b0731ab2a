//! `muster simulate`: the pool's scheduler under simulated time.

mod json;
mod sizing;
mod summary;
mod ticks;
mod timeline;

use crate::error::{Error, answer, say};
use crate::this_process::ThisProcess;
use muster_model::hostlist::MAX_HOSTS;
use muster_model::resources::workload::Workload;
use muster_model::{printable, resources::Event};
use muster_plan::simulate::{Simulated, simulate};
use muster_syntax::slurm::{read_cluster, workload};
use muster_syntax::{Source, values};
use std::{ffi::OsString, path::PathBuf, sync::Arc, time::Duration};

/// How many refused lines are named on stderr. The JSON has all of them.
const SHOWN_REFUSALS: usize = 10;
/// Every element of an array is simulated, and its wait is kept.
const MOST_RUNS: u64 = 1 << 26;

#[derive(clap::Args)]
pub struct Options {
    /// The nodes and the policy, in slurm.conf's syntax
    #[arg(long, value_name = "FILE")]
    cluster: OsString,
    /// Print every job's start, nodes and history as JSON
    #[arg(long)]
    json: bool,
    /// Draw a timeline of the jobs into this file; with - the drawing takes the place of the summary
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
    /// Give each job without --time its run time as its limit, so that backfill can plan
    #[arg(long)]
    exact_limits: bool,
    /// Compare clusters of these sizes: the file's first nodes, or all and copies of its last
    #[arg(long, value_name = "N,N", value_delimiter = ',', conflicts_with = "svg", value_parser = clap::value_parser!(u32).range(1..=MAX_HOSTS as i64))]
    nodes: Vec<u32>,
    /// Find how many nodes get the workload done in this time, as in 8h or 1-00:00:00
    #[arg(long, value_name = "TIME", conflicts_with_all = ["svg", "nodes"], value_parser = deadline)]
    within: Option<Duration>,
    /// JSON Lines, or a trace in the Standard Workload Format; - is the standard input
    workload: OsString,
}

fn deadline(text: &str) -> Result<Duration, String> {
    values::time_limit(text).map_err(|error| error.to_string())?.ok_or("expected a time above zero".into())
}

impl Options {
    pub fn run(self) -> Result<u8, Error> {
        let cluster = read_cluster(&self.cluster, &ThisProcess)?;
        let mut workload = workload::read(&Source::read(&self.workload, &ThisProcess)?, &ThisProcess)?;
        self.check_size(&workload)?;
        for job in &mut workload.jobs {
            let Ok(spec) = &mut job.spec else { continue };
            let spec = Arc::make_mut(spec);
            let is_open = spec.time_limit.is_none();
            if let Err(problem) = cluster.admit(spec) {
                job.spec = Err(problem.into());
            } else if is_open && self.exact_limits {
                let exact = (job.startup + job.runtime).max(Duration::from_nanos(1));
                spec.time_limit = Some(exact.min(spec.time_limit.unwrap_or(exact)));
            }
        }
        if self.within.is_some() || !self.nodes.is_empty() {
            let mut trials = match self.within {
                Some(deadline) => sizing::fewest_nodes(&cluster, &workload, deadline)?,
                None => sizing::compare(&cluster, &workload, &self.nodes)?,
            };
            self.name_refusals(std::mem::take(&mut trials.refusals).into_iter());
            return answer(|out| if self.json { trials.json(out) } else { trials.table(out) });
        }

        let simulated = simulate(cluster, &workload, self.json || self.svg.is_some()).map_err(Error::refused)?;
        self.name_refusals(refusals(&workload, &simulated));
        if let Some(path) = &self.svg {
            if values::is_terminal(path.as_os_str()) {
                return answer(|out| out.write_all(timeline::svg(&simulated).as_bytes()));
            }
            let failed = |error| Error::refused(format!("cannot write '{}': {error}", printable(path)));
            std::fs::write(path, timeline::svg(&simulated)).map_err(failed)?;
        }
        answer(|out| if self.json { json::write(out, &workload, &simulated) } else { summary::write(out, &simulated) })
    }

    fn check_size(&self, workload: &Workload) -> Result<(), Error> {
        // An array that is cancelled costs only what has run by then.
        if workload.happenings.iter().any(|happening| matches!(happening.event, Some(Event::Cancel { .. }))) {
            return Ok(());
        }
        let mut runs = 0;
        for job in &workload.jobs {
            let array = job.spec.as_ref().ok().and_then(|spec| spec.queueing.array.as_ref());
            runs += array.map_or(1, |array| array.spans.iter().map(|span| span.count()).sum());
            if runs > MOST_RUNS {
                let place = format!("{}:{}", printable(&self.workload), job.line);
                return Err(Error::refused(format!(
                    "{place}: this makes more than {MOST_RUNS} jobs, which is the limit"
                )));
            }
        }
        Ok(())
    }

    fn name_refusals(&self, mut all: impl Iterator<Item = (u32, String)>) {
        for (line, message) in all.by_ref().take(SHOWN_REFUSALS) {
            say(format!("warning: {}:{line}: {message}", printable(&self.workload)));
        }
        if let more @ 1.. = all.count() {
            say(format!("warning: and {more} more; --json lists them all"));
        }
    }
}

/// Each with its line in the workload.
fn refusals(workload: &Workload, simulated: &Simulated) -> impl Iterator<Item = (u32, String)> {
    let jobs = workload.jobs.iter().zip(&simulated.jobs).zip(1..);
    let rejected = jobs
        .filter_map(|((job, fate), id)| Some((job.line, format!("job {id} is rejected: {}", fate.rejected.as_ref()?))));
    let events = simulated.refused_events.iter().map(|(line, why)| (*line, format!("the event is refused: {why}")));
    rejected.chain(events)
}
