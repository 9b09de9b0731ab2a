use super::claims::{Board, ClaimResult};
use super::*;
use muster_model::{CpuSet, GpuVendor, Level};
use std::{fs, process::Command};

fn lstopo(args: &[&str]) -> Topology {
    let output = Command::new("lstopo-no-graphics").args(args).args(["--of", "xml", "-"]).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    hwloc::parse(&String::from_utf8(output.stdout).unwrap()).unwrap()
}

#[track_caller]
fn assert_same_objects(ours: &Topology, theirs: &Topology) {
    for level in Level::ALL {
        assert_eq!(ours.objects(level), theirs.objects(level), "{level}");
    }
}

fn write(root: &Path, file: &str, content: impl std::fmt::Display) {
    fs::create_dir_all(root.join(file).parent().unwrap()).unwrap();
    fs::write(root.join(file), format!("{content}\n")).unwrap();
}

fn listed<'a>(sets: impl IntoIterator<Item = &'a CpuSet>) -> Vec<String> {
    sets.into_iter().map(ToString::to_string).collect()
}

#[test]
fn this_machine_is_as_hwloc_sees_it() {
    let ours = topology().unwrap();
    assert_same_objects(&ours, &lstopo(&["--no-io"]).restricted(&ours.cpus()));
}

/// The kernel's files for a topology, in another order than hwloc's.
fn as_sysfs(topology: &Topology, sys: &Path) {
    write(sys, "devices/system/cpu/online", topology.cpus());
    write(sys, "devices/system/node/online", topology.memory_nodes());
    for numa in topology.objects(Level::Numa) {
        write(sys, &format!("devices/system/node/node{}/cpulist", numa.os_index.unwrap()), &numa.cpus);
    }
    let siblings = [(Level::Package, "topology/core_siblings_list"), (Level::Core, "topology/thread_siblings_list")];
    let caches = [
        (Level::L1Cache, 1, "Instruction"),
        (Level::L1Cache, 1, "Data"),
        (Level::L2Cache, 2, "Unified"),
        (Level::L3Cache, 3, "Unified"),
    ];
    for cpu in topology.cpus().iter() {
        let folder = sys.join(format!("devices/system/cpu/cpu{cpu}"));
        let around = |level| &topology.objects(level).iter().find(|object| object.cpus.contains(cpu)).unwrap().cpus;
        for &(level, file) in siblings.iter() {
            write(&folder, file, around(level));
        }
        for (index, (level, depth, kind)) in caches.into_iter().enumerate() {
            write(&folder, &format!("cache/index{index}/level"), depth);
            write(&folder, &format!("cache/index{index}/type"), kind);
            write(&folder, &format!("cache/index{index}/shared_cpu_list"), around(level));
        }
    }
}

#[test]
fn larger_machines_come_in_hwlocs_order() {
    for numbering in ["", "(indexes=core:pu)", "(indexes=package:core:pu)"] {
        let theirs = lstopo(&["--input", &format!("package:2 numa:2 l3:2 l2:2 l1d:2 core:1 pu:2{numbering}")]);
        let sys = tempfile::tempdir().unwrap();
        as_sysfs(&theirs, sys.path());
        assert_eq!(theirs.count(Level::HwThread), 64);
        assert_same_objects(&read_topology(sys.path()).unwrap(), &theirs);
    }
}

fn machine(shape: &str) -> Topology {
    lstopo(&["--input", shape])
}

const TWO_PACKAGES: &str = "package:2 numa:1 l3:1 l2:2 l1d:1 core:1 pu:2";

/// Reads a copy of a machine with two packages after `edit` has changed it.
fn edited(edit: impl Fn(&Path), origin: sysfs::SysfsKind) -> Result<Topology, String> {
    let sys = tempfile::tempdir().unwrap();
    as_sysfs(&machine(TWO_PACKAGES), sys.path());
    edit(&sys.path().join("devices/system"));
    sysfs::read(sys.path(), origin).map_err(|error| error.to_string())
}

