//! The bindings of Hydra and its kin: `-bind-to`, `-map-by`, PALS's `--cpu-bind` and Intel's variables.

use super::open_mpi;
use crate::{SyntaxError, values};
use muster_model::placement::{Binding, MemoryBinding, MemoryMode, Run, Unit};
use muster_model::{CpuSet, Level, MAX_CPUS};

/// `LEVEL` or `LEVEL:N`.
pub fn run(text: &str) -> Option<Run> {
    let lower = text.to_ascii_lowercase();
    let (name, length) = lower.split_once(':').unwrap_or((&lower, "1"));
    let unit = match name {
        "machine" | "board" => Unit::Host,
        "gpu" => Unit::Gpu,
        "thread" => Unit::Object(Level::HwThread),
        _ => Unit::Object(open_mpi::level(&name.replace("dcache", "cache").replace("ucache", "cache"))?),
    };
    Some(Run { unit, length: values::number(length, 1, MAX_CPUS).ok()? })
}

fn cycle(each: Run) -> Binding {
    Binding::Cycle { domain: each, each }
}

fn objects(level: Level, length: u32) -> Binding {
    cycle(Run { unit: Unit::Object(level), length })
}

fn cpus(text: &str) -> Result<CpuSet, SyntaxError> {
    let cpus: CpuSet = text.parse().map_err(SyntaxError::new)?;
    if cpus.is_empty() { Err("an entry of the list is empty".into()) } else { Ok(cpus) }
}

/// `None` if the text is not in Hydra's words.
pub fn bind_to(text: &str) -> Result<Option<Binding>, SyntaxError> {
    let lower = text.to_ascii_lowercase();
    Ok(match (&*lower, lower.strip_prefix("user:")) {
        ("none", _) => Some(Binding::Unbound),
        ("rr", _) => Some(Binding::OsOrder { width: 1 }),
        (_, Some(list)) => {
            let sets = list.split(',').map(|entry| cpus(&entry.replace('+', ","))).collect::<Result<_, _>>()?;
            Some(Binding::Listed { sets, wraps: false })
        }
        _ => run(text).map(cycle),
    })
}

/// The binding for one CPU a rank, which [`deepened`] widens, and whether to report it.
pub fn cpu_bind(text: &str) -> Result<(Option<Binding>, bool), SyntaxError> {
    let lower = text.to_ascii_lowercase();
    let kind = lower.strip_prefix("verbose").map_or(&*lower, |rest| rest.trim_start_matches(','));
    let listed = |list: &str, read: fn(&str) -> Result<CpuSet, SyntaxError>| {
        list.split(':').map(read).collect::<Result<_, _>>().map(|sets| Binding::Listed { sets, wraps: true })
    };
    let binding = match (kind, kind.split_once(':')) {
        ("", _) if !text.is_empty() => return Ok((None, true)),
        ("none", _) => Binding::Unbound,
        ("depth", _) => Binding::OsOrder { width: 1 },
        (_, Some(("list", list))) => listed(list, cpus)?,
        (_, Some(("mask", list))) => listed(list, mask)?,
        _ => cycle(run(kind.trim_end_matches('s')).ok_or(
            "expected none, depth, thread, core, numa, socket, list:CPUS:CPUS... or mask:MASK:MASK..., perhaps after 'verbose,'",
        )?),
    };
    Ok((Some(binding), kind.len() < lower.len()))
}

fn mask(text: &str) -> Result<CpuSet, SyntaxError> {
    CpuSet::from_mask(text)
        .filter(|cpus| !cpus.is_empty())
        .ok_or_else(|| format!("'{text}' is not a mask of CPUs").into())
}

/// The binding with `depth` CPUs for each rank.
pub fn deepened(binding: Binding, depth: u32) -> Binding {
    match binding {
        Binding::OsOrder { .. } => Binding::OsOrder { width: depth },
        Binding::Cycle { each: Run { unit: Unit::Object(level), .. }, .. } if level >= Level::Core => {
            objects(level, depth)
        }
        other => other,
    }
}

/// `I_MPI_PIN_DOMAIN`. `None` stands for equal shares.
pub fn pin_domain(text: &str, threads: Option<u32>) -> Result<Option<Binding>, SyntaxError> {
    let lower = text.to_ascii_lowercase();
    if let Some(masks) = lower.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        return Ok(Some(Binding::Listed { sets: masks.split(',').map(mask).collect::<Result<_, _>>()?, wraps: true }));
    }
    Ok(Some(match (lower.strip_suffix(":compact").unwrap_or(&lower), threads) {
        ("auto", _) | ("omp", None) => return Ok(None),
        ("omp", Some(threads)) => objects(Level::HwThread, threads),
        ("node", _) => cycle(Run { unit: Unit::Host, length: 1 }),
        ("cache1", _) => objects(Level::L1Cache, 1),
        ("cache2", _) => objects(Level::L2Cache, 1),
        ("cache3" | "cache", _) => objects(Level::L3Cache, 1),
        (size, _) => match (open_mpi::level(size), values::number(size, 1, MAX_CPUS)) {
            (Some(level), _) => objects(level, 1),
            (_, Ok(threads)) => objects(Level::HwThread, threads),
            _ => return Err("expected auto, omp, core, socket, numa, node, cacheN, a size or [MASK,...]".into()),
        },
    }))
}

/// `I_MPI_PIN_PROCESSOR_LIST`.
pub fn processor_list(text: &str) -> Result<Binding, SyntaxError> {
    match &*text.to_ascii_lowercase() {
        "all" => Ok(objects(Level::HwThread, 1)),
        "allcores" => Ok(objects(Level::Core, 1)),
        "allsocks" | "allsockets" => Ok(objects(Level::Package, 1)),
        list => {
            let mut sets = Vec::new();
            for entry in list.split(',') {
                sets.extend(cpus(entry)?.iter().map(|cpu| CpuSet::from_iter([cpu])));
                if sets.len() > MAX_CPUS as usize {
                    return Err(format!("the list is longer than the limit of {MAX_CPUS} CPUs").into());
                }
            }
            Ok(Binding::Listed { sets, wraps: true })
        }
    }
}

pub fn memory(text: &str) -> Result<Option<MemoryBinding>, SyntaxError> {
    let lower = text.to_ascii_lowercase();
    let (name, nodes) = lower.split_once(':').map_or((&*lower, None), |(name, nodes)| (name, Some(nodes)));
    let mode = match (name, nodes) {
        ("none" | "firsttouch", None) => return Ok(None),
        ("local", None) | ("bind", _) => MemoryMode::Bind,
        ("prefer", _) => MemoryMode::Prefer,
        ("interleave", _) => MemoryMode::Interleave,
        _ => return Err("expected none, firsttouch, local, bind[:NODES], prefer[:NODES] or interleave[:NODES]".into()),
    };
    Ok(Some(MemoryBinding { mode, nodes: nodes.map(cpus).transpose()? }))
}
