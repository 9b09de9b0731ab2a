//! From the words of a command to a whole job, with what it takes along from this process.

use crate::this_process::ThisProcess;
use muster_model::{Environment, Identity, JobSpec, Template, job_env};
use muster_syntax::flags::Dialect;
use muster_syntax::pool::{self, Reading};
use muster_syntax::{ProcessEnv, SyntaxError};
use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};

/// This process, with the variables that the job will have.
struct JobEnv<'a>(&'a Environment);

impl ProcessEnv for JobEnv<'_> {
    fn read(&self, path: &OsStr) -> io::Result<Vec<u8>> {
        ThisProcess.read(path)
    }

    fn var(&self, name: &str) -> Option<OsString> {
        self.0.get(OsStr::new(name)).cloned()
    }

    fn now(&self) -> jiff::ZonedDateTime {
        ThisProcess.now()
    }

    fn columns(&self) -> usize {
        ThisProcess.columns()
    }

    fn process_id(&self) -> u32 {
        ThisProcess.process_id()
    }
}

/// Reads a command line in this process's environment, less what describes an enclosing allocation or job.
pub fn capture(dialect: &'static Dialect, words: &[OsString]) -> Result<Reading, SyntaxError> {
    capture_with(|process_env| pool::read(dialect, words, process_env))
}

pub fn capture_with(
    read: impl FnOnce(&dyn ProcessEnv) -> Result<Reading, SyntaxError>,
) -> Result<Reading, SyntaxError> {
    let mut environment: Environment =
        std::env::vars_os().filter(|(name, _)| !job_env::describes_allocation(name)).collect();
    muster_model::drop_inherited_defaults(&mut environment);
    let mut reading = read(&JobEnv(&environment))?;
    if let Reading::Job(queued) = &mut reading {
        let spec = &mut queued.spec;
        spec.folder = std::env::current_dir().ok().or_else(|| named_folder(spec)).ok_or_else(|| {
            SyntaxError::new("the working folder has been removed").help("change to another, or name one with --chdir")
        })?;
        spec.environment = environment;
        spec.limits = Some(muster_node::limits::of_caller());
    }
    Ok(reading)
}

/// Gives a batch job what Slurm notes of its submission. Its `--chdir` becomes its folder, in which its output files lie
/// too, so the word that names its `script` becomes a full path.
pub fn take_along_batch(spec: &mut JobSpec, script: Option<&Path>) {
    spec.environment.retain(|name, _| !job_env::describes_batch_job(name));
    spec.environment.insert("SLURM_SUBMIT_DIR".into(), spec.folder.clone().into());
    spec.batch.get_or_insert_default().submit_host = muster_node::machine::host_name();
    let program = &mut spec.request.apps[0].program;
    let names_script = |word: &&mut Template| Some(&*spec.folder.join(word.render(&Identity::default()))) == script;
    if let Some((word, script)) = program.argv.iter_mut().find(names_script).zip(script) {
        *word = script.as_os_str().into();
    }
    if let Some(folder) = program.chdir.take() {
        spec.folder = spec.folder.join(folder).components().collect();
    }
}

/// The first program's folder, if every program names one in full.
fn named_folder(spec: &JobSpec) -> Option<PathBuf> {
    let folders = spec.request.apps.iter().map(|app| app.program.chdir.as_ref().map(PathBuf::from));
    let full: Option<Vec<_>> = folders.map(|folder| folder.filter(|it| it.is_absolute())).collect();
    full?.into_iter().next()
}
