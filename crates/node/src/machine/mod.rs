//! What this machine is made of, and which of its cores the user's jobs hold.

pub mod claims;
mod gpus;
pub mod hwloc;
pub mod memory;
mod names;
mod sysfs;
#[cfg(test)]
mod tests;

pub use names::is_own;

use crate::sys;
use muster_model::{CpuSet, GpuVendor, Topology, printable};
use rustix::process::Pid;
use std::io;
use std::path::{Path, PathBuf};

/// Why a machine's topology is not known.
#[derive(Debug, thiserror::Error)]
pub enum TopologyError {
    #[error("cannot read the list of CPUs in {}: {source}; mount sysfs, or name a whole topology with --topology", printable(.path))]
    Unreadable { path: PathBuf, source: io::Error },
    #[error("cannot read the topology '{}': {}; write one with 'lstopo --of xml'", printable(.path), printable(.problem))]
    BadFile { path: PathBuf, problem: String },
    #[error("cannot read the affinity mask: {0}")]
    Affinity(io::Error),
}

pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// The CPUs on which the process may run; `None` stands for this one.
pub(crate) fn affinity(pid: Option<Pid>) -> io::Result<CpuSet> {
    sys::affinity::get(pid)
}

/// Keeps this thread, and what it starts, to these CPUs.
pub fn move_to(cpus: &CpuSet) -> io::Result<()> {
    sys::affinity::set(cpus)
}

/// The part of this machine that the process may run on. The affinity mask already lies inside the cpuset.
pub fn topology() -> Result<Topology, TopologyError> {
    let allowed = affinity(None).map_err(TopologyError::Affinity)?;
    Ok(sysfs::read(Path::new("/sys"), sysfs::SysfsKind::Kernel)?.restricted(&allowed))
}

/// As [`topology`], and if asked with the GPUs that the process may open and the variables that hide some.
/// Looking for them takes time.
pub fn survey(with_gpus: bool) -> Result<Topology, TopologyError> {
    let mut topology = topology()?;
    if with_gpus {
        let variables = gpu_variables();
        let mut gpus = gpus::usable(Path::new("/"), &topology.cpus());
        if gpus.is_empty() && muster_batch::job::is_in_job() {
            gpus = gpus::granted(&variables, &topology.cpus());
        }
        topology.set_gpus(gpus);
        topology.set_gpu_variables(variables);
    }
    Ok(topology)
}

/// Those that are set for this process.
pub fn gpu_variables() -> muster_model::GpuVariables {
    let value = |name: &str| Some((name.to_owned(), std::env::var_os(name)?.to_string_lossy().into_owned()));
    GpuVendor::all_variables().filter_map(value).collect()
}

/// Reads an hwloc XML file, or a copy of `/sys`.
pub fn read_topology(path: &Path) -> Result<Topology, TopologyError> {
    if !path.is_dir() {
        return hwloc::read(path).map_err(|problem| TopologyError::BadFile { path: path.into(), problem });
    }
    let mut topology = sysfs::read(path, sysfs::SysfsKind::Copy)?;
    topology.set_gpus(gpus::on_bus(path, &topology.cpus()).into_iter().map(|(_, gpu)| gpu).collect());
    Ok(topology)
}
