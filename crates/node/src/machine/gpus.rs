//! Finding GPUs without loading their makers' libraries.

use super::sysfs::{read_attribute, read_list};
use muster_model::{CpuSet, Gpu, GpuVariables, GpuVendor};
use rustix::fs::Access;
use std::fs;
use std::path::{Path, PathBuf};

/// Every GPU below `sys` with its folder, in the order of their PCI addresses. `all` stands in for unknown neighbours.
pub fn on_bus(sys: &Path, all: &CpuSet) -> Vec<(PathBuf, Gpu)> {
    let gpu = |folder: PathBuf| {
        let vendor = GpuVendor::of_device(pci_number(&folder, "vendor")? as u16, class_of(&folder)?)?;
        let mut gpu = Gpu::new(vendor, None, neighbours(&folder, all));
        if vendor == GpuVendor::Intel {
            gpu.tiles = tiles(&folder);
        }
        Some((folder, gpu))
    };
    entries(&sys.join("bus/pci/devices")).into_iter().filter_map(gpu).collect()
}

fn pci_number(device: &Path, name: &str) -> Option<u32> {
    u32::from_str_radix(read_attribute(&device.join(name)).ok()?.trim_start_matches("0x"), 16).ok()
}

fn class_of(device: &Path) -> Option<u16> {
    Some((pci_number(device, "class")? >> 8) as u16)
}

/// The driver xe lists a card's tiles. i915 lists its groups of engines, which are tiles only on cards that drive no
/// screen: a laptop's second group is its media engine.
fn tiles(device: &Path) -> u32 {
    const DRIVES_NO_SCREEN: u16 = 0x0380;
    let mut count = numbered(device, "tile").len();
    if count == 0 && class_of(device) == Some(DRIVES_NO_SCREEN) {
        let cards = numbered(&device.join("drm"), "card");
        count = cards.first().map_or(0, |(_, card)| numbered(&card.join("gt"), "gt").len());
    }
    count.max(1) as u32
}

/// The GPUs below `root` whose device files may be opened. A container or a batch job sees the others in `/sys` too,
/// but the runtimes do not count them.
pub fn usable(root: &Path, all: &CpuSet) -> Vec<Gpu> {
    let has_render_node = |folder: &Path| {
        let nodes = entries(&folder.join("drm"));
        let mut names = nodes.iter().filter_map(|node| node.file_name()?.to_str());
        names.any(|name| name.starts_with("renderD") && may_open(&root.join("dev/dri").join(name)))
    };
    let mut gpus = nvidia(root, all);
    let amd = amd(root, all);
    let is_known = |vendor| vendor == GpuVendor::Nvidia || (vendor == GpuVendor::Amd && !amd.is_empty());
    let others = on_bus(&root.join("sys"), all).into_iter();
    gpus.extend(others.filter(|(folder, gpu)| !is_known(gpu.vendor) && has_render_node(folder)).map(|(_, gpu)| gpu));
    gpus.extend(amd);
    gpus
}

/// ROCr numbers its devices in the order of the driver's nodes, which need not be that of the bus. Each partition of a
/// card is such a node.
fn amd(root: &Path, all: &CpuSet) -> Vec<Gpu> {
    let device = |(_, node): (u32, PathBuf)| {
        let properties = fs::read_to_string(node.join("properties")).ok()?;
        let number = |key: &str| field(&properties, key)?.parse::<u64>().ok();
        number("simd_count ").filter(|&count| count > 0)?;
        if !may_open(&root.join(format!("dev/dri/renderD{}", number("drm_render_minor ")?))) {
            return None;
        }
        // Partitions differ in the address's function, and share the card's neighbours.
        let place = number("location_id ").unwrap_or(0);
        let address =
            format!("{:04x}:{:02x}:{:02x}.0", number("domain ").unwrap_or(0), place >> 8, (place >> 3) & 0x1f);
        let cpus = neighbours(&root.join("sys/bus/pci/devices").join(address), all);
        let uuid = number("unique_id ").filter(|&id| id != 0).map(|id| format!("GPU-{id:016x}"));
        Some(Gpu::new(GpuVendor::Amd, uuid, cpus))
    };
    numbered(&root.join("sys/class/kfd/kfd/topology/nodes"), "").into_iter().filter_map(device).collect()
}

