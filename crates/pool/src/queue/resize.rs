//! Changes to what a running job holds.

use super::Queue;
use crate::job_table::shares;
use crate::journal::format::{EndCause, Stage};
use crate::protocol::Command;
use muster_api::{ApiError, Change, ErrorKind, JobRef, JobState, Resized, SizeChange};
use muster_model::resources::{Demand, Event, JobDemand, JobId, Memory, NodeCount, Outcome, RunId};
use std::sync::Arc;

impl Queue {
    pub fn resize(&mut self, run: RunId, change: SizeChange) -> Result<Resized, ApiError> {
        self.job_table.entry_of(run)?;
        if self.job_table.run(run).is_none_or(|known| known.stage.state() != JobState::Running) {
            return Err(ApiError::new(
                ErrorKind::WrongState,
                format!("job {run} is not running; of an array, name one element, as in {}_1", run.job),
            ));
        }
        let changed = match change {
            SizeChange::AddCpus(cpus) => self.grow(run, Demand { tasks: Some(cpus), ..Demand::default() }),
            SizeChange::AddNodes(nodes) => {
                self.grow(run, Demand { nodes: Some(NodeCount::exactly(nodes)), exclusive: true, ..Demand::default() })
            }
            SizeChange::Mem(0) => Err(ApiError::invalid("the memory must be above zero")),
            SizeChange::Mem(most) => self.tell(&Event::LowerMemory(run, most)),
            SizeChange::DropNodes(nodes) => {
                nodes.into_iter().try_for_each(|node| self.tell(&Event::GiveUpNode(run, node)))
            }
            SizeChange::TakeOver(JobRef(from)) => self.tell(&Event::TakeOver { run, from }).map(|()| {
                let ending = self.ending(EndCause::TakenOver);
                self.end_steps(from, ending.at);
                self.change_run(from, Change::Ended, |run| run.stage = Stage::Ended(ending));
                self.output.commands.push(Command::Halt(from, EndCause::TakenOver));
                self.forget_if_over(from.job);
            }),
        };
        let allocation = self.scheduler.selector().holding(run).map_err(ApiError::refused)?.allocation.clone();
        let parts = self.parts(&allocation);
        if self.job_table.run(run).is_some_and(|known| known.parts != parts) {
            self.change_run(run, Change::Resized, |run| run.parts = parts.clone());
            self.output.commands.push(Command::Reallocate(run, allocation));
        }
        changed.map(|()| Resized { nodes: shares(&parts) })
    }

    /// The scheduler starts a job that exists for it alone, and the run takes that over.
    fn grow(&mut self, run: RunId, demand: Demand) -> Result<(), ApiError> {
        demand.check().map_err(ApiError::refused)?;
        let demand = Demand { memory: Some(Memory::NONE), ..demand };
        let stand_in = JobId(u32::MAX - self.lent_ids);
        self.lent_ids += 1;
        let demand = Arc::new(JobDemand { components: [demand].into(), ..JobDemand::default() });
        let from = RunId::from(stand_in);
        let now = self.now;
        let steps = [
            Event::Submit(stand_in, demand),
            Event::Begin(stand_in),
            Event::Ready(from),
            Event::TakeOver { run, from },
        ];
        steps.iter().try_for_each(|event| self.scheduler.tell(event, now).map(drop)).map_err(|refusal| {
            let undoing = [Event::Cancel(from), Event::Finish(from, Outcome::Cancelled)];
            for event in undoing.iter() {
                let _ = self.scheduler.tell(event, now);
            }
            ApiError::refused(format!("job {run} cannot grow by that: {refusal}"))
        })
    }
}
