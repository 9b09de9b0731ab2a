//! What happens in a pool, and the cursors by which a reader goes on where it left off.

use crate::{JobRow, Micros, seconds};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};
use std::{fmt, str::FromStr};

/// One change, which the journal has by the time that anybody hears of it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PoolEvent {
    /// The place right behind this event.
    pub cursor: Cursor,
    #[serde(with = "seconds")]
    pub time: Micros,
    #[serde(rename = "event")]
    pub change: Change,
    /// `None` for [`Change::Listening`].
    #[serde(flatten)]
    pub subject: Option<Subject>,
}

/// What an event is about.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Subject {
    /// As it was right after the change.
    Job(Box<JobRow>),
    Node(String),
}

/// What has happened.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Change {
    /// Nothing yet: the events after this cursor follow.
    Listening,
    Submitted,
    Held,
    Released,
    Started,
    Suspended,
    /// It has been told to go on, and waits for its CPUs.
    Resuming,
    Resumed,
    Resized,
    Updated,
    /// It has been told to end.
    Stopping,
    Requeued,
    Ended,
    Forgotten,
    Joined,
    Silent,
    /// A silent node has been heard again.
    Heard,
    Lost,
    Drained,
    Restored,
    /// A change that a later release has added.
    #[serde(other)]
    Other,
}

/// As in JSON.
impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// A place in a pool's events. Clients keep it as a string, and do not look inside.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cursor {
    /// Names an unbroken series of events. A pool that cannot vouch for its series begins another.
    pub series: u64,
    /// How many events of the series lie before this place.
    pub position: u64,
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:x}-{}", self.series, self.position)
    }
}

impl FromStr for Cursor {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let read = |(series, position): (&str, &str)| {
            Some(Self { series: u64::from_str_radix(series, 16).ok()?, position: position.parse().ok()? })
        };
        text.split_once('-').and_then(read).ok_or("expected the cursor of an event")
    }
}

impl Serialize for Cursor {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Cursor {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        String::deserialize(from)?.parse().map_err(D::Error::custom)
    }
}
