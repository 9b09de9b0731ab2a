//! Keeps a job below as low a switch as will hold it, and on few leaves.

use super::{NodeOffer, Pick};
use crate::need::Need;
use crate::site::Site;
use std::collections::BTreeSet;

/// Lets `select` try the nodes below each switch, the lowest and tightest first, with each leaf as one run.
pub(super) fn choose(
    site: &Site,
    need: &Need,
    offers: &[NodeOffer],
    select: impl Fn(&[NodeOffer]) -> Option<Vec<Pick>>,
) -> Option<Vec<Pick>> {
    let switches = &site.cluster.switches;
    let mut below = vec![Vec::new(); switches.len()];
    for offer in offers {
        for &switch in site.switches_above[offer.node.index()].iter() {
            below[switch as usize].push(*offer);
        }
    }
    let mut groups: Vec<(u32, Vec<NodeOffer>)> = switches.iter().map(|switch| switch.level).zip(below).collect();
    // Nodes without a switch in common can still reach each other, so all of them are the last resort.
    groups.push((u32::MAX, offers.to_vec()));
    groups.retain(|(_, group)| group.iter().filter(|offer| offer.is_required).count() == need.required.len());
    let wanted = (need.nodes.preferred as usize).min(offers.len());
    groups.sort_by_cached_key(|(level, group)| {
        (group.len() < wanted, *level, group.iter().map(|offer| u64::from(offer.cpus)).sum::<u64>())
    });
    groups.into_iter().find_map(|(_, mut group)| {
        group.sort_by_key(|offer| site.leaf_of(offer.node));
        let mut position = 0;
        for leaf in group.chunk_by_mut(|a, b| site.leaf_of(a.node) == site.leaf_of(b.node)) {
            for (offer, position) in leaf.iter_mut().zip(position..) {
                offer.position = position;
            }
            position += leaf.len() as u32 + 1;
        }
        let picks = select(&group)?;
        let leaves: BTreeSet<_> = picks.iter().map(|pick| site.leaf_of(pick.offer.node)).collect();
        need.demand.max_switches.is_none_or(|most| leaves.len() <= most as usize).then_some(picks)
    })
}
