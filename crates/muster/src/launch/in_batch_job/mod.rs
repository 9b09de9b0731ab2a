//! A launch inside a job of Slurm, PBS, LSF or Grid Engine, which it shares with the job's other launches.
//!
//! Under Slurm, a launch that asks for resources is a step of Slurm's own (`slurm_step`). All others claim their shares
//! from each other in a [`Ledger`]. A launch inside a rank claims nothing, and uses that rank's step.

mod slurm_step;

use super::hosts::Hosts;
use super::ledger::{Entry, Ledger, Survey, SurveyedHost};
use super::planning::{self, Planned};
use super::start;
use crate::error::Error;
use muster_batch::job;
use muster_batch::slurm::{is_in_interactive_step, is_in_step};
use muster_model::hostlist::{self, HostIndex};
use muster_model::placement::Scheduler;
use muster_model::resources::{Demand, Megabytes};
use muster_model::{EnvChange, Inventory, Node, Plan, Request, Settings, job_env};
use muster_node::machine;
use muster_place::{Claimed, slurm};
use muster_plan::{Candidates, LaunchNodes};
use std::collections::HashMap;

/// The batch job around a launch.
pub struct EnclosingBatchJob {
    scheduler: Scheduler,
    key: String,
    /// The setting `cache`.
    cache: String,
}

impl EnclosingBatchJob {
    /// `None` also for a launch that starts nothing, or whose hosts are imagined.
    pub fn around(request: &Request, settings: &Settings) -> Option<Self> {
        let scheduler = request.placement.scheduler?;
        let is_imagined = request.resources.cluster.is_some() || request.preview.topology.is_some();
        if is_imagined || planning::starts_nothing(request) {
            return None;
        }
        Some(Self { scheduler, key: job::key(scheduler)?, cache: settings.hosts.cache.clone() })
    }

    /// Slurm's variables ask every step for the whole job's memory, and Slurm counts that itself.
    pub fn counts_memory(&self, request: &Request) -> bool {
        self.scheduler != Scheduler::Slurm && request.apps.iter().any(|app| app.resources.demand.memory.is_some())
    }

    /// Waits for the launch's share, and plans in it. The request gets its step's ids.
    pub fn plan(&self, request: &mut Request, hosts: &mut Hosts) -> Result<(Planned, Option<Entry>), Error> {
        let is_in_own_step = std::env::var(job_env::STEP_JOB).is_ok_and(|key| key == self.key);
        let is_in_slurms_step = self.scheduler == Scheduler::Slurm && is_in_step() && !is_in_interactive_step();
        if is_in_own_step || is_in_slurms_step {
            let number = job::number(if is_in_own_step { job_env::STEP_ID } else { "SLURM_STEP_ID" });
            self.name_step(request, number.unwrap_or(0) as u32);
            return Ok((self.plan_inside_rank(request, is_in_own_step, hosts)?, None));
        }
        let (mut planned, entry) = if !request.asks_for_resources() {
            self.plan_plain(request, hosts)?
        } else if let Some(in_slurms_step) = self.plan_in_slurms_step(request, hosts)? {
            in_slurms_step
        } else {
            self.plan_with_resources(request, hosts)?
        };
        self.describe_step(&mut planned.plan, request, entry.as_ref());
        Ok((planned, entry))
    }

    fn name_step(&self, request: &mut Request, number: u32) {
        if let Some(step) = &mut request.resources.step {
            step.job = job::id(self.scheduler).map_or(step.job, u64::from);
            step.number = number;
        }
    }

    fn describe_step(&self, plan: &mut Plan, request: &Request, entry: Option<&Entry>) {
        let step = request.resources.step.as_ref();
        let number = step.map(|step| step.number).or(entry.map(|entry| entry.number)).unwrap_or(0);
        plan.env.push(EnvChange::set(job_env::STEP_JOB, &self.key));
        plan.env.push(EnvChange::set(job_env::STEP_ID, number.to_string()));
        if request.asks_for_resources() {
            let own = hostlist::fold(plan.nodes.iter().map(|node| &*node.host));
            plan.env.push(EnvChange::set(job_env::STEP_HOSTS, own));
        }
        if step.is_some_and(|step| !step.is_in_slurm) {
            let all = request.placement.hosts.iter().map(|host| (&*host.name, host.slots.unwrap_or(1)));
            plan.env.extend(slurm::job_variables(all));
        }
    }

    /// It keeps to the hosts of a step that has asked for them, unless it needs others.
    fn plan_inside_rank(&self, request: &Request, is_in_own_step: bool, hosts: &mut Hosts) -> Result<Planned, Error> {
        let mut probe = |names: &[String]| hosts.reach(names);
        let of_step = std::env::var(job_env::STEP_HOSTS).ok().and_then(|list| hostlist::expand(&list).ok());
        if let Some(of_step) = of_step.filter(|_| is_in_own_step) {
            let of_step: HostIndex = of_step.iter().map(String::as_str).collect();
            let mut narrowed = request.clone();
            narrowed.placement.hosts.retain(|host| of_step.find(&host.name).is_some());
            if !narrowed.placement.hosts.is_empty()
                && let Ok(planned) = planning::plan(&narrowed, &mut probe)
            {
                return Ok(planned);
            }
        }
        planning::plan(request, &mut probe)
    }

