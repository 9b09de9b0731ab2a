//! `muster sinfo`.

use super::listing::{ListingOptions, list_or};
use super::selection::node_names;
use super::{Common, access};
use crate::error::Error;
use crate::render::slurm::Site;
use crate::render::slurm::fields::{Grouping, Listing, Row};
use crate::render::slurm::layout::Layout;
use crate::render::slurm::node::{Load, NodeGroup, NodeView};
use muster_api::NodeState;
use std::collections::HashMap;

/// The flags of `muster sinfo`.
#[derive(clap::Args)]
pub struct Options {
    /// A row for each node in each partition
    #[arg(short = 'N', long = "Node")]
    by_node: bool,
    /// Only these nodes
    #[arg(short, long, value_name = "NODES")]
    nodes: Option<String>,
    /// Only nodes in these states
    #[arg(short = 't', long, value_name = "STATES", value_delimiter = ',')]
    states: Vec<String>,
    /// One row for each partition
    #[arg(short, long)]
    summarize: bool,
    /// Only nodes that are out of service, with the reasons
    #[arg(short = 'R', long)]
    list_reasons: bool,
    /// Nodes share a row only if their hardware is the same
    #[arg(short, long)]
    exact: bool,
    /// Only nodes that answer
    #[arg(short, long)]
    responding: bool,
    /// Only nodes that do not answer
    #[arg(short, long)]
    dead: bool,
    #[command(flatten)]
    listing: ListingOptions,
    #[command(flatten)]
    pub(super) common: Common,
}

fn loads_named(word: &str) -> Result<&'static [Load], Error> {
    use Load::*;
    Ok(match &*word.to_ascii_lowercase() {
        "all" => &[Draining, Drained, Mixed, Allocated, Idle, Down],
        "alloc" | "allocated" => &[Allocated, Mixed],
        "mix" | "mixed" => &[Mixed],
        "idle" => &[Idle, Drained],
        "drain" => &[Draining, Drained],
        "drained" => &[Drained],
        "drng" | "draining" => &[Draining],
        "down" | "no_respond" => &[Down],
        "comp" | "completing" | "fail" | "future" | "maint" | "resv" | "reserved" | "unk" | "unknown" | "planned" => {
            &[]
        }
        _ => {
            return Err(Error::refused(format!(
                "'{word}' is no state of a node; name idle, mixed, allocated, drain or down"
            )));
        }
    })
}

impl Options {
    fn usual_format(&self) -> &'static str {
        match (self.listing.long, self) {
            (true, Self { list_reasons: true, .. }) => "%20E %12U %19H %6t %N",
            (false, Self { list_reasons: true, .. }) => "%20E %9u %19H %N",
            (_, Self { summarize: true, .. }) => "%#P %.5a %.10l %.16F %N",
            (true, Self { by_node: true, .. }) => "%#N %.7D %#.P %.11T %4c %.8z %.6m %.8d %.6w %.8f %20E",
            (false, Self { by_node: true, .. }) => "%#N %.7D %#.P %6t",
            (true, _) => "%#P %.5a %.10l %.10s %.4r %.8h %.10g %.6D %.11T %N",
            (false, _) => "%#P %.5a %.10l %.6D %.6t %N",
        }
    }

    pub fn run(self) -> Result<u8, Error> {
        let layout = self.listing.layout(Listing::Nodes, "SINFO", self.usual_format())?;
        let order = self.listing.sort_order(Listing::Nodes, "SINFO")?;
        let partitions = list_or(&self.listing.partition, "SINFO_PARTITION");
        let names = node_names(self.nodes.as_deref())?;
        let loads = self.states.iter().map(|word| loads_named(word)).collect::<Result<Vec<_>, _>>()?.concat();
        let is_wanted = |node: &NodeView| {
            let answers = !matches!(node.row.state, NodeState::Lost | NodeState::Silent);
            (names.is_empty() || names.contains(&node.row.name))
                && (self.states.is_empty() || loads.contains(&node.load()))
                && !(self.list_reasons && node.is_in_service())
                && if answers { !self.dead } else { !self.responding }
        };
        self.listing.repeat(Listing::Nodes, || {
            let cluster = access::cluster(&partitions)?;
            let mut all: Vec<_> = cluster.partitions().collect();
            all.retain(|group| partitions.is_empty() || partitions.contains(&group.partition.name));
            all.iter_mut().for_each(|group| group.nodes.retain(is_wanted));
            let mut rows: Vec<_> = self.regroup(all, &layout).into_iter().map(Row::Nodes).collect();
            order.iter().for_each(|order| order.sort(&mut rows));
            let mut layout = layout.clone();
            layout.fit(&rows);
            self.listing.print(&layout, &rows, &Site::here())
        })
    }

    /// Nodes share a row if the columns do not tell them apart.
    fn regroup<'a>(&self, partitions: Vec<NodeGroup<'a>>, layout: &Layout) -> Vec<NodeGroup<'a>> {
        let splits = |grouping| grouping == Grouping::Apart || (grouping == Grouping::Roughly && self.exact);
        let mut groups = Vec::<NodeGroup>::new();
        let mut places = HashMap::new();
        for NodeGroup { partition, mut nodes } in partitions {
            if nodes.is_empty() && !self.by_node && !self.list_reasons {
                groups.push(NodeGroup { partition, nodes: Vec::new() });
            }
            nodes.sort_by_key(|node| (!self.by_node).then(|| node.load()));
            for node in nodes {
                let alone = Row::Nodes(NodeGroup { partition, nodes: vec![node] });
                let fields = layout.columns.iter().map(|column| column.field).filter(|field| splits(field.grouping));
                let mut likeness: Vec<_> = fields.map(|field| field.of(&alone)).collect();
                likeness.extend(self.by_node.then(|| format!("{} {}", node.row.name, partition.name)));
                let at = *places.entry(likeness).or_insert(groups.len());
                if at == groups.len() {
                    groups.push(NodeGroup { partition, nodes: Vec::new() });
                }
                groups[at].nodes.push(node);
            }
        }
        let place = |node: &NodeView| node.place;
        for group in &mut groups {
            group.nodes.sort_by_key(place);
            group.nodes.dedup_by_key(|node| place(node));
        }
        if self.by_node {
            groups.sort_by_key(|group| place(&group.nodes[0]));
        }
        groups
    }
}
