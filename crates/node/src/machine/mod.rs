//! What this machine is made of.

mod sysfs;

pub use sysfs::{TopologyError, read_topology};

use muster_model::Topology;
use std::path::Path;

pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// The part of this machine that the process may run on. The affinity mask already lies inside the cpuset.
pub fn topology() -> Result<Topology, TopologyError> {
    let mask = rustix::thread::sched_getaffinity(None).map_err(|error| TopologyError::Affinity(error.into()))?;
    let allowed = (0..rustix::thread::CpuSet::MAX_CPU).filter(|&cpu| mask.is_set(cpu)).map(|cpu| cpu as u32).collect();
    Ok(read_topology(Path::new("/sys"))?.restricted(&allowed))
}
