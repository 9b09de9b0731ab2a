//! A launch inside one of the pool's jobs, which has that job's share and no more.

use super::attached::prepare;
use super::client;
use super::lookup::folder;
use super::relay::drive;
use crate::error::Error;
use crate::planning::Planned;
use crate::this_process::ThisProcess;
use muster_io::Connection;
use muster_model::hostlist::HostIndex;
use muster_model::placement::{DefaultCount, HostSlots};
use muster_model::resources::Demand;
use muster_model::{
    CpuSet, EnvChange, GpuVendor, Identity, Inventory, Node, RankBinding, Request, Settings, printable,
};
use muster_node::machine;
use muster_pool::grant::Grant;
use muster_pool::protocol::{FromFront, ToFront, ToKeeper};
use muster_syntax::values;
use std::time::Duration;

/// A share of several nodes, which are reached through the pool's agents.
pub struct Spread {
    keeper: Connection,
    grant: Grant,
    /// For each of the grant's nodes, all that the job has there.
    rank_bindings: Vec<RankBinding>,
}

/// A node that cannot see the pool's folder still has the CPUs that the calling rank is bound to.
fn enclosing_grant() -> Option<(Connection, Grant, Option<Duration>)> {
    let (job, folder) = (muster_syntax::pool::enclosing_job(&ThisProcess)?, folder(None).ok()?);
    let mut keeper = client::keeper(&folder).ok()??;
    keeper.send(&ToKeeper::Front(FromFront::Enter(job)));
    let Ok(ToFront::Granted { grant, time_left, .. }) = keeper.receive() else { return None };
    Some((keeper, *grant, time_left))
}

/// How long the pool's job around this command has, if it has an end.
pub fn time_left() -> Option<Duration> {
    enclosing_grant()?.2
}

/// Gives the request the hosts of the job around it, if there is one. With one node, it is then a plain launch.
pub fn confine(request: &mut Request) -> Result<Option<Spread>, Error> {
    let is_imagined = request.resources.cluster.is_some() || request.preview.topology.is_some();
    if is_imagined {
        return Ok(None);
    }
    let Some((keeper, grant, _)) = enclosing_grant() else { return without_keeper(request).map(|()| None) };
    inherit_count(request);
    let (rank_bindings, is_spread) = (grant.rank_bindings().map_err(Error::internal)?, grant.nodes().len() > 1);
    let held: HostIndex = grant.nodes().iter().map(|node| &*node.name).collect();
    let name_of = |at: usize| if is_spread { grant.nodes()[at].name.clone() } else { machine::host_name() };
    let rename = |name: &mut String| {
        let is_here = !is_spread && muster_model::hostlist::is_local(name, &machine::host_name());
        let at = held
            .find(name)
            .or(is_here.then_some(0))
            .or_else(|| held.find(&machine::host_name()).filter(|_| name == "localhost"));
        let outside =
            || Error::refused(format!("{} is not among the nodes of the job around this launch", printable(&*name)));
        *name = name_of(at.ok_or_else(outside)?);
        Ok::<_, Error>(())
    };
    for app in &mut request.apps {
        let named = app.placement.hosts.iter_mut().map(|host| &mut host.name);
        named.chain(&mut app.resources.demand.required).try_for_each(rename)?;
    }
    request.placement.hosts.iter_mut().try_for_each(|host| rename(&mut host.name))?;
    if request.placement.hosts.is_empty() && request.apps.iter().any(|app| app.placement.hosts.is_empty()) {
        request.placement.hosts =
            grant.amounts().enumerate().map(|(at, (_, cpus, _))| HostSlots::new(name_of(at), Some(cpus))).collect();
    }
    // Too many ranks crowd only each other.
    request.placement.oversubscribe.get_or_insert(true);
    if !is_spread {
        rank_bindings[0].cpus.as_ref().map(move_to).transpose()?;
    }
    Ok((is_spread && !request.preview.dry_run).then_some(Spread { keeper, grant, rank_bindings }))
}

