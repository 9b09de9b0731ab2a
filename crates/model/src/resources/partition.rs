//! The parts of a cluster that a job chooses among, and what each allows.

use super::{Cluster, JobDemand, Megabytes, Memory};
use crate::printable;
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// What a cluster file says about the jobs of one partition, or about all jobs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobRules {
    pub max_time: Option<Duration>,
    pub default_time: Option<Duration>,
    /// How long a job may run on past its limit. [`Duration::MAX`] is for ever.
    pub overtime: Duration,
    pub min_nodes: Option<u32>,
    pub max_nodes: Option<u32>,
    /// Takes the place of the policy's.
    pub default_memory: Option<Memory>,
    pub default_memory_per_gpu: Option<Megabytes>,
    pub max_memory_per_node: Option<Megabytes>,
    pub max_memory_per_cpu: Option<Megabytes>,
    pub default_cpus_per_gpu: Option<u32>,
    /// Every job takes whole nodes.
    pub exclusive: bool,
    pub no_requeue: bool,
}

/// A named set of nodes with rules of its own.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Partition {
    pub name: String,
    pub is_default: bool,
    /// The file's nodes that are not in it. A node that joins a pool later is thus in every partition.
    pub other_nodes: Vec<String>,
    pub rules: JobRules,
    /// Why no job can run in it, if none can.
    pub refusal: Option<String>,
}

impl Partition {
    /// Only what a job that runs in it is told.
    pub fn without_nodes(&self) -> Self {
        Self { name: self.name.clone(), is_default: self.is_default, ..Self::default() }
    }
}

impl Cluster {
    /// The partition of this name, or else the default one. A cluster without partitions takes any name.
    pub fn partition(&self, name: Option<&str>) -> Result<Option<&Partition>, String> {
        let found = match (name, &self.partitions[..]) {
            (_, []) => return Ok(None),
            (None, [only]) => Some(only),
            (None, all) => all.iter().rfind(|partition| partition.is_default),
            (Some(name), all) => all.iter().find(|partition| partition.name == name),
        };
        let known = || Vec::from_iter(self.partitions.iter().map(|partition| &*partition.name)).join(", ");
        let problem = match (found, name) {
            (Some(Partition { name, refusal: Some(why), .. }), _) => format!("the partition {name} {why}"),
            (Some(partition), _) => return Ok(Some(partition)),
            (None, Some(name)) if name.contains(',') => format!("a job goes to one partition; keep one of '{name}'"),
            (None, Some(name)) => format!("there is no partition '{name}'; name one of {}", known()),
            (None, None) => format!("no partition has Default=YES; add that, or name one of {} with -p", known()),
        };
        Err(printable(problem))
    }

    /// Gives the job the time limit that its partitions call for, or says why they do not take it.
    pub fn admit(&self, spec: &mut JobDemand) -> Result<(), String> {
        let mut limit = Duration::MAX;
        for demand in spec.components.iter() {
            let partition = self.partition(demand.partition.as_deref())?;
            let rules = partition.map_or(&self.rules, |partition| &partition.rules);
            if let Some(most) = rules.max_time.filter(|&most| spec.time_limit > Some(most)) {
                let name = printable(partition.map_or("", |partition| &partition.name));
                let minutes = most.as_secs_f64() / 60.0;
                return Err(format!("the partition {name} has a MaxTime of {minutes:.0} min; lower the time limit"));
            }
            if let Some(own) = spec.time_limit.or(rules.default_time).or(rules.max_time) {
                limit = limit.min(own.saturating_add(rules.overtime));
            }
            spec.queueing.no_requeue |= rules.no_requeue;
        }
        spec.time_limit = (limit < Duration::MAX).then_some(limit);
        Ok(())
    }
}
