//! The journal's texts, end to end in one buffer, since there may be millions of short ones.

use crate::journal::format::TextId;
use std::collections::HashMap;

/// An index of texts shorter than this would cost more than it saves.
const INDEXED: usize = 128;

/// The journal's texts by their numbers. A long one is stored once.
#[derive(Debug, Default, PartialEq)]
pub struct Texts {
    bytes: Vec<u8>,
    ends: Vec<usize>,
    long: HashMap<blake3::Hash, TextId>,
}

fn key(text: &[u8]) -> Option<blake3::Hash> {
    (text.len() >= INDEXED).then(|| blake3::hash(text))
}

impl Texts {
    pub fn next_id(&self) -> TextId {
        TextId(self.ends.len() as u32)
    }

    pub fn get(&self, TextId(id): TextId) -> &[u8] {
        &self.bytes[id.checked_sub(1).map_or(0, |before| self.ends[before as usize])..self.ends[id as usize]]
    }

    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        (0..self.next_id().0).map(|id| self.get(TextId(id)))
    }

    /// Finds any long text, and a short one among the `likely` ones.
    pub fn find(&self, text: &[u8], mut likely: impl Iterator<Item = TextId>) -> Option<TextId> {
        likely.find(|&id| self.get(id) == text).or_else(|| self.long.get(&key(text)?).copied())
    }

    pub fn push(&mut self, text: &[u8]) {
        self.long.extend(key(text).map(|key| (key, TextId(self.ends.len() as u32))));
        self.bytes.extend_from_slice(text);
        self.ends.push(self.bytes.len());
    }

    /// Empties the others.
    pub fn keep_only(&mut self, is_used: &[bool]) {
        let all = std::mem::take(self);
        for (text, &is_used) in all.iter().zip(is_used) {
            self.push(if is_used { text } else { b"" });
        }
    }

    pub fn pop(&mut self) {
        self.ends.pop();
        let start = self.ends.last().copied().unwrap_or(0);
        key(&self.bytes[start..]).inspect(|key| _ = self.long.remove(key));
        self.bytes.truncate(start);
    }
}
