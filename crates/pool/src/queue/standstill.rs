//! Finds out that none of the waiting jobs will start unless somebody acts.

use super::Queue;
use crate::nodes::{self, Contact};
use muster_api::{JobState, Standstill, StandstillCause};
use muster_model::printable;
use std::time::Duration;

/// A user who is about to release a job or to undrain a node has this long.
const TIME_FOR_USERS: Duration = Duration::from_secs(10);
/// Enough for a few logins to a host whose agent has died.
const TIME_FOR_REDIALS: Duration = Duration::from_secs(20);

impl Queue {
    fn find_standstill(&self) -> Option<StandstillCause> {
        if self.job_table.counts()[JobState::Pending] == 0 || self.expects_nodes() {
            return None;
        }
        let described = self.description.as_ref().map(|description| &description.cluster);
        let is_left = |node: &nodes::Node| node.contact.why_lost().is_none() && nodes::is_member(node, described);
        let has = |fits: fn(&Contact) -> bool| self.nodes.values().any(|node| fits(&node.contact));
        let is_idle = !self.has_holders() && self.scheduler.has_no_prospect();
        if self.has_lost_nodes && !self.awaits_nodes() && !self.nodes.values().any(is_left) {
            Some(StandstillCause::NoNodeIsLeft)
        } else if !is_idle || has(|contact| *contact == Contact::Silent) {
            None
        } else if self.scheduler.lacks_nodes() && has(|contact| matches!(contact, Contact::Redialled(_))) {
            Some(StandstillCause::HostsAreAbsent)
        } else {
            Some(StandstillCause::Other)
        }
    }

    /// Call it after each round.
    pub(super) fn watch_for_standstill(&mut self) {
        let found = self.find_standstill();
        if found != self.standstill.map(|(kind, _)| kind) {
            self.standstill = found.map(|kind| (kind, self.now));
        }
    }

    /// Only once it has lasted for longer than its kind may take to end.
    pub(super) fn lasting_standstill(&self) -> Option<Standstill> {
        let (kind, since) = self.standstill?;
        let allowed = match kind {
            StandstillCause::NoNodeIsLeft => TIME_FOR_REDIALS,
            StandstillCause::HostsAreAbsent => TIME_FOR_REDIALS.max(self.host_timeout),
            StandstillCause::Other => TIME_FOR_USERS,
        };
        if self.now < since + allowed {
            return None;
        }
        Some(Standstill { cause: kind, reason: self.explain(kind)?, is_awaited: !self.attach_tokens.is_empty() })
    }

    fn explain(&self, cause: StandstillCause) -> Option<String> {
        if cause == StandstillCause::NoNodeIsLeft {
            let (name, reason) = self.nodes.iter().find_map(|(name, node)| Some((name, node.contact.why_lost()?)))?;
            return Some(format!("no node is left; lost {}: {reason}", printable(name)));
        }
        // The latest jobs are the likeliest to be the asker's, and those that depend on others say least.
        let waiting = self.job_table.entries().filter(|(_, entry)| entry.counts()[JobState::Pending] > 0);
        let (id, _) = waiting.rev().find(|(id, _)| self.scheduler.awaited_by(*id).next().is_none())?;
        Some(format!("no waiting job can start; job {id} waits: {}", self.why(id.into()).ok()?.reason))
    }
}
