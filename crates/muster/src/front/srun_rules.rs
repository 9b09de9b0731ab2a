//! The ways in which srun ends a job, and the other launchers do not: a second Ctrl-C, and `--wait`.

use muster_job::StopCause;
use muster_message::Exit;
use muster_model::{OnInterrupt, Supervision, signal};
use std::time::{Duration, Instant};

/// A second Ctrl-C ends the job if it comes within this time.
const IN_EARNEST: Duration = Duration::from_secs(1);

/// Under the other launchers these rules are idle.
#[derive(Debug)]
pub struct SrunRules {
    on_interrupt: OnInterrupt,
    last_interrupt: Option<Instant>,
    wait: Option<Duration>,
    wait_ends: Option<Instant>,
}

impl SrunRules {
    pub fn new(supervision: &Supervision) -> Self {
        let on_interrupt = supervision.on_interrupt;
        Self { on_interrupt, last_interrupt: None, wait: supervision.wait_after_first, wait_ends: None }
    }

    /// What this Ctrl-C does.
    pub fn interrupt(&mut self, now: Instant) -> OnInterrupt {
        let is_second = self.last_interrupt.replace(now).is_some_and(|last| now <= last + IN_EARNEST);
        if is_second { OnInterrupt::End } else { self.on_interrupt }
    }

    pub fn rank_ended(&mut self, now: Instant) {
        self.wait_ends = self.wait_ends.or(self.wait.map(|wait| now + wait));
    }

    /// The job has stood still for so long.
    pub fn postpone(&mut self, span: Duration) {
        self.wait_ends = self.wait_ends.map(|at| at + span);
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.wait_ends
    }

    /// Why the ranks that are left must end now, if they must.
    pub fn overdue(&mut self, now: Instant) -> Option<StopCause> {
        self.wait_ends.take_if(|at| *at <= now)?;
        let wait = humantime::format_duration(self.wait.take()?);
        let message = format!("the first task ended {wait} ago, and --wait allows the others no longer");
        Some(StopCause::Halted { status: Exit::Signal(signal::KILL).status(), message })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_quick_second_interrupt_ends_the_job() {
        let mut rules = SrunRules::new(&Supervision { on_interrupt: OnInterrupt::Report, ..Supervision::default() });
        let start = Instant::now();
        let taken = [0, 1500, 3000, 3900].map(|at| rules.interrupt(start + Duration::from_millis(at)));
        assert_eq!(taken, [OnInterrupt::Report, OnInterrupt::Report, OnInterrupt::Report, OnInterrupt::End]);
    }

    #[test]
    fn the_wait_counts_from_the_first_end_and_passes_once() {
        let second = Duration::from_secs(1);
        let mut rules = SrunRules::new(&Supervision { wait_after_first: Some(2 * second), ..Supervision::default() });
        let start = Instant::now();
        rules.rank_ended(start);
        rules.rank_ended(start + second);
        assert_eq!(rules.overdue(start + second), None);
        assert_eq!(rules.overdue(start + 2 * second).map(|cause| cause.status()), Some(137));
        rules.rank_ended(start + 3 * second);
        assert_eq!(rules.deadline(), None);
    }
}
