//! One machine's packages, memory nodes, caches, cores and hardware threads.

use crate::{CpuSet, Gpu, GpuVariables};
use serde::{Deserialize, Serialize};
use std::fmt;

/// The kinds of object, from the outermost inwards.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Level {
    Package,
    Numa,
    L3Cache,
    L2Cache,
    L1Cache,
    Core,
    HwThread,
}

impl Level {
    pub const ALL: [Self; 7] =
        [Self::Package, Self::Numa, Self::L3Cache, Self::L2Cache, Self::L1Cache, Self::Core, Self::HwThread];
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(["package", "numa", "l3cache", "l2cache", "l1cache", "core", "hwthread"][*self as usize])
    }
}

/// A package, a NUMA node, a cache, a core or a hardware thread.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Object {
    /// The kernel's number for a NUMA node or a hardware thread; other objects have none that muster needs.
    pub os_index: Option<u32>,
    /// The OS indexes of the hardware threads inside.
    pub cpus: CpuSet,
}

/// The objects of each level in hwloc's logical order. Objects without a usable CPU are left out.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Topology {
    levels: [Vec<Object>; Level::ALL.len()],
    memory_nodes: CpuSet,
    kinds: Vec<CpuSet>,
    gpus: Vec<Gpu>,
    gpu_variables: Option<GpuVariables>,
    /// In megabytes. It is zero unless a pool has asked, so that machines that differ only in it compare equal.
    memory: u64,
}

impl Topology {
    /// Adds the next object of a level.
    pub fn push(&mut self, level: Level, object: Object) {
        if level == Level::Numa {
            self.memory_nodes.extend(object.os_index);
        }
        if !object.cpus.is_empty() {
            self.levels[level as usize].push(object);
        }
    }

    /// A regular machine whose hardware threads are numbered core by core, with a NUMA node for each package.
    pub fn uniform(packages: u32, cores_per_package: u32, threads_per_core: u32) -> Self {
        let per_package = cores_per_package * threads_per_core;
        let widths = [
            (Level::Package, per_package),
            (Level::Numa, per_package),
            (Level::Core, threads_per_core),
            (Level::HwThread, 1),
        ];
        let mut topology = Self::default();
        for (level, width) in widths {
            for index in 0..packages * per_package / width {
                let os_index = matches!(level, Level::Numa | Level::HwThread).then_some(index);
                topology.push(level, Object { os_index, cpus: (index * width..(index + 1) * width).collect() });
            }
        }
        topology
    }

    pub fn objects(&self, level: Level) -> &[Object] {
        &self.levels[level as usize]
    }

    pub fn count(&self, level: Level) -> u32 {
        self.objects(level).len() as u32
    }

    pub fn set_memory(&mut self, megabytes: u64) {
        self.memory = megabytes;
    }

    pub fn take_memory(&mut self) -> u64 {
        std::mem::take(&mut self.memory)
    }

    pub fn cpus(&self) -> CpuSet {
        self.objects(Level::HwThread).iter().map(|thread| &thread.cpus).collect()
    }

    /// The kernel's numbers of all NUMA nodes, those without CPUs included.
    pub fn memory_nodes(&self) -> &CpuSet {
        &self.memory_nodes
    }

    /// The CPUs of each kind of core, fastest first. Empty if all cores are alike.
    pub fn kinds(&self) -> &[CpuSet] {
        &self.kinds
    }

    /// Sorts CPUs into kinds by any measure of speed. Within a tenth they count as alike: cores of one design differ
    /// by that much.
    pub fn set_speeds(&mut self, mut speeds: Vec<(u64, CpuSet)>) {
        speeds.sort_by_key(|(speed, _)| std::cmp::Reverse(*speed));
        let mut kinds: Vec<(u64, CpuSet)> = Vec::new();
        for (speed, cpus) in speeds {
            match kinds.last_mut() {
                Some((fastest, kind)) if speed >= *fastest - *fastest / 10 => kind.extend(cpus.iter()),
                _ => kinds.push((speed, cpus)),
            }
        }
        self.kinds = if kinds.len() > 1 { kinds.into_iter().map(|(_, cpus)| cpus).collect() } else { Vec::new() };
    }

