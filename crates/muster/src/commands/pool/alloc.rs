//! `muster pool alloc`: the allocations that a pool gets for itself.

use super::flags::PoolFlags;
use super::lifecycle::seconds;
use super::stop::{change_stopped, is_stopped};
use crate::error::{Error, answer, say};
use crate::pool::client::{Pool, not_running};
use crate::render::{pool as show, table};
use muster_api::{AllocAdd, AllocRemove, AllocationRow, AllocationState, BatchKind, SourceRow, SourceSpec, Supply};
use muster_model::{counted, printable, shell_line};
use muster_pool::{errands, micros};
use serde_json::json;
use std::time::Duration;

/// Without `--all`, the list shows so many of the allocations that have ended.
const MOST_ENDED: usize = 5;

/// The words after `muster pool alloc`.
#[derive(clap::Subcommand)]
pub enum AllocCommand {
    /// Let the pool ask a batch system for allocations whenever jobs wait, and print this source's id
    Add(AddOptions),
    /// List the sources of allocations, and the allocations
    List {
        /// Also the older allocations that have ended, as --json always gives
        #[arg(long)]
        all: bool,
        #[command(flatten)]
        flags: PoolFlags,
    },
    /// Ask a source for no more, and cancel what it has queued; its running allocations finish their jobs
    Remove {
        /// The source, as 'muster pool alloc list' shows it
        id: u32,
        /// End its running allocations too, and requeue their jobs
        #[arg(long)]
        now: bool,
        #[command(flatten)]
        flags: PoolFlags,
    },
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum System {
    Slurm,
    Pbs,
}

/// The flags of `muster pool alloc add`.
#[derive(clap::Args)]
pub struct AddOptions {
    /// The batch system
    system: System,
    /// The most allocations at a time, queued and running ones together
    #[arg(long, value_name = "N", default_value = "1")]
    max_allocations: u32,
    /// The most that are queued at a time (default: 1, or --max-allocations if the flags ask for whole nodes)
    #[arg(long, value_name = "N")]
    max_queued: Option<u32>,
    /// The most node-hours that all of this source's allocations may ever take
    #[arg(long, value_name = "HOURS")]
    max_node_hours: Option<f64>,
    /// Give up an allocation, running or queued, that no job has needed for this long
    #[arg(long, value_name = "SECONDS", default_value = "300", value_parser = seconds)]
    idle_timeout: Duration,
    /// Tell the jobs to end this long before their allocation does (default: 60, or a tenth of a short allocation)
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    warn_before: Option<Duration>,
    /// Start no more jobs from this long before an allocation ends (default: 300, or a fifth of a short allocation)
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    drain_before: Option<Duration>,
    /// Commands for bash that run in each allocation before it joins
    #[arg(long, value_name = "COMMANDS")]
    setup: Option<String>,
    #[command(flatten)]
    flags: PoolFlags,
    /// The flags of sbatch or qsub for each allocation, as in -N 2 --exclusive -t 4:00:00
    #[arg(last = true, value_name = "FLAGS")]
    submit_flags: Vec<String>,
}

impl AllocCommand {
    pub fn run(self) -> Result<u8, Error> {
        match self {
            Self::Add(options) => options.run(),
            Self::List { all, flags } => list(all, &flags),
            Self::Remove { id, now, flags } => {
                let mut pool = flags.open()?;
                let remove = |pool: &mut Pool| pool.call(&AllocRemove { id, now });
                if is_stopped(&pool) { change_stopped(&pool.folder, remove) } else { remove(&mut pool) }?;
                flags.print(&json!({"id": id}), "")
            }
        }
    }
}

impl AddOptions {
    fn run(self) -> Result<u8, Error> {
        let source = SourceSpec {
            system: match self.system {
                System::Slurm => BatchKind::Slurm,
                System::Pbs => BatchKind::Pbs,
            },
            flags: self.submit_flags,
            environment: std::env::vars_os().collect(),
            folder: std::env::current_dir()
                .map_err(|error| Error::refused(format!("cannot use this folder: {error}")))?,
            setup: self.setup.filter(|setup| !setup.trim().is_empty()),
            max_allocations: self.max_allocations,
            max_queued: self.max_queued,
            max_node_hours: self.max_node_hours,
            idle_timeout: micros(self.idle_timeout),
            warn_before: self.warn_before.map(micros),
            drain_before: self.drain_before.map(micros),
        };
        let size = errands::check(&source).map_err(Error::refused)?;
        let mut pool = self.flags.open()?;
        if !pool.is_running() {
            return Err(not_running(&pool.folder));
        }
        errands::try_out(&source).map_err(Error::refused)?;
        if !size.is_exclusive && source.max_allocations > 1 && source.max_queued.is_none() {
            let flag = if source.system == BatchKind::Slurm { "--exclusive" } else { "-l place=excl" };
            say(format!("allocations are queued one at a time, since two must not share a node; {flag} lifts that"));
        }
        let added = pool.call(&AllocAdd { source: Box::new(source) })?;
        if added.existing && !self.flags.json {
            say(format!("source {} has these flags already, and now has the new limits", added.id));
        }
        self.flags.print(&added, &added.id.to_string())
    }
}

fn source_cells(source: &SourceRow, allocations: &[AllocationRow]) -> [String; 6] {
    let own = || allocations.iter().filter(|it| it.source == source.id && it.state != AllocationState::Ended);
    let most_hours = source.max_node_hours.map(|most| format!("/{most}")).unwrap_or_default();
    [
        source.id.to_string(),
        source.system.to_string(),
        format!("{}/{}", own().count(), source.max_allocations),
        format!("{}/{}", own().filter(|it| it.state.is_coming()).count(), source.max_queued),
        format!("{:.2}{most_hours}", source.node_hours),
        shell_line(&source.flags),
    ]
}

fn allocation_cells(allocation: &AllocationRow, now: muster_api::Micros) -> [String; 7] {
    let time = allocation.started.map(|started| show::span(allocation.ended.unwrap_or(now).saturating_sub(started)));
    [
        allocation.id.to_string(),
        allocation.source.to_string(),
        allocation.batch_id.clone().unwrap_or_default(),
        allocation.state.to_string(),
        time.unwrap_or_default(),
        allocation.hosts.clone().unwrap_or_default(),
        allocation.note.clone().unwrap_or_default(),
    ]
}

fn describe_failures(source: &SourceRow, now: muster_api::Micros) -> Option<String> {
    let pause = source.paused_until.filter(|&until| until > now);
    let pause = pause.map(|until| format!(", and is paused for {}", show::span(until - now))).unwrap_or_default();
    let failures = counted(source.failures, "failure");
    Some(format!("source {} has had {failures}{pause}: {}", source.id, printable(source.error.as_ref()?)))
}

fn list(shows_all: bool, flags: &PoolFlags) -> Result<u8, Error> {
    let mut pool = flags.open()?;
    let supply = pool.supply()?;
    if flags.json {
        return flags.print(&supply, "");
    }
    let Supply { sources, mut allocations } = supply;
    let ended = allocations.iter().filter(|it| it.state == AllocationState::Ended).count();
    let hidden = if shows_all { 0 } else { ended.saturating_sub(MOST_ENDED) };
    allocations.extract_if(.., |it| it.state == AllocationState::Ended).take(hidden).for_each(drop);
    let now = show::now();
    answer(|out| {
        if sources.is_empty() {
            writeln!(out, "the pool has no source of allocations; 'muster pool alloc add' adds one")?;
        } else {
            let heading = ["SOURCE", "SYSTEM", "ALLOCATIONS", "QUEUED", "NODE-HOURS", "FLAGS"];
            table::write(out, heading, sources.iter().map(|source| source_cells(source, &allocations)))?;
        }
        for line in sources.iter().filter_map(|source| describe_failures(source, now)) {
            writeln!(out, "{line}")?;
        }
        if !allocations.is_empty() {
            writeln!(out)?;
            let heading = ["ALLOCATION", "SOURCE", "JOB", "STATE", "TIME", "NODES", "NOTE"];
            table::write(out, heading, allocations.iter().map(|allocation| allocation_cells(allocation, now)))?;
        }
        if hidden > 0 {
            writeln!(out, "--all adds {}", counted(hidden as u64, "earlier allocation"))?;
        }
        if pool.is_running() { Ok(()) } else { writeln!(out, "the pool is not running") }
    })
}
