//! A launch inside one of a pool's jobs. It is a step of that job, and has its share and no more.

use super::hosts::Hosts;
use super::{local_step, planning, relay, start};
use crate::error::Error;
use crate::front::LaunchEnd;
use crate::pool::{client, lookup};
use crate::this_process::ThisProcess;
use muster_io::Connection;
use muster_job::{CallerContext, Launch};
use muster_model::placement::DefaultCount;
use muster_model::resources::{Demand, IMITATED_JOB, NodeCount, RunId};
use muster_model::{EnvChange, Plan, RankBinding, Remote, Request, Settings, hostlist, job_env, printable, status};
use muster_node::machine;
use muster_place::{Claimed, slurm};
use muster_plan::steps::{self, StepAnswer, StepDemand, StepHolding, StepShare};
use muster_plan::{Grant, LaunchNodes};
use muster_pool::protocol::{FromFront, ToFront, ToKeeper};
use muster_syntax::values;
use std::time::{Duration, Instant};

/// The job around this command, with the connection on which its step is asked for and ends.
pub struct PoolJob {
    id: RunId,
    keeper: Connection,
    grant: Grant,
    time_left: Option<Duration>,
    /// When `time_left` was told.
    told_at: Instant,
}

/// A request on the part of the job that it may use.
struct Step {
    scope: Grant,
    /// For each of the scope's nodes, all that it has there.
    whole: Vec<RankBinding>,
    nodes: LaunchNodes,
    demand: StepDemand,
    /// For a launch without resource flags, what the mapper gives it alone.
    alone: Option<Plan>,
}

/// salloc's command runs on none of its job's CPUs, and may outlast the job.
fn is_leased() -> bool {
    std::env::var_os(job_env::LEASED).is_some()
}

fn connect_to_job(id: RunId) -> Option<PoolJob> {
    let mut keeper = client::keeper(&lookup::folder(None).ok()?).ok()??;
    keeper.send(&ToKeeper::Front(FromFront::Enter(id)));
    let Ok(ToFront::Granted { grant, time_left, .. }) = keeper.receive() else { return None };
    Some(PoolJob { id, keeper, grant: *grant, time_left, told_at: Instant::now() })
}

/// Gives srun's tasks the ids and names of the batch job around it, if there is one.
fn name_after_batch_job(request: &mut Request, id: RunId) {
    const KEPT: [&str; 4] = ["SLURM_JOB_NAME", "SLURM_JOB_PARTITION", "SLURM_SUBMIT_DIR", "SLURM_SUBMIT_HOST"];
    let own_number = std::env::var(IMITATED_JOB).ok().and_then(|number| number.parse().ok());
    let (Some(step), Some(own_number)) = (&mut request.resources.step, own_number) else { return };
    step.job = own_number;
    step.array = Some(id.job.0);
    request.env.splice(..0, KEPT.iter().filter_map(|name| Some(EnvChange::set(name, std::env::var_os(name)?))));
}

/// `None` outside a pool's job, and on a node that cannot reach the pool. There the launch still has the CPUs that the
/// calling rank is bound to.
pub fn enter(request: &mut Request) -> Result<Option<PoolJob>, Error> {
    let is_imagined = request.resources.cluster.is_some() || request.preview.topology.is_some();
    let Some(id) = muster_syntax::pool::enclosing_job(&ThisProcess).filter(|_| !is_imagined) else { return Ok(None) };
    let job = connect_to_job(id);
    if job.is_none() && is_leased() {
        return Err(Error::refused(format!("job {id} has ended; leave salloc's shell, and ask for another")));
    } else if job.is_none() && std::env::var_os(job_env::JOB_TASKS).is_some() {
        // The script would otherwise run all its ranks on this node.
        if std::env::var(job_env::JOB_HOSTS).is_ok_and(|hosts| hosts.contains(',')) {
            return Err(Error::internal(
                "the job's other nodes are reached through the pool, which does not answer here; \
                 MUSTER_POOL must name a folder that this node sees, of a pool without --local-only",
            ));
        }
        request.placement.oversubscribe.get_or_insert(true);
    }
    inherit_size(request, job.as_ref().map_or(1, |job| job.grant.nodes().len() as u32));
    Ok(job)
}

