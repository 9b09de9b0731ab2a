//! Changing a job that has been submitted, and signalling one that runs.

use super::Queue;
use crate::journal::format::Stage;
use crate::micros;
use crate::protocol::Command;
use muster_api::{Acted, ApiError, Change, ErrorKind, JobRef, JobState, NotActed, Signal, Update};
use muster_model::resources::{JobId, RunId, Time};
use muster_model::{JobSpec, SignalTarget, signal};

/// The old spec with all that may still change once a job runs.
fn with_lasting_changes(mut old: JobSpec, new: &JobSpec) -> JobSpec {
    old.name.clone_from(&new.name);
    old.labels.clone_from(&new.labels);
    old.retries = new.retries;
    old.max_fails = new.max_fails;
    old.request.supervision.time_limit = new.request.supervision.time_limit;
    let queueing = &mut old.request.resources.queueing;
    queueing.priority = new.request.resources.queueing.priority;
    queueing.no_requeue = new.request.resources.queueing.no_requeue;
    queueing.delay = new.request.resources.queueing.delay;
    old
}

impl Queue {
    /// Gives the job another spec. What runs of it keeps all but its name, its labels and its time limit.
    pub fn update(&mut self, Update { id, spec, for_retry }: Update) -> Result<(), ApiError> {
        let mut spec = *spec;
        let entry = self.job_table.entry(id)?;
        let counts = entry.counts();
        let old = self.job_table.spec(id, entry).map_err(|unreadable| ApiError::refused(unreadable.reason))?;
        let wrong_state = |problem: String| Err(ApiError::new(ErrorKind::WrongState, problem));
        let array = |spec: &JobSpec| spec.request.resources.queueing.array.as_ref().map(|array| array.spans.clone());
        spec.request.resources.queueing.held = old.request.resources.queueing.held;
        let is_lasting = with_lasting_changes(old.clone(), &spec) == spec;
        let retried = if for_retry && !old.is_attached { counts.sum(&JobState::UNSUCCESSFUL) } else { 0 };
        if counts.unfinished() + retried == 0 {
            return wrong_state(format!("job {id} has already finished"));
        } else if !is_lasting && (counts[JobState::Pending] + retried == 0 || old.is_attached) {
            return wrong_state(format!(
                "job {id} is no longer pending, so only its name, labels and time limit can change"
            ));
        } else if spec.key != old.key {
            return Err(ApiError::refused("a job's key cannot change"));
        } else if array(&spec) != array(&old) || spec.is_attached != old.is_attached {
            return Err(ApiError::refused("an array's elements cannot change, nor whether a job is attached"));
        }
        self.check_update(id, &old, &mut spec, is_lasting).map_err(ApiError::refused)?;

        let limit = spec.request.supervision.time_limit;
        let mut records = Vec::new();
        self.job_table.replace_spec(id, spec, &mut records);
        self.output.records.append(&mut records);
        self.announce(Change::Updated, id.into());
        if self.loaded.contains(&id) {
            self.load(id, None);
        }
        if limit != old.request.supervision.time_limit {
            self.move_time_limits(id, limit);
        }
        self.obstacles.remove(&id);
        self.rebuild().map_err(ApiError::refused)
    }

    fn check_update(&mut self, id: JobId, old: &JobSpec, spec: &mut JobSpec, is_lasting: bool) -> Result<(), String> {
        spec.check()?;
        // The stored limit has been through its partition's rules already.
        let limit = spec.request.supervision.time_limit;
        let partition = |spec: &JobSpec| spec.request.apps[0].resources.demand.partition.clone();
        if limit != old.request.supervision.time_limit || partition(spec) != partition(old) {
            self.resolve(spec)?;
        } else {
            self.resolve_dependencies(&mut spec.request.resources.queueing)?;
        }
        if let Some(later) = spec.request.resources.queueing.dependencies.awaited().find(|run| run.job >= id) {
            return Err(format!("a job can depend only on earlier ones, and {later} is none"));
        }
        // A pool without nodes is only there to record the change.
        if is_lasting || self.is_only_recording() { Ok(()) } else { self.validate_or_await(spec).map(drop) }
    }

    fn move_time_limits(&mut self, id: JobId, limit: Option<Time>) {
        for (run, record) in self.job_table.runs_of(id.into()) {
            if let Stage::Holding(holding) = record.stage {
                let since = if holding.pause.is_some() { 0 } else { micros(self.now).saturating_sub(holding.since) };
                let left = limit.map(|limit| limit.saturating_sub(Time::from_micros(holding.ran + since)));
                self.output.commands.push(Command::LimitTime(run, left));
            }
        }
    }

    pub fn signal(&mut self, request: Signal) -> Result<Acted, ApiError> {
        if signal::parse(&request.signal.to_string()).is_none() {
            return Err(ApiError::invalid(format!("{} is no signal", request.signal)));
        }
        let mut acted = Acted::default();
        for JobRef(target) in request.jobs {
            match self.signal_job(target, request.signal, request.target) {
                Ok(()) => acted.done.push(JobRef(target)),
                Err(error) => acted.refused.push(NotActed { job: JobRef(target), error }),
            }
        }
        Ok(acted)
    }

    fn signal_job(&mut self, target: RunId, signal: i32, whom: SignalTarget) -> Result<(), ApiError> {
        let counts = self.job_table.counts_of(target)?;
        if counts.sum(&[JobState::Running, JobState::Suspended]) == 0 {
            let problem = format!("job {target} is {}, not running", counts.state().name());
            return Err(ApiError::new(ErrorKind::WrongState, problem));
        }
        let spec = self.job_table.outline(target.job, self.job_table.entry(target.job)?);
        let whom = match spec.map(|spec| (spec.is_script, spec.is_attached && spec.batch.is_some())) {
            // salloc's command is no process of the pool's.
            Ok((true, true)) if whom == SignalTarget::All => SignalTarget::Steps,
            Ok((true, _)) => whom,
            _ => SignalTarget::All,
        };
        for run in self.each_in(target, &[JobState::Running, JobState::Suspended]) {
            self.output.commands.push(Command::Signal(run, signal, whom));
        }
        Ok(())
    }
}
