//! `muster sbatch` and `muster salloc`. A script's `#SBATCH` lines come first, then the variables, then the flags, and
//! the last word on each matter counts.

mod directives;
mod options;
mod patterns;
#[cfg(test)]
mod tests;

pub use options::{SALLOC, SBATCH};

use super::{Queued, Reading, SUBMIT, queued};
use crate::flags::{Dialect, Draft, Takes};
use crate::{ProcessEnv, SyntaxError, slurm, values};
use muster_model::{Batch, FilePattern, Inherit, Labels, Script};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStringExt;
use std::path::Path;

/// What `--version` prints. Clients read the release from it.
pub const VERSION: &str =
    concat!("slurm 22.05.0 (as answered by muster ", env!("CARGO_PKG_VERSION"), ", which is not Slurm)");

/// The name under which a batch script is kept and run.
const SCRIPT_NAME: &str = "slurm_script";

/// No job can do without these, so it has them whatever `--export` says.
const ALWAYS_EXPORTED: [&str; 5] = ["HOME", "LOGNAME", "PATH", "SHELL", "USER"];

/// After `SBATCH_` or `SALLOC_`, each stands for a flag.
const VARIABLES: [(&str, &str); 47] = [
    ("ACCOUNT", "account"),
    ("ARRAY_INX", "array"),
    ("BATCH", "batch"),
    ("BURST_BUFFER", "bb"),
    ("CLUSTERS", "clusters"),
    ("CONSTRAINT", "constraint"),
    ("CONTAINER", "container"),
    ("CORE_SPEC", "core-spec"),
    ("CPUS_PER_GPU", "cpus-per-gpu"),
    ("DISTRIBUTION", "distribution"),
    ("ERROR", "error"),
    ("EXCLUSIVE", "exclusive"),
    ("EXPORT", "export"),
    ("GPU_BIND", "gpu-bind"),
    ("GPU_FREQ", "gpu-freq"),
    ("GPUS", "gpus"),
    ("GPUS_PER_NODE", "gpus-per-node"),
    ("GPUS_PER_SOCKET", "gpus-per-socket"),
    ("GPUS_PER_TASK", "gpus-per-task"),
    ("GRES", "gres"),
    ("GRES_FLAGS", "gres-flags"),
    ("HINT", "hint"),
    ("IGNORE_PBS", "ignore-pbs"),
    ("IMMEDIATE", "immediate"),
    ("INPUT", "input"),
    ("JOB_NAME", "job-name"),
    ("KILL_CMD", "kill-command"),
    ("MEM_BIND", "mem-bind"),
    ("MEM_PER_CPU", "mem-per-cpu"),
    ("MEM_PER_GPU", "mem-per-gpu"),
    ("MEM_PER_NODE", "mem"),
    ("NO_KILL", "no-kill"),
    ("NO_REQUEUE", "no-requeue"),
    ("OPEN_MODE", "open-mode"),
    ("OUTPUT", "output"),
    ("OVERCOMMIT", "overcommit"),
    ("PARTITION", "partition"),
    ("QOS", "qos"),
    ("REQUEUE", "requeue"),
    ("RESERVATION", "reservation"),
    ("SIGNAL", "signal"),
    ("SPREAD_JOB", "spread-job"),
    ("THREADS_PER_CORE", "threads-per-core"),
    ("TIMELIMIT", "time"),
    ("USE_MIN_NODES", "use-min-nodes"),
    ("WAIT", "wait"),
    ("WCKEY", "wckey"),
];

/// The flags that concern only the command that was typed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct BatchOptions {
    pub waits: bool,
    pub is_parsable: bool,
    /// The answer names the cluster.
    pub names_cluster: bool,
    /// What salloc's command gets when the job is taken away.
    pub kill_signal: Option<i32>,
}

/// What sbatch's own flags say, while the words are being read.
#[derive(Clone, Debug, Default)]
pub(super) struct BatchNotes {
    pub options: BatchOptions,
    pub batch: Batch,
    pub labels: Labels,
    wrap: Option<OsString>,
    ignores_pbs: bool,
}

