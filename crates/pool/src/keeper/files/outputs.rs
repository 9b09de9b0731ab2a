//! The output files that the elements of an array share. Each is emptied once, by the first run that opens it.

use muster_job::Launch;
use muster_message::JobKey;
use muster_model::{Plan, Stdio, Template};
use std::collections::{BTreeSet, HashMap};
use std::ffi::OsString;
use std::hash::{BuildHasher, RandomState};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::SystemTime;

/// As for the kernel, a longer chain of links is a loop.
const MOST_LINKS: u32 = 40;

/// The run that first had each file, by a hash of what identifies the file. There may be millions. Only the keeper's
/// loop takes the lock.
type FirstUsers = Arc<Mutex<HashMap<u64, JobKey>>>;

#[derive(Debug)]
struct SharedFile {
    name: OsString,
    identity: u64,
    /// An element has written it before the table was begun.
    was_used_before: bool,
}

/// The output files of one element.
#[derive(Debug, Default)]
pub struct SharedFiles {
    table: Option<FirstUsers>,
    files: Vec<SharedFile>,
}

impl SharedFiles {
    fn lock(table: &FirstUsers) -> MutexGuard<'_, HashMap<u64, JobKey>> {
        table.lock().expect("no holder panics")
    }

    /// The runs that may still be about to empty one of the files.
    pub fn first_users(&self) -> Vec<JobKey> {
        let Some(table) = self.table.as_ref().map(Self::lock) else { return Vec::new() };
        self.files.iter().filter_map(|file| table.get(&file.identity).copied()).collect()
    }

    /// Makes the run the first user of the files that have none, which alone stay here. Gives the names of the others,
    /// which it must not empty.
    pub fn claim(&mut self, key: JobKey) -> Vec<OsString> {
        let Some(mut table) = self.table.as_ref().map(Self::lock) else { return Vec::new() };
        let is_kept = |file: &mut SharedFile| *table.entry(file.identity).or_insert(key) != key || file.was_used_before;
        self.files.extract_if(.., is_kept).map(|file| file.name).collect()
    }

    /// The run has not started, so the next user of its files must empty them.
    pub fn release(&mut self) {
        let Some(mut table) = self.table.as_ref().map(Self::lock) else { return };
        for file in self.files.drain(..) {
            table.remove(&file.identity);
        }
    }
}

/// Which of a job's output files have been opened, and by whom.
#[derive(Debug, Default)]
pub struct SharedOutputs {
    first_users: FirstUsers,
    hasher: RandomState,
    /// When the job was submitted, if some of it has run before this table was begun.
    has_run_since: Option<SystemTime>,
}

/// The path without links, `.` and `..`, even if the file or its folders have yet to be made.
fn resolve(path: &Path, links_left: u32) -> PathBuf {
    if let Ok(real) = path.canonicalize() {
        return real;
    }
    let Some(parent) = path.parent() else { return path.into() };
    let mut folder = resolve(parent, links_left);
    let Some(name) = path.file_name() else {
        folder.pop();
        return folder;
    };
    match folder.join(name).read_link() {
        Ok(target) if links_left > 0 => resolve(&folder.join(target), links_left - 1),
        _ => folder.join(name),
    }
}

fn patterns(stdio: &Stdio) -> impl Iterator<Item = &Template> {
    [&stdio.stdout.file, &stdio.stderr.file].into_iter().flatten()
}

fn names(pattern: &Template, plan: &Plan) -> BTreeSet<OsString> {
    let ranks = plan.ranks().take(if pattern.is_fixed() { 1 } else { usize::MAX });
    ranks.map(|(who, _)| pattern.render(&who)).collect()
}

/// All output files of the launch.
pub fn paths(launch: &Launch, plan: &Plan) -> Vec<PathBuf> {
    let all: BTreeSet<_> = patterns(&launch.setup.stdio).flat_map(|pattern| names(pattern, plan)).collect();
    all.into_iter().map(|name| Path::new(&launch.setup.folder).join(name)).collect()
}

impl SharedOutputs {
    pub fn new(has_run_since: Option<SystemTime>) -> Self {
        Self { has_run_since, ..Self::default() }
    }

    /// Finds out which files the launch's names stand for. `of_another` is how another element's streams go.
    pub fn identify(&self, launch: &Launch, plan: &Plan, of_another: impl FnOnce() -> Stdio) -> SharedFiles {
        let stdio = &launch.setup.stdio;
        let folder = Path::new(&launch.setup.folder);
        let of_another = self.has_run_since.map(|_| of_another());
        let mut files = Vec::new();
        for pattern in patterns(stdio) {
            let is_common = of_another.iter().flat_map(patterns).any(|other| other == pattern);
            for name in names(pattern, plan) {
                let path = resolve(&folder.join(&name), MOST_LINKS);
                let found = path.metadata().ok();
                let identity = match found.as_ref().filter(|found| found.nlink() > 1) {
                    Some(found) => self.hasher.hash_one((found.dev(), found.ino())),
                    None => self.hasher.hash_one(&path),
                };
                let written = found.and_then(|found| found.modified().ok());
                let was_used_before =
                    is_common || self.has_run_since.zip(written).is_some_and(|(since, at)| at >= since);
                files.push(SharedFile { name, identity, was_used_before });
            }
        }
        SharedFiles { table: Some(self.first_users.clone()), files }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_of_one_file_agree_before_it_exists() {
        let scratch = tempfile::tempdir().unwrap();
        let top = scratch.path().canonicalize().unwrap();
        std::os::unix::fs::symlink("out/all", top.join("link")).unwrap();
        std::os::unix::fs::symlink("loop", top.join("loop")).unwrap();
        for name in ["out/all", "./out/1/../all", "link"] {
            assert_eq!(resolve(&top.join(name), MOST_LINKS), top.join("out/all"));
        }
        assert_eq!(resolve(&top.join("loop"), MOST_LINKS), top.join("loop"));
    }
}
