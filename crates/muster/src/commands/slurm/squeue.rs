//! `muster squeue`.

use super::listing::{ListingOptions, list_or, variable};
use super::selection::{Filter, MIN_JOB_AGE, Selection, Target, node_names};
use super::{Common, access};
use crate::error::Error;
use crate::render::slurm::Site;
use crate::render::slurm::fields::{Listing, Row};
use crate::render::slurm::job::{self, JobView, State};
use crate::render::slurm::layout::SortOrder;
use crate::render::slurm::step::{StepView, steps_of};
use muster_model::resources::WaitReason;
use std::cmp::Reverse;

const USUAL: &str = "%.18i %.9P %.8j %.8u %.2t %.10M %.6D %R";
const LONG: &str = "%.18i %.9P %.8j %.8u %.8T %.10M %.9l %.6D %R";
const STARTS: &str = "%.18i %.9P %.8j %.8u %.2t %.19S %.6D %20Y %R";
const STEPS: &str = "%.15i %.8j %.9P %.8u %.9M %N";

/// The flags of `muster squeue`.
#[derive(clap::Args)]
pub struct Options {
    /// Only these jobs
    #[arg(short, long, value_name = "IDS", num_args = 0..=1)]
    jobs: Vec<String>,
    /// Only jobs in these states, or all (default: those that wait or run)
    #[arg(short = 't', long, value_name = "STATES", value_delimiter = ',')]
    states: Vec<String>,
    /// Only jobs with these names
    #[arg(short, long, value_name = "NAMES", value_delimiter = ',')]
    name: Vec<String>,
    /// Only these users' jobs. All of a pool's are its owner's
    #[arg(short, long, visible_alias = "users", value_name = "USERS", value_delimiter = ',')]
    user: Vec<String>,
    /// No effect: all jobs are yours
    #[arg(long)]
    me: bool,
    /// Only jobs with these accounts
    #[arg(short = 'A', long, visible_alias = "accounts", value_name = "NAMES", value_delimiter = ',')]
    account: Vec<String>,
    /// Only jobs with these qualities of service
    #[arg(short, long, value_name = "NAMES", value_delimiter = ',')]
    qos: Vec<String>,
    /// Only jobs in this reservation
    #[arg(short = 'R', long, value_name = "NAME")]
    reservation: Vec<String>,
    /// Only jobs on these nodes
    #[arg(short = 'w', long, visible_alias = "nodes", value_name = "NODES")]
    nodelist: Option<String>,
    /// A row for each element of an array
    #[arg(short = 'r', long)]
    array: bool,
    /// List the running steps, or only these
    #[arg(short, long, value_name = "IDS", num_args = 0..=1)]
    steps: Option<Vec<String>>,
    /// Only waiting jobs, with the time to begin where one is set
    #[arg(long)]
    start: bool,
    /// No effect: every listing is quick
    #[arg(long, visible_aliases = ["array-unique", "priority"], short = 'P')]
    only_job_state: bool,
    #[command(flatten)]
    listing: ListingOptions,
    #[command(flatten)]
    pub(super) common: Common,
}

impl Options {
    pub fn run(self) -> Result<u8, Error> {
        let (listing, usual) = match self {
            Self { steps: Some(_), .. } => (Listing::Steps, STEPS),
            Self { start: true, .. } => (Listing::Queue, STARTS),
            _ => (Listing::Queue, if self.listing.long { LONG } else { USUAL }),
        };
        let layout = self.listing.layout(listing, "SQUEUE", usual)?;
        let order = self.listing.sort_order(listing, "SQUEUE")?;
        self.listing.repeat(listing, || {
            let site = Site::here();
            let with_details = layout.needs_details() || order.as_ref().is_some_and(SortOrder::needs_details);
            let filter = self.filter(&site, with_details || self.steps.is_some())?;
            let mut selection = filter.select(&mut access::pool()?, site)?;
            if filter.targets.len() == 1 && !selection.unknown.is_empty() {
                return Err(Error::refused("Invalid job id specified: the pool has no such job"));
            } else if self.array || variable("SQUEUE_ARRAY").is_some() {
                selection.unfold()?;
            }
            let steps = if self.steps.is_some() { running_steps(&selection, &filter.targets) } else { Vec::new() };
            let mut views: Vec<_> = match self.steps {
                Some(_) => steps.iter().map(|(view, step)| JobView { step: Some(step), ..*view }).collect(),
                None => selection.views().collect(),
            };
            views.sort_by_key(|view| {
                let is_held = view.job.waits_for == Some(WaitReason::Held);
                (view.partition(), view.state().name, is_held, Reverse(view.job.priority))
            });
            let mut rows: Vec<_> = views.into_iter().map(Row::Job).collect();
            order.iter().for_each(|order| order.sort(&mut rows));
            self.listing.print(&layout, &rows, &selection.site)
        })
    }

    fn filter(&self, site: &Site, with_details: bool) -> Result<Filter, Error> {
        let targets = Target::list(&[&self.jobs[..], self.steps.as_deref().unwrap_or_default()].concat())?;
        let mut states = State::list(&list_or(&self.states, "SQUEUE_STATES")).map_err(Error::refused)?;
        if states.is_empty() {
            let going = [job::RUNNING, job::COMPLETING, job::SUSPENDED].into_iter().filter(|_| !self.start);
            states = going.chain([job::PENDING]).collect();
        }
        Ok(Filter {
            since: targets.is_empty().then(|| site.seconds_now().saturating_sub(MIN_JOB_AGE)),
            targets,
            states,
            names: list_or(&self.name, "SQUEUE_NAMES"),
            users: list_or(&self.user, "SQUEUE_USERS"),
            partitions: list_or(&self.listing.partition, "SQUEUE_PARTITION"),
            accounts: list_or(&self.account, "SQUEUE_ACCOUNT"),
            qos: list_or(&self.qos, "SQUEUE_QOS"),
            reservations: self.reservation.clone(),
            nodes: node_names(self.nodelist.as_deref())?,
            with_details,
            ..Filter::default()
        })
    }
}

/// A job's script comes after its launches.
fn running_steps<'a>(selection: &'a Selection, targets: &[Target]) -> Vec<(JobView<'a>, StepView)> {
    let mut running = Vec::new();
    for view in selection.views() {
        let names = |target: &Target, step: &StepView| {
            target.names(&view) && target.step.as_ref().is_none_or(|id| *id == step.id)
        };
        let mut steps = steps_of(&view);
        steps.retain(|step| {
            step.ended.is_none() && (targets.is_empty() || targets.iter().any(|target| names(target, step)))
        });
        steps.sort_by_key(|step| step.id == "batch");
        running.extend(steps.into_iter().map(|step| (view, step)));
    }
    running
}
