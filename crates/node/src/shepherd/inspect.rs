//! Looks at the running ranks and at the node's CPUs.

use super::ranks::Running;
use crate::descendants::{Census, Process};
use crate::machine;
use crate::program::is_mpi_library;
use muster_message::{CpuClock, NodeView, RankView};
use muster_wireup::Server;
use rustix::process::Pid;
use std::collections::HashMap;
use std::{fs, time::Duration};

/// `is_thorough` spends time on finding the process that has loaded MPI.
pub fn view<'a>(ranks: impl Iterator<Item = &'a Running>, server: &Server, is_thorough: bool) -> NodeView {
    let census = Census::take_quickly();
    let children: HashMap<_, _> = census.children().into_iter().map(|child| (child.pid, child)).collect();
    let view = |rank: &Running| {
        let family = census.families(vec![*children.get(&rank.pid.as_raw_pid())?]);
        let is_wrapped = family.len() > 1;
        let with_mpi = family.iter().find(|process| is_thorough && is_wrapped && has_loaded_mpi(process));
        let worker = with_mpi.or(family.iter().max_by_key(|process| (process.state != 'Z', process.resident_pages)))?;
        let (ticks, pages) = family.iter().fold((0, 0), |sums, one| (sums.0 + one.cpu, sums.1 + one.resident_pages));
        let (phase, is_in_fence) = server.progress(rank.proc);
        Some(RankView {
            proc: rank.proc,
            pid: worker.pid as u32,
            state: worker.state,
            cpus: machine::affinity(Pid::from_raw(worker.pid)).unwrap_or_default(),
            cpu: Duration::from_millis(ticks * 1000 / rustix::param::clock_ticks_per_second()),
            resident_bytes: pages * rustix::param::page_size() as u64,
            phase,
            is_in_fence,
            stack: None,
        })
    };
    let allowed = machine::affinity(None).unwrap_or_default();
    let clocks = fs::read_to_string("/proc/stat").unwrap_or_default();
    let cpus = clocks.lines().filter_map(read_clock).filter(|clock| allowed.contains(clock.cpu)).collect();
    NodeView { ranks: ranks.filter_map(view).collect(), cpus }
}

fn has_loaded_mpi(process: &Process) -> bool {
    let maps = fs::read(format!("/proc/{}/maps", process.pid)).unwrap_or_default();
    String::from_utf8_lossy(&maps).lines().filter_map(|line| line.rsplit('/').next()).any(is_mpi_library)
}

/// A line of /proc/stat, whose fourth and fifth counts are idle time and whose counts after the eighth are repeats.
fn read_clock(line: &str) -> Option<CpuClock> {
    let (cpu, counts) = line.strip_prefix("cpu")?.split_once(' ')?;
    let counts: Vec<u64> = counts.split(' ').take(8).map(|count| count.parse().ok()).collect::<Option<_>>()?;
    let total = counts.iter().sum();
    Some(CpuClock { cpu: cpu.parse().ok()?, busy: total - counts.get(3..5)?.iter().sum::<u64>(), total })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_single_cpus_line_is_a_clock() {
        assert_eq!(read_clock("cpu3 1 2 3 40 50 6 7 8 900 0"), Some(CpuClock { cpu: 3, busy: 27, total: 117 }));
        assert_eq!(read_clock("cpu  1 2 3 40 50 6 7 8 900 0"), None);
    }
}
