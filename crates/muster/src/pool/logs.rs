//! `muster logs`.

use super::client::{Client, Common, unpack};
use crate::error::{Error, answer, say};
use muster_model::resources::RunId;
use muster_model::{Identity, printable, status};
use muster_pool::book::{Listing, Row, Scope, State};
use muster_pool::protocol::{Ask, Reply};
use muster_pool::submission::Submission;
use muster_syntax::pool::{Queued, run_id};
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
        let submission = unpack!(client.ask(&Ask::Describe(self.id.job))?, Reply::Submission(submission) => submission);
        let queued = submission.work().map_err(Error::internal)?.queued;
        if !queued.is_detached {
            return Err(Error::refused(format!("the output of job {} went to the command that launched it", self.id)));
        }
        let states = State::ALL.into_iter().filter(|&state| self.follow || state != State::Pending).collect();
        let listing =
            Listing { scope: Scope::of(vec![self.id]), states, by_element: true, after: None, limit: u32::MAX };
        let mut shown = std::collections::HashMap::new();
        client.each_page(&listing, |client, rows| {
            for row in rows {
                let files = files(&submission, &queued, row.id, client)?;
                // Elements may share a file.
                self.show(client, &row, &files, &mut shown)?;
            }
            Ok(())
        })?;
        Ok(status::SUCCESS)
    }

    fn show(
        &self,
        client: &mut Client,
        row: &Row,
        files: &[PathBuf],
        shown: &mut std::collections::HashMap<PathBuf, u64>,
    ) -> Result<(), Error> {
        let mut is_over = !self.follow || row.ending.is_some();
        loop {
            for path in files {
                self.copy(row.id, path, shown.entry(path.clone()).or_default())?;
            }
            if is_over {
                break;
            }
            let ask = Ask::Await { scope: Scope::of(vec![row.id]), patience: INTERVAL };
            is_over =
                unpack!(client.ask(&ask)?, Reply::Tally(tally) => tally.unfinished() == 0) || !client.is_running();
        }
        let is_silent = files.iter().all(|path| shown[path] == 0);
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

/// The pool's log of the run, and the files that it has named.
fn files(submission: &Submission, queued: &Queued, run: RunId, client: &Client) -> Result<Vec<PathBuf>, Error> {
    let stdio = queued.request_for(run, 1, client.folder.path()).stdio;
    let mut files = Vec::new();
    for pattern in [stdio.stdout.file, stdio.stderr.file].into_iter().flatten() {
        let path = Path::new(submission.folder()).join(pattern.render(&Identity::default()));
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
