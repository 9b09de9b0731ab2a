//! Chooses the CPUs of the ranks that are spawned on one host.

use muster_model::{CpuSet, Level, Topology, counted};
use std::collections::HashMap;

/// What the info keys of one program say about its binding.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct SpawnBinding {
    /// Its ranks are to stay unbound.
    pub is_refused: bool,
    pub to: Option<Level>,
    /// The objects among which the ranks are spread.
    pub across: Option<Level>,
    /// Cores for each rank, or hardware threads if it is bound to those.
    pub cpus: Option<u32>,
}

/// How many ranks are bound to each of the CPUs that the job may use on a host.
struct Load<'a> {
    topology: &'a Topology,
    allowed: CpuSet,
    ranks: HashMap<u32, u32>,
}

impl Load<'_> {
    fn add(&mut self, cpus: &CpuSet) {
        for cpu in cpus.iter() {
            *self.ranks.entry(cpu).or_default() += 1;
        }
    }

    /// The mean, in thousandths.
    fn of(&self, cpus: &CpuSet) -> u64 {
        let sum: u64 = cpus.iter().filter_map(|cpu| self.ranks.get(&cpu)).map(|&ranks| u64::from(ranks)).sum();
        (1000 * sum).div_ceil(cpus.len().max(1).into())
    }

    /// The parts of the level's objects that lie in `within`, the idlest first.
    fn objects(&self, level: Level, within: &CpuSet) -> Vec<CpuSet> {
        let parts = self.topology.objects(level).iter().map(|object| object.cpus.intersection(within));
        let mut parts: Vec<_> = parts.filter(|cpus| !cpus.is_empty()).collect();
        parts.sort_by_cached_key(|cpus| self.of(cpus));
        parts
    }

    fn take(&mut self, binding: SpawnBinding) -> Result<CpuSet, String> {
        let lacks = |level: Level| format!("the job has no {level} to bind or map a rank to");
        let to = binding.to.or(binding.across.filter(|_| binding.cpus.is_none())).unwrap_or(Level::Core);
        let scope = match binding.across {
            Some(level) => self.objects(level, &self.allowed).into_iter().next().ok_or_else(|| lacks(level))?,
            None => self.allowed.clone(),
        };
        let unit = to.max(Level::Core);
        let count = binding.cpus.unwrap_or(1);
        let units = self.objects(unit, &scope);
        let Some(own) = units.get(..count as usize) else {
            return Err(format!(
                "the info key 'map_by' asks for {} for each rank, and there are fewer",
                counted(count, "CPU")
            ));
        };
        let own: CpuSet = own.iter().collect();
        self.add(&own);
        let around = self.objects(to, &self.allowed);
        let bound: CpuSet = around.iter().filter(|cpus| cpus.intersects(&own)).collect();
        if bound.is_empty() { Err(lacks(to)) } else { Ok(bound) }
    }
}

/// Gives each new rank its CPUs. `allowed` are the job's on the host, if it does not have all, and `running` holds those
/// of the ranks that are there already.
///
/// A rank whose keys say nothing gets as many free cores as its parent is bound to. If those do not suffice for all such
/// ranks, or an unbound rank may be using any, they share all that the job has.
pub fn bind<'a>(
    topology: &Topology,
    allowed: Option<&CpuSet>,
    running: impl Iterator<Item = Option<&'a CpuSet>>,
    wanted: &[SpawnBinding],
    parents_cores: Option<u32>,
) -> Result<Vec<Option<CpuSet>>, String> {
    let mut load =
        Load { topology, allowed: allowed.cloned().unwrap_or_else(|| topology.cpus()), ranks: HashMap::new() };
    let all = load.allowed.clone();
    for cpus in running {
        load.add(cpus.unwrap_or(&all));
    }
    let mut bound = vec![allowed.cloned(); wanted.len()];
    let is_open = |binding: &SpawnBinding| *binding == SpawnBinding::default();
    for (cpus, &binding) in bound.iter_mut().zip(wanted).filter(|(_, it)| !is_open(it) && !it.is_refused) {
        *cpus = Some(load.take(binding)?);
    }
    let mut free = load.objects(Level::Core, &all);
    free.retain(|core| load.of(core) == 0);
    let open: Vec<_> = bound.iter_mut().zip(wanted).filter(|(_, binding)| is_open(binding)).collect();
    if let Some(each @ 1..) = parents_cores.map(|cores| cores as usize)
        && open.len() * each <= free.len()
    {
        for ((cpus, _), cores) in open.into_iter().zip(free.chunks(each)) {
            *cpus = Some(cores.iter().collect());
        }
    }
    Ok(bound)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// On two packages of two cores with two threads each, where the parent has the first core.
    fn bound(binding: SpawnBinding, count: usize) -> Result<String, String> {
        let parent = "0-1".parse().unwrap();
        let cpus =
            bind(&Topology::uniform(2, 2, 2), None, [Some(&parent)].into_iter(), &vec![binding; count], Some(1))?;
        Ok(Vec::from_iter(cpus.iter().map(|cpus| cpus.as_ref().map_or("-".into(), CpuSet::to_string))).join(" "))
    }

    #[test]
    fn ranks_get_free_cores_if_there_are_enough_for_all() {
        assert_eq!(bound(SpawnBinding::default(), 3).unwrap(), "2-3 4-5 6-7");
        assert_eq!(bound(SpawnBinding::default(), 4).unwrap(), "- - - -");
        assert_eq!(bound(SpawnBinding { is_refused: true, ..SpawnBinding::default() }, 1).unwrap(), "-");
    }

    #[test]
    fn keys_choose_the_idlest_objects() {
        let to = |level| SpawnBinding { to: Some(level), ..SpawnBinding::default() };
        assert_eq!(bound(to(Level::Core), 4).unwrap(), "2-3 4-5 6-7 0-1");
        assert_eq!(bound(to(Level::HwThread), 2).unwrap(), "2 3");
        assert_eq!(bound(to(Level::Package), 2).unwrap(), "0-3 4-7");
        assert_eq!(bound(SpawnBinding { across: Some(Level::Package), ..to(Level::Core) }, 2).unwrap(), "4-5 2-3");
        assert_eq!(bound(SpawnBinding { cpus: Some(2), ..to(Level::Core) }, 1).unwrap(), "2-5");
        assert!(bound(SpawnBinding { cpus: Some(5), ..to(Level::Core) }, 1).unwrap_err().contains("5 CPUs"));
        assert!(bound(to(Level::L3Cache), 1).unwrap_err().contains("no l3cache"));
    }
}
