//! The controller's answer to each request.

use super::{Controller, Waiter};
use crate::book::{Book, Scope};
use crate::door::Caller;
use crate::protocol::{Ask, Reply, Status};
use std::rc::Rc;
use std::time::Instant;

impl Book {
    /// Answers the requests that need no running pool.
    pub fn answer(&self, ask: &Ask) -> Option<Reply> {
        let answer = match ask {
            Ask::List(listing) => self.list(listing).map(Reply::Page),
            Ask::Describe(id) => self.entry(*id).map(|entry| Reply::Submission(self.submission(entry))),
            Ask::Await { scope, .. } => self.count(scope).map(Reply::Tally),
            Ask::ActiveSince { first, at } => {
                Ok(Reply::Jobs(self.active_since(*first, *at, |_, entry| !entry.marks.is_held)))
            }
            _ => return None,
        };
        Some(answer.unwrap_or_else(Reply::Refused))
    }
}

impl Waiter {
    /// Each job is looked at until it has ended, and not again.
    fn is_served(&mut self, book: &Book) -> bool {
        let has_ended = |target| book.tally_of(target).is_ok_and(|tally| tally.unfinished() == 0);
        let (ids, first) = match &mut self.open {
            _ if book.tally().unfinished() == 0 => return true,
            Scope::From(first) => (&mut Vec::new(), Some(first)),
            Scope::TheseAndFrom(ids, first) => (ids, Some(first)),
            Scope::These(ids) => (ids, None),
        };
        while ids.pop_if(|id| has_ended(*id)).is_some() {}
        let Some(first) = first else { return ids.is_empty() };
        while has_ended((*first).into()) {
            first.0 += 1;
        }
        ids.is_empty() && *first >= book.next_id()
    }
}

impl Controller {
    /// Nothing that speaks of the jobs is answered here, since it must reach the disk first.
    pub(super) fn take_request(&mut self, caller: Caller, ask: Ask) {
        let done = |result: Result<(), String>| result.map(|()| Reply::Done);
        let changed = match ask {
            Ask::Submit { submission, ticket } => return self.submissions.push((caller, submission, ticket)),
            Ask::Await { scope, patience } if self.queue.book().count(&scope).is_ok() => {
                let until = Instant::now() + patience;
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
            Ask::Forecast(submission) => {
                return self.replies.push((caller, self.queue.forecast(&submission).unwrap_or_else(Reply::Refused)));
            }
            Ask::Events => {
                self.watchers.insert(caller);
                self.queue.is_watched = true;
                return self.replies.push((caller, Reply::Done));
            }
            Ask::Tether => {
                self.tethers.insert(caller);
                return self.replies.push((caller, Reply::Done));
            }
            Ask::Stop => {
                self.stoppers.push(caller);
                return self.stop();
            }
            Ask::Reload(description) => {
                return self
                    .replies
                    .push((caller, done(self.queue.reload(description)).unwrap_or_else(Reply::Refused)));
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

    /// Makes questions of the waits that are over. While results cannot be written, only patience ends one.
    pub(super) fn end_waits(&mut self, now: Instant) {
        let (book, can_write) = (self.queue.book(), self.trouble.is_none());
        for waiter in self.waiters.extract_if(.., |waiter| (can_write && waiter.is_served(book)) || waiter.until <= now)
        {
            self.questions.push((waiter.caller, Ask::Await { scope: waiter.scope, patience: Default::default() }));
        }
    }

    /// Call it after an attempt to sync the journal.
    pub(super) fn answer_all(&mut self) {
        for (caller, reply) in std::mem::take(&mut self.changes) {
            let reply = match &self.trouble {
                Some(trouble) if !matches!(reply, Reply::Refused(_)) => Reply::Failed(format!(
                    "it is done, but could not be recorded, and is forgotten if the pool ends before there is room: {trouble}"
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
    fn book_on_disk(&mut self) -> Result<Option<Rc<Book>>, String> {
        if let Some(trouble) = self.trouble.as_ref().filter(|_| self.book_on_disk.is_none()) {
            let bytes = self.journal.read_synced().ok().filter(|_| self.journal.is_in_place());
            let (book, _) = bytes.and_then(|bytes| Book::read(&bytes).ok()).ok_or(trouble)?;
            self.book_on_disk = Some(Rc::new(book));
        }
        Ok(self.book_on_disk.clone())
    }

    fn answer(&mut self, ask: &Ask) -> Result<Reply, String> {
        let on_disk = self.book_on_disk()?;
        let book = on_disk.as_deref().unwrap_or(self.queue.book());
        Ok(match (ask, &self.trouble) {
            (Ask::Status, _) => Reply::Status(Box::new(Status {
                host: self.door.address.host.clone(),
                controller: self.door.address.pid,
                keeper: self.keeper_pid,
                trouble: self.trouble.clone(),
                tally: book.tally(),
                ..self.queue.status()
            })),
            (Ask::Why(_), Some(trouble)) => Reply::Why {
                reason: format!("nothing starts or is recorded, since the pool {trouble}"),
                expected: None,
            },
            (Ask::Why(target), None) => self.queue.why(*target).unwrap_or_else(Reply::Refused),
            (Ask::ActiveSince { first, at }, None) => Reply::Jobs(self.queue.active_since(*first, *at)),
            _ => book.answer(ask).unwrap_or(Reply::Done),
        })
    }
}
