//! Forgetting jobs that have ended.

use super::Queue;
use crate::journal::format::Record;
use muster_api::{Acted, ApiError, Change, ErrorKind, JobRef, NotActed};
use muster_model::resources::{JobId, RunId};

impl Queue {
    /// `None` stands for all jobs that have ended and that no other job needs.
    pub(super) fn forget(&mut self, targets: Option<Vec<RunId>>) -> Acted {
        let are_named = targets.is_some();
        let mut targets = targets.unwrap_or_else(|| self.job_table.entries().map(|(id, _)| id.into()).collect());
        targets.sort_unstable();
        targets.dedup();
        let dependents = self.job_table.open_dependents();
        let mut acted = Acted::default();
        // A job depends only on earlier ones, so those that need it have gone by its turn.
        for target in targets.into_iter().rev() {
            match self.check_forget(target, dependents.get(&target.job).map_or(&[], Vec::as_slice)) {
                Ok(()) => {
                    self.announce(Change::Forgotten, target);
                    self.record(Record::Forget { job: target.job.0 });
                    self.obstacles.remove(&target.job);
                    self.has_forgotten = true;
                    acted.done.push(JobRef(target));
                }
                Err(error) if are_named => acted.refused.push(NotActed { job: JobRef(target), error }),
                Err(_) => {}
            }
        }
        acted.done.reverse();
        acted.refused.reverse();
        acted
    }

    fn check_forget(&self, target: RunId, dependents: &[JobId]) -> Result<(), ApiError> {
        let counts = self.job_table.counts_of(target)?;
        let wrong_state = |problem| Err(ApiError::new(ErrorKind::WrongState, problem));
        if target.element.is_some() {
            Err(ApiError::refused(format!("an array is forgotten as a whole; name job {}", target.job)))
        } else if counts.unfinished() > 0 {
            wrong_state(format!("job {target} is {}; cancel it first", counts.state().name()))
        } else if let Some(dependent) = dependents.iter().find(|&&id| !self.job_table.is_forgotten(id)) {
            wrong_state(format!("job {target} is kept, since job {dependent} depends on it and has not completed"))
        } else {
            Ok(())
        }
    }

    /// Frees what is left of the jobs that have been forgotten since the last call, and says whether there were any.
    pub fn sweep_forgotten(&mut self) -> bool {
        if self.has_forgotten {
            self.job_table.drop_unused_texts();
        }
        std::mem::take(&mut self.has_forgotten)
    }
}
