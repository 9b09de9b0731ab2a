//! Tells a batch system's signals from a user's.

/// The daemons that signal a job's processes, by the names that the kernel has for them.
const DAEMONS: [&str; 7] = ["slurmstepd", "slurmd", "pbs_mom", "res", "sbatchd", "sge_shepherd", "sge_execd"];

pub fn is_daemon_name(name: &str) -> bool {
    // Debian's have a suffix.
    DAEMONS.contains(&name.trim_end_matches("-wlm"))
}

/// Whether a signal's sender is one of those daemons. A site may hide other users' processes, but inside a job hardly
/// any other user can send a signal.
pub fn is_daemon(pid: i32, uid: u32) -> bool {
    match std::fs::read_to_string(format!("/proc/{pid}/comm")) {
        Ok(name) => is_daemon_name(name.trim_end()),
        Err(_) => uid != rustix::process::geteuid().as_raw() && crate::job::is_in_job(),
    }
}
