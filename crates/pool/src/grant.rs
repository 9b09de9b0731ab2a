//! What a job has been given, with all that planning needs to know about its nodes.

use crate::nodes::Node;
use muster_job::Launch;
use muster_model::placement::Placement;
use muster_model::resources::{Allocation, Cluster, ClusterNode, Demand, Megabytes, Partition, Switch};
use muster_model::{
    App, EnvChange, GpuVendor, Inventory, NodeId, Plan, RankBinding, Request, hostlist::HostIndex, printable,
};
use muster_place::Claimed;
use muster_place::slurm::{self, Given};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::time::Duration;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Grant {
    /// Holds the job's nodes and no others.
    cluster: Cluster,
    allocation: Allocation,
    /// In the cluster's order.
    nodes: Vec<Node>,
}

/// What to ask the selector for.
pub fn components(request: &Request, cluster: &Cluster) -> Result<Vec<Demand>, String> {
    let in_service = cluster.nodes.iter().filter(|node| !node.drained);
    let cpus: u64 = in_service.map(|node| u64::from(cluster.kinds[node.kind].usable_cpus())).sum();
    let mut components = slurm::components(request, cluster.nodes.len() as u32);
    for (demand, app) in components.iter_mut().zip(&request.apps) {
        // For srun, --exclusive means CPUs of its own, which every job has here.
        demand.exclusive &= request.resources.step.is_none();
        if request.placement.oversubscribe == Some(true) && demand.tasks.is_some_and(|tasks| u64::from(tasks) > cpus) {
            (demand.overcommit, demand.exclusive) = (true, true);
        }
        let named = if app.placement.hosts.is_empty() { &request.placement.hosts } else { &app.placement.hosts };
        if !named.is_empty() {
            let known: HostIndex = cluster.nodes.iter().map(|node| &*node.name).collect();
            let find =
                |name: &str| known.find(name).ok_or_else(|| format!("the pool has no node '{}'", printable(name)));
            let allowed =
                named.iter().map(|host| find(&host.name)).collect::<Result<std::collections::HashSet<_>, _>>()?;
            let others = cluster.nodes.iter().enumerate().filter(|(at, _)| !allowed.contains(at));
            demand.excluded.extend(others.map(|(_, node)| node.name.clone()));
        }
    }
    Ok(components)
}

/// Whether the job is kept to hosts that it names.
pub fn names_hosts(request: &Request) -> bool {
    !request.placement.hosts.is_empty() || request.apps.iter().any(|app| !app.placement.hosts.is_empty())
}

/// What to tell a user whose `--signal` has no end to count back from.
pub fn idle_signal_warning(request: &Request, time_left: Option<Duration>) -> Option<String> {
    let is_idle = request.supervision.warning.is_some() && time_left.is_none();
    is_idle.then(|| "--signal is never sent, since the job has no time limit and its nodes have no known end".into())
}

fn drop_thread_count(rank_binding: &mut RankBinding) {
    rank_binding.env.retain(|change| change.name() != "OMP_NUM_THREADS");
}

