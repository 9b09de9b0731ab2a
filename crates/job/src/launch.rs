//! All that a job needs to start, put together from the plan, the request and the caller's surroundings.

use crate::spawn::rank_binding;
use muster_message::{MEMORY_KINDS, RangeSet, Setup, Staged, Window, World, WorldId, WorldShare};
use muster_model::resources::Megabytes;
use muster_model::{
    CallerLimits, EnvChange, Environment, NodeId, NodePlan, Plan, RankBinding, Request, Settings, Supervision,
};
use muster_model::{Topology, hostlist};
use std::{collections::HashMap, ffi::OsString, sync::Arc, time::Duration};

/// The output that all of a job's shepherds together may have under way.
const OUTPUT_IN_FLIGHT: u32 = 16 << 20;

/// What the job takes over from the process that asked for it.
#[derive(Clone, Debug, Default)]
pub struct CallerContext {
    /// Unique among all jobs.
    pub job_name: String,
    /// The plan's hosts whose shepherds the caller forks itself.
    pub own_hosts: Vec<String>,
    pub staged: Staged,
    pub settings: Settings,
    pub environment: Environment,
    pub folder: OsString,
    /// The reading rank may inherit the caller's input, should it run on the caller's machine.
    pub offers_input: bool,
    pub screen: Option<Window>,
    pub limits: Option<CallerLimits>,
    /// When a pool or a batch system will end the job, counted from its start.
    pub time_left: Option<Duration>,
}

/// A host on which the job has ranks or may spawn some.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct LaunchHost {
    pub host: String,
    pub slots: u32,
    pub max_slots: Option<u32>,
    /// An index into [`Launch::topologies`].
    pub topology: usize,
    /// What each rank that is spawned here gets.
    pub rank_binding: RankBinding,
    /// The changes for all ranks on the host.
    pub env: Vec<EnvChange>,
}

/// A planned job, cut into what its shepherds are sent.
#[derive(Clone, Debug, Default)]
pub struct Launch {
    pub setup: Setup,
    pub world: World,
    /// By `NodeId`, for the nodes that have ranks. Nodes that are alike have the same one.
    pub shares: Vec<Arc<WorldShare>>,
    /// By `NodeId`: the nodes that have ranks, then the other hosts.
    pub places: Vec<LaunchHost>,
    /// The nodes whose shepherds the job's driver forks itself.
    pub own_nodes: RangeSet,
    pub topologies: Vec<Topology>,
    pub supervision: Supervision,
    pub time_left: Option<Duration>,
    /// By `NodeId`, for the nodes that have ranks.
    pub memory_limits: Vec<Option<Megabytes>>,
    pub name_group: Option<String>,
    /// The job's owner can reach further hosts for a spawn.
    pub may_add_hosts: bool,
}

impl Launch {
    pub fn new(plan: &Plan, request: &Request, caller: CallerContext) -> Self {
        let mut hosts: Vec<_> = plan.hosts.iter().collect();
        hosts.sort_by_key(|host| host.node.unwrap_or(NodeId(u32::MAX)));
        let mut shared_bindings = HashMap::new();
        let mut places = Vec::with_capacity(hosts.len());
        for host in hosts {
            let node = host.node.map(|node| &plan.nodes[node.index()]);
            let rank_binding =
                shared_bindings.entry((host.topology, node.map(|node| node.node_layout))).or_insert_with(|| {
                    let rank_bindings: Vec<_> =
                        host.node.into_iter().flat_map(|node| plan.rank_bindings_on(node)).collect();
                    rank_binding::shared(&rank_bindings, request, &plan.topologies[host.topology])
                });
            places.push(LaunchHost {
                host: host.name.clone(),
                slots: host.slots,
                max_slots: host.max_slots,
                topology: host.topology,
                rank_binding: rank_binding.clone(),
                env: node.map(|node| node.env.clone()).unwrap_or_default(),
            });
        }
        let own = (0..).zip(&places).filter(|(_, place)| caller.own_hosts.contains(&place.host));
        let own_nodes: RangeSet = own.map(|(node, _)| node).collect();
        let home = own_nodes.iter().next().map(NodeId);
        let reader_is_home = match request.stdio.input {
            muster_model::Input::Rank(rank) => rank.0 < plan.map.size() && Some(plan.map.node_of(rank)) == home,
            _ => false,
        };
        let slots = places.iter().fold(0, |sum: u32, place| sum.saturating_add(place.slots));
        let setup = Setup {
            name: caller.job_name,
            hosts: hostlist::fold(places.iter().map(|place| place.host.as_str())),
            node: NodeId(0),
            home,
            settings: caller.settings,
            environment: caller.environment,
            folder: caller.folder,
            limits: caller.limits,
            stdio: request.streams(),
            hands_over_input: caller.offers_input && reader_is_home && !request.stdio.terminal,
            screen: caller.screen,
            credit: (OUTPUT_IN_FLIGHT / plan.nodes.len().max(1) as u32).clamp(16 << 10, 1 << 20),
            universe: request.universe.unwrap_or(slots.max(plan.map.size())),
            is_universe_unbounded: request.is_universe_unbounded,
            is_universe_fixed: request.universe.is_some(),
            torch: request.torch,
            trace: request.trace_wireup,
            recovery: request.supervision.recovery.filter(|_| request.supervision.keep_going),
            traces_crashes: request.supervision.stacks,
            debugging: request.debugging.clone(),
            awaits_debugger: false,
            staged: caller.staged,
            is_probe: request.preview.dry_run,
        };
        let mut shares = HashMap::new();
        let share = |node: NodeId| {
            let NodePlan { topology, node_layout, env, .. } = &plan.nodes[node.index()];
            let make = || WorldShare {
                world: WorldId(0),
                rank_bindings: plan.rank_bindings_on(node).cloned().collect(),
                env: env.clone(),
                topology: plan.topology_of(node).clone(),
            };
            Arc::clone(shares.entry((topology, node_layout, env)).or_insert_with(|| Arc::new(make())))
        };
        Self {
            setup,
            world: World {
                map: plan.map.clone(),
                programs: plan.programs.clone(),
                env: [&plan.env[..], &request.env].concat(),
                stored: Vec::from_iter(request.memory_kinds.clone().map(|kinds| (MEMORY_KINDS.into(), kinds))),
                ..World::default()
            },
            shares: (0..plan.nodes.len() as u32).map(NodeId).map(share).collect(),
            places,
            own_nodes,
            topologies: plan.topologies.clone(),
            supervision: request.supervision.clone(),
            time_left: caller.time_left,
            memory_limits: plan.nodes.iter().map(|node| node.memory).collect(),
            name_group: request.name_group.clone(),
            may_add_hosts: false,
        }
    }

    /// Keeps the ranks that are spawned on `host` to `whole`, the CPUs and GPUs that a pool has granted there.
    pub fn confine_spawns(&mut self, host: &str, whole: &RankBinding) {
        if let Some(LaunchHost { rank_binding, .. }) = self.places.iter_mut().find(|place| place.host == host) {
            rank_binding.cpus.clone_from(&whole.cpus);
            rank_binding.gpus.clone_from(&whole.gpus);
            rank_binding
                .env
                .extend(whole.env.iter().filter(|change| rank_binding::is_gpu_variable(change.name())).cloned());
        }
    }
}
