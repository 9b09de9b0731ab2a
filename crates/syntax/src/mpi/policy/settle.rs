//! From the notes to the request's policies, under one family's rules.

use super::open_mpi::{MapBy, MapMethod};
use super::{PolicyNotes, hydra, intel, listed, note_oversubscribe, pals};
use crate::SyntaxError;
use crate::flags::Draft;
use crate::mpi::family::HydraKind;
use crate::mpi::hosts::HostOrigin;
use crate::mpi::{LauncherFamily, choose, files};
use muster_model::Level;
use muster_model::placement::{Binding, DefaultBinding, Mapping, Placement, Ranking, Scheduler, Unit};
use std::ffi::OsString;

pub fn settle(draft: &mut Draft, family: LauncherFamily, origin: HostOrigin) -> Result<(), SyntaxError> {
    let mut notes = std::mem::take(&mut draft.mpi.policy);
    let by_variable = notes.defaults.oversubscribe.or(notes.defaults.map_by.as_ref().and_then(|map| map.oversubscribe));
    let placement = &mut draft.request.placement;
    placement.slots_each = placement.slots_each.or(notes.defaults.slots_each);
    placement.binding = hydra_binding(&mut notes, family)?;
    match family {
        LauncherFamily::OpenMpi => settle_open_mpi(draft, notes, origin)?,
        LauncherFamily::Hydra => settle_hydra(draft, &notes, &origin)?,
    }
    draft.request.placement.oversubscribe = draft.request.placement.oversubscribe.or(by_variable);
    Ok(())
}

/// The binding by local rank that the flags ask for. Open MPI's rules get one only from words that it lacks.
fn hydra_binding(notes: &mut PolicyNotes, family: LauncherFamily) -> Result<Option<Binding>, SyntaxError> {
    if family == LauncherFamily::Hydra && notes.bind_to.is_none() {
        notes.cpu_bind = notes.cpu_bind.take().or(notes.defaults.cpu_bind.take());
        notes.depth = notes.depth.or(notes.defaults.depth);
    }
    let pals = notes
        .cpu_bind
        .take()
        .or(notes.depth.filter(|_| notes.bind_to.is_none()).map(|_| Binding::OsOrder { width: 1 }));
    if pals.is_some() && notes.bind_to.is_some() {
        return Err(SyntaxError::new("the binding is given twice").help("keep --bind-to or --cpu-bind"));
    }
    let is_read_by_hydra = |has_open_mpi_reading: bool| family == LauncherFamily::Hydra || !has_open_mpi_reading;
    let bound = notes.bind_to.take_if(|bind| is_read_by_hydra(bind.open_mpi.is_some())).and_then(|bind| bind.hydra);
    let mapped = notes.map_by.take_if(|map| is_read_by_hydra(map.open_mpi.is_some())).and_then(|map| map.hydra);
    let mapped = mapped.or(notes.defaults.hydra_mapping.filter(|_| family == LauncherFamily::Hydra));
    let by_default = notes.defaults.hydra_binding.take().filter(|_| family == LauncherFamily::Hydra);
    let binding = pals.or(bound).or(by_default);
    Ok(match (binding.map(|binding| notes.depth.into_iter().fold(binding, hydra::deepened)), mapped) {
        (Some(Binding::Cycle { each, .. }), Some(domain)) => Some(Binding::Cycle { domain, each }),
        (None, Some(_)) if family == LauncherFamily::OpenMpi => {
            return Err(SyntaxError::new("this --map-by is Hydra's, and the other flags are Open MPI's")
                .help("write --map-by OBJECT:PE=N or ppr:N:OBJECT"));
        }
        (binding, _) => binding,
    })
}

fn settle_hydra(draft: &mut Draft, notes: &PolicyNotes, origin: &HostOrigin) -> Result<(), SyntaxError> {
    let kind = draft.mpi.hydra_kind;
    let request = &mut draft.request;
    let placement = &mut request.placement;
    placement.most_per_host = notes.per_host;
    placement.default_binding = DefaultBinding::Unbound;
    if kind == HydraKind::Intel && origin.is_machinefile {
        if let Some(ranks) = placement.slots_each.take() {
            request.warnings.push(format!(
                "as under Intel's launcher, the lines of -machinefile hold, and not {ranks} for each host; -f takes only the hosts from the file"
            ));
        }
    } else if kind == HydraKind::Intel || notes.defaults.rank_for_each.is_some() {
        placement.slot_level = notes.defaults.rank_for_each.or(Some(Level::Core));
    }
    if placement.mapping.is_none() {
        placement.mapping = Some(Mapping::Laps);
        placement.slots_each = placement.slots_each.or(notes.per_host.filter(|_| !origin.is_batch_job));
        placement.wraps = true;
    }
    // PBS is where sites have PALS, and their lines need not have a flag of its own.
    if kind == HydraKind::Pals || (kind == HydraKind::Mpich && placement.scheduler == Some(Scheduler::Pbs)) {
        request.env.splice(..0, pals::rank_variables());
    }
    intel::pin(draft)
}

