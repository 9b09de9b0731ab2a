//! The nodes of a launch without a cluster's file: the batch job's hosts, those that were named, or this machine.

use super::features;
use super::plan::{select, survey};
use crate::error::Error;
use crate::planning::Probe;
use muster_model::hostlist::{self, HostIndex};
use muster_model::placement::Scheduler;
use muster_model::resources::{Cluster, ClusterNode, Demand, GPU, Megabytes, Memory, NodeKind, Tweak};
use muster_model::{Inventory, MAX_CPUS, Request};
use muster_node::machine;
use muster_place::slurm;
use std::collections::HashMap;

/// The memory of a host that muster cannot see into.
const UNKNOWN_MEMORY: Megabytes = 1 << 43;

pub(super) struct Hosts {
    /// Without what cannot be checked here, and with each host under one name.
    pub request: Request,
    pub inventory: Inventory,
    /// The inventory as the selector counts it.
    pub cluster: Cluster,
    /// No limit was stated, so ranks may outnumber CPUs.
    pub is_elastic: bool,
    pub warnings: Vec<String>,
}

/// A name, and the slots that a list, a file or the batch job gives it.
type Host = (String, Option<u32>);

impl Hosts {
    pub fn find(request: &Request, probe: &mut Probe) -> Result<Self, Error> {
        let mut request = request.clone();
        if request.placement.scheduler == Some(Scheduler::Slurm) && request.placement.hosts.len() > 1 {
            features::exclude_unsuitable(&mut request)?;
        }
        let mut hosts = candidates(&mut request);
        if let Some(fewer) = shortlist(&request, &hosts) {
            hosts = fewer;
            request.apps[0].resources.demand.excluded.clear();
        }
        let inventory = survey(&request, &Vec::from_iter(hosts.iter().map(|(name, _)| name.clone())), probe)?;
        let has_gpus = inventory.topologies.iter().any(|topology| !topology.gpus().is_empty());
        let warnings = drop_unknowable(&mut request, has_gpus);
        let cluster = cluster(&request, &inventory, &hosts);
        let is_elastic = request.placement.oversubscribe.unwrap_or(hosts.iter().all(|(_, slots)| slots.is_none()));
        Ok(Self { request, inventory, cluster, is_elastic, warnings })
    }
}

/// Also spells the names in the request's demands as the hosts are spelled.
fn candidates(request: &mut Request) -> Vec<Host> {
    let (mut index, mut hosts) = (HostIndex::default(), Vec::<Host>::new());
    let mut add = |name: &str, slots: Option<u32>| match hosts.get_mut(index.insert(name)) {
        Some((_, sum)) => *sum = sum.iter().chain(&slots).copied().reduce(u32::saturating_add),
        None => hosts.push((name.into(), slots)),
    };
    let mentions = request.placement.hosts.iter().chain(request.apps.iter().flat_map(|app| &app.placement.hosts));
    let required = request.apps.iter().flat_map(|app| &app.resources.demand.required);
    match (mentions.clone().next(), required.clone().next()) {
        (Some(_), _) => mentions.for_each(|host| add(&host.name, host.slots)),
        (None, Some(_)) => required.for_each(|name| add(name, None)),
        (None, None) => add(&machine::host_name(), None),
    }
    let known = |name: &String| index.find(name).map(|host| hosts[host].0.clone());
    for demand in request.apps.iter_mut().map(|app| &mut app.resources.demand) {
        demand.required = demand.required.iter().map(|name| known(name).unwrap_or(name.clone())).collect();
        demand.excluded = demand.excluded.iter().filter_map(known).collect();
    }
    hosts
}

/// The few hosts of many that a job will take, if their slots alone tell. The others need not be asked anything.
fn shortlist(request: &Request, hosts: &[Host]) -> Option<Vec<Host>> {
    let [app] = &request.apps[..] else { return None };
    let demand = Demand::of(app);
    let counts_only = demand.devices.is_empty() && demand.threads_per_core.is_none() && demand.tasks_per_core.is_none();
    if !counts_only || demand.nodes.is_none() && demand.required.is_empty() {
        return None;
    }
    let mut cluster = in_order();
    for (name, slots) in hosts {
        cluster.add([name.clone()], NodeKind::new(1, cpus_of((*slots)?, request), 1, UNKNOWN_MEMORY));
    }
    let allocation = select(&cluster, &[Demand { features: None, ..demand }], &Default::default()).ok()?;
    Some(allocation.shares().map(|(node, _)| hosts[node.index()].clone()).collect())
}

