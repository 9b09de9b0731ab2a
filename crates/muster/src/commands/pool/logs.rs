//! `muster logs`.

use super::wait::reconnect;
use crate::error::{Error, answer, say};
use crate::pool::client::{Client, Common, unpack};
use muster_model::resources::RunId;
use muster_model::{Identity, JobSpec, printable, status};
use muster_pool::job_table::{Listing, Row, Scope, State};
use muster_pool::protocol::{Ask, Reply};
use muster_syntax::pool::run_id;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::{Path, PathBuf};
use std::time::Duration;

const INTERVAL: Duration = Duration::from_millis(100);
const PIECE: u64 = 1 << 20;

#[derive(clap::Args)]
pub struct Options {
    /// A job, or 7_3 for an element; of a whole array, the elements' output comes in order
    #[arg(value_parser = run_id)]
    id: RunId,
    /// Go on printing until the job has ended
    #[arg(short, long)]
    follow: bool,
    #[command(flatten)]
    common: Common,
}

impl Options {
    pub fn run(self) -> Result<u8, Error> {
        let mut client = self.common.client()?;
        let spec = unpack!(client.ask(&Ask::Describe(self.id.job))?, Reply::Spec(spec) => spec);
        if spec.as_ref().is_ok_and(|spec| spec.is_attached) {
            return Err(Error::refused(format!("the output of job {} went to the command that launched it", self.id)));
        }
        let states = State::ALL.into_iter().filter(|&state| self.follow || state != State::Pending).collect();
        let listing =
            Listing { scope: Scope::of(vec![self.id]), states, by_element: true, after: None, limit: u32::MAX };
        let mut shown = std::collections::HashMap::new();
        client.each_page(&listing, |client, rows| {
            for row in rows {
                let files = match &spec {
                    Ok(spec) => files(spec, row.id, client)?,
                    Err(_) => vec![client.folder.log_of(row.id)],
                };
                // Elements may share a file.
                self.show(client, &row, &files, &mut shown)?;
            }
            Ok(())
        })?;
        match spec {
            Err(unreadable) if unreadable.may_name_files => Err(Error::internal(format!(
                "the files that job {} names are not shown, since {}",
                self.id, unreadable.reason
            ))),
            _ => Ok(status::SUCCESS),
        }
    }

    /// Waits a moment for the run to end, and gives its state.
    fn look_again(client: &mut Client, id: RunId) -> Result<State, Error> {
        let ask = Ask::Await { scope: Scope::of(vec![id]), timeout: INTERVAL };
        let counts = unpack!(client.ask(&ask)?, Reply::Counts(counts) => counts);
        Ok(counts.state())
    }

    fn show(
        &self,
        client: &mut Client,
        row: &Row,
        files: &[PathBuf],
        shown: &mut std::collections::HashMap<PathBuf, u64>,
    ) -> Result<(), Error> {
        let (mut state, mut has_started) = (row.state, row.attempts > 0);
        loop {
            // Until the job starts, a file that it names holds the output of another.
            for path in files.iter().filter(|_| has_started) {
                self.copy(row.id, path, shown.entry(path.clone()).or_default())?;
            }
            if !self.follow || !State::UNFINISHED.contains(&state) {
                break;
            } else if !client.is_running() {
                let counts = client.job_table()?.counts_of(row.id).map_err(Error::internal)?;
                reconnect(client, counts)?;
            }
            state = Self::look_again(client, row.id)?;
            has_started = has_started || (state != State::Pending && has_run(client, row.id)?);
        }
        // The last file is the pool's log, which a silent job does not have.
        if let Some(missing) = files[..files.len() - 1].iter().find(|path| state == State::Completed && !path.exists())
        {
            return Err(Error::internal(format!(
                "the output of job {} went to '{}', which has been removed or is not on this host",
                row.id,
                printable(missing)
            )));
        }
        let is_silent = files.iter().all(|path| shown.get(path).is_none_or(|&bytes| bytes == 0));
        if let Some(ending) = row.ending.as_ref().filter(|_| is_silent && row.state == State::Failed) {
            say(format!("job {} has no output; {}", row.id, printable(&*ending.message)));
        }
        Ok(())
    }

    /// Prints what the file holds from `offset` on, and moves that along.
    fn copy(&self, id: RunId, path: &Path, offset: &mut u64) -> Result<(), Error> {
        let cannot = |error| Error::internal(format!("cannot read '{}': {error}", printable(path)));
        let mut file = match File::open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            opened => opened.map_err(cannot)?,
        };
        if file.metadata().map_err(cannot)?.len() < *offset {
            *offset = 0;
        }
        file.seek(io::SeekFrom::Start(*offset)).map_err(cannot)?;
        loop {
            let mut bytes = Vec::new();
            (&mut file)
                .take(if self.common.json { u64::MAX } else { PIECE })
                .read_to_end(&mut bytes)
                .map_err(cannot)?;
            if bytes.is_empty() {
                return Ok(());
            }
            *offset += bytes.len() as u64;
            let piece =
                || serde_json::json!({"id": id.job, "element": id.element, "text": String::from_utf8_lossy(&bytes)});
            answer(|out| if self.common.json { writeln!(out, "{}", piece()) } else { out.write_all(&bytes) })?;
        }
    }
}

fn has_run(client: &mut Client, id: RunId) -> Result<bool, Error> {
    let listing =
        Listing { scope: Scope::of(vec![id]), states: State::ALL.into(), by_element: true, after: None, limit: 1 };
    Ok(client.page(&listing)?.0.iter().any(|row| row.attempts > 0))
}

/// The pool's log of the run, and the files that it has named.
fn files(spec: &JobSpec, run: RunId, client: &Client) -> Result<Vec<PathBuf>, Error> {
    let stdio = spec.streams_of(run);
    let mut files = Vec::new();
    for pattern in [stdio.stdout.file, stdio.stderr.file].into_iter().flatten() {
        let path = spec.folder.join(pattern.render(&Identity::default()));
        if !pattern.is_fixed() {
            return Err(Error::refused(format!(
                "each rank or host of job {run} has a file of its own, such as '{}'",
                printable(&path)
            )));
        }
        files.push(path);
    }
    // A device or a pipe holds nothing to show, and might never end.
    files.retain(|path| path.is_file() || !path.exists());
    files.push(client.folder.log_of(run));
    Ok(files)
}
