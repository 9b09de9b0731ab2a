//! The variables that Slurm sets for each step: those of its plug-ins, such as a Slingshot network's, and whatever the
//! site's TaskProlog exports. An agent finds them by comparing its own environment with the one that srun was given.

use muster_model::{EnvChange, Environment, GpuVendor};
use std::ffi::{OsStr, OsString};

/// Those of Slurm's own that are as true of muster's tasks as of the agent, by how their names begin.
const OF_TASKS: [&str; 14] = [
    "SLURM_LAUNCH_NODE_IPADDR",
    "SLURM_SRUN_COMM_",
    "SLURM_STEP_LAUNCHER_PORT",
    "SLURM_STEP_RESV_PORTS",
    "SLURM_TOPOLOGY_ADDR",
    "SLURM_PRIO_PROCESS",
    "SLURM_NETWORK",
    "SLURM_SHARDS_ON_NODE",
    "SLURM_JOB_UID",
    "SLURM_JOB_GID",
    "SLURM_JOB_USER",
    "SLURM_JOB_GROUP",
    "SLURM_JOB_START_TIME",
    "SLURM_JOB_END_TIME",
];

/// What the step has changed in one variable.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Change {
    name: OsString,
    exported: Option<OsString>,
    in_step: Option<OsString>,
}

/// What an agent passes on to the jobs on its node.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StepVariables {
    changes: Vec<Change>,
    of_tasks: Vec<EnvChange>,
}

/// It describes the agent's own task, its shell or its wire-up.
fn is_agents_own(name: &OsStr) -> bool {
    let name = name.to_str().unwrap_or_default();
    ["SLURM", "SRUN_", "PMI_", "PMIX_"].iter().any(|start| name.starts_with(start))
        || ["PWD", "OLDPWD", "SHLVL", "_"].contains(&name)
}

impl StepVariables {
    pub fn new(exported: &Environment, own: &Environment) -> Self {
        let names = own.keys().chain(exported.keys().filter(|name| !own.contains_key(*name)));
        let change = |name: &OsString| Change {
            name: name.clone(),
            exported: exported.get(name).cloned(),
            in_step: own.get(name).cloned(),
        };
        let changes = names.filter(|name| !is_agents_own(name)).map(change);
        let is_of_tasks = |name: &OsStr| OF_TASKS.iter().any(|start| name.to_string_lossy().starts_with(start));
        let of_tasks = own.iter().filter(|(name, _)| is_of_tasks(name));
        Self {
            changes: changes.filter(|change| change.exported != change.in_step).collect(),
            of_tasks: of_tasks.map(|(name, value)| EnvChange::set(name, value)).collect(),
        }
    }

    /// A pool's job keeps a value of its own, which the step never saw. The GPUs are left to the shepherd, which knows
    /// whether the caller has narrowed them on this very node.
    pub fn apply(&self, environment: &mut Environment) {
        let lists = || GpuVendor::all_variables().filter(|&name| name != GpuVendor::HIERARCHY);
        let chooses_gpus = |change: &Change| lists().any(|name| change.name == name);
        for Change { name, exported, in_step } in self.changes.iter().filter(|change| !chooses_gpus(change)) {
            if environment.get(name).is_none_or(|own| Some(own) == exported.as_ref()) {
                environment.remove(name);
                environment.extend(in_step.clone().map(|value| (name.clone(), value)));
            }
        }
    }

    /// Ranks get these even if they inherit nothing else.
    pub fn names(&self) -> impl Iterator<Item = &OsString> {
        self.changes.iter().map(|change| &change.name)
    }

    /// What srun's tasks get besides.
    pub fn of_tasks(&self) -> &[EnvChange] {
        &self.of_tasks
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn environment(entries: &str) -> Environment {
        let pairs = entries.split(' ').filter_map(|entry| entry.split_once('='));
        pairs.map(|(name, value)| (name.into(), value.into())).collect()
    }

    #[test]
    fn a_job_gets_what_the_step_has_changed_and_keeps_its_own() {
        let exported = environment("SAME=1 VNI=job PATH=/bin GONE=1 PWD=/home SLURM_NTASKS=8");
        let own = environment("SAME=1 VNI=step PATH=/site:/bin NEW=1 PWD=/ SLURM_NTASKS=2 SLURM_JOB_UID=7");
        let variables = StepVariables::new(&exported, &own);
        let mut job = environment("SAME=2 VNI=job PATH=/mine GONE=1 PWD=/home");
        variables.apply(&mut job);
        assert_eq!(job, environment("SAME=2 VNI=step PATH=/mine NEW=1 PWD=/home"));
        assert_eq!(variables.of_tasks(), [EnvChange::set("SLURM_JOB_UID", "7")]);
    }
}
