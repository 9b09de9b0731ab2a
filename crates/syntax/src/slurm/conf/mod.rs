//! A cluster file, in the syntax of `slurm.conf`. It may hold the lines of `gres.conf` and `topology.conf` too.

mod devices;
mod keys;
mod nodes;
mod partitions;
mod policy;
mod records;
mod switches;

use crate::{ProcessEnv, SyntaxError, values};
use muster_model::hostlist::{self, Mentions};
use muster_model::resources::Cluster;
use records::ConfLine;
use std::{ffi::OsStr, io, path::Path, time::Duration};

/// What the file is read for, which decides what in it matters.
#[derive(Clone, Copy, PartialEq, Eq)]
enum FileUse {
    Launch,
    Simulation,
    Pool,
}

/// What the file says about how a launch's tasks run.
#[derive(Debug, Default)]
pub(super) struct TaskRules {
    pub kill_on_bad_exit: bool,
    pub append: bool,
    pub grace: Option<Duration>,
    /// For a launch that is more than a dry run.
    pub refusal: Option<SyntaxError>,
}

/// For a simulation.
pub fn read_cluster(path: &OsStr, process_env: &dyn ProcessEnv) -> Result<Cluster, SyntaxError> {
    with_nodes(describe(&read_records(path, process_env)?, FileUse::Simulation)?, path)
}

/// For a pool, which may find its nodes itself, so that the file may hold a policy alone.
pub fn read_description(path: &OsStr, process_env: &dyn ProcessEnv) -> Result<Cluster, SyntaxError> {
    let records = read_records(path, process_env)?;
    let cluster = describe(&records, FileUse::Pool)?;
    keys::check_tasks(&records, FileUse::Pool).map(|()| cluster)
}

pub(super) fn read_for_launch(path: &OsStr, process_env: &dyn ProcessEnv) -> Result<(Cluster, TaskRules), SyntaxError> {
    let records = read_records(path, process_env)?;
    let cluster = with_nodes(describe(&records, FileUse::Launch)?, path)?;
    let is_set = |key| records::last(&records, key).is_some_and(|pair| pair.is_set());
    let grace = records::last(&records, "KillWait").map(|pair| pair.read(values::seconds)).transpose()?;
    let rules = TaskRules {
        kill_on_bad_exit: is_set("KillOnBadExit"),
        append: is_set("JobFileAppend"),
        grace: grace.filter(|grace| grace.as_secs() != keys::KILL_WAIT),
        refusal: keys::check_tasks(&records, FileUse::Launch).err(),
    };
    Ok((cluster, rules))
}

fn with_nodes(cluster: Cluster, path: &OsStr) -> Result<Cluster, SyntaxError> {
    if cluster.nodes.is_empty() {
        let problem = format!("'{}' describes no node", path.display());
        return Err(SyntaxError::new(problem).help("add a line such as: NodeName=n[1-4] CPUs=16 RealMemory=64000"));
    }
    Ok(cluster)
}

/// The file's lines, and those of the files beside it that it calls for.
fn read_records(path: &OsStr, process_env: &dyn ProcessEnv) -> Result<Vec<ConfLine>, SyntaxError> {
    let mut records = records::read(Path::new(path), process_env)?;
    let has = |records: &[ConfLine], key| records.iter().any(|record| record.get(key).is_some());
    let beside = |name: &str| Path::new(path).with_file_name(name);
    let is_missing =
        |path: &Path| process_env.read(path.as_ref()).is_err_and(|error| error.kind() == io::ErrorKind::NotFound);
    if has(&records, "Gres") && !records.iter().any(devices::is_description) && !is_missing(&beside("gres.conf")) {
        records.extend(records::read(&beside("gres.conf"), process_env)?);
    }
    let names_tree =
        records.iter().filter_map(|record| record.get("TopologyPlugin")).any(|it| it.value.ends_with("tree"));
    if names_tree && !has(&records, "SwitchName") {
        records.extend(records::read(&beside("topology.conf"), process_env)?);
    }
    records.iter().try_for_each(keys::check_places)?;
    check_size(&records).map(|()| records)
}

fn describe(records: &[ConfLine], purpose: FileUse) -> Result<Cluster, SyntaxError> {
    let mut cluster = Cluster { policy: policy::read(records)?, ..Cluster::default() };
    cluster.name = records::last(records, "ClusterName").map(|name| name.value.clone());
    nodes::add(&mut cluster, records)?;
    keys::check_selection(records, cluster.kinds.iter().map(|kind| kind.cpus()).max().unwrap_or(1))?;
    devices::describe(&mut cluster, records)?;
    cluster.switches = switches::read(&cluster, records)?;
    partitions::add(&mut cluster, records, purpose)?;
    Ok(cluster)
}

/// Comes before any list is expanded. A list that is malformed is left to its own reader.
fn check_size(records: &[ConfLine]) -> Result<(), SyntaxError> {
    let mut mentions = Mentions::default();
    let keys = ["NodeName", "Nodes", "Switches", "File", "DownNodes"];
    let mut lists = records.iter().flat_map(|record| keys.iter().filter_map(|key| record.get(key)));
    lists.try_for_each(|list| {
        list.read(|text| mentions.add(hostlist::count(text).unwrap_or(0)).map_err(SyntaxError::new))
    })
}
