//! The one table of what squeue, sacct and sinfo can show.

use super::job::JobView;
use super::node::NodeGroup;
use super::units::{cpu_time, long_span, or_null, short_span, size};
use muster_model::resources::Per;

/// A kind of listing, with letters and names of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Listing {
    Queue,
    /// `squeue --steps`
    Steps,
    Accounts,
    Nodes,
}

/// What a line is about.
pub enum Row<'a> {
    Job(JobView<'a>),
    Nodes(NodeGroup<'a>),
}

type OfJob = fn(&JobView) -> String;
type OfNodes = fn(&NodeGroup) -> String;

#[derive(Clone, Copy)]
enum Value {
    Job(OfJob),
    /// A step's row leaves it blank.
    WholeJob(OfJob),
    Nodes(OfNodes),
    /// Slurm has it and a pool does not, so it is this in every row.
    Fixed(&'static str),
}

/// How sinfo treats nodes that differ in a field.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Grouping {
    /// They get a row each.
    Apart,
    /// They share a row, unless `--exact` is given.
    Roughly,
    Together,
}

/// One field of one listing.
pub struct Field {
    listing: Listing,
    pub letter: Option<char>,
    /// Several are split by blanks.
    names: &'static str,
    pub title: &'static str,
    /// For sacct. It is set to the left if this is negative.
    pub width: i32,
    /// It needs [`muster_api::JobDetails`].
    pub is_detail: bool,
    pub grouping: Grouping,
    value: Value,
}

impl Field {
    pub fn of(&self, row: &Row) -> String {
        match (self.value, row) {
            (Value::Fixed(text), _) => text.into(),
            (Value::Job(value), Row::Job(job)) => value(job),
            (Value::WholeJob(value), Row::Job(job)) if job.step.is_none() => value(job),
            (Value::Nodes(value), Row::Nodes(group)) => value(group),
            _ => String::new(),
        }
    }

    pub fn name(&self) -> &'static str {
        self.names.split(' ').next().unwrap_or_default()
    }

    const fn detail(self) -> Self {
        Self { is_detail: true, ..self }
    }

    const fn grouped(self, grouping: Grouping) -> Self {
        Self { grouping, ..self }
    }
}

impl Listing {
    pub fn fields(self) -> impl Iterator<Item = &'static Field> {
        FIELDS.iter().filter(move |field| field.listing == self)
    }

    pub fn by_letter(self, letter: char) -> Result<&'static Field, String> {
        let known = || String::from_iter(self.fields().filter_map(|field| field.letter));
        let found = self.fields().find(|field| field.letter == Some(letter));
        found.ok_or_else(|| format!("'%{letter}' is no field; the letters are {}", known()))
    }

    /// In any letter case. sacct also takes the beginning of a name.
    pub fn by_name(self, name: &str) -> Result<&'static Field, String> {
        let is_named = |field: &&Field| field.names.split(' ').any(|known| known.eq_ignore_ascii_case(name));
        let begins_so = |field: &&Field| {
            let start = field.name().get(..name.len());
            self == Self::Accounts && !name.is_empty() && start.is_some_and(|start| start.eq_ignore_ascii_case(name))
        };
        let found = self.fields().find(is_named).or_else(|| self.fields().find(begins_so));
        found.ok_or_else(|| format!("'{name}' is no field; --helpformat lists them"))
    }
}

/// A blank stands for no letter.
const fn field(listing: Listing, letter: char, names: &'static str, title: &'static str, value: Value) -> Field {
    let letter = if letter == ' ' { None } else { Some(letter) };
    Field { listing, letter, names, title, width: 0, is_detail: false, grouping: Grouping::Apart, value }
}

const fn squeue(letter: char, names: &'static str, title: &'static str, value: OfJob) -> Field {
    field(Listing::Queue, letter, names, title, Value::Job(value))
}

const fn steps(letter: char, names: &'static str, title: &'static str, value: OfJob) -> Field {
    field(Listing::Steps, letter, names, title, Value::Job(value)).detail()
}

const fn sacct(name: &'static str, width: i32, value: Value) -> Field {
    Field { width, ..field(Listing::Accounts, ' ', name, name, value) }
}

