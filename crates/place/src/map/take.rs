//! Taking CPUs for a process as it is mapped.

use super::Mapper;
use crate::Refusal;
use crate::policy::Binder;
use crate::shape::Group;
use muster_model::placement::Unit;
use muster_model::{CpuSet, Level};

impl<'a> Mapper<'a> {
    /// The number of free CPUs in the object, or on the whole host.
    pub(super) fn free_cpus(&self, host: usize, object: Option<&Group>) -> u32 {
        let group = object.unwrap_or(&self.job_hosts.shape_of(host).whole);
        group.members.iter_without(&self.usage[host].taken).count() as u32
    }

    pub(super) fn has_cpus_for_one(&self, host: usize, object: &Group) -> bool {
        object.members.iter_without(&self.usage[host].taken).nth(self.program.width as usize - 1).is_some()
    }

    /// How many more ranks the host has CPUs for.
    pub(super) fn ranks_with_cpus(&self, host: usize, binds: bool) -> u32 {
        let is_limited = binds && !self.placement.overload;
        if is_limited { self.free_cpus(host, None) / self.program.width } else { u32::MAX }
    }

    /// Adds a process that was mapped to the host as a whole.
    pub(super) fn add_to_host(&mut self, host: usize, binds: bool) -> Result<(), Refusal> {
        if !binds || !matches!(self.policy.binder, Binder::Object(_)) {
            self.push(host, 0, None);
            return Ok(());
        }
        if self.placement.overload && self.room_on_host(host).is_none() {
            self.usage[host].taken = CpuSet::default();
        }
        match self.room_on_host(host) {
            Some(group) => self.add_to_object(host, 0, group, true),
            None if self.policy.is_default_binding => self.add_to_host(host, false),
            None => Err(self.out_of_cpus()),
        }
    }

    /// Where the next process finds its CPUs: several of them lie in one package, unless the policy says otherwise.
    fn room_on_host(&self, host: usize) -> Option<&'a Group> {
        let shape = self.job_hosts.shape_of(host);
        let keeps_to_a_package = self.program.width > 1 && !self.policy.spans_packages;
        let groups = if keeps_to_a_package { shape.groups(Level::Package) } else { std::slice::from_ref(&shape.whole) };
        groups.iter().find(|group| self.has_cpus_for_one(host, group))
    }

    /// Adds a process to the object at `position`, which has the CPUs for it if it `binds`.
    pub(super) fn add_to_object(
        &mut self,
        host: usize,
        position: u32,
        object: &Group,
        binds: bool,
    ) -> Result<(), Refusal> {
        let (Binder::Object(level), true) = (self.policy.binder, binds) else {
            self.push(host, position, None);
            return Ok(());
        };
        let shape = self.job_hosts.shape_of(host);
        let taken = &mut self.usage[host].taken;
        let cpus: Vec<u32> = object.members.iter_without(taken).take(self.program.width as usize).collect();
        taken.extend(cpus.iter().copied());
        if self.placement.overload && *taken == shape.whole.members {
            *taken = CpuSet::default();
        }
        let bound = match cpus[..] {
            [cpu] => match shape.holder(level, &shape.cpus[cpu as usize]) {
                Some(holder) => Some(self.job.sets.id(&shape.groups(level)[holder as usize].threads)),
                None if self.policy.is_default_binding => None,
                None => {
                    return Err(Refusal::NoSuchLevel { host: self.job_hosts.name_of(host), unit: Unit::Object(level) });
                }
            },
            _ => Some(self.job.sets.id(&shape.threads_of(cpus))),
        };
        self.push(host, position, bound);
        Ok(())
    }
}
