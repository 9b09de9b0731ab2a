//! Why a request cannot be placed: what was asked, and what there is.

use muster_model::placement::Unit;
use muster_model::{CpuSet, Level, MAX_RANKS, counted};
use std::ops::Range;

/// Why the mapper cannot place a request.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("the job would have {0} ranks, and the limit is {MAX_RANKS}; lower -n")]
    TooManyRanks(u64),
    #[error("no host is left to run on; name another with --host")]
    NoHosts,
    #[error("with several programs each needs a count; add -n before program {0}")]
    CountMissing(usize),
    #[error("{} asked for, but the hosts have {} free", ranks(.asked), counted(*.available, "slot"))]
    TooFewSlots { asked: u32, available: u32 },
    #[error("{} asked for, but the limits on each host, such as max_slots, allow only {available}", ranks(.asked))]
    OverCeiling { asked: u32, available: u32 },
    #[error("{} asked for, but {each} per {unit} places only {available} in the free slots and CPUs", ranks(.asked))]
    PatternTooSmall { asked: u32, available: u32, each: u32, unit: Unit },
    #[error("{} asked for, but {list} places only {available}", ranks(.asked))]
    ListTooShort { asked: u32, available: u32, list: String },
    #[error("this makes {} on {host}, which has {}", ranks(.asked), counted(*.available, "slot"))]
    HostFull { host: String, asked: u32, available: u32 },
    #[error("no line of the file matches a host with a free slot")]
    NothingMatches,
    #[error("{} asked for, bound to {} each, but the free CPUs suffice for {available}", ranks(.asked), cpus(.width))]
    TooFewCpus { asked: u32, available: u32, width: u32 },
    #[error("{} asked for on {host}, but it has {} free beside their GPUs", cpus(.asked), cpus(.available))]
    TooFewCpusNearGpus { host: String, asked: u32, available: u32 },
    #[error("{} asked for, but {hosts} {} {available}{hidden}", counted(*.asked, "GPU"), have(.hosts))]
    TooFewGpus { asked: u64, available: u64, hosts: String, hidden: String },
    #[error("{host} has no {unit}; choose another level")]
    NoSuchLevel { host: String, unit: Unit },
    #[error("{host} has no slow cores that this job may use; leave out --core-kind")]
    NoSlowCores { host: String },
    #[error("{host} has no fast cores that this job may use; leave out --core-kind")]
    NoFastCores { host: String },
    #[error("there is no {level} {index} {within}: there are {count}, numbered from 0")]
    NoSuchObject { level: Level, index: u32, count: u32, within: String },
    #[error("CPUs {asked} were asked for, but on {host} this job may use only {allowed}")]
    NotAllowed { host: String, asked: CpuSet, allowed: CpuSet },
    #[error("memory of NUMA nodes {asked} was asked for, but {host} has only {present}")]
    NoSuchMemory { host: String, asked: CpuSet, present: CpuSet },
    #[error("no CPU of {host} is left for the ranks; exclude fewer, or list others")]
    NoCpuLeft { host: String },
    #[error("GPU {asked} was asked for, but on {host} this job has {}, numbered from 0", counted(*.available, "GPU"))]
    NoSuchGpu { host: String, asked: String, available: u32 },
    #[error("'{0}' is not among the job's hosts")]
    UnknownHost(String),
    #[error("binding to hardware threads needs them to count as CPUs; add --use-hwthread-cpus")]
    ThreadsAreNotCpus,
    #[error(
        "ranks with {0} CPUs each are bound to just those; bind to core, hwthread or none, or leave the binding out"
    )]
    WideRanksBoundElsewhere(u32),
    #[error("ranks are bound to the listed CPUs, which rules out another binding; leave one of the two out")]
    ListBoundElsewhere,
    #[error("a {level} is one CPU, too few for ranks with {width} each; map by slot or by a larger object")]
    WideRanksInOneCpu { level: Level, width: u32 },
    #[error("ranking by fill or span goes object by object; map by an object such as package, or rank by slot")]
    RankingNeedsObjects,
    #[error("a mapping per GPU gives each rank one GPU already; leave out the number of GPUs for each rank")]
    GpusAskedTwice,
    /// A refusal caused by these bytes of the request's [`RankList`](muster_model::placement::RankList).
    #[error("{cause}")]
    InList { cause: Box<Refusal>, span: Range<usize> },
}

fn ranks(count: &u32) -> String {
    counted(*count, "rank")
}

fn cpus(count: &u32) -> String {
    counted(*count, "CPU")
}

fn have(hosts: &str) -> &'static str {
    if hosts.ends_with(" hosts") { "have" } else { "has" }
}

impl Refusal {
    /// A smaller number of ranks that may fit.
    pub fn fitting_count(&self) -> Option<u32> {
        match *self {
            Self::TooFewSlots { available, .. }
            | Self::OverCeiling { available, .. }
            | Self::PatternTooSmall { available, .. }
            | Self::ListTooShort { available, .. }
            | Self::TooFewCpus { available, .. } => Some(available),
            Self::TooFewGpus { available, .. } => u32::try_from(available).ok(),
            _ => None,
        }
        .filter(|&count| count > 0)
    }
}
