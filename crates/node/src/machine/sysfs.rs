//! The topology as the kernel describes it under `/sys`.

use super::TopologyError;
use muster_model::{CpuSet, Level, Object, Topology};
use std::io::{self, ErrorKind::NotFound, Read};
use std::path::{Path, PathBuf};
use std::{fs, mem::MaybeUninit};

/// Whose files these are, which says what their absence means.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SysfsKind {
    /// A sandbox may list its CPUs and give them no shape.
    Kernel,
    /// The copy is incomplete.
    Copy,
}

/// The names that kernels have had for one set of CPUs. Those that end in `list` hold ranges, and the others masks.
const PACKAGE: &[&str] = &["core_siblings_list", "package_cpus_list", "core_siblings", "package_cpus"];
const CORE: &[&str] = &["thread_siblings_list", "core_cpus_list", "thread_siblings", "core_cpus"];
const CACHE: &[&str] = &["shared_cpu_list", "shared_cpu_map"];
const NUMA: &[&str] = &["cpulist", "cpumap"];

const CACHE_LEVELS: [Level; 3] = [Level::L1Cache, Level::L2Cache, Level::L3Cache];
/// Far more than the longest list of CPUs.
const MOST_BYTES: u64 = 1 << 20;

/// Reads every online CPU's objects below `sys`. Each object is read once, through its first CPU.
pub fn read(sys: &Path, origin: SysfsKind) -> Result<Topology, TopologyError> {
    let system = sys.join("devices/system");
    let path = system.join("cpu/online");
    let online = read_list(&path).map_err(|source| unreadable(&path, source))?;
    if online.is_empty() {
        return Err(unreadable(&path, io::Error::other("it is empty")));
    }
    let mut reader = SysfsReader { system, online, topology: Topology::default() };
    reader.siblings(Level::Package, PACKAGE, origin)?;
    reader.siblings(Level::Core, CORE, origin)?;
    reader.caches()?;
    reader.numa_nodes()?;
    let SysfsReader { online, mut topology, .. } = reader;
    for cpu in online.iter() {
        topology.push(Level::HwThread, Object { os_index: Some(cpu), cpus: CpuSet::from_iter([cpu]) });
    }
    read_kinds(sys, &mut topology);
    Ok(topology.sorted())
}

struct SysfsReader {
    system: PathBuf,
    online: CpuSet,
    topology: Topology,
}

impl SysfsReader {
    fn folder(&self, cpu: u32, name: &str) -> PathBuf {
        self.system.join(format!("cpu/cpu{cpu}/{name}"))
    }

    fn add(&mut self, level: Level, cpus: &CpuSet, covered: &mut CpuSet) {
        let cpus = cpus.intersection(&self.online).difference(covered);
        covered.extend(cpus.iter());
        self.topology.push(level, Object { os_index: None, cpus });
    }

    fn siblings(&mut self, level: Level, names: &[&str], origin: SysfsKind) -> Result<(), TopologyError> {
        let mut covered = CpuSet::default();
        let mut missing = None;
        for cpu in self.online.clone().iter() {
            if !covered.contains(cpu) {
                let folder = self.folder(cpu, "topology");
                match read_around(cpu, &folder, names)? {
                    Some(cpus) => self.add(level, &cpus, &mut covered),
                    None => missing = missing.or(Some(folder.join(names[0]))),
                }
            }
        }
        let Some(missing) = missing else { return Ok(()) };
        if origin == SysfsKind::Copy || !covered.is_empty() {
            return Err(unreadable(&missing, io::Error::new(NotFound, "the file is missing")));
        }
        // The kernel knows no shape. A rank that is bound to one CPU, or to all, then gets just what it is shown.
        let online = self.online.clone();
        match level {
            Level::Package => self.add(level, &online, &mut covered),
            _ => {
                for cpu in online.iter() {
                    self.add(level, &CpuSet::from_iter([cpu]), &mut covered);
                }
            }
        }
        Ok(())
    }

    /// Cores differ in their caches and in how they number them, so each CPU's own folders are asked.
    fn caches(&mut self) -> Result<(), TopologyError> {
        let mut covered: [CpuSet; CACHE_LEVELS.len()] = Default::default();
        for cpu in self.online.clone().iter() {
            for index in 0.. {
                if covered.iter().all(|covered| covered.contains(cpu)) {
                    break;
                }
                let folder = self.folder(cpu, &format!("cache/index{index}"));
                let Some(depth) = if_present(&folder.join("level"), read_number)? else { break };
                let at = depth.wrapping_sub(1);
                let Some(covered) = covered.get_mut(at).filter(|covered| !covered.contains(cpu)) else { continue };
                if if_present(&folder.join("type"), read_attribute)?.as_deref() != Some("Instruction")
                    && let Some(cpus) = read_set(&folder, CACHE)?
                {
                    // Some kernels leave the set of a private cache empty.
                    self.add(CACHE_LEVELS[at], &cpus.union(&CpuSet::from_iter([cpu])), covered);
                }
            }
        }
        Ok(())
    }

