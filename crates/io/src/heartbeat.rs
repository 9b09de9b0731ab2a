//! Tells a silent peer from a busy one.
//!
//! Silence is counted in this side's own beats and not in seconds, so the time for which this side was stopped or
//! starved is never held against a peer. A loop that keeps a heartbeat must not block, since its peers would take it
//! for dead.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

/// A timeout holds at least this many beats.
const FEWEST_BEATS: u32 = 10;
const BETWEEN_HOSTS: Duration = Duration::from_secs(1);
/// A host has a shepherd for each job, and their beats take time from the ranks.
const WITHIN_A_HOST: Duration = Duration::from_secs(5);
/// A silence is worth a notice after this time, or after half of the timeout.
const NOTICE: Duration = Duration::from_secs(10);
/// A peer whose beats fall between this side's may miss one or two and yet be well.
const BEATS_OF_A_LIVELY_PEER: u32 = 2;

/// What a beat has shown.
#[derive(Debug, PartialEq, Eq)]
pub struct Beat<Peer> {
    /// Their silence has just become worth a notice.
    pub silent: Vec<Peer>,
    /// They have been silent for the whole timeout, and are forgotten.
    pub lost: Vec<Peer>,
}

/// When to show signs of life, and which peers have shown none. It does no I/O.
#[derive(Debug)]
pub struct Heartbeat<Peer> {
    timeout: Duration,
    interval: Duration,
    next: Instant,
    /// The beats since each watched peer was last heard.
    silences: BTreeMap<Peer, u32>,
}

/// Once a host has been lost for its silence, how much longer its shepherds may take to give up by themselves.
pub fn lag_of_cut_off_side(host_timeout: Duration) -> Duration {
    3 * WITHIN_A_HOST.min(host_timeout / FEWEST_BEATS)
}

impl<Peer: Copy + Ord> Heartbeat<Peer> {
    pub fn new(host_timeout: Duration, now: Instant) -> Self {
        Self::every(BETWEEN_HOSTS, host_timeout, now)
    }

    /// For the link between a shepherd and its parent.
    pub fn within_host(host_timeout: Duration, now: Instant) -> Self {
        Self::every(WITHIN_A_HOST, host_timeout, now)
    }

    fn every(longest_interval: Duration, timeout: Duration, now: Instant) -> Self {
        let interval = longest_interval.min(timeout / FEWEST_BEATS);
        Self { timeout, interval, next: now + interval, silences: BTreeMap::new() }
    }

    /// The first beat may come right after a peer was heard, so it stands for no time at all.
    fn beats_in(&self, span: Duration) -> u32 {
        let beats = span.as_nanos().div_ceil(self.interval.as_nanos().max(1));
        u32::try_from(beats + 1).unwrap_or(u32::MAX)
    }

    fn notice(&self) -> Duration {
        NOTICE.min(self.timeout / 2)
    }

    /// The peer has shown a sign of life, and is watched from now on. Says whether that ends a noticed silence.
    pub fn heard(&mut self, peer: Peer) -> bool {
        self.silences.insert(peer, 0).is_some_and(|beats| beats >= self.beats_in(self.notice()))
    }

    /// The peer only relays for another, of whom it has not heard for this many beats.
    pub fn heard_of(&mut self, peer: Peer, beats_ago: u32) {
        self.silences.insert(peer, beats_ago);
    }

    /// The beats since the peer was last heard, or none if it is not watched.
    pub fn silence_of(&self, peer: Peer) -> u32 {
        self.silences.get(&peer).copied().unwrap_or(0)
    }

    /// When the peer's link has ended: how long the peer may go on without knowing that. A link that has worked until
    /// its end has told both sides.
    pub fn unaware_for(&self, peer: Peer) -> Duration {
        match self.silence_of(peer) {
            0..=BEATS_OF_A_LIVELY_PEER => Duration::ZERO,
            beats => self.timeout.saturating_sub(self.interval * (beats - 1)) + lag_of_cut_off_side(self.timeout),
        }
    }

