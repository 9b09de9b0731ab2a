//! The policies by which ranks are mapped, ranked and bound.

use crate::{CpuSet, Level, MemoryPolicy, Remote};
use serde::{Deserialize, Serialize};
use std::{collections::BTreeMap, fmt, ops::Range};

/// What the whole job asks of the mapper. A policy left at `None` follows from the others.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Placement {
    /// In the order written, repeats kept. With no hosts here or in any program, the job has the whole inventory.
    pub hosts: Vec<HostSlots>,
    /// A list gave its hosts without slots. Where nodes are selected, it may then just say which to use.
    pub has_bare_names: bool,
    /// The batch system in whose allocation the command runs.
    pub scheduler: Option<Scheduler>,
    /// The objects that give a host its slots when none are stated, if not its cores. Only with this does such a host
    /// take more than one rank on each lap of [`Mapping::Laps`].
    pub slot_level: Option<Level>,
    /// Takes the place of every host's slots.
    pub slots_each: Option<u32>,
    pub most_per_host: Option<u32>,
    /// Whether ranks may outnumber slots. Unless it is said, they may only where no host was named.
    pub oversubscribe: Option<bool>,
    /// Under [`Mapping::Laps`]: the hosts are gone through again even if oversubscribing was not asked for.
    pub wraps: bool,
    /// Leave out the machine on which the command was typed.
    pub no_local: bool,
    pub default_count: DefaultCount,

    pub mapping: Option<Mapping>,
    /// Each cycle of a mapping by objects runs over the objects of all hosts.
    pub span: bool,
    pub ranking: Option<Ranking>,

    pub binding: Option<Binding>,
    /// By host: the binding by local rank that takes the place of the job's there.
    pub host_bindings: BTreeMap<String, Binding>,
    pub default_binding: DefaultBinding,
    /// What one CPU is, if the user said: a core or a hardware thread.
    pub cpu_level: Option<Level>,
    /// Ranks may share CPUs once all are taken.
    pub overload: bool,
    pub core_kind: Option<CoreKind>,
    pub memory: Option<MemoryBinding>,
    pub gpus: GpuRequest,

    pub merge: Option<Merge>,
    pub remote: Remote,
    /// What the request was read from, so that a refusal can offer a command line that works.
    #[serde(skip)]
    pub typed: Option<CommandLine>,
}

/// A launch command as it was typed.
#[derive(Clone, Debug, PartialEq)]
pub struct CommandLine {
    /// The word after `muster`.
    pub command: &'static str,
    pub words: Vec<std::ffi::OsString>,
}

impl Placement {
    /// Whether the hosts' GPUs must be known. Finding them takes time, which other jobs are spared.
    pub fn needs_gpus(&self) -> bool {
        let has_gpu = |run: &Run| run.unit == Unit::Gpu;
        self.gpus.per_rank.is_some()
            || self.gpus.is_selected
            || !self.gpus.listed.is_empty()
            || matches!(self.mapping, Some(Mapping::Pattern { unit: Unit::Gpu, .. }))
            || matches!(&self.binding, Some(Binding::Cycle { domain, each }) if has_gpu(domain) || has_gpu(each))
    }
}

/// What one program asks of the mapper.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AppPlacement {
    /// The program's own hosts. Without any it may use all of the job's.
    pub hosts: Vec<HostSlots>,
    /// Under [`Mapping::FreeSlots`]: each shell pattern starts one rank on every host that it matches.
    pub host_patterns: Vec<String>,
    /// Under [`Mapping::FreeSlots`]: the file and the number of the program's line, as in `config:3`.
    pub line: Option<String>,
    /// How many threads each rank is expected to start.
    pub threads: Option<Threads>,
}

/// How many threads a rank is expected to start, and what says so.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Threads {
    pub count: u32,
    /// The variable that says so, or the program's own flag.
    pub source: String,
}

impl Threads {
    pub fn is_argument(&self) -> bool {
        self.source.starts_with('-')
    }
}

/// One mention of a host.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct HostSlots {
    pub name: String,
    pub slots: Option<u32>,
    /// A ceiling that holds even when oversubscribing.
    pub max_slots: Option<u32>,
}

impl HostSlots {
    pub fn new(name: impl Into<String>, slots: Option<u32>) -> Self {
        Self { name: name.into(), slots, max_slots: None }
    }
}

/// A batch system.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Scheduler {
    Slurm,
    Pbs,
    Lsf,
    GridEngine,
}

impl fmt::Display for Scheduler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(["Slurm", "PBS", "LSF", "Grid Engine"][*self as usize])
    }
}

/// How many ranks a program has when neither its count nor the mapping says.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DefaultCount {
    #[default]
    OnePerHost,
    AllSlots,
}

/// Something that a host has a number of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Unit {
    Host,
    Object(Level),
    Gpu,
}

impl fmt::Display for Unit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Host => f.pad("node"),
            Self::Object(level) => level.fmt(f),
            Self::Gpu => f.pad("gpu"),
        }
    }
}

/// Inclusive ranges of numbers, in the order written.
pub type Ranges = Vec<(u32, u32)>;