    fn numa_nodes(&mut self) -> Result<(), TopologyError> {
        let folder = self.system.join("node");
        let nodes = match if_present(&folder.join("online"), read_list)? {
            Some(nodes) => nodes,
            None => if_present(&folder, numbered_folders)?.unwrap_or_default(),
        };
        // A kernel without NUMA support has no such folders, and all memory is one node.
        if nodes.is_empty() {
            self.topology.push(Level::Numa, Object { os_index: Some(0), cpus: self.online.clone() });
        }
        for node in nodes.iter() {
            let folder = folder.join(format!("node{node}"));
            let missing = || unreadable(&folder.join(NUMA[0]), io::Error::new(NotFound, "the file is missing"));
            let cpus = read_set(&folder, NUMA)?.ok_or_else(missing)?.intersection(&self.online);
            self.topology.push(Level::Numa, Object { os_index: Some(node), cpus });
        }
        Ok(())
    }
}

fn unreadable(path: &Path, source: io::Error) -> TopologyError {
    TopologyError::Unreadable { path: path.into(), source }
}

/// Only a missing file is no error.
fn if_present<T>(path: &Path, read: fn(&Path) -> io::Result<T>) -> Result<Option<T>, TopologyError> {
    match read(path) {
        Ok(value) => Ok(Some(value)),
        Err(error) if error.kind() == NotFound => Ok(None),
        Err(error) => Err(unreadable(path, error)),
    }
}

/// The first of the files that the folder has.
fn read_set(folder: &Path, names: &[&str]) -> Result<Option<CpuSet>, TopologyError> {
    let read = |name: &&str| if_present(&folder.join(name), if name.ends_with("list") { read_list } else { read_mask });
    names.iter().map(read).find_map(Result::transpose).transpose()
}

/// The same for a set that must hold the CPU.
fn read_around(cpu: u32, folder: &Path, names: &[&str]) -> Result<Option<CpuSet>, TopologyError> {
    match read_set(folder, names)? {
        Some(cpus) if !cpus.contains(cpu) => {
            Err(unreadable(&folder.join(names[0]), io::Error::other(format!("it lacks CPU {cpu} itself"))))
        }
        cpus => Ok(cpus),
    }
}

fn numbered_folders(nodes: &Path) -> io::Result<CpuSet> {
    let number = |entry: fs::DirEntry| entry.file_name().to_str()?.strip_prefix("node")?.parse::<u16>().ok();
    fs::read_dir(nodes)?.filter_map(|entry| entry.map(number).transpose()).map(|node| node.map(u32::from)).collect()
}

/// Intel's small cores have a performance monitor of their own. Other makers' differ in capacity or top frequency.
fn read_kinds(sys: &Path, topology: &mut Topology) {
    if let Ok(small) = read_list(&sys.join("devices/cpu_atom/cpus")) {
        return topology.set_speeds(vec![(2, topology.cpus().difference(&small)), (1, small)]);
    }
    for file in ["cpu_capacity", "cpufreq/cpuinfo_max_freq"] {
        let speed = |core: &Object| {
            let text = read_attribute(&sys.join(format!("devices/system/cpu/cpu{}/{file}", core.cpus.first()?)));
            Some((text.ok()?.parse().ok()?, core.cpus.clone()))
        };
        if topology.kinds().is_empty() {
            topology
                .set_speeds(topology.objects(Level::Core).iter().map(speed).collect::<Option<_>>().unwrap_or_default());
        }
    }
}

pub fn read_list(path: &Path) -> io::Result<CpuSet> {
    read_attribute(path)?.parse().map_err(io::Error::other)
}

fn read_mask(path: &Path) -> io::Result<CpuSet> {
    CpuSet::from_mask(&read_attribute(path)?.replace(',', "")).ok_or_else(|| io::Error::other("it is no mask of CPUs"))
}

fn read_number(path: &Path) -> io::Result<usize> {
    read_attribute(path)?.parse().map_err(io::Error::other)
}

/// The value without its newline, and without the NUL that some kernels put after that.
pub fn read_attribute(path: &Path) -> io::Result<String> {
    // A launch reads hundreds of these on a large machine, and the kernel gives up to a page in one read.
    let file = fs::File::open(path)?;
    let mut page = [const { MaybeUninit::uninit() }; 4096];
    let (read, unused) = rustix::io::read(&file, &mut page)?;
    let mut bytes = read.to_vec();
    if unused.len() <= 1 {
        file.take(MOST_BYTES).read_to_end(&mut bytes)?;
    }
    Ok(String::from_utf8_lossy(&bytes).trim_matches(|letter: char| letter == '\0' || letter.is_whitespace()).into())
}
