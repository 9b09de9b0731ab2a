//! Mappings onto the objects of each host: in cycles, or by a pattern.

use super::{Mapper, slots::spread_evenly};
use crate::hosts::SlotOffer;
use crate::policy::Binder;
use crate::{Refusal, count};
use muster_model::placement::Unit;
use muster_model::{CpuSet, Level};

/// One host's part in a mapping by objects.
struct Visit {
    host: usize,
    /// How many more ranks it is to get for now.
    quota: u32,
    /// The object that is next in its cycle.
    next: usize,
    is_out_of_cpus: bool,
}

impl Mapper<'_> {
    pub(super) fn by_object(&mut self, offers: Vec<SlotOffer>, level: Level) -> Result<(), Refusal> {
        let visit = |offer: &SlotOffer| Visit { host: offer.host, quota: offer.slots, next: 0, is_out_of_cpus: false };
        let mut visits: Vec<Visit> = offers.iter().map(visit).collect();
        self.fill_quotas(&mut visits, level)?;
        while self.left() > 0 {
            visits.retain(|visit| self.policy.oversubscribe && !visit.is_out_of_cpus && self.headroom(visit.host) > 0);
            if visits.is_empty() {
                return Err(self.out_of_cpus());
            }
            let limits: Vec<u32> = visits.iter().map(|visit| self.headroom(visit.host)).collect();
            // Cycles that span the hosts spread the ranks by themselves.
            let extras = if self.placement.span { limits } else { spread_evenly(self.left(), &limits) };
            for (visit, extra) in visits.iter_mut().zip(extras) {
                visit.quota = extra;
            }
            self.fill_quotas(&mut visits, level)?;
        }
        Ok(())
    }

    /// Host after host, or under span one cycle of each host in turn.
    fn fill_quotas(&mut self, visits: &mut [Visit], level: Level) -> Result<(), Refusal> {
        let mut open: Vec<&mut Visit> = visits.iter_mut().collect();
        while self.left() > 0 && !open.is_empty() {
            for visit in &mut open {
                while self.cycle(visit, level)? && !self.placement.span {}
            }
            open.retain(|visit| visit.quota > 0 && !visit.is_out_of_cpus);
        }
        Ok(())
    }

    /// Gives one rank to each object left in the host's cycle that has the CPUs, and says whether the host wants more.
    fn cycle(&mut self, visit: &mut Visit, level: Level) -> Result<bool, Refusal> {
        let host = visit.host;
        let objects = self.job_hosts.shape_of(visit.host).groups(level);
        let has_cpus = |mapper: &Self| objects.iter().any(|object| mapper.has_cpus_for_one(host, object));
        let binds = matches!(self.policy.binder, Binder::Object(_));
        for position in visit.next..objects.len() {
            if visit.quota == 0 || self.left() == 0 {
                return Ok(false);
            }
            if binds && !self.has_cpus_for_one(host, &objects[position]) && !has_cpus(self) {
                if self.placement.overload {
                    self.usage[host].taken = CpuSet::default();
                }
                if !has_cpus(self) {
                    visit.is_out_of_cpus = true;
                    return Ok(false);
                }
            }
            visit.next = (position + 1) % objects.len();
            if !binds || self.has_cpus_for_one(host, &objects[position]) {
                self.add_to_object(host, position as u32, &objects[position], binds)?;
                visit.quota -= 1;
            }
        }
        visit.is_out_of_cpus = objects.is_empty();
        Ok(!objects.is_empty())
    }

    pub(super) fn by_pattern(&mut self, offers: Vec<SlotOffer>, each: u32, unit: Unit) -> Result<(), Refusal> {
        for offer in &offers {
            let host = offer.host;
            let shape = self.job_hosts.shape_of(offer.host);
            let units = count::units_on(host, unit, self.job_hosts);
            let binds = self.binds(offer, u64::from(each) * units);
            let mut room = self.room(offer).min(self.left());
            for position in 0..units as u32 {
                let object =
                    if let Unit::Object(level) = unit { Some(&shape.groups(level)[position as usize]) } else { None };
                let fits = self.free_cpus(host, object) / self.program.width >= each;
                if room == 0 || binds && !fits && !self.placement.overload {
                    continue;
                }
                for _ in 0..each.min(room) {
                    match object {
                        Some(object) => {
                            if self.placement.overload && !self.has_cpus_for_one(host, object) {
                                self.usage[host].taken = self.usage[host].taken.difference(&object.members);
                            }
                            if binds && !self.has_cpus_for_one(host, object) {
                                return Err(self.out_of_cpus());
                            }
                            self.add_to_object(host, position, object, binds)?;
                        }
                        None if unit == Unit::Gpu => self.push(host, position, None),
                        None => self.add_to_host(host, binds)?,
                    }
                }
                room -= each.min(room);
            }
        }
        match self.left() {
            0 => Ok(()),
            _ => Err(Refusal::PatternTooSmall { asked: self.program.count, available: self.mapped(), each, unit }),
        }
    }
}
