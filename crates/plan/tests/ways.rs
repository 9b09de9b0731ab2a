//! One request gives one plan, whichever way it takes.

use muster_model::placement::{DefaultCount, HostSlots, Mapping, Pin, RankLine, RankList};
use muster_model::resources::workload::{Workload, WorkloadJob};
use muster_model::resources::{Allocation, Cluster, JobDemand, Memory, NodeKind, Step, Time};
use muster_model::{App, CpuSet, Inventory, Node, Plan, Program, Request};
use muster_place::{Claimed, slurm};
use muster_plan::simulate::{What, simulate};
use muster_plan::steps::choose;
use muster_plan::{Candidates, Grant, LaunchNodes};
use muster_select::{Ask, Question, Selector};
use proptest::{collection::vec, prelude::*, sample::subsequence};
use std::sync::Arc;
use std::time::Duration;

const NAMES: [&str; 4] = ["n1", "n2", "n3", "n4"];

fn cluster(cores: u32, threads: u32) -> Cluster {
    let mut cluster = Cluster::default();
    cluster.policy.default_memory = Memory::NONE;
    cluster.add(NAMES.map(String::from), NodeKind::new(1, cores, threads, 1000));
    cluster
}

fn app(count: Option<u32>) -> App {
    App { program: Program { argv: vec!["true".into()], ..Program::default() }, count, ..App::default() }
}

/// Each rank's program and host.
type Ranks = Vec<(u32, String)>;

fn ranks(plan: &Plan) -> Ranks {
    plan.ranks().map(|(who, _)| (who.app.0, who.host.to_owned())).collect()
}

fn inventory(names: Vec<String>, cluster: &Cluster) -> Inventory {
    let nodes = names.into_iter().map(|name| Node { name, topology: 0 }).collect();
    Inventory { topologies: vec![slurm::topology_of(&cluster.kinds[0])], nodes }
}

/// The named hosts, or all, go to the mapper.
fn alone(request: &Request, cluster: &Cluster) -> Option<Ranks> {
    let names = if request.placement.hosts.is_empty() {
        NAMES.map(String::from).into()
    } else {
        muster_place::hosts_wanted(request, "")
    };
    muster_plan::map(request, &inventory(names, cluster), &Claimed::new()).ok().map(|placed| ranks(&placed.plan))
}

fn with_cluster_file(request: &Request, cluster: &Cluster) -> Option<Ranks> {
    let allocation = muster_plan::allocate(request, cluster).ok()?;
    Grant::as_described(cluster, &allocation).place(request).ok().map(|plan| ranks(&plan))
}

fn in_pool(request: &Request, cluster: &Cluster) -> Option<Ranks> {
    let demands = muster_plan::queued_demands(request, cluster).ok()?;
    let ask = Ask { components: &demands, ..Ask::default() };
    let answer = Selector::new(cluster.clone()).unwrap().select(&ask, Question::Now, Time::ZERO).ok()?;
    Grant::as_described(cluster, &answer.allocation).plan(request, false).ok().map(|plan| ranks(&plan))
}

fn simulated(request: &Request, cluster: &Cluster) -> Option<Ranks> {
    let job = WorkloadJob {
        line: 1,
        at: Time::ZERO,
        startup: Duration::ZERO,
        runtime: Duration::from_secs(1),
        fails: false,
        spec: Ok(Arc::new(JobDemand::of(request))),
        request: request.constrains_selection().then(|| Arc::new(request.clone())),
    };
    let found = simulate(cluster.clone(), &Workload { jobs: vec![job], happenings: Vec::new() }, true).unwrap();
    let What::Start(allocation) = &found.history.first()?.what else { return None };
    Grant::as_described(cluster, allocation).place(request).ok().map(|plan| ranks(&plan))
}

fn whole(cluster: &Cluster) -> Grant {
    let mut all = Allocation::default();
    for node in cluster.node_ids() {
        let cpus = cluster.kind_of(node).all_cpus();
        all.push(0, node, &muster_model::resources::Share { slots: cpus.len(), cpus, ..Default::default() });
    }
    Grant::as_described(cluster, &all)
}

fn as_first_step(nodes: &LaunchNodes) -> Option<Ranks> {
    let step = nodes.step_demand(true).ok()?;
    nodes.place_step(&step, &choose(&step, []).ok()?, &Claimed::new()).ok().map(|placed| ranks(&placed.plan))
}

/// Hosts in any order, with no more slots than cores.
fn host_lists(cores: u32) -> impl Strategy<Value = Vec<HostSlots>> {
    let names = subsequence(&NAMES[..], 1..=4).prop_shuffle();
    (names, vec(1..=cores, 4)).prop_map(|(names, slots)| {
        names.iter().zip(slots).map(|(name, slots)| HostSlots::new(*name, Some(slots))).collect()
    })
}

