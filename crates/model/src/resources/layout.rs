//! How a component's tasks are spread over its allocation, and what they are bound to.

use crate::{CpuSet, Level};
use serde::{Deserialize, Serialize};

/// How tasks are numbered and bound inside their allocation.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Layout {
    /// Number the tasks round the nodes instead of node by node.
    pub cyclic: bool,
    /// Fill each node before the next. `None` leaves it to the cluster.
    pub pack: Option<bool>,
    pub cpu_bind: CpuBind,
    pub gpu_bind: Option<GpuBind>,
    pub memory_bind: Option<MemoryBind>,
}

/// Lists are indexed by local rank, and wrap round.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CpuBind {
    /// To the task's own CPUs, where each task has some.
    #[default]
    Auto,
    None,
    /// To the objects that the task's CPUs lie in, as far as the job holds them.
    To(Level),
    /// To the CPU whose place on the node is the local rank.
    Rank,
    /// To these OS indexes.
    Cpus(Vec<CpuSet>),
    /// To these NUMA nodes; without a list, to each in turn.
    Domains(Vec<CpuSet>),
}

/// Lists are indexed by local rank, and wrap round.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GpuBind {
    /// Every task sees all of the job's GPUs on its node.
    None,
    /// The GPUs that are near the task's CPUs.
    Closest,
    /// One GPU for each group of this many tasks.
    Single(u32),
    /// This many GPUs for each task.
    PerTask(u32),
    /// Places among the job's GPUs on the node.
    Listed(Vec<CpuSet>),
}

/// A value of srun's `--mem-bind`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MemoryBind {
    /// Only the NUMA nodes of the task's CPUs.
    Local,
    /// Those first.
    PreferLocal,
}

/// A node's part in a [`deal`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hand {
    pub held: u32,
    pub most: u32,
    /// How many it gets in one round.
    pub step: u32,
}

/// Deals round the hands, skipping full ones, until they hold `total` together or all are full.
pub fn deal(hands: &mut [Hand], total: u64) {
    let room = |hand: &Hand| u64::from(hand.most.saturating_sub(hand.held));
    let mut left = total.saturating_sub(hands.iter().map(|hand| u64::from(hand.held)).sum());
    while left > 0 {
        let per_round: u64 = hands.iter().map(|hand| room(hand).min(hand.step.into())).sum();
        let Some(rounds) = left.checked_div(per_round) else { return };
        for hand in &mut *hands {
            let dealt = (rounds.max(1) * u64::from(hand.step)).min(room(hand)).min(left);
            hand.held += dealt as u32;
            left -= dealt;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::{collection::vec, prelude::*};

    proptest! {
        #[test]
        fn dealing_in_bulk_equals_dealing_round_by_round(shapes in vec((0..20u32, 1..4u32), 1..6), total in 0..80u64) {
            let mut hands: Vec<_> = shapes.iter().map(|&(most, step)| Hand { held: 0, most, step }).collect();
            let (mut slow, mut left) = (hands.clone(), total as u32);
            for turn in 0..20 * slow.len() {
                let hand = &mut slow[turn % shapes.len()];
                let dealt = hand.step.min(hand.most - hand.held).min(left);
                hand.held += dealt;
                left -= dealt;
            }
            deal(&mut hands, total);
            prop_assert_eq!(hands, slow);
        }
    }
}
