//! Map, rank and bind: a request and the nodes that it may use into a plan.
//!
//! `policy` fills in what the user left open, and `count` says how many ranks there are. `map` puts each process on a
//! host, where it takes CPUs at once if it is bound to an object. `rank` orders the processes, `bind` serves the
//! bindings that depend on that order, and `seat` turns the result into a plan.

mod bind;
mod count;
mod hosts;
mod map;
mod policy;
mod process;
mod rank;
mod refusal;
mod seat;
mod shape;
pub mod slurm;

pub use hosts::hosts_wanted;
pub use refusal::Refusal;

use hosts::Cluster;
use muster_model::{CpuSet, Inventory, NodeId, Plan, Request};
use policy::Policy;
use process::Layout;
use std::collections::BTreeMap;

/// For nodes of the inventory, the hardware threads that the user's other jobs hold.
pub type Claimed = BTreeMap<NodeId, CpuSet>;

#[derive(Debug)]
pub struct Placed {
    pub plan: Plan,
    /// What this job should claim: the CPUs of each node of which a default binding takes only a part.
    pub claims: Claimed,
}

/// The inventory holds the hosts that [`hosts_wanted`] named, or any hosts if the request names none.
pub fn place(request: &Request, inventory: &Inventory, claimed: &Claimed) -> Result<Placed, Refusal> {
    let cluster = Cluster::new(request, inventory)?;
    let counts = count::of_programs(request, &cluster)?;
    let policy = Policy::new(request, &cluster, &counts)?;
    let lay_out = |cluster: &Cluster| {
        let mut layout = map::map(request, &policy, cluster, &counts)?;
        rank::rank(&mut layout.processes, &policy, cluster);
        bind::bind(&mut layout, request, &policy, cluster)?;
        Ok(layout)
    };
    let mut layout: Layout = lay_out(&cluster)?;
    let partial = |layout: &Layout| if policy.yields_cores() { layout.partly_bound(&cluster) } else { Claimed::new() };

    let mut claims = partial(&layout);
    let mut contested = claimed.clone();
    contested.retain(|node, theirs| claims.get(node).is_some_and(|ours| ours.intersects(theirs)));
    if !contested.is_empty() {
        // Stepping aside may change a rank's CPUs, but never its host.
        match lay_out(&cluster.without(&contested)).ok().filter(|moved| moved.has_hosts_of(&layout)) {
            Some(moved) => layout = moved,
            None => layout.unbind(|host| contested.contains_key(&host)),
        }
        claims = partial(&layout);
    }
    Ok(Placed { plan: seat::plan(layout, request, &cluster, inventory)?, claims })
}
