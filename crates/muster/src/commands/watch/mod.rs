//! The commands that look at running launches: `ps`, `top` and `stacks`.

mod launch_view;
mod pool_view;

use super::pool::JobWord;
use crate::error::{Error, answer};
use crate::inspection::{self, FrontConnection, Query};
use crate::render::{table, top};
use launch_view::LaunchView;
use pool_view::PoolView;
use std::time::Duration;

/// How long `ps` waits for a launch on a very busy machine.
const SUMMARY_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(clap::Subcommand)]
pub enum Command {
    /// List your running launches on this machine
    Ps {
        /// Print them as JSON
        #[arg(long)]
        json: bool,
    },
    /// Watch a launch's ranks, or a pool's jobs, and their nodes' cores
    Top {
        /// The launch, as `muster ps` lists it (default: the only one)
        id: Option<u32>,
        /// Watch the pool in this folder. Your usual pool is shown if MUSTER_POOL is set or no launch is running
        #[arg(long, value_name = "DIR", conflicts_with = "id")]
        pool: Option<std::path::PathBuf>,
        /// Print one picture and end, as happens anyway when stdout is no terminal
        #[arg(long)]
        once: bool,
        /// Print the table once, as JSON
        #[arg(long)]
        json: bool,
    },
    /// Show where each rank of a launch or of a pool's job is, with equal stacks merged
    Stacks {
        /// The launch, as `muster ps` lists it (default: the only one)
        id: Option<u32>,
        /// A job in the pool, as in 7, 7_3 for an element of an array, 'last', or a name or a key
        #[arg(long, value_name = "ID", conflicts_with = "id", value_parser = JobWord::parse_single)]
        job: Option<JobWord>,
        /// The pool in this folder (default: MUSTER_POOL's, or the usual pool)
        #[arg(long, value_name = "DIR", requires = "job")]
        pool: Option<std::path::PathBuf>,
        /// Answer in JSON
        #[arg(long)]
        json: bool,
    },
}

impl Command {
    pub fn run(self) -> Result<u8, Error> {
        match self {
            Self::Ps { json } => ps(json),
            Self::Top { id: None, pool, once, json } if pool.is_some() || PoolView::is_named() => {
                top::show(&mut PoolView::open(pool.as_deref())?, once, json)
            }
            Self::Top { id: None, once, json, .. } if launches()?.is_empty() => match PoolView::open(None) {
                Ok(mut pool) => top::show(&mut pool, once, json),
                Err(_) => Err(Error::refused(
                    "you have no launch and no pool running on this machine; --pool names a pool's folder",
                )),
            },
            Self::Top { id, once, json, .. } => top::show(&mut LaunchView::new(choose(id)?), once, json),
            Self::Stacks { job: Some(job), pool, json, .. } => {
                print_stacks(&pool_view::stacks(&job, pool.as_deref())?, json)
            }
            Self::Stacks { id, json, .. } => print_stacks(&stacks(choose(id)?)?, json),
        }
    }
}

fn launches() -> Result<Vec<FrontConnection>, Error> {
    inspection::launches().map_err(|error| Error::internal(format!("cannot list the launches: {error}")))
}

fn choose(id: Option<u32>) -> Result<FrontConnection, Error> {
    let mut launches = launches()?;
    launches.retain(|launch| id.is_none_or(|id| launch.pid == id));
    match (launches.len(), id) {
        (1, _) => Ok(launches.remove(0)),
        (0, None) => Err(Error::refused(
            "you have no launch running on this machine; ask on the one where it was typed, or for a pool's job use 'muster stacks --job ID'",
        )),
        (0, Some(id)) => {
            Err(Error::refused(format!("you have no launch {id} on this machine; 'muster ps' lists them")))
        }
        (count, _) => Err(Error::refused(format!("{count} launches are running; name one by its ID from 'muster ps'"))),
    }
}

fn ps(json: bool) -> Result<u8, Error> {
    let mut launches = launches()?;
    launches.iter_mut().for_each(|launch| launch.ask(Query::Summary));
    let row = |mut launch: FrontConnection| {
        let is_suspended = launch.is_suspended();
        let snapshot = launch.answer(if is_suspended { Duration::ZERO } else { SUMMARY_TIMEOUT }).ok()?;
        let state = match &snapshot {
            _ if is_suspended => "suspended",
            Some(snapshot) if snapshot.is_stopping => "ending",
            _ => "running",
        };
        Some((launch.pid, state, snapshot, launch.command()))
    };
    let rows = launches.into_iter().filter_map(row);
    if json {
        let launches = rows.map(|(id, state, known, command)| {
            let (ranks, seconds) = known.as_ref().map(|known| (known.size, known.elapsed.as_secs_f64())).unzip();
            let hosts = known.map(|known| known.hosts);
            serde_json::json!({"id": id, "state": state, "ranks": ranks, "hosts": hosts, "seconds": seconds, "command": command})
        });
        return answer(|out| writeln!(out, "{}", serde_json::json!({"launches": launches.collect::<Vec<_>>()})));
    }
    let rows = rows.map(|(id, state, known, command)| {
        let known = known.map(|known| [table::clock(known.elapsed), known.size.to_string(), known.hosts]);
        let [time, ranks, hosts] = known.unwrap_or(["-"; 3].map(String::from));
        [id.to_string(), state.into(), time, ranks, hosts, command]
    });
    let heading = ["ID", "STATE", "TIME", "RANKS", "HOSTS", "COMMAND"].map(String::from);
    print(&table::lines([heading].into_iter().chain(rows), &[0, 2, 3]))
}

fn stacks(mut launch: FrontConnection) -> Result<Vec<String>, Error> {
    launch.ask(Query::Stacks);
    let snapshot = loop {
        match launch.answer(Duration::from_millis(200)) {
            Ok(Some(snapshot)) => break snapshot,
            Ok(None) if !launch.is_suspended() => {}
            Ok(None) => {
                return Err(Error::refused(format!("launch {} is suspended; 'bg' or 'fg' lets it answer", launch.pid)));
            }
            Err(_) => return Err(Error::refused(format!("launch {} has ended", launch.pid))),
        }
    };
    Ok(muster_job::stacks::describe(snapshot.nodes.iter().map(|(host, view)| (host.as_str(), view))))
}

/// The lines come in paragraphs: a summary by itself, or the ranks that have one stack with its frames.
fn print_stacks(lines: &[String], as_json: bool) -> Result<u8, Error> {
    if !as_json {
        return print(lines);
    }
    let paragraphs = lines.split(String::is_empty).filter_map(<[String]>::split_first);
    let (summaries, stacks): (Vec<_>, Vec<_>) = paragraphs.partition(|(_, frames)| frames.is_empty());
    let stack = |(ranks, frames): (&String, &[String])| {
        let frames: Vec<_> = frames.iter().map(|frame| frame.trim_start()).collect();
        serde_json::json!({"ranks": ranks.trim_end_matches(':'), "frames": frames})
    };
    let summaries: Vec<_> = summaries.into_iter().map(|(summary, _)| summary).collect();
    let value = serde_json::json!({"summaries": summaries, "stacks": Vec::from_iter(stacks.into_iter().map(stack))});
    answer(|out| writeln!(out, "{value}"))
}

fn print(lines: &[String]) -> Result<u8, Error> {
    answer(|out| lines.iter().try_for_each(|line| writeln!(out, "{line}")))
}
