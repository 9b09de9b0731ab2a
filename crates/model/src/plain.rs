//! JSON that any language can write, for the standard types whose own serde forms are odd. For `#[serde(with)]`.
//!
//! Text is a string, or `{"bytes": [...]}` if it is not UTF-8. A span of time is a number of seconds. An environment is
//! an object, or a list of pairs if a name is not UTF-8. Binary formats get compact forms.

use crate::Environment;
use serde::de::{self, value::MapAccessDeserializer};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::{fmt, path::PathBuf, time::Duration};

/// A type that has such a form.
pub trait Plain: Sized {
    fn write<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error>;
    fn read<'de, D: Deserializer<'de>>(from: D) -> Result<Self, D::Error>;
}

pub fn serialize<T: Plain, S: Serializer>(value: &T, to: S) -> Result<S::Ok, S::Error> {
    value.write(to)
}

pub fn deserialize<'de, T: Plain, D: Deserializer<'de>>(from: D) -> Result<T, D::Error> {
    T::read(from)
}

/// Serializes the value in its plain form.
pub struct AsPlain<'a, T>(pub &'a T);

impl<T: Plain> Serialize for AsPlain<'_, T> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        self.0.write(to)
    }
}

/// A value that has been read from its plain form.
pub struct FromPlain<T>(pub T);

impl<'de, T: Plain> Deserialize<'de> for FromPlain<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        T::read(from).map(Self)
    }
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Bytes {
    bytes: Vec<u8>,
}

fn write_text<S: Serializer>(text: &std::ffi::OsStr, to: S) -> Result<S::Ok, S::Error> {
    if !to.is_human_readable() {
        return to.serialize_bytes(text.as_bytes());
    }
    match text.to_str() {
        Some(text) => to.serialize_str(text),
        None => Bytes { bytes: text.as_bytes().into() }.serialize(to),
    }
}

impl Plain for OsString {
    fn write<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        write_text(self, to)
    }

    fn read<'de, D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        if from.is_human_readable() { from.deserialize_any(TextVisitor) } else { from.deserialize_bytes(TextVisitor) }
    }
}

struct TextVisitor;

impl<'de> de::Visitor<'de> for TextVisitor {
    type Value = OsString;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string or {\"bytes\": [...]}")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<OsString, E> {
        Ok(text.into())
    }

    fn visit_bytes<E: de::Error>(self, bytes: &[u8]) -> Result<OsString, E> {
        Ok(OsString::from_vec(bytes.into()))
    }

    fn visit_map<A: de::MapAccess<'de>>(self, map: A) -> Result<OsString, A::Error> {
        Ok(OsString::from_vec(Bytes::deserialize(MapAccessDeserializer::new(map))?.bytes))
    }
}

impl Plain for PathBuf {
    fn write<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        write_text(self.as_os_str(), to)
    }

    fn read<'de, D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        OsString::read(from).map(Into::into)
    }
}

impl Plain for Duration {
    fn write<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        if !to.is_human_readable() {
            self.serialize(to)
        } else if self.subsec_nanos() == 0 {
            to.serialize_u64(self.as_secs())
        } else {
            to.serialize_f64(self.as_secs_f64())
        }
    }

    fn read<'de, D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        if from.is_human_readable() { from.deserialize_any(SecondsVisitor) } else { Self::deserialize(from) }
    }
}

struct SecondsVisitor;

impl de::Visitor<'_> for SecondsVisitor {
    type Value = Duration;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a number of seconds that is not negative")
    }

    fn visit_u64<E: de::Error>(self, seconds: u64) -> Result<Duration, E> {
        Ok(Duration::from_secs(seconds))
    }

    fn visit_f64<E: de::Error>(self, seconds: f64) -> Result<Duration, E> {
        Duration::try_from_secs_f64(seconds).map_err(|_| E::invalid_value(de::Unexpected::Float(seconds), &self))
    }
}

impl<T: Plain> Plain for Option<T> {
    fn write<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        self.as_ref().map(AsPlain).serialize(to)
    }

    fn read<'de, D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Ok(Option::<FromPlain<T>>::deserialize(from)?.map(|item| item.0))
    }
}

impl<T: Plain> Plain for Vec<T> {
    fn write<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_seq(self.iter().map(AsPlain))
    }

    fn read<'de, D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Ok(Vec::<FromPlain<T>>::deserialize(from)?.into_iter().map(|item| item.0).collect())
    }
}

impl Plain for Environment {
    fn write<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let pairs = self.iter().map(|(name, value)| (AsPlain(name), AsPlain(value)));
        let is_object = to.is_human_readable() && self.keys().all(|name| name.to_str().is_some());
        if is_object { to.collect_map(pairs) } else { to.collect_seq(pairs) }
    }

    fn read<'de, D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        if from.is_human_readable() {
            from.deserialize_any(EnvironmentVisitor)
        } else {
            from.deserialize_seq(EnvironmentVisitor)
        }
    }
}

struct EnvironmentVisitor;

impl<'de> de::Visitor<'de> for EnvironmentVisitor {
    type Value = Environment;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object of variables, or a list of pairs")
    }

    fn visit_map<A: de::MapAccess<'de>>(self, mut map: A) -> Result<Environment, A::Error> {
        let pairs = std::iter::from_fn(|| map.next_entry::<String, FromPlain<OsString>>().transpose());
        pairs.map(|pair| pair.map(|(name, value)| (name.into(), value.0))).collect()
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, mut list: A) -> Result<Environment, A::Error> {
        let pairs =
            std::iter::from_fn(|| list.next_element::<(FromPlain<OsString>, FromPlain<OsString>)>().transpose());
        pairs.map(|pair| pair.map(|(name, value)| (name.0, value.0))).collect()
    }
}
