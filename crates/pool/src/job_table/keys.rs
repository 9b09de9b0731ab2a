//! The keys by which a submission can be repeated.
//!
//! A key stands at the start of its job's own text, so it reaches the disk with the job or not at all, and the texts of
//! jobs without one need not be decoded.

use super::documents::{from_json, to_json};
use super::{JobEntry, JobTable};
use crate::journal::format::StoredSpec;
use muster_api::{ApiError, ErrorKind};
use muster_model::resources::{JobId, Queueing};
use muster_model::{JobSpec, printable};
use serde::{Deserialize, Serialize};

/// A job's key, as its own text has it.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct StoredKey {
    pub name: String,
    /// Of the job as it was submitted, since it may have been updated since.
    pub digest: String,
}

/// The job without what differs from one shell or one moment to the next, or only says when it is to run.
fn essence(spec: &JobSpec) -> JobSpec {
    let (environment, limits, settings, labels) = Default::default();
    let mut spec = JobSpec { environment, limits, settings, labels, ..spec.clone() };
    let Queueing { priority, immediate, held, delay, array, .. } = &mut spec.request.resources.queueing;
    (*priority, *immediate, *held, *delay) = Default::default();
    if let Some(array) = array {
        array.first_id = 0;
    }
    if let Some(batch) = &mut spec.batch {
        batch.submit_host.clear();
    }
    if let Some(commands) = &mut spec.commands {
        commands.file.clear();
    }
    spec
}

pub(super) fn digest(spec: &JobSpec) -> String {
    blake3::hash(&to_json(&essence(spec))).to_hex()[..32].into()
}

/// Completes "they differ in".
fn difference(old: &JobSpec, new: &JobSpec) -> &'static str {
    let (old, new) = (essence(old), essence(new));
    let (old_queueing, new_queueing) = (&old.request.resources.queueing, &new.request.resources.queueing);
    let differences = [
        (old.commands != new.commands, "the lines of their files"),
        (old.command() != new.command(), "their commands"),
        (old.script != new.script, "the names or the texts of their scripts"),
        (old.folder != new.folder, "the folders in which they were submitted"),
        (old_queueing.array != new_queueing.array, "their arrays"),
        (old_queueing.dependencies != new_queueing.dependencies, "their dependencies"),
        (old.request.supervision.time_limit != new.request.supervision.time_limit, "their time limits"),
        (old.name != new.name, "their names"),
    ];
    differences.into_iter().find(|(differs, _)| *differs).map_or("their options", |(_, what)| what)
}

impl JobTable {
    pub(super) fn stored_key(&self, entry: &JobEntry) -> Option<StoredKey> {
        #[derive(Deserialize)]
        struct Start {
            key: StoredKey,
        }

        let text = self.texts.get(entry.own);
        let has_key = matches!(entry.job.spec, StoredSpec::Whole(_)) && text.starts_with(br#"{"key":"#);
        has_key.then(|| from_json::<Start>(text).ok()).flatten().map(|start| start.key)
    }

    pub(super) fn drop_key(&mut self, entry: &JobEntry) {
        if let Some(key) = self.stored_key(entry) {
            self.keys.remove(&key.name);
        }
    }

    /// The job that this one repeats, if its key is known. Refuses a different job.
    pub fn repeated_job(&self, spec: &JobSpec) -> Result<Option<JobId>, ApiError> {
        let Some((key, &id)) = spec.key.as_ref().and_then(|key| self.keys.get_key_value(key)) else { return Ok(None) };
        let entry = self.entry(id)?;
        let offered = digest(spec);
        if self.stored_key(entry).is_some_and(|stored| stored.digest == offered) {
            return Ok(Some(id));
        }
        let what = match self.spec(id, entry) {
            Ok(present) if digest(&present) == offered => return Ok(Some(id)),
            Ok(present) => difference(&present, spec),
            Err(_) => "their options",
        };
        let key = printable(key);
        Err(ApiError::new(
            ErrorKind::KeyConflict,
            format!(
                "job {id} has the key '{key}', and the two differ in {what}; choose another key, or forget job {id} first"
            ),
        ))
    }
}
