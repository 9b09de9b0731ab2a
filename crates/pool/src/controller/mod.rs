//! The controller's loop: requests and the keeper's events in; records, commands and replies out, in that order.
//!
//! - The keeper is told to start a job only after the journal has been written, and a client hears of a change only
//!   after it has been synced. All requests of one turn share that sync.
//! - Nothing is acknowledged before the lease on the folder has been checked, so a superseded controller promises
//!   nothing.
//! - While the journal cannot be written, no job starts, and the keeper goes on holding the verdicts.

mod answer;
mod clock;
mod errands;
mod event_log;
mod startup;
mod watchers;

pub use startup::{Started, announce, read_pool_config, spawn};

use crate::folder::{Folder, FolderLease, HEARTBEAT, Standing};
use crate::job_table::JobTable;
use crate::journal::Journal;
use crate::note;
use crate::protocol::{Command, KeeperEvent, ToKeeper};
use crate::queue::{Queue, QueueOutput};
use crate::signals::SignalCatcher;
use answer::Question;
use clock::Clock;
use event_log::EventLog;
use muster_api::{Answer, ApiError, Call, Cursor, Done, ErrorKind, Incoming, JsonLines, Scope, Submit, Tag};
use muster_io::{ClientEvent, ClientId, Link, Listener};
use muster_model::job_env;
use muster_model::resources::{JobId, RunId};
use std::collections::BTreeSet;
use std::io;
use std::rc::Rc;
use std::time::{Duration, Instant};

const KEEPER: u64 = 0;
const SIGNALS: u64 = 1;

/// A client that has left this many bytes unread gets no more.
const LONGEST_BACKLOG: usize = 256 << 20;
/// The journal is compacted when it has half as many records again as it needs, and this many more.
const SPARE_RECORDS: u64 = 10_000;

/// Where the reply to a request goes.
#[derive(Clone, Copy, Debug)]
struct Asker {
    client: ClientId,
    tag: Tag,
}

/// A client that waits for jobs to end.
#[derive(Debug)]
struct Waiter {
    asker: Asker,
    scope: Scope,
    /// Those of the scope's named jobs that have not been seen to end.
    open: Vec<RunId>,
    /// The first of its other jobs that has not.
    open_from: Option<JobId>,
    until: Option<Instant>,
}

/// The process that takes a pool's requests, decides, and keeps the journal.
#[derive(Debug)]
pub struct Controller {
    folder: Folder,
    journal: Journal,
    queue: Queue,
    lease: FolderLease,
    listener: Listener<JsonLines>,
    signals: SignalCatcher,
    keeper: Link,
    keeper_pid: u32,
    clock: Clock,
    next_beat: Instant,
    submissions: Vec<(Asker, Submit)>,
    /// Replies that hold only once the lease has been checked.
    replies: Vec<(Asker, Result<Answer, ApiError>)>,
    /// Replies that hold only once the journal has been synced.
    changes: Vec<(Asker, Result<Answer, ApiError>)>,
    questions: Vec<(Asker, Question)>,
    /// One of the replies is a job's id, which the next controller must know too.
    is_promising: bool,
    /// Kept only while the journal cannot be written.
    job_table_on_disk: Option<Rc<JobTable>>,
    /// Verdicts that the keeper must go on holding, since the journal lacks them.
    unsettled: Vec<Command>,
    /// Why the journal cannot be written. No job starts meanwhile.
    journal_error: Option<String>,
    errands: errands::Errands,
    waiters: Vec<Waiter>,
    /// There is one whenever there are watchers.
    event_log: Option<EventLog>,
    watchers: Vec<Asker>,
    /// Those who have asked for events in this turn, each with the place to go on from.
    new_watchers: Vec<(Asker, Option<Cursor>)>,
    leases: BTreeSet<ClientId>,
    /// Those who have said something since the last beat.
    speakers: BTreeSet<ClientId>,
    /// Those who wait to hear how the stop went.
    stoppers: Vec<Asker>,
    /// A controller that was started only to stop the pool gives its client this long to ask.
    awaits_stopper_until: Option<Instant>,
    idle_timeout: Option<Duration>,
    /// When it last had a request, a job or a client that waits.
    last_used: Instant,
    is_stopping: bool,
}

