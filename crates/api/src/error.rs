//! Why a request was not met.

use muster_model::resources::RunId;
use serde::{Deserialize, Serialize};
use std::fmt::{self, Display};

/// A failure: the kind is for programs, and the message for people.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ApiError {
    pub kind: ErrorKind,
    pub message: String,
}

/// What a client can tell apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ErrorKind {
    /// The line is no JSON object.
    Malformed,
    /// The line is longer than the limit, and the connection ends.
    LineTooLong,
    UnsupportedVersion,
    UnknownRequest,
    /// A field is unknown, missing, or has a value that it cannot have.
    InvalidRequest,
    NoSuchJob,
    NoSuchNode,
    NoSuchReservation,
    NoSuchSource,
    /// The job is in no state for that.
    WrongState,
    /// The pool cannot do that, as when a job would never fit.
    Refused,
    /// Another job has the key.
    KeyConflict,
    /// The pool stops, or has stopped.
    Stopping,
    /// The journal cannot be written or read.
    Journal,
    /// The batch system has not done what the pool has asked of it.
    BatchSystem,
    /// Some of the events after the cursor are no longer kept.
    CursorExpired,
    /// The client has fallen too far behind its events.
    TooSlow,
    /// The controller needs the connection for another client, and ends it.
    Busy,
    /// It needs both ends to be one build of muster.
    OtherBuild,
    /// The client's own finding: the connection has ended before the answer came.
    Disconnected,
    /// A kind that a later release has added.
    #[serde(other)]
    Other,
}

impl ApiError {
    pub fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self { kind, message: message.to_string() }
    }

    pub fn refused(message: impl Display) -> Self {
        Self::new(ErrorKind::Refused, message)
    }

    pub fn invalid(message: impl Display) -> Self {
        Self::new(ErrorKind::InvalidRequest, message)
    }

    pub fn no_such_job(id: RunId) -> Self {
        Self::new(ErrorKind::NoSuchJob, format!("there is no job {id}"))
    }
}

impl Display for ApiError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for ApiError {}
