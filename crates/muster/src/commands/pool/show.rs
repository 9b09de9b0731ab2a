//! `muster show`: all that is known of one job.

use super::flags::PoolFlags;
use super::job_names::{JOB_HELP, JobWord};
use crate::error::Error;
use crate::render::{pool as show, table};
use muster_api::{Described, JobRef, JobRow, JobState, StepRow, Why};
use muster_model::resources::{After, Condition, Demand, Dependencies, Memory, Per, RunId, Span};
use muster_model::{Identity, Input, JobSpec, byte_size, counted, hostlist};
use muster_pool::folder::Folder;
use serde_json::json;

/// The flags of `muster show`.
#[derive(clap::Args)]
pub struct ShowOptions {
    #[arg(help = JOB_HELP, value_parser = JobWord::parse_single)]
    id: JobWord,
    #[command(flatten)]
    flags: PoolFlags,
}

/// Labels with their values. What has none is left out.
#[derive(Default)]
struct Lines(Vec<[String; 2]>);

impl Lines {
    fn add(&mut self, label: &str, value: impl Into<Option<String>>) {
        self.0.extend(value.into().filter(|value| !value.is_empty()).map(|value| [label.into(), value]));
    }
}

impl ShowOptions {
    pub fn run(self) -> Result<u8, Error> {
        let mut pool = self.flags.open()?;
        let id = self.id.find_one(&mut pool)?;
        let row = pool.row(id)?;
        let described = pool.describe(id.job)?;
        let spec = if let Described::Spec(spec) = &described { Some(&**spec) } else { None };
        let waits = matches!(row.state, JobState::Pending | JobState::Suspended) && pool.is_running();
        let why = if waits { Some(pool.call(&Why { job: JobRef(id) })?) } else { None };

        let mut lines = Lines::default();
        lines.add("Job", id.to_string());
        lines.add("Name", row.name.clone());
        lines.add("Key", row.key.clone());
        let remark = Some(show::remark(&row)).filter(|remark| !remark.is_empty()).map(|remark| format!(" ({remark})"));
        lines.add("State", format!("{}{}", row.state.name(), remark.unwrap_or_default()));
        lines.add("Reason", why.as_ref().map(|why| why.reason.clone()).or(row.message.clone()));
        lines.add("Expected", why.as_ref().and_then(|why| why.expected_start).map(show::future));
        lines.add("Command", row.command.clone());
        match &described {
            Described::Spec(spec) => add_request(&mut lines, spec, id),
            Described::Unreadable { reason, .. } => lines.add("Record", reason.clone()),
        }
        add_run(&mut lines, &row);
        add_files(&mut lines, &row, spec, &pool.folder);
        for step in &row.steps {
            lines.add(&format!("Step {}", step.step), describe_step(step));
        }
        self.flags.print(&json!({"job": row, "why": why, "spec": spec}), &table::lines(lines.0, &[]).join("\n"))
    }
}

fn add_request(lines: &mut Lines, spec: &JobSpec, id: RunId) {
    let request = &spec.request;
    let queueing = &request.resources.queueing;
    let asked = request.apps.first().and_then(|app| app.program.chdir.as_ref());
    let folder = asked.map_or(spec.folder.clone(), |asked| spec.folder.join(spec.folder_of(asked, id)));
    lines.add("Folder", folder.to_string_lossy().into_owned());
    let demands: Vec<_> = request.apps.iter().map(|app| describe_demand(&Demand::of(app))).collect();
    lines.add("Asks for", demands.join(" : "));
    lines.add("Time limit", request.supervision.time_limit.map(table::clock));
    if let Some(array) = &queueing.array {
        let spans: Vec<_> = array.spans.iter().map(describe_span).collect();
        let throttle = array.throttle.map(|most| format!(", {most} at a time")).unwrap_or_default();
        lines.add("Array", format!("{}{throttle}", spans.join(",")));
    }
    lines.add("Max fails", spec.max_fails.map(|most| most.to_string()));
    lines.add("Depends on", describe_dependencies(&queueing.dependencies));
    lines.add("Priority", (queueing.priority != 0).then(|| queueing.priority.to_string()));
    lines.add("Retries", (spec.retries > 0).then(|| spec.retries.to_string()));
    lines.add("Reservation", queueing.reservation.clone());
}

