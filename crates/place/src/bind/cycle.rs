//! Bindings that are a list of CPU sets, which a host's ranks go through in turn. Sharing is never an error.

use super::{OnHost, domains};
use crate::Refusal;
use crate::process::SetId;
use muster_model::CpuSet;
use muster_model::placement::{Binding, Run, Unit};

impl OnHost<'_> {
    /// `known` keeps the list for other hosts of the same shape, with as many ranks.
    pub(super) fn bind_in_cycle(&mut self, binding: &Binding, known: &mut Option<Vec<SetId>>) -> Result<(), Refusal> {
        let wraps = !matches!(binding, Binding::Listed { wraps: false, .. });
        let cycle = match known {
            Some(cycle) => cycle,
            None => known.insert(self.cycle(binding)?.iter().map(|threads| self.sets.id(threads)).collect()),
        };
        for (local_rank, rank) in self.ranks.iter_mut().enumerate() {
            rank.cpus = cycle.get(if wraps { local_rank % cycle.len().max(1) } else { local_rank }).copied();
            if let Some(asked) = rank.cpus.map(|cpus| &self.sets[cpus])
                && !asked.is_subset(&self.shape.whole.threads)
            {
                let host = self.job_hosts.name_of(self.host);
                let allowed = self.shape.whole.threads.clone();
                return Err(Refusal::NotAllowed { host, asked: asked.clone(), allowed });
            }
        }
        Ok(())
    }

    fn cycle(&self, binding: &Binding) -> Result<Vec<CpuSet>, Refusal> {
        Ok(match binding {
            Binding::Cycle { domain, each } => self.visits(*domain, *each)?,
            Binding::OsOrder { width } => {
                let threads: Vec<u32> = self.shape.whole.threads.iter().collect();
                let width = threads.len().min(*width as usize);
                threads.chunks_exact(width).map(|chunk| chunk.iter().copied().collect()).collect()
            }
            Binding::Listed { sets, .. } => sets.clone(),
            Binding::Domains(asked) => match domains::cut(self.shape, asked, self.ranks.len()) {
                sets if sets.is_empty() => return Err(Refusal::NoCpuLeft { host: self.job_hosts.name_of(self.host) }),
                sets => sets,
            },
            Binding::Object(level) => self.units(Unit::Object(*level))?,
            Binding::Unbound => Vec::new(),
        })
    }

    /// A visit to a domain gets a run of objects. The first run starts with the first object that touches the domain.
    fn visits(&self, domain: Run, each: Run) -> Result<Vec<CpuSet>, Refusal> {
        let objects = self.units(each.unit)?;
        let length = each.length as usize;
        let touching = |units: &[CpuSet]| {
            let domain: CpuSet = units.iter().collect();
            (0..objects.len()).filter(|&object| objects[object].intersects(&domain)).collect::<Vec<_>>()
        };
        let mut domains: Vec<Vec<usize>> =
            self.units(domain.unit)?.chunks(domain.length as usize).map(touching).collect();
        domains.retain(|touched| !touched.is_empty());
        let visits_of = |touched: &Vec<usize>| touched.len().div_ceil(length);
        let run = |touched: &Vec<usize>, visit: usize| {
            let first = touched[visit % visits_of(touched) * length];
            objects.iter().cycle().skip(first).take(length.min(objects.len())).collect()
        };
        match domains.iter().map(visits_of).max() {
            Some(rounds) => {
                Ok((0..rounds).flat_map(|visit| domains.iter().map(move |touched| run(touched, visit))).collect())
            }
            None => Err(Refusal::NoSuchLevel { host: self.job_hosts.name_of(self.host), unit: each.unit }),
        }
    }

    fn units(&self, unit: Unit) -> Result<Vec<CpuSet>, Refusal> {
        let units: Vec<CpuSet> = match unit {
            Unit::Host => vec![self.shape.whole.threads.clone()],
            Unit::Object(level) => self.shape.groups(level).iter().map(|group| group.threads.clone()).collect(),
            Unit::Gpu => (0..self.shape.gpus.count()).map(|gpu| self.threads_beside([gpu])).collect(),
        };
        if units.is_empty() {
            Err(Refusal::NoSuchLevel { host: self.job_hosts.name_of(self.host), unit })
        } else {
            Ok(units)
        }
    }
}
