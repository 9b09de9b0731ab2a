//! `muster wait`.

use crate::error::{Error, say};
use crate::pool::client::{Client, Common, connect, unpack};
use crate::render::pool_json as json;
use crate::render::progress::Bar;
use crate::this_process::ThisProcess;
use muster_model::resources::RunId;
use muster_model::{printable, status};
use muster_pool::folder::Folder;
use muster_pool::job_table::{Counts, Listing, Row, Scope, State};
use muster_pool::journal::format::Ending;
use muster_pool::protocol::{Ask, Reply};
use muster_syntax::pool::{enclosing_job, run_id};
use std::io::IsTerminal;
use std::time::{Duration, Instant};

/// The most failures that a summary spells out.
pub const MOST_NAMED: u32 = 10;
/// Advice about all of a pool's jobs names no more ids than this.
const MOST_ADVISED: u32 = 20;
const FRAME: Duration = Duration::from_millis(200);
/// The pauses between looks for a standstill grow from one to the other.
const FIRST_LOOK: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct Options {
    /// The jobs to wait for (default: all)
    #[arg(value_name = "ID", value_parser = run_id)]
    ids: Vec<RunId>,
    #[command(flatten)]
    common: Common,
}

pub struct Summary {
    counts: Counts,
    failures: Vec<Row>,
    /// What 'muster retry' needs to run the failures again, and nothing else.
    retry: Option<String>,
}

impl Options {
    pub fn run(self) -> Result<u8, Error> {
        let is_awaited =
            |own: &RunId| self.ids.is_empty() || self.ids.contains(own) || self.ids.contains(&own.job.into());
        if let Some(own) = enclosing_job(&ThisProcess).filter(|own| self.common.pool.is_none() && is_awaited(own)) {
            return Err(Error::refused(format!("job {own} would wait for itself; name the other jobs")));
        }
        let most = if self.common.json { u32::MAX } else { MOST_NAMED };
        let (mut client, scope) = (self.common.client()?, Scope::of(self.ids));
        wait(&mut client, |_| Ok(scope.clone()))?;
        let summary = Summary::of(&mut client, &scope, most)?;
        let text = summary.text(&client.folder, |retry| client.folder.command(retry));
        let failures: Vec<_> = summary.failures.iter().map(json::job).collect();
        self.common.print(&serde_json::json!({"counts": json::counts(summary.counts), "failures": failures}), &text)?;
        Ok(summary.status())
    }
}

/// Waits for a killed controller's successor, for as long as the keeper does.
pub fn reconnect(client: &mut Client, counts: Counts) -> Result<(), Error> {
    let (folder, mut has_said) = (client.folder.clone(), false);
    loop {
        *client = Client::new(folder.clone())?;
        let start = folder.command("pool start");
        if client.is_running() {
            return Ok(());
        } else if connect(&folder, folder.keeper())?.is_none() {
            return Err(Error::internal(format!(
                "the pool is not running ({counts}); '{start}' goes on with its jobs"
            )));
        } else if !std::mem::replace(&mut has_said, true) {
            say(format!("the pool's controller has ended; its jobs go on, and '{start}' takes them back"));
        }
        std::thread::sleep(FRAME);
    }
}

/// Why the first unfinished job waits, if nothing at all runs and its start cannot be foreseen.
fn explain_standstill(client: &mut Client, scope: &Scope) -> Option<String> {
    let status = client.status().ok()?;
    if let Some(journal_error) = status.journal_error {
        return Some(format!("no job starts and no result is shown until there is room: {journal_error}"));
    } else if status.counts[State::Running] > 0 {
        return None;
    }
    let states = State::UNFINISHED.into();
    let listing = Listing { scope: scope.clone(), states, by_element: true, after: None, limit: 1 };
    let id = client.page(&listing).ok()?.0.first()?.id;
    let Ok(Reply::Why { reason, expected: None }) = client.ask(&Ask::Why(id)) else { return None };
    Some(format!("no job is running, and job {id} waits: {}", printable(reason)))
}

