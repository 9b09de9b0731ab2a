//! What agents say to each other. All of them run the same binary, so the encoding needs no version of its own.

use muster_batch::slurm::StepTask;
use muster_message::{JobKey, Order, RangeSet, Report};
use muster_model::{Environment, HostSettings, NodeId, Topology};
use muster_node::{limits::Limits, marker::PoolIdentity};
use serde::{Deserialize, Serialize};
use std::{ffi::OsString, net::SocketAddr, rc::Rc, time::Duration};

muster_model::id! {
    /// A host's place among all that a fabric has been asked to reach.
    HostId
}

/// What holds for every agent of a fabric.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct AgentConfig {
    pub settings: HostSettings,
    /// Looking for GPUs takes time, so topologies hold them only on request.
    pub wants_gpus: bool,
    /// Topologies hold the memory that jobs may use.
    pub wants_memory: bool,
    /// A pool's agents keep their shepherds for later jobs, and its lost hosts are reached again.
    pub pool: Option<PoolIdentity>,
    /// The environment of the srun that has started the agents. The fabric fills it in.
    pub exported: Option<Environment>,
}

/// How a link to a host's agent comes about.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum AgentRoute {
    /// A command that runs what follows it on the host, with its stdin and stdout connected.
    Login(Vec<OsString>),
    /// The host's agent runs already, and listens here.
    Dial(SocketAddr),
}

/// A host that is yet to be reached.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Target {
    pub host: HostId,
    pub name: String,
    pub way: AgentRoute,
}

/// From the root towards the hosts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Down {
    /// The first message on a link: who the agent is, and whom it must reach.
    Assign {
        host: HostId,
        name: String,
        below: Vec<Target>,
        agent_config: AgentConfig,
    },
    /// Says where some of a job's nodes are, ahead of the first order for them.
    Open {
        job: JobKey,
        nodes: Vec<(NodeId, HostId)>,
    },
    Order {
        job: JobKey,
        to: RangeSet,
        order: Rc<Order>,
    },
    /// End the job, and say no more of it.
    Abandon(JobKey),
    /// With the beats for which the sender has not heard of the root, so that a cut-off branch gives up all at once.
    Beat(u32),
    /// No beat will come until the next message.
    Pause,
}

/// From the hosts towards the root.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Up {
    Ready {
        host: HostId,
        topology: Box<Topology>,
        limits: Limits,
    },
    /// No link to `host` came about, so the hosts that were to lie below it have not been tried.
    Unreachable {
        host: HostId,
        below: Vec<HostId>,
        reason: String,
    },
    /// The link to `host` has failed, and with it those below. The jobs there have been told.
    Lost {
        host: HostId,
        below: Vec<HostId>,
        reason: String,
        /// How long the agents there may go on without knowing. Zero if the link has worked until it was closed.
        unaware_for: Duration,
    },
    /// The link to the first of these hosts, behind which the others lie, has fallen silent.
    Silent(Vec<HostId>),
    /// The silence of the link to this host is over.
    Heard(HostId),
    /// No process of an earlier agent of the pool is left on the host.
    Alone(HostId),
    Report {
        job: JobKey,
        node: NodeId,
        report: Report,
    },
    /// A batch system has sent SIGTERM to the host's agent.
    Terminated(HostId),
    Beat,
}

/// What an agent that an engine has started says when it dials the root.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Greeting {
    /// Its `HostId` in digits, or the name that the engine has for its host.
    pub who: String,
    /// Where a parent other than the root can dial it.
    pub address: Option<SocketAddr>,
    /// The name of its machine, if that is not the one that it was meant for.
    pub wrong_host: Option<String>,
    /// Its part of a step whose nodes Slurm has chosen.
    pub step: Option<StepTask>,
}
