//! Starts one rank: its streams, its wire-up socket, its environment and its process.

mod additions;

pub use additions::{Additions, check_protocol, quick_start};

use super::crashes::CrashWatch;
use super::environment::{self, tmpdir};
use super::lines::Lines;
use super::output::{Pace, RankStream};
use super::prepare::{PreparedRank, WorldPart};
use crate::preload::preloads;
use crate::sys::spawn::{Recipe, SpawnStep, Spawner, Strings};
use muster_batch::slurm::TASK_PID;
use muster_message::{Proc, StartRefusal, Window};
use muster_model::{EnvChange, EnvOverlay, Identity, Input, PRELOADS, Stream, TaskScripts, printable, status};
use muster_wireup::PmiChannel;
use rustix::pipe::{PipeFlags, pipe_with};
use rustix::process::Pid;
use rustix::pty::OpenptFlags;
use rustix::termios::{OptionalActions, OutputModes};
use std::ffi::{CString, OsString};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::{ffi::OsStrExt, net::UnixStream};
use std::{io, path::Path};

const SHELL: &str = "/bin/sh";
const OWN_BINARY: &str = "/proc/self/exe";

/// The shepherd's ends of a new rank's descriptors.
#[derive(Debug, Default)]
pub struct Ends {
    pub sources: Vec<RankStream>,
    /// With whether it is a terminal.
    pub input: Option<(OwnedFd, bool)>,
    pub pmi: Option<OwnedFd>,
    /// That of a rank under a debugger.
    pub terminal: Option<OwnedFd>,
}

/// A rank's process, and the shepherd's ends of its streams.
pub struct StartedRank {
    pub pid: Pid,
    pub pidfd: OwnedFd,
    pub ends: Ends,
    /// For `--debug wireup`.
    pub trace: Option<String>,
}

/// `callers_input` is taken by the rank that reads it.
pub fn start(
    part: WorldPart,
    mut prepared_rank: PreparedRank,
    additions: &Additions,
    crash_watch: Option<&CrashWatch>,
    spawner: &mut Spawner,
    callers_input: &mut Option<OwnedFd>,
) -> Result<StartedRank, StartRefusal> {
    let who = part.identity(prepared_rank.rank, prepared_rank.local_rank);
    let program = &part.world.programs[who.app.index()];
    let rank_binding = &part.share.rank_bindings[who.local_rank.index()];
    let mut words = program.argv_for(&who);
    let name = words[0].clone();
    let explain = |(step, error)| explain(step, &error, Proc { world: part.world.id, rank: who.rank }, &name);

    let mut ends = Ends::default();
    let stdio = connect_stdio(part, &who, &mut prepared_rank, callers_input, &mut ends)
        .map_err(|error| explain((SpawnStep::Create, error)))?;
    let added = additions.of(part, &prepared_rank);
    let uses_descriptor = matches!(added.channel, PmiChannel::Descriptor(_));
    let pmi =
        uses_descriptor.then(UnixStream::pair).transpose().map_err(|error| explain((SpawnStep::Create, error)))?;

    let base = environment::inherited(&part.setup.environment, &program.inherit);
    let mut overlay = part.overlay(&base, &who);
    overlay.apply(&added.changes, &who);
    if let Some(object) = additions.yield_object.as_ref().filter(|_| added.needs_yield_object) {
        let list = preloads(overlay.get(PRELOADS.as_ref()), object);
        overlay.apply([&EnvChange::set(PRELOADS, list)], &who);
    }
    if let Some(watch) = crash_watch.filter(|_| added.can_preload && prepared_rank.debugger.is_none()) {
        let list = preloads(overlay.get(PRELOADS.as_ref()), &watch.object.path());
        overlay.apply([&EnvChange::set(PRELOADS, list)], &who);
        overlay.apply(&watch.variables(Proc { world: part.world.id, rank: who.rank }), &who);
    }
    // The caller's own value has been seen to, but not one that a flag sets.
    if let Some(Some(written)) = overlay.changed().get(std::ffi::OsStr::new(tmpdir::NAME)) {
        let change = match tmpdir::settle(written, prepared_rank.folder.as_deref().unwrap_or(".".as_ref()), true) {
            Some(folder) => EnvChange::set(tmpdir::NAME, folder),
            None => EnvChange::Unset(tmpdir::NAME.into()),
        };
        overlay.apply([&change], &who);
    }
    if let Some(folder) = prepared_rank.folder.as_ref().filter(|_| program.chdir.is_some()) {
        overlay.apply([&EnvChange::set("PWD", folder.as_os_str())], &who);
    }
    overlay.record_defaults();
    let mut path = prepared_rank.executable.path.as_path();
    if let Some(command) = &prepared_rank.debugger {
        words.clone_from(command);
        path = command[0].as_ref();
    } else if prepared_rank.executable.needs_shell {
        words.splice(..1, [SHELL.into(), path.into()]);
        path = SHELL.as_ref();
    }
    if let Some(scripts) = program.task.as_ref().filter(|&scripts| *scripts != TaskScripts::default()) {
        words.splice(..0, task_command(scripts, path));
        path = OWN_BINARY.as_ref();
    }
    let pid_variable = program.task.as_ref().map(|_| TASK_PID);
    overlay.apply(&pid_variable.map(|name| EnvChange::Unset(name.into())), &who);
    let mut argv = Strings::default();
    let mut env = Strings::default();
    for word in words.iter() {
        argv.push(&[word]);
    }
    for (name, value) in overlay.iter() {
        env.push(&[name, "=".as_ref(), value]);
    }
    let c_path = |path: &Path| CString::new(path.as_os_str().as_bytes()).expect("a path that exists has no zero byte");
    let null = spawner.null.clone();
    let recipe = Recipe {
        path: &c_path(path),
        argv: &argv,
        env: &env,
        folder: prepared_rank.folder.as_deref().map(c_path),
        cpus: rank_binding.cpus.as_ref(),
        memory: rank_binding.memory.as_ref(),
        stdio: stdio.each_ref().map(|fd| fd.as_ref().map_or(null.as_fd(), AsFd::as_fd)),
        pmi: pmi.as_ref().map(|(_, theirs)| theirs.as_fd()),
        owns_terminal: ends.terminal.is_some() || ends.input.as_ref().is_some_and(|&(_, is_terminal)| is_terminal),
        admits_any_tracer: part.setup.awaits_debugger,
        pid_variable,
    };
    let (pid, pidfd) = spawner.spawn(&recipe).map_err(explain)?;
    ends.pmi = pmi.map(|(ours, _)| ours.into());
    let trace = part.setup.trace.then(|| trace(&who, pid, rank_binding.cpus.as_ref(), &overlay));
    Ok(StartedRank { pid, pidfd, ends, trace })
}

