//! What an attempt that has gone wrong means for the next: where that may start, when, and whether at all.
//!
//! - A node that has refused to start a job is kept from it, and the attempt does not count. If all nodes that could
//!   hold the job refuse, the fault is the job's.
//! - A retry waits for a node on which it has not failed, as long as one in service could hold it.
//! - No attempt starts while processes of the last may be left on a node that is out of reach.
//!
//! Refusals are not journalled, since it costs nothing to meet them again.

use super::Queue;
use crate::journal::format::{Record, Remnant, SetbackRecord, Stage};
use crate::nodes::Contact;
use muster_model::resources::{JobId, RunId, Time};
use muster_model::{hostlist, printable, ranges};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

/// A run fails when this many nodes have gone down under it.
pub(super) const MOST_LOSSES: u32 = 3;
/// A run remembers no more of the nodes on which it has failed.
const MOST_FAILED_ON: usize = 64;
/// Runs that have lost a node together are spread over no more groups of nodes than this.
const MOST_GROUPS: u32 = 16;

/// A refused job waits for a lost node for the pool's timeout, and at least this long.
const SHORTEST_ABSENCE: Duration = Duration::from_secs(60);

/// Which nodes count as others that could run a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Counting {
    InService,
    AlsoJustLost,
}

/// The nodes that have refused to start one job.
#[derive(Debug, Default)]
struct Refusals {
    /// With each one's latest reason.
    reasons: BTreeMap<String, String>,
    by_run: HashMap<RunId, Vec<String>>,
    /// Every node has given this reason, so further elements need not try them all.
    own_fault: Option<String>,
}

/// Every `count`th of the pool's nodes, from the one at `index` on.
#[derive(Clone, Copy, Debug)]
struct NodeGroup {
    index: u32,
    count: u32,
}

/// What the queue remembers of setbacks beside the journal.
#[derive(Debug, Default)]
pub(super) struct Setbacks {
    refusals: BTreeMap<JobId, Refusals>,
    /// By node, the job that it has last refused and why, until a job completes there.
    last_refusals: HashMap<String, (JobId, String)>,
    /// Where each run that has one loss left is to start.
    groups: HashMap<RunId, NodeGroup>,
    next_group: u32,
    /// The lost nodes for which refused jobs still wait, and until when.
    just_lost: HashMap<String, Time>,
    /// The nodes have changed since the scheduler was told what to avoid.
    pub are_stale: bool,
}

impl Queue {
    /// A silent node counts, since it is expected back soon. So does any node while the scheduler is being rebuilt.
    fn could_run_without(&mut self, job: JobId, names: &[String], counts: Counting) -> bool {
        let returns = |name: &str| {
            let is_awaited = counts == Counting::AlsoJustLost && self.setbacks.just_lost.contains_key(name);
            (is_awaited || self.nodes[name].contact == Contact::Silent) && !self.job_table.drained.contains(name)
        };
        self.scheduler.could_hold_without(job, names, returns, self.now).unwrap_or(true)
    }

    /// A broken node would otherwise go through all jobs in the moment for which the sound ones are away.
    pub(super) fn await_return_of(&mut self, node: String) {
        self.setbacks.just_lost.insert(node, self.now + self.host_timeout.max(SHORTEST_ABSENCE));
    }

    /// When [`Self::steer_all`] has work.
    pub(super) fn steering_deadline(&self) -> Option<Time> {
        if self.setbacks.are_stale { Some(self.now) } else { self.setbacks.just_lost.values().min().copied() }
    }

    /// Notes that the node has refused to start the run, and says whether another node may yet do it.
    pub(super) fn take_refusal(&mut self, run: RunId, node: String, reason: String) -> bool {
        let refusals = self.setbacks.refusals.entry(run.job).or_default();
        let mut tried = refusals.by_run.remove(&run).unwrap_or_default();
        if refusals.own_fault.as_ref() == Some(&reason) || tried.contains(&node) {
            return false;
        }
        tried.push(node.clone());
        let agreeing = refusals.reasons.iter().filter(|(_, other)| **other == reason).map(|(name, _)| name);
        let ruled_out: Vec<_> = agreeing.chain(&tried).cloned().collect();
        let is_nodes_fault = self.could_run_without(run.job, &ruled_out, Counting::AlsoJustLost);
        let refusals = self.setbacks.refusals.entry(run.job).or_default();
        if is_nodes_fault {
            refusals.by_run.insert(run, tried);
            refusals.reasons.insert(node.clone(), reason.clone());
            let first = self.setbacks.last_refusals.insert(node.clone(), (run.job, reason.clone()));
            if first.is_none_or(|(_, earlier)| earlier != reason) {
                self.output.notes.push(format!("{node} is kept from job {}: {reason}", run.job));
            }
        } else {
            refusals.reasons.retain(|_, other| *other != reason);
            self.setbacks.last_refusals.retain(|_, (_, other)| *other != reason);
            refusals.own_fault = Some(reason);
        }
        is_nodes_fault
    }

