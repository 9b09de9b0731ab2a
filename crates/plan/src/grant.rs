//! What a job has been given, with all that planning needs to know about its nodes.

mod batch;

pub use batch::BatchStart;

use crate::PlanError;
use crate::demands::settled;
use muster_model::hostlist::HostIndex;
use muster_model::resources::{Allocation, Cluster, ClusterNode, Megabytes, Switch, Time};
use muster_model::{App, EnvChange, Inventory, Node, NodeId, Plan, RankBinding, Request, Topology, job_env};
use muster_place::Claimed;
use muster_place::slurm::{self, Given};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

/// A job's share of a cluster. It stands alone: its node ids count among its own nodes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Grant {
    /// Holds the job's nodes and no others.
    cluster: Cluster,
    allocation: Allocation,
    /// In the cluster's order.
    nodes: Vec<GrantedNode>,
}

/// The machine behind one of a grant's nodes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GrantedNode {
    pub name: String,
    pub topology: Rc<Topology>,
    /// Somebody may take it away, by signalling all that runs there.
    pub is_lent: bool,
}

fn drop_thread_count(binding: &mut RankBinding) {
    binding.env.retain(|change| change.name() != "OMP_NUM_THREADS");
}

impl Grant {
    /// `find` knows each of the held nodes by its name.
    pub fn new(whole: &Cluster, held: &Allocation, find: impl Fn(&str) -> GrantedNode) -> Self {
        let ids: Vec<NodeId> = held.by_node().into_keys().collect();
        let renumber = |node: &NodeId| ids.binary_search(node).ok().map(|at| NodeId(at as u32));
        let mut cluster = Cluster { name: whole.name.clone(), policy: whole.policy.clone(), ..Cluster::default() };
        // Tasks are told their partition's name.
        cluster.partitions = whole.partitions.iter().map(|partition| partition.without_nodes()).collect();
        let mut kinds = BTreeMap::new();
        for &id in &ids {
            let kind = *kinds.entry(whole.node(id).kind).or_insert_with(|| {
                cluster.kinds.push(whole.kind_of(id).clone());
                cluster.kinds.len() - 1
            });
            cluster.nodes.push(ClusterNode { kind, ..whole.node(id).clone() });
        }
        let switch = |it: &Switch| Switch {
            nodes: it.nodes.iter().filter_map(renumber).collect(),
            name: it.name.clone(),
            ..*it
        };
        cluster.switches = whole.leaves().map(switch).filter(|switch| !switch.nodes.is_empty()).collect();
        let mut allocation = held.clone();
        for range in &mut allocation.grants {
            range.first = renumber(&range.first).expect("it is held");
        }
        Self { nodes: cluster.nodes.iter().map(|node| find(&node.name)).collect(), cluster, allocation }
    }

    /// As [`Self::new`], on machines that are just as the cluster describes them.
    pub fn as_described(whole: &Cluster, held: &Allocation) -> Self {
        let mut by_kind = BTreeMap::new();
        let mut by_name = BTreeMap::new();
        for (id, _) in held.shares() {
            let node = whole.node(id);
            let topology = by_kind.entry(node.kind).or_insert_with(|| Rc::new(slurm::topology_of(whole.kind_of(id))));
            by_name.insert(&*node.name, topology.clone());
        }
        Self::new(whole, held, |name| GrantedNode {
            name: name.into(),
            topology: by_name[name].clone(),
            is_lent: false,
        })
    }

    /// The same share of the machines in the inventory, which has them in the order of [`Self::nodes`].
    pub fn on_machines(mut self, inventory: Inventory) -> Self {
        let topologies: Vec<_> = inventory.topologies.into_iter().map(Rc::new).collect();
        for (node, found) in self.nodes.iter_mut().zip(inventory.nodes) {
            node.topology = topologies[found.topology].clone();
        }
        self
    }

    pub fn nodes(&self) -> &[GrantedNode] {
        &self.nodes
    }

    /// How long a job has from `now`, until its own limit or until the first of its nodes ends.
    pub fn time_left(&self, of_limit: Option<Duration>, now: Time) -> Option<Duration> {
        let ends = self.cluster.nodes.iter().filter_map(|node| node.ends).min();
        ends.map(|ends| ends.saturating_sub(now)).into_iter().chain(of_limit).min()
    }

    /// Each node's name, with the job's CPUs and memory there.
    pub fn amounts(&self) -> impl Iterator<Item = (&str, u32, Megabytes)> {
        let shares = self.allocation.by_node().into_iter();
        shares.map(|(node, share)| (&*self.nodes[node.index()].name, share.cpus.len(), share.memory))
    }

    pub(crate) fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    pub(crate) fn allocation(&self) -> &Allocation {
        &self.allocation
    }

