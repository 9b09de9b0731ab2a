//! From the notes to the request's policies, under one family's rules.

use super::open_mpi::{MapBy, Method};
use super::{PolicyNotes, hydra, intel, listed, note_oversubscribe};
use crate::SyntaxError;
use crate::flags::Draft;
use crate::mpi::hosts::HostOrigin;
use crate::mpi::{LauncherFamily, choose, files};
use muster_model::placement::{Binding, DefaultBinding, Mapping, Placement, Ranking, Unit};
use std::ffi::OsString;

pub fn settle(draft: &mut Draft, family: LauncherFamily, origin: HostOrigin) -> Result<(), SyntaxError> {
    let mut notes = std::mem::take(&mut draft.mpi.policy);
    let by_variable = notes.defaults.oversubscribe.or(notes.defaults.map_by.as_ref().and_then(|map| map.oversubscribe));
    let placement = &mut draft.request.placement;
    placement.slots_each = placement.slots_each.or(notes.defaults.slots_each);
    placement.binding = hydra_binding(&mut notes, family)?;
    match family {
        LauncherFamily::OpenMpi => settle_open_mpi(draft, notes, origin)?,
        LauncherFamily::Hydra => {
            if let Some(level) =
                notes.defaults.rank_for_each.filter(|_| !origin.is_batch_job && notes.per_host.is_none())
            {
                intel::fill_hosts(&mut draft.request, level);
            }
            settle_hydra(&mut draft.request.placement, notes.per_host, origin.is_batch_job);
            intel::pin(draft)?;
        }
    }
    draft.request.placement.oversubscribe = draft.request.placement.oversubscribe.or(by_variable);
    Ok(())
}

/// The binding by local rank that the flags ask for. Open MPI's rules get one only from words that it lacks.
fn hydra_binding(notes: &mut PolicyNotes, family: LauncherFamily) -> Result<Option<Binding>, SyntaxError> {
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

fn settle_hydra(placement: &mut Placement, per_host: Option<u32>, is_batch_job: bool) {
    placement.most_per_host = per_host;
    placement.default_binding = DefaultBinding::Unbound;
    if placement.mapping.is_none() {
        placement.mapping = Some(Mapping::Laps);
        placement.slots_each = placement.slots_each.or(per_host.filter(|_| !is_batch_job));
        // Hydra's list wraps without limit, but an allocation holds.
        placement.wraps = !is_batch_job || placement.slots_each.is_some();
    }
}

fn settle_open_mpi(draft: &mut Draft, mut notes: PolicyNotes, origin: HostOrigin) -> Result<(), SyntaxError> {
    let Draft { request, process_env, .. } = draft;
    request.placement.ranking = request.placement.ranking.or(notes.defaults.rank_by);
    let has_parameter = take_defaults(&mut notes);
    let mut map = whole_mapping(&mut notes, &mut request.placement.ranking).map_err(|error| {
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
        if let Some(Method::Plain(Mapping::CpuList { ordered, .. })) = &mut map.method {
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
fn whole_mapping(notes: &mut PolicyNotes, ranking: &mut Option<Ranking>) -> Result<MapBy, SyntaxError> {
    let per_host = notes.per_host.map(|ranks| Method::Plain(Mapping::Pattern { ranks, unit: Unit::Host }));
    let shorthands = [notes.shorthand.take(), notes.rankfile.as_ref().map(|_| Method::Rankfile)];
    let by_default = notes.defaults.map_by.take().filter(|_| per_host.is_none() && shorthands == [None, None]);
    let mut map = notes.map_by.take().and_then(|map| map.open_mpi).or(by_default).unwrap_or_default();
    shorthands.into_iter().flatten().try_for_each(|method| choose(&mut map.method, method, "the mapping"))?;
    if let Some(pattern) = per_host {
        // A count for each node says how many, and goes well with a mapping that says in which order.
        let order = map.method.take_if(|method| matches!(method, Method::Plain(Mapping::Node | Mapping::Slot)));
        *ranking = ranking.or((order == Some(Method::Plain(Mapping::Node))).then_some(Ranking::Node));
        choose(&mut map.method, pattern, "the mapping")?;
    }
    notes.width.into_iter().try_for_each(|width| choose(&mut map.width, width, "the number of CPUs for each rank"))?;
    Ok(map)
}
