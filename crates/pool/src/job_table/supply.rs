//! What the journal has of the pool's own allocations and their sources. The names of the fields are the format.

use crate::journal::format::{Micros, Record};
use muster_api::{AllocationRow, AllocationState, SourceRow, SourceSpec, Supply};
use muster_model::resources::{Device, Megabytes, NodeKind};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// One way to ask for allocations, and how it has fared.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredSource {
    pub spec: SourceSpec,
    /// It is random, and makes the names of its allocations differ from all others.
    pub seed: u64,
    pub is_removed: bool,
    /// Of its allocations that have ended.
    pub node_seconds: u64,
    /// Of the largest of its allocations so far.
    pub shape: Option<Shape>,
    /// Since one of its allocations has last run a job.
    pub failures: u32,
    pub error: Option<String>,
    pub paused_until: Option<Micros>,
}

/// What an allocation has brought.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shape {
    /// Each with the number of such nodes.
    pub nodes: Vec<(NodeShape, u32)>,
    /// From its joining to its leaving, if it has an end.
    pub usable: Option<Micros>,
}

/// As much of a node as decides whether a job fits.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NodeShape {
    sockets: u32,
    cores_per_socket: u32,
    threads_per_core: u32,
    memory: Megabytes,
    features: Vec<String>,
    devices: Vec<DeviceShape>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct DeviceShape {
    name: String,
    model: Option<String>,
    index: u32,
    units: u64,
    slices_of: Option<usize>,
}

impl NodeShape {
    pub fn of(kind: &NodeKind) -> Self {
        let NodeKind { sockets, cores_per_socket, threads_per_core, memory, features, devices, .. } = kind.clone();
        let device =
            |Device { name, model, index, units, slices_of, .. }| DeviceShape { name, model, index, units, slices_of };
        let devices = devices.into_iter().map(device).collect();
        Self { sockets, cores_per_socket, threads_per_core, memory, features, devices }
    }

    pub fn kind(&self) -> NodeKind {
        let Self { sockets, cores_per_socket, threads_per_core, memory, features, devices } = self.clone();
        let device = |DeviceShape { name, model, index, units, slices_of }| Device {
            name,
            model,
            index,
            units,
            cpus: None,
            slices_of,
        };
        let devices = devices.into_iter().map(device).collect();
        NodeKind { features, devices, ..NodeKind::new(sockets, cores_per_socket, threads_per_core, memory) }
    }
}

impl Shape {
    /// Larger ones come later.
    pub fn size(&self) -> (u64, u64, Option<Micros>) {
        let sum = |of: fn(&NodeKind) -> u64| {
            self.nodes.iter().map(|(node, count)| of(&node.kind()) * u64::from(*count)).sum()
        };
        (sum(|kind| kind.cpus().into()), sum(|kind| kind.memory), self.usable.or(Some(Micros::MAX)))
    }
}

/// One allocation that has been asked for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredAllocation {
    pub source: u32,
    pub state: AllocationState,
    /// Its job's name in the batch system.
    pub name: String,
    pub batch_id: Option<String>,
    pub hosts: Option<String>,
    /// As its flags say, and then as have joined.
    pub nodes: u32,
    pub submitted: Micros,
    pub started: Option<Micros>,
    pub ended: Option<Micros>,
    pub note: Option<String>,
    pub has_run_jobs: bool,
}

/// All sources, the removed ones too, and the allocations that have not long ended.
#[derive(Debug, Default, PartialEq)]
pub struct SupplyTable {
    pub sources: BTreeMap<u32, StoredSource>,
    pub allocations: BTreeMap<u32, StoredAllocation>,
}

fn json(value: &impl Serialize) -> Box<str> {
    serde_json::to_string(value).expect("it has a JSON form").into()
}

impl StoredSource {
    pub fn record(&self, id: u32) -> Record {
        Record::Source { id, json: json(self) }
    }

    /// Allocations that take parts of nodes might get the same one if they were queued together.
    pub fn max_queued(&self) -> u32 {
        let usual = if crate::errands::size(&self.spec).is_ok_and(|size| size.is_exclusive) { u32::MAX } else { 1 };
        self.spec.max_queued.unwrap_or(usual).min(self.spec.max_allocations)
    }
}

impl StoredAllocation {
    pub fn record(&self, id: u32) -> Record {
        Record::Allocation { id, json: Some(json(self)) }
    }
}

impl SupplyTable {
    pub(super) fn put_source(&mut self, id: u32, json: &str) -> Result<(), &'static str> {
        self.sources.insert(id, serde_json::from_str(json).map_err(|_| "has a source that cannot be read")?);
        Ok(())
    }

    pub(super) fn put_allocation(&mut self, id: u32, json: Option<&str>) -> Result<(), &'static str> {
        let Some(json) = json else {
            self.allocations.remove(&id);
            return Ok(());
        };
        let allocation = serde_json::from_str::<StoredAllocation>(json).ok();
        let allocation = allocation.filter(|it| self.sources.contains_key(&it.source));
        self.allocations.insert(id, allocation.ok_or("has an allocation that cannot be read")?);
        Ok(())
    }

    pub(super) fn records(&self) -> impl Iterator<Item = Record> {
        let sources = self.sources.iter().map(|(&id, source)| source.record(id));
        sources.chain(self.allocations.iter().map(|(&id, allocation)| allocation.record(id)))
    }

    /// Those that have not been removed.
    pub fn active_sources(&self) -> impl Iterator<Item = (u32, &StoredSource)> {
        self.sources.iter().filter(|(_, source)| !source.is_removed).map(|(&id, source)| (id, source))
    }

    /// Those that the batch system may still have.
    pub fn open_allocations(&self) -> impl Iterator<Item = (u32, &StoredAllocation)> {
        self.allocations.iter().filter(|(_, it)| it.state != AllocationState::Ended).map(|(&id, it)| (id, it))
    }

    pub fn list(&self) -> Supply {
        let source = |(id, source): (u32, &StoredSource)| SourceRow {
            id,
            system: source.spec.system,
            flags: source.spec.flags.clone(),
            max_allocations: source.spec.max_allocations,
            max_queued: source.max_queued(),
            max_node_hours: source.spec.max_node_hours,
            node_hours: source.node_seconds as f64 / 3600.0,
            idle_timeout: source.spec.idle_timeout,
            failures: source.failures,
            error: source.error.clone(),
            paused_until: source.paused_until,
        };
        let allocation = |(&id, it): (&u32, &StoredAllocation)| {
            let StoredAllocation { source, state, name, batch_id, hosts, submitted, started, ended, note, .. } =
                it.clone();
            AllocationRow { id, source, state, name, batch_id, hosts, submitted, started, ended, note }
        };
        Supply {
            sources: self.active_sources().map(source).collect(),
            allocations: self.allocations.iter().map(allocation).collect(),
        }
    }
}
