//! What is in use on each node, and cheap what-if views of that.
//!
//! - The ledger is the sum of all runs' shares. A suspended run counts with its memory and devices alone.
//! - A device is in use whole or in slices, never both.
//! - The list of nodes with a free CPU, and its totals, change with every share, so they never need a scan.
//! - A view never changes its ledger. Selection works on views alone, so a question leaves no trace.

use crate::site::Site;
use muster_model::resources::{Allocation, Megabytes, NodeKind, Share, SharingMode};
use muster_model::{CpuSet, NodeId};

/// A suspended job gives up one part of its share and keeps the other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum HeldPart {
    Cpus,
    MemoryAndDevices,
    All,
}

/// What is taken on one node.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct NodeUse {
    /// Those of jobs, and those that are kept for the system.
    pub cpus: CpuSet,
    /// The size of `cpus`.
    pub busy: u32,
    /// How many shares have their CPUs here, shared ones included.
    pub tenants: u32,
    pub is_taken_whole: bool,
    pub memory: Megabytes,
    /// Units for each of the node's devices, without the zeros at the end.
    pub devices: Vec<u64>,
    /// Offers nothing.
    pub barred: bool,
}

impl NodeUse {
    fn barred() -> Self {
        Self { barred: true, ..Self::default() }
    }

    pub fn is_untouched(&self) -> bool {
        self.tenants == 0 && self.memory == 0 && self.devices.is_empty() && !self.barred
    }

    pub fn units(&self, device: usize) -> u64 {
        self.devices.get(device).copied().unwrap_or(0)
    }

    pub fn add_units(&mut self, device: usize, units: u64) {
        self.devices.resize(self.devices.len().max(device + 1), 0);
        self.devices[device] = self.devices[device].saturating_add(units);
    }

    /// The units of a device that can still be given out.
    pub fn room(&self, kind: &NodeKind, position: usize) -> u64 {
        let device = &kind.devices[position];
        let is_sliced = |(other, &units): (usize, &u64)| units > 0 && kind.devices[other].slices_of == Some(position);
        let is_ruled_out = match device.slices_of {
            Some(whole) => self.units(whole) > 0,
            None => self.devices.iter().enumerate().any(is_sliced),
        };
        if is_ruled_out { 0 } else { device.units.saturating_sub(self.units(position)) }
    }

    pub fn admits(&self, kind: &NodeKind, share: &Share, part: HeldPart) -> bool {
        let has_cpus = match share.sharing {
            SharingMode::Shared => !self.is_taken_whole,
            SharingMode::Cpus => !self.cpus.intersects(&share.cpus),
            SharingMode::Node => self.tenants == 0,
        };
        let has_device =
            |&(device, units): &(usize, u64)| device < kind.devices.len() && units <= self.room(kind, device);
        let has_rest =
            || share.memory <= kind.memory.saturating_sub(self.memory) && share.devices.iter().all(has_device);
        (part == HeldPart::MemoryAndDevices || has_cpus) && (part == HeldPart::Cpus || has_rest())
    }

    pub fn with(&self, share: &Share, part: HeldPart) -> Self {
        let takes_cpus = part != HeldPart::MemoryAndDevices;
        let mut after = self.with_cpus(if takes_cpus && share.sharing != SharingMode::Shared {
            self.cpus.union(&share.cpus)
        } else {
            self.cpus.clone()
        });
        after.tenants += u32::from(takes_cpus);
        after.is_taken_whole |= takes_cpus && share.sharing == SharingMode::Node;
        if part != HeldPart::Cpus {
            after.memory = after.memory.saturating_add(share.memory);
            for &(device, units) in &share.devices {
                after.add_units(device, units);
            }
        }
        after
    }

    fn without(&self, share: &Share, part: HeldPart) -> Self {
        let frees_cpus = part != HeldPart::MemoryAndDevices;
        let cpus = if !frees_cpus || share.sharing == SharingMode::Shared {
            self.cpus.clone()
        } else if self.tenants == 1 && self.busy == share.cpus.len() {
            // The empty set costs no allocation.
            CpuSet::default()
        } else {
            self.cpus.difference(&share.cpus)
        };
        let mut after = self.with_cpus(cpus);
        after.tenants -= u32::from(frees_cpus);
        after.is_taken_whole &= !frees_cpus;
        if part != HeldPart::Cpus {
            after.memory -= share.memory;
            for &(device, units) in &share.devices {
                after.devices[device] -= units;
            }
            while after.devices.pop_if(|units| *units == 0).is_some() {}
        }
        after
    }

