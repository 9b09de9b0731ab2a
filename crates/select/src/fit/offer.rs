//! What one node can give a job.

use super::{cores, devices};
use crate::ledger::{NodeUse, View};
use crate::need::{JobShape, Need};
use muster_model::NodeId;
use muster_model::resources::{Features, GPU, Memory, NodeKind, Parameters, Per, SharingMode, Time};

const REMEMBERED_OFFERS: usize = 64;

/// The most that one node can give one component of a job.
#[derive(Clone, Copy, Debug)]
pub(super) struct NodeOffer {
    pub node: NodeId,
    /// Offers with consecutive positions are neighbours.
    pub position: u32,
    /// A multiple of the CPUs of one task.
    pub cpus: u32,
    /// What a tight fit is judged by: the CPUs before they are cut to whole tasks, and to the tasks for one node.
    pub room: u32,
    /// How many of a core's threads count as CPUs.
    pub threads: u32,
    /// Whether the job could use them or not.
    pub free_cpus: u32,
    /// The CPUs in the smallest part that the node can give.
    pub granule: u32,
    pub weight: u32,
    /// How many GPUs the job could use here.
    pub gpus: u32,
    /// Of the devices that are counted over the whole job.
    pub job_devices: u64,
    pub is_required: bool,
}

/// Why a node offers nothing, in the order of the checks; within a kind, the greater came closer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Lack {
    Excluded,
    Features,
    Shape,
    Barred,
    EndsTooSoon,
    InUse,
    Device { demand: usize, has: u64 },
    Memory { has: u64, asked: u64 },
    Cpus { has: u32, asked: u32 },
}

/// The offers in configuration order, when the job has settled on one of its alternatives of features.
pub(super) fn offers(view: &View, need: &Need, choice: usize, until: Time) -> Vec<NodeOffer> {
    let mut offers = Vec::with_capacity(view.spare().nodes as usize);
    let names_nodes = !need.required.is_empty() || !need.excluded.is_empty() || !need.listed.is_empty();
    let counts_only = need.demand.devices.is_empty() && !need.whole_sockets && need.demand.tasks_per_socket.is_none();
    // Nodes of one kind that are equally full make the same offer, unless it matters which cores and devices are free.
    let mut known = [None; REMEMBERED_OFFERS];
    for node in view.open_nodes() {
        let described = view.site.cluster.node(node);
        let used = view.used(node);
        let fresh = || offer(view, need, node, choice, until).ok();
        let made = if !names_nodes && described.ends.is_none() && (counts_only || used.is_untouched()) {
            let likeness = (described.kind, used.busy, used.tenants > 0, used.memory);
            match &mut known[used.busy as usize % REMEMBERED_OFFERS] {
                Some((other, made)) if *other == likeness => *made,
                stale => stale.insert((likeness, fresh())).1,
            }
        } else {
            fresh()
        };
        if let Some(made) = made {
            offers.push(NodeOffer { node, position: node.0, ..made });
        }
    }
    offers
}

/// Whether any component of the job could have a part of the node.
pub(crate) fn makes_offer(view: &View, shape: &JobShape, node: NodeId) -> bool {
    shape.needs.iter().any(|need| suits_need(view, need, node))
}

pub(super) fn suits_need(view: &View, need: &Need, node: NodeId) -> bool {
    let mut choices = 0..need.demand.features.as_ref().map_or(1, Features::choices);
    choices.any(|choice| offer(view, need, node, choice, Time::ZERO).is_ok())
}

pub(super) fn offer(view: &View, need: &Need, node: NodeId, choice: usize, until: Time) -> Result<NodeOffer, Lack> {
    let cluster = &view.site.cluster;
    let used = view.used(node);
    let kind = cluster.kind_of(node);
    let is_required = need.required.contains_key(&node);
    if need.excluded.contains(&node) || need.slots_on(node) == 0 || (need.demand.arbitrary && !is_required) {
        return Err(Lack::Excluded);
    }
    if need.demand.features.as_ref().is_some_and(|condition| !condition.allow(&kind.features, choice)) {
        return Err(Lack::Features);
    }
    if Some(kind.sockets) < need.demand.min_sockets || Some(kind.cores_per_socket) < need.demand.min_cores_per_socket {
        return Err(Lack::Shape);
    }
    if used.barred {
        return Err(Lack::Barred);
    }
    if cluster.node(node).ends.is_some_and(|ends| ends < until) {
        return Err(Lack::EndsTooSoon);
    }
    if need.sharing == SharingMode::Node && used.tenants > 0 {
        return Err(Lack::InUse);
    }
    let node_state = CandidateNode { need, kind, used, parameters: cluster.policy.parameters };
    let (cpus, room, gpus, job_devices) = node_state.capacity(need.cpus_on(node))?;
    let cpus = cpus.min(need.slots_on(node).saturating_mul(need.cpus_per_task).max(need.cpus_on(node)));
    let threads = need.threads(kind);
    let free_cpus = kind.cpus() - used.busy;
    let granule = threads * if need.whole_sockets { kind.cores_per_socket } else { 1 };
    // A list may have a single task for a node.
    let granule = if need.listed.is_empty() { granule } else { need.cpus_per_task };
    Ok(NodeOffer {
        node,
        position: node.0,
        cpus,
        room,
        threads,
        free_cpus,
        granule,
        weight: kind.weight,
        gpus,
        job_devices,
        is_required,
    })
}

