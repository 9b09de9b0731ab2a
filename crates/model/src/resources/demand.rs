//! The resources that one component of a job asks for.

use super::{Megabytes, NodeKind, Policy, Tweak, Unit};
use crate::App;
use serde::{Deserialize, Serialize};
use std::fmt;

/// What one program asks of the selector.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Demand {
    pub tasks: Option<u32>,
    pub cpus_per_task: Option<u32>,
    pub nodes: Option<NodeCount>,
    pub tasks_per_node: Option<u32>,
    pub tasks_per_socket: Option<u32>,
    pub tasks_per_core: Option<u32>,
    pub threads_per_core: Option<u32>,
    pub min_cpus_per_node: Option<u32>,
    pub min_sockets: Option<u32>,
    pub min_cores_per_socket: Option<u32>,
    pub memory: Option<Memory>,
    pub devices: Vec<DeviceDemand>,
    pub cpus_per_gpu: Option<u32>,
    /// Take only CPUs that are tied to the job's devices. `None` leaves it to the cluster, as in the next field.
    pub enforce_binding: Option<bool>,
    /// No two tasks draw slices from the same device.
    pub one_task_per_device: Option<bool>,
    /// Nodes that must be among the job's.
    pub required: Vec<String>,
    /// The required nodes name one task each, in rank order, and no other node may join them.
    pub arbitrary: bool,
    pub excluded: Vec<String>,
    /// If not empty, the only nodes that the job may have. They are filled in this order.
    pub slots: Vec<NodeSlots>,
    /// `None` stands for the default one.
    pub partition: Option<String>,
    pub features: Option<Features>,
    /// Whole nodes.
    pub exclusive: bool,
    /// One CPU on each node, however many tasks run there.
    pub overcommit: bool,
    /// Only nodes that are neighbours in the configuration.
    pub contiguous: bool,
    /// As many nodes as can be had, with the tasks dealt evenly.
    pub spread: bool,
    /// The most leaf switches that the nodes may hang on.
    pub max_switches: Option<u32>,
    pub core_order: Option<CoreOrder>,
    /// Tasks come to the nodes in groups of this size.
    pub plane: Option<u32>,
}

impl Demand {
    pub fn of(app: &App) -> Self {
        Self { tasks: app.count, cpus_per_task: app.cpus_per_rank, ..app.resources.demand.clone() }
    }

    /// The number of tasks, once the number of nodes is known.
    pub fn tasks_on(&self, nodes: u32) -> u64 {
        self.tasks.map_or(u64::from(nodes) * u64::from(self.tasks_per_node.unwrap_or(1)), u64::from)
    }

    /// How many of a core's threads count as CPUs.
    pub fn threads_on(&self, kind: &NodeKind, policy: &Policy) -> u32 {
        kind.threads_per_core.min(self.most_threads(policy, self.cpus_per_task.unwrap_or(1)))
    }

    /// The same, on any node.
    pub fn most_threads(&self, policy: &Policy, cpus_per_task: u32) -> u32 {
        let tasks = self.tasks_per_core.or(policy.parameters.has(Tweak::OneTaskPerCore).then_some(1));
        tasks
            .map_or(u32::MAX, |tasks| tasks.saturating_mul(cpus_per_task))
            .min(self.threads_per_core.unwrap_or(u32::MAX))
    }

    pub fn core_order_under(&self, policy: &Policy) -> CoreOrder {
        let blocks = policy.parameters.unit == Some(Unit::Cpu) || policy.parameters.has(Tweak::BlockCoresByDefault);
        self.core_order.unwrap_or(if blocks || self.plane.is_some() { CoreOrder::Block } else { CoreOrder::Cyclic })
    }

    pub fn gpus_per_task(&self) -> Option<u64> {
        let per_task = self.devices.iter().filter(|device| device.name == GPU && device.per == Per::Task);
        per_task.map(|device| device.count).reduce(|a, b| a + b)
    }
}

/// How many nodes will do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NodeCount {
    pub min: u32,
    pub max: u32,
    /// Nodes past this many are taken only if the job does not fit otherwise.
    pub preferred: u32,
}

impl NodeCount {
    pub fn exactly(count: u32) -> Self {
        Self { min: count, max: count, preferred: count }
    }

    /// As many as can be had, and at least one.
    pub fn up_to(count: u32) -> Self {
        Self { min: 1, ..Self::exactly(count) }
    }
}

/// A node of a host list, and the most tasks that it may have.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NodeSlots {
    pub node: String,
    pub most: u32,
}

/// How much memory is asked for, and for each what.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Memory {
    /// All that each node has.
    #[default]
    All,
    PerNode(Megabytes),
    PerCpu(Megabytes),
    PerGpu(Megabytes),
}

impl Memory {
    pub const NONE: Self = Self::PerNode(0);
}

/// The name of the generic resource that the GPU options ask for.
pub const GPU: &str = "gpu";

/// So many GPUs or other devices of one name.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DeviceDemand {
    pub name: String,
    pub model: Option<String>,
    pub count: u64,
    pub per: Per,
}

/// Prints what is asked for without the count, as in `gpu:a100`.
impl fmt::Display for DeviceDemand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)?;
        self.model.iter().try_for_each(|model| write!(f, ":{model}"))
    }
}

/// What a count of devices is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Per {
    Node,
    Task,
    Job,
}

/// How cores are taken from a node's sockets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CoreOrder {
    /// From as few sockets as possible.
    Block,
    /// From each socket in turn, with a task's cores together.
    Cyclic,
    /// From each socket in turn, even within a task.
    FullCyclic,
}

/// A condition on the features of a job's nodes.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Features {
    Has(String),
    All(Vec<Features>),
    Any(Vec<Features>),
    /// One of these, and the same one on every node.
    Same(Vec<Features>),
}

impl Features {
    /// Whether a node meets the condition when the job has settled on alternative `choice` of a [`Self::Same`].
    pub fn allow(&self, features: &[String], choice: usize) -> bool {
        match self {
            Self::Has(name) => features.contains(name),
            Self::All(parts) => parts.iter().all(|part| part.allow(features, choice)),
            Self::Any(parts) => parts.iter().any(|part| part.allow(features, choice)),
            Self::Same(parts) => parts.get(choice).is_some_and(|part| part.allow(features, choice)),
        }
    }

    pub fn choices(&self) -> usize {
        match self {
            Self::Has(_) => 1,
            Self::All(parts) | Self::Any(parts) => parts.iter().map(Self::choices).max().unwrap_or(1),
            Self::Same(parts) => parts.len(),
        }
    }

    pub fn names(&self) -> Vec<&str> {
        match self {
            Self::Has(name) => vec![name],
            Self::All(parts) | Self::Any(parts) | Self::Same(parts) => parts.iter().flat_map(Self::names).collect(),
        }
    }
}
