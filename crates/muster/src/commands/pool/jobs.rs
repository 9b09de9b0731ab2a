//! `muster jobs`, `muster why` and `muster events`.

use crate::error::{Error, answer};
use crate::pool::client::{Client, Common, unpack};
use crate::render::{pool as table, pool_json as json};
use muster_model::resources::RunId;
use muster_model::{printable, status};
use muster_pool::job_table::{Listing, Row, Scope, State};
use muster_pool::journal::format::Cause;
use muster_pool::protocol::{Ask, Event, Reply};
use muster_syntax::pool::run_id;
use serde_json::json;

/// A longer table shows only this many of the unfinished jobs, unless all are asked for.
const MOST_ROWS: u32 = 200;
const LONGEST_TITLE: usize = 100;

#[derive(clap::Args)]
pub struct Options {
    /// Only these jobs; 7_3 is an element of an array
    #[arg(value_name = "ID", value_parser = run_id)]
    ids: Vec<RunId>,
    /// Only jobs in these states: pending, running, suspended, completed, failed, cancelled
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = state)]
    state: Vec<State>,
    /// A row for each element of an array
    #[arg(long)]
    elements: bool,
    /// Every row, however many there are, as --json always gives
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    common: Common,
}

fn state(text: &str) -> Result<State, String> {
    let known = State::ALL.into_iter().find(|state| text.eq_ignore_ascii_case(state.name()));
    known.ok_or_else(|| format!("expected one of {}", State::ALL.map(State::name).join(", ")))
}

/// What is worth knowing beside the state.
pub fn remark(row: &Row) -> String {
    let held = (row.is_held && row.state == State::Pending).then(|| "held".into());
    let cause = row.ending.as_ref().filter(|_| row.state != State::Completed).map(|ending| {
        match (ending.cause, ending.status) {
            _ if ending.is_unneeded() => "not needed".into(),
            (Cause::Failed, Some(status)) => format!("status {status}"),
            (cause, _) => cause.words().0.into(),
        }
    });
    let outcome = row.elements.map(|counts| counts.to_string()).or(cause.filter(|cause| cause != row.state.name()));
    let requeued = row.requeued.map(|cause| format!("requeued ({})", cause.words().0));
    [held, outcome, requeued].into_iter().flatten().collect::<Vec<_>>().join("; ")
}

/// The name or the command, cut to what a line has room for.
pub fn title(row: &Row) -> String {
    let whole = row.name.as_ref().unwrap_or(&row.command);
    whole.char_indices().nth(LONGEST_TITLE).map_or_else(|| whole.clone(), |(end, _)| format!("{}...", &whole[..end]))
}

fn cells(row: &Row, now: u64) -> [String; 7] {
    let time =
        row.started.map(|started| table::span(row.ending.as_ref().map_or(now, |it| it.at).saturating_sub(started)));
    let cpus = Some(row.parts.iter().map(table::cpu_count).sum::<u32>()).filter(|&cpus| cpus > 0);
    [
        row.id.to_string(),
        row.state.name().into(),
        time.unwrap_or_default(),
        cpus.map(|cpus| cpus.to_string()).unwrap_or_default(),
        table::node_list(&row.parts),
        remark(row),
        title(row),
    ]
}

impl Options {
    pub fn run(self) -> Result<u8, Error> {
        let states = if self.state.is_empty() { State::ALL.into() } else { self.state.clone() };
        let listing = Listing {
            scope: Scope::of(self.ids.clone()),
            states,
            by_element: self.elements,
            after: None,
            limit: u32::MAX,
        };
        let mut client = self.common.client()?;
        if self.common.json { print_json(&mut client, &listing) } else { self.print_table(&mut client, listing) }
    }

