//! Which keys a line may have, and which of a file's keys muster cannot obey.

use super::FileUse;
use super::devices::is_description;
use super::records::{ConfLine, Pair, last};
use crate::SyntaxError;

/// The keys that describe a node. Those from `Port` on do not concern a job, and `TmpDisk` only one with `--tmp`.
const OF_NODE: &str = "NodeName Boards CPUs Procs Sockets SocketsPerBoard CoresPerSocket ThreadsPerCore RealMemory \
    MemSpecLimit CoreSpecCount CpuSpecList Weight Feature Features Gres State NodeAddr NodeHostname TmpDisk CpuBind \
    RestrictedCoresPerGPU Port BcastAddr Reason Comment Extra Parameters Topology";
/// The keys that mean nothing on a line that does not start with the name of what they describe.
const OF_PARTITION: &str = "PartitionName Nodes Default DefaultTime MaxTime MinNodes MaxNodes MaxCPUsPerNode \
    MaxCPUsPerSocket LLN PriorityTier Shared Exclusive";
const OF_DEVICE: &str = "Name Type File Count Cores";
const OF_OTHERS: &str = "SwitchName Switches DownNodes NodeSet";
const OF_CLUSTER: &str = "AutoDetect ClusterName DefMemPerCPU DefMemPerGPU DefMemPerNode DefCpuPerGPU MaxMemPerCPU \
    MaxMemPerNode OverSubscribe OverTimeLimit PreemptMode SchedulerParameters SchedulerTimeSlice SchedulerType \
    SelectType SelectTypeParameters TopologyPlugin JobRequeue JobFileAppend KillOnBadExit KillWait TaskProlog TaskEpilog";
/// Slurm's key that muster does not read, and that is a slip away from one that it does.
const SIMILAR: &str = "Files";
/// The first keys of the lines that describe something other than the whole cluster.
const HEADS: &str = "NodeName PartitionName SwitchName DownNodes NodeSet FrontendName Name";

fn is_among(pair: &Pair, keys: &str) -> bool {
    keys.split_whitespace().any(|key| pair.is(key))
}

pub(super) fn concerns_cluster(record: &ConfLine) -> bool {
    !is_among(&record.0[0], HEADS) && !is_description(record)
}

/// A site's file has hundreds of keys that do not concern muster, so only one that is a slip away from a known key
/// is a mistake.
pub(super) fn meant_by(key: &str) -> Option<&'static str> {
    let lists = [OF_NODE, OF_PARTITION, OF_DEVICE, OF_OTHERS, OF_CLUSTER, SIMILAR];
    let known = || lists.iter().flat_map(|list| list.split_whitespace());
    if known().any(|known| known.eq_ignore_ascii_case(key)) {
        return None;
    }
    let key = key.to_ascii_lowercase();
    known().find(|known| {
        known.len().abs_diff(key.len()) < 2 && strsim::osa_distance(&known.to_ascii_lowercase(), &key) == 1
    })
}

/// Refuses a key that stands on a line where nothing would read it.
pub(super) fn check_places(record: &ConfLine) -> Result<(), SyntaxError> {
    let refuse = |pair: &Pair, problem: &str, fix: &str| Err(pair.blame(SyntaxError::new(problem).help(fix)));
    let head = &record.0[0];
    let rest = &record.0[1..];
    if let Some(second) = rest.iter().find(|pair| is_among(pair, HEADS) && !is_description(record)) {
        return refuse(second, "this key must come first on its line", "start a new line with it");
    }
    if head.is("NodeName") && !is_description(record) {
        for pair in rest.iter().filter(|pair| !is_among(pair, OF_NODE)) {
            let guesses = [("Cores", "CoresPerSocket"), ("Threads", "ThreadsPerCore"), ("Memory Mem", "RealMemory")];
            let fix = match guesses.iter().find(|(guess, _)| is_among(pair, guess)) {
                Some((_, key)) => format!("write {key}"),
                None if is_among(pair, OF_CLUSTER) => "give it a line of its own".into(),
                None => "leave it out".into(),
            };
            refuse(pair, "a node has no such key", &fix)?;
        }
    } else if head.is("PartitionName") {
        if let Some(pair) =
            rest.iter().find(|pair| is_among(pair, OF_NODE) && !is_among(pair, "State CpuBind Topology"))
        {
            return refuse(pair, "a partition has no such key", "move it to the line that starts with NodeName");
        }
    } else if concerns_cluster(record) {
        for (keys, head) in [(OF_NODE, "NodeName"), (OF_PARTITION, "PartitionName"), (OF_DEVICE, "Name")] {
            if let Some(pair) = record.0.iter().find(|pair| is_among(pair, keys) || pair.is("Switches")) {
                let head = if pair.is("Switches") { "SwitchName" } else { head };
                let fix = "move it there, or end the line above with a backslash";
                return refuse(pair, &format!("this key belongs on a line that starts with {head}"), fix);
            }
        }
    }
    Ok(())
}

