//! What Slurm would say of one job.

use super::Site;
use super::step::StepView;
use super::units::{self, Unit};
use muster_api::{JobCause, JobDetails, JobReport, JobState, JobTerms, NodeAmount, Seconds};
use muster_model::resources::{After, Condition, Demand, Features, GPU, Megabytes, Memory, Per, Span, WaitReason};
use muster_model::{hostlist, signal};

/// One of Slurm's states of a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct State {
    pub code: &'static str,
    pub name: &'static str,
    /// The pool's state that has it. `None` if no job of a pool is ever in it.
    pub within: Option<JobState>,
}

const fn state(code: &'static str, name: &'static str, within: JobState) -> State {
    State { code, name, within: Some(within) }
}

const fn never(code: &'static str, name: &'static str) -> State {
    State { code, name, within: None }
}

pub const PENDING: State = state("PD", "PENDING", JobState::Pending);
pub const RUNNING: State = state("R", "RUNNING", JobState::Running);
pub const SUSPENDED: State = state("S", "SUSPENDED", JobState::Suspended);
pub const COMPLETING: State = state("CG", "COMPLETING", JobState::Running);
pub const COMPLETED: State = state("CD", "COMPLETED", JobState::Completed);
pub const CANCELLED: State = state("CA", "CANCELLED", JobState::Cancelled);
pub const FAILED: State = state("F", "FAILED", JobState::Failed);
const PREEMPTED: State = state("PR", "PREEMPTED", JobState::Cancelled);
const TIMEOUT: State = state("TO", "TIMEOUT", JobState::Failed);
const NODE_FAIL: State = state("NF", "NODE_FAIL", JobState::Failed);
const OUT_OF_MEMORY: State = state("OOM", "OUT_OF_MEMORY", JobState::Failed);

const STATES: [State; 24] = [
    PENDING,
    RUNNING,
    SUSPENDED,
    COMPLETING,
    COMPLETED,
    CANCELLED,
    FAILED,
    PREEMPTED,
    TIMEOUT,
    NODE_FAIL,
    OUT_OF_MEMORY,
    never("BF", "BOOT_FAIL"),
    never("CF", "CONFIGURING"),
    never("DL", "DEADLINE"),
    never("RD", "RESV_DEL_HOLD"),
    never("RF", "REQUEUE_FED"),
    never("RH", "REQUEUE_HOLD"),
    never("RQ", "REQUEUED"),
    never("RS", "RESIZING"),
    never("RV", "REVOKED"),
    never("SE", "SPECIAL_EXIT"),
    never("SI", "SIGNALING"),
    never("SO", "STAGE_OUT"),
    never("ST", "STOPPED"),
];

impl State {
    /// Reads codes and names in any letter case, and `all`.
    pub fn list(words: &[String]) -> Result<Vec<Self>, String> {
        if words.iter().any(|word| word.eq_ignore_ascii_case("all")) {
            return Ok(STATES.into());
        }
        let read = |word: &String| {
            let found =
                STATES.into_iter().find(|it| [it.code, it.name].iter().any(|name| word.eq_ignore_ascii_case(name)));
            found.ok_or_else(|| {
                format!("'{word}' is no state of a job; name some of {}", STATES.map(|it| it.name).join(", "))
            })
        };
        words.iter().map(read).collect()
    }
}

/// A process's code and the signal that has ended it, of which one is zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ExitCode {
    pub code: u8,
    pub signal: u8,
}

impl ExitCode {
    pub const TERMINATED: Self = Self { code: 0, signal: signal::TERM as u8 };

    pub fn new(status: Option<u8>, signal: Option<u8>) -> Self {
        signal.map_or(Self { code: status.unwrap_or(1), signal: 0 }, |signal| Self { code: 0, signal })
    }
}

impl std::fmt::Display for ExitCode {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}:{}", self.code, self.signal)
    }
}

/// One row of a listing: a job, or one of its steps.
#[derive(Clone, Copy)]
pub struct JobView<'a> {
    pub job: &'a JobReport,
    pub terms: &'a JobTerms,
    pub step: Option<&'a StepView>,
    pub site: &'a Site,
    pub unit: Unit,
}

impl<'a> JobView<'a> {
    /// As in `7`, `7_3` or `7_[1-5%2]`.
    pub fn id(&self) -> String {
        match self.job.element.or(self.last_waiting_element()) {
            None if self.job.folded.is_empty() => self.job.id.to_string(),
            None => format!("{}_[{}]", self.job.id, self.elements()),
            Some(element) => format!("{}_{element}", self.job.id),
        }
    }

