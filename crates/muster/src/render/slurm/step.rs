//! A job's steps as Slurm would list them: the script as `batch`, and then each launch by its number.

use super::job::{self, ExitCode, JobView, State};
use muster_api::{JobState, NodeAmount, Seconds, StepRow};
use muster_model::hostlist;

/// What a step's row has in place of its job's.
#[derive(Clone, Debug)]
pub struct StepView {
    /// What follows the job's id and a dot.
    pub id: String,
    pub name: String,
    /// All that the job has of them.
    pub nodes: Vec<NodeAmount>,
    pub tasks: u32,
    pub started: Seconds,
    pub ended: Option<Seconds>,
    pub state: State,
    pub exit_code: ExitCode,
    pub cpu_micros: u64,
    pub peak_bytes: Option<u64>,
}

/// A step that a signal has ended counts as cancelled.
fn state_after(exit_code: ExitCode) -> State {
    match exit_code {
        ExitCode { code: 0, signal: 0 } => job::COMPLETED,
        ExitCode { signal: 0, .. } => job::FAILED,
        _ => job::CANCELLED,
    }
}

/// The job's rows must have their details.
pub fn steps_of(view: &JobView) -> Vec<StepView> {
    let (Some(run), Some(details)) = (&view.job.run, &view.job.details) else { return Vec::new() };
    let going = if view.job.state == JobState::Suspended { job::SUSPENDED } else { job::RUNNING };
    let mut steps: Vec<_> = details.steps.iter().map(|step| launch(step, &run.nodes, going)).collect();
    let is_lease = view.terms.is_attached && view.terms.batch.is_some();
    if is_lease {
        return steps;
    }
    let end = view.job.end.as_deref();
    let of_launches: u64 = steps.iter().map(|step| step.cpu_micros).sum();
    let exit_code = view.script_exit_code();
    let mut own = StepView {
        id: "0".into(),
        name: view.job.name.clone(),
        nodes: run.nodes.clone(),
        tasks: view.tasks().try_into().unwrap_or(u32::MAX),
        started: run.started,
        ended: end.map(|end| end.at),
        state: end.map_or(going, |_| state_after(exit_code)),
        exit_code,
        cpu_micros: view.cpu_micros().saturating_sub(of_launches),
        peak_bytes: end.map(|end| end.peak_bytes),
    };
    if view.terms.is_script {
        own.nodes.truncate(1);
        own = StepView { id: "batch".into(), name: "batch".into(), tasks: 1, ..own };
    }
    steps.insert(0, own);
    steps
}

fn launch(step: &StepRow, of_job: &[NodeAmount], going: State) -> StepView {
    let hosts = hostlist::expand(&step.hosts).unwrap_or_default();
    let was_ended = step.status.is_none_or(|status| status == 128 + ExitCode::TERMINATED.signal);
    let exit_code = match step.ended {
        None => ExitCode::default(),
        Some(_) if was_ended => ExitCode::TERMINATED,
        Some(_) => ExitCode::new(step.status, step.signal),
    };
    StepView {
        id: step.step.to_string(),
        name: step.name.clone(),
        nodes: of_job.iter().filter(|node| hosts.contains(&node.name)).cloned().collect(),
        tasks: step.tasks,
        started: step.started / 1_000_000,
        ended: step.ended.map(|at| at / 1_000_000),
        state: step.ended.map_or(going, |_| state_after(exit_code)),
        exit_code,
        cpu_micros: step.cpu.unwrap_or(0),
        peak_bytes: step.peak_bytes,
    }
}
