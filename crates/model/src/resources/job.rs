//! A job as the queue sees it.

use super::{Demand, Time};
use crate::Request;
use serde::{Deserialize, Serialize};
use std::{fmt, sync::Arc, time::Duration};

crate::id! {
    /// One submission: a single job or a whole array.
    JobId
}

/// The unit that is started: a single job, or one element of an array.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RunId {
    pub job: JobId,
    pub element: Option<u32>,
}

impl From<JobId> for RunId {
    fn from(job: JobId) -> Self {
        Self { job, element: None }
    }
}

impl fmt::Display for RunId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.element {
            Some(element) => write!(f, "{}_{element}", self.job),
            None => write!(f, "{}", self.job),
        }
    }
}

/// All that the scheduler knows of a job.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobDemand {
    /// These start together. Jobs that ask for the same can share the list.
    pub components: Arc<[Demand]>,
    pub time_limit: Option<Duration>,
    pub queueing: Queueing,
}

impl JobDemand {
    pub fn of(request: &Request) -> Self {
        Self {
            components: request.apps.iter().map(Demand::of).collect(),
            time_limit: request.supervision.time_limit,
            queueing: request.resources.queueing.clone(),
        }
    }
}

/// When a job may start, and in which order.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Queueing {
    /// Higher goes first.
    pub priority: i32,
    /// Drop the job unless it can start at once.
    pub immediate: bool,
    /// Wait until released.
    pub held: bool,
    /// Cancel the job where it would be requeued.
    pub no_requeue: bool,
    /// How long after its submission the job may start.
    #[serde(with = "crate::plain")]
    pub delay: Option<Duration>,
    pub array: Option<Array>,
    pub dependencies: Dependencies,
    pub reservation: Option<String>,
}

/// The elements of a job that runs once for each.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Array {
    /// They share no element.
    pub spans: Vec<Span>,
    /// The most elements that run at once.
    pub throttle: Option<u32>,
    /// The own number of its first element, which the pool gives it.
    #[serde(default)]
    pub first_id: u64,
}

impl Array {
    pub fn new(spans: Vec<Span>, throttle: Option<u32>) -> Self {
        Self { spans, throttle, first_id: 0 }
    }
}

/// The elements `first`, `first + step` and so on, up to `last`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Span {
    pub first: u32,
    pub last: u32,
    pub step: u32,
}

impl Span {
    /// Whether each span has an element, and begins after the one before it.
    pub fn are_sound(spans: &[Self]) -> bool {
        let is_rising = spans.windows(2).all(|pair| pair[0].last < pair[1].first);
        is_rising && spans.iter().all(|span| span.first <= span.last && span.step > 0)
    }

    pub fn count(self) -> u64 {
        u64::from((self.last - self.first) / self.step) + 1
    }

    pub fn contains(self, element: u32) -> bool {
        (self.first..=self.last).contains(&element) && (element - self.first).is_multiple_of(self.step)
    }
}

/// The jobs that a job waits for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Dependencies {
    pub on: Vec<(After, JobId)>,
    pub conditions: Vec<Condition>,
    /// Each element waits for the success of the element with its index in each of these arrays.
    pub corresponding: Vec<JobId>,
    /// One of them is enough.
    pub any: bool,
}

impl Dependencies {
    /// The jobs and elements that are named.
    pub fn awaited(&self) -> impl Iterator<Item = RunId> {
        let jobs = self.on.iter().map(|(_, job)| job).chain(&self.corresponding).map(|&job| job.into());
        jobs.chain(self.conditions.iter().filter_map(Condition::awaited))
    }
}

/// A dependency on something other than the fate of a whole job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Condition {
    Element(After, RunId),
    /// So long after the job or the element has started, or was dropped.
    SinceStart {
        run: RunId,
        minutes: u32,
    },
    /// Every earlier job of the same name has ended.
    Singleton,
}

impl Condition {
    pub fn awaited(&self) -> Option<RunId> {
        match *self {
            Self::Element(_, run) | Self::SinceStart { run, .. } => Some(run),
            Self::Singleton => None,
        }
    }
}

/// The kind of thing that a job waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum WaitReason {
    Held,
    Dependency,
    BeginTime,
    /// As many elements of its array run as it allows.
    Throttle,
    /// The nodes in service cannot hold it.
    Nodes,
    /// It is first in the queue.
    Resources,
    /// Another job is ahead of it.
    Priority,
}

/// What must have become of another job. For an array it concerns all elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum After {
    /// It has started, or was dropped.
    Start,
    End,
    Success,
    /// It has ended, and not every element succeeded.
    Failure,
}

/// How a run ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Outcome {
    Completed,
    Failed,
    Cancelled,
    TimedOut,
    Preempted,
    NodeLost,
    /// It could not start at once, and was not to wait.
    NotImmediate,
    /// A job that it depended on ended the other way.
    DependencyFailed,
    ReservationOver,
    /// Another job took over its resources.
    TakenOver,
    /// A user has asked for it to start again.
    Requeued,
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Completed => "completed",
            Self::Failed => "failed",
            Self::Cancelled => "cancelled",
            Self::TimedOut => "timed-out",
            Self::Preempted => "preempted",
            Self::NodeLost => "node-lost",
            Self::NotImmediate => "not-immediate",
            Self::DependencyFailed => "dependency-failed",
            Self::ReservationOver => "reservation-over",
            Self::TakenOver => "taken-over",
            Self::Requeued => "requeued",
        })
    }
}

/// Resources to keep free for the jobs that name them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReservationSpec {
    pub name: String,
    pub start: Time,
    pub end: Time,
    /// Asked for as a job would. Memory is reserved only if it is named.
    pub components: Arc<[Demand]>,
}
