//! The pool's latest events, so that a reader can go on from its cursor, also under the next controller.
//!
//! - A reader that goes on from a cursor misses nothing and hears nothing twice. Where that cannot be promised, the
//!   series ends, and its cursors are refused.
//! - Events are written to the file before their records go to the journal, and are confirmed after. The next
//!   controller compares the unconfirmed ones with the job table. Only confirmed ones have been given out.
//! - The file is synced only when the pool stops. Without that, it is trusted only until its machine boots again.
//! - A pool that nobody follows keeps no events: a log begins with its first reader, and ends once every cursor that
//!   it has given out is too old.

use crate::job_table::JobTable;
use muster_api::{ApiError, Change, Cursor, ErrorKind, JobState, Micros, PoolEvent, Subject};
use muster_model::resources::{JobId, RunId};
use serde::{Deserialize, Serialize};
use std::borrow::Cow;
use std::collections::{HashSet, VecDeque};
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

/// The most events that are kept, and the most bytes that they may have as JSON.
pub const MOST_EVENTS: usize = 20_000;
const MOST_BYTES: usize = 32 << 20;

/// One line of the file.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Line<'a> {
    /// The first line, with the place before the first event.
    Start {
        cursor: Cursor,
        boot: String,
    },
    Event(Cow<'a, PoolEvent>),
    /// The journal has all that lies above, and no job from this id on.
    Confirmed(JobId),
    /// The last line of a file that has been synced.
    Closed,
}

impl Line<'_> {
    /// Gives the number of bytes.
    fn append_to(&self, bytes: &mut Vec<u8>) -> usize {
        let before = bytes.len();
        serde_json::to_writer(&mut *bytes, self).expect("events can be written as JSON");
        bytes.push(b'\n');
        bytes.len() - before
    }
}

fn boot_id() -> Option<String> {
    fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()
}

/// What an earlier controller's file holds.
struct Stored {
    start: Cursor,
    confirmed: Vec<PoolEvent>,
    unconfirmed: Vec<PoolEvent>,
    next_job: JobId,
}

impl Stored {
    /// `None` if the text cannot be trusted to hold every event that was given out.
    fn read(text: &[u8], this_boot: Option<&str>) -> Option<Self> {
        // A controller may have been killed amid its last line.
        let whole = text.split_inclusive(|&byte| byte == b'\n').filter(|line| line.ends_with(b"\n"));
        let mut lines = whole.map(|line| serde_json::from_slice::<Line>(line).ok());
        let Line::Start { cursor: start, boot } = lines.next()?? else { return None };
        let mut is_whole = Some(&*boot) == this_boot;
        let mut events = Vec::new();
        let mut last_confirmation = None;
        for line in lines {
            match line? {
                Line::Event(event) if event.cursor.position == start.position + events.len() as u64 + 1 => {
                    events.push(event.into_owned());
                }
                Line::Confirmed(next_job) => last_confirmation = Some((events.len(), next_job)),
                Line::Closed => is_whole = true,
                Line::Start { .. } | Line::Event(_) => return None,
            }
        }
        let (count, next_job) = last_confirmation.filter(|_| is_whole)?;
        let unconfirmed = events.split_off(count);
        Some(Self { start, confirmed: events, unconfirmed, next_job })
    }
}

/// Whether the job table is as the event leaves it.
fn agrees(event: &PoolEvent, job_table: &JobTable) -> bool {
    match &event.subject {
        Some(Subject::Job(then)) if event.change == Change::Forgotten => job_table.is_forgotten(then.id),
        Some(Subject::Job(then)) => job_table.entry_of(then.run_id()).is_ok_and(|entry| {
            let now = job_table.row(then.run_id(), entry);
            match now.elements {
                // The elements have events of their own.
                Some(counts) => {
                    now.held == then.held && (counts[JobState::Pending] == 0) == (event.change == Change::Ended)
                }
                None => {
                    (now.state, now.attempts, now.held, &now.nodes)
                        == (then.state, then.attempts, then.held, &then.nodes)
                }
            }
        }),
        Some(Subject::Node(name)) if matches!(event.change, Change::Drained | Change::Restored) => {
            job_table.drained.contains(name) == (event.change == Change::Drained)
        }
        _ => true,
    }
}

