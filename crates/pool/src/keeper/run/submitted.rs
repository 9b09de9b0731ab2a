//! A job that the keeper drives itself, with its log and its report.

use super::log::{Log, ROOM_RETRY, STALL};
use super::{RunAction, missing};
use crate::keeper::files::{FileResult, FileTask, NamedFiles};
use crate::keeper::loaded_job::PreparedLaunch;
use muster_job::{Action, Driver, StopCause};
use muster_message::{Ending, Order, RangeSet, Report};
use muster_model::{Identity, NodeId};
use std::path::PathBuf;
use std::time::Instant;

/// Enough bytes for the loader's complaint.
const FIRST_WORDS: usize = 1024;

/// The steps between the end of a job's processes and its verdict, in their order.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Closing {
    /// A log that cannot be written still changes the verdict.
    AwaitsLog,
    ChecksRoom,
    /// It could not write its files because another job's fill the disk. It keeps its cores until there is room, so
    /// that the jobs behind it do not fail in the same way, and then runs again.
    AwaitsRoom {
        retry_at: Instant,
    },
    MayReport,
    Reports,
    MaySayLastWords,
    AwaitsLastWords,
}

/// The driver of a submitted job, and all that it writes.
#[derive(Debug)]
pub struct SubmittedJob {
    pub driver: Driver,
    log: Log,
    /// The start of the ranks' output.
    first_words: Vec<u8>,
    files: NamedFiles,
    report: Option<PathBuf>,
    closing: Closing,
    /// When the check for room, or the report, will have stalled.
    stalls_at: Option<Instant>,
    has_stalled: bool,
    /// It has failed because another job had filled the disk of its files.
    was_crowded_out: bool,
    is_halted: bool,
}

impl SubmittedJob {
    pub fn start(prepared: PreparedLaunch, log: PathBuf, now: Instant) -> Self {
        let PreparedLaunch { launch, warnings, files, report, .. } = prepared;
        let mut log = Log::new(log);
        if !launch.supervision.quiet {
            for warning in warnings {
                log.say(&format!("warning: {warning}"));
            }
        }
        Self {
            driver: Driver::start(launch, now),
            log,
            first_words: Vec::new(),
            files,
            report,
            closing: Closing::AwaitsLog,
            stalls_at: None,
            has_stalled: false,
            was_crowded_out: false,
            is_halted: false,
        }
    }

    pub fn named_files(&self) -> Option<&NamedFiles> {
        Some(&self.files).filter(|files| !files.is_empty())
    }

    pub fn hear(&mut self, node: NodeId, report: Report, now: Instant) {
        if let Some(Report::Output(chunk)) = self.driver.hear(node, report, now) {
            if self.first_words.is_empty() {
                self.first_words.extend(chunk.bytes.iter().take(FIRST_WORDS));
            }
            self.log.add_output(chunk.bytes);
        }
    }

    /// What this rank's node lacks, if that is why the rank has failed.
    pub fn explain_missing(&self, ending: &Ending) -> Option<String> {
        let world = self.driver.job.world(ending.proc.world);
        let program = &world.programs[world.map.app_of(ending.proc.rank).index()];
        let argv = world.parent.is_none().then(|| program.argv_for(&Identity::default()))?;
        missing::explain(ending, &argv, &self.first_words)
    }

    pub fn take_file_result(&mut self, result: FileResult, now: Instant, actions: &mut Vec<RunAction>) {
        let written = match result {
            FileResult::Read(piece) => return self.driver.take_piece(piece),
            FileResult::Appended(appended) => {
                let lacked_room = self.log.lacks_room();
                let written = self.log.appended(appended, now);
                if self.log.lacks_room() && !lacked_room {
                    actions.push(RunAction::Note("waits until there is room for its log"));
                }
                written
            }
            FileResult::Room(answer) if self.closing == Closing::ChecksRoom => {
                if answer.is_crowded_out && !self.was_crowded_out {
                    actions.push(RunAction::Note(
                        "runs again when there is room for its output, which another job has taken",
                    ));
                }
                self.was_crowded_out |= answer.is_crowded_out;
                let retry_at = now + ROOM_RETRY;
                return self.go_to(if answer.is_crowded_out {
                    Closing::AwaitsRoom { retry_at }
                } else {
                    Closing::MayReport
                });
            }
            FileResult::Reported(written) if self.closing == Closing::Reports => {
                self.go_to(Closing::MaySayLastWords);
                written
            }
            FileResult::Prepared(_) | FileResult::Room(_) | FileResult::Reported(_) => return,
        };
        if let Err(problem) = written {
            self.driver.job.fail(StopCause::internal(problem));
        }
    }

