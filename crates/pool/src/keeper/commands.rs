//! What the keeper does for the controller.

use super::Keeper;
use super::account::Account;
use super::callers::Front;
use super::lesson::Lesson;
use super::log::Log;
use super::run::{Driver, Run, status_of};
use crate::door::Caller;
use crate::grant::Grant;
use crate::journal::format::{Cause, Ending};
use crate::protocol::{Command, KeeperState, News, ToFront, Verdict};
use muster_job::Job;
use muster_model::resources::{Allocation, RunId};
use muster_model::{printable, status};
use std::time::Instant;

impl Keeper {
    pub(super) fn obey(&mut self, caller: Caller, command: Command, now: Instant) {
        match command {
            Command::Greet => self.greet(caller),
            _ if self.controller != Ok(caller) => {}
            Command::Configure(cluster, description) => {
                (self.cluster, self.description) = (*cluster, description.map(|it| *it))
            }
            Command::Learn(job, submission) => _ = self.lessons.insert(job, Lesson::new(&submission)),
            Command::Forget(job) => _ = self.lessons.remove(&job),
            Command::Start { run, attempt, allocation, ticket } => {
                if let Err((cause, status, message)) = self.begin(run, attempt, self.grant(&allocation), ticket, now) {
                    let ending =
                        Ending { at: crate::micros(crate::wall_clock()), cause, status, message: message.into() };
                    self.deliver(Verdict { run, attempt, ending });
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
            Command::Dismiss(ticket, cause) => {
                let refusal = ToFront::Halt(status_of(cause), cause.words().1.into());
                self.queued.remove(&ticket).into_iter().for_each(|front| self.door.send(front, &refusal));
            }
            Command::Settle(run) => _ = self.verdicts.remove(&run),
            Command::Close => self.is_closing = true,
        }
    }

    fn greet(&mut self, caller: Caller) {
        std::mem::replace(&mut self.controller, Ok(caller)).into_iter().for_each(|earlier| self.door.dismiss(earlier));
        self.lessons.clear();
        let state = KeeperState {
            nodes: self.hosts.nodes().cloned().collect(),
            description: self.description.clone(),
            runs: self.keys.iter().map(|(&id, key)| (id, self.runs[key].attempt)).collect(),
            verdicts: self.verdicts.values().cloned().collect(),
            tickets: self.queued.keys().copied().collect(),
        };
        self.tell_controller(&News::State(Box::new(state)));
    }

    fn grant(&self, allocation: &Allocation) -> Grant {
        Grant::new(&self.cluster, allocation, |name| &self.hosts.find(name).0)
    }

    /// Changes a run, and the launches inside it.
    fn with_steps(&mut self, id: RunId, mut change: impl FnMut(&mut Run)) {
        let Some(&key) = self.keys.get(&id) else { return };
        for key in [key].into_iter().chain(self.runs[&key].steps.clone()) {
            self.touch(key).into_iter().for_each(&mut change);
        }
    }

    fn begin(
        &mut self,
        id: RunId,
        attempt: u32,
        grant: Grant,
        ticket: Option<u64>,
        now: Instant,
    ) -> Result<(), (Cause, Option<u8>, String)> {
        let front = ticket.map(|ticket| self.queued.remove(&ticket));
        if let Some((name, reason)) = grant.nodes().iter().find_map(|node| Some((&node.name, node.lost.as_ref()?))) {
            let problem = format!("lost {}: {reason}", printable(name));
            front
                .flatten()
                .into_iter()
                .for_each(|front| self.door.send(front, &ToFront::Halt(status::INTERNAL, problem.clone())));
            return Err((Cause::NodeLost, None, problem));
        }
        if let Some(front) = front {
            let front = front.ok_or((Cause::Cancelled, None, "its launch command has ended".into()))?;
            self.door.send(front, &ToFront::Granted { grant: Box::new(grant.clone()), busy: Vec::new() });
            let key = self.add(Run::new(id, attempt, grant, Driver::Front { front: Some(front), conclusion: None }));
            self.fronts.insert(front, Front::Driving(key));
            return Ok(());
        }
        let lesson =
            self.lessons.get(&id.job).expect("a job is taught before it starts").as_ref().map_err(String::clone);
        let name = muster_job::name(self.next_key);
        let launched = lesson.and_then(|lesson| lesson.launch(id, attempt, &grant, self.folder.path(), name));
        let refused = |problem| (Cause::Failed, Some(status::REFUSED), problem);
        let (launch, warnings) = launched.map_err(refused)?;
        let mut log = Log::new(self.folder.log_of(id));
        warnings
            .iter()
            .filter(|_| !launch.supervision.quiet)
            .for_each(|warning| log.say(&format!("warning: {warning}")));
        let hosts: Vec<_> = launch.places.iter().map(|place| place.host.clone()).collect();
        let account = Account::open(&launch, now).map_err(refused)?;
        let keeps_own_time = launch.supervision.stacks && launch.supervision.time_limit.is_some();
        let driver = Driver::Keeper { job: Box::new(Job::start(launch, now)), log, account };
        let mut run = Run::new(id, attempt, grant, driver);
        run.keeps_own_time = keeps_own_time;
        let key = self.add(run);
        self.place(key, hosts.into_iter());
        Ok(())
    }
}
