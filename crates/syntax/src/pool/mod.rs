//! The words of jobs that go to a pool.

mod commands;
mod meaning;
mod options;
mod sbatch;
mod streams;

pub use commands::Commands;
pub use options::{ATTACHED, POOL, SUBMIT};
pub use sbatch::{sbatch_line, sbatch_refusal};

use crate::flags::Dialect;
use crate::{ProcessEnv, SyntaxError, mpi, slurm};
use muster_model::resources::{JobId, RunId};
use muster_model::{EnvChange, Input, Request, Stdio, Stream};
use std::ffi::{OsStr, OsString};
use std::num::NonZero;
use std::path::{Path, PathBuf};

/// Names the pool's folder.
pub const FOLDER: &str = "MUSTER_POOL";
pub const JOB_ID: &str = "MUSTER_JOB_ID";
pub const JOB_HOSTS: &str = "MUSTER_JOB_HOSTS";
/// Tells a script how many ranks its job was submitted for.
pub const JOB_TASKS: &str = "MUSTER_JOB_TASKS";
pub const ARRAY_INDEX: &str = "MUSTER_ARRAY_INDEX";
const ATTEMPT: &str = "MUSTER_JOB_ATTEMPT";

/// What the pool's own flags say.
#[derive(Clone, Debug, Default)]
pub struct Notes {
    /// The value of `--pool`.
    pub folder: Option<OsString>,
    pub name: Option<String>,
    pub retries: u32,
    /// The program starts once, and launches what it likes on the job's share.
    pub is_script: bool,
    pub commands: Option<Commands>,
    /// The patterns of `--output` and `--error`, which are filled in for each run.
    streams: [Option<OsString>; 2],
}

#[derive(Clone, Debug)]
pub struct Queued {
    pub request: Request,
    pub notes: Notes,
    /// No command stays to drive the job.
    pub is_detached: bool,
}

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

pub fn read(
    dialect: &'static Dialect,
    words: &[OsString],
    process_env: &dyn ProcessEnv,
) -> Result<Reading, SyntaxError> {
    let (parsed, notes) = dialect.parse_with_notes(words, process_env)?;
    Ok(match parsed {
        crate::flags::Parsed::Answer(text) => Reading::Answer(text),
        crate::flags::Parsed::Launch(request) => {
            let mut queued = Queued { request: *request, notes, is_detached: dialect.command == SUBMIT.command };
            // A dry run on imagined hosts does not go to the pool.
            if queued.request.resources.cluster.is_none() && queued.request.preview.topology.is_none() {
                meaning::check(&queued, dialect, words)?;
                meaning::obey_slots(&mut queued.request)?;
            }
            Reading::Job(Box::new(queued))
        }
    })
}

/// Whether the variable describes the batch job or the pool's job around a command. A queued job has a share of its
/// own, so it must not see these.
pub fn describes_allocation(name: &OsStr) -> bool {
    const NAMES: [&str; 15] = [
        "PBS_NODEFILE",
        "PBS_JOBID",
        "PBS_ENVIRONMENT",
        "PBS_NP",
        "LSB_JOBID",
        "LSB_HOSTS",
        "LSB_MCPU_HOSTS",
        "LSB_DJOB_HOSTFILE",
        "LSB_AFFINITY_HOSTFILE",
        "PE_HOSTFILE",
        JOB_ID,
        JOB_HOSTS,
        JOB_TASKS,
        ARRAY_INDEX,
        ATTEMPT,
    ];
    const OF_SLURM: [&str; 15] = [
        "NODE",
        "TASK",
        "PROC",
        "CPU",
        "GPU",
        "MEM",
        "STEP",
        "JOB_ID",
        "JOBID",
        "LOCALID",
        "GTIDS",
        "GRES",
        "TRES",
        "DISTRIBUTION",
        "JOB_END_TIME",
    ];
    let name = name.to_str().unwrap_or_default();
    let is_slurms = name.starts_with("SLURM") && !name.starts_with("SLURM_ARRAY_");
    NAMES.contains(&name) || (is_slurms && OF_SLURM.iter().any(|part| name.contains(part)))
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

impl Queued {
    /// The request of one attempt of one run, in the pool whose folder this is.
    pub fn request_for(&self, run: RunId, attempt: u32, pool: &Path) -> Request {
        let mut request = self.request.clone();
        let numbers = [(JOB_ID, Some(run.job.0)), (ARRAY_INDEX, run.element), (ATTEMPT, Some(attempt))];
        request
            .env
            .extend(numbers.into_iter().filter_map(|(name, number)| Some(EnvChange::set(name, number?.to_string()))));
        request.env.push(EnvChange::set(FOLDER, pool));
        if let Some((commands, element)) = self.notes.commands.as_ref().zip(run.element) {
            request.apps[0].program.argv = commands.argv(element);
        }
        request.stdio = self.streams_of(run);
        if self.is_detached {
            request.stdio.append |= attempt > 1;
            request.supervision.report = self.report_of(run);
        }
        request
    }

    /// Where the input and output of a run's first attempt go.
    pub fn streams_of(&self, run: RunId) -> Stdio {
        let mut stdio = self.request.stdio.clone();
        for (stream, output) in [(Stream::Stdout, &mut stdio.stdout), (Stream::Stderr, &mut stdio.stderr)] {
            output.file = streams::file(&self.notes, stream, run).and_then(Result::ok).or(output.file.take());
        }
        if self.is_detached {
            stdio.merge = stdio.stderr.file.is_none() && (stdio.merge || stdio.stdout.file.is_none());
            stdio.input = Input::None;
        }
        stdio
    }

    fn report_of(&self, run: RunId) -> Option<PathBuf> {
        let path = self.request.supervision.report.as_ref()?;
        let filled = streams::fill(path.as_os_str(), &self.notes, run);
        Some(filled.map_or_else(|_| path.clone(), |filled| filled.render(&Default::default()).into()))
    }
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
            Reading::Job(queued) => Ok(queued.request_for(run_id(run)?, 1, "/pool".as_ref())),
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
