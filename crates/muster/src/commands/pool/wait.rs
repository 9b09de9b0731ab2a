//! `muster wait`.

use super::flags::PoolFlags;
use crate::error::{Error, say};
use crate::pool::client::{Pool, living_keeper};
use crate::render::pool::title;
use crate::render::progress::Bar;
use crate::this_process::ThisProcess;
use muster_api::{Counts, Explanation, JobRef, JobRow, JobState, List, Scope, Why};
use muster_model::resources::RunId;
use muster_model::{printable, status};
use muster_pool::folder::Folder;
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
/// The caller is asked for the scope at least this often.
const LONGEST_WAIT: Duration = Duration::from_secs(4);

/// The flags of `muster wait`.
#[derive(clap::Args)]
pub struct WaitOptions {
    /// The jobs to wait for (default: all)
    #[arg(value_name = "ID", value_parser = run_id)]
    ids: Vec<RunId>,
    #[command(flatten)]
    flags: PoolFlags,
}

/// How some jobs have ended.
pub struct WaitSummary {
    counts: Counts,
    failures: Vec<JobRow>,
    /// What 'muster retry' needs to run the failures again, and nothing else.
    retry: Option<String>,
}

impl WaitOptions {
    pub fn run(self) -> Result<u8, Error> {
        let is_awaited =
            |own: &RunId| self.ids.is_empty() || self.ids.contains(own) || self.ids.contains(&own.job.into());
        if let Some(own) = enclosing_job(&ThisProcess).filter(|own| self.flags.pool.is_none() && is_awaited(own)) {
            return Err(Error::refused(format!("job {own} would wait for itself; name the other jobs")));
        }
        let most = if self.flags.json { u32::MAX } else { MOST_NAMED };
        let mut pool = self.flags.open()?;
        let scope = Scope::or_all(self.ids);
        wait(&mut pool, |_| Ok(scope.clone()))?;
        let summary = WaitSummary::of(&mut pool, &scope, most)?;
        let text = summary.text(&pool.folder, |retry| pool.folder.command(retry));
        self.flags.print(&serde_json::json!({"counts": summary.counts, "failures": summary.failures}), &text)?;
        Ok(summary.status())
    }
}

/// Waits for a killed controller's successor, for as long as the keeper does.
pub fn reconnect(pool: &mut Pool, counts: Counts) -> Result<(), Error> {
    let (folder, mut has_said) = (pool.folder.clone(), false);
    loop {
        *pool = Pool::open(folder.clone())?;
        let start = folder.command("pool start");
        if pool.is_running() {
            return Ok(());
        } else if living_keeper(&folder).is_none() {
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
fn explain_standstill(pool: &mut Pool, scope: &Scope) -> Option<String> {
    let status = pool.status().ok()?;
    if let Some(journal_error) = status.journal_error {
        return Some(format!("no job starts and no result is shown until there is room: {journal_error}"));
    } else if status.counts[JobState::Running] > 0 {
        return None;
    }
    let states = JobState::UNFINISHED.into();
    let list = List { jobs: scope.clone(), states, elements: true, limit: 1, ..List::default() };
    let id = pool.rows(&list).ok()?.0.first()?.run_id();
    let Ok(Explanation { reason, expected_start: None }) = pool.call(&Why { job: JobRef(id) }) else { return None };
    Some(format!("no job is running, and job {id} waits: {}", printable(reason)))
}

/// Waits until the jobs have ended. `scope_now` is asked again and again which they are, and its last answer is given.
pub fn wait(pool: &mut Pool, mut scope_now: impl FnMut(&mut Pool) -> Result<Scope, Error>) -> Result<Scope, Error> {
    let mut scope = scope_now(pool)?;
    let (mut bar, mut standstill) = (Bar::new("waiting"), None);
    let (mut pause, mut next_look) = (FIRST_LOOK, Instant::now() + FIRST_LOOK);
    loop {
        let timeout = if std::io::stderr().is_terminal() { FRAME } else { pause.min(LONGEST_WAIT) };
        let counts = pool.wait(&scope, timeout)?;
        let awaited = std::mem::replace(&mut scope, scope_now(pool)?);
        if scope != awaited {
            continue;
        } else if counts.unfinished() == 0 {
            return Ok(scope);
        } else if !pool.is_running() {
            reconnect(pool, counts)?;
        } else if Instant::now() >= next_look {
            pause = LONGEST_PAUSE.min(2 * pause);
            next_look = Instant::now() + pause;
            let found = explain_standstill(pool, &scope);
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
fn retry_words(pool: &mut Pool, scope: &Scope) -> Result<Option<String>, Error> {
    let limit = if *scope == Scope::ALL { MOST_ADVISED + 1 } else { u32::MAX };
    let states = JobState::UNSUCCESSFUL.into();
    let list = List { jobs: scope.clone(), states, limit, ..List::default() };
    let (mut ids, mut rows) = (String::new(), 0);
    pool.each_page(&list, |_, page: Vec<JobRow>| {
        rows += page.len() as u32;
        let has_failed = |row: &&JobRow| row.retryable && row.is_from_failure();
        ids.extend(page.iter().filter(has_failed).map(|row| format!(" {}", row.run_id())));
        Ok(())
    })?;
    if rows == limit {
        return Ok(Some("retry --failed".into()));
    }
    Ok((!ids.is_empty()).then(|| format!("retry --failed{ids}")))
}

impl WaitSummary {
    pub fn of(pool: &mut Pool, scope: &Scope, most_named: u32) -> Result<Self, Error> {
        let counts = pool.counts(scope)?;
        let mut failures = Vec::new();
        // A cancelled array may have billions of elements, so only failed ones are named singly.
        for (state, elements) in [(JobState::Failed, true), (JobState::Cancelled, false)] {
            let limit = most_named - failures.len() as u32;
            if counts.is_success() || limit == 0 {
                break;
            }
            let list = List { jobs: scope.clone(), states: vec![state], elements, limit, ..List::default() };
            let (rows, _) = pool.rows(&list)?;
            failures.extend(rows.into_iter().filter(|row| row.state == state && !row.is_unneeded()));
        }
        let retry = if counts[JobState::Failed] > 0 { retry_words(pool, scope)? } else { None };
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
            let message = row.message.as_deref().unwrap_or_default();
            let what = printable(title(row));
            lines.push(format!("  job {} ({what}): {}", row.run_id(), printable(message)));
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
