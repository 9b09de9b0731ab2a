//! The commands that change jobs.

use super::flags::PoolFlags;
use super::job_names::{JOB_HELP, JOBS_HELP, JobWord, find_all, named_singly};
use super::stop::{change_stopped, is_stopped};
use crate::error::{Error, say};
use crate::pool::client::{self, Pool};
use crate::render::pool as show;
use muster_api::{Act, Acted, ErrorKind, JobRef, Resize, SizeChange, Verb};
use muster_io::Connection;
use muster_model::resources::{Megabytes, RunId};
use muster_model::{hostlist, printable, status};
use muster_pool::protocol::{FromFront, ToFront, ToKeeper};
use serde_json::json;
use std::collections::HashSet;

/// The jobs that a command acts on.
#[derive(clap::Args)]
pub struct Targets {
    #[arg(value_name = "ID", help = JOBS_HELP, value_parser = JobWord::parse, required_unless_present = "all")]
    ids: Vec<JobWord>,
    /// Every job to which it applies
    #[arg(long, conflicts_with = "ids")]
    all: bool,
    #[command(flatten)]
    flags: PoolFlags,
}

impl Targets {
    pub fn act(self, verb: Verb) -> Result<u8, Error> {
        act(verb, &self.ids, &self.flags)
    }
}

/// The flags of `muster retry`.
#[derive(clap::Args)]
pub struct RetryOptions {
    #[arg(value_name = "ID", help = JOBS_HELP, value_parser = JobWord::parse, required_unless_present_any = ["all", "failed"])]
    ids: Vec<JobWord>,
    /// Every job that has failed or was cancelled
    #[arg(long, conflicts_with = "ids")]
    all: bool,
    /// Only what has failed, and what depended on that; without ids, all such jobs
    #[arg(long)]
    failed: bool,
    #[command(flatten)]
    flags: PoolFlags,
}

impl RetryOptions {
    pub fn run(self) -> Result<u8, Error> {
        act(if self.failed { Verb::RetryFailed } else { Verb::Retry }, &self.ids, &self.flags)
    }
}

fn act(verb: Verb, words: &[JobWord], flags: &PoolFlags) -> Result<u8, Error> {
    let mut pool = flags.open()?;
    let ids = find_all(&mut pool, words)?;
    tell_of(change_jobs(&mut pool, verb, ids)?, words, flags)
}

/// A range or a name may stand for some jobs that the verb does not suit, as long as it suits any.
pub(super) fn tell_of(Acted { done, mut refused }: Acted, words: &[JobWord], flags: &PoolFlags) -> Result<u8, Error> {
    if !done.is_empty() {
        let named: HashSet<_> = named_singly(words).into_iter().collect();
        refused.retain(|it| it.error.kind != ErrorKind::WrongState || named.contains(&it.job.0));
    }
    let refused: Vec<_> = refused.into_iter().map(|it| it.error.message).collect();
    refused.iter().for_each(say);
    flags.print(&json!({"done": done, "refused": refused}), "")?;
    Ok(if refused.is_empty() { status::SUCCESS } else { status::REFUSED })
}

/// No ids mean all jobs. The pool need not run.
pub fn change_jobs(pool: &mut Pool, verb: Verb, ids: Vec<RunId>) -> Result<Acted, Error> {
    if verb == Verb::Cancel
        && !pool.is_running()
        && !is_stopped(pool)
        && let Some(mut keeper) = client::keeper(&pool.folder)?
    {
        keeper.send(&ToKeeper::Cancel(ids));
        let _ = keeper.receive::<ToFront>();
        return Err(Error::internal(format!(
            "what runs of these jobs is being ended, but the pool has no controller to record that; cancel them again after '{}'",
            pool.folder.command("pool start")
        )));
    }
    let request = Act { verb, all: ids.is_empty(), jobs: ids.into_iter().map(JobRef).collect() };
    let suits_stopped_pool = !matches!(verb, Verb::Suspend | Verb::Resume);
    if suits_stopped_pool && is_stopped(pool) {
        change_stopped(&pool.folder, |pool| pool.call(&request))
    } else {
        pool.call(&request)
    }
}

/// The flags of `muster resize`.
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("change").required(true))]
pub struct ResizeOptions {
    #[arg(help = JOB_HELP, value_parser = JobWord::parse_single)]
    id: JobWord,
    /// Grow by this many CPUs that are free now
    #[arg(long, value_name = "N", group = "change", value_parser = count)]
    add_cpus: Option<u32>,
    /// Grow by this many whole nodes that are free now
    #[arg(long, value_name = "N", group = "change", value_parser = count)]
    add_nodes: Option<u32>,
    /// End this running job, and grow by what it holds
    #[arg(long, value_name = "ID", group = "change", value_parser = JobWord::parse_single)]
    take_over: Option<JobWord>,
    /// Give up these nodes, on which the job must have no rank
    #[arg(long, value_name = "NODES", group = "change")]
    drop_nodes: Option<String>,
    /// Hold at most this much memory on each node
    #[arg(long, value_name = "SIZE", group = "change", value_parser = size)]
    mem: Option<Megabytes>,
    #[command(flatten)]
    flags: PoolFlags,
}

fn count(text: &str) -> Result<u32, String> {
    muster_syntax::values::count(text).map_err(|error| error.to_string())
}

fn size(text: &str) -> Result<Megabytes, String> {
    let size = muster_syntax::slurm::values::memory(text).map_err(|error| error.to_string())?;
    if size > 0 { Ok(size) } else { Err("expected a size above zero".into()) }
}

impl ResizeOptions {
    pub fn run(self) -> Result<u8, Error> {
        let mut pool = self.flags.open()?;
        let grows = self.add_cpus.map(SizeChange::AddCpus).or(self.add_nodes.map(SizeChange::AddNodes));
        let id = self.id.find_one(&mut pool)?;
        let other = self.take_over.as_ref().map(|word| word.find_one(&mut pool)).transpose()?;
        let takes_over = other.map(JobRef).map(SizeChange::TakeOver);
        let change = match grows.or(takes_over).or(self.mem.map(SizeChange::Mem)) {
            Some(change) => change,
            None => SizeChange::DropNodes(self.idle_nodes(&pool, id)?),
        };
        let nodes = pool.call(&Resize { job: JobRef(id), change })?.nodes;
        let memory = self.mem.map(|most| format!(", and at most {most} MB on each")).unwrap_or_default();
        let value = json!({"id": id.job, "element": id.element, "nodes": nodes});
        self.flags.print(&value, &format!("job {id} has {}{memory}", show::share(&nodes)))
    }

    fn idle_nodes(&self, pool: &Pool, id: RunId) -> Result<Vec<String>, Error> {
        let names = hostlist::expand(self.drop_nodes.as_deref().unwrap_or_default()).map_err(Error::refused)?;
        let busy = |mut keeper: Connection| {
            keeper.send(&ToKeeper::Front(FromFront::Enter(id)));
            if let Ok(ToFront::Granted { busy, .. }) = keeper.receive() { busy } else { Vec::new() }
        };
        let busy = client::keeper(&pool.folder)?.map(busy).unwrap_or_default();
        match names.iter().find(|name| busy.contains(name)) {
            Some(name) => Err(Error::refused(format!("job {id} still has ranks on {}", printable(name)))),
            None => Ok(names),
        }
    }
}
