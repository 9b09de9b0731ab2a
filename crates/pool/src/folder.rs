//! A pool's folder, and the epochs by which one controller at a time holds it.
//!
//! File locks are not trusted on shared file systems. A controller takes the folder by creating the next epoch's file,
//! which only one can do, and writes to that epoch's journal alone. One that finds a later epoch gives up.

use crate::journal::Paths;
use muster_io::Address;
use muster_model::printable;
use muster_model::resources::{JobId, RunId};
use muster_model::shell_word;
use serde::{Deserialize, Serialize};
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

pub(crate) const EPOCH: &str = "epoch";
pub(crate) const JOURNAL: &str = "journal";
pub(crate) const ACKNOWLEDGED: &str = "acknowledged";
/// Holds the byte at which a start has found the journal damaged.
pub(crate) const DAMAGE: &str = "damage";
const KEEPER: &str = "keeper";
const TAKEN: &str = "a pool is running in";

/// How often a controller touches its epoch's file.
pub const HEARTBEAT: Duration = Duration::from_secs(1);
/// A controller on another host that cannot be dialled is dead once its file has lain still this long.
const STILLNESS: Duration = Duration::from_secs(8);
/// No clock is wrong by this much, so a file this old need not be watched.
const LONG_AGO: Duration = Duration::from_secs(3600);

/// What tells a later start how long the jobs of a keeper that it cannot reach may go on.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct KeeperNote {
    pub host_timeout: Duration,
    pub linger: Duration,
    /// It has no host, and ends once a change to the stopped pool is recorded.
    pub is_only_recording: bool,
}

/// A pool's folder, and the names of the files in it.
#[derive(Clone, Debug)]
pub struct Folder {
    path: PathBuf,
    /// A command finds this folder only if it is given `--pool`.
    pub needs_flag: bool,
}

fn create_private(path: &Path) -> io::Result<File> {
    File::options().write(true).create(true).truncate(true).mode(0o600).open(path)
}

fn read_address(path: &Path) -> Option<Address> {
    serde_json::from_slice(&fs::read(path).ok()?).ok()
}

