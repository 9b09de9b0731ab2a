//! What a run's nodes do to it: refuse to start it, fall silent, or go down.
//!
//! A run whose node is lost may go on there for a while, since that side has yet to notice. It has no verdict, and so
//! no further attempt, until that remnant must have ended or the node's new agent has seen it gone.

use super::{ActiveRun, RunAction, RunStage};
use crate::journal::format::{EndCause, Remnant};
use crate::keeper::hosts::{HostTable, Via};
use crate::keeper::protocol::{Blame, Orphans, ToFront};
use crate::micros;
use crate::nodes::Contact;
use muster_job::StopCause;
use muster_message::{RangeSet, Report, StartRefusal, WorldId};
use muster_model::{NodeId, printable, status};
use std::time::{Duration, Instant};

/// What may be left of the run on one lost host.
#[derive(Debug)]
struct HostRemnant {
    host: String,
    /// It is the longest time once the host's new agent has found something left.
    ends: Instant,
    ends_at_the_latest: Instant,
}

#[derive(Debug)]
struct NodeRefusal {
    host: String,
    refusal: StartRefusal,
}

#[derive(Debug)]
struct SuspectedLoss {
    via: Via,
    runs_on_node: u32,
}

/// How far the pool's stop has come for a run.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum PoolStop {
    #[default]
    NotBegun,
    /// Silent hosts are waited for until then.
    GraceUntil(Instant),
    GraceIsOver,
}

/// The trouble that a run has had with its nodes.
#[derive(Debug, Default)]
pub(super) struct Trouble {
    prepared: RangeSet,
    has_rank_ended: bool,
    refusal: Option<NodeRefusal>,
    loss: Option<SuspectedLoss>,
    remnants: Vec<HostRemnant>,
    pool_stop: PoolStop,
}

impl Trouble {
    pub fn deadline(&self) -> Option<Instant> {
        let grace_ends = if let PoolStop::GraceUntil(at) = self.pool_stop { Some(at) } else { None };
        self.remnants.iter().map(|remnant| remnant.ends).chain(grace_ends).min()
    }

    /// A node has refused the run, and no rank has run.
    pub fn was_refused_outright(&self) -> bool {
        self.refusal.is_some() && !self.has_rank_ended
    }
}

impl ActiveRun {
    /// Notes the first node that cannot start the job. Says whether the driver must not hear of that.
    pub(super) fn watch_start(&mut self, node: NodeId, report: &Report) -> bool {
        let is_prepared = self.trouble.prepared.contains(node.0);
        let refusal = match report {
            Report::Prepared { .. } => {
                self.trouble.prepared.insert(node.0);
                return false;
            }
            Report::Ended(_) => {
                self.trouble.has_rank_ended = true;
                return false;
            }
            Report::Refused { world: WorldId(0), refusal } => refusal.clone(),
            Report::Lost(reason) if reason.starts_with(muster_node::NO_SHEPHERD) => {
                StartRefusal { status: status::INTERNAL, message: reason.clone() }
            }
            _ => return false,
        };
        if self.halted.is_some() || self.is_stopped || self.trouble.refusal.is_some() {
            return false;
        }
        // A front can begin anew only if no rank has had its streams.
        let front = self
            .front()
            .filter(|_| self.attach_token.is_some() && !is_prepared && matches!(report, Report::Refused { .. }));
        self.actions.extend(front.map(|front| RunAction::Tell(front, ToFront::TryElsewhere)));
        if front.is_some() || matches!(self.stage, RunStage::Submitted(_)) {
            self.trouble.refusal = Some(NodeRefusal { host: self.nodes[node.index()].host.clone(), refusal });
        }
        front.is_some()
    }

    pub fn refusal(&self) -> Option<&StartRefusal> {
        self.trouble.refusal.as_ref().map(|it| &it.refusal)
    }

    /// A front hears when its nodes fall silent and come back. The log of a submitted job is for the job's own output.
    pub fn tell_front_of(&mut self, is_meant: impl Fn(&str) -> bool, report: Option<&Report>) {
        let (Some(front), Some(report)) = (self.front(), report) else { return };
        for node in self.open_nodes(is_meant) {
            self.actions.push(RunAction::Tell(front, ToFront::Report(node, report.clone())));
        }
    }

    fn may_have_processes_on(&self, host: &str) -> bool {
        !self.steps.is_empty() || !self.open_nodes(|other| other == host).is_empty()
    }

    /// Call it ahead of [`Self::lose_host`], for a host that has gone down by itself.
    pub fn suspect_of_loss(&mut self, host: &str, via: Via, runs_on_node: u32) {
        if self.halted.is_none() && !self.is_suspended() && self.may_have_processes_on(host) {
            self.trouble.loss = Some(SuspectedLoss { via, runs_on_node });
        }
    }