impl Controller {
    /// Serves the pool until it is stopped.
    pub fn serve(mut self) -> Result<(), String> {
        loop {
            self.advance()?;
            let is_early = self.stoppers.is_empty() && self.awaits_stopper_until.is_some_and(|at| Instant::now() < at);
            if self.is_stopping && !self.queue.has_holders() && !is_early {
                return self.close();
            }
            let scheduled =
                self.queue.deadline().filter(|_| self.may_decide()).and_then(|time| self.clock.instant(time));
            let deadline =
                self.waiters.iter().filter_map(|waiter| waiter.until).chain(scheduled).chain([self.next_beat]).min();
            let (tokens, client_events) = self.listener.wait::<Incoming>(deadline);
            self.queue.set_time(self.clock.now());
            if tokens.contains(&KEEPER) && self.hear_keeper().is_err() {
                return self.outlive_keeper();
            }
            if tokens.contains(&SIGNALS) && self.signals.is_told_to_end() {
                self.stop();
            }
            for client_event in client_events {
                match client_event {
                    ClientEvent::Said(client, line) => self.take_line(client, line),
                    ClientEvent::Left(client) => self.forget(client),
                }
            }
        }
    }

    fn may_decide(&self) -> bool {
        !self.is_stopping && self.journal_error.is_none()
    }

    fn hear_keeper(&mut self) -> io::Result<()> {
        self.keeper.fill()?;
        self.take_keeper_events()
    }

    fn take_keeper_events(&mut self) -> io::Result<()> {
        while let Some(event) = self.keeper.receive::<KeeperEvent>()? {
            match event {
                KeeperEvent::Stopping => self.stop(),
                event => self.queue.hear(event),
            }
        }
        Ok(())
    }

    fn forget(&mut self, client: ClientId) {
        self.waiters.retain(|waiter| waiter.asker.client != client);
        self.watchers.retain(|watcher| watcher.client != client);
        self.new_watchers.retain(|(watcher, _)| watcher.client != client);
        if self.leases.remove(&client) {
            self.stop();
        }
    }

    fn stop(&mut self) {
        if !std::mem::replace(&mut self.is_stopping, true) {
            self.queue.interrupt();
        }
    }

    fn stop_if_idle(&mut self, now: Instant) {
        if !self.queue.is_idle() || !self.waiters.is_empty() || !self.watchers.is_empty() || !self.leases.is_empty() {
            self.last_used = now;
        } else if !self.is_stopping && self.idle_timeout.is_some_and(|timeout| now - self.last_used >= timeout) {
            note("the pool stops, since it has been idle for its --idle-timeout");
            self.stop();
        }
    }

    /// Does all that has become due.
    fn advance(&mut self) -> Result<(), String> {
        let now = Instant::now();
        let beats = now >= self.next_beat;
        if !self.submissions.is_empty() {
            self.commit_submissions();
        }
        if self.may_decide() {
            self.queue.decide();
        }
        if beats {
            self.take_outcomes();
            if self.may_decide() {
                self.errands.waiting.extend(self.queue.review_supply());
            }
        }
        self.end_waits(now);
        self.log_events();
        let QueueOutput { records, commands, notes, .. } = std::mem::take(&mut self.queue.output);
        notes.iter().for_each(note);
        for record in &records {
            self.journal.push(record);
        }
        if self.journal_error.is_none() {
            let written = self.journal.write();
            self.record_result(written);
        }
        self.command(commands);
        let is_asked = !self.changes.is_empty() || !self.questions.is_empty() || !self.new_watchers.is_empty();
        let syncs = beats || is_asked || self.owes_events();
        if syncs {
            let synced = self.sync();
            self.record_result(synced);
            self.command(Vec::new());
        }
        if std::mem::take(&mut self.is_promising) || syncs {
            self.check_lease()?;
        }
        self.answer_all();
        if syncs && self.journal_error.is_none() {
            self.publish();
            if !self.is_stopping {
                self.begin_errands();
            }
        }
        self.admit_watchers();
        self.listener.flush();
        if beats {
            self.next_beat = now + HEARTBEAT;
            self.lease.beat();
            self.compact_if_worthwhile();
            self.make_room();
            self.stop_if_idle(now);
            if let Some(log) = &mut self.event_log {
                log.tidy(self.queue.job_table().next_id());
            }
        }
        Ok(())
    }