    /// Slurm no longer folds the one element that the others have left behind.
    fn last_waiting_element(&self) -> Option<u32> {
        let [Span { first, last, .. }] = self.job.folded[..] else { return None };
        let is_whole_array = self.terms.array.as_ref()?.spans == self.job.folded;
        (first == last && !is_whole_array).then_some(first)
    }

    pub fn number(&self) -> u64 {
        self.terms.array.as_ref().map_or(self.job.id.0.into(), |array| array.slurm_id(self.job.run_id()))
    }

    pub fn with_step(&self, id: impl ToString) -> String {
        self.step.map_or_else(|| id.to_string(), |step| format!("{}.{}", id.to_string(), step.id))
    }

    pub fn throttle(&self) -> Option<u32> {
        self.terms.array.as_ref()?.throttle
    }

    pub fn elements(&self) -> String {
        match (self.job.element.or(self.last_waiting_element()), self.throttle()) {
            (Some(element), _) => element.to_string(),
            _ if self.job.folded.is_empty() => "N/A".into(),
            (None, Some(most)) => format!("{}%{most}", units::elements(&self.job.folded)),
            (None, None) => units::elements(&self.job.folded),
        }
    }

    pub fn name(&self) -> String {
        self.step.map_or(&self.job.name, |step| &step.name).clone()
    }

    pub fn cause(&self) -> Option<JobCause> {
        Some(self.job.end.as_ref()?.cause)
    }

    pub fn state(&self) -> State {
        match (self.step, self.job.state, self.cause()) {
            (Some(step), ..) => step.state,
            (_, JobState::Pending, _) => PENDING,
            (_, JobState::Running, _) if self.job.run.as_ref().is_some_and(|run| run.is_stopping) => COMPLETING,
            (_, JobState::Running, _) => RUNNING,
            (_, JobState::Suspended, _) => SUSPENDED,
            (_, JobState::Completed, _) => COMPLETED,
            (_, _, Some(JobCause::TimedOut)) => TIMEOUT,
            (_, _, Some(JobCause::OutOfMemory)) => OUT_OF_MEMORY,
            (_, _, Some(JobCause::NodeLost | JobCause::AgentLost)) => NODE_FAIL,
            (_, _, Some(JobCause::Preempted)) => PREEMPTED,
            (_, JobState::Failed, _) => FAILED,
            (_, JobState::Cancelled, _) => CANCELLED,
        }
    }

    /// The accounts know nothing of a job that is on its way out.
    pub fn accounted_state(&self) -> State {
        if self.state() == COMPLETING { RUNNING } else { self.state() }
    }

