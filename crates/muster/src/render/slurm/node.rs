//! What Slurm would say of a pool's nodes and partitions.

use super::units::{or_null, short_span};
use muster_api::{NodeRow, NodeState, PoolStatus};
use muster_model::resources::{Cluster, NodeKind, Partition};
use muster_model::{UNNAMED_CLUSTER, hostlist};
use std::collections::BTreeMap;

/// Slurm's states of a node, in the order in which sinfo lists them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Load {
    Draining,
    Drained,
    Mixed,
    Allocated,
    Idle,
    Down,
}

/// One node.
#[derive(Clone, Copy)]
pub struct NodeView<'a> {
    /// In the cluster's order.
    pub place: usize,
    pub row: &'a NodeRow,
    pub kind: &'a NodeKind,
}

impl NodeView<'_> {
    pub fn load(&self) -> Load {
        match self.row.state {
            NodeState::Lost | NodeState::Other => Load::Down,
            NodeState::Draining => Load::Draining,
            NodeState::Drained => Load::Drained,
            _ if self.row.cpus_used == 0 => Load::Idle,
            _ if self.row.cpus_used < self.row.cpus => Load::Mixed,
            _ => Load::Allocated,
        }
    }

    /// A star marks a node that does not answer.
    fn marked(&self, words: [&str; 6]) -> String {
        let mark = if matches!(self.row.state, NodeState::Lost | NodeState::Silent) { "*" } else { "" };
        [words[self.load() as usize], mark].concat()
    }

    pub fn short_state(&self) -> String {
        self.marked(["drng", "drain", "mix", "alloc", "idle", "down"])
    }

    pub fn long_state(&self) -> String {
        self.marked(["draining", "drained", "mixed", "allocated", "idle", "down"])
    }

    pub fn full_state(&self) -> String {
        let busy = if self.row.cpus_used < self.row.cpus { "mixed+drain" } else { "allocated+drain" };
        self.marked([busy, "idle+drain", "mixed", "allocated", "idle", "down"]).replace('*', "+not_responding")
    }

    pub fn is_in_service(&self) -> bool {
        matches!(self.load(), Load::Mixed | Load::Allocated | Load::Idle)
    }

    pub fn reason(&self) -> Option<String> {
        let is_drained = matches!(self.load(), Load::Draining | Load::Drained);
        if is_drained { Some("drained".into()) } else { self.row.reason.clone().filter(|_| !self.is_in_service()) }
    }

    pub fn features(&self) -> String {
        or_null(Some(self.kind.features.join(",")))
    }

    /// As in `gpu:a100:2,nic:1`.
    pub fn devices(&self) -> String {
        let mut counts = BTreeMap::<String, u64>::new();
        for device in &self.kind.devices {
            let name = device.model.as_ref().map_or(device.name.clone(), |model| format!("{}:{model}", device.name));
            *counts.entry(name).or_default() += device.units;
        }
        or_null(Some(Vec::from_iter(counts.iter().map(|(name, count)| format!("{name}:{count}"))).join(",")))
    }

    pub fn used_devices(&self) -> String {
        or_null(Some(Vec::from_iter(self.row.gres.iter().map(|it| format!("{}:{}", it.name, it.used))).join(",")))
    }
}

/// Some nodes of one partition: a row of sinfo.
#[derive(Clone)]
pub struct NodeGroup<'a> {
    pub partition: &'a Partition,
    pub nodes: Vec<NodeView<'a>>,
}

impl NodeGroup<'_> {
    /// Of the first node, for what all of them share.
    pub fn shared(&self, value: impl Fn(&NodeView) -> String) -> String {
        self.nodes.first().map_or("n/a".into(), value)
    }

    /// The least, with a plus sign if some node has more.
    pub fn least<T: Ord + ToString>(&self, value: impl Fn(&NodeView) -> T) -> String {
        let least = self.nodes.iter().map(&value).min();
        let mark = if least == self.nodes.iter().map(&value).max() { "" } else { "+" };
        least.map_or("0".into(), |least| least.to_string() + mark)
    }

    pub fn hosts(&self) -> String {
        hostlist::fold(self.nodes.iter().map(|node| &*node.row.name))
    }

    /// Allocated, idle, other and total.
    pub fn node_counts(&self) -> [usize; 4] {
        let count = |loads: &[Load]| self.nodes.iter().filter(|node| loads.contains(&node.load())).count();
        let allocated = count(&[Load::Mixed, Load::Allocated, Load::Draining]);
        let idle = count(&[Load::Idle]);
        [allocated, idle, self.nodes.len() - allocated - idle, self.nodes.len()]
    }

    /// Allocated, idle, other and total.
    pub fn cpu_counts(&self) -> [usize; 4] {
        let sum = |part: fn(&NodeView) -> u32| self.nodes.iter().map(|node| part(node) as usize).sum::<usize>();
        let allocated = sum(|node| node.row.cpus_used);
        let idle = sum(|node| if node.is_in_service() { node.row.cpus.saturating_sub(node.row.cpus_used) } else { 0 });
        let total = sum(|node| node.row.cpus);
        [allocated, idle, total.saturating_sub(allocated + idle), total]
    }

    pub fn time_limit(&self) -> String {
        self.partition.rules.max_time.map_or("infinite".into(), |limit| short_span(limit.as_secs()))
    }

    pub fn job_size(&self) -> String {
        let rules = &self.partition.rules;
        let least = rules.min_nodes.unwrap_or(1).max(1);
        match rules.max_nodes {
            Some(most) if most == least => least.to_string(),
            most => format!("{least}-{}", most.map_or("infinite".into(), |most| most.to_string())),
        }
    }
}

/// A pool's nodes with the partitions that they form.
pub struct ClusterView {
    pub status: PoolStatus,
    pub cluster: Cluster,
}

impl ClusterView {
    /// Without a file's partitions there is one, which answers to each of the `asked` names.
    pub fn new(status: PoolStatus, mut cluster: Cluster, asked: &[String]) -> Self {
        if cluster.partitions.is_empty() {
            let names = if asked.is_empty() { &[UNNAMED_CLUSTER.into()] } else { asked };
            let rules = &cluster.rules;
            let partition =
                |name: &String| Partition { name: name.clone(), rules: rules.clone(), ..Partition::default() };
            cluster.partitions = names.iter().map(partition).collect();
        }
        if let [only] = &mut cluster.partitions[..] {
            only.is_default = true;
        }
        Self { status, cluster }
    }

    pub fn nodes(&self) -> impl Iterator<Item = NodeView<'_>> {
        let both = self.status.nodes.iter().zip(&self.cluster.nodes);
        both.enumerate().map(|(place, (row, node))| NodeView { place, row, kind: &self.cluster.kinds[node.kind] })
    }

    /// Each with all its nodes.
    pub fn partitions(&self) -> impl Iterator<Item = NodeGroup<'_>> {
        self.cluster.partitions.iter().map(|partition| {
            let others: hostlist::HostIndex = partition.other_nodes.iter().map(String::as_str).collect();
            NodeGroup { partition, nodes: self.nodes().filter(|node| others.get(&node.row.name).is_none()).collect() }
        })
    }
}
