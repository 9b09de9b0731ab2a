//! The end of the pool, or of some of its nodes. The jobs get the time for a checkpoint, and are then left waiting.

use super::{KeeperAction, KeeperCore};
use crate::journal::format::EndCause;
use crate::keeper::hosts::{LEAVING, Via};
use crate::keeper::protocol::{KeeperEvent, ToFront, ToWorker};
use muster_io::ClientId;
use muster_model::printable;
use muster_model::resources::RunId;
use std::time::Duration;

impl KeeperCore {
    /// Ends all jobs and starts no more. The keeper goes on until they are over.
    pub(super) fn stop(&mut self) {
        if self.is_stopping {
            return;
        }
        self.is_stopping = true;
        self.tell_controller(KeeperEvent::Stopping);
        for (&key, run) in &mut self.runs {
            run.evict(EndCause::PoolStopped, EndCause::PoolStopped.words().1.into());
            run.stop_waiting_after_grace(self.now);
            self.touched.insert(key);
        }
    }

    /// The hosts of this fabric are about to be taken away.
    pub(super) fn let_leave(&mut self, via: Via) {
        if via.is_none() && self.workers.is_empty() {
            return self.stop();
        } else if !self.hosts.leaving.insert(via) {
            return;
        }
        for name in self.hosts.behind(via).filter(|known| !known.is_lost()).map(|known| &known.node.name) {
            for (&key, run) in self.runs.iter_mut().filter(|(_, run)| run.has_node(name)) {
                run.evict(EndCause::NodeLost, format!("lost {}: {LEAVING}", printable(name)));
                self.touched.insert(key);
            }
        }
        self.review_hosts();
    }

    /// Lets go of the workers that are leaving, once no run needs them.
    pub(super) fn release_workers(&mut self) {
        let leaving: Vec<_> = self.hosts.leaving.iter().flatten().copied().collect();
        for worker in leaving {
            let is_its_node = |node: &muster_plan::GrantedNode| self.hosts.find(&node.name).route.via == Some(worker);
            if !self.runs.values().any(|run| run.grant.nodes().iter().any(is_its_node)) {
                self.actions.push(KeeperAction::TellHosts(Some(worker), ToWorker::Close));
                self.lose_worker(worker, LEAVING, Duration::ZERO);
            }
        }
    }

    /// For a user whose pool has no controller. Without ids it means all jobs.
    pub(super) fn cancel(&mut self, client: ClientId, targets: &[RunId]) {
        let is_meant = |id: &RunId| targets.is_empty() || targets.contains(id) || targets.contains(&id.job.into());
        let meant: Vec<_> = self.keys.keys().copied().filter(is_meant).collect();
        for id in meant {
            self.change_with_steps(id, |run| run.halt_for(EndCause::Cancelled));
        }
        self.tell_front(client, ToFront::Released);
    }
}
