//! A job for a pool, with every choice made: what `syntax` gives, clients send and the journal stores.

mod batch;
mod check;
mod element;
mod pattern;
mod script;

pub use batch::*;
pub use element::*;
pub use pattern::*;
pub use script::*;

use crate::resources::RunId;
use crate::{
    CallerLimits, EnvChange, Environment, Identity, Input, Offer, Request, Settings, Stdio, Template, job_env,
    shell_line,
};
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};

/// All that a pool needs to run a job, on any host and at any later time.
///
/// The names of its fields, and of all that they hold, are part of the pool's API and of the journal's format. A field
/// that JSON leaves out has its default, and one that is unknown is an error.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct JobSpec {
    pub request: Request,
    pub settings: Settings,
    #[serde(with = "crate::plain")]
    pub environment: Environment,
    /// The working folder, as a full path.
    #[serde(with = "crate::plain")]
    pub folder: PathBuf,
    /// `None` leaves the job with those of the pool's agents.
    pub limits: Option<CallerLimits>,
    pub name: Option<String>,
    /// A pool has one job at most with this key, so a submission can be repeated.
    pub key: Option<String>,
    /// How often a run that fails is started again.
    pub retries: u32,
    /// The array's waiting elements are cancelled when so many have failed.
    pub max_fails: Option<u32>,
    /// A launch command stays to drive the job, and gets its output.
    pub is_attached: bool,
    /// The program starts once, and launches what it likes on the job's share.
    pub is_script: bool,
    /// The program's text, if it is a `#!` file that has been kept.
    pub script: Option<Script>,
    /// A line for each of the array's elements.
    pub commands: Option<Commands>,
    /// The file that each rank has as its stdin.
    pub input: Option<FilePattern>,
    /// The file for stdout.
    pub output: Option<FilePattern>,
    /// The file for stderr.
    pub error: Option<FilePattern>,
    /// Set if its script gets Slurm's variables.
    pub batch: Option<Batch>,
    pub labels: Labels,
}

impl JobSpec {
    /// The request of one attempt of one run, in the pool whose folder this is.
    pub fn request_for(&self, run: RunId, attempt: u32, pool: &Path) -> Request {
        let mut request = self.request.clone();
        request.env.push(EnvChange::set(job_env::JOB_ID, run.job.to_string()));
        if let Some(element) = run.element {
            request.env.push(EnvChange::set(job_env::ARRAY_INDEX, element.to_string()));
            self.fit_to_element(&mut request, run);
        }
        request.env.push(EnvChange::set(job_env::ATTEMPT, attempt.to_string()));
        request.env.push(EnvChange::set(job_env::FOLDER, pool));
        if let Some(step) = &mut request.resources.step {
            step.job = run.job.0.into();
            step.element = run.element;
        }
        request.stdio = self.streams_of(run);
        if !self.is_attached {
            request.stdio.append |= attempt > 1;
            request.name_attempt(attempt);
            request.supervision.report = self.report_of(run);
        }
        request
    }

    /// A script is no rank. It gets no wire-up and no tuning, so that any launcher works inside it.
    pub fn launch_settings(&self) -> Settings {
        let mut settings = self.settings.clone();
        if self.is_script {
            settings.mpi = Offer::None;
            settings.tune = false;
        }
        settings
    }

    /// The number by which Slurm's commands know the run.
    pub fn slurm_id(&self, run: RunId) -> u64 {
        let array = self.request.resources.queueing.array.as_ref();
        array.map_or(run.job.0.into(), |array| array.slurm_id(run))
    }

    fn fill(&self, pattern: &FilePattern, run: RunId) -> Option<Template> {
        let with_value = self.value_of(run).map(|value| pattern.with_value(value));
        with_value.as_ref().unwrap_or(pattern).fill(run, self.slurm_id(run), self.name.as_deref()).ok()
    }

    /// Where the input and output of a run's first attempt go.
    pub fn streams_of(&self, run: RunId) -> Stdio {
        let mut stdio = self.request.stdio.clone();
        for (pattern, output) in [(&self.output, &mut stdio.stdout), (&self.error, &mut stdio.stderr)] {
            if let Some(file) = pattern.as_ref().and_then(|pattern| self.fill(pattern, run)) {
                output.file = Some(file);
            }
        }
        if !self.is_attached {
            stdio.merge = stdio.stderr.file.is_none() && (stdio.merge || stdio.stdout.file.is_none());
            let input = self.input.as_ref().or_else(|| self.batch.as_ref()?.input.as_ref());
            stdio.input = input.and_then(|pattern| self.fill(pattern, run)).map_or(Input::None, Input::File);
        }
        stdio
    }

    /// Where a run's report goes. A path that is no pattern stands for itself.
    pub fn report_of(&self, run: RunId) -> Option<PathBuf> {
        let path = self.request.supervision.report.as_ref()?;
        let filled = self.fill(&FilePattern(path.into()), run);
        Some(filled.map_or_else(|| path.clone(), |filled| filled.render(&Identity::default()).into()))
    }

    /// The programs and their arguments, as a shell would need them typed.
    pub fn command(&self) -> String {
        match &self.commands {
            Some(commands) if !commands.are_values => Commands::describe(&commands.file),
            _ => describe_programs(self.request.apps.iter().map(|app| &app.program.argv[..])),
        }
    }
}

/// Each program's words as a shell would need them typed, joined by `:`.
pub fn describe_programs<'a>(programs: impl Iterator<Item = &'a [Template]>) -> String {
    let line = |argv: &[Template]| shell_line(argv.iter().map(|word| word.render(&Identity::default())));
    programs.map(line).collect::<Vec<_>>().join(" : ")
}
