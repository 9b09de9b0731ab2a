//! Requests and replies as lines of JSON.
//!
//! A request is `{"version": 1, "tag": 7, "NAME": {…}}`, and its reply `{"tag": 7, "ok": {…}}` or `{"tag": 7, "error":
//! {…}}`. Every line gets a reply, whatever it holds. Replies may overtake each other, and the tag tells them apart.

use crate::{ApiError, Call, ErrorKind, LONGEST_LINE, Method, VERSION};
use muster_io::{Framing, Unframe};
use muster_model::printable;
use serde::de::{self, DeserializeOwned, IgnoredAny, MapAccess, Visitor};
use serde::ser::SerializeMap;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;
use std::collections::BTreeMap;
use std::{fmt, io};

/// An error may quote the line, and is cut to this many characters.
const LONGEST_MESSAGE: usize = 2000;

/// Any number that a client puts on a request, to find its reply.
pub type Tag = Option<u64>;

/// One JSON value a line. `LONGEST` is the most bytes in a request, without its line feed.
#[derive(Clone, Copy, Debug)]
pub struct JsonLines<const LONGEST: usize = LONGEST_LINE>;

impl<const LONGEST: usize> Framing for JsonLines<LONGEST> {
    fn frame(message: &impl Serialize, bytes: &mut Vec<u8>) {
        serde_json::to_writer(&mut *bytes, message).expect("every message can be written as JSON");
        bytes.push(b'\n');
    }
}

fn line_end(bytes: &[u8], searched: usize) -> Option<usize> {
    memchr::memchr(b'\n', &bytes[searched..]).map(|at| searched + at)
}

impl<const LONGEST: usize> Unframe<Incoming> for JsonLines<LONGEST> {
    fn unframe(bytes: &[u8], searched: usize) -> io::Result<Option<(Incoming, usize)>> {
        let end = line_end(bytes, searched);
        if end.unwrap_or(bytes.len()) > LONGEST {
            let error = ApiError::new(ErrorKind::LineTooLong, format!("a line may have at most {LONGEST} bytes"));
            return Ok(Some((Incoming { tag: None, call: Err(error) }, bytes.len())));
        }
        Ok(end.map(|end| (Incoming::read(&bytes[..end]), end + 1)))
    }
}

impl<const LONGEST: usize, T: DeserializeOwned> Unframe<Reply<T>> for JsonLines<LONGEST> {
    fn unframe(bytes: &[u8], searched: usize) -> io::Result<Option<(Reply<T>, usize)>> {
        let Some(end) = line_end(bytes, searched) else { return Ok(None) };
        // One check of the whole line is quicker than one of each string in it.
        let line = str::from_utf8(&bytes[..end]).map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))?;
        let reply = serde_json::from_str(line).map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))?;
        Ok(Some((reply, end + 1)))
    }
}

/// A request on its way to the controller.
pub(crate) struct Outgoing<'a, M> {
    pub tag: Tag,
    pub request: &'a M,
}

impl<M: Method> Serialize for Outgoing<'_, M> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let mut map = to.serialize_map(None)?;
        map.serialize_entry("version", &VERSION)?;
        map.serialize_entry("tag", &self.tag)?;
        map.serialize_entry(M::NAME, self.request)?;
        map.end()
    }
}

/// What the controller makes of a line.
#[derive(Debug, PartialEq)]
pub struct Incoming {
    pub tag: Tag,
    pub call: Result<Call, ApiError>,
}

impl Incoming {
    pub fn read(line: &[u8]) -> Self {
        let Ok(line) = str::from_utf8(line) else {
            return Self { tag: None, call: Err(ApiError::new(ErrorKind::Malformed, "the line is not UTF-8")) };
        };
        let mut reader = serde_json::Deserializer::from_str(line);
        let read = reader.deserialize_map(RequestVisitor).and_then(|incoming| reader.end().map(|()| incoming));
        read.unwrap_or_else(|error| Self::explain(line, &error))
    }

