//! Map, rank and bind: a request and the nodes that it may use into a plan.
//!
//! `policy` fills in what the user left open, and `count` says how many ranks there are. `map` puts each process on a
//! host, where it takes CPUs at once if it is bound to an object. `rank` orders the processes, `bind` serves the
//! bindings that depend on that order, and `rank_binding` turns the result into a plan.
//!
//! - The result depends on the request, the inventory and the claims alone, so a dry run shows what a launch does.
//! - Only `map` chooses hosts. Ranking, binding and stepping aside for other jobs never move a process to another.
//! - A request is placed whole or refused, and no host gets more than its `max_slots`.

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

use hosts::JobHosts;
use muster_model::placement::Mapping;
use muster_model::{CpuSet, EnvChange, Identity, Inventory, NodeId, Plan, Request, printable};
use policy::MapPolicy;
use process::MappedJob;
use std::collections::BTreeMap;

/// For nodes of the inventory, the hardware threads that the user's other jobs hold.
pub type Claimed = BTreeMap<NodeId, CpuSet>;

/// A plan, and the cores that it should claim.
#[derive(Debug)]
pub struct Placed {
    pub plan: Plan,
    /// What this job should claim: the CPUs of each node of which a default binding takes only a part.
    pub claims: Claimed,
}

/// The inventory holds the hosts that [`hosts_wanted`] named, or any hosts if the request names none.
pub fn place(request: &Request, inventory: &Inventory, claimed: &Claimed) -> Result<Placed, Refusal> {
    let job_hosts = JobHosts::new(request, inventory)?;
    let counts = count::of_programs(request, &job_hosts)?;
    let policy = MapPolicy::new(request, &job_hosts, &counts)?;
    let lay_out = |policy: &MapPolicy, job_hosts: &JobHosts| {
        let mut job = map::map(request, policy, job_hosts, &counts)?;
        rank::rank(&mut job.processes, policy, job_hosts);
        bind::bind(&mut job, request, policy, job_hosts)?;
        Ok(job)
    };
    let mut job: MappedJob = match lay_out(&policy, &job_hosts) {
        Err(refusal @ Refusal::TooFewCpus { .. }) => lay_out(&policy.relaxed(), &job_hosts).map_err(|_| refusal)?,
        job => job?,
    };
    let partial = |job: &MappedJob| if policy.yields_cores() { job.partly_bound(&job_hosts) } else { Claimed::new() };

    let mut claims = partial(&job);
    let mut contested = claimed.clone();
    contested.retain(|node, theirs| claims.get(node).is_some_and(|ours| ours.intersects(theirs)));
    if !contested.is_empty() {
        // Stepping aside may change a rank's CPUs, but never its host.
        match lay_out(&policy, &job_hosts.without(&contested)).ok().filter(|moved| moved.has_hosts_of(&job)) {
            Some(moved) => job = moved,
            None => job.unbind(|host| contested.contains_key(&host)),
        }
        claims = partial(&job);
    }
    let idle_lines = lines_without_rank(request, &job);
    let mut plan = rank_binding::plan(job, request, &job_hosts, inventory)?;
    plan.warnings.extend(idle_lines);
    name_interfaces(&mut plan, request);
    Ok(Placed { plan, claims })
}

/// OSC's lines settle for what is free, which may be nothing.
fn lines_without_rank(request: &Request, job: &MappedJob) -> Vec<String> {
    let Some(Mapping::FreeSlots { total }) = request.placement.mapping else { return Vec::new() };
    let mut has_rank = vec![false; request.apps.len()];
    for process in &job.processes {
        has_rank[process.app.index()] = true;
    }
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
