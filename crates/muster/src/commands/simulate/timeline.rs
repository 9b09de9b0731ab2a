//! A simulation as a picture: time runs to the right, and the nodes' CPUs downwards.

use super::summary::clock;
use muster_model::ranges;
use muster_model::resources::{Allocation, Cluster, RunId};
use muster_plan::simulate::{Simulated, What};
use std::{collections::BTreeMap, fmt::Write};

const LEFT: f64 = 110.0;
const WIDTH: f64 = 1000.0;
const LOAD_TOP: f64 = 30.0;
const LOAD_HEIGHT: f64 = 70.0;
const JOBS_TOP: f64 = 130.0;
const JOBS_HEIGHT: f64 = 480.0;
const LABEL_HEIGHT: f64 = 14.0;
/// Viewers labour under more boxes than this, so only the jobs with the largest areas are drawn.
const MOST_BOXES: usize = 20_000;

/// A time during which a run had the same CPUs.
struct Stint<'a> {
    run: RunId,
    from: f64,
    to: f64,
    allocation: &'a Allocation,
}

fn stints(simulated: &Simulated) -> Vec<Stint<'_>> {
    let (mut stints, mut held) = (Vec::new(), BTreeMap::<RunId, (&Allocation, Option<f64>)>::new());
    for change in &simulated.history {
        let (run, at) = (change.run, change.at.as_secs_f64());
        let before = held.remove(&run);
        if let Some((allocation, Some(from))) = before {
            stints.push(Stint { run, from, to: at, allocation });
        }
        let after = match &change.what {
            What::Start(allocation) => Some((allocation, Some(at))),
            What::Resize(allocation) => before.map(|(_, since)| (allocation, since.and(Some(at)))),
            What::Ready | What::Resume => before.map(|(allocation, _)| (allocation, Some(at))),
            What::Suspend => before.map(|(allocation, _)| (allocation, None)),
            What::Requeue | What::End(_) => None,
        };
        held.extend(after.map(|after| (run, after)));
    }
    stints
}

struct Canvas {
    text: String,
    start: f64,
    seconds: f64,
    /// The row of each node's first CPU, and then the number of rows.
    rows: Vec<u64>,
}

pub fn svg(simulated: &Simulated) -> String {
    let (mut stints, cluster) = (stints(simulated), &simulated.cluster);
    let start = stints.iter().map(|stint| stint.from).reduce(f64::min).unwrap_or(0.0);
    let seconds = stints.iter().map(|stint| stint.to - start).fold(f64::EPSILON, f64::max);
    let mut rows = vec![0];
    cluster.node_ids().for_each(|node| rows.push(rows[node.index()] + u64::from(cluster.kind_of(node).cpus())));

    let (width, height) = (LEFT + WIDTH + 50.0, JOBS_TOP + JOBS_HEIGHT + 30.0);
    let text = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 {width} {height}' font-family='sans-serif' font-size='11'>\n\
         <rect width='{width}' height='{height}' fill='white'/>\n"
    );
    let mut canvas = Canvas { text, start, seconds, rows };
    canvas.load(&stints);
    let area = |stint: &Stint| (stint.to - stint.from) * stint.allocation.cpus() as f64;
    stints.sort_by(|a, b| area(b).total_cmp(&area(a)));
    let mut boxes = 0;
    let drawn =
        stints.iter().take_while(|stint| (boxes < MOST_BOXES).then(|| boxes += canvas.stint(stint)).is_some()).count();
    let note = if drawn < stints.len() { format!(" (the largest {drawn} of {})", stints.len()) } else { String::new() };
    canvas.label(LEFT, JOBS_TOP - 8.0, "start", &format!("Jobs{note}"));
    canvas.axes(cluster);
    canvas.text + "</svg>\n"
}

impl Canvas {
    fn x(&self, time: f64) -> f64 {
        (time - self.start) / self.seconds * WIDTH
    }

    fn y(&self, row: u64) -> f64 {
        row as f64 / self.rows[self.rows.len() - 1] as f64 * JOBS_HEIGHT
    }