    /// Finds the first fault, in an order that does not depend on that of the keys.
    fn explain(line: &str, error: &serde_json::Error) -> Self {
        let failure = |tag, kind, message: String| {
            let message: String = message.chars().take(LONGEST_MESSAGE).collect();
            Self { tag, call: Err(ApiError::new(kind, printable(message))) }
        };
        let mut fields: BTreeMap<String, &RawValue> = match serde_json::from_str(line) {
            Ok(fields) => fields,
            Err(error) => return failure(None, ErrorKind::Malformed, format!("the line is no JSON object: {error}")),
        };
        let mut number = |name| fields.remove(name).and_then(|value| value.get().parse::<u64>().ok());
        let tag = number("tag");
        if number("version") != Some(VERSION.into()) {
            let message = format!(r#"this pool speaks version {VERSION} of the API; send "version": {VERSION}"#);
            return failure(tag, ErrorKind::UnsupportedVersion, message);
        }
        if !fields.keys().any(|name| Call::NAMES.contains(&name.as_str())) {
            let message = format!("the line holds none of the requests {}", Call::NAMES.join(", "));
            return failure(tag, ErrorKind::UnknownRequest, message);
        }
        failure(tag, ErrorKind::InvalidRequest, error.to_string())
    }
}

/// Reads a sound request in one pass.
struct RequestVisitor;

impl<'de> Visitor<'de> for RequestVisitor {
    type Value = Incoming;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a request")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Incoming, A::Error> {
        let mut version = None;
        let mut tag = None;
        let mut call = None;
        while let Some(key) = map.next_key::<String>()? {
            match key.as_str() {
                "version" => version = Some(map.next_value::<u32>()?),
                "tag" => tag = map.next_value()?,
                name => {
                    let read = Call::read(name, &mut map)?;
                    let read = read.ok_or_else(|| de::Error::custom(format_args!("unknown field `{name}`")))?;
                    if call.replace(read).is_some() {
                        return Err(de::Error::custom("a line may hold only one request"));
                    }
                }
            }
        }
        match call {
            Some(call) if version == Some(VERSION) => Ok(Incoming { tag, call: Ok(call) }),
            _ => Err(de::Error::custom("the version or the request is missing")),
        }
    }
}

/// A line from the controller.
#[derive(Clone, Debug, PartialEq)]
pub struct Reply<T> {
    pub tag: Tag,
    pub result: Result<T, ApiError>,
}

impl<T: Serialize> Serialize for Reply<T> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let mut map = to.serialize_map(None)?;
        map.serialize_entry("tag", &self.tag)?;
        match &self.result {
            Ok(answer) => map.serialize_entry("ok", answer)?,
            Err(error) => map.serialize_entry("error", error)?,
        }
        map.end()
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Reply<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Fields<T> {
            tag: Tag,
            ok: Option<T>,
            error: Option<ApiError>,
        }

        match Fields::deserialize(from)? {
            Fields { tag, error: Some(error), .. } => Ok(Self { tag, result: Err(error) }),
            Fields { tag, ok: Some(answer), .. } => Ok(Self { tag, result: Ok(answer) }),
            _ => Err(de::Error::missing_field("ok")),
        }
    }
}

