//! Best fit among runs of neighbouring nodes, which keeps the cluster from fragmenting.

use super::picking::Picking;
use crate::fit::offer::NodeOffer;
use std::cmp::Reverse;

/// Offers of neighbouring nodes, with their sums.
pub(super) struct NodeRun<'a> {
    pub offers: &'a [NodeOffer],
    /// The place of its first required node. The totals leave required nodes out.
    pub required_at: Option<usize>,
    weight: Weight,
    nodes: u32,
    cpus: u64,
    room: u64,
    devices: u64,
}

/// Within a weight, a node on which the job could use more GPUs counts as lighter.
pub(super) type Weight = (u32, Reverse<u32>);

pub(super) fn weight(offer: &NodeOffer) -> Weight {
    (offer.weight, Reverse(offer.gpus))
}

fn split<'a>(offers: &'a [NodeOffer], ignores_weight: bool) -> Vec<NodeRun<'a>> {
    let mut runs = Vec::<NodeRun>::new();
    let mut start = 0;
    for (at, offer) in offers.iter().enumerate() {
        let continues = runs.last().is_some_and(|run| {
            let is_alike = ignores_weight || offer.is_required || run.nodes == 0 || run.weight == weight(offer);
            offers[at - 1].position + 1 == offer.position && is_alike
        });
        if !continues {
            start = at;
            runs.push(NodeRun {
                offers,
                required_at: None,
                weight: weight(offer),
                nodes: 0,
                cpus: 0,
                room: 0,
                devices: 0,
            });
        }
        let Some(run) = runs.last_mut() else { continue };
        run.offers = &offers[start..=at];
        if offer.is_required {
            run.required_at.get_or_insert(at - start);
        } else {
            run.weight = weight(offer);
            run.room += u64::from(offer.room);
            run.nodes += 1;
            run.cpus += u64::from(offer.cpus);
            run.devices += offer.job_devices;
        }
    }
    runs
}

/// Hands `take` one run after another, the best first, until the job has what it wants.
pub(super) fn take_runs(picking: &mut Picking, offers: &[NodeOffer], take: impl Fn(&mut Picking, &NodeRun)) {
    let contiguous = picking.need.demand.contiguous;
    let mut runs = split(offers, contiguous);
    if contiguous {
        let required = picking.need.required.len();
        runs.retain(|run| run.offers.iter().filter(|offer| offer.is_required).count() == required);
    }
    runs.retain(|run| run.nodes > 0);
    while !picking.is_over() {
        let nodes_needed = picking.nodes_needed();
        let covers = |run: &NodeRun| run.nodes >= nodes_needed && picking.is_covered_by(run.cpus, run.devices);
        // This is no total order. As in Slurm, each run in turn is held against the best so far.
        let beats = |run: &NodeRun, best: &NodeRun| {
            let is_better_fit = if covers(run) { !covers(best) || run.room < best.room } else { run.room > best.room };
            if contiguous {
                covers(run) && is_better_fit
            } else {
                let gains_required = run.required_at.is_some() && best.required_at.is_none();
                gains_required || run.weight < best.weight || (run.weight == best.weight && is_better_fit)
            }
        };
        let best = (0..runs.len()).reduce(|best, next| if beats(&runs[next], &runs[best]) { next } else { best });
        let Some(best) = best else { return };
        take(picking, &runs.remove(best));
        if contiguous {
            return;
        }
    }
}

/// Takes the nodes above a required one, and then those below it.
pub(super) fn take_around(picking: &mut Picking, run: &NodeRun, required_at: usize) {
    let (below, above) = run.offers.split_at(required_at);
    for offer in above.iter().chain(below.iter().rev()).filter(|offer| !offer.is_required) {
        if !picking.is_over() {
            picking.take(offer);
        }
    }
}
