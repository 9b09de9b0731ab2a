//! All that the keeper does with files. A task is plain data, and is performed in another thread, where it may block.

mod disk;
mod log;
mod outputs;
mod prepare;

pub use disk::{NamedFiles, RoomAnswer, RoomQuestion};
pub use log::{Append, Appended, FIRST_LOOK, LongestLog, WriteFailure};
pub use outputs::SharedFiles;
pub use outputs::paths as output_paths;
pub use prepare::{JobFiles, LaunchDraft};

use super::loaded_job::{PreparedLaunch, StartFailure};
use muster_job::FileRange;
use muster_message::JobKey;
use muster_model::resources::{JobId, RunId};
use muster_node::{ReportFile, staging};
use std::path::PathBuf;

/// The tasks of one lane are done in order, and one that stalls holds up only those.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lane {
    /// The preparations of a job's runs, which share its script's copy and may share output files.
    Job(JobId),
    /// All attempts of a run append to one log.
    Log(RunId),
    Attempt(JobKey),
    DaemonLog,
}

/// Work for one run. Each gives the [`FileResult`] of its kind.
#[derive(Debug)]
pub enum FileTask {
    Prepare(Box<LaunchDraft>),
    Read(FileRange),
    Append(Append),
    CheckRoom(RoomQuestion),
    Report { path: PathBuf, text: String },
}

/// How a [`FileTask`] went.
#[derive(Debug)]
pub enum FileResult {
    Prepared(Result<Box<PreparedLaunch>, StartFailure>),
    Read(Result<Vec<u8>, String>),
    Appended(Appended),
    Room(RoomAnswer),
    Reported(Result<(), String>),
}

impl FileTask {
    pub fn lane(&self, run: RunId, key: JobKey) -> Lane {
        match self {
            Self::Prepare(_) => Lane::Job(run.job),
            Self::Append(_) => Lane::Log(run),
            Self::Read(_) | Self::CheckRoom(_) | Self::Report { .. } => Lane::Attempt(key),
        }
    }

    pub fn perform(self, longest_log: &LongestLog) -> FileResult {
        match self {
            Self::Prepare(draft) => FileResult::Prepared(draft.complete()),
            Self::Read(piece) => FileResult::Read(staging::read_piece(&piece.source, piece.range)),
            Self::Append(append) => FileResult::Appended(append.perform(longest_log)),
            Self::CheckRoom(question) => FileResult::Room(question.answer()),
            Self::Report { path, text } => {
                FileResult::Reported(ReportFile::open(&path).and_then(|file| file.write(text)))
            }
        }
    }
}
