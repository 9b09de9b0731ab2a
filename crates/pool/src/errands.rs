//! What the pool asks of a batch system, and the running of its commands. They may hang, so each has a time limit.

use crate::folder::Folder;
use crate::nodes::Margins;
use muster_api::{BatchKind, SourceSpec};
use muster_batch::submit::{BatchSystem, Pbs, Said, Size, Slurm, Standing, Submission, Ticket};
use muster_model::{job_env, printable};
use rustix::process::{Pid, PidfdFlags, Signal};
use std::ffi::{OsStr, OsString};
use std::io::{self, Read, Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::sync::mpsc;
use std::time::Duration;

const COMMAND_TIMEOUT: Duration = Duration::from_secs(60);
const MOST_ALLOCATIONS: u32 = 1000;
/// In bytes. The script must fit into a pipe.
const LONGEST_SETUP: usize = 16 << 10;
/// So much of the end of an allocation's log is searched for its last words.
const LOG_TAIL: u64 = 400;

/// Something to do for one source. Allocations go by the pool's ids.
#[derive(Clone, Debug, PartialEq)]
pub struct Errand {
    pub source: u32,
    pub spec: SourceSpec,
    pub task: Task,
}

/// What is to be done.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Task {
    Submit { allocation: u32, name: String, avoided: Vec<String> },
    LookUp(Vec<(u32, Ticket)>),
    Cancel(Vec<(u32, Ticket)>),
}

/// What has come of a task.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// With the batch system's id.
    Submitted {
        allocation: u32,
        id: Result<String, String>,
    },
    LookedUp(Result<Vec<Finding>, String>),
    /// The error concerns those that are not named.
    Cancelled {
        allocations: Vec<u32>,
        error: Option<String>,
    },
}

/// What has been found of one allocation.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    pub allocation: u32,
    pub standing: Standing,
    /// The last line of its log, if it is over.
    pub last_words: Option<String>,
}

fn system(kind: BatchKind) -> &'static dyn BatchSystem {
    match kind {
        BatchKind::Slurm => &Slurm,
        BatchKind::Pbs => &Pbs,
    }
}

/// What the source's flags say of each allocation.
pub fn size(spec: &SourceSpec) -> Result<Size, String> {
    system(spec.system).read_flags(&spec.flags, &|name| spec.environment.contains_key(OsStr::new(name)))
}

pub(crate) fn margins(spec: &SourceSpec, length: Duration) -> Margins {
    Margins::usual(length).or(spec.warn_before.map(Duration::from_micros), spec.drain_before.map(Duration::from_micros))
}

/// Refuses a source that makes no sense. It runs nothing.
pub fn check(spec: &SourceSpec) -> Result<Size, String> {
    let size = size(spec)?;
    let require = |holds: bool, problem: &str| if holds { Ok(()) } else { Err(problem.to_owned()) };
    let limits = format!("the most allocations, and the most queued ones, must be from 1 to {MOST_ALLOCATIONS}");
    require(
        spec.max_queued.iter().chain([&spec.max_allocations]).all(|most| (1..=MOST_ALLOCATIONS).contains(most)),
        &limits,
    )?;
    require(spec.folder.is_absolute(), "the source's folder must be a full path")?;
    require(spec.idle_timeout >= 1_000_000, "the idle timeout must be at least a second")?;
    let limit =
        format!("the set-up commands may have {LONGEST_SETUP} bytes; put them into a file, and read that with '.'");
    require(spec.setup.as_ref().is_none_or(|setup| setup.len() <= LONGEST_SETUP), &limit)?;
    require(
        size.length.is_none_or(|length| margins(spec, length).drain < length),
        "an allocation would be drained or warned before it has begun; lower --warn-before and --drain-before",
    )?;
    if let Some(most) = spec.max_node_hours {
        let each = size.nodes.zip(size.length).map(|(nodes, length)| f64::from(nodes) * length.as_secs_f64() / 3600.0);
        let each =
            each.ok_or("to keep to --max-node-hours, the flags must give the number of nodes and the time limit")?;
        require(
            most.is_finite() && each <= most,
            &format!("one allocation takes {each:.3} node-hours; raise --max-node-hours"),
        )?;
    }
    Ok(size)
}

/// Refuses a source whose commands are missing, or whose flags the batch system would not take.
pub fn try_out(spec: &SourceSpec) -> Result<(), String> {
    let system = system(spec.system);
    system.programs().iter().try_for_each(|name| find(spec, name).map(drop))?;
    system.try_flags(&|name, arguments, input| run(spec, name, arguments, input), &spec.flags)
}

fn find(spec: &SourceSpec, name: &str) -> Result<PathBuf, String> {
    let path = spec.environment.get(OsStr::new("PATH")).cloned().unwrap_or_default();
    let found = muster_batch::programs::find_real(name.as_ref(), &path);
    found
        .ok_or_else(|| format!("the batch system's {name} is not on PATH; load it, and add the source from that shell"))
}

/// Whether the variable tells of some other job, or would hide allocations from the commands that look for them.
fn misleads(name: &OsStr) -> bool {
    let filters = ["SQUEUE_", "SCANCEL_"].iter().any(|start| name.as_bytes().starts_with(start.as_bytes()));
    filters || job_env::describes_allocation(name) || job_env::describes_batch_job(name)
}

