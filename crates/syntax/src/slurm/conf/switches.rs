//! `SwitchName` lines.

use super::records::ConfLine;
use crate::SyntaxError;
use crate::slurm::values::host_list;
use muster_model::NodeId;
use muster_model::resources::{Cluster, Switch};
use std::collections::HashMap;

const MOST_LEVELS: u32 = 16;

pub(super) fn read(cluster: &Cluster, records: &[ConfLine]) -> Result<Vec<Switch>, SyntaxError> {
    let lines: Vec<&ConfLine> = records.iter().filter(|record| record.0[0].is("SwitchName")).collect();
    let mut places = HashMap::new();
    for (place, line) in lines.iter().enumerate() {
        if places.insert(&*line.0[0].value, place).is_some() {
            return Err(line.0[0].blame("this switch is described twice"));
        }
    }
    let ids: HashMap<&str, NodeId> = cluster.nodes.iter().map(|node| &*node.name).zip(cluster.node_ids()).collect();
    let mut switches = Vec::new();
    let mut children = Vec::new();
    for line in &lines {
        let nodes = line.read("Nodes", |list| look_up(list, &ids, "node"))?;
        let below = line.read("Switches", |list| look_up(list, &places, "switch"))?;
        if nodes.is_some() == below.is_some() {
            return Err(line.0[0].blame("a switch needs either Nodes or Switches"));
        }
        switches.push(Switch { name: line.0[0].value.clone(), level: 0, nodes: nodes.unwrap_or_default() });
        children.push(below.unwrap_or_default());
    }

    // Each round settles the switches whose children all are settled.
    let mut open: Vec<usize> = (0..switches.len()).collect();
    let mut is_settled = vec![false; switches.len()];
    for level in 0..MOST_LEVELS {
        let ready: Vec<usize> =
            open.extract_if(.., |&mut place| children[place].iter().all(|&child| is_settled[child])).collect();
        for place in ready {
            let below = children[place].iter().chain([&place]).flat_map(|&child| &switches[child].nodes);
            let mut nodes: Vec<NodeId> = below.copied().collect();
            nodes.sort_unstable();
            nodes.dedup();
            switches[place].nodes = nodes;
            switches[place].level = level;
            is_settled[place] = true;
        }
    }
    match open.first() {
        Some(&place) => Err(lines[place].0[0]
            .blame(format!("the switches below this one form a cycle, or more than {MOST_LEVELS} levels"))),
        None => Ok(switches),
    }
}

fn look_up<T: Copy>(list: &str, known: &HashMap<&str, T>, what: &str) -> Result<Vec<T>, SyntaxError> {
    let find = |name: &String| {
        known.get(&**name).copied().ok_or_else(|| format!("no line describes the {what} {name}").into())
    };
    host_list(list)?.iter().map(find).collect()
}
