//! A worker: a process in a further allocation that reaches its hosts, and relays between them and the keeper.

use crate::agents::Agents;
use crate::nodes::PoolHosts;
use crate::protocol::{FromWorker, ToKeeper, ToWorker};
use crate::signals::SignalCatcher;
use muster_fabric::Engine;
use muster_io::{Connection, Heartbeat, wait_for};
use muster_model::HostSettings;
use std::os::fd::AsFd;
use std::time::Instant;

/// Lends the hosts to the pool until that stops, their time is up, or a signal comes, and their jobs have ended.
/// `joined` is called once they are in, with a line about each one that could not be reached yet.
pub fn serve(
    mut keeper: Connection,
    mut wanted: PoolHosts,
    mut settings: HostSettings,
    engine: Engine,
    joined: impl FnOnce(Vec<String>),
) -> Result<(), String> {
    const ENDED: &str = "the pool has ended";
    keeper.send(&ToKeeper::Worker(FromWorker::Greet));
    let Ok(ToWorker::Terms { pool, host_timeout, now }) = keeper.receive() else { return Err(ENDED.into()) };
    // The pool starts a job again once its own timeout has passed.
    settings.host_timeout = settings.host_timeout.min(host_timeout);
    let time_left = wanted.ends.map(|ends| ends.saturating_sub(crate::wall_clock()));
    wanted.ends = time_left.map(|left| now + left);
    let leaves = time_left.map(|left| Instant::now() + left);
    let (mut agents, nodes) = Agents::start(wanted, settings, pool, engine)?;
    agents.fabric.beat_for_shepherds();
    // The keeper may be slow to answer.
    agents.fabric.pause();
    let absent = nodes.iter().filter_map(|(_, node)| node.describe_absence()).collect();
    keeper.send(&ToKeeper::Worker(FromWorker::Join(nodes)));
    let relayed = match keeper.receive() {
        Ok(ToWorker::Welcome(welcome)) => welcome.and_then(|()| {
            let signals = SignalCatcher::catch().map_err(|error| error.to_string())?;
            joined(absent);
            relay(&mut keeper, &mut agents, &signals, Heartbeat::new(host_timeout, Instant::now()), leaves)
        }),
        _ => Err(ENDED.into()),
    };
    // The keeper must hear of the end first, or it would take the jobs that die of it for failures.
    drop(keeper);
    agents.fabric.close();
    relayed
}

fn relay(
    keeper: &mut Connection,
    agents: &mut Agents,
    signals: &SignalCatcher,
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
            agents.pass_on(message);
        }
        if signals.is_told_to_end() || leaves.take_if(|at| *at <= now).is_some() {
            keeper.send(&ToKeeper::Worker(FromWorker::Leaving));
        }
        let beat = heartbeat.beat(now);
        if beat.as_ref().is_some_and(|beat| !beat.lost.is_empty()) {
            return Err("the pool has fallen silent".into());
        }
        for message in agents.poll(now).into_iter().chain(beat.map(|_| FromWorker::Beat)) {
            keeper.send(&ToKeeper::Worker(message));
        }
        agents.fabric.flush();
        keeper.flush();
        let deadline = [agents.deadline(), Some(heartbeat.deadline()), leaves].into_iter().flatten().min();
        wait_for([keeper.as_fd(), agents.fabric.as_fd(), signals.as_fd()], deadline);
    }
}
