//! Keeps a job within its memory on this node: by a cgroup where the user may make one, and otherwise by watching.

use crate::descendants::{Census, Process};
use crate::machine::memory::own_cgroup;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

const INTERVAL: Duration = Duration::from_millis(100);
/// Where looking takes long, the pauses grow so that it costs no more than this part of a core.
const THRIFT: u32 = 50;

/// Names a delegated cgroup, with the memory controller enabled for its children.
const DELEGATED: &str = "MUSTER_CGROUP";

/// A cgroup of version 2 for one job. The shepherd is inside only while it starts ranks.
#[derive(Debug)]
struct Cgroup {
    path: PathBuf,
    home: PathBuf,
}

impl Cgroup {
    /// A cgroup with processes can hand no controller down, so the job's lies beside the shepherd's. Root could do so
    /// anywhere, and would leave the limits that it was put under.
    fn make(name: &str) -> Option<Self> {
        let home = own_cgroup("")?;
        let user = rustix::process::geteuid();
        let is_own = |parent: &&Path| !user.is_root() && fs::metadata(parent).is_ok_and(|it| it.uid() == user.as_raw());
        let parent =
            std::env::var_os(DELEGATED).map(PathBuf::from).or_else(|| home.parent().filter(is_own).map(Into::into))?;
        let controllers = fs::read_to_string(parent.join("cgroup.subtree_control")).ok()?;
        let path = controllers.split_whitespace().any(|name| name == "memory").then(|| parent.join(name))?;
        fs::create_dir(&path).ok()?;
        let cgroup = Self { path, home };
        cgroup.set("memory.swap.max", "0");
        (cgroup.enter() && cgroup.leave()).then_some(cgroup)
    }

    fn set(&self, file: &str, value: &str) -> bool {
        fs::write(self.path.join(file), value).is_ok()
    }

    /// The kernel may kill the job as a whole only while that would spare the shepherd.
    fn enter(&self) -> bool {
        self.set("memory.oom.group", "0");
        self.set("cgroup.procs", "0")
    }

    fn leave(&self) -> bool {
        fs::write(self.home.join("cgroup.procs"), "0").is_ok() && self.set("memory.oom.group", "1")
    }

    fn has_seen(&self, event: &str) -> bool {
        fs::read_to_string(self.path.join("memory.events"))
            .is_ok_and(|events| number_after(&events, &format!("{event} ")) > Some(0))
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.path);
    }
}

fn number_after(text: &str, label: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(label)?.split_whitespace().next()?.parse().ok())
}

/// In bytes, with shared pages counted once, which is only worked out if the plain sum is above `limit`.
fn usage(limit: u64) -> u64 {
    let census = Census::take_quickly();
    let processes = census.families(census.children());
    let page = rustix::param::page_size() as u64;
    let resident = |process: &Process| process.resident_pages * page;
    let proportional = |process: &Process| match fs::read_to_string(format!("/proc/{}/smaps_rollup", process.pid)) {
        Ok(rollup) => number_after(&rollup, "Pss:").unwrap_or(0) << 10,
        Err(error) if error.kind() == std::io::ErrorKind::PermissionDenied => resident(process),
        Err(_) => 0,
    };
    Some(processes.iter().map(resident).sum())
        .filter(|&sum| sum <= limit)
        .unwrap_or_else(|| processes.iter().map(proportional).sum())
}

/// One job's memory limit, and what enforces it.
#[derive(Debug, Default)]
pub struct MemoryGuard {
    /// In bytes, until it has been passed.
    limit: Option<u64>,
    cgroup: Option<Cgroup>,
    next_look: Option<Instant>,
}

impl MemoryGuard {
    /// `name` is for the cgroup, which can only be made before any rank has started.
    pub fn limit(&mut self, bytes: u64, name: Option<&str>, now: Instant) {
        let bytes = self.limit.map_or(bytes, |earlier| earlier.min(bytes));
        self.cgroup = self.cgroup.take().or_else(|| Cgroup::make(name?));
        let is_enforced = self.cgroup.as_ref().is_some_and(|cgroup| cgroup.set("memory.max", &bytes.to_string()));
        self.limit = Some(bytes);
        self.next_look = (!is_enforced).then_some(now + INTERVAL);
    }

    pub fn cgroup_folder(&self) -> Option<PathBuf> {
        self.cgroup.as_ref().map(|cgroup| cgroup.path.clone())
    }

    /// Ranks that start between this and [`Self::leave`] are in the job's cgroup.
    pub fn enter(&self) {
        if let Some(cgroup) = &self.cgroup {
            let _ = cgroup.enter();
        }
    }

    pub fn leave(&self) {
        if let Some(cgroup) = &self.cgroup {
            let _ = cgroup.leave();
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.next_look
    }

    /// Says once that the kernel has killed the job for its memory.
    pub fn explain_death(&mut self) -> Option<String> {
        let cgroup = self.cgroup.as_ref()?;
        let limit = self.limit.take_if(|_| cgroup.has_seen("oom_kill"))?;
        Some(if cgroup.has_seen("oom") {
            format!("it reached its limit of {} MB", limit >> 20)
        } else {
            "the node or the allocation had none left, though the job was within its limit".into()
        })
    }

    /// Says once that the job is above its limit.
    pub fn tick(&mut self, now: Instant) -> Option<String> {
        self.next_look.take_if(|at| *at <= now)?;
        let (limit, used) = self.limit.map(|limit| (limit, usage(limit)))?;
        self.next_look = (used <= limit).then(|| now + INTERVAL.max(now.elapsed() * THRIFT));
        (used > limit).then(|| format!("it used {} MB, and its limit is {} MB", used.div_ceil(1 << 20), limit >> 20))
    }
}