    /// Does what has become due, and gives the driver's orders.
    pub fn tick(&mut self, now: Instant, actions: &mut Vec<RunAction>) -> Vec<(RangeSet, Order)> {
        self.driver.job.tick(now);
        self.has_stalled |= self.stalls_at.take_if(|at| *at <= now).is_some();
        if let Some(piece) = self.driver.piece_to_read() {
            actions.push(RunAction::Files(FileTask::Read(piece)));
        }
        // What is handed to the file makes room for credit.
        self.write_log(now, actions);
        actions.extend(self.driver.job.meeting_calls().into_iter().map(RunAction::Meet));
        let mut orders = Vec::new();
        for action in self.driver.actions(self.log.has_room()) {
            match action {
                Action::Send(to, order) => orders.push((to, order)),
                Action::Say(line) => self.log.say(&line),
            }
        }
        self.write_log(now, actions);
        orders
    }

    fn write_log(&mut self, now: Instant, actions: &mut Vec<RunAction>) {
        let had_stalled = self.log.has_stalled();
        if let Some(append) = self.log.next_write(now) {
            actions.push(RunAction::Files(FileTask::Append(append)));
        } else if self.log.has_stalled() && !had_stalled {
            actions.push(RunAction::Note("waits for its log, which takes no output"));
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        let retry = if let Closing::AwaitsRoom { retry_at } = self.closing { Some(retry_at) } else { None };
        [self.driver.job.deadline(), self.log.deadline(), self.stalls_at, retry].into_iter().flatten().min()
    }

    /// Whether it comes to an end with no help from the pool.
    pub fn is_ending(&self) -> bool {
        !self.was_crowded_out && (self.driver.job.is_stopping() || self.driver.job.is_over())
    }

    /// Whether a file may hold it up for good.
    pub fn is_stuck(&self) -> bool {
        self.log.lacks_room() || self.log.has_stalled() || self.has_stalled || self.was_crowded_out
    }

    pub fn halt(&mut self, status: u8, message: String) {
        self.is_halted = true;
        self.log.hurry();
        let job = &mut self.driver.job;
        if !job.is_stopping() && !job.is_over() {
            job.fail(StopCause::Other { status, message });
        }
    }

    /// Whether it has failed, and has output files that it may not have been able to write.
    fn may_lack_room(&self) -> bool {
        !self.driver.job.verdict().causes.is_empty() && !self.is_halted && self.named_files().is_some()
    }

    pub fn must_run_again(&self) -> bool {
        self.was_crowded_out && !self.is_halted
    }

    fn go_to(&mut self, closing: Closing) {
        self.closing = closing;
        self.stalls_at = None;
        self.has_stalled = false;
    }

    /// Takes the job as far towards its verdict as its files allow, and says whether it is there.
    pub fn close(&mut self, now: Instant, actions: &mut Vec<RunAction>) -> bool {
        loop {
            match self.closing {
                Closing::AwaitsLog if !self.log.is_settled() => return false,
                Closing::AwaitsLog if self.may_lack_room() => {
                    actions.push(RunAction::CheckRoom(self.files.clone()));
                    self.go_to(Closing::ChecksRoom);
                    self.stalls_at = Some(now + STALL);
                }
                Closing::AwaitsLog => self.go_to(Closing::MayReport),
                Closing::ChecksRoom | Closing::AwaitsRoom { .. } if self.is_halted => self.go_to(Closing::MayReport),
                Closing::AwaitsRoom { retry_at } if retry_at <= now => self.go_to(Closing::AwaitsLog),
                Closing::MayReport => match self.report.take() {
                    Some(path) => {
                        actions.push(RunAction::Files(FileTask::Report { path, text: self.driver.report(now) }));
                        self.go_to(Closing::Reports);
                        self.stalls_at = Some(now + STALL);
                    }
                    None => self.go_to(Closing::MaySayLastWords),
                },
                Closing::Reports if self.is_halted && self.has_stalled => self.go_to(Closing::MaySayLastWords),
                Closing::ChecksRoom | Closing::AwaitsRoom { .. } | Closing::Reports => return false,
                Closing::MaySayLastWords => {
                    // A log that exists should be whole, but a job that has said nothing needs none.
                    if self.log.is_begun() || self.driver.owes_account() {
                        for line in self.driver.last_words(now) {
                            self.log.say(&line);
                        }
                    }
                    self.write_log(now, actions);
                    self.go_to(Closing::AwaitsLastWords);
                }
                Closing::AwaitsLastWords if !self.log.is_settled() => return false,
                Closing::AwaitsLastWords => {
                    actions.extend(self.log.take_pending().map(|rest| RunAction::Files(FileTask::Append(rest))));
                    return true;
                }
            }
        }
    }
}
