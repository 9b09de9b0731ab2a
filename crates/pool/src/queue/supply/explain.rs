//! What the pool's sources are doing for a waiting job, in words.

use crate::job_table::supply::StoredAllocation;
use crate::micros;
use crate::queue::Queue;
use muster_model::counted;
use muster_model::resources::JobId;

/// As in "allocation 3 (job 4711)".
fn name(id: u32, allocation: &StoredAllocation) -> String {
    match &allocation.batch_id {
        Some(job) => format!("allocation {id} (batch job {job})"),
        None => format!("allocation {id} (the batch job named {})", allocation.name),
    }
}

impl Queue {
    /// Some clauses for each source, if the job waits only for resources.
    pub(in crate::queue) fn explain_supply(&self, job: JobId) -> Vec<String> {
        let Some(job) = self.scheduler.backlog_of(job) else { return Vec::new() };
        let mut clauses = Vec::new();
        for (id, bin) in self.bins() {
            match bin.could_hold(&job) {
                Ok(()) => clauses.extend(self.explain_source(id)),
                Err(reason) => clauses.push(format!("an allocation of source {id} could not hold it: {reason}")),
            }
        }
        clauses
    }

    /// For a new job that the present nodes cannot hold, if no source's allocations could either.
    pub(in crate::queue) fn warn_of_misfit(&self, id: JobId) -> Option<String> {
        let job = self.scheduler.backlog_of(id)?;
        let reasons: Option<Vec<_>> = self.bins().iter().map(|(_, bin)| bin.could_hold(&job).err()).collect();
        let reason = reasons?.into_iter().next()?;
        Some(format!("job {id} waits for nodes, but no allocation that the pool can ask for would hold it: {reason}"))
    }

    fn explain_source(&self, id: u32) -> Vec<String> {
        let source = &self.job_table.supply.sources[&id];
        let open = self.allocations_of(id).count();
        let mut clauses = Vec::new();
        if let Some((id, allocation)) = self.allocations_of(id).find(|(_, it)| it.state.is_coming()) {
            let note = allocation.note.as_ref().map(|note| format!(" for the reason {note}")).unwrap_or_default();
            let state = allocation.batch_id.as_ref().map_or("being submitted".into(), |_| allocation.state.to_string());
            clauses.push(format!("{} is {state}{note}", name(id, allocation)));
        } else if source.paused_until.is_some_and(|until| until > micros(self.now)) {
            clauses.push(format!("source {id} is paused after {}", counted(source.failures, "failure")));
        } else if open >= source.spec.max_allocations as usize {
            clauses.push(format!("source {id} has {}, which is its limit", counted(open as u64, "allocation")));
        } else if !Self::can_afford(source, open + 1) {
            clauses.push(format!("source {id} has too few of its --max-node-hours left for another allocation"));
        }
        clauses.extend(source.error.as_ref().map(|error| format!("the last failure of source {id} was: {error}")));
        clauses.extend(self.supply.talks.get(&id).and_then(|talk| talk.problem.clone()));
        clauses
    }

    /// For a pool that has tried to cancel them all.
    pub fn describe_open_allocations(&self) -> Option<String> {
        let open: Vec<_> = self.job_table.supply.open_allocations().collect();
        let problem = self.supply.talks.get(&open.first()?.1.source).and_then(|talk| talk.problem.as_deref());
        let names: Vec<_> = open.iter().map(|(id, allocation)| name(*id, allocation)).collect();
        Some(format!("cannot cancel {}: {}", names.join(" and "), problem.unwrap_or_default()))
    }
}
