//! Turns the chosen offers into shares.

use super::choose::Pick;
use super::offer::CandidateNode;
use super::{cores::Free, devices};
use crate::ledger::View;
use crate::need::Need;
use muster_model::resources::{Allocation, GPU, Hand, Memory, Per, Share, SharingMode, deal};

pub(super) fn grant(view: &View, need: &Need, picks: &[Pick], component: u32) -> Option<Allocation> {
    let job_devices = split_job_devices(need, picks);
    let hands = deal_tasks(need, picks, &job_devices);
    let cluster = &view.site.cluster;
    let mut allocation = Allocation::default();
    // Untouched nodes of one kind give the same share for the same amounts.
    let mut untouched: Option<(_, Share)> = None;
    let mut dealt: Vec<_> = picks.iter().zip(hands).zip(job_devices).collect();
    dealt.sort_by_key(|((pick, _), _)| pick.offer.node);
    for ((pick, hand), job_devices) in dealt {
        let node = pick.offer.node;
        let used = view.used(pick.offer.node);
        let cpus = (hand.held * need.cpus_per_task).max(need.cpus_on(node)).min(pick.offer.cpus);
        let amounts = (cluster.node(node).kind, cpus, job_devices, need.slots_on(node));
        match &untouched {
            Some((known, share)) if used.is_untouched() && *known == amounts => allocation.push(component, node, share),
            _ => {
                let candidate =
                    CandidateNode { need, kind: cluster.kind_of(node), used, parameters: cluster.policy.parameters };
                let mut share = share(&candidate, cpus, pick.offer.cpus, job_devices)?;
                share.slots = share.slots.min(need.slots_on(node));
                allocation.push(component, node, &share);
                untouched = used.is_untouched().then_some((amounts, share)).or(untouched);
            }
        }
    }
    let slots: u64 = allocation.grants.iter().map(|grant| u64::from(grant.count) * u64::from(grant.share.slots)).sum();
    (slots >= need.demand.tasks_on(picks.len() as u32)).then_some(allocation)
}

/// Each node gives what it has, less one device for each node that follows.
fn split_job_devices(need: &Need, picks: &[Pick]) -> Vec<u64> {
    let mut left = need.job_devices().map_or(0, |wanted| wanted.count);
    let split = picks.iter().zip((0..picks.len() as u64).rev()).map(|(pick, following)| {
        let count = pick.offer.job_devices.min(left.saturating_sub(following));
        left -= count;
        count
    });
    split.collect()
}

/// For how many tasks each node gives CPUs: evenly within what it was picked for, and a core at a time.
fn deal_tasks(need: &Need, picks: &[Pick], job_devices: &[u64]) -> Vec<Hand> {
    let per_task = need.cpus_per_task;
    let cpus_per_device = need.demand.cpus_per_gpu.filter(|_| need.job_devices().is_some_and(|it| it.name == GPU));
    let hand = |(pick, devices): (&Pick, &u64)| {
        let for_devices = cpus_per_device.map_or(0, |each| each * *devices as u32);
        let held = need.cpus_on(pick.offer.node).max(for_devices) / per_task;
        let most = if need.sharing == SharingMode::Node { pick.offer.cpus } else { pick.cpus } / per_task;
        let step = need.demand.plane.unwrap_or((pick.offer.threads / per_task).max(1));
        Hand { held: if need.sharing == SharingMode::Node { most } else { held }, most, step }
    };
    let mut hands: Vec<Hand> = picks.iter().zip(job_devices).map(hand).collect();
    let total = need.cpus / u64::from(per_task);
    let mut to_core_ends: Vec<Hand> =
        hands.iter().map(|hand| Hand { most: hand.most.min(hand.held.next_multiple_of(hand.step)), ..*hand }).collect();
    deal(&mut to_core_ends, total);
    for (hand, topped) in hands.iter_mut().zip(to_core_ends) {
        hand.held = topped.held;
    }
    deal(&mut hands, total);
    hands
}

fn share(node: &CandidateNode, cpus: u32, offered: u32, job_devices: u64) -> Option<Share> {
    let CandidateNode { need, kind, used, .. } = *node;
    let threads = need.threads(kind);
    let tasks = cpus / need.cpus_per_task;
    let has_task_devices = need.demand.devices.iter().any(|wanted| wanted.per == Per::Task);
    let tasks = if has_task_devices {
        tasks.min(devices::supply(node).ok()?.tasks).min(need.demand.tasks.unwrap_or(u32::MAX))
    } else {
        tasks
    };
    let picked = match need.sharing {
        _ if kind.devices.is_empty() => devices::Picked::default(),
        SharingMode::Node => devices::pick_all(node, tasks, job_devices).ok()?,
        _ => devices::pick(node, tasks, job_devices).ok()?,
    };

    let cores = cpus.div_ceil(threads);
    let takes_all_free = cores * kind.threads_per_core == kind.cpus() - used.busy;
    let held = if need.sharing == SharingMode::Node || (takes_all_free && picked.near.is_none()) {
        kind.all_cpus().difference(&used.cpus)
    } else {
        let mut free = Free::of(node, picked.near.as_ref());
        if free.count() < cores && !need.enforce_binding {
            free = Free::of(node, None);
        }
        if !need.demand.devices.is_empty() {
            // Slurm first sets aside the cores that no task could use, which decides what is left to pick from.
            let for_tasks = need.most_tasks_on_node().map(|tasks| tasks.saturating_mul(need.cpus_per_task));
            let usable = for_tasks.into_iter().chain(has_task_devices.then_some(offered)).min();
            if let Some(usable) = usable {
                free.cut_to(usable.max(cpus).div_ceil(threads));
            }
        }
        (free.count() >= cores).then(|| free.pick(node, cpus))?
    };

    let held_cores = held.len() / kind.threads_per_core;
    let memory = match need.memory {
        _ if !need.counts_memory => 0,
        Memory::All => kind.memory,
        Memory::PerNode(size) => size,
        Memory::PerCpu(each) if need.charges_by_thread => each.saturating_mul(cpus.into()),
        Memory::PerCpu(each) => each.saturating_mul((held_cores * node.charged_threads()).into()),
        Memory::PerGpu(each) => each.saturating_mul(picked.gpus),
    };
    let slots = if need.overcommit {
        u32::MAX
    } else if has_task_devices || (need.charges_by_thread && matches!(need.memory, Memory::PerCpu(_))) {
        tasks
    } else {
        held_cores * threads / need.cpus_per_task
    };
    let slots = slots.min(need.demand.tasks_per_node.unwrap_or(u32::MAX));
    let share = Share { sharing: need.sharing, cpus: held, slots, memory, devices: picked.devices };
    (memory <= node.free_memory()).then_some(share)
}
