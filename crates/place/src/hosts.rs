//! A job's hosts, and the slots that each offers to each program.

use crate::shape::HostShape;
use crate::{Claimed, Refusal};
use muster_model::hostlist::{self, HostIndex};
use muster_model::placement::{Binding, CoreKind, DefaultBinding, HostSlots, Mapping, Placement, Unit};
use muster_model::{App, Inventory, Level, Request, Topology};
use std::collections::HashMap;

/// The hosts that the request names, once each and in order; `own_name` if it names none.
pub fn hosts_wanted(request: &Request, own_name: &str) -> Vec<String> {
    let mut index = HostIndex::default();
    let mut names = Vec::new();
    for mention in mentions(request) {
        if index.insert(&mention.name) == names.len() {
            names.push(mention.name.clone());
        }
    }
    if names.is_empty() {
        names.push(own_name.into());
    }
    names.retain(|name| !(request.placement.no_local && hostlist::is_local(name, own_name)));
    names
}

fn mentions(request: &Request) -> impl Iterator<Item = &HostSlots> {
    request.placement.hosts.iter().chain(request.apps.iter().flat_map(|app| &app.placement.hosts))
}

/// One of the job's hosts, with its slots.
#[derive(Clone, Copy, Debug)]
pub struct JobHost<'a> {
    pub name: &'a str,
    /// An index into [`JobHosts::shapes`]. It is that of the host's topology, until the host is narrowed.
    pub shape: usize,
    pub slots: u32,
    pub max_slots: Option<u32>,
}

/// The slots that one host offers to one program.
#[derive(Clone, Copy, Debug)]
pub struct SlotOffer {
    pub host: usize,
    pub slots: u32,
}

/// The hosts that a request may use, in the order in which they were named.
#[derive(Clone, Debug)]
pub struct JobHosts<'a> {
    /// In the inventory's order.
    pub hosts: Vec<JobHost<'a>>,
    pub shapes: Vec<HostShape>,
    pub index: HostIndex,
    /// No host was named and no limit set, so the slots are only a guess from the number of cores.
    pub is_elastic: bool,
    placement: &'a Placement,
}

impl<'a> JobHosts<'a> {
    pub fn new(request: &'a Request, inventory: &'a Inventory) -> Result<Self, Refusal> {
        let placement = &request.placement;
        let shape =
            |topology| HostShape::new(of_kind(topology, placement.core_kind), cpu_level(request), &placement.gpus);
        let shapes: Vec<HostShape> = inventory.topologies.iter().map(shape).collect();
        let mut hosts = Vec::with_capacity(inventory.nodes.len());
        for node in &inventory.nodes {
            let shape = &shapes[node.topology];
            let host = || node.name.clone();
            let slots = match (shape.topology.count(placement.slot_level.unwrap_or(Level::Core)), placement.core_kind) {
                (0, Some(CoreKind::Slow)) => return Err(Refusal::NoSlowCores { host: host() }),
                (0, Some(CoreKind::Fast)) => return Err(Refusal::NoFastCores { host: host() }),
                (objects, _) => (objects / cpus_per_slot(request)).max(1),
            };
            hosts.push(JobHost { name: &node.name, shape: node.topology, slots, max_slots: None });
        }
        if hosts.is_empty() {
            return Err(Refusal::NoHosts);
        }
        let index = hosts.iter().map(|host| host.name).collect();
        let is_elastic = mentions(request).next().is_none() && placement.oversubscribe != Some(false);
        let mut job_hosts = Self { hosts, shapes, index, is_elastic, placement };
        job_hosts.apply_stated_slots(request);
        Ok(job_hosts)
    }

    /// The mentions of a host add up: those for the whole job, and apart from them those for single programs.
    fn apply_stated_slots(&mut self, request: &Request) {
        let mut for_job = vec![0u32; self.hosts.len()];
        let mut for_programs = vec![0u32; self.hosts.len()];
        let mut ceilings: Vec<Option<u32>> = vec![None; self.hosts.len()];
        for (at, mention) in mentions(request).enumerate() {
            let Some(host) = self.index.get(&mention.name) else { continue };
            let sum = if at < self.placement.hosts.len() { &mut for_job[host] } else { &mut for_programs[host] };
            let by_cores = self.hosts[host].slots.min(mention.max_slots.unwrap_or(u32::MAX));
            *sum = mention.slots.map_or(by_cores.max(*sum), |slots| sum.saturating_add(slots));
            ceilings[host] = ceilings[host].max(mention.max_slots);
        }
        let is_named = mentions(request).next().is_some();
        for (at, host) in self.hosts.iter_mut().enumerate() {
            let stated = is_named.then(|| for_job[at].max(for_programs[at]));
            host.max_slots = ceilings[at].into_iter().chain(self.placement.most_per_host).min();
            host.slots = self.placement.slots_each.or(stated).unwrap_or(host.slots);
            host.slots = host.slots.min(host.max_slots.unwrap_or(u32::MAX));
        }
    }

