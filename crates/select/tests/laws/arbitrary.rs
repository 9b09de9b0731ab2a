//! Small random clusters, jobs and events.

use muster_model::resources::*;
use proptest::{collection::vec, option, prelude::*, sample::select};
use std::time::Duration;

pub fn name(node: u32) -> String {
    format!("n{node}")
}

fn kind() -> impl Strategy<Value = NodeKind> {
    let shape = (1..=2u32, 1..=3u32, 1..=2u32, 1..=4u64);
    (shape, 0..2u32, 0..=2u32, any::<[bool; 3]>()).prop_map(
        |((sockets, cores, threads, memory), weight, gpus, [fast, sliced, tied])| {
            let mut kind = NodeKind { weight, ..NodeKind::new(sockets, cores, threads, memory * 1000) };
            kind.features.push(if fast { "fast" } else { "slow" }.into());
            for index in 0..gpus {
                let first = index % sockets * cores * threads;
                let cpus = tied.then(|| (first..first + cores * threads).collect());
                kind.devices.push(Device { cpus, ..Device::whole(GPU, None, index) });
            }
            for gpu in (0..gpus as usize).filter(|_| sliced) {
                kind.devices.push(Device {
                    name: "shard".into(),
                    units: 4,
                    slices_of: Some(gpu),
                    ..kind.devices[gpu].clone()
                });
            }
            kind
        },
    )
}

fn policy() -> impl Strategy<Value = Policy> {
    use Tweak::*;
    let all = [
        OneTaskPerCore,
        BlockCoresByDefault,
        LeastLoadedNode,
        LeastLoadedDevice,
        SlicesSpanDevices,
        OneTaskPerDevice,
        EnforceBinding,
    ];
    let unit = select(&[Some(Unit::Cpu), Some(Unit::Core), Some(Unit::Core), Some(Unit::Socket), None, None]);
    let preemption = option::of(select(&[Preemption::Suspend, Preemption::Requeue, Preemption::Cancel]));
    let gang = option::weighted(0.25, Just(Gang { slice: Duration::from_secs(3), depth: 2 }));
    (unit, any::<[bool; 3]>(), vec(select(all.to_vec()), 0..3), preemption, gang).prop_map(
        |(unit, [memory, linear, all], tweaks, preemption, gang)| {
            let mut parameters = tweaks.into_iter().fold(Parameters::default(), Parameters::with);
            parameters.unit = unit;
            parameters.memory = memory || (unit.is_none() && !linear);
            let selector = if unit.is_none() && linear { SelectorKind::Linear } else { SelectorKind::ConsTres };
            let default_memory = if all { Memory::All } else { Memory::PerCpu(100) };
            Policy { selector, parameters, default_memory, preemption, gang, ..Policy::default() }
        },
    )
}

pub fn cluster() -> impl Strategy<Value = Cluster> {
    (policy(), vec((kind(), 1..=3u32), 1..=3), any::<bool>()).prop_map(|(policy, kinds, has_switches)| {
        let mut cluster = Cluster { policy, ..Cluster::default() };
        for (line, (kind, count)) in (0..).zip(kinds) {
            let first = cluster.nodes.len() as u32;
            cluster.add((first..first + count).map(name), NodeKind { line, ..kind });
        }
        for side in (0..2).filter(|_| has_switches) {
            let nodes = cluster.node_ids().filter(|node| node.0 % 2 == side).collect();
            cluster.switches.push(Switch { name: format!("s{side}"), level: 0, nodes });
        }
        cluster
    })
}

fn rarely<T: std::fmt::Debug>(strategy: impl Strategy<Value = T>) -> impl Strategy<Value = Option<T>> {
    option::weighted(0.15, strategy)
}

