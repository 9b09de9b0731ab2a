//! Taking submissions. One is in the job table before it is on the disk, and with the scheduler only after.

use super::Queue;
use crate::journal::format::Record;
use crate::micros;
use muster_api::{ApiError, Change, Submitted};
use muster_model::resources::{Allocation, Demand, Event, JobDemand, JobId, Memory};
use muster_model::{JobSpec, Request};
use muster_plan::Grant;
use muster_select::{Ask, Question, Refusal};
use std::sync::Arc;

/// A job that is in the job table, and waits for its records to be safe.
#[derive(Debug)]
pub struct Admitted {
    id: JobId,
    admission: Admission,
}

#[derive(Debug)]
enum Admission {
    Fits(Arc<JobDemand>),
    AwaitsNodes,
    /// It has been submitted before, under its key.
    Repeated,
}

/// Without the nodes, features and devices that it names, since some node may yet bring them.
fn without_names(demand: Demand) -> Demand {
    let (required, excluded, slots, features, devices, arbitrary) = Default::default();
    let memory = demand.memory.filter(|memory| demand.devices.is_empty() || !matches!(memory, Memory::PerGpu(_)));
    Demand { required, excluded, slots, features, devices, arbitrary, memory, ..demand }
}

impl Queue {
    /// What the job asks of the cluster as it is now.
    pub(super) fn demand(&mut self, request: &Request) -> Result<JobDemand, String> {
        self.has_named_hosts |= request.constrains_selection();
        let components = muster_plan::queued_demands(request, self.scheduler.selector().cluster())
            .map_err(|refusal| refusal.to_string())?;
        let is_as_before = *components == *self.last_demand.components;
        let components = if is_as_before { self.last_demand.components.clone() } else { components.into() };
        Ok(JobDemand { components, ..JobDemand::of(request) })
    }

    /// Makes its partition's time limit and rules part of a new job, so that they stay as they are now.
    pub(super) fn resolve(&self, spec: &mut JobSpec) -> Result<(), String> {
        self.resolve_dependencies(&mut spec.request.resources.queueing)?;
        let mut demand = JobDemand::of(&spec.request);
        self.scheduler.selector().cluster().admit(&mut demand)?;
        spec.request.supervision.time_limit = demand.time_limit;
        spec.request.resources.queueing.no_requeue = demand.queueing.no_requeue || spec.is_attached;
        Ok(())
    }

    pub(super) fn share(&mut self, demand: JobDemand) -> Arc<JobDemand> {
        if *self.last_demand != demand {
            self.last_demand = Arc::new(demand);
        }
        self.last_demand.clone()
    }

    pub(super) fn grant(&self, allocation: &Allocation) -> Grant {
        Grant::new(self.scheduler.selector().cluster(), allocation, |name| self.nodes[name].granted())
    }

    /// Refuses a job that could never run.
    pub(super) fn validate(&mut self, spec: &JobSpec) -> Result<JobDemand, String> {
        spec.check()?;
        let demand = self.demand(&spec.request)?;
        let answer = self.scheduler.selector().select(&Ask::from(&demand), Question::Ever, self.now);
        let allocation = answer.map_err(|refusal| format!("the job is refused: {refusal}"))?.allocation;
        self.grant(&allocation).plan(&spec.request, spec.is_script).map_err(|refusal| refusal.to_string())?;
        Ok(demand)
    }

    /// As [`Self::validate`], but gives `None` for a job that may wait for nodes which would hold it.
    pub(super) fn validate_or_await(&mut self, spec: &JobSpec) -> Result<Option<JobDemand>, String> {
        let problem = match self.validate(spec) {
            Ok(demand) => return Ok(Some(demand)),
            Err(problem) => problem,
        };
        let queueing = &spec.request.resources.queueing;
        if !self.awaits_nodes() || queueing.immediate || queueing.reservation.is_some() || spec.check().is_err() {
            return Err(problem);
        }
        let demand = self.demand(&spec.request);
        let select = |components: &[Demand]| {
            self.scheduler.selector().select(&Ask { components, ..Ask::default() }, Question::Ever, self.now)
        };
        if demand.is_ok_and(|demand| select(&demand.components).is_ok()) {
            return Err(problem);
        }
        match select(&Vec::from_iter(spec.request.apps.iter().map(Demand::of).map(without_names))) {
            Err(refusal @ Refusal::Invalid(_)) => Err(format!("the job is refused: {refusal}")),
            _ => Ok(None),
        }
    }

    /// Adds the job's records to `records`, which must be committed or taken back before anything else is written.
    pub fn admit(
        &mut self,
        mut spec: JobSpec,
        attach_token: Option<u64>,
        records: &mut Vec<Record>,
    ) -> Result<Admitted, ApiError> {
        if spec.is_attached != attach_token.is_some() {
            return Err(ApiError::refused("a job is attached if, and only if, it comes with an attach token"));
        }
        spec.check().and_then(|()| self.resolve(&mut spec)).map_err(ApiError::refused)?;
        if let Some(id) = self.job_table.repeated_job(&spec)? {
            return Ok(Admitted { id, admission: Admission::Repeated });
        }
        let demand = self.validate_or_await(&spec).map_err(ApiError::refused)?;
        let id = self.job_table.add_spec(spec, micros(self.now), attach_token, records);
        Ok(Admitted {
            id,
            admission: demand.map_or(Admission::AwaitsNodes, |demand| Admission::Fits(self.share(demand))),
        })
    }

    pub fn take_back(&mut self, records: &[Record]) {
        self.job_table.take_back(records);
    }

    /// Hands the job to the scheduler, once its records are safe.
    pub fn enqueue(&mut self, Admitted { id, admission }: Admitted) -> Submitted {
        let mut answer = Submitted { id, existing: matches!(admission, Admission::Repeated), warning: None };
        if answer.existing {
            return answer;
        }
        if let Some(attach_token) = self.job_table.entry(id).ok().and_then(|entry| entry.job.attach_token) {
            self.attach_tokens.insert(attach_token, id);
        }
        self.announce(Change::Submitted, id.into());
        if let Admission::Fits(demand) = admission {
            if let Err(problem) = self.tell(&Event::Submit(id, demand)) {
                self.set_aside(id, problem.message, true);
            }
        } else {
            self.restore(id, &mut None);
            answer.warning = self.warn_of_misfit(id);
        }
        answer
    }
}
