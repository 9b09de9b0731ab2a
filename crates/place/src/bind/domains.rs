//! Intel's pinning: each of a host's ranks gets a domain, whose place depends on how many ranks the host has.
//!
//! Unless the order is compact, the ranks are first divided evenly among the packages. More ranks than there are domains
//! go through the domains in order, again and again.

use crate::map::spread_evenly;
use crate::shape::HostShape;
use muster_model::placement::{DomainOrder, DomainSize, Domains};
use muster_model::{CpuSet, Level};

/// The hardware threads that may be used, of one package or of another part of the host, in hwloc's order.
type Threads = Vec<u32>;

const LEVELS: [Level; 5] = [Level::Package, Level::Numa, Level::L3Cache, Level::Core, Level::HwThread];
const BUNCH_LEVELS: [Level; 4] = [Level::Package, Level::Numa, Level::Core, Level::HwThread];

/// The domain of each of `ranks` ranks. There is none if no CPU is left to use.
pub(super) fn cut(shape: &HostShape, domains: &Domains, ranks: usize) -> Vec<CpuSet> {
    let cutter = Cutter { shape, order: domains.order };
    let mut host = usable_threads(shape, domains, domains.one_thread_a_core);
    if domains.size == DomainSize::Fitting && (host.len() + 1..=shape.whole.threads.len() as usize).contains(&ranks) {
        host = usable_threads(shape, domains, false);
    }
    if host.is_empty() {
        return Vec::new();
    }
    let mut parts = match domains.size {
        DomainSize::Share if ranks > host.len() => cutter.in_order(&host, DomainSize::Object(Level::Core), ranks),
        DomainSize::Fitting if ranks > host.len() => cutter.in_order(&host, DomainSize::Threads(1), ranks),
        DomainSize::Fitting => cutter.largest_objects(&host, ranks).into_iter().take(ranks).collect(),
        DomainSize::Share => match domains.order {
            DomainOrder::Compact => cutter.runs(&cutter.largest_objects(&host, ranks), ranks),
            DomainOrder::Bunch => cutter.shares(host, ranks, &BUNCH_LEVELS),
            DomainOrder::Spread | DomainOrder::Scatter => cutter.shares(host, ranks, &LEVELS),
        },
        size => {
            let placed = match domains.order {
                DomainOrder::Compact => None,
                DomainOrder::Bunch => cutter.bunched(&host, size, ranks),
                DomainOrder::Spread | DomainOrder::Scatter => cutter.spread(&host, size, ranks),
            };
            match placed {
                Some(parts) => parts,
                None => return cutter.in_order(&host, size, ranks).into_iter().map(CpuSet::from_iter).collect(),
            }
        }
    };
    if domains.order == DomainOrder::Scatter && ranks <= shape.whole.threads.len() as usize {
        parts = cutter.packages_in_turn(parts);
    }
    parts.into_iter().map(CpuSet::from_iter).collect()
}

fn usable_threads(shape: &HostShape, domains: &Domains, one_thread_a_core: bool) -> Threads {
    let is_usable = |thread: &u32| {
        !domains.excluded.contains(*thread) && domains.only.as_ref().is_none_or(|only| only.contains(*thread))
    };
    let most_of_a_core = if one_thread_a_core { 1 } else { usize::MAX };
    let cores = shape.groups(Level::Core).iter();
    cores.flat_map(|core| core.threads.iter().filter(is_usable).take(most_of_a_core)).collect()
}

struct Cutter<'a> {
    shape: &'a HostShape,
    order: DomainOrder,
}

