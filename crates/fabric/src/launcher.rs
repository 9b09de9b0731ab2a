//! A running ssh, srun or the like, with the last that it has said.

use muster_io::{Interest, Poller};
use muster_model::printable;
use rustix::process::{Pid, PidfdFlags, Signal};
use std::ffi::OsString;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::process::{Child, ChildStderr, Command, Stdio};
use std::time::{Duration, Instant};

/// Enough for an error behind a login banner.
const KEPT_BYTES: usize = 4096;
const KEPT_LINES: usize = 6;

/// A running ssh, srun or the like, with what it has said on stderr.
#[derive(Debug)]
pub struct Launcher {
    pub child: Child,
    name: String,
    pidfd: OwnedFd,
    stderr: Option<ChildStderr>,
    said: Vec<u8>,
}

impl Launcher {
    /// Its stdin and stdout are pipes.
    pub fn command(words: &[OsString]) -> Command {
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).stdin(Stdio::piped()).stdout(Stdio::piped());
        command
    }

    /// The poller gives `token` when it says something or ends.
    pub fn start(mut command: Command, dies_with_parent: bool, poller: &Poller, token: u64) -> Result<Self, String> {
        let name = printable(std::path::Path::new(command.get_program()).file_name().unwrap_or_default());
        // No prompt may reach a window. srun never asks, and would pass the variable on to the ranks.
        if name != "srun" {
            command.env("SSH_ASKPASS_REQUIRE", "never");
        }
        muster_node::sys::process::detach(&mut command, dies_with_parent);
        let mut watched = || -> io::Result<_> {
            let mut child = command.stderr(Stdio::piped()).spawn()?;
            let pidfd = rustix::process::pidfd_open(Pid::from_child(&child), PidfdFlags::empty())?;
            let stderr = child.stderr.take().expect("stderr is a pipe");
            rustix::io::ioctl_fionbio(&stderr, true)?;
            poller.add(&stderr, token, Interest::IN)?;
            poller.add(&pidfd, token, Interest::IN)?;
            Ok(Self { child, name: name.clone(), pidfd, stderr: Some(stderr), said: Vec::new() })
        };
        watched().map_err(|error| format!("cannot start {name}: {error}"))
    }

    pub fn listen(&mut self, poller: &Poller) {
        let Some(stderr) = &mut self.stderr else { return };
        let read = stderr.take(1 << 20).read_to_end(&mut self.said);
        self.said.drain(..self.said.len().saturating_sub(KEPT_BYTES));
        if read.is_ok_and(|length| length < 1 << 20) {
            self.stderr.take().into_iter().for_each(|stderr| poller.remove(stderr));
        }
    }

    /// Forgets the login banner.
    pub fn forget_words(&mut self, poller: &Poller) {
        self.listen(poller);
        self.said.clear();
    }

    pub fn has_said(&self, text: &str) -> bool {
        memchr::memmem::find(&self.said, text.as_bytes()).is_some()
    }

    /// The process stays uncollected, so that its id goes on naming its process group.
    pub fn has_ended(&self) -> bool {
        self.ends_by(Instant::now())
    }

    fn ends_by(&self, deadline: Instant) -> bool {
        muster_io::wait_for([std::os::fd::AsFd::as_fd(&self.pidfd)], Some(deadline)) == [true]
    }

    /// `problem`, followed by the launcher's last lines.
    pub fn explain(&mut self, problem: &str, poller: &Poller) -> String {
        self.listen(poller);
        let said = String::from_utf8_lossy(&self.said);
        let lines: Vec<_> = said.lines().map(str::trim).filter(|line| !line.is_empty()).map(printable).collect();
        match &lines[lines.len().saturating_sub(KEPT_LINES)..] {
            [] => problem.into(),
            [line] => format!("{problem}; {} said: {line}", self.name),
            lines => format!("{problem}; {} said:\n    {}", self.name, lines.join("\n    ")),
        }
    }

    /// Why it has ended before its agent was there.
    pub fn explain_end(&mut self, poller: &Poller) -> String {
        self.explain(&format!("{} ended before muster's agent had started", self.name), poller)
    }

    /// Gives it until the deadline to end by itself. SIGTERM comes first, on which srun ends its step.
    pub fn end(mut self, deadline: Instant, poller: &Poller) {
        poller.remove(&self.pidfd);
        self.stderr.iter().for_each(|stderr| poller.remove(stderr));
        if !self.ends_by(deadline) {
            let group = Pid::from_child(&self.child);
            let _ = rustix::process::kill_process_group(group, Signal::TERM);
            self.ends_by(Instant::now() + Duration::from_millis(200));
            let _ = rustix::process::kill_process_group(group, Signal::KILL);
        }
        let _ = self.child.wait();
    }
}
