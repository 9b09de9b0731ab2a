//! Reading a folder's journal, and telling a write that never finished from the loss of what was acknowledged.

use crate::folder::{ACKNOWLEDGED, DAMAGE, EPOCH, Folder, JOURNAL};
use crate::job_table::JobTable;
use crate::journal::Acknowledged;
use crate::journal::codec::{self, Damage};
use muster_model::printable;
use std::fs::{self, File};
use std::io::{self, Read};
use std::ops::Range;

/// Reads a journal of an older format into an empty table, as [`codec::decode`] would. That takes the parser of command
/// lines, which this crate does not have.
pub type Convert = fn(&[u8], &mut JobTable) -> Result<usize, Damage>;

/// What a controller starts from.
#[derive(Debug)]
pub struct Recovered {
    pub job_table: JobTable,
    /// Of a last write that was never acknowledged.
    pub torn_bytes: usize,
    /// The ids of the jobs whose records have been given up.
    pub lost_jobs: Range<u32>,
}

/// The latest journal, as far as it can be read.
#[derive(Debug, Default)]
struct Found {
    epoch: u64,
    job_table: JobTable,
    length: usize,
    /// The journal's version, if it has had to be converted.
    converted_from: Option<u32>,
    torn_bytes: usize,
    damage: Option<Damage>,
    /// The highest id that is known to have been given out.
    jobs: u32,
    /// The user has cut the file at the damage that an earlier start named.
    was_cut_by_user: bool,
}

/// The epoch of the latest journal, and the latest file that says what has been acknowledged.
#[derive(PartialEq)]
struct Files {
    journal: Option<u64>,
    acknowledged: Option<(u64, Acknowledged)>,
}

impl Folder {
    fn files(&self) -> io::Result<Files> {
        let mut epochs = self.numbers(ACKNOWLEDGED)?;
        epochs.sort_unstable();
        let read = |epoch| Some((epoch, Acknowledged::read(&self.numbered(ACKNOWLEDGED, epoch))?));
        Ok(Files { acknowledged: epochs.into_iter().rev().find_map(read), journal: self.latest(JOURNAL)? })
    }

    fn find(&self, convert: Convert) -> Result<Found, String> {
        loop {
            let files = self.files().map_err(|error| self.problem("read", error))?;
            let found = self.read_files(&files, convert);
            // A controller may have replaced the journal meanwhile.
            let is_sound = found.as_ref().is_ok_and(|found| found.damage.is_none());
            if is_sound || !self.files().is_ok_and(|later| later != files) {
                return found;
            }
        }
    }

    fn read_files(&self, files: &Files, convert: Convert) -> Result<Found, String> {
        let (stated_for, stated) = files.acknowledged.unwrap_or_default();
        let mut found = Found { epoch: stated_for, jobs: stated.jobs, ..Found::default() };
        let Some(epoch) = files.journal else {
            found.damage = files.acknowledged.map(|_| Damage::Missing);
            return Ok(found);
        };
        let path = self.numbered(JOURNAL, epoch);
        let mut bytes = Vec::new();
        File::open(&path)
            .and_then(|mut file| {
                file.read_to_end(&mut bytes)?;
                // A killed controller may have left records with the kernel alone, and they are about to be shown.
                let _ = file.sync_data();
                Ok(())
            })
            .map_err(|error| format!("cannot read the journal '{}': {error}", printable(&path)))?;
        found.length = bytes.len();
        let mut decoded = codec::decode(&bytes, |record| found.job_table.apply(record));
        if let Err(Damage::Older(version)) = decoded {
            found.converted_from = Some(version);
            decoded = convert(&bytes, &mut found.job_table);
        }
        if stated_for > epoch {
            found.damage = Some(Damage::Missing);
            return Ok(found);
        }
        // A controller that stops in good order empties its epoch's file, and leaves no write unfinished.
        let has_stopped = || fs::metadata(self.numbered(EPOCH, epoch)).is_ok_and(|file| file.len() == 0);
        let acknowledged = if stated_for == epoch {
            stated.bytes as usize
        } else if has_stopped() {
            bytes.len()
        } else {
            0
        };
        found.epoch = epoch;
        found.was_cut_by_user =
            fs::read_to_string(self.numbered(DAMAGE, epoch)).is_ok_and(|at| at == bytes.len().to_string());
        match decoded {
            Ok(torn) if bytes.len() - torn >= acknowledged || found.was_cut_by_user => found.torn_bytes = torn,
            Ok(torn) => found.damage = Some(Damage::Cut { at: bytes.len() - torn }),
            Err(damage) => found.damage = Some(damage),
        }
        Ok(found)
    }

