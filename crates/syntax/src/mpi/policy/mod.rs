//! The policies of mapping, ranking and binding: noted flag by flag, and settled once the family is known.

pub mod hydra;
pub mod open_mpi;

use super::files::{hostfile, rankfile};
use super::finish::value_for;
use super::hosts::Origin;
use super::{Family, choose};
use crate::flags::Draft;
use crate::{Source, SyntaxError, values};
use muster_model::Request;
use muster_model::hostlist::HostIndex;
use muster_model::placement::{Binding, DefaultBinding, HostSlots, Mapping, RankLine, RankList, Ranking, Run, Unit};
use open_mpi::{BindTo, MapBy, Method};
use std::ffi::OsString;

/// A value as each family reads it. At least one does.
#[derive(Clone, Debug, PartialEq)]
struct Readings<O, H> {
    open_mpi: Option<O>,
    hydra: Option<H>,
}

#[derive(Debug, Default)]
pub struct Notes {
    map_by: Option<Readings<MapBy, Run>>,
    bind_to: Option<Readings<BindTo, Binding>>,
    /// A mapping that a flag of its own asks for, such as `--bynode`.
    pub shorthand: Option<Method>,
    pub rankfile: Option<OsString>,
    pub per_host: Option<u32>,
    /// CPUs for each rank.
    pub width: Option<u32>,
    pub cpu_bind: Option<Binding>,
    pub depth: Option<u32>,
    pub defaults: Defaults,
}

/// What variables and parameters say. Flags override it.
#[derive(Debug, Default)]
pub struct Defaults {
    pub map_by: Option<MapBy>,
    pub rank_by: Option<Ranking>,
    pub bind_to: Option<BindTo>,
    pub oversubscribe: Option<bool>,
    pub hydra_binding: Option<Binding>,
    pub slots_each: Option<u32>,
}

fn readings<O, H>(
    draft: &mut Draft,
    open_mpi: Result<O, SyntaxError>,
    hydra: Option<H>,
) -> Result<Readings<O, H>, SyntaxError> {
    let open_mpi = if hydra.is_some() { open_mpi.ok() } else { Some(open_mpi?) };
    draft.mpi.families.extend(open_mpi.is_none().then_some(Family::Hydra));
    draft.mpi.families.extend(hydra.is_none().then_some(Family::OpenMpi));
    Ok(Readings { open_mpi, hydra })
}

pub fn note_map_by(draft: &mut Draft, text: &str) -> Result<(), SyntaxError> {
    let readings = readings(draft, open_mpi::map_by(text), hydra::run(text))?;
    choose(&mut draft.mpi.policy.map_by, readings, "the mapping")
}

pub fn note_bind_to(draft: &mut Draft, text: &str) -> Result<(), SyntaxError> {
    let readings = readings(draft, open_mpi::bind_to(text), hydra::bind_to(text)?)?;
    choose(&mut draft.mpi.policy.bind_to, readings, "the binding")
}

pub fn note_oversubscribe(request: &mut Request, is_allowed: bool) -> Result<(), SyntaxError> {
    choose(&mut request.placement.oversubscribe, is_allowed, "whether to oversubscribe")
}