    /// The peer may be silent until it is next heard.
    pub fn forget(&mut self, peer: Peer) {
        self.silences.remove(&peer);
    }

    pub fn deadline(&self) -> Instant {
        self.next
    }

    /// Begins anew after a time in which no beats were owed.
    pub fn restart(&mut self, now: Instant) {
        self.next = now + self.interval;
    }

    /// How late the next beat is, if this side has been silent for long enough to be noticed.
    pub fn stall(&self, now: Instant) -> Option<Duration> {
        now.checked_duration_since(self.next).filter(|&delay| delay >= self.notice())
    }

    /// Gives a beat if one is due. The caller then sends a sign of life to its peers. Missed beats are not made up for.
    pub fn beat(&mut self, now: Instant) -> Option<Beat<Peer>> {
        if now < self.next {
            return None;
        }
        self.restart(now);
        let until_notice = self.beats_in(self.notice());
        let until_loss = self.beats_in(self.timeout);
        let mut silent = Vec::new();
        let lost = self.silences.extract_if(.., |&peer, beats| {
            *beats += 1;
            silent.extend((*beats == until_notice).then_some(peer));
            *beats >= until_loss
        });
        let lost = lost.map(|(peer, _)| peer).collect();
        Some(Beat { silent, lost })
    }

    /// The reason for giving up on a peer.
    pub fn complaint(&self) -> String {
        format!("it has been silent for {} (--host-timeout allows more)", humantime::format_duration(self.timeout))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    /// How long after `from` a peer is noticed and lost, which was heard just before the first beat.
    fn fate(heartbeat: &mut Heartbeat<()>, from: Instant) -> (Duration, Duration) {
        let mut noticed = None;
        let mut now = from;
        loop {
            let beat = heartbeat.beat(now).unwrap();
            noticed = noticed.or(beat.silent.first().map(|()| now - from));
            if !beat.lost.is_empty() {
                return (noticed.unwrap(), now - from);
            }
            now = heartbeat.deadline();
        }
    }

    #[test]
    fn silence_gets_a_notice_soon_and_a_verdict_only_after_the_whole_timeout() {
        for (timeout, notice) in [(300, 10_000), (4, 2000), (1, 500)] {
            let mut heartbeat = Heartbeat::new(timeout * SECOND, Instant::now());
            heartbeat.heard(());
            let from = heartbeat.deadline();
            assert_eq!(fate(&mut heartbeat, from), (Duration::from_millis(notice), timeout * SECOND));
        }
    }

    #[test]
    fn an_hour_of_being_stopped_costs_the_peer_one_beat() {
        let start = Instant::now();
        let woken = start + 3600 * SECOND;
        let mut heartbeat = Heartbeat::new(10 * SECOND, start);
        heartbeat.heard(());
        assert_eq!(heartbeat.stall(woken), Some(3599 * SECOND));
        assert_eq!(fate(&mut heartbeat, woken).1, 10 * SECOND);
    }

    #[test]
    fn only_a_watched_peer_that_stays_silent_is_lost_and_only_once() {
        let start = Instant::now();
        let mut heartbeat = Heartbeat::new(10 * SECOND, start);
        for peer in ["silent", "paused", "back"] {
            heartbeat.heard(peer);
        }
        heartbeat.forget("paused");
        let mut lost = Vec::new();
        for second in 1..17 {
            assert!(!heartbeat.heard("lively"));
            if second == 9 {
                assert!(heartbeat.heard("back"));
            }
            lost.extend(heartbeat.beat(start + second * SECOND).unwrap().lost);
        }
        assert_eq!(lost, ["silent"]);
    }

    #[test]
    fn a_peer_knows_of_its_links_end_unless_it_was_silent_before() {
        let start = Instant::now();
        let mut heartbeat = Heartbeat::new(300 * SECOND, start);
        heartbeat.heard(());
        let after = [1, 2, 3, 4].map(|second| {
            heartbeat.beat(start + second * SECOND);
            heartbeat.unaware_for(()).as_secs()
        });
        assert_eq!(after, [0, 0, 313, 312]);
    }
}
