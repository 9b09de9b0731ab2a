//! The commands: their flags, and what each does with them. Nothing outside this folder uses it, but `main`.

mod agent;
mod completions;
mod config;
mod debug;
mod doctor;
mod help;
mod link;
mod manuals;
mod mpi;
mod pool;
mod simulate;
mod singleton;
mod slurm;
mod srun_link;
mod task;
mod watch;

use crate::error::Error;
use crate::{dialects, launch};
use clap::{CommandFactory, Parser, Subcommand};
use muster_model::{printable, printable_lines};
use muster_syntax::mpi::OTHER_NAMES;
use muster_syntax::values::shell_line;
use std::ffi::{OsStr, OsString};
use std::path::Path;

/// One launcher for any MPI library's programs.
#[derive(Parser)]
#[command(name = "muster", version, arg_required_else_help = true)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Start a parallel job
    #[command(disable_help_flag = true)]
    Run(Words),
    #[command(flatten)]
    Mpi(mpi::Command),
    /// Start a job with the flags and defaults of Slurm's srun
    #[command(disable_help_flag = true)]
    Srun(Words),
    /// Start a parallel job with some of its ranks under gdb or pdb, each in a tmux pane
    #[command(disable_help_flag = true)]
    Debug(Words),
    /// Run the scheduler on a workload under simulated time
    Simulate(simulate::Options),
    #[command(flatten)]
    Watch(watch::Command),
    /// Check a program's MPI library, the hosts and their limits, and say what to fix
    Doctor(doctor::Command),
    #[command(flatten)]
    Pool(pool::QueueCommand),
    #[command(flatten)]
    Slurm(slurm::Command),
    /// Print every setting, with its value and where that comes from
    Config {
        /// Answer in JSON
        #[arg(long)]
        json: bool,
    },
    #[command(hide = true)]
    Agent(agent::Command),
    #[command(hide = true)]
    Task(task::Command),
    #[command(hide = true)]
    Pane(debug::Pane),
    #[command(hide = true)]
    Singleton(singleton::StandIn),
    /// Write the man pages and the shell completions into a folder
    Manuals(manuals::Options),
}

/// A program's path or a flag of a launch, where the command belongs.
fn looks_like_launch(word: &OsString) -> bool {
    let word = word.to_string_lossy();
    word.contains('/') || (word.starts_with('-') && !["-h", "--help", "-V", "--version"].contains(&&*word))
}

/// clap quotes words as they are, so its message is made anew from words whose control characters are escaped.
/// Only now does the help get its groups and examples, so that no other command pays for them.
fn escaped(error: clap::Error, words: &[OsString]) -> clap::Error {
    match help::described(Cli::command()).try_get_matches_from(words.iter().map(printable)) {
        Err(again) if again.kind() == error.kind() => again,
        _ => clap::Error::raw(error.kind(), printable_lines(error.to_string().trim_start_matches("error: "))),
    }
}

/// Runs the command that the words name, and gives its exit status.
pub fn dispatch(words: &[OsString]) -> Result<u8, Error> {
    launch::hosts::leave_interactive_task();
    // A link's name, or else the first word, may name a launch command, whose words are not for clap.
    let link = words.first().and_then(|own_name| Path::new(own_name).file_name()).filter(|name| *name != "run");
    if link.is_some_and(|name| name == muster_syntax::slurm::SRUN.command) {
        srun_link::hand_over(&words[1..])?;
    }
    if let Some(port) = words.get(1..).and_then(singleton::port_in) {
        return singleton::launch(port);
    }
    if let Some((_, dialect)) = OTHER_NAMES.iter().find(|(name, _)| link.is_some_and(|link| link == *name)) {
        return launch::launch(dialect, &words[1..]);
    }
    for (name, taken) in [(link, 1), (words.get(1).map(OsString::as_os_str), 2)] {
        if let Some(dialect) = dialects().find(|dialect| name.is_some_and(|name| name == dialect.command)) {
            return launch::launch(dialect, &words[taken..]);
        }
    }
    let slurms = |word: Option<&OsStr>| slurm::NAMES.into_iter().find(|name| word.is_some_and(|word| word == *name));
    if let Some(name) = slurms(link) {
        slurm::hand_over(name, &words[1..])?;
        return slurm::run(name, &words[1..]);
    } else if let Some(name) = slurms(words.get(1).map(OsString::as_os_str)) {
        return slurm::run(name, &words[2..]);
    } else if words.get(1).is_some_and(|word| word == muster_syntax::pool::SUBMIT.command) {
        return pool::submit(&words[2..]);
    } else if words.get(1).is_some_and(|word| word == muster_syntax::run::DEBUG.command) {
        return debug::run(&words[2..]);
    }
    match &words[1.min(words.len())..] {
        [first, command]
            if first == "help"
                && (command == "run"
                    || command == "debug"
                    || slurms(Some(command)).is_some()
                    || muster_syntax::pool::dialect_named(command).is_some()) =>
        {
            return dispatch(&["muster".into(), command.clone(), "--help".into()]);
        }
        [first, ..] if looks_like_launch(first) => {
            return Err(Error::refused(format!(
                "a command comes first, as in: muster run {}",
                shell_line(&words[1..])
            )));
        }
        _ => {}
    }
    match Cli::try_parse_from(words).unwrap_or_else(|error| escaped(error, words).exit()).command {
        Command::Run(words) => launch::launch(&muster_syntax::run::RUN, &words.words),
        Command::Mpi(command) => command.run(),
        Command::Srun(words) => launch::launch(&muster_syntax::slurm::SRUN, &words.words),
        Command::Simulate(options) => options.run(),
        Command::Watch(command) => command.run(),
        Command::Doctor(command) => command.run(),
        Command::Pool(command) => command.run(),
        Command::Slurm(command) => command.run(),
        Command::Config { json } => config::print(json),
        Command::Agent(command) => command.run(),
        Command::Task(command) => command.run(),
        Command::Debug(words) => debug::run(&words.words),
        Command::Pane(command) => command.run(),
        Command::Singleton(command) => command.run(),
        Command::Manuals(options) => options.run(),
    }
}

/// Lets clap list a launch command, whose words its own dialect reads.
#[derive(clap::Args)]
pub struct Words {
    #[arg(allow_hyphen_values = true, trailing_var_arg = true)]
    pub words: Vec<std::ffi::OsString>,
}
