//! Describes a machine as hwloc would, so that MPI libraries can load that in place of reading sysfs.
//!
//! Whatever is missing or unforeseen gives no description at all, and the libraries then look for themselves.

use super::devices;
use super::element::{Element, mask};
use crate::machine::memory::cgroup_in;
use crate::machine::sysfs::{read_attribute, read_list};
use muster_model::CpuSet;
use std::cmp::Reverse;
use std::collections::HashMap;
use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};

/// hwloc's numbers for the kinds of group.
const DIE: u32 = 104;
const CLUSTER: u32 = 222;
const MEMORY: u32 = 1001;

struct MemoryNode {
    number: u32,
    cpus: CpuSet,
    bytes: u64,
    distances: String,
}

/// Version 2 of hwloc's XML for the machine whose `sys`, `proc` and `dev` lie below `root`.
pub fn export(root: &Path) -> Option<String> {
    let bridges = devices::host_bridges(root)?;
    let system = root.join("sys/devices/system");
    let online = read_list(&system.join("cpu/online")).ok()?;
    let memory = memory_nodes(&system.join("node"), &online)?;
    let nodes: CpuSet = memory.iter().map(|node| node.number).collect();

    let mut parts =
        CpuParts { folder: system.join("cpu"), online: &online, covered: HashMap::new(), parts: Vec::new() };
    for cpu in online.iter() {
        parts.read(cpu)?;
    }
    let mut parts = parts.parts;
    for node in memory.iter().filter(|node| node.cpus != online) {
        parts.push(group(MEMORY, node.cpus.clone()));
    }

    let name = rustix::system::uname();
    let mut machine = Element::new("Machine", online.clone())
        .with("os_index", 0)
        .with("allowed_cpuset", mask(&allowed(root, "cpus", &online)))
        .with("allowed_nodeset", mask(&allowed(root, "mems", &nodes)))
        .with_info("Backend", "Linux")
        .with_info("OSName", "Linux")
        .with_info("HostName", name.nodename().to_string_lossy())
        .with_info("Architecture", name.machine().to_string_lossy());
    machine.nodes = nodes;
    parts.sort_by_key(|part| (Reverse(part.cpus.len()), depth(&part.kind)));
    for mut part in without_idle_groups(parts) {
        part.nodes = memory.iter().filter(|node| node.cpus.intersects(&part.cpus)).map(|node| node.number).collect();
        machine.nest(part)?;
    }
    for node in &memory {
        let mut element = Element::new("NUMANode", node.cpus.clone()).with("os_index", node.number);
        element.nodes.insert(node.number);
        machine.place_for(&node.cpus).children.insert(0, element.with("local_memory", node.bytes));
    }
    for (near, bridge) in bridges {
        let near = near.intersection(&online);
        let parent = if near.is_empty() || near == online { &mut machine } else { machine.place_for(&near) };
        parent.children.push(bridge);
    }

    let mut xml = String::from("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n");
    xml.push_str("<!DOCTYPE topology SYSTEM \"hwloc2.dtd\">\n<topology version=\"2.0\">\n");
    machine.write(&mut xml, &mut 0);
    write_distances(&mut xml, &memory);
    Some(xml + "</topology>\n")
}

/// Orders objects that have the same CPUs.
fn depth(kind: &str) -> Option<usize> {
    const KINDS: [&str; 12] = [
        "Package", "Group", "L5Cache", "L4Cache", "L3Cache", "L3iCache", "L2Cache", "L2iCache", "L1Cache", "L1iCache",
        "Core", "PU",
    ];
    KINDS.iter().position(|&known| known == kind)
}

fn group(kind: u32, cpus: CpuSet) -> Element {
    Element::new("Group", cpus).with("kind", kind).with("subkind", 0)
}

/// Leaves out the groups that only repeat another object's CPUs. A die says something of its own, unless it is the
/// whole package.
fn without_idle_groups(mut parts: Vec<Element>) -> Vec<Element> {
    let mut repeats = HashMap::<CpuSet, u32>::new();
    for part in parts.iter().filter(|part| part.kind != "PU") {
        *repeats.entry(part.cpus.clone()).or_default() += 1;
    }
    parts.retain(|part| {
        let Some(count) = repeats.get_mut(&part.cpus).filter(|_| part.kind == "Group" && !part.is_die()) else {
            return true;
        };
        let is_idle = *count > 1;
        *count -= u32::from(is_idle);
        !is_idle
    });
    parts
}

/// Reads each object once, through its first CPU.
struct CpuParts<'a> {
    folder: PathBuf,
    online: &'a CpuSet,
    /// By the file or the kind of cache that tells of an object.
    covered: HashMap<String, CpuSet>,
    parts: Vec<Element>,
}

