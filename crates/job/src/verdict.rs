//! Why a job ended, and the status that follows from it.

use muster_message::{Ending, Exit, Frame, Phase, Proc, Procs, StartRefusal};
use muster_model::{counted, printable, signal, status};
use std::{fmt, time::Duration};

/// The most failures that a report spells out.
pub const MOST_NAMED: usize = 8;

/// A host that the job can no longer reach.
#[derive(Clone, Debug, PartialEq)]
pub struct LostHost {
    pub host: String,
    pub reason: String,
    /// It had fallen silent, so its ranks may not know yet that they must end.
    pub was_silent: bool,
}

/// Something that has gone wrong in a job, or has ended it from outside.
#[derive(Clone, Debug, PartialEq)]
pub enum StopCause {
    /// A rank ended with a code or a signal, or with 0 in the middle of MPI.
    Rank {
        ending: Ending,
        host: String,
    },
    /// A rank ended with 0 and never came to the fence in which `waiting` wait.
    Deserted {
        ending: Ending,
        host: String,
        waiting: Procs,
    },
    Aborted {
        proc: Proc,
        host: String,
        code: i32,
        message: String,
    },
    FenceTimeout {
        missing: Procs,
        limit: Duration,
    },
    Lost(LostHost),
    TimeLimit(Duration),
    /// The front got this signal.
    Signal(i32),
    Refused(StartRefusal),
    /// The pool has ended the job, for instance because it was cancelled. Ranks get the time for a checkpoint.
    Halted {
        status: u8,
        message: String,
    },
    /// Whoever drives the job has a reason of its own; an empty message goes unsaid.
    Other {
        status: u8,
        message: String,
    },
}

impl StopCause {
    pub fn internal(message: impl fmt::Display) -> Self {
        Self::Other { status: status::INTERNAL, message: message.to_string() }
    }

    pub fn status(&self) -> u8 {
        match self {
            Self::Rank { ending, .. } => ending.exit.status().max(status::FAILURE),
            Self::Aborted { code, .. } => (*code as u8).max(status::FAILURE),
            Self::Deserted { .. } | Self::FenceTimeout { .. } => status::FAILURE,
            Self::Lost(_) => status::INTERNAL,
            Self::TimeLimit(_) => status::TIME_LIMIT,
            Self::Signal(number) => Exit::Signal(*number).status(),
            Self::Refused(StartRefusal { status, .. }) | Self::Halted { status, .. } | Self::Other { status, .. } => {
                *status
            }
        }
    }

    fn culprit(&self) -> Option<Proc> {
        match self {
            Self::Rank { ending, .. } | Self::Deserted { ending, .. } => Some(ending.proc),
            Self::Aborted { proc, .. } => Some(*proc),
            _ => None,
        }
    }
}

impl fmt::Display for StopCause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let who = |ending: &Ending, host| format!("{} (pid {} on {})", ending.proc, ending.pid, printable(host));
        let span = |span: &Duration| humantime::format_duration(*span);
        match self {
            Self::Rank { ending, host } => match ending.exit {
                Exit::Code(0) => write!(f, "{} exited with status 0 without calling MPI_Finalize", who(ending, host)),
                Exit::Code(code) => write!(f, "{} exited with status {code}", who(ending, host)),
                Exit::Signal(number) => write!(f, "{} was killed by {}", who(ending, host), signal::name(number)),
            },
            Self::Deserted { ending, host, waiting } => {
                let early = if ending.phase == Phase::Unconnected { " without calling MPI_Init," } else { "" };
                write!(f, "{} exited with status 0{early} while {waiting} waited for it", who(ending, host))
            }
            Self::Aborted { proc, host, code, message } => {
                write!(f, "{proc} (on {}) aborted the job with code {code}", printable(host))?;
                let message = message.trim();
                if message.is_empty() || message == "N/A" { Ok(()) } else { write!(f, ": {}", printable(message)) }
            }
            Self::FenceTimeout { missing, limit } => {
                write!(f, "{missing} did not come to a wire-up fence within its time limit of {}", span(limit))
            }
            Self::Lost(LostHost { host, reason, .. }) => write!(f, "lost {}: {reason}", printable(host)),
            Self::TimeLimit(limit) => write!(f, "the time limit of {} has passed", span(limit)),
            Self::Signal(number) => write!(f, "ended by {}", signal::name(*number)),
            Self::Refused(StartRefusal { message, .. })
            | Self::Halted { message, .. }
            | Self::Other { message, .. } => f.write_str(message),
        }
    }
}

/// How a job has gone, rank by rank.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct LaunchVerdict {
    /// What went wrong, in the order in which the job heard of it. The first decides the status.
    pub causes: Vec<StopCause>,
    /// In the order of their ends.
    pub endings: Vec<Ending>,
    /// The failures that the other ranks have been told of, and that do not count against the job.
    pub survived: Vec<StopCause>,
    /// The backtraces of the first ranks that have crashed.
    pub crashes: Vec<(Proc, Result<Vec<Frame>, String>)>,
}

impl LaunchVerdict {
    pub fn status(&self) -> u8 {
        self.causes.first().map_or(status::SUCCESS, StopCause::status)
    }

    /// Whether a rank or a host has failed the job, and nobody has asked for its end.
    pub fn is_worth_a_restart(&self) -> bool {
        use StopCause::{Aborted, Deserted, FenceTimeout, Halted, Lost, Rank, Signal, TimeLimit};
        let is_failure = matches!(
            self.causes.first(),
            Some(Rank { .. } | Deserted { .. } | Aborted { .. } | FenceTimeout { .. } | Lost(_))
        );
        is_failure && !self.causes.iter().any(|cause| matches!(cause, Signal(_) | Halted { .. } | TimeLimit(_)))
    }

    pub fn lost_hosts(&self) -> impl Iterator<Item = &LostHost> {
        let all = self.causes.iter().chain(&self.survived);
        all.filter_map(|cause| if let StopCause::Lost(lost) = cause { Some(lost) } else { None })
    }

    /// The ranks that were still running when the job was stopped.
    pub fn stopped(&self) -> Procs {
        let culprits = self.causes.iter().filter_map(StopCause::culprit).collect();
        let stopped = self.endings.iter().filter(|ending| ending.was_stopped).map(|ending| ending.proc);
        stopped.collect::<Procs>().difference(&culprits)
    }

    /// The report for the user: the culprit first, then what followed.
    pub fn lines(&self) -> Vec<String> {
        let mut lines: Vec<_> = self.causes.iter().take(MOST_NAMED).map(StopCause::to_string).collect();
        if lines.first().is_none_or(String::is_empty) {
            return Vec::new();
        }
        lines.retain(|line| !line.is_empty());
        for line in lines.iter_mut().skip(1) {
            line.insert_str(0, "after that, ");
        }
        if self.causes.len() > MOST_NAMED {
            lines.push(format!("and {}", counted((self.causes.len() - MOST_NAMED) as u64, "more failure")));
        }
        let stopped = self.stopped();
        if !stopped.is_empty() {
            lines.push(format!("{stopped} {} then stopped", if stopped.len() == 1 { "was" } else { "were" }));
        }
        lines
    }
}