    fn with_cpus(&self, cpus: CpuSet) -> Self {
        Self { busy: cpus.len(), cpus, devices: self.devices.clone(), ..*self }
    }

    fn spare(&self, kind: &NodeKind) -> Spare {
        let cpus = if self.barred { 0 } else { kind.cpus().saturating_sub(self.busy) };
        Spare { cpus: cpus.into(), nodes: (cpus > 0).into(), idle_nodes: (cpus > 0 && self.tenants == 0).into() }
    }
}

/// Totals by which most jobs that do not fit can be told without a look at any node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Spare {
    pub cpus: u64,
    /// With a free CPU.
    pub nodes: u32,
    pub idle_nodes: u32,
}

impl Spare {
    pub fn covers(self, floor: Self) -> bool {
        self.cpus >= floor.cpus && self.nodes >= floor.nodes && self.idle_nodes >= floor.idle_nodes
    }
}

/// The nodes with a free CPU. A busy cluster has few, so selection costs little there whatever its size.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Vacancies {
    bits: Vec<u64>,
    spare: Spare,
}

impl Vacancies {
    fn update(&mut self, node: NodeId, before: Spare, after: Spare) {
        let word = &mut self.bits[node.index() / 64];
        let bit = node.0 % 64;
        *word = *word & !(1 << bit) | u64::from(after.nodes) << bit;
        self.spare.cpus = self.spare.cpus + after.cpus - before.cpus;
        self.spare.nodes = self.spare.nodes + after.nodes - before.nodes;
        self.spare.idle_nodes = self.spare.idle_nodes + after.idle_nodes - before.idle_nodes;
    }
}

/// What is taken on every node, and which nodes have a free CPU.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Ledger {
    uses: Vec<NodeUse>,
    vacancies: Vacancies,
}

impl Ledger {
    pub fn empty(site: &Site, is_barred: impl Fn(NodeId) -> bool) -> Self {
        let nodes = site.cluster.nodes.len();
        let vacancies = Vacancies { bits: vec![0; nodes.div_ceil(64)], spare: Spare::default() };
        let idle = |node| NodeUse::barred().with_cpus(site.cluster.kind_of(node).system_cpus.clone());
        let mut ledger = Self { uses: site.cluster.node_ids().map(idle).collect(), vacancies };
        for node in site.cluster.node_ids() {
            ledger.set_barred(site, node, is_barred(node));
        }
        ledger
    }

    pub fn spare(&self) -> Spare {
        self.vacancies.spare
    }

    pub fn used(&self, node: NodeId) -> &NodeUse {
        &self.uses[node.index()]
    }

    pub fn set_barred(&mut self, site: &Site, node: NodeId, barred: bool) {
        self.set(site, node, NodeUse { barred, ..self.used(node).clone() });
    }

    /// Takes the resources if all of them are free, and otherwise nothing.
    #[must_use]
    pub fn take(&mut self, site: &Site, allocation: &Allocation, part: HeldPart) -> bool {
        for (taken, (node, share)) in allocation.shares().enumerate() {
            let is_free = |used: &NodeUse| used.admits(site.cluster.kind_of(node), share, part);
            if !self.uses.get(node.index()).is_some_and(is_free) {
                for (node, share) in allocation.shares().take(taken) {
                    self.set(site, node, self.used(node).without(share, part));
                }
                return false;
            }
            self.set(site, node, self.used(node).with(share, part));
        }
        true
    }

    /// Books resources that are known to be the job's.
    pub fn book(&mut self, site: &Site, allocation: &Allocation, part: HeldPart) {
        for (node, share) in allocation.shares() {
            self.set(site, node, self.used(node).with(share, part));
        }
    }

    pub fn release(&mut self, site: &Site, allocation: &Allocation, part: HeldPart) {
        for (node, share) in allocation.shares() {
            self.set(site, node, self.used(node).without(share, part));
        }
    }

    fn set(&mut self, site: &Site, node: NodeId, after: NodeUse) {
        let kind = site.cluster.kind_of(node);
        self.vacancies.update(node, self.uses[node.index()].spare(kind), after.spare(kind));
        self.uses[node.index()] = after;
    }
}

