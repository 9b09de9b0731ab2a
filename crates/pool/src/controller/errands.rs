//! Runs the queue's errands in other threads, since a batch system may take a minute to answer.

use super::Controller;
use crate::errands::{Errand, Outcome};
use crate::folder::HEARTBEAT;
use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver, Sender};

/// The errands that are under way.
#[derive(Debug)]
pub(super) struct Errands {
    /// The controller's own file, as it was named at the start.
    muster: PathBuf,
    /// They wait until the journal is on the disk, so that no allocation is asked for of which it does not know.
    pub waiting: Vec<Errand>,
    running: usize,
    sender: Sender<(u32, Outcome)>,
    outcomes: Receiver<(u32, Outcome)>,
}

impl Errands {
    pub fn new() -> Self {
        let (sender, outcomes) = mpsc::channel();
        let muster = std::env::current_exe().unwrap_or("muster".into());
        Self { muster, waiting: Vec::new(), running: 0, sender, outcomes }
    }
}

impl Controller {
    pub(super) fn begin_errands(&mut self) {
        for errand in std::mem::take(&mut self.errands.waiting) {
            let (folder, muster) = (self.folder.clone(), self.errands.muster.clone());
            let (sender, own) = (self.errands.sender.clone(), errand.clone());
            let perform = move || sender.send((own.source, own.perform(&folder, &muster)));
            match std::thread::Builder::new().spawn(perform) {
                Ok(_) => self.errands.running += 1,
                Err(error) => {
                    self.queue.take_outcome(errand.source, errand.fail(format!("cannot start a thread: {error}")))
                }
            }
        }
    }

    pub(super) fn take_outcomes(&mut self) {
        while let Ok((source, outcome)) = self.errands.outcomes.try_recv() {
            self.errands.running -= 1;
            self.queue.take_outcome(source, outcome);
        }
    }

    fn await_errands(&mut self) {
        while self.errands.running > 0 {
            if let Ok((source, outcome)) = self.errands.outcomes.recv_timeout(HEARTBEAT) {
                self.errands.running -= 1;
                self.queue.take_outcome(source, outcome);
            }
            self.lease.beat();
        }
    }

    /// For a pool that stops. Says what is left, if anything is.
    pub(super) fn cancel_allocations(&mut self) -> Result<(), String> {
        self.await_errands();
        self.errands.waiting = self.queue.cancel_all_allocations();
        self.begin_errands();
        self.await_errands();
        let Some(left) = self.queue.describe_open_allocations() else { return Ok(()) };
        let problem = format!("the pool has stopped, but {left}; '{}' tries again", self.folder.command("pool stop"));
        crate::note(&problem);
        Err(problem)
    }
}
