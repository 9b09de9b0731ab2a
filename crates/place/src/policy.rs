//! The policies that hold for a job: what the user asked for, and the defaults that follow from it.

use crate::hosts::JobHosts;
use crate::{Refusal, count};
use muster_model::placement::{Binding, DefaultBinding, DefaultCount, Mapping, Placement, Ranking, Unit};
use muster_model::{Level, Request};
use std::borrow::Cow;

/// When and how ranks get their CPUs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Binder<'a> {
    None,
    /// While mapping: a free CPU, and with it the object that holds it.
    Object(Level),
    /// After ranking: equal shares of the host.
    Shares,
    /// After ranking: shares of the CPUs beside each rank's GPUs, or just one and the object that holds it.
    BesideGpus(Option<Level>),
    /// After ranking: by the rank's place among its host's ranks.
    ByLocalRank(&'a Binding),
}

/// How one job is mapped, ranked and bound, with every default filled in.
#[derive(Clone, Debug)]
pub struct MapPolicy<'a> {
    pub mapping: Cow<'a, Mapping>,
    /// `None` keeps the order of mapping.
    pub ranking: Option<Ranking>,
    pub binder: Binder<'a>,
    /// The user did not ask for the binding, so it gives way where the CPUs do not suffice.
    pub is_default_binding: bool,
    pub oversubscribe: bool,
    /// A rank that is mapped to a whole host may take CPUs of several packages.
    pub spans_packages: bool,
    placement: &'a Placement,
}

impl<'a> MapPolicy<'a> {
    pub fn new(request: &'a Request, job_hosts: &JobHosts, counts: &[u32]) -> Result<Self, Refusal> {
        let placement = &request.placement;
        let width = request.apps.iter().filter_map(|app| app.cpus_per_rank).max();
        let cpu = job_hosts.shapes[0].cpu_level;
        let mapping = match &placement.mapping {
            Some(mapping) => Cow::Borrowed(mapping),
            None => Cow::Owned(default_mapping(request, width, cpu)),
        };
        let binder = match &placement.binding {
            Some(Binding::Unbound) => Binder::None,
            Some(Binding::Object(level)) if follows_gpus(placement, &mapping) => Binder::BesideGpus(Some(*level)),
            Some(Binding::Object(level)) => Binder::Object(*level),
            Some(binding) => Binder::ByLocalRank(binding),
            None => default_binder(request, &mapping, width, job_hosts, counts),
        };
        let policy = Self {
            ranking: match placement.ranking {
                None if is_only_open_mpi_4s(placement, &mapping, job_hosts) => Some(Ranking::Slot),
                _ => ranking(placement, &mapping)?,
            },
            is_default_binding: placement.binding.is_none() && (width <= Some(1) || binder == Binder::Shares),
            oversubscribe: placement.oversubscribe.unwrap_or(job_hosts.is_elastic || placement.wraps),
            spans_packages: false,
            mapping,
            binder,
            placement,
        };
        policy.check(width.unwrap_or(1), job_hosts)?;
        Ok(policy)
    }

    /// What Open MPI 4 does where this policy has run out of CPUs: wide ranks span packages, and a binding that nobody
    /// asked for is dropped.
    pub fn relaxed(&self) -> Self {
        let binder = if self.is_default_binding { Binder::None } else { self.binder };
        Self { binder, spans_packages: true, ..self.clone() }
    }

    /// The level of the objects that ranks are mapped to.
    pub fn mapped_level(&self) -> Option<Level> {
        mapped_level(&self.mapping)
    }

    pub fn maps_per_gpu(&self) -> bool {
        matches!(*self.mapping, Mapping::Pattern { unit: Unit::Gpu, .. })
    }

    /// Whether the job takes other cores than the user's other jobs. One that was told where to run does not.
    pub fn yields_cores(&self) -> bool {
        self.placement.binding.is_none() && !names_cpus(&self.mapping)
    }

    fn check(&self, width: u32, job_hosts: &JobHosts) -> Result<(), Refusal> {
        let cpu = job_hosts.shapes[0].cpu_level;
        let bound = match self.binder {
            Binder::Object(level) | Binder::BesideGpus(Some(level)) => Some(level),
            _ => None,
        };
        if let Some(level) = self.mapped_level() {
            count::check_unit_exists(Unit::Object(level), job_hosts)?;
        }
        let is_bound_elsewhere = bound.is_some_and(|level| level < Level::Core);
        if matches!(*self.mapping, Mapping::CpuList { .. }) && self.placement.binding.is_some() && is_bound_elsewhere {
            return Err(Refusal::ListBoundElsewhere);
        }
        if width > 1 && is_bound_elsewhere {
            return Err(Refusal::WideRanksBoundElsewhere(width));
        }
        if let Some(level) = self.mapped_level().filter(|&level| width > 1 && level >= cpu) {
            return Err(Refusal::WideRanksInOneCpu { level, width });
        }
        // Elsewhere such a binding makes threads the CPUs, or takes the first thread of each core that is mapped to.
        let is_one_for_each_core = *self.mapping == Mapping::Pattern { ranks: 1, unit: Unit::Object(Level::Core) };
        if bound == Some(Level::HwThread) && cpu == Level::Core && has_smt(job_hosts) && is_one_for_each_core {
            return Err(Refusal::ThreadsAreNotCpus);
        }
        if self.maps_per_gpu() && self.placement.gpus.per_rank > Some(1) {
            return Err(Refusal::GpusAskedTwice);
        }
        Ok(())
    }
}

