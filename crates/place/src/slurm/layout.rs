//! How many tasks each node gets, and how they are numbered.

use super::{ComponentShare, Given, Refusal, parts_of};
use muster_model::hostlist::HostIndex;
use muster_model::placement::HostSlots;
use muster_model::resources::{Cluster, Demand, Hand, Layout, Tweak, deal};
use muster_model::{AppId, MAX_RANKS, NodeId, Request};
use std::collections::HashMap;

/// The parts of all components with their tasks, and for each rank its place among those.
pub(super) fn lay_out<'a>(
    request: &Request,
    given: &Given<'a>,
) -> Result<(Vec<ComponentShare<'a>>, Vec<u32>), Refusal> {
    let hosts = given.inventory.nodes.iter().map(|node| &*node.name).collect();
    let mut all = Vec::new();
    let mut order = Vec::new();
    for (id, app) in (0..).map(AppId).zip(&request.apps) {
        let mut parts = parts_of(given, id, &hosts)?;
        let demand = Demand::of(app);
        let layout = &app.resources.layout;
        match request.hosts_of(app) {
            mentions @ [_, ..] if request.resources.step.is_none() => follow_list(&mut parts, mentions),
            _ => follow_switches(&mut parts, given.cluster),
        }
        let tasks = demand.tasks_on(parts.len() as u32);
        if order.len() as u64 + tasks > MAX_RANKS.into() {
            return Err(Refusal::TooManyRanks(order.len() as u64 + tasks));
        }
        let own = if demand.arbitrary {
            as_listed(&parts, &demand.required)
        } else {
            numbered(
                &counts(&parts, tasks, &demand, layout, given.cluster),
                demand.plane.or(layout.cyclic.then_some(1)),
            )
        };
        if (own.len() as u64) < tasks {
            return Err(Refusal::NoRoom { tasks, room: own.len() as u64 });
        }
        for &at in own.iter() {
            parts[at as usize].tasks += 1;
        }
        order.extend(own.iter().map(|at| all.len() as u32 + at));
        all.extend(parts);
    }
    Ok((all, order))
}

fn follow_list(parts: &mut [ComponentShare], mentions: &[HostSlots]) {
    let written: HostIndex = mentions.iter().map(|mention| &*mention.name).collect();
    parts.sort_by_cached_key(|part| written.find(part.host).unwrap_or(usize::MAX));
}

/// Neighbouring ranks talk most, so they stay below one switch.
fn follow_switches(parts: &mut [ComponentShare], cluster: &Cluster) {
    if !cluster.switches.is_empty() && !cluster.policy.parameters.has(Tweak::NoTopologyOrder) {
        let leaf_of = |node: NodeId| cluster.leaves().position(|leaf| leaf.nodes.binary_search(&node).is_ok());
        parts.sort_by_cached_key(|part| leaf_of(part.id).unwrap_or(usize::MAX));
    }
}

fn as_listed(parts: &[ComponentShare], names: &[String]) -> Vec<u32> {
    let places: HashMap<&str, u32> = parts.iter().map(|part| part.host).zip(0..).collect();
    names.iter().filter_map(|name| places.get(&**name).copied()).collect()
}

fn counts(parts: &[ComponentShare], tasks: u64, demand: &Demand, layout: &Layout, cluster: &Cluster) -> Vec<u32> {
    let hands = |most: &dyn Fn(&ComponentShare) -> u32, step| {
        parts.iter().map(|part| Hand { held: 0, most: most(part), step }).collect::<Vec<_>>()
    };
    let mut dealt = hands(&|_| 1, 1);
    deal(&mut dealt, tasks);
    let mut go_on = |mut next: Vec<Hand>| {
        for (hand, before) in next.iter_mut().zip(&dealt) {
            hand.held = before.held;
        }
        deal(&mut next, tasks);
        dealt = next;
    };
    let packs = layout.pack.unwrap_or(cluster.policy.parameters.has(Tweak::PackNodes)) && !layout.cyclic;
    let room =
        |part: &ComponentShare| (part.share.cpus.len() / demand.cpus_per_task.unwrap_or(1)).min(part.share.slots);
    match demand.plane {
        Some(size) => go_on(hands(&|part| room(part).min(size), size)),
        None => go_on(hands(&room, if packs { u32::MAX } else { 1 })),
    }
    // Overcommitted tasks go round evenly, once the CPUs are full.
    go_on(hands(&|part| part.share.slots, demand.plane.unwrap_or(1)));
    dealt.iter().map(|hand| hand.held).collect()
}

/// Goes round the nodes `step` ranks at a time, or else node by node.
fn numbered(counts: &[u32], step: Option<u32>) -> Vec<u32> {
    let mut order = Vec::new();
    let mut open = Vec::from_iter((0..).zip(counts.iter().copied()));
    while !open.is_empty() {
        open.retain_mut(|(node, left)| {
            let taken = step.unwrap_or(u32::MAX).min(*left);
            order.extend(std::iter::repeat_n(*node, taken as usize));
            *left -= taken;
            *left > 0
        });
    }
    order
}