const fn sinfo(letter: char, names: &'static str, title: &'static str, value: OfNodes) -> Field {
    field(Listing::Nodes, letter, names, title, Value::Nodes(value))
}

fn count_or(count: Option<u32>, otherwise: &str) -> String {
    count.map_or(otherwise.into(), |count| count.to_string())
}

fn slashed(counts: &[usize]) -> String {
    Vec::from_iter(counts.iter().map(usize::to_string)).join("/")
}

fn flag(is_set: bool) -> String {
    u8::from(is_set).to_string()
}

fn limit(job: &JobView, span: fn(u64) -> String) -> String {
    job.job.time_limit.map_or("UNLIMITED".into(), span)
}

fn label(text: &Option<String>) -> String {
    text.clone().unwrap_or_default()
}

fn node_shape(job: &JobView) -> String {
    let counts = [
        job.demand(|it| it.min_sockets),
        job.demand(|it| it.min_cores_per_socket),
        job.demand(|it| it.threads_per_core),
    ];
    counts.map(|count| count_or(count, "*")).join(":")
}

fn peak_memory(job: &JobView) -> String {
    let bytes = job.step.and_then(|step| step.peak_bytes);
    bytes.map(|bytes| size(bytes >> 10, job.unit.or(Some(0)))).unwrap_or_default()
}

use Grouping::{Roughly, Together};
use Listing::{Nodes, Queue};
use Value::{Fixed, Job, WholeJob};

const BLANK: Value = Fixed("");

