//! Large values that differ little from job to job, such as environments.
//!
//! Each is a text with JSON: either the whole value, or the [`changes`] to an earlier whole one. No chain is longer than
//! that, so reading one takes two texts at most.

use super::changes;
use super::texts::Texts;
use crate::journal::format::TextId;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;
use std::cell::RefCell;
use std::collections::{HashMap, VecDeque};
use std::rc::Rc;

/// How many of the latest whole values a new one is compared with.
const BASES: usize = 8;
/// Changes are stored only if they take less than this part of the whole.
const SAVING: usize = 4;
/// A cache is emptied when the texts behind it have this many bytes.
const CACHED_BYTES: usize = 4 << 20;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
enum Document<V> {
    Whole(V),
    Changed { base: TextId, changes: Value },
}

/// Values by their keys, with a bound on their size.
#[derive(Debug)]
struct Cache<K, V> {
    values: HashMap<K, V>,
    bytes: usize,
}

impl<K, V> Default for Cache<K, V> {
    fn default() -> Self {
        Self { values: HashMap::new(), bytes: 0 }
    }
}

impl<K: std::hash::Hash + Eq, V> Cache<K, V> {
    fn insert(&mut self, key: K, value: V, bytes: usize) {
        if self.bytes > CACHED_BYTES {
            *self = Self::default();
        }
        self.bytes += bytes;
        self.values.insert(key, value);
    }
}

/// Writes and reads the documents of one kind. It holds only caches, which must be dropped if a text is taken back.
#[derive(Debug, Default)]
pub struct Documents<T> {
    /// Most jobs have the value of the job before them.
    latest: Option<(T, TextId)>,
    /// The latest first.
    bases: VecDeque<(Value, TextId)>,
    /// The texts with changes, which are too short for the index of all texts.
    written: Cache<Vec<u8>, TextId>,
    read: RefCell<Cache<TextId, Rc<T>>>,
}

pub fn to_json(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("a spec has no map whose keys are not text")
}

pub fn from_json<T: DeserializeOwned>(text: &[u8]) -> Result<T, String> {
    serde_json::from_slice(text).map_err(|error| error.to_string())
}

/// The text to which this one has changes, if it is not whole.
pub fn base_of(text: &[u8]) -> Option<TextId> {
    match from_json::<Document<serde::de::IgnoredAny>>(text).ok()? {
        Document::Whole(_) => None,
        Document::Changed { base, .. } => Some(base),
    }
}

impl<T: Serialize + DeserializeOwned + PartialEq> Documents<T> {
    /// `intern` gives the id of a text, and adds the text if it is new.
    pub fn write(&mut self, value: T, intern: impl FnOnce(&[u8]) -> TextId) -> TextId {
        if let Some((_, id)) = self.latest.as_ref().filter(|(latest, _)| *latest == value) {
            return *id;
        }
        let id = self.write_anew(serde_json::to_value(&value).expect("it has a JSON form"), intern);
        self.latest = Some((value, id));
        id
    }

    fn write_anew(&mut self, value: Value, intern: impl FnOnce(&[u8]) -> TextId) -> TextId {
        if let Some((_, id)) = self.bases.iter().find(|(base, _)| *base == value) {
            return *id;
        }
        let whole = to_json(&Document::Whole(&value));
        let mut candidates = self
            .bases
            .iter()
            .map(|(base, id)| to_json(&Document::<()>::Changed { base: *id, changes: changes::between(base, &value) }));
        let Some(text) = candidates.find(|text| text.len() * SAVING < whole.len()) else {
            let id = intern(&whole);
            self.bases.truncate(BASES - 1);
            self.bases.push_front((value, id));
            return id;
        };
        if let Some(id) = self.written.values.get(&text) {
            return *id;
        }
        let id = intern(&text);
        let bytes = text.len();
        self.written.insert(text, id, bytes);
        id
    }

    pub fn read(&self, id: TextId, texts: &Texts) -> Result<Rc<T>, String> {
        if let Some(known) = self.read.borrow().values.get(&id) {
            return Ok(known.clone());
        }
        let mut bytes = texts.get(id).len();
        let value = match from_json::<Document<T>>(texts.get(id))? {
            Document::Whole(value) => value,
            Document::Changed { base, changes } => {
                let text = Some(base).filter(|base| base.0 < id.0).map(|base| texts.get(base));
                let text = text.ok_or("it has changes to a text that comes later")?;
                bytes += text.len();
                let Document::Whole(mut value) = from_json(text)? else {
                    return Err("it has changes to a text that is not whole".into());
                };
                changes::apply(&mut value, changes).ok_or("its changes do not fit the text that they name")?;
                serde_json::from_value(value).map_err(|error| error.to_string())?
            }
        };
        let value = Rc::new(value);
        self.read.borrow_mut().insert(id, value.clone(), bytes);
        Ok(value)
    }
}