    /// The run has been started, and was not refused. Call it while the run still holds its nodes.
    pub(super) fn clear_refusals(&mut self, run: RunId, has_completed: bool) {
        self.setbacks.groups.remove(&run);
        if let Some(refusals) = self.setbacks.refusals.get_mut(&run.job) {
            refusals.by_run.remove(&run);
            refusals.own_fault.take_if(|_| has_completed);
        }
        if has_completed && !self.setbacks.last_refusals.is_empty() {
            for part in self.job_table.run(run).into_iter().flat_map(|run| &run.parts) {
                self.setbacks.last_refusals.remove(&*part.node);
            }
        }
    }

    pub(super) fn forget_refusals_of(&mut self, job: JobId) {
        self.setbacks.refusals.remove(&job);
    }

    /// The node has come back, or a user has put it back into service, so it may have been mended.
    pub(super) fn forget_refusals_by(&mut self, node: &str) {
        self.setbacks.last_refusals.remove(node);
        self.setbacks.just_lost.remove(node);
        for refusals in self.setbacks.refusals.values_mut() {
            refusals.own_fault = None;
            refusals.reasons.remove(node);
            for tried in refusals.by_run.values_mut() {
                tried.retain(|other| other != node);
            }
        }
    }

    /// Records what the run's present attempt adds, unless a controller that died has done so. Gives the run's losses.
    pub(super) fn add_setback(
        &mut self,
        id: RunId,
        is_loss: bool,
        failed_on: Vec<String>,
        remnant: Option<Remnant>,
    ) -> u32 {
        let attempt = self.job_table.run(id).map_or(0, |run| run.attempts);
        let mut setbacks = self.job_table.setbacks(id).cloned().unwrap_or_default();
        if setbacks.attempt == attempt || (!is_loss && failed_on.is_empty() && remnant.is_none()) {
            return setbacks.losses;
        }
        setbacks.failed_on.retain(|node| !failed_on.contains(node));
        setbacks.failed_on.extend(failed_on);
        setbacks.failed_on.drain(..setbacks.failed_on.len().saturating_sub(MOST_FAILED_ON));
        let losses = setbacks.losses + u32::from(is_loss);
        let setbacks = SetbackRecord { attempt, losses, remnant, ..setbacks };
        self.record(Record::Setbacks { job: id.job.0, element: id.element, setbacks });
        losses
    }

    /// Parts the runs that were on a lost node, so that one which brings nodes down does not take the others with it a
    /// last time. Their verdicts come one after another.
    pub(super) fn part_from_neighbours(&mut self, run: RunId, runs_on_node: u32) {
        let count = runs_on_node.min(self.arrivals.len() as u32).min(MOST_GROUPS);
        for _ in 0..if count > 1 { count } else { 0 } {
            self.setbacks.next_group = self.setbacks.next_group.wrapping_add(1);
            let group = NodeGroup { index: self.setbacks.next_group % count, count };
            if self.could_run_without(run.job, &self.outside(group), Counting::InService) {
                self.setbacks.groups.insert(run, group);
                return;
            }
        }
    }

    fn outside(&self, group: NodeGroup) -> Vec<String> {
        let others = self.arrivals.iter().zip(0..).filter(|(_, at)| at % group.count != group.index);
        others.map(|(name, _)| name.clone()).collect()
    }

    /// Tells the scheduler what the run, which has just ended or been requeued, and its job must now avoid.
    pub(super) fn steer(&mut self, run: RunId) {
        if self.setbacks.refusals.contains_key(&run.job) || self.job_table.setbacks(run).is_some() {
            let barred = self.steer_job(run.job);
            self.steer_run(run, &barred);
        }
        // The last of a job's remnants decides, and finding that once a round is enough.
        self.setbacks.are_stale |= self.job_table.setbacks(run).is_some_and(|it| it.remnant.is_some());
    }

    /// The same for every job, if the nodes have changed.
    pub(super) fn steer_all(&mut self) {
        let given_up = self.setbacks.just_lost.extract_if(|_, until| *until <= self.now).count();
        if !std::mem::take(&mut self.setbacks.are_stale) && given_up == 0 {
            return;
        }
        let refused = self.setbacks.refusals.values().flat_map(|refusals| refusals.by_run.keys().copied());
        let whole_jobs = self.setbacks.refusals.keys().map(|&job| RunId::from(job));
        let runs: BTreeSet<_> = self.job_table.runs_with_setbacks().chain(refused).chain(whole_jobs).collect();
        for runs in Vec::from_iter(runs).chunk_by(|one, other| one.job == other.job) {
            let job = runs[0].job;
            let barred = self.steer_job(job);
            for &run in runs {
                self.steer_run(run, &barred);
            }
            let ends = self.waiting_remnants(job).map(|remnant| self.end_of(remnant));
            if let Some(until) = ends.max() {
                self.scheduler.defer(job, until, self.now);
            }
        }
    }