impl Cutter<'_> {
    /// The part's threads, object by object.
    fn objects(&self, part: &[u32], level: Level) -> Vec<Threads> {
        let mut objects = vec![Threads::new(); self.shape.groups(level).len() + 1];
        for &thread in part {
            let holder = self.shape.holder(level, &CpuSet::from_iter([thread]));
            objects[holder.map_or(0, |holder| holder as usize + 1)].push(thread);
        }
        objects.retain(|object| !object.is_empty());
        objects
    }

    /// Divides the part among at most as many ranks as it has threads.
    fn shares(&self, part: Threads, ranks: usize, levels: &[Level]) -> Vec<Threads> {
        let [level, inner @ ..] = levels else { return vec![part; ranks] };
        let objects = self.objects(&part, *level);
        if ranks <= objects.len() {
            return self.runs(&objects, ranks);
        }
        let cores: Vec<u32> = objects.iter().map(|object| self.objects(object, Level::Core).len() as u32).collect();
        let mut room = cores;
        if ranks > room.iter().sum::<u32>() as usize {
            room = objects.iter().map(|object| object.len() as u32).collect();
        }
        // Of a package's cores, the last are the first to be shared.
        let is_backwards = *level == Level::Core && self.order == DomainOrder::Bunch;
        if is_backwards {
            room.reverse();
        }
        let mut counts = spread_evenly(ranks as u32, &room);
        if is_backwards {
            counts.reverse();
        }
        objects.into_iter().zip(counts).flat_map(|(object, count)| self.shares(object, count as usize, inner)).collect()
    }

    /// Joins the objects into `count` runs, which differ in length by at most one.
    fn runs(&self, objects: &[Threads], count: usize) -> Vec<Threads> {
        let start = |run: usize| match self.order {
            DomainOrder::Spread | DomainOrder::Scatter => run * objects.len() / count,
            DomainOrder::Bunch | DomainOrder::Compact => run * (objects.len() / count) + run.min(objects.len() % count),
        };
        (0..count).map(|run| objects[start(run)..start(run + 1)].concat()).collect()
    }

    /// The largest objects of which each rank can have one.
    fn largest_objects(&self, host: &[u32], ranks: usize) -> Vec<Threads> {
        let mut by_level = LEVELS.into_iter().map(|level| self.objects(host, level));
        by_level.find(|objects| objects.len() >= ranks).unwrap_or_default()
    }

    /// The whole domains that fit into the part, side by side.
    fn side_by_side(&self, part: &[u32], size: DomainSize) -> Vec<Threads> {
        match size {
            DomainSize::Object(level) => self.objects(part, level),
            DomainSize::Threads(threads) => part.chunks_exact(threads.max(1) as usize).map(Threads::from).collect(),
            DomainSize::Host | DomainSize::Share | DomainSize::Fitting => Vec::new(),
        }
    }

    /// Domains from the host's start on, and round again.
    fn in_order(&self, host: &[u32], size: DomainSize, ranks: usize) -> Vec<Threads> {
        match size {
            DomainSize::Object(level) => self.objects(host, level).into_iter().cycle().take(ranks).collect(),
            DomainSize::Threads(threads) => {
                let length = (threads as usize).clamp(1, host.len());
                let domain = |rank: usize| (0..length).map(|at| host[(rank * length + at) % host.len()]).collect();
                (0..ranks).map(domain).collect()
            }
            DomainSize::Host | DomainSize::Share | DomainSize::Fitting => vec![host.to_vec(); ranks],
        }
    }

    /// The first domains of each package, or of each NUMA node if all get as many. `None` if there are too few.
    fn bunched(&self, host: &[u32], size: DomainSize, ranks: usize) -> Option<Vec<Threads>> {
        let is_even = ranks.is_multiple_of(self.objects(host, Level::Numa).len());
        let by_numa = is_even && size != DomainSize::Object(Level::Package);
        let by_numa = by_numa.then(|| self.first_domains(host, Level::Numa, size, ranks)).flatten();
        by_numa.or_else(|| self.first_domains(host, Level::Package, size, ranks))
    }

    fn first_domains(&self, host: &[u32], level: Level, size: DomainSize, ranks: usize) -> Option<Vec<Threads>> {
        let objects = self.objects(host, level);
        let domains: Vec<Vec<Threads>> = objects.iter().map(|object| self.side_by_side(object, size)).collect();
        let room: Vec<u32> = domains.iter().map(|domains| domains.len() as u32).collect();
        let taken = domains.into_iter().zip(spread_evenly(ranks as u32, &room));
        let taken: Vec<Threads> = taken.flat_map(|(domains, count)| domains.into_iter().take(count as usize)).collect();
        (taken.len() == ranks).then_some(taken)
    }

    /// The domain at the start of each rank's share. `None` if a share is too small for one.
    fn spread(&self, host: &[u32], size: DomainSize, ranks: usize) -> Option<Vec<Threads>> {
        if ranks > host.len() {
            return None;
        }
        let shares = self.shares(host.to_vec(), ranks, &LEVELS);
        let whole = self.side_by_side(host, size);
        let first_domain = |share: Threads| match size {
            DomainSize::Object(_) => whole.iter().find(|object| object.iter().all(|it| share.contains(it))).cloned(),
            _ => self.side_by_side(&share, size).into_iter().next(),
        };
        shares.into_iter().map(first_domain).collect::<Option<_>>().or_else(|| self.bunched(host, size, ranks))
    }

    /// The first domain of each package, then the second of each, and so on.
    fn packages_in_turn(&self, domains: Vec<Threads>) -> Vec<Threads> {
        let mut seen = vec![0u32; self.shape.groups(Level::Package).len().max(1)];
        let mut turns = Vec::new();
        for domain in domains {
            let package = self.shape.holder(Level::Package, &CpuSet::from_iter([domain[0]])).unwrap_or(0);
            turns.push((seen[package as usize], domain));
            seen[package as usize] += 1;
        }
        turns.sort_by_key(|(turn, _)| *turn);
        turns.into_iter().map(|(_, domain)| domain).collect()
    }
}
