//! A host's side of a file broadcast: what it lacks, and putting the pieces into its cache.

use crate::cache;
use muster_message::StagedFile;
use muster_model::printable;
use rustix::fs::StatVfsMountFlags;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::{fs, fs::File, time::SystemTime};

const FIX: &str = "the setting 'cache' chooses another place";

#[derive(Debug)]
struct Unfinished {
    path: PathBuf,
    file: File,
    hasher: blake3::Hasher,
}

impl Drop for Unfinished {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

/// The files that one job has offered, and the one that is coming in.
#[derive(Debug)]
pub struct Store {
    folder: PathBuf,
    files: Vec<StagedFile>,
    unfinished: Option<Unfinished>,
}

impl Store {
    /// Also gives the files that must be sent.
    pub fn open(parent: &str, files: Vec<StagedFile>) -> Result<(Self, Vec<u32>), String> {
        let shown = printable(cache::path(parent));
        let cannot = |error| format!("cannot use '{shown}': {error}; {FIX}");
        let folder = cache::open(parent).map_err(cannot)?;
        let disk = rustix::fs::statvfs(&folder).map_err(|error| cannot(error.into()))?;
        if disk.f_flag.contains(StatVfsMountFlags::NOEXEC) && files.iter().any(|file| file.is_executable) {
            return Err(format!("'{shown}' is on a disk that is mounted noexec; {FIX}"));
        }
        let lacking = files.iter().zip(0..).filter(|(file, _)| !mark_as_used(&folder.join(&file.copy), file.size));
        let lacking: Vec<_> = lacking.map(|(_, index)| index).collect();
        if !lacking.is_empty() {
            cache::sweep(&folder);
        }
        Ok((Self { folder, files, unfinished: None }, lacking))
    }

    /// A file appears under its name only when it is whole and has the right hash.
    pub fn take(&mut self, index: u32, bytes: &[u8]) -> Result<(), String> {
        let info = self.files[index as usize].clone();
        self.append(&info, bytes).map_err(|error| {
            self.unfinished = None;
            format!(
                "cannot store '{}' in '{}': {error}; {FIX}",
                printable(info.copy.file_name().unwrap_or_default()),
                printable(&self.folder)
            )
        })
    }

    fn append(&mut self, info: &StagedFile, bytes: &[u8]) -> io::Result<()> {
        let unfinished = match &mut self.unfinished {
            Some(unfinished) => unfinished,
            none => {
                // Hosts may share the folder, so a process id would not do.
                let path = self.folder.join(format!("part-{:016x}", crate::random()));
                let mode = if info.is_executable { 0o500 } else { 0o400 };
                let file = File::options().write(true).create_new(true).mode(mode).open(&path)?;
                none.insert(Unfinished { path, file, hasher: blake3::Hasher::new() })
            }
        };
        unfinished.file.write_all(bytes)?;
        if unfinished.hasher.update(bytes).count() < info.size {
            return Ok(());
        } else if unfinished.hasher.finalize() != info.hash {
            return Err(io::Error::other("its hash is wrong, so it has changed while it was sent"));
        }
        let target = self.folder.join(&info.copy);
        fs::create_dir_all(target.parent().expect("it lies in a folder"))?;
        fs::rename(&unfinished.path, &target)?;
        self.unfinished = None;
        Ok(())
    }
}

/// False if the file is not there.
fn mark_as_used(file: &Path, size: u64) -> bool {
    let touch = |folder| File::open(folder)?.set_modified(SystemTime::now());
    file.metadata().is_ok_and(|found| found.len() == size) && file.parent().is_some_and(|folder| touch(folder).is_ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_file_with_the_right_hash_is_kept() {
        let parent = tempfile::tempdir().unwrap();
        let info = StagedFile {
            hash: blake3::hash(b"abcd").into(),
            source: "data".into(),
            copy: "0/data".into(),
            size: 4,
            is_executable: false,
        };
        let open = || Store::open(parent.path().to_str().unwrap(), vec![info.clone()]).unwrap();
        let (mut store, lacking) = open();
        assert_eq!((lacking, store.take(0, b"ab")), (vec![0], Ok(())));
        assert!(store.take(0, b"cX").unwrap_err().contains("hash is wrong"));
        assert_eq!(fs::read_dir(&store.folder).unwrap().count(), 0);
        assert_eq!((store.take(0, b"abcd"), open().1), (Ok(()), vec![]));
        assert_eq!(fs::read(store.folder.join(&info.copy)).unwrap(), b"abcd");
    }
}
