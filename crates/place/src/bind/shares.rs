//! Equal, contiguous shares of CPUs: of the whole host, or of those beside each rank's GPUs.

use super::OnHost;
use crate::Refusal;
use muster_model::placement::Unit;
use muster_model::{CpuSet, Level};
use std::num::NonZeroU32;

impl OnHost<'_> {
    /// If the CPUs do not suffice, no rank is bound.
    pub(super) fn share_host(&mut self) {
        let all: Vec<usize> = (0..self.ranks.len()).collect();
        let widths = self.widths(&all, self.shape.cpus.len(), None);
        let fits = total(&widths) <= self.shape.cpus.len() as u64;
        let mut free = self.shape.whole.members.iter();
        for (rank, width) in self.ranks.iter_mut().zip(widths) {
            rank.cpus = fits.then(|| self.sets.id(&self.shape.threads_of(free.by_ref().take(width as usize))));
            rank.share = NonZeroU32::new(width);
        }
    }

    /// With a `level`, a rank takes one CPU in place of a share, and is bound to the object that holds it.
    pub(super) fn share_beside_gpus(&mut self, level: Option<Level>) -> Result<(), Refusal> {
        let shape = self.shape;
        let placement = &self.request.placement;
        let mut taken = CpuSet::default();
        for (near, members) in self.neighbourhoods() {
            let inside = |cpu: &u32| shape.cpus[*cpu as usize].intersects(&near);
            let mut free: Vec<u32> = shape.whole.members.iter_without(&taken).filter(inside).collect();
            let widths = self.widths(&members, free.len(), level.map(|_| 1));
            if total(&widths) > free.len() as u64 {
                if self.policy.is_default_binding {
                    for rank in &mut self.ranks {
                        rank.cpus = None;
                        rank.share = NonZeroU32::new(1);
                    }
                    return Ok(());
                }
                let asked = total(&widths).try_into().unwrap_or(u32::MAX);
                let available = free.len() as u32;
                free = shape.whole.members.iter().filter(inside).collect();
                if !placement.overload || widths.iter().any(|&width| width as usize > free.len()) {
                    return Err(Refusal::TooFewCpusNearGpus {
                        host: self.job_hosts.name_of(self.host),
                        asked,
                        available,
                    });
                }
            }
            let mut free = free.into_iter().cycle();
            for (member, width) in members.into_iter().zip(widths) {
                let cpus: Vec<u32> = free.by_ref().take(width as usize).collect();
                taken.extend(cpus.iter().copied());
                let mut threads = shape.threads_of(cpus);
                if let Some(level) = level.filter(|_| width == 1) {
                    let missing =
                        || Refusal::NoSuchLevel { host: self.job_hosts.name_of(self.host), unit: Unit::Object(level) };
                    threads = shape.groups(level)[shape.holder(level, &threads).ok_or_else(missing)? as usize]
                        .threads
                        .clone();
                }
                self.ranks[member].cpus = Some(self.sets.id(&threads));
                self.ranks[member].share = NonZeroU32::new(width).filter(|_| level.is_none());
            }
        }
        Ok(())
    }

    /// The ranks that have the same hardware threads beside their GPUs. Those with the least choice come first.
    fn neighbourhoods(&self) -> Vec<(CpuSet, Vec<usize>)> {
        let mut found: Vec<(CpuSet, Vec<usize>)> = Vec::new();
        for (member, rank) in self.ranks.iter().enumerate() {
            let near = self.threads_beside(rank.gpus.iter().flat_map(|&gpus| self.sets[gpus].iter()));
            match found.iter_mut().find(|(threads, _)| *threads == near) {
                Some((_, members)) => members.push(member),
                None => found.push((near, vec![member])),
            }
        }
        found.sort_by_key(|(threads, _)| threads.len());
        found
    }

    /// How many of `cpus` each member gets: what its program asks for, else `usual`, else an equal part of the rest.
    fn widths(&self, members: &[usize], cpus: usize, usual: Option<u32>) -> Vec<u32> {
        let asked = |&member: &usize| self.request.apps[self.ranks[member].app.index()].cpus_per_rank.or(usual);
        let spoken_for: u64 = members.iter().filter_map(asked).map(u64::from).sum();
        let sharers = members.iter().filter(|member| asked(member).is_none()).count() as u64;
        let part = ((cpus as u64).saturating_sub(spoken_for) / sharers.max(1)).max(1) as u32;
        members.iter().map(|member| asked(member).unwrap_or(part)).collect()
    }
}

fn total(widths: &[u32]) -> u64 {
    widths.iter().copied().map(u64::from).sum()
}