/// Turns the notes into the request's policies.
pub fn settle(draft: &mut Draft, family: Family, origin: Origin) -> Result<(), SyntaxError> {
    let mut notes = std::mem::take(&mut draft.mpi.policy);
    let placement = &mut draft.request.placement;
    placement.slots_each = placement.slots_each.or(notes.defaults.slots_each);
    let hydra_binding = hydra_binding(&mut notes, family)?;
    let has_binding = hydra_binding.is_some();
    placement.binding = hydra_binding;
    match family {
        Family::OpenMpi => settle_open_mpi(draft, notes, origin, has_binding),
        Family::Hydra => settle_hydra(draft, notes, &origin),
    }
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

fn settle_hydra(draft: &mut Draft, notes: Notes, origin: &Origin) -> Result<(), SyntaxError> {
    let intel = |name| Some((name, value_for(draft, &draft.request.apps[0], name)?.to_string_lossy().into_owned()));
    let [pin, domain, list] = ["I_MPI_PIN", "I_MPI_PIN_DOMAIN", "I_MPI_PIN_PROCESSOR_LIST"].map(intel);
    let threads = draft.request.apps.iter().filter_map(|app| Some(app.placement.threads.as_ref()?.count)).max();
    let placement = &mut draft.request.placement;
    placement.mapping.get_or_insert(Mapping::Laps);
    placement.most_per_host = notes.per_host;
    if placement.mapping == Some(Mapping::Laps) {
        placement.slots_each = placement.slots_each.or(notes.per_host.filter(|_| !origin.is_batch_job));
        // Hydra's list wraps without limit, but an allocation holds.
        let wraps = !origin.is_batch_job || placement.slots_each.is_some();
        let by_variable = notes.defaults.oversubscribe.or(notes.defaults.map_by.and_then(|map| map.oversubscribe));
        placement.oversubscribe = placement.oversubscribe.or(by_variable);
        placement.wraps = wraps && placement.oversubscribe != Some(false);
    }
    placement.default_binding = DefaultBinding::Unbound;

    let is_pinning = pin.map(|(name, value)| values::switch(&value).map_err(|e| e.within(name)));
    if placement.binding.is_some() || is_pinning.transpose()? == Some(false) {
        return Ok(());
    }
    if let Some((name, domain)) = domain {
        placement.binding = hydra::pin_domain(&domain, threads).map_err(|error| error.within(name))?;
        placement.default_binding = DefaultBinding::Shares;
    } else if let Some((name, list)) = list {
        placement.binding = Some(hydra::processor_list(&list).map_err(|error| error.within(name))?);
    }
    Ok(())
}

fn settle_open_mpi(draft: &mut Draft, notes: Notes, origin: Origin, has_binding: bool) -> Result<(), SyntaxError> {
    let Notes { map_by, bind_to, shorthand, rankfile, per_host, width, defaults, .. } = notes;
    let by_variable = defaults.oversubscribe.or(defaults.map_by.as_ref().and_then(|map| map.oversubscribe));
    let mut shorthand = shorthand;
    let others = [
        per_host.map(|ranks| Method::Plain(Mapping::Pattern { ranks, unit: Unit::Host })),
        rankfile.as_ref().map(|_| Method::Rankfile),
    ];
    others.into_iter().flatten().try_for_each(|method| choose(&mut shorthand, method, "the mapping"))?;
    let mut map =
        map_by.and_then(|map| map.open_mpi).or(defaults.map_by.filter(|_| shorthand.is_none())).unwrap_or_default();
    let bind = bind_to.and_then(|bind| bind.open_mpi).or(defaults.bind_to.filter(|_| !has_binding)).unwrap_or_default();

    let placement = &mut draft.request.placement;
    placement.ranking = placement.ranking.or(defaults.rank_by);
    if let Some(shorthand) = shorthand {
        // A count for each node says how many, and goes well with a mapping that says in which order.
        if let Method::Plain(Mapping::Pattern { unit: Unit::Host, .. }) = shorthand {
            let by_host = map.method.take_if(|method| matches!(method, Method::Plain(Mapping::Node | Mapping::Slot)));
            placement.ranking =
                placement.ranking.or((by_host == Some(Method::Plain(Mapping::Node))).then_some(Ranking::Node));
        }
        choose(&mut map.method, shorthand, "the mapping")?;
    }
    placement.binding = placement.binding.take().or(bind.binding);
    (placement.overload, placement.span) = (bind.overload, map.span);
    placement.no_local |= map.no_local;
    map.cpu_level.into_iter().try_for_each(|level| choose(&mut placement.cpu_level, level, "what a CPU is"))?;
    map.oversubscribe.into_iter().try_for_each(|is_allowed| note_oversubscribe(&mut draft.request, is_allowed))?;
    draft.request.placement.oversubscribe = draft.request.placement.oversubscribe.or(by_variable);
    draft.request.preview.report |= bind.report;
    width.into_iter().try_for_each(|width| choose(&mut map.width, width, "the number of CPUs for each rank"))?;
    draft.request.apps.iter_mut().for_each(|app| app.cpus_per_rank = app.cpus_per_rank.or(map.width));

    let file = rankfile.or(map.file.map(OsString::from)).map(|path| Source::read(&path, draft.outside)).transpose()?;
    let request = &mut draft.request;
    let needed = request.apps.iter().map(|app| app.count.map(|count| count as usize)).sum::<Option<usize>>();
    let list = match (map.method, file) {
        (Some(Method::Plain(Mapping::CpuList { cpus, ordered })), _) => {
            request.placement.mapping = Some(Mapping::CpuList { cpus, ordered: ordered || bind.ordered });
            return Ok(());
        }
        (Some(Method::Plain(mapping)), _) => {
            request.placement.mapping = Some(mapping);
            return Ok(());
        }
        (Some(Method::Rankfile), Some(file)) => rankfile::read(&file, &host_names(request), needed)?,
        (Some(_), file) => match file.or(origin.hostfile) {
            Some(file) => rankfile::sequence(&file)?,
            None => sequence_of_slots(&request.placement.hosts)?,
        },
        (None, _) => {
            let is_free =
                request.placement.binding.is_none() && request.apps.iter().all(|app| app.cpus_per_rank.is_none());
            match origin.batch_pins.filter(|pins| is_free && needed <= Some(pins.lines.len())) {
                Some(pins) => pins,
                None => return Ok(()),
            }
        }
    };
    if host_names(request).is_empty() {
        request.placement.hosts =
            hostfile::join_neighbours(list.lines.iter().map(|line| HostSlots::new(&line.host, Some(1))));
    }
    request.placement.mapping = Some(Mapping::Listed(list));
    Ok(())
}

/// Once each, in order.
fn host_names(request: &Request) -> Vec<&str> {
    let (mut index, mut names) = (HostIndex::default(), Vec::new());
    for host in request.placement.hosts.iter().chain(request.apps.iter().flat_map(|app| &app.placement.hosts)) {
        if index.insert(&host.name) == names.len() {
            names.push(&*host.name);
        }
    }
    names
}

/// Without a file, the slots of the list or of the allocation are the sequence.
fn sequence_of_slots(hosts: &[HostSlots]) -> Result<RankList, SyntaxError> {
    let slots = |host: &HostSlots| host.slots.unwrap_or(1) as usize;
    if !(1..=muster_model::hostlist::MAX_HOSTS).contains(&hosts.iter().map(slots).sum()) {
        return Err(
            SyntaxError::new("mapping by seq needs a file of hosts").help("add --hostfile, or write seq:file=FILE")
        );
    }
    let line = |host: &HostSlots| RankLine { host: host.name.clone(), pin: None, span: 0..0 };
    let lines = hosts.iter().flat_map(|host| std::iter::repeat_n(line(host), slots(host))).collect();
    Ok(RankList { file: "the list of hosts".into(), text: String::new(), lines })
}
