//! The pool's time, as a controller reads it.

use muster_model::resources::Time;
use std::time::{Duration, Instant};

/// The time since 1970, as the keeper's clock has it. That is never set, and outlasts a controller.
#[derive(Clone, Copy, Debug)]
pub(super) struct Clock {
    began: Instant,
    time_then: Time,
}

/// The keeper's answer may be as old as the whole round trip. Within that span this machine's clock knows better, and
/// without it a job would seem to be submitted before its client had sent it.
fn keepers_time(answered: Time, round_trip: Duration, own: Time) -> Time {
    own.clamp(answered, answered + round_trip)
}

impl Clock {
    /// From the time that the keeper has given, in answer to a question sent at `asked`.
    pub fn follow(answered: Time, asked: Instant) -> Self {
        let own = crate::wall_clock();
        let began = Instant::now();
        Self { began, time_then: keepers_time(answered, began - asked, own) }
    }

    pub fn now(self) -> Time {
        self.time_then + self.began.elapsed()
    }

    pub fn instant(self, time: Time) -> Option<Instant> {
        self.began.checked_add(time.saturating_sub(self.time_then))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(own: u64) -> u64 {
        keepers_time(Time::from_secs(1000), Duration::from_secs(3), Time::from_secs(own)).as_secs()
    }

    #[test]
    fn a_slow_answer_does_not_put_the_clock_back() {
        assert_eq!(read(1002), 1002);
    }

    #[test]
    fn a_machine_clock_that_has_been_set_is_not_followed() {
        assert_eq!(read(10), 1000);
        assert_eq!(read(5000), 1003);
    }
}
