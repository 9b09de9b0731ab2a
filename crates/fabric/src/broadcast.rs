//! The root's side of a file broadcast: which piece goes to whom next.

use crate::protocol::{Down, FileInfo, HostId, Receipt};
use muster_message::RangeSet;
use std::collections::{HashMap, VecDeque};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::{fs::File, io, path::Path, rc::Rc};

const PIECE: u64 = 1 << 20;
/// The pieces that a host may owe a receipt for: enough to keep every level of the tree busy.
const WINDOW: u32 = 8;

/// A file that is ready to be sent.
#[derive(Debug)]
pub struct StagedFile {
    file: File,
    pub info: FileInfo,
}

impl StagedFile {
    /// A library `is_code` even without the mode of a program: it cannot be loaded from a noexec disk either.
    pub fn open(path: &Path, is_code: bool) -> io::Result<Self> {
        let found = path.metadata()?;
        let name =
            path.file_name().filter(|_| found.is_file()).ok_or_else(|| io::Error::other("it is not a plain file"))?;
        let (file, mut hasher) = (File::open(path)?, blake3::Hasher::new());
        hasher.update_reader(&file)?;
        let is_executable = is_code || found.permissions().mode() & 0o100 != 0;
        Ok(Self {
            file,
            info: FileInfo { hash: hasher.finalize().into(), name: name.into(), size: hasher.count(), is_executable },
        })
    }
}

#[derive(Debug)]
pub struct Broadcast<'a> {
    staged_files: &'a [StagedFile],
    unanswered: RangeSet,
    /// By file, the hosts that lack it.
    lacking: VecDeque<(u32, RangeSet)>,
    /// Within the first file of `lacking`.
    offset: u64,
    owed: HashMap<HostId, u32>,
    pub sent: u64,
}

impl<'a> Broadcast<'a> {
    pub fn new(staged_files: &'a [StagedFile], hosts: RangeSet) -> (Self, Down) {
        let lacking = (0..staged_files.len() as u32).map(|index| (index, RangeSet::default())).collect();
        let offer = Down::Offer(Rc::new(staged_files.iter().map(|staged_file| staged_file.info.clone()).collect()));
        (Self { staged_files, unanswered: hosts, lacking, offset: 0, owed: HashMap::new(), sent: 0 }, offer)
    }

    pub fn hear(&mut self, host: HostId, receipt: Receipt) {
        match receipt {
            Receipt::Lacks(files) => {
                files.into_iter().for_each(|file| self.lacking[file as usize].1.insert(host.0));
                self.unanswered = self.unanswered.difference(&RangeSet::one(host.0));
                if self.unanswered.is_empty() {
                    self.lacking.retain(|(_, hosts)| !hosts.is_empty());
                }
            }
            Receipt::Stored => match self.owed.get_mut(&host) {
                Some(owed @ 2..) => *owed -= 1,
                _ => _ = self.owed.remove(&host),
            },
        }
    }

    /// The bytes that have been and must still be sent.
    pub fn total(&self) -> u64 {
        self.sent + self.lacking.iter().map(|(file, _)| self.staged_files[*file as usize].info.size).sum::<u64>()
            - self.offset
    }

    pub fn is_done(&self) -> bool {
        self.unanswered.is_empty() && self.lacking.is_empty() && self.owed.is_empty()
    }

    /// `None` while the slowest host has to catch up.
    pub fn next_piece(&mut self) -> Result<Option<Down>, String> {
        let may_send = self.unanswered.is_empty() && self.owed.values().all(|&owed| owed < WINDOW);
        let Some((file, to)) = self.lacking.front().filter(|_| may_send).cloned() else { return Ok(None) };
        let staged_file = &self.staged_files[file as usize];
        let mut bytes = vec![0; PIECE.min(staged_file.info.size - self.offset) as usize];
        let read = staged_file.file.read_exact_at(&mut bytes, self.offset);
        read.map_err(|error| format!("cannot read '{}': {error}", muster_model::printable(&staged_file.info.name)))?;
        to.iter().for_each(|host| *self.owed.entry(HostId(host)).or_default() += 1);
        self.sent += bytes.len() as u64;
        self.offset += bytes.len() as u64;
        if self.offset == staged_file.info.size {
            self.offset = 0;
            self.lacking.pop_front();
        }
        Ok(Some(Down::Piece { to, file, bytes: Rc::new(bytes.into()) }))
    }
}
