//! A worker: a process in a further allocation that reaches its hosts, and relays between them and the keeper.

use crate::nodes::{Node, PoolHosts};
use crate::protocol::{FromWorker, ToKeeper, ToWorker};
use crate::signals::Signals;
use muster_fabric::protocol::AgentConfig;
use muster_fabric::{Engine, Event, Fabric, HostId};
use muster_io::{Connection, Heartbeat, wait_for};
use muster_model::HostSettings;
use std::os::fd::AsFd;
use std::time::Instant;

/// Starts an agent on each host, and waits for them all.
pub(crate) fn reach(
    wanted: &PoolHosts,
    settings: HostSettings,
    engine: Engine,
) -> Result<(Fabric, Vec<(HostId, Node)>), String> {
    let mut fabric =
        Fabric::new(AgentConfig { settings, wants_gpus: true, wants_memory: true, reuses_shepherds: true })
            .map_err(|error| error.to_string())?;
    let names: Vec<_> = wanted.hosts.iter().map(|(name, _)| name.clone()).collect();
    let reached = fabric.reach(&names, engine).and_then(|ids| Ok((fabric.await_hosts(&ids, &mut |_, _| {})?, ids)));
    match reached {
        Ok((topologies, ids)) => Ok((fabric, ids.into_iter().zip(wanted.nodes(topologies)).collect())),
        Err(problem) => {
            fabric.close();
            Err(problem)
        }
    }
}

/// Does what the keeper wants of a job's hosts.
pub(crate) fn pass_on(fabric: &mut Fabric, message: ToWorker) {
    match message {
        ToWorker::Open(job, hosts) => fabric.open(job, hosts),
        ToWorker::Order(job, to, order) => fabric.send(job, to, order),
        ToWorker::Forget(job) => fabric.forget(job),
        ToWorker::Welcome(_) | ToWorker::Beat | ToWorker::Close => {}
    }
}

/// What the keeper must hear of the hosts.
pub(crate) fn poll(fabric: &mut Fabric, now: Instant) -> impl Iterator<Item = FromWorker> + use<> {
    fabric.poll(now).into_iter().filter_map(|event| match event {
        Event::Report(job, node, report) => Some(FromWorker::Report(job, node, report)),
        Event::Lost(host, reason) => Some(FromWorker::Lost(host, reason)),
        Event::Terminated(_) => Some(FromWorker::Leaving),
        Event::Ready(..) => None,
    })
}

/// Lends the hosts to the pool until that stops, their time is up, or a signal comes, and their jobs have ended.
/// `joined` is called once they are in.
pub fn serve(
    mut keeper: Connection,
    wanted: &PoolHosts,
    settings: HostSettings,
    engine: Engine,
    joined: impl FnOnce(),
) -> Result<(), String> {
    let (mut fabric, nodes) = reach(wanted, settings, engine)?;
    // The keeper may be slow to answer.
    fabric.pause();
    keeper.send(&ToKeeper::Worker(FromWorker::Join(nodes)));
    let relayed = match keeper.receive() {
        Ok(ToWorker::Welcome(welcome)) => welcome.and_then(|timeout| {
            let signals = Signals::catch().map_err(|error| error.to_string())?;
            joined();
            let leaves = wanted.ends.map(|ends| Instant::now() + ends.saturating_sub(crate::wall_clock()));
            relay(&mut keeper, &mut fabric, &signals, Heartbeat::new(timeout, Instant::now()), leaves)
        }),
        _ => Err("the pool has ended".into()),
    };
    // The keeper must hear of the end first, or it would take the jobs that die of it for failures.
    drop(keeper);
    fabric.close();
    relayed
}

fn relay(
    keeper: &mut Connection,
    fabric: &mut Fabric,
    signals: &Signals,
    mut heartbeat: Heartbeat<()>,
    mut leaves: Option<Instant>,
) -> Result<(), String> {
    heartbeat.heard(());
    loop {
        let now = Instant::now();
        while let Some(message) = keeper.poll().map_err(|_| "the link to the pool has ended")? {
            heartbeat.heard(());
            if matches!(message, ToWorker::Close) {
                return Ok(());
            }
            pass_on(fabric, message);
        }
        if signals.is_told_to_end() || leaves.take_if(|at| *at <= now).is_some() {
            keeper.send(&ToKeeper::Worker(FromWorker::Leaving));
        }
        let beat = heartbeat.beat(now);
        if beat.as_ref().is_some_and(|silent| !silent.is_empty()) {
            return Err("the pool has fallen silent".into());
        }
        for message in poll(fabric, now).chain(beat.map(|_| FromWorker::Beat)) {
            keeper.send(&ToKeeper::Worker(message));
        }
        fabric.flush();
        keeper.flush();
        let deadline = [fabric.deadline(), Some(heartbeat.deadline()), leaves].into_iter().flatten().min();
        wait_for([keeper.as_fd(), fabric.as_fd(), signals.as_fd()], deadline);
    }
}
