//! Whether a node's ranks have to take turns on its CPUs.

use crate::machine::memory::own_cgroup;
use muster_model::{CpuSet, Topology};
use std::collections::HashMap;
use std::{fs, path::Path};

/// Whether the ranks outnumber the CPUs of the node, or those that they are bound to. `bindings` are those of the new
/// ranks, and `running` counts the job's other ranks on the node.
pub fn exceeds_cpus<'a>(
    topology: &Topology,
    bindings: impl IntoIterator<Item = Option<&'a CpuSet>>,
    running: usize,
) -> bool {
    let all = topology.cpus();
    let mut ranks_on = HashMap::<&CpuSet, usize>::new();
    for cpus in bindings {
        *ranks_on.entry(cpus.unwrap_or(&all)).or_default() += 1;
    }
    let used: CpuSet = ranks_on.keys().copied().collect();
    running + ranks_on.values().sum::<usize>() > used.len() as usize
        || ranks_on.iter().any(|(cpus, &ranks)| ranks > cpus.len() as usize)
}

/// Whether this process's cgroups allow less time than so many CPUs have, as under `docker run --cpus`.
pub fn exceeds_quota(ranks: usize) -> bool {
    let quota = || ["", "cpu"].into_iter().filter_map(|name| lowest_quota(&own_cgroup(name)?)).reduce(f64::min);
    ranks > 1 && quota().is_some_and(|cpus| ranks as f64 > cpus)
}

/// In CPUs. No limit is written as `max` in version 2 of cgroups, and as -1 in version 1.
fn lowest_quota(cgroup: &Path) -> Option<f64> {
    let quota = |folder: &Path| {
        let read = |file| fs::read_to_string(folder.join(file)).ok();
        let text = read("cpu.max").or_else(|| Some(read("cpu.cfs_quota_us")? + &read("cpu.cfs_period_us")?))?;
        let mut numbers = text.split_whitespace().map(|number| number.parse::<u64>().ok());
        Some(numbers.next()?? as f64 / numbers.next()?? as f64)
    };
    cgroup.ancestors().filter_map(quota).reduce(f64::min)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bindings_can_crowd_a_node_that_has_cpus_enough() {
        let is_crowded = |bindings: &[&str], running| {
            let sets: Vec<Option<CpuSet>> = bindings.iter().map(|cpus| cpus.parse().ok()).collect();
            exceeds_cpus(&Topology::uniform(1, 2, 2), sets.iter().map(Option::as_ref), running)
        };
        assert!(!is_crowded(&["none"; 4], 0) && is_crowded(&["none"; 5], 0) && is_crowded(&["none"; 3], 2));
        assert!(!is_crowded(&["0-1", "0-1", "2"], 0) && is_crowded(&["0", "0", "2-3"], 0));
        assert!(is_crowded(&["0", "1", "0-1"], 0) && is_crowded(&["0-1"], 2));
    }

    #[test]
    fn the_lowest_quota_of_either_version_counts() {
        let root = tempfile::tempdir().unwrap();
        let step = root.path().join("job/step");
        fs::create_dir_all(&step).unwrap();
        fs::write(step.join("cpu.max"), "max 100000\n").unwrap();
        fs::write(root.path().join("cpu.cfs_quota_us"), "-1\n").unwrap();
        fs::write(root.path().join("cpu.cfs_period_us"), "100000\n").unwrap();
        assert_eq!(lowest_quota(&step), None);
        fs::write(root.path().join("cpu.cfs_quota_us"), "300000\n").unwrap();
        assert_eq!(lowest_quota(&step), Some(3.0));
        fs::write(root.path().join("job/cpu.max"), "75000 50000\n").unwrap();
        assert_eq!(lowest_quota(&step), Some(1.5));
    }
}
