//! One controller's journal file. What cannot be written stays in memory, and the file is left sound.

use super::codec;
use super::format::Record;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

#[derive(Debug)]
pub struct Journal {
    path: PathBuf,
    file: File,
    /// The length of what is known to be on the disk.
    synced: u64,
    /// All that follows it. After a failed sync the kernel may have dropped any of this.
    tail: Vec<u8>,
    /// How much of the tail the file holds.
    written: usize,
    records: u64,
}

/// NFS may report a failure for a rename that it has made.
fn put_in_place(file: &File, draft: &Path, path: &Path) -> io::Result<()> {
    let inode = |found: io::Result<fs::Metadata>| found.ok().map(|found| found.ino());
    let is_there = || inode(fs::metadata(path)).is_some_and(|there| Some(there) == inode(file.metadata()));
    fs::rename(draft, path).or_else(|error| if is_there() { Ok(()) } else { Err(error) })
}

impl Journal {
    /// Puts a journal of these records in the place of whatever is at `path`, in one step.
    pub fn create(path: &Path, records: impl Iterator<Item = Record>) -> io::Result<Self> {
        let draft = path.with_file_name(format!("draft.{}", std::process::id()));
        let file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
        let filled = fill(&file, records).and_then(|sizes| put_in_place(&file, &draft, path).map(|()| sizes));
        let (synced, records) = filled.inspect_err(|_| _ = fs::remove_file(&draft))?;
        // Some file systems cannot sync a folder, and have no need to.
        let _ = path.parent().map(|folder| File::open(folder)?.sync_all());
        Ok(Self { path: path.into(), file, synced, tail: Vec::new(), written: 0, records })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn records(&self) -> u64 {
        self.records
    }

    /// Adds a record that must get into the file sooner or later.
    pub fn push(&mut self, record: &Record) {
        codec::encode(record, &mut self.tail);
        self.records += 1;
    }

    /// Hands all records to the kernel, after which they outlast this process.
    pub fn write(&mut self) -> io::Result<()> {
        let written = self.file.write_all_at(&self.tail[self.written..], self.synced + self.written as u64);
        written.map(|()| self.written = self.tail.len()).inspect_err(|_| self.cut_back())
    }

    /// Puts all records on the disk, after which they outlast the machine.
    pub fn sync(&mut self) -> io::Result<()> {
        if !self.tail.is_empty() {
            self.write()?;
            self.file.sync_data().inspect_err(|_| self.written = 0)?;
            self.synced += std::mem::take(&mut self.tail).len() as u64;
            self.written = 0;
        }
        Ok(())
    }

    /// Adds all of these records or none, as `save` succeeds or fails.
    pub fn commit(&mut self, records: &[Record], save: fn(&mut Self) -> io::Result<()>) -> io::Result<()> {
        let (length, count) = (self.tail.len(), self.records);
        records.iter().for_each(|record| self.push(record));
        save(self).inspect_err(|_| {
            self.tail.truncate(length);
            self.records = count;
            let _ = self.file.set_len(self.synced + length as u64).and_then(|()| self.write());
        })
    }

    fn cut_back(&self) {
        let _ = self.file.set_len(self.synced + self.written as u64);
    }
}

/// Gives the numbers of bytes and of records.
fn fill(file: &File, records: impl Iterator<Item = Record>) -> io::Result<(u64, u64)> {
    let (mut out, mut frame, mut count) = (io::BufWriter::with_capacity(1 << 20, file), Vec::new(), 0);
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
