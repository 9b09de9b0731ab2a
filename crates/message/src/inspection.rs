//! What a node's ranks are doing at one moment.

use crate::{Phase, Proc};
use muster_model::CpuSet;
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// One node's ranks and CPUs, as `muster top` and `muster stacks` show them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct NodeView {
    /// Those that still run.
    pub ranks: Vec<RankView>,
    pub cpus: Vec<CpuClock>,
}

/// A CPU's clock ticks since boot, whoever has used them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CpuClock {
    pub cpu: u32,
    pub busy: u64,
    pub total: u64,
}

/// The sums are over the rank and all below it. The rest is about the process that does its work, which behind a
/// wrapper is not the one that muster has started.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RankView {
    pub proc: Proc,
    pub pid: u32,
    /// As `ps` shows it.
    pub state: char,
    pub cpus: CpuSet,
    pub cpu: Duration,
    pub resident_bytes: u64,
    pub phase: Phase,
    pub is_in_fence: bool,
    /// If it was asked for: the main thread's frames from the innermost on, or why there are none.
    pub stack: Option<Result<Vec<Frame>, String>>,
}

/// One call on a rank's stack.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Frame {
    pub function: String,
    /// The file and line, for code with debug information.
    pub place: Option<String>,
}
