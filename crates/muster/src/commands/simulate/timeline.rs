//! A simulation as a picture: time runs to the right, and the nodes' CPUs downwards.

use super::summary::clock;
use super::ticks::Ticks;
use muster_model::resources::{Allocation, Cluster, Outcome, RunId};
use muster_model::{counted, ranges};
use muster_plan::simulate::{Simulated, What};
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

const LEFT: f64 = 110.0;
const WIDTH: f64 = 1000.0;
const LOAD_TOP: f64 = 62.0;
const LOAD_HEIGHT: f64 = 70.0;
const JOBS_TOP: f64 = 166.0;
const JOBS_HEIGHT: f64 = 480.0;
const JOBS_BOTTOM: f64 = JOBS_TOP + JOBS_HEIGHT;
const LABEL_HEIGHT: f64 = 14.0;
/// About that of a digit.
const LETTER_WIDTH: f64 = 6.5;
/// Viewers labour under more boxes than this, so only the jobs with the largest areas are drawn.
const MOST_BOXES: usize = 20_000;

/// How an attempt has ended, which gives its boxes their colour.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Ending {
    Completed,
    Failed,
    TimedOut,
    Requeued,
    Other,
}

impl Ending {
    fn of(outcome: Outcome) -> Self {
        match outcome {
            Outcome::Completed => Self::Completed,
            Outcome::Failed | Outcome::NodeLost => Self::Failed,
            Outcome::TimedOut => Self::TimedOut,
            Outcome::Requeued => Self::Requeued,
            _ => Self::Other,
        }
    }

    fn name(self) -> &'static str {
        ["completed", "failed", "timed out", "put back into the queue", "cancelled or unfinished"][self as usize]
    }

    /// Three shades of each tell neighbouring jobs apart.
    fn colour(self, shade: u32) -> &'static str {
        const COLOURS: [[&str; 3]; 5] = [
            ["#8db6e0", "#a9c9ea", "#74a4d6"],
            ["#e8796f", "#ee948c", "#e2665b"],
            ["#f2c24e", "#f5d078", "#ebb52f"],
            ["#b99ad9", "#cab2e3", "#aa86d1"],
            ["#bdbdbd", "#cfcfcf", "#ababab"],
        ];
        COLOURS[self as usize][shade as usize % 3]
    }
}

/// A time during which a run had the same CPUs.
struct Stint<'a> {
    run: RunId,
    from: f64,
    to: f64,
    allocation: &'a Allocation,
    ending: Ending,
}

/// A run that holds an allocation.
struct Attempt<'a> {
    allocation: &'a Allocation,
    /// `None` while it is suspended.
    running_since: Option<f64>,
    /// The places of its stints so far.
    stints: Vec<usize>,
}