    pub fn shape_of(&self, host: usize) -> &HostShape {
        &self.shapes[self.hosts[host].shape]
    }

    pub fn name_of(&self, host: usize) -> String {
        muster_model::printable(self.hosts[host].name)
    }

    /// The program's hosts, once each and in its own order.
    pub fn offers(&self, app: &App) -> Vec<SlotOffer> {
        if app.placement.hosts.is_empty() {
            return self
                .hosts
                .iter()
                .enumerate()
                .map(|(host, &JobHost { slots, .. })| SlotOffer { host, slots })
                .collect();
        }
        let mut offers = Vec::new();
        let mut positions = HashMap::new();
        for mention in &app.placement.hosts {
            let Some(host) = self.index.get(&mention.name) else { continue };
            let position = *positions.entry(host).or_insert_with(|| {
                offers.push(SlotOffer { host, slots: 0 });
                offers.len() - 1
            });
            let slots = self.placement.slots_each.or(mention.slots).unwrap_or(u32::MAX);
            offers[position].slots = offers[position].slots.saturating_add(slots).min(self.hosts[host].slots);
        }
        offers
    }

    /// One lap of [`Mapping::Laps`] over these mentions, or over all hosts if there are none.
    pub fn lap<'m>(&self, mentions: impl Iterator<Item = &'m HostSlots>) -> Vec<SlotOffer> {
        let Placement { slots_each, most_per_host, slot_level, .. } = *self.placement;
        let offer = |host: usize, stated: Option<u32>| {
            let slots =
                slots_each.or(stated).or(most_per_host).or(slot_level.map(|_| self.hosts[host].slots)).unwrap_or(1);
            SlotOffer { host, slots: slots.min(self.hosts[host].max_slots.unwrap_or(u32::MAX)) }
        };
        let mut mentions = mentions.peekable();
        if mentions.peek().is_none() {
            return (0..self.hosts.len()).map(|host| offer(host, None)).collect();
        }
        mentions.filter_map(|mention| Some(offer(self.index.get(&mention.name)?, mention.slots))).collect()
    }

    /// The lap of the programs that have no hosts of their own.
    pub fn common_lap(&self, request: &Request) -> Vec<SlotOffer> {
        match &self.placement.hosts[..] {
            [] => self.lap(mentions(request)),
            hosts => self.lap(hosts.iter()),
        }
    }

    /// The same hosts and slots, less the CPUs that others hold.
    pub fn without(&self, claimed: &Claimed) -> Self {
        let mut narrowed = self.clone();
        for (node, threads) in claimed {
            narrowed.hosts[node.index()].shape = narrowed.shapes.len();
            narrowed.shapes.push(self.shape_of(node.index()).without(threads));
        }
        narrowed
    }
}

fn cpu_level(request: &Request) -> Level {
    let placement = &request.placement;
    // A rank with several CPUs takes objects of the level that it is bound to, whatever else counts as a CPU.
    if let Some(Binding::Object(level @ (Level::Core | Level::HwThread))) = placement.binding
        && request.apps.iter().any(|app| app.cpus_per_rank > Some(1))
    {
        return level;
    }
    let by_threads = match placement.mapping {
        Some(Mapping::Object(Level::HwThread)) => true,
        Some(Mapping::Object(Level::Core) | Mapping::CpuList { .. } | Mapping::Listed(_)) => false,
        Some(Mapping::Pattern { ranks: 1, unit: Unit::Object(Level::Core) }) => false,
        _ => placement.binding == Some(Binding::Object(Level::HwThread)),
    };
    placement.cpu_level.unwrap_or(if by_threads { Level::HwThread } else { Level::Core })
}

/// Under shares, a host without stated slots takes as many ranks as it has cores for.
fn cpus_per_slot(request: &Request) -> u32 {
    let shares = request.placement.default_binding == DefaultBinding::Shares;
    request.apps.iter().filter_map(|app| app.cpus_per_rank).max().filter(|_| shares).unwrap_or(1)
}

fn of_kind(topology: &Topology, kind: Option<CoreKind>) -> Topology {
    let all = topology.cpus();
    let fast = topology.kinds().first().unwrap_or(&all);
    match kind {
        None => topology.clone(),
        Some(CoreKind::Fast) => topology.clone().restricted(fast),
        Some(CoreKind::Slow) => topology.clone().restricted(&all.difference(fast)),
    }
}
