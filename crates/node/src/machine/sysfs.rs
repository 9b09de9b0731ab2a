//! The topology as the kernel describes it under `/sys`.

use super::TopologyError;
use muster_model::{CpuSet, Level, Object, Topology};
use std::path::Path;
use std::{fs::File, io, mem::MaybeUninit};

/// Reads every online CPU's objects below `sys`. Each object is read once, through its first CPU.
pub fn read(sys: &Path) -> Result<Topology, TopologyError> {
    let system = sys.join("devices/system");
    let path = system.join("cpu/online");
    let online = read_list(&path).map_err(|source| TopologyError::Unreadable { path, source })?;
    let folder_of = |cpu: u32| system.join(format!("cpu/cpu{cpu}"));
    let mut topology = Topology::default();

    let mut read_level = |level: Level, file: &str, assumed: &dyn Fn(u32) -> CpuSet| {
        let mut covered = CpuSet::default();
        for cpu in online.iter() {
            if !covered.contains(cpu) {
                let listed = read_list(&folder_of(cpu).join(file)).unwrap_or_else(|_| assumed(cpu));
                let cpus = listed.intersection(&online).difference(&covered);
                covered.extend(cpus.iter());
                topology.push(level, Object { os_index: None, cpus });
            }
        }
    };
    // Sandboxes may list CPUs and say nothing of their shape: then each is a core of one package.
    read_level(Level::Package, "topology/core_siblings_list", &|_| online.clone());
    read_level(Level::Core, "topology/thread_siblings_list", &|cpu| CpuSet::from_iter([cpu]));
    for (level, index) in cache_indexes(&folder_of(online.first().unwrap_or(0))) {
        read_level(level, &format!("cache/index{index}/shared_cpu_list"), &|_| CpuSet::default());
    }

    for cpu in online.iter() {
        topology.push(Level::HwThread, Object { os_index: Some(cpu), cpus: CpuSet::from_iter([cpu]) });
    }
    // A kernel without NUMA support has no such folder, and all memory is one node.
    let numa_nodes = read_list(&system.join("node/online")).unwrap_or_else(|_| CpuSet::from_iter([0]));
    for node in numa_nodes.iter() {
        let cpus = read_list(&system.join(format!("node/node{node}/cpulist"))).unwrap_or_else(|_| online.clone());
        topology.push(Level::Numa, Object { os_index: Some(node), cpus: cpus.intersection(&online) });
    }
    read_kinds(sys, &mut topology);
    Ok(topology.sorted())
}

/// Intel's small cores have a performance monitor of their own. Other makers' differ in capacity or top frequency.
fn read_kinds(sys: &Path, topology: &mut Topology) {
    if let Ok(small) = read_list(&sys.join("devices/cpu_atom/cpus")) {
        return topology.set_speeds(vec![(2, topology.cpus().difference(&small)), (1, small)]);
    }
    for file in ["cpu_capacity", "cpufreq/cpuinfo_max_freq"] {
        let speed = |core: &Object| {
            let text = read_attribute(&sys.join(format!("devices/system/cpu/cpu{}/{file}", core.cpus.first()?)));
            Some((text.ok()?.trim().parse().ok()?, core.cpus.clone()))
        };
        if topology.kinds().is_empty() {
            topology
                .set_speeds(topology.objects(Level::Core).iter().map(speed).collect::<Option<_>>().unwrap_or_default());
        }
    }
}

/// Which of a CPU's `cache/indexN` folders describe its data caches.
fn cache_indexes(cpu: &Path) -> Vec<(Level, u32)> {
    let attribute = |index: u32, name: &str| read_attribute(&cpu.join(format!("cache/index{index}/{name}"))).ok();
    let caches = (0..).map_while(|index| Some((index, attribute(index, "level")?)));
    let data_cache = |(index, depth): (u32, String)| match depth.trim() {
        "1" if attribute(index, "type")?.trim() != "Instruction" => Some((Level::L1Cache, index)),
        "2" if attribute(index, "type")?.trim() != "Instruction" => Some((Level::L2Cache, index)),
        "3" => Some((Level::L3Cache, index)),
        _ => None,
    };
    caches.filter_map(data_cache).collect()
}

pub fn read_list(path: &Path) -> io::Result<CpuSet> {
    read_attribute(path)?.trim().parse().map_err(io::Error::other)
}

/// The kernel gives an attribute whole, and at most a page long, in one read. A launch reads hundreds of them on a large machine.
fn read_attribute(path: &Path) -> io::Result<String> {
    let mut bytes = [const { MaybeUninit::uninit() }; 4096];
    Ok(String::from_utf8_lossy(rustix::io::read(File::open(path)?, &mut bytes)?.0).into())
}