/// Those that have reached the journal: of each job or node, all up to the last that the job table agrees with.
fn recorded(unconfirmed: Vec<PoolEvent>, job_table: &JobTable) -> Vec<PoolEvent> {
    let mut sound_jobs = HashSet::<RunId>::new();
    let mut sound_nodes = HashSet::<String>::new();
    let mut is_sound = |event: &PoolEvent| match &event.subject {
        Some(Subject::Job(row)) => {
            sound_jobs.contains(&row.run_id()) || (agrees(event, job_table) && sound_jobs.insert(row.run_id()))
        }
        Some(Subject::Node(name)) => {
            sound_nodes.contains(name) || (agrees(event, job_table) && sound_nodes.insert(name.clone()))
        }
        None => false,
    };
    let mut events: Vec<_> = unconfirmed.into_iter().rev().filter(|event| is_sound(event)).collect();
    events.reverse();
    events
}

/// An event, with the length of its line.
#[derive(Debug)]
struct Kept {
    event: PoolEvent,
    bytes: usize,
}

/// One series of events.
#[derive(Debug)]
pub struct EventLog {
    path: PathBuf,
    /// `None` while it cannot be written. There is no file then, so that the next controller trusts none.
    file: Option<File>,
    lines_in_file: usize,
    /// The place before the first of `kept`.
    start: Cursor,
    kept: VecDeque<Kept>,
    kept_bytes: usize,
    /// Those that follow `kept`, until the journal has been synced.
    unpublished: Vec<Kept>,
    is_confirmed: bool,
    /// The furthest place that a reader may know.
    furthest_given: u64,
}

impl EventLog {
    fn empty(path: PathBuf, start: Cursor) -> Self {
        Self {
            path,
            file: None,
            lines_in_file: 0,
            start,
            kept: VecDeque::new(),
            kept_bytes: 0,
            unpublished: Vec::new(),
            is_confirmed: true,
            furthest_given: start.position,
        }
    }

    /// Begins a series. Its file comes with the next [`Self::tidy`].
    pub fn new(path: PathBuf) -> Self {
        Self::empty(path, Cursor { series: muster_node::random(), position: 0 })
    }

    /// Goes on with the last controller's series, if that can be done. The job table must be as the journal has it.
    pub fn recover(path: &Path, job_table: &JobTable) -> Option<Self> {
        let stored = Stored::read(&fs::read(path).ok()?, boot_id().as_deref());
        let Some(stored) = stored.filter(|stored| stored.next_job <= job_table.next_id()) else {
            Self::remove(path);
            return None;
        };
        // Submissions go to the journal first, so their events are made anew.
        let submitted = job_table.entries().skip_while(|(id, _)| *id < stored.next_job).map(|(id, entry)| PoolEvent {
            cursor: stored.start,
            time: entry.submitted,
            change: Change::Submitted,
            subject: Some(Subject::Job(Box::new(job_table.row(id.into(), entry)))),
        });
        let mut later = recorded(stored.unconfirmed, job_table);
        later.retain(|event| event.change != Change::Submitted);
        let mut log = Self::empty(path.into(), stored.start);
        log.furthest_given += stored.confirmed.len() as u64;
        log.add(stored.confirmed.into_iter().chain(submitted).chain(later));
        log.publish();
        log.rewrite(job_table.next_id());
        Some(log)
    }

    /// Ends the series that the file holds.
    pub fn remove(path: &Path) {
        let _ = fs::remove_file(path);
    }

    /// The place behind the last published event.
    fn end(&self) -> Cursor {
        Cursor { position: self.start.position + self.kept.len() as u64, ..self.start }
    }

    fn write(&mut self, bytes: &[u8]) {
        if self.file.as_mut().is_some_and(|file| file.write_all(bytes).is_err()) {
            self.file = None;
            Self::remove(&self.path);
        }
    }

    /// Gives each event its cursor.
    fn add(&mut self, events: impl Iterator<Item = PoolEvent>) {
        let mut lines = Vec::new();
        for mut event in events {
            let position = self.end().position + self.unpublished.len() as u64 + 1;
            event.cursor = Cursor { position, ..self.start };
            let bytes = Line::Event(Cow::Borrowed(&event)).append_to(&mut lines);
            self.unpublished.push(Kept { event, bytes });
            self.lines_in_file += 1;
            self.is_confirmed = false;
        }
        self.write(&lines);
    }

