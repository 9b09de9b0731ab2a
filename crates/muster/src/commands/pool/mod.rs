//! The commands of the pool.

mod control;
mod host_options;
mod jobs;
mod last_start;
mod lifecycle;
mod logs;
pub mod nodes;
mod roles;
mod stop;
mod submit;
mod wait;
mod with_command;

pub use submit::submit;

use crate::error::Error;
use crate::launch::Words;
use crate::pool::client;
use muster_pool::protocol::Verb;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Start, stop and change a pool, which runs many jobs inside one allocation
    #[command(subcommand)]
    Pool(PoolCommand),
    /// Queue a job in the pool, and print its id
    #[command(disable_help_flag = true)]
    Submit(Words),
    /// List the pool's jobs
    Jobs(jobs::Options),
    /// List the pool's nodes
    Nodes(client::Common),
    /// Print a job's output
    Logs(logs::Options),
    /// Wait until jobs have ended; the status is 0 only if all have succeeded
    Wait(wait::Options),
    /// Say why a job waits, and until when
    Why(jobs::Why),
    /// Print what happens in the pool, as it happens
    Events(client::Common),
    /// End jobs, whether they wait or run
    Cancel(control::Targets),
    /// Queue again what has failed or was cancelled
    Retry(control::RetryOptions),
    /// Stop running jobs' processes, and free their cores
    Suspend(control::Targets),
    /// Let suspended jobs go on once their cores are free
    Resume(control::Targets),
    /// Keep waiting jobs from starting
    Hold(control::Targets),
    /// Let held jobs start
    Release(control::Targets),
    /// Change what a running job holds
    Resize(control::ResizeOptions),
    /// Keep resources free for the jobs that name the reservation
    Reserve(control::ReserveOptions),
}

#[derive(clap::Subcommand)]
pub enum PoolCommand {
    /// Start a pool on this machine, on the given hosts or on the surrounding allocation
    Start(lifecycle::Start),
    /// Stop the pool; its unfinished jobs wait for the next start
    Stop(stop::Options),
    /// Say whether the pool runs, and what it holds
    Status(client::Common),
    /// Read the cluster's file again, while jobs run
    Reload(lifecycle::Reload),
    /// Lend this allocation's nodes, or the given hosts, to the pool until this command ends
    Join(lifecycle::Join),
    /// Let nodes finish their jobs and take no more
    Drain(nodes::Names),
    /// Let drained nodes take jobs again
    Undrain(nodes::Names),
    #[command(hide = true)]
    Controller(roles::Role),
    #[command(hide = true)]
    Keeper(roles::Role),
}

impl Command {
    pub fn run(self) -> Result<u8, Error> {
        match self {
            Self::Pool(command) => command.run(),
            Self::Submit(typed) => submit(&typed.words),
            Self::Jobs(options) => options.run(),
            Self::Nodes(common) => nodes::list(&common),
            Self::Logs(options) => options.run(),
            Self::Wait(options) => options.run(),
            Self::Why(options) => options.run(),
            Self::Events(common) => jobs::events(&common),
            Self::Cancel(targets) => targets.act(Verb::Cancel),
            Self::Retry(options) => options.run(),
            Self::Suspend(targets) => targets.act(Verb::Suspend),
            Self::Resume(targets) => targets.act(Verb::Resume),
            Self::Hold(targets) => targets.act(Verb::Hold),
            Self::Release(targets) => targets.act(Verb::Release),
            Self::Resize(options) => options.run(),
            Self::Reserve(options) => options.run(),
        }
    }
}

impl PoolCommand {
    fn run(self) -> Result<u8, Error> {
        match self {
            Self::Start(options) => options.run(),
            Self::Stop(options) => options.run(),
            Self::Status(common) => nodes::status(&common),
            Self::Reload(options) => options.run(),
            Self::Join(options) => options.run(),
            Self::Drain(names) => names.drain(true),
            Self::Undrain(names) => names.drain(false),
            Self::Controller(role) => role.control(),
            Self::Keeper(role) => role.keep(),
        }
    }
}
