//! Mappings that choose only the host: by slot and by node.

use super::Mapper;
use crate::Refusal;
use crate::hosts::SlotOffer;

/// Deals up to `ranks` to the takers in turn, each up to its limit, and says how many each got.
pub(crate) fn spread_evenly(mut ranks: u32, limits: &[u32]) -> Vec<u32> {
    let mut given = vec![0; limits.len()];
    let mut open: Vec<usize> = (0..limits.len()).filter(|&taker| limits[taker] > 0).collect();
    while ranks > 0 && !open.is_empty() {
        let rounds = (ranks / open.len() as u32).max(1);
        for &taker in &open {
            let more = rounds.min(limits[taker] - given[taker]).min(ranks);
            given[taker] += more;
            ranks -= more;
        }
        open.retain(|&taker| given[taker] < limits[taker]);
    }
    given
}

impl Mapper<'_> {
    pub(super) fn by_slot(&mut self, offers: Vec<SlotOffer>) -> Result<(), Refusal> {
        let binds: Vec<bool> = offers.iter().map(|offer| self.binds(offer, offer.slots.into())).collect();
        for (offer, &binds) in offers.iter().zip(&binds) {
            let ranks = offer.slots.min(self.ranks_with_cpus(offer.host, binds)).min(self.left());
            (0..ranks).try_for_each(|_| self.add_to_host(offer.host, binds))?;
        }
        if self.policy.oversubscribe {
            let limit =
                |(offer, &binds): (&SlotOffer, _)| self.room(offer).min(self.ranks_with_cpus(offer.host, binds));
            let limits: Vec<u32> = offers.iter().zip(&binds).map(limit).collect();
            for ((offer, binds), ranks) in offers.iter().zip(binds).zip(spread_evenly(self.left(), &limits)) {
                (0..ranks).try_for_each(|_| self.add_to_host(offer.host, binds))?;
            }
        }
        if self.left() > 0 { Err(self.out_of_cpus()) } else { Ok(()) }
    }

    pub(super) fn by_node(&mut self, offers: Vec<SlotOffer>) -> Result<(), Refusal> {
        let mut limits: Vec<u32> = offers.iter().map(|offer| self.room(offer)).collect();
        let shares = spread_evenly(self.left(), &limits);
        let binds: Vec<bool> =
            offers.iter().zip(shares).map(|(offer, share)| self.binds(offer, share.into())).collect();
        for ((limit, offer), &binds) in limits.iter_mut().zip(&offers).zip(&binds) {
            *limit = self.ranks_with_cpus(offer.host, binds).min(*limit);
        }
        for ((offer, binds), ranks) in offers.iter().zip(binds).zip(spread_evenly(self.left(), &limits)) {
            (0..ranks).try_for_each(|_| self.add_to_host(offer.host, binds))?;
        }
        if self.left() > 0 { Err(self.out_of_cpus()) } else { Ok(()) }
    }
}
