//! Questions whose answers need the scheduler.

use super::Queue;
use crate::job_table::{reservation_row, shares};
use crate::journal::format::Micros;
use crate::micros;
use crate::nodes::{Contact, Node};
use muster_api::{
    Active, ActiveJobs, ApiError, DeviceTotals, Explanation, JobRef, JobState, NodeJob, NodeRow, NodeState, PoolStatus,
    Prospect, ReportPage, Sealed,
};
use muster_model::resources::{Cluster, ClusterNode, JobId, Memory, NEVER, Policy, RunId, Time, WaitReason};
use muster_model::{JobSpec, hostlist, printable};
use muster_select::{Refusal, Wait};
use std::collections::{BTreeMap, HashSet};

fn describe(policy: &Policy) -> String {
    let mut text = format!("{}, {}", policy.selector, policy.parameters);
    text.extend(policy.preemption.map(|how| format!(", preemption by {how:?}").to_lowercase()));
    text.extend(policy.gang.as_ref().map(|gang| format!(", gang slices of {} s", gang.slice.as_secs())));
    text
}

fn if_ever(time: Time) -> Option<Micros> {
    (time != NEVER).then(|| micros(time))
}

/// Names those of the nodes that are silent, or that the pool tries to reach again.
fn out_of_reach<'a>(nodes: impl Iterator<Item = &'a Node>) -> Option<String> {
    let absent = nodes.filter(|node| matches!(node.contact, Contact::Silent | Contact::Redialled(_)));
    let names = hostlist::fold(absent.map(|node| node.name.as_str()));
    (!names.is_empty()).then(|| format!("the pool waits to hear from {}", printable(names)))
}

impl Queue {
    pub fn forecast(&mut self, mut job: JobSpec) -> Result<Prospect, ApiError> {
        job.check().and_then(|()| self.resolve(&mut job)).map_err(ApiError::refused)?;
        let Some(demand) = self.validate_or_await(&job).map_err(ApiError::refused)? else {
            return Err(ApiError::refused(
                "the pool's present nodes cannot hold the job, so it would wait for others to join",
            ));
        };
        let answer = self.scheduler.forecast(&demand, self.now).map_err(ApiError::refused)?;
        let queueing = &demand.queueing;
        let is_open = |on| self.job_table.counts_of(on).is_ok_and(|counts| counts.unfinished() > 0);
        let start = if queueing.held || queueing.dependencies.awaited().any(is_open) {
            NEVER
        } else {
            answer.start.max(self.now.saturating_add(queueing.delay.unwrap_or_default()))
        };
        Ok(Prospect {
            start: if_ever(start),
            now: start <= self.now,
            nodes: shares(&self.parts(&answer.allocation)),
            grant: Sealed::new(&self.grant(&answer.allocation)),
            preempts: answer.victims.into_iter().map(JobRef).collect(),
        })
    }

    pub fn why(&self, target: RunId) -> Result<Explanation, ApiError> {
        let row = self.job_table.row(target, self.job_table.entry_of(target)?);
        let because = |reason| Explanation { reason, expected_start: None };
        if let Some(obstacle) = self.obstacles.get(&target.job).filter(|_| row.state == JobState::Pending) {
            let how = if row.held { "is held" } else { "cannot start" };
            return Ok(because(format!("it {how}, since {}", obstacle.reason)));
        }
        Ok(match (self.scheduler.why(target, self.now), row.message) {
            (Ok(why), _) => {
                let remnant = self.explain_remnant(target.job).filter(|_| why.wait == Wait::BeginTime);
                let mut clauses = vec![remnant.unwrap_or_else(|| self.describe_wait(&why.wait))];
                clauses.extend(self.explain_avoidance(target));
                if matches!(why.wait, Wait::Nodes(_)) {
                    clauses.extend(out_of_reach(self.nodes.values()));
                }
                clauses.extend(self.explain_supply(target.job));
                Explanation { reason: clauses.join("; "), expected_start: why.expected.and_then(if_ever) }
            }
            (_, Some(message)) if row.state != JobState::Completed => because(message),
            _ => {
                let held = row.nodes.iter().filter(|_| row.state == JobState::Running);
                let absent = out_of_reach(held.filter_map(|share| self.nodes.get(&share.name)));
                because(absent.unwrap_or_else(|| "it waits for nothing".into()))
            }
        })
    }

    fn describe_wait(&self, wait: &Wait) -> String {
        let has_nodes = || self.cluster().nodes.iter().any(|node| !node.drained);
        match wait {
            _ if !self.awaits_nodes() => wait.to_string(),
            Wait::Impossible(_) | Wait::Nodes(_) if !has_nodes() => "it waits for nodes to join the pool".into(),
            Wait::Impossible(Refusal::Never(shortage)) => format!("it waits for more nodes, since {shortage}"),
            Wait::Impossible(refusal) => format!("it waits for other nodes, since {refusal}"),
            _ => wait.to_string(),
        }
    }

