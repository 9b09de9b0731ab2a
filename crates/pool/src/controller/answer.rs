//! The controller's answer to each request.
//!
//! What a client has seen must not be undone by a crash. So a change is acknowledged, and a question about the jobs is
//! answered, only after the journal has been synced.

use super::{Asker, Controller, LONGEST_BACKLOG, Waiter};
use crate::job_table::JobTable;
use muster_api::{
    Act, Acted, Answer, ApiError, Call, ClusterStatus, Done, ErrorKind, Explanation, Incoming, PoolStatus, Progress,
    Reply, Scope, Sealed, Wait,
};
use muster_io::ClientId;
use muster_model::resources::RunId;
use std::rc::Rc;
use std::time::{Duration, Instant};

/// A request that is answered after the next sync.
#[derive(Debug)]
pub(super) enum Question {
    List(muster_api::List),
    Report(muster_api::Report),
    Describe(muster_api::Describe),
    Progress(Scope),
    Active(muster_api::Active),
    Why(muster_api::Why),
    Status,
    Nodes,
    Supply,
}

impl Waiter {
    /// Each job is looked at until it has ended, and not again.
    fn is_served(&mut self, job_table: &JobTable) -> bool {
        if job_table.counts().unfinished() == 0 {
            return true;
        }
        let has_ended = |target: RunId| {
            job_table.is_forgotten(target.job) || job_table.counts_of(target).is_ok_and(|it| it.unfinished() == 0)
        };
        while self.open.pop_if(|id| has_ended(*id)).is_some() {}
        while let Some(first) = self.open_from.as_mut().filter(|first| has_ended((**first).into())) {
            first.0 += 1;
        }
        self.open.is_empty() && self.open_from.is_none_or(|first| first >= job_table.next_id())
    }
}

impl Controller {
    pub(super) fn reply(&mut self, Asker { client, tag }: Asker, result: Result<Answer, ApiError>) {
        self.listener.send(client, &Reply { tag, result });
    }

    /// Ends a client's connection, with a last word if it still reads.
    pub(super) fn turn_away(&mut self, asker: Asker, error: ApiError) {
        self.reply(asker, Err(error));
        self.listener.flush_to(asker.client);
        self.listener.dismiss(asker.client);
        self.forget(asker.client);
    }

    pub(super) fn take_line(&mut self, client: ClientId, Incoming { tag, call }: Incoming) {
        let asker = Asker { client, tag };
        self.speakers.insert(client);
        self.last_used = Instant::now();
        match call {
            _ if self.listener.backlog(client) > LONGEST_BACKLOG => {
                self.turn_away(asker, ApiError::new(ErrorKind::TooSlow, "the answers were read too slowly"));
            }
            Ok(call) => self.take_call(asker, call),
            Err(error) if error.kind == ErrorKind::LineTooLong => self.turn_away(asker, error),
            Err(error) => self.reply(asker, Err(error)),
        }
    }

