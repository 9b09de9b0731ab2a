//! Sees that no process of a job is left on the node, and that none is killed sooner than it must be.
//!
//! It begins when the job is stopped, or when its ranks have ended and left something running. Either way it ends in
//! SIGKILL for all that remains, unless a batch system has taken that on.

use super::filters::{self, FilterProgress, Filters};
use super::ranks::Ranks;
use super::watchers::Watchers;
use crate::descendants::{self, Census, Disposition, Process};
use muster_model::{Grace, counted, printable};
use rustix::process::Signal;
use std::time::{Duration, Instant};

/// What ranks leave running may take this long to end by itself. Filters are then looked at this often.
const LINGER: Duration = Duration::from_millis(250);
/// The user hears of filters that take longer than this.
const FILTER_NOTICE: Duration = Duration::from_secs(10);
/// SIGKILL is repeated this often, for processes that were forked while it went round.
const KILL_INTERVAL: Duration = Duration::from_millis(50);
/// A process that outlasts SIGKILL this long is stuck in the kernel or belongs to another user.
const KILL_TIMEOUT: Duration = Duration::from_secs(30);
const MOST_NAMED: usize = 4;

/// What the job must be told.
#[derive(Debug, PartialEq, Eq)]
pub enum TeardownEvent {
    Notice(String),
    Filtering,
    Failed(String),
}

/// A process as it was when the job was stopped.
#[derive(Debug)]
struct StoppedProcess {
    process: Process,
    /// The process group of the rank, or of the orphan, that it descends from.
    family: i32,
    disposition: Disposition,
}

#[derive(Debug)]
struct Stopping {
    /// `None` once those without a claim to the long grace have been killed.
    short_ends: Option<Instant>,
    long_ends: Instant,
    /// They decide which families get the long grace.
    members: Vec<StoppedProcess>,
}

#[derive(Debug)]
struct Leftovers {
    since: Instant,
    next_look: Instant,
    grace: Duration,
    /// Known once those that are no filters have had SIGTERM.
    grace_ends: Option<Instant>,
    has_mentioned_filters: bool,
}

#[derive(Debug, Default)]
enum TeardownPhase {
    #[default]
    NotBegun,
    Leftovers(Leftovers),
    Stopping(Stopping),
    /// The batch system has sent its signal, and will send SIGKILL when it sees fit.
    LeftToBatch,
    Killing {
        next: Instant,
        until: Instant,
    },
    GivenUp,
}

/// How far the ending of a job's processes has come.
#[derive(Debug, Default)]
pub struct Teardown {
    phase: TeardownPhase,
    pub filters: Filters,
    /// They do not get the signal that stops the job with the others: filters, whose input ends soon, and watchers.
    spared: Vec<Process>,
    watchers: Option<Watchers>,
}

fn list(processes: &[Process]) -> String {
    let name = |process: &Process| format!("{} (pid {})", printable(process.name()), process.pid);
    let mut names: Vec<_> = processes.iter().take(MOST_NAMED).map(name).collect();
    if processes.len() > MOST_NAMED {
        names.push(counted((processes.len() - MOST_NAMED) as u64, "other"));
    }
    names.join(", ")
}

fn members(census: &Census, signal: Signal) -> Vec<StoppedProcess> {
    let mut members = Vec::new();
    for head in census.children() {
        for process in census.families(vec![head]).into_iter().filter(|process| process.state != 'Z') {
            members.push(StoppedProcess { process, family: head.group, disposition: process.disposition(signal) });
        }
    }
    members
}

impl Stopping {
    /// Those that get the long grace. One that has survived the default action was waiting for the signal, which the
    /// kernel does not show.
    fn patient(&self, census: &Census, alive: &[Process]) -> Vec<Process> {
        let has_claim = |member: &&StoppedProcess| match member.disposition {
            Disposition::Handled => true,
            Disposition::Default => member.process.is_among(alive),
            Disposition::Ignored => false,
        };
        let families: Vec<_> = self.members.iter().filter(has_claim).map(|member| member.family).collect();
        let members = self.members.iter().filter(|member| families.contains(&member.family));
        let members: Vec<_> = members.map(|member| member.process).collect();
        let belongs = |process: &&Process| families.contains(&process.group) || process.is_among(&members);
        census.families(alive.iter().filter(belongs).copied().collect())
    }
}

