//! The keeper: holds the agents and drives the running jobs, whether a controller is there or not.
//!
//! This file is its loop, which only carries events to the [`KeeperCore`] and does what that says. The loop keeps the
//! heartbeat with every host, so it never touches a file system: `files` does, in other threads.

mod daemon_log;
mod files;
mod hosts;
mod loaded_job;
pub mod protocol;
mod run;
mod state;

use crate::agents::Agents;
use crate::folder::Folder;
use crate::protocol::PoolConfig;
use crate::signals::SignalCatcher;
use daemon_log::DaemonLog;
use files::{FileResult, Lane, LongestLog};
use muster_fabric::Engine;
use muster_io::{Address, Background, ClientEvent, Interest, Listener, Waker, wait_for};
use muster_message::JobKey;
use muster_node::{marker::PoolIdentity, sys::signals};
use state::{CoreConfig, KeeperAction, KeeperCore, KeeperInput};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

const FABRIC: u64 = 0;
const SIGNALS: u64 = 1;
const FILES: u64 = 2;

/// How long a keeper that is ending waits for files that have stalled.
const LAST_WRITES: Duration = Duration::from_secs(5);

/// What another thread has done.
enum Finished {
    ForRun(JobKey, FileResult),
    DaemonLog,
    Removal,
}

/// The process that is the front of all of a pool's submitted jobs.
pub struct Keeper {
    state: KeeperCore,
    folder: Folder,
    listener: Listener,
    signals: SignalCatcher,
    agents: Agents,
    waker: Waker,
    background: Background<Lane, Finished>,
    daemon_log: DaemonLog,
    longest_log: LongestLog,
}

impl Keeper {
    pub fn start(folder: Folder, pool_config: PoolConfig, engine: Engine) -> Result<Self, String> {
        signals::block(&[signals::SIGXFSZ]);
        // The pool's time begins now, while it agrees with that of the command which has named the hosts' end.
        crate::wall_clock();
        let pool = PoolIdentity { folder: folder.identity(), keeper: muster_node::random() };
        let (mut agents, nodes) = Agents::start(pool_config.wanted, pool_config.settings, pool, engine)?;
        // The socket is a file, which may be slow to make.
        agents.fabric.pause();
        let config = CoreConfig {
            folder: folder.clone(),
            linger: pool_config.linger,
            pool,
            host_timeout: agents.fabric.settings().host_timeout,
            own_name: muster_node::machine::host_name(),
            awaits_nodes: pool_config.awaits_nodes,
            first_key: muster_node::random() >> 1,
        };
        let failed = |error| folder.problem("write to", error);
        let signals = SignalCatcher::catch().map_err(failed)?;
        let waker = Waker::new().map_err(failed)?;
        let listener = Listener::open(&folder.state(), "keeper", &pool_config.addresses).map_err(failed)?;
        for (part, token) in [(agents.fabric.as_fd(), FABRIC), (signals.as_fd(), SIGNALS), (waker.as_fd(), FILES)] {
            listener.poller.add(part, token, Interest::IN).map_err(failed)?;
        }
        Ok(Self {
            state: KeeperCore::new(config, nodes, Instant::now())?,
            background: Background::new(waker.clone()),
            daemon_log: DaemonLog::default(),
            longest_log: LongestLog::default(),
            folder,
            listener,
            signals,
            agents,
            waker,
        })
    }

    pub fn address(&self) -> &Address {
        &self.listener.address
    }

    /// Serves until it is told to close, or has been without a controller for too long.
    pub fn serve(mut self) {
        while !self.state.is_closed() {
            self.take_events();
            for action in self.state.advance() {
                self.carry_out(action);
            }
            self.write_daemon_log();
            self.listener.flush();
            self.agents.fabric.flush();
        }
        let give_up = Instant::now() + LAST_WRITES;
        while !self.background.is_idle() && Instant::now() < give_up {
            wait_for([self.waker.as_fd()], Some(give_up));
            self.take_results();
            self.write_daemon_log();
        }
        self.agents.fabric.close();
    }

    /// Waits for something to happen.
    fn take_events(&mut self) {
        let deadline = self.state.deadline().into_iter().chain(self.agents.deadline()).min();
        let (tokens, client_events) = self.listener.wait(deadline);
        let now = Instant::now();
        self.state.begin_turn(now, crate::wall_clock(), self.listener.room());
        // This comes first, since ranks that have had the same signal may have ended of it.
        if tokens.contains(&SIGNALS) && self.signals.is_told_to_end() {
            self.state.handle(KeeperInput::Signalled);
        }
        for event in client_events {
            self.state.handle(match event {
                ClientEvent::Said(client, message) => KeeperInput::Said(client, message),
                ClientEvent::Left(client) => KeeperInput::Left(client),
            });
        }
        if tokens.contains(&FABRIC) || self.agents.deadline().is_some_and(|due| due <= Instant::now()) {
            for message in self.agents.poll(now) {
                self.state.handle(KeeperInput::OwnHosts(message));
            }
        }
        if tokens.contains(&FILES) {
            self.take_results();
        }
    }

    fn take_results(&mut self) {
        self.waker.silence();
        for finished in self.background.results() {
            match finished {
                Finished::ForRun(key, result) => self.state.handle(KeeperInput::Files(key, result)),
                Finished::DaemonLog => self.daemon_log.write_has_ended(),
                Finished::Removal => {}
            }
        }
    }

    fn carry_out(&mut self, action: KeeperAction) {
        match action {
            KeeperAction::TellController(client, event) => self.listener.send(client, &event),
            KeeperAction::TellFront(client, message) => self.listener.send(client, &message),
            KeeperAction::TellWatcher(client, measurements) => self.listener.send(client, &measurements),
            KeeperAction::TellHosts(Some(worker), message) => self.listener.send(worker, &message),
            KeeperAction::TellHosts(None, message) => self.agents.pass_on(message),
            KeeperAction::Dismiss(client) => {
                self.listener.flush();
                self.listener.dismiss(client);
            }
            KeeperAction::Files(lane, key, task) => {
                let longest_log = self.longest_log.clone();
                self.background.run(lane, move || Finished::ForRun(key, task.perform(&longest_log)));
            }
            KeeperAction::RemoveScripts(job) => {
                let folder = self.folder.scripts_of(job);
                self.background.run(Lane::Job(job), move || {
                    let _ = std::fs::remove_dir_all(folder);
                    Finished::Removal
                });
            }
            KeeperAction::Note(message) => self.daemon_log.add(&message),
        }
    }

    fn write_daemon_log(&mut self) {
        if let Some(lines) = self.daemon_log.next_write() {
            self.background.run(Lane::DaemonLog, move || {
                daemon_log::write(&lines);
                Finished::DaemonLog
            });
        }
    }
}