    /// Writes the journal anew if it has been removed or cut. The job table must hold no record that is not for keeping.
    fn mend_journal(&mut self) -> io::Result<()> {
        if !self.journal.is_in_place() && self.lease.standing() == Standing::Held {
            self.journal = Journal::create(&self.lease.journal(), self.queue.job_table().records())?;
            note("the journal had been removed or cut, and has been written anew");
        }
        Ok(())
    }

    /// Hands the queue's latest records to the journal, which has yet to write them.
    fn push_records(&mut self) {
        self.log_events();
        for record in self.queue.output.records.drain(..) {
            self.journal.push(&record);
        }
    }

    fn sync(&mut self) -> io::Result<()> {
        self.push_records();
        self.journal.sync().or_else(|_| self.mend_journal().and_then(|()| self.journal.sync()))
    }

    /// All submissions of one turn share one write to the disk.
    fn commit_submissions(&mut self) {
        self.push_records();
        // If this fails, so does the commit.
        let _ = self.mend_journal();
        let mut records = Vec::new();
        let mut admitted = Vec::new();
        for (asker, Submit { mut spec, attach_token }) in std::mem::take(&mut self.submissions) {
            // A client may simply send all that it has.
            spec.environment.retain(|name, _| !job_env::describes_allocation(name));
            let result = if self.is_stopping {
                Err(ApiError::new(ErrorKind::Stopping, "the pool is stopping"))
            } else {
                self.queue.admit(*spec, attach_token, &mut records)
            };
            match result {
                Ok(job) => admitted.push((asker, job)),
                Err(error) => self.replies.push((asker, Err(error))),
            }
        }
        match self.journal.commit(&records) {
            Ok(()) => {
                for (asker, job) in admitted {
                    self.replies.push((asker, Ok(Answer::Submit(Box::new(self.queue.enqueue(job))))));
                }
                self.is_promising = true;
            }
            Err(error) => {
                self.queue.take_back(&records);
                let problem = format!("the job is not queued: {}", self.folder.problem("write to", error));
                let error = ApiError::new(ErrorKind::Journal, problem);
                self.replies.extend(admitted.into_iter().map(|(asker, _)| (asker, Err(error.clone()))));
            }
        }
    }

    fn record_result(&mut self, saved: io::Result<()>) {
        let journal_error = saved.err().map(|error| self.folder.problem("write to", error));
        match (&self.journal_error, &journal_error) {
            (None, Some(journal_error)) => note(format!("{journal_error}; no job starts until that is mended")),
            (Some(_), None) => note("the journal can be written again"),
            _ => {}
        }
        if journal_error.is_none() {
            self.job_table_on_disk = None;
            self.confirm_events();
        }
        self.journal_error = journal_error;
    }

    fn command(&mut self, mut commands: Vec<Command>) {
        if self.journal_error.is_some() {
            self.unsettled.extend(commands.extract_if(.., |command| matches!(command, Command::Settle(_))));
        } else {
            commands.splice(..0, self.unsettled.drain(..));
        }
        for command in commands {
            self.keeper.send(&ToKeeper::Controller(command));
        }
        self.keeper.flush(&self.listener.poller);
    }

    fn check_lease(&mut self) -> Result<(), String> {
        match self.lease.standing() {
            Standing::Held => Ok(()),
            Standing::Superseded => Err("another controller has taken the pool's folder".into()),
            Standing::Gone => {
                self.stop();
                Ok(())
            }
        }
    }

