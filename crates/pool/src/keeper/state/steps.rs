//! The steps of a job: their shares of its grant, and their records.

use super::KeeperCore;
use crate::journal::format::{StepEnd, StepRecord};
use crate::keeper::protocol::{KeeperEvent, ToFront};
use crate::keeper::run::ActiveRun;
use muster_io::ClientId;
use muster_message::JobKey;
use muster_model::resources::RunId;
use muster_plan::steps::{StepAnswer, StepDemand};

impl KeeperCore {
    fn job_around(&self, step: JobKey) -> Option<JobKey> {
        self.runs.get(&step)?.parent
    }

    pub(super) fn find_step(&mut self, client: ClientId, asker: JobKey, number: u32) {
        let job = self.job_around(asker).and_then(|job| self.runs.get(&job));
        let holding = job.and_then(|job| job.step_queue.numbered(number)).cloned();
        self.tell_front(client, ToFront::FoundStep(holding));
    }

    pub(super) fn ask_for_step(&mut self, step: JobKey, demand: StepDemand) {
        let Some(job) = self.job_around(step) else { return };
        let Some(run) = self.runs.get_mut(&job) else { return };
        let answer = run.step_queue.ask(step, demand);
        self.answer_step(job, step, answer);
    }

    fn answer_step(&mut self, job: JobKey, step: JobKey, answer: StepAnswer) {
        let is_its_own = self.runs[&job].step_queue.holding(step).is_some_and(|holding| holding.parent.is_none());
        let Some(run) = self.runs.get_mut(&step) else { return };
        if let StepAnswer::Start { number, .. } = &answer {
            run.step_number = is_its_own.then_some(*number);
        }
        if let Some(front) = run.front() {
            self.tell_front(front, ToFront::Step(answer));
        }
    }

    /// The job's share has changed, and the waiting steps have asked for parts of the old one.
    pub(super) fn ask_waiting_steps_anew(&mut self, id: RunId) {
        let Some(&job) = self.keys.get(&id) else { return };
        let waiting = self.runs.get_mut(&job).map(|run| run.step_queue.take_waiting()).unwrap_or_default();
        for step in waiting {
            if let Some(front) = self.runs.get(&step).and_then(ActiveRun::front) {
                self.tell_front(front, self.granted(job));
            }
        }
    }

    pub(super) fn record_step_start(&mut self, step: JobKey, name: String, nodes: String, tasks: u32) {
        let Some(run) = self.runs.get(&step) else { return };
        let Some(number) = run.step_number else { return };
        let started = crate::micros(self.wall_clock);
        let record = StepRecord { number, name: name.into(), nodes: nodes.into(), tasks, started, end: None };
        self.record_step(run.id, run.attempt, record);
    }

    fn record_step(&mut self, run: RunId, attempt: u32, step: StepRecord) {
        self.step_records.insert((run, step.number), (attempt, step.clone()));
        self.tell_controller(KeeperEvent::Step { run, attempt, step });
    }

    /// Records the end of a step, and starts those that have waited for its share.
    pub(super) fn release_step(&mut self, job: JobKey, step: JobKey, ended: ActiveRun) {
        let recorded = ended.step_number.and_then(|number| self.step_records.get(&(ended.id, number)));
        if let Some((_, record)) = recorded.filter(|(attempt, _)| *attempt == ended.attempt).cloned() {
            let verdict = ended.verdict(self.wall_clock);
            let end = StepEnd { at: verdict.ending.at, status: verdict.ending.status, usage: verdict.ending.usage };
            self.record_step(verdict.run, verdict.attempt, StepRecord { end: Some(end), ..record });
        }
        let started = self.runs.get_mut(&job).map(|run| run.step_queue.end(step)).unwrap_or_default();
        for (waiter, answer) in started {
            self.answer_step(job, waiter, answer);
        }
    }
}
