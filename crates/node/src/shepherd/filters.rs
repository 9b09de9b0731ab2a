//! The processes that filter a rank's output, as in `> >(sort | xz >file)`. They outlive the rank for a good reason,
//! and end by themselves once their input has.

use crate::descendants::{Census, Pipe, Process};
use std::time::{Duration, Instant};

/// A process that reads a pipe but has nothing left to do is no filter, however its input was connected.
const IDLE_LIMIT: Duration = Duration::from_secs(10);
/// For one that has input left, may be waiting for the network, or is a script with further steps to take.
const STALL_LIMIT: Duration = Duration::from_secs(60);
/// Less than this part of a core counts as idle. A loop that starts `date` and `sleep` stays below it.
const IDLE_SHARE: u32 = 20;

/// Tells filters from other leftovers, and watches whether they get on.
#[derive(Debug, Default)]
pub struct Filters {
    /// The ranks' own input, which a process may have inherited without being a filter.
    inputs: Vec<Pipe>,
    /// A filter stays one after it has closed its input.
    known: Vec<Process>,
    last_sample: Option<(Instant, Activity)>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Activity {
    cpu: Duration,
    unread_bytes: u64,
    has_socket: bool,
    waits_for_disk: bool,
    has_children: bool,
}

impl Activity {
    fn of(filters: &[Process]) -> Self {
        Self {
            cpu: filters.iter().map(Process::cpu_time).sum(),
            unread_bytes: filters.iter().map(Process::unread_input).sum(),
            has_socket: filters.iter().any(Process::has_socket),
            waits_for_disk: filters.iter().any(|filter| filter.state == 'D'),
            has_children: filters.iter().any(|child| filters.iter().any(|parent| parent.pid == child.parent)),
        }
    }

    fn limit(self) -> Duration {
        if self.unread_bytes > 0 || self.has_socket || self.has_children { STALL_LIMIT } else { IDLE_LIMIT }
    }

    /// The sum of CPU time falls when a filter ends.
    fn has_moved_since(self, earlier: Self) -> bool {
        self.waits_for_disk
            || self.unread_bytes != earlier.unread_bytes
            || self.cpu.abs_diff(earlier.cpu) >= earlier.limit() / IDLE_SHARE
    }
}

/// What the filters have done since they were last looked at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FilterProgress {
    Working,
    Idle,
    /// They have stopped with output of the ranks still unread.
    Stalled,
}

impl Filters {
    pub fn add_input(&mut self, pipe: Option<Pipe>) {
        self.inputs.extend(pipe);
    }

    /// The filters among `leftovers`, with all that they have started.
    pub fn find(&mut self, census: &Census, leftovers: &[Process]) -> Vec<Process> {
        let is_foreign = |pipe: &Pipe| !self.inputs.contains(pipe);
        let mut roots = Vec::new();
        // `(gzip <fifo >part; mv part whole) &` has work to do after its reader.
        let mut parents = Vec::<Process>::new();
        for process in leftovers.iter().filter(|process| process.state != 'Z') {
            if process.named_pipes_read().iter().any(is_foreign) {
                parents.extend(leftovers.iter().find(|parent| parent.pid == process.parent));
                roots.push(*process);
            } else if process.is_among(&self.known) || process.pipe(0).as_ref().is_some_and(is_foreign) {
                roots.push(*process);
            }
        }
        roots.extend(parents);
        let mut found = census.families(roots);
        found.sort_by_key(|process| process.pid);
        found.dedup();
        self.known.clone_from(&found);
        found
    }

    pub fn progress(&mut self, filters: &[Process], now: Instant) -> FilterProgress {
        let &mut (since, earlier) = self.last_sample.get_or_insert_with(|| (now, Activity::of(filters)));
        if now < since + earlier.limit() {
            return FilterProgress::Working;
        }
        let activity = Activity::of(filters);
        self.last_sample = Some((now, activity));
        if activity.has_moved_since(earlier) {
            FilterProgress::Working
        } else if activity.unread_bytes > 0 {
            FilterProgress::Stalled
        } else {
            FilterProgress::Idle
        }
    }
}

/// Those of `others` that read the output of the `writers`, directly or through each other.
pub fn downstream(writers: &[Process], others: &[Process]) -> Vec<Process> {
    let outputs = |process: &Process| [process.pipe(1), process.pipe(2)].into_iter().flatten();
    let mut pipes: Vec<Pipe> = writers.iter().flat_map(outputs).collect();
    let mut readers: Vec<_> = others.iter().filter_map(|other| Some((other.pipe(0)?, *other))).collect();
    let mut found = Vec::new();
    while let Some(pipe) = pipes.pop() {
        for (_, reader) in readers.extract_if(.., |(input, _)| *input == pipe) {
            pipes.extend(outputs(&reader));
            found.push(reader);
        }
    }
    found
}
