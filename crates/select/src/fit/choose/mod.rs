//! Which nodes a job gets: the two selectors, and what they share.

mod cons_tres;
mod linear;
mod picking;
mod runs;
mod tree;

pub(super) use picking::Pick;

use super::offer::NodeOffer;
use crate::need::Need;
use crate::site::Site;
use muster_model::resources::SelectorKind;
use std::borrow::Cow;

trait NodeSelector {
    /// Nodes are admitted tier by tier, lowest first, until the job fits.
    fn tier(&self, site: &Site, offer: &NodeOffer) -> (u32, u32);

    /// Chooses among offers that stand in the order of their positions.
    fn choose(&self, site: &Site, need: &Need, offers: &[NodeOffer]) -> Option<Vec<Pick>>;
}

/// The picks are in the order of the demand's host list, or else in configuration order.
pub(super) fn choose(site: &Site, need: &Need, offers: Vec<NodeOffer>) -> Option<Vec<Pick>> {
    if let Some(picks) = as_listed(need, &offers) {
        return Some(picks);
    }
    match site.cluster.policy.selector {
        SelectorKind::Linear => by_tiers(&linear::Linear, site, need, &offers),
        SelectorKind::ConsTres => by_tiers(&cons_tres::ConsTres, site, need, &offers),
    }
}

/// A host list is filled in its own order, as the mapper fills it.
fn as_listed(need: &Need, offers: &[NodeOffer]) -> Option<Vec<Pick>> {
    if need.listed.is_empty() || need.demand.max_switches.is_some() || lacks_required(need, offers) {
        return None;
    }
    let mut in_turn: Vec<&NodeOffer> = offers.iter().collect();
    in_turn.sort_by_key(|offer| need.listed[&offer.node].position);
    let mut picking = picking::Picking::new(need, offers);
    picking.take_in_turn(in_turn.into_iter());
    picking.finish()
}

fn lacks_required(need: &Need, offers: &[NodeOffer]) -> bool {
    offers.iter().filter(|offer| offer.is_required).count() < need.required.len()
}

fn by_tiers(selector: &impl NodeSelector, site: &Site, need: &Need, offers: &[NodeOffer]) -> Option<Vec<Pick>> {
    if lacks_required(need, offers) {
        return None;
    }
    if need.demand.contiguous && site.cluster.policy.selector == SelectorKind::ConsTres {
        return with_retries(selector, site, need, offers).map(in_order);
    }
    let mut tiers: Vec<_> = offers.chunk_by(|a, b| selector.tier(site, a) == selector.tier(site, b)).collect();
    tiers.sort_by_key(|alike| selector.tier(site, &alike[0]));
    let mut nodes = 0;
    let mut cpus = 0;
    for (number, alike) in tiers.iter().enumerate() {
        nodes += alike.iter().filter(|offer| !offer.is_required).count();
        cpus += alike.iter().map(|offer| u64::from(offer.cpus)).sum::<u64>();
        let tier = selector.tier(site, &alike[0]);
        let admitted = match tiers.get(number + 1) {
            None => Cow::Borrowed(offers),
            Some(next) if selector.tier(site, &next[0]) == tier => continue,
            Some(_) if nodes + need.required.len() < need.nodes.preferred as usize => continue,
            Some(_) if cpus < need.cpus && need.required.is_empty() => continue,
            Some(_) => offers.iter().filter(|it| it.is_required || selector.tier(site, it) <= tier).copied().collect(),
        };
        let found = if site.cluster.switches.is_empty() || need.demand.contiguous {
            with_retries(selector, site, need, &admitted)
        } else {
            tree::choose(site, need, &admitted, |offers| with_retries(selector, site, need, offers))
        };
        if found.is_some() {
            return found.map(in_order);
        }
    }
    None
}

fn in_order(mut picks: Vec<Pick>) -> Vec<Pick> {
    picks.sort_unstable_by_key(|pick| pick.offer.node);
    picks
}

/// A limit on the number of nodes can be used up on small offers, so these are left out, size by size.
fn with_retries(selector: &impl NodeSelector, site: &Site, need: &Need, offers: &[NodeOffer]) -> Option<Vec<Pick>> {
    let size = |offer: &NodeOffer| (offer.job_devices, offer.cpus);
    let mut offers = Cow::Borrowed(offers);
    let most_nodes = u64::from(need.nodes.max);
    loop {
        let (sum, largest) = offers.iter().fold((0, 0), |(sum, largest): (u64, u64), offer| {
            (sum + u64::from(offer.cpus), largest.max(offer.cpus.into()))
        });
        if offers.len() < need.nodes.min as usize || sum.min(largest * most_nodes) < need.cpus {
            return None;
        }
        if let Some(picks) = selector.choose(site, need, &offers) {
            return Some(picks);
        }
        let smallest = offers.iter().filter(|offer| !offer.is_required).map(size).min()?;
        let could_help = |offer: &NodeOffer| u64::from(offer.cpus) + largest * (most_nodes - 1) >= need.cpus;
        offers.to_mut().retain(|offer| offer.is_required || (size(offer) > smallest && could_help(offer)));
    }
}
