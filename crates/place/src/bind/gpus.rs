//! Which GPUs a job may use, which of them each rank gets, and how its runtime is told.

use super::OnHost;
use crate::Refusal;
use crate::hosts::JobHosts;
use muster_model::placement::{GpuRequest, ListedGpu};
use muster_model::{CpuSet, EnvChange, Gpu, GpuVariables, GpuVendor, Topology};
use std::ops::Range;

#[derive(Clone, Debug)]
struct VisibleGpu {
    /// Its place among the machine's GPUs, if that is known.
    index: Option<u32>,
    /// What selects it in the variable.
    name: String,
}

/// The GPUs of a machine that the user's own variables leave visible, in the order that those give.
#[derive(Clone, Debug, Default)]
pub struct Devices {
    vendor: Option<GpuVendor>,
    visible: Vec<VisibleGpu>,
    /// The variable through which ranks get theirs.
    variable: &'static str,
    /// Its value, if the user has set it.
    inherited: Option<String>,
    /// How the devices were counted, if the machine's cards have tiles.
    hierarchy: Option<&'static str>,
}

const CARDS: &str = "COMPOSITE";
const TILES: &str = "FLAT";

/// Whether cards or tiles are the devices. A mask means what the variables beside it say.
fn hierarchy(own: &GpuVariables, request: &GpuRequest) -> &'static str {
    let mask = GpuVendor::Intel.variables()[0][0];
    let sources = match own.contains_key(mask) {
        true => [&request.assigned, own, own],
        false => [&request.assigned, &request.inherited, own],
    };
    let names_a_tile = sources.iter().find_map(|source| source.get(mask)).is_some_and(|mask| mask.contains('.'));
    match sources.iter().find_map(|source| source.get(GpuVendor::HIERARCHY)) {
        Some(value) if value == CARDS => CARDS,
        None if names_a_tile => CARDS,
        _ => TILES,
    }
}

/// All of the machine's devices, as their runtime lists them.
fn all_devices(gpus: &[Gpu], counts_tiles: bool) -> Vec<VisibleGpu> {
    // Beside instances of MIG, the runtime's numbers mean nothing.
    let goes_by_uuid = gpus.iter().any(Gpu::is_mig_instance);
    let mut devices = Vec::new();
    for (index, gpu) in (0..).zip(gpus) {
        for _ in 0..if counts_tiles { gpu.tiles } else { 1 } {
            let name = gpu.uuid.clone().filter(|_| goes_by_uuid).unwrap_or_else(|| devices.len().to_string());
            devices.push(VisibleGpu { index: Some(index), name });
        }
    }
    devices
}

impl Devices {
    pub fn new(topology: &Topology, request: &GpuRequest) -> Self {
        let gpus = topology.gpus();
        let own = topology.gpu_variables().unwrap_or(&request.inherited);
        let value_of = |name: &'static str| Some((name, request.assigned.get(name).or(own.get(name))?));
        let Some(vendor) = gpus.first().map(|gpu| gpu.vendor) else { return Self::default() };
        let hierarchy = gpus.iter().any(|gpu| gpu.tiles > 1).then(|| hierarchy(own, request));
        let visible = all_devices(gpus, hierarchy == Some(TILES));
        let variable = vendor.variables()[0][0];
        let mut devices = Self { vendor: Some(vendor), visible, variable, inherited: None, hierarchy };
        for layer in vendor.variables() {
            if let Some((variable, value)) = layer.iter().find_map(|name| value_of(name)) {
                // As in the runtimes, the list ends at the first entry that names no device.
                let visible = value.split(',').map_while(|name| devices.named(name.trim(), gpus)).collect();
                devices = Self { visible, variable, inherited: Some(value.clone()), ..devices };
            }
        }
        devices
    }

    /// As [`Self::new`], for a host of which a selector has counted `count` GPUs. A pool has counted its hosts' cards or
    /// tiles once for all jobs, whatever their variables say.
    pub fn as_counted(topology: &Topology, request: &GpuRequest, count: usize) -> Self {
        let devices = Self::new(topology, request);
        if devices.hierarchy.is_none() || devices.visible.len() == count {
            return devices;
        }
        let mut request = request.clone();
        request.assigned.remove(GpuVendor::HIERARCHY);
        request.inherited.remove(GpuVendor::HIERARCHY);
        Self::new(topology, &request)
    }

    /// The position of a GPU that the user has listed.
    fn position(&self, listed: ListedGpu) -> Option<u32> {
        let Some(tile) = listed.tile else { return (listed.number < self.count()).then_some(listed.number) };
        let cards = self.visible.chunk_by(|a, b| a.index == b.index);
        let before: usize = cards.clone().take(listed.number as usize).map(<[_]>::len).sum();
        let card = cards.into_iter().nth(listed.number as usize)?;
        ((tile as usize) < card.len()).then_some(before as u32 + tile)
    }

    /// An entry is a number, a number with a tile as in `0.1`, or the start of a UUID.
    fn named(&self, name: &str, gpus: &[Gpu]) -> Option<VisibleGpu> {
        let has_name = |gpu: &Gpu| gpu.uuid.as_ref().is_some_and(|uuid| uuid.starts_with(name));
        let index = match name.split('.').next()?.parse::<usize>() {
            Ok(position) => self.visible.get(position)?.index,
            Err(_) if name.starts_with("GPU-") || name.starts_with("MIG-") => {
                gpus.iter().position(has_name).map(|at| at as u32)
            }
            Err(_) => return None,
        };
        Some(VisibleGpu { index, name: name.into() })
    }

