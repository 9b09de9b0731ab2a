//! What `--stats` and `--report` ask for at the end of a submitted job.

use super::log::Log;
use muster_job::{Cause, Job, Launch, statistics};
use muster_model::printable;
use muster_node::ReportFile;
use std::{path::Path, time::Instant};

#[derive(Debug)]
pub struct Account {
    started: Instant,
    wants_lines: bool,
    file: Option<ReportFile>,
}

impl Account {
    pub fn open(launch: &Launch, now: Instant) -> Result<Self, String> {
        let open = |path| match Path::new(&launch.setup.folder).join(path) {
            // A pipe would hold up the keeper, and all other jobs with it.
            path if path.metadata().is_ok_and(|found| !found.is_file()) => {
                Err(format!("cannot write the report to '{}': a queued job needs a plain file", printable(path)))
            }
            path => ReportFile::open(&path),
        };
        let file = launch.supervision.report.as_ref().map(open).transpose()?;
        Ok(Self { started: now, wants_lines: launch.supervision.stats, file })
    }

    pub fn close(&mut self, job: &mut Job, log: &mut Log) {
        let wall = self.started.elapsed();
        if let Some(Err(problem)) = self.file.take().map(|file| file.write(statistics::report(job, wall))) {
            job.fail(Cause::internal(problem));
        }
        if self.wants_lines {
            statistics::lines(job, wall).iter().for_each(|line| log.say(line));
        }
    }
}