impl Grant {
    /// `find` knows each of the cluster's nodes by its name.
    pub fn new<'a>(whole: &Cluster, held: &Allocation, find: impl Fn(&str) -> &'a Node) -> Self {
        let ids: Vec<NodeId> = held.by_node().into_keys().collect();
        let renumber = |node: &NodeId| ids.binary_search(node).ok().map(|at| NodeId(at as u32));
        let mut cluster = Cluster { name: whole.name.clone(), policy: whole.policy.clone(), ..Cluster::default() };
        // Tasks are told their partition's name. Its nodes and rules have had their say.
        let by_name =
            |it: &Partition| Partition { name: it.name.clone(), is_default: it.is_default, ..Partition::default() };
        cluster.partitions = whole.partitions.iter().map(by_name).collect();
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
        allocation.grants.iter_mut().for_each(|grant| grant.first = renumber(&grant.first).expect("it is held"));
        Self { nodes: cluster.nodes.iter().map(|node| find(&node.name).clone()).collect(), cluster, allocation }
    }

    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// How long a job has until its own limit, or until the first of its nodes ends.
    pub fn time_left(&self, of_limit: Option<Duration>) -> Option<Duration> {
        let ends = self.nodes.iter().filter_map(|node| node.ends).min();
        ends.map(|ends| ends.saturating_sub(crate::wall_clock())).into_iter().chain(of_limit).min()
    }

    /// Each node's name, with the job's CPUs and memory there.
    pub fn amounts(&self) -> impl Iterator<Item = (&str, u32, Megabytes)> {
        let shares = self.allocation.by_node().into_iter();
        shares.map(|(node, share)| (&*self.nodes[node.index()].name, share.cpus.len(), share.memory))
    }

    fn place(&self, request: &mut Request, allocation: &Allocation) -> Result<Plan, String> {
        let mut inventory = Inventory::default();
        for node in &self.nodes {
            let topology =
                inventory.topologies.iter().position(|known| *known == *node.topology).unwrap_or_else(|| {
                    inventory.topologies.push((*node.topology).clone());
                    inventory.topologies.len() - 1
                });
            inventory.nodes.push(muster_model::Node { name: node.name.clone(), topology });
        }
        // The GPUs are counted among those that each node has for the pool, whatever the job's own variables say.
        request.placement.gpus.assigned.clear();
        let given = Given { cluster: &self.cluster, allocation, inventory: &inventory };
        slurm::plan(request, &given, &Claimed::new()).map(|placed| placed.plan).map_err(|refusal| refusal.to_string())
    }

    /// `once` starts the first program a single time, with all that the job has of its first node.
    pub fn plan(&self, request: &Request, once: bool) -> Result<Plan, String> {
        let mut plan = match once {
            true => self.alone_on(NodeId(0), App { program: request.apps[0].program.clone(), ..App::default() })?,
            false => self.place(&mut request.clone(), &self.allocation)?,
        };
        let hosts: Vec<_> = self.amounts().map(|(name, cpus, _)| format!("{name}:{cpus}")).collect();
        plan.env.push(EnvChange::set(muster_model::job_env::JOB_HOSTS, hosts.join(",")));
        if once && let Ok(whole) = self.place(&mut request.clone(), &self.allocation) {
            plan.env.push(EnvChange::set(muster_model::job_env::JOB_TASKS, whole.map.size().to_string()));
            // The script stands for several ranks, and no one count of threads is right for them and for it.
            if whole.map.size() > 1 {
                plan.rank_bindings.iter_mut().for_each(drop_thread_count);
            }
        }
        Ok(plan)
    }

    fn alone_on(&self, node: NodeId, app: App) -> Result<Plan, String> {
        let mut allocation = Allocation::default();
        allocation.push(0, node, &self.allocation.by_node()[&node]);
        let apps = vec![App { count: Some(1), ..app }];
        self.place(&mut Request { apps, placement: Placement::default(), ..Request::default() }, &allocation)
    }

    /// For each node, the binding of one process that has all that the job has there.
    pub fn rank_bindings(&self) -> Result<Vec<RankBinding>, String> {
        let rank_binding = |node| Ok(self.alone_on(node, App::default())?.rank_bindings.swap_remove(0));
        let mut rank_bindings = self.cluster.node_ids().map(rank_binding).collect::<Result<Vec<_>, String>>()?;
        rank_bindings.iter_mut().for_each(drop_thread_count);
        Ok(rank_bindings)
    }

    /// Fits a launch to the job's nodes, wherever it was typed.
    pub fn confine(&self, launch: &mut Launch) -> Result<(), String> {
        for (node, whole) in self.nodes.iter().zip(self.rank_bindings()?) {
            launch.confine_spawns(&node.name, &whole);
        }
        // The other nodes' shepherds replace the caller's GPU variables themselves.
        let home =
            launch.setup.home.and_then(|node| self.nodes.iter().find(|it| it.name == launch.places[node.index()].host));
        if let Some(Node { topology, .. }) = home {
            let own = topology.gpu_variables().cloned().unwrap_or_default();
            if !own.is_empty() || !topology.gpus().is_empty() {
                let environment = &mut launch.setup.environment;
                environment.retain(|name, _| !GpuVendor::all_variables().any(|known| name == known));
                environment.extend(own.into_iter().map(|(name, value)| (name.into(), value.into())));
            }
        }
        Ok(())
    }
}
