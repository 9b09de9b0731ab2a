//! What `muster simulate` is given: jobs and events as JSON Lines, or a trace in the Standard Workload Format.

mod json_lines;
mod mistakes;
mod swf;

use crate::{ProcessEnv, Source, SyntaxError};
use muster_model::hostlist::Mentions;
use muster_model::resources::workload::{Happening, Workload, WorkloadJob};
use muster_model::resources::{Demand, JobDemand};
use std::{collections::HashSet, sync::Arc, time::Duration};

/// A trace starts with a `;` comment or a number, and JSON with neither.
pub fn read(source: &Source, process_env: &dyn ProcessEnv) -> Result<Workload, SyntaxError> {
    if source.text().trim_start().starts_with(|first: char| first == ';' || first.is_ascii_digit()) {
        swf::read(source)
    } else {
        json_lines::read(source, process_env)
    }
}

/// Lets jobs that ask for the same share one copy of it.
#[derive(Default)]
struct SharedDemands(HashSet<Arc<[Demand]>>, Mentions);

impl SharedDemands {
    /// Counts the hosts of a demand that has not been seen yet.
    fn admit(&mut self, spec: &JobDemand) -> Result<(), SyntaxError> {
        let hosts = spec.components.iter().map(|demand| demand.required.len() + demand.excluded.len()).sum();
        if hosts == 0 || self.0.contains(&spec.components) {
            Ok(())
        } else {
            self.1.add(hosts).map_err(SyntaxError::new)
        }
    }

    fn count_hosts(&mut self, request: &muster_model::Request) -> Result<(), SyntaxError> {
        self.1.add(request.apps.iter().map(|app| request.hosts_of(app).len()).sum()).map_err(SyntaxError::new)
    }

    fn share(&mut self, mut spec: JobDemand) -> Arc<JobDemand> {
        match self.0.get(&spec.components) {
            Some(known) => spec.components = known.clone(),
            None => _ = self.0.insert(spec.components.clone()),
        }
        Arc::new(spec)
    }
}

/// About 300 years, which keeps every sum of times far from overflowing.
const LATEST_SECONDS: f64 = 1e10;

fn seconds(number: f64) -> Result<Duration, SyntaxError> {
    if (0.0..=LATEST_SECONDS).contains(&number) {
        Ok(Duration::from_secs_f64(number))
    } else {
        Err(format!("expected seconds from 0 to {LATEST_SECONDS}").into())
    }
}