#[test]
fn older_kernels_files_read_like_newer_ones() {
    let edit = |system: &Path| {
        fs::write(system.join("node/node1/cpulist"), "4-7\n\0").unwrap();
        fs::remove_file(system.join("node/online")).unwrap();
        fs::remove_file(system.join("cpu/cpu4/topology/core_siblings_list")).unwrap();
        write(system, "cpu/cpu4/topology/core_siblings", "00000000,000000f0");
        write(system, "cpu/online", format!("{}4-7", "0-3,".repeat(2000)));
    };
    assert_same_objects(&edited(edit, sysfs::SysfsKind::Kernel).unwrap(), &machine(TWO_PACKAGES));
}

#[test]
fn what_cannot_be_read_is_refused() {
    for file in ["cpu/cpu4/topology/core_siblings_list", "cpu/cpu2/topology/thread_siblings_list", "node/node1/cpulist"]
    {
        let garbled = edited(|system| write(system, file, "4-x"), sysfs::SysfsKind::Kernel);
        let missing = edited(|system| fs::remove_file(system.join(file)).unwrap(), sysfs::SysfsKind::Kernel);
        assert!([garbled, missing].into_iter().all(|read| read.unwrap_err().contains(file)), "{file}");
    }
}

#[test]
fn only_the_running_kernel_may_know_no_shape() {
    let bare = |system: &Path| {
        for cpu in 0..8 {
            fs::remove_dir_all(system.join(format!("cpu/cpu{cpu}"))).unwrap();
        }
        fs::remove_dir_all(system.join("node")).unwrap();
    };
    assert_eq!(edited(bare, sysfs::SysfsKind::Kernel).unwrap().count(Level::Core), 8);
    assert!(edited(bare, sysfs::SysfsKind::Copy).unwrap_err().contains("cpu0/topology/core_siblings_list"));
}

#[test]
fn caches_are_looked_up_on_every_cpu() {
    let edit = |system: &Path| {
        for cpu in 0..4 {
            let cache = system.join(format!("cpu/cpu{cpu}/cache"));
            fs::remove_dir_all(cache.join("index2")).unwrap();
            fs::rename(cache.join("index3"), cache.join("index2")).unwrap();
        }
    };
    let topology = edited(edit, sysfs::SysfsKind::Copy).unwrap();
    let caches = |level| listed(topology.objects(level).iter().map(|cache| &cache.cpus));
    assert_eq!([caches(Level::L2Cache), caches(Level::L3Cache)], [["4-5", "6-7"], ["0-3", "4-7"]]);
}

#[test]
fn memory_high_in_the_tree_takes_no_cpus() {
    let topology = hwloc::parse(
        r#"<topology><object type="Machine" cpuset="0x3"><object type="NUMANode" os_index="2" cpuset="0x3"/>
          <object type="Package" cpuset="0x1"><object type="NUMANode" os_index="0" cpuset="0x1"/><object type="PU" cpuset="0x1"/></object>
          <object type="Package" cpuset="0x2"><object type="NUMANode" os_index="1" cpuset="0x2"/><object type="PU" cpuset="0x2"/></object>
        </object></topology>"#,
    )
    .unwrap();
    assert_eq!(listed(topology.objects(Level::Numa).iter().map(|node| &node.cpus)), ["0", "1"]);
    assert_eq!(topology.memory_nodes().to_string(), "0-2");
}

#[test]
fn the_old_xml_format_reads_like_the_new() {
    let machine = ["--input", "package:2 numa:1 l3:1 l2:20 l1d:1 l1i:1 core:1 pu:2"];
    assert_same_objects(&lstopo(&[&machine[..], &["--export-xml-flags", "1"]].concat()), &lstopo(&machine));
}

