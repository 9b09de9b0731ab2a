//! The driver's side of a file broadcast: which piece goes to which nodes next.

use muster_message::{Order, RangeSet, StagedFile};
use muster_model::NodeId;
use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::path::PathBuf;

const PIECE: u64 = 1 << 20;
/// The pieces that a node may owe a receipt for: enough to keep every level of the tree busy.
const WINDOW: u32 = 8;

/// A piece of a file that must be read.
#[derive(Clone, Debug, PartialEq)]
pub struct FileRange {
    pub source: PathBuf,
    pub range: Range<u64>,
}

/// In bytes, each counted once however many nodes get it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SendProgress {
    pub sent: u64,
    pub total: u64,
}

/// Sends one file after another, each to the nodes that lack it, as fast as the slowest stores them.
#[derive(Debug)]
pub struct Broadcast {
    files: Vec<StagedFile>,
    unanswered: RangeSet,
    /// By file, the nodes that lack it.
    lacking: VecDeque<(u32, RangeSet)>,
    /// Within the first file of `lacking`.
    offset: u64,
    is_reading: bool,
    /// By node, the pieces that it has not stored yet.
    owed: HashMap<NodeId, u32>,
    sent: u64,
}

impl Broadcast {
    pub fn new(files: Vec<StagedFile>, nodes: RangeSet) -> Self {
        let lacking = (0..files.len() as u32).map(|index| (index, RangeSet::default())).collect();
        Self { files, unanswered: nodes, lacking, offset: 0, is_reading: false, owed: HashMap::new(), sent: 0 }
    }

    pub fn node_lacks(&mut self, node: NodeId, files: &[u32]) {
        for &file in files {
            self.lacking[file as usize].1.insert(node.0);
        }
        self.unanswered = self.unanswered.difference(&RangeSet::one(node.0));
        if self.unanswered.is_empty() {
            self.lacking.retain(|(_, nodes)| !nodes.is_empty());
        }
    }

    pub fn node_has_stored(&mut self, node: NodeId) {
        match self.owed.get_mut(&node) {
            Some(owed @ 2..) => *owed -= 1,
            _ => _ = self.owed.remove(&node),
        }
    }

    pub fn progress(&self) -> SendProgress {
        let unfinished: u64 = self.lacking.iter().map(|(file, _)| self.files[*file as usize].size).sum();
        SendProgress { sent: self.sent, total: self.sent + unfinished - self.offset }
    }

    pub fn is_done(&self) -> bool {
        self.unanswered.is_empty() && self.lacking.is_empty() && self.owed.is_empty()
    }

    /// `None` while a piece is being read, or the slowest node has to catch up.
    pub fn piece_to_read(&mut self) -> Option<FileRange> {
        if self.is_reading || !self.unanswered.is_empty() || self.owed.values().any(|&owed| owed >= WINDOW) {
            return None;
        }
        let file = &self.files[self.lacking.front()?.0 as usize];
        self.is_reading = true;
        Some(FileRange { source: file.source.clone(), range: self.offset..file.size.min(self.offset + PIECE) })
    }

    /// Makes an order of the piece that was last asked for.
    pub fn pass_on(&mut self, bytes: Vec<u8>) -> (RangeSet, Order) {
        let (file, nodes) = self.lacking[0].clone();
        for node in nodes.iter() {
            *self.owed.entry(NodeId(node)).or_default() += 1;
        }
        self.is_reading = false;
        self.sent += bytes.len() as u64;
        self.offset += bytes.len() as u64;
        if self.offset == self.files[file as usize].size {
            self.offset = 0;
            self.lacking.pop_front();
        }
        (nodes, Order::Piece { file, bytes })
    }
}
