//! Which of a node's devices, or slices of them, a job can have.

use super::offer::{CandidateNode, Lack};
use crate::ledger::NodeUse;
use muster_model::CpuSet;
use muster_model::resources::{Device, DeviceDemand, GPU, Memory, Per, SharingMode, Tweak};
use std::cmp::Reverse;

pub(crate) fn suits(device: &Device, wanted: &DeviceDemand) -> bool {
    device.name == wanted.name && (wanted.model.is_none() || wanted.model == device.model)
}

/// How far a node's devices go for a job.
pub(super) struct Supply {
    /// The most tasks whose own devices it has.
    pub tasks: u32,
    /// The most that it has of the devices that are counted over the whole job.
    pub job_devices: u64,
    /// The GPUs that the job takes here in any case.
    pub least_gpus: u64,
    /// Where binding is enforced: the CPUs that are tied to the devices.
    pub near: Option<CpuSet>,
}

pub(super) fn supply(node: &CandidateNode) -> Result<Supply, Lack> {
    let need = node.need;
    if need.demand.devices.is_empty() {
        return Ok(Supply { tasks: u32::MAX, job_devices: 0, least_gpus: 0, near: None });
    }
    let least = pick(node, 1, 1)?;
    let least_gpus = if need.sharing == SharingMode::Node { free_gpus(node) } else { least.gpus };
    let is_affordable = |picked: &Picked| match need.memory {
        Memory::PerGpu(each) => each.saturating_mul(picked.gpus) <= node.free_memory(),
        _ => true,
    };
    let has_near_cpus = |picked: &Picked, tasks: u64| {
        let near = picked.near.as_ref().filter(|_| need.enforce_binding);
        let cores = near.map(|near| near.difference(&node.used.cpus).len() / node.kind.threads_per_core);
        cores.is_none_or(|cores| u64::from(cores * need.threads(node.kind)) >= tasks * u64::from(need.cpus_per_task))
    };
    let tasks = if need.demand.devices.iter().any(|wanted| wanted.per == Per::Task) {
        greatest(node.kind.cpus().into(), |tasks| {
            pick(node, tasks as u32, 1).is_ok_and(|picked| is_affordable(&picked) && has_near_cpus(&picked, tasks))
        }) as u32
    } else {
        u32::MAX
    };
    let job_devices = need.job_devices().map_or(0, |wanted| {
        greatest(wanted.count, |count| pick(node, 1, count).is_ok_and(|picked| is_affordable(&picked)))
    });
    let near = if need.enforce_binding {
        pick(node, if tasks == u32::MAX { 1 } else { tasks }, job_devices).unwrap_or(least).near
    } else {
        None
    };
    Ok(Supply { tasks, job_devices, least_gpus, near })
}

/// The greatest number from 1 to `most` that `works`, given that 1 does.
fn greatest(most: u64, works: impl Fn(u64) -> bool) -> u64 {
    let mut good = 1;
    let mut most = most;
    while good < most {
        let middle = good + (most - good).div_ceil(2);
        if works(middle) { good = middle } else { most = middle - 1 }
    }
    good
}

pub(super) fn free_gpus(node: &CandidateNode) -> u64 {
    let gpus = node.kind.devices.iter().enumerate().filter(|(_, device)| device.name == GPU);
    gpus.map(|(position, _)| node.used.room(node.kind, position)).sum()
}

/// The devices that a job would get on one node, and the CPUs that are near them.
#[derive(Default)]
pub(super) struct Picked {
    pub devices: Vec<(usize, u64)>,
    pub gpus: u64,
    /// The CPUs that are tied to the devices, unless they are tied to none.
    pub near: Option<CpuSet>,
}

/// Picks the devices for this many tasks, with `job_devices` of those that are counted over the whole job.
pub(super) fn pick(node: &CandidateNode, tasks: u32, job_devices: u64) -> Result<Picked, Lack> {
    let mut picker = Picker { node, used: node.used.clone(), near: CpuSet::default() };
    for (demand, wanted) in node.need.demand.devices.iter().enumerate() {
        let lack = |has| Lack::Device { demand, has };
        match wanted.per {
            Per::Node => picker.take(wanted, wanted.count, 1).map_err(lack)?,
            Per::Task => picker.take(wanted, wanted.count, tasks).map_err(lack)?,
            Per::Job => picker.take(wanted, job_devices, 1).map_err(lack)?,
        }
    }
    Ok(picker.finish())
}

