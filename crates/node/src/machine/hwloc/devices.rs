//! The PCI devices and network interfaces of a machine, as hwloc would list them.

use super::element::Element;
use crate::machine::sysfs::{read_attribute, read_list};
use muster_model::{CpuSet, GpuVendor};
use std::fs;
use std::path::{Path, PathBuf};

const PCI_BRIDGE: u16 = 0x0604;
/// hwloc's number for a network interface.
const NETWORK: u32 = 2;

/// A device of the PCI bus, or a network interface.
struct Device {
    /// Its folder below `/sys/devices`, which lies inside those of the bridges above it.
    folder: PathBuf,
    /// The class and the subclass. `None` for an interface.
    class: Option<u16>,
}

/// Each host bridge with the devices below it, and the CPUs near it. `None` on a machine with a GPU, another
/// accelerator or a fabric, which hwloc describes with the help of their makers' libraries.
pub fn host_bridges(root: &Path) -> Option<Vec<(CpuSet, Element)>> {
    let class = |name: &str| entries(&root.join("sys/class").join(name));
    let renders = |path: &PathBuf| name_of(path).starts_with("renderD");
    let has_accelerator = !class("accel").is_empty() || !class("ve").is_empty() || class("drm").iter().any(renders);
    if has_accelerator || crate::tuning::has_device(root) {
        return None;
    }
    let mut devices = Vec::new();
    for link in entries(&root.join("sys/bus/pci/devices")) {
        let class = (hexadecimal(&link, "class")? >> 8) as u16;
        let is_gpu = GpuVendor::of_device(hexadecimal(&link, "vendor")? as u16, class).is_some();
        // InfiniBand, other fabrics, co-processors and accelerators, whose drivers may not be loaded yet.
        if is_gpu || matches!(class, 0x0207 | 0x0208 | 0x0b40 | 0x0c06 | 0x1200..=0x12ff) {
            return None;
        }
        devices.push(Device { folder: link.canonicalize().ok()?, class: Some(class) });
    }
    for link in class("net").iter().filter(|link| link.join("device").exists()) {
        devices.push(Device { folder: link.canonicalize().ok()?, class: None });
    }
    // A folder comes right before those inside it.
    devices.sort_by(|one, other| one.folder.cmp(&other.folder));

    let mut top = Vec::new();
    for family in families(&devices) {
        let first = &family[0].folder;
        let near = read_list(&first.join("local_cpulist")).unwrap_or_default();
        let Some(element) = describe(family)?.pop() else { continue };
        let bus = family[0].class.and_then(|_| Some(name_of(first).rsplit_once(':')?.0));
        top.push((bus, near, element));
    }
    let mut bridges: Vec<(CpuSet, Element)> = Vec::new();
    let mut last_bus = None;
    for (bus, near, element) in top {
        match (bus.and_then(|bus| bus.split_once(':')), bridges.last_mut()) {
            (None, _) => bridges.push((near, element)),
            (Some(_), Some((_, bridge))) if bus == last_bus => bridge.children.push(element),
            (Some((domain, number)), _) => {
                let range = format!("{domain}:[{number}-{:02x}]", highest_bus(&devices, bus?)?);
                let mut bridge = device("Bridge").with("bridge_type", "0-1").with("depth", 0).with("bridge_pci", range);
                bridge.children.push(element);
                bridges.push((near, bridge));
            }
        }
        last_bus = bus;
    }
    Some(bridges)
}

/// Each outermost device, followed by those below it.
fn families(mut devices: &[Device]) -> impl Iterator<Item = &[Device]> {
    std::iter::from_fn(move || {
        let first = &devices.first()?.folder;
        let length = devices.iter().take_while(|device| device.folder.starts_with(first)).count();
        devices.split_off(..length)
    })
}

/// The family's element, or none for a device that hwloc would leave out. `None` if a file cannot be read.
fn describe(family: &[Device]) -> Option<Vec<Element>> {
    let (Device { folder, class }, below) = family.split_first()?;
    let Some(class) = *class else {
        let interface = device("OSDev").with("name", name_of(folder)).with("osdev_type", NETWORK);
        return Some(vec![interface.with_info("Address", read_attribute(&folder.join("address")).ok()?)]);
    };
    let mut children = Vec::new();
    for family in families(below) {
        children.extend(describe(family)?);
    }
    let is_storage_network_or_display = matches!(class >> 8, 1..=3);
    if children.is_empty() && !is_storage_network_or_display {
        return Some(Vec::new());
    }
    let mut element = device("PCIDev");
    if class == PCI_BRIDGE {
        let [first, last] = ["secondary_bus_number", "subordinate_bus_number"].map(|name| decimal(folder, name));
        let range = format!("{}:[{:02x}-{:02x}]", name_of(folder).split(':').next()?, first?, last?);
        element = device("Bridge").with("bridge_type", "1-1").with("depth", 1).with("bridge_pci", range);
    }
    let [vendor, model, subvendor, submodel, revision] =
        ["vendor", "device", "subsystem_vendor", "subsystem_device", "revision"]
            .map(|name| hexadecimal(folder, name).unwrap_or_default());
    let kind = format!("{class:04x} [{vendor:04x}:{model:04x}] [{subvendor:04x}:{submodel:04x}] {revision:02x}");
    element.children = children;
    Some(vec![element.with("pci_busid", name_of(folder)).with("pci_type", kind)])
}

/// Among `bus`, which is written as `0000:40`, and those behind its bridges.
fn highest_bus(devices: &[Device], bus: &str) -> Option<u32> {
    let bridges = devices.iter().filter(|it| it.class == Some(PCI_BRIDGE) && name_of(&it.folder).starts_with(bus));
    let behind = bridges.filter_map(|bridge| decimal(&bridge.folder, "subordinate_bus_number"));
    behind.chain(u32::from_str_radix(bus.split_once(':')?.1, 16).ok()).max()
}

fn device(kind: &str) -> Element {
    Element::new(kind, CpuSet::default())
}

fn name_of(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}

fn hexadecimal(folder: &Path, name: &str) -> Option<u32> {
    u32::from_str_radix(read_attribute(&folder.join(name)).ok()?.trim_start_matches("0x"), 16).ok()
}

fn decimal(folder: &Path, name: &str) -> Option<u32> {
    read_attribute(&folder.join(name)).ok()?.parse().ok()
}
