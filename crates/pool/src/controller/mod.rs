//! The controller's loop: requests and the keeper's events in; records, commands and replies out, in that order.

mod answer;
mod startup;

pub use startup::{Started, announce, read_pool_config, spawn};

use crate::folder::{Folder, HEARTBEAT, Lease, Standing};
use crate::job_table::{JobTable, Scope};
use crate::journal::Journal;
use crate::protocol::{Ask, Command, Event, KeeperEvent, Reply, ToKeeper};
use crate::queue::{Output, Queue};
use crate::signals::Signals;
use crate::{micros, note};
use muster_io::{ClientEvent, ClientId, Link, Listener};
use muster_model::JobSpec;
use muster_model::resources::Time;
use std::collections::BTreeSet;
use std::io;
use std::rc::Rc;
use std::time::Instant;

const KEEPER: u64 = 0;
const SIGNALS: u64 = 1;

/// A reader of events that is this many bytes behind is cut off.
const LONGEST_BACKLOG: usize = 64 << 20;
/// The journal is compacted when it has half as many records again as it needs, and this many more.
const SPARE_RECORDS: u64 = 10_000;

/// The time since 1970, as a clock that is never set would have it.
#[derive(Clone, Copy, Debug)]
struct Clock(Instant, Time);

impl Clock {
    fn now(self) -> Time {
        self.1 + self.0.elapsed()
    }

    fn instant(self, time: Time) -> Option<Instant> {
        self.0.checked_add(time.saturating_sub(self.1))
    }
}

#[derive(Debug)]
struct Waiter {
    caller: ClientId,
    scope: Scope,
    /// Those of the scope that have not been seen to end.
    open: Scope,
    until: Instant,
}