/// What the job asked for, and then every other device that is free.
pub(super) fn pick_all(node: &CandidateNode, tasks: u32, job_devices: u64) -> Result<Picked, Lack> {
    let mut picker = Picker { node, used: node.used.clone(), near: CpuSet::default() };
    for (position, units) in pick(node, tasks, job_devices)?.devices {
        picker.draw(position, units);
    }
    let whole_first = |position: &usize| node.kind.devices[*position].slices_of.is_some();
    let mut positions: Vec<usize> = (0..node.kind.devices.len()).collect();
    positions.sort_by_key(whole_first);
    for position in positions {
        picker.draw(position, picker.room(position));
    }
    Ok(picker.finish())
}

struct Picker<'a> {
    node: &'a CandidateNode<'a>,
    used: NodeUse,
    near: CpuSet,
}

impl Picker<'_> {
    fn room(&self, position: usize) -> u64 {
        self.used.room(self.node.kind, position)
    }

    fn draw(&mut self, position: usize, units: u64) {
        if units > 0 {
            self.used.add_units(position, units);
            self.near.extend(self.node.kind.devices[position].cpus.iter().flat_map(CpuSet::iter));
        }
    }

    /// The best device with room for `units`: the lowest, unless the policy looks at load or at CPUs.
    fn best(&self, wanted: &DeviceDemand, units: u64, besides: &[usize]) -> Option<usize> {
        let CandidateNode { need, kind, used, parameters } = *self.node;
        let rank = |&position: &usize| {
            let device = &kind.devices[position];
            let tied = device.cpus.as_ref().filter(|_| need.enforce_binding).map(|cpus| cpus.difference(&used.cpus));
            let gained = tied.map(|free| (free.difference(&self.near).len(), free.len()));
            let is_by_load = device.slices_of.is_some() && parameters.has(Tweak::LeastLoadedDevice);
            let load =
                if is_by_load { (u128::from(self.used.units(position)) << 32) / u128::from(device.units) } else { 0 };
            (Reverse(gained.unwrap_or((u32::MAX, 0))), load)
        };
        let fits = |position: &usize| suits(&kind.devices[*position], wanted) && self.room(*position) >= units;
        (0..kind.devices.len()).filter(fits).filter(|position| !besides.contains(position)).min_by_key(rank)
    }

    /// Takes `each` units `times` over, or says how many there are.
    fn take(&mut self, wanted: &DeviceDemand, each: u64, times: u32) -> Result<(), u64> {
        let CandidateNode { need, kind, parameters, .. } = *self.node;
        let suitable = || (0..kind.devices.len()).filter(|&position| suits(&kind.devices[position], wanted));
        let are_slices = suitable().any(|position| kind.devices[position].slices_of.is_some());
        let total = each.saturating_mul(times.into());
        if are_slices {
            let largest = suitable().map(|position| self.room(position)).max().unwrap_or(0);
            let may_span = parameters.has(Tweak::SlicesSpanDevices);
            if may_span && wanted.per == Per::Task {
                let mut visited = Vec::new();
                for _ in 0..times {
                    let position = self.best(wanted, each, &visited).ok_or(largest)?;
                    self.draw(position, each);
                    visited.extend(need.one_task_per_device.then_some(position));
                }
                return Ok(());
            }
            match self.best(wanted, total, &[]) {
                Some(position) => {
                    self.draw(position, total);
                    return Ok(());
                }
                None if !may_span => return Err(largest),
                None => {}
            }
        }
        let mut left = total;
        while left > 0 {
            let position = self.best(wanted, 1, &[]).ok_or(total - left)?;
            let units = self.room(position).min(left);
            self.draw(position, units);
            left -= units;
        }
        Ok(())
    }

    fn finish(self) -> Picked {
        let all = &self.node.kind.devices;
        let drawn =
            (0..all.len()).map(|position| (position, self.used.units(position) - self.node.used.units(position)));
        let devices: Vec<_> = drawn.filter(|&(_, units)| units > 0).collect();
        let gpus = devices.iter().filter(|(position, _)| all[*position].name == GPU).map(|(_, units)| units).sum();
        Picked { devices, gpus, near: Some(self.near).filter(|near| !near.is_empty()) }
    }
}