/// Reads sbatch's words, with the script that they name or that is on stdin.
pub fn read_sbatch(words: &[OsString], process_env: &dyn ProcessEnv) -> Result<Reading, SyntaxError> {
    let mut first_look = SBATCH.draft(process_env)?;
    let operands = first_look.read_flags(words)?;
    if let Some(text) = first_look.answer {
        return Ok(Reading::Answer(text));
    } else if operands.first().is_some_and(|word| word == ":") {
        return Err(SyntaxError::new(directives::NO_COMPONENTS).help("submit each as a job of its own"));
    }
    let mut draft = SBATCH.draft(process_env)?;
    let mut script = None;
    let (name, argv) = match (first_look.pool.batch.wrap, operands) {
        (Some(_), [_, ..]) => return Err(SyntaxError::new("--wrap takes the place of a script").help("leave one out")),
        (Some(command), []) => ("wrap".into(), vec!["/bin/sh".into(), "-c".into(), command]),
        (None, _) => {
            let path = operands.first().map_or(OsStr::new("-"), OsString::as_os_str);
            let text = directives::read_script(path, process_env)?;
            draft.pool.batch.ignores_pbs = first_look.pool.batch.ignores_pbs;
            directives::apply(&mut draft, path, &text)?;
            script = Some(Script { path: SCRIPT_NAME.into(), text: OsString::from_vec(text) });
            let name = Path::new(path).file_name().filter(|_| path != "-").unwrap_or("sbatch".as_ref());
            let argv = if operands.is_empty() { vec!["sbatch".into()] } else { operands.into() };
            (name.to_string_lossy().into_owned(), argv)
        }
    };
    read_variables(&mut draft, "SBATCH_")?;
    draft.read_flags(words)?;
    let is_array = draft.request.resources.queueing.array.is_some();
    let usual_file = if is_array { "slurm-%A_%a.out" } else { "slurm-%j.out" };
    draft.pool.output.get_or_insert(FilePattern(usual_file.into()));
    let mut job = finish(draft, name, argv)?;
    job.spec.script = script;
    Ok(Reading::Job(Box::new(job)))
}

/// Reads salloc's words. The job's program is the command, or else the user's shell.
pub fn read_salloc(words: &[OsString], process_env: &dyn ProcessEnv) -> Result<Reading, SyntaxError> {
    let mut draft = SALLOC.draft(process_env)?;
    read_variables(&mut draft, "SALLOC_")?;
    let command = draft.read_flags(words)?;
    if let Some(text) = draft.answer {
        return Ok(Reading::Answer(text));
    }
    let (name, argv) = match command.first() {
        Some(word) if word == ":" => return Err(directives::NO_COMPONENTS.into()),
        Some(program) => (Path::new(program).file_name().unwrap_or(program).to_string_lossy().into(), command.into()),
        None => ("interactive".into(), vec![process_env.var("SHELL").unwrap_or("/bin/sh".into())]),
    };
    let mut job = finish(draft, name, argv)?;
    job.spec.is_attached = true;
    Ok(Reading::Job(Box::new(job)))
}

/// Reads the words of `muster submit` anew, after the `#SBATCH` lines of the script that they name.
pub fn read_submit_with_directives(
    words: &[OsString],
    path: &OsStr,
    text: &[u8],
    process_env: &dyn ProcessEnv,
) -> Result<Reading, SyntaxError> {
    let mut draft = SUBMIT.draft(process_env)?;
    draft.dialect = &SBATCH;
    directives::apply(&mut draft, path, text)?;
    draft.dialect = &SUBMIT;
    draft.pool.is_script = true;
    draft.read_segments(words)?;
    slurm::count_gpus_by_socket(&mut draft, 0)?;
    (SUBMIT.finish)(&mut draft)?;
    draft.pool.name.get_or_insert_with(|| Path::new(path).file_name().unwrap_or(path).to_string_lossy().into());
    as_batch_job(draft, &SUBMIT, words).map(|job| Reading::Job(Box::new(job)))
}

fn read_variables(draft: &mut Draft, prefix: &str) -> Result<(), SyntaxError> {
    for (name, flag) in VARIABLES {
        let name = [prefix, name].concat();
        let value = draft.process_env.var(&name).filter(|value| !value.is_empty());
        let (Some(value), Some(flag)) = (value, draft.dialect.find(flag.as_bytes())) else { continue };
        let takes_value = !matches!(flag.takes, Takes::Nothing | Takes::Optional(""));
        if takes_value || values::switch(&value.to_string_lossy()) != Ok(false) {
            draft.apply(flag, &name, takes_value.then_some(&value), &mut &[][..])?;
        }
    }
    slurm::let_later_flags_replace(draft);
    Ok(())
}

fn finish(mut draft: Draft, name: String, argv: Vec<OsString>) -> Result<Queued, SyntaxError> {
    draft.app.program.argv = argv.iter().map(Into::into).collect();
    draft.request.apps.push(std::mem::take(&mut draft.app));
    draft.pool.name.get_or_insert(name);
    draft.pool.is_script = true;
    slurm::count_gpus_by_socket(&mut draft, 0)?;
    slurm::finish_run(&mut draft)?;
    let dialect = draft.dialect;
    let mut job = as_batch_job(draft, dialect, &[])?;
    job.spec.is_attached = false;
    Ok(job)
}

fn as_batch_job(mut draft: Draft, dialect: &Dialect, words: &[OsString]) -> Result<Queued, SyntaxError> {
    if let Some(Inherit::Only(names)) = draft.request.apps.first_mut().map(|app| &mut app.program.inherit) {
        names.extend(ALWAYS_EXPORTED.map(Into::into));
    }
    let notes = &mut draft.pool;
    draft.request.stdio.merge = notes.output.is_some() && (!notes.parts_streams || notes.error == notes.output);
    notes.error.take_if(|_| draft.request.stdio.merge);
    let BatchNotes { batch, labels, .. } = draft.pool.batch.clone();
    let mut job = queued(draft.request, draft.pool, dialect, words, draft.process_env)?;
    job.spec.batch = Some(batch);
    job.spec.labels = labels;
    Ok(job)
}
