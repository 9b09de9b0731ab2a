//! One controller's journal file. What cannot be written stays in memory, and the file is left sound.

use super::format::Record;
use super::{Acknowledged, codec};
use std::fs::{self, File};
use std::io::{self, Seek, SeekFrom, Write};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

/// Where one controller keeps its records.
#[derive(Clone, Debug)]
pub struct Paths {
    pub journal: PathBuf,
    /// Holds an [`Acknowledged`].
    pub acknowledged: PathBuf,
}

/// The journal's file, open for appending.
#[derive(Debug)]
pub struct Journal {
    path: PathBuf,
    file: File,
    acknowledged: File,
    /// The length of what is known to be on the disk.
    synced: u64,
    /// All that follows it. After a failed sync the kernel may have dropped any of this.
    tail: Vec<u8>,
    /// How much of the tail the file holds.
    written: usize,
    records: u64,
    jobs: u32,
}

fn is_at(file: &File, path: &Path) -> bool {
    matches!((file.metadata(), fs::metadata(path)), (Ok(own), Ok(there)) if own.ino() == there.ino())
}

impl Journal {
    /// Puts a journal of these records in the place of whatever is there, in one step.
    pub fn create(paths: &Paths, records: impl Iterator<Item = Record>) -> io::Result<Self> {
        let draft = paths.journal.with_file_name(format!("draft.{}", std::process::id()));
        Self::create_through(&draft, paths, records).inspect_err(|_| _ = fs::remove_file(&draft))
    }

    fn create_through(draft: &Path, paths: &Paths, records: impl Iterator<Item = Record>) -> io::Result<Self> {
        let open = |path: &Path, empties| {
            File::options().read(true).write(true).create(true).truncate(empties).mode(0o600).open(path)
        };
        let file = open(draft, true)?;
        let mut jobs = 0;
        let (bytes, records) = fill(&file, records.inspect(|record| jobs += ids_taken(record)))?;
        // The length of the journal before this one must not be held against it.
        if paths.acknowledged.exists() {
            let earlier = open(&paths.acknowledged, false)?;
            Acknowledged { bytes: 0, jobs }.write(&earlier)?;
            earlier.sync_data()?;
        }
        // NFS may report a failure for a rename that it has made.
        if let Err(error) = fs::rename(draft, &paths.journal)
            && !is_at(&file, &paths.journal)
        {
            return Err(error);
        }
        // Some file systems cannot sync a folder, and have no need to.
        let _ = paths.journal.parent().map(|folder| File::open(folder)?.sync_all());
        let acknowledged = open(&paths.acknowledged, false)?;
        Acknowledged { bytes, jobs }.write(&acknowledged)?;
        let path = paths.journal.clone();
        Ok(Self { path, file, acknowledged, synced: bytes, tail: Vec::new(), written: 0, records, jobs })
    }

    /// Whether the next controller would find all that has been written. Somebody may have removed, replaced or cut
    /// the file.
    pub fn is_in_place(&self) -> bool {
        let is_whole = |found: fs::Metadata| found.len() >= self.synced + self.written as u64;
        is_at(&self.file, &self.path) && self.file.metadata().is_ok_and(is_whole)
    }

    /// The bytes that are known to have reached the disk.
    pub fn read_synced(&self) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; self.synced as usize];
        self.file.read_exact_at(&mut bytes, 0).map(|()| bytes)
    }

    pub fn records(&self) -> u64 {
        self.records
    }

    /// Adds a record that must get into the file sooner or later.
    pub fn push(&mut self, record: &Record) {
        codec::encode(record, &mut self.tail);
        self.records += 1;
        self.jobs += ids_taken(record);
    }

    /// Hands all records to the kernel, after which they outlast this process.
    pub fn write(&mut self) -> io::Result<()> {
        if self.written == self.tail.len() {
            return Ok(());
        }
        // Writing past the end of a file that has been cut would hide the cut.
        if self.file.seek(SeekFrom::End(0))? < self.synced + self.written as u64 {
            return Err(displaced());
        }
        let written = self.file.write_all_at(&self.tail[self.written..], self.synced + self.written as u64);
        written.map(|()| self.written = self.tail.len()).inspect_err(|_| self.cut_back())
    }

    /// Puts all records on the disk, after which they outlast the machine.
    pub fn sync(&mut self) -> io::Result<()> {
        if !self.is_in_place() {
            return Err(displaced());
        }
        if !self.tail.is_empty() {
            self.write()?;
            self.file.sync_data().inspect_err(|_| self.written = 0)?;
            let bytes = self.synced + self.tail.len() as u64;
            Acknowledged { bytes, jobs: self.jobs }.write(&self.acknowledged)?;
            self.tail = Vec::new();
            self.synced = bytes;
            self.written = 0;
        }
        Ok(())
    }

    /// Puts all of these records on the disk, or else adds none.
    pub fn commit(&mut self, records: &[Record]) -> io::Result<()> {
        let length = self.tail.len();
        let count = self.records;
        let jobs = self.jobs;
        for record in records.iter() {
            self.push(record);
        }
        self.sync().inspect_err(|_| {
            self.tail.truncate(length);
            self.records = count;
            self.jobs = jobs;
            self.written = self.written.min(length);
            if self.is_in_place() {
                let _ = self.file.set_len(self.synced + length as u64).and_then(|()| self.write());
            }
        })
    }

    fn cut_back(&self) {
        let _ = self.file.set_len(self.synced + self.written as u64);
    }
}

fn ids_taken(record: &Record) -> u32 {
    match *record {
        Record::Job { .. } => 1,
        Record::Forgotten { jobs, .. } => jobs.into(),
        _ => 0,
    }
}

fn displaced() -> io::Error {
    io::Error::other("its journal has been removed or cut")
}

/// Gives the numbers of bytes and of records.
fn fill(file: &File, records: impl Iterator<Item = Record>) -> io::Result<(u64, u64)> {
    let mut out = io::BufWriter::with_capacity(1 << 20, file);
    let mut frame = Vec::new();
    let mut count = 0;
    out.write_all(&codec::header())?;
    for record in records {
        frame.clear();
        codec::encode(&record, &mut frame);
        out.write_all(&frame)?;
        count += 1;
    }
    out.flush()?;
    file.sync_all()?;
    Ok((file.metadata()?.len(), count))
}
