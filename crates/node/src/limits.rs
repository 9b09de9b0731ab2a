//! The limits that a job may run into. muster raises the one on open files for itself, and not for the ranks.

use muster_model::CallerLimits;
use rustix::fs::Mode;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use std::sync::OnceLock;

/// Raises the soft limit to the hard one, and gives the limit with which muster was started.
pub fn raise_open_files() -> Rlimit {
    static ORIGINAL: OnceLock<Rlimit> = OnceLock::new();
    *ORIGINAL.get_or_init(|| {
        let original = getrlimit(Resource::Nofile);
        // Without the higher limit, a large job is refused with a message of its own.
        let _ = setrlimit(Resource::Nofile, Rlimit { current: original.maximum, ..original });
        original
    })
}

/// This process's own, as they were when it started. It must have one thread, since the umask is read by setting it.
pub fn of_caller() -> CallerLimits {
    let umask = rustix::process::umask(Mode::RWXG | Mode::RWXO);
    rustix::process::umask(umask);
    CallerLimits {
        umask: umask.bits(),
        stack_bytes: getrlimit(Resource::Stack).current,
        core_bytes: getrlimit(Resource::Core).current,
        open_files: raise_open_files().current,
    }
}

/// The limits to set for ranks that this process starts: the caller's, as far as the hard limits here allow.
pub(crate) fn for_ranks(caller: CallerLimits) -> Vec<(Resource, Rlimit)> {
    let change = |(resource, wanted): (Resource, Option<u64>)| {
        let own = getrlimit(resource);
        let current = wanted.into_iter().chain(own.maximum).min();
        (current != own.current).then_some((resource, Rlimit { current, ..own }))
    };
    let wanted = [
        (Resource::Stack, caller.stack_bytes),
        (Resource::Core, caller.core_bytes),
        (Resource::Nofile, caller.open_files),
    ];
    wanted.into_iter().filter_map(change).collect()
}

/// `None` stands for no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Limits {
    /// The hard limit.
    pub open_files: Option<u64>,
    pub processes: Option<u64>,
    pub locked_bytes: Option<u64>,
    /// Zero if /dev/shm is missing.
    pub free_shared_bytes: u64,
    pub has_rdma: bool,
}

impl Limits {
    /// Those that ranks started from this process would meet.
    pub fn own() -> Self {
        Self {
            open_files: getrlimit(Resource::Nofile).maximum,
            processes: getrlimit(Resource::Nproc).current,
            locked_bytes: getrlimit(Resource::Memlock).current,
            free_shared_bytes: rustix::fs::statvfs("/dev/shm").map_or(0, |disk| disk.f_bavail * disk.f_frsize),
            has_rdma: std::fs::read_dir("/sys/class/infiniband").is_ok_and(|mut devices| devices.next().is_some()),
        }
    }

    /// What a shepherd holds open: for each rank a pidfd, a wire-up socket and two streams.
    pub fn open_files_for(ranks: u64) -> u64 {
        ranks * 4 + 32
    }
}
