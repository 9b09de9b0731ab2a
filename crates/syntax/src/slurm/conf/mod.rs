//! A cluster's file, in the syntax of `slurm.conf`. It may hold the lines of `gres.conf` and `topology.conf` too.

mod devices;
mod nodes;
mod policy;
mod records;
mod switches;

use crate::{Surroundings, SyntaxError};
use muster_model::hostlist::{self, Mentions};
use muster_model::resources::Cluster;
use records::Record;
use std::{ffi::OsStr, io, path::Path};

pub fn read_cluster(path: &OsStr, outside: &dyn Surroundings) -> Result<Cluster, SyntaxError> {
    let cluster = read_description(path, outside)?;
    if cluster.nodes.is_empty() {
        let problem = format!("'{}' describes no node", path.display());
        return Err(SyntaxError::new(problem).help("add a line such as: NodeName=n[1-4] CPUs=16 RealMemory=64000"));
    }
    Ok(cluster)
}

/// As [`read_cluster`], but the file may hold a policy alone, for a pool that finds its nodes itself.
pub fn read_description(path: &OsStr, outside: &dyn Surroundings) -> Result<Cluster, SyntaxError> {
    let mut records = records::read(Path::new(path), outside)?;
    let has = |records: &[Record], key| records.iter().any(|record| record.get(key).is_some());
    let beside = |name: &str| Path::new(path).with_file_name(name);
    let is_missing =
        |path: &Path| outside.read(path.as_ref()).is_err_and(|error| error.kind() == io::ErrorKind::NotFound);
    if has(&records, "Gres") && !records.iter().any(devices::is_description) && !is_missing(&beside("gres.conf")) {
        records.extend(records::read(&beside("gres.conf"), outside)?);
    }
    let names_tree =
        records.iter().filter_map(|record| record.get("TopologyPlugin")).any(|it| it.value.ends_with("tree"));
    if names_tree && !has(&records, "SwitchName") {
        records.extend(records::read(&beside("topology.conf"), outside)?);
    }

    check_size(&records)?;
    let mut cluster = Cluster { policy: policy::read(&records)?, ..Cluster::default() };
    cluster.name = records::last(&records, "ClusterName").map(|name| name.value.clone());
    nodes::add(&mut cluster, &records)?;
    devices::describe(&mut cluster, &records)?;
    cluster.switches = switches::read(&cluster, &records)?;
    Ok(cluster)
}

/// Comes before any list is expanded. A list that is malformed is left to its own reader.
fn check_size(records: &[Record]) -> Result<(), SyntaxError> {
    let (mut mentions, keys) = (Mentions::default(), ["NodeName", "Nodes", "Switches", "File"]);
    let used = records.iter().filter(|record| record.get("PartitionName").is_none());
    let mut lists = used.flat_map(|record| keys.iter().filter_map(|key| record.get(key)));
    lists.try_for_each(|list| {
        list.read(|text| mentions.add(hostlist::count(text).unwrap_or(0)).map_err(SyntaxError::new))
    })
}
