//! A job whose spec the keeper has, and the launch that each of its runs makes of it.

use super::disk::NamedFiles;
use super::outputs::{self, Outputs};
use crate::folder::Folder;
use crate::grant::{Grant, idle_signal_warning};
use crate::journal::format::{Cause, Micros};
use crate::protocol::Next;
use crate::script;
use muster_job::{Caller, Launch};
use muster_message::JobKey;
use muster_model::resources::RunId;
use muster_model::{Identity, JobSpec, Request, hostlist, status};
use muster_node::machine;
use std::time::{Duration, SystemTime};

/// Why a run has not started.
#[derive(Debug)]
pub struct StartFailure {
    pub cause: Cause,
    pub status: Option<u8>,
    pub message: String,
    pub next: Next,
}

impl StartFailure {
    pub fn new(cause: Cause, message: impl Into<String>) -> Self {
        Self { cause, status: None, message: message.into(), next: Next::AsItEnded }
    }

    pub fn refused(message: String) -> Self {
        Self { status: Some(status::REFUSED), ..Self::new(Cause::Failed, message) }
    }

    pub fn held(message: String) -> Self {
        Self { next: Next::Hold, ..Self::refused(message) }
    }
}

/// One attempt of one run.
#[derive(Clone, Copy, Debug)]
pub struct Attempt {
    pub run: RunId,
    pub number: u32,
    pub key: JobKey,
    pub time_left: Option<Duration>,
}

#[derive(Debug)]
pub struct Prepared {
    pub launch: Launch,
    pub warnings: Vec<String>,
    /// These runs must have opened their output files first.
    pub follows: Vec<JobKey>,
    pub files: NamedFiles,
}

#[derive(Debug)]
pub struct LoadedJob {
    spec: JobSpec,
    outputs: Outputs,
    /// An earlier controller has taken the job, perhaps under other rules.
    is_inherited: bool,
}

impl LoadedJob {
    pub fn new(spec: JobSpec, has_run_since: Option<Micros>, is_inherited: bool) -> Self {
        let outputs = Outputs::new(has_run_since.map(|at| SystemTime::UNIX_EPOCH + Duration::from_micros(at)));
        Self { spec, outputs, is_inherited }
    }

    pub fn has_script(&self) -> bool {
        self.spec.script.is_some()
    }

    pub fn prepare(&mut self, attempt: Attempt, grant: &Grant, pool: &Folder) -> Result<Prepared, StartFailure> {
        let spec = &self.spec;
        let run = attempt.run;
        // The first release, which kept no limits, did not look at a script when it was submitted.
        if spec.limits.is_none() {
            script::refuse_sbatch_lines(spec).map_err(StartFailure::held)?;
        }
        let mut request = spec.request_for(run, attempt.number, pool.path());
        self.choose_script(&mut request, run, pool).map_err(StartFailure::held)?;
        let unplaced = if self.is_inherited { StartFailure::held } else { StartFailure::refused };
        let (plan, own_name) = (grant.plan(&request, spec.is_script).map_err(unplaced)?, machine::host_name());
        let own = plan.nodes.iter().filter(|node| hostlist::is_local(&node.host, &own_name));
        let caller = Caller {
            job_name: muster_job::name(attempt.key.0),
            own_hosts: own.map(|node| node.host.clone()).collect(),
            settings: spec.settings.clone(),
            environment: spec.environment.clone(),
            folder: spec.folder.clone().into(),
            limits: spec.limits,
            time_left: attempt.time_left,
            ..Caller::default()
        };
        let mut launch = Launch::new(&plan, &request, caller);
        grant.confine(&mut launch).map_err(unplaced)?;
        let follows = match run.element {
            None => Vec::new(),
            Some(element) => {
                let another = RunId { element: Some(element ^ 1), ..run };
                self.outputs.share(attempt.key, &mut launch, &plan, || spec.streams_of(another))
            }
        };
        let files = NamedFiles(outputs::paths(&launch, &plan));
        let warnings = plan.warnings.into_iter().chain(idle_signal_warning(&request, attempt.time_left)).collect();
        Ok(Prepared { launch, warnings, follows, files })
    }

    fn choose_script(&self, request: &mut Request, run: RunId, pool: &Folder) -> Result<(), String> {
        let Some(script) = &self.spec.script else { return Ok(()) };
        let (file, word) =
            (script::file_to_run(script, &pool.scripts_of(run.job))?, &mut request.apps[0].program.argv[0]);
        // A bare name might be found elsewhere by now.
        let is_path = word.render(&Identity::default()).as_encoded_bytes().contains(&b'/');
        if !is_path || file != script.path {
            *word = file.as_os_str().into();
        }
        Ok(())
    }
}