/// A reply whose answer is of no interest.
pub(crate) type AnyReply = Reply<IgnoredAny>;

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Change, JobCause, List, PoolEvent, Wait};

    fn unframe<const LONGEST: usize>(bytes: &[u8]) -> Option<(Incoming, usize)> {
        JsonLines::<LONGEST>::unframe(bytes, 0).unwrap()
    }

    #[test]
    fn a_request_arrives_as_it_was_sent() {
        let request = List { names: Some(vec!["a\nb".into()]), since: Some(1_798_232_204_360_001), ..List::default() };
        let mut bytes = Vec::new();
        <JsonLines>::frame(&Outgoing { tag: Some(7), request: &request }, &mut bytes);
        assert_eq!(unframe::<999>(&bytes[..bytes.len() - 1]), None);
        assert_eq!(
            unframe::<999>(&bytes),
            Some((Incoming { tag: Some(7), call: Ok(Call::List(request)) }, bytes.len()))
        );
        assert_eq!(Incoming::read(b"{\"wait\": {}, \"version\": 1}\r").call, Ok(Call::Wait(Wait::default())));
    }

    #[test]
    fn each_fault_has_its_kind_and_keeps_the_tag() {
        use ErrorKind::*;
        let deep = format!(r#"{{"version":1,"tag":5,"list":{{"jobs":{}{}}}}}"#, "[".repeat(99_999), "]".repeat(99_999));
        let long = format!(r#"{{"version":1,"tag":5,"list":{{"{}":1}}}}"#, "x".repeat(99_999));
        for (line, kind, text) in [
            ("", Malformed, "no JSON object"),
            ("[1]", Malformed, "no JSON object"),
            (r#"{"version":1,"stop":{}} x"#, Malformed, "trailing"),
            (r#"{"tag":5,"stop":{}}"#, UnsupportedVersion, "version 1"),
            (r#"{"fly":{"to":1},"tag":5,"version":2}"#, UnsupportedVersion, "version 1"),
            (r#"{"stop":{},"tag":5,"version":2}"#, UnsupportedVersion, "version 1"),
            (r#"{"version":1,"tag":5,"fly":{}}"#, UnknownRequest, "submit, forecast"),
            (r#"{"version":1,"tag":5}"#, UnknownRequest, "submit, forecast"),
            (r#"{"version":1,"list":{"nam\u001b":[]},"tag":5}"#, InvalidRequest, "unknown field `nam\\u{1b}`"),
            (r#"{"version":1,"tag":5,"list":{},"soon":1}"#, InvalidRequest, "unknown field `soon`"),
            (r#"{"version":1,"tag":5,"list":{},"stop":{}}"#, InvalidRequest, "only one request"),
            (r#"{"version":1,"tag":5,"wait":{"timeout":-1}}"#, InvalidRequest, "seconds from 0"),
            (r#"{"version":1,"tag":5,"wait":{"timeout":1e300}}"#, InvalidRequest, "seconds from 0"),
            (r#"{"version":1,"tag":5,"events":{"after":"x"}}"#, InvalidRequest, "cursor"),
            (&deep, InvalidRequest, "expected a job"),
            (&long, InvalidRequest, "unknown field"),
        ] {
            let incoming = Incoming::read(line.as_bytes());
            let error = incoming.call.unwrap_err();
            assert!(error.kind == kind && error.message.contains(text), "{line}: {error:?}");
            assert!(error.message.len() <= LONGEST_MESSAGE);
            assert_eq!(incoming.tag, (kind != Malformed).then_some(5), "{line}");
        }
        assert_eq!(Incoming::read(b"\xff").call.unwrap_err().kind, Malformed);
    }

    #[test]
    fn a_long_line_is_refused_before_its_end_comes() {
        let kind = |bytes: &[u8]| unframe::<4>(bytes).map(|(incoming, _)| incoming.call.unwrap_err().kind);
        assert_eq!(kind(b"1234"), None);
        assert_eq!(kind(b"1234\n"), Some(ErrorKind::Malformed));
        assert_eq!(kind(b"12345"), Some(ErrorKind::LineTooLong));
        assert_eq!(kind(b"12345\n"), Some(ErrorKind::LineTooLong));
    }

    #[test]
    fn a_client_passes_over_what_a_later_release_adds() {
        let read = |line: &str| serde_json::from_str::<Reply<PoolEvent>>(line).unwrap().result;
        let event = read(r#"{"new":1,"ok":{"cursor":"a-1","time":2,"event":"allocated","allocation":{}}}"#).unwrap();
        assert!(event.change == Change::Other && event.subject.is_none());
        assert_eq!(read(r#"{"error":{"kind":"new","message":"","more":1}}"#).unwrap_err().kind, ErrorKind::Other);
        assert_eq!(JobCause::OutOfMemory.to_string(), "out-of-memory");
    }
}
