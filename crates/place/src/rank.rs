//! Ranking: the order of the processes. It renumbers them, and never moves one.

use crate::hosts::JobHosts;
use crate::policy::MapPolicy;
use crate::process::MappedProcess;
use muster_model::placement::Ranking;

/// Programs are numbered in turn, and hosts count in the order of their first use.
pub fn rank(processes: &mut [MappedProcess], policy: &MapPolicy, job_hosts: &JobHosts) {
    let Some(ranking) = policy.ranking else { return };
    let mut host_order = vec![None; job_hosts.hosts.len()];
    let mut hosts_used = 0..;
    for process in &*processes {
        host_order[process.host.index()].get_or_insert_with(|| hosts_used.next());
    }
    let by_host = |process: &MappedProcess| host_order[process.host.index()].flatten().unwrap_or(0);
    let by_object = |process: &MappedProcess| process.object;

    for program in processes.chunk_by_mut(|a, b| a.app == b.app) {
        match (ranking, policy.mapped_level()) {
            (Ranking::Object(level), Some(mapped)) if level <= mapped => {
                let by_holder = |process: &MappedProcess| {
                    let shape = job_hosts.shape_of(process.host.index());
                    shape.holder(level, &shape.groups(mapped)[process.object as usize].threads).unwrap_or(0)
                };
                sort(program, by_holder);
                sort(program, by_host);
                interleave(program, |process| (process.host, by_holder(process)));
                sort(program, by_host);
            }
            (Ranking::Slot, _) => sort(program, by_host),
            (Ranking::Node, _) => {
                sort(program, by_host);
                interleave(program, |process| process.host);
            }
            (Ranking::Fill | Ranking::Span | Ranking::Object(_), _) => {
                sort(program, by_object);
                sort(program, by_host);
                if ranking == Ranking::Span {
                    interleave(program, |process| (process.host, process.object));
                }
            }
        }
    }
}

fn sort(processes: &mut [MappedProcess], key: impl Fn(&MappedProcess) -> u32) {
    sort_by_keys(processes, &processes.iter().map(key).collect::<Vec<_>>());
}

/// Takes one process from each run of neighbours in the same group, round after round.
fn interleave<G: PartialEq>(processes: &mut [MappedProcess], group: impl Fn(&MappedProcess) -> G) {
    let rounds = processes.chunk_by(|a, b| group(a) == group(b)).flat_map(|run| 0..run.len() as u32);
    sort_by_keys(processes, &rounds.collect::<Vec<_>>());
}

/// A stable counting sort: keys are small, and planning stays linear in the number of ranks.
fn sort_by_keys(processes: &mut [MappedProcess], keys: &[u32]) {
    if keys.is_sorted() {
        return;
    }
    let mut starts = vec![0u32; keys.iter().max().map_or(0, |&most| most as usize + 2)];
    for &key in keys.iter() {
        starts[key as usize + 1] += 1;
    }
    for key in 1..starts.len() {
        starts[key] += starts[key - 1];
    }
    for (process, &key) in Vec::from(&*processes).into_iter().zip(keys) {
        processes[starts[key as usize] as usize] = process;
        starts[key as usize] += 1;
    }
}
