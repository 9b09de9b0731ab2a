//! Tells a silent peer from a busy one.
//!
//! Silence is counted in this side's own beats and not in seconds, so the time for which this side was stopped or
//! starved is never held against a peer. A loop that keeps a heartbeat must not block, since its peers would take it
//! for dead.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

/// The promised time holds ten beats: seven to notice the silence, and the rest to end the job.
const BEATS_PROMISED: u32 = 10;
const BEATS_TO_DEATH: u32 = 7;

/// When to show signs of life, and which peers have shown none. It does no I/O.
#[derive(Debug)]
pub struct Heartbeat<Peer> {
    interval: Duration,
    next: Instant,
    /// The beats since each watched peer was last heard.
    silences: BTreeMap<Peer, u32>,
}

impl<Peer: Copy + Ord> Heartbeat<Peer> {
    pub fn new(host_timeout: Duration, now: Instant) -> Self {
        let interval = host_timeout / BEATS_PROMISED;
        Self { interval, next: now + interval, silences: BTreeMap::new() }
    }

    /// The peer has shown a sign of life, and is watched from now on.
    pub fn heard(&mut self, peer: Peer) {
        self.silences.insert(peer, 0);
    }

    /// The peer may be silent until it is next heard.
    pub fn forget(&mut self, peer: Peer) {
        self.silences.remove(&peer);
    }

    pub fn deadline(&self) -> Instant {
        self.next
    }

    /// If a beat is due, gives the peers that must now be taken for dead, and forgets them. The caller then sends a sign
    /// of life to the others. Missed beats are not made up for.
    pub fn beat(&mut self, now: Instant) -> Option<Vec<Peer>> {
        if now < self.next {
            return None;
        }
        self.next = now + self.interval;
        let dead = self.silences.extract_if(.., |_, beats| {
            *beats += 1;
            *beats >= BEATS_TO_DEATH
        });
        Some(dead.map(|(peer, _)| peer).collect())
    }

    /// The reason for giving up on a peer.
    pub fn complaint(&self) -> String {
        let silence = Duration::from_millis((self.interval * (BEATS_TO_DEATH - 1)).as_millis() as u64);
        format!("it has been silent for {} (--host-timeout allows more)", humantime::format_duration(silence))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn an_hour_of_being_stopped_costs_the_peer_one_beat() {
        let start = Instant::now();
        let woken = start + 3600 * SECOND;
        let mut heartbeat = Heartbeat::new(10 * SECOND, start);
        heartbeat.heard(());
        let mut moments = (0..100).map(|tenths| woken + SECOND * tenths / 10);
        let death = moments.find(|&now| heartbeat.beat(now) == Some(vec![()]));
        assert_eq!(death, Some(woken + 6 * SECOND));
    }

    #[test]
    fn only_a_watched_peer_that_stays_silent_dies_and_only_once() {
        let start = Instant::now();
        let mut heartbeat = Heartbeat::new(10 * SECOND, start);
        heartbeat.heard("silent");
        heartbeat.heard("paused");
        heartbeat.forget("paused");
        let mut dead = Vec::new();
        for second in 1..30 {
            heartbeat.heard("lively");
            dead.extend(heartbeat.beat(start + second * SECOND).unwrap());
        }
        assert_eq!(dead, ["silent"]);
    }
}
