//! `muster scancel`.

use super::listing::{list_or, variable};
use super::selection::{Filter, Target, node_names};
use super::{Common, access};
use crate::commands::pool::change_jobs;
use crate::error::{Error, say};
use crate::pool::client::Pool;
use crate::render::slurm::Site;
use crate::render::slurm::job::{self, State};
use muster_api::{JobRef, Signal, Verb};
use muster_model::resources::RunId;
use muster_model::{SignalTarget, signal, status};

/// The flags of `muster scancel`.
#[derive(clap::Args)]
pub struct Options {
    /// The jobs; 7_3 and 7_[1-5] are elements of an array, and 7.0 is a step
    #[arg(value_name = "ID")]
    ids: Vec<String>,
    /// Send this to the jobs' steps, and do not cancel them
    #[arg(short, long, value_parser = read_signal)]
    signal: Option<i32>,
    /// Signal only the script's shell
    #[arg(short, long)]
    batch: bool,
    /// Signal the script's shell and its children
    #[arg(short, long)]
    full: bool,
    /// Only jobs with this name
    #[arg(short, long, visible_alias = "jobname")]
    name: Vec<String>,
    /// Only jobs in this state: PENDING, RUNNING or SUSPENDED
    #[arg(short = 't', long, value_delimiter = ',')]
    state: Vec<String>,
    /// Only this user's jobs. All of a pool's are its owner's
    #[arg(short, long)]
    user: Vec<String>,
    /// All your jobs
    #[arg(long)]
    me: bool,
    /// Only jobs in this partition
    #[arg(short, long)]
    partition: Vec<String>,
    /// Only jobs with this account
    #[arg(short = 'A', long)]
    account: Vec<String>,
    /// Only jobs with this quality of service
    #[arg(short, long)]
    qos: Vec<String>,
    /// Only jobs with this key
    #[arg(long)]
    wckey: Vec<String>,
    /// Only jobs in this reservation
    #[arg(short = 'R', long)]
    reservation: Vec<String>,
    /// Only jobs on these nodes
    #[arg(short = 'w', long, value_name = "NODES")]
    nodelist: Option<String>,
    /// Say nothing of jobs that have ended
    #[arg(short = 'Q', long)]
    quiet: bool,
    /// No effect: the pool takes every request
    #[arg(long, visible_alias = "hurry", short = 'H')]
    ctld: bool,
    #[command(flatten)]
    pub(super) common: Common,
}

fn read_signal(text: &str) -> Result<i32, String> {
    signal::parse(text).ok_or_else(|| "write a name such as USR1, or its number".into())
}

/// The unfinished jobs and elements that pass. A whole array that is not filtered stands for its elements.
pub fn unfinished(pool: &mut Pool, filter: &Filter, splits_arrays: bool) -> Result<Vec<RunId>, Error> {
    let mut selection = filter.select(pool, Site::here())?;
    if splits_arrays {
        selection.unfold()?;
    }
    let is_whole = |id: &RunId| {
        filter.targets.iter().all(|target| target.number != u64::from(id.job.0) || target.elements.is_empty())
    };
    let is_named_alone =
        |number: u64, id: &RunId| number != u64::from(id.job.0) && filter.targets.iter().any(|it| it.number == number);
    let mut ids = Vec::new();
    for view in selection.views().filter(|view| view.job.end.is_none()) {
        let id = view.job.run_id();
        if !splits_arrays && is_whole(&id) && !is_named_alone(view.number(), &id) {
            ids.push(id.job.into());
        } else {
            let folded = view.job.folded.iter().flat_map(|span| (span.first..=span.last).step_by(span.step as usize));
            ids.extend(folded.map(|element| RunId { element: Some(element), ..id }));
            ids.extend(view.job.folded.is_empty().then_some(id));
        }
    }
    ids.dedup();
    Ok(ids)
}