/// As under sbatch, a launch that says nothing of its size has that of the script's job.
fn inherit_size(request: &mut Request, nodes: u32) {
    let placement = &request.placement;
    let is_open = placement.hosts.is_empty()
        && placement.mapping.is_none()
        && placement.default_count != DefaultCount::AllSlots
        && request.resources.programs_by_rank.is_empty();
    if let [app] = &mut request.apps[..]
        && let Demand { nodes: None, tasks_per_node: None, required, .. } = &app.resources.demand
        && is_open
        && required.is_empty()
        && app.placement.hosts.is_empty()
        && app.count.is_none()
    {
        app.count = std::env::var(job_env::JOB_TASKS).ok().and_then(|tasks| values::count(&tasks).ok());
        if let Some(tasks) = app.count.filter(|_| request.resources.step.is_some()) {
            app.resources.demand.nodes = Some(NodeCount::up_to(nodes.min(tasks)));
        }
    }
}

/// The node of the scope on which this command runs, if it knows.
fn home_in(scope: &Grant, job: &Grant, own_name: &str) -> Option<usize> {
    let is_alone = job.nodes().len() == 1 && !is_leased();
    scope.nodes().iter().position(|node| is_alone || hostlist::is_local(&node.name, own_name))
}

impl PoolJob {
    pub fn run(mut self, mut request: Request, settings: Settings) -> Result<LaunchEnd, Error> {
        let parent_number = std::env::var(job_env::STEP_ID).ok().and_then(|number| number.parse().ok());
        let parent = parent_number.map(|number| self.ask_for_parent(number)).transpose()?.flatten();
        let (mut step, number, share) = loop {
            let step = self.step_for(&request, parent_number, parent.as_ref())?;
            if let Some((number, share)) = self.ask_for_share(&step.demand, &request)? {
                break (step, number, share);
            }
        };
        if let Some(srun) = &mut request.resources.step {
            srun.job = self.id.job.0.into();
            srun.element = self.id.element;
            srun.number = number;
        }
        name_after_batch_job(&mut request, self.id);
        step.nodes.name_step(&request);
        let mut plan = match step.alone.take() {
            Some(alone) => {
                step.nodes.move_aside(&alone, &step.demand, &share, &Claimed::new()).map_or(alone, |moved| moved.plan)
            }
            None => step.nodes.place_step(&step.demand, &share, &Claimed::new()).map_err(Error::refused)?.plan,
        };
        plan.env.push(EnvChange::set(job_env::STEP_ID, number.to_string()));
        if request.resources.step.is_some() {
            plan.env.extend(slurm::job_variables(self.grant.amounts().map(|(name, cpus, _)| (name, cpus))));
        }
        start::carry_out(plan, &request, settings, |plan, settings| self.start(plan, &request, settings, &step))
    }

    fn tell(&mut self, message: FromFront) {
        self.keeper.send(&ToKeeper::Front(message));
    }

    /// The keeper's next answer. `Granted` is taken in on the way, and given too.
    fn hear(&mut self) -> Result<ToFront, Error> {
        match self.keeper.receive() {
            Ok(ToFront::Halt(status, reason)) => {
                Err(Error::new(status, format!("the step has not started: {}", printable(reason))))
            }
            Ok(ToFront::Released) | Err(_) => Err(Error::internal("the step has not started: its job has ended")),
            Ok(message) => {
                if let ToFront::Granted { grant, time_left, .. } = &message {
                    self.grant = Grant::clone(grant);
                    self.time_left = *time_left;
                    self.told_at = Instant::now();
                }
                Ok(message)
            }
        }
    }

    fn ask_for_parent(&mut self, number: u32) -> Result<Option<StepHolding>, Error> {
        self.tell(FromFront::FindStep(number));
        loop {
            if let ToFront::FoundStep(holding) = self.hear()? {
                return Ok(holding);
            }
        }
    }

    /// Waits for the step's number and share. `None` if the job's own share has changed meanwhile.
    fn ask_for_share(&mut self, demand: &StepDemand, request: &Request) -> Result<Option<(u32, StepShare)>, Error> {
        if planning::starts_nothing(request) {
            return steps::choose(demand, []).map(|share| Some((0, share))).map_err(Error::refused);
        }
        self.tell(FromFront::AskStep(Box::new(demand.clone())));
        loop {
            match self.hear()? {
                ToFront::Step(StepAnswer::Start { number, share }) => return Ok(Some((number, share))),
                ToFront::Step(StepAnswer::Wait(shortage)) => start::announce_wait(request, &shortage)?,
                ToFront::Granted { .. } => return Ok(None),
                _ => {}
            }
        }
    }