fn stints(simulated: &Simulated) -> Vec<Stint<'_>> {
    let (mut stints, mut attempts) = (Vec::new(), BTreeMap::new());
    for change in &simulated.history {
        let (run, at) = (change.run, change.at.as_secs_f64());
        if let What::Start(allocation) = &change.what {
            attempts.insert(run, Attempt { allocation, running_since: Some(at), stints: Vec::new() });
            continue;
        }
        let Some(attempt) = attempts.get_mut(&run).filter(|_| !matches!(change.what, What::Ready)) else { continue };
        if let Some(from) = attempt.running_since {
            attempt.stints.push(stints.len());
            stints.push(Stint { run, from, to: at, allocation: attempt.allocation, ending: Ending::Other });
            attempt.running_since = Some(at);
        }
        let mut end = |ending| attempt.stints.iter().for_each(|&place| stints[place].ending = ending);
        match &change.what {
            What::Resize(allocation) => attempt.allocation = allocation,
            What::Resume => attempt.running_since = Some(at),
            What::Suspend => attempt.running_since = None,
            What::Requeue => end(Ending::Requeued),
            What::End(outcome) => end(Ending::of(*outcome)),
            What::Start(_) | What::Ready => {}
        }
        if matches!(change.what, What::Requeue | What::End(_)) {
            attempts.remove(&run);
        }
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
    let seconds = stints.iter().map(|stint| stint.to - start).fold(0.0, f64::max);
    let seconds = if seconds > 0.0 { seconds } else { 1.0 };
    let mut rows = vec![0];
    cluster.node_ids().for_each(|node| rows.push(rows[node.index()] + u64::from(cluster.kind_of(node).cpus())));

    let (width, height) = (LEFT + WIDTH + 50.0, JOBS_BOTTOM + 78.0);
    let text = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 {width} {height}' font-family='sans-serif' font-size='11'>\n\
         <rect width='{width}' height='{height}' fill='white'/>\n"
    );
    let mut canvas = Canvas { text, start, seconds, rows };
    canvas.title(simulated);
    canvas.load(&stints);
    canvas.nodes(cluster);
    let area = |stint: &Stint| (stint.to - stint.from) * stint.allocation.cpus() as f64;
    stints.sort_by(|a, b| area(b).total_cmp(&area(a)));
    let mut boxes = 0;
    let drawn =
        stints.iter().take_while(|stint| (boxes < MOST_BOXES).then(|| boxes += canvas.stint(stint)).is_some()).count();
    let note = if drawn < stints.len() { format!(" (the largest {drawn} of {})", stints.len()) } else { String::new() };
    canvas.label(LEFT, JOBS_TOP - 8.0, "start", &format!("Jobs{note}, on the CPUs of each node"));
    canvas.time_axis();
    canvas.legend(stints[..drawn].iter().map(|stint| stint.ending).collect());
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

    fn title(&mut self, Simulated { cluster, statistics, .. }: &Simulated) {
        let nodes = counted(cluster.nodes.len() as u64, "node");
        let jobs = counted(statistics.ended.values().sum::<u64>() + statistics.unfinished, "job");
        let (makespan, used) = (clock(statistics.makespan.as_secs_f64()), statistics.utilisation() * 100.0);
        let title = format!("{jobs} on {nodes}: makespan {makespan}, utilisation {used:.1}%");
        let _ = writeln!(self.text, "<text x='{LEFT}' y='26' font-size='16' font-weight='bold'>{title}</text>");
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
        let _ = write!(self.text, "<path fill='#9fb3a8' d='M{LEFT} {bottom}");
        for step in &steps[..WIDTH as usize] {
            level += step;
            let _ = write!(self.text, "V{:.1}h1", bottom - level.clamp(0.0, 1.0) * LOAD_HEIGHT);
        }
        let _ = writeln!(self.text, "V{bottom}z'/>");
        self.label(LEFT, LOAD_TOP - 8.0, "start", "CPUs in use");
        for percent in [0.0, 50.0, 100.0] {
            self.label(LEFT - 6.0, bottom - LOAD_HEIGHT * percent / 100.0 + 4.0, "end", &format!("{percent}%"));
        }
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
        let Stint { run, ending, .. } = *stint;
        let (x, width) = (LEFT + self.x(stint.from), self.x(stint.to) - self.x(stint.from));
        let height = self.y(spans.iter().map(|(top, bottom)| bottom - top).max().unwrap_or(0));
        // An outline would be all that is left of a small box.
        let outline = if width.min(height) >= 4.0 { " stroke='white' stroke-width='0.7'" } else { "" };
        let colour = ending.colour(run.job.0 % 3 + run.element.unwrap_or(0) % 3);
        let title = format!("job {run}: {} to {}, {}", clock(stint.from), clock(stint.to), ending.name());
        let _ = write!(self.text, "<g fill='{colour}'{outline}><title>{title}</title>");
        for &(top, bottom) in &spans {
            let (y, height) = (JOBS_TOP + self.y(top), self.y(bottom - top));
            let _ = write!(self.text, "<rect x='{x:.2}' y='{y:.3}' width='{width:.2}' height='{height:.3}'/>");
        }
        self.text.push_str("</g>\n");
        let name = run.to_string();
        for &(top, bottom) in &spans {
            if self.y(bottom - top) >= LABEL_HEIGHT - 2.0 && width >= name.len() as f64 * LETTER_WIDTH + 2.0 {
                self.label(x + width / 2.0, JOBS_TOP + self.y(top + bottom) / 2.0 + 4.0, "middle", &name);
            }
        }
        spans.len()
    }

    /// Of many nodes, only those are named that leave room for their names.
    fn nodes(&mut self, cluster: &Cluster) {
        let mut free_from = 0.0;
        for (node, rows) in cluster.nodes.iter().zip(self.rows.clone().windows(2)) {
            let (top, bottom) = (JOBS_TOP + self.y(rows[0]), JOBS_TOP + self.y(rows[1]));
            if top >= free_from {
                // Only some of many nodes would have a line, which would mislead.
                let length = if bottom - top >= LABEL_HEIGHT { WIDTH + 4.0 } else { 4.0 };
                let _ = writeln!(
                    self.text,
                    "<path stroke='#555' stroke-width='0.7' d='M{} {top:.1}h{length}'/>",
                    LEFT - 4.0
                );
                self.label(LEFT - 8.0, (top + bottom) / 2.0 + 4.0, "end", &node.name);
                free_from = top + LABEL_HEIGHT;
            }
        }
    }

    fn time_axis(&mut self) {
        let ticks = Ticks::between(self.start, self.start + self.seconds);
        for (time, label) in &ticks.marks {
            let x = LEFT + self.x(*time);
            let lines = format!("M{x:.1} {}v4M{x:.1} {JOBS_BOTTOM}v5", LOAD_TOP + LOAD_HEIGHT);
            let _ = writeln!(self.text, "<path stroke='#555' d='{lines}'/>");
            self.label(x, JOBS_BOTTOM + 18.0, "middle", label);
        }
        self.label(LEFT + WIDTH / 2.0, JOBS_BOTTOM + 36.0, "middle", &format!("Time, in {}", ticks.unit));
        for (top, height) in [(LOAD_TOP, LOAD_HEIGHT), (JOBS_TOP, JOBS_HEIGHT)] {
            let _ = writeln!(self.text, "<path fill='none' stroke='#555' d='M{LEFT} {top}h{WIDTH}v{height}H{LEFT}z'/>");
        }
    }

    fn legend(&mut self, endings: BTreeSet<Ending>) {
        let (mut x, y) = (LEFT, JOBS_BOTTOM + 50.0);
        for (colour, name) in endings.into_iter().map(|it| (it.colour(0), it.name())).chain([("white", "idle")]) {
            let _ = writeln!(
                self.text,
                "<rect x='{x}' y='{y}' width='18' height='12' fill='{colour}' stroke='#555' stroke-width='0.5'/>"
            );
            self.label(x + 24.0, y + 10.0, "start", name);
            x += 44.0 + name.len() as f64 * LETTER_WIDTH;
        }
    }
}
