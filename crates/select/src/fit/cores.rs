//! Which cores of a node a job gets.

use super::offer::CandidateNode;
use muster_model::CpuSet;
use muster_model::resources::{CoreOrder, Hand, deal};
use std::cmp::Reverse;

/// For each socket, the cores that the job may take, lowest first.
pub(super) struct Free(Vec<Vec<u32>>);

impl Free {
    pub fn of(node: &CandidateNode, near: Option<&CpuSet>) -> Self {
        let CandidateNode { need, kind, used, .. } = *node;
        let first_cpu = |core: u32| core * kind.threads_per_core;
        let is_free = |core: &u32| !used.cpus.contains(first_cpu(*core));
        let most_cpus = need.demand.tasks_per_socket.map_or(u32::MAX, |tasks| tasks.saturating_mul(need.cpus_per_task));
        let mut sockets_left =
            if need.whole_sockets { node.affordable_cores() / kind.cores_per_socket } else { u32::MAX };
        let socket = |socket: u32| {
            let cores = socket * kind.cores_per_socket..(socket + 1) * kind.cores_per_socket;
            let has_job = |core: u32| !is_free(&core) && !kind.system_cpus.contains(first_cpu(core));
            if sockets_left == 0 || (need.whole_sockets && cores.clone().any(has_job)) {
                return Vec::new();
            }
            let mut usable = Vec::with_capacity(cores.len());
            usable.extend(cores.filter(is_free).filter(|&core| near.is_none_or(|near| near.contains(first_cpu(core)))));
            usable.truncate(most_cpus.div_ceil(need.threads(kind)) as usize);
            sockets_left -= u32::from(!usable.is_empty());
            usable
        };
        Self((0..kind.sockets).map(socket).collect())
    }

    pub fn count(&self) -> u32 {
        self.0.iter().map(|cores| cores.len() as u32).sum()
    }

    /// Drops the highest core of the socket with the most until `cores` are left.
    pub fn cut_to(&mut self, cores: u32) {
        for _ in cores..self.count() {
            self.0.iter_mut().min_by_key(|cores| Reverse(cores.len())).and_then(Vec::pop);
        }
    }

    /// All threads of the cores that hold `cpus` of the job's CPUs, which must be there.
    pub fn pick(&self, node: &CandidateNode, cpus: u32) -> CpuSet {
        let CandidateNode { need, kind, .. } = *node;
        let threads = need.threads(kind);
        let per_task = need.cpus_per_task;
        let cores = cpus.div_ceil(threads);
        let mut hands: Vec<Hand> =
            self.0.iter().map(|free| Hand { held: 0, most: free.len() as u32, step: 1 }).collect();
        match need.core_order {
            CoreOrder::Block => fill_sockets(&mut hands, cores),
            CoreOrder::Cyclic if need.sockets_in_turn => {
                let step = per_task.div_ceil(threads);
                let mut by_tasks: Vec<_> =
                    hands.iter().map(|hand| Hand { held: 0, most: hand.most / step * step, step }).collect();
                deal(&mut by_tasks, cores.into());
                hands.iter_mut().zip(by_tasks).for_each(|(hand, dealt)| hand.held = dealt.held);
            }
            CoreOrder::Cyclic if need.demand.cpus_per_task > Some(1) => {
                let mut tasks_left = cpus / per_task;
                let mut cores_left = cores;
                for hand in &mut hands {
                    let tasks = tasks_left.min(hand.most * threads / per_task);
                    hand.held = (tasks * per_task).div_ceil(threads).min(cores_left);
                    tasks_left -= tasks;
                    cores_left -= hand.held;
                }
            }
            CoreOrder::Cyclic | CoreOrder::FullCyclic => {}
        }
        deal(&mut hands, cores.into());

        let width = kind.threads_per_core * if need.whole_sockets { kind.cores_per_socket } else { 1 };
        let picked = self.0.iter().zip(&hands).flat_map(|(free, hand)| &free[..hand.held as usize]);
        let firsts = picked.map(|core| core * kind.threads_per_core / width * width);
        firsts.flat_map(|first| first..first + width).filter(|&cpu| !kind.system_cpus.contains(cpu)).collect()
    }
}

/// Takes the tightest socket that covers the need, or else the roomiest and goes on.
fn fill_sockets(hands: &mut [Hand], mut cores: u32) {
    while cores > 0 {
        let untouched = hands.iter_mut().filter(|hand| hand.held == 0 && hand.most > 0);
        let Some(hand) = untouched.min_by_key(|hand| (hand.most < cores, hand.most.abs_diff(cores))) else { return };
        hand.held = hand.most.min(cores);
        cores -= hand.held;
    }
}
