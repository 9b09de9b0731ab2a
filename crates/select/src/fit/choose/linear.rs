//! select/linear: jobs get whole nodes.

use super::picking::{Pick, Picking};
use super::runs::{take_around, take_runs};
use super::{NodeOffer, NodeSelector};
use crate::need::Need;
use crate::site::Site;
use std::cmp::Reverse;

/// Chooses among idle nodes, which are taken whole.
pub(super) struct Linear;

impl NodeSelector for Linear {
    fn tier(&self, site: &Site, offer: &NodeOffer) -> (u32, u32) {
        (offer.weight, if site.cluster.switches.is_empty() { site.cluster.kind_of(offer.node).line } else { 0 })
    }

    fn choose(&self, _: &Site, need: &Need, offers: &[NodeOffer]) -> Option<Vec<Pick>> {
        let mut picking = Picking::new(need, offers);
        let sizes = || offers.iter().filter(|offer| !offer.is_required).map(|offer| u64::from(offer.cpus));
        let smallest = sizes().min().unwrap_or(0);
        let largest = sizes().max().unwrap_or(0);
        let smallest_would_do = smallest * u64::from(picking.nodes_wanted()) >= picking.cpus_left;
        if smallest < largest && !smallest_would_do && !need.demand.contiguous {
            let mut by_size: Vec<&NodeOffer> = offers.iter().collect();
            by_size.sort_by_key(|offer| Reverse(offer.cpus));
            picking.take_in_turn(by_size.into_iter());
        } else {
            // The tiers have dealt with weights, so that runs go by position alone.
            let unweighted: Vec<NodeOffer> =
                offers.iter().map(|offer| NodeOffer { weight: 0, gpus: 0, ..*offer }).collect();
            take_runs(&mut picking, &unweighted, |picking, run| {
                take_around(picking, run, run.required_at.unwrap_or(0))
            });
        }
        picking.finish()
    }
}
