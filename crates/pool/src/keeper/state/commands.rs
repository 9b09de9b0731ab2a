//! What the keeper does for the controller.

use super::fronts::FrontStage;
use super::{ControllerLink, KeeperAction, KeeperCore};
use crate::journal::format::EndCause;
use crate::keeper::loaded_job::{Attempt, LoadedJob, StartFailure};
use crate::keeper::protocol::{Command, KeeperEvent, KeeperState, ToFront};
use crate::keeper::run::{ActiveRun, status_of};
use muster_io::ClientId;
use muster_message::JobKey;
use muster_model::resources::Allocation;
use muster_model::{printable, status};
use muster_plan::Grant;
use std::time::Duration;

impl KeeperCore {
    pub(super) fn obey(&mut self, client: ClientId, command: Command) {
        let now = self.now;
        match command {
            Command::Greet => self.greet(client),
            _ if self.controller != ControllerLink::Connected(client) => {}
            Command::Configure(cluster, description) => {
                self.cluster = *cluster;
                self.description = description.map(|description| *description);
            }
            Command::Load { job, spec, has_run_since, is_inherited } => {
                self.loaded_jobs.insert(job, spec.map(|spec| LoadedJob::new(*spec, has_run_since, is_inherited)));
            }
            Command::Forget(job) => {
                if matches!(self.loaded_jobs.remove(&job), Some(Ok(loaded)) if loaded.has_script()) {
                    self.actions.push(KeeperAction::RemoveScripts(job));
                }
            }
            Command::Start { run, attempt, allocation, time_limit, attach_token } => {
                let this = Attempt { run, number: attempt, key: JobKey(self.fresh_number()) };
                let grant = self.grant(&allocation);
                let begun = match attach_token {
                    Some(attach_token) => self.begin_attached(this, grant, time_limit, attach_token),
                    None => self.begin_submitted(this, grant, time_limit),
                };
                if let Err(failure) = begun {
                    self.deliver(failure.verdict(run, attempt, self.wall_clock));
                }
            }
            Command::Reallocate(run, allocation) => {
                let grant = self.grant(&allocation);
                self.change_with_steps(run, |run| run.reallocate(grant.clone()));
                self.ask_waiting_steps_anew(run);
            }
            Command::Suspend(run) => self.change_with_steps(run, |run| run.suspend(now)),
            Command::Resume(run) => self.change_with_steps(run, |run| run.resume(now)),
            Command::Halt(run, EndCause::TimedOut) => {
                if let Some(&key) = self.keys.get(&run) {
                    self.change(key, |run| run.take_controllers_time_limit(now));
                }
            }
            Command::Halt(run, cause) => self.change_with_steps(run, |run| {
                run.halt_for(cause);
                if cause == EndCause::PoolStopped {
                    run.stop_waiting_after_grace(now);
                }
            }),
            Command::Signal(run, signal, target) => self.signal(run, signal, target),
            Command::LimitTime(run, left) => {
                if let Some(&key) = self.keys.get(&run) {
                    self.change(key, |run| run.move_time_limit(left, now));
                }
            }
            Command::Dismiss(attach_token, cause) => {
                if let Some(front) = self.queued.remove(&attach_token) {
                    let halt = match self.fronts.get(&front) {
                        Some(FrontStage::Waiting { refusal: Some(refusal), .. }) if cause == EndCause::Failed => {
                            ToFront::Halt(refusal.status, refusal.message.clone())
                        }
                        _ => ToFront::Halt(status_of(cause), cause.words().1.into()),
                    };
                    self.tell_front(front, halt);
                }
            }
            Command::Settle(run) => {
                self.verdicts.remove(&run);
                self.step_records.extract_if((run, 0)..=(run, u32::MAX), |_, _| true).for_each(drop);
            }
            Command::LetGo(terms) => {
                if let Some(worker) = self.hosts.worker_with(terms).filter(|worker| self.workers.contains(worker)) {
                    self.let_leave(Some(worker));
                }
            }
            Command::Close => self.is_closed = true,
        }
    }