impl Folder {
    pub fn new(path: &Path) -> io::Result<Self> {
        std::path::absolute(path).map(|path| Self { path, needs_flag: false })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Holds the journal, the sockets and the keys.
    pub fn state(&self) -> PathBuf {
        self.path.join("state")
    }

    pub fn logs(&self) -> PathBuf {
        self.path.join("logs")
    }

    /// Holds the copy of the job's script, once the original has changed.
    pub fn scripts_of(&self, job: JobId) -> PathBuf {
        self.state().join(format!("scripts/{job}"))
    }

    /// A command of muster's to suggest, which finds this folder as the typed one did.
    pub fn command(&self, words: &str) -> String {
        let flag = if self.needs_flag { format!(" --pool {}", shell_word(&self.path)) } else { String::new() };
        format!("muster {words}{flag}")
    }

    /// Where the output of a job goes that names no file.
    pub fn log_of(&self, run: RunId) -> PathBuf {
        self.logs().join(format!("{run}.log"))
    }

    /// Where an allocation that the pool has asked for writes what goes wrong.
    pub fn allocation_log(&self, id: u32) -> PathBuf {
        self.logs().join(format!("allocation-{id}.log"))
    }

    /// Where the controller and the keeper write what goes wrong.
    pub fn daemon_log(&self) -> PathBuf {
        self.state().join("pool.log")
    }

    /// Tells the next start which hosts the jobs are meant for.
    pub fn note_site(&self, note: &[u8]) -> io::Result<()> {
        let draft = self.state().join(format!("site-{}", std::process::id()));
        let written = create_private(&draft).and_then(|mut file| file.write_all(note).and_then(|()| file.sync_data()));
        written
            .and_then(|()| fs::rename(&draft, self.state().join("site")))
            .inspect_err(|_| _ = fs::remove_file(&draft))
    }

    pub fn noted_site(&self) -> Vec<u8> {
        fs::read(self.state().join("site")).unwrap_or_default()
    }

    pub fn problem(&self, what: &str, error: impl std::fmt::Display) -> String {
        format!("cannot {what} the pool's folder '{}': {error}", printable(&self.path))
    }

    /// Makes what is missing. A folder that holds other files keeps its permissions, since the pool's lie below.
    pub fn prepare(&self) -> Result<(), String> {
        self.check_owner_of(&self.logs())?;
        let is_empty = fs::read_dir(&self.path).is_ok_and(|mut files| files.next().is_none());
        for path in [self.state(), self.logs()].into_iter().chain(is_empty.then(|| self.path.clone())) {
            let made = fs::DirBuilder::new().recursive(true).mode(0o700).create(&path);
            made.map_err(|error| self.problem("make", error))?;
            self.check_owner()?;
            let _ = fs::set_permissions(&path, fs::Permissions::from_mode(0o700));
        }
        // The journal lasts only if the folders that lead to it do.
        for folder in self.path.ancestors().take(2) {
            let _ = File::open(folder).and_then(|folder| folder.sync_all());
        }
        Ok(())
    }

    /// Refuses another user's folder, whose owner could read or forge all that goes through it.
    pub fn check_owner(&self) -> Result<(), String> {
        self.check_owner_of(&self.state())?;
        self.check_owner_of(&self.logs())?;
        if !self.state().exists() {
            let folder = printable(&self.path);
            let start = self.command("pool start");
            return Err(format!("there is no pool in '{folder}'; start one with '{start}'"));
        }
        Ok(())
    }

    /// The owner of a link could turn it elsewhere, so both it and its target must be this user's.
    fn check_owner_of(&self, part: &Path) -> Result<(), String> {
        for found in [fs::symlink_metadata(part), fs::metadata(part)] {
            match found {
                Ok(found) if found.uid() != rustix::process::geteuid().as_raw() => {
                    let why =
                        format!("'{}' is another user's; set MUSTER_POOL to a folder of your own", printable(part));
                    return Err(self.problem("use", why));
                }
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(self.problem("use", error)),
                _ => {}
            }
        }
        Ok(())
    }

    pub(crate) fn numbered(&self, kind: &str, epoch: u64) -> PathBuf {
        self.state().join(format!("{kind}.{epoch}"))
    }

    pub(crate) fn numbers(&self, kind: &str) -> io::Result<Vec<u64>> {
        let number =
            |entry: fs::DirEntry| entry.file_name().to_str()?.strip_prefix(kind)?.strip_prefix('.')?.parse().ok();
        fs::read_dir(self.state())?.filter_map(|entry| entry.map(number).transpose()).collect()
    }

    pub(crate) fn latest(&self, kind: &str) -> io::Result<Option<u64>> {
        Ok(self.numbers(kind)?.into_iter().max())
    }

    /// Whether a controller lives, even if it cannot be reached from here. Finding that out can take some seconds.
    pub fn has_living_controller(&self) -> bool {
        let Ok(Some(epoch)) = self.latest(EPOCH) else { return false };
        read_address(&self.numbered(EPOCH, epoch)).is_some_and(|holder| self.is_alive(&holder, epoch))
    }

    /// The latest controller, unless it has stopped in good order. It may be dead.
    pub fn controller(&self) -> Option<Address> {
        read_address(&self.numbered(EPOCH, self.latest(EPOCH).ok()??))
    }

    pub fn keeper(&self) -> Option<Address> {
        read_address(&self.state().join(KEEPER))
    }

    /// An older release has noted none.
    pub fn keeper_note(&self) -> Option<KeeperNote> {
        serde_json::from_slice(&fs::read(self.state().join(KEEPER)).ok()?).ok()
    }

    pub fn set_keeper(&self, address: &Address, note: KeeperNote) -> io::Result<()> {
        fs::rename(self.draft(address, Some(note))?, self.state().join(KEEPER))
    }

    /// The same by whatever path the folder is named.
    pub fn identity(&self) -> u64 {
        let path = self.path.canonicalize().unwrap_or_else(|_| self.path.clone());
        let hash = blake3::hash(path.as_os_str().as_encoded_bytes());
        u64::from_le_bytes(*hash.as_bytes().first_chunk().expect("a hash is longer"))
    }

    pub fn forget_keeper(&self) {
        self.keeper().inspect(|keeper| keeper.remove_socket(&self.state()));
        let _ = fs::remove_file(self.state().join(KEEPER));
    }

    fn draft(&self, address: &Address, note: Option<KeeperNote>) -> io::Result<PathBuf> {
        #[derive(Serialize)]
        struct Content<'a> {
            #[serde(flatten)]
            address: &'a Address,
            #[serde(flatten)]
            note: Option<KeeperNote>,
        }
        let path = self.state().join(format!("{}.address", address.socket));
        let written =
            create_private(&path).and_then(|mut file| file.write_all(&serde_json::to_vec(&Content { address, note })?));
        written.inspect_err(|_| _ = fs::remove_file(&path)).map(|()| path)
    }

