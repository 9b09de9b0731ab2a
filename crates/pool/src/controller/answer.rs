//! The controller's answer to each request.

use super::{Controller, Waiter};
use crate::book::{Book, Scope};
use crate::door::Caller;
use crate::protocol::{Ask, Reply, Status};
use std::time::Instant;

impl Book {
    /// Answers the requests that need no running pool.
    pub fn answer(&self, ask: &Ask) -> Option<Reply> {
        let answer = match ask {
            Ask::List(listing) => self.list(listing).map(Reply::Page),
            Ask::Describe(id) => self.entry(*id).map(|entry| Reply::Submission(self.submission(entry))),
            Ask::Await { scope, .. } => self.count(scope).map(Reply::Tally),
            _ => return None,
        };
        Some(answer.unwrap_or_else(Reply::Refused))
    }
}

impl Waiter {
    /// Each job is looked at until it has ended, and not again.
    fn is_served(&mut self, book: &Book) -> bool {
        let has_ended = |target| book.tally_of(target).is_ok_and(|tally| tally.unfinished() == 0);
        match &mut self.open {
            _ if book.tally().unfinished() == 0 => true,
            Scope::From(first) | Scope::SubmittedFrom(first) => {
                while has_ended((*first).into()) {
                    first.0 += 1;
                }
                *first >= book.next_id()
            }
            Scope::These(ids) => {
                while ids.pop_if(|id| has_ended(*id)).is_some() {}
                ids.is_empty()
            }
        }
    }
}

impl Controller {
    pub(super) fn answer(&mut self, caller: Caller, ask: Ask) {
        let done = |result: Result<(), String>| result.map(|()| Reply::Done);
        let is_change = !matches!(ask, Ask::Forecast(_) | Ask::Describe(_) | Ask::Why(_) | Ask::Status);
        let reply = match ask {
            Ask::Submit { submission, ticket } => return self.submissions.push((caller, submission, ticket)),
            Ask::Await { scope, patience } if self.queue.book().count(&scope).is_ok() => {
                return self.waiters.push(Waiter {
                    caller,
                    open: scope.clone(),
                    scope,
                    until: Instant::now() + patience,
                });
            }
            Ask::List(_) | Ask::Describe(_) | Ask::Await { .. } => {
                Ok(self.queue.book().answer(&ask).unwrap_or(Reply::Done))
            }
            Ask::Forecast(submission) => self.queue.forecast(&submission),
            Ask::Why(target) => self.queue.why(target),
            Ask::Status => Ok(Reply::Status(Box::new(Status {
                host: self.door.address.host.clone(),
                controller: self.door.address.pid,
                keeper: self.keeper_pid,
                trouble: self.trouble.clone(),
                ..self.queue.status()
            }))),
            Ask::Act(verb, targets) => Ok(self.queue.act(verb, targets)),
            Ask::Resize(run, change) => self.queue.resize(run, change),
            Ask::Reserve { name, delay, length, components } => {
                self.queue.reserve(name, delay, length, components).map(Reply::Reserved)
            }
            Ask::Unreserve(name) => done(self.queue.unreserve(name)),
            Ask::Drain { nodes, is_drained } => done(self.queue.drain(nodes, is_drained)),
            Ask::Reload(description) => done(self.queue.reload(description)),
            Ask::Events => {
                self.watchers.insert(caller);
                self.queue.is_watched = true;
                Ok(Reply::Done)
            }
            Ask::Tether => {
                self.tethers.insert(caller);
                Ok(Reply::Done)
            }
            Ask::Stop => {
                self.stop();
                Ok(Reply::Done)
            }
        };
        // A listing changes nothing, but a result that has been seen must not be undone by a crash.
        self.owes_sync |= is_change;
        self.replies.push((caller, reply.unwrap_or_else(Reply::Refused)));
    }

    pub(super) fn answer_waiters(&mut self, now: Instant) {
        let book = self.queue.book();
        for waiter in self.waiters.extract_if(.., |waiter| waiter.is_served(book) || waiter.until <= now) {
            let tally = book.count(&waiter.scope).unwrap_or_default();
            self.owes_sync |= tally.unfinished() == 0;
            self.replies.push((waiter.caller, Reply::Tally(tally)));
        }
    }
}