/// How processes get their hosts, and perhaps an object there.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Mapping {
    /// Fill each host's slots in turn.
    Slot,
    /// Deal one rank to each host in turn.
    Node,
    /// Cycle over a host's objects until its slots are full.
    Object(Level),
    /// So many ranks on each unit, in one pass.
    Pattern { ranks: u32, unit: Unit },
    /// At most one rank on a host for each of these logical CPUs: bound to the next one if `ordered`, else to all.
    CpuList { cpus: Ranges, ordered: bool },
    /// A file says where each rank goes.
    Listed(RankList),
    /// Give each mention of a host as many ranks as it has slots, one if none are stated, and start over at the end.
    Laps,
    /// Programs take free slots in turn and settle for fewer than they ask. The job ends at `total` and must reach it.
    FreeSlots { total: Option<u32> },
}

/// A file with a line for each rank. Its text is kept so that a refusal can point into it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RankList {
    pub file: String,
    pub text: String,
    /// In rank order.
    pub lines: Vec<RankLine>,
}

/// One rank's line of a [`RankList`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RankLine {
    pub host: String,
    /// `None` leaves the CPUs to the binding policy.
    pub pin: Option<Pin>,
    /// The bytes of the file that name the CPUs, or else the host.
    pub span: Range<usize>,
}

/// The CPUs that a file gives one rank, in hwloc's numbers or in the kernel's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Pin {
    Logical(Vec<LogicalCpus>),
    Os { cpus: CpuSet, memory: Option<MemoryPolicy> },
}

/// A range of CPUs in hwloc's order.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LogicalCpus {
    /// The package within which the CPUs are counted, if not the host.
    pub package: Option<u32>,
    /// An inclusive range; `None` stands for all.
    pub cpus: Option<(u32, u32)>,
}

/// The order in which mapped processes are numbered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ranking {
    /// Host by host.
    Slot,
    /// One rank from each host in turn.
    Node,
    /// Host by host, then object by object.
    Fill,
    /// One rank from each object of each host in turn.
    Span,
    /// Host by host, and there one rank from each of these objects in turn.
    Object(Level),
}

/// Consecutive units of a host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Run {
    pub unit: Unit,
    pub length: u32,
}

/// Which CPUs a rank is confined to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Binding {
    Unbound,
    /// A rank takes a free CPU as it is mapped, and is bound to the object that holds this CPU.
    Object(Level),
    /// A host's ranks visit its domains in turn, and get the next run of objects there. The cycle repeats.
    Cycle {
        domain: Run,
        each: Run,
    },
    /// A host's ranks get so many hardware threads each, in the order of their OS indexes. The cycle repeats.
    OsOrder {
        width: u32,
    },
    /// OS indexes for a host's ranks in turn. Ranks past the end start over if `wraps`, and else are unbound.
    Listed {
        sets: Vec<CpuSet>,
        wraps: bool,
    },
    Domains(Domains),
}

/// Intel's pinning: each of a host's ranks gets a domain of hardware threads.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Domains {
    pub size: DomainSize,
    pub order: DomainOrder,
    /// The OS indexes to use, if not all.
    pub only: Option<CpuSet>,
    pub excluded: CpuSet,
    pub one_thread_a_core: bool,
}

/// How much of a host one rank's domain holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DomainSize {
    /// The host's ranks divide all of it among them.
    #[default]
    Share,
    /// One of the largest objects of which each rank can have one.
    Fitting,
    Threads(u32),
    Object(Level),
    Host,
}

/// Where on a host the domains lie.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DomainOrder {
    /// Each package has its part of the ranks, side by side.
    #[default]
    Bunch,
    /// Side by side from the host's start.
    Compact,
    /// As far apart as they can be.
    Spread,
    /// Likewise, and the ranks take the packages in turn.
    Scatter,
}

/// The binding when none is asked for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DefaultBinding {
    /// A host's ranks get equal, contiguous shares of its cores.
    #[default]
    Shares,
    /// Ranks are bound to what they were mapped to.
    AsMapped,
    Unbound,
}

/// The cores to use where they differ in speed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CoreKind {
    /// The fastest kind.
    Fast,
    /// All other kinds.
    Slow,
}

/// The NUMA nodes from which ranks take their memory.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct MemoryBinding {
    pub mode: MemoryMode,
    /// The kernel's numbers of NUMA nodes; `None` stands for those of the rank's CPUs.
    pub nodes: Option<CpuSet>,
    /// In place of `nodes`: those of each of a host's ranks in turn.
    #[serde(default)]
    pub nodes_by_rank: Vec<CpuSet>,
}

/// How strictly a rank keeps to its NUMA nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MemoryMode {
    Bind,
    Prefer,
    Interleave,
}

/// What the ranks ask of their hosts' GPUs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct GpuRequest {
    pub per_rank: Option<u32>,
    /// The resource flags speak of GPUs.
    pub is_selected: bool,
    /// A rank sees the host's other GPUs too, after its own.
    pub reachable: bool,
    /// The caller's variables. They hold only for hosts that are described, since a real host has its own.
    pub inherited: crate::GpuVariables,
    /// The variables that the request sets for the ranks, on every host.
    pub assigned: crate::GpuVariables,
    /// The GPUs of each of a host's ranks in turn.
    pub listed: Vec<Vec<ListedGpu>>,
}

/// A GPU by its place among those that the job may use on a host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ListedGpu {
    pub number: u32,
    /// With a tile, `number` counts whole cards.
    pub tile: Option<u32>,
}

/// One process stands for all ranks of a program on a host, and forks them itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Merge {
    EachHost,
    /// Only the first such process starts.
    FirstOnly,
}
