//! Mappings in which each program carries on where the last one stopped.

use super::Mapper;
use crate::Refusal;
use crate::hosts::SlotOffer;
use glob::{MatchOptions, Pattern};
use muster_model::{App, MAX_RANKS, hostlist};

/// A list of hosts that is gone through again and again.
pub(super) struct Lap {
    stops: Vec<SlotOffer>,
    at: usize,
    /// The ranks that the current stop has had on this lap.
    given: u32,
    is_first: bool,
}

impl Lap {
    pub(super) fn new(stops: Vec<SlotOffer>) -> Self {
        Self { stops, at: 0, given: 0, is_first: true }
    }
}

impl Mapper<'_> {
    pub(super) fn by_laps(&mut self, lap: &mut Lap) -> Result<(), Refusal> {
        while self.left() > 0 {
            let asked = self.program.count;
            let available = self.mapped();
            match lap.stops.get(lap.at) {
                _ if !lap.is_first && !self.policy.oversubscribe => {
                    return Err(Refusal::TooFewSlots { asked, available });
                }
                Some(stop) if lap.given < stop.slots && self.headroom(stop.host) > 0 => {
                    self.add_to_host(stop.host, true)?;
                    lap.given += 1;
                }
                Some(_) => {
                    lap.at += 1;
                    lap.given = 0;
                }
                None => {
                    lap.stops.retain(|stop| stop.slots > 0 && self.headroom(stop.host) > 0);
                    lap.at = 0;
                    lap.is_first = false;
                    if lap.stops.is_empty() {
                        return Err(Refusal::OverCeiling { asked, available });
                    }
                }
            }
        }
        Ok(())
    }

    pub(super) fn by_free_slots(&mut self, app: &App, total: Option<u32>) -> Result<(), Refusal> {
        let room = total.unwrap_or(MAX_RANKS) - self.program.first as u32;
        self.program.count = app.count.unwrap_or(room).min(room);
        if app.placement.host_patterns.is_empty() {
            for host in 0..self.job_hosts.hosts.len() {
                (0..self.free_slots(host).min(self.left())).try_for_each(|_| self.add_to_host(host, true))?;
            }
        }
        for pattern in &app.placement.host_patterns {
            for host in self.matching(pattern) {
                if self.left() > 0 && self.free_slots(host) > 0 {
                    self.add_to_host(host, true)?;
                }
            }
        }
        Ok(())
    }

    /// The hosts whose full or short name fits a shell pattern.
    fn matching(&self, pattern: &str) -> Vec<usize> {
        let Some(pattern) = pattern.contains(['*', '?', '[']).then(|| Pattern::new(pattern).ok()).flatten() else {
            return self.job_hosts.index.find(pattern).into_iter().collect();
        };
        let fits = |name| pattern.matches_with(name, MatchOptions { case_sensitive: false, ..MatchOptions::new() });
        let hosts = self.job_hosts.hosts.iter().enumerate();
        hosts.filter(|(_, host)| fits(host.name) || fits(hostlist::short(host.name))).map(|(at, _)| at).collect()
    }
}