/// The words ahead of a task's own, with which muster runs its scripts around it.
fn task_command(scripts: &TaskScripts, program: &Path) -> Vec<OsString> {
    let mut words: Vec<OsString> = vec!["muster".into(), "task".into()];
    for (flag, script) in [("--prolog", &scripts.prolog), ("--epilog", &scripts.epilog)] {
        words.extend(script.iter().flat_map(|script| [flag.into(), script.into()]));
    }
    words.extend(["--".into(), program.into()]);
    words
}

/// The rank's stdin, stdout and stderr; `None` stands for /dev/null.
fn connect_stdio(
    part: WorldPart,
    who: &Identity,
    prepared_rank: &mut PreparedRank,
    callers_input: &mut Option<OwnedFd>,
    ends: &mut Ends,
) -> io::Result<[Option<OwnedFd>; 3]> {
    let stdio = &part.setup.stdio;
    let is_first_world = part.world.parent.is_none();
    let is_alone = is_first_world && who.size == 1;
    let source = |fd, stream, pace| {
        let output = stdio.output(stream);
        let sink = prepared_rank.sinks[stream as usize].clone();
        let label = output.label.as_ref().map(|label| label.render(who).into_encoded_bytes()).unwrap_or_default();
        let proc = Proc { world: part.world.id, rank: who.rank };
        let lines = Lines::new(label, stdio.timestamps);
        RankStream { fd, proc, stream, lines, to_front: sink.is_none() || output.echo, sink, pace }
    };
    if prepared_rank.debugger.is_some() {
        let (ours, theirs) = open_terminal(Some(Window { rows: 24, columns: 80 }))?;
        let plain = RankStream {
            lines: Lines::new(Vec::new(), false),
            sink: None,
            to_front: true,
            ..source(ours.try_clone()?, Stream::Stdout, Pace::AtOnce)
        };
        ends.sources.push(plain);
        ends.terminal = Some(ours);
        return Ok([Some(theirs.try_clone()?), Some(theirs.try_clone()?), Some(theirs)]);
    }
    let reads = is_first_world && (stdio.input == Input::All || stdio.input == Input::Rank(who.rank));
    if reads && stdio.terminal {
        let (ours, theirs) = open_terminal(part.setup.screen)?;
        ends.sources.push(source(ours.try_clone()?, Stream::Stdout, Pace::AtOnce));
        ends.input = Some((ours, true));
        return Ok([Some(theirs.try_clone()?), Some(theirs.try_clone()?), Some(theirs)]);
    }

    let mut connect = |stream| -> io::Result<OwnedFd> {
        let output = stdio.output(stream);
        if output.only.is_some_and(|shown| shown != who.rank || !is_first_world) {
            return Ok(std::fs::File::options().write(true).open("/dev/null")?.into());
        }
        let sink = prepared_rank.sinks[stream as usize].as_ref().filter(|_| !output.echo);
        // A rank never gets the file itself: its `>/dev/stderr` would empty it, with all that others have written there.
        if let Some(sink) = sink.filter(|sink| sink.path == Path::new("/dev/null")) {
            return Ok(sink.file.try_clone()?.into());
        }
        // On a terminal, C's stdout passes on each line instead of each full buffer. Terminals may run out.
        let screen = part.setup.screen.filter(|_| sink.is_none());
        let screen = screen.or(stdio.unbuffered.then(Window::default)).filter(|_| stream == Stream::Stdout);
        let (ours, theirs) = match screen.and_then(|size| open_plain_terminal(size).ok()) {
            Some(pair) => pair,
            None => pipe_with(PipeFlags::CLOEXEC)?,
        };
        let pace = match output.file.as_ref().filter(|_| !output.echo) {
            _ if is_alone => Pace::AtOnce,
            Some(pattern) if pattern.is_fixed() => Pace::Never,
            _ => Pace::AfterPause,
        };
        ends.sources.push(source(ours, stream, pace));
        Ok(theirs)
    };
    let stdout = connect(Stream::Stdout)?;
    let stderr = if stdio.merge { stdout.try_clone()? } else { connect(Stream::Stderr)? };
    let stdin = if !reads {
        prepared_rank.input.take().map(OwnedFd::from)
    } else if part.setup.hands_over_input {
        callers_input.take()
    } else {
        let (theirs, ours) = pipe_with(PipeFlags::CLOEXEC)?;
        ends.input = Some((ours, false));
        Some(theirs)
    };
    Ok([stdin, Some(stdout), Some(stderr)])
}