    fn label(&mut self, x: f64, y: f64, anchor: &str, text: &str) {
        // Names of nodes hold nothing that XML would need escaped.
        let _ = writeln!(self.text, "<text x='{x:.1}' y='{y:.1}' text-anchor='{anchor}'>{text}</text>");
    }

    /// The part of all CPUs that is in use, averaged over each column of the picture.
    fn load(&mut self, stints: &[Stint]) {
        let mut steps = vec![0.0; WIDTH as usize + 2];
        for stint in stints {
            let height = self.y(stint.allocation.cpus()) / JOBS_HEIGHT;
            for (x, step) in [(self.x(stint.from), height), (self.x(stint.to), -height)] {
                steps[x as usize] += step * (1.0 - x.fract());
                steps[x as usize + 1] += step * x.fract();
            }
        }
        let (bottom, mut level) = (LOAD_TOP + LOAD_HEIGHT, 0.0f64);
        let _ = write!(self.text, "<path fill='#7a9cc6' d='M{LEFT} {bottom}");
        for step in &steps[..WIDTH as usize] {
            level += step;
            let _ = write!(self.text, "V{:.1}h1", bottom - level.clamp(0.0, 1.0) * LOAD_HEIGHT);
        }
        let _ = writeln!(self.text, "V{bottom}z'/>");
        self.label(LEFT, LOAD_TOP - 8.0, "start", "CPUs in use");
        self.label(LEFT - 6.0, LOAD_TOP + 8.0, "end", "100%");
        self.label(LEFT - 6.0, bottom, "end", "0%");
    }

    /// Returns how many boxes it took.
    fn stint(&mut self, stint: &Stint) -> usize {
        let mut spans: Vec<(u64, u64)> = Vec::new();
        for (node, share) in stint.allocation.shares() {
            for (first, last) in ranges::runs(share.cpus.iter()) {
                let [top, bottom] = [first, last + 1].map(|cpu| self.rows[node.index()] + u64::from(cpu));
                match spans.last_mut() {
                    Some(above) if above.1 == top => above.1 = bottom,
                    _ => spans.push((top, bottom)),
                }
            }
        }
        // Steps of the golden angle keep neighbouring jobs' colours apart.
        let hue = (u64::from(stint.run.job.0) + u64::from(stint.run.element.unwrap_or(0))) * 137 % 360;
        let title = format!("job {}: {} to {}", stint.run, clock(stint.from), clock(stint.to));
        let _ = write!(self.text, "<g fill='hsl({hue},55%,62%)'><title>{title}</title>");
        let (x, width) = (LEFT + self.x(stint.from), self.x(stint.to) - self.x(stint.from));
        for &(top, bottom) in &spans {
            let (y, height) = (JOBS_TOP + self.y(top), self.y(bottom - top));
            let _ = write!(self.text, "<rect x='{x:.2}' y='{y:.3}' width='{width:.2}' height='{height:.3}'/>");
        }
        self.text.push_str("</g>\n");
        spans.len()
    }

    fn axes(&mut self, cluster: &Cluster) {
        let mut free_from = 0.0;
        for (number, node) in cluster.nodes.iter().enumerate() {
            let y = JOBS_TOP + self.y(self.rows[number]);
            if y >= free_from {
                let _ = writeln!(self.text, "<path stroke='#0004' d='M{LEFT} {y:.1}h{WIDTH}'/>");
                self.label(LEFT - 6.0, y + 10.0, "end", &node.name);
                free_from = y + LABEL_HEIGHT;
            }
        }
        for part in (0..=5).map(|tick| f64::from(tick) / 5.0) {
            self.label(
                LEFT + WIDTH * part,
                JOBS_TOP + JOBS_HEIGHT + 18.0,
                "middle",
                &clock(self.start + self.seconds * part),
            );
        }
        for (top, height) in [(LOAD_TOP, LOAD_HEIGHT), (JOBS_TOP, JOBS_HEIGHT)] {
            let _ = writeln!(self.text, "<path fill='none' stroke='#555' d='M{LEFT} {top}h{WIDTH}v{height}H{LEFT}z'/>");
        }
    }
}