fn unsupported(pair: &Pair, fix: &str) -> SyntaxError {
    pair.blame(SyntaxError::new(format!("{} is not supported", pair.written())).help(fix))
}

/// Refuses the keys that would give a job other nodes or CPUs than muster does.
pub(super) fn check_selection(records: &[ConfLine], widest_node: u32) -> Result<(), SyntaxError> {
    let value = |pair: &&Pair| pair.value.to_ascii_lowercase();
    let is_flat_or_tree = |pair: &&Pair| ["none", "flat", "default", "tree"].iter().any(|it| value(pair).ends_with(it));
    if let Some(pair) = last(records, "TopologyPlugin").filter(|pair| !is_flat_or_tree(pair)) {
        return Err(unsupported(pair, "describe the network with topology/tree"));
    }
    if let Some(pair) = last(records, "SchedulerParameters").filter(|pair| pair.has_item("pack_serial_at_end")) {
        return Err(unsupported(pair, "leave out pack_serial_at_end"));
    }
    if let Some(pair) = last(records, "MaxTasksPerNode").filter(|pair| pair.value.parse().unwrap_or(0) < widest_node) {
        return Err(unsupported(pair, "leave it out, and give jobs --ntasks-per-node"));
    }
    let mut nodes = records.iter().filter(|record| record.0[0].is("NodeName"));
    match nodes.find_map(|record| record.get("RestrictedCoresPerGPU").filter(|pair| pair.is_set())) {
        Some(pair) => Err(unsupported(pair, "leave it out")),
        None => Ok(()),
    }
}

/// The refusal for a key that would change how tasks run. It matters only where they do.
pub(super) fn check_tasks(records: &[ConfLine], purpose: FileUse) -> Result<(), SyntaxError> {
    let wrapper = "leave it out, and call the script from the job";
    let mut keys = ["TaskProlog", "TaskEpilog", "SrunProlog", "SrunEpilog"].map(|key| (key, wrapper)).to_vec();
    keys.push(("WaitTime", "leave it out, and use --kill-on-bad-exit or --time"));
    if purpose == FileUse::Pool {
        keys.push(("KillOnBadExit", "leave it out, and give srun -K"));
        keys.push(("JobFileAppend", "leave it out, and give srun --open-mode=append"));
        if let Some(pair) = last(records, "KillWait").filter(|pair| pair.value.parse().unwrap_or(u64::MAX) > KILL_WAIT)
        {
            return Err(unsupported(pair, "leave it out, and give jobs --grace"));
        }
    }
    for (key, fix) in keys {
        if let Some(pair) = last(records, key).filter(|pair| pair.is_set()) {
            return Err(unsupported(pair, fix));
        }
    }
    let binds = |pair: &&Pair| ["cores", "sockets", "threads", "autobind"].iter().any(|item| pair.has_item(item));
    let of_node =
        || records.iter().filter(|record| record.0[0].is("NodeName")).find_map(|record| record.get("CpuBind"));
    match last(records, "TaskPluginParam").filter(binds).or_else(of_node) {
        Some(pair) => Err(unsupported(pair, "leave it out, and give srun --cpu-bind")),
        None => Ok(()),
    }
}

/// Slurm's default in seconds, which is muster's too.
pub(super) const KILL_WAIT: u64 = 30;