#[test]
fn xml_gives_gpus_kinds_and_the_allowed_set() {
    let topology = hwloc::parse(
        r#"<topology><object type="Machine" cpuset="0xf" allowed_cpuset="0x7">
          <object type="Package" cpuset="0x3"><object type="PU" cpuset="0x1"/><object type="PU" cpuset="0x2"/>
            <object type="PCIDev" pci_busid="0000:b1:00.0" pci_type="0302 [10de:20b0] [10de:134f] a1">
              <object type="OSDev"><info name="NVIDIAUUID" value="GPU-b1"/></object></object></object>
          <object type="Package" cpuset="0xc"><object type="PU" cpuset="0x4"/><object type="PU" cpuset="0x8"/>
            <object type="PCIDev" pci_busid="0000:17:00.0" pci_type="0302 [10de:20b0] [10de:134f] a1"/>
            <object type="PCIDev" pci_busid="0000:18:00.0" pci_type="0207 [15b3:101b] [15b3:0007] 00"/></object></object>
          <cpukind cpuset="0x3" forced_efficiency="0"/><cpukind cpuset="0xc" forced_efficiency="1"/></topology>"#,
    )
    .unwrap();
    assert_eq!(listed(topology.gpus().iter().map(|gpu| &gpu.cpus)), ["2-3", "0-1"]);
    assert_eq!(topology.gpus()[1].uuid.as_deref(), Some("GPU-b1"));
    assert_eq!((listed(topology.kinds()), topology.count(Level::Core)), (vec!["2-3".into(), "0-1".into()], 3));
}

#[test]
fn bad_xml_gets_a_message() {
    let problem = |text: &str| hwloc::parse(text).unwrap_err();
    assert!(problem("<topology/>").contains("no usable CPU"));
    assert!(problem("<topology>\n<object type='PU' cpuset='many'/></topology>").contains("cpuset at 2:1"));
    assert!(problem(&"<object>".repeat(100_000)).contains("nest deeper"));
}

#[test]
fn intels_small_cores_are_the_slow_kind() {
    let sys = tempfile::tempdir().unwrap();
    as_sysfs(&machine("package:1 l3:1 l2:6 l1d:1 core:1 pu:1"), sys.path());
    write(sys.path(), "devices/cpu_atom/cpus", "2-5");
    assert_eq!(listed(read_topology(sys.path()).unwrap().kinds()), ["0-1", "2-5"]);
}

#[test]
fn only_gpus_with_a_device_file_count_and_they_come_in_bus_order() {
    let root = tempfile::tempdir().unwrap();
    let all = "0-7".parse().unwrap();
    for (bus, minor, cpus) in [("17", 2, "0-3"), ("31", 0, "0-3"), ("b1", 1, "4-7")] {
        let notes = format!("GPU UUID: \t GPU-{bus}\nDevice Minor: \t {minor}");
        write(root.path(), &format!("proc/driver/nvidia/gpus/0000:{bus}:00.0/information"), notes);
        write(root.path(), &format!("sys/bus/pci/devices/0000:{bus}:00.0/local_cpulist"), cpus);
    }
    for (bus, node) in [("c1", "renderD128"), ("c2", "renderD129")] {
        for (file, value) in [("vendor", "0x1002"), ("class", "0x038000"), (&format!("drm/{node}"), "")] {
            write(root.path(), &format!("sys/bus/pci/devices/0000:{bus}:00.0/{file}"), value);
        }
    }
    for file in ["nvidia1", "nvidia2", "nvidiactl", "dri/renderD129"].iter() {
        write(root.path(), &format!("dev/{file}"), "");
    }
    let found = gpus::usable(root.path(), &all);
    let shown: Vec<_> = found.iter().map(|gpu| (gpu.vendor, gpu.uuid.as_deref(), gpu.cpus.first().unwrap())).collect();
    assert_eq!(
        shown,
        [(GpuVendor::Nvidia, Some("GPU-17"), 0), (GpuVendor::Nvidia, Some("GPU-b1"), 4), (GpuVendor::Amd, None, 0)]
    );
}