fn add_run(lines: &mut Lines, row: &JobRow) {
    lines.add("Submitted", show::moment(row.submitted));
    lines.add("Started", row.started.map(show::moment));
    lines.add("Ended", row.ended.map(show::moment));
    lines.add("Run time", row.started.map(|at| show::span(row.ended.unwrap_or(show::now()).saturating_sub(at))));
    lines.add("Attempts", (row.attempts > 1).then(|| row.attempts.to_string()));
    lines.add("Ran on", (!row.nodes.is_empty()).then(|| show::share(&row.nodes)));
    lines.add("Status", row.status.map(|status| status.to_string()));
    lines.add("CPU time", row.cpu.map(show::span));
    lines.add("Peak memory", row.peak_bytes.map(|bytes| format!("{} in the largest rank", byte_size(bytes))));
}

fn add_files(lines: &mut Lines, row: &JobRow, spec: Option<&JobSpec>, pool: &Folder) {
    let is_whole_array = row.elements.is_some();
    if let Some(spec) = spec {
        let input = match (spec.streams_of(row.run_id()).input, &spec.input) {
            (Input::File(path), _) if path.is_fixed() && !is_whole_array => Some(path.render(&Identity::default())),
            (_, pattern) => pattern.clone().map(|pattern| pattern.0),
        };
        lines.add("Input", input.map(|path| spec.folder.join(path).to_string_lossy().into_owned()));
    }
    let log = if is_whole_array { pool.logs().join(format!("{}_%a.log", row.id)) } else { pool.log_of(row.run_id()) };
    let log = spec.is_none_or(|spec| !spec.is_attached).then(|| log.to_string_lossy().into_owned());
    lines.add("Output", row.output.clone().or(log));
    lines.add("Errors", row.error.clone());
}

fn describe_span(span: &Span) -> String {
    match *span {
        Span { first, last, .. } if first == last => first.to_string(),
        Span { first, last, step: 1 } => format!("{first}-{last}"),
        Span { first, last, step } => format!("{first}-{last}:{step}"),
    }
}

fn describe_demand(demand: &Demand) -> String {
    let mut parts = Vec::new();
    parts.extend(demand.tasks.map(|count| counted(count, "rank")));
    parts.extend(demand.tasks_per_node.map(|count| format!("{} on each node", counted(count, "rank"))));
    parts.extend(demand.cpus_per_task.map(|count| format!("{} for each rank", counted(count, "CPU"))));
    parts.extend(demand.nodes.map(|nodes| {
        if nodes.min == nodes.max {
            counted(nodes.min, "node")
        } else {
            format!("{} to {} nodes", nodes.min, nodes.max)
        }
    }));
    parts.extend(demand.memory.map(|memory| match memory {
        Memory::All => "all memory".into(),
        Memory::PerNode(size) => format!("{size} MB on each node"),
        Memory::PerCpu(size) => format!("{size} MB for each CPU"),
        Memory::PerGpu(size) => format!("{size} MB for each GPU"),
    }));
    parts.extend(demand.devices.iter().map(|device| {
        let per = match device.per {
            Per::Node => " on each node",
            Per::Task => " for each rank",
            Per::Job => "",
        };
        format!("{} {device}{per}", device.count)
    }));
    parts.extend(demand.exclusive.then(|| "whole nodes".into()));
    for (names, how) in [(&demand.required, "with"), (&demand.excluded, "without")] {
        parts
            .extend((!names.is_empty()).then(|| format!("{how} {}", hostlist::fold(names.iter().map(String::as_str)))));
    }
    parts.extend(demand.partition.as_ref().map(|name| format!("in the partition {name}")));
    if parts.is_empty() { "1 rank".into() } else { parts.join(", ") }
}

/// As `--dependency` takes them.
fn describe_dependencies(dependencies: &Dependencies) -> String {
    let word = |after| match after {
        After::Start => "after",
        After::End => "afterany",
        After::Success => "afterok",
        After::Failure => "afternotok",
    };
    let mut items: Vec<_> = dependencies.on.iter().map(|&(after, job)| format!("{}:{job}", word(after))).collect();
    items.extend(dependencies.corresponding.iter().map(|job| format!("aftercorr:{job}")));
    items.extend(dependencies.conditions.iter().map(|condition| match *condition {
        Condition::Element(after, run) => format!("{}:{run}", word(after)),
        Condition::SinceStart { run, minutes } => format!("after:{run}+{minutes}"),
        Condition::Singleton => "singleton".into(),
    }));
    items.join(if dependencies.any { "?" } else { "," })
}

fn describe_step(step: &StepRow) -> String {
    let time = show::span(step.ended.unwrap_or(show::now()).saturating_sub(step.started));
    let status = step.status.map(|status| format!(", status {status}")).unwrap_or_default();
    format!("{}: {} on {}, {time}{status}", step.name, counted(step.tasks, "rank"), step.hosts)
}