/// A script whose job has several nodes would otherwise run all its ranks on this one.
fn without_keeper(request: &mut Request) -> Result<(), Error> {
    use muster_model::job_env::{JOB_HOSTS, JOB_TASKS};
    if muster_syntax::pool::enclosing_job(&ThisProcess).is_none() || std::env::var_os(JOB_TASKS).is_none() {
        return Ok(());
    } else if std::env::var(JOB_HOSTS).is_ok_and(|hosts| hosts.contains(',')) {
        return Err(Error::internal(
            "the job's other nodes are reached through the pool, which does not answer here; \
             MUSTER_POOL must name a folder that this node sees, of a pool without --local-only",
        ));
    }
    inherit_count(request);
    request.placement.oversubscribe.get_or_insert(true);
    Ok(())
}

/// As under sbatch, a launch that says nothing of its size has that of the script's job.
fn inherit_count(request: &mut Request) {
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
    {
        app.count = app.count.or_else(|| values::count(&std::env::var(muster_model::job_env::JOB_TASKS).ok()?).ok());
    }
}

fn move_to(cpus: &CpuSet) -> Result<(), Error> {
    machine::move_to(cpus).map_err(|error| Error::internal(format!("cannot move to the job's CPUs {cpus}: {error}")))
}

impl Spread {
    fn place_of(&self, host: &str) -> Result<usize, Error> {
        let outside =
            || Error::refused(format!("{} is not among the nodes of the job around this launch", printable(host)));
        self.grant.nodes().iter().position(|node| node.name == host).ok_or_else(outside)
    }

    fn inventory(&self, names: &[String]) -> Result<Inventory, Error> {
        let mut inventory = Inventory::default();
        for name in names {
            let at = self.place_of(name)?;
            let mut whole = (*self.grant.nodes()[at].topology).clone();
            // The variables that show the job its GPUs hide the node's others from the planner too.
            let mut variables = whole.gpu_variables().cloned().unwrap_or_default();
            for change in &self.rank_bindings[at].env {
                let Some(name) = GpuVendor::all_variables().find(|known| change.name() == known) else { continue };
                match change {
                    EnvChange::Unset(_) => variables.remove(name),
                    EnvChange::Set(_, value) | EnvChange::Default(_, value) => {
                        variables.insert(name.into(), value.render(&Identity::default()).to_string_lossy().into())
                    }
                };
            }
            whole.set_gpu_variables(variables);
            inventory.nodes.push(Node { name: name.clone(), topology: inventory.topologies.len() });
            inventory
                .topologies
                .push(self.rank_bindings[at].cpus.iter().fold(whole, |topology, cpus| topology.restricted(cpus)));
        }
        Ok(inventory)
    }

    pub fn run(self, request: &Request, settings: Settings) -> Result<u8, Error> {
        let assigns_gpus = request.placement.needs_gpus();
        let (plan, _claims) = match crate::launch::plan(request, &mut |names| self.inventory(names))? {
            Planned::Answer(text) => return crate::error::answer(|out| out.write_all(text.as_bytes())),
            Planned::Job { plan, claims } => (plan, claims),
        };
        let mut launch = prepare(&plan, request, settings)?;
        for (share, place) in launch.shares.iter_mut().zip(&launch.places) {
            let whole = &self.rank_bindings[self.place_of(&place.host)?];
            for rank_binding in &mut share.rank_bindings {
                rank_binding.cpus = rank_binding.cpus.take().or_else(|| whole.cpus.clone());
                // A rank that is given no GPU must still not see those of other jobs.
                rank_binding.env.splice(..0, whole.env.iter().filter(|_| assigns_gpus).cloned());
            }
            share.env.extend(whole.env.iter().filter(|_| !assigns_gpus).cloned());
        }
        launch.time_left = request.supervision.warning.and_then(|_| time_left());
        self.grant.confine(&mut launch).map_err(Error::refused)?;
        drive(launch, self.keeper).map(crate::front::Outcome::conclude)
    }
}
