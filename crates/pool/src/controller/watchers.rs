//! Gives the events to the clients that follow them.

use super::event_log::{self, EventLog, MOST_EVENTS};
use super::{Asker, Controller, LONGEST_BACKLOG};
use crate::micros;
use muster_api::{ApiError, Change, Cursor, ErrorKind, PoolEvent, Reply};
use std::path::PathBuf;

/// While nobody follows the events, one more than can be kept shows that every cursor has become too old.
pub(super) const ROOM_WITHOUT_WATCHERS: usize = MOST_EVENTS + 1;

pub(super) fn log_path(folder: &crate::folder::Folder) -> PathBuf {
    folder.state().join("events")
}

impl Controller {
    /// Call it before the queue's latest records go to the journal.
    pub(super) fn log_events(&mut self) {
        let events = std::mem::take(&mut self.queue.output.events);
        if events.len() >= self.queue.event_room {
            self.end_series();
        } else if let Some(log) = &mut self.event_log {
            log.append(events, micros(self.clock.now()));
        }
    }

    fn end_series(&mut self) {
        if self.event_log.take().is_some() {
            EventLog::remove(&log_path(&self.folder));
        }
    }

    /// Call it once the journal has all that the queue has recorded.
    pub(super) fn confirm_events(&mut self) {
        if let Some(log) = &mut self.event_log {
            log.confirm(self.queue.job_table().next_id());
        }
    }

    /// Whether somebody waits for events that the disk may not have yet.
    pub(super) fn owes_events(&self) -> bool {
        !self.watchers.is_empty() && self.event_log.as_ref().is_some_and(|log| log.unpublished().len() > 0)
    }

    /// Call it once the journal has been synced.
    pub(super) fn publish(&mut self) {
        let Some(log) = &mut self.event_log else { return };
        let has_readers = !self.watchers.is_empty();
        self.watchers.retain(|&Asker { client, tag }| {
            for event in log.unpublished() {
                if self.listener.backlog(client) > LONGEST_BACKLOG {
                    let error = ApiError::new(ErrorKind::TooSlow, "the events were read too slowly");
                    self.listener.send(client, &Reply::<()> { tag, result: Err(error) });
                    return false;
                }
                self.listener.send(client, &Reply { tag, result: Ok(event) });
            }
            true
        });
        log.publish();
        if has_readers {
            log.mark_read();
        } else if log.is_useless() {
            self.end_series();
        }
    }

    /// Takes in those who have asked for events. Call it at the end of a turn, when the queue holds none.
    pub(super) fn admit_watchers(&mut self) {
        for (asker, after) in std::mem::take(&mut self.new_watchers) {
            match self.begin_events(asker, after) {
                Ok(()) => self.watchers.push(asker),
                Err(error) => self.reply(asker, Err(error)),
            }
        }
        self.queue.event_room = match &self.event_log {
            None => 0,
            Some(_) if self.watchers.is_empty() => ROOM_WITHOUT_WATCHERS,
            Some(_) => usize::MAX,
        };
    }

    fn begin_events(&mut self, Asker { client, tag }: Asker, after: Option<Cursor>) -> Result<(), ApiError> {
        let log = match (&mut self.event_log, after) {
            (Some(log), _) => log,
            (None, Some(cursor)) => return Err(event_log::expired(cursor)),
            (absent, None) => {
                let log = absent.insert(EventLog::new(log_path(&self.folder)));
                log.tidy(self.queue.job_table().next_id());
                log
            }
        };
        let end = log.mark_read();
        let cursor = after.unwrap_or(end);
        let missed = log.after(cursor)?;
        let listening = PoolEvent { cursor, time: micros(self.clock.now()), change: Change::Listening, subject: None };
        self.listener.send(client, &Reply { tag, result: Ok(listening) });
        for event in missed {
            self.listener.send(client, &Reply { tag, result: Ok(event) });
        }
        Ok(())
    }

    /// Gives out the last events, and tells their readers that no more come. `is_saved` says that the journal is synced.
    pub(super) fn close_events(&mut self, is_saved: bool) {
        if is_saved {
            self.publish();
            if let Some(log) = self.event_log.take() {
                log.close();
            }
        }
        for asker in std::mem::take(&mut self.watchers) {
            self.reply(asker, Err(ApiError::new(ErrorKind::Stopping, "the pool has stopped")));
        }
    }
}
