//! How many ranks each program has.

use crate::Refusal;
use crate::hosts::{JobHosts, SlotOffer};
use muster_model::placement::{DefaultCount, Mapping, Unit};
use muster_model::{App, MAX_RANKS, Request};

pub fn of_programs(request: &Request, job_hosts: &JobHosts) -> Result<Vec<u32>, Refusal> {
    let placement = &request.placement;
    if let Some(Mapping::FreeSlots { .. }) = placement.mapping {
        // Only the mapping can tell, and it stops at the limit.
        return Ok(request.apps.iter().map(|app| app.count.unwrap_or(0)).collect());
    }
    if let Some(Mapping::Pattern { unit, .. }) = placement.mapping {
        check_unit_exists(unit, job_hosts)?;
    }
    let would_take_all = placement.default_count == DefaultCount::AllSlots && placement.mapping != Some(Mapping::Laps);
    let mut counts = Vec::new();
    for (number, app) in (1..).zip(&request.apps) {
        counts.push(match app.count {
            Some(count) => u64::from(count),
            None if would_take_all && request.apps.len() > 1 => return Err(Refusal::CountMissing(number)),
            // A count of none would hide why there is no room for one.
            None => implied(request, app, job_hosts).max(1),
        });
    }
    match counts.iter().sum() {
        total if total > u64::from(MAX_RANKS) => Err(Refusal::TooManyRanks(total)),
        _ => Ok(counts.into_iter().map(|count| count as u32).collect()),
    }
}

fn implied(request: &Request, app: &App, job_hosts: &JobHosts) -> u64 {
    let placement = &request.placement;
    let sum = |offers: Vec<SlotOffer>, each: &dyn Fn(SlotOffer) -> u64| offers.into_iter().map(each).sum::<u64>();
    let per_host = |each: &dyn Fn(SlotOffer) -> u64| sum(job_hosts.offers(app), each);
    let slots = |offer: SlotOffer| u64::from(offer.slots);
    match &placement.mapping {
        Some(Mapping::Pattern { ranks, unit }) => {
            per_host(&|offer| u64::from(*ranks) * units_on(offer.host, *unit, job_hosts))
        }
        Some(Mapping::Listed(list)) => list.lines.len() as u64,
        Some(Mapping::CpuList { cpus, .. }) => {
            let listed = cpus.iter().map(|(first, last)| u64::from(last - first) + 1).sum::<u64>();
            per_host(&|_| listed)
        }
        Some(Mapping::Laps) if app.placement.hosts.is_empty() => sum(job_hosts.common_lap(request), &slots),
        Some(Mapping::Laps) => sum(job_hosts.lap(app.placement.hosts.iter()), &slots),
        _ if placement.default_count == DefaultCount::OnePerHost => per_host(&|_| 1),
        _ => {
            let shape = |offer: SlotOffer| job_hosts.shape_of(offer.host);
            let with_gpus = |offer| placement.gpus.per_rank.map_or(u32::MAX, |each| shape(offer).gpus.count() / each);
            let by_slots = per_host(&|offer| offer.slots.min(with_gpus(offer)).into());
            let by_cpus = |width: u32| per_host(&|offer| shape(offer).cpus.len() as u64 / u64::from(width));
            app.cpus_per_rank.filter(|&width| width > 1).map_or(by_slots, |width| by_cpus(width).min(by_slots))
        }
    }
}

pub fn units_on(host: usize, unit: Unit, job_hosts: &JobHosts) -> u64 {
    match unit {
        Unit::Host => 1,
        Unit::Object(level) => job_hosts.shape_of(host).topology.count(level).into(),
        Unit::Gpu => job_hosts.shape_of(host).gpus.count().into(),
    }
}

/// Hosts without the unit are passed over, but one must have it.
pub fn check_unit_exists(unit: Unit, job_hosts: &JobHosts) -> Result<(), Refusal> {
    match unit {
        _ if (0..job_hosts.hosts.len()).any(|host| units_on(host, unit, job_hosts) > 0) => Ok(()),
        Unit::Gpu => Err(crate::bind::too_few_gpus(1, 0..job_hosts.hosts.len(), job_hosts)),
        _ => Err(Refusal::NoSuchLevel { host: job_hosts.name_of(0), unit }),
    }
}
