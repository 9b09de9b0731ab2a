//! Mappings in which the user lists the CPUs or each rank's host.

use super::Mapper;
use crate::Refusal;
use crate::hosts::SlotOffer;
use crate::policy::Binder;
use muster_model::placement::{LogicalCpus, Pin, RankLine, RankList};
use muster_model::{CpuSet, Level, Object};

impl Mapper<'_> {
    pub(super) fn by_cpu_list(
        &mut self,
        offers: Vec<SlotOffer>,
        list: &[(u32, u32)],
        ordered: bool,
    ) -> Result<(), Refusal> {
        for offer in &offers {
            let host = offer.host;
            if self.left() == 0 {
                break;
            }
            let mut listed = Vec::new();
            for &range in list {
                listed.extend(self.logical(host, &LogicalCpus { package: None, cpus: Some(range) })?);
            }
            let all: CpuSet = listed.iter().collect();
            let most = if self.placement.overload { u32::MAX } else { listed.len() as u32 };
            for _ in 0..most.saturating_sub(self.usage[host].ranks).min(self.room(offer)).min(self.left()) {
                let next = &listed[self.usage[host].ranks as usize % listed.len()];
                let cpus = self.job.sets.id(if ordered { next } else { &all });
                self.push(host, 0, Some(cpus));
            }
        }
        match self.left() {
            0 => Ok(()),
            _ => Err(self.list_too_short("the list of CPUs", self.mapped())),
        }
    }

    /// Later programs carry on with the lines that earlier ones left.
    pub(super) fn by_lines(&mut self, list: &RankList) -> Result<(), Refusal> {
        let lines = &list.lines[self.program.first..];
        let too_short =
            || self.list_too_short(&format!("'{}'", muster_model::printable(&list.file)), lines.len() as u32);
        for line in lines.get(..self.program.count as usize).ok_or_else(too_short)? {
            self.by_line(line).map_err(|cause| Refusal::InList { cause: Box::new(cause), span: line.span.clone() })?;
        }
        Ok(())
    }

    fn by_line(&mut self, line: &RankLine) -> Result<(), Refusal> {
        let unknown = || Refusal::UnknownHost(muster_model::printable(&line.host));
        let host = self.job_hosts.index.find(&line.host).ok_or_else(unknown)?;
        let shape = self.job_hosts.shape_of(host);
        let name = || self.job_hosts.name_of(host);
        let asked = self.usage[host].ranks + 1;
        let available = self.usage[host].ranks;
        if self.headroom(host) == 0 || self.free_slots(host) == 0 && !self.policy.oversubscribe {
            return Err(Refusal::HostFull { host: name(), asked, available });
        }
        let threads = match &line.pin {
            None => return self.add_to_host(host, true),
            Some(Pin::Os { cpus, .. }) if cpus.is_subset(&shape.whole.threads) => cpus.clone(),
            Some(Pin::Os { cpus, .. }) => {
                return Err(Refusal::NotAllowed {
                    host: name(),
                    asked: cpus.clone(),
                    allowed: shape.whole.threads.clone(),
                });
            }
            Some(Pin::Logical(parts)) => {
                let parts = parts.iter().map(|part| self.logical(host, part)).collect::<Result<Vec<_>, _>>()?;
                let threads: CpuSet = parts.iter().flatten().collect();
                let cpus: CpuSet = threads.iter().filter_map(|thread| shape.cpu_of(thread)).collect();
                self.usage[host].taken.extend(cpus.iter());
                threads
            }
        };
        let cpus = (self.policy.binder != Binder::None).then(|| self.job.sets.id(&threads));
        self.push(host, 0, cpus);
        Ok(())
    }

    /// The hardware threads of each of these CPUs. Users count in hwloc's order, whichever cores are faster.
    fn logical(&self, host: usize, wanted: &LogicalCpus) -> Result<Vec<CpuSet>, Refusal> {
        let shape = self.job_hosts.shape_of(host);
        let missing = |level, index, count: usize, package: Option<u32>| {
            let package = package.map(|package| format!("in package {package} ")).unwrap_or_default();
            let within = format!("{package}on {}", self.job_hosts.name_of(host));
            Refusal::NoSuchObject { level, index, count: count as u32, within }
        };
        let mut cpus: Vec<&Object> = shape.topology.objects(shape.cpu_level).iter().collect();
        if let Some(index) = wanted.package {
            let packages = shape.topology.objects(Level::Package);
            let package =
                packages.get(index as usize).ok_or_else(|| missing(Level::Package, index, packages.len(), None))?;
            cpus.retain(|cpu| cpu.cpus.is_subset(&package.cpus));
        }
        let chosen = match wanted.cpus {
            None => &cpus[..],
            Some((first, last)) => cpus
                .get(first as usize..=last as usize)
                .ok_or_else(|| missing(shape.cpu_level, last, cpus.len(), wanted.package))?,
        };
        Ok(chosen.iter().map(|cpu| cpu.cpus.clone()).collect())
    }

    fn list_too_short(&self, list: &str, available: u32) -> Refusal {
        Refusal::ListTooShort { asked: self.program.count, available, list: list.into() }
    }
}