/// The controlling end, then the rank's.
fn open_terminal(size: Option<Window>) -> io::Result<(OwnedFd, OwnedFd)> {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let ours = rustix::pty::openpt(flags)?;
    rustix::pty::unlockpt(&ours)?;
    if let Some(size) = size {
        super::input::resize(&ours, size);
    }
    let theirs = rustix::pty::ioctl_tiocgptpeer(&ours, flags)?;
    Ok((ours, theirs))
}

/// One that leaves the bytes as they are.
fn open_plain_terminal(size: Window) -> io::Result<(OwnedFd, OwnedFd)> {
    let (ours, theirs) = open_terminal(Some(size))?;
    let mut modes = rustix::termios::tcgetattr(&theirs)?;
    modes.output_modes.remove(OutputModes::OPOST);
    rustix::termios::tcsetattr(&theirs, OptionalActions::Now, &modes)?;
    Ok((ours, theirs))
}

fn explain(step: SpawnStep, error: &io::Error, proc: Proc, name: &OsString) -> StartRefusal {
    let cannot_run = |problem: &dyn std::fmt::Display| format!("cannot run '{}': {problem}", printable(name));
    let (status, message) = match (step, error.raw_os_error().unwrap_or_default()) {
        (SpawnStep::Exec, libc::ENOENT) => {
            (status::NOT_FOUND, cannot_run(&"the interpreter or the dynamic loader that it names is missing"))
        }
        (SpawnStep::Exec, libc::ENOEXEC) => {
            (status::CANNOT_RUN, cannot_run(&"it is not a program for this kind of machine"))
        }
        (SpawnStep::Exec, _) => (status::CANNOT_RUN, cannot_run(error)),
        (SpawnStep::Create, libc::EAGAIN) => {
            (status::INTERNAL, format!("cannot start {proc}: too many processes; raise 'ulimit -u'"))
        }
        (SpawnStep::Create, _) => (status::INTERNAL, format!("cannot start {proc}: {error}")),
        (SpawnStep::Bind, _) => {
            (status::INTERNAL, format!("cannot bind {proc} to its CPUs: {error}; try --bind-to none"))
        }
        (SpawnStep::BindMemory, _) => (status::INTERNAL, format!("cannot bind the memory of {proc}: {error}")),
        (SpawnStep::EnterFolder, _) => (status::INTERNAL, format!("{proc} cannot enter its working folder: {error}")),
    };
    StartRefusal { status, message }
}

fn trace(who: &Identity, pid: Pid, cpus: Option<&muster_model::CpuSet>, env: &EnvOverlay) -> String {
    let change = |(name, value): (&OsString, &Option<OsString>)| match value {
        Some(value) => format!(" {}={}", printable(name), printable(value)),
        None => format!(" -{}", printable(name)),
    };
    let changes = env.changed().iter().map(change).collect::<String>();
    let cpus = cpus.map(|cpus| format!("CPUs {cpus}"));
    format!(
        "wireup: rank {} is pid {} on {}, local rank {} of {}, program {}, {}; its environment changes:{changes}",
        who.rank,
        pid.as_raw_pid(),
        printable(who.host),
        who.local_rank,
        who.local_size,
        who.app,
        cpus.as_deref().unwrap_or("unbound"),
    )
}
