//! Text that differs from rank to rank: arguments, variables, labels and file names.

use crate::{AppId, LocalRank, NodeId, Rank};
use serde::de::{self, value::MapAccessDeserializer, value::SeqAccessDeserializer};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use std::ffi::{OsStr, OsString};
use std::fmt;

/// A part of a text that differs from rank to rank, or from job to job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Field {
    Rank,
    Size,
    LocalRank,
    LocalSize,
    Node,
    Host,
    App,
    /// The rank's position in the list of ranks that was written for its program.
    Offset,
    /// The rank, filled up with spaces to the width of the highest.
    AlignedRank,
    /// The ids of the job and of the step, which [`Template::fill`] puts in once they are known.
    Job,
    Step,
    /// The job's id without the index of an array's element.
    ArrayJob,
}

/// The values of the fields for one rank.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Identity<'a> {
    pub rank: Rank,
    pub size: u32,
    pub local_rank: LocalRank,
    pub local_size: u32,
    pub node: NodeId,
    pub host: &'a str,
    pub app: AppId,
    pub offset: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
enum Piece {
    Text(#[serde(with = "crate::plain")] OsString),
    Field { field: Field, digits: u8 },
}

/// Built as in `Template::from("out.").field(Field::Rank)`. In JSON it is plain text, or else a list of its pieces.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Template(Vec<Piece>);

impl Template {
    pub fn text(mut self, text: impl AsRef<OsStr>) -> Self {
        match self.0.last_mut() {
            Some(Piece::Text(last)) => last.push(text),
            _ => self.0.push(Piece::Text(text.as_ref().into())),
        }
        self
    }

    pub fn field(self, field: Field) -> Self {
        self.padded(field, 0)
    }

    /// Adds a number, filled up with zeros to `digits`.
    pub fn padded(mut self, field: Field, digits: u8) -> Self {
        self.0.push(Piece::Field { field, digits });
        self
    }

    /// Puts the text in the place of the field.
    pub fn fill(&mut self, wanted: Field, text: &str) {
        let mut filled = Self::default();
        for piece in std::mem::take(&mut self.0) {
            filled = match piece {
                Piece::Text(fixed) => filled.text(fixed),
                Piece::Field { field, digits } if field == wanted => filled.text(format!("{text:0>0$}", digits.into())),
                Piece::Field { field, digits } => filled.padded(field, digits),
            };
        }
        *self = filled;
    }

    /// Whether every rank gets the same text.
    pub fn is_fixed(&self) -> bool {
        self.0.iter().all(|piece| matches!(piece, Piece::Text(_)))
    }

    pub fn render(&self, who: &Identity) -> OsString {
        let mut text = OsString::new();
        for piece in &self.0 {
            match piece {
                Piece::Text(fixed) => text.push(fixed),
                Piece::Field { field, digits } => text.push(who.show(*field, *digits as usize)),
            }
        }
        text
    }
}

impl Serialize for Template {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match &self.0[..] {
            [Piece::Text(text)] if to.is_human_readable() => crate::plain::serialize(text, to),
            pieces => pieces.serialize(to),
        }
    }
}

impl<'de> Deserialize<'de> for Template {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        if from.is_human_readable() { from.deserialize_any(TemplateVisitor) } else { Vec::deserialize(from).map(Self) }
    }
}

struct TemplateVisitor;

impl<'de> de::Visitor<'de> for TemplateVisitor {
    type Value = Template;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string, {\"bytes\": [...]} or a list of pieces")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Template, E> {
        Ok(text.into())
    }

    fn visit_map<A: de::MapAccess<'de>>(self, map: A) -> Result<Template, A::Error> {
        crate::plain::deserialize::<OsString, _>(MapAccessDeserializer::new(map)).map(Template::from)
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, pieces: A) -> Result<Template, A::Error> {
        Vec::deserialize(SeqAccessDeserializer::new(pieces)).map(Template)
    }
}

impl Identity<'_> {
    fn show(&self, field: Field, digits: usize) -> String {
        let number = match field {
            Field::Host => return self.host.into(),
            Field::AlignedRank => return format!("{:1$}", self.rank.0, self.size.saturating_sub(1).to_string().len()),
            Field::Rank => self.rank.0,
            Field::Size => self.size,
            Field::LocalRank => self.local_rank.0,
            Field::LocalSize => self.local_size,
            Field::Node => self.node.0,
            Field::App => self.app.0,
            Field::Offset => self.offset,
            Field::Job | Field::Step | Field::ArrayJob => 0,
        };
        format!("{number:0digits$}")
    }
}

impl<T: AsRef<OsStr>> From<T> for Template {
    fn from(text: T) -> Self {
        Self::default().text(text)
    }
}

impl From<Field> for Template {
    fn from(field: Field) -> Self {
        Self::default().field(field)
    }
}
