//! Steps in random orders: the firm ones never share, the others never wait, and every one gets its turn.

use muster_model::resources::{Allocation, Cluster, Device, DeviceDemand, GPU, Memory, NodeKind, Per, Share, Step};
use muster_model::{App, CpuSet, Plan, Program, Request};
use muster_place::Claimed;
use muster_plan::steps::{StepAnswer, StepDemand, Steps};
use muster_plan::{Grant, LaunchNodes};
use proptest::{collection::vec, prelude::*};
use std::collections::{BTreeMap, BTreeSet};

/// The job has these of each node's eight CPUs, three GPUs and 1,000 MB.
const CPUS: [u32; 4] = [2, 3, 4, 5];
const GPUS: [usize; 2] = [0, 2];
const MEMORY: u64 = 600;

fn grant() -> Grant {
    let mut kind = NodeKind::new(1, 8, 1, 1000);
    kind.devices = (0..3).map(|index| Device::whole(GPU, None, index)).collect();
    let mut cluster = Cluster::default();
    cluster.add(["n1".into(), "n2".into()], kind);
    let devices = GPUS.map(|position| (position, 1)).into();
    let share = Share { cpus: CpuSet::from_iter(CPUS), slots: 4, memory: MEMORY, devices, ..Share::default() };
    let mut held = Allocation::default();
    cluster.node_ids().for_each(|node| held.push(0, node, &share));
    Grant::as_described(&cluster, &held)
}

#[derive(Clone, Copy, Debug)]
struct Wish {
    tasks: u32,
    gpus: u64,
    memory: u64,
    overlaps: bool,
}

fn nodes_for(wish: Wish) -> LaunchNodes {
    let program = Program { argv: vec!["true".into()], ..Program::default() };
    let mut app = App { program, count: Some(wish.tasks), ..App::default() };
    let demand = &mut app.resources.demand;
    demand.exclusive = true;
    demand.memory = Some(Memory::PerNode(wish.memory));
    if wish.gpus > 0 {
        demand.devices.push(DeviceDemand { name: GPU.into(), model: None, count: wish.gpus, per: Per::Node });
    }
    let mut request = Request { apps: vec![app], ..Request::default() };
    request.resources.step = Some(Step { overlaps: wish.overlaps, ..Step::default() });
    LaunchNodes::in_grant(&grant(), request, "", None).unwrap()
}

fn wishes() -> impl Strategy<Value = Wish> {
    (1..=8u32, 0..=2u64, 0..=MEMORY, prop::bool::weighted(0.2)).prop_map(|(tasks, gpus, memory, overlaps)| Wish {
        tasks,
        gpus,
        memory,
        overlaps,
    })
}

/// Looks only at the plans, which is what ranks get.
fn check_apart(running: &BTreeMap<usize, (Wish, Plan)>) {
    let mut cpus = BTreeSet::new();
    let mut gpus = BTreeSet::new();
    let mut memory = BTreeMap::<&str, u64>::new();
    for (wish, plan) in running.values() {
        let own = |numbers: &dyn Fn(&muster_model::RankBinding) -> Vec<u32>| -> BTreeSet<(String, u32)> {
            let pairs = plan.ranks().flat_map(|(who, it)| numbers(it).into_iter().map(move |n| (who.host.into(), n)));
            pairs.collect()
        };
        let own_cpus = own(&|binding| binding.cpus.as_ref().unwrap().iter().collect());
        let own_gpus = own(&|binding| binding.gpus.clone());
        assert!(own_cpus.iter().all(|(_, cpu)| CPUS.contains(cpu)), "{own_cpus:?}");
        assert!(own_gpus.iter().all(|&(_, gpu)| GPUS.contains(&(gpu as usize))), "{own_gpus:?}");
        assert_eq!(own_gpus.len(), plan.nodes.len() * wish.gpus as usize);
        if !wish.overlaps {
            assert!(own_cpus.into_iter().all(|cpu| cpus.insert(cpu)));
            assert!(own_gpus.into_iter().all(|gpu| gpus.insert(gpu)));
            plan.nodes.iter().for_each(|node| *memory.entry(&node.host).or_default() += wish.memory);
        }
    }
    assert!(memory.values().all(|&sum| sum <= MEMORY));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 100, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn steps_keep_apart_and_all_run(wishes in vec(wishes(), 1..12), ends in vec(any::<prop::sample::Index>(), 12)) {
        let launches: Vec<(LaunchNodes, StepDemand)> =
            wishes.iter().map(|&wish| nodes_for(wish)).map(|nodes| (nodes.clone(), nodes.step_demand(true).unwrap())).collect();
        let mut steps = Steps::default();
        let mut answers: Vec<_> = launches.iter().enumerate().map(|(key, it)| (key, steps.ask(key, it.1.clone()))).collect();
        let mut running = BTreeMap::new();
        let mut numbers = Vec::new();
        for end in ends {
            for (key, answer) in answers {
                let StepAnswer::Start { number, share } = answer else {
                    prop_assert!(!wishes[key].overlaps);
                    continue;
                };
                let (nodes, step) = &launches[key];
                running.insert(key, (wishes[key], nodes.place_step(step, &share, &Claimed::new()).unwrap().plan));
                numbers.push(number);
            }
            check_apart(&running);
            let Some(&key) = running.keys().nth(end.index(running.len().max(1))) else { break };
            running.remove(&key);
            answers = steps.end(key);
        }
        prop_assert_eq!(numbers, Vec::from_iter(0..wishes.len() as u32));
    }
}
