//! Taking submissions. One is in the job table before it is on the disk, and with the scheduler only after.

use super::Queue;
use crate::grant::{self, Grant};
use crate::journal::format::{Flags, Job, Record, TextId};
use crate::micros;
use crate::submission::Submission;
use muster_model::JobSpec;
use muster_model::resources::{Allocation, Event, JobDemand, JobId, Span};
use muster_select::{Ask, Question};
use std::{rc::Rc, sync::Arc};

/// A job that is in the job table, and waits for its records to be safe.
#[derive(Debug)]
pub struct Admitted {
    pub id: JobId,
    spec: Arc<JobDemand>,
}

impl Queue {
    pub(super) fn spec(&mut self, job: &JobSpec, is_attached: bool) -> Result<JobDemand, String> {
        let request = &job.request;
        self.has_named_hosts |= grant::names_hosts(request);
        let components = grant::components(request, self.scheduler.selector().cluster())?;
        let is_as_before = *components == *self.last_spec.components;
        let components = if is_as_before { self.last_spec.components.clone() } else { components.into() };
        let mut spec = JobDemand { components, ..JobDemand::of(request) };
        spec.queueing.no_requeue |= is_attached;
        self.scheduler.selector().cluster().admit(&mut spec)?;
        Ok(spec)
    }

    pub(super) fn share(&mut self, spec: JobDemand) -> Arc<JobDemand> {
        if *self.last_spec != spec {
            self.last_spec = Arc::new(spec);
        }
        self.last_spec.clone()
    }

    pub(super) fn grant(&self, allocation: &Allocation) -> Grant {
        Grant::new(self.scheduler.selector().cluster(), allocation, |name| &self.nodes[name])
    }

    /// Refuses a job that could never run.
    pub(super) fn validate(&mut self, work: &JobSpec, is_attached: bool) -> Result<JobDemand, String> {
        work.check()?;
        let spec = self.spec(work, is_attached)?;
        spec.queueing.dependencies.on.iter().try_for_each(|&(_, on)| self.job_table.entry(on).map(drop))?;
        let answer = self.scheduler.selector().select(&Ask::from(&spec), Question::Ever, self.now);
        let allocation = answer.map_err(|refusal| format!("the job is refused: {refusal}"))?.allocation;
        self.grant(&allocation).plan(&work.request, work.is_script)?;
        Ok(spec)
    }

    /// Adds the job's records to `records`, which must be committed or taken back before anything else is written.
    pub fn admit(
        &mut self,
        work: JobSpec,
        attach_token: Option<u64>,
        records: &mut Vec<Record>,
    ) -> Result<Admitted, String> {
        let submission = Submission::of(&work);
        let (spec, id, submitted) =
            (self.validate(&work, attach_token.is_some())?, self.job_table.next_id(), micros(self.now));
        let mut add = |job_table: &mut crate::job_table::JobTable, record: Record| {
            records.push(record.clone());
            job_table.apply(record).expect("a job that has been read is sound");
        };
        let mut text = |text: &Rc<[u8]>| -> TextId {
            self.job_table
                .find_text(text)
                .inspect_err(|_| add(&mut self.job_table, Record::Text(text.clone())))
                .unwrap_or_else(|new| new)
        };
        let (notes, queueing) = (&work, &spec.queueing);
        let spans = queueing.array.iter().flat_map(|array| &array.spans);
        let job = Job {
            submitted,
            words: text(&submission.words),
            environment: text(&submission.environment),
            folder: text(&submission.folder),
            files: submission.files.iter().map(|(path, content)| (text(path), text(content))).collect(),
            command: text(&work.command().as_bytes().into()),
            name: notes.name.as_ref().map(|name| text(&name.as_bytes().into())),
            array: spans.map(|&Span { first, last, step }| (first, last, step)).collect(),
            priority: queueing.priority,
            time_limit: spec.time_limit.map(micros),
            retries: notes.retries,
            may_requeue: !queueing.no_requeue,
            attach_token,
        };
        add(&mut self.job_table, Record::Job(job));
        if queueing.held {
            add(&mut self.job_table, Record::Flags { job: id.0, flags: Flags { is_held: true, dropped: None } });
        }
        Ok(Admitted { id, spec: self.share(spec) })
    }

    pub fn take_back(&mut self, records: &[Record]) {
        self.job_table.take_back(records);
    }

    pub fn enqueue(&mut self, Admitted { id, spec }: Admitted) {
        self.attach_tokens.extend(
            self.job_table
                .entry(id)
                .ok()
                .and_then(|entry| entry.job.attach_token)
                .map(|attach_token| (attach_token, id)),
        );
        self.announce("submitted", id.into());
        if let Err(problem) = self.tell(&Event::Submit(id, spec)) {
            self.set_aside(id, problem, true);
        }
    }
}
