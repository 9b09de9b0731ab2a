//! Merges the nodes' arrivals at a fence, at each step on their way up a tree and at its root.

use crate::{FenceArrival, FenceId, RangeSet};
use std::collections::HashMap;

/// The fences at which some nodes have arrived, but not all.
#[derive(Debug, Default)]
pub struct Gather(HashMap<FenceId, FenceArrival>);

impl Gather {
    /// Gives one arrival for all the fence's nodes in `below`, once the last of them is in.
    pub fn add(&mut self, arrival: FenceArrival, below: &RangeSet) -> Option<FenceArrival> {
        let merged = match self.0.remove(&arrival.fence) {
            None => arrival,
            Some(mut earlier) => {
                earlier.arrived.insert_all(&arrival.arrived);
                earlier.puts.extend(arrival.puts);
                earlier
            }
        };
        if merged.nodes.intersection(below) == merged.arrived {
            return Some(merged);
        }
        self.0.insert(merged.fence.clone(), merged);
        None
    }

    /// Forgets what has been gathered for the fence, and gives it.
    pub fn take(&mut self, fence: &FenceId) -> Option<FenceArrival> {
        self.0.remove(fence)
    }

    pub fn unfinished(&self) -> impl Iterator<Item = &FenceArrival> {
        self.0.values()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{FenceKey, Procs};

    #[test]
    fn a_subtree_waits_only_for_its_own_members() {
        let fence = FenceId { key: FenceKey { members: Procs::default(), purpose: String::new() }, round: 0 };
        let from = |node: u32| FenceArrival {
            fence: fence.clone(),
            nodes: [0, 2, 4].into_iter().collect(),
            arrived: RangeSet::one(node),
            puts: vec![(format!("key{node}"), "value".into())],
        };
        let mut gather = Gather::default();
        let below = (1..5).into();
        assert_eq!(gather.add(from(4), &below), None);
        let merged = gather.add(from(2), &below).unwrap();
        assert_eq!((merged.arrived.to_string(), merged.puts.len()), ("2,4".into(), 2));
    }
}