fn settle_open_mpi(draft: &mut Draft, mut notes: PolicyNotes, origin: HostOrigin) -> Result<(), SyntaxError> {
    let Draft { request, process_env, .. } = draft;
    request.placement.ranking = request.placement.ranking.or(notes.defaults.rank_by);
    let has_parameter = take_defaults(&mut notes);
    let mut map = whole_mapping(&mut notes, &mut request.placement).map_err(|error| {
        if has_parameter {
            error.help("an MCA parameter gives a rankfile, a pattern or a list of CPUs; keep that or the other mapping")
        } else {
            error
        }
    })?;
    map.width = map.width.or(notes.defaults.width);
    map.oversubscribe.into_iter().try_for_each(|is_allowed| note_oversubscribe(request, is_allowed))?;
    for app in &mut request.apps {
        app.cpus_per_rank = app.cpus_per_rank.or(map.width);
    }

    let placement = &mut request.placement;
    map.cpu_level.into_iter().try_for_each(|level| choose(&mut placement.cpu_level, level, "what a CPU is"))?;
    placement.span = map.span;
    placement.no_local = placement.no_local || map.no_local;
    let by_default = notes.defaults.bind_to.filter(|_| placement.binding.is_none());
    if let Some(bind) = notes.bind_to.and_then(|bind| bind.open_mpi).or(by_default) {
        placement.binding = bind.binding;
        placement.overload = bind.overload;
        request.preview.report |= bind.report;
        if let Some(MapMethod::Plain(Mapping::CpuList { ordered, .. })) = &mut map.method {
            *ordered |= bind.ordered;
        }
    }
    let file = notes.rankfile.or(map.file.map(OsString::from)).map(|path| files::read(&path, *process_env));
    listed::set_mapping(request, map.method, file.transpose()?, origin)
}

/// Parameters that stand for flags act as those do, unless the flag itself is given. Says whether there are any.
fn take_defaults(notes: &mut PolicyNotes) -> bool {
    let defaults = &mut notes.defaults;
    let has_any = defaults.shorthand.is_some() || defaults.rankfile.is_some() || defaults.per_host.is_some();
    notes.shorthand = notes.shorthand.take().or(defaults.shorthand.take());
    notes.rankfile = notes.rankfile.take().or(defaults.rankfile.take());
    notes.per_host = notes.per_host.or(defaults.per_host);
    has_any
}

/// `--map-by` together with the flags that stand for parts of it.
fn whole_mapping(notes: &mut PolicyNotes, placement: &mut Placement) -> Result<MapBy, SyntaxError> {
    let shorthands = [notes.shorthand.take(), notes.rankfile.as_ref().map(|_| MapMethod::Rankfile)];
    let by_default = notes.defaults.map_by.take().filter(|_| notes.per_host.is_none() && shorthands == [None, None]);
    let mut map = notes.map_by.take().and_then(|map| map.open_mpi).or(by_default).unwrap_or_default();
    for method in shorthands.into_iter().flatten() {
        if matches!(method, MapMethod::Plain(Mapping::Pattern { .. })) {
            take_order(&mut map, placement);
        }
        choose(&mut map.method, method, "the mapping")?;
    }
    // A count for each node says how many, and the mapping says where on the node, or in which order.
    match (notes.per_host, &map.method) {
        (None, _) => {}
        (Some(ranks), Some(MapMethod::Plain(Mapping::Object(_) | Mapping::CpuList { .. })))
        | (Some(ranks), Some(MapMethod::Plain(Mapping::Pattern { unit: Unit::Object(_) | Unit::Gpu, .. }))) => {
            placement.most_per_host = Some(ranks);
        }
        (Some(ranks), _) => {
            take_order(&mut map, placement);
            choose(&mut map.method, MapMethod::Plain(Mapping::Pattern { ranks, unit: Unit::Host }), "the mapping")?;
        }
    }
    notes.width.into_iter().try_for_each(|width| choose(&mut map.width, width, "the number of CPUs for each rank"))?;
    Ok(map)
}

/// Beside a pattern, a plain mapping says only in which order the ranks are numbered.
fn take_order(map: &mut MapBy, placement: &mut Placement) {
    let ranking = match map.method {
        Some(MapMethod::Plain(Mapping::Node)) => Some(Ranking::Node),
        Some(MapMethod::Plain(Mapping::Object(level))) if level < Level::Core => Some(Ranking::Object(level)),
        Some(MapMethod::Plain(Mapping::Slot | Mapping::Object(_))) => None,
        _ => return,
    };
    map.method = None;
    placement.ranking = placement.ranking.or(ranking);
}
