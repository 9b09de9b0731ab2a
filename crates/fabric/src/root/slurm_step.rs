//! Agents in a step whose nodes Slurm chooses, and for which it may make the launch wait.

use super::{Fabric, FabricHost, LOOPBACK};
use crate::dial_in::{DialInLauncher, ExpectedAgents};
use crate::engine::Engine;
use crate::protocol::{HostId, Target};
use muster_io::wait_for;
use muster_model::signal;
use muster_node::sys::signals::{self, Signals};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

/// A step that has not started after so long is taken to wait for others.
const NOTICE_AFTER: Duration = Duration::from_secs(2);

/// What to ask srun for.
pub struct StepRequest<'a> {
    pub engine: Engine,
    pub flags: &'a [String],
    /// The job's number of nodes.
    pub most_hosts: usize,
    /// If it runs on this machine alone, the caller's own GPU variables hold and not the step's.
    pub keeps_callers_gpus: bool,
    /// Is called once, if the step takes long to start.
    pub announce_wait: &'a mut dyn FnMut(),
}

/// A step that Slurm has started.
#[derive(Debug)]
pub struct SlurmStep {
    pub number: u32,
    pub nodes: Vec<SlurmStepNode>,
}

/// What a step has of one node, whose agent has dialled in.
#[derive(Debug)]
pub struct SlurmStepNode {
    pub host: HostId,
    pub name: String,
    pub tasks: u32,
    pub cpus: u32,
}

/// Why a step has no agents.
#[derive(Debug)]
pub enum StepFailure {
    /// None of them has come.
    NoStep(String),
    /// Some are missing.
    NoAgents(String),
}

impl Fabric {
    /// Waits for as long as Slurm holds the step back. Each of its hosts then ends in `Ready` or `Lost`.
    pub fn start_step(&mut self, request: StepRequest) -> Result<SlurmStep, StepFailure> {
        let StepRequest { mut engine, flags, most_hosts, keeps_callers_gpus, announce_wait } = request;
        if engine.own_node.is_some() {
            engine.remote.interface = Some(LOOPBACK.into());
        }
        engine.locate(&std::env::var_os("PATH").unwrap_or_default()).map_err(StepFailure::NoStep)?;
        let expected_agents = ExpectedAgents::SlurmStep { flags, first: HostId(self.hosts.len() as u32) };
        let dial_in = self.open_dial_in(&engine, most_hosts, expected_agents, None).map_err(StepFailure::NoStep)?;
        let (dial_in, targets) = await_agents(dial_in, self.settings().start_timeout, announce_wait)?;

        let own_node = muster_batch::slurm::own_node().filter(|_| keeps_callers_gpus && targets.len() == 1);
        let mut step = SlurmStep { number: 0, nodes: Vec::new() };
        for (target, task) in targets.iter().zip(dial_in.step_tasks()) {
            let name = target.name.clone();
            self.hosts
                .push(FabricHost { is_own_step: own_node.as_ref() == Some(&name), ..FabricHost::new(name.clone()) });
            step.number = task.step;
            step.nodes.push(SlurmStepNode { host: target.host, name, tasks: task.tasks, cpus: task.cpus });
        }
        self.add_dial_in(dial_in).map_err(StepFailure::NoAgents)?;
        self.branch_out(targets, self.settings().fanout, Instant::now());
        Ok(step)
    }
}

/// A signal that ends this process withdraws the step first, which would otherwise start once the others have ended.
fn await_agents(
    mut dial_in: DialInLauncher,
    start_timeout: Duration,
    announce_wait: &mut dyn FnMut(),
) -> Result<(DialInLauncher, Vec<Target>), StepFailure> {
    let ending: Vec<_> = signal::ENDING.into_iter().filter(|&number| !signals::is_ignored(number)).collect();
    let caught = Signals::catch(&ending).map_err(|error| StepFailure::NoStep(error.to_string()))?;
    let mut notice_at = Some(Instant::now() + NOTICE_AFTER);
    let mut give_up_at = None;
    let failure = loop {
        wait_for(
            [dial_in.as_fd(), caught.as_fd()],
            [dial_in.deadline(), notice_at, give_up_at].into_iter().flatten().min(),
        );
        if let Some(caught) = caught.take() {
            dial_in.close(false);
            signals::suffer(caught.signal);
            return Err(StepFailure::NoAgents("a signal has ended the wait for the step".into()));
        }
        let now = Instant::now();
        let targets = dial_in.poll(now).complete;
        if !targets.is_empty() {
            signals::unblock(&ending);
            return Ok((dial_in, targets));
        }
        let has_started = dial_in.step_tasks().next().is_some();
        if let Some(problem) = dial_in.step_failure() {
            let failure = if has_started { StepFailure::NoAgents } else { StepFailure::NoStep };
            break failure(format!("cannot start a step: {problem}"));
        } else if has_started {
            notice_at = None;
            if *give_up_at.get_or_insert(now + start_timeout) <= now {
                let problem = super::waiting::no_answer(start_timeout);
                break StepFailure::NoAgents(format!("cannot reach some of the step's nodes: {problem}"));
            }
        } else if notice_at.take_if(|at| *at <= now).is_some() {
            announce_wait();
        }
    };
    dial_in.close(false);
    signals::unblock(&ending);
    Err(failure)
}
