//! Intel's variables for the CPUs of a host's ranks.

use super::{hydra, open_mpi};
use crate::flags::Draft;
use crate::mpi::family::HydraKind;
use crate::mpi::finish::value_for;
use crate::{SyntaxError, values};
use muster_model::placement::{Binding, DomainOrder, DomainSize, Domains};
use muster_model::{CpuSet, Level, MAX_CPUS};

/// Sets the binding that the variables ask for, or Intel's default, unless a flag has set one.
pub fn pin(draft: &mut Draft) -> Result<(), SyntaxError> {
    if draft.request.placement.binding.is_some() {
        return Ok(());
    }
    let is_on = read(draft, "I_MPI_PIN", values::switch)?;
    if is_on == Some(false) {
        return Ok(());
    }
    let threads = read(draft, "OMP_NUM_THREADS", |list| Ok(count(list.split(',').next().unwrap_or(list))))?.flatten();
    let domain = read(draft, "I_MPI_PIN_DOMAIN", |text| domain(text, threads))?;
    let list = read(draft, "I_MPI_PIN_PROCESSOR_LIST", processor_list)?;
    let list = list.or(read(draft, "I_MPI_PIN_PROCS", processor_list)?);
    let excluded = read(draft, "I_MPI_PIN_PROCESSOR_EXCLUDE_LIST", hydra::cpus)?;
    let order = read(draft, "I_MPI_PIN_ORDER", order)?;
    let cell_is_core = read(draft, "I_MPI_PIN_CELL", |text| match text {
        "core" | "unit" => Ok(text == "core"),
        _ => Err("expected core or unit".into()),
    })?;

    let is_asked = domain.is_some() || list.is_some() || excluded.is_some() || order.is_some();
    let is_default = draft.mpi.hydra_kind == HydraKind::Intel && draft.request.placement.gpus.per_rank.is_none();
    if !(is_asked || is_default || is_on.is_some() || cell_is_core == Some(true)) {
        return Ok(());
    }
    let mut pinning = match (domain, list) {
        // Beside a domain, a list says only which CPUs there are.
        (Some(Pinning::Domains(domains)), Some(Pinning::Listed(sets))) => {
            Pinning::Domains(Domains { only: Some(sets.iter().collect()), ..domains })
        }
        (Some(pinning), _) | (None, Some(pinning)) => pinning,
        (None, None) => {
            let size = read(draft, "SLURM_CPUS_PER_TASK", |text| Ok(count(text)))?.flatten();
            sized(size.map_or(DomainSize::Share, DomainSize::Threads))
        }
    };
    let excluded = excluded.unwrap_or_default();
    match &mut pinning {
        Pinning::Domains(domains) => {
            domains.order = order.unwrap_or(domains.order);
            domains.one_thread_a_core = cell_is_core.unwrap_or(domains.one_thread_a_core);
            domains.excluded = excluded;
        }
        Pinning::Listed(sets) => {
            *sets = sets.iter().map(|set| set.difference(&excluded)).filter(|set| !set.is_empty()).collect();
            if sets.is_empty() {
                let error = SyntaxError::new("no listed CPU is left").help("exclude fewer, or list others");
                return Err(error.within("I_MPI_PIN_PROCESSOR_EXCLUDE_LIST"));
            }
        }
    }
    draft.request.placement.binding = Some(match pinning {
        Pinning::Domains(domains) => Binding::Domains(domains),
        Pinning::Listed(sets) => Binding::Listed { sets, wraps: true },
    });
    Ok(())
}

/// What one variable asks for.
enum Pinning {
    Domains(Domains),
    Listed(Vec<CpuSet>),
}

fn sized(size: DomainSize) -> Pinning {
    Pinning::Domains(Domains { size, ..Domains::default() })
}

fn read<T>(
    draft: &Draft,
    name: &str,
    parse: impl Fn(&str) -> Result<T, SyntaxError>,
) -> Result<Option<T>, SyntaxError> {
    let value = value_for(draft, &draft.request.apps[0], name).unwrap_or_default();
    let text = value.to_string_lossy().trim().to_ascii_lowercase();
    if text.is_empty() {
        return Ok(None);
    }
    parse(&text).map(Some).map_err(|error| error.within(name))
}

fn count(text: &str) -> Option<u32> {
    values::number(text.trim(), 1, MAX_CPUS).ok()
}

fn order(text: &str) -> Result<DomainOrder, SyntaxError> {
    match text {
        "bunch" | "range" => Ok(DomainOrder::Bunch),
        "compact" => Ok(DomainOrder::Compact),
        "spread" => Ok(DomainOrder::Spread),
        "scatter" => Ok(DomainOrder::Scatter),
        _ => Err("expected bunch, compact, spread, scatter or range".into()),
    }
}

/// `I_MPI_PIN_DOMAIN`: `SIZE[:LAYOUT]` or `[MASK,...]`.
fn domain(text: &str, threads: Option<u32>) -> Result<Pinning, SyntaxError> {
    if let Some(masks) = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        return masks.split(',').map(hydra::mask).collect::<Result<_, _>>().map(Pinning::Listed);
    }
    let (size, layout) = text.split_once(':').unwrap_or((text, "compact"));
    let order = match layout {
        "compact" | "platform" => DomainOrder::Bunch,
        "scatter" => DomainOrder::Scatter,
        _ => return Err("expected compact, platform or scatter after the ':'".into()),
    };
    let size = match size {
        "auto" => DomainSize::Share,
        "omp" => threads.map_or(DomainSize::Share, DomainSize::Threads),
        "node" => DomainSize::Host,
        "cache1" => DomainSize::Object(Level::L1Cache),
        "cache2" => DomainSize::Object(Level::L2Cache),
        "cache3" | "cache" => DomainSize::Object(Level::L3Cache),
        _ => open_mpi::level(size)
            .map(DomainSize::Object)
            .or(count(size).map(DomainSize::Threads))
            .ok_or("expected auto, omp, core, socket, numa, node, cacheN, a size or [MASK,...]")?,
    };
    Ok(Pinning::Domains(Domains { size, order, ..Domains::default() }))
}

/// `I_MPI_PIN_PROCESSOR_LIST`: CPUs, or `[all|allcores|allsocks][:map=ORDER]`.
fn processor_list(text: &str) -> Result<Pinning, SyntaxError> {
    if text.starts_with(|letter: char| letter.is_ascii_digit()) {
        let mut sets = Vec::new();
        for entry in text.split(',') {
            sets.extend(hydra::cpus(entry)?.iter().map(|cpu| CpuSet::from_iter([cpu])));
            if sets.len() > MAX_CPUS as usize {
                return Err(format!("the list is longer than the limit of {MAX_CPUS} CPUs").into());
            }
        }
        return Ok(Pinning::Listed(sets));
    }
    let (cpus, map) = match text.split_once("map=") {
        Some((cpus, map)) => (cpus.trim_end_matches(':'), order(map)?),
        None => (text, DomainOrder::Compact),
    };
    let (size, one_thread_a_core) = match cpus {
        "all" => (DomainSize::Threads(1), false),
        "allcores" if cpus == text => (DomainSize::Fitting, true),
        "allcores" | "" => (DomainSize::Threads(1), true),
        "allsocks" | "allsockets" => (DomainSize::Object(Level::Package), false),
        _ => return Err("expected CPUs, or all, allcores or allsocks with perhaps :map=ORDER".into()),
    };
    Ok(Pinning::Domains(Domains { size, order: map, one_thread_a_core, ..Domains::default() }))
}
