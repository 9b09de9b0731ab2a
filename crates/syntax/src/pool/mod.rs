//! The words of jobs that go to a pool.

mod campaign;
mod commands;
mod job_names;
mod meaning;
mod options;
mod sbatch;

pub use job_names::{JobName, job_names};
pub use options::{ATTACHED, MOST_RETRIES, POOL, SUBMIT};
pub use sbatch::{BatchOptions, SALLOC, SBATCH, VERSION, read_salloc, read_sbatch, read_submit_with_directives};

use crate::flags::{Dialect, Parsed};
use crate::{ProcessEnv, SyntaxError, config, mpi, slurm};
use muster_model::job_env::{ARRAY_INDEX, JOB_ID};
use muster_model::resources::{JobId, RunId};
use muster_model::{Commands, FilePattern, JobSpec, Request};
use std::ffi::{OsStr, OsString};
use std::num::NonZero;

/// What the pool's own flags say, while the words are being read.
#[derive(Clone, Debug, Default)]
pub struct PoolNotes {
    folder: Option<OsString>,
    prints_spec: bool,
    name: Option<String>,
    key: Option<String>,
    retries: u32,
    max_fails: Option<u32>,
    is_script: bool,
    commands: Option<Commands>,
    input: Option<FilePattern>,
    output: Option<FilePattern>,
    error: Option<FilePattern>,
    /// `--error` was given, perhaps as `-`.
    parts_streams: bool,
    batch: sbatch::BatchNotes,
}

/// A job as the words give it, and where it is to go.
#[derive(Clone, Debug)]
pub struct Queued {
    /// Without the environment, the folder, the limits and the script's text, which the caller adds.
    pub spec: JobSpec,
    /// The value of `--pool`.
    pub pool: Option<OsString>,
    pub prints_spec: bool,
    pub batch: BatchOptions,
}

/// What a command line turns out to be.
pub enum Reading {
    Job(Box<Queued>),
    /// Print this and end, as for `--help`.
    Answer(String),
}

/// One of the dialects in which a job can come to a pool.
pub fn dialect_named(name: &OsStr) -> Option<&'static Dialect> {
    [&SUBMIT, &ATTACHED, &mpi::MPIRUN, &mpi::MPIEXEC, &slurm::SRUN].into_iter().find(|dialect| name == dialect.command)
}

/// Whether the words of `muster run` hold `--pool`.
pub fn asks_for_pool(words: &[OsString]) -> bool {
    words.iter().any(|word| word.as_encoded_bytes().windows(5).any(|part| part == b"-pool"))
        && ATTACHED.without(words, &["--pool"]).len() < words.len()
}

/// Reads the words of a job, and resolves its settings.
pub fn read(
    dialect: &'static Dialect,
    words: &[OsString],
    process_env: &dyn ProcessEnv,
) -> Result<Reading, SyntaxError> {
    let (request, notes) = match dialect.parse_with_notes(words, process_env)? {
        (Parsed::Answer(text), _) => return Ok(Reading::Answer(text)),
        (Parsed::Launch(request), notes) => (*request, notes),
    };
    queued(request, notes, dialect, words, process_env).map(|job| Reading::Job(Box::new(job)))
}

fn queued(
    request: Request,
    notes: PoolNotes,
    dialect: &Dialect,
    words: &[OsString],
    process_env: &dyn ProcessEnv,
) -> Result<Queued, SyntaxError> {
    let name = notes.name.or_else(|| request.resources.step.as_ref().map(|step| step.name.clone()));
    // The pool starts a submitted job again, and a launch command that stays does so itself.
    let restarts = if dialect.command == SUBMIT.command { request.supervision.restarts } else { 0 };
    let retries = notes.retries.max(restarts);
    let mut spec = JobSpec {
        settings: config::resolve(&request.overrides, process_env)?.settings,
        request,
        name,
        key: notes.key,
        retries,
        max_fails: notes.max_fails,
        is_attached: dialect.command != SUBMIT.command,
        is_script: notes.is_script,
        commands: notes.commands,
        input: notes.input,
        output: notes.output,
        error: notes.error,
        ..JobSpec::default()
    };
    // A dry run on imagined hosts does not go to the pool.
    if spec.request.resources.cluster.is_none() && spec.request.preview.topology.is_none() {
        meaning::check(&spec, dialect, words)?;
    }
    // The patterns name these files, anew for each run.
    let stdio = &mut spec.request.stdio;
    stdio.stdout.file.take_if(|_| spec.output.is_some());
    stdio.stderr.file.take_if(|_| spec.error.is_some());
    Ok(Queued { spec, pool: notes.folder, prints_spec: notes.prints_spec, batch: notes.batch.options })
}

