//! Converts a journal of format 1, which stored each job as its command line, with the files that reading it took.
//!
//! This is the only place where a stored command line is parsed. Jobs keep their ids, and all that has happened to them.
//! One whose words today's rules refuse is kept with the reason, and is held if it still waits.

mod records;
#[cfg(test)]
mod tests;

use muster_api::JobState;
use muster_model::JobSpec;
use muster_model::resources::{JobId, Span};
use muster_pool::job_table::JobTable;
use muster_pool::journal::codec::{self, Damage};
use muster_pool::journal::format::{Flags, JobRecord, Record, StoredSpec, TextId};
use muster_syntax::pool::{self, Reading};
use muster_syntax::{ProcessEnv, values};
use records::{OldJob, OldRecord};
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

/// A [`muster_pool::recovery::Convert`]. After damage, the table has what came before it.
pub fn convert(journal: &[u8], job_table: &mut JobTable) -> Result<usize, Damage> {
    let mut texts = Vec::new();
    let decoded = codec::decode_version(records::VERSION, journal, |record| {
        let record = match record {
            OldRecord::Text(text) => {
                texts.push(text);
                return Ok(());
            }
            OldRecord::Job(job) => return TypedJob::new(&job, &texts)?.add_to(job_table),
            OldRecord::Flags { job, flags } => Record::Flags { job, flags: flags.into() },
            OldRecord::Run { job, element, run } => Record::Run { job, element, run: run.into() },
            OldRecord::Reservation { name, reservation } => Record::Reservation { name, reservation },
            OldRecord::Drain { node, is_drained } => Record::Drain { node, is_drained },
        };
        job_table.apply(record)
    });
    hold_refused(job_table);
    decoded
}

fn hold_refused(job_table: &mut JobTable) {
    let refused = job_table.entries().filter(|(_, entry)| matches!(entry.job.spec, StoredSpec::Refused { .. }));
    let waiting = refused.filter(|(_, entry)| entry.counts()[JobState::Pending] > 0);
    let held =
        waiting.map(|(JobId(job), entry)| Record::Flags { job, flags: Flags { is_held: true, ..entry.flags.clone() } });
    for record in Vec::from_iter(held) {
        job_table.apply(record).expect("the job is in the table");
    }
}

/// Items that are each followed by a zero byte.
fn split(text: &[u8]) -> impl Iterator<Item = &OsStr> {
    text.split_inclusive(|&byte| byte == 0).map(|item| OsStr::from_bytes(&item[..item.len() - 1]))
}

/// A job's record, and the texts that it refers to.
struct TypedJob<'a> {
    job: &'a OldJob,
    texts: &'a [Box<[u8]>],
}

/// The variables and files are those of the time of the submit.
impl ProcessEnv for TypedJob<'_> {
    fn read(&self, path: &OsStr) -> io::Result<Vec<u8>> {
        let kept = self.job.files.iter().find(|(name, _)| self.text(*name) == path.as_bytes());
        kept.map(|(_, content)| self.text(*content).into()).ok_or(io::ErrorKind::NotFound.into())
    }

    fn var(&self, name: &str) -> Option<OsString> {
        let mut items = split(self.text(self.job.environment));
        let value = items.find_map(|item| item.as_bytes().strip_prefix(name.as_bytes())?.strip_prefix(b"="));
        value.map(|value| OsStr::from_bytes(value).into())
    }
}

impl<'a> TypedJob<'a> {
    fn new(job: &'a OldJob, texts: &'a [Box<[u8]>]) -> Result<Self, &'static str> {
        let files = job.files.iter().flat_map(|&(path, content)| [path, content]);
        let mut used = [job.words, job.environment, job.folder, job.command].into_iter().chain(job.name).chain(files);
        if used.any(|TextId(id)| id as usize >= texts.len()) {
            return Err("refers to an unknown text");
        }
        Ok(Self { job, texts })
    }

    fn text(&self, TextId(id): TextId) -> &'a [u8] {
        &self.texts[id as usize]
    }

    fn add_to(&self, job_table: &mut JobTable) -> Result<(), &'static str> {
        let old = self.job;
        // The journal is written anew from the table.
        let records = &mut Vec::new();
        let reason = match self.spec() {
            Ok(spec) => {
                job_table.add_spec(spec, old.submitted, old.attach_token, records);
                return Ok(());
            }
            Err(problem) => format!("its words are no longer understood: {problem}"),
        };
        let mut intern = |text: &[u8]| job_table.intern(text, records);
        let job = JobRecord {
            spec: StoredSpec::Refused { reason: intern(reason.as_bytes()), may_name_files: self.may_name_files() },
            folder: intern(self.text(old.folder)),
            name: old.name.map(|name| intern(self.text(name))),
            array: old.array.clone(),
            priority: old.priority,
            time_limit: old.time_limit,
            retries: old.retries,
            may_requeue: old.may_requeue,
            attach_token: old.attach_token,
        };
        let own = intern(self.text(old.command));
        job_table.apply(Record::Job { submitted: old.submitted, own, job })
    }

    fn spec(&self) -> Result<JobSpec, String> {
        let old = self.job;
        let words: Vec<OsString> = split(self.text(old.words)).map(Into::into).collect();
        let (name, words) = words.split_first().ok_or("the job has no command")?;
        let dialect = pool::dialect_named(name).ok_or("the job's command is unknown")?;
        let mut spec = match pool::read(dialect, words, self).map_err(|error| error.to_string())? {
            Reading::Job(queued) => queued.spec,
            Reading::Answer(_) => return Err("the words describe no job".into()),
        };
        let pairs = split(self.text(old.environment)).map(values::split_assignment);
        spec.environment = pairs.map(|(name, value)| (name.into(), value.unwrap_or_default().into())).collect();
        spec.folder = OsStr::from_bytes(self.text(old.folder)).into();
        // What the record says outright is what users have been shown, and what the job's other records rest on.
        spec.retries = old.retries;
        spec.request.supervision.time_limit = old.time_limit.map(Duration::from_micros);
        let queueing = &mut spec.request.resources.queueing;
        queueing.priority = old.priority;
        queueing.no_requeue = !old.may_requeue;
        queueing.held = false;
        let spans = queueing.array.iter().flat_map(|array| &array.spans);
        if !spans.map(|&Span { first, last, step }| (first, last, step)).eq(old.array.iter().copied()) {
            return Err("its words no longer give the array that was submitted".into());
        }
        spec.check()?;
        Ok(spec)
    }

    fn may_name_files(&self) -> bool {
        let starts = [&b"-o"[..], b"--output", b"-e", b"--error"];
        split(self.text(self.job.words)).any(|word| starts.iter().any(|start| word.as_bytes().starts_with(start)))
    }
}
