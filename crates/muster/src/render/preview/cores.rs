//! One node's cores: a row for each NUMA node of each package, with a bar over the cores that the same ranks are on.

use super::Screen;
use muster_model::{CpuSet, Level, RankBinding, Topology, ranges};

const COLOURS: [u8; 6] = [36, 33, 32, 35, 34, 31];

struct Row {
    title: String,
    /// The ranks on each core.
    cores: Vec<Vec<u32>>,
}

/// Nothing if no rank is bound.
pub fn draw(topology: &Topology, placed: &[(u32, &RankBinding)], screen: Screen) -> Vec<String> {
    let bound: Vec<(u32, &CpuSet)> =
        placed.iter().filter_map(|(rank, rank_binding)| Some((*rank, rank_binding.cpus.as_ref()?))).collect();
    let Some(highest) = bound.iter().map(|(rank, _)| rank).max() else { return Vec::new() };
    let (rows, cell) = (rows(topology, &bound), highest.to_string().len() + 2);
    let title_width = rows.iter().map(|row| row.title.len() + 2).max().unwrap_or(0);
    // On a narrow screen the title gets a line of its own.
    let margin = if title_width + 4 * cell <= screen.width { title_width } else { 4 };
    let cores_per_line = ((screen.width - margin) / cell).max(1);
    let mut lines = Vec::new();
    for Row { mut title, cores } in rows {
        if margin < title_width {
            lines.extend(textwrap::wrap(&std::mem::take(&mut title), screen.width).into_iter().map(Into::into));
        }
        for cores in cores.chunks(cores_per_line) {
            let bars: String = cores.chunk_by(|a, b| a == b).map(|run| bar(&run[0], run.len(), cell, screen)).collect();
            lines.push(format!("{:margin$}{}", std::mem::take(&mut title), bars.trim_end()));
        }
    }
    lines
}

fn rows(topology: &Topology, bound: &[(u32, &CpuSet)]) -> Vec<Row> {
    let title = |core: &CpuSet| {
        let package = topology.touched_by(Level::Package, core).next().unwrap_or(0);
        let numa = topology.objects(Level::Numa).iter().find(|numa| numa.cpus.intersects(core));
        let kind = topology.kinds().first().map_or("", |fast| if fast.intersects(core) { "fast " } else { "slow " });
        format!("  package {package}  numa {}  {kind}cores", numa.and_then(|numa| numa.os_index).unwrap_or(0))
    };
    let cores = (0u32..).zip(topology.objects(Level::Core));
    let cores: Vec<_> = cores.map(|(number, core)| (title(&core.cpus), number, &core.cpus)).collect();
    let ranks_on = |core| bound.iter().filter(|(_, cpus)| cpus.intersects(core)).map(|(rank, _)| *rank).collect();
    let rows = cores.chunk_by(|a, b| a.0 == b.0).map(|row| Row {
        title: format!("{} {}", row[0].0, ranges::fold(row.iter().map(|&(_, number, _)| number))),
        cores: row.iter().map(|&(.., core)| ranks_on(core)).collect(),
    });
    rows.collect()
}

/// Ranks whose numbers do not fit are shown as `+`; the lines below the picture name them.
fn bar(ranks: &[u32], cores: usize, cell: usize, screen: Screen) -> String {
    let Some(first) = ranks.first() else { return format!("{:^cell$}", ".").repeat(cores) };
    let room = cores * cell - 2;
    let labels = [ranges::fold(ranks.iter().copied()), format!("{first}+"), "+".into()];
    let bar = format!("[{:^room$}]", labels.iter().find(|label| label.len() <= room).unwrap_or(&labels[2]));
    if screen.has_colour { format!("\x1b[{}m{bar}\x1b[0m", COLOURS[*first as usize % COLOURS.len()]) } else { bar }
}