    fn take_call(&mut self, asker: Asker, call: Call) {
        let done = Box::new(Done {});
        match call {
            Call::Submit(submit) => self.submissions.push((asker, submit)),
            Call::List(list) => self.questions.push((asker, Question::List(list))),
            Call::Report(report) => self.questions.push((asker, Question::Report(report))),
            Call::Nodes(_) => self.questions.push((asker, Question::Nodes)),
            Call::Describe(describe) => self.questions.push((asker, Question::Describe(describe))),
            Call::Active(active) => self.questions.push((asker, Question::Active(active))),
            Call::Why(why) => self.questions.push((asker, Question::Why(why))),
            Call::Status(_) => self.questions.push((asker, Question::Status)),
            Call::AllocList(_) => self.questions.push((asker, Question::Supply)),
            Call::AllocAdd(add) => {
                let added =
                    self.check_reachable().and_then(|()| self.queue.add_source(*add.source, muster_node::random()));
                self.changes.push((asker, added.map(Box::new).map(Answer::AllocAdd)));
            }
            Call::AllocRemove(remove) => {
                let removed = self.queue.remove_source(remove);
                self.changes.push((asker, removed.map(|()| Answer::AllocRemove(done))));
            }
            Call::Wait(wait) => self.begin_wait(asker, wait),
            Call::Events(events) => self.new_watchers.push((asker, events.after)),
            Call::Forecast(forecast) => {
                let prospect = self.queue.forecast(*forecast.spec);
                self.reply(asker, prospect.map(Box::new).map(Answer::Forecast));
            }
            Call::Reload(reload) => {
                let reloaded = reload.description.open().and_then(|description| self.queue.reload(description));
                self.replies.push((asker, reloaded.map(|()| Answer::Reload(done))));
            }
            Call::Lease(_) => {
                self.leases.insert(asker.client);
                self.reply(asker, Ok(Answer::Lease(done)));
            }
            Call::Stop(_) => {
                self.stoppers.push(asker);
                self.stop();
            }
            Call::Act(act) => {
                let acted = self.act(act);
                self.changes.push((asker, acted.map(Box::new).map(Answer::Act)));
            }
            Call::Update(update) => {
                let updated = self.queue.update(update);
                self.changes.push((asker, updated.map(|()| Answer::Update(done))));
            }
            Call::Signal(signal) => {
                let acted = self.queue.signal(signal);
                self.replies.push((asker, acted.map(Box::new).map(Answer::Signal)));
            }
            Call::Resize(resize) => {
                let resized = self.queue.resize(resize.job.0, resize.change);
                self.changes.push((asker, resized.map(Box::new).map(Answer::Resize)));
            }
            Call::Reserve(reserve) => {
                let reserved = self.queue.reserve(reserve);
                self.changes.push((asker, reserved.map(Box::new).map(Answer::Reserve)));
            }
            Call::Unreserve(unreserve) => {
                let ended = self.queue.unreserve(unreserve.name);
                self.changes.push((asker, ended.map(|()| Answer::Unreserve(done))));
            }
            Call::Drain(drain) => {
                let drained = self.queue.drain(drain.nodes, drain.drained);
                self.changes.push((asker, drained.map(|()| Answer::Drain(done))));
            }
        }
    }

    fn check_reachable(&self) -> Result<(), ApiError> {
        if self.is_stopping {
            Err(ApiError::new(ErrorKind::Stopping, "the pool is stopping"))
        } else if self.listener.address.ports.is_empty() {
            let start = self.folder.command("pool start");
            Err(ApiError::refused(format!(
                "the pool has no port, so no other host could join it; stop it, and run '{start}'"
            )))
        } else {
            Ok(())
        }
    }

    fn act(&mut self, Act { verb, jobs, all }: Act) -> Result<Acted, ApiError> {
        if all && !jobs.is_empty() {
            return Err(ApiError::invalid("give either `jobs` or `all`"));
        }
        Ok(self.queue.act(verb, (!all).then(|| jobs.into_iter().map(|job| job.0).collect())))
    }

    fn begin_wait(&mut self, asker: Asker, Wait { jobs: scope, timeout }: Wait) {
        if let Err(error) = self.queue.job_table().count(&scope) {
            return self.reply(asker, Err(error));
        }
        let until = timeout.and_then(|timeout| Instant::now().checked_add(Duration::from_micros(timeout)));
        self.waiters.push(Waiter { asker, open: scope.named().into(), open_from: scope.from(), scope, until });
    }

    /// Makes questions of the waits that are over. While results cannot be written, only its timeout ends one.
    pub(super) fn end_waits(&mut self, now: Instant) {
        let job_table = self.queue.job_table();
        let can_write = self.journal_error.is_none();
        let is_over = |waiter: &mut Waiter| {
            (can_write && waiter.is_served(job_table)) || waiter.until.is_some_and(|at| at <= now)
        };
        for waiter in self.waiters.extract_if(.., is_over) {
            self.questions.push((waiter.asker, Question::Progress(waiter.scope)));
        }
    }

