//! The hosts of a launch without a cluster file: the batch job's, those that were named, or this machine.

use super::LaunchNodes;
use crate::selection::select_idle;
use muster_model::hostlist::HostIndex;
use muster_model::placement::HostSlots;
use muster_model::resources::{Cluster, ClusterNode, Demand, GPU, Megabytes, Memory, NodeKind, Tweak};
use muster_model::{Inventory, MAX_CPUS, Node, Request, printable};
use muster_place::slurm;
use std::collections::HashMap;

/// The memory of a host that muster cannot see into.
const UNKNOWN_MEMORY: Megabytes = 1 << 43;

/// A request and its hosts, before any of them has been asked what it is made of.
#[derive(Clone, Debug)]
pub struct Candidates {
    pub(super) request: Request,
    /// Each once, with the slots that a list, a file or the batch job gives it.
    pub(super) hosts: Vec<HostSlots>,
}

impl Candidates {
    /// Also spells the names in the request's demands as the hosts are spelled.
    pub fn new(mut request: Request, own_name: &str) -> Self {
        let mut index = HostIndex::default();
        let mut hosts = Vec::<HostSlots>::new();
        let mut add = |name: &str, slots: Option<u32>| match hosts.get_mut(index.insert(name)) {
            Some(known) => known.slots = known.slots.into_iter().chain(slots).reduce(u32::saturating_add),
            None => hosts.push(HostSlots::new(name, slots)),
        };
        let mentions = request.placement.hosts.iter().chain(request.apps.iter().flat_map(|app| &app.placement.hosts));
        let required = request.apps.iter().flat_map(|app| &app.resources.demand.required);
        match (mentions.clone().next(), required.clone().next()) {
            (Some(_), _) => mentions.for_each(|host| add(&host.name, host.slots)),
            (None, Some(_)) => required.for_each(|name| add(name, None)),
            (None, None) => add(own_name, None),
        }
        let known = |name: &String| index.find(name).map(|host| hosts[host].name.clone());
        for demand in request.apps.iter_mut().map(|app| &mut app.resources.demand) {
            demand.required = demand.required.iter().map(|name| known(name).unwrap_or(name.clone())).collect();
            demand.excluded = demand.excluded.iter().filter_map(known).collect();
        }
        Self { request, hosts }
    }

    /// Keeps the few hosts of many that the launch will take, if their slots alone tell. The others need not be asked
    /// anything.
    pub fn shortlisted(self) -> Self {
        match self.shortlist() {
            Some(names) => self.only(&names.iter().map(String::as_str).collect()),
            None => self,
        }
    }

    fn shortlist(&self) -> Option<Vec<String>> {
        let [app] = &self.request.apps[..] else { return None };
        let demand = Demand::of(app);
        let counts_only =
            demand.devices.is_empty() && demand.threads_per_core.is_none() && demand.tasks_per_core.is_none();
        if !counts_only || demand.nodes.is_none() && demand.required.is_empty() {
            return None;
        }
        let mut cluster = in_order();
        for host in &self.hosts {
            cluster.add([host.name.clone()], NodeKind::new(1, self.cpus_of(host.slots?), 1, UNKNOWN_MEMORY));
        }
        let allocation = select_idle(&cluster, &[Demand { features: None, ..demand }]).ok()?;
        Some(allocation.shares().map(|(node, _)| cluster.node(node).name.clone()).collect())
    }

    /// Drops the other hosts, from the request too.
    pub fn only(mut self, kept: &HostIndex) -> Self {
        let is_kept = |name: &str| kept.find(name).is_some();
        self.hosts.retain(|host| is_kept(&host.name));
        self.request.placement.hosts.retain(|host| is_kept(&host.name));
        for app in &mut self.request.apps {
            app.placement.hosts.retain(|host| is_kept(&host.name));
            app.resources.demand.excluded.retain(|name| is_kept(name));
        }
        self
    }

    pub fn names(&self) -> Vec<String> {
        self.hosts.iter().map(|host| host.name.clone()).collect()
    }

    /// For srun a slot is a CPU, and for the others a rank.
    fn cpus_per_slot(&self) -> u32 {
        let widest = self.request.apps.iter().filter_map(|app| app.cpus_per_rank).max();
        widest.filter(|_| self.request.resources.step.is_none()).unwrap_or(1)
    }

    fn cpus_of(&self, slots: u32) -> u32 {
        slots.saturating_mul(self.cpus_per_slot()).clamp(1, MAX_CPUS)
    }

    /// The inventory has the hosts in the order of [`Self::names`]. `memory_of` says what one has, if that is known.
    pub fn described(mut self, inventory: Inventory, memory_of: impl Fn(&Node) -> Option<Megabytes>) -> LaunchNodes {
        let has_gpus = inventory.topologies.iter().any(|topology| !topology.gpus().is_empty());
        let warnings = drop_unknowable(&mut self.request, has_gpus);
        let gpus = &self.request.placement.gpus;
        let mut cluster = in_order();
        let mut known = HashMap::new();
        for (node, host) in inventory.nodes.iter().zip(&self.hosts) {
            let memory = memory_of(node).unwrap_or(UNKNOWN_MEMORY);
            let kind = *known.entry((node.topology, host.slots, memory)).or_insert_with(|| {
                let mut kind = slurm::kind_of(&inventory.topologies[node.topology], memory, gpus);
                kind.devices.retain(|_| gpus.is_selected || gpus.per_rank.is_some());
                let by_cores = self.request.resources.step.is_none().then(|| kind.cores());
                cluster.kinds.push(match host.slots.map(|slots| self.cpus_of(slots)).or(by_cores) {
                    Some(cpus) if cpus != kind.cpus() => with_cpus(kind, cpus),
                    _ => kind,
                });
                cluster.kinds.len() - 1
            });
            cluster.nodes.push(ClusterNode { name: node.name.clone(), kind, drained: false, ends: None });
        }
        let has_no_limit = self.hosts.iter().all(|host| host.slots.is_none());
        LaunchNodes {
            cpus_per_slot: if has_no_limit { 1 } else { self.cpus_per_slot() },
            is_elastic: self.request.placement.oversubscribe.unwrap_or(has_no_limit),
            request: self.request,
            inventory,
            cluster,
            warnings,
        }
    }
}

/// A cluster without nodes whose policy takes the emptiest nodes in the order given, and not by best fit.
pub(super) fn in_order() -> Cluster {
    let mut cluster = Cluster::default();
    cluster.policy.parameters = cluster.policy.parameters.with(Tweak::LeastLoadedNode).with(Tweak::SocketsInTurn);
    cluster.policy.parameters.memory = true;
    cluster.policy.default_memory = Memory::NONE;
    cluster
}

/// Features, types and devices other than GPUs are only known from a cluster file. Gives the warnings for that.
fn drop_unknowable(request: &mut Request, has_gpus: bool) -> Vec<String> {
    let is_batch_job = request.placement.scheduler.is_some();
    let mut dropped = Vec::new();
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
    let warning = |what| printable(format!("only --cluster can describe {what}, so that is not checked"));
    dropped.into_iter().filter(|_| !is_batch_job).map(warning).collect()
}

fn with_cpus(mut kind: NodeKind, cpus: u32) -> NodeKind {
    for device in &mut kind.devices {
        device.cpus = None;
    }
    let sockets = if cpus == kind.cores() { kind.sockets } else { 1 };
    NodeKind { sockets, cores_per_socket: cpus / sockets, threads_per_core: 1, ..kind }
}
