//! A job whose spec the keeper has, and the launch that each of its runs makes of it.

use super::files::{self, JobFiles, LaunchDraft, NamedFiles, SharedFiles};
use super::protocol::{Next, Verdict};
use crate::folder::Folder;
use crate::grant::{confine, idle_signal_warning};
use crate::journal::format::{EndCause, Micros, RunEnd};
use muster_job::{CallerContext, Launch};
use muster_message::{JobKey, StartRefusal};
use muster_model::resources::RunId;
use muster_model::{JobSpec, SignalTarget, TaskScripts, hostlist, status};
use muster_node::staging;
use muster_plan::{BatchStart, Grant, PlanError};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

/// Why a run has not started.
#[derive(Debug)]
pub struct StartFailure {
    pub cause: EndCause,
    pub status: Option<u8>,
    pub message: String,
    pub next: Next,
}

impl StartFailure {
    pub fn new(cause: EndCause, message: impl Into<String>) -> Self {
        Self { cause, status: None, message: message.into(), next: Next::AsItEnded }
    }

    pub fn refused(message: String) -> Self {
        StartRefusal { status: status::REFUSED, message }.into()
    }

    pub fn held(message: String) -> Self {
        Self { next: Next::Hold, ..Self::refused(message) }
    }

    /// `at` is the time since 1970.
    pub fn verdict(self, run: RunId, attempt: u32, at: Duration) -> Verdict {
        let Self { cause, status, message, next } = self;
        let ending =
            RunEnd { at: crate::micros(at), cause, status, message: message.into(), usage: Default::default() };
        Verdict { run, attempt, ending, next, blame: None, remnant: None }
    }
}

impl From<StartRefusal> for StartFailure {
    fn from(StartRefusal { status, message }: StartRefusal) -> Self {
        Self { status: Some(status), ..Self::new(EndCause::Failed, message) }
    }
}

/// One attempt of one run.
#[derive(Clone, Copy, Debug)]
pub struct Attempt {
    pub run: RunId,
    pub number: u32,
    pub key: JobKey,
}

/// A launch, with what the keeper must see to around it.
#[derive(Debug)]
pub struct PreparedLaunch {
    pub launch: Launch,
    pub warnings: Vec<String>,
    pub shared_files: SharedFiles,
    pub files: NamedFiles,
    /// The file of `--report`.
    pub report: Option<PathBuf>,
}

/// How far a launch can be prepared without a file system. Most need none, and so start without a pause.
#[derive(Debug)]
pub enum Preparation {
    Done(Box<PreparedLaunch>),
    NeedsFiles(Box<LaunchDraft>),
}

/// What the keeper holds of a job while any of its runs may start.
#[derive(Debug)]
pub struct LoadedJob {
    spec: Arc<JobSpec>,
    files: Arc<Mutex<JobFiles>>,
    /// An earlier controller has taken the job, perhaps under other rules.
    is_inherited: bool,
}

impl LoadedJob {
    pub fn new(spec: JobSpec, has_run_since: Option<Micros>, is_inherited: bool) -> Self {
        let files = JobFiles::new(has_run_since.map(|at| SystemTime::UNIX_EPOCH + Duration::from_micros(at)));
        Self { spec: Arc::new(spec), files: Arc::new(Mutex::new(files)), is_inherited }
    }

    pub fn has_script(&self) -> bool {
        self.spec.script.is_some()
    }

    /// For a batch job, who gets the warning ahead of its time limit.
    pub fn warned(&self) -> Option<SignalTarget> {
        self.spec.batch.as_ref().map(|batch| if batch.warns_shell { SignalTarget::Shell } else { SignalTarget::Steps })
    }

    /// `own_name` is that of the keeper's host.
    pub fn prepare(
        &self,
        attempt: Attempt,
        grant: &Grant,
        time_limit: Option<Duration>,
        pool: &Folder,
        own_name: &str,
    ) -> Result<Preparation, StartFailure> {
        let spec = &self.spec;
        let mut request = spec.request_for(attempt.run, attempt.number, pool.path());
        // The pool keeps the time, and tells the driver when it is up.
        request.supervision.time_limit = None;
        let failure = if self.is_inherited { StartFailure::held } else { StartFailure::refused };
        let unplaced = |refusal: PlanError| failure(refusal.to_string());
        let mut plan = grant.plan(&request, spec.is_script).map_err(unplaced)?;
        let now = crate::wall_clock();
        let time_left = grant.time_left(time_limit, now);
        if spec.batch.is_some() {
            let start = BatchStart { run: attempt.run, attempt: attempt.number, now, time_left };
            plan.env.extend(grant.batch_variables(spec, start).into_iter().chain(grant.script_variables()));
            // For the variable that holds a task's process id.
            plan.programs[0].task = Some(TaskScripts::default());
        } else {
            plan.warnings.extend(idle_signal_warning(&request, time_left));
        }
        let own = plan.nodes.iter().filter(|node| hostlist::is_local(&node.host, own_name));
        let caller = CallerContext {
            job_name: muster_job::name(attempt.key.0),
            own_hosts: own.map(|node| node.host.clone()).collect(),
            settings: spec.launch_settings(),
            environment: spec.environment.clone(),
            folder: spec.folder.clone().into(),
            limits: spec.limits,
            ..CallerContext::default()
        };
        let mut launch = Launch::new(&plan, &request, caller);
        confine(&mut launch, grant).map_err(unplaced)?;
        let warnings = std::mem::take(&mut plan.warnings);
        let prepared = Box::new(PreparedLaunch {
            files: NamedFiles::new(files::output_paths(&launch, &plan)),
            report: launch.supervision.report.as_ref().map(|path| spec.folder.join(path)),
            shared_files: SharedFiles::default(),
            launch,
            warnings,
        });
        let may_share_output = attempt.run.element.is_some() && !prepared.files.is_empty();
        let reads_script = spec.script.is_some() || spec.limits.is_none();
        if !(may_share_output
            || reads_script
            || prepared.report.is_some()
            || staging::sends_files(&request.placement.remote))
        {
            return Ok(Preparation::Done(prepared));
        }
        Ok(Preparation::NeedsFiles(Box::new(LaunchDraft {
            prepared,
            plan,
            attempt,
            spec: spec.clone(),
            job_files: self.files.clone(),
            scripts: pool.scripts_of(attempt.run.job),
        })))
    }
}
