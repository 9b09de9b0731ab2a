//! What the keeper does for the controller.

use super::Keeper;
use super::account::Account;
use super::callers::Front;
use super::loaded_job::{Attempt, LoadedJob, Prepared, StartFailure};
use super::log::Log;
use super::run::{Driver, Run, status_of};
use crate::grant::Grant;
use crate::journal::format::{Cause, Ending};
use crate::protocol::{Command, KeeperEvent, KeeperState, ToFront, Verdict};
use muster_io::ClientId;
use muster_job::Job;
use muster_message::JobKey;
use muster_model::resources::{Allocation, RunId};
use muster_model::{printable, status};
use std::time::{Duration, Instant};

impl Keeper {
    pub(super) fn obey(&mut self, caller: ClientId, command: Command, now: Instant) {
        match command {
            Command::Greet => self.greet(caller, now),
            _ if self.controller != Ok(caller) => {}
            Command::Configure(cluster, description) => {
                (self.cluster, self.description) = (*cluster, description.map(|it| *it))
            }
            Command::Load { job, spec, has_run_since, is_inherited } => {
                self.loaded_jobs.insert(job, spec.map(|spec| LoadedJob::new(*spec, has_run_since, is_inherited)));
            }
            Command::Forget(job) => {
                if self.loaded_jobs.remove(&job).is_some_and(|loaded_job| loaded_job.is_ok_and(|it| it.has_script())) {
                    let _ = std::fs::remove_dir_all(self.folder.scripts_of(job));
                }
            }
            Command::Start { run, attempt, allocation, time_limit, attach_token } => {
                let begun = self.begin(run, attempt, self.grant(&allocation), time_limit, attach_token, now);
                if let Err(StartFailure { cause, status, message, next }) = begun {
                    let ending =
                        Ending { at: crate::micros(crate::wall_clock()), cause, status, message: message.into() };
                    self.deliver(Verdict { run, attempt, ending, next });
                }
            }
            Command::Reallocate(run, allocation) => {
                let grant = self.grant(&allocation);
                self.with_steps(run, |run| run.reallocate(grant.clone()));
            }
            Command::Suspend(run) => self.with_steps(run, |run| run.suspend(true, now)),
            Command::Resume(run) => self.with_steps(run, |run| run.suspend(false, now)),
            Command::Halt(run, Cause::TimedOut)
                if self.keys.get(&run).is_some_and(|key| self.runs[key].keeps_own_time) => {}
            Command::Halt(run, cause) => self.with_steps(run, |run| run.halt(cause, cause.words().1.into())),
            Command::Dismiss(attach_token, cause) => {
                let refusal = ToFront::Halt(status_of(cause), cause.words().1.into());
                self.queued.remove(&attach_token).into_iter().for_each(|front| self.listener.send(front, &refusal));
            }
            Command::Settle(run) => _ = self.verdicts.remove(&run),
            Command::Close => self.is_closing = true,
        }
    }

    fn greet(&mut self, caller: ClientId, now: Instant) {
        std::mem::replace(&mut self.controller, Ok(caller))
            .into_iter()
            .for_each(|earlier| self.listener.dismiss(earlier));
        if self.is_stopping {
            // The new controller waits for an answer, and starts another keeper when this one has gone.
            self.controller = Err(now);
            return;
        }
        self.loaded_jobs.clear();
        let state = KeeperState {
            nodes: self.hosts.nodes().collect(),
            description: self.description.clone(),
            runs: self.keys.iter().map(|(&id, key)| (id, self.runs[key].attempt)).collect(),
            verdicts: self.verdicts.values().cloned().collect(),
            attach_tokens: self.queued.keys().copied().collect(),
        };
        self.tell_controller(&KeeperEvent::State(Box::new(state)));
    }

    fn grant(&self, allocation: &Allocation) -> Grant {
        Grant::new(&self.cluster, allocation, |name| &self.hosts.find(name).0)
    }

    /// Changes a run, and the launches inside it.
    pub(super) fn with_steps(&mut self, id: RunId, mut change: impl FnMut(&mut Run)) {
        let Some(&key) = self.keys.get(&id) else { return };
        for key in [key].into_iter().chain(self.runs[&key].steps.clone()) {
            self.touch(key).into_iter().for_each(&mut change);
        }
    }

    /// Why no run can start on these nodes, if so.
    fn check_nodes(&self, grant: &Grant) -> Result<(), StartFailure> {
        if self.is_stopping {
            return Err(StartFailure::new(Cause::PoolStopped, Cause::PoolStopped.words().1));
        }
        match grant.nodes().iter().find_map(|node| Some((&node.name, self.hosts.why_unusable(&node.name)?))) {
            Some((name, reason)) => {
                Err(StartFailure::new(Cause::NodeLost, format!("lost {}: {reason}", printable(name))))
            }
            None => Ok(()),
        }
    }

    fn begin(
        &mut self,
        id: RunId,
        attempt: u32,
        grant: Grant,
        time_limit: Option<Duration>,
        attach_token: Option<u64>,
        now: Instant,
    ) -> Result<(), StartFailure> {
        let front = attach_token.map(|attach_token| self.queued.remove(&attach_token));
        if let Err(failure) = self.check_nodes(&grant) {
            if let Some(front) = front.flatten() {
                self.listener.send(front, &ToFront::Halt(status::INTERNAL, failure.message.clone()));
            }
            return Err(failure);
        }
        let time_left = grant.time_left(time_limit);
        if let Some(front) = front {
            let front = front.ok_or_else(|| StartFailure::new(Cause::Cancelled, "its launch command has ended"))?;
            self.listener
                .send(front, &ToFront::Granted { grant: Box::new(grant.clone()), busy: Vec::new(), time_left });
            let mut run = Run::new(id, attempt, grant, Driver::Front { front: Some(front), conclusion: None });
            run.time_is_up = time_limit.and_then(|limit| now.checked_add(limit));
            let key = self.add(run);
            self.fronts.insert(front, Front::Driving(key));
            return Ok(());
        }
        let loaded_job = self.loaded_jobs.get_mut(&id.job).expect("a job is taught before it starts");
        let loaded_job = loaded_job.as_mut().map_err(|problem| StartFailure::held(problem.clone()))?;
        let this = Attempt { run: id, number: attempt, key: JobKey(self.next_key), time_left };
        let Prepared { launch, warnings, follows, files } = loaded_job.prepare(this, &grant, &self.folder)?;
        let mut log = Log::new(self.folder.log_of(id), self.longest_log.clone());
        for warning in warnings.iter().filter(|_| !launch.supervision.quiet) {
            log.say(&format!("warning: {warning}"));
        }
        let hosts: Vec<_> = launch.places.iter().map(|place| place.host.clone()).collect();
        let account = Account::open(&launch, now).map_err(StartFailure::refused)?;
        let keeps_own_time = launch.supervision.stacks && launch.supervision.time_limit.is_some();
        let driver = Driver::Keeper { job: Box::new(Job::start(launch, now)), log, account };
        let mut run = Run::new(id, attempt, grant, driver);
        (run.keeps_own_time, run.follows, run.files) = (keeps_own_time, follows, files);
        run.time_is_up = time_limit.and_then(|limit| now.checked_add(limit));
        let key = self.add(run);
        self.place(key, hosts.into_iter());
        Ok(())
    }
}