fn has_smt(job_hosts: &JobHosts) -> bool {
    job_hosts.shapes.iter().any(|shape| shape.whole.threads.len() > shape.topology.count(Level::Core))
}

/// Whether it is a mapping by objects that Open MPI 5 refuses. Open MPI 4 then ranks in the order of mapping.
fn is_only_open_mpi_4s(placement: &Placement, mapping: &Mapping, job_hosts: &JobHosts) -> bool {
    let (&Mapping::Object(mapped), false) = (mapping, placement.span) else { return false };
    let has_odd_binding = match placement.binding {
        Some(Binding::Object(Level::HwThread)) => placement.cpu_level.is_none() && has_smt(job_hosts),
        Some(Binding::Object(bound)) => bound < mapped,
        _ => false,
    };
    has_odd_binding || placement.most_per_host.is_some()
}

fn mapped_level(mapping: &Mapping) -> Option<Level> {
    match *mapping {
        Mapping::Object(level) | Mapping::Pattern { unit: Unit::Object(level), .. } => Some(level),
        _ => None,
    }
}

fn default_mapping(request: &Request, width: Option<u32>, cpu: Level) -> Mapping {
    let placement = &request.placement;
    let is_uncounted = request.apps.iter().all(|app| app.count.is_none());
    match placement.binding {
        _ if is_uncounted && placement.default_count == DefaultCount::OnePerHost => Mapping::Node,
        _ if width > Some(1) || placement.gpus.per_rank.is_some() => Mapping::Slot,
        Some(Binding::Object(level)) => Mapping::Object(level),
        None if placement.default_binding == DefaultBinding::AsMapped => Mapping::Object(cpu),
        _ => Mapping::Slot,
    }
}

/// Whether ranks have GPUs, and the mapping leaves open where on its host a rank runs.
fn follows_gpus(placement: &Placement, mapping: &Mapping) -> bool {
    matches!(mapping, Mapping::Pattern { unit: Unit::Gpu, .. })
        || placement.gpus.per_rank.is_some() && chooses_only_hosts(mapping)
}

fn chooses_only_hosts(mapping: &Mapping) -> bool {
    mapped_level(mapping).is_none() && !names_cpus(mapping)
}

fn names_cpus(mapping: &Mapping) -> bool {
    match mapping {
        Mapping::CpuList { .. } => true,
        Mapping::Listed(list) => list.lines.iter().any(|line| line.pin.is_some()),
        _ => false,
    }
}

fn default_binder<'a>(
    request: &Request,
    mapping: &Mapping,
    width: Option<u32>,
    job_hosts: &JobHosts,
    counts: &[u32],
) -> Binder<'a> {
    let placement = &request.placement;
    let cpu = job_hosts.shapes[0].cpu_level;
    let ranks: u64 = counts.iter().copied().map(u64::from).sum();
    let cpus = || (0..job_hosts.hosts.len()).map(|host| job_hosts.shape_of(host).cpus.len() as u64).sum::<u64>();
    let is_uncounted_list = matches!(mapping, Mapping::Listed(_)) && request.apps.iter().all(|app| app.count.is_none());
    match placement.default_binding {
        _ if follows_gpus(placement, mapping) => Binder::BesideGpus(None),
        DefaultBinding::Shares if chooses_only_hosts(mapping) => Binder::Shares,
        _ if width > Some(1) => Binder::Object(cpu),
        DefaultBinding::Unbound => Binder::None,
        _ if placement.oversubscribe == Some(true) || job_hosts.is_elastic && ranks > cpus() => Binder::None,
        _ if width.is_some() => Binder::Object(cpu),
        _ => Binder::Object(match mapped_level(mapping) {
            Some(level) => level,
            None if ranks <= 2 || is_uncounted_list => cpu,
            None => Level::Numa,
        }),
    }
}

fn ranking(placement: &Placement, mapping: &Mapping) -> Result<Option<Ranking>, Refusal> {
    Ok(Some(match (placement.ranking, mapping) {
        (_, Mapping::Listed(_)) | (None, Mapping::Laps | Mapping::FreeSlots { .. }) => return Ok(None),
        (Some(Ranking::Fill | Ranking::Span), Mapping::Pattern { unit: Unit::Gpu, .. }) => return Ok(placement.ranking),
        (Some(Ranking::Fill | Ranking::Span), _) if mapped_level(mapping).is_none() => {
            return Err(Refusal::RankingNeedsObjects);
        }
        (Some(ranking), _) => ranking,
        (None, Mapping::Node) => Ranking::Node,
        (None, Mapping::Object(_)) if placement.span => Ranking::Span,
        (None, Mapping::Object(_)) => Ranking::Fill,
        (None, _) => Ranking::Slot,
    }))
}
