//! The life of a run in the keeper: from its adding, through each turn in which it is touched, to its verdict.

use super::{KeeperAction, KeeperCore};
use crate::journal::format::EndCause;
use crate::keeper::files::{FileResult, FileTask, RoomQuestion};
use crate::keeper::hosts::{self, Via};
use crate::keeper::protocol::{KeeperEvent, ToFront, ToWorker, Verdict};
use crate::keeper::run::{ActiveRun, RunAction};
use muster_message::{JobKey, Report};
use muster_model::resources::RunId;
use muster_model::{NodeId, SignalTarget};

impl KeeperCore {
    pub(super) fn add(&mut self, key: JobKey, run: ActiveRun) {
        if let Some(parent) = run.parent {
            self.change(parent, |parent| parent.steps.push(key));
        } else {
            self.keys.insert(run.id, key);
        }
        self.runs.insert(key, run);
        self.touched.insert(key);
    }

    /// Changes the run, unless it has ended.
    pub(super) fn change(&mut self, key: JobKey, change: impl FnOnce(&mut ActiveRun)) {
        if let Some(run) = self.runs.get_mut(&key) {
            change(run);
            self.touched.insert(key);
        }
    }

    /// Changes a run, and the launches inside it.
    pub(super) fn change_with_steps(&mut self, id: RunId, mut change: impl FnMut(&mut ActiveRun)) {
        let Some(&key) = self.keys.get(&id) else { return };
        self.change(key, &mut change);
        self.change_steps(key, change);
    }

    fn change_steps(&mut self, key: JobKey, mut change: impl FnMut(&mut ActiveRun)) {
        for step in self.runs[&key].steps.clone() {
            self.change(step, &mut change);
        }
    }

    pub(super) fn signal(&mut self, id: RunId, signal: i32, target: SignalTarget) {
        let Some(&key) = self.keys.get(&id) else { return };
        match target {
            SignalTarget::Shell => self.change(key, |run| run.signal_leaders(signal)),
            SignalTarget::All => self.change(key, |run| run.signal(signal)),
            // A launch inside a step has no number, and gets the signal from that step's rank.
            SignalTarget::Steps | SignalTarget::Step(_) => self.change_steps(key, |step| {
                if step
                    .step_number
                    .is_some_and(|number| [SignalTarget::Steps, SignalTarget::Step(number)].contains(&target))
                {
                    step.signal(signal);
                }
            }),
        }
    }

    /// Tells the fabrics which hosts the run's nodes are. They must be among those of its grant.
    pub(super) fn place(&mut self, key: JobKey, names: Vec<String>) {
        let Some(run) = self.runs.get_mut(&key) else { return };
        run.routes = names.iter().map(|name| self.hosts.find(name).route).collect();
        run.place(names);
        // Each fabric is told of all the nodes, and is sent orders only for its own.
        for via in hosts::fabrics(&run.routes) {
            let hosts = run.routes.iter().map(|route| route.host).collect();
            self.actions.push(KeeperAction::TellHosts(via, ToWorker::Open(key, hosts)));
        }
    }

    pub(super) fn take_report(&mut self, key: JobKey, node: NodeId, report: Report) {
        let route = self.runs.get(&key).and_then(|run| run.routes.get(node.index()));
        if let (Report::Terminated, Some(route)) = (&report, route) {
            self.let_leave(route.via);
        }
        let now = self.now;
        let wall_clock = self.wall_clock;
        self.change(key, |run| match report {
            Report::Measured(view) => run.keep_measurement(node, view, wall_clock),
            report => run.hear(node, report, now),
        });
    }

    pub(super) fn take_file_result(&mut self, key: JobKey, result: FileResult) {
        if let FileResult::Room(answer) = &result {
            self.floods.retain(|flood| !answer.ended_floods.contains(flood));
            self.floods.extend(answer.new_flood.clone().filter(|flood| !self.floods.contains(flood)));
        }
        let now = self.now;
        self.change(key, |run| run.take_file_result(result, now));
    }

    pub(super) fn advance_runs(&mut self) {
        self.touched.extend(self.timers.iter().take_while(|(at, _)| *at <= self.now).map(|&(_, key)| key));
        self.touched.append(&mut self.following);
        // A run's key is higher than the keys of those that it follows, so it sees what has just become of them.
        while let Some(key) = self.touched.pop_first() {
            if self.runs.contains_key(&key) {
                self.launch_if_ready(key);
                self.advance_run(key);
            }
        }
    }

