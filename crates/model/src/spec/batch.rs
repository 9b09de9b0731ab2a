//! What a job has that has come through sbatch or salloc, and the numbers that Slurm's commands give to elements.

use super::FilePattern;
use crate::resources::{Array, RunId, Span};
use serde::{Deserialize, Serialize};

/// The elements of arrays are numbered from here on, so that the ids of jobs stay consecutive.
pub const FIRST_ELEMENT_ID: u64 = 1_000_000_000;

/// The name of the cluster and of its one partition, where no file gives them one.
pub const UNNAMED_CLUSTER: &str = "muster";

/// A job whose script gets Slurm's variables.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Batch {
    pub submit_host: String,
    /// The script's stdin.
    pub input: Option<FilePattern>,
    /// The warning ahead of the time limit goes to the script's shell, and not to its steps.
    pub warns_shell: bool,
}

/// What is kept of a job and shown, and governs nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Labels {
    pub account: Option<String>,
    pub qos: Option<String>,
    pub comment: Option<String>,
    pub wckey: Option<String>,
    pub mail_type: Option<String>,
    pub mail_user: Option<String>,
}

/// Which processes of a script's job get a signal. In any other job, all its ranks do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SignalTarget {
    /// The ranks of its launches.
    #[default]
    Steps,
    /// Those of the launch with this number.
    Step(u32),
    /// The script's own process.
    Shell,
    /// The script and its children. Launch commands pass the signal on, or end.
    All,
}

/// The run's own number. As under Slurm, a single job and an array's last element have the job's id.
///
/// `first_id` is that of the array's first element, and `spans` has all of its elements.
pub fn slurm_id(run: RunId, first_id: u64, spans: impl IntoIterator<Item = Span>) -> u64 {
    let Some(element) = run.element else { return run.job.0.into() };
    let mut spans = spans.into_iter().peekable();
    let mut before = 0;
    while let Some(span) = spans.next() {
        if element == span.last && spans.peek().is_none() {
            break;
        } else if span.contains(element) {
            return first_id + before + u64::from((element - span.first) / span.step);
        }
        before += span.count();
    }
    run.job.0.into()
}

impl Array {
    pub fn slurm_id(&self, run: RunId) -> u64 {
        slurm_id(run, self.first_id, self.spans.iter().copied())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::resources::JobId;

    #[test]
    fn elements_are_numbered_in_order_and_the_last_has_the_jobs_id() {
        let spans = [Span { first: 0, last: 4, step: 2 }, Span { first: 9, last: 10, step: 1 }];
        let id = |element| slurm_id(RunId { job: JobId(7), element }, 100, spans);
        assert_eq!([Some(0), Some(2), Some(4), Some(9), Some(10), None].map(id), [100, 101, 102, 103, 7, 7]);
    }
}