    /// Call it before the events' records go to the journal.
    pub fn append(&mut self, changes: Vec<(Change, Subject)>, time: Micros) {
        let cursor = self.start;
        let event = |(change, subject)| PoolEvent { cursor, time, change, subject: Some(subject) };
        self.add(changes.into_iter().map(event));
    }

    /// Call it once the journal has the records of all events so far.
    pub fn confirm(&mut self, next_job: JobId) {
        if !std::mem::replace(&mut self.is_confirmed, true) {
            let mut line = Vec::new();
            Line::Confirmed(next_job).append_to(&mut line);
            self.write(&line);
        }
    }

    /// The events that [`Self::publish`] would take.
    pub fn unpublished(&self) -> impl ExactSizeIterator<Item = &PoolEvent> {
        self.unpublished.iter().map(|kept| &kept.event)
    }

    /// Call it once the journal has been synced.
    pub fn publish(&mut self) {
        self.kept_bytes += self.unpublished.iter().map(|kept| kept.bytes).sum::<usize>();
        let mut all = std::mem::take(&mut self.unpublished).into_iter();
        let mut count = self.kept.len() + all.len();
        while (count > MOST_EVENTS || self.kept_bytes > MOST_BYTES)
            && let Some(oldest) = self.kept.pop_front().or_else(|| all.next())
        {
            count -= 1;
            self.kept_bytes -= oldest.bytes;
            self.start.position += 1;
        }
        self.kept.extend(all);
    }

    /// Notes that a reader has been given every published event, and gives the place behind them.
    pub fn mark_read(&mut self) -> Cursor {
        self.furthest_given = self.end().position;
        self.end()
    }

    /// Whether every cursor that has been given out is too old.
    pub fn is_useless(&self) -> bool {
        self.furthest_given < self.start.position
    }

    /// The published events behind the cursor.
    pub fn after(&self, cursor: Cursor) -> Result<impl Iterator<Item = &PoolEvent>, ApiError> {
        if cursor.series != self.start.series || !(self.start.position..=self.end().position).contains(&cursor.position)
        {
            return Err(expired(cursor));
        }
        Ok(self.kept.iter().skip((cursor.position - self.start.position) as usize).map(|kept| &kept.event))
    }

    /// Writes the file anew if it is missing or has grown long.
    pub fn tidy(&mut self, next_job: JobId) {
        if self.unpublished.is_empty() && (self.file.is_none() || self.lines_in_file > 2 * self.kept.len() + 1000) {
            self.rewrite(next_job);
        }
    }

    fn rewrite(&mut self, next_job: JobId) {
        let mut bytes = Vec::new();
        Line::Start { cursor: self.start, boot: boot_id().unwrap_or_default() }.append_to(&mut bytes);
        for kept in &self.kept {
            Line::Event(Cow::Borrowed(&kept.event)).append_to(&mut bytes);
        }
        Line::Confirmed(next_job).append_to(&mut bytes);
        self.is_confirmed = true;
        self.lines_in_file = self.kept.len();
        self.file = replace(&self.path, &bytes).inspect_err(|_| Self::remove(&self.path)).ok();
    }

    /// Makes the file last through a reboot. Call it once the journal has been synced for the last time.
    pub fn close(mut self) {
        if self.file.as_ref().is_some_and(|file| file.sync_data().is_ok()) {
            let mut line = Vec::new();
            Line::Closed.append_to(&mut line);
            self.write(&line);
        }
        if let Some(file) = self.file {
            let _ = file.sync_data();
        }
    }
}

/// The answer to a cursor from which there is no going on.
pub fn expired(cursor: Cursor) -> ApiError {
    let problem = format!(
        "the pool no longer has all events after {cursor}; follow them from now on, and list the jobs to catch up"
    );
    ApiError::new(ErrorKind::CursorExpired, problem)
}