    fn launch_if_ready(&mut self, key: JobKey) {
        let run = &self.runs[&key];
        let Some(prepared) = run.prepared() else { return };
        let is_opening = |other: JobKey| self.runs.get(&other).is_some_and(ActiveRun::is_opening_files);
        if prepared.shared_files.first_users().into_iter().any(is_opening) {
            self.following.insert(key);
            return;
        }
        let log = self.config.folder.log_of(run.id);
        self.place(key, prepared.launch.places.iter().map(|place| place.host.clone()).collect());
        self.runs.get_mut(&key).expect("it was just seen").launch(key, log, self.now);
    }

    fn advance_run(&mut self, key: JobKey) {
        let now = self.now;
        let run = self.runs.get_mut(&key).expect("the caller has seen it");
        if let Some(at) = run.timer.take() {
            self.timers.remove(&(at, key));
        }
        run.tick(now);
        // No report will come from a host that was lost before the run's shepherd there was asked for.
        let gone = run.open_nodes(|host| self.hosts.find(host).is_lost());
        run.check_remnants(&self.hosts, self.config.host_timeout, now);
        let is_over = run.is_over(now);
        let is_closed = is_over && run.steps.is_empty() && !run.awaits_remnants() && run.close(now);
        let has_timed_out = run.has_timed_out();
        if !is_closed && let Some(at) = run.deadline() {
            run.timer = Some(at);
            self.timers.insert((at, key));
        }
        for action in run.take_actions() {
            self.carry_out(key, action);
        }
        for node in gone {
            self.take_report(key, node, Report::Lost("it is out of reach".into()));
        }
        if is_over {
            self.leave_meeting(key);
        }
        if is_closed {
            self.finish(key);
        } else if has_timed_out {
            self.change_steps(key, |step| step.halt_for(EndCause::TimedOut));
        } else if is_over {
            self.change_steps(key, |step| step.halt(EndCause::Cancelled, "the job around it has ended".into()));
        }
    }

    fn carry_out(&mut self, key: JobKey, action: RunAction) {
        let run = &self.runs[&key];
        let task = match action {
            RunAction::Order(to, order) => {
                let send = |via, message| self.actions.push(KeeperAction::TellHosts(via, message));
                return hosts::split_order(key, &run.routes, to, order, send);
            }
            RunAction::Tell(front, message) => return self.tell_front(front, message),
            RunAction::Meet(call) => return self.serve_meeting(key, call),
            RunAction::Signal(signal, target) => return self.signal(run.id, signal, target),
            RunAction::Stacks(asker, lines) => return self.take_stacks(asker, key, lines),
            RunAction::Note(what) => return self.actions.push(KeeperAction::Note(format!("job {} {what}", run.id))),
            RunAction::Files(task) => task,
            RunAction::CheckRoom(own) => {
                let others = self.runs.iter().filter(|(other, _)| **other != key);
                let running = others.filter_map(|(_, run)| run.named_files()).cloned().collect();
                FileTask::CheckRoom(RoomQuestion { own, running, floods: self.floods.clone() })
            }
        };
        self.actions.push(KeeperAction::Files(task.lane(run.id, key), key, task));
    }

    fn finish(&mut self, key: JobKey) {
        let Some(run) = self.runs.remove(&key) else { return };
        for via in hosts::fabrics(&run.routes) {
            self.actions.push(KeeperAction::TellHosts(via, ToWorker::Forget(key)));
        }
        if let Some(front) = run.front() {
            self.tell_front(front, ToFront::Released);
        }
        if let Some(parent) = run.parent {
            self.change(parent, |parent| parent.end_step(key, &run));
            self.release_step(parent, key, run);
        } else if self.keys.get(&run.id) == Some(&key) {
            self.keys.remove(&run.id);
            if let (Some(front), Some(attach_token), Some(refusal)) = (run.front(), run.attach_token, run.refusal()) {
                self.let_wait(front, attach_token, Some(refusal.clone()));
            }
            // An allocation that is ended by force may lose its agents a moment before the rest.
            let is_ending =
                |via: Via| self.hosts.leaving.contains(&via) || via.is_some_and(|it| !self.workers.contains(&it));
            let blame = run.blame(|via| self.is_stopping || is_ending(via));
            let remnant = run.remnant(self.now, self.wall_clock);
            self.deliver(Verdict { blame, remnant, ..run.verdict(self.wall_clock) });
        }
    }

    pub(super) fn deliver(&mut self, verdict: Verdict) {
        self.tell_controller(KeeperEvent::Ended(verdict.clone()));
        self.verdicts.insert(verdict.run, verdict);
    }
}
