//! The pool's nodes: what is known of each, and the cluster that they make.

use muster_model::placement::GpuRequest;
use muster_model::resources::{Cluster, ClusterNode, Megabytes, Memory, NodeKind, Policy, Switch, Time, Tweak};
use muster_model::{MAX_CPUS, NodeId, Topology};
use muster_place::slurm;
use muster_plan::GrantedNode;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, HashMap, HashSet};
use std::rc::Rc;

/// How many of a host's cores are the pool's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cores {
    All,
    /// A batch system has given this many CPUs.
    AtMost(u32),
    /// The user has said so, even if the host has fewer.
    Exactly(u32),
    /// The host is in the pool only for as long as the cluster file describes it.
    AsDescribed,
}

/// Hosts to reach, from a user's words or a batch system's.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PoolHosts {
    pub hosts: Vec<(String, Cores)>,
    /// The command runs in a batch job.
    pub is_allocation: bool,
    /// What a batch system has given of each.
    pub memory: Option<Megabytes>,
    /// When they will be taken away.
    pub ends: Option<Time>,
    pub terms: Option<JoinTerms>,
}

/// When the nodes of one `pool join` are to leave before it ends.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct JoinTerms {
    /// It is random, and tells this join's nodes from all others.
    pub id: u64,
    /// They leave together when none has had a job for so long, or when all are drained and none has one.
    pub idle_timeout: Option<Time>,
    /// They take no more jobs so long before they end.
    pub drain_ahead: Time,
    /// The name of the allocation, if the pool has asked for it.
    pub allocation: Option<String>,
}

/// How long before an allocation's end its jobs are told to end, and how long before it no more start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Margins {
    pub warn: Time,
    pub drain: Time,
}

impl Margins {
    /// For an allocation of this length that the pool has asked for. A minute is twice what a job gets for a checkpoint.
    pub fn usual(length: Time) -> Self {
        Self { warn: Time::from_secs(60).min(length / 10), drain: Time::from_secs(300).min(length / 5) }
    }

    pub fn or(self, warn: Option<Time>, drain: Option<Time>) -> Self {
        let warn = warn.unwrap_or(self.warn);
        Self { warn, drain: drain.unwrap_or(self.drain).max(warn) }
    }
}

/// How well the pool hears a node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Contact {
    /// Its agent is up, but an earlier one's jobs may not all have ended.
    Fresh,
    /// Only its present agent runs jobs there.
    Sound,
    Silent,
    /// It is lost for this reason, and the pool tries to reach it again.
    Redialled(String),
    /// It is lost for this reason, and comes back only by joining.
    Gone(String),
}

impl Contact {
    pub fn why_lost(&self) -> Option<&str> {
        match self {
            Self::Redialled(reason) | Self::Gone(reason) => Some(reason),
            Self::Fresh | Self::Sound | Self::Silent => None,
        }
    }

    pub fn takes_jobs(&self) -> bool {
        matches!(self, Self::Fresh | Self::Sound)
    }

    pub fn is_gone(&self) -> bool {
        matches!(self, Self::Gone(_))
    }
}

/// A host of the pool. One that has never been reached has another's topology for now.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Node {
    pub name: String,
    pub cores: Cores,
    pub memory: Megabytes,
    pub ends: Option<Time>,
    /// Somebody may take it away, by signalling all that runs there.
    pub is_lent: bool,
    pub terms: Option<JoinTerms>,
    pub topology: Rc<Topology>,
    pub contact: Contact,
}

/// A pool's nodes by name.
pub type Nodes = BTreeMap<String, Node>;

impl PoolHosts {
    /// The node for the host at this place in the list. `known` lets equal topologies be stored once.
    pub fn node(&self, index: usize, mut topology: Topology, known: &mut HashSet<Rc<Topology>>) -> Node {
        let (name, cores) = self.hosts[index].clone();
        let memory = topology.take_memory().min(self.memory.unwrap_or(Megabytes::MAX));
        let topology = known.get(&topology).cloned().unwrap_or_else(|| Rc::new(topology));
        known.insert(topology.clone());
        let is_lent = self.is_allocation || self.ends.is_some();
        Node {
            name,
            cores,
            memory,
            ends: self.ends,
            is_lent,
            terms: self.terms.clone(),
            topology,
            contact: Contact::Fresh,
        }
    }
}

