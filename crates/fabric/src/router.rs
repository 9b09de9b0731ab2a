//! Where each message goes at one branch of the tree. On the way up it merges the arrivals at a fence.

use crate::protocol::{Down, HostId, Up};
use muster_message::{FenceId, Gather, JobKey, RangeSet, Report, WireReport};
use muster_model::NodeId;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

/// How the reason of a `Report::Lost` begins if the host itself may be well.
pub const LOST_ON_THE_WAY: &str = "it was reached through";

/// The next step towards a host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Hop {
    Here,
    /// Over the link to this child.
    Child(HostId),
}

#[derive(Debug, Default)]
struct JobRoute {
    /// The job's nodes at and below this branch that are not done.
    live: BTreeMap<NodeId, (Hop, HostId)>,
    /// With those that are done.
    opened: RangeSet,
    gather: Gather,
    /// The fences from which a node has withdrawn. It may arrive a second time, so only the job can gather them.
    unmerged: BTreeSet<FenceId>,
}

/// Knows the hop towards each host, and towards each job's nodes. It does no I/O.
#[derive(Debug, Default)]
pub struct Router {
    hops: HashMap<HostId, Hop>,
    routes: HashMap<JobKey, JobRoute>,
    /// What must go up.
    pub ups: Vec<Up>,
}

fn grouped<T, Group: Default + Extend<T>>(items: impl Iterator<Item = (Hop, T)>) -> BTreeMap<Hop, Group> {
    let mut groups = BTreeMap::<Hop, Group>::new();
    for (hop, item) in items {
        groups.entry(hop).or_default().extend([item]);
    }
    groups
}

impl Router {
    /// Splits a message into the part for each hop. Those that concern one link only are not for the router.
    pub fn down(&mut self, message: Down) -> Vec<(Hop, Down)> {
        match message {
            Down::Open { job, nodes } => {
                let (known, gone): (Vec<_>, Vec<_>) =
                    nodes.into_iter().partition(|(_, host)| self.hops.contains_key(host));
                let lost = |(node, _)| Up::Report { job, node, report: Report::Lost("it is out of reach".into()) };
                self.ups.extend(gone.into_iter().map(lost));
                for &(node, host) in &known {
                    let route = self.routes.entry(job).or_default();
                    route.live.insert(node, (self.hops[&host], host));
                    route.opened.insert(node.0);
                }
                let parts = grouped(known.into_iter().map(|(node, host)| (self.hops[&host], (node, host))));
                parts.into_iter().map(|(hop, nodes)| (hop, Down::Open { job, nodes })).collect()
            }
            Down::Order { job, to, order } => {
                let Some(route) = self.routes.get(&job) else { return Vec::new() };
                let parts = grouped(to.iter().filter_map(|node| Some((route.live.get(&NodeId(node))?.0, node))));
                parts.into_iter().map(|(hop, to)| (hop, Down::Order { job, to, order: order.clone() })).collect()
            }
            Down::Abandon(job) => {
                let live = self.routes.remove(&job).into_iter().flat_map(|route| route.live.into_values());
                BTreeSet::from_iter(live.map(|(hop, _)| hop)).into_iter().map(|hop| (hop, Down::Abandon(job))).collect()
            }
            Down::Assign { .. } | Down::Beat(_) | Down::Pause => Vec::new(),
        }
    }

    pub fn up(&mut self, from: Hop, mut message: Up) {
        match message {
            Up::Beat => return,
            Up::Report { job, node, report } => return self.report(job, node, report),
            Up::Ready { host, .. } => _ = self.hops.insert(host, from),
            Up::Lost { host, ref mut below, .. } => {
                // A host that was to lie behind that link may have been reached another way since.
                below.retain(|host| self.hops.get(host).is_none_or(|&via| via == from));
                for host in below.iter().chain([&host]) {
                    self.hops.remove(host);
                }
            }
            Up::Silent(ref mut hosts) => hosts.retain(|host| self.hops.get(host).is_none_or(|&via| via == from)),
            Up::Unreachable { .. } | Up::Terminated(_) | Up::Heard(_) | Up::Alone(_) => {}
        }
        self.ups.push(message);
    }

    fn report(&mut self, job: JobKey, node: NodeId, mut report: Report) {
        let Some(route) = self.routes.get_mut(&job) else { return };
        if let Report::Wire(WireReport::Withdraw { fence, .. }) = &report {
            route.unmerged.insert(fence.clone());
            let held = route.gather.take(fence).map(|arrival| Report::Wire(WireReport::ArrivedAlone(arrival)));
            self.ups.extend(held.map(|report| Up::Report { job, node, report }));
        } else if let Report::Wire(WireReport::Arrived(arrival)) = report {
            if route.unmerged.contains(&arrival.fence) {
                let report = Report::Wire(WireReport::ArrivedAlone(arrival));
                return self.ups.push(Up::Report { job, node, report });
            }
            let Some(merged) = route.gather.add(arrival, &route.opened) else { return };
            report = Report::Wire(WireReport::Arrived(merged));
        } else if matches!(report, Report::Done | Report::Lost(_)) {
            route.live.remove(&node);
            if route.live.is_empty() {
                self.routes.remove(&job);
            }
        }
        self.ups.push(Up::Report { job, node, report });
    }