    /// Inside a rank, it keeps to that rank's step. It goes beyond only if it names other nodes, or if it would crowd a
    /// step that has no resources of its own.
    fn step_for(&self, request: &Request, number: Option<u32>, parent: Option<&StepHolding>) -> Result<Step, Error> {
        let Some(parent) = parent else { return self.step_in(self.grant.clone(), request, number, number.is_none()) };
        let inside = self.grant.part_of(parent).and_then(|part| self.step_in(part, request, number, false).ok());
        match inside.filter(|step| parent.is_firm || !step.demand.is_crowded()) {
            Some(step) => Ok(step),
            None => self.step_in(self.grant.clone(), request, None, false),
        }
    }

    fn step_in(&self, scope: Grant, request: &Request, parent: Option<u32>, may_wait: bool) -> Result<Step, Error> {
        let own_name = machine::host_name();
        let home = home_in(&scope, &self.grant, &own_name);
        let whole = scope.whole_bindings().map_err(Error::internal)?;
        let nodes = LaunchNodes::in_grant(&scope, request.clone(), &own_name, home).map_err(Error::refused)?;
        let mut alone = None;
        let mut demand = if request.asks_for_resources() {
            nodes.step_demand(may_wait).map_err(Error::refused)?
        } else {
            // On one node, the script may have narrowed the job's GPUs.
            let own_gpus = self.is_on_one_node().then(|| (0, machine::gpu_variables()));
            let names = muster_place::hosts_wanted(nodes.request(), &own_name);
            let inventory = scope.confined_inventory(&names, &whole, own_gpus);
            nodes.plain_step_demand(alone.insert(planning::map(nodes.request(), &inventory, &Claimed::new())?.plan))
        };
        demand.parent = parent;
        Ok(Step { scope, whole, nodes, demand, alone })
    }

    /// The job has only the node on which this command runs.
    fn is_on_one_node(&self) -> bool {
        self.grant.nodes().len() == 1 && !is_leased()
    }

    fn start(mut self, plan: &Plan, request: &Request, settings: Settings, step: &Step) -> Result<LaunchEnd, Error> {
        let name = request.step_name();
        let nodes = hostlist::fold(plan.nodes.iter().map(|node| &*node.host));
        self.tell(FromFront::StepStarted { name, nodes, tasks: plan.map.size() });
        self.keeper.flush();
        let time_left = self.time_left.map(|left| left.saturating_sub(self.told_at.elapsed()));
        if !self.is_on_one_node() {
            let mut launch =
                start::prepare(plan, request, CallerContext { time_left, ..relay::caller(plan, settings) })?;
            muster_pool::grant::confine(&mut launch, &step.scope).map_err(Error::refused)?;
            keep_to_scope(&mut launch, step, request, true);
            return relay::drive(launch, self.keeper);
        }
        // Its own shepherd is quicker than the pool's, and can hand the caller's input to a rank.
        if let Some(cpus) = &step.whole[0].cpus {
            let moved = machine::move_to(cpus);
            moved.map_err(|error| Error::internal(format!("cannot move to the job's CPUs {cpus}: {error}")))?;
        }
        let here = Remote { launcher: Some("fork".into()), ..Remote::default() };
        let mut hosts = Hosts::new(request, &here, &settings, false)?;
        let outcome = hosts.reach_those_of(plan).and_then(|()| {
            let mut launch = start::prepare(plan, request, CallerContext { time_left, ..hosts.caller(settings) })?;
            keep_to_scope(&mut launch, step, request, false);
            local_step::drive(launch, &mut hosts, &mut self.keeper)
        });
        hosts.close();
        if outcome.is_err() {
            relay::conclude(&mut self.keeper, status::REFUSED, String::new());
        }
        outcome
    }
}

/// Keeps unbound and spawned ranks to the scope's CPUs, and all ranks from other GPUs than the scope's. Ranks that are
/// not `relayed` inherit the caller's GPU variables, which say so already.
fn keep_to_scope(launch: &mut Launch, step: &Step, request: &Request, relayed: bool) {
    let assigns_gpus = request.placement.needs_gpus();
    let names = step.scope.nodes().iter().map(|node| &*node.name);
    let wholes: std::collections::HashMap<_, _> = names.zip(&step.whole).collect();
    for (at, place) in launch.places.iter_mut().enumerate() {
        let whole = wholes[&*place.host];
        let share = launch
            .shares
            .get_mut(at)
            .map(|share| &mut std::sync::Arc::make_mut(share).rank_bindings[..])
            .unwrap_or_default();
        for binding in share.iter_mut().chain([&mut place.rank_binding]) {
            if binding.cpus.is_none() {
                binding.cpus.clone_from(&whole.cpus);
            }
            // A rank's own GPUs come later, and so prevail.
            if relayed || assigns_gpus {
                binding.env.splice(..0, whole.env.iter().cloned());
            }
        }
    }
}
