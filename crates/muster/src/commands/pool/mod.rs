//! The commands of the pool.

mod alloc;
mod control;
mod events;
mod flags;
mod forget;
mod host_options;
mod job_names;
mod jobs;
mod join;
mod last_start;
mod lifecycle;
mod logs;
mod nodes;
mod reserve;
mod roles;
mod show;
mod stop;
mod submit;
mod update;
mod wait;
mod with_command;

pub use control::change_jobs;
pub use job_names::JobWord;
pub use lifecycle::start_unasked;
pub use logs::files as log_files;
pub use submit::{check_started, submit};

use super::Words;
use crate::error::Error;
use flags::PoolFlags;
use muster_api::Verb;

/// The commands that need a pool.
#[derive(clap::Subcommand)]
pub enum QueueCommand {
    /// Start, stop and change a pool, which is your own queue of jobs
    #[command(subcommand)]
    Pool(PoolCommand),
    /// Queue a job in the pool, and print its id
    #[command(disable_help_flag = true)]
    Submit(Words),
    /// List the pool's jobs
    Jobs(jobs::JobsOptions),
    /// Show one job in detail
    Show(show::ShowOptions),
    /// List the pool's nodes
    Nodes(PoolFlags),
    /// Print a job's output
    Logs(logs::LogsOptions),
    /// Wait until jobs have ended; the status is 0 only if all have succeeded
    Wait(wait::WaitOptions),
    /// Say why a job waits, and until when
    Why(jobs::WhyOptions),
    /// Print what happens in the pool, as it happens
    Events(events::EventsOptions),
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
    /// Change jobs that wait or are to be retried, or a running job's time limit
    Update(Box<update::UpdateOptions>),
    /// Drop the records of jobs that have ended
    Forget(forget::ForgetOptions),
    /// Change what a running job holds
    Resize(control::ResizeOptions),
    /// Keep resources free for the jobs that name the reservation
    Reserve(reserve::ReserveOptions),
}

/// The words after `muster pool`.
#[derive(clap::Subcommand)]
pub enum PoolCommand {
    /// Start a pool on this machine, on the given hosts or on the surrounding allocation
    Start(lifecycle::StartOptions),
    /// Stop the pool; its unfinished jobs wait for the next start
    Stop(stop::StopOptions),
    /// Say whether the pool runs, and what it holds
    Status(PoolFlags),
    /// Read the cluster file again, while jobs run
    Reload(lifecycle::ReloadOptions),
    /// Lend this allocation's nodes, or the given hosts, to the pool until this command ends
    Join(join::JoinOptions),
    /// Let the pool ask Slurm or PBS for nodes by itself
    #[command(subcommand)]
    Alloc(alloc::AllocCommand),
    /// Let nodes finish their jobs and take no more
    Drain(nodes::DrainOptions),
    /// Let drained nodes take jobs again
    Undrain(nodes::DrainOptions),
    #[command(hide = true)]
    Controller(roles::Role),
    #[command(hide = true)]
    Keeper(roles::Role),
}

impl QueueCommand {
    pub fn run(self) -> Result<u8, Error> {
        match self {
            Self::Pool(command) => command.run(),
            Self::Submit(typed) => submit(&typed.words),
            Self::Jobs(options) => options.run(),
            Self::Nodes(flags) => nodes::list(&flags),
            Self::Logs(options) => options.run(),
            Self::Wait(options) => options.run(),
            Self::Why(options) => options.run(),
            Self::Events(options) => options.run(),
            Self::Cancel(targets) => targets.act(Verb::Cancel),
            Self::Retry(options) => options.run(),
            Self::Suspend(targets) => targets.act(Verb::Suspend),
            Self::Resume(targets) => targets.act(Verb::Resume),
            Self::Hold(targets) => targets.act(Verb::Hold),
            Self::Release(targets) => targets.act(Verb::Release),
            Self::Show(options) => options.run(),
            Self::Update(options) => options.run(),
            Self::Forget(options) => options.run(),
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
            Self::Status(flags) => nodes::status(&flags),
            Self::Reload(options) => options.run(),
            Self::Join(options) => options.run(),
            Self::Alloc(command) => command.run(),
            Self::Drain(options) => options.run(true),
            Self::Undrain(options) => options.run(false),
            Self::Controller(role) => role.control(),
            Self::Keeper(role) => role.keep(),
        }
    }
}
