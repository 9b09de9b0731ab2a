//! A demand with the cluster's defaults filled in and its names resolved.

use crate::ledger::Spare;
use crate::site::Site;
use crate::{Refusal, partition};
use muster_model::resources::{
    CoreOrder, Demand, DeviceDemand, GPU, Memory, NodeCount, NodeKind, Per, SelectorKind, SharingMode, Tweak, Unit,
};
use muster_model::{MAX_RANKS, NodeId, counted};
use std::collections::{BTreeMap, BTreeSet};

/// What one component of a job needs of one cluster.
#[derive(Clone, Debug)]
pub(crate) struct Need {
    pub demand: Demand,
    pub nodes: NodeCount,
    pub cpus_per_task: u32,
    /// On all nodes together.
    pub cpus: u64,
    pub cpus_per_node: u32,
    /// Tasks beyond one for each node need no CPUs.
    pub overcommit: bool,
    most_threads: u32,
    pub memory: Memory,
    pub counts_memory: bool,
    pub sharing: SharingMode,
    pub whole_sockets: bool,
    /// A memory size per CPU is charged for the CPUs that were asked for, and not for the rest of their cores.
    pub charges_by_thread: bool,
    pub core_order: CoreOrder,
    pub sockets_in_turn: bool,
    /// With the number of tasks that each must hold.
    pub required: BTreeMap<NodeId, u32>,
    pub excluded: BTreeSet<NodeId>,
    /// The nodes of the demand's host list, if it has one.
    pub listed: BTreeMap<NodeId, ListedNode>,
    pub enforce_binding: bool,
    pub one_task_per_device: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct ListedNode {
    pub position: usize,
    pub most_tasks: u32,
}

impl Need {
    fn new(site: &Site, demand: &Demand) -> Result<Self, Refusal> {
        check_names(site, demand)?;
        let policy = &site.cluster.policy;
        let parameters = site.cluster.policy.parameters;
        let (mut demand, rules) = partition::apply(site, demand)?;
        // A demand for any model must not use up the devices that another one names.
        demand.devices.sort_by_key(|device| device.model.is_none());
        demand.devices.retain(|device| device.count > 0);

        let required = required_nodes(site, &demand)?;
        let excluded: BTreeSet<_> = demand.excluded.iter().map(|name| site.id_of(name)).collect::<Result<_, _>>()?;
        if let Some(node) = required.keys().find(|node| excluded.contains(node)) {
            return Err(Refusal::invalid(format!("{} is both required and excluded", site.cluster.node(*node).name)));
        }
        let mut listed = BTreeMap::new();
        for (position, slots) in demand.slots.iter().enumerate() {
            listed.insert(site.id_of(&slots.node)?, ListedNode { position, most_tasks: slots.most });
        }
        let nodes = partition::limit_nodes(node_count(&demand, required.len() as u32)?, rules)?;

        let cpus_for_gpus = |per: Per| {
            let gpus = demand.devices.iter().filter(|device| device.name == GPU && device.per == per);
            let gpus = gpus.fold(0, |sum: u64, device| sum.saturating_add(device.count));
            u32::try_from(gpus.saturating_mul(demand.cpus_per_gpu.unwrap_or(0).into())).unwrap_or(u32::MAX)
        };
        let cpus_per_task = demand.cpus_per_task.unwrap_or(cpus_for_gpus(Per::Task).max(1));
        let overcommit = demand.overcommit && demand.devices.iter().all(|device| device.per != Per::Task);
        let (tasks_per_node, tasks) = if overcommit {
            (1, nodes.min.into())
        } else if demand.tasks == Some(1) {
            (1, 1)
        } else {
            (demand.tasks_per_node.unwrap_or(1), demand.tasks_on(nodes.min))
        };
        if tasks > MAX_RANKS.into() {
            return Err(Refusal::invalid(format!("that is {tasks} tasks, and the limit is {MAX_RANKS}")));
        }
        let cpus_per_node = (tasks_per_node.saturating_mul(cpus_per_task))
            .max(demand.min_cpus_per_node.unwrap_or(1))
            .max(cpus_for_gpus(Per::Node));
        let cpus = (tasks * u64::from(cpus_per_task))
            .max(u64::from(nodes.min) * u64::from(cpus_per_node))
            .max(cpus_for_gpus(Per::Job).into());

        Ok(Self {
            nodes,
            cpus_per_task,
            cpus,
            cpus_per_node,
            overcommit,
            most_threads: demand.most_threads(policy, cpus_per_task),
            memory: demand.memory.unwrap_or(Memory::NONE),
            counts_memory: parameters.memory,
            sharing: match parameters.unit {
                _ if demand.exclusive || policy.selector == SelectorKind::Linear => SharingMode::Node,
                Some(_) => SharingMode::Cpus,
                None => SharingMode::Shared,
            },
            charges_by_thread: parameters.unit == Some(Unit::Cpu) && !demand.exclusive,
            whole_sockets: parameters.unit == Some(Unit::Socket),
            core_order: demand.core_order_under(policy),
            sockets_in_turn: parameters.has(Tweak::SocketsInTurn),
            required,
            excluded,
            listed,
            enforce_binding: demand.enforce_binding.unwrap_or(parameters.has(Tweak::EnforceBinding))
                && !demand.devices.is_empty(),
            one_task_per_device: demand.one_task_per_device.unwrap_or(parameters.has(Tweak::OneTaskPerDevice)),
            demand,
        })
    }

    /// How many of a core's threads count as CPUs.
    pub fn threads(&self, kind: &NodeKind) -> u32 {
        kind.threads_per_core.min(self.most_threads)
    }