pub fn demand() -> impl Strategy<Value = Demand> {
    let nodes =
        (1..=2u32, 0..=2u32).prop_map(|(min, more)| NodeCount { min, max: min + more, preferred: min + more / 2 });
    let counts = (option::weighted(0.8, 1..=6u32), rarely(2..=3u32), option::weighted(0.3, nodes), rarely(1..=3u32));
    let memory = (select(&[Memory::PerNode as fn(u64) -> Memory, Memory::PerCpu]), 1..=9u64)
        .prop_map(|(per, size)| per(size * 100));
    let device = (select(&[GPU, "shard"]), 1..=2u64, select(&[Per::Node, Per::Task, Per::Job]));
    let wishes = (
        option::of(memory),
        rarely(device),
        rarely(0..3u32),
        rarely(0..3u32),
        rarely(Just(Features::Has("fast".into()))),
    );
    (counts, wishes, 0..24).prop_map(
        |((tasks, cpus_per_task, nodes, tasks_per_node), (memory, device, with, without, features), manner)| Demand {
            tasks,
            cpus_per_task,
            nodes,
            tasks_per_node,
            memory,
            features,
            devices: Vec::from_iter(device.map(|(name, count, per)| DeviceDemand {
                name: name.into(),
                model: None,
                count,
                per,
            })),
            required: Vec::from_iter(with.map(name)),
            excluded: Vec::from_iter(without.map(name)),
            exclusive: manner < 3,
            contiguous: manner == 3,
            overcommit: manner == 4,
            spread: manner == 5,
            plane: (manner == 6).then_some(2),
            tasks_per_socket: (manner == 7).then_some(1),
            threads_per_core: (manner == 8).then_some(1),
            ..Demand::default()
        },
    )
}

pub fn job() -> impl Strategy<Value = JobDemand> {
    let components = prop_oneof![9 => vec(demand(), 1), 1 => vec(demand(), 2)];
    let array = rarely((1..4u32, option::of(1..3u32)));
    let after = rarely((select(&[After::Start, After::End, After::Success, After::Failure]), 0..8u32));
    (components, option::weighted(0.8, 1..20u64), 0..3i32, array, after, 0..20).prop_map(
        |(components, limit, priority, array, after, manner)| {
            let queueing = Queueing {
                priority,
                immediate: manner == 0,
                held: manner == 1,
                no_requeue: manner == 2,
                delay: (manner == 3).then_some(Duration::from_secs(4)),
                reservation: (manner > 17).then(|| "kept".into()),
                array: array.map(|(last, throttle)| Array::new(vec![Span { first: 0, last, step: 1 }], throttle)),
                dependencies: Dependencies {
                    on: Vec::from_iter(after.map(|(after, job)| (after, JobId(job)))),
                    ..Dependencies::default()
                },
            };
            JobDemand { components: components.into(), time_limit: limit.map(Duration::from_secs), queueing }
        },
    )
}

/// An event whose jobs are picked, by these numbers, from those that exist when its turn comes.
#[derive(Clone, Debug)]
pub enum Step {
    Submit(JobDemand),
    Wait(u64),
    OnRun(u8, usize, usize),
    OnJob(u8, u32),
    OnNode(u8, u32),
    Reserve(Demand, u64, u64),
    Unreserve,
    Reconfigure(Policy, usize),
    Join(NodeKind, Option<u64>),
}

pub fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        16 => job().prop_map(Step::Submit),
        5 => (1..6u64).prop_map(Step::Wait),
        12 => (0..10u8, 0..8usize, 0..8usize).prop_map(|(what, run, other)| Step::OnRun(what, run, other)),
        3 => (0..4u8, 0..24u32).prop_map(|(what, job)| Step::OnJob(what, job)),
        3 => (0..4u8, 0..4u32).prop_map(|(what, node)| Step::OnNode(what, node)),
        2 => (demand(), 0..10u64, 1..30u64).prop_map(|(demand, from, length)| Step::Reserve(demand, from, length)),
        1 => Just(Step::Unreserve),
        1 => (policy(), 0..2usize).prop_map(|(policy, dropped)| Step::Reconfigure(policy, dropped)),
        1 => (kind(), option::of(1..30u64)).prop_map(|(kind, lasts)| Step::Join(kind, lasts)),
    ]
}
