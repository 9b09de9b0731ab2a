//! `muster forget`.

use super::control::{change_jobs, tell_of};
use super::flags::PoolFlags;
use super::job_names::{JOBS_HELP, JobWord, find_all};
use super::jobs::{moment, state};
use crate::error::{Error, say};
use crate::pool::client::Pool;
use muster_api::{Acted, JobRow, JobState, List, Micros, Scope, Verb};
use muster_model::resources::{JobId, RunId};
use muster_model::{counted, printable};
use muster_pool::folder::Folder;
use std::collections::HashSet;
use std::{fs, io};

/// The flags of `muster forget`.
#[derive(clap::Args)]
pub struct ForgetOptions {
    #[arg(value_name = "ID", help = JOBS_HELP, value_parser = JobWord::parse)]
    #[arg(required_unless_present_any = ["all", "state", "before"])]
    ids: Vec<JobWord>,
    /// Every job that has ended
    #[arg(long, conflicts_with = "ids")]
    all: bool,
    /// Only jobs that have ended in these states: completed, failed, cancelled
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = state)]
    state: Vec<JobState>,
    /// Only jobs that had ended by then: 7days ago is 7days, and a moment is 2031-01-31, in UTC
    #[arg(long, value_name = "WHEN", value_parser = moment)]
    before: Option<Micros>,
    /// Remove their logs from the pool's folder too; files that they have named always stay
    #[arg(long)]
    logs: bool,
    #[command(flatten)]
    flags: PoolFlags,
}

impl ForgetOptions {
    pub fn run(self) -> Result<u8, Error> {
        if let Some(state) = self.state.iter().find(|state| JobState::UNFINISHED.contains(state)) {
            return Err(Error::refused(format!("a {} job cannot be forgotten; cancel it first", state.name())));
        }
        let mut pool = self.flags.open()?;
        let named = find_all(&mut pool, &self.ids)?;
        let is_filtered = !self.state.is_empty() || self.before.is_some();
        let ids = if is_filtered { self.filter(&mut pool, named)? } else { named };
        // To the pool, no ids mean all jobs.
        let acted =
            if is_filtered && ids.is_empty() { Acted::default() } else { change_jobs(&mut pool, Verb::Forget, ids)? };
        let forgotten: HashSet<JobId> = acted.done.iter().map(|job| job.0.job).collect();
        let kept = acted.refused.iter().filter(|it| it.error.kind != muster_api::ErrorKind::NoSuchJob).count() as u64;
        let status = tell_of(acted, &self.ids, &self.flags)?;
        if !self.flags.json {
            let kept = if kept > 0 { format!(", and kept {kept}") } else { String::new() };
            say(format!("forgot {}{kept}", counted(forgotten.len() as u64, "job")));
        }
        if self.logs {
            remove_logs(&pool.folder, &forgotten).map_err(|error| {
                Error::internal(format!("cannot remove the logs in '{}': {error}", printable(pool.folder.logs())))
            })?;
        }
        Ok(status)
    }

    fn filter(&self, pool: &mut Pool, named: Vec<RunId>) -> Result<Vec<RunId>, Error> {
        let passes = |row: &&JobRow| {
            row.ended.is_some_and(|ended| self.before.is_none_or(|before| ended <= before))
                && (self.state.is_empty() || self.state.contains(&row.state))
        };
        let mut ids = Vec::new();
        let list = List { jobs: Scope::or_all(named), limit: u32::MAX, ..List::default() };
        pool.each_page(&list, |_, rows: Vec<JobRow>| {
            ids.extend(rows.iter().filter(passes).map(JobRow::run_id));
            Ok(())
        })?;
        Ok(ids)
    }
}

fn remove_logs(folder: &Folder, jobs: &HashSet<JobId>) -> io::Result<()> {
    for file in fs::read_dir(folder.logs())? {
        let path = file?.path();
        let run = path.file_stem().and_then(|stem| muster_syntax::pool::run_id(stem.to_str()?).ok());
        if run.is_some_and(|run| jobs.contains(&run.job) && folder.log_of(run) == path) {
            fs::remove_file(path)?;
        }
    }
    Ok(())
}
