//! Ranking: the order of the processes. It renumbers them, and never moves one.

use crate::hosts::Cluster;
use crate::policy::Policy;
use crate::process::Process;
use muster_model::placement::Ranking;

/// Programs are numbered in turn, and hosts count in the order of their first use.
pub fn rank(processes: &mut [Process], policy: &Policy, cluster: &Cluster) {
    let Some(ranking) = policy.ranking else { return };
    let (mut host_order, mut hosts_used) = (vec![None; cluster.hosts.len()], 0..);
    for process in &*processes {
        host_order[process.host.index()].get_or_insert_with(|| hosts_used.next());
    }
    let by_host = |process: &Process| host_order[process.host.index()].flatten().unwrap_or(0);
    let by_object = |process: &Process| process.object;

    for program in processes.chunk_by_mut(|a, b| a.app == b.app) {
        match (ranking, policy.mapped_level()) {
            (Ranking::Object(level), Some(mapped)) if level <= mapped => {
                let by_holder = |process: &Process| {
                    let shape = cluster.shape_of(process.host.index());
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

fn sort(processes: &mut [Process], key: impl Fn(&Process) -> u32) {
    sort_by_keys(processes, &processes.iter().map(key).collect::<Vec<_>>());
}

/// Takes one process from each run of neighbours in the same group, round after round.
fn interleave<G: PartialEq>(processes: &mut [Process], group: impl Fn(&Process) -> G) {
    let rounds = processes.chunk_by(|a, b| group(a) == group(b)).flat_map(|run| 0..run.len() as u32);
    sort_by_keys(processes, &rounds.collect::<Vec<_>>());
}

/// A stable counting sort: keys are small, and planning stays linear in the number of ranks.
fn sort_by_keys(processes: &mut [Process], keys: &[u32]) {
    if keys.is_sorted() {
        return;
    }
    let mut starts = vec![0u32; keys.iter().max().map_or(0, |&most| most as usize + 2)];
    keys.iter().for_each(|&key| starts[key as usize + 1] += 1);
    (1..starts.len()).for_each(|key| starts[key] += starts[key - 1]);
    for (process, &key) in Vec::from(&*processes).into_iter().zip(keys) {
        processes[starts[key as usize] as usize] = process;
        starts[key as usize] += 1;
    }
}
