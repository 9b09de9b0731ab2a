//! `muster jobs` and `muster why`.

use super::flags::PoolFlags;
use super::job_names::{JOB_HELP, JobWord, find_all};
use crate::error::{Error, answer};
use crate::pool::client::Pool;
use crate::render::{pool as show, table};
use muster_api::{Explanation, JobRef, JobRow, JobState, List, Micros, Scope, Why, seconds};
use muster_model::printable;
use serde_json::{json, value::RawValue};
use std::time::{Duration, SystemTime};

/// A longer table shows only this many of the unfinished jobs, unless all are asked for.
const MOST_ROWS: u32 = 200;

/// The flags of `muster jobs`.
#[derive(clap::Args)]
pub struct JobsOptions {
    /// Only these jobs, as in 7, 7-12, 7_3 for an element of an array, 7_3-9, 'last', or a name or a key
    #[arg(value_name = "ID", value_parser = JobWord::parse)]
    ids: Vec<JobWord>,
    /// Only jobs in these states: pending, running, suspended, completed, failed, cancelled
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = state)]
    state: Vec<JobState>,
    /// Only jobs of this name; give it again for further names
    #[arg(long)]
    name: Vec<String>,
    /// Only jobs that had not ended by then: 2h ago is 2h, and a moment is 2031-01-31 or 2031-01-31T10:00:00, in UTC
    #[arg(long, value_name = "WHEN", value_parser = moment)]
    since: Option<Micros>,
    /// Only jobs that had been submitted by then
    #[arg(long, value_name = "WHEN", value_parser = moment)]
    until: Option<Micros>,
    /// A row for each element of an array
    #[arg(long)]
    elements: bool,
    /// Every row, however many there are, as --json always gives
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    flags: PoolFlags,
}

pub(super) fn state(text: &str) -> Result<JobState, String> {
    let known = JobState::ALL.into_iter().find(|state| text.eq_ignore_ascii_case(state.name()));
    known.ok_or_else(|| format!("expected one of {}", JobState::ALL.map(JobState::name).join(", ")))
}

pub(super) fn moment(text: &str) -> Result<Micros, &'static str> {
    moment_seen_from(text, muster_pool::wall_clock())
        .map(muster_pool::micros)
        .ok_or("expected a time ago such as 30m, a UTC time such as 2031-01-31T10:00:00, or @ and seconds since 1970")
}

/// Both `now` and the result count from 1970.
fn moment_seen_from(text: &str, now: Duration) -> Option<Duration> {
    if let Some(seconds) = text.strip_prefix('@') {
        let seconds = seconds.parse().ok().filter(|seconds| *seconds <= seconds::MOST_SECONDS)?;
        return Duration::try_from_secs_f64(seconds).ok();
    } else if let Ok(ago) = humantime::parse_duration(text) {
        return Some(now.saturating_sub(ago));
    }
    let time =
        ["", ":00", "T00:00:00"].iter().find_map(|rest| humantime::parse_rfc3339_weak(&format!("{text}{rest}")).ok());
    time?.duration_since(SystemTime::UNIX_EPOCH).ok()
}

fn cells(row: &JobRow, now: Micros) -> [String; 7] {
    let time = row.started.map(|started| show::span(row.ended.unwrap_or(now).saturating_sub(started)));
    let cpus = Some(show::cpu_count(&row.nodes)).filter(|&cpus| cpus > 0);
    [
        row.run_id().to_string(),
        row.state.name().into(),
        time.unwrap_or_default(),
        cpus.map(|cpus| cpus.to_string()).unwrap_or_default(),
        show::node_list(&row.nodes),
        show::remark(row),
        show::title(row),
    ]
}

impl JobsOptions {
    pub fn run(self) -> Result<u8, Error> {
        let mut pool = self.flags.open()?;
        let list = List {
            jobs: Scope::or_all(find_all(&mut pool, &self.ids)?),
            keys: None,
            states: if self.state.is_empty() { JobState::ALL.into() } else { self.state.clone() },
            names: Some(self.name.clone()).filter(|names| !names.is_empty()),
            since: self.since,
            until: self.until,
            elements: self.elements,
            after: None,
            limit: if self.all || self.flags.json { u32::MAX } else { MOST_ROWS + 1 },
        };
        if self.flags.json { print_json(&mut pool, &list) } else { self.print_table(&mut pool, list) }
    }

