//! What a run has used, summed up from the ends of its ranks.

use crate::journal::format::RunUsage;
use muster_message::{Ending, Exit};
use muster_model::status;
use std::time::Duration;

/// The sums over a run's ranks and ended steps.
#[derive(Debug, Default)]
pub struct Meter {
    cpu: Duration,
    /// Of the largest rank.
    peak_bytes: u64,
    /// How the first rank that failed has ended. One that muster had stopped gives way to one that failed by itself.
    failure: Option<Failure>,
}

#[derive(Clone, Copy, Debug)]
struct Failure {
    exit: Exit,
    was_stopped: bool,
}

impl Meter {
    pub fn add_rank(&mut self, ending: &Ending) {
        self.cpu += ending.usage.cpu;
        self.peak_bytes = self.peak_bytes.max(ending.usage.peak_bytes);
        let is_first = self.failure.is_none_or(|earlier| earlier.was_stopped && !ending.was_stopped);
        if is_first && ending.exit != Exit::Code(0) {
            self.failure = Some(Failure { exit: ending.exit, was_stopped: ending.was_stopped });
        }
    }

    /// A step's ranks are no descendants of the job's own, whose usage therefore lacks theirs.
    pub fn add_step(&mut self, step: &Self) {
        self.cpu += step.cpu;
        self.peak_bytes = self.peak_bytes.max(step.peak_bytes);
    }

    /// For a run that has ended with this status.
    pub fn usage(&self, status: u8) -> RunUsage {
        let signal = match self.failure {
            Some(Failure { exit: Exit::Signal(number), .. }) if status != status::SUCCESS => Some(number as u8),
            _ => None,
        };
        RunUsage { signal, cpu: crate::micros(self.cpu), peak_bytes: self.peak_bytes }
    }
}
