//! What the scheduler is told, and what it decides.

use super::{Allocation, Cluster, JobDemand, JobId, Megabytes, Outcome, ReservationSpec, RunId, Time};
use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// Something that a user asks for or that has happened. Nodes go by name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Event {
    Submit(JobId, Arc<JobDemand>),
    /// Start a waiting job out of turn, if it fits now.
    Begin(JobId),
    /// The run's processes have started.
    Ready(RunId),
    /// The run's processes are gone. If it was told to stop, the cause of that counts and not this outcome.
    Finish(RunId, Outcome),
    /// The run's processes are gone, and it is to run again.
    Requeue(RunId),
    /// Without an element, this means a whole array.
    Cancel(RunId),
    /// Stop the run, and let it wait again.
    Restart(RunId),
    Hold(JobId),
    Release(JobId),
    /// Suspend until told to resume.
    Suspend(RunId),
    /// Suspend for one time slice.
    Yield(RunId),
    /// Go on as soon as the run's CPUs are free.
    Resume(RunId),
    /// `from` ends, and what it held passes to `run`.
    TakeOver {
        run: RunId,
        from: RunId,
    },
    GiveUpNode(RunId, String),
    /// Hold at most this much on each node.
    LowerMemory(RunId, Megabytes),
    Reserve(Box<ReservationSpec>),
    Unreserve(String),
    /// Replace the policy and the nodes. A node that is left out finishes its jobs and takes no more.
    Reconfigure(Box<Cluster>),
    /// Add this cluster's nodes, and keep the policy.
    Join(Box<Cluster>),
    Drain(String),
    /// Undoes a drain or a loss.
    Restore(String),
    /// The node is gone: its runs are stopped, and requeued if they allow it.
    Lose(String),
}

/// A step that the scheduler has taken, and that its caller must carry out in the order given.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Decision {
    Start(RunId, Allocation),
    Suspend(RunId, Pause),
    Resume(RunId),
    /// End the run's processes, then report [`Event::Finish`]. It keeps its resources until then.
    Stop {
        run: RunId,
        cause: Outcome,
        requeue: bool,
    },
    /// What still waits of this job will not run. Without an element, this means a whole array.
    Drop(RunId, Outcome),
    /// These resources are kept for the reservation that was just asked for.
    Reserve {
        name: String,
        start: Time,
        end: Time,
        allocation: Allocation,
    },
    /// The reservation is over.
    Unreserve(String),
}

/// Why a run is suspended. In each case its CPUs are free, and it keeps its memory and devices.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Pause {
    /// Until told to resume; meanwhile anyone may have its CPUs.
    Indefinite,
    /// Until its CPUs are free again; only a job with a higher priority is given them.
    Displaced,
    /// Until its next time slice.
    Slice,
}
