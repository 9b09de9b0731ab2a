//! The shape of the tree of agents.

/// Cuts the hosts into at most `fanout` runs whose lengths differ by one at most. The first of each run becomes a
/// child, and does the same with the rest. Neighbours stay together, since they tend to share a switch.
pub fn branches<T>(hosts: Vec<T>, fanout: u32) -> Vec<Vec<T>> {
    let total = hosts.len();
    let count = hosts.len().min(fanout as usize);
    let mut hosts = hosts.into_iter();
    (0..count).map(|index| hosts.by_ref().take(total / count + usize::from(index < total % count)).collect()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn depth(hosts: Vec<u32>, fanout: u32) -> u32 {
        branches(hosts, fanout).into_iter().map(|branch| 1 + depth(branch[1..].to_vec(), fanout)).max().unwrap_or(0)
    }

    proptest! {
        #[test]
        fn every_host_is_reached_once_at_logarithmic_depth(count in 1..3000u32, fanout in 2..70u32) {
            let hosts: Vec<_> = (0..count).collect();
            prop_assert_eq!(&branches(hosts.clone(), fanout).concat(), &hosts);
            prop_assert!(depth(hosts, fanout) <= count.ilog(fanout) + 1);
        }
    }
}