    fn describe_damage(&self, epoch: u64, damage: &Damage) -> String {
        let path = printable(self.numbered(JOURNAL, epoch));
        let problem = format!("the journal '{path}' is damaged, and has been left as it is: {damage}");
        match damage {
            Damage::Newer(_) => problem,
            _ => format!(
                "{problem}; put back a sound copy, or go on with what can be read by '{}'",
                self.command("pool start --accept-loss")
            ),
        }
    }

    /// For those who only look.
    pub fn read_job_table(&self, convert: Convert) -> Result<JobTable, String> {
        let found = self.find(convert)?;
        match &found.damage {
            Some(damage) => Err(self.describe_damage(found.epoch, damage)),
            None => Ok(found.job_table),
        }
    }

    /// For the controller that holds the folder. With `accepts_loss` it goes on with the records before any damage,
    /// and keeps the damaged file.
    pub(crate) fn recover(&self, accepts_loss: bool, convert: Convert) -> Result<Recovered, String> {
        let Found { epoch, mut job_table, length, converted_from, torn_bytes, damage, mut jobs, was_cut_by_user } =
            self.find(convert)?;
        match &damage {
            None => {}
            Some(damage) if !accepts_loss || matches!(damage, Damage::Newer(_)) => {
                if let Damage::Record { at, .. } | Damage::Cut { at } = *damage
                    && at < length
                {
                    let _ = fs::write(self.numbered(DAMAGE, epoch), at.to_string());
                }
                return Err(self.describe_damage(epoch, damage));
            }
            Some(Damage::Missing) => {}
            Some(_) => {
                let kept = fs::copy(self.numbered(JOURNAL, epoch), self.numbered("damaged-journal", epoch));
                kept.map_err(|error| self.problem("keep the damaged journal in", error))?;
            }
        }
        if let Some(version) = converted_from.filter(|_| damage != Some(Damage::Missing)) {
            self.keep_converted(epoch, version).map_err(|error| self.problem("keep the old journal in", error))?;
            crate::note(format!("the journal is converted from format {version}, and the old file is kept"));
        }
        if jobs == 0 && (damage.is_some() || was_cut_by_user) {
            jobs = self.highest_logged_job();
        }
        let first_lost = job_table.next_id().0;
        job_table.add_lost_jobs(jobs, crate::micros(crate::wall_clock()));
        Ok(Recovered { torn_bytes, lost_jobs: first_lost..job_table.next_id().0, job_table })
    }

    /// Gives the journal a name that outlasts its epoch. Its first name goes only when the new journal is on the disk, so
    /// a start that is cut short leaves it to be converted again.
    fn keep_converted(&self, epoch: u64, version: u32) -> io::Result<()> {
        let journal = self.numbered(JOURNAL, epoch);
        let kept = self.numbered(&format!("format-{version}-journal"), epoch);
        let _ = fs::remove_file(&kept);
        if fs::hard_link(&journal, &kept).is_err() {
            fs::copy(&journal, &kept)?;
            File::open(&kept)?.sync_all()?;
        }
        Ok(())
    }

    /// All that is known of the ids if no file says what has been acknowledged.
    fn highest_logged_job(&self) -> u32 {
        let id =
            |entry: fs::DirEntry| entry.file_name().to_str()?.strip_suffix(".log")?.split('_').next()?.parse().ok();
        fs::read_dir(self.logs()).into_iter().flatten().flatten().filter_map(id).max().unwrap_or(0)
    }
}