impl Options {
    pub fn run(self) -> Result<u8, Error> {
        let (steps, jobs): (Vec<_>, Vec<_>) =
            Target::list(&self.ids)?.into_iter().partition(|target| target.step.is_some());
        let filter = self.filter(jobs)?;
        let lists = [&filter.names, &filter.users, &filter.partitions, &filter.accounts, &filter.qos, &filter.wckeys];
        let splits_arrays = !filter.states.is_empty() || !filter.nodes.is_empty();
        let is_filtered =
            self.me || splits_arrays || !filter.reservations.is_empty() || lists.iter().any(|it| !it.is_empty());
        if self.ids.is_empty() && !is_filtered {
            return Err(Error::refused(
                "No job identification provided; name jobs by their ids, or with --name or --me",
            ));
        }
        let mut pool = access::pool()?;
        let mut is_sent = true;
        for target in &steps {
            let whom = match target.step.as_deref().unwrap_or_default() {
                "batch" => SignalTarget::Shell,
                step => SignalTarget::Step(step.parse().map_err(|_| Error::refused(format!("'{step}' is no step")))?),
            };
            let ids = unfinished(&mut pool, &self.filter(vec![target.clone()])?, false)?;
            is_sent &= self.send(&mut pool, ids, self.signal.unwrap_or(signal::KILL), whom)?;
        }
        if steps.is_empty() || !filter.targets.is_empty() {
            let ids = unfinished(&mut pool, &filter, splits_arrays)?;
            is_sent &= self.cancel_or_signal(&mut pool, ids)?;
        }
        Ok(if is_sent { status::SUCCESS } else { status::FAILURE })
    }

    fn filter(&self, targets: Vec<Target>) -> Result<Filter, Error> {
        let mut states = State::list(&list_or(&self.state, "SCANCEL_STATE")).map_err(Error::refused)?;
        states.extend(states.contains(&job::RUNNING).then_some(job::COMPLETING));
        Ok(Filter {
            // Nothing that has ended is wanted.
            since: Some(u64::MAX),
            targets,
            states,
            names: if self.name.is_empty() { Vec::from_iter(variable("SCANCEL_NAME")) } else { self.name.clone() },
            users: list_or(&self.user, "SCANCEL_USER"),
            partitions: list_or(&self.partition, "SCANCEL_PARTITION"),
            accounts: list_or(&self.account, "SCANCEL_ACCOUNT"),
            qos: list_or(&self.qos, "SCANCEL_QOS"),
            wckeys: list_or(&self.wckey, "SCANCEL_WCKEY"),
            reservations: self.reservation.clone(),
            nodes: node_names(self.nodelist.as_deref())?,
            ..Filter::default()
        })
    }

    /// As under Slurm, SIGKILL cancels a job unless it is for the shell alone.
    fn cancel_or_signal(&self, pool: &mut Pool, ids: Vec<RunId>) -> Result<bool, Error> {
        let is_batch = self.batch || variable("SCANCEL_BATCH").is_some();
        let is_full = self.full || variable("SCANCEL_FULL").is_some();
        match self.signal.filter(|&signal| signal != signal::KILL || is_batch) {
            Some(signal) if is_full => self.send(pool, ids, signal, SignalTarget::All),
            Some(signal) if is_batch => self.send(pool, ids, signal, SignalTarget::Shell),
            Some(signal) => self.send(pool, ids, signal, SignalTarget::Steps),
            None if ids.is_empty() => Ok(true),
            None => {
                // A job may cancel itself, and must not take this command's end for a failure.
                muster_node::sys::signals::ignore(signal::TERM);
                let refused = change_jobs(pool, Verb::Cancel, ids)?.refused;
                refused.iter().for_each(|refusal| say(&refusal.error));
                Ok(refused.is_empty())
            }
        }
    }

    /// A job that is named and does not run is a failure.
    fn send(&self, pool: &mut Pool, ids: Vec<RunId>, signal: i32, target: SignalTarget) -> Result<bool, Error> {
        let is_named = !self.ids.is_empty();
        if ids.is_empty() {
            (is_named && !self.quiet).then(|| say("Invalid job id specified: no such job is running"));
            return Ok(!is_named || self.quiet);
        }
        let refused = pool.call(&Signal { jobs: ids.into_iter().map(JobRef).collect(), signal, target })?.refused;
        refused.iter().filter(|_| is_named && !self.quiet).for_each(|refusal| say(&refusal.error));
        Ok(refused.is_empty() || !is_named)
    }
}
