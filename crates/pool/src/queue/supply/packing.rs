//! Which allocations the waiting jobs would use. The selector tries them on nodes like those that a source has brought.

use crate::errands;
use crate::job_table::supply::StoredSource;
use crate::micros;
use muster_batch::submit::Size;
use muster_model::counted;
use muster_model::resources::{Cluster, Demand, JobId, Policy, Time};
use muster_select::{Ask, Backlog, Question, Refusal, Selector};

/// What an allocation may need to join, beyond what earlier ones have.
const TIME_TO_JOIN: Time = Time::from_secs(10);
/// Under a policy that lets jobs share CPUs, nothing else would fill an allocation.
const MOST_RUNS: u32 = 100_000;

/// An allocation that has yet to begin, with the jobs that have been imagined in it.
#[derive(Clone, Debug)]
pub(super) struct Bin {
    size: Size,
    /// How long a job's time limit may be.
    usable: Option<Time>,
    /// `None` until one of the source's allocations has joined. The bin then takes whatever its flags allow.
    selector: Option<Selector>,
    /// Another source's flags ask for GPUs, and this one's do not.
    pub leaves_gpus_to_others: bool,
    pub runs: u32,
}

impl Bin {
    pub fn new(source: &StoredSource, policy: &Policy) -> Self {
        let size = errands::size(&source.spec).unwrap_or_default();
        let stated = size.length.map(|length| length.saturating_sub(errands::margins(&source.spec, length).warn));
        let usable = source.shape.as_ref().map_or(stated, |shape| shape.usable.map(Time::from_micros));
        let selector = source.shape.as_ref().and_then(|shape| {
            let mut cluster = Cluster { policy: policy.clone(), ..Cluster::default() };
            for (kind, (node, count)) in shape.nodes.iter().enumerate() {
                cluster.add((0..*count).map(|number| format!("node{kind}-{number}")), node.kind());
            }
            Selector::new(cluster).ok()
        });
        let usable = usable.map(|usable| usable.saturating_sub(TIME_TO_JOIN));
        Self { size, usable, selector, leaves_gpus_to_others: false, runs: 0 }
    }

    pub fn names_gpus(&self) -> bool {
        self.size.names_gpus
    }

    /// Gives the job's demands as they read for new nodes.
    fn check(&self, job: &Backlog) -> Result<Vec<Demand>, String> {
        let demands = &job.components;
        let nodes = demands.iter().filter_map(|demand| demand.nodes).map(|nodes| nodes.min).max().unwrap_or(1);
        if let Some(usable) = self.usable.filter(|&usable| job.time_limit > Some(usable)) {
            return Err(format!(
                "its time limit is longer than the {} s that are left for jobs",
                micros(usable) / 1_000_000
            ));
        } else if demands.iter().any(|demand| !demand.required.is_empty() || !demand.slots.is_empty()) {
            return Err("it names its own nodes".into());
        } else if let Some(most) = self.size.nodes.filter(|&most| nodes > most) {
            return Err(format!("it needs {}, and an allocation has {most}", counted(nodes, "node")));
        } else if self.selector.is_none()
            && self.leaves_gpus_to_others
            && demands.iter().any(|it| !it.devices.is_empty())
        {
            return Err("it needs devices, and the flags ask for none".into());
        }
        Ok(demands.iter().map(|demand| Demand { excluded: Vec::new(), ..demand.clone() }).collect())
    }

    /// Says why not, if the empty allocation could not hold the job.
    pub fn could_hold(&self, job: &Backlog) -> Result<(), String> {
        let ask = Ask { components: &self.check(job)?, ..Ask::default() };
        match self.selector.as_ref().map(|selector| selector.select(&ask, Question::Ever, Time::ZERO)) {
            Some(Err(Refusal::Never(shortage))) => Err(shortage.to_string()),
            Some(Err(refusal)) => Err(refusal.to_string()),
            _ => Ok(()),
        }
    }

    /// Takes as many of the jobs as fit, and gives their number.
    pub fn fill(&mut self, job: &Backlog, count: u64) -> u64 {
        let Ok(components) = self.check(job) else { return 0 };
        let Some(selector) = &mut self.selector else {
            self.runs = self.runs.max(count.min(1) as u32);
            return count;
        };
        let ask = Ask { components: &components, ..Ask::default() };
        let mut taken = 0;
        while taken < count
            && self.runs < MOST_RUNS
            && let Ok(answer) = selector.select(&ask, Question::Now, Time::ZERO)
            && selector.begin(JobId(self.runs).into(), answer.allocation, &ask, Time::ZERO).is_ok()
        {
            self.runs += 1;
            taken += 1;
        }
        taken
    }
}

/// Puts the jobs into the allocations that are coming, and what is left into new ones. A kind of job opens only the
/// first new one that it fits, so that the earlier sources are used up before the later ones.
pub(super) fn pack(backlog: &[Backlog], coming: &mut [(u32, Bin)], new: &mut [(u32, Bin)]) {
    for job in backlog {
        let mut left = job.count;
        for (_, bin) in &mut *coming {
            left -= bin.fill(job, left);
        }
        if left > 0 {
            new.iter_mut().any(|(_, bin)| bin.fill(job, left) > 0);
        }
    }
}