    /// The most tasks that one node gets, if the counts alone tell.
    pub fn most_tasks_on_node(&self) -> Option<u32> {
        match (self.demand.tasks, self.demand.tasks_per_node, self.demand.nodes) {
            (Some(1), ..) => Some(1),
            (_, Some(each), _) => Some(each),
            (Some(tasks), _, Some(NodeCount { max: 1, .. })) => Some(tasks),
            (Some(tasks), _, Some(nodes)) if tasks == nodes.min => Some(1),
            _ => None,
        }
    }

    /// The devices that are counted over the whole job.
    pub fn job_devices(&self) -> Option<&DeviceDemand> {
        self.demand.devices.iter().find(|device| device.per == Per::Job)
    }

    /// The most tasks that the host list allows on the node.
    pub fn slots_on(&self, node: NodeId) -> u32 {
        if self.listed.is_empty() { u32::MAX } else { self.listed.get(&node).map_or(0, |listed| listed.most_tasks) }
    }

    pub fn cpus_on(&self, node: NodeId) -> u32 {
        let listed = self.required.get(&node).filter(|_| !self.overcommit);
        listed.map_or(0, |tasks| tasks.saturating_mul(self.cpus_per_task)).max(self.cpus_per_node)
    }

    fn floor(&self, site: &Site) -> Spare {
        let nodes = self.cpus.div_ceil(site.widest_node.into()).max(self.nodes.min.into());
        let nodes = u32::try_from(nodes).unwrap_or(u32::MAX);
        Spare { cpus: self.cpus, nodes, idle_nodes: if self.sharing == SharingMode::Node { nodes } else { 0 } }
    }
}

fn check_names(site: &Site, demand: &Demand) -> Result<(), Refusal> {
    let unknown = |what: &str, name: &dyn std::fmt::Display, known: BTreeSet<String>| {
        let known = if known.is_empty() { "none".into() } else { Vec::from_iter(known).join(", ") };
        Err(Refusal::invalid(format!("no node has the {what} '{name}'; the nodes have {known}")))
    };
    let kinds = &site.cluster.kinds;
    let features = || kinds.iter().flat_map(|kind| &kind.features);
    for name in demand.features.iter().flat_map(|condition| condition.names()) {
        if !features().any(|known| known == name) {
            return unknown("feature", &name, features().cloned().collect());
        }
    }
    let devices = || kinds.iter().flat_map(|kind| &kind.devices);
    for wanted in demand.devices.iter().filter(|wanted| wanted.count > 0) {
        if !devices().any(|device| crate::fit::suits(device, wanted)) {
            let spelled = devices().map(|device| match &device.model {
                Some(model) => format!("{}:{model}", device.name),
                None => device.name.clone(),
            });
            return unknown("resource", wanted, spelled.collect());
        }
    }
    if demand.devices.iter().filter(|device| device.per == Per::Job).count() > 1 {
        return Err(Refusal::invalid("only one kind of device can be counted over the whole job; ask per node"));
    }
    let asks_for_gpus = demand.devices.iter().any(|device| device.name == GPU);
    if matches!(demand.memory, Some(Memory::PerGpu(_))) && !asks_for_gpus {
        return Err(Refusal::invalid("memory is asked for per GPU, but no GPU is; add --gres=gpu"));
    }
    Ok(())
}

fn required_nodes(site: &Site, demand: &Demand) -> Result<BTreeMap<NodeId, u32>, Refusal> {
    let mut required = BTreeMap::new();
    for name in &demand.required {
        let tasks = required.entry(site.id_of(name)?).or_insert(0);
        *tasks = if demand.arbitrary { *tasks + 1 } else { 1 };
    }
    Ok(required)
}

fn node_count(demand: &Demand, required: u32) -> Result<NodeCount, Refusal> {
    let filled = demand.tasks.zip(demand.tasks_per_node).map(|(tasks, each)| tasks.div_ceil(each));
    let count = match (demand.nodes, filled) {
        _ if demand.arbitrary => NodeCount::exactly(required),
        (Some(count), _) => count,
        (None, Some(filled)) => NodeCount::exactly(filled.max(required)),
        (None, None) => NodeCount { min: 1, max: u32::MAX, preferred: 1 },
    };
    let job_devices = demand.devices.iter().filter(|device| device.per == Per::Job).map(|device| device.count);
    let max = job_devices.chain(demand.tasks.map(u64::from)).fold(count.max, |max, most| most.min(max.into()) as u32);
    let min = count.min.max(required).max(filled.unwrap_or(1));
    if min > max {
        let min = counted(min, "node");
        let max = counted(max, "node");
        return Err(Refusal::invalid(format!(
            "it needs {min}, but its counts of nodes, tasks and GPUs allow only {max}"
        )));
    }
    Ok(NodeCount { min, max, preferred: if demand.spread { max } else { count.preferred.clamp(min, max) } })
}

/// The needs of all of a job's components.
#[derive(Clone, Debug)]
pub(crate) struct JobShape {
    pub needs: Vec<Need>,
    /// Less than this cannot hold the job.
    pub floor: Spare,
}

impl JobShape {
    pub fn new(site: &Site, components: &[Demand]) -> Result<Self, Refusal> {
        if components.is_empty() {
            return Err(Refusal::invalid("it asks for nothing"));
        }
        let needs: Vec<Need> = components.iter().map(|demand| Need::new(site, demand)).collect::<Result<_, _>>()?;
        let floor = needs.iter().fold(Spare::default(), |sum, need| {
            let own = need.floor(site);
            Spare {
                cpus: if need.sharing == SharingMode::Shared { sum.cpus.max(own.cpus) } else { sum.cpus + own.cpus },
                nodes: sum.nodes.max(own.nodes),
                idle_nodes: sum.idle_nodes.saturating_add(own.idle_nodes),
            }
        });
        Ok(Self { needs, floor })
    }
}
