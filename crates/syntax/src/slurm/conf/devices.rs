//! A node's `Gres`, and the lines of `gres.conf` that tie its devices to cores.

use super::records::ConfLine;
use crate::SyntaxError;
use crate::slurm::values::{amount, device, host_list};
use muster_model::resources::{Cluster, Device, GPU, NodeKind, Per};
use muster_model::{CpuSet, hostlist};
use std::collections::HashMap;

const MOST_DEVICES: usize = 1024;
/// Above this, a resource other than GPUs is an amount, such as a bandwidth, and not so many devices.
const MOST_NUMBERED: u64 = 64;
/// The resources that are slices of GPUs.
const SLICES: [&str; 2] = ["shard", "mps"];

pub(super) fn listed(text: &str) -> Result<Vec<Device>, SyntaxError> {
    let mut devices = Vec::<Device>::new();
    let mut sliced = Vec::new();
    for item in text.split(',').filter(|item| !item.is_empty() && !item.contains(":no_consume")) {
        let given = device(item, Per::Node)?;
        if SLICES.contains(&&*given.name) {
            sliced.push(given);
            continue;
        }
        let (count, units) =
            if given.name == GPU || given.count <= MOST_NUMBERED { (given.count, 1) } else { (1, given.count) };
        if devices.len() as u64 + count > MOST_DEVICES as u64 {
            return Err(format!("a node has at most {MOST_DEVICES} devices").into());
        }
        let first = devices.iter().filter(|other| other.name == given.name).count() as u32;
        let numbered = |index| Device { units, ..Device::whole(&given.name, given.model.as_deref(), index) };
        devices.extend((first..first + count as u32).map(numbered));
    }
    for slices in sliced {
        let is_cut = |device: &Device| device.name == GPU && (slices.model.is_none() || slices.model == device.model);
        let gpus: Vec<usize> = (0..devices.len()).filter(|&position| is_cut(&devices[position])).collect();
        if gpus.is_empty() || devices.len() > 2 * MOST_DEVICES {
            return Err(
                SyntaxError::new(format!("{slices} has no GPU to be slices of")).help("write it as in gpu:2,shard:8")
            );
        }
        for (number, &gpu) in (0..).zip(&gpus) {
            let units = (slices.count + gpus.len() as u64 - 1 - number) / gpus.len() as u64;
            let cut = Device { name: slices.name.clone(), units, slices_of: Some(gpu), ..devices[gpu].clone() };
            devices.extend((units > 0).then_some(cut));
        }
    }
    Ok(devices)
}

pub(super) fn is_description(record: &ConfLine) -> bool {
    ["NodeName", "Name", "AutoDetect"].iter().any(|key| record.0[0].is(key))
        && (record.get("Name").or(record.get("AutoDetect"))).is_some()
}

/// A node that lines describe gets a kind of its own, which it shares with the nodes that have the same lines.
pub(super) fn describe(cluster: &mut Cluster, records: &[ConfLine]) -> Result<(), SyntaxError> {
    let descriptions: Vec<&ConfLine> =
        records.iter().filter(|it| is_description(it) && it.get("Name").is_some()).collect();
    let mut for_all = Vec::new();
    let mut by_node = HashMap::<String, Vec<usize>>::new();
    for (number, record) in descriptions.iter().enumerate() {
        match record.read("NodeName", host_list)? {
            Some(names) => {
                for name in names {
                    by_node.entry(name).or_default().push(number);
                }
            }
            None => for_all.push(number),
        }
    }
    let mut made = HashMap::new();
    for node in &mut cluster.nodes {
        let lines = [&for_all[..], by_node.get(&node.name).map_or(&[], |own| own)].concat();
        if lines.is_empty() {
            continue;
        }
        let key = (node.kind, lines);
        if !made.contains_key(&key) {
            let kind = tied(&cluster.kinds[node.kind], key.1.iter().map(|&number| descriptions[number]))?;
            made.insert(key.clone(), cluster.kinds.len());
            cluster.kinds.push(kind);
        }
        node.kind = made[&key];
    }
    Ok(())
}

/// Each line takes the next devices of its name and type.
fn tied<'a>(plain: &NodeKind, lines: impl Iterator<Item = &'a ConfLine>) -> Result<NodeKind, SyntaxError> {
    let mut kind = plain.clone();
    let mut is_taken = vec![false; plain.devices.len()];
    for line in lines {
        let lowered = |key| line.get(key).map(|pair| pair.value.to_ascii_lowercase());
        let name = lowered("Name").unwrap_or_default();
        let model = lowered("Type");
        let gpus = plain.devices.iter().filter(|device| device.name == GPU).count();
        let files = line.read("File", |list| count_files(list, gpus))?;
        line.read("CPUs", |_| Err::<(), _>(SyntaxError::new("a device has no such key").help("write Cores")))?;
        let count = line.read("Count", |text| amount(text).ok_or_else(|| "expected a number".into()))?;
        let cpus = line.read("Cores", |text| cpus_of_cores(text, plain))?;
        let suits = |device: &Device| {
            device.name == name && (model.is_none() || device.model.is_none() || device.model == model)
        };
        let open = kind.devices.iter_mut().zip(&mut is_taken).filter(|(device, is_taken)| !**is_taken && suits(device));
        for (device, is_taken) in open.take(files.or(count.map(|count| count as usize)).unwrap_or(1)) {
            device.cpus = cpus.clone();
            *is_taken = true;
            if let Some((count, files)) = count.zip(files).filter(|_| device.slices_of.is_some()) {
                device.units = (count / files as u64).max(1);
            }
        }
    }
    for position in 0..kind.devices.len() {
        if let Some(whole) = kind.devices[position].slices_of {
            kind.devices[position].cpus = kind.devices[whole].cpus.clone();
        }
    }
    Ok(kind)
}

/// Jobs get a node's GPUs by number from 0, so a file that skips some would hand out the wrong ones.
fn count_files(list: &str, gpus: usize) -> Result<usize, SyntaxError> {
    let files = hostlist::expand(list).map_err(SyntaxError::new)?;
    let number = |file: &String| file.strip_prefix("/dev/nvidia")?.parse::<usize>().ok();
    match files.iter().find(|file| gpus > 0 && number(file) >= Some(gpus)) {
        Some(file) => {
            Err(SyntaxError::new(format!("muster would hand out the node's first {gpus} GPUs, and not {file}"))
                .help("number the files from 0, and choose the GPUs with CUDA_VISIBLE_DEVICES on that node"))
        }
        None => Ok(files.len()),
    }
}

fn cpus_of_cores(text: &str, kind: &NodeKind) -> Result<CpuSet, SyntaxError> {
    let cores: CpuSet = text.trim_matches(['[', ']']).parse().map_err(SyntaxError::new)?;
    if let Some(core) = cores.iter().find(|&core| core >= kind.cores()) {
        return Err(format!("there is no core {core}; the node's cores end at {}", kind.cores() - 1).into());
    }
    Ok(cores.iter().flat_map(|core| core * kind.threads_per_core..(core + 1) * kind.threads_per_core).collect())
}
