//! hwloc must see the same machine in muster's description as by itself.

use super::export;
use std::path::Path;
use std::{fs, process::Command};

/// A line for each object, with its CPUs and its attributes, and the distances.
fn listing(command: &mut Command) -> Vec<String> {
    let output =
        command.args(["--of", "console", "--verbose", "--cpuset"]).env("HWLOC_HIDE_ERRORS", "0").output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    let text = String::from_utf8(output.stdout).unwrap();
    let kinds = ["Package", "Die", "Group", "NUMANode", "L1", "L2", "L3", "Core", "PU ", "HostBridge", "PCI", "Net"];
    let objects = text.lines().take_while(|line| !line.starts_with("depth"));
    let objects = objects.map(str::trim).filter(|line| kinds.iter().any(|kind| line.starts_with(kind)));
    let kept = ["local=", "size=", "linesize=", "busid=", "buses=", "cpuset=", "id=", "Address=", "\"card"];
    let brief = |line: &str| {
        let words = line.split([' ', '(', ')']).enumerate();
        let words = words.filter(|(at, word)| *at == 0 || kept.iter().any(|start| word.starts_with(start)));
        Vec::from_iter(words.map(|(_, word)| word)).join(" ")
    };
    let distances = text.lines().skip_while(|line| !line.trim().starts_with("index"));
    let distances = distances.take_while(|line| line.starts_with(' ')).map(String::from);
    objects.map(brief).chain(distances).collect()
}

#[track_caller]
fn assert_as_hwloc_sees(root: &Path) -> Vec<String> {
    let lstopo = || Command::new("lstopo-no-graphics");
    let file = tempfile::Builder::new().suffix(".xml").tempfile().unwrap();
    fs::write(&file, export(root).unwrap()).unwrap();
    let mut own = lstopo();
    own.env("HWLOC_FSROOT", root).env("HWLOC_COMPONENTS", "linux,stop").env("HWLOC_GROUPING", "0");
    let theirs = listing(&mut own);
    for parser in ["0", "1"] {
        assert_eq!(listing(lstopo().arg("--input").arg(file.path()).env("HWLOC_LIBXML", parser)), theirs);
    }
    theirs
}

fn described(shape: &str) -> tempfile::TempDir {
    let root = tempfile::tempdir().unwrap();
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/bed/describe-machine");
    assert!(Command::new(script).arg(root.path()).args(shape.split(' ')).status().unwrap().success());
    root
}

fn write(root: &Path, file: &str, text: &str) {
    fs::create_dir_all(root.join(file).parent().unwrap()).unwrap();
    fs::write(root.join(file), text).unwrap();
}

const SMALL: &str = "--cores 4 --numa 4 --die 4 --l3 4";

#[test]
fn machines_of_many_shapes_come_with_their_cards() {
    for shape in
        [SMALL, "--cores 24 --numa 12 --die 4 --l3 4", "--cores 8 --threads 1 --numa 4 --die 8 --l3 8 --cluster 2"]
    {
        let seen = assert_as_hwloc_sees(described(shape).path());
        assert_eq!(seen.iter().filter(|line| line.contains("\"card")).count(), 2, "{seen:#?}");
    }
}

#[test]
fn what_is_said_of_this_machine_is_true() {
    if export(Path::new("/")).is_some() {
        assert!(assert_as_hwloc_sees(Path::new("/")).iter().any(|line| line.starts_with("Core")));
    }
}

#[test]
fn a_cpuset_narrows_the_machine() {
    let root = described(SMALL);
    write(root.path(), "proc/self/cgroup", "0::/job\n");
    write(root.path(), "proc/mounts", "cgroup2 /sys/fs/cgroup cgroup2 rw 0 0\n");
    write(root.path(), "sys/fs/cgroup/cgroup.controllers", "cpuset\n");
    write(root.path(), "sys/fs/cgroup/job/cpuset.cpus.effective", "1-2,5,9\n");
    write(root.path(), "sys/fs/cgroup/job/cpuset.mems.effective", "0-1\n");
    assert_eq!(assert_as_hwloc_sees(root.path()).iter().filter(|line| line.starts_with("PU")).count(), 4);
}

#[test]
fn nothing_is_described_where_it_could_hide_something() {
    let root = described(SMALL);
    let card = "sys/devices/pci0000:00/0000:00:01.0/0000:01:00.0";
    let changes = [
        ("dev/nvidiactl", ""),
        ("sys/class/infiniband/mlx5_0", ""),
        ("sys/class/cxi/cxi0", ""),
        ("sys/class/drm/renderD128", ""),
        (&format!("{card}/class"), "0x020700"),
        (&format!("{card}/class"), "0x120000"),
        ("sys/devices/system/node/node1/cpulist", ""),
        ("sys/devices/system/cpu/cpu0/cache/index3/shared_cpu_list", "0-4"),
        ("sys/devices/system/cpu/cpu1/topology/thread_siblings_list", "?"),
    ];
    for (file, text) in changes {
        let before = fs::read(root.path().join(file));
        write(root.path(), file, text);
        assert_eq!(export(root.path()), None, "{file}");
        before
            .map_or_else(|_| fs::remove_file(root.path().join(file)), |old| fs::write(root.path().join(file), old))
            .unwrap();
        assert!(export(root.path()).is_some());
    }
}