    /// It never waits, so a ledger that cannot be kept only makes it overlap.
    fn plan_plain(&self, request: &Request, hosts: &mut Hosts) -> Result<(Planned, Option<Entry>), Error> {
        let own_name = machine::host_name();
        let names = muster_place::hosts_wanted(request, &own_name);
        let inventory = if names.is_empty() { Inventory::default() } else { hosts.reach(&names)? };
        let map = |claimed: &Claimed| planning::map(request, &inventory, claimed);
        let alone = planning::claiming(request, &inventory, map)?;
        let candidates = Candidates::new(request.clone(), &own_name).only(&names.iter().map(String::as_str).collect());
        let nodes = candidates.described(inventory.clone(), |_| None);
        let step = nodes.plain_step_demand(&alone.plan);
        let started = Ledger::open(&self.cache, &self.key).ok().and_then(|ledger| ledger.try_start(&step).ok()?.ok());
        let Some((entry, share)) = started else { return Ok((alone, None)) };
        if nodes.move_aside(&alone.plan, &step, &share, &Claimed::new()).is_none() {
            return Ok((alone, Some(entry)));
        }
        drop(alone.claims);
        let aside = |claimed: &Claimed| match nodes.move_aside(&alone.plan, &step, &share, claimed) {
            Some(placed) => Ok(placed),
            None => map(claimed),
        };
        Ok((planning::claiming(request, &inventory, aside)?, Some(entry)))
    }

    fn plan_with_resources(&self, request: &mut Request, hosts: &mut Hosts) -> Result<(Planned, Option<Entry>), Error> {
        let ledger = Ledger::open(&self.cache, &self.key).map_err(Error::internal)?;
        let failed = |error| Error::internal(ledger.explain(&error));
        let mut nodes = self.nodes_for(request, &ledger, hosts)?;
        let step = nodes.step_demand(true).map_err(Error::refused)?;
        let (entry, share) = match ledger.try_start(&step).map_err(failed)? {
            Ok(started) => started,
            Err(shortage) => {
                start::announce_wait(request, &shortage)?;
                ledger.wait_to_start(&step).map_err(failed)?
            }
        };
        self.name_step(request, entry.number);
        nodes.name_step(request);
        let mut plan = nodes.place_step(&step, &share, &Claimed::new()).map_err(Error::refused)?.plan;
        // The other hosts are other steps', and need no agent of this one.
        plan.hosts.retain(|host| host.node.is_some());
        Ok((Planned { plan, claims: Vec::new() }, Some(entry)))
    }

    fn nodes_for(&self, request: &Request, ledger: &Ledger, hosts: &mut Hosts) -> Result<LaunchNodes, Error> {
        let mut candidates = planning::candidates(request.clone())?;
        if let [app] = &request.apps[..]
            && takes_only_required(&Demand::of(app))
        {
            candidates = candidates.only(&app.resources.demand.required.iter().map(String::as_str).collect());
        }
        let names = candidates.names();
        let own_name = machine::host_name();
        let wants_gpus = request.placement.needs_gpus();
        let wants_memory = self.counts_memory(request);
        let complete = |survey: &mut Survey| {
            let is_known = |name: &String| {
                let suffices =
                    |it: &SurveyedHost| it.has_gpu_survey >= wants_gpus && it.memory.is_some() >= wants_memory;
                hostlist::is_local(name, &own_name) || survey.hosts.get(name).is_some_and(suffices)
            };
            let unknown: Vec<_> = names.iter().filter(|name| !is_known(name)).cloned().collect();
            let found = hosts.reach(&unknown)?;
            for node in &found.nodes {
                let topology = intern(&mut survey.topologies, &found.topologies[node.topology]);
                let host = SurveyedHost { topology, memory: hosts.memory_of(&node.name), has_gpu_survey: wants_gpus };
                survey.hosts.insert(node.name.clone(), host);
            }
            Ok::<_, Error>(!unknown.is_empty())
        };
        let survey = ledger.survey(complete).map_err(|error| Error::internal(ledger.explain(&error)))??;
        let mut inventory = Inventory { topologies: survey.topologies, nodes: Vec::new() };
        let mut memory = HashMap::<String, Megabytes>::new();
        for name in names {
            // Each command may have narrowed this machine's CPUs and GPUs in its own way.
            let host = if hostlist::is_local(&name, &own_name) {
                let own = machine::survey(wants_gpus).map_err(Error::internal)?;
                let topology = intern(&mut inventory.topologies, &own);
                SurveyedHost {
                    topology,
                    memory: wants_memory.then(machine::memory::usable),
                    has_gpu_survey: wants_gpus,
                }
            } else {
                survey.hosts[&name]
            };
            memory.extend(host.memory.filter(|_| wants_memory).map(|megabytes| (name.clone(), megabytes)));
            inventory.nodes.push(Node { name, topology: host.topology });
        }
        Ok(candidates.described(inventory, |node| memory.get(&node.name).copied()))
    }
}

fn takes_only_required(demand: &Demand) -> bool {
    let named = demand.required.len() as u32;
    let most_nodes = demand.nodes.map(|nodes| nodes.max).or(demand.tasks).unwrap_or(named);
    named > 0 && (demand.arbitrary || most_nodes <= named)
}

/// The value's index, at the end if it is new.
fn intern<T: Clone + PartialEq>(known: &mut Vec<T>, value: &T) -> usize {
    known.iter().position(|other| other == value).unwrap_or_else(|| {
        known.push(value.clone());
        known.len() - 1
    })
}