impl CpuParts<'_> {
    /// The set in the file, unless the CPU's object of that kind is known or the kernel has no such file.
    fn new_set(&mut self, kind: &str, cpu: u32, file: &Path) -> Option<CpuSet> {
        let covered = self.covered.entry(kind.into()).or_default();
        if covered.contains(cpu) {
            return None;
        }
        let cpus = read_list(file).ok()?.intersection(self.online);
        covered.extend(cpus.iter());
        cpus.contains(cpu).then_some(cpus)
    }

    fn read(&mut self, cpu: u32) -> Option<()> {
        let folder = self.folder.join(format!("cpu{cpu}"));
        let file = |name: &str| folder.join("topology").join(name);
        let numbered = |element: Element, name: &str| match number(&file(name)) {
            Some(number) => element.with("os_index", number),
            None => element,
        };
        self.parts.push(Element::new("PU", CpuSet::from_iter([cpu])).with("os_index", cpu));
        if let Some(cpus) = self.new_set("package", cpu, &file("core_siblings_list")) {
            self.parts.push(numbered(Element::new("Package", cpus), "physical_package_id"));
        }
        let core = self.new_set("core", cpu, &file("thread_siblings_list"));
        ["package", "core"].iter().all(|kind| self.covered[*kind].contains(cpu)).then_some(())?;
        // The threads of a core share all else.
        let Some(core) = core else { return Some(()) };

        let is_package =
            |parts: &[Element], cpus: &CpuSet| parts.iter().any(|it| it.kind == "Package" && it.cpus == *cpus);
        if let Some(cpus) = self.new_set("die", cpu, &file("die_cpus_list"))
            && cpus.len() > core.len()
            && !is_package(&self.parts, &cpus)
        {
            // hwloc 2.0 would refuse the type `Die`, and later releases read this as one.
            self.parts.push(numbered(group(DIE, cpus).with("subtype", "Die"), "die_id"));
        }
        if let Some(cpus) =
            self.new_set("cluster", cpu, &file("cluster_cpus_list")).filter(|cpus| cpus.len() > core.len())
        {
            self.parts.push(numbered(group(CLUSTER, cpus).with("subtype", "Cluster"), "cluster_id"));
        }
        self.parts.push(numbered(Element::new("Core", core), "core_id"));
        for index in 0.. {
            let cache = folder.join(format!("cache/index{index}"));
            let Some(level) = number(&cache.join("level")) else { break };
            self.read_cache(cpu, level, &cache)?;
        }
        Some(())
    }

    fn read_cache(&mut self, cpu: u32, level: u64, folder: &Path) -> Option<()> {
        let (letter, cache_type) = match &*read_attribute(&folder.join("type")).ok()? {
            "Unified" => ("", 0),
            "Data" => ("", 1),
            "Instruction" => ("i", 2),
            _ => return None,
        };
        let kind = format!("L{level}{letter}Cache");
        depth(&kind)?;
        let Some(cpus) = self.new_set(&kind, cpu, &folder.join("shared_cpu_list")) else {
            return self.covered[&kind].contains(cpu).then_some(());
        };
        let attribute = |name| number(&folder.join(name)).unwrap_or_default();
        let cache = Element::new(kind, cpus)
            .with("cache_size", attribute("size") << 10)
            .with("depth", level)
            .with("cache_linesize", attribute("coherency_line_size"))
            .with("cache_associativity", attribute("ways_of_associativity"))
            .with("cache_type", cache_type);
        self.parts.push(cache);
        Some(())
    }
}

/// A cache's size ends in `K`.
fn number(path: &Path) -> Option<u64> {
    read_attribute(path).ok()?.trim_end_matches('K').parse().ok()
}

/// hwloc finds the place of a node without CPUs, such as one of high-bandwidth memory, in ways that are not copied here.
fn memory_nodes(folder: &Path, online: &CpuSet) -> Option<Vec<MemoryNode>> {
    let read = |number: u32| {
        let folder = folder.join(format!("node{number}"));
        let cpus = read_list(&folder.join("cpulist")).ok()?.intersection(online);
        let sizes = read_attribute(&folder.join("meminfo")).ok()?;
        let kilobytes: u64 = sizes.split_once("MemTotal:")?.1.split_whitespace().next()?.parse().ok()?;
        let distances = read_attribute(&folder.join("distance")).ok()?;
        (!cpus.is_empty()).then_some(MemoryNode { number, cpus, bytes: kilobytes << 10, distances })
    };
    let nodes: Vec<_> = read_list(&folder.join("online")).ok()?.iter().map(read).collect::<Option<_>>()?;
    let all: CpuSet = nodes.iter().map(|node| &node.cpus).collect();
    let is_partition = all == *online && nodes.iter().map(|node| node.cpus.len()).sum::<u32>() == online.len();
    let has_distances = nodes.iter().all(|node| node.distances.split(' ').count() == nodes.len());
    (is_partition && has_distances).then_some(nodes)
}

/// The `cpus` or `mems` of this process's cpuset, which hwloc keeps to. It does not keep to the affinity mask.
fn allowed(root: &Path, what: &str, all: &CpuSet) -> CpuSet {
    let listing = fs::read_to_string(root.join("proc/self/cgroup")).unwrap_or_default();
    let files = [("cpuset", format!("cpuset.effective_{what}")), ("", format!("cpuset.{what}.effective"))];
    let listed = files.into_iter().find_map(|(controller, file)| {
        read_list(&cgroup_in(&listing, controller, &root.join("sys/fs/cgroup"))?.join(file)).ok()
    });
    listed.map(|listed| listed.intersection(all)).filter(|set| !set.is_empty()).unwrap_or_else(|| all.clone())
}

fn write_distances(xml: &mut String, nodes: &[MemoryNode]) {
    const LATENCIES_FROM_THE_SYSTEM: u32 = 5;
    if nodes.len() < 2 {
        return;
    }
    let list = |tag: &str, text: String| format!("<{tag} length=\"{}\">{text}</{tag}>\n", text.len());
    let indexes = list("indexes", nodes.iter().map(|node| format!("{} ", node.number)).collect());
    let values: String = nodes.iter().map(|node| list("u64values", format!("{} ", node.distances))).collect();
    let _ = writeln!(
        xml,
        "<distances2 type=\"NUMANode\" nbobjs=\"{}\" kind=\"{LATENCIES_FROM_THE_SYSTEM}\" indexing=\"os\">\n\
         {indexes}{values}</distances2>",
        nodes.len()
    );
}