/// The GPUs that a batch system says it has granted, for a host whose device files muster does not know. Numbers
/// that the list skips are other jobs' GPUs, which the same variable hides.
pub fn granted(variables: &GpuVariables, all: &CpuSet) -> Vec<Gpu> {
    let names = variables.get("CUDA_VISIBLE_DEVICES").into_iter().flat_map(|list| list.split(',')).map(str::trim);
    let gpu = |uuid: Option<&str>| Gpu::new(GpuVendor::Nvidia, uuid.map(Into::into), all.clone());
    let highest = names.clone().filter_map(|name| name.parse::<u8>().ok()).max();
    let numbered = highest.into_iter().flat_map(|highest| 0..=highest).map(|_| gpu(None));
    let uuids = names.filter(|name| name.starts_with("GPU-") || name.starts_with("MIG-"));
    numbered.chain(uuids.map(|uuid| gpu(Some(uuid)))).collect()
}

/// The device files say which there are. The driver's notes, which a sandbox may lack, say where they sit.
fn nvidia(root: &Path, all: &CpuSet) -> Vec<Gpu> {
    let notes: Vec<(PathBuf, String)> = entries(&root.join("proc/driver/nvidia/gpus"))
        .into_iter()
        .filter_map(|folder| Some((folder.file_name()?.into(), fs::read_to_string(folder.join("information")).ok()?)))
        .collect();
    let device = |file: PathBuf| {
        let minor: u32 =
            file.file_name()?.to_str()?.strip_prefix("nvidia")?.parse().ok().filter(|_| may_open(&file))?;
        let noted = notes.iter().find(|(_, text)| field(text, "Device Minor:") == Some(minor.to_string()));
        let address = noted.map(|(address, _)| address);
        let folder = address.map(|address| root.join("sys/bus/pci/devices").join(address));
        let cpus = folder.map_or_else(|| all.clone(), |folder| neighbours(&folder, all));
        let uuid = noted.and_then(|(_, text)| field(text, "GPU UUID:"));
        Some(((address, minor), Gpu::new(GpuVendor::Nvidia, uuid, cpus)))
    };
    let mut found: Vec<_> = entries(&root.join("dev")).into_iter().filter_map(device).collect();
    found.sort_by_key(|(order, _)| *order);
    found.into_iter().flat_map(|((_, minor), card)| mig_instances(root, minor, card)).collect()
}

/// The card's instances that may be opened, or else the card if it is not divided. Only the maker's library knows an
/// instance's own UUID, but the runtime also takes the card's with the instance's two numbers.
fn mig_instances(root: &Path, minor: u32, card: Gpu) -> Vec<Gpu> {
    let groups = numbered(&root.join(format!("proc/driver/nvidia/capabilities/gpu{minor}/mig")), "gi");
    let Some(uuid) = card.uuid.as_ref().filter(|_| !groups.is_empty()) else { return vec![card] };
    let is_granted = |folder: &Path| {
        let access = fs::read_to_string(folder.join("access")).unwrap_or_default();
        let minor = field(&access, "DeviceFileMinor:");
        minor.is_some_and(|minor| {
            rustix::fs::access(root.join(format!("dev/nvidia-caps/nvidia-cap{minor}")), Access::READ_OK).is_ok()
        })
    };
    let mut instances = Vec::new();
    for (group, folder) in groups.iter().filter(|(_, folder)| is_granted(folder)) {
        for (instance, _) in numbered(folder, "ci").iter().filter(|(_, folder)| is_granted(folder)) {
            instances.push(Gpu { uuid: Some(format!("MIG-{uuid}/{group}/{instance}")), ..card.clone() });
        }
    }
    instances
}

/// The rest of the first line that starts with `key`.
fn field(text: &str, key: &str) -> Option<String> {
    Some(text.lines().find_map(|line| line.strip_prefix(key))?.trim().to_owned())
}

/// The entries whose names are the prefix and a number, by that number.
fn numbered(folder: &Path, prefix: &str) -> Vec<(u32, PathBuf)> {
    let with_number = |path: PathBuf| Some((path.file_name()?.to_str()?.strip_prefix(prefix)?.parse().ok()?, path));
    let mut found: Vec<_> = entries(folder).into_iter().filter_map(with_number).collect();
    found.sort();
    found
}

fn neighbours(device: &Path, all: &CpuSet) -> CpuSet {
    read_list(&device.join("local_cpulist")).ok().filter(|cpus| !cpus.is_empty()).unwrap_or_else(|| all.clone())
}

/// This asks the device cgroup too, and unlike opening the file does not wake the GPU.
fn may_open(device: &Path) -> bool {
    rustix::fs::access(device, Access::READ_OK | Access::WRITE_OK).is_ok()
}

/// Sorted; none if the folder is missing.
fn entries(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    paths.sort();
    paths
}