/// A ledger as it would be after some changes. All releases must come before the first block.
#[derive(Clone, Debug)]
pub(crate) struct View<'a> {
    pub site: &'a Site,
    base: &'a Ledger,
    vacancies: Vacancies,
    changed: Vec<NodeUse>,
    /// For each node, one more than its place in `changed`, or zero. Empty until the first change.
    places: Vec<u32>,
}

impl<'a> View<'a> {
    pub fn new(site: &'a Site, base: &'a Ledger) -> Self {
        Self { site, base, vacancies: base.vacancies.clone(), changed: Vec::new(), places: Vec::new() }
    }

    pub fn spare(&self) -> Spare {
        self.vacancies.spare
    }

    pub fn used(&self, node: NodeId) -> &NodeUse {
        match self.places.get(node.index()) {
            Some(&place) if place > 0 => &self.changed[place as usize - 1],
            _ => self.base.used(node),
        }
    }

    pub fn is_open(&self, node: NodeId) -> bool {
        self.vacancies.bits[node.index() / 64] >> (node.0 % 64) & 1 == 1
    }

    /// The nodes with a free CPU, in configuration order.
    pub fn open_nodes(&self) -> impl Iterator<Item = NodeId> + '_ {
        (0..).step_by(64).zip(&self.vacancies.bits).filter(|(_, word)| **word != 0).flat_map(|(base, &word)| {
            let rest = |bits: &u64| Some(bits & (bits - 1)).filter(|rest| *rest != 0);
            std::iter::successors(Some(word), rest).map(move |bits| NodeId(base + bits.trailing_zeros()))
        })
    }

    pub fn admits(&self, allocation: &Allocation) -> bool {
        allocation.by_node().iter().all(|(&node, share)| {
            self.is_open(node) && self.used(node).admits(self.site.cluster.kind_of(node), share, HeldPart::All)
        })
    }

    pub fn release(&mut self, allocation: &Allocation, part: HeldPart) {
        for (node, share) in allocation.shares() {
            self.set(node, self.used(node).without(share, part));
        }
    }

    /// Counts the resources as used, whether they are free or not.
    pub fn block(&mut self, allocation: &Allocation, part: HeldPart) {
        for (node, share) in allocation.shares() {
            self.block_share(node, share, part);
        }
    }

    pub fn block_share(&mut self, node: NodeId, share: &Share, part: HeldPart) {
        if self.is_open(node) {
            self.set(node, self.used(node).with(share, part));
        }
    }

    pub fn bar(&mut self, node: NodeId) {
        if self.is_open(node) {
            self.set(node, NodeUse::barred());
        }
    }

    /// Blocks all CPUs and devices but the allocation's.
    pub fn confine(&mut self, allocation: &Allocation) {
        let inside = allocation.by_node();
        for node in self.open_nodes().collect::<Vec<_>>() {
            let Some(own) = inside.get(&node) else {
                self.bar(node);
                continue;
            };
            let kind = self.site.cluster.kind_of(node);
            let cpus = kind.all_cpus().difference(&own.cpus);
            if own.sharing != SharingMode::Node {
                let mut after = self.used(node).with(&Share { cpus, ..Share::default() }, HeldPart::Cpus);
                for (position, device) in kind.devices.iter().enumerate() {
                    let units = own.devices.iter().find(|held| held.0 == position).map_or(0, |held| held.1);
                    // Marking a device that is reserved in its other form would rule that form out too.
                    let is_kin = |&(held, _): &(usize, u64)| {
                        device.slices_of == Some(held) || kind.devices[held].slices_of == Some(position)
                    };
                    if !own.devices.iter().any(is_kin) {
                        after.add_units(position, (device.units - units).saturating_sub(after.units(position)));
                    }
                }
                self.set(node, after);
            }
        }
    }

    fn set(&mut self, node: NodeId, after: NodeUse) {
        let kind = self.site.cluster.kind_of(node);
        let before = self.used(node).spare(kind);
        self.vacancies.update(node, before, after.spare(kind));
        if self.places.is_empty() {
            self.places = vec![0; self.base.uses.len()];
        }
        match self.places[node.index()] {
            0 => {
                self.changed.push(after);
                self.places[node.index()] = self.changed.len() as u32;
            }
            place => self.changed[place as usize - 1] = after,
        }
    }
}
