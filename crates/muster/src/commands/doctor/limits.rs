//! Which of a host's limits will bite a job that has a rank on each core.

use super::{Finding, Grade};
use muster_model::byte_size;
use muster_node::limits::Limits;
use muster_node::program::{Executable, Search};

/// What Open MPI's and MPICH's segments commonly grow to for each rank.
const SHARED_BYTES_PER_RANK: u64 = 64 << 20;
/// MPI libraries start a few threads of their own, and each counts as a process.
const THREADS_PER_RANK: u64 = 8;

pub fn examine(limits: &Limits, cores: u32) -> Vec<Finding> {
    let ranks = u64::from(cores);
    let judge = |is_enough: bool, grade, text: String, fix: &str| {
        if is_enough { Finding::ok(text) } else { Finding::with_fix(grade, text, fix) }
    };
    let count = |limit: Option<u64>| limit.map_or("unlimited".into(), |limit| limit.to_string());
    let (files, processes) = (Limits::open_files_for(ranks), ranks * THREADS_PER_RANK);
    let rdma = if limits.has_rdma { "and RDMA needs it unlimited" } else { "which matters only with RDMA" };
    // Rounded, so that hosts that differ a little share a section.
    let free = limits.free_shared_bytes.checked_ilog2().map_or(0, |power| 1 << power);
    vec![
        judge(
            limits.open_files.is_none_or(|limit| limit >= files),
            Grade::Problem,
            format!("open files: {}, and a rank on each core needs {files}", count(limits.open_files)),
            "raise 'nofile' in /etc/security/limits.conf, or give the container --ulimit nofile=65536",
        ),
        judge(
            limits.processes.is_none_or(|limit| limit >= processes),
            Grade::Problem,
            format!("processes: {}, and a rank on each core needs about {processes}", count(limits.processes)),
            "raise it with 'ulimit -u', or 'nproc' in /etc/security/limits.conf",
        ),
        judge(
            limits.locked_bytes.is_none() || !limits.has_rdma,
            Grade::Problem,
            format!("locked memory: {}, {rdma}", limits.locked_bytes.map_or("unlimited".into(), byte_size)),
            "set 'memlock' to unlimited in /etc/security/limits.conf, and LimitMEMLOCK=infinity for the batch daemon",
        ),
        judge(
            limits.free_shared_bytes >= ranks * SHARED_BYTES_PER_RANK,
            Grade::Note,
            format!(
                "/dev/shm: at least {} free; a rank on each core may use {}",
                byte_size(free),
                byte_size(ranks * SHARED_BYTES_PER_RANK)
            ),
            "a full /dev/shm ends ranks with SIGBUS; remount it with a larger size, or give the container --shm-size",
        ),
    ]
}

pub fn examine_debugging() -> Vec<Finding> {
    let path = std::env::var_os("PATH");
    let search = Search { first: &[], path: path.as_deref(), folders: ["/usr/bin".as_ref(); 2] };
    let tool = match ["eu-stack", "gdb"].into_iter().find(|tool| Executable::find(tool.as_ref(), search).is_ok()) {
        Some(tool) => Finding::ok(format!("'muster stacks' will use {tool}")),
        None => Finding::with_fix(Grade::Note, "'muster stacks' has no debugger", "install elfutils or gdb"),
    };
    let scope = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    let yama = ["2", "3"].contains(&scope.trim()).then(|| {
        Finding::with_fix(
            Grade::Note,
            "Yama keeps ordinary users from debugging",
            "have kernel.yama.ptrace_scope set to 1",
        )
    });
    [tool].into_iter().chain(yama).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_limit_is_judged_against_the_cores() {
        let grades = |limits, cores| examine(&limits, cores).iter().map(|finding| finding.grade).collect::<Vec<_>>();
        let tight = Limits {
            open_files: Some(256),
            processes: Some(256),
            locked_bytes: Some(1 << 16),
            free_shared_bytes: 64 << 20,
            has_rdma: true,
        };
        assert_eq!(grades(tight, 64), [Grade::Problem, Grade::Problem, Grade::Problem, Grade::Note]);
        assert_eq!(grades(Limits { has_rdma: false, ..tight }, 1), [Grade::Ok; 4]);
    }
}
