//! What holds for every plan, whatever the machines and the policies.

use muster_model::placement::{
    Binding, DefaultBinding, DefaultCount, HostSlots, Mapping, Placement, Ranking, Run, Unit,
};
use muster_model::{App, CpuSet, Gpu, GpuVendor, Inventory, Level, Node, NodeId, Plan, Request, Topology};
use muster_place::{Claimed, place};
use proptest::{collection::vec, option, prelude::*, sample::select};

const LEVELS: &[Level] = &[Level::Package, Level::Numa, Level::Core, Level::HwThread];

/// A regular machine with some cores taken away, and GPUs beside its packages in turn.
fn topology() -> impl Strategy<Value = Topology> {
    (1..4u32, 1..7u32, 1..3u32, vec(0..18u32, 0..4), 0..5usize).prop_map(|(packages, cores, threads, gone, gpus)| {
        let mut topology = Topology::uniform(packages, cores, threads);
        let sides = topology.objects(Level::Package).iter().cycle().take(gpus);
        topology.set_gpus(sides.map(|side| Gpu::new(GpuVendor::Nvidia, None, side.cpus.clone())).collect());
        let is_kept = |cpu: &u32| *cpu < threads || !gone.contains(&(cpu / threads));
        let allowed = topology.cpus().iter().filter(is_kept).collect();
        topology.restricted(&allowed)
    })
}

fn mapping() -> impl Strategy<Value = Mapping> {
    let unit = prop_oneof![Just(Unit::Host), Just(Unit::Gpu), select(LEVELS).prop_map(Unit::Object)];
    prop_oneof![
        select(&[Mapping::Slot, Mapping::Node, Mapping::Laps][..]),
        select(LEVELS).prop_map(Mapping::Object),
        (1..4u32, unit).prop_map(|(ranks, unit)| Mapping::Pattern { ranks, unit }),
    ]
}

fn binding() -> impl Strategy<Value = Binding> {
    let run = || (select(LEVELS), 1..4u32).prop_map(|(level, length)| Run { unit: Unit::Object(level), length });
    prop_oneof![
        1 => Just(Binding::Unbound),
        4 => select(LEVELS).prop_map(Binding::Object),
        1 => (run(), run()).prop_map(|(domain, each)| Binding::Cycle { domain, each }),
        1 => (1..4u32).prop_map(|width| Binding::OsOrder { width }),
    ]
}

prop_compose! {
    fn placement()(
        mapping in option::of(mapping()),
        binding in option::of(binding()),
        ranking in option::weighted(0.3, select(&[Ranking::Slot, Ranking::Node, Ranking::Fill, Ranking::Span][..])),
        default_binding in select(&[DefaultBinding::Shares, DefaultBinding::AsMapped][..]),
        oversubscribe in option::weighted(0.3, any::<bool>()),
        cpu_level in option::weighted(0.2, Just(Level::HwThread)),
        gpus in option::weighted(0.15, 1..3u32),
        span: bool,
        overload in prop::bool::weighted(0.15),
    ) -> Placement {
        let mut placement = Placement { mapping, binding, ranking, default_binding, oversubscribe, ..Default::default() };
        (placement.span, placement.overload, placement.cpu_level) = (span, overload, cpu_level);
        (placement.gpus.per_rank, placement.default_count) = (gpus, DefaultCount::AllSlots);
        placement
    }
}

prop_compose! {
    fn job()(
        machines in vec((topology(), 1..10u32, option::weighted(0.2, 0..3u32)), 1..4),
        counts in vec(1..7u32, 1..3),
        width in option::weighted(0.3, 1..4u32),
        mut placement in placement(),
    ) -> (Request, Inventory) {
        let mut inventory = Inventory::default();
        for (at, (topology, slots, spare)) in machines.into_iter().enumerate() {
            let (name, max_slots) = (format!("n{at}"), spare.map(|spare| slots + spare));
            placement.hosts.push(HostSlots { name: name.clone(), slots: Some(slots), max_slots });
            inventory.nodes.push(Node { name, topology: at });
            inventory.topologies.push(topology);
        }
        let app = |count| App { count: Some(count), cpus_per_rank: width, ..App::default() };
        (Request { apps: counts.into_iter().map(app).collect(), placement, ..Request::default() }, inventory)
    }
}

fn bound_cpus(plan: &Plan, node: NodeId) -> Vec<&CpuSet> {
    plan.rank_bindings_on(node).filter_map(|rank_binding| rank_binding.cpus.as_ref()).collect()
}

