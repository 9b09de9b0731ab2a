//! Map, rank and bind: a request and the nodes that it may use into a plan.
//!
//! `policy` fills in what the user left open, and `count` says how many ranks there are. `map` puts each process on a
//! host, where it takes CPUs at once if it is bound to an object. `rank` orders the processes, `bind` serves the
//! bindings that depend on that order, and `rank_binding` turns the result into a plan.

mod bind;
mod count;
mod hosts;
mod map;
mod policy;
mod process;
mod rank;
mod rank_binding;
mod refusal;
mod shape;
pub mod slurm;

pub use hosts::hosts_wanted;
pub use refusal::Refusal;

use hosts::Cluster;
use muster_model::placement::Mapping;
use muster_model::{CpuSet, EnvChange, Identity, Inventory, NodeId, Plan, Request, printable};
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
    let idle_lines = lines_without_rank(request, &layout);
    let mut plan = rank_binding::plan(layout, request, &cluster, inventory)?;
    plan.warnings.extend(idle_lines);
    name_interfaces(&mut plan, request);
    Ok(Placed { plan, claims })
}

/// OSC's lines settle for what is free, which may be nothing.
fn lines_without_rank(request: &Request, layout: &Layout) -> Vec<String> {
    let Some(Mapping::FreeSlots { total }) = request.placement.mapping else { return Vec::new() };
    let mut has_rank = vec![false; request.apps.len()];
    layout.processes.iter().for_each(|process| has_rank[process.app.index()] = true);
    let mut warnings = Vec::new();
    for (at, app) in request.apps.iter().enumerate().filter(|(at, _)| !has_rank[*at]) {
        let why = match total {
            Some(total) if !has_rank[at..].contains(&true) => format!("the lines above it have reached -n {total}"),
            _ if app.placement.host_patterns.is_empty() => "no slot is free".into(),
            _ => format!("no host with a free slot matches '{}'", app.placement.host_patterns.join(" ")),
        };
        let program = app.program.argv[0].render(&Identity::default());
        let line = app.placement.line.as_deref().unwrap_or("a line");
        warnings.push(printable(format!("{line}: '{}' gets no rank, since {why}", program.display())));
    }
    warnings
}

/// A hostfile's `ifhn` reaches the library in the variable that Hydra uses for it.
fn name_interfaces(plan: &mut Plan, request: &Request) {
    for node in &mut plan.nodes {
        if let Some(name) = request.placement.remote.logins.get(&node.host).and_then(|it| it.interface_name.as_ref()) {
            node.env.push(EnvChange::set("MPIR_CVAR_CH3_INTERFACE_HOSTNAME", name));
        }
    }
}