    /// Takes the folder for the controller that listens at `own`, unless a living one has it.
    pub fn take(&self, own: &Address) -> Result<FolderLease, String> {
        let failed = |error| self.problem("take", error);
        loop {
            let last = [EPOCH, JOURNAL, ACKNOWLEDGED].map(|kind| self.latest(kind));
            let last = last.into_iter().try_fold(0, |last, epoch| Ok(last.max(epoch?.unwrap_or(0)))).map_err(failed)?;
            let holder = read_address(&self.numbered(EPOCH, last));
            if let Some(Address { pid, host, .. }) = holder.as_ref().filter(|holder| self.is_alive(holder, last)) {
                let folder = printable(&self.path);
                let host = printable(host);
                return Err(format!(
                    "{TAKEN} '{folder}' already (pid {pid} on {host}); stop it, or set MUSTER_POOL to another folder"
                ));
            }
            let draft = self.draft(own, None).map_err(failed)?;
            let path = self.numbered(EPOCH, last + 1);
            let linked = fs::hard_link(&draft, &path);
            // NFS may lose the answer to a link that it has made, and then the count of links tells.
            let is_ours = linked.is_ok() || fs::metadata(&draft).is_ok_and(|draft| draft.nlink() == 2);
            let _ = fs::remove_file(&draft);
            if is_ours && self.latest(EPOCH).map_err(failed)? == Some(last + 1) {
                holder.inspect(|holder| holder.remove_socket(&self.state()));
                let file = File::options().write(true).open(&path).map_err(failed)?;
                return Ok(FolderLease { folder: self.clone(), epoch: last + 1, file });
            }
            linked.or_else(
                |error| if error.kind() == io::ErrorKind::AlreadyExists { Ok(()) } else { Err(failed(error)) },
            )?;
        }
    }

    /// Whether this is how [`Self::take`] has failed because of a living controller.
    pub fn is_taken(problem: &str) -> bool {
        problem.starts_with(TAKEN)
    }

    fn is_alive(&self, holder: &Address, epoch: u64) -> bool {
        let answers = holder.answers(&self.state());
        if answers || holder.is_here() {
            return answers;
        }
        // Opening the file makes NFS ask the server.
        let touched = || File::open(self.numbered(EPOCH, epoch)).and_then(|file| file.metadata()?.modified()).ok();
        let first = touched();
        let give_up = Instant::now() + STILLNESS;
        let is_old = first.is_none_or(|time| time.elapsed().is_ok_and(|age| age > LONG_AGO));
        while !is_old && touched() == first && Instant::now() < give_up {
            std::thread::sleep(HEARTBEAT / 4);
        }
        touched() != first
    }
}

/// A controller's hold on the folder, which ends when this is dropped.
#[derive(Debug)]
pub struct FolderLease {
    folder: Folder,
    epoch: u64,
    file: File,
}

/// Whether a controller still has its folder.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    Held,
    /// Another controller has taken the folder.
    Superseded,
    /// The folder has been removed.
    Gone,
}

impl FolderLease {
    pub fn journal(&self) -> Paths {
        let path = |kind| self.folder.numbered(kind, self.epoch);
        Paths { journal: path(JOURNAL), acknowledged: path(ACKNOWLEDGED) }
    }

    /// How long ago the last controller has shown a sign of life, until [`Self::remove_earlier`].
    pub fn time_since_predecessor(&self) -> Option<Duration> {
        fs::metadata(self.folder.numbered(EPOCH, self.epoch - 1)).and_then(|it| it.modified()).ok()?.elapsed().ok()
    }

    /// Call it once this epoch's journal holds all that the earlier ones do.
    pub fn remove_earlier(&self) {
        for kind in [ACKNOWLEDGED, JOURNAL, EPOCH, DAMAGE] {
            let earlier = self.folder.numbers(kind).into_iter().flatten().filter(|&epoch| epoch < self.epoch);
            for epoch in earlier {
                let _ = fs::remove_file(self.folder.numbered(kind, epoch));
            }
        }
    }

    /// What was written before this says `Held` is seen by the next controller.
    pub fn standing(&self) -> Standing {
        match self.folder.latest(EPOCH) {
            Ok(Some(latest)) if latest > self.epoch => Standing::Superseded,
            Ok(Some(latest)) if latest == self.epoch && self.is_replaced() => Standing::Gone,
            Ok(Some(latest)) if latest == self.epoch => Standing::Held,
            Err(error) if error.kind() != io::ErrorKind::NotFound => Standing::Held,
            _ => Standing::Gone,
        }
    }

    /// Whether the folder has been removed, and a new pool has come as far in its place.
    fn is_replaced(&self) -> bool {
        let there = fs::metadata(self.folder.numbered(EPOCH, self.epoch));
        matches!((self.file.metadata(), there), (Ok(own), Ok(there)) if own.ino() != there.ino())
    }

    pub fn beat(&self) {
        let _ = self.file.set_modified(SystemTime::now());
    }
}

impl Drop for FolderLease {
    fn drop(&mut self) {
        let _ = self.file.set_len(0);
    }
}
