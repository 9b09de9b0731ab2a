//! How requests and answers name jobs.

use muster_model::resources::{JobId, RunId};
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{Error, MapAccess, SeqAccess, Unexpected, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use std::fmt;

/// A job, or one element of an array. It is written as `{"id": 7, "element": 3}`, and also read from `7` and `"7_3"`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct JobRef(pub RunId);

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct RefFields {
    id: JobId,
    element: Option<u32>,
}

impl Serialize for JobRef {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        RefFields { id: self.0.job, element: self.0.element }.serialize(to)
    }
}

impl<'de> Deserialize<'de> for JobRef {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(RefVisitor).map(Self)
    }
}

struct RefVisitor;

impl<'de> Visitor<'de> for RefVisitor {
    type Value = RunId;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(r#"a job, as in 7, "7_3" or {"id": 7, "element": 3}"#)
    }

    fn visit_u64<E: Error>(self, id: u64) -> Result<RunId, E> {
        let id = u32::try_from(id).map_err(|_| E::invalid_value(Unexpected::Unsigned(id), &self))?;
        Ok(JobId(id).into())
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<RunId, E> {
        let number = |digits: &str| digits.parse().map_err(|_| E::invalid_value(Unexpected::Str(text), &self));
        Ok(match text.split_once('_') {
            Some((job, element)) => RunId { job: JobId(number(job)?), element: Some(number(element)?) },
            None => JobId(number(text)?).into(),
        })
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<RunId, A::Error> {
        let RefFields { id, element } = RefFields::deserialize(MapAccessDeserializer::new(map))?;
        Ok(RunId { job: id, element })
    }
}

/// A set of jobs: some that are named, and perhaps all from one id on, with those that are yet to come.
///
/// The named ones are in rising order and lie before that id, and none is an element of another.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Scope {
    named: Vec<RunId>,
    from: Option<JobId>,
}

impl Scope {
    pub const ALL: Self = Self { named: Vec::new(), from: Some(JobId(1)) };

    /// Without an element, an id means a whole array.
    pub fn new(mut named: Vec<RunId>, from: Option<JobId>) -> Self {
        let from = from.map(|first| first.max(JobId(1)));
        named.retain(|id| from.is_none_or(|first| id.job < first));
        named.sort_unstable();
        named.dedup_by(|later, earlier| later == earlier || *earlier == later.job.into());
        Self { named, from }
    }

    pub fn one(id: RunId) -> Self {
        Self { named: vec![id], from: None }
    }

    /// As on a command line: all jobs if there are no ids.
    pub fn or_all(ids: Vec<RunId>) -> Self {
        if ids.is_empty() { Self::ALL } else { Self::new(ids, None) }
    }

    pub fn named(&self) -> &[RunId] {
        &self.named
    }

    /// This job and all later ones belong to it.
    pub fn from(&self) -> Option<JobId> {
        self.from
    }
}

impl Default for Scope {
    fn default() -> Self {
        Self::ALL
    }
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct ScopeFields {
    #[serde(default)]
    these: Vec<JobRef>,
    from: Option<JobId>,
}

impl Serialize for Scope {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        ScopeFields { these: self.named.iter().copied().map(JobRef).collect(), from: self.from }.serialize(to)
    }
}

impl<'de> Deserialize<'de> for Scope {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let fields = from.deserialize_any(ScopeVisitor)?;
        Ok(Self::new(fields.these.into_iter().map(|id| id.0).collect(), fields.from))
    }
}

struct ScopeVisitor;

impl<'de> Visitor<'de> for ScopeVisitor {
    type Value = ScopeFields;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(r#"a list of jobs, or {"these": [...], "from": ID}"#)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<ScopeFields, A::Error> {
        Ok(ScopeFields { these: Vec::deserialize(SeqAccessDeserializer::new(list))?, from: None })
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<ScopeFields, A::Error> {
        ScopeFields::deserialize(MapAccessDeserializer::new(map))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_scope_counts_each_job_once_however_it_is_written() {
        let read = |text: &str| serde_json::from_str::<Scope>(text).unwrap();
        let names = |scope: &Scope| scope.named().iter().map(RunId::to_string).collect::<Vec<_>>().join(" ");
        let scope = read(r#"{"these": [9, "7_3", {"id": 2, "element": 1}, 7, "7"], "from": 8}"#);
        assert_eq!(names(&scope), "2_1 7");
        assert_eq!(read(&serde_json::to_string(&scope).unwrap()), scope);
        assert_eq!(read(r#"{"from": 0}"#), Scope::ALL);
        assert_eq!(read("[]").from(), None);
    }
}
