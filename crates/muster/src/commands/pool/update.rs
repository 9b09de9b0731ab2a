//! `muster update`.

use super::control::tell_of;
use super::flags::PoolFlags;
use super::job_names::{JOBS_HELP, JobWord, find_all};
use super::stop::{change_stopped, is_stopped};
use crate::error::Error;
use crate::pool::client::Pool;
use muster_api::{Acted, ApiError, Described, JobRef, NotActed, Update};
use muster_model::JobSpec;
use muster_model::resources::RunId;
use muster_syntax::pool::MOST_RETRIES;
use muster_syntax::slurm::{UpdateContext, update_job_by_flag};
use muster_syntax::values;

/// The flags of `muster update`.
#[derive(clap::Args)]
pub struct UpdateOptions {
    #[arg(value_name = "ID", help = JOBS_HELP, value_parser = JobWord::parse, required = true)]
    ids: Vec<JobWord>,
    #[command(flatten)]
    changes: Changes,
    #[command(flatten)]
    flags: PoolFlags,
}

/// Each is named as for `muster submit`.
#[derive(clap::Args, Default, PartialEq)]
struct Changes {
    /// The time limit; +30 adds half an hour, and 0 removes the limit
    #[arg(short, long, value_name = "LIMIT", allow_hyphen_values = true)]
    time: Option<String>,
    /// Higher goes first
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    priority: Option<i32>,
    /// The name for listings
    #[arg(short = 'J', long, value_name = "NAME")]
    job_name: Option<String>,
    /// The number of ranks
    #[arg(short, long, value_name = "N")]
    ntasks: Option<String>,
    /// The cores for each rank
    #[arg(short, long, value_name = "N")]
    cpus_per_task: Option<String>,
    /// The number of nodes
    #[arg(short = 'N', long, value_name = "MIN[-MAX]")]
    nodes: Option<String>,
    /// The memory on each node
    #[arg(long, value_name = "SIZE")]
    mem: Option<String>,
    /// The memory for each CPU
    #[arg(long, value_name = "SIZE", conflicts_with = "mem")]
    mem_per_cpu: Option<String>,
    /// The devices on each node, as in gpu:2; an empty value asks for none
    #[arg(long, value_name = "LIST")]
    gres: Option<String>,
    /// The nodes that must be used; an empty value names none
    #[arg(short = 'w', long, value_name = "NODES")]
    nodelist: Option<String>,
    /// The nodes that must not be used; an empty value names none
    #[arg(short = 'x', long, value_name = "NODES")]
    exclude: Option<String>,
    /// The earlier jobs to wait for; an empty value removes all dependencies
    #[arg(short, long, value_name = "LIST")]
    dependency: Option<String>,
    /// Start no sooner than this; 'now' ends the wait
    #[arg(short, long, value_name = "TIME")]
    begin: Option<String>,
    /// The most elements of the array that run at a time; 0 removes the limit
    #[arg(long, value_name = "N")]
    throttle: Option<String>,
    /// How often it runs again if it fails
    #[arg(long, value_name = "N", value_parser = retries)]
    retries: Option<u32>,
    /// Cancel the array's waiting elements when N have failed; 0 removes the limit
    #[arg(long, value_name = "N")]
    max_fails: Option<u32>,
}

fn retries(text: &str) -> Result<u32, String> {
    values::number(text, 0, MOST_RETRIES).map_err(|error| error.to_string())
}

impl Changes {
    /// Each with its flag, and the key under which `scontrol update` makes the same change.
    fn as_text(&self) -> impl Iterator<Item = (&str, &str, &String)> {
        let all = [
            ("--time", "timelimit", &self.time),
            ("--job-name", "jobname", &self.job_name),
            ("--ntasks", "numtasks", &self.ntasks),
            ("--cpus-per-task", "cpuspertask", &self.cpus_per_task),
            ("--nodes", "numnodes", &self.nodes),
            ("--mem", "minmemorynode", &self.mem),
            ("--mem-per-cpu", "minmemorycpu", &self.mem_per_cpu),
            ("--gres", "gres", &self.gres),
            ("--nodelist", "reqnodelist", &self.nodelist),
            ("--exclude", "excnodelist", &self.exclude),
            ("--dependency", "dependency", &self.dependency),
            ("--begin", "starttime", &self.begin),
            ("--throttle", "arraytaskthrottle", &self.throttle),
        ];
        all.into_iter().filter_map(|(flag, key, value)| Some((flag, key, value.as_ref()?)))
    }

    fn concern_one_program(&self) -> bool {
        let Self { ntasks, cpus_per_task, nodes, mem, mem_per_cpu, gres, nodelist, exclude, .. } = self;
        [ntasks, cpus_per_task, nodes, mem, mem_per_cpu, gres, nodelist, exclude].iter().any(|value| value.is_some())
    }

    fn apply(&self, spec: &mut JobSpec, context: &UpdateContext) -> Result<(), String> {
        if spec.request.apps.len() > 1 && self.concern_one_program() {
            return Err("it has several programs, each with resources of its own; submit it anew".into());
        }
        for (flag, key, value) in self.as_text() {
            update_job_by_flag(spec, flag, key, value, context).map_err(|error| error.to_string())?;
        }
        let queueing = &mut spec.request.resources.queueing;
        queueing.priority = self.priority.unwrap_or(queueing.priority);
        spec.retries = self.retries.unwrap_or(spec.retries);
        spec.max_fails = self.max_fails.or(spec.max_fails).filter(|&most| most > 0);
        Ok(())
    }
}

impl UpdateOptions {
    pub fn run(self) -> Result<u8, Error> {
        if self.changes == Changes::default() {
            return Err(Error::refused(
                "say what is to change, as in --time 2h; 'muster update --help' lists the flags",
            ));
        }
        let mut pool = self.flags.open()?;
        let mut ids = find_all(&mut pool, &self.ids)?;
        ids.sort_unstable();
        ids.dedup();
        let updates = ids.into_iter().map(|id| self.prepare(&mut pool, id)).collect::<Result<Vec<_>, _>>()?;
        let send = |pool: &mut Pool| {
            let mut acted = Acted::default();
            for update in &updates {
                let job = JobRef(update.id.into());
                match pool.try_call(update)? {
                    Ok(_) => acted.done.push(job),
                    Err(error) => acted.refused.push(NotActed { job, error }),
                }
            }
            Ok(acted)
        };
        let acted = if is_stopped(&pool) { change_stopped(&pool.folder, send) } else { send(&mut pool) }?;
        tell_of(acted, &self.ids, &self.flags)
    }

    /// A value that does not suit one of the jobs changes none.
    fn prepare(&self, pool: &mut Pool, id: RunId) -> Result<Update, Error> {
        let submitted = pool.row(id)?.submitted / 1_000_000;
        if id.element.is_some() {
            return Err(Error::refused(format!("an array is updated as a whole; name job {}", id.job)));
        }
        let cannot = |problem| ApiError::refused(format!("cannot update job {id}: {problem}"));
        let mut spec = match pool.describe(id.job)? {
            Described::Spec(spec) => spec,
            Described::Unreadable { reason, .. } => return Err(cannot(reason).into()),
        };
        let context = UpdateContext { now: jiff::ZonedDateTime::now(), submitted };
        self.changes.apply(&mut spec, &context).map_err(cannot)?;
        Ok(Update { id: id.job, spec, for_retry: true })
    }
}
