//! `NodeName` and `DownNodes` lines.

use super::devices;
use super::records::{ConfLine, last};
use crate::slurm::values::{host_list, memory, on_node};
use crate::{SyntaxError, values};
use muster_model::hostlist::{HostIndex, MAX_HOSTS};
use muster_model::resources::{Cluster, NodeKind};
use muster_model::{CpuSet, MAX_CPUS, counted};
use std::collections::HashSet;

pub(super) fn add(cluster: &mut Cluster, records: &[ConfLine]) -> Result<(), SyntaxError> {
    let mut defaults = Vec::new();
    let mut seen = HashSet::new();
    let takes_first_cores = last(records, "SchedulerParameters").is_some_and(|pair| pair.has_item("spec_cores_first"));
    for record in records.iter().filter(|record| record.0[0].is("NodeName") && !devices::is_description(record)) {
        let list = &record.0[0];
        let own = &record.0[1..];
        if list.value.eq_ignore_ascii_case("default") {
            defaults.extend_from_slice(own);
            continue;
        }
        let names = list.read(host_list)?;
        if let Some(name) = names.iter().find(|name| !seen.insert(name.to_ascii_lowercase())) {
            return Err(list.blame(SyntaxError::new(format!("{name} is described twice")).help("keep one line for it")));
        }
        if names.is_empty() || seen.len() > MAX_HOSTS {
            return Err(list.blame(format!("a line needs a name, and a cluster has at most {MAX_HOSTS} nodes")));
        }
        let record = ConfLine([&record.0[..1], &defaults, own].concat());
        let first = cluster.nodes.len();
        let line = cluster.kinds.len() as u32;
        if let Some(pair) = record.get("NodeAddr").or(record.get("NodeHostname")) {
            let addresses = pair.read(|text| addresses(text, names.len()))?;
            let pairs = names.iter().cloned().zip(addresses.into_iter().cycle());
            cluster.addresses.extend(pairs.filter(|(name, address)| name != address));
        }
        let mut kind = NodeKind { line, ..kind(&record)? };
        kind.system_cpus = system_cpus(&record, &kind, takes_first_cores)?;
        cluster.add(names, kind);
        let is_out = record.read("State", is_out_of_service)?.unwrap_or(false);
        for node in cluster.nodes[first..].iter_mut() {
            node.drained = is_out;
        }
    }
    mark_down_nodes(cluster, records)
}

/// One for each node, or one for all.
fn addresses(list: &str, nodes: usize) -> Result<Vec<String>, SyntaxError> {
    let addresses = host_list(list)?;
    if addresses.len() != 1 && addresses.len() < nodes {
        let problem = format!("the line has {}, and this list has {}", counted(nodes as u64, "node"), addresses.len());
        return Err(SyntaxError::new(problem).help("give one entry for each node"));
    }
    Ok(addresses)
}

fn is_out_of_service(state: &str) -> Result<bool, SyntaxError> {
    match &*state.to_ascii_lowercase() {
        "down" | "drain" | "drained" | "draining" | "fail" | "failing" | "future" | "maint" => Ok(true),
        "unknown" | "idle" | "up" | "cloud" => Ok(false),
        _ => Err("expected UNKNOWN, IDLE, CLOUD, DOWN, DRAIN, FAIL, FAILING or FUTURE".into()),
    }
}

/// `DownNodes` lines.
fn mark_down_nodes(cluster: &mut Cluster, records: &[ConfLine]) -> Result<(), SyntaxError> {
    let lines: Vec<&ConfLine> = records.iter().filter(|record| record.0[0].is("DownNodes")).collect();
    if lines.is_empty() {
        return Ok(());
    }
    let index = index(cluster);
    for record in lines {
        let nodes = record.0[0].read(|list| look_up(list, &index, cluster.nodes.len()))?;
        if record.read("State", is_out_of_service)?.unwrap_or(true) {
            for node in nodes {
                cluster.nodes[node].drained = true;
            }
        }
    }
    Ok(())
}

pub(super) fn index(cluster: &Cluster) -> HostIndex {
    cluster.nodes.iter().map(|node| &*node.name).collect()
}

/// The places of the listed nodes among `count` of them. `ALL` stands for all.
pub(super) fn look_up(list: &str, index: &HostIndex, count: usize) -> Result<Vec<usize>, SyntaxError> {
    if list.eq_ignore_ascii_case("all") {
        return Ok((0..count).collect());
    }
    let find = |name: &String| index.get(name).ok_or_else(|| format!("no line describes the node {name}").into());
    host_list(list)?.iter().map(find).collect()
}

