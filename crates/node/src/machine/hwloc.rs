//! The topology as hwloc's XML describes it, in versions 1 to 3. Objects come in the file in their logical order.

mod devices;
mod element;
mod export;
#[cfg(test)]
mod tests;

pub use export::export;

use muster_model::{CpuSet, Gpu, GpuVendor, Level, Object, Topology};
use roxmltree::{Document, Node, ParsingOptions};
use std::io::Read;
use std::path::Path;

const MAX_BYTES: u64 = 64 << 20;
/// Real machines nest about 20 deep, and the XML parser recurses.
const MAX_DEPTH: usize = 100;
const MOST_TILES: u32 = 64;

pub fn read(path: &Path) -> Result<Topology, String> {
    let mut bytes = Vec::new();
    let read = std::fs::File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes));
    match read.map_err(|error| error.to_string())? {
        length if length as u64 > MAX_BYTES => Err(format!("it is larger than the limit of {} MiB", MAX_BYTES >> 20)),
        _ => parse(&String::from_utf8_lossy(&bytes)),
    }
}

pub fn parse(text: &str) -> Result<Topology, String> {
    check_depth(text)?;
    let options = ParsingOptions { allow_dtd: true, ..ParsingOptions::default() };
    let document = Document::parse_with_options(text, options).map_err(|error| error.to_string())?;
    let objects: Vec<Node> = document.descendants().filter(|node| node.has_tag_name("object")).collect();
    let mut topology = Topology::default();
    let mut covered: [CpuSet; Level::ALL.len()] = Default::default();
    let mut found = Vec::new();
    for (node, level) in objects.iter().filter_map(|&node| Some((node, level_of(node)?))) {
        found.push((node, level, cpus_of(node, "cpuset")?.unwrap_or_default()));
    }
    // A CPU belongs to the nearest memory. Memory that serves the whole machine, or a second kind beside the same
    // CPUs, is a NUMA node without any.
    let mut narrowest_first: Vec<_> = found.iter_mut().collect();
    narrowest_first.sort_by_key(|(.., cpus)| cpus.len());
    for (_, level, cpus) in narrowest_first {
        *cpus = cpus.difference(&covered[*level as usize]);
        covered[*level as usize].extend(cpus.iter());
    }
    for (node, level, cpus) in found {
        let os_index = node.attribute("os_index").and_then(|index| index.parse().ok());
        let os_index = os_index.filter(|&index| index < muster_model::MAX_CPUS);
        topology.push(
            level,
            Object { os_index: os_index.filter(|_| matches!(level, Level::Numa | Level::HwThread)), cpus },
        );
    }
    let all = topology.cpus();
    if covered[Level::Package as usize].is_empty() {
        topology.push(Level::Package, Object { os_index: None, cpus: all.clone() });
    }
    if topology.memory_nodes().is_empty() {
        topology.push(Level::Numa, Object { os_index: Some(0), cpus: all.clone() });
    }
    for thread in topology.objects(Level::HwThread).to_vec() {
        topology
            .push(Level::Core, Object { os_index: None, cpus: thread.cpus.difference(&covered[Level::Core as usize]) });
    }
    topology.set_gpus(gpus(&objects)?);
    topology.set_speeds(speeds(&document)?);

    let allowed = objects.first().map(|&machine| cpus_of(machine, "allowed_cpuset")).transpose()?.flatten();
    let topology = topology.restricted(&allowed.map_or(all.clone(), |allowed| allowed.intersection(&all)));
    if topology.cpus().is_empty() { Err("it describes no usable CPU".into()) } else { Ok(topology) }
}

fn check_depth(text: &str) -> Result<(), String> {
    let mut depth = 0usize;
    for tag in text.split('<').skip(1).map(|rest| rest.split('>').next().unwrap_or(rest)) {
        if tag.starts_with('/') {
            depth = depth.saturating_sub(1);
        } else if !tag.starts_with(['!', '?']) && !tag.ends_with('/') {
            depth += 1;
        }
        if depth > MAX_DEPTH {
            return Err(format!("its elements nest deeper than the limit of {MAX_DEPTH}"));
        }
    }
    Ok(())
}