    /// One word. That of a failed job is one that clients know.
    pub fn reason(&self) -> &'static str {
        match (self.job.waits_for, self.job.end.as_deref()) {
            (Some(WaitReason::Held), _) => "JobHeldUser",
            (Some(WaitReason::Dependency), _) => "Dependency",
            (Some(WaitReason::BeginTime), _) if self.terms.delay.is_none() && self.terms.reservation.is_some() => {
                "Reservation"
            }
            (Some(WaitReason::BeginTime), _) => "BeginTime",
            (Some(WaitReason::Throttle), _) => "JobArrayTaskLimit",
            (Some(WaitReason::Nodes), _) => "NodeDown",
            (Some(WaitReason::Resources), _) => "Resources",
            (Some(WaitReason::Priority), _) => "Priority",
            (None, None) => "None",
            (None, Some(end)) => match end.cause {
                JobCause::Failed if end.signal.is_some() || end.status.is_none() => "JobLaunchFailure",
                JobCause::Failed | JobCause::OutOfMemory => "NonZeroExitCode",
                JobCause::TimedOut => "TimeLimit",
                JobCause::NodeLost | JobCause::AgentLost => "NodeDown",
                JobCause::DependencyFailed => "DependencyNeverSatisfied",
                _ => "None",
            },
        }
    }

    pub fn nodes_or_reason(&self) -> String {
        let has_reason = matches!(self.job.state, JobState::Pending | JobState::Failed);
        if has_reason { format!("({})", self.reason()) } else { self.hosts() }
    }

    /// As the accounts have it. A job that was ended from outside has none of its own.
    pub fn exit_code(&self) -> ExitCode {
        match (self.step, self.job.end.as_deref()) {
            (Some(step), _) => step.exit_code,
            (_, Some(end)) if matches!(end.cause, JobCause::Completed | JobCause::Failed) => {
                ExitCode::new(end.status, end.signal)
            }
            (_, Some(end)) if end.cause == JobCause::OutOfMemory => ExitCode { code: 0, signal: 125 },
            _ => ExitCode::default(),
        }
    }

    /// That of the job's script, also if it was ended from outside.
    pub fn script_exit_code(&self) -> ExitCode {
        let is_own =
            matches!(self.cause(), None | Some(JobCause::Completed | JobCause::Failed | JobCause::OutOfMemory));
        if is_own || self.job.run.is_none() { self.exit_code() } else { ExitCode::TERMINATED }
    }

    pub fn nodes(&self) -> &'a [NodeAmount] {
        match self.step {
            Some(step) => &step.nodes,
            None => self.job.run.as_ref().map_or(&[], |run| &run.nodes),
        }
    }

    pub fn hosts(&self) -> String {
        hostlist::fold(self.nodes().iter().map(|node| &*node.name))
    }

    pub fn demand<T>(&self, part: impl Fn(&'a Demand) -> Option<T>) -> Option<T> {
        self.terms.demands.iter().find_map(part)
    }

    pub fn partition(&self) -> &'a str {
        self.demand(|demand| demand.partition.as_deref()).unwrap_or(&self.site.default_partition)
    }

    pub fn asked_nodes(&self) -> u32 {
        let of = |demand: &Demand| {
            let filled = demand.tasks.zip(demand.tasks_per_node).map_or(1, |(tasks, each)| tasks.div_ceil(each));
            demand.nodes.map_or(1, |nodes| nodes.min).max(filled).max(demand.required.len() as u32)
        };
        self.terms.demands.iter().map(of).sum()
    }

    pub fn tasks(&self) -> u64 {
        let of_job = || self.terms.demands.iter().map(|demand| demand.tasks_on(self.asked_nodes())).sum();
        self.step.map_or_else(of_job, |step| step.tasks.into())
    }

    pub fn cpus_per_task(&self) -> u32 {
        self.demand(|demand| demand.cpus_per_task).unwrap_or(1)
    }

    pub fn asked_cpus(&self) -> u64 {
        let of = |demand: &Demand| demand.tasks_on(self.asked_nodes()) * u64::from(demand.cpus_per_task.unwrap_or(1));
        self.terms.demands.iter().map(of).sum()
    }

    pub fn least_cpus_per_node(&self) -> u32 {
        let of_tasks = self.cpus_per_task().saturating_mul(self.demand(|demand| demand.tasks_per_node).unwrap_or(1));
        of_tasks.max(self.demand(|demand| demand.min_cpus_per_node).unwrap_or(1))
    }

    /// Those that it has or had, or else those that it asks for.
    pub fn cpus(&self) -> u64 {
        if self.nodes().is_empty() {
            self.asked_cpus()
        } else {
            self.nodes().iter().map(|node| u64::from(node.cpus)).sum()
        }
    }

    pub fn node_count(&self) -> u32 {
        if self.nodes().is_empty() { self.asked_nodes() } else { self.nodes().len() as u32 }
    }

    /// The amount of its flag, whatever that is counted by.
    pub fn least_memory(&self) -> String {
        match self.demand(|demand| demand.memory) {
            Some(Memory::PerNode(size) | Memory::PerCpu(size) | Memory::PerGpu(size)) => units::memory(size),
            None | Some(Memory::All) => "0".into(),
        }
    }

    /// On all its nodes together.
    pub fn asked_memory(&self) -> Option<Megabytes> {
        match self.demand(|demand| demand.memory)? {
            Memory::PerNode(size) => Some(size.saturating_mul(self.asked_nodes().into())),
            Memory::PerCpu(size) => Some(size.saturating_mul(self.asked_cpus())),
            Memory::PerGpu(_) | Memory::All => {
                Some(self.nodes().iter().map(|node| node.mem).sum()).filter(|&sum| sum > 0)
            }
        }
    }

    /// As in `cpu=8,mem=2G,node=2`.
    pub fn resources(&self) -> String {
        let held: Megabytes = self.nodes().iter().map(|node| node.mem).sum();
        let memory = Some(held).filter(|&held| held > 0).or_else(|| self.asked_memory());
        let gpus: u32 = self.nodes().iter().map(|node| node.gpus).sum();
        let mut items = vec![format!("cpu={}", self.cpus())];
        items.extend(memory.map(|size| format!("mem={}", units::memory(size))));
        items.push(format!("node={}", self.node_count()));
        items.extend((gpus > 0).then(|| format!("gres/{GPU}={gpus}")));
        items.join(",")
    }

    /// As in `gres:gpu:a100:2`.
    pub fn devices(&self, per: Per) -> Option<String> {
        let devices = self.terms.demands.iter().flat_map(|demand| &demand.devices).filter(|device| device.per == per);
        let items: Vec<_> = devices.map(|device| format!("gres:{device}:{}", device.count)).collect();
        (!items.is_empty()).then(|| items.join(","))
    }

    pub fn features(&self) -> Option<String> {
        self.demand(|demand| demand.features.as_ref()).map(|features| constraint(features, false))
    }

    pub fn listed(&self, list: impl Fn(&'a Demand) -> &'a [String]) -> String {
        hostlist::fold(self.terms.demands.iter().flat_map(list).map(String::as_str))
    }

    pub fn started(&self) -> Option<Seconds> {
        let of_job = || self.job.run.as_ref().map(|run| run.started).or(self.ended());
        self.step.map_or_else(of_job, |step| Some(step.started))
    }

    pub fn ended(&self) -> Option<Seconds> {
        self.step.map_or(self.job.end.as_ref().map(|end| end.at), |step| step.ended)
    }

    pub fn eligible(&self) -> Option<Seconds> {
        let is_kept = matches!(self.job.waits_for, Some(WaitReason::Held | WaitReason::Dependency));
        (!is_kept).then(|| self.job.submitted + self.terms.delay.unwrap_or(0))
    }

    /// For a job that waits only for its time, that time.
    pub fn expected_start(&self) -> Option<Seconds> {
        self.started().or(self.eligible().filter(|_| self.job.waits_for == Some(WaitReason::BeginTime)))
    }

    pub fn expected_end(&self) -> Option<Seconds> {
        let left = self.job.time_limit.map(|limit| limit.saturating_sub(self.elapsed()));
        self.ended().or(left.filter(|_| self.job.run.is_some()).map(|left| self.site.seconds_now() + left))
    }

    pub fn elapsed(&self) -> Seconds {
        match self.step {
            Some(step) => step.ended.unwrap_or(self.site.seconds_now()).saturating_sub(step.started),
            None => self.job.run.as_ref().map_or(0, |run| run.elapsed),
        }
    }

    pub fn time_waited(&self) -> Seconds {
        self.started().unwrap_or(self.site.seconds_now()).saturating_sub(self.job.submitted)
    }

    pub fn cpu_micros(&self) -> u64 {
        self.step.map_or(self.job.end.as_ref().map_or(0, |end| end.cpu_micros), |step| step.cpu_micros)
    }

    /// A held job has none, as under Slurm.
    pub fn priority(&self) -> i32 {
        if self.job.waits_for == Some(WaitReason::Held) { 0 } else { self.job.priority.max(0) }
    }

    pub fn nice(&self) -> i32 {
        self.job.priority.min(0).saturating_neg()
    }

    pub fn detail(&self, part: impl Fn(&JobDetails) -> Option<&String>) -> Option<String> {
        part(self.job.details.as_ref()?).cloned()
    }

    /// As in `afterok:1(unfulfilled)`.
    pub fn dependencies(&self) -> Option<String> {
        let open = &self.job.details.as_ref()?.dependencies;
        let kind = |after| match after {
            After::Start => "after",
            After::End => "afterany",
            After::Success => "afterok",
            After::Failure => "afternotok",
        };
        let on_jobs = open.on.iter().map(|&(after, job)| format!("{}:{job}", kind(after)));
        let conditions = open.conditions.iter().map(|condition| match *condition {
            Condition::Element(after, run) => format!("{}:{run}", kind(after)),
            Condition::SinceStart { run, minutes } => format!("after:{run}+{minutes}"),
            Condition::Singleton => "singleton".into(),
        });
        let corresponding = open.corresponding.iter().map(|job| format!("aftercorr:{job}_*"));
        let items: Vec<_> = on_jobs.chain(conditions).chain(corresponding).map(|item| item + "(unfulfilled)").collect();
        Some(items.join(if open.any { "?" } else { "," }))
    }
}

/// As `--constraint` takes it.
fn constraint(features: &Features, is_inner: bool) -> String {
    let joined = |parts: &[Features], mark| Vec::from_iter(parts.iter().map(|part| constraint(part, true))).join(mark);
    let text = match features {
        Features::Has(name) => return name.clone(),
        Features::Same(parts) => return format!("[{}]", joined(parts, "|")),
        Features::All(parts) => joined(parts, "&"),
        Features::Any(parts) => joined(parts, "|"),
    };
    if is_inner { format!("({text})") } else { text }
}
