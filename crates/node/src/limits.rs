//! The limit on open files, which muster raises for itself and not for the ranks.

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
