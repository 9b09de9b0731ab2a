//! Waits for a batch system's signal that is still on its way to the shepherd.
//!
//! A daemon signals a job's processes one by one, and Slurm may take children first. A script can therefore lose its
//! children and exit, even with status 0, before the shepherd has its own signal. The daemon's thread does not sleep
//! between two of these signals, so all of them have been sent once it does.

use crate::descendants::Process;
use std::time::{Duration, Instant};

/// A daemon may also be busy with other work.
const LONGEST_WAIT: Duration = Duration::from_secs(1);
const INTERVAL: Duration = Duration::from_millis(1);

/// The daemon that has started this node's part of the batch job.
#[derive(Debug)]
pub struct BatchDaemon(Process);

impl BatchDaemon {
    /// `None` outside a batch job, and where the site hides other users' processes.
    pub fn find() -> Option<Self> {
        if !muster_batch::job::is_in_job() {
            return None;
        }
        Process::ancestors().find(|process| muster_batch::is_daemon_name(&process.name())).map(Self)
    }

    /// Returns when each thread that is awake now has slept or ended.
    pub fn await_signals(&self) {
        let give_up = Instant::now() + LONGEST_WAIT;
        let mut awake = self.0.threads_awake();
        while !awake.is_empty() && Instant::now() < give_up {
            std::thread::sleep(INTERVAL);
            let still_awake = self.0.threads_awake();
            awake.retain(|thread| still_awake.contains(thread));
        }
    }
}
