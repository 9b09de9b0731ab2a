//! Gives the ranks each signal exactly once.
//!
//! What a batch system signals depends on its version and on how it tracks processes: the ranks, the agent, the front,
//! or any mix of them. So one signal can arrive on up to three routes. A signal that may yet come directly is held
//! back for a moment, and arrivals on different routes that lie close together count as one.

use muster_message::Origin;
use std::time::{Duration, Instant};

/// Arrivals that lie further apart than this are separate signals.
const WINDOW: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum SignalRoute {
    Front,
    Agent,
    Direct,
}

fn route(origin: Origin) -> SignalRoute {
    match origin {
        Origin::BatchToRanks => SignalRoute::Direct,
        Origin::BatchToAgent => SignalRoute::Agent,
        Origin::Failure | Origin::Request | Origin::Relayed | Origin::BatchToFront => SignalRoute::Front,
    }
}

/// How long the batch system gets to reach the ranks itself. It takes longer to reach another node than another process.
pub fn delay(origin: Origin) -> Duration {
    Duration::from_millis(match origin {
        Origin::Failure | Origin::Request | Origin::BatchToRanks => 0,
        Origin::BatchToAgent => 300,
        Origin::Relayed => 500,
        Origin::BatchToFront => 2000,
    })
}

#[derive(Debug)]
struct Recent {
    signal: i32,
    routes: Vec<SignalRoute>,
    first_seen: Instant,
    /// `None` once the ranks have it.
    due: Option<Instant>,
}

/// The signals that have arrived lately, and when each is due to the ranks.
#[derive(Debug, Default)]
pub struct Delivery(Vec<Recent>);

impl Delivery {
    /// Says whether this is a new signal, and not one that has come on another route before.
    pub fn arrive(&mut self, signal: i32, origin: Origin, now: Instant) -> bool {
        self.0.retain(|recent| recent.due.is_some() || now < recent.first_seen + WINDOW);
        let route = route(origin);
        let due = (route != SignalRoute::Direct).then(|| now + delay(origin));
        match self.0.iter_mut().find(|recent| recent.signal == signal && !recent.routes.contains(&route)) {
            Some(recent) => {
                recent.routes.push(route);
                recent.due = recent.due.zip(due).map(|(earlier, later)| earlier.min(later));
                false
            }
            None => {
                self.0.push(Recent { signal, routes: vec![route], first_seen: now, due });
                true
            }
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.0.iter().filter_map(|recent| recent.due).min()
    }

    /// The signals that the shepherd must send now.
    pub fn take_due(&mut self, now: Instant) -> Vec<i32> {
        let take = |recent: &mut Recent| recent.due.take_if(|due| *due <= now).map(|_| recent.signal);
        self.0.iter_mut().filter_map(take).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    /// How often the ranks get the signal, directly or from the shepherd.
    fn received(mut arrivals: Vec<(u64, Origin)>) -> usize {
        arrivals.sort_by_key(|&(millis, _)| millis);
        let start = Instant::now();
        let mut delivery = Delivery::default();
        let mut count = 0;
        for (millis, origin) in arrivals {
            let now = start + Duration::from_millis(millis);
            count += delivery.take_due(now).len() + usize::from(origin == Origin::BatchToRanks);
            delivery.arrive(10, origin, now);
        }
        count + delivery.take_due(start + Duration::from_secs(3600)).len()
    }

    proptest! {
        #[test]
        fn each_of_a_batch_systems_signals_arrives_once_on_whichever_routes_it_takes(
            routes in prop::sample::subsequence(
                vec![Origin::BatchToFront, Origin::BatchToAgent, Origin::BatchToRanks], 1..=3),
            jitters in prop::collection::vec(0..250u64, 3),
            starts in prop::sample::select(vec![vec![0], vec![0, 1000], vec![0, 3000, 60_000]]),
        ) {
            let one = |start: u64| routes.iter().zip(&jitters).map(move |(&origin, jitter)| (start + jitter, origin));
            prop_assert_eq!(received(starts.iter().copied().flat_map(one).collect()), starts.len());
        }
    }

    #[test]
    fn a_users_signals_are_all_sent_and_an_old_one_hides_no_new_one() {
        assert_eq!(received(vec![(0, Origin::Request), (1, Origin::Request)]), 2);
        assert_eq!(received(vec![(0, Origin::BatchToRanks), (6000, Origin::Request)]), 2);
    }
}