/// Slurm keeps the highest core of each socket in turn, from the last socket down, or else the lowest ones.
fn system_cpus(record: &ConfLine, kind: &NodeKind, takes_first_cores: bool) -> Result<CpuSet, SyntaxError> {
    let width = kind.threads_per_core;
    let listed = record.read("CpuSpecList", |text| {
        let cpus: CpuSet = text.parse().map_err(SyntaxError::new)?;
        match cpus.iter().find(|&cpu| cpu >= kind.cpus()) {
            Some(cpu) => Err(format!("there is no CPU {cpu}; the node's CPUs end at {}", kind.cpus() - 1).into()),
            None => Ok(cpus.iter().map(|cpu| cpu / width).collect::<CpuSet>()),
        }
    })?;
    let count = record.read_if_set("CoreSpecCount", |text| values::number(text, 0, kind.cores() - 1))?;
    let cores = match (listed.filter(|cores| !cores.is_empty()), count) {
        (Some(_), Some(_)) => {
            return Err(record.0[0].blame("CoreSpecCount and CpuSpecList exclude each other; keep one"));
        }
        (Some(cores), None) if cores.len() == kind.cores() => {
            return Err(record.0[0].blame("CpuSpecList leaves no core for jobs"));
        }
        (Some(cores), None) => cores,
        (None, count) => {
            let lowest = (0..count.unwrap_or(0)).map(|n| n % kind.sockets * kind.cores_per_socket + n / kind.sockets);
            lowest.map(|core| if takes_first_cores { core } else { kind.cores() - 1 - core }).collect()
        }
    };
    Ok(cores.iter().flat_map(|core| core * width..(core + 1) * width).collect())
}

fn kind(record: &ConfLine) -> Result<NodeKind, SyntaxError> {
    let (sockets, cores, threads) = shape(record)?;
    let kept_back = record.read("MemSpecLimit", memory)?.unwrap_or(0);
    let mut kind = NodeKind::new(
        sockets,
        cores,
        threads,
        record.read("RealMemory", memory)?.unwrap_or(1).saturating_sub(kept_back),
    );
    kind.weight = record.read("Weight", |text| values::number(text, 0, u32::MAX))?.unwrap_or(1);
    if let Some(features) = record.0.iter().rfind(|pair| pair.is("Features") || pair.is("Feature")) {
        kind.features = features.value.split(',').filter(|name| !name.is_empty()).map(Into::into).collect();
    }
    kind.devices = record.read("Gres", devices::listed)?.unwrap_or_default();
    Ok(kind)
}

/// Sockets, cores in each, and threads in each of those.
fn shape(record: &ConfLine) -> Result<(u32, u32, u32), SyntaxError> {
    let number = |key| Ok::<_, SyntaxError>(record.read(key, on_node)?.map(u64::from));
    let cores = number("CoresPerSocket")?.unwrap_or(1);
    let threads = number("ThreadsPerCore")?.unwrap_or(1);
    let cpus = number("CPUs")?.or(number("Procs")?);
    let boards = number("Boards")?.unwrap_or(1);
    let sockets = number("SocketsPerBoard")?.map(|each| each * boards).or(number("Sockets")?);
    let sockets = sockets.or(cpus.map(|cpus| cpus / (cores * threads))).unwrap_or(boards).max(1);
    let all = (sockets * cores).saturating_mul(threads);
    let threads = match cpus {
        None if all <= MAX_CPUS.into() => threads,
        None => return Err(record.0[0].blame(format!("that is {all} CPUs on a node, and the limit is {MAX_CPUS}"))),
        Some(cpus) if cpus == all => threads,
        // Sites write this to have whole cores counted as CPUs.
        Some(cpus) if cpus == sockets * cores => 1,
        Some(cpus) if record.get("CoresPerSocket").is_none() && cpus.is_multiple_of(sockets * threads) => {
            return Ok((sockets as u32, (cpus / (sockets * threads)) as u32, threads as u32));
        }
        Some(cpus) => {
            let problem = format!("{sockets} sockets of {cores} cores of {threads} threads are {all} CPUs, not {cpus}");
            return Err(record
                .get("CPUs")
                .unwrap_or(&record.0[0])
                .blame(SyntaxError::new(problem).help("leave CPUs out")));
        }
    };
    Ok((sockets as u32, cores as u32, threads as u32))
}