    /// Of the earlier jobs, those that have ended since the moment or are worth waiting for. One that is held,
    /// or waits for one that is, counts only if somebody has retried or released it.
    pub fn active(&self, request: Active) -> ActiveJobs {
        let mut kept_back = HashSet::new();
        for (id, entry) in self.job_table.entries().take_while(|(id, _)| *id < request.before) {
            let counts = entry.counts();
            let is_kept_back = || {
                let waits_for_such = self.scheduler.awaited_by(id).any(|on| kept_back.contains(&on));
                !self.revived.contains(&id)
                    && (entry.flags.is_held || self.obstacles.contains_key(&id) || waits_for_such)
            };
            if counts.unfinished() > 0 && counts.unfinished() == counts[JobState::Pending] && is_kept_back() {
                kept_back.insert(id);
            }
        }
        self.job_table.active_among(request, |id, _| !kept_back.contains(&id))
    }

    /// Adds to the job table's page why its jobs wait, and the cluster's names.
    pub fn complete_report(&self, page: &mut ReportPage) {
        let cluster = self.cluster();
        page.cluster.clone_from(&cluster.name);
        page.default_partition = cluster.partition(None).ok().flatten().map(|partition| partition.name.clone());
        page.has_partitions = !cluster.partitions.is_empty();
        for demand in page.terms.iter_mut().flat_map(|terms| &mut terms.demands) {
            demand.memory = self.scheduler.selector().memory_of(demand).filter(|&memory| memory != Memory::NONE);
        }
        for job in page.jobs.iter_mut().filter(|job| job.state == JobState::Pending) {
            let lacks_nodes = job.waits_for.is_none() && self.obstacles.contains_key(&job.id);
            job.waits_for =
                if lacks_nodes { Some(WaitReason::Nodes) } else { self.scheduler.wait_reason(job.run_id()) };
            if let Some(details) = &mut job.details {
                details.dependencies = self.scheduler.open_dependencies(job.id);
            }
        }
    }

    pub fn cluster(&self) -> &Cluster {
        self.scheduler.selector().cluster()
    }

    /// The jobs that cannot run as they are stored.
    pub fn obstructed(&self) -> Vec<JobId> {
        let mut ids: Vec<_> = self.obstacles.keys().copied().collect();
        ids.sort_unstable();
        ids
    }

    /// Without what only the controller knows.
    pub fn status(&self) -> PoolStatus {
        let selector = self.scheduler.selector();
        let mut by_node = BTreeMap::<_, Vec<_>>::new();
        for (id, holding) in selector.holdings() {
            for share in shares(&self.parts(&holding.allocation)) {
                let job = NodeJob { id: id.job, element: id.element, suspended: holding.pause.is_some(), share };
                by_node.entry(job.share.name.clone()).or_default().push(job);
            }
        }
        let cluster = selector.cluster();
        let mut refusals = self.describe_refusals();
        let row = |node: &ClusterNode| {
            self.node_row(node, by_node.remove(&node.name).unwrap_or_default(), refusals.remove(&*node.name))
        };
        PoolStatus {
            policy: describe(&cluster.policy),
            cluster_file: self.description.as_ref().map(|description| description.path.clone()),
            nodes: cluster.nodes.iter().map(row).collect(),
            reservations: self.job_table.reservations.iter().map(|(name, it)| reservation_row(name, it)).collect(),
            awaits_nodes: self.awaits_nodes(),
            standstill: self.lasting_standstill(),
            ..PoolStatus::default()
        }
    }

    fn node_row(&self, node: &ClusterNode, mut jobs: Vec<NodeJob>, refusal: Option<String>) -> NodeRow {
        jobs.sort_by_key(NodeJob::run_id);
        let kind = &self.scheduler.selector().cluster().kinds[node.kind];
        let mut units = BTreeMap::<&str, u64>::new();
        for device in &kind.devices {
            *units.entry(&device.name).or_default() += device.units;
        }
        let totals = |(name, units): (&str, u64)| {
            let held = jobs.iter().flat_map(|job| &job.share.gres).filter(|device| device.name == name);
            DeviceTotals { name: name.into(), units, used: held.map(|device| device.units).sum() }
        };
        let contact = &self.nodes[&node.name].contact;
        let reason = contact.why_lost().map(Into::into).or(self.lenders.why_closing(&node.name)).or(refusal);
        let state = match (node.drained, jobs.is_empty()) {
            _ if contact.why_lost().is_some() => NodeState::Lost,
            _ if *contact == Contact::Silent => NodeState::Silent,
            (true, true) => NodeState::Drained,
            (true, false) => NodeState::Draining,
            (false, true) => NodeState::Idle,
            (false, false) => NodeState::Busy,
        };
        NodeRow {
            name: node.name.clone(),
            state,
            reason,
            ends: node.ends.map(micros),
            cpus: kind.usable_cpus(),
            cpus_used: NodeRow::busy_cpus(&jobs).len(),
            mem: kind.memory,
            mem_used: jobs.iter().map(|job| job.share.mem).sum(),
            gres: units.into_iter().map(totals).collect(),
            jobs,
        }
    }
}
