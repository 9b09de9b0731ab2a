//! `muster scontrol`.

mod show;
mod update;

use super::selection::{Filter, Target};
use super::{Common, access, print_version};
use crate::commands::pool::change_jobs;
use crate::error::{Error, answer, say};
use crate::pool::client::Pool;
use crate::render::slurm::Site;
use muster_api::{Described, Verb};
use muster_model::resources::RunId;
use muster_model::{printable, signal, status};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;

const COMMANDS: [&str; 12] = [
    "show",
    "update",
    "hold",
    "uhold",
    "release",
    "requeue",
    "requeuehold",
    "suspend",
    "resume",
    "write",
    "ping",
    "version",
];

/// The flags of `muster scontrol`.
#[derive(clap::Args)]
pub struct Options {
    /// show job|nodes|partitions|reservations|config|hostnames|hostlist, update KEY=VALUE..., hold, release, requeue,
    /// requeuehold, suspend or resume with ids, write batch_script ID, or ping
    #[arg(value_name = "COMMAND")]
    words: Vec<String>,
    /// One line for each record
    #[arg(short, long)]
    oneliner: bool,
    /// No effect: no partition is hidden
    #[arg(short, long, visible_alias = "hide")]
    all: bool,
    /// No effect: there is no more to say
    #[arg(short, long, action = clap::ArgAction::Count)]
    details: u8,
    /// Say nothing of jobs that are refused
    #[arg(short = 'Q', long)]
    quiet: bool,
    #[command(flatten)]
    pub(super) common: Common,
}

/// The name that the word is, or alone begins, in any letter case.
fn keyword(word: &str, known: &[&'static str], what: &str) -> Result<&'static str, Error> {
    let word = word.to_ascii_lowercase();
    let begun: Vec<_> = known.iter().copied().filter(|name| name.starts_with(&word)).collect();
    match (begun.iter().find(|name| **name == word), &begun[..]) {
        (Some(name), _) | (None, [name]) => Ok(name),
        _ => Err(Error::refused(format!("'{word}' is no {what} that muster has; name one of {}", known.join(", ")))),
    }
}

/// The jobs and elements that the words name, by their ids or as `Name=NAME`. An array's id stays whole.
fn named_jobs(pool: &mut Pool, words: &[String]) -> Result<Vec<RunId>, Error> {
    let mut filter = Filter::default();
    for word in words {
        match word.split_once('=').map(|(key, value)| (key.to_ascii_lowercase(), value)) {
            Some((key, name)) if key == "name" || key == "jobname" => filter.names.push(name.into()),
            Some((key, ids)) if key == "job" || key == "jobid" => filter.targets.extend(Target::list(&[ids])?),
            _ => filter.targets.extend(Target::list(&[word])?),
        }
    }
    if filter.targets.is_empty() && filter.names.is_empty() {
        return Err(Error::refused("name the jobs by their ids"));
    }
    filter.since = filter.targets.is_empty().then_some(u64::MAX);
    let mut selection = filter.select(pool, Site::here())?;
    if let Some(unknown) = selection.unknown.first() {
        return Err(Error::refused(format!("Invalid job id specified: there is no job {}", unknown.number)));
    }
    let is_whole = |id: RunId| {
        filter.targets.is_empty()
            || filter.targets.iter().any(|it| it.number == u64::from(id.job.0) && it.elements.is_empty())
    };
    let mut ids: Vec<RunId> =
        selection.jobs.extract_if(.., |job| is_whole(job.run_id())).map(|job| job.id.into()).collect();
    selection.unfold()?;
    ids.extend(selection.jobs.iter().map(|job| job.run_id()));
    ids.dedup();
    Ok(ids)
}

impl Options {
    pub fn run(self) -> Result<u8, Error> {
        let Some((command, words)) = self.words.split_first() else {
            return Err(Error::refused(format!(
                "scontrol reads no commands from stdin; name one of {}",
                COMMANDS.join(", ")
            )));
        };
        match keyword(command, &COMMANDS, "command of scontrol")? {
            "show" => show::run(words, self.oneliner),
            "update" => update::run(words),
            "hold" | "uhold" => self.act(Verb::Hold, words),
            "release" => self.act(Verb::Release, words),
            "requeue" => self.act(Verb::Requeue, words),
            "requeuehold" => self.act(Verb::RequeueHeld, words),
            "suspend" => self.act(Verb::Suspend, words),
            "resume" => self.act(Verb::Resume, words),
            "write" => write_script(words),
            "ping" => {
                let host = printable(access::running_pool()?.status()?.host);
                answer(|out| writeln!(out, "Slurmctld(primary) at {host} is UP"))
            }
            _ => print_version(),
        }
    }

    fn act(&self, verb: Verb, words: &[String]) -> Result<u8, Error> {
        let mut pool = access::pool()?;
        let ids = named_jobs(&mut pool, words)?;
        if ids.is_empty() {
            return Ok(status::SUCCESS);
        } else if matches!(verb, Verb::Release | Verb::Requeue) {
            pool = access::running_pool()?;
        }
        // A job may requeue itself, and must hear the answer before its end.
        muster_node::sys::signals::ignore(signal::TERM);
        let refused = change_jobs(&mut pool, verb, ids)?.refused;
        refused.iter().filter(|_| !self.quiet).for_each(|refusal| say(&refusal.error));
        Ok(if refused.is_empty() { status::SUCCESS } else { status::FAILURE })
    }
}

fn write_script(words: &[String]) -> Result<u8, Error> {
    let ([what, id] | [what, id, _]) = words else {
        return Err(Error::refused("write: scontrol write batch_script ID [FILE]"));
    };
    keyword(what, &["batch_script"], "thing to write")?;
    let mut pool = access::pool()?;
    let job = named_jobs(&mut pool, std::slice::from_ref(id))?.first().map(|id| id.job);
    let script = match job.map(|job| pool.describe(job)).transpose()? {
        Some(Described::Spec(spec)) => spec.script,
        _ => None,
    };
    let text = script.ok_or_else(|| Error::refused(format!("job {id} has no script")))?.text;
    match words.get(2).cloned().unwrap_or(format!("slurm-{id}.sh")) {
        path if path == "-" => answer(|out| out.write_all(text.as_bytes())),
        path => {
            let written = std::fs::File::create(&path).and_then(|mut file| file.write_all(text.as_bytes()));
            written.map_err(|error| Error::refused(format!("cannot write '{path}': {error}")))?;
            answer(|out| writeln!(out, "batch script for job {id} written to {}", printable(&path)))
        }
    }
}