    /// In the order in which their runtime numbers them. Empty too if nobody looked for them.
    pub fn gpus(&self) -> &[Gpu] {
        &self.gpus
    }

    /// Keeps those of one make; see [`GpuVendor`](crate::GpuVendor).
    pub fn set_gpus(&mut self, mut gpus: Vec<Gpu>) {
        let vendor = gpus.iter().map(|gpu| gpu.vendor).min();
        gpus.retain(|gpu| Some(gpu.vendor) == vendor);
        self.gpus = gpus;
    }

    /// What hides some of the GPUs from the user on this machine. `None` if the machine has only been described.
    pub fn gpu_variables(&self) -> Option<&GpuVariables> {
        self.gpu_variables.as_ref()
    }

    pub fn set_gpu_variables(&mut self, variables: GpuVariables) {
        self.gpu_variables = Some(variables);
    }

    /// The logical indexes of the level's objects that hold any of `cpus`.
    pub fn touched_by<'a>(&'a self, level: Level, cpus: &'a CpuSet) -> impl Iterator<Item = u32> + 'a {
        (0..).zip(self.objects(level)).filter(|(_, object)| object.cpus.intersects(cpus)).map(|(index, _)| index)
    }

    /// The part of the machine inside `allowed`, in the same order.
    pub fn restricted(mut self, allowed: &CpuSet) -> Self {
        for objects in &mut self.levels {
            objects.iter_mut().for_each(|object| object.cpus = object.cpus.intersection(allowed));
            objects.retain(|object| !object.cpus.is_empty());
        }
        self
    }

    /// Puts objects that were pushed in any order into hwloc's: a depth-first walk of the tree that their CPU
    /// sets nest into, with siblings ordered by their lowest CPU.
    pub fn sorted(mut self) -> Self {
        let mut outermost_first: Vec<&Object> = self.levels.iter().flatten().collect();
        outermost_first.sort_by_key(|object| std::cmp::Reverse(object.cpus.len()));
        let mut paths = std::collections::HashMap::<u32, Vec<Option<u32>>>::new();
        for object in outermost_first {
            object.cpus.iter().for_each(|cpu| paths.entry(cpu).or_default().push(object.cpus.first()));
        }
        for objects in &mut self.levels {
            objects.sort_by_cached_key(|object| object.cpus.first().map(|cpu| &paths[&cpu]));
        }
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn listed(topology: &Topology, level: Level) -> Vec<String> {
        topology.objects(level).iter().map(|object| object.cpus.to_string()).collect()
    }

    #[test]
    fn interleaved_packages_sort_package_by_package() {
        let mut topology = Topology::default();
        let mut add = |level, lists: &[&str]| {
            lists.iter().for_each(|list| topology.push(level, Object { os_index: None, cpus: list.parse().unwrap() }));
        };
        add(Level::Package, &["1,3,5,7", "0,2,4,6"]);
        add(Level::Core, &["0,4", "1,5", "2,6", "3,7"]);
        add(Level::HwThread, &["0", "1", "2", "3", "4", "5", "6", "7"]);
        let topology = topology.sorted();
        assert_eq!(listed(&topology, Level::Core), ["0,4", "2,6", "1,5", "3,7"]);
        assert_eq!(listed(&topology, Level::HwThread), ["0", "4", "2", "6", "1", "5", "3", "7"]);
    }

    #[test]
    fn cores_within_a_tenth_of_each_other_are_one_kind() {
        let kinds = |speeds: &[u64]| {
            let mut topology = Topology::default();
            topology.set_speeds((0..).zip(speeds).map(|(cpu, &speed)| (speed, CpuSet::from_iter([cpu]))).collect());
            topology.kinds().iter().map(ToString::to_string).collect::<Vec<_>>()
        };
        assert_eq!(kinds(&[446, 446, 1024, 1000]), ["2-3", "0-1"]);
        assert!(kinds(&[1024, 1010, 990]).is_empty());
    }

    #[test]
    fn restriction_drops_emptied_objects() {
        let topology = Topology::uniform(2, 2, 2).restricted(&"1-3".parse().unwrap());
        assert_eq!(listed(&topology, Level::Package), ["1-3"]);
        assert_eq!(listed(&topology, Level::Core), ["1", "2-3"]);
    }
}
