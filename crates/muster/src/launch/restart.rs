//! `--restarts`: starts a launch that has failed again, on the hosts that are left.
//!
//! The command replaces itself with a new copy, since a front that has had threads can fork no more shepherds. It keeps
//! its process id, and a variable tells the copy what has happened so far.

use crate::error::{Error, say};
use muster_fabric::router::LOST_ON_THE_WAY;
use muster_job::Driver;
use muster_message::WorldId;
use muster_model::placement::HostSlots;
use muster_model::resources::JobId;
use muster_model::{EnvChange, Grace, Request, hostlist, printable, signal};
use muster_node::{machine, sys::signals};
use serde::{Deserialize, Serialize};
use std::os::unix::process::CommandExt;
use std::time::{Duration, Instant};
use std::{env, process, thread};

const VARIABLE: &str = "MUSTER_RESTART";

/// What an attempt knows of those before it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Attempt {
    /// That of the command, so that a launch inside a rank does not take the variable for its own.
    pid: u32,
    earlier: u32,
    last_status: u8,
    /// How long the earlier attempts have run.
    spent: Duration,
    /// The ranks of each program.
    counts: Vec<u32>,
    lost_hosts: Vec<String>,
    /// The pool's job that the last attempt was.
    pub last_job: Option<JobId>,
}

impl Attempt {
    pub fn current() -> Self {
        let told = env::var(VARIABLE).ok().and_then(|text| serde_json::from_str::<Self>(&text).ok());
        told.filter(|attempt| attempt.pid == process::id()).unwrap_or_default()
    }

    /// Tells the ranks which attempt this is, and keeps the output of the earlier ones.
    pub fn name(&self, request: &mut Request) {
        request.name_attempt(self.earlier + 1);
        if self.earlier > 0 {
            request.env.push(EnvChange::Unset(VARIABLE.into()));
            request.stdio.append = true;
        }
    }

    /// Asks for the same ranks as before, on the hosts and in the time that are left.
    pub fn adjust(&self, request: &mut Request) {
        self.name(request);
        if self.earlier == 0 {
            return;
        }
        request.warnings.clear();
        // Advice that repeats the command line would name the lost hosts.
        request.placement.typed = None;
        // A limit of zero would read as none.
        let left = |limit: Duration| Duration::from_millis(limit.saturating_sub(self.spent).as_millis().max(1) as u64);
        request.supervision.time_limit = request.supervision.time_limit.map(left);
        if self.lost_hosts.is_empty() {
            return;
        }
        let is_selected = request.asks_for_resources();
        for (app, &count) in request.apps.iter_mut().zip(&self.counts) {
            app.count = Some(count);
            if is_selected {
                app.resources.demand.required.retain(|host| !self.lost_hosts.contains(host));
                app.resources.demand.excluded.extend_from_slice(&self.lost_hosts);
            }
        }
        let lists = request.apps.iter_mut().map(|app| &mut app.placement.hosts).chain([&mut request.placement.hosts]);
        // An empty list would stand for this machine, so `check` refuses one that has only lost hosts.
        for hosts in lists.filter(|hosts| !self.are_all_lost(hosts)) {
            hosts.retain(|host| !self.lost_hosts.contains(&host.name));
        }
    }

    fn are_all_lost(&self, hosts: &[HostSlots]) -> bool {
        !hosts.is_empty() && hosts.iter().all(|host| self.lost_hosts.contains(&host.name))
    }

    pub fn check(&self, request: &Request) -> Result<(), Error> {
        if request.apps.iter().any(|app| self.are_all_lost(request.hosts_of(app))) {
            return Err(Error::refused("no host is left for a program"));
        }
        Ok(())
    }

    /// An attempt that cannot start leaves the command with the status of the last one that has run.
    pub fn explain(&self, error: Error) -> Error {
        if self.earlier == 0 {
            return error;
        }
        say("the launch cannot start again:");
        error.with_status(self.last_status)
    }
}

/// An attempt that has failed.
#[derive(Debug)]
pub struct Failure {
    pub status: u8,
    restarts: u32,
    next: Attempt,
    /// How long ranks on a lost host may still run.
    remnants_last: Duration,
}

impl Failure {
    pub fn of(driver: &Driver, restarts: u32) -> Self {
        let (job, mut next) = (&driver.job, Attempt::current());
        let status = job.verdict().status();
        let world = job.world(WorldId(0));
        next.counts = vec![0; world.programs.len()];
        for (app, ranks) in world.map.app_runs() {
            next.counts[app.index()] += ranks.len() as u32;
        }
        let mut remnants_last = Duration::ZERO;
        for lost in job.verdict().lost_hosts().filter(|lost| !machine::is_own(&lost.host)) {
            let is_behind_another = lost.reason.starts_with(LOST_ON_THE_WAY);
            let lag = muster_io::lag_of_cut_off_side(job.setup().settings.hosts.host_timeout);
            remnants_last = remnants_last.max(Grace::ORPHANED + if lost.was_silent { lag } else { Duration::ZERO });
            next.lost_hosts.extend((!is_behind_another).then(|| lost.host.clone()));
        }
        let spent = next.spent + driver.elapsed(Instant::now());
        let next = Attempt { pid: process::id(), earlier: next.earlier + 1, last_status: status, spent, ..next };
        Self { status, restarts, next, remnants_last }
    }

    pub fn note_job(&mut self, job: JobId) {
        self.next.last_job = Some(job);
    }

    /// Returns only if no restart is left, or none can be made.
    pub fn start_again(&self) {
        let Attempt { earlier, lost_hosts, .. } = &self.next;
        if *earlier > self.restarts {
            return;
        }
        let without = printable(hostlist::fold(lost_hosts.iter().map(String::as_str)));
        let without = if without.is_empty() { without } else { format!(" without {without}") };
        say(format!("starting again{without}: attempt {} of {}", earlier + 1, self.restarts + 1));
        // The front has caught them. One that has come meanwhile ends the command now.
        signals::unblock(&[&signal::ENDING[..], &[signal::TSTP]].concat());
        // Two attempts must not write one checkpoint.
        thread::sleep(self.remnants_last);
        let mut words = env::args_os();
        let mut command = process::Command::new("/proc/self/exe");
        command.arg0(words.next().unwrap_or_default()).args(words);
        let error = command.env(VARIABLE, serde_json::json!(self.next).to_string()).exec();
        say(format!("the launch cannot start again: {error}"));
    }
}
