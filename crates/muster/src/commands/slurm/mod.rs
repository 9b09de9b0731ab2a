//! Slurm's batch commands, answered by the pool. As under Slurm, every failure has the status 1.

mod access;
mod hand_over;
mod job_links;
mod listing;
mod sacct;
mod salloc;
mod sbatch;
mod scancel;
mod scontrol;
mod selection;
mod sinfo;
mod squeue;

pub use hand_over::{become_slurms, hand_over};
pub use job_links::lend_links;

use super::Words;
use crate::error::{Error, answer};
use clap::{CommandFactory, FromArgMatches, Parser};
use muster_model::{printable_lines, status};
use muster_syntax::pool::VERSION;
use std::ffi::OsString;

/// The names that `muster link --batch` adds.
pub const NAMES: [&str; 7] = ["sbatch", "salloc", "squeue", "sacct", "sinfo", "scancel", "scontrol"];

/// One of the commands.
#[derive(Parser)]
pub enum Command {
    /// Queue a batch script, as Slurm's sbatch does
    #[command(disable_help_flag = true)]
    Sbatch(Words),
    /// Hold resources while a command runs, as Slurm's salloc does
    #[command(disable_help_flag = true)]
    Salloc(Words),
    /// List the jobs that wait or run, as Slurm's squeue does
    #[command(disable_help_flag = true)]
    Squeue(squeue::Options),
    /// List jobs and their steps, as Slurm's sacct does
    Sacct(sacct::Options),
    /// List the partitions and nodes, as Slurm's sinfo does
    #[command(disable_help_flag = true)]
    Sinfo(sinfo::Options),
    /// Cancel or signal jobs, as Slurm's scancel does
    Scancel(scancel::Options),
    /// Show and change jobs and nodes, as Slurm's scontrol does
    Scontrol(scontrol::Options),
}

/// The flags that all the listing and controlling commands have.
#[derive(clap::Args)]
struct Common {
    /// No effect: there is only the pool
    #[arg(short = 'M', long, visible_alias = "cluster", value_name = "NAMES")]
    clusters: Option<String>,
    /// No effect: there is only the pool
    #[arg(long, visible_aliases = ["federation", "sibling"])]
    local: bool,
    /// No effect: there is no more to say
    #[arg(short, long, action = clap::ArgAction::Count)]
    verbose: u8,
    /// Refused: use 'muster jobs --json' or 'muster nodes --json'
    #[arg(long)]
    json: bool,
    /// Say which Slurm muster stands in for
    #[arg(short = 'V', long)]
    version: bool,
}

impl Command {
    pub fn run(self) -> Result<u8, Error> {
        let common = match &self {
            Self::Sbatch(_) | Self::Salloc(_) => None,
            Self::Squeue(options) => Some(&options.common),
            Self::Sacct(options) => Some(&options.common),
            Self::Sinfo(options) => Some(&options.common),
            Self::Scancel(options) => Some(&options.common),
            Self::Scontrol(options) => Some(&options.common),
        };
        let result = match self {
            _ if common.is_some_and(|common| common.version) => print_version(),
            // Whoever asks these commands for JSON expects Slurm's schema, which other JSON would only mislead.
            _ if common.is_some_and(|common| common.json) => Err(Error::refused(
                "--json is refused, since muster does not write Slurm's JSON; use 'muster jobs --json' or 'muster nodes --json'",
            )),
            Self::Sbatch(typed) => sbatch::run(&typed.words),
            Self::Salloc(typed) => salloc::run(&typed.words),
            Self::Squeue(options) => options.run(),
            Self::Sacct(options) => options.run(),
            Self::Sinfo(options) => options.run(),
            Self::Scancel(options) => options.run(),
            Self::Scontrol(options) => options.run(),
        };
        result.map_err(|error| error.with_status(status::FAILURE))
    }
}

fn print_version() -> Result<u8, Error> {
    answer(|out| writeln!(out, "{VERSION}"))
}

/// Runs the command of one of the [`NAMES`]. Long flags may be cut short, and the last of two equal ones counts.
pub fn run(name: &str, words: &[OsString]) -> Result<u8, Error> {
    match name {
        "sbatch" => return Command::Sbatch(Words { words: words.into() }).run(),
        "salloc" => return Command::Salloc(Words { words: words.into() }).run(),
        _ => {}
    }
    let all =
        super::help::with_examples(Command::command().name("muster")).infer_long_args(true).args_override_self(true);
    let matches = all.try_get_matches_from(["muster".into(), name.into()].iter().chain(words));
    match matches.and_then(|matches| Command::from_arg_matches(&matches)) {
        Ok(command) => command.run(),
        Err(error) if !error.use_stderr() => answer(|out| write!(out, "{error}")),
        Err(error) => {
            let problem = printable_lines(error.to_string().trim_start_matches("error: ").trim_end());
            Err(Error::new(status::FAILURE, problem))
        }
    }
}