impl Teardown {
    /// The job has been told to stop.
    pub fn is_stopping(&self) -> bool {
        !matches!(self.phase, TeardownPhase::NotBegun | TeardownPhase::Leftovers(_))
    }

    pub fn is_left_to_batch(&self) -> bool {
        matches!(self.phase, TeardownPhase::LeftToBatch)
    }

    pub fn has_given_up(&self) -> bool {
        matches!(self.phase, TeardownPhase::GivenUp)
    }

    pub fn spared(&self) -> &[Process] {
        &self.spared
    }

    /// Starts the graces for a signal that is sent at `sent`. The filter behind a rank that handles the signal is
    /// spared, or the rank would die of SIGPIPE in the middle of its checkpoint.
    pub fn stop(&mut self, signal: Signal, grace: Grace, sent: Instant) {
        let census = Census::take();
        let members = members(&census, signal);
        let with = |disposition| -> Vec<Process> {
            members.iter().filter(|member| member.disposition == disposition).map(|member| member.process).collect()
        };
        self.spared = filters::downstream(&with(Disposition::Handled), &with(Disposition::Default));
        let mut mortal = with(Disposition::Default);
        mortal.retain(|process| !process.is_among(&self.spared));
        self.watchers = Watchers::find(mortal, &census, signal, grace, sent);
        self.spared.extend(self.watchers.iter().flat_map(Watchers::processes));
        let short_ends = (grace.short < grace.long).then_some(sent + grace.short);
        self.phase = TeardownPhase::Stopping(Stopping { short_ends, long_ends: sent + grace.long, members });
    }

    /// After [`Self::stop`], lets the filters of ranks that have ended run until `limit`. They may hold the message
    /// that explains a failure.
    pub fn spare_filters(&mut self, ranks: &Ranks, limit: Instant) {
        let TeardownPhase::Stopping(stopping) = &mut self.phase else { return };
        let leftovers = stopping.members.iter().filter(|member| !ranks.leads(member.family));
        let leftovers: Vec<_> = leftovers.map(|member| member.process).collect();
        if leftovers.is_empty() {
            return;
        }
        let found = self.filters.find(&Census::take(), &leftovers);
        if !found.is_empty() && limit > stopping.long_ends {
            stopping.members.retain(|member| member.process.is_among(&found));
            // Each counts alone, and not for the rest of its family.
            for member in &mut stopping.members {
                member.disposition = Disposition::Handled;
            }
            for member in &mut stopping.members {
                member.family = member.process.pid;
            }
            stopping.short_ends = Some(std::mem::replace(&mut stopping.long_ends, limit));
        }
        self.spared.extend(found);
    }

    pub fn leave_to_batch(&mut self) {
        if !matches!(self.phase, TeardownPhase::Killing { .. } | TeardownPhase::GivenUp) {
            self.phase = TeardownPhase::LeftToBatch;
        }
    }

    pub fn kill(&mut self, now: Instant) {
        if !matches!(self.phase, TeardownPhase::Killing { .. } | TeardownPhase::GivenUp) {
            self.phase = TeardownPhase::Killing { next: now, until: now + KILL_TIMEOUT };
        }
    }

