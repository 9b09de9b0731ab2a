//! From the words that name jobs to their ids.

use crate::error::Error;
use crate::pool::client::Pool;
use muster_api::{JobRef, JobRow, List, Scope};
use muster_model::printable;
use muster_model::resources::{JobId, RunId};
use muster_syntax::pool::{JobName, job_names};

/// The help of every argument that takes several jobs.
pub const JOBS_HELP: &str =
    "The jobs, as in 7, 7-12, 7_3 for an element of an array, 7_3-9, 'last', or a name or a key";
/// The same for one job.
pub const JOB_HELP: &str = "A job, as in 7, 7_3 for an element of an array, 'last', or a name or a key";

/// One word of a command line.
#[derive(Clone, Debug)]
pub struct JobWord(Vec<JobName>);

impl JobWord {
    pub fn parse(word: &str) -> Result<Self, String> {
        job_names(word).map(Self)
    }

    pub fn parse_single(word: &str) -> Result<Self, String> {
        match &job_names(word)?[..] {
            [name @ (JobName::Id(_) | JobName::Last | JobName::Named(_))] => Ok(Self(vec![name.clone()])),
            _ => Err("expected one job, as in 7 or 7_3".into()),
        }
    }

    /// Of several jobs with one name, the latest is meant.
    pub fn find_one(&self, pool: &mut Pool) -> Result<RunId, Error> {
        Ok(*find(pool, &self.0[0])?.last().expect("a word names some job"))
    }
}

/// The ids, which are empty only if there are no words.
pub fn find_all(pool: &mut Pool, words: &[JobWord]) -> Result<Vec<RunId>, Error> {
    let mut ids = Vec::new();
    for name in words.iter().flat_map(|word| &word.0) {
        ids.extend(find(pool, name)?);
    }
    Ok(ids)
}

/// Those that are named by their own ids.
pub fn named_singly(words: &[JobWord]) -> Vec<RunId> {
    let names = words.iter().flat_map(|word| &word.0);
    names.filter_map(|name| if let JobName::Id(id) = name { Some(*id) } else { None }).collect()
}

fn listed(pool: &mut Pool, list: &List) -> Result<Vec<RunId>, Error> {
    let mut ids = Vec::new();
    pool.each_page(list, |_, rows: Vec<JobRow>| {
        ids.extend(rows.iter().map(JobRow::run_id));
        Ok(())
    })?;
    Ok(ids)
}

/// Refuses a name that stands for no job.
fn find(pool: &mut Pool, name: &JobName) -> Result<Vec<RunId>, Error> {
    let all = List { limit: u32::MAX, ..List::default() };
    let (ids, problem) = match *name {
        JobName::Id(id) => return Ok(vec![id]),
        JobName::Last => (Vec::from_iter(pool.latest()?.map(RunId::from)), "the pool has no job".into()),
        JobName::Range { first, last } => {
            let list = List { jobs: Scope::new(Vec::new(), Some(first)), limit: last.0 - first.0 + 1, ..all };
            let mut ids = listed(pool, &list)?;
            ids.retain(|id| id.job <= last);
            (ids, format!("there is no job from {first} to {last}"))
        }
        JobName::Elements { job, first, last } => {
            (elements(pool, job, first, last)?, format!("job {job} has no element from {first} to {last}"))
        }
        JobName::Named(ref name) => {
            let mut ids = listed(pool, &List { names: Some(vec![name.clone()]), ..all.clone() })?;
            if ids.is_empty() {
                ids = listed(pool, &List { keys: Some(vec![name.clone()]), ..all })?;
            }
            let jobs = pool.folder.command("jobs");
            (ids, format!("no job has the name or the key '{}'; '{jobs}' lists the jobs", printable(name)))
        }
    };
    if ids.is_empty() { Err(Error::refused(problem)) } else { Ok(ids) }
}

fn elements(pool: &mut Pool, job: JobId, first: u32, last: u32) -> Result<Vec<RunId>, Error> {
    let after = first.checked_sub(1).map(|before| JobRef(RunId { job, element: Some(before) }));
    let limit = (last - first).saturating_add(1);
    let mut ids =
        listed(pool, &List { jobs: Scope::one(job.into()), elements: true, after, limit, ..List::default() })?;
    ids.retain(|id| id.element.is_some_and(|element| element <= last));
    Ok(ids)
}
