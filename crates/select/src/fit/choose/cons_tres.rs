//! select/cons_tres: jobs share nodes.

use super::picking::{Pick, Picking};
use super::runs::{NodeRun, take_around, take_runs, weight};
use super::{NodeOffer, NodeSelector};
use crate::need::Need;
use crate::site::Site;
use muster_model::resources::Tweak;
use std::cmp::Reverse;

/// Chooses nodes by the CPUs that they have free.
pub(super) struct ConsTres;

impl NodeSelector for ConsTres {
    fn tier(&self, _: &Site, offer: &NodeOffer) -> (u32, u32) {
        (offer.weight, 0)
    }

    fn choose(&self, site: &Site, need: &Need, offers: &[NodeOffer]) -> Option<Vec<Pick>> {
        let mut picking = Picking::new(need, offers);
        if site.cluster.policy.parameters.has(Tweak::LeastLoadedNode) && !need.demand.contiguous {
            let free_fraction = |offer: &NodeOffer| {
                (u64::from(offer.free_cpus) << 32) / u64::from(site.cluster.kind_of(offer.node).cpus())
            };
            let mut by_load: Vec<&NodeOffer> = offers.iter().collect();
            by_load.sort_by_cached_key(|offer| (weight(offer), Reverse(free_fraction(offer))));
            picking.take_in_turn(by_load.into_iter());
        } else {
            take_runs(&mut picking, offers, take_from);
        }
        picking.finish()
    }
}

fn take_from(picking: &mut Picking, run: &NodeRun) {
    if let Some(required_at) = run.required_at {
        return take_around(picking, run, required_at);
    }
    let complete = run.offers.iter().filter(|offer| picking.nodes_wanted() <= 1 && picking.is_completed_by(offer));
    match complete.min_by_key(|offer| offer.room) {
        Some(tightest) => picking.take(tightest),
        None => picking.take_in_turn(run.offers.iter()),
    }
}
