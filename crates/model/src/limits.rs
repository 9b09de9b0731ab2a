//! What ranks inherit from the command that was typed, besides its variables and folder.

use serde::{Deserialize, Serialize};

/// The umask and the soft limits that travel with a job. `None` stands for no limit.
///
/// The other limits stay behind, since a login node's are often too tight for a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CallerLimits {
    pub umask: u32,
    pub stack_bytes: Option<u64>,
    pub core_bytes: Option<u64>,
    pub open_files: Option<u64>,
}
