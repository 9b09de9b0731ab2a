//! Which of the job's GPUs each task sees.

use super::{ComponentShare, Refusal};
use crate::bind::Devices;
use muster_model::resources::{Demand, GPU, GpuBind, Per};
use muster_model::{CpuSet, EnvChange, RankBinding, Request, printable};

/// What Slurm sets where it does not know the GPUs' make.
const VARIABLES: [&str; 3] = ["CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL"];

/// The GPUs that the part holds whole or in slices: their numbers among the node's, with the units held.
pub(super) fn held(part: &ComponentShare) -> Vec<(u32, u64)> {
    let devices = part.share.devices.iter().map(|&(position, units)| (&part.kind.devices[position], units));
    let gpus = devices.filter(|(device, _)| device.name == GPU || device.slices_of.is_some());
    gpus.map(|(device, units)| (device.index, units)).collect()
}

/// The GPUs of the part's node, in the order in which the selector numbers them.
pub(super) fn devices(part: &ComponentShare, request: &Request) -> Devices {
    let count = part.kind.devices.iter().filter(|device| device.name == GPU).count();
    Devices::as_counted(part.topology, &request.placement.gpus, count)
}

/// A binding that has GPUs already names them by their places among those that the part holds.
pub(super) fn give(rank_bindings: &mut [RankBinding], part: &ComponentShare, request: &Request) -> Result<(), Refusal> {
    let app = &request.apps[part.app.index()];
    let held = held(part);
    let visible = devices(part, request);
    if held.is_empty() {
        if let Some(listed) = rank_bindings.iter().find(|_| !request.placement.gpus.listed.is_empty()) {
            let asked = listed.gpus.iter().copied().collect();
            return Err(Refusal::NoSuchGpu { asked, host: printable(part.host), held: 0 });
        }
        // They may be another job's.
        if part.kind.devices.iter().any(|device| device.name == GPU) {
            for rank_binding in rank_bindings.iter_mut() {
                name(rank_binding, &CpuSet::default(), &visible);
            }
        }
        return Ok(());
    }
    let demand = Demand::of(app);
    let count = held.len() as u32;
    let by_default =
        demand.gpus_per_task().map_or(GpuBind::None, |each| GpuBind::PerTask(each.min(count.into()) as u32));
    let binding = app.resources.layout.gpu_bind.as_ref().unwrap_or(&by_default);
    let slices_each = demand.devices.iter().find(|wanted| wanted.per == Per::Task && is_sliced(part, &wanted.name));
    let slices_each = slices_each.filter(|_| app.resources.layout.gpu_bind.is_none()).map(|wanted| wanted.count);

    let real = visible.indexes(&(0..visible.count()).collect());
    let is_near = |place: u32, rank_binding: &RankBinding| {
        let gpu = real.get(held[place as usize].0 as usize).and_then(|&index| part.topology.gpus().get(index as usize));
        gpu.zip(rank_binding.cpus.as_ref()).is_none_or(|(gpu, cpus)| gpu.cpus.intersects(cpus))
    };
    let mut users = vec![0u64; held.len()];
    for (task, rank_binding) in rank_bindings.iter_mut().enumerate() {
        // Fills each GPU with `sharers` tasks before the next, and of equally full ones takes a near one.
        let mut take = |gpus: u32, sharers: &dyn Fn(u32) -> u64| {
            let mut places: Vec<u32> = (0..count).collect();
            places.sort_by_key(|&place| (users[place as usize] / sharers(place).max(1), !is_near(place, rank_binding)));
            places.into_iter().take(gpus as usize).inspect(|&place| users[place as usize] += 1).collect::<CpuSet>()
        };
        let places = match (binding, slices_each) {
            _ if !rank_binding.gpus.is_empty() => rank_binding.gpus.iter().copied().collect(),
            (_, Some(each)) => take(1, &|place| held[place as usize].1 / each),
            (GpuBind::PerTask(gpus), _) => take(*gpus, &|_| 1),
            (GpuBind::Single(tasks), _) => take(1, &|_| (*tasks).into()),
            (GpuBind::Closest, _) if (0..count).any(|place| is_near(place, rank_binding)) => {
                (0..count).filter(|&place| is_near(place, rank_binding)).collect()
            }
            (GpuBind::Closest | GpuBind::None, _) => (0..count).collect(),
            (GpuBind::Listed(sets), _) => sets[task % sets.len()].clone(),
        };
        if places.iter().any(|place| place >= count) {
            return Err(Refusal::NoSuchGpu { asked: places, host: printable(part.host), held: count });
        }
        name(rank_binding, &places.iter().map(|place| held[place as usize].0).collect(), &visible);
    }
    Ok(())
}

fn is_sliced(part: &ComponentShare, name: &str) -> bool {
    part.kind.devices.iter().any(|device| device.name == name && device.slices_of.is_some())
}

/// Shows the binding these GPUs and no others.
fn name(rank_binding: &mut RankBinding, gpus: &CpuSet, visible: &Devices) {
    if visible.count() > 0 && gpus.iter().all(|gpu| gpu < visible.count()) {
        rank_binding.gpus = visible.indexes(gpus);
        rank_binding.env.extend(visible.env(gpus, false));
    } else {
        rank_binding.gpus = gpus.iter().collect();
        let list = Vec::from_iter(gpus.iter().map(|gpu| gpu.to_string())).join(",");
        rank_binding.env.extend(VARIABLES.iter().chain(&["MUSTER_GPUS"]).map(|name| EnvChange::set(name, &list)));
    }
}