    /// Gives the nodes that the whole job is kept from.
    fn steer_job(&mut self, job: JobId) -> Vec<String> {
        // Failures count only once their retries have run, so those must not be left until the end of the array.
        if let Some(most) = self.max_fails(job) {
            self.scheduler.limit_overtaking(job, most.saturating_sub(1) as usize);
        }
        let Some(refusals) = self.setbacks.refusals.get(&job) else { return Vec::new() };
        let mut barred: Vec<_> = refusals.reasons.keys().cloned().collect();
        if !self.could_run_without(job, &barred, Counting::AlsoJustLost) {
            barred.clear();
        }
        self.scheduler.keep_job_from(job, barred.clone());
        barred
    }

    fn steer_run(&mut self, run: RunId, barred: &[String]) {
        if self.job_table.run(run).is_none_or(|run| run.stage != Stage::Waiting) {
            return;
        }
        let refusals = self.setbacks.refusals.get(&run.job).and_then(|refusals| refusals.by_run.get(&run));
        let refused = refusals.cloned().unwrap_or_default();
        let failed_on = self.job_table.setbacks(run).map(|it| it.failed_on.clone()).unwrap_or_default();
        let outside = self.setbacks.groups.get(&run).map(|&group| self.outside(group)).unwrap_or_default();
        let last = &failed_on[failed_on.len().saturating_sub(1)..];
        for unwanted in [&[&failed_on[..], &outside].concat(), &failed_on[..], last] {
            let names = [&refused[..], unwanted].concat();
            if !unwanted.is_empty() && self.could_run_without(run.job, &[&names, barred].concat(), Counting::InService)
            {
                return self.scheduler.keep_run_from(run, names);
            }
        }
        let has_others = !refused.is_empty()
            && self.could_run_without(run.job, &[&refused, barred].concat(), Counting::AlsoJustLost);
        self.scheduler.keep_run_from(run, if has_others { refused } else { Vec::new() });
    }

    fn waiting_remnants(&self, job: JobId) -> impl Iterator<Item = &Remnant> {
        let waits = |id: &RunId| self.job_table.run(*id).is_some_and(|run| run.stage == Stage::Waiting);
        self.job_table
            .setbacks_of(job.into())
            .filter(move |(id, _)| waits(id))
            .filter_map(|(_, it)| it.remnant.as_ref())
    }

    /// When the remnant must be gone.
    fn end_of(&self, remnant: &Remnant) -> Time {
        let span_on = |name: &String| match self.nodes.get(name).map(|node| &node.contact) {
            Some(Contact::Sound) => 0,
            Some(Contact::Fresh | Contact::Silent | Contact::Redialled(_)) => remnant.longest,
            Some(Contact::Gone(_)) | None => remnant.expected,
        };
        let span = remnant.nodes.iter().map(span_on).max().unwrap_or(0);
        // A clock that has been set back since an earlier start must not prolong the wait.
        let since = Time::from_micros(remnant.since);
        (if since > self.now { self.started } else { since }) + Time::from_micros(span)
    }

    /// Why a waiting job does not start yet, if its last attempt may be left somewhere.
    pub(super) fn explain_remnant(&self, job: JobId) -> Option<String> {
        let remnant = self.waiting_remnants(job).find(|remnant| self.end_of(remnant) > self.now)?;
        let names = printable(hostlist::fold(remnant.nodes.iter().map(String::as_str)));
        Some(format!("an earlier attempt may still be running on {names}, and must have ended first"))
    }

    /// A clause for each reason for which a waiting job is kept from nodes.
    pub(super) fn explain_avoidance(&self, run: RunId) -> Vec<String> {
        let reasons = self.setbacks.refusals.get(&run.job).map(|refusals| &refusals.reasons);
        let mut by_reason = BTreeMap::<Option<&String>, BTreeSet<&str>>::new();
        for node in self.scheduler.avoided_by(run) {
            by_reason.entry(reasons.and_then(|reasons| reasons.get(node))).or_default().insert(node);
        }
        let clause = |(reason, nodes): (Option<&String>, BTreeSet<&str>)| {
            let names = printable(hostlist::fold(nodes));
            match reason {
                Some(reason) => format!("it is kept from {names}, where it cannot start: {reason}"),
                None if self.setbacks.groups.contains_key(&run) => {
                    format!("it is kept from {names}, to part it from the jobs with which it has lost a node")
                }
                None => format!("it is kept from {names}, where it has failed"),
            }
        };
        by_reason.into_iter().map(clause).collect()
    }

    /// By node, which jobs it is kept from and why.
    pub(super) fn describe_refusals(&self) -> HashMap<&str, String> {
        let mut kept_from = HashMap::<&str, (BTreeSet<u32>, &str)>::new();
        let current = self.setbacks.refusals.iter().flat_map(|(job, it)| it.reasons.iter().map(move |one| (job, one)));
        let last = self.setbacks.last_refusals.iter().map(|(node, (job, reason))| (job, (node, reason)));
        for (job, (node, reason)) in current.chain(last) {
            let (jobs, latest) = kept_from.entry(node).or_default();
            jobs.insert(job.0);
            *latest = reason;
        }
        let describe = |(node, (jobs, reason))| (node, format!("kept from job {}: {reason}", ranges::fold(jobs)));
        kept_from.into_iter().map(describe).collect()
    }
}