    pub fn lose_host(&mut self, host: &str, reason: &str, orphans: Orphans, now: Instant) {
        // A launch command's job is never run again, and a step is covered by its job.
        if matches!(self.stage, RunStage::Submitted(_)) && self.may_have_processes_on(host) {
            // Ranks that are writing a checkpoint keep their time.
            let since = if self.is_stopped { now + self.grace.long } else { now };
            let remnant = HostRemnant {
                host: host.into(),
                ends: since + orphans.expected,
                ends_at_the_latest: since + orphans.longest,
            };
            self.trouble.remnants.push(remnant);
        }
        self.halt(EndCause::NodeLost, format!("lost {}: {reason}", printable(host)));
        for node in self.open_nodes(|other| other == host) {
            self.hear(node, Report::Lost(reason.into()), now);
        }
    }

    /// The pool is stopping, and must not wait for a silent host until that is lost.
    pub fn stop_waiting_after_grace(&mut self, now: Instant) {
        if self.trouble.pool_stop == PoolStop::NotBegun {
            self.trouble.pool_stop = PoolStop::GraceUntil(now + self.grace.long);
        }
    }

    pub fn check_remnants(&mut self, hosts: &HostTable, host_timeout: Duration, now: Instant) {
        if matches!(self.trouble.pool_stop, PoolStop::GraceUntil(at) if at <= now) {
            self.trouble.pool_stop = PoolStop::GraceIsOver;
        }
        if self.trouble.pool_stop == PoolStop::GraceIsOver {
            let is_new = |name: &&String| self.trouble.remnants.iter().all(|remnant| remnant.host != **name);
            let names = self.grant.nodes().iter().map(|node| &node.name);
            for host in names.filter(|name| hosts.is_silent(name)).filter(is_new).cloned().collect::<Vec<_>>() {
                self.lose_host(&host, "it is silent", Orphans::of_lost_node(Duration::MAX, host_timeout), now);
            }
        }
        self.trouble.remnants.retain_mut(|remnant| {
            let known = hosts.find(&remnant.host);
            if known.own_contact == Contact::Fresh {
                remnant.ends = remnant.ends_at_the_latest;
            }
            // A host that has only been given up for the pool's stop still has the same agent.
            let is_seen_gone = known.own_contact == Contact::Sound && self.trouble.pool_stop != PoolStop::GraceIsOver;
            now < remnant.ends && !is_seen_gone
        });
    }

    pub fn has_remnants(&self) -> bool {
        !self.trouble.remnants.is_empty()
    }

    /// A pool that stops leaves the waiting to its next start.
    pub fn awaits_remnants(&self) -> bool {
        self.has_remnants() && self.trouble.pool_stop == PoolStop::NotBegun
    }

    /// `at` is the time since 1970.
    pub fn remnant(&self, now: Instant, at: Duration) -> Option<Remnant> {
        let remnants = &self.trouble.remnants;
        Some(Remnant {
            nodes: remnants.iter().map(|remnant| remnant.host.clone()).collect(),
            since: micros(at),
            expected: micros(remnants.iter().map(|remnant| remnant.ends).max()? - now),
            longest: micros(remnants.iter().map(|remnant| remnant.ends_at_the_latest).max()? - now),
        })
    }

    /// `is_ending` says of a fabric that its hosts are being taken away, which is no job's doing.
    pub fn blame(&self, is_ending: impl Fn(Via) -> bool) -> Option<Blame> {
        if let Some(NodeRefusal { host, refusal }) = &self.trouble.refusal {
            let place = format!("on {}: ", printable(host));
            let reason = refusal.message.strip_prefix(&place).unwrap_or(&refusal.message).into();
            return Some(Blame::Refused { node: host.clone(), reason, has_begun: self.trouble.has_rank_ended });
        } else if let Some(loss) = &self.trouble.loss {
            return (!is_ending(loss.via)).then_some(Blame::Lost { runs_on_node: loss.runs_on_node });
        }
        let RunStage::Submitted(submitted) = &self.stage else { return None };
        let cause = submitted.driver.job.verdict().causes.first()?;
        if let StopCause::Rank { ending, host } = cause
            && let Some(reason) = submitted.explain_missing(ending)
        {
            return Some(Blame::Refused { node: host.clone(), reason, has_begun: true });
        }
        match cause {
            StopCause::Rank { host, .. } | StopCause::Aborted { host, .. } | StopCause::Deserted { host, .. } => {
                Some(Blame::Failed { node: host.clone() })
            }
            _ => None,
        }
    }
}