    pub(crate) fn with_allocation(&self, allocation: &Allocation) -> Self {
        let by_name: BTreeMap<_, _> = self.nodes.iter().map(|node| (&*node.name, node)).collect();
        Self::new(&self.cluster, allocation, |name| by_name[name].clone())
    }

    /// The machines, whole. Those that the request names come first, in its order, as they do for the mapper alone.
    pub(crate) fn inventory(&self, request: &Request) -> Inventory {
        let mut nodes: Vec<&GrantedNode> = self.nodes.iter().collect();
        if nodes.len() > 1 && request.resources.step.is_none() && request.constrains_selection() {
            let mentions = request.placement.hosts.iter().chain(request.apps.iter().flat_map(|it| &it.placement.hosts));
            let written: HostIndex = mentions.map(|host| &*host.name).collect();
            nodes.sort_by_cached_key(|node| written.find(&node.name).unwrap_or(usize::MAX));
        }
        let mut inventory = Inventory::default();
        for node in nodes {
            let known = inventory.topologies.iter().position(|known| *known == *node.topology);
            let topology = known.unwrap_or(inventory.topologies.len());
            if known.is_none() {
                inventory.topologies.push((*node.topology).clone());
            }
            inventory.nodes.push(Node { name: node.name.clone(), topology });
        }
        inventory
    }

    fn place_on(&self, request: &Request, allocation: &Allocation) -> Result<Plan, PlanError> {
        let inventory = self.inventory(request);
        let given = Given { cluster: &self.cluster, allocation, inventory: &inventory };
        Ok(slurm::plan(request, &given, &Claimed::new())?.plan)
    }

    /// The plan of the request that this grant was selected for.
    pub fn place(&self, request: &Request) -> Result<Plan, PlanError> {
        self.place_on(&settled(request), &self.allocation)
    }

    /// The plan of a pool's job. A script is its first program, started once with all that the job has of a node.
    pub fn plan(&self, request: &Request, is_script: bool) -> Result<Plan, PlanError> {
        let mut request = settled(request).into_owned();
        // The GPUs are counted among those that each node has for the pool, whatever the job's own variables say.
        request.placement.gpus.assigned.clear();
        let of_ranks = self.place_on(&request, &self.allocation);
        let mut plan = if is_script {
            self.plan_script(&request, of_ranks.ok())?
        } else {
            let mut plan = of_ranks?;
            plan.env.push(EnvChange::set(job_env::STEP_ID, "0"));
            plan
        };
        let hosts: Vec<_> = self.amounts().map(|(name, cpus, _)| format!("{name}:{cpus}")).collect();
        plan.env.push(EnvChange::set(job_env::JOB_HOSTS, hosts.join(",")));
        Ok(plan)
    }

    fn plan_script(&self, request: &Request, of_ranks: Option<Plan>) -> Result<Plan, PlanError> {
        let mut plan = self.alone_on(NodeId(0), App { program: request.apps[0].program.clone(), ..App::default() })?;
        if let Some(of_ranks) = of_ranks {
            // A selector that counts no memory leaves the limit to the request.
            let first = &mut plan.nodes[0];
            first.memory =
                first.memory.or(of_ranks.nodes.iter().find(|it| it.host == first.host).and_then(|it| it.memory));
            let ranks = of_ranks.map.size();
            plan.env.push(EnvChange::set(job_env::JOB_TASKS, ranks.to_string()));
            // The script stands for several ranks, and no one count of threads is right for them and for it.
            if ranks > 1 {
                plan.rank_bindings.iter_mut().for_each(drop_thread_count);
            }
        }
        Ok(plan)
    }

    fn alone_on(&self, node: NodeId, app: App) -> Result<Plan, PlanError> {
        let mut allocation = Allocation::default();
        allocation.push(0, node, &self.allocation.by_node()[&node]);
        self.place_on(&Request { apps: vec![App { count: Some(1), ..app }], ..Request::default() }, &allocation)
    }

    /// For each node, the binding of one process that has all that the job has there.
    pub fn whole_bindings(&self) -> Result<Vec<RankBinding>, PlanError> {
        let shares = self.allocation.by_node();
        let mut bindings: Vec<RankBinding> = Vec::with_capacity(self.nodes.len());
        for node in self.cluster.node_ids() {
            // Most nodes of a large job are like the one before.
            let is_like = |before: NodeId| {
                self.cluster.node(before).kind == self.cluster.node(node).kind
                    && shares[&before] == shares[&node]
                    && self.nodes[before.index()].topology == self.nodes[node.index()].topology
            };
            let mut binding = match node.0.checked_sub(1).map(NodeId).filter(|&before| is_like(before)) {
                Some(before) => bindings[before.index()].clone(),
                None => self.alone_on(node, App::default())?.rank_bindings.swap_remove(0),
            };
            drop_thread_count(&mut binding);
            bindings.push(binding);
        }
        Ok(bindings)
    }
}