#[test]
fn a_claim_holds_whole_cores_until_it_is_dropped() {
    let topology = Topology::uniform(1, 4, 2);
    let circle = tempfile::tempdir().unwrap();
    let claim = |circle: &Path, threads: &str| {
        Board::new(circle.as_os_str().as_encoded_bytes(), &topology).claim(&threads.parse().unwrap()).unwrap()
    };
    let first = claim(circle.path(), "2,6");
    assert!(matches!(claim(circle.path(), "0-3"), ClaimResult::Taken(threads) if threads.to_string() == "2-3,6-7"));
    assert!(matches!(claim(&circle.path().join("other"), "2"), ClaimResult::Held(_)));
    drop(first);
    // Another test's child holds copies of the sockets between its fork and its exec.
    let is_free = |_| matches!(claim(circle.path(), "0-7"), ClaimResult::Held(held) if held.len() == 4);
    assert!((0..1_000_000).any(is_free));
}

#[test]
fn amds_gpus_come_in_the_order_of_the_drivers_nodes() {
    let root = tempfile::tempdir().unwrap();
    let nodes = [(0, 0, 0, 0), (2, 440, 0xc100, 129), (3, 440, 0x4100, 130), (10, 440, 0x1701, 128)];
    for (node, simds, place, minor) in nodes {
        let properties =
            format!("simd_count {simds}\nlocation_id {place}\ndomain 0\ndrm_render_minor {minor}\nunique_id {node}");
        write(root.path(), &format!("sys/class/kfd/kfd/topology/nodes/{node}/properties"), properties);
    }
    for (bus, cpus, minor) in [("17", "0-3", 128), ("c1", "4-7", 129)] {
        write(root.path(), &format!("sys/bus/pci/devices/0000:{bus}:00.0/local_cpulist"), cpus);
        write(root.path(), &format!("dev/dri/renderD{minor}"), "");
    }
    let found = gpus::usable(root.path(), &"0-7".parse().unwrap());
    assert_eq!(listed(found.iter().map(|gpu| &gpu.cpus)), ["4-7", "0-3"]);
    assert_eq!(found[1].uuid.as_deref(), Some("GPU-000000000000000a"));
}

#[test]
fn a_divided_card_is_its_instances_that_may_be_opened() {
    let root = tempfile::tempdir().unwrap();
    for minor in [0, 1] {
        let notes = format!("GPU UUID: \t GPU-{minor}\nDevice Minor: \t {minor}");
        write(root.path(), &format!("proc/driver/nvidia/gpus/0000:0{minor}:00.0/information"), notes);
        write(root.path(), &format!("dev/nvidia{minor}"), "");
    }
    for (folder, minor) in
        [("gi2", 21), ("gi2/ci0", 22), ("gi3", 30), ("gi3/ci0", 31), ("gi11", 102), ("gi11/ci0", 103)]
    {
        let file = format!("proc/driver/nvidia/capabilities/gpu0/mig/{folder}/access");
        write(root.path(), &file, format!("DeviceFileMinor: {minor}\nDeviceFileMode: 292"));
    }
    for minor in [21, 22, 102, 103] {
        write(root.path(), &format!("dev/nvidia-caps/nvidia-cap{minor}"), "");
    }
    let found = gpus::usable(root.path(), &"0".parse().unwrap());
    let names: Vec<_> = found.iter().filter_map(|gpu| gpu.uuid.as_deref()).collect();
    assert_eq!(names, ["MIG-GPU-0/2/0", "MIG-GPU-0/11/0", "GPU-1"]);
}

#[test]
fn intels_tiles_are_counted_under_either_driver() {
    let sys = tempfile::tempdir().unwrap();
    let by_i915 = ["drm/card0/gt/gt0/id", "drm/card0/gt/gt1/id"];
    let cards = [("0x038000", by_i915), ("0x038000", ["tile0/id", "tile1/id"]), ("0x030000", by_i915)];
    for (bus, (class, files)) in cards.into_iter().enumerate() {
        for (file, value) in [("vendor", "0x8086"), ("class", class), (files[0], ""), (files[1], "")] {
            write(sys.path(), &format!("bus/pci/devices/0000:0{bus}:00.0/{file}"), value);
        }
    }
    let found = gpus::on_bus(sys.path(), &"0".parse().unwrap());
    assert_eq!(Vec::from_iter(found.iter().map(|(_, gpu)| gpu.tiles)), [2, 2, 1]);
}
