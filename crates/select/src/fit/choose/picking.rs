//! The nodes taken so far, and what the job still needs.

use crate::fit::offer::NodeOffer;
use crate::need::Need;
use muster_model::resources::SharingMode;

#[derive(Clone, Copy, Debug)]
pub(in crate::fit) struct Pick {
    pub offer: NodeOffer,
    /// The most that the job takes of the offer.
    pub cpus: u32,
}

/// A choice of nodes that is under way.
pub(super) struct Picking<'a> {
    pub need: &'a Need,
    picks: Vec<Pick>,
    pub cpus_left: u64,
    pub devices_left: u64,
}

impl<'a> Picking<'a> {
    /// Starts with the required nodes.
    pub fn new(need: &'a Need, offers: &[NodeOffer]) -> Self {
        let devices_left = need.job_devices().map_or(0, |wanted| wanted.count);
        let mut picking = Self { need, picks: Vec::new(), cpus_left: need.cpus, devices_left };
        if !need.required.is_empty() {
            for offer in offers.iter().filter(|offer| offer.is_required) {
                picking.take(offer);
            }
        }
        picking
    }

    /// How many more nodes the job must have.
    pub fn nodes_needed(&self) -> u32 {
        self.need.nodes.min.saturating_sub(self.picks.len() as u32)
    }

    /// How many more nodes the job would like.
    pub fn nodes_wanted(&self) -> u32 {
        let wanted = if self.need.job_devices().is_some() { self.need.nodes.min } else { self.need.nodes.preferred };
        wanted.saturating_sub(self.picks.len() as u32)
    }

    pub fn nodes_allowed(&self) -> u32 {
        self.need.nodes.max - self.picks.len() as u32
    }

    pub fn is_over(&self) -> bool {
        self.nodes_allowed() == 0 || (self.nodes_wanted() == 0 && self.cpus_left == 0 && self.devices_left == 0)
    }

    pub fn is_covered_by(&self, cpus: u64, devices: u64) -> bool {
        cpus >= self.cpus_left && devices >= self.devices_left
    }

    pub fn is_completed_by(&self, offer: &NodeOffer) -> bool {
        self.is_covered_by(offer.cpus.into(), offer.job_devices)
    }

    /// A node gives all that it offers, less its smallest part for each node that must still follow.
    pub fn take(&mut self, offer: &NodeOffer) {
        let kept_back = u64::from(self.nodes_needed().saturating_sub(1)) * u64::from(offer.granule);
        let cpus = match self.need.sharing {
            SharingMode::Node => offer.cpus,
            _ if self.need.demand.spread => offer.cpus,
            _ => (self.cpus_left.saturating_sub(kept_back).min(offer.cpus.into()) as u32)
                .max(self.need.cpus_on(offer.node)),
        };
        let per_task = self.need.cpus_per_task;
        // CPUs that make no whole task do not count towards the job.
        let counted = if cpus == self.need.cpus_per_node { cpus } else { cpus - cpus % per_task };
        self.cpus_left = self.cpus_left.saturating_sub(counted.into());
        self.devices_left = self.devices_left.saturating_sub(offer.job_devices);
        self.picks.push(Pick { offer: *offer, cpus });
    }

    /// Takes offers in the order given. The last node that the job may have must cover the rest.
    pub fn take_in_turn<'o>(&mut self, offers: impl Iterator<Item = &'o NodeOffer>) {
        for offer in offers.filter(|offer| !offer.is_required) {
            if self.is_over() {
                return;
            }
            if self.nodes_allowed() > 1 || self.is_completed_by(offer) {
                self.take(offer);
            }
        }
    }

    pub fn finish(mut self) -> Option<Vec<Pick>> {
        // What was kept back for later nodes that then could not give it.
        for pick in &mut self.picks {
            let per_task = self.need.cpus_per_task;
            let more = u64::from((pick.offer.cpus / per_task - pick.cpus / per_task) * per_task).min(self.cpus_left);
            pick.cpus = (pick.cpus + (more as u32).next_multiple_of(per_task)).min(pick.offer.cpus);
            self.cpus_left -= more;
        }
        let ids = || self.picks.iter().map(|pick| pick.offer.node.index());
        let has_gaps = || ids().max().zip(ids().min()).is_some_and(|(last, first)| last - first >= self.picks.len());
        let is_enough = self.nodes_needed() == 0 && self.cpus_left == 0 && self.devices_left == 0;
        (is_enough && !(self.need.demand.contiguous && has_gaps())).then_some(self.picks)
    }
}
