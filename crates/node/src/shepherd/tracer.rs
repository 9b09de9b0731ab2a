//! Collects the ranks' stacks with eu-stack or gdb, and py-spy for Python, a few at a time, while the shepherd goes on with its work.

use super::token::Token;
use crate::program::{Executable, Search};
use crate::sys::spawn::{Recipe, Spawner, Strings};
use muster_io::{Interest, Poller, wait_for};
use muster_message::{Frame, NodeView, RankView};
use muster_model::Environment;
use rustix::process::{Signal, pidfd_send_signal};
use std::ffi::{CString, OsStr, OsString};
use std::io::{Read, Seek};
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};
use std::{fs::File, path::Path};

const AT_ONCE: usize = 8;
const TIMEOUT: Duration = Duration::from_secs(30);

/// Each with the words that go before the process id. eu-stack is many times quicker.
const TOOLS: [(&str, &[&str]); 2] = [
    ("eu-stack", &["-1", "-s", "-n", "200", "-p"]),
    ("gdb", &["-nx", "-batch", "-ex", "set width 0", "-ex", "set print frame-arguments none", "-ex", "bt 200", "-p"]),
];

#[derive(Debug)]
struct Tracer {
    /// Into the view's ranks.
    index: usize,
    /// It is py-spy, which runs once the rank's native stack is in.
    is_for_python: bool,
    pidfd: OwnedFd,
    output: File,
    deadline: Instant,
}

/// An inspection that waits for its stacks.
#[derive(Debug, Default)]
pub struct Tracing {
    view: Option<NodeView>,
    begun: usize,
    tracers: Vec<Tracer>,
}

impl Tracing {
    pub fn begin(&mut self, view: NodeView) {
        self.view = Some(view);
        self.begun = 0;
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.tracers.iter().map(|tracer| tracer.deadline).min()
    }

    /// Gives the view once all its stacks are in. The tools are collected with the shepherd's orphans.
    pub fn advance(
        &mut self,
        env: &Environment,
        spawner: &mut Spawner,
        poller: &Poller,
        now: Instant,
    ) -> Option<NodeView> {
        let view = self.view.as_mut()?;
        let is_over =
            |tracer: &mut Tracer| tracer.deadline <= now || wait_for([tracer.pidfd.as_fd()], Some(now)) == [true];
        // A process can have only one tracer at a time.
        let mut start_next = |index, rank: &mut RankView, is_native_done: bool| {
            let pid = rank.pid;
            let mut run = |command, is_for_python| -> Result<Tracer, String> {
                let (pidfd, output) = start(command, pid, env, spawner, poller)?;
                Ok(Tracer { index, is_for_python, pidfd, output, deadline: now + TIMEOUT })
            };
            if !is_native_done {
                match native_command(env).and_then(|command| run(command, false)) {
                    Ok(tracer) => return Some(tracer),
                    Err(problem) => rank.stack = Some(Err(problem)),
                }
            }
            run(python_command(rank.pid, env)?, true).ok()
        };
        for mut tracer in Vec::from_iter(self.tracers.extract_if(.., is_over)) {
            let mut output = Vec::new();
            let _ = pidfd_send_signal(&tracer.pidfd, Signal::KILL);
            let _ = tracer.output.rewind().and_then(|()| tracer.output.read_to_end(&mut output));
            let (rank, output) = (&mut view.ranks[tracer.index], String::from_utf8_lossy(&output));
            if tracer.is_for_python {
                put_python_frames(rank, read_python_stack(&output, rank.pid));
            } else {
                rank.stack = Some(read_stack(&output));
                self.tracers.extend(start_next(tracer.index, rank, true));
            }
        }
        while let Some(rank) = view.ranks.get_mut(self.begun).filter(|_| self.tracers.len() < AT_ONCE) {
            self.tracers.extend(start_next(self.begun, rank, false));
            self.begun += 1;
        }
        self.view.take_if(|_| self.tracers.is_empty())
    }
}

/// `beside` is a further folder to look in.
fn find_tool(name: &str, words: &[&str], env: &Environment, beside: &Path) -> Option<Vec<OsString>> {
    let path = env.get(OsStr::new("PATH")).map(|path| path.as_os_str());
    let tool = Executable::find(name.as_ref(), Search { first: &[], path, folders: [beside; 2] }).ok()?;
    Some([tool.path.into()].into_iter().chain(words.iter().map(Into::into)).collect())
}

/// The words that print a thread's stack, up to the thread's id.
pub fn native_command(env: &Environment) -> Result<Vec<OsString>, String> {
    let found = TOOLS.iter().find_map(|(name, words)| find_tool(name, words, env, "/usr/bin".as_ref()));
    found.ok_or_else(|| "neither eu-stack (from elfutils) nor gdb is installed there".into())
}

/// `None` unless the process is Python, and py-spy is on the `PATH` or beside it.
fn python_command(pid: u32, env: &Environment) -> Option<Vec<OsString>> {
    let program = std::fs::read_link(format!("/proc/{pid}/exe")).ok()?;
    program.file_name().filter(|name| name.as_encoded_bytes().starts_with(b"python"))?;
    find_tool("py-spy", &["dump", "--pid"], env, program.parent()?)
}

