//! Cutting PMI's byte stream into requests, and requests into fields.

use crate::WireResult;
use std::borrow::Cow;
use std::str::FromStr;

/// Only a spawn with very long arguments comes near this.
const MAX_REQUEST: usize = 1 << 20;

fn as_text(bytes: &[u8]) -> WireResult<&str> {
    std::str::from_utf8(bytes).map_err(|_| "a PMI request is not UTF-8 text".into())
}

pub fn shortened(request: &str) -> String {
    match request.char_indices().nth(200) {
        Some((cut, _)) => format!("{}... ({} bytes)", &request[..cut], request.len()),
        None => request.into(),
    }
}

/// A line, or the lines from `mcmd=` to `endcmd`, and the number of bytes that it takes up.
pub fn frame_v1(bytes: &[u8]) -> WireResult<Option<(&str, usize)>> {
    let opens_with = |word: &[u8]| bytes.iter().zip(word).all(|(got, wanted)| got == wanted);
    if !opens_with(b"cmd=") && !opens_with(b"mcmd=") {
        let start = String::from_utf8_lossy(&bytes[..bytes.len().min(40)]);
        return Err(format!("'{start}' is not the start of a PMI or PMIx request"));
    }
    let end: &[u8] = if bytes.starts_with(b"m") { b"\nendcmd\n" } else { b"\n" };
    match bytes.windows(end.len()).position(|window| window == end) {
        Some(length) => Ok(Some((as_text(&bytes[..length])?, length + end.len()))),
        None if bytes.len() > MAX_REQUEST => Err(format!("a PMI request is longer than {MAX_REQUEST} bytes")),
        None => Ok(None),
    }
}

/// A body behind a length of six characters, and the number of bytes that both take up.
pub fn frame_v2(bytes: &[u8]) -> WireResult<Option<(&str, usize)>> {
    let Some((digits, rest)) = bytes.split_at_checked(6) else { return Ok(None) };
    let digits = String::from_utf8_lossy(digits);
    let length: usize =
        digits.trim().parse().map_err(|_| format!("'{digits}' is not the length of a PMI-2 request"))?;
    rest.get(..length).map(|body| Ok((as_text(body)?, length + 6))).transpose()
}

/// The name of a field without its number.
fn stem(key: &str) -> &str {
    key.trim_end_matches(|letter: char| letter.is_ascii_digit())
}

fn is_spawn_field(line: &str) -> bool {
    const PLAIN: [&str; 7] = ["nprocs", "execname", "totspawns", "spawnssofar", "argcnt", "preput_num", "info_num"];
    const NUMBERED: [&str; 5] = ["arg", "preput_key_", "preput_val_", "info_key_", "info_val_"];
    line.split_once('=')
        .is_some_and(|(key, _)| PLAIN.contains(&key) || (stem(key) != key && NUMBERED.contains(&stem(key))))
}

/// A request's `key=value` pairs in order. The first names the command.
#[derive(Debug, PartialEq)]
pub struct PmiFields<'a>(pub Vec<(&'a str, Cow<'a, str>)>);

impl<'a> PmiFields<'a> {
    /// Spaces part the fields of a line, and line ends those of a block. Values stay as the client escaped them.
    pub fn parse_v1(request: &'a str) -> WireResult<Self> {
        let separator = if request.starts_with('m') { "\n" } else { " " };
        let mut fields: Vec<(&str, Cow<str>)> = Vec::new();
        for word in request.split(separator) {
            let goes_on = |(key, value): &(&str, Cow<str>)| match separator {
                // An argument or an info value comes with its own line ends raw.
                "\n" => matches!(stem(key), "arg" | "info_val_") && !is_spawn_field(word),
                // These come last, and older clients send the spaces in them raw.
                _ => !word.is_empty() && (matches!(*key, "value" | "message") || value.ends_with('\\')),
            };
            match (word.split_once('='), fields.last_mut()) {
                (_, Some(last)) if goes_on(last) => last.1.to_mut().extend([separator, word]),
                (Some((key, value)), _) => fields.push((key, value.into())),
                _ if word.is_empty() => {}
                (None, Some((_, value))) => value.to_mut().extend([separator, word]),
                (None, None) => return Err(format!("'{word}' is not a key=value field")),
            }
        }
        Ok(Self(fields))
    }

