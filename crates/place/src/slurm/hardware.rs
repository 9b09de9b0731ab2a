//! Between the selector's regular nodes and real machines.

use crate::bind::Devices;
use muster_model::placement::GpuRequest;
use muster_model::resources::{Device, GPU, Megabytes, NodeKind};
use muster_model::{CpuSet, Gpu, GpuVendor, Level, Topology};

/// A machine as the selector counts it. Unequal sockets count as one, and where cores differ in their threads, each
/// has as many as the narrowest. The GPUs are those that `gpus` leaves visible.
pub fn kind_of(topology: &Topology, memory: Megabytes, gpus: &GpuRequest) -> NodeKind {
    let cores = topology.objects(Level::Core);
    let threads = cores.iter().map(|core| core.cpus.len()).min().unwrap_or(1);
    let sizes =
        topology.objects(Level::Package).iter().map(|package| topology.touched_by(Level::Core, &package.cpus).count());
    let sizes: Vec<usize> = sizes.collect();
    let sockets =
        if sizes.iter().all(|size| size * sizes.len() == cores.len()) { sizes.len().max(1) as u32 } else { 1 };
    let mut kind = NodeKind::new(sockets, cores.len().max(1) as u32 / sockets, threads, memory);

    let visible = Devices::new(topology, gpus);
    for (index, real) in (0..).zip(visible.indexes(&(0..visible.count()).collect())) {
        let near =
            topology.gpus().get(real as usize).into_iter().flat_map(|gpu| topology.touched_by(Level::Core, &gpu.cpus));
        let cpus: CpuSet = near.flat_map(|core| core * threads..(core + 1) * threads).collect();
        let cpus = Some(cpus).filter(|cpus| !cpus.is_empty() && cpus.len() < kind.cpus());
        kind.devices.push(Device { cpus, ..Device::whole(GPU, None, index) });
    }
    kind
}

/// A machine that is just as the kind says.
pub fn topology_of(kind: &NodeKind) -> Topology {
    let mut topology = Topology::uniform(kind.sockets, kind.cores_per_socket, kind.threads_per_core);
    let gpu = |device: &Device| Gpu::new(GpuVendor::Nvidia, None, device.cpus.clone().unwrap_or(kind.all_cpus()));
    topology.set_gpus(kind.devices.iter().filter(|device| device.name == GPU).map(gpu).collect());
    topology
}

/// The OS indexes behind each of a node's logical CPU ids.
pub(super) struct CpuMap(Vec<CpuSet>);

impl CpuMap {
    /// Core goes to core, or else thread to thread. `None` if the machine has too few of both.
    pub fn new(kind: &NodeKind, topology: &Topology) -> Option<Self> {
        let width = kind.threads_per_core as usize;
        let Some(cores) = topology.objects(Level::Core).get(..kind.cores() as usize) else {
            let threads = topology.objects(Level::HwThread).get(..kind.cpus() as usize)?;
            return Some(Self(threads.iter().map(|thread| thread.cpus.clone()).collect()));
        };
        let split =
            |cpus: &CpuSet, thread: usize| cpus.iter().skip(thread % cpus.len() as usize).step_by(width).collect();
        Some(Self(cores.iter().flat_map(|core| (0..width).map(|thread| split(&core.cpus, thread))).collect()))
    }

    pub fn of(&self, logical: impl IntoIterator<Item = u32>) -> CpuSet {
        logical.into_iter().filter_map(|cpu| self.0.get(cpu as usize)).collect()
    }
}