    fn print_table(&self, pool: &mut Pool, list: List) -> Result<u8, Error> {
        let (mut rows, counts) = pool.rows(&list)?;
        let is_cut = !self.all && rows.len() > MOST_ROWS as usize;
        if is_cut {
            let shows_ended = rows.iter().any(|row| !JobState::UNFINISHED.contains(&row.state));
            if shows_ended && self.state.is_empty() && counts.unfinished() > 0 {
                let (unfinished, _) = pool.rows(&List { states: JobState::UNFINISHED.into(), ..list })?;
                // The other filters may leave none.
                if !unfinished.is_empty() {
                    rows = unfinished;
                }
            }
            rows.truncate(MOST_ROWS as usize);
        }
        let now = show::now();
        let cut = if is_cut { "; --all lists every job" } else { "" };
        let stopped = if pool.is_running() { "" } else { "; the pool is not running" };
        let is_filtered = !self.name.is_empty() || self.since.is_some() || self.until.is_some();
        let whole = if is_filtered { "in all: " } else { "" };
        answer(|out| {
            if !rows.is_empty() {
                let heading = ["ID", "STATE", "TIME", "CPUS", "NODES", "NOTE", "COMMAND"];
                table::write(out, heading, rows.iter().map(|row| cells(row, now)))?;
            }
            writeln!(out, "{whole}{counts}{cut}{stopped}")
        })
    }
}

fn print_json(pool: &mut Pool, list: &List) -> Result<u8, Error> {
    let mut opening = "{\"jobs\":[";
    let mut separator = "\n";
    let counts = pool.each_page(list, |_, rows: Vec<Box<RawValue>>| {
        let written = answer(|out| {
            out.write_all(std::mem::take(&mut opening).as_bytes())?;
            for row in &rows {
                out.write_all(std::mem::replace(&mut separator, ",\n").as_bytes())?;
                out.write_all(row.get().as_bytes())?;
            }
            Ok(())
        });
        written.map(drop)
    })?;
    answer(|out| writeln!(out, "\n],\"counts\":{}}}", json!(counts)))
}

/// The flags of `muster why`.
#[derive(clap::Args)]
pub struct WhyOptions {
    #[arg(help = JOB_HELP, value_parser = JobWord::parse_single)]
    id: JobWord,
    #[command(flatten)]
    flags: PoolFlags,
}

impl WhyOptions {
    pub fn run(self) -> Result<u8, Error> {
        let mut pool = self.flags.open()?;
        let id = self.id.find_one(&mut pool)?;
        let row = pool.row(id)?;
        let because = |reason| Explanation { reason, expected_start: None };
        let Explanation { reason, expected_start } = if row.ended.is_some() {
            because(row.message.unwrap_or_default())
        } else if pool.is_running() {
            pool.call(&Why { job: JobRef(id) })?
        } else {
            because("no more is known, since the pool has no controller".into())
        };
        let state = row.state.name();
        let mut text = format!("job {id} is {state}");
        if !reason.is_empty() {
            text += &format!(": {}", printable(&reason));
        }
        match expected_start {
            _ if row.state != JobState::Pending => {}
            Some(at) => text += &format!("\nit should start {}", show::future(at)),
            None => text += "\nits start cannot be foreseen",
        }
        let expected = expected_start.map(seconds::of);
        let value =
            json!({"id": id.job, "element": id.element, "state": state, "reason": reason, "expected_start": expected});
        self.flags.print(&value, &text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_moment_is_a_time_ago_a_date_or_a_count_of_seconds() {
        let read = |text| moment_seen_from(text, Duration::from_secs(10_000)).map(|moment| moment.as_secs());
        let texts =
            ["2h", "9y", "@12.5", "1970-01-02", "1970-01-01T01:00", "1970-01-01 00:00:07", "1970-01-01T00:00:07Z"];
        assert_eq!(texts.map(read), [2800, 0, 12, 86_400, 3600, 7, 7].map(Some));
        assert_eq!(["", "5", "soon", "@-1", "@1e99", "@nan", "1970-13-01"].map(read), [None; 7]);
    }
}