fn level_of(object: Node) -> Option<Level> {
    let is_for_instructions = object.attribute("cache_type") == Some("2");
    Some(match (object.attribute("type")?, object.attribute("depth")) {
        _ if is_for_instructions => return None,
        ("Package" | "Socket", _) => Level::Package,
        ("NUMANode", _) => Level::Numa,
        ("L3Cache", _) | ("Cache", Some("3")) => Level::L3Cache,
        ("L2Cache", _) | ("Cache", Some("2")) => Level::L2Cache,
        ("L1Cache", _) | ("Cache", Some("1")) => Level::L1Cache,
        ("Core", _) => Level::Core,
        ("PU", _) => Level::HwThread,
        _ => return None,
    })
}

/// A bitmap is words of 32 bits, highest first. A zero word may be empty, and `0xf...f` stands for all further CPUs.
fn cpus_of(node: Node, attribute: &str) -> Result<Option<CpuSet>, String> {
    let Some(text) = node.attribute(attribute).filter(|text| !text.contains("...")) else { return Ok(None) };
    let digits: String = text.split(',').map(|word| format!("{:0>8}", word.trim_start_matches("0x"))).collect();
    let place = || node.document().text_pos_at(node.range().start);
    CpuSet::from_mask(&digits)
        .map(Some)
        .ok_or_else(|| format!("the {attribute} at {} is not a bitmap of CPUs", place()))
}

/// A device's `pci_type` starts as in `0302 [10de:20b0]`: the class, then the vendor.
fn gpus(objects: &[Node]) -> Result<Vec<Gpu>, String> {
    let mut found = Vec::new();
    for &device in objects {
        let number = |range| u16::from_str_radix(device.attribute("pci_type")?.get(range)?, 16).ok();
        if let Some(vendor) =
            number(6..10).zip(number(0..4)).and_then(|(vendor, class)| GpuVendor::of_device(vendor, class))
        {
            let holder = device.ancestors().find(|node| node.has_attribute("cpuset")).unwrap_or(device);
            let uuid = info(device.descendants(), "NVIDIAUUID").map(Into::into);
            let mut gpu = Gpu::new(vendor, uuid, cpus_of(holder, "cpuset")?.unwrap_or_default());
            let tiles = info(device.descendants(), "LevelZeroSubdevices").and_then(|count| count.parse().ok());
            gpu.tiles = tiles.unwrap_or(1).clamp(1, MOST_TILES);
            found.push((device.attribute("pci_busid"), gpu));
        }
    }
    found.sort_by_key(|(address, _)| *address);
    Ok(found.into_iter().map(|(_, gpu)| gpu).collect())
}

fn speeds(document: &Document) -> Result<Vec<(u64, CpuSet)>, String> {
    let mut speeds = Vec::new();
    for kind in document.descendants().filter(|node| node.has_tag_name("cpukind")) {
        let number = |name| info(kind.children(), name)?.parse().ok();
        let by_type = info(kind.children(), "CoreType").map(|name| if name == "IntelAtom" { 1 } else { 2 });
        let by_order =
            kind.attribute("forced_efficiency").and_then(|order| Some(order.parse::<u32>().ok()? as u64 + 1));
        let speed = by_type.or(number("LinuxCapacity")).or(number("FrequencyMaxMHz")).or(by_order);
        speeds.extend(speed.zip(cpus_of(kind, "cpuset")?));
    }
    Ok(speeds)
}

fn info<'a, 'text: 'a>(mut nodes: impl Iterator<Item = Node<'a, 'text>>, name: &str) -> Option<&'a str> {
    nodes.find(|node| node.has_tag_name("info") && node.attribute("name") == Some(name))?.attribute("value")
}
