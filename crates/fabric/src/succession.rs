//! An agent's wait for the end of all that the pool's earlier agents have left on its machine.

use crate::protocol::HostId;
use muster_node::marker::Marker;
use std::time::{Duration, Instant};

/// The pauses between looks grow from one to the other.
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// A new agent's wait for the processes of an earlier one to be gone.
#[derive(Debug)]
pub struct Succession {
    /// Those that this machine stands for.
    pub hosts: Vec<HostId>,
    next_look: Instant,
    pause: Duration,
}

impl Succession {
    pub fn new(hosts: Vec<HostId>, now: Instant) -> Self {
        Self { hosts, next_look: now, pause: FIRST_PAUSE }
    }

    pub fn deadline(&self) -> Instant {
        self.next_look
    }

    pub fn is_complete(&mut self, marker: &Marker, now: Instant) -> bool {
        if now < self.next_look {
            return false;
        }
        self.next_look = now + self.pause;
        self.pause = LONGEST_PAUSE.min(self.pause * 3 / 2);
        marker.is_alone()
    }
}
