//! Dropping the records of jobs that have ended. Their ids, and the numbers of their elements, are not used again.

use super::documents::{base_of, from_json};
use super::{JobEntry, JobTable};
use crate::journal::format::{StoredSpec, TextId};
use muster_model::resources::{Dependencies, JobId, RunId};
use std::collections::HashMap;

impl JobTable {
    pub fn is_forgotten(&self, id: JobId) -> bool {
        matches!(self.entries.get(id.index().wrapping_sub(1)), Some(None))
    }

    pub(super) fn forget(&mut self, job: JobId) -> Result<(), &'static str> {
        let place = self.entries.get_mut(job.index().wrapping_sub(1));
        let entry = place.and_then(|place| place.take_if(|entry| entry.counts().unfinished() == 0));
        let entry = entry.ok_or("forgets a job that is unknown or has not ended")?;
        self.counts -= entry.counts();
        self.drop_key(&entry);
        self.element_ids.forget(job);
        let first = RunId::from(job);
        let last = RunId { job, element: Some(u32::MAX) };
        self.runs.extract_if(first..=last, |_, _| true).for_each(drop);
        self.setbacks.extract_if(first..=last, |_, _| true).for_each(drop);
        self.steps.extract_if((first, 0)..=(last, u32::MAX), |_, _| true).for_each(drop);
        Ok(())
    }

    pub(super) fn skip_forgotten(&mut self, jobs: u16, elements: u64) -> Result<(), &'static str> {
        self.element_ids.skip_to(elements)?;
        self.entries.resize_with(self.entries.len() + usize::from(jobs), || None);
        Ok(())
    }

    fn dependencies(&self, entry: &JobEntry) -> Option<Dependencies> {
        let StoredSpec::Whole(texts) = &entry.job.spec else { return None };
        from_json(self.texts.get(texts.dependencies?)).ok()
    }

    /// For each job, those that depend on it and may yet run, by themselves or after a retry.
    pub fn open_dependents(&self) -> HashMap<JobId, Vec<JobId>> {
        let mut dependents = HashMap::<_, Vec<_>>::new();
        for (id, entry) in self.entries().filter(|(_, entry)| !entry.counts().is_success()) {
            for awaited in self.dependencies(entry).iter().flat_map(Dependencies::awaited) {
                dependents.entry(awaited.job).or_default().push(id);
            }
        }
        dependents
    }

    /// Empties the texts that only forgotten jobs have referred to. The others keep their numbers.
    pub fn drop_unused_texts(&mut self) {
        if self.entries.iter().all(Option::is_some) {
            return;
        }
        let mut is_used = vec![false; self.texts.next_id().0 as usize];
        let mut mark = |text: TextId| is_used.get_mut(text.0 as usize).is_some_and(|it| !std::mem::replace(it, true));
        for (_, entry) in self.entries() {
            if let StoredSpec::Whole(texts) = &entry.job.spec {
                for document in [texts.common, texts.environment] {
                    if mark(document)
                        && let Some(base) = base_of(self.texts.get(document))
                    {
                        mark(base);
                    }
                }
            }
            for text in entry.job.texts().chain([entry.own]) {
                mark(text);
            }
        }
        self.texts.keep_only(&is_used);
        self.caches = Default::default();
    }
}
