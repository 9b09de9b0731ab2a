//! The words and files of Slurm.

mod cluster;
mod conf;
mod features;
mod host_file;
mod moment;
mod multi_prog;
mod queueing;
mod resources;
mod settle;
mod srun;
#[cfg(test)]
mod tests;
mod update;
pub mod values;
pub mod workload;

pub use cluster::{CLUSTER, apply_cluster};
pub use conf::{read_cluster, read_description};
pub use moment::{Tense, moment};
pub use queueing::QUEUEING;
pub use resources::RUN_RESOURCES;
pub use srun::{SRUN, has_own_flag, is_imitated};
pub(crate) use srun::{TASKS, in_job::count_gpus_by_socket};
pub use update::{UpdateContext, update_job, update_job_by_flag};

use crate::SyntaxError;
use crate::flags::Draft;
use std::collections::BTreeMap;

/// What this dialect remembers between flags.
#[derive(Debug, Default)]
pub struct SlurmNotes {
    /// By the segment's place on the command line.
    segments: BTreeMap<usize, Segment>,
    /// The patterns of `--input`, `--output` and `--error`, which are read once the job's name is known.
    streams: [Option<std::ffi::OsString>; 3],
    situation: srun::situational::SituationNotes,
    in_job: srun::in_job::InJobNotes,
    task_rules: conf::TaskRules,
    /// A flag has said whether the job goes on after a failure.
    pub(crate) names_ending: bool,
    names_open_mode: bool,
}

/// The flags of one segment whose meaning depends on its other flags.
#[derive(Clone, Debug, Default)]
struct Segment {
    multi_prog: bool,
    memory_flags: std::collections::BTreeSet<&'static str>,
    preferred_nodes: Option<u32>,
    tasks_per_gpu: Option<u32>,
    names_distribution: bool,
    gpus_per_socket: Vec<muster_model::resources::DeviceDemand>,
}

/// The notes on the segment whose flags are being read.
fn segment<'d>(draft: &'d mut Draft) -> &'d mut Segment {
    draft.slurm.segments.entry(draft.request.apps.len()).or_default()
}

/// What has been read so far came from variables or from a script. A flag that says otherwise replaces it, and does not
/// clash with it.
pub(crate) fn let_later_flags_replace(draft: &mut Draft) {
    segment(draft).memory_flags.clear();
}

/// Completes what the flags of [`RUN_RESOURCES`] began.
pub fn finish_run(draft: &mut Draft) -> Result<(), SyntaxError> {
    multi_prog::apply(draft)?;
    settle::all(draft)
}
