//! A folder of its own for each test, and commands that run in it.

use super::{MUSTER, script_path};
use std::ffi::OsStr;
use std::io::{Read, Seek};
use std::os::unix::{fs::PermissionsExt, process::CommandExt, process::ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

/// Far above what any command needs on a busy machine: it only turns a hang into a failure.
const TIMEOUT: Duration = Duration::from_secs(240);

/// The working folder, home and temporary folder of the commands that it starts.
pub struct Scratch(tempfile::TempDir);

impl Scratch {
    pub fn new() -> Self {
        let scratch = Self(tempfile::tempdir().unwrap());
        fs::create_dir(scratch.path("tmp")).unwrap();
        scratch
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    /// Writes an executable file.
    pub fn script(&self, name: &str, content: &str) -> PathBuf {
        // Written by another process: a child that some other test forks meanwhile must not hold it open for writing.
        self.write(&format!("{name}.text"), content);
        self.command("cp").args([&format!("{name}.text"), name]).ran().succeeded();
        fs::set_permissions(self.path(name), fs::Permissions::from_mode(0o755)).unwrap();
        self.path(name)
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_else(|error| panic!("cannot read {name}: {error}"))
    }

    /// A command with no input and a bare environment.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.0.path()).stdin(Stdio::null()).process_group(0).env_clear();
        command.env("PATH", "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin").env("MUSTER", MUSTER);
        command.env("HOME", self.0.path()).env("TMPDIR", self.path("tmp"));
        // Tests that run side by side must not push each other's ranks to other cores.
        command.env("MUSTER_CLAIMS", self.0.path());
        command
    }

    pub fn muster(&self, args: &[&str]) -> Ran {
        self.command(MUSTER).args(args).ran()
    }

    /// Runs one command as a shell reads it, with `$MUSTER` for the binary. Anything longer belongs in a script.
    pub fn shell(&self, line: &str) -> Ran {
        self.command("bash").args(["-c", line]).ran()
    }

    /// Runs `tests/scripts/NAME.sh`.
    pub fn run_script(&self, name: &str, args: &[&str]) -> Ran {
        self.command("bash").arg(script_path(name)).args(args).ran()
    }

    /// Copies `tests/scripts/NAME.sh` here as the executable `copy`.
    pub fn install(&self, name: &str, copy: &str) -> PathBuf {
        self.script(copy, &fs::read_to_string(script_path(name)).unwrap())
    }
}

#[derive(Debug)]
pub struct Ran {
    /// As a shell would give it.
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    #[track_caller]
    pub fn succeeded(self) -> Self {
        self.ended_with(0)
    }

    #[track_caller]
    pub fn ended_with(self, status: i32) -> Self {
        assert!(self.status == status, "status {}, not {status}\n{}\n{}", self.status, self.stdout, self.stderr);
        self
    }

    /// Asserts that stderr holds `text`.
    #[track_caller]
    pub fn said(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "stderr lacks {text:?}:\n{}", self.stderr);
        self
    }

    /// The lines of stdout, sorted, since ranks write in any order.
    pub fn lines(&self) -> Vec<&str> {
        let mut lines: Vec<_> = self.stdout.lines().collect();
        lines.sort_unstable();
        lines
    }
}

pub trait Run {
    /// Runs the command to its end.
    fn ran(&mut self) -> Ran;
    fn started(&mut self) -> Started;
}

impl Run for Command {
    fn ran(&mut self) -> Ran {
        self.started().finish()
    }

    fn started(&mut self) -> Started {
        let [stdout, stderr] = [(); 2].map(|()| tempfile::tempfile().unwrap());
        self.stdout(stdout.try_clone().unwrap()).stderr(stderr.try_clone().unwrap());
        let child = self.spawn().unwrap_or_else(|error| panic!("cannot start {:?}: {error}", self.get_program()));
        Started { child, stdout, stderr }
    }
}

pub struct Started {
    pub child: Child,
    stdout: fs::File,
    stderr: fs::File,
}

impl Started {
    pub fn finish(mut self) -> Ran {
        if !comes_true(|| self.child.try_wait().unwrap().is_some()) {
            self.child.kill().unwrap();
        }
        let ending = self.child.wait().unwrap();
        let [stdout, stderr] = [&mut self.stdout, &mut self.stderr].map(|file| {
            let mut bytes = Vec::new();
            file.rewind().and_then(|()| file.read_to_end(&mut bytes)).unwrap();
            String::from_utf8_lossy(&bytes).into_owned()
        });
        Ran { status: ending.code().unwrap_or_else(|| 128 + ending.signal().unwrap()), stdout, stderr }
    }
}

/// Waits for the condition; false if [`TIMEOUT`] passes first.
#[must_use]
pub fn comes_true(mut condition: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !condition() {
        if start.elapsed() > TIMEOUT {
            return false;
        }
        thread::sleep(Duration::from_millis(2));
    }
    true
}