/// `7`, or `7_3` for an element of an array.
pub fn run_id(text: &str) -> Result<RunId, String> {
    let (job, element) = text.split_once('_').map_or((text, None), |(job, element)| (job, Some(element)));
    let id = || {
        Some(RunId {
            job: JobId(job.parse::<NonZero<u32>>().ok()?.get()),
            element: element.map(str::parse).transpose().ok()?,
        })
    };
    id().ok_or_else(|| "expected a job's id, as in 7, or 7_3 for an element of an array".into())
}

/// The pool's job that the command runs in.
pub fn enclosing_job(process_env: &dyn ProcessEnv) -> Option<RunId> {
    let number = |name| process_env.var(name)?.to_str()?.parse().ok();
    Some(RunId { job: JobId(number(JOB_ID)?), element: number(ARRAY_INDEX) })
}

#[cfg(test)]
mod tests {
    use super::*;
    use muster_model::Identity;
    use std::collections::BTreeMap;

    fn words(line: &str) -> Vec<OsString> {
        line.split(' ').map(Into::into).collect()
    }

    fn request(line: &str, run: &str) -> Result<Request, String> {
        let process_env =
            BTreeMap::from([("todo", "\u{feff}# sweep\r\n\r\n./a 1 > 'x y'\r\n  ./a 2\r\n"), ("empty", "\n")]);
        match read(&SUBMIT, &words(line), &process_env).map_err(|error| error.to_string())? {
            Reading::Job(queued) => Ok(queued.spec.request_for(run_id(run)?, 1, "/pool".as_ref())),
            Reading::Answer(text) => Err(text),
        }
    }

    #[test]
    fn patterns_take_the_job_the_element_and_the_name() {
        let file = |line| request(line, "12_7").map(|it| it.stdio.stdout.file.unwrap().render(&Identity::default()));
        assert_eq!(file("-o %x/%j.%3a.%r.%%j -J 50%r -a 7 true").unwrap(), "50%r/12.007.0.%j");
        assert_eq!(file("-o none true").unwrap(), "/dev/null");
        let stdio = |line| request(line, "1").unwrap().stdio;
        assert!(matches!(stdio("-o - true"), it if it.stdout.file.is_none() && it.merge));
        assert!(matches!(stdio("-o f -e - true"), it if it.stderr.file.is_none() && !it.merge));
        assert!(file("-o %q true").unwrap_err().contains("'%q' has no meaning; use %j, %a, %x, %r"));
        assert!(file("-a 1-2 -o same true").is_ok());
    }

    #[test]
    fn a_file_of_commands_is_an_array_of_its_lines() {
        let argv = |line, run| request(line, run).map(|it| it.apps[0].program.argv_for(&Identity::default()));
        assert_eq!(argv("--commands todo", "1_1").unwrap(), ["/bin/sh", "-c", "./a 1 > 'x y'"]);
        assert_eq!(argv("--commands todo -a 2", "1_2").unwrap()[2], "./a 2");
        assert!(argv("--commands todo -a 2-3", "1_2").unwrap_err().contains("1 to 2"));
        assert!(argv("--commands todo true", "1_1").unwrap_err().contains("leave out"));
        assert!(argv("--commands empty", "1_1").unwrap_err().contains("no command"));
    }

    #[test]
    fn only_musters_own_flag_asks_for_the_pool() {
        assert!(["--pool true", "-n2 --priority 3 --pool=/p true"].iter().all(|line| asks_for_pool(&words(line))));
        assert!(
            !["true --pool", "--env X=--pool true", "-o --pool true"].iter().any(|line| asks_for_pool(&words(line)))
        );
    }
}