    fn greet(&mut self, client: ClientId) {
        if let ControllerLink::Connected(earlier) = self.controller {
            self.actions.push(KeeperAction::Dismiss(earlier));
        }
        if self.is_stopping {
            // The new controller waits for an answer, and starts another keeper when this one has gone.
            self.controller = ControllerLink::AbsentSince(self.now);
            return;
        }
        self.controller = ControllerLink::Connected(client);
        self.loaded_jobs.clear();
        let state = KeeperState {
            nodes: self.hosts.nodes().cloned().collect(),
            awaits_nodes: self.config.awaits_nodes,
            description: self.description.clone(),
            runs: self.keys.iter().map(|(&id, key)| (id, self.runs[key].attempt)).collect(),
            steps: self.step_records.iter().map(|(&(run, _), (attempt, step))| (run, *attempt, step.clone())).collect(),
            verdicts: self.verdicts.values().cloned().collect(),
            attach_tokens: self.queued.keys().copied().collect(),
            host_timeout: self.config.host_timeout,
            linger: self.config.linger,
            now: self.wall_clock,
        };
        self.tell_controller(KeeperEvent::State(Box::new(state)));
    }

    fn grant(&self, allocation: &Allocation) -> Grant {
        Grant::new(&self.cluster, allocation, |name| self.hosts.find(name).node.granted())
    }

    /// Why no run can start on these nodes, if so.
    fn check_nodes(&self, grant: &Grant) -> Result<(), StartFailure> {
        if self.is_stopping {
            return Err(StartFailure::new(EndCause::PoolStopped, EndCause::PoolStopped.words().1));
        }
        for node in grant.nodes() {
            if let Some(reason) = self.hosts.why_unusable(&node.name) {
                return Err(StartFailure::new(EndCause::NodeLost, format!("lost {}: {reason}", printable(&node.name))));
            }
        }
        Ok(())
    }

    fn begin_attached(
        &mut self,
        attempt: Attempt,
        grant: Grant,
        time_limit: Option<Duration>,
        attach_token: u64,
    ) -> Result<(), StartFailure> {
        let front = self.queued.remove(&attach_token);
        if let Err(failure) = self.check_nodes(&grant) {
            if let Some(front) = front {
                self.tell_front(front, ToFront::Halt(status::INTERNAL, failure.message.clone()));
            }
            return Err(failure);
        }
        let front = front.ok_or_else(|| StartFailure::new(EndCause::Cancelled, "its launch command has ended"))?;
        let time_left = grant.time_left(time_limit, self.wall_clock);
        self.tell_front(front, ToFront::Granted { grant: Box::new(grant.clone()), busy: Vec::new(), time_left });
        let mut run = ActiveRun::relayed(attempt.run, attempt.number, grant, front);
        run.attach_token = Some(attach_token).filter(|_| self.hosts.nodes().len() > 1);
        run.limit_time(time_limit, self.now);
        self.add(attempt.key, run);
        self.fronts.insert(front, FrontStage::Driving(attempt.key));
        Ok(())
    }

    fn begin_submitted(
        &mut self,
        attempt: Attempt,
        grant: Grant,
        time_limit: Option<Duration>,
    ) -> Result<(), StartFailure> {
        self.check_nodes(&grant)?;
        let loaded = self.loaded_jobs.get(&attempt.run.job).expect("a job is loaded before it starts");
        let loaded = loaded.as_ref().map_err(|problem| StartFailure::held(problem.clone()))?;
        let preparation = loaded.prepare(attempt, &grant, time_limit, &self.config.folder, &self.config.own_name)?;
        let warned = loaded.warned();
        let mut run = ActiveRun::submitted(attempt.run, attempt.number, grant, preparation);
        run.batch_warning = warned;
        run.limit_time(time_limit, self.now);
        self.add(attempt.key, run);
        Ok(())
    }
}