/// A cluster without nodes whose policy takes idle nodes in the order given, and not by best fit.
fn in_order() -> Cluster {
    let mut cluster = Cluster::default();
    cluster.policy.parameters = cluster.policy.parameters.with(Tweak::LeastLoadedNode);
    cluster.policy.default_memory = Memory::NONE;
    cluster
}

/// For srun a slot is a CPU, and for the others a rank.
fn cpus_of(slots: u32, request: &Request) -> u32 {
    let each =
        request.apps.iter().filter_map(|app| app.cpus_per_rank).max().filter(|_| request.resources.step.is_none());
    slots.saturating_mul(each.unwrap_or(1)).clamp(1, MAX_CPUS)
}

/// Features, types and devices other than GPUs are only known from a cluster's file.
fn drop_unknowable(request: &mut Request, has_gpus: bool) -> Vec<String> {
    let (is_batch_job, mut dropped) = (request.placement.scheduler.is_some(), Vec::new());
    for demand in request.apps.iter_mut().map(|app| &mut app.resources.demand) {
        dropped.extend(demand.features.take().map(|_| "the nodes' features".to_owned()));
        demand.devices.retain_mut(|device| {
            let is_known = device.name == GPU && (has_gpus || !is_batch_job);
            dropped.extend((!is_known || device.model.is_some()).then(|| format!("'{device}'")));
            device.model = None;
            is_known
        });
        demand.memory.take_if(|memory| matches!(memory, Memory::PerGpu(_)) && is_batch_job);
    }
    // A batch system has seen to them.
    let warning = |what| muster_model::printable(format!("only --cluster can describe {what}, so that is not checked"));
    dropped.into_iter().filter(|_| !is_batch_job).map(warning).collect()
}

fn cluster(request: &Request, inventory: &Inventory, hosts: &[Host]) -> Cluster {
    let (mut cluster, mut known, own_name) = (in_order(), HashMap::new(), machine::host_name());
    let is_guessed = request.preview.topology.is_some() || request.placement.scheduler.is_some();
    let wants_gpus = request.placement.gpus.is_selected || request.placement.gpus.per_rank.is_some();
    for (node, &(_, slots)) in inventory.nodes.iter().zip(hosts) {
        let sees_memory = hostlist::is_local(&node.name, &own_name) && !is_guessed;
        let kind = *known.entry((node.topology, slots, sees_memory)).or_insert_with(|| {
            let memory = if sees_memory { own_memory() } else { UNKNOWN_MEMORY };
            let mut kind = slurm::kind_of(&inventory.topologies[node.topology], memory, &request.placement.gpus);
            kind.devices.retain(|_| wants_gpus);
            let by_cores = request.resources.step.is_none().then(|| kind.cores());
            cluster.kinds.push(match slots.map(|slots| cpus_of(slots, request)).or(by_cores) {
                Some(cpus) if cpus != kind.cpus() => with_cpus(kind, cpus),
                _ => kind,
            });
            cluster.kinds.len() - 1
        });
        cluster.nodes.push(ClusterNode { name: node.name.clone(), kind, drained: false, ends: None });
    }
    cluster
}

fn with_cpus(mut kind: NodeKind, cpus: u32) -> NodeKind {
    kind.devices.iter_mut().for_each(|device| device.cpus = None);
    let sockets = if cpus == kind.cores() { kind.sockets } else { 1 };
    NodeKind { sockets, cores_per_socket: cpus / sockets, threads_per_core: 1, ..kind }
}

fn own_memory() -> Megabytes {
    let system = rustix::system::sysinfo();
    (system.totalram * Megabytes::from(system.mem_unit)) >> 20
}
