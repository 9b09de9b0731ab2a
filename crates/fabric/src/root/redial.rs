//! Reaching a pool's lost hosts again. Each becomes a child of the root, whoever its parent was.

use super::{Fabric, FabricEvent, Loss, Reachability, waiting};
use crate::engine::Engine;
use crate::protocol::{AgentRoute, HostId, Target};
use muster_model::CpuSet;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::{Duration, Instant};

/// The pauses between tries double from one to the other.
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// A host that is lost again within this time goes on with the pauses that it had.
const STEADY: Duration = Duration::from_secs(60);

/// What it takes to have a batch system start a host's agent.
#[derive(Clone, Debug)]
pub(super) struct DialInRetry {
    pub engine: Rc<Engine>,
    /// The batch system's name for the host.
    pub name: String,
    pub cpus: Option<CpuSet>,
}

#[derive(Debug, Default)]
struct History {
    pause: Duration,
    up_since: Option<Instant>,
    timer: Option<Instant>,
}

/// When each absent host is next tried, or the try that is under way is given up. It does no I/O.
#[derive(Debug, Default)]
pub(super) struct Redials {
    hosts: BTreeMap<HostId, History>,
    timers: BTreeSet<(Instant, HostId)>,
}

impl Redials {
    pub fn set_timer(&mut self, host: HostId, at: Option<Instant>) {
        if let Some(earlier) = std::mem::replace(&mut self.hosts.entry(host).or_default().timer, at) {
            self.timers.remove(&(earlier, host));
        }
        self.timers.extend(at.map(|at| (at, host)));
    }

    pub fn reached(&mut self, host: HostId, now: Instant) {
        self.set_timer(host, None);
        self.hosts.entry(host).or_default().up_since = Some(now);
    }

    /// The host has been lost, or a try has failed.
    pub fn failed(&mut self, host: HostId, now: Instant) {
        let history = self.hosts.entry(host).or_default();
        let was_steady = history.up_since.take().is_some_and(|since| now >= since + STEADY);
        history.pause = if was_steady { FIRST_PAUSE } else { (2 * history.pause).clamp(FIRST_PAUSE, LONGEST_PAUSE) };
        let at = now + history.pause;
        self.set_timer(host, Some(at));
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.timers.first().map(|&(at, _)| at)
    }

    fn take_due(&mut self, now: Instant) -> Option<HostId> {
        let &(_, host) = self.timers.first().filter(|(at, _)| *at <= now)?;
        self.set_timer(host, None);
        Some(host)
    }
}

impl Fabric {
    /// Whether the host is tried again when it is lost. The end of an allocation is for good.
    pub(super) fn redials(&self, host: HostId) -> bool {
        let known = &self.hosts[host.index()];
        let has_way = known.dial_in_retry.is_some() || matches!(known.way, Some(AgentRoute::Login(_)));
        self.is_for_pool() && !self.is_terminated && has_way && !known.is_here
    }

    /// Ends the agent of a host that has been redialled and is not wanted now. It is tried again later.
    pub fn release(&mut self, host: HostId) {
        self.hub.fail(host, "another process lends it to the pool");
    }

    pub(super) fn run_redial_timers(&mut self, now: Instant, events: &mut Vec<FabricEvent>) {
        while let Some(host) = self.redials.take_due(now) {
            if !self.redials(host) {
                continue;
            }
            self.redials.set_timer(host, Some(now + self.settings().start_timeout));
            if self.hosts[host.index()].reachability != Reachability::Lost {
                self.give_up_try(host, now, events);
            } else if !self.hub.has_child(host) {
                self.redial(host, now, events);
            }
        }
        if self.is_for_pool() {
            self.dial_ins.retain(|dial_in| !dial_in.is_spent());
        }
    }

    fn redial(&mut self, host: HostId, now: Instant, events: &mut Vec<FabricEvent>) {
        let known = &mut self.hosts[host.index()];
        known.reachability = Reachability::Approached;
        if let Some(DialInRetry { engine, name, cpus }) = known.dial_in_retry.clone() {
            // One step for several hosts would fail with the first that is still down.
            if let Err(problem) = self.invite(&engine, BTreeMap::from([(host, name)]), cpus) {
                events.extend(self.lose(host, Loss::of_try(problem), now));
            }
        } else if let Some(way) = known.way.clone() {
            let target = Target { host, name: known.name.clone(), way };
            self.hub.reach(vec![vec![target]], now);
        }
    }

    /// A host that another agent is to reach only waits for that one.
    fn give_up_try(&mut self, host: HostId, now: Instant, events: &mut Vec<FabricEvent>) {
        let problem = waiting::no_answer(self.settings().start_timeout);
        if let Some(dial_in) = self.dial_ins.iter_mut().find(|dial_in| dial_in.expects(host)) {
            let arrivals = dial_in.stop_waiting(&problem, now);
            self.take_arrivals(arrivals, now, events);
        } else {
            self.hub.fail(host, &problem);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pauses_grow_until_the_host_has_been_steady() {
        const HOST: HostId = HostId(3);
        let mut redials = Redials::default();
        let mut now = Instant::now();
        let mut pause_after = |up_for: Option<u64>| {
            if let Some(seconds) = up_for {
                redials.reached(HOST, now);
                assert_eq!(redials.deadline(), None);
                now += Duration::from_secs(seconds);
            }
            redials.failed(HOST, now);
            assert_eq!(redials.take_due(now), None);
            let pause = redials.deadline().unwrap() - now;
            now += pause;
            assert_eq!(redials.take_due(now), Some(HOST));
            pause.as_secs_f64()
        };
        let fates = [None, None, Some(5), None, None, None, None, None, Some(60)];
        assert_eq!(fates.map(&mut pause_after), [0.5, 1.0, 2.0, 4.0, 8.0, 16.0, 30.0, 30.0, 0.5]);
    }
}
