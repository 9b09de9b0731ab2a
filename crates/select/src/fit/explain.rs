//! Finds the reason why a job did not fit.

use super::offer::{Lack, NodeOffer, offer, offers};
use crate::Shortage;
use crate::ledger::View;
use crate::need::{JobShape, Need};
use muster_model::NodeId;
use muster_model::resources::{Features, Time};

pub(crate) fn explain(view: &View, shape: &JobShape, until: Time) -> Shortage {
    match super::fit_components(view, shape, until) {
        Err((view, need)) => explain_component(&view, need, until),
        Ok(_) => Shortage::Arrangement("it waits for its turn"),
    }
}

fn explain_component(view: &View, need: &Need, until: Time) -> Shortage {
    let choices = 0..need.demand.features.as_ref().map_or(1, Features::choices);
    let attempts = choices.map(|choice| (choice, offers(view, need, choice, until)));
    let (choice, mut offers) = attempts.max_by_key(|(_, offers)| offers.len()).unwrap_or_default();
    let lack_of = |node| offer(view, need, node, choice, until).err();

    if let Some((node, lack)) = need.required.keys().find_map(|&node| Some((node, lack_of(node)?))) {
        return describe(view, need, Some(node), lack);
    }
    if offers.is_empty() {
        let closest = view.site.cluster.node_ids().filter_map(lack_of).max();
        return closest.map_or(Shortage::Arrangement("there are no nodes"), |lack| describe(view, need, None, lack));
    }
    let in_all =
        |what: &str, asked, available, on_at_most| Shortage::InAll { what: what.into(), asked, available, on_at_most };
    if offers.len() < need.nodes.min as usize {
        return in_all("suitable nodes", need.nodes.min.into(), offers.len() as u64, None);
    }
    let limit = Some(need.nodes.max).filter(|&max| (max as usize) < offers.len());
    let mut best_sum = |amount: fn(&NodeOffer) -> u64| {
        offers.sort_by_key(|offer| std::cmp::Reverse((offer.is_required, amount(offer))));
        offers.iter().take(need.nodes.max as usize).map(amount).sum::<u64>()
    };
    if let Some(wanted) = need.job_devices()
        && let available = best_sum(|offer| offer.job_devices)
        && available < wanted.count
    {
        return in_all(&wanted.to_string(), wanted.count, available, limit);
    }
    let available = best_sum(|offer| offer.cpus.into());
    if available < need.cpus {
        let what = if need.demand.devices.is_empty() { "CPUs" } else { "CPUs beside its devices" };
        return in_all(what, need.cpus, available, limit);
    }
    Shortage::Arrangement(if need.demand.contiguous {
        "no run of neighbouring nodes holds it"
    } else if need.demand.max_switches.is_some() {
        "the nodes that would hold it hang on too many switches"
    } else {
        "no set of nodes has its CPUs, memory and devices together"
    })
}

fn describe(view: &View, need: &Need, node: Option<NodeId>, lack: Lack) -> Shortage {
    let node = node.map(|node| view.site.cluster.node(node).name.clone());
    let (what, asked, available) = match lack {
        Lack::Device { demand, has } => {
            (need.demand.devices[demand].to_string(), need.demand.devices[demand].count, has)
        }
        Lack::Memory { has, asked } => ("MB of memory".into(), asked, has),
        Lack::Cpus { has, asked } => (if asked == 1 { "CPU" } else { "CPUs" }.into(), asked.into(), has.into()),
        Lack::Excluded => return Shortage::Unusable { node, because: "is excluded" },
        Lack::Features => return Shortage::Unusable { node, because: "lacks the features that it asks for" },
        Lack::Shape => return Shortage::Unusable { node, because: "has too few sockets, or cores in a socket" },
        Lack::Barred => return Shortage::Unusable { node, because: "is out of service or kept for others" },
        Lack::EndsTooSoon => return Shortage::Unusable { node, because: "leaves before its time limit is up" },
        Lack::InUse => return Shortage::Unusable { node, because: "is in use or reserved, and it needs whole nodes" },
    };
    Shortage::OnNode { node, what, asked, available }
}
