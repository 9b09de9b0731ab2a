//! What the keeper does for launch commands that drive their own jobs on its agents.

use super::{KeeperAction, KeeperCore};
use crate::keeper::protocol::{FromFront, KeeperEvent, ToFront};
use crate::keeper::run::ActiveRun;
use muster_io::ClientId;
use muster_message::{JobKey, StartRefusal};
use muster_model::resources::RunId;
use muster_model::status;

/// How far a launch command has come.
#[derive(Clone, Debug)]
pub enum FrontStage {
    Waiting {
        attach_token: u64,
        /// Why the last nodes that it was given could not start it.
        refusal: Option<StartRefusal>,
    },
    Driving(JobKey),
}

impl KeeperCore {
    pub(super) fn hear_front(&mut self, client: ClientId, message: FromFront) {
        match (message, self.fronts.get(&client).cloned()) {
            (FromFront::Queue, None) => self.queue(client),
            (FromFront::Enter(id), None) => self.enter(client, id),
            (FromFront::FindStep(number), Some(FrontStage::Driving(key))) => self.find_step(client, key, number),
            (FromFront::AskStep(demand), Some(FrontStage::Driving(key))) => self.ask_for_step(key, *demand),
            (FromFront::StepStarted { name, nodes, tasks }, Some(FrontStage::Driving(key))) => {
                self.record_step_start(key, name, nodes, tasks);
            }
            (FromFront::Open { hosts, wants_stacks }, Some(FrontStage::Driving(key))) => {
                if self.runs.get(&key).is_some_and(|run| hosts.iter().all(|host| run.has_node(host))) {
                    self.place(key, hosts);
                    self.change(key, |run| run.wants_stacks = wants_stacks);
                } else {
                    // The job has been ended or has shrunk, while the front was planning.
                    self.actions.push(KeeperAction::Dismiss(client));
                    self.lose_front(client);
                }
            }
            (FromFront::Order(to, order), Some(FrontStage::Driving(key))) => {
                self.change(key, |run| run.order(to, order))
            }
            (FromFront::Meet(call), Some(FrontStage::Driving(key))) => self.serve_meeting(key, call),
            (FromFront::RanksEnded(endings), Some(FrontStage::Driving(key))) => {
                self.change(key, |run| run.add_ranks(&endings));
            }
            (FromFront::Concluded(status, message), Some(FrontStage::Driving(key))) => {
                self.change(key, |run| run.conclude(status, message));
            }
            _ => {}
        }
    }

    fn queue(&mut self, client: ClientId) {
        if self.queued.len() > self.room {
            return self.tell_front(client, ToFront::Crowded);
        }
        let attach_token = self.fresh_number();
        self.let_wait(client, attach_token, None);
        self.tell_front(client, ToFront::AttachToken(attach_token));
    }

    pub(super) fn let_wait(&mut self, client: ClientId, attach_token: u64, refusal: Option<StartRefusal>) {
        self.queued.insert(attach_token, client);
        self.fronts.insert(client, FrontStage::Waiting { attach_token, refusal });
    }

    fn enter(&mut self, client: ClientId, id: RunId) {
        let Some(&parent) = self.keys.get(&id) else {
            return self.tell_front(client, ToFront::Halt(status::REFUSED, format!("job {id} is not running")));
        };
        let job = &self.runs[&parent];
        let granted = self.granted(parent);
        let mut step = ActiveRun::relayed(id, job.attempt, job.grant.clone(), client);
        step.parent = Some(parent);
        if job.is_suspended() {
            step.suspend(self.now);
        }
        self.tell_front(client, granted);
        let key = JobKey(self.fresh_number());
        self.add(key, step);
        self.fronts.insert(client, FrontStage::Driving(key));
    }

    /// What a launch inside the job is told of it.
    pub(super) fn granted(&self, job: JobKey) -> ToFront {
        let job = &self.runs[&job];
        let all = job.steps.iter().map(|step| &self.runs[step]).chain([job]);
        let busy = all.flat_map(ActiveRun::busy_hosts).cloned().collect();
        ToFront::Granted { grant: Box::new(job.grant.clone()), busy, time_left: job.time_left(self.now) }
    }

    pub(super) fn lose_front(&mut self, client: ClientId) {
        match self.fronts.remove(&client) {
            Some(FrontStage::Waiting { attach_token, .. }) if self.queued.remove(&attach_token).is_some() => {
                self.tell_controller(KeeperEvent::Left(attach_token));
            }
            Some(FrontStage::Driving(key)) => self.change(key, ActiveRun::lose_front),
            _ => {}
        }
    }
}