    /// Call it after an attempt to sync the journal.
    pub(super) fn answer_all(&mut self) {
        for (asker, result) in std::mem::take(&mut self.replies) {
            self.reply(asker, result);
        }
        for (asker, mut result) in std::mem::take(&mut self.changes) {
            if let Some(journal_error) = self.journal_error.as_ref().filter(|_| result.is_ok()) {
                let problem = format!(
                    "it is done, but could not be recorded, and is forgotten if the pool ends before there is room: {journal_error}"
                );
                result = Err(ApiError::new(ErrorKind::Journal, problem));
            }
            self.reply(asker, result);
        }
        for (asker, question) in std::mem::take(&mut self.questions) {
            // One read may bring thousands of questions, each with a long answer.
            let result = if self.listener.backlog(asker.client) > LONGEST_BACKLOG {
                Err(ApiError::new(ErrorKind::TooSlow, "the answers were read too slowly"))
            } else {
                self.answer(question)
            };
            self.reply(asker, result);
        }
    }

    /// While the journal cannot be written, the jobs are shown as the disk has them.
    fn job_table_on_disk(&mut self) -> Result<Option<Rc<JobTable>>, ApiError> {
        if let Some(journal_error) = self.journal_error.as_ref().filter(|_| self.job_table_on_disk.is_none()) {
            let bytes = self.journal.read_synced().ok().filter(|_| self.journal.is_in_place());
            let read = bytes.and_then(|bytes| JobTable::read(&bytes).ok());
            let (job_table, _) = read.ok_or_else(|| ApiError::new(ErrorKind::Journal, journal_error))?;
            self.job_table_on_disk = Some(Rc::new(job_table));
        }
        Ok(self.job_table_on_disk.clone())
    }

    fn status_of_queue(&self) -> PoolStatus {
        let mut status = self.queue.status();
        if let Some(standstill) = &mut status.standstill {
            standstill.is_awaited |= !self.waiters.is_empty();
        }
        status
    }

    fn answer(&mut self, question: Question) -> Result<Answer, ApiError> {
        let on_disk = self.job_table_on_disk()?;
        let job_table = on_disk.as_deref().unwrap_or(self.queue.job_table());
        Ok(match question {
            Question::List(list) => Answer::List(Box::new(job_table.list(&list)?)),
            Question::Describe(describe) => Answer::Describe(Box::new(job_table.describe(describe.id)?)),
            Question::Progress(scope) => Answer::Wait(Box::new(Progress::of(job_table.count(&scope)?))),
            Question::Active(active) if on_disk.is_some() => Answer::Active(Box::new(job_table.active(active))),
            Question::Active(active) => Answer::Active(Box::new(self.queue.active(active))),
            Question::Why(why) => Answer::Why(Box::new(match &self.journal_error {
                Some(journal_error) => Explanation {
                    reason: format!("nothing starts or is recorded, since the pool {journal_error}"),
                    expected_start: None,
                },
                None => self.queue.why(why.job.0)?,
            })),
            Question::Report(report) => {
                let mut page = job_table.report(&report, crate::micros(self.clock.now()));
                self.queue.complete_report(&mut page);
                Answer::Report(Box::new(page))
            }
            Question::Supply => Answer::AllocList(Box::new(job_table.supply.list())),
            Question::Status => {
                let mut status = self.status(job_table);
                status.nodes.retain(|node| !node.jobs.is_empty() || !self.queue.has_left(&node.name));
                Answer::Status(Box::new(status))
            }
            Question::Nodes => {
                let cluster = Sealed::new(self.queue.cluster());
                Answer::Nodes(Box::new(ClusterStatus { status: self.status(job_table), cluster }))
            }
        })
    }

    fn status(&self, job_table: &JobTable) -> PoolStatus {
        PoolStatus {
            release: self.listener.address.release.clone(),
            host: self.listener.address.host.clone(),
            controller: self.listener.address.pid,
            keeper: self.keeper_pid,
            journal_error: self.journal_error.clone(),
            counts: job_table.counts(),
            ..self.status_of_queue()
        }
    }
}