    /// Those who only wait or read must not lock out the command that they wait for. They come back by themselves.
    fn make_room(&mut self) {
        let speakers = std::mem::take(&mut self.speakers);
        if self.listener.room() > 0 {
            return;
        }
        let busy = ApiError::new(ErrorKind::Busy, "the pool has no room for more connections; connect again");
        let readers = self.waiters.iter().map(|waiter| waiter.asker).chain(self.watchers.iter().copied());
        let mut leaving: Vec<_> = readers.filter(|asker| !self.leases.contains(&asker.client)).collect();
        if leaving.is_empty() {
            let is_needed =
                |client: &ClientId| self.leases.contains(client) || self.stoppers.iter().any(|it| it.client == *client);
            let idle = self.listener.older_clients().filter(|client| !is_needed(client) && !speakers.contains(client));
            leaving.extend(idle.map(|client| Asker { client, tag: None }));
        }
        for asker in leaving {
            self.turn_away(asker, busy.clone());
        }
    }

    fn compact_if_worthwhile(&mut self) {
        let has_forgotten = self.journal_error.is_none() && self.queue.sweep_forgotten();
        let job_table = self.queue.job_table();
        let has_grown = self.journal.records() > job_table.size() * 3 / 2 + SPARE_RECORDS;
        if self.journal_error.is_none() && (has_forgotten || has_grown) {
            // The old journal stays in use if there is no room for a new one.
            if let Ok(new) = Journal::create(&self.lease.journal(), job_table.records()) {
                self.journal = new;
            }
        }
    }

    fn save(&mut self) -> Result<(), String> {
        self.sync().map_err(|error| self.folder.problem("write to", error))?;
        self.confirm_events();
        Ok(())
    }

    /// The last words to the clients.
    fn take_leave(&mut self, saved: &Result<(), String>, cancelled: Result<(), String>) {
        self.close_events(saved.is_ok());
        let result = saved.as_ref().map(|()| Answer::Stop(Box::new(Done {}))).map_err(|problem| {
            let problem =
                format!("the pool has stopped, but its latest changes and results are not recorded: {problem}");
            ApiError::new(ErrorKind::Journal, problem)
        });
        let result =
            result.and_then(|done| cancelled.map(|()| done).map_err(|it| ApiError::new(ErrorKind::BatchSystem, it)));
        for asker in std::mem::take(&mut self.stoppers) {
            self.reply(asker, result.clone());
        }
        self.listener.flush();
    }

    /// Ends the keeper, and waits until it and its agents have gone.
    fn close(mut self) -> Result<(), String> {
        let saved = self.save();
        self.command(vec![Command::Close]);
        while self.keeper.fill().is_ok() {
            self.keeper.flush(&self.listener.poller);
            muster_io::wait_for([std::os::fd::AsFd::as_fd(&self.keeper)], Some(Instant::now() + HEARTBEAT));
            self.lease.beat();
        }
        let cancelled = self.cancel_allocations();
        startup::reap_keeper();
        self.forget_keeper();
        // The end of the ranks may have made room, and somebody may have asked meanwhile.
        let saved = if self.queue.output.records.is_empty() { saved.or_else(|_| self.save()) } else { self.save() };
        for client_event in self.listener.wait::<Incoming>(Some(Instant::now())).1 {
            if let ClientEvent::Said(client, Incoming { tag, call: Ok(Call::Stop(_)) }) = client_event {
                self.stoppers.push(Asker { client, tag });
            }
        }
        self.take_leave(&saved, cancelled);
        saved
    }

    /// The folder may be another pool's by now.
    fn forget_keeper(&self) {
        if self.folder.keeper().is_some_and(|keeper| keeper.pid == self.keeper_pid) {
            self.folder.forget_keeper();
        }
    }

    /// Without the keeper the shepherds end their jobs, which the next controller will start again.
    fn outlive_keeper(mut self) -> Result<(), String> {
        self.check_lease()?;
        self.queue.lose_keeper();
        let saved = self.save();
        self.take_leave(&saved, Ok(()));
        saved?;
        self.forget_keeper();
        Err("the supervisor has ended, and the running jobs with it; 'muster pool start' runs them again".into())
    }
}