fn run(spec: &SourceSpec, name: &str, arguments: &[OsString], input: &[u8]) -> Result<Said, String> {
    let mut command = Command::new(find(spec, name)?);
    command.args(arguments).env_clear().envs(spec.environment.iter().filter(|(name, _)| !misleads(name)));
    // Allocations must be cancelled even if their folder is gone.
    command.current_dir(if spec.folder.is_dir() { &spec.folder } else { Path::new("/") });
    let output = output_in_time(command, input).map_err(|error| format!("cannot run {name}: {error}"))?;
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    Ok(Said { is_success: output.status.success(), stdout: text(&output.stdout), stderr: text(&output.stderr) })
}

fn output_in_time(mut command: Command, input: &[u8]) -> io::Result<Output> {
    // A submission must not outlive its controller, or the next one might look for it too soon.
    muster_node::sys::process::detach(&mut command, true);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    let process = rustix::process::pidfd_open(Pid::from_child(&child), PidfdFlags::empty())?;
    // A command that refuses its flags does not read this.
    let _ = child.stdin.take().expect("it is piped").write_all(input);
    let (sender, ended) = mpsc::channel();
    std::thread::Builder::new().spawn(move || sender.send(child.wait_with_output()))?;
    ended.recv_timeout(COMMAND_TIMEOUT).unwrap_or_else(|_| {
        let _ = rustix::process::pidfd_send_signal(&process, Signal::KILL);
        Err(io::Error::other(format!("it has not answered within {} s", COMMAND_TIMEOUT.as_secs())))
    })
}

fn quote(word: &OsStr) -> Vec<u8> {
    let parts: Vec<_> = word.as_bytes().split(|&byte| byte == b'\'').collect();
    [b"'", &parts.join(&br"'\''"[..])[..], b"'"].concat()
}

fn last_words(log: &Path) -> Option<String> {
    let mut file = std::fs::File::open(log).ok()?;
    file.seek(io::SeekFrom::Start(file.metadata().ok()?.len().saturating_sub(LOG_TAIL))).ok()?;
    let mut tail = Vec::new();
    file.take(LOG_TAIL).read_to_end(&mut tail).ok()?;
    String::from_utf8_lossy(&tail).lines().map(str::trim).rfind(|line| !line.is_empty()).map(printable)
}

impl Errand {
    /// `muster` is the file that each allocation is to run.
    pub fn perform(self, folder: &Folder, muster: &Path) -> Outcome {
        let spec = &self.spec;
        let system = system(spec.system);
        let run = &|name: &str, arguments: &[OsString], input: &[u8]| run(spec, name, arguments, input);
        match &self.task {
            Task::Submit { allocation, name, avoided } => {
                let log = &folder.allocation_log(*allocation);
                let submission =
                    Submission { name, flags: &spec.flags, avoided, log, script: &self.script(name, folder, muster) };
                Outcome::Submitted { allocation: *allocation, id: system.submit(run, submission) }
            }
            Task::LookUp(wanted) => {
                let finding = |(&(allocation, _), standing): (&(u32, Ticket), Standing)| {
                    let is_over = matches!(standing, Standing::Over(_));
                    let last_words = is_over.then(|| last_words(&folder.allocation_log(allocation))).flatten();
                    Finding { allocation, standing, last_words }
                };
                let found = system.look_up(run, &Vec::from_iter(wanted.iter().map(|(_, ticket)| ticket.clone())));
                Outcome::LookedUp(found.map(|standings| wanted.iter().zip(standings).map(finding).collect()))
            }
            Task::Cancel(unwanted) => {
                let mut allocations = Vec::new();
                let cancel =
                    |(id, ticket): &(u32, Ticket)| system.cancel(run, &ticket.name).map(|()| allocations.push(*id));
                let error = unwanted.iter().try_for_each(cancel).err();
                Outcome::Cancelled { allocations, error }
            }
        }
    }

    /// For an errand that could not even be begun.
    pub fn fail(self, problem: String) -> Outcome {
        match self.task {
            Task::Submit { allocation, .. } => Outcome::Submitted { allocation, id: Err(problem) },
            Task::LookUp(_) => Outcome::LookedUp(Err(problem)),
            Task::Cancel(_) => Outcome::Cancelled { allocations: Vec::new(), error: Some(problem) },
        }
    }

    fn script(&self, name: &str, folder: &Folder, muster: &Path) -> Vec<u8> {
        let spec = &self.spec;
        // Slurm tells a job its end, and most kinds of PBS do not.
        let length = size(spec).ok().and_then(|size| size.length).filter(|_| spec.system == BatchKind::Pbs);
        let times = [
            ("--idle-timeout", Some(spec.idle_timeout)),
            ("--warn-before", spec.warn_before),
            ("--drain-before", spec.drain_before),
            ("--time", length.map(crate::micros)),
        ];
        let times = times.into_iter().filter_map(|(flag, micros)| Some(format!(" {flag} {}us", micros?)));
        // Commands such as `module` are functions of bash.
        let start = match &spec.setup {
            Some(setup) => format!("#!/bin/bash\n{{\n{setup}\n}} || exit\nexec "),
            None => "#!/bin/sh\nexec ".into(),
        };
        let end = format!(" --allocation {name}{}\n", String::from_iter(times));
        [
            start.as_bytes(),
            &quote(muster.as_ref()),
            b" pool join --pool ",
            &quote(folder.path().as_ref()),
            end.as_bytes(),
        ]
        .concat()
    }
}
