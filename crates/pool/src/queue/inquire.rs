//! Questions whose answers need the scheduler.

use super::Queue;
use crate::job_table::State;
use crate::journal::format::Micros;
use crate::micros;
use crate::protocol::{NodeRow, Reply, Status};
use muster_model::JobSpec;
use muster_model::resources::{JobId, NEVER, RunId, Time};
use std::collections::{BTreeMap, HashSet};

fn if_ever(time: Time) -> Option<Micros> {
    (time != NEVER).then(|| micros(time))
}

impl Queue {
    pub fn forecast(&mut self, job: &JobSpec) -> Result<Reply, String> {
        let mut job = job.clone();
        self.resolve(&mut job)?;
        let spec = self.validate(&job)?;
        let answer = self.scheduler.forecast(&spec, self.now).map_err(|refusal| refusal.to_string())?;
        let queueing = &spec.queueing;
        let is_open = |&(_, on): &(_, _)| self.job_table.entry(on).is_ok_and(|entry| entry.counts().unfinished() > 0);
        let start = match queueing.held || queueing.dependencies.on.iter().any(is_open) {
            true => NEVER,
            false => answer.start.max(self.now + queueing.delay.unwrap_or_default()),
        };
        let (parts, grant) = (self.parts(&answer.allocation).into(), Box::new(self.grant(&answer.allocation)));
        Ok(Reply::Forecast {
            start: if_ever(start),
            is_now: start <= self.now,
            parts,
            grant,
            preempted: answer.victims,
        })
    }

    pub fn why(&self, target: RunId) -> Result<Reply, String> {
        let row = self.job_table.row(target, self.job_table.entry_of(target)?);
        if let Some(obstacle) = self.obstacles.get(&target.job).filter(|_| row.state == State::Pending) {
            let how = if row.is_held { "is held" } else { "cannot start" };
            return Ok(Reply::Why { reason: format!("it {how}, since {}", obstacle.reason), expected: None });
        }
        Ok(match (self.scheduler.why(target, self.now), row.ending) {
            (Ok(why), _) => Reply::Why { reason: why.wait.to_string(), expected: why.expected.and_then(if_ever) },
            (_, Some(ending)) if row.state != State::Completed => {
                Reply::Why { reason: ending.message.into(), expected: None }
            }
            _ => Reply::Why { reason: "it waits for nothing".into(), expected: None },
        })
    }

    /// Of the jobs before `first`, those that have ended since this moment or are worth waiting for. One that is held,
    /// or waits for one that is, counts only if somebody has retried or released it.
    pub fn active_since(&self, first: JobId, at: Micros) -> Vec<RunId> {
        let mut kept_back = HashSet::new();
        for (id, entry) in self.job_table.entries().take_while(|(id, _)| *id < first) {
            let counts = entry.counts();
            let is_kept_back = || {
                let waits_for_such = self.scheduler.awaited_by(id).any(|on| kept_back.contains(&on));
                !self.revived.contains(&id)
                    && (entry.flags.is_held || self.obstacles.contains_key(&id) || waits_for_such)
            };
            if counts.unfinished() > 0 && counts.unfinished() == counts[State::Pending] && is_kept_back() {
                kept_back.insert(id);
            }
        }
        self.job_table.active_since(first, at, |id, _| !kept_back.contains(&id))
    }

    /// The jobs that cannot run as they are stored.
    pub fn obstructed(&self) -> Vec<JobId> {
        let mut ids: Vec<_> = self.obstacles.keys().copied().collect();
        ids.sort_unstable();
        ids
    }

    /// Without what only the controller knows.
    pub fn status(&self) -> Status {
        let (selector, mut held) = (self.scheduler.selector(), BTreeMap::<_, Vec<_>>::new());
        for (id, holding) in selector.holdings() {
            for part in self.parts(&holding.allocation) {
                held.entry(part.node.clone()).or_default().push((id, part, holding.pause.is_some()));
            }
        }
        let cluster = selector.cluster();
        let row = |node: &muster_model::resources::ClusterNode| {
            let (kind, mut runs) = (&cluster.kinds[node.kind], held.remove(&*node.name).unwrap_or_default());
            runs.sort_by_key(|(id, ..)| *id);
            let mut devices = BTreeMap::new();
            kind.devices.iter().for_each(|device| *devices.entry(device.name.clone()).or_default() += device.units);
            NodeRow {
                name: node.name.clone(),
                cpus: kind.usable_cpus(),
                megabytes: kind.memory,
                devices: devices.into_iter().collect(),
                is_drained: node.drained,
                lost: self.nodes[&node.name].lost.clone(),
                ends: node.ends.map(micros),
                runs,
            }
        };
        Status {
            host: String::new(),
            controller: 0,
            keeper: 0,
            policy: cluster.policy.clone(),
            cluster_file: self.description.as_ref().map(|description| description.path.clone()),
            counts: self.job_table.counts(),
            nodes: cluster.nodes.iter().map(row).collect(),
            reservations: self.job_table.reservations.clone().into_iter().collect(),
            journal_error: None,
        }
    }
}
