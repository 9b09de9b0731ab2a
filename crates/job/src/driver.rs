//! Takes a job from its launch to its last words, in the same way for a front and for a pool's keeper.
//!
//! The owner carries orders and reports, reads pieces of files and writes output. The driver sees to it that:
//! - no rank is prepared before every host has all the files that are sent;
//! - no more output is under way than the nodes have credit for, and they get none while the owner has no room.

#[cfg(test)]
mod tests;

use crate::broadcast::{Broadcast, FileRange, SendProgress};
use crate::{Action, Job, Launch, StopCause, statistics};
use muster_message::{Exit, Order, RangeSet, Report};
use muster_model::{NodeId, Supervision, printable, signal};
use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

#[derive(Debug)]
enum DriverStage {
    Sending(Broadcast),
    /// These nodes have no ranks, and were opened only to take the files for a later spawn.
    Releasing(RangeSet),
    Running,
}

/// A job, with the sending of its files, the credit for its output, and its account.
#[derive(Debug)]
pub struct Driver {
    pub job: Job,
    stage: DriverStage,
    /// The nodes that the job itself has opened.
    needed: RangeSet,
    supervision: Supervision,
    /// By node, the output that has come in and has not been made up for with credit.
    owed: BTreeMap<NodeId, u32>,
    /// The nodes that are owed enough to be sent credit. One that is owed less still has some.
    due: BTreeSet<NodeId>,
    /// The owner's next actions, ahead of the job's.
    actions: Vec<Action>,
    started: Instant,
    ended: Option<Instant>,
}

impl Driver {
    pub fn start(launch: Launch, now: Instant) -> Self {
        let supervision = launch.supervision.clone();
        let mut job = Job::open_for(launch, now);
        let needed = job.open().clone();
        let offered = &job.setup().staged.offered;
        let stage = if offered.is_empty() || job.setup().is_probe {
            job.begin(now);
            DriverStage::Running
        } else {
            let all: RangeSet = (0..job.places().len() as u32).into();
            let broadcast = Broadcast::new(offered.clone(), all.clone());
            job.open_nodes(&all);
            DriverStage::Sending(broadcast)
        };
        Self {
            job,
            stage,
            needed,
            supervision,
            owed: BTreeMap::new(),
            due: BTreeSet::new(),
            actions: Vec::new(),
            started: now,
            ended: None,
        }
    }

    /// Gives back the reports that are the owner's business: output, and the taking of input.
    pub fn hear(&mut self, node: NodeId, report: Report, now: Instant) -> Option<Report> {
        match (report, &mut self.stage) {
            (Report::Output(chunk), _) => {
                let owed = self.owed.entry(node).or_default();
                *owed = owed.saturating_add(chunk.bytes.len() as u32);
                if *owed >= self.job.setup().credit / 4 {
                    self.due.insert(node);
                }
                return Some(Report::Output(chunk));
            }
            (report @ Report::InputTaken { .. }, _) => return Some(report),
            (Report::Lacks(files), DriverStage::Sending(broadcast)) => broadcast.node_lacks(node, &files),
            (Report::Stored, DriverStage::Sending(broadcast)) => broadcast.node_has_stored(node),
            (report, _) => self.job.hear(node, report, now),
        }
        if self.job.is_over() {
            self.ended.get_or_insert(now);
        } else if !self.job.is_stopping() {
            self.advance_stage(now);
        }
        None
    }

    fn advance_stage(&mut self, now: Instant) {
        if let DriverStage::Sending(broadcast) = &self.stage
            && broadcast.is_done()
        {
            if self.job.setup().trace {
                let sent = broadcast.progress().sent;
                self.actions.push(Action::Say(format!("wireup: the hosts' caches lacked {sent} bytes")));
            }
            let spare = self.job.open().difference(&self.needed);
            self.job.send(&spare, Order::Finish);
            self.stage = DriverStage::Releasing(spare);
        }
        if let DriverStage::Releasing(spare) = &self.stage
            && spare.intersection(self.job.open()).is_empty()
        {
            self.stage = DriverStage::Running;
            self.started = now;
            self.job.begin(now);
        }
    }

    /// The piece of a file that the owner must read now. It answers with [`Driver::take_piece`].
    pub fn piece_to_read(&mut self) -> Option<FileRange> {
        match &mut self.stage {
            DriverStage::Sending(broadcast) if !self.job.is_stopping() => broadcast.piece_to_read(),
            _ => None,
        }
    }

    pub fn take_piece(&mut self, read: Result<Vec<u8>, String>) {
        match (read, &mut self.stage) {
            _ if self.job.is_stopping() => {}
            (Ok(bytes), DriverStage::Sending(broadcast)) => {
                let (nodes, order) = broadcast.pass_on(bytes);
                self.job.send(&nodes, order);
            }
            (Ok(_), _) => {}
            (Err(problem), _) => self.job.fail(StopCause::internal(problem)),
        }
    }

    /// How far the files have come, while they are being sent.
    pub fn progress(&self) -> Option<SendProgress> {
        match &self.stage {
            DriverStage::Sending(broadcast) if !self.job.is_stopping() => Some(broadcast.progress()),
            _ => None,
        }
    }

    /// All that has become due. `has_room` says whether the owner can take more output.
    pub fn actions(&mut self, has_room: bool) -> Vec<Action> {
        if has_room {
            for node in std::mem::take(&mut self.due) {
                let credit = self.owed.remove(&node).unwrap_or_default();
                self.job.send(&RangeSet::one(node.0), Order::Credit(credit));
            }
        }
        self.actions.append(&mut self.job.actions());
        std::mem::take(&mut self.actions)
    }

    /// How long the job has been running, or has run.
    pub fn elapsed(&self, now: Instant) -> Duration {
        self.ended.unwrap_or(now).saturating_duration_since(self.started)
    }

    /// What the file of `--report` must hold.
    pub fn report(&self, now: Instant) -> String {
        statistics::report(&self.job, self.elapsed(now)).to_string()
    }

    /// Whether the user has asked for [`Driver::last_words`], however the job goes.
    pub fn owes_account(&self) -> bool {
        self.supervision.stats || self.supervision.list_statuses || !self.job.verdict().crashes.is_empty()
    }

    /// What to tell the user at the end: why the job has failed, each rank's status, and the statistics.
    pub fn last_words(&self, now: Instant) -> Vec<String> {
        let verdict = self.job.verdict();
        let is_about_ranks = |cause: &StopCause| {
            !matches!(
                cause,
                StopCause::Refused(_) | StopCause::Halted { .. } | StopCause::Lost(_) | StopCause::Other { .. }
            )
        };
        let is_hushed = self.supervision.quiet && verdict.causes.first().is_some_and(is_about_ranks);
        let mut lines = if is_hushed { Vec::new() } else { verdict.lines() };
        lines.extend(crate::stacks::describe_crashes(&verdict.crashes));
        if self.supervision.list_statuses {
            let by_rank: BTreeMap<_, _> = verdict.endings.iter().map(|ending| (ending.proc, ending.exit)).collect();
            for (proc, exit) in by_rank {
                let how = match exit {
                    Exit::Code(code) => format!("status {code}"),
                    Exit::Signal(number) => signal::name(number),
                };
                lines.push(format!("{proc} on {}: {how}", printable(self.job.host_of(proc))));
            }
        }
        if self.supervision.stats {
            lines.extend(statistics::lines(&self.job, self.elapsed(now)));
        }
        lines
    }
}