fn replace(path: &Path, bytes: &[u8]) -> io::Result<File> {
    let draft = path.with_extension(format!("draft-{}", std::process::id()));
    let mut file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
    let written = file.write_all(bytes).and_then(|()| fs::rename(&draft, path));
    written.inspect_err(|_| EventLog::remove(&draft))?;
    // A file that was closed must not come back in place of this one after a power cut.
    File::open(path.parent().unwrap_or(path))?.sync_all()?;
    Ok(file)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::journal::format::{Flags, Record};
    use muster_model::{App, JobSpec};

    struct Rig {
        folder: tempfile::TempDir,
        job_table: JobTable,
        log: EventLog,
        start: Cursor,
    }

    impl Rig {
        fn new() -> Self {
            let folder = tempfile::tempdir().unwrap();
            let mut log = EventLog::new(folder.path().join("events"));
            log.tidy(JobId(1));
            Self { folder, job_table: JobTable::default(), start: log.mark_read(), log }
        }

        fn submit(&mut self) -> JobId {
            let mut spec = JobSpec { folder: "/".into(), ..JobSpec::default() };
            spec.request.apps.push(App::default());
            self.job_table.add_spec(spec, 0, None, &mut Vec::new())
        }

        fn set_held(&mut self, id: JobId, is_held: bool) {
            self.job_table.apply(Record::Flags { job: id.0, flags: Flags { is_held, dropped: None } }).unwrap();
        }

        fn announce(&mut self, change: Change, id: JobId) {
            let row = self.job_table.row(id.into(), self.job_table.entry(id).unwrap());
            self.log.append(vec![(change, Subject::Job(Box::new(row)))], 0);
        }

        fn recover(&self) -> Option<EventLog> {
            EventLog::recover(&self.folder.path().join("events"), &self.job_table)
        }

        fn story(&self, log: &EventLog) -> String {
            let tell = |event: &PoolEvent| match &event.subject {
                Some(Subject::Job(row)) => format!("{}:{} {}", event.cursor.position, event.change, row.id),
                _ => unreachable!(),
            };
            log.after(self.start).unwrap().map(tell).collect::<Vec<_>>().join(", ")
        }
    }

    #[test]
    fn after_a_crash_the_events_are_those_that_the_journal_has() {
        let mut rig = Rig::new();
        let [first, second] = [rig.submit(), rig.submit()];
        rig.announce(Change::Submitted, first);
        rig.announce(Change::Submitted, second);
        rig.log.confirm(rig.job_table.next_id());
        for id in [first, second] {
            rig.set_held(id, true);
            rig.announce(Change::Held, id);
        }
        // The journal lacks the second hold, and has a job that the file lacks.
        rig.set_held(second, false);
        rig.submit();
        rig.log.write(b"{\"event\":{\"cur");
        let expected = "1:submitted 1, 2:submitted 2, 3:submitted 3, 4:held 1";
        assert_eq!(rig.story(&rig.recover().unwrap()), expected);
        assert_eq!(rig.story(&rig.recover().unwrap()), expected);
    }

    #[test]
    fn only_a_closed_file_is_trusted_after_a_reboot() {
        let rig = Rig::new();
        let path = rig.log.path.clone();
        let read = |boot: Option<String>| Stored::read(&fs::read(&path).unwrap(), boot.as_deref()).is_some();
        assert!(read(boot_id()) && !read(Some("another".into())));
        rig.log.close();
        assert!(Stored::read(&fs::read(&path).unwrap(), Some("another")).is_some());
    }

    #[test]
    fn a_journal_that_has_lost_jobs_ends_the_series() {
        let mut rig = Rig::new();
        let id = rig.submit();
        rig.announce(Change::Submitted, id);
        rig.log.confirm(rig.job_table.next_id());
        rig.job_table = JobTable::default();
        assert!(rig.recover().is_none() && !rig.log.path.exists());
    }

    #[test]
    fn a_cursor_serves_until_the_first_event_behind_it_is_dropped() {
        let Rig { mut log, start, folder: _folder, .. } = Rig::new();
        let mut add = |count| {
            log.append(vec![(Change::Joined, Subject::Node("n1".into())); count], 0);
            log.publish();
            (log.after(start).map(Iterator::count).map_err(|error| error.kind), log.is_useless())
        };
        assert_eq!(add(MOST_EVENTS), (Ok(MOST_EVENTS), false));
        assert_eq!(add(1), (Err(ErrorKind::CursorExpired), true));
        let end = log.end();
        assert!(log.after(Cursor { position: end.position + 1, ..end }).is_err());
        assert!(log.after(Cursor { series: !end.series, ..end }).is_err());
    }
}
