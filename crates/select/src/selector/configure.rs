//! Changes to the cluster while jobs run.

use super::Selector;
use crate::Refusal;
use crate::ledger::{HeldPart, Ledger, NodeUse};
use crate::site::Site;
use muster_model::NodeId;
use muster_model::resources::{Allocation, Cluster, ClusterNode, NodeKind, Switch};

/// The ledger of the nodes in service, and that of all nodes which may come back into service.
pub(super) fn empty_ledgers(site: &Site) -> (Ledger, Ledger) {
    (
        Ledger::empty(site, |node| site.cluster.node(node).drained),
        Ledger::empty(site, |node| site.retired[node.index()]),
    )
}

impl Selector {
    pub fn has_node(&self, name: &str) -> bool {
        self.site.find(name).is_some()
    }

    /// A drained node finishes its jobs and takes no more.
    pub fn set_drained(&mut self, node: NodeId, drained: bool) {
        self.site.set_drained(node, drained);
        self.ledger.set_barred(&self.site, node, self.site.cluster.node(node).drained);
    }

    /// Replaces the policy and the nodes, which are matched by name; new ones come last. Running jobs keep what they
    /// have. A node that is left out finishes its jobs and takes no more, and one that was drained stays so.
    /// Says whether anything has changed.
    pub fn reconfigure(&mut self, new: &Cluster) -> Result<bool, Refusal> {
        new.policy.check().map_err(Refusal::Invalid)?;
        let mut cluster = Cluster { name: new.name.clone(), policy: new.policy.clone(), ..self.cluster().clone() };
        cluster.partitions = new.partitions.clone();
        cluster.rules = new.rules.clone();
        cluster.switches.clear();
        let retired = vec![true; cluster.nodes.len()];
        let old_cluster = self.cluster().clone();
        let old_retired = self.site.retired.clone();
        self.merge(cluster, retired, new, true)?;
        Ok(old_cluster != *self.cluster() || old_retired != self.site.retired)
    }

    /// Adds nodes, or brings known ones back into service, and keeps the policy.
    pub fn join(&mut self, new: &Cluster) -> Result<(), Refusal> {
        self.merge(self.cluster().clone(), self.site.retired.clone(), new, false)
    }

    fn merge(
        &mut self,
        mut cluster: Cluster,
        mut retired: Vec<bool>,
        new: &Cluster,
        keeps_state: bool,
    ) -> Result<(), Refusal> {
        let first_kind = cluster.kinds.len();
        let first_line =
            if keeps_state { 0 } else { cluster.kinds.iter().map(|kind| kind.line + 1).max().unwrap_or(0) };
        cluster.kinds.extend(new.kinds.iter().map(|kind| NodeKind { line: first_line + kind.line, ..kind.clone() }));
        let mut ids = Vec::new();
        for node in &new.nodes {
            let mut node = ClusterNode { kind: first_kind + node.kind, ..node.clone() };
            let id = self.site.find(&node.name).unwrap_or(NodeId(cluster.nodes.len() as u32));
            match cluster.nodes.get_mut(id.index()) {
                Some(known) => {
                    self.check_in_use(id, &cluster.kinds[node.kind])?;
                    if keeps_state && !self.site.retired[id.index()] {
                        node.drained = node.drained || known.drained;
                        node.ends = node.ends.or(known.ends);
                    }
                    *known = node;
                    retired[id.index()] = false;
                }
                None => {
                    cluster.nodes.push(node);
                    retired.push(false);
                }
            }
            ids.push(id);
        }
        for (node, retired) in cluster.nodes.iter_mut().zip(&retired) {
            node.drained |= retired;
        }
        cluster.switches.extend(new.switches.iter().map(|switch| {
            let mut nodes: Vec<NodeId> = switch.nodes.iter().map(|node| ids[node.index()]).collect();
            nodes.sort_unstable();
            Switch { nodes, ..switch.clone() }
        }));
        drop_unused_kinds(&mut cluster);

        self.site = Site::new(cluster, retired);
        (self.ledger, self.empty) = empty_ledgers(&self.site);
        for holding in self.holdings.values() {
            self.ledger.book(&self.site, &holding.allocation, holding.part());
        }
        Ok(())
    }

    /// What jobs and reservations have of a node must mean the same after the change.
    fn check_in_use(&self, node: NodeId, new: &NodeKind) -> Result<(), Refusal> {
        let old = self.cluster().kind_of(node);
        let layout =
            |kind: &NodeKind| (kind.sockets, kind.cores_per_socket, kind.threads_per_core, kind.system_cpus.clone());
        if layout(old) == layout(new) && old.memory <= new.memory && new.devices.starts_with(&old.devices) {
            return Ok(());
        }
        let reserved = self.reservations.values().map(|claim| &claim.allocation);
        let held = self.holdings.values().map(|holding| &holding.allocation);
        let shares = held.chain(reserved).flat_map(Allocation::shares).filter(|(other, _)| *other == node);
        let claimed = shares.fold(NodeUse::default(), |sum, (_, share)| sum.with(share, HeldPart::All));
        let mut devices = (0..claimed.devices.len()).filter(|&position| claimed.units(position) > 0);
        let changed = if claimed.tenants > 0 && layout(old) != layout(new) {
            "its sockets, cores or threads would change"
        } else if self.ledger.used(node).memory > new.memory {
            "it would have less memory than its jobs hold"
        } else if devices.any(|at| new.devices.get(at) != Some(&old.devices[at])) {
            "a device in use would change"
        } else {
            return Ok(());
        };
        let name = &self.cluster().node(node).name;
        Err(Refusal::invalid(format!("{name} is in use, and {changed}; drain it and wait for its jobs first")))
    }
}

fn drop_unused_kinds(cluster: &mut Cluster) {
    let old = std::mem::take(&mut cluster.kinds);
    let mut places = std::collections::HashMap::new();
    for node in &mut cluster.nodes {
        node.kind = *places.entry(node.kind).or_insert_with(|| {
            cluster.kinds.push(old[node.kind].clone());
            cluster.kinds.len() - 1
        });
    }
}
