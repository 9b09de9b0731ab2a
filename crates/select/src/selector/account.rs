//! Totals for people, and the selector's check of its own books.

use super::{Lists, Selector, configure};
use muster_model::NodeId;
use muster_model::resources::Megabytes;
use std::collections::BTreeMap;

/// Each pair is what jobs hold and what the node has.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeTotals {
    pub cpus: (u32, u32),
    pub memory: (Megabytes, Megabytes),
    pub devices: BTreeMap<String, (u64, u64)>,
    pub is_drained: bool,
}

impl Selector {
    pub fn totals(&self, node: NodeId) -> NodeTotals {
        let kind = self.cluster().kind_of(node);
        let used = self.ledger.used(node);
        let mut devices = BTreeMap::<String, (u64, u64)>::new();
        for (position, device) in kind.devices.iter().enumerate() {
            let (held, all) = devices.entry(device.name.clone()).or_default();
            *held += used.units(position);
            *all = all.saturating_add(device.units);
        }
        NodeTotals {
            cpus: (used.busy - kind.system_cpus.len(), kind.usable_cpus()),
            memory: (used.memory, kind.memory),
            devices,
            is_drained: used.barred,
        }
    }

    /// The CPUs that jobs could be given at this moment.
    pub fn free_cpus(&self) -> u64 {
        self.ledger.spare().cpus
    }

    /// Builds the books anew from the runs, and compares. It costs as much as the cluster is large.
    pub fn audit(&self) -> Result<(), String> {
        let mut ledger = configure::empty_ledgers(&self.site).0;
        let mut lists = Lists::default();
        for (&run, holding) in &self.holdings {
            lists.insert(run, holding);
            if !ledger.take(&self.site, &holding.allocation, holding.part()) {
                return Err(format!("job {run} holds something that another job holds, or that is not there"));
            }
        }
        match (ledger == self.ledger, lists == self.lists) {
            (true, true) => Ok(()),
            (false, _) => Err("the nodes' totals are not the sum of what the jobs hold".into()),
            (_, false) => Err("a run is missing from its list".into()),
        }
    }
}
