//! What muster knows of Slurm, PBS, LSF and Grid Engine: the job around this process, their daemons, and how to ask for
//! a step. Their host lists are users' files too, and so are read by `muster-syntax`.

mod daemons;
pub mod job;
pub mod pbs;
pub mod programs;
pub mod slurm;
pub mod submit;

pub use daemons::{is_daemon, is_daemon_name};
