//! `muster wait`.

use super::client::{Client, Common, connect, unpack};
use super::json;
use crate::error::{Error, say};
use crate::outside::Outside;
use crate::progress::Bar;
use muster_model::resources::RunId;
use muster_model::{printable, status};
use muster_pool::book::{Listing, Row, Scope, State, Tally};
use muster_pool::protocol::{Ask, Reply};
use muster_syntax::pool::{enclosing_job, run_id};
use std::io::IsTerminal;
use std::time::{Duration, Instant};

/// The most failures that a summary spells out.
const MOST_NAMED: u32 = 10;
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
    tally: Tally,
    failures: Vec<Row>,
}

impl Options {
    pub fn run(self) -> Result<u8, Error> {
        let is_awaited =
            |own: &RunId| self.ids.is_empty() || self.ids.contains(own) || self.ids.contains(&own.job.into());
        if let Some(own) = enclosing_job(&Outside).filter(|own| self.common.pool.is_none() && is_awaited(own)) {
            return Err(Error::refused(format!("job {own} would wait for itself; name the other jobs")));
        }
        let most = if self.common.json { u32::MAX } else { MOST_NAMED };
        let summary = wait(&mut self.common.client()?, &Scope::of(self.ids), most)?;
        let failures: Vec<_> = summary.failures.iter().map(json::job).collect();
        self.common
            .print(&serde_json::json!({"counts": json::tally(summary.tally), "failures": failures}), &summary.text())?;
        Ok(summary.status())
    }
}

/// Waits for a killed controller's successor, for as long as the keeper does.
fn reconnect(client: &mut Client, tally: Tally) -> Result<(), Error> {
    let (folder, mut has_said) = (client.folder.clone(), false);
    loop {
        *client = Client::new(folder.clone())?;
        if client.is_running() {
            return Ok(());
        } else if connect(&folder, folder.keeper())?.is_none() {
            return Err(Error::internal(format!(
                "the pool is not running ({tally}); 'muster pool start' goes on with its jobs"
            )));
        } else if !std::mem::replace(&mut has_said, true) {
            say("the pool's controller has ended; its jobs go on, and 'muster pool start' takes them back");
        }
        std::thread::sleep(FRAME);
    }
}

/// Why the first unfinished job waits, if nothing at all runs and its start cannot be foreseen.
fn explain_standstill(client: &mut Client, scope: &Scope) -> Option<String> {
    client.status().ok().filter(|status| status.tally[State::Running] == 0)?;
    let states = State::UNFINISHED.into();
    let listing = Listing { scope: scope.clone(), states, by_element: true, after: None, limit: 1 };
    let id = client.page(&listing).ok()?.0.first()?.id;
    let Ok(Reply::Why { reason, expected: None }) = client.ask(&Ask::Why(id)) else { return None };
    Some(format!("no job is running, and job {id} waits: {}", printable(reason)))
}

pub fn wait(client: &mut Client, scope: &Scope, most_named: u32) -> Result<Summary, Error> {
    let (mut bar, mut standstill) = (Bar::new("waiting"), None);
    let (mut pause, mut next_look) = (FIRST_LOOK, Instant::now() + FIRST_LOOK);
    let tally = loop {
        let patience = if std::io::stderr().is_terminal() { FRAME } else { pause };
        let tally = unpack!(client.ask(&Ask::Await { scope: scope.clone(), patience })?, Reply::Tally(tally) => tally);
        if tally.unfinished() == 0 {
            break tally;
        } else if !client.is_running() {
            reconnect(client, tally)?;
        } else if Instant::now() >= next_look {
            pause = LONGEST_PAUSE.min(2 * pause);
            next_look = Instant::now() + pause;
            let found = explain_standstill(client, scope);
            if let Some(line) = found.as_ref().filter(|_| found != standstill) {
                bar = Bar::new("waiting");
                say(line);
            }
            standstill = found;
        }
        bar.show(tally.total() - tally.unfinished(), tally.total(), || tally.to_string());
    };
    let mut failures = Vec::new();
    if tally.sum(&State::UNSUCCESSFUL) > 0 {
        // A cancelled array may have billions of elements, so only failed ones are named singly.
        for (state, by_element) in [(State::Failed, true), (State::Cancelled, false)] {
            let limit = most_named - failures.len() as u32;
            let listing = Listing { scope: scope.clone(), states: vec![state], by_element, after: None, limit };
            client.each_page(&listing, |_, rows| {
                (failures.extend(rows.into_iter().filter(|row| row.state == state)), Ok(())).1
            })?;
        }
    }
    Ok(Summary { tally, failures })
}

impl Summary {
    pub fn status(&self) -> u8 {
        if self.tally[State::Completed] == self.tally.total() { status::SUCCESS } else { status::FAILURE }
    }

    pub fn text(&self) -> String {
        let mut lines = vec![self.tally.to_string()];
        for row in &self.failures {
            let message = row.ending.as_ref().map_or("", |ending| &ending.message);
            let what = printable(super::jobs::title(row));
            lines.push(format!("  job {} ({what}): {}", row.id, printable(message)));
        }
        if self.failures.len() == MOST_NAMED as usize {
            lines.push("  'muster jobs --elements --state failed,cancelled' lists them all".into());
        }
        lines.extend(
            (self.tally[State::Failed] > 0)
                .then(|| "'muster logs ID' shows a job's output, and 'muster retry --all' runs these again".into()),
        );
        lines.join("\n")
    }
}