#[rustfmt::skip]
static FIELDS: &[Field] = &[
    squeue('a', "Account", "ACCOUNT", |it| or_null(it.terms.labels.account.as_ref())),
    squeue('A', "JobID", "JOBID", |it| it.number().to_string()),
    squeue('b', "tres-per-node Gres", "TRES_PER_NODE", |it| it.devices(Per::Node).unwrap_or("N/A".into())),
    squeue('B', "BatchHost", "EXEC_HOST", |it| it.nodes().first().map_or("n/a".into(), |node| node.name.clone())),
    squeue('c', "MinCpus", "MIN_CPUS", |it| it.least_cpus_per_node().to_string()),
    squeue('C', "NumCPUs", "CPUS", |it| it.cpus().to_string()),
    field(Queue, 'd', "MinTmpDisk", "MIN_TMP_DISK", Fixed("0")),
    squeue('D', "NumNodes", "NODES", |it| it.node_count().to_string()),
    squeue('e', "EndTime", "END_TIME", |it| it.site.moment(it.expected_end(), if it.job.run.is_some() { "NONE" } else { "N/A" })),
    squeue('E', "Dependency", "DEPENDENCY", |it| or_null(it.dependencies())).detail(),
    squeue('f', "Feature", "FEATURES", |it| or_null(it.features())),
    squeue('F', "ArrayJobID", "ARRAY_JOB_ID", |it| it.job.id.to_string()),
    squeue('g', "GroupName", "GROUP", |it| it.site.group.clone()),
    squeue('G', "GroupID", "GROUP", |it| it.site.gid.to_string()),
    squeue('h', "OverSubscribe", "OVER_SUBSCRIBE", |it| it.demand(|it| it.exclusive.then_some("NO")).unwrap_or("OK").into()),
    squeue('H', "Sockets", "SOCKETS_PER_NODE", |it| count_or(it.demand(|it| it.min_sockets), "*")),
    squeue('i', "JobArrayID", "JOBID", |it| it.id()),
    squeue('I', "Cores", "CORES_PER_SOCKET", |it| count_or(it.demand(|it| it.min_cores_per_socket), "*")),
    squeue('j', "Name", "NAME", |it| it.name()),
    squeue('J', "Threads", "THREADS_PER_CORE", |it| count_or(it.demand(|it| it.threads_per_core), "*")),
    squeue('k', "Comment", "COMMENT", |it| or_null(it.terms.labels.comment.as_ref())),
    squeue('K', "ArrayTaskID", "ARRAY_TASK_ID", |it| it.elements()),
    squeue('l', "TimeLimit", "TIME_LIMIT", |it| limit(it, short_span)),
    squeue('L', "TimeLeft", "TIME_LEFT", |it| it.job.time_limit.map_or("UNLIMITED".into(), |all| short_span(all.saturating_sub(it.elapsed())))),
    squeue('m', "MinMemory", "MIN_MEMORY", |it| it.least_memory()),
    squeue('M', "TimeUsed", "TIME", |it| short_span(it.elapsed())),
    squeue('n', "ReqNodes", "REQ_NODES", |it| it.listed(|it| &it.required)),
    squeue('N', "NodeList", "NODELIST", |it| it.hosts()),
    squeue('o', "Command", "COMMAND", |it| or_null(it.detail(|it| Some(&it.command)))).detail(),
    squeue('O', "Contiguous", "CONTIGUOUS", |it| flag(it.terms.demands.iter().any(|it| it.contiguous))),
    squeue('p', "Priority", "PRIORITY", |it| format!("{:.14}", f64::from(it.priority()) / f64::from(u32::MAX))),
    squeue('P', "Partition", "PARTITION", |it| it.partition().into()),
    squeue('q', "QOS", "QOS", |it| or_null(it.terms.labels.qos.as_ref())),
    squeue('Q', "PriorityLong", "PRIORITY", |it| it.priority().to_string()),
    squeue('r', "Reason", "REASON", |it| it.reason().into()),
    squeue('R', "ReasonList", "NODELIST(REASON)", |it| it.nodes_or_reason()),
    squeue('S', "StartTime", "START_TIME", |it| it.site.moment(it.expected_start(), "N/A")),
    squeue('t', "StateCompact", "ST", |it| it.state().code.into()),
    squeue('T', "State", "STATE", |it| it.state().name.into()),
    squeue('u', "UserName", "USER", |it| it.site.user.clone()),
    squeue('U', "UserID", "UID", |it| it.site.uid.to_string()),
    squeue('v', "Reservation", "RESERVATION", |it| or_null(it.terms.reservation.as_ref())),
    squeue('V', "SubmitTime", "SUBMIT_TIME", |it| it.site.moment(Some(it.job.submitted), "N/A")),
    squeue('w', "WCKey", "WCKEY", |it| or_null(it.terms.labels.wckey.as_ref())),
    field(Queue, 'W', "Licenses", "LICENSES", Fixed("(null)")),
    squeue('x', "ExcNodes", "EXC_NODES", |it| it.listed(|it| &it.excluded)),
    field(Queue, 'X', "CoreSpec", "CORE_SPEC", Fixed("N/A")),
    squeue('y', "Nice", "NICE", |it| it.nice().to_string()),
    field(Queue, 'Y', "SchedNodes", "SCHEDNODES", Fixed("(null)")),
    squeue('z', "SCT", "S:C:T", node_shape),
    squeue('Z', "WorkDir", "WORK_DIR", |it| or_null(it.detail(|it| Some(&it.folder)))).detail(),
    squeue(' ', "AccrueTime", "ACCRUE_TIME", |it| it.site.moment(it.eligible(), "N/A")),
    squeue(' ', "AllocNodes", "ALLOC_NODES", |it| or_null(it.terms.batch.as_ref().map(|it| &it.submit_host))),
    squeue(' ', "BatchFlag", "BATCH_FLAG", |it| flag(!it.terms.is_attached)),
    squeue(' ', "Cluster", "CLUSTER", |it| it.site.cluster.clone()),
    squeue(' ', "cpus-per-task", "CPUS_PER_TASK", |it| it.cpus_per_task().to_string()),
    field(Queue, ' ', "Deadline", "DEADLINE", Fixed("N/A")),
    squeue(' ', "EligibleTime", "ELIGIBLE_TIME", |it| it.site.moment(it.eligible(), "N/A")),
    squeue(' ', "exit_code", "EXIT_CODE", |it| u16::from_be_bytes([it.script_exit_code().code, it.script_exit_code().signal]).to_string()),
    squeue(' ', "MaxCPUs", "MAX_CPUS", |it| it.cpus().to_string()),
    squeue(' ', "MaxNodes", "MAX_NODES", |it| it.demand(|it| it.nodes).map_or(it.node_count(), |nodes| nodes.max).to_string()),
    squeue(' ', "NTPerCore", "NTASKS_PER_CORE", |it| count_or(it.demand(|it| it.tasks_per_core), "N/A")),
    squeue(' ', "NTPerNode", "NTASKS_PER_NODE", |it| count_or(it.demand(|it| it.tasks_per_node), "0")),
    squeue(' ', "NTPerSocket", "NTASKS_PER_SOCKET", |it| count_or(it.demand(|it| it.tasks_per_socket), "N/A")),
    squeue(' ', "NumTasks", "TASKS", |it| it.tasks().to_string()),
    squeue(' ', "PendingTime", "PENDING_TIME", |it| it.time_waited().to_string()),
    squeue(' ', "Requeue", "REQUEUE", |it| flag(it.terms.may_requeue)),
    squeue(' ', "RestartCnt", "RESTART_COUNT", |it| it.job.restarts.to_string()),
    squeue(' ', "STDERR", "STDERR", |it| or_null(it.detail(|it| it.error.as_ref().or(it.output.as_ref())))).detail(),
    squeue(' ', "STDIN", "STDIN", super::records::input_of),
    squeue(' ', "STDOUT", "STDOUT", |it| or_null(it.detail(|it| it.output.as_ref()))).detail(),
    squeue(' ', "tres-alloc", "TRES_ALLOC", |it| it.resources()),
    squeue(' ', "tres-per-job", "TRES_PER_JOB", |it| it.devices(Per::Job).unwrap_or("N/A".into())),
    squeue(' ', "tres-per-task", "TRES_PER_TASK", |it| it.devices(Per::Task).unwrap_or("N/A".into())),

    steps('A', "NumTasks", "TASKS", |it| it.tasks().to_string()),
    steps('i', "StepID", "STEPID", |it| it.with_step(it.id())),
    steps('j', "StepName Name", "NAME", |it| it.name()),
    steps('l', "TimeLimit", "TIME_LIMIT", |_| "UNLIMITED".into()),
    steps('M', "TimeUsed", "TIME", |it| short_span(it.elapsed())),
    steps('N', "Nodes NodeList", "NODELIST", |it| it.hosts()),
    steps('P', "Partition", "PARTITION", |it| it.partition().into()),
    steps('S', "StartTime", "START_TIME", |it| it.site.moment(it.started(), "N/A")),
    steps('u', "UserName", "USER", |it| it.site.user.clone()),
    steps('U', "UserID", "UID", |it| it.site.uid.to_string()),
    steps(' ', "JobID", "JOBID", |it| it.number().to_string()),
    steps(' ', "StepState", "STATE", |it| it.state().name.into()),

    sacct("Account", 10, Job(|it| label(&it.terms.labels.account))),
    sacct("AllocCPUS", 10, Job(|it| it.cpus().to_string())),
    sacct("AllocNodes", 10, Job(|it| it.nodes().len().to_string())),
    sacct("AllocTRES", 10, Job(|it| if it.nodes().is_empty() { String::new() } else { it.resources() })),
    sacct("Cluster", 10, Job(|it| it.site.cluster.clone())),
    sacct("Comment", 14, WholeJob(|it| label(&it.terms.labels.comment))),
    sacct("Constraints", 19, WholeJob(|it| it.features().unwrap_or_default())),
    sacct("CPUTime", 10, Job(|it| long_span(it.cpus() * it.elapsed()))),
    sacct("CPUTimeRAW", 10, Job(|it| (it.cpus() * it.elapsed()).to_string())),
    sacct("DerivedExitCode", 15, WholeJob(|it| super::records::derived_exit_code(it).to_string())).detail(),
    sacct("Elapsed", 10, Job(|it| long_span(it.elapsed()))),
    sacct("ElapsedRaw", 10, Job(|it| it.elapsed().to_string())),
    sacct("Eligible", 19, Job(|it| it.site.moment(it.step.map_or(it.eligible(), |step| Some(step.started)), "Unknown"))),
    sacct("End", 19, Job(|it| it.site.moment(it.ended(), "Unknown"))),
    sacct("ExitCode", 8, Job(|it| it.exit_code().to_string())),
    sacct("GID", 6, WholeJob(|it| it.site.gid.to_string())),
    sacct("Group", 9, WholeJob(|it| it.site.group.clone())),
    sacct("JobID", -12, Job(|it| it.with_step(it.id()))),
    sacct("JobIDRaw", -12, Job(|it| it.with_step(it.number()))),
    sacct("JobName", 10, Job(|it| it.name())),
    sacct("MaxRSS", 10, Job(peak_memory)),
    sacct("NCPUS", 10, Job(|it| it.cpus().to_string())),
    sacct("NNodes", 8, Job(|it| it.node_count().to_string())),
    sacct("NodeList", 15, Job(|it| if it.nodes().is_empty() { "None assigned".into() } else { it.hosts() })),
    sacct("NTasks", 8, Job(|it| it.step.map(|step| step.tasks.to_string()).unwrap_or_default())),
    sacct("Partition", 10, WholeJob(|it| it.partition().into())),
    sacct("Priority", 10, WholeJob(|it| it.priority().to_string())),
    sacct("QOS", 10, WholeJob(|it| label(&it.terms.labels.qos))),
    sacct("Reason", 22, WholeJob(|it| if it.job.end.is_some() { "None" } else { it.reason() }.into())),
    sacct("ReqCPUS", 8, Job(|it| if it.step.is_some() { it.cpus() } else { it.asked_cpus() }.to_string())),
    sacct("ReqMem", 10, WholeJob(|it| it.asked_memory().map(|all| size(all << 10, it.unit)).unwrap_or_default())),
    sacct("ReqNodes", 8, Job(|it| if it.step.is_some() { it.node_count() } else { it.asked_nodes() }.to_string())),
    sacct("ReqTRES", 10, WholeJob(|it| it.resources())),
    sacct("Reservation", 20, WholeJob(|it| label(&it.terms.reservation))),
    sacct("Reserved", 10, WholeJob(|it| long_span(it.time_waited()))),
    sacct("Planned", 10, WholeJob(|it| long_span(it.time_waited()))),
    sacct("Restarts", 8, WholeJob(|it| it.job.restarts.to_string())),
    sacct("Start", 19, Job(|it| it.site.moment(it.started(), "Unknown"))),
    sacct("State", 10, Job(|it| it.accounted_state().name.into())),
    sacct("StdErr", 20, WholeJob(|it| it.detail(|it| it.error.as_ref()).unwrap_or_default())).detail(),
    sacct("StdOut", 20, WholeJob(|it| it.detail(|it| it.output.as_ref()).unwrap_or_default())).detail(),
    sacct("Submit", 19, Job(|it| it.site.moment(Some(it.step.map_or(it.job.submitted, |step| step.started)), "Unknown"))),
    sacct("Timelimit", 10, WholeJob(|it| limit(it, long_span))),
    sacct("TimelimitRaw", 10, WholeJob(|it| limit(it, |seconds| seconds.div_ceil(60).to_string()))),
    sacct("TotalCPU", 10, Job(|it| cpu_time(it.cpu_micros()))),
    sacct("UID", 6, WholeJob(|it| it.site.uid.to_string())),
    sacct("User", 9, WholeJob(|it| it.site.user.clone())),
    sacct("WCKey", 10, WholeJob(|it| label(&it.terms.labels.wckey))),
    sacct("WorkDir", 20, WholeJob(|it| it.detail(|it| Some(&it.folder)).unwrap_or_default())).detail(),
    // A pool does not measure these, and some clients ask for every field that Slurm has.
    sacct("AdminComment", 15, BLANK), sacct("AssocID", 7, BLANK), sacct("AveCPU", 10, BLANK), sacct("AveCPUFreq", 10, BLANK),
    sacct("AveDiskRead", 14, BLANK), sacct("AveDiskWrite", 14, BLANK), sacct("AvePages", 10, BLANK), sacct("AveRSS", 10, BLANK),
    sacct("AveVMSize", 10, BLANK), sacct("BlockID", 16, BLANK), sacct("ConsumedEnergy", 14, BLANK),
    sacct("ConsumedEnergyRaw", 17, BLANK), sacct("Container", 19, BLANK), sacct("DBIndex", -10, BLANK), sacct("Flags", 19, BLANK),
    sacct("Layout", 9, BLANK), sacct("MaxDiskRead", 12, BLANK), sacct("MaxDiskReadNode", 15, BLANK),
    sacct("MaxDiskReadTask", 15, BLANK), sacct("MaxDiskWrite", 12, BLANK), sacct("MaxDiskWriteNode", 16, BLANK),
    sacct("MaxDiskWriteTask", 16, BLANK), sacct("MaxPages", 8, BLANK), sacct("MaxPagesNode", 12, BLANK),
    sacct("MaxPagesTask", 14, BLANK), sacct("MaxRSSNode", 10, BLANK), sacct("MaxRSSTask", 10, BLANK), sacct("MaxVMSize", 10, BLANK),
    sacct("MaxVMSizeNode", 14, BLANK), sacct("MaxVMSizeTask", 14, BLANK), sacct("McsLabel", 12, BLANK), sacct("MinCPU", 10, BLANK),
    sacct("MinCPUNode", 10, BLANK), sacct("MinCPUTask", 10, BLANK), sacct("QOSRAW", 6, BLANK), sacct("ReqCPUFreq", 10, BLANK),
    sacct("ReqCPUFreqGov", 13, BLANK), sacct("ReqCPUFreqMax", 13, BLANK), sacct("ReqCPUFreqMin", 13, BLANK),
    sacct("ReservationId", 8, BLANK), sacct("ResvCPU", 10, BLANK), sacct("ResvCPURAW", 10, BLANK), sacct("SubmitLine", 20, BLANK),
    sacct("Suspended", 10, BLANK), sacct("SystemComment", 15, BLANK), sacct("SystemCPU", 10, BLANK),
    sacct("TRESUsageInAve", 14, BLANK), sacct("TRESUsageInMax", 14, BLANK), sacct("TRESUsageInMaxNode", 18, BLANK),
    sacct("TRESUsageInMaxTask", 18, BLANK), sacct("TRESUsageInMin", 14, BLANK), sacct("TRESUsageInMinNode", 18, BLANK),
    sacct("TRESUsageInMinTask", 18, BLANK), sacct("TRESUsageInTot", 14, BLANK), sacct("TRESUsageOutAve", 15, BLANK),
    sacct("TRESUsageOutMax", 15, BLANK), sacct("TRESUsageOutMaxNode", 19, BLANK), sacct("TRESUsageOutMaxTask", 19, BLANK),
    sacct("TRESUsageOutMin", 15, BLANK), sacct("TRESUsageOutMinNode", 19, BLANK), sacct("TRESUsageOutMinTask", 19, BLANK),
    sacct("TRESUsageOutTot", 15, BLANK), sacct("UserCPU", 10, BLANK), sacct("WCKeyID", 10, BLANK),

    sinfo('a', "Available", "AVAIL", |it| if it.partition.refusal.is_some() { "down" } else { "up" }.into()),
    sinfo('A', "NodeAI", "NODES(A/I)", |it| slashed(&it.node_counts()[..2])).grouped(Together),
    sinfo('b', "features_act", "ACTIVE_FEATURES", |it| it.shared(|node| node.features())),
    field(Nodes, 'B', "MaxCPUsPerNode", "MAX_CPUS_PER_NODE", Fixed("UNLIMITED")),
    sinfo('c', "CPUs", "CPUS", |it| it.least(|node| node.kind.cpus())).grouped(Roughly),
    sinfo('C', "CPUsState", "CPUS(A/I/O/T)", |it| slashed(&it.cpu_counts())).grouped(Together),
    field(Nodes, 'd', "Disk", "TMP_DISK", Fixed("0")),
    sinfo('D', "Nodes", "NODES", |it| it.nodes.len().to_string()).grouped(Together),
    field(Nodes, 'e', "FreeMem", "FREE_MEM", Fixed("N/A")),
    sinfo('E', "Reason", "REASON", |it| it.shared(|node| node.reason().unwrap_or("none".into()))),
    sinfo('f', "Features", "AVAIL_FEATURES", |it| it.shared(|node| node.features())),
    sinfo('F', "NodeAIOT", "NODES(A/I/O/T)", |it| slashed(&it.node_counts())).grouped(Together),
    field(Nodes, 'g', "Groups", "GROUPS", Fixed("all")),
    sinfo('G', "Gres", "GRES", |it| it.shared(|node| node.devices())),
    sinfo('h', "OverSubscribe", "OVERSUBSCRIBE", |it| if it.partition.rules.exclusive { "EXCLUSIVE" } else { "NO" }.into()),
    field(Nodes, 'H', "TimeStamp", "TIMESTAMP", Fixed("Unknown")),
    field(Nodes, 'I', "PriorityJobFactor", "PRIO_JOB_FACTOR", Fixed("1")),
    sinfo('l', "Time", "TIMELIMIT", |it| it.time_limit()),
    sinfo('L', "DefaultTime", "DEFAULTTIME", |it| it.partition.rules.default_time.map_or("n/a".into(), |it| short_span(it.as_secs()))),
    sinfo('m', "Memory", "MEMORY", |it| it.least(|node| node.kind.memory)).grouped(Roughly),
    sinfo('n', "NodeHost", "HOSTNAMES", |it| it.shared(|node| node.row.name.clone())),
    sinfo('N', "NodeList", "NODELIST", |it| it.hosts()).grouped(Together),
    sinfo('o', "NodeAddr", "NODE_ADDR", |it| it.shared(|node| node.row.name.clone())),
    field(Nodes, 'O', "CPUsLoad", "CPU_LOAD", Fixed("N/A")),
    field(Nodes, 'p', "PriorityTier", "PRIO_TIER", Fixed("1")),
    sinfo('P', "Partition", "PARTITION", |it| [&*it.partition.name, if it.partition.is_default { "*" } else { "" }].concat()),
    field(Nodes, 'r', "Root", "ROOT", Fixed("no")),
    sinfo('R', "PartitionName", "PARTITION", |it| it.partition.name.clone()),
    sinfo('s', "Size", "JOB_SIZE", |it| it.job_size()),
    field(Nodes, 'S', "AllocNodes", "ALLOCNODES", Fixed("all")),
    sinfo('t', "StateCompact", "STATE", |it| it.shared(|node| node.short_state())),
    sinfo('T', "StateLong", "STATE", |it| it.shared(|node| node.long_state())),
    field(Nodes, 'u', "User", "USER", Fixed("Unknown")),
    field(Nodes, 'U', "UserLong", "USER", Fixed("Unknown")),
    field(Nodes, 'V', "Cluster", "CLUSTER", Fixed("N/A")),
    sinfo('w', "Weight", "WEIGHT", |it| it.least(|node| node.kind.weight)).grouped(Roughly),
    sinfo('X', "Sockets", "SOCKETS", |it| it.least(|node| node.kind.sockets)).grouped(Roughly),
    sinfo('Y', "Cores", "CORES", |it| it.least(|node| node.kind.cores_per_socket)).grouped(Roughly),
    sinfo('Z', "Threads", "THREADS", |it| it.least(|node| node.kind.threads_per_core)).grouped(Roughly),
    sinfo('z', "SocketCoreThread", "S:C:T", |it| {
        let counts = [it.least(|node| node.kind.sockets), it.least(|node| node.kind.cores_per_socket), it.least(|node| node.kind.threads_per_core)];
        counts.join(":")
    }).grouped(Roughly),
    sinfo(' ', "AllocMem", "ALLOCMEM", |it| it.shared(|node| node.row.mem_used.to_string())),
    sinfo(' ', "GresUsed", "GRES_USED", |it| it.shared(|node| node.used_devices())),
    sinfo(' ', "StateComplete", "STATECOMPLETE", |it| it.shared(|node| node.full_state())),
];