/// py-spy writes `Thread ID (STATE): "NAME"`, and below it `FUNCTION (FILE:LINE)` for each frame.
fn read_python_stack(output: &str, pid: u32) -> Vec<Frame> {
    let is_main = |line: &str| line.starts_with(&format!("Thread {pid} ")) || line.ends_with(r#""MainThread""#);
    let lines = output.lines().skip_while(|line| !is_main(line)).skip(1);
    let frame = |line: &str| {
        let (function, place) = line.strip_prefix("    ")?.strip_suffix(')')?.split_once(" (")?;
        Some(Frame { function: function.into(), place: place.rsplit('/').next().map(Into::into) })
    };
    lines.map_while(frame).collect()
}

/// Of the native stack, only the call of MPI stays, or else the function in which the rank sleeps.
fn put_python_frames(rank: &mut RankView, frames: Vec<Frame>) {
    if frames.is_empty() {
        return;
    }
    let native = rank.stack.take().and_then(Result::ok).unwrap_or_default();
    let call = native.iter().rfind(|frame| frame.function.trim_start_matches('P').starts_with("MPI_"));
    let call = call.or(native.first().filter(|_| rank.state == 'S'));
    rank.stack = Some(Ok(call.cloned().into_iter().chain(frames).collect()));
}

fn start(
    command: Vec<OsString>,
    pid: u32,
    env: &Environment,
    spawner: &mut Spawner,
    poller: &Poller,
) -> Result<(OwnedFd, File), String> {
    let tool = Path::new(&command[0]);
    let mut argv = Strings::default();
    let mut variables = Strings::default();
    for word in command.iter().chain([&pid.to_string().into()]) {
        argv.push(&[word]);
    }
    // With DEBUGINFOD_URLS both tools would download symbols, and with a locale they would answer in its language.
    let kept = env.iter().filter(|(name, _)| ["PATH", "LD_LIBRARY_PATH", "HOME"].iter().any(|kept| name == kept));
    for (name, value) in kept {
        variables.push(&[name, "=".as_ref(), value]);
    }
    let mut spawn = || -> std::io::Result<_> {
        let output = File::from(rustix::fs::memfd_create("stack", rustix::fs::MemfdFlags::CLOEXEC)?);
        let path = CString::new(tool.as_os_str().as_encoded_bytes())?;
        let null = spawner.null.clone();
        let stdio = [null.as_fd(), output.as_fd(), output.as_fd()];
        let spawned = spawner.spawn(&Recipe {
            path: &path,
            argv: &argv,
            env: &variables,
            folder: None,
            cpus: None,
            memory: None,
            stdio,
            pmi: None,
            owns_terminal: false,
            admits_any_tracer: false,
            pid_variable: None,
        });
        spawner.release()?;
        let (_, pidfd) = spawned.map_err(|(_, error)| error)?;
        poller.add(&pidfd, Token::Tracer.into(), Interest::IN)?;
        Ok((pidfd, output))
    };
    spawn().map_err(|error| format!("cannot start {}: {error}", tool.display()))
}

/// Both tools write `#N ADDRESS NAME`. gdb adds `in`, arguments and `at PLACE`; eu-stack indents the place below.
pub fn read_stack(output: &str) -> Result<Vec<Frame>, String> {
    let place =
        |place: &str| place.rsplit('/').next().unwrap_or(place).split(':').take(2).collect::<Vec<_>>().join(":");
    let mut frames: Vec<Frame> = Vec::new();
    for line in output.lines() {
        if let Some((_, rest)) = line.strip_prefix('#').and_then(|line| line.split_once(' ')) {
            let rest = rest.trim_start();
            let rest = if rest.starts_with("0x") { rest.split_once(' ').map_or("", |(_, rest)| rest) } else { rest };
            let rest = rest.strip_prefix("in ").unwrap_or(rest);
            let function =
                rest.split(" (").next().and_then(|name| name.split('@').next()).unwrap_or_default().trim().into();
            frames.push(Frame { function, place: rest.rsplit_once(") at ").map(|(_, at)| place(at)) });
        } else if let (Some(at), Some(frame)) = (line.strip_prefix("    "), frames.last_mut()) {
            frame.place = Some(place(at));
        }
    }
    frames.retain(|frame| !["", "??"].contains(&frame.function.as_str()));
    if output.contains("not permitted") || output.contains("Permission denied") {
        Err("the debugger may not attach; a wrapper script should exec the program, or see 'muster doctor'".into())
    } else if frames.is_empty() {
        Err(output.lines().last().map_or("the debugger gave no answer".into(), muster_model::printable))
    } else {
        Ok(frames)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_tools_give_the_same_frames() {
        let eu_stack =
            "TID 7:\n#0  0x00007f01 read@@GLIBC_2.2.5\n#1  0x00007f02\n#2  0x00005501 main\n    /src/app.c:12:5\n";
        let gdb = "0x00007f01 in read () from /lib/libc.so.6\n#0  0x00007f01 in read () from /lib/libc.so.6\n\
                   #1  0x00007f02 in ?? ()\n#2  main (argc=..., argv=...) at /src/app.c:12\n[Inferior 1 detached]\n";
        let frames = [("read", None), ("main", Some("app.c:12"))];
        let frames = frames.map(|(function, place)| Frame { function: function.into(), place: place.map(Into::into) });
        assert_eq!([eu_stack, gdb].map(read_stack), [Ok(frames.to_vec()), Ok(frames.to_vec())]);
        assert!(read_stack("ptrace: Operation not permitted.\nNo stack.").unwrap_err().contains("may not attach"));
    }
}