#[derive(Debug)]
pub struct Controller {
    folder: Folder,
    journal: Journal,
    queue: Queue,
    lease: Lease,
    listener: Listener,
    signals: Signals,
    keeper: Link,
    keeper_pid: u32,
    clock: Clock,
    next_beat: Instant,
    submissions: Vec<(ClientId, Box<JobSpec>, Option<u64>)>,
    replies: Vec<(ClientId, Reply)>,
    /// Replies that hold only once the journal has been synced.
    changes: Vec<(ClientId, Reply)>,
    /// To be answered then, since what has been seen must not be undone by a crash.
    questions: Vec<(ClientId, Ask)>,
    /// Events that the disk does not have yet.
    unpublished: Vec<Event>,
    /// One of the replies is a job's id, which the next controller must know too.
    is_promising: bool,
    /// Kept only while there is trouble.
    job_table_on_disk: Option<Rc<JobTable>>,
    /// Verdicts that the keeper must go on holding, since the journal lacks them.
    unsettled: Vec<Command>,
    /// Why the journal cannot be written. No job starts meanwhile.
    journal_error: Option<String>,
    waiters: Vec<Waiter>,
    watchers: BTreeSet<ClientId>,
    leases: BTreeSet<ClientId>,
    /// Those who wait to hear how the stop went.
    stoppers: Vec<ClientId>,
    /// A controller that was started only to stop the pool gives its caller this long to ask.
    awaits_stopper_until: Option<Instant>,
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
                self.waiters.iter().map(|waiter| waiter.until).chain(scheduled).chain([self.next_beat]).min();
            let (tokens, client_events) = self.listener.wait::<Ask>(deadline);
            self.queue.set_time(self.clock.now());
            if tokens.contains(&KEEPER) && self.hear_keeper().is_err() {
                return self.outlive_keeper();
            }
            if tokens.contains(&SIGNALS) && self.signals.is_told_to_end() {
                self.stop();
            }
            for client_event in client_events {
                match client_event {
                    ClientEvent::Said(caller, ask) => self.take_request(caller, ask),
                    ClientEvent::Left(caller) => self.forget(caller),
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
        while let Some(keeper_events) = self.keeper.receive::<KeeperEvent>()? {
            match keeper_events {
                KeeperEvent::Stopping => self.stop(),
                keeper_events => self.queue.hear(keeper_events),
            }
        }
        Ok(())
    }

    fn forget(&mut self, caller: ClientId) {
        self.waiters.retain(|waiter| waiter.caller != caller);
        self.watchers.remove(&caller);
        self.queue.is_watched = !self.watchers.is_empty();
        if self.leases.remove(&caller) {
            self.stop();
        }
    }

    fn stop(&mut self) {
        if !std::mem::replace(&mut self.is_stopping, true) {
            self.queue.interrupt();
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
        self.end_waits(now);
        let Output { records, commands, events, notes } = std::mem::take(&mut self.queue.output);
        notes.iter().for_each(note);
        records.iter().for_each(|record| self.journal.push(record));
        if self.journal_error.is_none() {
            let written = self.journal.write();
            self.record_result(written);
        }
        self.command(commands);
        self.unpublished.extend(events);
        let syncs = beats || !self.changes.is_empty() || !self.questions.is_empty() || !self.unpublished.is_empty();
        if syncs {
            let synced = self.sync();
            self.record_result(synced);
            self.command(Vec::new());
        }
        if std::mem::take(&mut self.is_promising) || syncs {
            self.check_lease()?;
        }
        self.answer_all();
        self.replies.drain(..).for_each(|(caller, reply)| self.listener.send(caller, &reply));
        if self.journal_error.is_none() {
            self.publish();
        }
        self.listener.flush();
        if beats {
            self.next_beat = now + HEARTBEAT;
            self.lease.beat();
            self.compact_if_worthwhile();
            self.make_room();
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

    fn sync(&mut self) -> io::Result<()> {
        self.queue.output.records.drain(..).for_each(|record| self.journal.push(&record));
        self.journal.sync().or_else(|_| self.mend_journal().and_then(|()| self.journal.sync()))
    }

    /// All submissions of one turn share one write to the disk.
    fn commit_submissions(&mut self) {
        self.queue.output.records.drain(..).for_each(|record| self.journal.push(&record));
        // If this fails, so does the commit.
        let _ = self.mend_journal();
        let (mut records, mut admitted) = (Vec::new(), Vec::new());
        for (caller, spec, attach_token) in std::mem::take(&mut self.submissions) {
            let result = if self.is_stopping {
                Err("the pool is stopping".into())
            } else {
                self.queue.admit(*spec, attach_token, &mut records)
            };
            result.map_or_else(
                |problem| self.replies.push((caller, Reply::Refused(problem))),
                |job| admitted.push((caller, job)),
            );
        }
        match self.journal.commit(&records) {
            Ok(()) => {
                self.replies.extend(admitted.iter().map(|(caller, job)| (*caller, Reply::Submitted(job.id))));
                admitted.into_iter().for_each(|(_, job)| self.queue.enqueue(job));
                self.is_promising = true;
            }
            Err(error) => {
                self.queue.take_back(&records);
                let problem = format!("the job is not queued: {}", self.folder.problem("write to", error));
                self.replies.extend(admitted.into_iter().map(|(caller, _)| (caller, Reply::Failed(problem.clone()))));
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
        }
        self.journal_error = journal_error;
    }

    fn command(&mut self, mut commands: Vec<Command>) {
        match self.journal_error {
            Some(_) => self.unsettled.extend(commands.extract_if(.., |command| matches!(command, Command::Settle(_)))),
            None => _ = commands.splice(..0, self.unsettled.drain(..)),
        }
        commands.into_iter().for_each(|command| self.keeper.send(&ToKeeper::Controller(command)));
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

    fn publish(&mut self) {
        for event in std::mem::take(&mut self.unpublished) {
            let reply = Reply::Event(micros(self.clock.now()), Box::new(event));
            self.watchers.iter().for_each(|&watcher| self.listener.send(watcher, &reply));
        }
        while let Some(&slow) = self.watchers.iter().find(|&&watcher| self.listener.backlog(watcher) > LONGEST_BACKLOG)
        {
            self.listener.dismiss(slow);
            self.forget(slow);
        }
    }

    /// Those who only wait must not lock out the command that they wait for. They come back by themselves.
    fn make_room(&mut self) {
        if self.listener.room() == 0 {
            self.waiters
                .extract_if(.., |waiter| !self.leases.contains(&waiter.caller))
                .for_each(|waiter| self.listener.dismiss(waiter.caller));
        }
    }

    fn compact_if_worthwhile(&mut self) {
        let job_table = self.queue.job_table();
        if self.journal_error.is_none() && self.journal.records() > job_table.size() * 3 / 2 + SPARE_RECORDS {
            // The old journal stays in use if there is no room for a new one.
            if let Ok(new) = Journal::create(&self.lease.journal(), job_table.records()) {
                self.journal = new;
            }
        }
    }

    fn save(&mut self) -> Result<(), String> {
        self.sync().map_err(|error| self.folder.problem("write to", error))
    }

    fn answer_stoppers(&mut self, saved: &Result<(), String>) {
        let reply = match saved {
            Ok(()) => Reply::Done,
            Err(problem) => Reply::Failed(format!(
                "the pool has stopped, but its latest changes and results are not recorded: {problem}"
            )),
        };
        self.stoppers.iter().for_each(|&caller| self.listener.send(caller, &reply));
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
        startup::reap_keeper();
        self.forget_keeper();
        // The end of the ranks may have made room, and somebody may have asked meanwhile.
        let saved = saved.or_else(|_| self.save());
        for client_event in self.listener.wait::<Ask>(Some(Instant::now())).1 {
            if let ClientEvent::Said(caller, Ask::Stop) = client_event {
                self.stoppers.push(caller);
            }
        }
        self.answer_stoppers(&saved);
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
        self.answer_stoppers(&saved);
        saved?;
        self.forget_keeper();
        Err("the keeper has ended, and the running jobs with it; 'muster pool start' runs them again".into())
    }
}
