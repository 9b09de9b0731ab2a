//! `scontrol update`, of jobs and of nodes.

use super::named_jobs;
use crate::commands::slurm::access;
use crate::commands::slurm::selection::node_names;
use crate::error::Error;
use muster_api::{Described, Drain, Update};
use muster_model::status;
use muster_syntax::slurm::{UpdateContext, update_job};

struct Assignment<'a> {
    /// In lower case.
    key: String,
    value: &'a str,
}

pub fn run(words: &[String]) -> Result<u8, Error> {
    let mut assignments = Vec::new();
    let mut words = words.iter();
    while let Some(word) = words.next() {
        // The job or the node may be named as in `job 7`.
        let pair = word.split_once('=').or_else(|| Some((word, words.next().filter(|_| assignments.is_empty())?)));
        let (key, value) = pair.ok_or_else(|| Error::refused(format!("'{word}' is not KEY=VALUE")))?;
        assignments.push(Assignment { key: key.to_ascii_lowercase(), value });
    }
    let mut take = |keys: &[&str]| assignments.extract_if(.., |it| keys.contains(&&*it.key)).last().map(|it| it.value);
    match (take(&["jobid", "job"]), take(&["nodename", "node"])) {
        (Some(ids), None) => update_jobs(ids, &assignments),
        (None, Some(names)) => update_nodes(names, &assignments),
        _ => Err(Error::refused("name a job with JobId= or a node with NodeName=; muster updates nothing else")),
    }
}

fn update_jobs(ids: &str, assignments: &[Assignment]) -> Result<u8, Error> {
    if assignments.is_empty() {
        return Err(Error::refused("No changes specified; add some, as in TimeLimit=60"));
    }
    let mut pool = access::running_pool()?;
    for id in named_jobs(&mut pool, &[ids.into()])? {
        let Described::Spec(mut spec) = pool.describe(id.job)? else {
            return Err(Error::refused(format!("the record of job {id} cannot be read")));
        };
        let context = UpdateContext { now: jiff::ZonedDateTime::now(), submitted: pool.row(id)?.submitted / 1_000_000 };
        let before = spec.clone();
        for Assignment { key, value } in assignments {
            update_job(&mut spec, key, value, &context)?;
        }
        if spec == before {
            continue;
        } else if id.element.is_some() {
            return Err(Error::refused(format!("an array is updated as a whole; name job {}", id.job)));
        }
        pool.call(&Update { id: id.job, spec, for_retry: false })?;
    }
    Ok(status::SUCCESS)
}

fn update_nodes(names: &str, assignments: &[Assignment]) -> Result<u8, Error> {
    let mut drained = None;
    for Assignment { key, value } in assignments {
        match (&**key, &*value.to_ascii_lowercase()) {
            ("state", "drain") => drained = Some(true),
            ("state", "resume" | "idle" | "undrain") => drained = Some(false),
            ("reason", _) => {}
            _ => {
                return Err(Error::refused(format!(
                    "'{key}={value}' is not supported; a node takes State=DRAIN or RESUME"
                )));
            }
        }
    }
    let drained = drained.ok_or_else(|| Error::refused("No changes specified; add State=DRAIN or State=RESUME"))?;
    access::call(&Drain { nodes: node_names(Some(names))?, drained }).map(|_| status::SUCCESS)
}
