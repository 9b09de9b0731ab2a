//! From the notes to the request's policies, under one family's rules.

use super::open_mpi::{MapBy, Method};
use super::{Notes, hydra, listed, note_oversubscribe};
use crate::flags::Draft;
use crate::mpi::finish::value_for;
use crate::mpi::hosts::Origin;
use crate::mpi::{Family, choose, files};
use crate::{SyntaxError, values};
use muster_model::placement::{Binding, DefaultBinding, Mapping, Placement, Ranking, Unit};
use std::ffi::OsString;

pub fn settle(draft: &mut Draft, family: Family, origin: Origin) -> Result<(), SyntaxError> {
    let mut notes = std::mem::take(&mut draft.mpi.policy);
    let by_variable = notes.defaults.oversubscribe.or(notes.defaults.map_by.as_ref().and_then(|map| map.oversubscribe));
    let placement = &mut draft.request.placement;
    placement.slots_each = placement.slots_each.or(notes.defaults.slots_each);
    placement.binding = hydra_binding(&mut notes, family)?;
    match family {
        Family::OpenMpi => settle_open_mpi(draft, notes, origin)?,
        Family::Hydra => {
            settle_hydra(&mut draft.request.placement, notes.per_host, origin.is_batch_job);
            pin_as_intel(draft)?;
        }
    }
    draft.request.placement.oversubscribe = draft.request.placement.oversubscribe.or(by_variable);
    Ok(())
}

/// The binding by local rank that the flags ask for. Open MPI's rules get one only from words that it lacks.
fn hydra_binding(notes: &mut Notes, family: Family) -> Result<Option<Binding>, SyntaxError> {
    let pals = notes
        .cpu_bind
        .take()
        .or(notes.depth.filter(|_| notes.bind_to.is_none()).map(|_| Binding::OsOrder { width: 1 }));
    if pals.is_some() && notes.bind_to.is_some() {
        return Err(SyntaxError::new("the binding is given twice").help("keep --bind-to or --cpu-bind"));
    }
    let is_read_by_hydra = |has_open_mpi_reading: bool| family == Family::Hydra || !has_open_mpi_reading;
    let bound = notes.bind_to.take_if(|bind| is_read_by_hydra(bind.open_mpi.is_some())).and_then(|bind| bind.hydra);
    let mapped = notes.map_by.take_if(|map| is_read_by_hydra(map.open_mpi.is_some())).and_then(|map| map.hydra);
    let by_default = notes.defaults.hydra_binding.take().filter(|_| family == Family::Hydra);
    let binding = pals.or(bound).or(by_default);
    Ok(match (binding.map(|binding| notes.depth.into_iter().fold(binding, hydra::deepened)), mapped) {
        (Some(Binding::Cycle { each, .. }), Some(domain)) => Some(Binding::Cycle { domain, each }),
        (None, Some(_)) if family == Family::OpenMpi => {
            return Err(SyntaxError::new("this --map-by is Hydra's, and the other flags are Open MPI's")
                .help("write --map-by OBJECT:PE=N or ppr:N:OBJECT"));
        }
        (binding, _) => binding,
    })
}

fn settle_hydra(placement: &mut Placement, per_host: Option<u32>, is_batch_job: bool) {
    (placement.most_per_host, placement.default_binding) = (per_host, DefaultBinding::Unbound);
    if placement.mapping.is_none() {
        placement.mapping = Some(Mapping::Laps);
        placement.slots_each = placement.slots_each.or(per_host.filter(|_| !is_batch_job));
        // Hydra's list wraps without limit, but an allocation holds.
        placement.wraps = !is_batch_job || placement.slots_each.is_some();
    }
}

fn pin_as_intel(draft: &mut Draft) -> Result<(), SyntaxError> {
    let variable = |name| Some((name, value_for(draft, &draft.request.apps[0], name)?.to_string_lossy().into_owned()));
    let [switch, domain, list] = ["I_MPI_PIN", "I_MPI_PIN_DOMAIN", "I_MPI_PIN_PROCESSOR_LIST"].map(variable);
    let is_on = switch.map(|(name, value)| values::switch(&value).map_err(|error| error.within(name))).transpose()?;
    let threads = draft.request.apps.iter().filter_map(|app| Some(app.placement.threads.as_ref()?.count)).max();
    let placement = &mut draft.request.placement;
    match (domain, list) {
        _ if placement.binding.is_some() || is_on == Some(false) => {}
        (Some((name, domain)), _) => {
            placement.binding = hydra::pin_domain(&domain, threads).map_err(|error| error.within(name))?;
            placement.default_binding = DefaultBinding::Shares;
        }
        (None, Some((name, list))) => {
            placement.binding = Some(hydra::processor_list(&list).map_err(|error| error.within(name))?);
        }
        (None, None) => {}
    }
    Ok(())
}

fn settle_open_mpi(draft: &mut Draft, mut notes: Notes, origin: Origin) -> Result<(), SyntaxError> {
    let Draft { request, outside, .. } = draft;
    request.placement.ranking = request.placement.ranking.or(notes.defaults.rank_by);
    let mut map = whole_mapping(&mut notes, &mut request.placement.ranking)?;
    map.oversubscribe.into_iter().try_for_each(|is_allowed| note_oversubscribe(request, is_allowed))?;
    request.apps.iter_mut().for_each(|app| app.cpus_per_rank = app.cpus_per_rank.or(map.width));

    let placement = &mut request.placement;
    map.cpu_level.into_iter().try_for_each(|level| choose(&mut placement.cpu_level, level, "what a CPU is"))?;
    (placement.span, placement.no_local) = (map.span, placement.no_local || map.no_local);
    let by_default = notes.defaults.bind_to.filter(|_| placement.binding.is_none());
    if let Some(bind) = notes.bind_to.and_then(|bind| bind.open_mpi).or(by_default) {
        (placement.binding, placement.overload) = (bind.binding, bind.overload);
        request.preview.report |= bind.report;
        if let Some(Method::Plain(Mapping::CpuList { ordered, .. })) = &mut map.method {
            *ordered |= bind.ordered;
        }
    }
    let file = notes.rankfile.or(map.file.map(OsString::from)).map(|path| files::read(&path, *outside));
    listed::set_mapping(request, map.method, file.transpose()?, origin)
}

/// `--map-by` together with the flags that stand for parts of it.
fn whole_mapping(notes: &mut Notes, ranking: &mut Option<Ranking>) -> Result<MapBy, SyntaxError> {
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
