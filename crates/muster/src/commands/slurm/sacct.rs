//! `muster sacct`.

use super::listing::variable;
use super::selection::{Filter, Target, node_names};
use super::{Common, access};
use crate::error::{Error, answer};
use crate::render::slurm::Site;
use crate::render::slurm::fields::{Listing, Row};
use crate::render::slurm::job::{self, JobView, State};
use crate::render::slurm::layout::Layout;
use crate::render::slurm::step::steps_of;
use muster_syntax::slurm::{Tense, moment};

const USUAL: &str = "JobID,JobName,Partition,Account,AllocCPUS,State,ExitCode";
const BRIEF: &str = "JobID,State,ExitCode";
const LONG: &str =
    "JobID,JobIDRaw,JobName,Partition,MaxRSS,TotalCPU,NTasks,AllocCPUS,Elapsed,State,ExitCode,ReqMem,ReqTRES,AllocTRES";

/// The flags of `muster sacct`.
#[derive(clap::Args)]
pub struct Options {
    /// Only these jobs or steps, of any time
    #[arg(short, long, value_name = "IDS")]
    jobs: Vec<String>,
    /// Leave out the steps
    #[arg(short = 'X', long)]
    allocations: bool,
    /// The fields, as in JobID,State%20
    #[arg(short = 'o', long, visible_alias = "fields", value_name = "FIELDS")]
    format: Vec<String>,
    /// Only the id, the state and the exit code
    #[arg(short, long)]
    brief: bool,
    /// More fields
    #[arg(short, long)]
    long: bool,
    /// List the fields
    #[arg(short = 'e', long)]
    helpformat: bool,
    /// Leave out the header
    #[arg(short, long)]
    noheader: bool,
    /// End each field with a bar
    #[arg(short, long)]
    parsable: bool,
    /// Put a bar between the fields
    #[arg(short = 'P', long)]
    parsable2: bool,
    /// In place of the bar
    #[arg(long, default_value = "|", allow_hyphen_values = true)]
    delimiter: String,
    /// Only jobs that had not ended before this time (default: midnight)
    #[arg(short = 'S', long, value_name = "TIME")]
    starttime: Option<String>,
    /// Only jobs that had been submitted by this time
    #[arg(short = 'E', long, value_name = "TIME")]
    endtime: Option<String>,
    /// Only jobs in these states
    #[arg(short, long, value_name = "STATES", value_delimiter = ',')]
    state: Vec<String>,
    /// Only jobs with these names
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    name: Vec<String>,
    /// Only these users' jobs. All of a pool's are its owner's
    #[arg(short, long, visible_alias = "uid", value_name = "USERS", value_delimiter = ',')]
    user: Vec<String>,
    /// Only jobs with these accounts
    #[arg(short = 'A', long, value_name = "NAMES", value_delimiter = ',')]
    accounts: Vec<String>,
    /// Only jobs in these partitions
    #[arg(short = 'r', long, value_name = "NAMES", value_delimiter = ',')]
    partition: Vec<String>,
    /// Only jobs with these qualities of service
    #[arg(short, long, value_name = "NAMES", value_delimiter = ',')]
    qos: Vec<String>,
    /// Only jobs with these keys
    #[arg(short = 'W', long, value_name = "KEYS", value_delimiter = ',')]
    wckeys: Vec<String>,
    /// Only jobs on these nodes
    #[arg(short = 'N', long, value_name = "NODES")]
    nodelist: Option<String>,
    /// A row for each element of an array
    #[arg(long)]
    array: bool,
    /// Show sizes in this unit
    #[arg(long, value_parser = ["K", "M", "G", "T", "P"], ignore_case = true)]
    units: Option<String>,
    /// No effect: sizes are shown as they were given
    #[arg(long)]
    noconvert: bool,
    /// No effect: there is one user
    #[arg(short, long)]
    allusers: bool,
    /// No effect: there is only the pool
    #[arg(short = 'L', long)]
    allclusters: bool,
    #[command(flatten)]
    pub(super) common: Common,
}

impl Options {
    pub fn run(self) -> Result<u8, Error> {
        if self.helpformat {
            return answer(|out| Listing::Accounts.fields().try_for_each(|field| writeln!(out, "{}", field.name())));
        }
        let layout = self.layout()?;
        let site = Site::here();
        let filter = self.filter(&site, layout.needs_details() || !self.allocations)?;
        let mut selection = filter.select(&mut access::pool()?, site)?;
        if self.array {
            selection.unfold()?;
        }
        let unit =
            self.units.as_ref().and_then(|unit| "KMGTP".find(&unit.to_ascii_uppercase())).map(|power| power as u32);
        answer(|out| {
            let is_ruled = !self.parsable && !self.parsable2;
            let heading = [Some(layout.header()), is_ruled.then(|| layout.rule())].into_iter().flatten();
            heading.filter(|_| !self.noheader).try_for_each(|line| out.write_all(line.as_bytes()))?;
            for view in selection.views().map(|view| JobView { unit, ..view }) {
                let targets: Vec<_> = filter.targets.iter().filter(|target| target.names(&view)).collect();
                let is_wanted = |step: Option<&String>| {
                    targets.is_empty()
                        || targets.iter().any(|target| target.step.is_none() || target.step.as_ref() == step)
                };
                let steps = if self.allocations { Vec::new() } else { steps_of(&view) };
                for step in
                    [None].into_iter().chain(steps.iter().map(Some)).filter(|step| is_wanted(step.map(|it| &it.id)))
                {
                    out.write_all(layout.row(&Row::Job(JobView { step, ..view })).as_bytes())?;
                }
            }
            Ok(())
        })
    }

    fn layout(&self) -> Result<Layout, Error> {
        let fixed = [self.brief.then_some(BRIEF), self.long.then_some(LONG)].into_iter().flatten();
        let given = Vec::from_iter(fixed.chain(self.format.iter().map(String::as_str))).join(",");
        let format =
            Some(given).filter(|it| !it.is_empty()).or_else(|| variable("SACCT_FORMAT")).unwrap_or(USUAL.into());
        let mut layout = Layout::of_accounts(&format).map_err(Error::refused)?;
        if self.parsable || self.parsable2 {
            layout.delimit(&self.delimiter, !self.parsable2);
        }
        Ok(layout)
    }

    fn filter(&self, site: &Site, with_details: bool) -> Result<Filter, Error> {
        let seconds = |flag: &str, text: &str| {
            let at = moment(text, &site.now, Tense::Today).map_err(|error| error.within(format!("{flag} '{text}'")))?;
            Ok::<u64, Error>(at.as_second().try_into().unwrap_or(0))
        };
        let targets = Target::list(&self.jobs)?;
        let start = self.starttime.as_deref().or(targets.is_empty().then_some("midnight"));
        let mut states = State::list(&self.state).map_err(Error::refused)?;
        states.extend(states.contains(&job::RUNNING).then_some(job::COMPLETING));
        Ok(Filter {
            since: start.map(|text| seconds("--starttime", text)).transpose()?,
            until: self.endtime.as_deref().map(|text| seconds("--endtime", text)).transpose()?,
            targets,
            states,
            names: self.name.clone(),
            users: self.user.clone(),
            partitions: self.partition.clone(),
            accounts: self.accounts.clone(),
            qos: self.qos.clone(),
            wckeys: self.wckeys.clone(),
            nodes: node_names(self.nodelist.as_deref())?,
            with_details,
            ..Filter::default()
        })
    }
}
