//! The part of a run's preparation that needs files: its script, its report, its output files and what it sends.

use super::outputs::SharedOutputs;
use crate::keeper::loaded_job::{Attempt, PreparedLaunch, StartFailure};
use crate::script;
use muster_model::resources::RunId;
use muster_model::{Identity, JobSpec, Plan, printable};
use muster_node::ReportFile;
use muster_node::staging::{Hashes, Sender};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

/// What the runs of one job have learnt about its files. Only the job's own lane uses it, so its lock never waits.
#[derive(Debug)]
pub struct JobFiles {
    outputs: SharedOutputs,
    hashes: Hashes,
}

impl JobFiles {
    /// `has_run_since` is when the job was submitted, if some of it has run already.
    pub fn new(has_run_since: Option<SystemTime>) -> Self {
        Self { outputs: SharedOutputs::new(has_run_since), hashes: Hashes::default() }
    }
}

/// A launch that has been planned, and has yet to be fitted to the files as they are now.
#[derive(Debug)]
pub struct LaunchDraft {
    pub prepared: Box<PreparedLaunch>,
    pub plan: Plan,
    pub attempt: Attempt,
    pub spec: Arc<JobSpec>,
    pub job_files: Arc<Mutex<JobFiles>>,
    /// Where a copy of the script goes.
    pub scripts: PathBuf,
}

/// A bad path must cost no run. The file is opened again at the end, which the reader of a pipe would not wait for.
fn check_report(path: &Path) -> Result<(), String> {
    if path.metadata().is_ok_and(|found| !found.is_file()) {
        return Err(format!("cannot write the report to '{}': a queued job needs a plain file", printable(path)));
    }
    ReportFile::open(path).map(drop)
}

impl LaunchDraft {
    pub fn complete(mut self) -> Result<Box<PreparedLaunch>, StartFailure> {
        // The first release, which kept no limits, did not look at a script when it was submitted.
        if self.spec.limits.is_none() && self.spec.batch.is_none() {
            script::refuse_sbatch_lines(&self.spec).map_err(StartFailure::held)?;
        }
        self.choose_script().map_err(StartFailure::held)?;
        let Self { mut prepared, plan, attempt, spec, job_files, .. } = self;
        if let Some(path) = &prepared.report {
            check_report(path).map_err(StartFailure::refused)?;
        }
        let mut job_files = job_files.lock().expect("no holder panics");
        let sender = Sender { environment: &spec.environment, folder: &spec.folder };
        let mut remote = spec.request.placement.remote.clone();
        // The copy of a batch script lies in the pool's folder, which another host need not see.
        remote.preload_binary |= spec.batch.is_some() && spec.script.is_some() && prepared.launch.setup.home.is_none();
        prepared.launch.setup.staged = sender.gather(&plan, &remote, &mut job_files.hashes)?;
        if let Some(element) = attempt.run.element {
            let another = RunId { element: Some(element ^ 1), ..attempt.run };
            prepared.shared_files = job_files.outputs.identify(&prepared.launch, &plan, || spec.streams_of(another));
        }
        Ok(prepared)
    }

    fn choose_script(&mut self) -> Result<(), String> {
        let Some(script) = &self.spec.script else { return Ok(()) };
        let file = script::file_to_run(script, &self.scripts)?;
        let word = &mut self.plan.programs[0].argv[0];
        // A bare name might be found elsewhere by now.
        let is_path = word.render(&Identity::default()).as_encoded_bytes().contains(&b'/');
        if !is_path || file != script.path {
            *word = file.as_os_str().into();
            self.prepared.launch.world.programs[0].argv[0] = word.clone();
        }
        Ok(())
    }
}