    pub fn count(&self) -> u32 {
        self.visible.len() as u32
    }

    /// The machine's numbers for the GPUs at these positions; the positions themselves where those are unknown.
    pub fn indexes(&self, own: &CpuSet) -> Vec<u32> {
        own.iter().map(|position| self.visible[position as usize].index.unwrap_or(position)).collect()
    }

    pub fn env(&self, own: &CpuSet, reachable: bool) -> Vec<EnvChange> {
        let names = |positions: &mut dyn Iterator<Item = u32>| {
            positions.map(|position| &*self.visible[position as usize].name).collect::<Vec<_>>().join(",")
        };
        let others = (0..self.count()).filter(|&position| reachable && !own.contains(position));
        let mut env = vec![
            EnvChange::set(self.variable, names(&mut own.iter().chain(others))),
            EnvChange::set("MUSTER_GPUS", names(&mut own.iter())),
        ];
        // A new order would change what the user's own numbers mean.
        let order = self.vendor.filter(|_| self.inherited.is_none()).and_then(GpuVendor::pci_order);
        env.extend(order.map(|(name, value)| EnvChange::set(name, value)));
        env.extend(self.hierarchy.map(|hierarchy| EnvChange::set(GpuVendor::HIERARCHY, hierarchy)));
        env
    }
}

pub fn too_few_gpus(asked: u64, hosts: Range<usize>, job_hosts: &JobHosts) -> Refusal {
    let devices = || hosts.clone().map(|host| &job_hosts.shape_of(host).gpus);
    let hidden = devices().find_map(|devices| {
        Some(format!(" under {}={}", devices.variable, muster_model::printable(devices.inherited.as_ref()?)))
    });
    Refusal::TooFewGpus {
        asked,
        available: devices().map(|devices| u64::from(devices.count())).sum(),
        hosts: if hosts.len() == 1 { job_hosts.name_of(hosts.start) } else { format!("the {} hosts", hosts.len()) },
        hidden: hidden.unwrap_or_default(),
    }
}

impl OnHost<'_> {
    /// The usable hardware threads beside these GPUs; all of them if there are none.
    pub(super) fn threads_beside(&self, gpus: impl IntoIterator<Item = u32>) -> CpuSet {
        let near = gpus.into_iter().map(|gpu| self.locality(gpu)).collect::<CpuSet>();
        let near = near.intersection(&self.shape.whole.threads);
        if near.is_empty() { self.shape.whole.threads.clone() } else { near }
    }

    fn locality(&self, gpu: u32) -> &CpuSet {
        match self.shape.gpus.visible[gpu as usize].index {
            Some(index) => &self.shape.topology.gpus()[index as usize].cpus,
            None => &self.shape.whole.threads,
        }
    }

    fn give_listed_gpus(&mut self) -> Result<(), Refusal> {
        let devices = &self.shape.gpus;
        let position = |&gpu: &ListedGpu| {
            devices.position(gpu).ok_or_else(|| Refusal::NoSuchGpu {
                host: self.job_hosts.name_of(self.host),
                asked: gpu.tile.map_or(gpu.number.to_string(), |tile| format!("{}.{tile}", gpu.number)),
                available: devices.count(),
            })
        };
        for (rank, listed) in self.ranks.iter_mut().zip(self.request.placement.gpus.listed.iter().cycle()) {
            rank.gpus = Some(self.sets.id(&listed.iter().map(position).collect::<Result<_, _>>()?));
        }
        Ok(())
    }

    /// Gives every rank its GPUs, and says how many bound ranks had to take a distant one.
    pub(super) fn give_gpus(&mut self) -> Result<u32, Refusal> {
        if !self.request.placement.gpus.listed.is_empty() {
            return self.give_listed_gpus().map(|()| 0);
        }
        if self.policy.maps_per_gpu() {
            for rank in &mut self.ranks {
                rank.gpus = Some(self.sets.id(&CpuSet::from_iter([rank.object])));
            }
            return Ok(0);
        }
        let each = self.request.placement.gpus.per_rank.unwrap_or(1);
        let count = self.shape.gpus.count();
        let asked = self.ranks.len() as u64 * u64::from(each);
        if each > count || asked > count.into() && self.request.placement.oversubscribe != Some(true) {
            return Err(too_few_gpus(asked, self.host..self.host + 1, self.job_hosts));
        }
        let most_users = asked.div_ceil(count.into());
        let mut users = vec![0; count as usize];
        let mut given = vec![CpuSet::default(); self.ranks.len()];
        let mut far = 0;
        // Near GPUs go first, so that no rank loses its own to one that has none.
        for near_only in [true, false] {
            for (rank, own) in self.ranks.iter().zip(&mut given) {
                let threads = rank.cpus.map_or(&self.shape.whole.threads, |cpus| &self.sets[cpus]);
                let suits =
                    |gpu: u32, users: u64| !near_only || users < most_users && self.locality(gpu).intersects(threads);
                far += u32::from(!near_only && own.is_empty() && rank.cpus.is_some());
                while own.len() < each
                    && let Some(gpu) = (0..count)
                        .filter(|&gpu| !own.contains(gpu) && suits(gpu, users[gpu as usize]))
                        .min_by_key(|&gpu| users[gpu as usize])
                {
                    own.insert(gpu);
                    users[gpu as usize] += 1;
                }
            }
        }
        for (rank, own) in self.ranks.iter_mut().zip(given) {
            rank.gpus = Some(self.sets.id(&own));
        }
        Ok(far)
    }
}