impl Node {
    /// For a user who has just asked for it.
    pub fn describe_absence(&self) -> Option<String> {
        self.contact.why_lost().map(|reason| describe_absence(&self.name, reason))
    }

    pub fn granted(&self) -> GrantedNode {
        GrantedNode { name: self.name.clone(), topology: self.topology.clone(), is_lent: self.is_lent }
    }

    /// The machine as the selector counts it, with a CPU for each core.
    fn kind(&self) -> NodeKind {
        let mut kind = slurm::kind_of(&self.topology, self.memory, &GpuRequest::default());
        let threads = std::mem::replace(&mut kind.threads_per_core, 1);
        let cores = match self.cores {
            Cores::All | Cores::AsDescribed => kind.cores(),
            Cores::AtMost(most) => most.min(kind.cores()),
            Cores::Exactly(cores) => cores,
        };
        let is_whole = cores == kind.cores();
        for device in &mut kind.devices {
            device.cpus =
                device.cpus.take().filter(|_| is_whole).map(|cpus| cpus.iter().map(|cpu| cpu / threads).collect());
        }
        if is_whole { kind } else { NodeKind { sockets: 1, cores_per_socket: cores.clamp(1, MAX_CPUS), ..kind } }
    }
}

/// What to tell a user of a host that could not be reached at first.
pub fn describe_absence(name: &str, reason: &str) -> String {
    format!("warning: going on without {}, which joins once it can be reached: {reason}", muster_model::printable(name))
}

/// By core and memory, with a job's cores together, and no memory for a job that names none.
fn default_policy() -> Policy {
    let mut policy = Policy { default_memory: Memory::NONE, ..Policy::default() };
    policy.parameters = policy.parameters.with(Tweak::BlockCoresByDefault);
    policy.parameters.memory = true;
    policy
}

/// Whether jobs may be placed on the node, now or when it is back, under a cluster file or none.
pub fn is_member(node: &Node, described: Option<&Cluster>) -> bool {
    let is_described = || described.is_some_and(|cluster| cluster.nodes.iter().any(|known| known.name == node.name));
    !node.contact.is_gone() && (node.cores != Cores::AsDescribed || is_described())
}

/// A cluster of these nodes. What the file says about a node outranks what was found there.
pub fn cluster<'a>(nodes: impl Iterator<Item = &'a Node>, described: Option<&Cluster>) -> Cluster {
    let mut cluster = described.cloned().unwrap_or_else(|| Cluster { policy: default_policy(), ..Cluster::default() });
    let listed = std::mem::take(&mut cluster.nodes);
    let places: HashMap<&str, usize> = listed.iter().map(|node| &*node.name).zip(0..).collect();
    let mut nodes: Vec<_> = nodes.map(|node| (places.get(&*node.name).copied(), node)).collect();
    nodes.sort_by_key(|(place, _)| place.unwrap_or(usize::MAX));
    let mut ids = HashMap::new();
    for (place, node) in nodes {
        ids.extend(place.map(|place| (place, NodeId(cluster.nodes.len() as u32))));
        let known = place.map(|place| &listed[place]);
        let kind = known.map(|known| known.kind).unwrap_or_else(|| {
            let kind = node.kind();
            cluster.kinds.iter().position(|other| *other == kind).unwrap_or_else(|| {
                cluster.kinds.push(kind);
                cluster.kinds.len() - 1
            })
        });
        let drained = known.is_some_and(|known| known.drained);
        cluster.nodes.push(ClusterNode { name: node.name.clone(), kind, drained, ends: node.ends });
    }
    for Switch { nodes, .. } in &mut cluster.switches {
        *nodes = nodes.iter().filter_map(|node| ids.get(&node.index()).copied()).collect();
    }
    cluster
}