fn nodes(plan: &Plan) -> impl Iterator<Item = NodeId> {
    (0..plan.nodes.len() as u32).map(NodeId)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1500, max_global_rejects: 15_000, failure_persistence: None, ..Default::default() })]

    #[test]
    fn the_count_is_exact_and_the_slots_hold((request, inventory) in job()) {
        let placed = place(&request, &inventory, &Claimed::new());
        prop_assume!(placed.is_ok());
        let plan = placed.unwrap().plan;
        let counts: Vec<_> = plan.map.app_runs().map(|(_, ranks)| Some(ranks.len() as u32)).collect();
        prop_assert_eq!(counts, request.apps.iter().map(|app| app.count).collect::<Vec<_>>());
        for (host, stated) in plan.hosts.iter().zip(&request.placement.hosts) {
            let ranks = host.node.map_or(0, |node| plan.rank_bindings_on(node).len() as u32);
            let limit = if request.placement.oversubscribe == Some(true) { stated.max_slots } else { stated.slots };
            prop_assert!(ranks <= limit.unwrap_or(u32::MAX));
        }
    }

    #[test]
    fn nothing_leaves_the_allowed_set((request, inventory) in job()) {
        let placed = place(&request, &inventory, &Claimed::new());
        prop_assume!(placed.is_ok());
        let plan = placed.unwrap().plan;
        for node in nodes(&plan) {
            let topology = plan.topology_of(node);
            prop_assert!(bound_cpus(&plan, node).iter().all(|cpus| !cpus.is_empty() && cpus.is_subset(&topology.cpus())));
            prop_assert!(plan.rank_bindings_on(node).flat_map(|rank_binding| &rank_binding.gpus).all(|&gpu| (gpu as usize) < topology.gpus().len()));
        }
    }

    /// Ranks that are bound to one large object do share it, but it has a CPU for each of them.
    #[test]
    fn no_cpu_or_gpu_is_shared_without_permission((request, inventory) in job()) {
        let Placement { overload, binding, mapping, oversubscribe, cpu_level, .. } = &request.placement;
        let placed = place(&request, &inventory, &Claimed::new());
        prop_assume!(placed.is_ok() && !overload && !matches!(binding, Some(Binding::Cycle { .. } | Binding::OsOrder { .. })));
        let plan = placed.unwrap().plan;
        let counts_threads = cpu_level.is_some()
            || *mapping == Some(Mapping::Object(Level::HwThread))
            || *binding == Some(Binding::Object(Level::HwThread));
        let (cpu, width) = (if counts_threads { Level::HwThread } else { Level::Core }, request.apps[0].cpus_per_rank.unwrap_or(1));
        for node in nodes(&plan) {
            let sets = bound_cpus(&plan, node);
            for set in &sets {
                let sharers = sets.iter().filter(|other| other.intersects(set)).count() as u32;
                prop_assert!(sharers * width <= plan.topology_of(node).touched_by(cpu, set).count() as u32, "{sets:?}");
            }
            let gpus: Vec<u32> = plan.rank_bindings_on(node).flat_map(|rank_binding| rank_binding.gpus.clone()).collect();
            let may_share = *oversubscribe == Some(true) || matches!(mapping, Some(Mapping::Pattern { unit: Unit::Gpu, .. }));
            prop_assert!(may_share || CpuSet::from_iter(gpus.iter().copied()).len() as usize == gpus.len());
        }
    }

    #[test]
    fn a_default_binding_steps_aside_and_keeps_its_hosts((mut request, inventory) in job(), theirs in vec(0..12u32, 1..5)) {
        request.placement.binding = None;
        let alone = place(&request, &inventory, &Claimed::new());
        prop_assume!(alone.as_ref().is_ok_and(|alone| alone.claims.contains_key(&NodeId(0))));
        let theirs: CpuSet = theirs.into_iter().collect();
        let beside = place(&request, &inventory, &Claimed::from([(NodeId(0), theirs.clone())])).unwrap();
        prop_assert_eq!(&beside.plan.map, &alone.unwrap().plan.map);
        prop_assert!(bound_cpus(&beside.plan, NodeId(0)).iter().all(|cpus| !cpus.intersects(&theirs)));
        prop_assert!(beside.claims.get(&NodeId(0)).is_none_or(|ours| !ours.intersects(&theirs)));
    }
}

#[test]
fn unlike_hosts_get_shares_of_their_own_cores() {
    let nodes = ["big", "small"].into_iter().zip(0..).map(|(name, topology)| Node { name: name.into(), topology });
    let inventory =
        Inventory { topologies: vec![Topology::uniform(1, 6, 1), Topology::uniform(1, 2, 2)], nodes: nodes.collect() };
    let hosts = vec![HostSlots::new("big", Some(2)), HostSlots::new("small", None)];
    let apps = vec![App { count: Some(4), ..App::default() }];
    let request = Request { apps, placement: Placement { hosts, ..Placement::default() }, ..Request::default() };
    let plan = place(&request, &inventory, &Claimed::new()).unwrap().plan;
    let rank_bindings: Vec<_> = plan
        .ranks()
        .map(|(who, rank_binding)| format!("{}:{}", who.host, rank_binding.cpus.as_ref().unwrap()))
        .collect();
    assert_eq!(rank_bindings, ["big:0-2", "big:3-5", "small:0-1", "small:2-3"]);
    assert_eq!(plan.hosts.iter().map(|host| host.slots).collect::<Vec<_>>(), [2, 2]);
}