/// Waits until the jobs have ended. `scope_now` is asked again and again which they are, and its last answer is given.
pub fn wait(
    client: &mut Client,
    mut scope_now: impl FnMut(&mut Client) -> Result<Scope, Error>,
) -> Result<Scope, Error> {
    let mut scope = scope_now(client)?;
    let (mut bar, mut standstill) = (Bar::new("waiting"), None);
    let (mut pause, mut next_look) = (FIRST_LOOK, Instant::now() + FIRST_LOOK);
    loop {
        let timeout = if std::io::stderr().is_terminal() { FRAME } else { pause };
        let counts =
            unpack!(client.ask(&Ask::Await { scope: scope.clone(), timeout })?, Reply::Counts(counts) => counts);
        let awaited = std::mem::replace(&mut scope, scope_now(client)?);
        if scope != awaited {
            continue;
        } else if counts.unfinished() == 0 {
            return Ok(scope);
        } else if !client.is_running() {
            reconnect(client, counts)?;
        } else if Instant::now() >= next_look {
            pause = LONGEST_PAUSE.min(2 * pause);
            next_look = Instant::now() + pause;
            let found = explain_standstill(client, &scope);
            if let Some(line) = found.as_ref().filter(|_| found != standstill) {
                bar = Bar::new("waiting");
                say(line);
            }
            standstill = found;
        }
        bar.show(counts.total() - counts.unfinished(), counts.total(), || counts.to_string());
    }
}

/// The words after `muster` that queue the scope's failures again.
fn retry_words(client: &mut Client, scope: &Scope) -> Result<Option<String>, Error> {
    let limit = if *scope == Scope::ALL { MOST_ADVISED + 1 } else { u32::MAX };
    let states = State::UNSUCCESSFUL.into();
    let listing = Listing { scope: scope.clone(), states, by_element: false, after: None, limit };
    let (mut ids, mut rows) = (String::new(), 0);
    client.each_page(&listing, |_, page| {
        rows += page.len() as u32;
        let has_failed = |row: &&Row| row.can_retry && row.ending.as_ref().is_some_and(Ending::is_from_failure);
        ids.extend(page.iter().filter(has_failed).map(|row| format!(" {}", row.id)));
        Ok(())
    })?;
    if rows == limit {
        return Ok(Some("retry --failed".into()));
    }
    Ok((!ids.is_empty()).then(|| format!("retry --failed{ids}")))
}

impl Summary {
    pub fn of(client: &mut Client, scope: &Scope, most_named: u32) -> Result<Self, Error> {
        let ask = Ask::Await { scope: scope.clone(), timeout: Duration::ZERO };
        let (counts, mut failures) = (unpack!(client.ask(&ask)?, Reply::Counts(counts) => counts), Vec::new());
        if !counts.is_success() {
            // A cancelled array may have billions of elements, so only failed ones are named singly.
            for (state, by_element) in [(State::Failed, true), (State::Cancelled, false)] {
                let limit = most_named - failures.len() as u32;
                let listing = Listing { scope: scope.clone(), states: vec![state], by_element, after: None, limit };
                let is_failure =
                    |row: &Row| row.state == state && !row.ending.as_ref().is_some_and(Ending::is_unneeded);
                client.each_page(&listing, |_, rows| {
                    failures.extend(rows.into_iter().filter(is_failure));
                    Ok(())
                })?;
            }
        }
        let retry = if counts[State::Failed] > 0 { retry_words(client, scope)? } else { None };
        Ok(Self { counts, failures, retry })
    }

    pub fn status(&self) -> u8 {
        if self.counts.is_success() { status::SUCCESS } else { status::FAILURE }
    }

    /// `retry_command` makes a whole command of the words after `muster`.
    pub fn text(&self, folder: &Folder, retry_command: impl FnOnce(&str) -> String) -> String {
        let mut lines = vec![self.counts.to_string()];
        if self.counts.unneeded > 0 {
            lines[0] += &format!(" ({} not needed, which is no failure)", self.counts.unneeded);
        }
        for row in &self.failures {
            let message = row.ending.as_ref().map_or("", |ending| &ending.message);
            let what = printable(super::jobs::title(row));
            lines.push(format!("  job {} ({what}): {}", row.id, printable(message)));
        }
        if self.failures.len() == MOST_NAMED as usize {
            lines.push(format!("  '{}' lists them all", folder.command("jobs --elements --state failed,cancelled")));
        }
        if let Some(retry) = &self.retry {
            let (logs, retry) = (folder.command("logs ID"), retry_command(retry));
            lines.push(format!("'{logs}' shows a job's output, and '{retry}' runs what has failed again"));
        }
        lines.join("\n")
    }
}
