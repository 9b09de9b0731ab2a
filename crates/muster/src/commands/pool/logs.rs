//! `muster logs`.

use super::flags::PoolFlags;
use super::job_names::JobWord;
use super::wait::reconnect;
use crate::error::{Error, answer, say};
use crate::pool::client::Pool;
use muster_api::{Described, JobRow, JobState, List, Scope};
use muster_model::resources::RunId;
use muster_model::{Identity, JobSpec, printable, status};
use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::{Path, PathBuf};
use std::time::Duration;

const INTERVAL: Duration = Duration::from_millis(100);
const PIECE: u64 = 1 << 20;

/// The flags of `muster logs`.
#[derive(clap::Args)]
pub struct LogsOptions {
    /// A job, as in 7, 7_3 for an element, 'last', or a name or a key; of an array, the elements' output comes in order
    #[arg(value_parser = JobWord::parse_single)]
    id: JobWord,
    /// Go on printing until the job has ended
    #[arg(short, long)]
    follow: bool,
    #[command(flatten)]
    flags: PoolFlags,
}

impl LogsOptions {
    pub fn run(self) -> Result<u8, Error> {
        let mut pool = self.flags.open()?;
        let id = self.id.find_one(&mut pool)?;
        let described = pool.describe(id.job)?;
        if matches!(&described, Described::Spec(spec) if spec.is_attached) {
            return Err(Error::refused(format!("the output of job {id} went to the command that launched it")));
        }
        let states = JobState::ALL.into_iter().filter(|&state| self.follow || state != JobState::Pending).collect();
        let list = List { jobs: Scope::one(id), states, elements: true, limit: u32::MAX, ..List::default() };
        // Elements may share a file.
        let mut shown = HashMap::new();
        pool.each_page(&list, |pool, rows: Vec<JobRow>| {
            for row in rows {
                let files = match &described {
                    Described::Spec(spec) => files(spec, row.run_id(), pool)?,
                    Described::Unreadable { .. } => vec![pool.folder.log_of(row.run_id())],
                };
                self.show(pool, &row, &files, &mut shown)?;
            }
            Ok(())
        })?;
        match described {
            Described::Unreadable { reason, may_name_files: true } => {
                Err(Error::internal(format!("the files that job {id} names are not shown, since {reason}")))
            }
            _ => Ok(status::SUCCESS),
        }
    }

    fn show(
        &self,
        pool: &mut Pool,
        row: &JobRow,
        files: &[PathBuf],
        shown: &mut HashMap<PathBuf, u64>,
    ) -> Result<(), Error> {
        let (mut state, mut has_started) = (row.state, row.attempts > 0);
        loop {
            // Until the job starts, a file that it names holds the output of another.
            for path in files.iter().filter(|_| has_started) {
                self.copy(row.run_id(), path, shown.entry(path.clone()).or_default())?;
            }
            if !self.follow || !JobState::UNFINISHED.contains(&state) {
                break;
            } else if !pool.is_running() {
                let counts = pool.job_table()?.counts_of(row.run_id())?;
                reconnect(pool, counts)?;
            }
            state = pool.wait(&Scope::one(row.run_id()), INTERVAL)?.state();
            has_started = has_started || (state != JobState::Pending && pool.row(row.run_id())?.attempts > 0);
        }
        // The last file is the pool's log, which a silent job does not have.
        if let Some(missing) =
            files[..files.len() - 1].iter().find(|path| state == JobState::Completed && !path.exists())
        {
            return Err(Error::internal(format!(
                "the output of job {} went to '{}', which has been removed or is not on this host",
                row.run_id(),
                printable(missing)
            )));
        }
        let is_silent = files.iter().all(|path| shown.get(path).is_none_or(|&bytes| bytes == 0));
        if let Some(message) = row.message.as_ref().filter(|_| is_silent && row.state == JobState::Failed) {
            say(format!("job {} has no output; {}", row.run_id(), printable(message)));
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
            (&mut file).take(if self.flags.json { u64::MAX } else { PIECE }).read_to_end(&mut bytes).map_err(cannot)?;
            if bytes.is_empty() {
                return Ok(());
            }
            *offset += bytes.len() as u64;
            let piece =
                || serde_json::json!({"id": id.job, "element": id.element, "text": String::from_utf8_lossy(&bytes)});
            answer(|out| if self.flags.json { writeln!(out, "{}", piece()) } else { out.write_all(&bytes) })?;
        }
    }
}

/// The pool's log of the run, and the files that it has named.
pub fn files(spec: &JobSpec, run: RunId, pool: &Pool) -> Result<Vec<PathBuf>, Error> {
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
    files.push(pool.folder.log_of(run));
    Ok(files)
}
