//! A launch whose agents run in a Slurm step of just its resources. Slurm makes it wait, and chooses its nodes.

use super::EnclosingBatchJob;
use crate::error::Error;
use crate::launch::hosts::Hosts;
use crate::launch::ledger::{Entry, Ledger};
use crate::launch::planning::{self, Planned};
use crate::launch::start;
use crate::this_process::ThisProcess;
use muster_batch::slurm::{is_in_step, launch_step, pinned_step};
use muster_fabric::{SlurmStep, SlurmStepNode, StepFailure, StepRequest};
use muster_model::hostlist::{self, HostIndex};
use muster_model::placement::{Mapping, Scheduler};
use muster_model::{CpuSet, Plan, Request};
use muster_node::machine;
use muster_place::Claimed;
use muster_plan::steps::{HostHolding, StepHolding};
use muster_plan::{LaunchNodes, NodeOfStep, takes_own_cpus};
use std::convert::Infallible;

impl EnclosingBatchJob {
    /// `None` if the launch cannot be such a step, and so must claim its share from the others.
    pub(super) fn plan_in_slurms_step(
        &self,
        request: &mut Request,
        hosts: &mut Hosts,
    ) -> Result<Option<(Planned, Option<Entry>)>, Error> {
        // Slurm would make it wait for the step of an interactive shell.
        let all =
            (self.scheduler == Scheduler::Slurm && !is_in_step()).then(|| muster_syntax::mpi::batch_job(&ThisProcess));
        let Some(all) = all.transpose()?.flatten() else { return Ok(None) };
        let all: Vec<_> = all.hosts.into_iter().map(|host| host.name).collect();
        let Some(engine) = hosts.slurm_engine(&all)? else { return Ok(None) };
        planning::exclude_unsuitable(request)?;

        // Slurm's own refusals name none of the user's flags.
        let when_idle = plan_without_hosts(request)?;
        let is_exact = takes_own_cpus(request, &request.apps[0]);
        let slurm_chooses = slurm_can_choose(request, &all);
        let flags = if slurm_chooses {
            launch_step(request, is_exact, all.len() as u32)
        } else {
            pinned_step(request, &Vec::from_iter(when_idle.nodes.iter().map(|node| &*node.host)))
        };
        let Some(flags) = flags else { return Ok(None) };
        let mut announce = || {
            let hint = if is_exact { "" } else { "; without -c or --exact, a step takes all the CPUs of its nodes" };
            let _ = start::announce_wait(request, &format!("Slurm has not started this one yet{hint}"));
        };
        let step_request = StepRequest {
            engine,
            flags: &flags,
            most_hosts: all.len(),
            keeps_callers_gpus: request.apps.iter().all(|app| app.resources.demand.devices.is_empty()),
            announce_wait: &mut announce,
        };
        let is_only_here = matches!(&all[..], [name] if hostlist::is_local(name, &machine::host_name()));
        let step = match hosts.start_step(step_request) {
            Ok(step) => step,
            Err(StepFailure::NoStep(problem)) if is_only_here && !request.resources.queueing.immediate => {
                hosts.do_without_steps(&problem);
                return Ok(None);
            }
            Err(StepFailure::NoStep(problem) | StepFailure::NoAgents(problem)) => return Err(Error::internal(problem)),
        };
        self.name_step(request, step.number);
        let entry = self.note(&step, is_exact && slurm_chooses);
        let names: Vec<_> = step.nodes.iter().map(|node| node.name.clone()).collect();
        let inventory = hosts.reach(&names)?;
        let nodes = if slurm_chooses {
            let node =
                |node: &SlurmStepNode| NodeOfStep { name: node.name.clone(), tasks: node.tasks, cpus: node.cpus };
            LaunchNodes::in_slurm_step(request.clone(), &Vec::from_iter(step.nodes.iter().map(node)), inventory)
        } else {
            let of_step: HostIndex = names.iter().map(String::as_str).collect();
            let candidates = planning::candidates(request.clone())?.only(&of_step);
            let inventory = hosts.reach(&candidates.names())?;
            candidates.described(inventory, |_| None)
        };
        let plan = nodes.place(&Claimed::new()).map_err(Error::refused)?.plan;
        Ok(Some((Planned { plan, claims: Vec::new() }, entry)))
    }

    /// Lets the launches without resource flags, which Slurm does not keep apart, see where this step runs.
    fn note(&self, step: &SlurmStep, is_exact: bool) -> Option<Entry> {
        let holding = |running: &[StepHolding]| {
            let host = |node: &SlurmStepNode| {
                let there = running.iter().flat_map(|step| &step.hosts).filter(|host| host.name == node.name);
                let taken: CpuSet = there.map(|host| &host.slots).collect();
                let count = if is_exact { node.tasks } else { node.cpus.max(node.tasks) };
                let slots = (0..).filter(|&slot| !taken.contains(slot)).take(count as usize).collect();
                HostHolding { name: node.name.clone(), slots, ..HostHolding::default() }
            };
            Ok::<_, Infallible>((
                StepHolding { hosts: step.nodes.iter().map(host).collect(), ..Default::default() },
                (),
            ))
        };
        let Ok((entry, ())) = Ledger::open(&self.cache, &self.key).ok()?.add(holding).ok()?;
        Some(entry)
    }
}

/// Whether srun's own flags can say all that decides which nodes the launch takes.
fn slurm_can_choose(request: &Request, all: &[String]) -> bool {
    let placement = &request.placement;
    matches!(&request.apps[..], [app] if app.placement.hosts.is_empty())
        && placement.hosts.iter().map(|host| &host.name).eq(all)
        && matches!(placement.mapping, None | Some(Mapping::Slot | Mapping::Object(_)))
        && placement.gpus.per_rank.is_none()
        && placement.oversubscribe != Some(true)
        && !placement.no_local
}

/// The plan on the idle allocation, as far as its hosts' slots tell.
fn plan_without_hosts(request: &Request) -> Result<Plan, Error> {
    let mut counted = request.clone();
    counted.preview.dry_run = true;
    counted.preview.probe = false;
    counted.placement.gpus = Default::default();
    counted.placement.binding = None;
    for app in &mut counted.apps {
        let resources = &mut app.resources;
        resources.demand.devices.clear();
        resources.demand.features = None;
        resources.demand.cpus_per_gpu = None;
        resources.demand.memory = Some(muster_model::resources::Memory::NONE);
        resources.layout.cpu_bind = Default::default();
        resources.layout.gpu_bind = None;
    }
    let never = &mut |_: &[String]| unreachable!("a dry run asks no host");
    Ok(planning::plan(&counted, never)?.plan)
}
