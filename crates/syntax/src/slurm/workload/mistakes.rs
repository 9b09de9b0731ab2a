//! What is wrong with a line of a workload, in the words of the format and not those of the library that reads it.

use crate::{Line, SyntaxError};
use serde_json::Value;

const ONE_OBJECT: &str = r#"write one object on each line, as in {"at":0,"runtime":60,"args":["-n4"]}"#;
/// The first so many fields are a job's.
const JOB_FIELDS: usize = 5;

#[derive(Clone, Copy)]
pub(super) enum Kind {
    Seconds,
    Whole,
    Text,
    Words,
    Switch,
    Event,
    Any,
}

pub(super) const FIELDS: [(&str, Kind); 15] = [
    ("at", Kind::Seconds),
    ("runtime", Kind::Seconds),
    ("args", Kind::Words),
    ("startup", Kind::Seconds),
    ("fails", Kind::Switch),
    ("event", Kind::Event),
    ("job", Kind::Whole),
    ("element", Kind::Whole),
    ("from", Kind::Whole),
    ("node", Kind::Text),
    ("mem", Kind::Any),
    ("name", Kind::Text),
    ("start", Kind::Seconds),
    ("end", Kind::Seconds),
    ("cluster", Kind::Text),
];

pub(super) const EVENTS: [&str; 21] = [
    "begin",
    "ready",
    "finish",
    "requeue",
    "cancel",
    "hold",
    "release",
    "suspend",
    "yield",
    "resume",
    "take-over",
    "give-up-node",
    "lower-memory",
    "reserve",
    "unreserve",
    "reconfigure",
    "join",
    "drain",
    "restore",
    "lose",
    "totals",
];

impl Kind {
    /// What the value should be, if it is not.
    fn wanted(self, value: &Value) -> Option<&'static str> {
        let (suits, wanted) = match self {
            Self::Seconds => (value.is_number(), "a number of seconds, as in 600"),
            Self::Whole => {
                (value.as_u64().is_some_and(|it| it <= u32::MAX.into()), "a whole number from 0 to 4294967295")
            }
            Self::Text | Self::Event => (value.is_string(), "a string in double quotes"),
            Self::Words => (
                value.as_array().is_some_and(|words| words.iter().all(Value::is_string)),
                r#"a list of strings, as in ["-n", "4"]"#,
            ),
            Self::Switch => (value.is_boolean(), "true or false"),
            Self::Any => (true, ""),
        };
        (!suits).then_some(wanted)
    }
}

/// Reads the line again, since the first reading stops where it finds a mistake and cannot say in which field.
pub(super) fn explain(line: &Line, error: &serde_json::Error) -> SyntaxError {
    let fields = match serde_json::from_str(line.text) {
        Ok(Value::Object(fields)) => fields,
        Ok(Value::Array(_)) => return line.blame(line.text, SyntaxError::new("the line is a list").help(ONE_OBJECT)),
        Ok(_) => return line.blame(line.text, SyntaxError::new("the line is a bare value").help(ONE_OBJECT)),
        Err(error) => return not_json(line, &error),
    };
    let has_event = fields.contains_key("event");
    // `null` leaves most fields out, so it is the mistake only if nothing else is.
    let (given, nulls): (Vec<_>, Vec<_>) = fields.iter().partition(|(_, value)| !value.is_null());
    for (name, value) in given.into_iter().chain(nulls) {
        if let Some(problem) = check(name, value, has_event) {
            return line.blame(last_mention(line.text, name), problem);
        }
    }
    let read = &line.text[..line.text.floor_char_boundary(error.column())];
    match fields.keys().find(|name| read.matches(&format!("\"{name}\"")).count() > 1) {
        Some(name) => line.blame(last_mention(read, name), format!("\"{name}\" is given twice")),
        None => line.blame(line.text, SyntaxError::new("a field is given twice").help(ONE_OBJECT)),
    }
}

fn last_mention<'a>(text: &'a str, name: &str) -> &'a str {
    text.rmatches(&format!("\"{name}\"")).next().unwrap_or(text)
}

fn check(name: &str, value: &Value, has_event: bool) -> Option<SyntaxError> {
    let Some((_, kind)) = FIELDS.iter().find(|(known, _)| *known == name) else {
        let names = FIELDS.map(|(name, _)| name);
        let (owner, names) =
            if has_event { ("an event may have", &names[..]) } else { ("a job has", &names[..JOB_FIELDS]) };
        let help = nearest(name, &FIELDS.map(|(name, _)| name)).unwrap_or_else(|| format!("{owner} {}", quoted(names)));
        return Some(SyntaxError::new(format!("there is no field \"{name}\"")).help(help));
    };
    if let Some(wanted) = kind.wanted(value) {
        return Some(SyntaxError::new(format!("\"{name}\" must be {wanted}, and not {value}")));
    }
    let event = value.as_str().filter(|event| matches!(kind, Kind::Event) && !EVENTS.contains(event))?;
    let help = nearest(event, &EVENTS).unwrap_or_else(|| format!("the events are {}", EVENTS.join(", ")));
    Some(SyntaxError::new(format!("there is no event \"{event}\"")).help(help))
}

fn nearest(written: &str, known: &[&str]) -> Option<String> {
    let distance = |name: &&&str| strsim::osa_distance(name, &written.to_lowercase());
    // Comparing is slow for a word as long as a file.
    let nearest = known.iter().filter(|_| written.len() < 40).min_by_key(distance)?;
    (distance(&nearest) * 3 <= written.len()).then(|| format!("did you mean \"{nearest}\"?"))
}

fn quoted(names: &[&str]) -> String {
    Vec::from_iter(names.iter().map(|name| format!("\"{name}\""))).join(", ")
}

fn not_json(line: &Line, error: &serde_json::Error) -> SyntaxError {
    let at = line.text.floor_char_boundary(error.column().saturating_sub(1));
    let (before, rest) = (line.text[..at].trim_end(), &line.text[at..]);
    let problem = if line.text.trim_start().starts_with('[') {
        "the line begins a list"
    } else if error.is_eof() {
        "the line ends before its object does"
    } else if before.ends_with(',') && rest.starts_with(['}', ']']) {
        "a comma stands before the closing bracket"
    } else if serde_json::from_str::<Value>(before).is_ok() {
        "something follows the line's object"
    } else if rest.starts_with('\'') || (before.ends_with(['{', ',']) && rest.starts_with(char::is_alphabetic)) {
        "JSON needs double quotes around names and strings"
    } else {
        "the line is not JSON from here on"
    };
    line.blame(&rest[..0], SyntaxError::new(problem).help(ONE_OBJECT))
}