    /// Each field ends with a semicolon, and a doubled one stands for itself.
    pub fn parse_v2(mut request: &'a str) -> WireResult<Self> {
        let mut fields = Vec::new();
        while !request.is_empty() {
            let unfinished = || format!("'{}' is not a PMI-2 field of the form key=value;", shortened(request));
            let (key, mut rest) = request.split_once('=').ok_or_else(unfinished)?;
            let mut value = String::new();
            loop {
                let (piece, after) = rest.split_once(';').ok_or_else(unfinished)?;
                value.push_str(piece);
                let Some(more) = after.strip_prefix(';') else { break request = after };
                value.push(';');
                rest = more;
            }
            fields.push((key, value.into()));
        }
        if fields.first().is_some_and(|field| field.0 == "cmd") {
            Ok(Self(fields))
        } else {
            Err("a PMI-2 request lacks cmd=".into())
        }
    }

    pub fn command(&self) -> &str {
        self.0.first().map_or("", |field| &field.1)
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.iter().find(|field| field.0 == key).map(|field| &*field.1)
    }

    pub fn text(&self, key: &str) -> WireResult<&str> {
        self.get(key).ok_or_else(|| format!("the request '{}' lacks {key}=", shortened(self.command())))
    }

    pub fn number<T: FromStr>(&self, key: &str) -> WireResult<T> {
        let text = self.text(key)?;
        text.trim().parse().map_err(|_| format!("{key}={} is not a number in range", shortened(text)))
    }
}

pub fn encode_v2(fields: &[(&str, &str)]) -> Vec<u8> {
    let body: String = fields.iter().map(|(key, value)| format!("{key}={};", value.replace(';', ";;"))).collect();
    format!("{:<6}{body}", body.len()).into_bytes()
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::{collection::vec, prelude::*};

    #[test]
    fn raw_spaces_stay_in_their_value() {
        let abort = PmiFields::parse_v1("cmd=abort exitcode=9 message=Fatal error: rc=3 here").unwrap();
        assert_eq!((abort.number("exitcode"), abort.get("message")), (Ok(9), Some("Fatal error: rc=3 here")));
        let publish = PmiFields::parse_v1(r"cmd=publish_name service=my\ a=b ocean port=tag#0").unwrap();
        assert_eq!((publish.get("service"), publish.get("port")), (Some(r"my\ a=b ocean"), Some("tag#0")));
    }

    #[test]
    fn a_block_runs_to_endcmd() {
        let bytes = b"mcmd=spawn\narg1=two words\nendcmd\ncmd=";
        assert_eq!(frame_v1(&bytes[..20]), Ok(None));
        let (block, length) = frame_v1(bytes).unwrap().unwrap();
        assert_eq!((PmiFields::parse_v1(block).unwrap().get("arg1"), length), (Some("two words"), bytes.len() - 4));
    }

    #[test]
    fn a_value_in_a_block_keeps_its_lines() {
        let fields = PmiFields::parse_v1("mcmd=spawn\narg1=x=1\n\narg=2\nargcnt=1\ninfo_val_0=A=1\nB=2").unwrap();
        assert_eq!((fields.get("arg1"), fields.get("info_val_0")), (Some("x=1\n\narg=2"), Some("A=1\nB=2")));
    }

    proptest! {
        #[test]
        fn version_2_fields_survive_a_round_trip(pairs in vec(("[a-z]{1,4}", "[a;= é]{0,6}"), 0..5)) {
            let fields: Vec<(&str, &str)> = [("cmd", "x")].into_iter().chain(pairs.iter().map(|(k, v)| (&**k, &**v))).collect();
            let bytes = encode_v2(&fields);
            let (body, length) = frame_v2(&bytes).unwrap().unwrap();
            prop_assert_eq!(length, bytes.len());
            prop_assert!(PmiFields::parse_v2(body).unwrap().0.iter().map(|(k, v)| (*k, &**v)).eq(fields));
        }
    }
}
