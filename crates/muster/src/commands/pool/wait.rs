//! `muster wait`.

use super::flags::PoolFlags;
use super::job_names::{JobWord, find_all};
use crate::error::{Error, say};
use crate::pool::client::{Pool, living_keeper};
use crate::render::pool::title;
use crate::render::progress::Bar;
use crate::render::table;
use crate::this_process::ThisProcess;
use muster_api::{Counts, Explanation, JobRef, JobRow, JobState, List, Scope, Why};
use muster_model::resources::RunId;
use muster_model::{printable, status};
use muster_pool::folder::Folder;
use muster_syntax::pool::enclosing_job;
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
    /// The jobs, as in 7, 7-12, 7_3 for an element of an array, 'last', or a name or a key (default: all)
    #[arg(value_name = "ID", value_parser = JobWord::parse)]
    ids: Vec<JobWord>,
    /// Give up after this long, with the status 124; the jobs go on
    #[arg(long, value_name = "SECONDS", value_parser = super::lifecycle::seconds)]
    timeout: Option<Duration>,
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
        let mut pool = self.flags.open()?;
        let ids = find_all(&mut pool, &self.ids)?;
        let is_awaited = |own: &RunId| ids.is_empty() || ids.contains(own) || ids.contains(&own.job.into());
        if let Some(own) = enclosing_job(&ThisProcess).filter(|own| self.flags.pool.is_none() && is_awaited(own)) {
            return Err(Error::refused(format!("job {own} would wait for itself; name the other jobs")));
        }
        let most = if self.flags.json { u32::MAX } else { MOST_NAMED };
        let scope = Scope::or_all(ids);
        let give_up = self.timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        let has_ended = wait_until(&mut pool, give_up, |_| Ok(scope.clone()))?.is_some();
        let summary = WaitSummary::of(&mut pool, &scope, most)?;
        let text = summary.text(&pool.folder, |retry| pool.folder.command(retry));
        let has_timed_out = !has_ended && summary.counts.unfinished() > 0;
        let value =
            serde_json::json!({"counts": summary.counts, "failures": summary.failures, "timed_out": has_timed_out});
        self.flags.print(&value, &text)?;
        if has_timed_out {
            return Err(Error::new(status::TIME_LIMIT, "the timeout has passed, and the jobs go on"));
        }
        Ok(summary.status())
    }
}

/// How fast jobs have ended while somebody has waited.
struct Pace {
    since: Instant,
    ended_before: u64,
}

impl Pace {
    /// A single ending says too little.
    fn time_left(&self, counts: Counts, now: Instant) -> Option<Duration> {
        let ended = (counts.total() - counts.unfinished()).checked_sub(self.ended_before).filter(|&count| count > 1)?;
        let each = (now - self.since).as_secs_f64() / ended as f64;
        Duration::try_from_secs_f64((each * counts.unfinished() as f64).ceil()).ok()
    }

    fn describe(&self, counts: Counts) -> String {
        let left = self.time_left(counts, Instant::now()).map(|left| format!("about {} left; ", table::clock(left)));
        format!("{}{counts}", left.unwrap_or_default())
    }
}

/// Waits for a killed controller's successor, for as long as the keeper does.
pub fn reconnect(pool: &mut Pool, counts: Counts) -> Result<(), Error> {
    reconnect_until(pool, counts, None)
}

fn reconnect_until(pool: &mut Pool, counts: Counts, give_up: Option<Instant>) -> Result<(), Error> {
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
        } else if give_up.is_some_and(|at| at <= Instant::now()) {
            return Ok(());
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
pub fn wait(pool: &mut Pool, scope_now: impl FnMut(&mut Pool) -> Result<Scope, Error>) -> Result<Scope, Error> {
    Ok(wait_until(pool, None, scope_now)?.expect("it does not give up"))
}

/// `None` if the time to give up has come first.
fn wait_until(
    pool: &mut Pool,
    give_up: Option<Instant>,
    mut scope_now: impl FnMut(&mut Pool) -> Result<Scope, Error>,
) -> Result<Option<Scope>, Error> {
    let mut scope = scope_now(pool)?;
    let mut pace = None;
    let (mut bar, mut standstill) = (Bar::new("waiting"), None);
    let (mut pause, mut next_look) = (FIRST_LOOK, Instant::now() + FIRST_LOOK);
    loop {
        let timeout = if std::io::stderr().is_terminal() { FRAME } else { pause.min(LONGEST_WAIT) };
        let left = give_up.map_or(Duration::MAX, |at| at.saturating_duration_since(Instant::now()));
        let counts = pool.wait(&scope, timeout.min(left))?;
        let awaited = std::mem::replace(&mut scope, scope_now(pool)?);
        if scope != awaited {
            continue;
        } else if counts.unfinished() == 0 {
            return Ok(Some(scope));
        } else if left.is_zero() {
            return Ok(None);
        } else if !pool.is_running() {
            reconnect_until(pool, counts, give_up)?;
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
        let ended = counts.total() - counts.unfinished();
        // The time in which nothing runs, as before an allocation begins, says nothing of the pace.
        let pace = match &mut pace {
            Some(pace) if counts[JobState::Running] > 0 => pace,
            pace => pace.insert(Pace { since: Instant::now(), ended_before: ended }),
        };
        bar.show(ended, counts.total(), || pace.describe(counts));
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
            lines.push(format!("'{logs}' shows a job's output\n'{retry}' runs what has failed again"));
        }
        lines.join("\n")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_estimate_goes_by_what_has_ended_during_the_wait() {
        let pace = Pace { since: Instant::now(), ended_before: 100 };
        let left = |completed| {
            let mut counts = Counts::all(JobState::Completed, completed);
            counts += Counts::all(JobState::Pending, 30);
            pace.time_left(counts, pace.since + Duration::from_secs(20)).map(|left| left.as_secs())
        };
        assert_eq!([99, 101, 110].map(left), [None, None, Some(60)]);
    }
}
