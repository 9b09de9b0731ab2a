//! What a pool is started with.

pub use crate::keeper::protocol::*;

use crate::nodes::PoolHosts;
use muster_model::resources::Cluster;
use muster_model::{HostSettings, Remote};
use serde::{Deserialize, Serialize};
use std::{net::IpAddr, path::PathBuf, time::Duration};

/// A cluster file, and what it says. It may describe no node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Description {
    pub path: PathBuf,
    pub cluster: Cluster,
}

/// What `muster pool start` was told.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PoolConfig {
    pub wanted: PoolHosts,
    /// A job that the nodes cannot hold waits for others to join.
    pub awaits_nodes: bool,
    pub remote: Remote,
    pub settings: HostSettings,
    pub description: Option<Description>,
    /// Where other hosts may dial the pool.
    pub addresses: Vec<IpAddr>,
    /// How long running jobs go on without a controller.
    pub linger: Duration,
    /// Stop after so long without a job or a request.
    pub idle_timeout: Option<Duration>,
    /// Start no job: the pool is only to be stopped.
    pub is_closing: bool,
    /// Go on with what can be read of a damaged journal.
    pub accepts_loss: bool,
}
