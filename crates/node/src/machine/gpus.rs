//! Finding GPUs without loading their makers' libraries.

use super::sysfs::{read_attribute, read_list};
use muster_model::{CpuSet, Gpu, GpuVariables, GpuVendor};
use rustix::fs::Access;
use std::fs;
use std::path::{Path, PathBuf};

/// Every GPU below `sys` with its folder, in the order of their PCI addresses. `all` stands in for unknown neighbours.
pub fn on_bus(sys: &Path, all: &CpuSet) -> Vec<(PathBuf, Gpu)> {
    let gpu = |folder: PathBuf| {
        let number = |name: &str| {
            let text = read_attribute(&folder.join(name)).ok()?;
            u32::from_str_radix(text.trim_start_matches("0x"), 16).ok()
        };
        let vendor = GpuVendor::of_device(number("vendor")? as u16, (number("class")? >> 8) as u16)?;
        let gpu = Gpu { vendor, uuid: None, cpus: neighbours(&folder, all) };
        Some((folder, gpu))
    };
    entries(&sys.join("bus/pci/devices")).into_iter().filter_map(gpu).collect()
}

/// The GPUs below `root` whose device files may be opened. A container or a batch job sees the others in `/sys` too,
/// but the runtimes do not count them.
pub fn usable(root: &Path, all: &CpuSet) -> Vec<Gpu> {
    let has_render_node = |folder: &Path| {
        let nodes = entries(&folder.join("drm"));
        let mut names = nodes.iter().filter_map(|node| node.file_name()?.to_str());
        names.any(|name| name.starts_with("renderD") && may_open(&root.join("dev/dri").join(name)))
    };
    let others = on_bus(&root.join("sys"), all).into_iter();
    let others = others.filter(|(folder, gpu)| gpu.vendor != GpuVendor::Nvidia && has_render_node(folder));
    nvidia(root, all).into_iter().chain(others.map(|(_, gpu)| gpu)).collect()
}

/// The GPUs that a batch system says it has granted, for a host whose device files muster does not know. Numbers
/// that the list skips are other jobs' GPUs, which the same variable hides.
pub fn granted(variables: &GpuVariables, all: &CpuSet) -> Vec<Gpu> {
    let names = variables.get("CUDA_VISIBLE_DEVICES").into_iter().flat_map(|list| list.split(',')).map(str::trim);
    let gpu = |uuid: Option<&str>| Gpu { vendor: GpuVendor::Nvidia, uuid: uuid.map(Into::into), cpus: all.clone() };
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
    let field = |text: &str, key: &str| Some(text.lines().find_map(|line| line.strip_prefix(key))?.trim().to_owned());
    let device = |file: PathBuf| {
        let minor: u32 =
            file.file_name()?.to_str()?.strip_prefix("nvidia")?.parse().ok().filter(|_| may_open(&file))?;
        let noted = notes.iter().find(|(_, text)| field(text, "Device Minor:") == Some(minor.to_string()));
        let address = noted.map(|(address, _)| address);
        let folder = address.map(|address| root.join("sys/bus/pci/devices").join(address));
        let cpus = folder.map_or_else(|| all.clone(), |folder| neighbours(&folder, all));
        let uuid = noted.and_then(|(_, text)| field(text, "GPU UUID:"));
        Some(((address, minor), Gpu { vendor: GpuVendor::Nvidia, uuid, cpus }))
    };
    let mut found: Vec<_> = entries(&root.join("dev")).into_iter().filter_map(device).collect();
    found.sort_by_key(|(order, _)| *order);
    found.into_iter().map(|(_, gpu)| gpu).collect()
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
