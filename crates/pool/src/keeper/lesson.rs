//! A submission that the keeper has read, and the launch that each of its runs makes of it.

use crate::grant::Grant;
use crate::submission::{Submission, Work};
use muster_job::{Caller, Launch};
use muster_model::resources::RunId;
use muster_model::{Environment, hostlist};
use muster_node::machine;
use std::{ffi::OsString, path::Path};

#[derive(Debug)]
pub struct Lesson {
    work: Work,
    environment: Environment,
    folder: OsString,
}

impl Lesson {
    pub fn new(submission: &Submission) -> Result<Self, String> {
        Ok(Self { work: submission.work()?, environment: submission.variables(), folder: submission.folder().into() })
    }

    /// Gives the plan's warnings too.
    pub fn launch(
        &self,
        run: RunId,
        attempt: u32,
        grant: &Grant,
        pool: &Path,
        name: String,
    ) -> Result<(Launch, Vec<String>), String> {
        let (request, own_name) = (self.work.queued.request_for(run, attempt, pool), machine::host_name());
        let plan = grant.plan(&request, self.work.queued.notes.is_script)?;
        let own = plan.nodes.iter().filter(|node| hostlist::is_local(&node.host, &own_name));
        let caller = Caller {
            job_name: name,
            own_hosts: own.map(|node| node.host.clone()).collect(),
            settings: self.work.settings.clone(),
            environment: self.environment.clone(),
            folder: self.folder.clone(),
            ..Caller::default()
        };
        Ok((Launch::new(&plan, &request, caller), plan.warnings))
    }
}
