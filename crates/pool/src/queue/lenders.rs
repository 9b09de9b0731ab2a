//! The nodes that `pool join` has lent on terms: draining them ahead of their end, and letting them go when idle.
//!
//! The queue takes them out of service before the keeper hears of it, so no job is sent to a node that is leaving.

use super::Queue;
use crate::journal::format::ShareRecord;
use crate::nodes::{Contact, JoinTerms};
use crate::protocol::Command;
use muster_api::Change;
use muster_model::hostlist;
use muster_model::resources::Time;
use std::collections::{BTreeMap, HashMap, HashSet};

/// The nodes of one `pool join` that have not left.
#[derive(Debug)]
pub(super) struct Loan {
    pub terms: JoinTerms,
    pub nodes: Vec<String>,
    pub ends: Option<Time>,
    pub has_run_jobs: bool,
}

#[derive(Debug, Default)]
struct Use {
    /// `None` if it has had a job since the last review.
    idle_since: Option<Time>,
    has_run_jobs: bool,
}

/// What the queue remembers of loans. A new controller begins to count their idle time anew.
#[derive(Debug, Default)]
pub(super) struct Lenders {
    /// By the id of their terms.
    uses: HashMap<u64, Use>,
    /// The nodes that take no more jobs, with the reason.
    closing: HashMap<String, &'static str>,
}

impl Lenders {
    pub fn why_closing(&self, node: &str) -> Option<String> {
        self.closing.get(node).map(|reason| reason.to_string())
    }

    /// For a node that joins anew.
    pub fn reopen(&mut self, node: &str) {
        self.closing.remove(node);
    }
}

impl Queue {
    pub(super) fn note_use_of(&mut self, parts: &[ShareRecord]) {
        for terms in parts.iter().filter_map(|part| self.nodes[&*part.node].terms.as_ref()) {
            self.lenders.uses.insert(terms.id, Use { idle_since: None, has_run_jobs: true });
        }
    }

    /// Whether the node has come on terms and has gone again, as it was meant to.
    pub fn has_left(&self, name: &str) -> bool {
        self.nodes.get(name).is_some_and(|node| node.terms.is_some() && node.contact.is_gone())
    }

    pub(super) fn loans(&self) -> Vec<Loan> {
        let mut loans = BTreeMap::new();
        for node in self.nodes.values().filter(|node| !node.contact.is_gone()) {
            let Some(terms) = &node.terms else { continue };
            let has_run_jobs = self.lenders.uses.get(&terms.id).is_some_and(|it| it.has_run_jobs);
            let new = || Loan { terms: terms.clone(), nodes: Vec::new(), ends: node.ends, has_run_jobs };
            loans.entry(terms.id).or_insert_with(new).nodes.push(node.name.clone());
        }
        loans.into_values().collect()
    }

    pub(super) fn busy_nodes(&self) -> HashSet<String> {
        let selector = self.scheduler.selector();
        let ids: HashSet<_> =
            selector.holdings().flat_map(|(_, it)| it.allocation.shares()).map(|(id, _)| id).collect();
        ids.into_iter().map(|id| selector.cluster().node(id).name.clone()).collect()
    }

    pub(super) fn review_lenders(&mut self) {
        let loans = self.loans();
        self.follow_loans(&loans);
        self.lenders.uses.retain(|id, _| loans.iter().any(|loan| loan.terms.id == *id));
        let busy = if loans.is_empty() { HashSet::new() } else { self.busy_nodes() };
        for loan in loans {
            if !self.is_wanted(&loan) {
                self.close_nodes(&loan.nodes, "its allocation is no longer wanted");
            } else if loan.ends.is_some_and(|ends| self.now + loan.terms.drain_ahead >= ends) {
                self.close_nodes(&loan.nodes, "its allocation is about to end");
            }
            let is_busy = loan.nodes.iter().any(|name| busy.contains(name));
            let its_use = self.lenders.uses.entry(loan.terms.id).or_default();
            its_use.idle_since = (!is_busy).then_some(its_use.idle_since.unwrap_or(self.now));
            if let Some(reason) = its_use.idle_since.and_then(|since| self.reason_to_leave(&loan, since)) {
                self.let_go(&loan, reason);
            }
        }
    }

    fn reason_to_leave(&self, loan: &Loan, idle_since: Time) -> Option<&'static str> {
        let timeout = loan.terms.idle_timeout?;
        if loan.nodes.iter().all(|name| self.lenders.closing.contains_key(name)) {
            self.lenders.closing.get(loan.nodes.first()?).copied()
        } else if loan.nodes.iter().all(|name| self.job_table.drained.contains(name)) {
            Some("it has been drained")
        } else {
            (self.now - idle_since >= timeout).then_some("it has been idle for its --idle-timeout")
        }
    }

    fn close_nodes(&mut self, names: &[String], reason: &'static str) {
        let is_new = |name: &&String| self.lenders.closing.insert(name.to_string(), reason).is_none();
        let new: Vec<_> = names.iter().filter(is_new).cloned().collect();
        if !new.is_empty() {
            let hosts = hostlist::fold(new.iter().map(String::as_str));
            self.output.notes.push(format!("{hosts} takes no more jobs, since {reason}"));
            new.iter().for_each(|name| self.announce_node(Change::Drained, name));
            self.update_services(&new);
        }
    }

    /// Its jobs, if it has any, get the time for a checkpoint and are requeued.
    pub(super) fn let_go(&mut self, loan: &Loan, reason: &str) {
        self.output.commands.push(Command::LetGo(loan.terms.id));
        self.change_contact(&loan.nodes, &Contact::Gone(reason.into()));
        self.note_departure(loan, reason);
    }
}
