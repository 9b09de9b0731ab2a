//! `NodeName` lines.

use super::devices;
use super::records::Record;
use crate::slurm::values::{host_list, memory, on_node};
use crate::{SyntaxError, values};
use muster_model::MAX_CPUS;
use muster_model::hostlist::MAX_HOSTS;
use muster_model::resources::{Cluster, NodeKind};
use std::collections::HashSet;

pub(super) fn add(cluster: &mut Cluster, records: &[Record]) -> Result<(), SyntaxError> {
    let (mut defaults, mut seen) = (Vec::new(), HashSet::new());
    for record in records.iter().filter(|record| record.0[0].is("NodeName") && !devices::is_description(record)) {
        let (list, own) = (&record.0[0], &record.0[1..]);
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
        let record = Record([&record.0[..1], &defaults, own].concat());
        let (first, line) = (cluster.nodes.len(), cluster.kinds.len() as u32);
        cluster.add(names, NodeKind { line, ..kind(&record)? });
        let state = record.get("State").map(|state| state.value.to_ascii_lowercase());
        let is_out = matches!(state.as_deref(), Some("down" | "drain" | "fail" | "failing" | "future"));
        cluster.nodes[first..].iter_mut().for_each(|node| node.drained = is_out);
    }
    Ok(())
}

fn kind(record: &Record) -> Result<NodeKind, SyntaxError> {
    for (guess, key) in [("Cores", "CoresPerSocket"), ("Threads", "ThreadsPerCore"), ("Memory", "RealMemory")] {
        record
            .read(guess, |_| Err::<(), _>(SyntaxError::new("a node has no such key").help(format!("write {key}"))))?;
    }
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
fn shape(record: &Record) -> Result<(u32, u32, u32), SyntaxError> {
    let number = |key| Ok::<_, SyntaxError>(record.read(key, on_node)?.map(u64::from));
    let (cores, threads) = (number("CoresPerSocket")?.unwrap_or(1), number("ThreadsPerCore")?.unwrap_or(1));
    let (cpus, boards) = (number("CPUs")?.or(number("Procs")?), number("Boards")?.unwrap_or(1));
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