    /// The ranks have ended, and have left something running.
    pub fn clear_leftovers(&mut self, grace: Duration, now: Instant) {
        if matches!(self.phase, TeardownPhase::NotBegun) {
            let census = Census::take_quickly();
            self.filters.find(&census, &census.families(census.children()));
            let next_look = now + LINGER;
            let leftovers = Leftovers { since: now, next_look, grace, grace_ends: None, has_mentioned_filters: false };
            self.phase = TeardownPhase::Leftovers(leftovers);
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.phase_deadline().into_iter().chain(self.watchers.as_ref().and_then(Watchers::deadline)).min()
    }

    fn phase_deadline(&self) -> Option<Instant> {
        match &self.phase {
            TeardownPhase::Leftovers(leftovers) => Some(leftovers.next_look),
            TeardownPhase::Stopping(stopping) => Some(stopping.short_ends.unwrap_or(stopping.long_ends)),
            TeardownPhase::Killing { next, .. } => Some(*next),
            TeardownPhase::NotBegun | TeardownPhase::LeftToBatch | TeardownPhase::GivenUp => None,
        }
    }

    pub fn tick(&mut self, ranks: &mut Ranks, now: Instant) -> Vec<TeardownEvent> {
        if let Some(watchers) = &mut self.watchers {
            watchers.tick(now);
        }
        if self.phase_deadline().is_none_or(|deadline| now < deadline) {
            return Vec::new();
        }
        match &mut self.phase {
            TeardownPhase::Leftovers(_) => return self.look_at_leftovers(now),
            TeardownPhase::Stopping(stopping) if stopping.short_ends.is_some() => {
                stopping.short_ends = None;
                let census = Census::take();
                let alive = census.living_descendants();
                let patient = stopping.patient(&census, &alive);
                if patient.is_empty() {
                    self.kill(now);
                } else {
                    ranks.signal_all(&[Signal::KILL], &patient);
                }
            }
            TeardownPhase::Killing { next, until } if now < *until => {
                ranks.signal_all(&[Signal::KILL], &[]);
                *next = now + KILL_INTERVAL;
            }
            TeardownPhase::Killing { .. } => {
                self.phase = TeardownPhase::GivenUp;
                ranks.forget();
                let left = descendants::all();
                if !left.is_empty() {
                    return vec![TeardownEvent::Failed(format!("SIGKILL does not end {}", list(&left)))];
                }
            }
            _ => self.kill(now),
        }
        Vec::new()
    }

    /// Filters are waited for. All else gets SIGTERM, and SIGKILL after the grace.
    fn look_at_leftovers(&mut self, now: Instant) -> Vec<TeardownEvent> {
        let TeardownPhase::Leftovers(leftovers) = &mut self.phase else { return Vec::new() };
        leftovers.next_look = now + LINGER;
        let census = Census::take();
        let mut others = census.living_descendants();
        let filters = self.filters.find(&census, &others);
        others.retain(|process| !process.is_among(&filters));

        let mut events = Vec::new();
        let grace_is_over = leftovers.grace_ends.is_some_and(|end| end <= now);
        if leftovers.grace_ends.is_none() {
            leftovers.grace_ends = Some(now + leftovers.grace);
            events.extend(end_by_name(&others));
            events.extend((!filters.is_empty()).then_some(TeardownEvent::Filtering));
        } else if grace_is_over {
            for process in others.iter() {
                process.signal(Signal::KILL);
            }
        }
        if filters.is_empty() {
            if grace_is_over {
                self.kill(now);
            }
            return events;
        }
        match self.filters.progress(&filters, now) {
            FilterProgress::Working => {
                if now > leftovers.since + FILTER_NOTICE && !leftovers.has_mentioned_filters {
                    leftovers.has_mentioned_filters = true;
                    events.push(TeardownEvent::Notice(format!(
                        "waiting for the filters of the output: {}",
                        list(&filters)
                    )));
                }
            }
            progress => {
                if progress == FilterProgress::Stalled {
                    events.push(TeardownEvent::Failed(format!(
                        "output is lost, since it is not read by {}",
                        list(&filters)
                    )));
                }
                events.extend(end_by_name(&filters));
                let long_ends = now + leftovers.grace;
                self.phase = TeardownPhase::Stopping(Stopping { short_ends: None, long_ends, members: Vec::new() });
            }
        }
        events
    }
}

fn end_by_name(processes: &[Process]) -> Option<TeardownEvent> {
    let notice = format!("ending what the ranks have left running: {}", list(processes));
    let nested = descendants::of_nested_launches();
    for process in processes {
        if !process.is_among(&nested) {
            process.signal(Signal::TERM);
        }
        process.signal(Signal::CONT);
    }
    (!processes.is_empty()).then_some(TeardownEvent::Notice(notice))
}
