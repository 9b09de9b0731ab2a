//! The end of the pool, or of some of its nodes. The jobs get the time for a checkpoint, and are then left waiting.

use super::Keeper;
use super::hosts::LEAVING;
use crate::journal::format::Cause;
use crate::protocol::{KeeperEvent, ToFront, ToWorker};
use muster_io::ClientId;
use muster_model::printable;
use muster_model::resources::RunId;
use std::time::Instant;

impl Keeper {
    /// Ends all jobs and starts no more. The keeper goes on until they are over.
    pub(super) fn stop(&mut self) {
        if std::mem::replace(&mut self.is_stopping, true) {
            return;
        }
        self.tell_controller(&KeeperEvent::Stopping);
        self.touched.extend(self.runs.keys());
        self.runs.values_mut().for_each(|run| run.evict(Cause::PoolStopped, Cause::PoolStopped.words().1.into()));
    }

    /// The hosts of this worker, or the keeper's own, are about to be taken away.
    pub(super) fn let_leave(&mut self, worker: Option<ClientId>) {
        if worker.is_none() && self.workers.is_empty() {
            return self.stop();
        } else if !self.hosts.leaving.insert(worker) {
            return;
        }
        for name in self.hosts.reached_by(worker) {
            for (&key, run) in self.runs.iter_mut().filter(|(_, run)| run.has_node(&name)) {
                run.evict(Cause::NodeLost, format!("lost {}: {LEAVING}", printable(&name)));
                self.touched.insert(key);
            }
            self.tell_controller(&KeeperEvent::Lost { node: name, reason: LEAVING.into() });
        }
    }

    /// Lets go of the workers that are leaving, once no run needs them.
    pub(super) fn release_workers(&mut self, now: Instant) {
        for worker in self.hosts.leaving.iter().flatten().copied().collect::<Vec<_>>() {
            let is_served_by_it = |name: &String| self.hosts.find(name).1.worker == Some(worker);
            if !self.runs.values().any(|run| run.grant.nodes().iter().any(|node| is_served_by_it(&node.name))) {
                self.listener.send(worker, &ToWorker::Close);
                self.lose_worker(worker, LEAVING, now);
            }
        }
    }

    /// For a user whose pool has no controller. Without ids it means all jobs.
    pub(super) fn cancel(&mut self, caller: ClientId, targets: &[RunId]) {
        let is_meant = |id: &RunId| targets.is_empty() || targets.contains(id) || targets.contains(&id.job.into());
        for id in self.keys.keys().copied().filter(is_meant).collect::<Vec<_>>() {
            self.with_steps(id, |run| run.halt(Cause::Cancelled, Cause::Cancelled.words().1.into()));
        }
        self.listener.send(caller, &ToFront::Released);
    }
}
