//! Mapping: each process gets a host, perhaps an object there, and CPUs if it is bound to an object.

mod listed;
mod objects;
mod slots;
mod take;
mod turns;

pub(crate) use slots::spread_evenly;

use crate::Refusal;
use crate::hosts::{JobHosts, SlotOffer};
use crate::policy::{Binder, MapPolicy};
use crate::process::{MappedJob, MappedProcess, SetId};
use muster_model::placement::{Mapping, Placement};
use muster_model::{App, AppId, CpuSet, NodeId, Request};

/// Maps the programs one after another, each on what the earlier ones left.
pub fn map(request: &Request, policy: &MapPolicy, job_hosts: &JobHosts, counts: &[u32]) -> Result<MappedJob, Refusal> {
    let mut mapper = Mapper {
        placement: &request.placement,
        policy,
        job_hosts,
        usage: vec![HostUsage::default(); job_hosts.hosts.len()],
        job: MappedJob::default(),
        program: CurrentProgram::default(),
    };
    if !matches!(*policy.mapping, Mapping::FreeSlots { .. }) {
        mapper.job.processes.reserve_exact(counts.iter().sum::<u32>() as usize);
        mapper.check_gpus(counts.iter().sum())?;
    }
    let mut common_lap = None;
    for ((id, app), &count) in (0..).map(AppId).zip(&request.apps).zip(counts) {
        let width = app.cpus_per_rank.unwrap_or(1);
        let first = mapper.job.processes.len();
        mapper.program = CurrentProgram { app: id, count, width, first };
        match &*policy.mapping {
            Mapping::Slot => mapper.by_slot(mapper.open_offers(app)?),
            Mapping::Node => mapper.by_node(mapper.open_offers(app)?),
            Mapping::Object(level) => mapper.by_object(mapper.open_offers(app)?, *level),
            Mapping::Pattern { ranks, unit } => mapper.by_pattern(mapper.open_offers(app)?, *ranks, *unit),
            Mapping::CpuList { cpus, ordered } => mapper.by_cpu_list(mapper.open_offers(app)?, cpus, *ordered),
            Mapping::Listed(list) => mapper.by_lines(list),
            Mapping::Laps if app.placement.hosts.is_empty() => {
                mapper.by_laps(common_lap.get_or_insert_with(|| turns::Lap::new(job_hosts.common_lap(request))))
            }
            Mapping::Laps => mapper.by_laps(&mut turns::Lap::new(job_hosts.lap(app.placement.hosts.iter()))),
            Mapping::FreeSlots { total } => mapper.by_free_slots(app, *total),
        }?;
    }
    match (&*policy.mapping, mapper.job.processes.len() as u32) {
        (&Mapping::FreeSlots { total: Some(asked) }, available) if available < asked => {
            Err(Refusal::ListTooShort { asked, available, list: "the file".into() })
        }
        (_, 0) => Err(Refusal::NothingMatches),
        _ => Ok(mapper.job),
    }
}

struct Mapper<'a> {
    placement: &'a Placement,
    policy: &'a MapPolicy<'a>,
    job_hosts: &'a JobHosts<'a>,
    usage: Vec<HostUsage>,
    job: MappedJob,
    program: CurrentProgram,
}

/// What the job has used of one host so far.
#[derive(Clone, Debug, Default)]
struct HostUsage {
    ranks: u32,
    /// Positions among the host's CPUs.
    taken: CpuSet,
}

/// The program that is being mapped.
#[derive(Clone, Copy, Debug, Default)]
struct CurrentProgram {
    app: AppId,
    count: u32,
    /// CPUs for each rank.
    width: u32,
    /// How many processes the earlier programs have.
    first: usize,
}

impl Mapper<'_> {
    fn mapped(&self) -> u32 {
        (self.job.processes.len() - self.program.first) as u32
    }

    fn left(&self) -> u32 {
        self.program.count - self.mapped()
    }

    fn push(&mut self, host: usize, object: u32, cpus: Option<SetId>) {
        self.usage[host].ranks += 1;
        let host = NodeId(host as u32);
        let app = self.program.app;
        self.job.processes.push(MappedProcess { host, app, object, cpus, ..MappedProcess::default() });
    }

    /// How many more ranks the host can take, however much it is oversubscribed.
    fn headroom(&self, host: usize) -> u32 {
        let by_gpus = self.ranks_with_gpus(host).filter(|&ranks| ranks == 0 || !self.shares_gpus());
        let most = self.job_hosts.hosts[host].max_slots.into_iter().chain(by_gpus).min();
        most.map_or(u32::MAX, |most| most.saturating_sub(self.usage[host].ranks))
    }

    fn free_slots(&self, host: usize) -> u32 {
        let slots = self.job_hosts.hosts[host].slots.min(self.ranks_with_gpus(host).unwrap_or(u32::MAX));
        slots.saturating_sub(self.usage[host].ranks)
    }

    /// How many ranks the host has GPUs for, if that limits them.
    fn ranks_with_gpus(&self, host: usize) -> Option<u32> {
        let each = self.placement.gpus.per_rank.filter(|_| !self.policy.maps_per_gpu())?;
        Some(self.job_hosts.shape_of(host).gpus.count() / each)
    }

    fn shares_gpus(&self) -> bool {
        self.placement.oversubscribe == Some(true)
    }

    fn check_gpus(&self, ranks: u32) -> Result<(), Refusal> {
        let hosts = 0..self.job_hosts.hosts.len();
        let served = hosts.clone().map(|host| self.ranks_with_gpus(host).map(u64::from)).sum::<Option<u64>>();
        match served.zip(self.placement.gpus.per_rank) {
            Some((served, each)) if served == 0 || served < ranks.into() && !self.shares_gpus() => {
                Err(crate::bind::too_few_gpus(u64::from(ranks) * u64::from(each), hosts, self.job_hosts))
            }
            _ => Ok(()),
        }
    }

    /// The program's hosts with the slots that are still free, provided that its ranks can fit.
    fn open_offers(&self, app: &App) -> Result<Vec<SlotOffer>, Refusal> {
        let mut offers = self.job_hosts.offers(app);
        for offer in offers.iter_mut() {
            offer.slots = offer.slots.min(self.free_slots(offer.host));
        }
        let asked = self.program.count;
        let total = |each: &dyn Fn(&SlotOffer) -> u32| offers.iter().map(each).fold(0, u32::saturating_add);
        match (total(&|offer| offer.slots), total(&|offer| self.headroom(offer.host))) {
            (available, _) if available < asked && !self.policy.oversubscribe => {
                Err(Refusal::TooFewSlots { asked, available })
            }
            (_, available) if available < asked => Err(Refusal::OverCeiling { asked, available }),
            _ => Ok(offers),
        }
    }

    /// The most ranks that the host may get from this program.
    fn room(&self, offer: &SlotOffer) -> u32 {
        if self.policy.oversubscribe { self.headroom(offer.host) } else { offer.slots }
    }

    /// Whether ranks on the host take CPUs. A default binding is dropped where the host's `share` of the ranks has
    /// the slots but not the CPUs.
    fn binds(&self, offer: &SlotOffer, share: u64) -> bool {
        let is_crowded = share <= offer.slots.into() && share > self.free_cpus(offer.host, None).into();
        matches!(self.policy.binder, Binder::Object(_)) && !(self.policy.is_default_binding && is_crowded)
    }

    fn out_of_cpus(&self) -> Refusal {
        Refusal::TooFewCpus { asked: self.program.count, available: self.mapped(), width: self.program.width }
    }
}
