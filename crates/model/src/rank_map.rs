//! Which node and which program every rank of a world belongs to, small enough to send to every node.

use crate::{AppId, LocalRank, NodeId, Rank};
use serde::{Deserialize, Serialize};

/// Consecutive ranks dealt `each` at a time to `nodes` consecutive nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Block {
    pub first_rank: u32,
    pub first_node: u32,
    pub nodes: u32,
    pub each: u32,
}

impl Block {
    fn ranks_on(&self, NodeId(node): NodeId) -> std::ops::Range<u32> {
        match node.checked_sub(self.first_node).filter(|&step| step < self.nodes) {
            Some(step) => self.first_rank + step * self.each..self.first_rank + (step + 1) * self.each,
            None => 0..0,
        }
    }
}

/// The node and the program of every rank, stored in blocks.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RankMap {
    blocks: Vec<Block>,
    /// The first rank of each stretch of ranks that run the same program.
    apps: Vec<(Rank, AppId)>,
    size: u32,
}

impl RankMap {
    /// Adds the next rank.
    pub fn push(&mut self, NodeId(node): NodeId, app: AppId) {
        match self.blocks.last_mut() {
            Some(last) if last.nodes == 1 && last.first_node == node => last.each += 1,
            _ => {
                self.merge_last();
                self.blocks.push(Block { first_rank: self.size, first_node: node, nodes: 1, each: 1 });
            }
        }
        if self.apps.last().is_none_or(|&(_, last)| last != app) {
            self.apps.push((Rank(self.size), app));
        }
        self.size += 1;
    }

    /// The newest block stays apart until it has stopped growing.
    fn merge_last(&mut self) {
        if let [.., earlier, last] = &mut self.blocks[..]
            && earlier.each == last.each
            && earlier.first_node + earlier.nodes == last.first_node
        {
            earlier.nodes += last.nodes;
            self.blocks.pop();
        }
    }

    pub fn size(&self) -> u32 {
        self.size
    }

    pub fn blocks(&self) -> &[Block] {
        &self.blocks
    }

    /// Panics if the rank is not in the world, as do the other look-ups by rank.
    pub fn node_of(&self, Rank(rank): Rank) -> NodeId {
        assert!(rank < self.size);
        let block = self.blocks[self.blocks.partition_point(|block| block.first_rank <= rank) - 1];
        NodeId(block.first_node + (rank - block.first_rank) / block.each)
    }

    pub fn app_of(&self, rank: Rank) -> AppId {
        self.apps[self.apps.partition_point(|&(first, _)| first <= rank) - 1].1
    }

    pub fn local_rank_of(&self, rank: Rank) -> LocalRank {
        LocalRank(self.ranks_on(self.node_of(rank)).take_while(|&other| other < rank).count() as u32)
    }

    /// In rising order.
    pub fn ranks_on(&self, node: NodeId) -> impl Iterator<Item = Rank> + '_ {
        self.blocks.iter().flat_map(move |block| block.ranks_on(node)).map(Rank)
    }

    /// The stretches of consecutive ranks that run one program.
    pub fn app_runs(&self) -> impl Iterator<Item = (AppId, std::ops::Range<u32>)> + '_ {
        let ends = self.apps.iter().skip(1).map(|(first, _)| first.0).chain([self.size]);
        self.apps.iter().zip(ends).map(|(&(first, app), end)| (app, first.0..end))
    }

    /// Every rank's node, in rank order.
    pub fn nodes(&self) -> impl Iterator<Item = NodeId> + '_ {
        self.blocks.iter().flat_map(|block| {
            let nodes = block.first_node..block.first_node + block.nodes;
            nodes.flat_map(|node| std::iter::repeat_n(NodeId(node), block.each as usize))
        })
    }
}

impl FromIterator<(NodeId, AppId)> for RankMap {
    fn from_iter<I: IntoIterator<Item = (NodeId, AppId)>>(ranks: I) -> Self {
        let mut map = Self::default();
        ranks.into_iter().for_each(|(node, app)| map.push(node, app));
        map.merge_last();
        map
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::{collection::vec, prelude::*};

    #[test]
    fn regular_layouts_take_few_blocks() {
        let blocks = |node_of: fn(u32) -> u32| {
            (0..100_000).map(|rank| (NodeId(node_of(rank)), AppId(0))).collect::<RankMap>().blocks().len()
        };
        assert_eq!(blocks(|rank| rank / 100), 1);
        assert_eq!(blocks(|rank| rank % 1000), 100);
    }

    proptest! {
        #[test]
        fn answers_as_the_full_table_would(table in vec((0..4u32, 0..3u32), 1..60)) {
            let map: RankMap = table.iter().map(|&(node, app)| (NodeId(node), AppId(app))).collect();
            prop_assert!(map.nodes().eq(table.iter().map(|&(node, _)| NodeId(node))));
            for (rank, &(node, app)) in (0..).map(Rank).zip(&table) {
                prop_assert_eq!((map.node_of(rank), map.app_of(rank)), (NodeId(node), AppId(app)));
                prop_assert_eq!(map.ranks_on(NodeId(node)).nth(map.local_rank_of(rank).index()), Some(rank));
                prop_assert!(map.app_runs().any(|(id, ranks)| id == AppId(app) && ranks.contains(&rank.0)));
            }
        }
    }
}
