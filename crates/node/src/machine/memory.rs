//! How much memory this process and its children may use.

use std::fs;
use std::path::{Path, PathBuf};

pub const CGROUPS: &str = "/sys/fs/cgroup";

/// The process's folder in the hierarchy that has this controller. Version 2 goes by the empty name.
pub fn own_cgroup(controller: &str) -> Option<PathBuf> {
    cgroup_in(&fs::read_to_string("/proc/self/cgroup").ok()?, controller, CGROUPS.as_ref())
}

pub(super) fn cgroup_in(listing: &str, controller: &str, root: &Path) -> Option<PathBuf> {
    listing.lines().find_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(":/")?;
        controllers.split(',').any(|name| name == controller).then(|| root.join(controller).join(path))
    })
}

fn lowest_limit(cgroup: &Path, file: &str) -> Option<u64> {
    cgroup.ancestors().filter_map(|folder| fs::read_to_string(folder.join(file)).ok()?.trim().parse().ok()).min()
}

/// In megabytes: the machine's, or the lowest limit of the cgroups that the process is in.
pub fn usable() -> u64 {
    let system = rustix::system::sysinfo();
    let limits = [("", "memory.max"), ("memory", "memory.limit_in_bytes")];
    let limits = limits.into_iter().filter_map(|(controller, file)| lowest_limit(&own_cgroup(controller)?, file));
    limits.fold(system.totalram * u64::from(system.mem_unit), u64::min) >> 20
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_limit_further_up_counts() {
        let root = tempfile::tempdir().unwrap();
        let step = cgroup_in("4:memory:/other\n0::/job/step\n", "", root.path()).unwrap();
        fs::create_dir_all(&step).unwrap();
        fs::write(step.join("memory.max"), "max\n").unwrap();
        fs::write(root.path().join("job/memory.max"), "4096\n").unwrap();
        assert_eq!(lowest_limit(&step, "memory.max"), Some(4096));
    }
}