fn mapper_requests(cores: u32) -> impl Strategy<Value = Request> {
    let mappings =
        prop_oneof![Just(None), Just(Some(Mapping::Slot)), Just(Some(Mapping::Node)), Just(Some(Mapping::Laps))];
    let counts = prop_oneof![4 => vec(1..9u32, 1), 1 => vec(1..4u32, 2), 1 => Just(Vec::new())];
    (host_lists(cores), mappings, counts).prop_map(|(hosts, mapping, counts)| {
        let mut request = Request { apps: counts.into_iter().map(Some).map(app).collect(), ..Request::default() };
        if request.apps.is_empty() {
            request.apps.push(app(None));
        }
        request.placement.default_count = DefaultCount::AllSlots;
        request.placement.hosts = hosts;
        request.placement.mapping = mapping;
        request
    })
}

/// A rankfile, whose lines may name CPUs.
fn listed_requests(cores: u32) -> impl Strategy<Value = Request> {
    let seats: Vec<_> = NAMES.into_iter().flat_map(|name| (0..cores).map(move |core| (name, core))).collect();
    (subsequence(seats, 1..=4).prop_shuffle(), any::<bool>()).prop_map(|(seats, pins)| {
        let line = |&(name, core): &(&str, u32)| RankLine {
            host: name.into(),
            pin: pins.then(|| Pin::Os { cpus: CpuSet::from_iter([core]), memory: None }),
            span: 0..0,
        };
        let mut request = Request { apps: vec![app(None)], ..Request::default() };
        request.placement.hosts = seats.iter().map(|(name, _)| HostSlots::new(*name, None)).collect();
        let lines = seats.iter().map(line).collect();
        request.placement.mapping = Some(Mapping::Listed(RankList { lines, ..RankList::default() }));
        request
    })
}

fn by_node_requests(cores: u32) -> impl Strategy<Value = Request> {
    (1..=4 * cores).prop_map(|count| {
        let mut request = Request { apps: vec![app(Some(count))], ..Request::default() };
        request.placement.mapping = Some(Mapping::Node);
        request
    })
}

fn shapes_with_requests() -> impl Strategy<Value = (u32, u32, Request)> {
    (1..=4u32, 1..=2u32).prop_flat_map(|(cores, threads)| {
        let requests =
            prop_oneof![4 => mapper_requests(cores), 1 => listed_requests(cores), 1 => by_node_requests(cores)];
        (Just(cores), Just(threads), requests)
    })
}

fn srun_requests() -> impl Strategy<Value = Request> {
    (1..=4u32, 1..=3u32, 1..=2u32, any::<bool>()).prop_map(|(nodes, each, cpus, cyclic)| {
        let mut app = App { cpus_per_rank: Some(cpus), ..app(Some(nodes * each)) };
        app.resources.demand.tasks_per_node = Some(each);
        app.resources.layout.cyclic = cyclic;
        let mut request = Request { apps: vec![app], ..Request::default() };
        request.resources.step = Some(Step::default());
        request.placement.oversubscribe = Some(false);
        request
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 400, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn the_mappers_flags_mean_the_same_on_every_way((cores, threads, request) in shapes_with_requests()) {
        let cluster = cluster(cores, threads);
        let wanted = alone(&request, &cluster);
        prop_assert_eq!(&with_cluster_file(&request, &cluster), &wanted, "with --cluster");
        prop_assert_eq!(&in_pool(&request, &cluster), &wanted, "in a pool");
        prop_assert_eq!(&simulated(&request, &cluster), &wanted, "simulated");
        if wanted.is_some() {
            let mut with_memory = request.clone();
            with_memory.apps[0].resources.demand.memory = Some(Memory::PerNode(1));
            let step = LaunchNodes::in_grant(&whole(&cluster), with_memory, "", None).unwrap();
            prop_assert_eq!(&as_first_step(&step), &wanted, "as a step in a pool's job");
        }
    }

    #[test]
    fn sruns_flags_mean_the_same_on_every_way(cores in 1..=6u32, request in srun_requests()) {
        let cluster = cluster(cores, 1);
        let wanted = with_cluster_file(&request, &cluster);
        prop_assert_eq!(&in_pool(&request, &cluster), &wanted, "in a pool");
        prop_assert_eq!(&simulated(&request, &cluster), &wanted, "simulated");
        let step = LaunchNodes::in_grant(&whole(&cluster), request.clone(), "", None).unwrap();
        prop_assert_eq!(&as_first_step(&step), &wanted, "as a step in a pool's job");

        let mut in_batch_job = request.clone();
        in_batch_job.placement.hosts = NAMES.map(|name| HostSlots::new(name, Some(cores))).into();
        let candidates = Candidates::new(in_batch_job, "");
        let inventory = inventory(candidates.names(), &cluster);
        let nodes = candidates.described(inventory, |_| None);
        prop_assert_eq!(&as_first_step(&nodes), &wanted, "as a step in a batch job");
        prop_assert_eq!(&nodes.place(&Claimed::new()).ok().map(|placed| ranks(&placed.plan)), &wanted, "on its own hosts");
    }
}
