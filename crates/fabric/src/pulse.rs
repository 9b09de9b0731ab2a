//! Tells a silent peer from a busy one.
//!
//! Silence is counted in this side's own beats and not in seconds, so the time for which this side was stopped or
//! starved is never held against the peer.

use std::time::{Duration, Instant};

/// The promised time holds ten beats: seven to notice the silence, and the rest to end the job.
const BEATS_PROMISED: u32 = 10;
const BEATS_TO_DEATH: u32 = 7;

#[derive(Debug)]
pub struct Metronome {
    interval: Duration,
    next: Instant,
}

impl Metronome {
    pub fn new(host_timeout: Duration, now: Instant) -> Self {
        let interval = host_timeout / BEATS_PROMISED;
        Self { interval, next: now + interval }
    }

    pub fn deadline(&self) -> Instant {
        self.next
    }

    /// Missed beats are not made up for.
    pub fn beats(&mut self, now: Instant) -> bool {
        let is_due = now >= self.next;
        if is_due {
            self.next = now + self.interval;
        }
        is_due
    }

    /// For a peer that `Silence` has given up on.
    pub fn complaint(&self) -> String {
        let silence = Duration::from_millis((self.interval * (BEATS_TO_DEATH - 1)).as_millis() as u64);
        format!("it has been silent for {} (--host-timeout allows more)", humantime::format_duration(silence))
    }
}

#[derive(Debug, Default)]
pub struct Silence(u32);

impl Silence {
    /// Counts one beat, and says whether the peer must now be taken for dead.
    pub fn is_fatal_after_beat(&mut self) -> bool {
        self.0 += 1;
        self.0 >= BEATS_TO_DEATH
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_hour_of_being_stopped_costs_the_peer_one_beat() {
        let (start, mut silence) = (Instant::now(), Silence::default());
        let (mut metronome, woken) =
            (Metronome::new(Duration::from_secs(10), start), start + Duration::from_secs(3600));
        let mut seconds = (0..).map(|second| woken + Duration::from_secs(second));
        let death = seconds
            .find(|&now| [now, now].into_iter().any(|now| metronome.beats(now) && silence.is_fatal_after_beat()));
        assert_eq!(death, Some(woken + Duration::from_secs(6)));
    }
}
