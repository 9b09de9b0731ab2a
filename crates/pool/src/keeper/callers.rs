//! What the keeper does for fronts and wings.

use super::Keeper;
use super::hosts::Route;
use super::run::{Driver, Run};
use crate::door::Caller;
use crate::protocol::{FromFront, FromWing, News, ToFront, ToWing};
use crate::wing::Pulse;
use muster_message::JobKey;
use muster_model::resources::RunId;
use muster_model::status;
use std::time::Instant;

#[derive(Clone, Copy, Debug)]
pub enum Front {
    /// With its ticket.
    Waiting(u64),
    Driving(JobKey),
}

impl Keeper {
    pub(super) fn hear_front(&mut self, caller: Caller, message: FromFront, now: Instant) {
        match (message, self.fronts.get(&caller).copied()) {
            (FromFront::Queue, None) if self.queued.len() > self.door.room() => {
                self.door.send(caller, &ToFront::Crowded)
            }
            (FromFront::Queue, None) => {
                let ticket = muster_node::random();
                self.queued.insert(ticket, caller);
                self.fronts.insert(caller, Front::Waiting(ticket));
                self.door.send(caller, &ToFront::Ticket(ticket));
            }
            (FromFront::Enter(id), None) => self.enter(caller, id, now),
            (FromFront::Open(hosts), Some(Front::Driving(key))) => {
                if self.runs.get(&key).is_some_and(|run| hosts.iter().all(|host| run.has_node(host))) {
                    self.place(key, hosts.into_iter());
                } else {
                    // The job has been ended or has shrunk, while the front was planning.
                    self.door.flush();
                    self.door.dismiss(caller);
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

    fn enter(&mut self, caller: Caller, id: RunId, now: Instant) {
        let Some((&parent, job)) = self.keys.get(&id).map(|key| (key, &self.runs[key])) else {
            return self.door.send(caller, &ToFront::Halt(status::REFUSED, format!("job {id} is not running")));
        };
        let all = job.steps.iter().map(|step| &self.runs[step]).chain([job]);
        let busy = all.flat_map(Run::busy_hosts).cloned().collect();
        let time_left = job.grant.time_left(job.time_is_up.map(|at| at.saturating_duration_since(now)));
        self.door.send(caller, &ToFront::Granted { grant: Box::new(job.grant.clone()), busy, time_left });
        let mut step =
            Run::new(id, job.attempt, job.grant.clone(), Driver::Front { front: Some(caller), conclusion: None });
        step.parent = Some(parent);
        step.suspend(job.is_suspended(), now);
        let key = self.add(step);
        self.fronts.insert(caller, Front::Driving(key));
    }

    pub(super) fn ask_for_stacks(&mut self, caller: Caller, id: RunId) {
        let run = self.keys.get(&id).copied().and_then(|key| self.touch(key));
        if let Err(problem) = run.ok_or("is not running").and_then(|run| run.ask_for_stacks(caller)) {
            self.door.send(caller, &ToFront::Halt(status::REFUSED, format!("job {id} {problem}")));
        }
    }

    pub(super) fn lose_front(&mut self, caller: Caller) {
        match self.fronts.remove(&caller) {
            Some(Front::Waiting(ticket)) if self.queued.remove(&ticket).is_some() => {
                self.tell_controller(&News::Left(ticket))
            }
            Some(Front::Driving(key)) => self.touch(key).into_iter().for_each(Run::lose_front),
            _ => {}
        }
    }

    pub(super) fn hear_wing(&mut self, caller: Caller, message: FromWing, now: Instant) {
        self.wings.get_mut(&caller).into_iter().for_each(|pulse| pulse.heard(now));
        match message {
            FromWing::Join(hosts) => {
                let nodes = hosts.iter().map(|(_, node)| node.clone()).collect();
                let welcome = self.hosts.add(Some(caller), hosts).map(|()| self.hosts.fabric.settings().host_timeout);
                if let Ok(patience) = welcome {
                    self.wings.insert(caller, Pulse::new(patience, now));
                    self.tell_controller(&News::Joined(nodes));
                }
                self.door.send(caller, &ToWing::Welcome(welcome));
            }
            FromWing::Report(key, node, report) => self.report(key, node, report, now),
            FromWing::Lost(host, reason) => {
                self.lose_hosts(|route| route == Route { wing: Some(caller), host }, &reason, now)
            }
            FromWing::Leaving => self.let_leave(Some(caller)),
            FromWing::Beat => {}
        }
    }

    pub(super) fn mind_wings(&mut self, now: Instant) {
        let silent: Vec<_> = self.wings.iter().filter(|(_, pulse)| pulse.is_dead(now)).map(|(&wing, _)| wing).collect();
        for wing in silent {
            self.door.dismiss(wing);
            self.lose_wing(wing, "'muster pool join' has fallen silent", now);
        }
        for (&wing, pulse) in &mut self.wings {
            if pulse.beats(now) {
                self.door.send(wing, &ToWing::Beat);
            }
        }
    }

    pub(super) fn lose_wing(&mut self, caller: Caller, reason: &str, now: Instant) {
        self.hosts.leaving.remove(&Some(caller));
        if self.wings.remove(&caller).is_some() {
            self.lose_hosts(|route| route.wing == Some(caller), reason, now);
        }
    }
}
