//! What the keeper does for fronts and workers.

use super::Keeper;
use super::hosts::Route;
use super::run::{Driver, Run};
use crate::protocol::{FromFront, FromWorker, KeeperEvent, ToFront, ToWorker};
use muster_io::ClientId;
use muster_message::JobKey;
use muster_model::resources::RunId;
use muster_model::status;
use std::time::Instant;

#[derive(Clone, Copy, Debug)]
pub enum Front {
    /// With its attach token.
    Waiting(u64),
    Driving(JobKey),
}

impl Keeper {
    pub(super) fn hear_front(&mut self, caller: ClientId, message: FromFront, now: Instant) {
        match (message, self.fronts.get(&caller).copied()) {
            (FromFront::Queue, None) if self.queued.len() > self.listener.room() => {
                self.listener.send(caller, &ToFront::Crowded)
            }
            (FromFront::Queue, None) => {
                let attach_token = muster_node::random();
                self.queued.insert(attach_token, caller);
                self.fronts.insert(caller, Front::Waiting(attach_token));
                self.listener.send(caller, &ToFront::AttachToken(attach_token));
            }
            (FromFront::Enter(id), None) => self.enter(caller, id, now),
            (FromFront::Open(hosts), Some(Front::Driving(key))) => {
                if self.runs.get(&key).is_some_and(|run| hosts.iter().all(|host| run.has_node(host))) {
                    self.place(key, hosts.into_iter());
                } else {
                    // The job has been ended or has shrunk, while the front was planning.
                    self.listener.flush();
                    self.listener.dismiss(caller);
                    self.lose_front(caller);
                }
            }
            (FromFront::Order(to, order), Some(Front::Driving(key))) => {
                self.touch(key).into_iter().zip([(to, order)]).for_each(|(run, (to, order))| run.order(to, order));
            }
            (FromFront::Concluded(status, message), Some(Front::Driving(key))) => {
                self.touch(key).into_iter().for_each(|run| run.conclude(status, message.clone()));
            }
            _ => {}
        }
    }

    fn enter(&mut self, caller: ClientId, id: RunId, now: Instant) {
        let Some((&parent, job)) = self.keys.get(&id).map(|key| (key, &self.runs[key])) else {
            return self.listener.send(caller, &ToFront::Halt(status::REFUSED, format!("job {id} is not running")));
        };
        let all = job.steps.iter().map(|step| &self.runs[step]).chain([job]);
        let busy = all.flat_map(Run::busy_hosts).cloned().collect();
        let time_left = job.grant.time_left(job.time_is_up.map(|at| at.saturating_duration_since(now)));
        self.listener.send(caller, &ToFront::Granted { grant: Box::new(job.grant.clone()), busy, time_left });
        let mut step =
            Run::new(id, job.attempt, job.grant.clone(), Driver::Front { front: Some(caller), conclusion: None });
        step.parent = Some(parent);
        step.suspend(job.is_suspended(), now);
        let key = self.add(step);
        self.fronts.insert(caller, Front::Driving(key));
    }

    pub(super) fn ask_for_stacks(&mut self, caller: ClientId, id: RunId) {
        let run = self.keys.get(&id).copied().and_then(|key| self.touch(key));
        if let Err(problem) = run.ok_or("is not running").and_then(|run| run.ask_for_stacks(caller)) {
            self.listener.send(caller, &ToFront::Halt(status::REFUSED, format!("job {id} {problem}")));
        }
    }

    pub(super) fn lose_front(&mut self, caller: ClientId) {
        match self.fronts.remove(&caller) {
            Some(Front::Waiting(attach_token)) if self.queued.remove(&attach_token).is_some() => {
                self.tell_controller(&KeeperEvent::Left(attach_token))
            }
            Some(Front::Driving(key)) => self.touch(key).into_iter().for_each(Run::lose_front),
            _ => {}
        }
    }

    pub(super) fn hear_worker(&mut self, caller: ClientId, message: FromWorker, now: Instant) {
        if self.workers.contains(&caller) {
            self.heartbeat.heard(caller);
        }
        match message {
            FromWorker::Join(hosts) => {
                let nodes = hosts.iter().map(|(_, node)| node.clone()).collect();
                let welcome = self.hosts.add(Some(caller), hosts).map(|()| self.hosts.fabric.settings().host_timeout);
                if welcome.is_ok() {
                    self.workers.insert(caller);
                    self.heartbeat.heard(caller);
                    self.tell_controller(&KeeperEvent::Joined(nodes));
                }
                self.listener.send(caller, &ToWorker::Welcome(welcome));
            }
            FromWorker::Report(key, node, report) => self.report(key, node, report, now),
            FromWorker::Lost(host, reason) => {
                self.lose_hosts(|route| route == Route { worker: Some(caller), host }, &reason, now)
            }
            FromWorker::Leaving => self.let_leave(Some(caller)),
            FromWorker::Beat => {}
        }
    }

    pub(super) fn check_workers(&mut self, now: Instant) {
        let Some(silent) = self.heartbeat.beat(now) else { return };
        for worker in silent {
            self.listener.dismiss(worker);
            self.lose_worker(worker, "'muster pool join' has fallen silent", now);
        }
        for &worker in &self.workers {
            self.listener.send(worker, &ToWorker::Beat);
        }
    }

    pub(super) fn lose_worker(&mut self, caller: ClientId, reason: &str, now: Instant) {
        self.hosts.leaving.remove(&Some(caller));
        self.heartbeat.forget(caller);
        if self.workers.remove(&caller) {
            self.lose_hosts(|route| route.worker == Some(caller), reason, now);
        }
    }
}
