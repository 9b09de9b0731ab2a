//! muster's own default: every rank gets an equal, contiguous share of the cores.

use muster_model::{AppId, EnvChange, Inventory, Level, MAX_RANKS, NodeId, Plan, PlanBuilder, Request, Seat};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("the programs add up to {0} ranks, and the limit is {MAX_RANKS}; lower -n")]
pub struct TooManyRanks(u64);

/// Places all ranks on the inventory's first node. If the cores do not suffice, no rank is bound.
pub fn share(request: &Request, inventory: &Inventory) -> Result<Plan, TooManyRanks> {
    let cores = inventory.topology_of(NodeId(0)).objects(Level::Core);
    let (mut ranks, mut sharers, mut spoken_for) = (0, 0, 0);
    for app in &request.apps {
        let count = u64::from(app.count.unwrap_or(1));
        ranks += count;
        match app.cpus_per_rank {
            Some(each) => spoken_for += count * u64::from(each),
            None => sharers += count,
        }
    }
    if ranks > u64::from(MAX_RANKS) {
        return Err(TooManyRanks(ranks));
    }
    let fits = spoken_for + sharers <= cores.len() as u64;
    let equal_share = if fits { (cores.len() as u64 - spoken_for) / sharers.max(1) } else { 1 } as u32;

    let (mut builder, mut free) = (PlanBuilder::default(), cores.iter());
    for (id, app) in (0..).map(AppId).zip(&request.apps) {
        let width = app.cpus_per_rank.unwrap_or(equal_share);
        for _ in 0..app.count.unwrap_or(1) {
            let cpus = fits.then(|| free.by_ref().take(width as usize).map(|core| &core.cpus).collect());
            let env = vec![EnvChange::default("OMP_NUM_THREADS", width.to_string())];
            let seat = builder.seat(Seat { cpus, env, ..Seat::default() });
            builder.push(NodeId(0), id, seat);
        }
    }
    Ok(builder.finish(request.apps.iter().map(|app| app.program.clone()).collect(), inventory))
}
