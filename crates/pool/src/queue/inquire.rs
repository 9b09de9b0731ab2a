//! Questions whose answers need the scheduler.

use super::Queue;
use crate::book::State;
use crate::journal::format::Micros;
use crate::micros;
use crate::protocol::{NodeRow, Reply, Status};
use crate::submission::Submission;
use muster_model::resources::{NEVER, RunId, Time};
use std::collections::BTreeMap;

fn if_ever(time: Time) -> Option<Micros> {
    (time != NEVER).then(|| micros(time))
}

impl Queue {
    pub fn forecast(&mut self, submission: &Submission) -> Result<Reply, String> {
        let spec = self.vet(&submission.work()?, false)?;
        let answer = self.scheduler.forecast(&spec, self.now).map_err(|refusal| refusal.to_string())?;
        let queueing = &spec.queueing;
        let is_open = |&(_, on): &(_, _)| self.book.entry(on).is_ok_and(|entry| entry.tally().unfinished() > 0);
        let start = match queueing.held || queueing.dependencies.on.iter().any(is_open) {
            true => NEVER,
            false => answer.start.max(self.now + queueing.delay.unwrap_or_default()),
        };
        let (parts, grant) = (self.parts(&answer.allocation).into(), Box::new(self.grant(&answer.allocation)));
        Ok(Reply::Forecast { start: if_ever(start), is_now: start <= self.now, parts, grant })
    }

    pub fn why(&self, target: RunId) -> Result<Reply, String> {
        let row = self.book.row(target, self.book.entry_of(target)?);
        Ok(match (self.scheduler.why(target, self.now), row.ending) {
            (Ok(why), _) => Reply::Why { reason: why.wait.to_string(), expected: why.expected.and_then(if_ever) },
            (_, Some(ending)) if row.state != State::Completed => {
                Reply::Why { reason: ending.message.into(), expected: None }
            }
            _ => Reply::Why { reason: "it waits for nothing".into(), expected: None },
        })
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
                cpus: kind.cpus(),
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
            tally: self.book.tally(),
            nodes: cluster.nodes.iter().map(row).collect(),
            reservations: self.book.reservations.clone().into_iter().collect(),
            trouble: None,
        }
    }
}
