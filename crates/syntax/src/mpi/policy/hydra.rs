//! The bindings of Hydra and its kin: `-bind-to`, `-map-by`, `-membind` and PALS's `--cpu-bind`.

use super::{open_mpi, pals};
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

pub fn cpus(text: &str) -> Result<CpuSet, SyntaxError> {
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
    let (kind, reports) = pals::verbosity(&lower);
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
    Ok((Some(binding), reports))
}

pub fn mask(text: &str) -> Result<CpuSet, SyntaxError> {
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

pub fn memory(text: &str) -> Result<Option<MemoryBinding>, SyntaxError> {
    let lower = text.to_ascii_lowercase();
    let (name, nodes) = lower.split_once(':').map_or((&*lower, None), |(name, nodes)| (name, Some(nodes)));
    let mode = match (name, nodes) {
        ("list", Some(list)) => {
            let nodes_by_rank = list.split(':').map(cpus).collect::<Result<_, _>>()?;
            return Ok(Some(MemoryBinding { mode: MemoryMode::Bind, nodes: None, nodes_by_rank }));
        }
        ("none" | "firsttouch", None) => return Ok(None),
        ("local", None) | ("bind", _) => MemoryMode::Bind,
        ("prefer", _) => MemoryMode::Prefer,
        ("interleave", _) => MemoryMode::Interleave,
        _ => return Err(
            "expected none, firsttouch, local, bind[:NODES], prefer[:NODES], interleave[:NODES] or list:NODES:NODES..."
                .into(),
        ),
    };
    Ok(Some(MemoryBinding { mode, nodes: nodes.map(cpus).transpose()?, nodes_by_rank: Vec::new() }))
}
