//! The controller's answer to each request.

use super::{Controller, Waiter};
use crate::job_table::{JobTable, Scope};
use crate::protocol::{Ask, Reply, Status};
use muster_io::ClientId;
use std::rc::Rc;
use std::time::Instant;

impl JobTable {
    /// Answers the requests that need no running pool.
    pub fn answer(&self, ask: &Ask) -> Option<Reply> {
        let answer = match ask {
            Ask::List(listing) => self.list(listing).map(Reply::Page),
            Ask::Describe(id) => self.entry(*id).map(|entry| Reply::Spec(self.spec(entry).map(Box::new))),
            Ask::Await { scope, .. } => self.count(scope).map(Reply::Counts),
            Ask::ActiveSince { first, at } => {
                Ok(Reply::Jobs(self.active_since(*first, *at, |_, entry| !entry.flags.is_held)))
            }
            _ => return None,
        };
        Some(answer.unwrap_or_else(Reply::Refused))
    }
}

impl Waiter {
    /// Each job is looked at until it has ended, and not again.
    fn is_served(&mut self, job_table: &JobTable) -> bool {
        let has_ended = |target| job_table.counts_of(target).is_ok_and(|counts| counts.unfinished() == 0);
        let (ids, first) = match &mut self.open {
            _ if job_table.counts().unfinished() == 0 => return true,
            Scope::From(first) => (&mut Vec::new(), Some(first)),
            Scope::TheseAndFrom(ids, first) => (ids, Some(first)),
            Scope::These(ids) => (ids, None),
        };
        while ids.pop_if(|id| has_ended(*id)).is_some() {}
        let Some(first) = first else { return ids.is_empty() };
        while has_ended((*first).into()) {
            first.0 += 1;
        }
        ids.is_empty() && *first >= job_table.next_id()
    }
}

impl Controller {
    /// Nothing that speaks of the jobs is answered here, since it must reach the disk first.
    pub(super) fn take_request(&mut self, caller: ClientId, ask: Ask) {
        let done = |result: Result<(), String>| result.map(|()| Reply::Done);
        let changed = match ask {
            Ask::Submit { spec, attach_token } => {
                return self.submissions.push((caller, spec, attach_token));
            }
            Ask::Await { scope, timeout } if self.queue.job_table().count(&scope).is_ok() => {
                let until = Instant::now() + timeout;
                return self.waiters.push(Waiter { caller, open: scope.clone(), scope, until });
            }
            Ask::List(_)
            | Ask::Describe(_)
            | Ask::Await { .. }
            | Ask::ActiveSince { .. }
            | Ask::Why(_)
            | Ask::Status => {
                return self.questions.push((caller, ask));
            }
            Ask::Forecast(spec) => {
                return self.replies.push((caller, self.queue.forecast(&spec).unwrap_or_else(Reply::Refused)));
            }
            Ask::Events => {
                self.watchers.insert(caller);
                self.queue.is_watched = true;
                return self.replies.push((caller, Reply::Done));
            }
            Ask::Lease => {
                self.leases.insert(caller);
                return self.replies.push((caller, Reply::Done));
            }
            Ask::Stop => {
                self.stoppers.push(caller);
                return self.stop();
            }
            Ask::Reload(description) => {
                return self
                    .replies
                    .push((caller, done(self.queue.reload(*description)).unwrap_or_else(Reply::Refused)));
            }
            Ask::Act(verb, targets) => Ok(self.queue.act(verb, targets)),
            Ask::Resize(run, change) => self.queue.resize(run, change),
            Ask::Reserve { name, delay, length, components } => {
                self.queue.reserve(name, delay, length, components).map(Reply::Reserved)
            }
            Ask::Unreserve(name) => done(self.queue.unreserve(name)),
            Ask::Drain { nodes, is_drained } => done(self.queue.drain(nodes, is_drained)),
        };
        self.changes.push((caller, changed.unwrap_or_else(Reply::Refused)));
    }

    /// Makes questions of the waits that are over. While results cannot be written, only timeout ends one.
    pub(super) fn end_waits(&mut self, now: Instant) {
        let (job_table, can_write) = (self.queue.job_table(), self.journal_error.is_none());
        for waiter in
            self.waiters.extract_if(.., |waiter| (can_write && waiter.is_served(job_table)) || waiter.until <= now)
        {
            self.questions.push((waiter.caller, Ask::Await { scope: waiter.scope, timeout: Default::default() }));
        }
    }

    /// Call it after an attempt to sync the journal.
    pub(super) fn answer_all(&mut self) {
        for (caller, reply) in std::mem::take(&mut self.changes) {
            let reply = match &self.journal_error {
                Some(journal_error) if !matches!(reply, Reply::Refused(_)) => Reply::Failed(format!(
                    "it is done, but could not be recorded, and is forgotten if the pool ends before there is room: {journal_error}"
                )),
                _ => reply,
            };
            self.replies.push((caller, reply));
        }
        for (caller, ask) in std::mem::take(&mut self.questions) {
            let reply = self.answer(&ask).unwrap_or_else(Reply::Failed);
            self.replies.push((caller, reply));
        }
    }

    /// While the journal cannot be written, the jobs are shown as the disk has them.
    fn job_table_on_disk(&mut self) -> Result<Option<Rc<JobTable>>, String> {
        if let Some(journal_error) = self.journal_error.as_ref().filter(|_| self.job_table_on_disk.is_none()) {
            let bytes = self.journal.read_synced().ok().filter(|_| self.journal.is_in_place());
            let (job_table, _) = bytes.and_then(|bytes| JobTable::read(&bytes).ok()).ok_or(journal_error)?;
            self.job_table_on_disk = Some(Rc::new(job_table));
        }
        Ok(self.job_table_on_disk.clone())
    }

    fn answer(&mut self, ask: &Ask) -> Result<Reply, String> {
        let on_disk = self.job_table_on_disk()?;
        let job_table = on_disk.as_deref().unwrap_or(self.queue.job_table());
        Ok(match (ask, &self.journal_error) {
            (Ask::Status, _) => Reply::Status(Box::new(Status {
                host: self.listener.address.host.clone(),
                controller: self.listener.address.pid,
                keeper: self.keeper_pid,
                journal_error: self.journal_error.clone(),
                counts: job_table.counts(),
                ..self.queue.status()
            })),
            (Ask::Why(_), Some(journal_error)) => Reply::Why {
                reason: format!("nothing starts or is recorded, since the pool {journal_error}"),
                expected: None,
            },
            (Ask::Why(target), None) => self.queue.why(*target).unwrap_or_else(Reply::Refused),
            (Ask::ActiveSince { first, at }, None) => Reply::Jobs(self.queue.active_since(*first, *at)),
            _ => job_table.answer(ask).unwrap_or(Reply::Done),
        })
    }
}