/// One node as one job sees it.
#[derive(Clone, Copy)]
pub(super) struct CandidateNode<'a> {
    pub need: &'a Need,
    pub kind: &'a NodeKind,
    pub used: &'a NodeUse,
    pub parameters: Parameters,
}

impl CandidateNode<'_> {
    pub fn free_memory(&self) -> u64 {
        self.kind.memory.saturating_sub(if self.need.counts_memory { self.used.memory } else { 0 })
    }

    /// How many of a core's threads are charged for under a memory size per CPU.
    pub fn charged_threads(&self) -> u32 {
        self.kind.threads_per_core.min(self.need.demand.threads_per_core.unwrap_or(u32::MAX))
    }

    /// The most cores that the free memory pays for.
    pub fn affordable_cores(&self) -> u32 {
        if self.need.charges_by_thread {
            self.affordable_cpus().div_ceil(self.need.threads(self.kind))
        } else {
            self.affordable_cpus() / self.charged_threads()
        }
    }

    fn affordable_cpus(&self) -> u32 {
        let Memory::PerCpu(each @ 1..) = self.need.memory else { return u32::MAX };
        (self.free_memory() / each).min(u32::MAX.into()) as u32
    }

    /// The CPUs, the room, the usable GPUs and the job-wide devices on offer.
    fn capacity(&self, least_cpus: u32) -> Result<(u32, u32, u32, u64), Lack> {
        let Self { need, kind, used, .. } = *self;
        let threads = need.threads(kind);
        let per_task = need.cpus_per_task;
        let supply = devices::supply(self)?;

        let least_cores = match need.sharing {
            SharingMode::Node if need.counts_memory => kind.usable_cpus() / kind.threads_per_core,
            _ if need.whole_sockets => least_cpus.div_ceil(threads).next_multiple_of(kind.cores_per_socket),
            _ => least_cpus.div_ceil(threads),
        };
        let least_memory = match need.memory {
            Memory::All => kind.memory,
            Memory::PerNode(size) => size,
            Memory::PerCpu(each) if need.charges_by_thread => each.saturating_mul(least_cpus.into()),
            Memory::PerCpu(each) => each.saturating_mul(u64::from(least_cores) * u64::from(self.charged_threads())),
            Memory::PerGpu(each) => each.saturating_mul(supply.least_gpus),
        };
        if least_memory > self.free_memory() {
            return Err(Lack::Memory { has: self.free_memory(), asked: least_memory });
        }

        let is_plain = !need.whole_sockets && need.demand.tasks_per_socket.is_none() && supply.near.is_none();
        let cores = if is_plain {
            ((kind.cpus() - used.busy) / kind.threads_per_core).min(self.affordable_cores())
        } else {
            cores::Free::of(self, supply.near.as_ref()).count().min(self.affordable_cores())
        };
        let most_tasks = need.demand.tasks_per_node.unwrap_or(u32::MAX).min(supply.tasks);
        let room = (cores * threads).min(self.affordable_cpus());
        let for_gpus =
            need.demand.cpus_per_gpu.map_or(0, |each| each.saturating_mul(supply.job_devices.min(room.into()) as u32));
        let cpus = room.min(most_tasks.saturating_mul(per_task).max(need.cpus_per_node).max(for_gpus));
        let room = match need.most_tasks_on_node() {
            _ if need.demand.devices.is_empty() => room,
            Some(tasks) => cpus.min(tasks.saturating_mul(per_task)),
            None => cpus,
        };
        if cpus < least_cpus {
            return Err(Lack::Cpus { has: cpus, asked: least_cpus });
        }
        let cpus = if per_task == 1 { cpus } else { (cpus - cpus % per_task).max(least_cpus) };

        let mut job_devices = supply.job_devices;
        if let Some((wanted, each)) = need.job_devices().zip(need.demand.cpus_per_gpu)
            && wanted.name == GPU
        {
            job_devices = job_devices.min((cpus / each).into());
            if job_devices == 0 {
                return Err(Lack::Cpus { has: cpus, asked: each });
            }
        }
        Ok((cpus, room, self.usable_gpus(supply.tasks, job_devices), job_devices))
    }

    fn usable_gpus(&self, tasks: u32, job_devices: u64) -> u32 {
        let Some(wanted) = self.need.demand.devices.iter().find(|device| device.name == GPU) else { return 0 };
        let usable = match wanted.per {
            _ if self.need.demand.exclusive => devices::free_gpus(self),
            Per::Node => wanted.count,
            Per::Task => {
                wanted.count
                    * u64::from(
                        tasks.min(self.need.most_tasks_on_node().or(self.need.demand.tasks).unwrap_or(u32::MAX)),
                    )
            }
            Per::Job => job_devices.min(wanted.count),
        };
        usable.min(u32::MAX.into()) as u32
    }
}