    fn print_table(&self, client: &mut Client, mut listing: Listing) -> Result<u8, Error> {
        listing.limit = if self.all { u32::MAX } else { MOST_ROWS + 1 };
        let mut rows = Vec::new();
        let counts = client.each_page(&listing, |_, page| (rows.extend(page), Ok(())).1)?;
        let is_cut = !self.all && rows.len() > MOST_ROWS as usize;
        if is_cut {
            if self.state.is_empty() && counts.unfinished() > 0 {
                listing.states = State::UNFINISHED.into();
                rows = client.page(&listing)?.0;
            }
            rows.truncate(MOST_ROWS as usize);
        }
        let (now, heads) = (table::now(), ["ID", "STATE", "TIME", "CPUS", "NODES", "NOTE", "COMMAND"]);
        let cut = if is_cut { "; --all lists every job" } else { "" };
        let stopped = if client.is_running() { "" } else { "; the pool is not running" };
        answer(|out| {
            if !rows.is_empty() {
                table::write(out, heads, rows.iter().map(|row| cells(row, now)))?;
            }
            writeln!(out, "{counts}{cut}{stopped}")
        })
    }
}

fn print_json(client: &mut Client, listing: &Listing) -> Result<u8, Error> {
    let mut is_begun = false;
    let counts = client.each_page(listing, |_, rows| {
        answer(|out| {
            out.write_all(if is_begun { b"" } else { b"{\"jobs\":[" })?;
            for row in &rows {
                out.write_all(if std::mem::replace(&mut is_begun, true) { b",\n" } else { b"\n" })?;
                serde_json::to_writer(&mut *out, &json::job(row))?;
            }
            Ok(())
        })
        .map(drop)
    })?;
    answer(|out| writeln!(out, "\n],\"counts\":{}}}", json::counts(counts)))
}

#[derive(clap::Args)]
pub struct Why {
    /// A job, or 7_3 for an element of an array
    #[arg(value_parser = run_id)]
    id: RunId,
    #[command(flatten)]
    common: Common,
}

impl Why {
    pub fn run(self) -> Result<u8, Error> {
        let mut client = self.common.client()?;
        let listing = Listing {
            scope: Scope::of(vec![self.id]),
            states: State::ALL.into(),
            by_element: false,
            after: None,
            limit: 1,
        };
        let row = client.page(&listing)?.0.remove(0);
        let (reason, expected) = match &row.ending {
            Some(ending) => (ending.message.to_string(), None),
            None if !client.is_running() => ("no more is known, since the pool has no controller".into(), None),
            None => unpack!(client.ask(&Ask::Why(self.id))?, Reply::Why { reason, expected } => (reason, expected)),
        };
        let mut text = format!(
            "job {} is {}{}{}",
            self.id,
            row.state.name(),
            if reason.is_empty() { "" } else { ": " },
            printable(&reason)
        );
        if row.state == State::Pending {
            text += &expected.map_or("\nits start cannot be foreseen".into(), |at| {
                format!("\nit should start {}", table::future(at))
            });
        }
        let (id, state, expected) = (self.id, row.state.name(), expected.map(json::seconds));
        let value =
            json!({"id": id.job, "element": id.element, "state": state, "reason": reason, "expected_start": expected});
        self.common.print(&value, &text)
    }
}

/// Ends when the pool does.
pub fn events(common: &Common) -> Result<u8, Error> {
    let mut client = common.client()?;
    client.ask(&Ask::Events)?;
    let now = table::now();
    common.print(&json!({"time": json::seconds(now), "event": "listening"}), "")?;
    while let Some(Reply::Event(at, event)) = client.listen() {
        let (value, text) = match &*event {
            Event::Job(what, row) => (
                json!({"time": json::seconds(at), "event": what, "job": json::job(row)}),
                format!("job {} {what} ({}) {}", row.id, row.state.name(), remark(row)),
            ),
            Event::Node(what, name) => {
                (json!({"time": json::seconds(at), "event": what, "node": name}), format!("node {name} {what}"))
            }
        };
        common.print(&value, &format!("{} {}", table::moment(at), printable(text.trim_end())))?;
    }
    match client.folder.controller() {
        None => Ok(status::SUCCESS),
        Some(_) => Err(Error::internal("the pool's controller has been killed, or the events were read too slowly")),
    }
}
