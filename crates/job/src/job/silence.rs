//! Nodes that have fallen silent. The job waits for them, unless somebody wants it to end.

use super::Job;
use crate::StopCause;
use muster_message::RangeSet;
use muster_model::{NodeId, hostlist, printable};
use std::time::{Duration, Instant};

/// How long the job waits for a silent node.
#[derive(Clone, Copy, Debug, Default)]
enum Wait {
    #[default]
    UntilItIsLost,
    /// From the next tick on.
    For(Duration),
    Until(Instant),
}

/// What the job knows of its silent nodes.
#[derive(Debug, Default)]
pub(super) struct SilentNodes {
    nodes: RangeSet,
    /// Those of whose silence the user has been told.
    announced: RangeSet,
    timeout: Duration,
    wait: Wait,
}

impl SilentNodes {
    pub fn begin(&mut self, node: NodeId, timeout: Duration) {
        self.nodes.insert(node.0);
        self.timeout = timeout;
    }

    pub fn includes(&self, node: NodeId) -> bool {
        self.nodes.contains(node.0)
    }

    pub fn end(&mut self, node: NodeId) {
        self.nodes = self.nodes.difference(&RangeSet::one(node.0));
    }

    /// The job has been told to end, and this is the time that its ranks have.
    pub fn limit_wait(&mut self, grace: Duration) {
        if matches!(self.wait, Wait::UntilItIsLost) || grace.is_zero() {
            self.wait = Wait::For(grace);
        }
    }
}

impl Job {
    fn names(&self, nodes: &RangeSet) -> String {
        printable(hostlist::fold(nodes.iter().map(|node| self.places[node as usize].host.as_str())))
    }

    fn silent_nodes(&self) -> RangeSet {
        self.silences.nodes.intersection(&self.open)
    }

    /// One line covers all the nodes behind a link.
    pub(super) fn announce_silences(&mut self) {
        if self.silences.nodes == self.silences.announced {
            return;
        }
        let before = std::mem::replace(&mut self.silences.announced, self.silences.nodes.clone());
        let fallen = self.silent_nodes().difference(&before);
        let back = before.difference(&self.silences.nodes);
        if !fallen.is_empty() {
            let names = self.names(&fallen);
            let timeout = humantime::format_duration(self.silences.timeout);
            let outcome = if self.recovery().is_some() { "goes on without it" } else { "ends" };
            self.warn(format!(
                "no word from {names}; the job waits, and {outcome} if that lasts {timeout} (--host-timeout)"
            ));
        }
        if !back.is_empty() {
            self.warn(format!("{} can be heard again", self.names(&back)));
        }
    }

    pub(super) fn silence_deadline(&self) -> Option<Instant> {
        match self.silences.wait {
            Wait::Until(at) if !self.silent_nodes().is_empty() => Some(at),
            _ => None,
        }
    }

    pub(super) fn check_silences(&mut self, now: Instant) {
        if let Wait::For(grace) = self.silences.wait {
            self.silences.wait = Wait::Until(now + grace);
        }
        if self.silence_deadline().is_some_and(|at| at <= now) {
            let silent = self.silent_nodes();
            self.open = self.open.difference(&silent);
            self.fail_for_loss(StopCause::internal(format!(
                "gave up waiting for {}; the ranks there end by themselves within {}",
                self.names(&silent),
                humantime::format_duration(self.silences.timeout)
            )));
        }
    }
}