    /// The link to `child` has failed. `assigned` are the hosts that it was told to reach.
    pub fn lose(&mut self, child: HostId, name: &str, assigned: &[HostId], reason: &str, unaware_for: Duration) {
        let hop = Hop::Child(child);
        let on_route = |(&job, route): (&JobKey, &JobRoute)| {
            let cut_off = route.live.iter().filter(|(_, (via, _))| *via == hop);
            cut_off.map(|(&node, &(_, host))| (host != child, job, node)).collect::<Vec<_>>()
        };
        let mut cut_off: Vec<_> = self.routes.iter().flat_map(on_route).collect();
        cut_off.sort_unstable();
        self.up(hop, Up::Lost { host: child, below: assigned.into(), reason: reason.into(), unaware_for });
        for (is_below, job, node) in cut_off {
            let reason = if is_below { format!("{LOST_ON_THE_WAY} {name}, and {reason}") } else { reason.into() };
            self.report(job, node, Report::Lost(reason));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use muster_message::{FenceArrival, FenceId, FenceKey, Order, Procs};

    const JOB: JobKey = JobKey(1);

    /// Host 0 is here, and hosts 1 and 2 lie behind the link to 1. Node n is on host n, and node 3 elsewhere.
    fn router() -> Router {
        let mut router = Router::default();
        for (host, hop) in [(0, Hop::Here), (1, Hop::Child(HostId(1))), (2, Hop::Child(HostId(1)))] {
            router.up(hop, Up::Ready { host: HostId(host), topology: Default::default(), limits: Default::default() });
        }
        router.down(Down::Open { job: JOB, nodes: (0..3).map(|n| (NodeId(n), HostId(n))).collect() });
        router.ups.clear();
        router
    }

    #[test]
    fn an_order_crosses_each_link_once() {
        let part = |to: std::ops::Range<u32>| Down::Order { job: JOB, to: to.into(), order: Order::Finish.into() };
        assert_eq!(router().down(part(0..4)), [(Hop::Here, part(0..1)), (Hop::Child(HostId(1)), part(1..3))]);
    }

    #[test]
    fn arrivals_go_up_as_one_when_all_below_are_in() {
        let arrival = |node, arrived: std::ops::Range<u32>| {
            let fence = FenceId { key: FenceKey { members: Procs::default(), purpose: String::new() }, round: 0 };
            let arrival = FenceArrival { fence, nodes: (0..4).into(), arrived: arrived.into(), puts: Vec::new() };
            Up::Report { job: JOB, node: NodeId(node), report: Report::Wire(WireReport::Arrived(arrival)) }
        };
        let mut router = router();
        router.up(Hop::Child(HostId(1)), arrival(2, 1..3));
        assert_eq!(router.ups, []);
        router.up(Hop::Here, arrival(0, 0..1));
        assert_eq!(router.ups, [arrival(0, 0..3)]);
    }

    #[test]
    fn a_withdrawal_lets_out_what_is_held_and_ends_the_merging() {
        let fence = FenceId { key: FenceKey { members: Procs::default(), purpose: String::new() }, round: 0 };
        let arrival = FenceArrival { fence: fence.clone(), nodes: (0..3).into(), arrived: (0..1).into(), puts: vec![] };
        let up = |report| Up::Report { job: JOB, node: NodeId(0), report: Report::Wire(report) };
        let withdrawal = || up(WireReport::Withdraw { fence: fence.clone(), proc: Default::default() });
        let mut router = router();
        for message in
            [up(WireReport::Arrived(arrival.clone())), withdrawal(), up(WireReport::Arrived(arrival.clone()))]
        {
            router.up(Hop::Here, message);
        }
        let alone = || up(WireReport::ArrivedAlone(arrival.clone()));
        assert_eq!(router.ups, [alone(), withdrawal(), alone()]);
    }

    #[test]
    fn a_host_with_a_new_parent_outlives_its_old_one() {
        let mut router = router();
        let ready = Up::Ready { host: HostId(3), topology: Default::default(), limits: Default::default() };
        router.up(Hop::Child(HostId(3)), ready);
        let lost = |below| Up::Lost { host: HostId(2), below, reason: String::new(), unaware_for: Duration::ZERO };
        router.up(Hop::Child(HostId(1)), lost(vec![HostId(3)]));
        assert_eq!((&router.ups[1], router.hops[&HostId(3)]), (&lost(vec![]), Hop::Child(HostId(3))));
    }

    #[test]
    fn a_lost_child_is_named_before_those_behind_it() {
        let mut router = router();
        router.lose(HostId(1), "ash", &[HostId(2)], "it is silent", Duration::ZERO);
        let lost =
            |node, reason: &str| Up::Report { job: JOB, node: NodeId(node), report: Report::Lost(reason.into()) };
        assert_eq!(router.ups[1..], [lost(1, "it is silent"), lost(2, "it was reached through ash, and it is silent")]);
        router.down(Down::Open { job: JOB, nodes: vec![(NodeId(5), HostId(2))] });
        assert_eq!(router.ups[3], lost(5, "it is out of reach"));
    }
}
