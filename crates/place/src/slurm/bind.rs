//! Which of a node's allocated CPUs each task is bound to.

use super::hardware::CpuMap;
use super::{ComponentShare, Refusal};
use muster_model::resources::{CoreOrder, CpuBind, Demand, MemoryBind, Policy, SharingMode};
use muster_model::{App, CpuSet, Level, MemoryPolicy, RankBinding, printable};
use std::collections::VecDeque;

/// The bindings of the part's tasks, in rank order.
pub(super) fn rank_bindings(part: &ComponentShare, app: &App, policy: &Policy) -> Result<Vec<RankBinding>, Refusal> {
    let demand = Demand::of(app);
    let layout = &app.resources.layout;
    let topology = part.topology;
    let confinement = part.confinement();
    let all = topology.cpus();
    let held = confinement.clone().unwrap_or_else(|| all.clone());
    let anywhere = confinement.filter(|confinement| *confinement != all);
    let own = own_cpus(part, &demand, policy);
    let around = |level: Level, cpus: &CpuSet| {
        let touched = topology.objects(level).iter().filter(|object| object.cpus.intersects(cpus));
        touched.map(|object| &object.cpus).collect::<CpuSet>().intersection(&held)
    };
    let not_held = |what, asked: &CpuSet, held: CpuSet| Refusal::NotHeld {
        what,
        asked: asked.clone(),
        host: printable(part.host),
        held,
    };
    let domains_of = |cpus: &CpuSet| {
        let touched = topology.objects(Level::Numa).iter().filter(|domain| domain.cpus.intersects(cpus));
        touched.filter_map(|domain| domain.os_index).collect::<CpuSet>()
    };
    let in_domains = |asked: &CpuSet| {
        let named = topology
            .objects(Level::Numa)
            .iter()
            .filter(|domain| domain.os_index.is_some_and(|index| asked.contains(index)));
        let cpus = named.map(|domain| &domain.cpus).collect::<CpuSet>().intersection(&held);
        if cpus.is_empty() { Err(not_held("NUMA nodes", asked, domains_of(&held))) } else { Ok(cpus) }
    };
    let in_turn =
        |set: &CpuSet, task: usize| set.iter().nth(task % set.len().max(1) as usize).into_iter().collect::<CpuSet>();
    let level = automatic_level(part, &demand, policy, &held);

    let rank_binding = |task: usize| {
        let to = |level| own.as_ref().map(|own| around(level, &own[task % own.len()])).or(anywhere.clone());
        let cpus = match &layout.cpu_bind {
            CpuBind::Auto => level.map_or(anywhere.clone(), to),
            CpuBind::None => anywhere.clone(),
            CpuBind::To(level) => to(*level),
            CpuBind::Rank => Some(in_turn(&held, task)),
            CpuBind::Cpus(sets) => match &sets[task % sets.len()] {
                asked if asked.is_subset(&held) => Some(asked.clone()),
                asked => return Err(not_held("CPUs", asked, held.clone())),
            },
            CpuBind::Domains(sets) if sets.is_empty() => Some(in_domains(&in_turn(&domains_of(&held), task))?),
            CpuBind::Domains(sets) => Some(in_domains(&sets[task % sets.len()])?),
        };
        let local = || Some(domains_of(cpus.as_ref().unwrap_or(&all))).filter(|domains| !domains.is_empty());
        let memory = layout.memory_bind.and_then(|how| match how {
            MemoryBind::Local => local().map(MemoryPolicy::Bind),
            MemoryBind::PreferLocal => local().map(MemoryPolicy::Prefer),
        });
        Ok(RankBinding { cpus, memory, ..RankBinding::default() })
    };
    (0..part.tasks as usize).map(rank_binding).collect()
}

/// Tasks are bound unasked only if that leaves none of the job's CPUs idle and puts no two on one.
fn automatic_level(part: &ComponentShare, demand: &Demand, policy: &Policy, held: &CpuSet) -> Option<Level> {
    let each = demand.cpus_per_task.unwrap_or(1);
    let threads = demand.threads_on(part.kind, policy);
    let cores = part.share.cpus.len() / part.kind.threads_per_core;
    let wanted = u64::from(part.tasks) * u64::from(each);
    if part.share.sharing == SharingMode::Shared && part.share.cpus.len() < part.kind.cpus()
        || wanted > u64::from(cores * threads)
    {
        return None;
    }
    let sockets = part.topology.touched_by(Level::Package, held).count() as u32;
    if threads < part.kind.threads_per_core && (demand.cpus_per_task.is_some() || part.tasks == cores) {
        Some(Level::HwThread)
    } else if demand.cpus_per_task.is_none() && part.tasks == cores {
        Some(Level::Core)
    } else if demand.cpus_per_task.is_some() || wanted.div_ceil(threads.into()) == cores.into() {
        Some(Level::HwThread)
    } else if part.tasks == sockets && sockets > 1 && demand.core_order != Some(CoreOrder::Block) {
        Some(Level::Package)
    } else {
        None
    }
}

/// The OS indexes of each task's own CPUs, for as many tasks as there is room. `None` if there is none.
fn own_cpus(part: &ComponentShare, demand: &Demand, policy: &Policy) -> Option<Vec<CpuSet>> {
    let kind = part.kind;
    let map = CpuMap::new(part.kind, part.topology)?;
    let each = demand.cpus_per_task.unwrap_or(1);
    let threads = demand.threads_on(kind, policy);
    let cores = u64::from(part.share.cpus.len() / kind.threads_per_core);
    // Where the cores suffice, no two tasks share one.
    let has_own_cores = u64::from(part.tasks) * u64::from(each.div_ceil(threads)) <= cores;
    let taken = if has_own_cores { each.next_multiple_of(threads) } else { each } as usize;

    let mut sockets = vec![VecDeque::new(); kind.sockets as usize];
    for cpu in part.share.cpus.iter().filter(|cpu| cpu % kind.threads_per_core < threads) {
        sockets[(cpu / kind.threads_per_core / kind.cores_per_socket) as usize].push_back(cpu);
    }
    let order = demand.core_order_under(policy);
    let mut at = 0;
    let mut own = Vec::new();
    while own.len() < part.tasks as usize && sockets.iter().map(VecDeque::len).sum::<usize>() >= taken {
        let next_with = |sockets: &[VecDeque<u32>], from: usize, least: usize| {
            (from..from + sockets.len())
                .map(|socket| socket % sockets.len())
                .find(|&socket| sockets[socket].len() >= least)
        };
        if order == CoreOrder::Cyclic {
            at = next_with(&sockets, at, taken).unwrap_or(at);
        }
        let mut cpus = Vec::new();
        while cpus.len() < taken {
            at = next_with(&sockets, at, 1)?;
            cpus.extend(sockets[at].pop_front());
            at += usize::from(order == CoreOrder::FullCyclic && cpus.len() % threads as usize == 0);
        }
        at += usize::from(order == CoreOrder::Cyclic);
        own.push(map.of(cpus.into_iter().take(each as usize)));
    }
    (!own.is_empty()).then_some(own)
}
