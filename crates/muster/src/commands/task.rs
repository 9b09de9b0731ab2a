//! `muster task`: runs srun's task prolog and epilog around one task. It is no command for users.
//!
//! The prolog's process becomes the task. Only an epilog needs a parent that stays, and ends as the task has.

use crate::error::{Error, say};
use crate::launch::scripts::{cannot_run, exit_of, script};
use muster_batch::slurm::TASK_PID;
use muster_message::Exit;
use muster_model::printable;
use muster_node::sys::signals;
use rustix::process::{Resource, Rlimit};
use std::ffi::{OsStr, OsString};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{self, Stdio};

#[derive(clap::Args)]
pub struct Command {
    #[arg(long, allow_hyphen_values = true)]
    prolog: Option<PathBuf>,
    #[arg(long, allow_hyphen_values = true)]
    epilog: Option<PathBuf>,
    /// The program's file, then its name and arguments
    #[arg(last = true, num_args = 2.., required = true)]
    words: Vec<OsString>,
}

/// A line of a task prolog's output that means something.
#[derive(Debug, PartialEq, Eq)]
enum Instruction<'a> {
    Export(&'a OsStr, &'a OsStr),
    Unset(&'a OsStr),
    Print(&'a [u8]),
}

fn instruction(line: &[u8]) -> Option<Instruction<'_>> {
    let (verb, rest) = line.split_at(line.iter().position(u8::is_ascii_whitespace)?);
    match verb {
        b"print" => Some(Instruction::Print(&rest[1..])),
        b"unset" => Some(Instruction::Unset(OsStr::from_bytes(rest.trim_ascii()))),
        b"export" => {
            let (name, value) = muster_syntax::values::split_assignment(OsStr::from_bytes(rest));
            Some(Instruction::Export(OsStr::from_bytes(name.as_bytes().trim_ascii()), value?))
        }
        _ => None,
    }
}

impl Command {
    pub fn run(self) -> Result<u8, Error> {
        match &self.epilog {
            Some(epilog) => self.wait_and_run(epilog),
            None => self.become_task(),
        }
    }

    fn become_task(&self) -> Result<u8, Error> {
        let pid = process::id().to_string();
        let mut task = process::Command::new(&self.words[0]);
        task.arg0(&self.words[1]).args(&self.words[2..]).env(TASK_PID, &pid);
        if let Some(prolog) = &self.prolog {
            let said = script(prolog, "prolog_task").env(TASK_PID, &pid).stderr(Stdio::inherit()).output();
            let said = said.map_err(|error| cannot_run("the task prolog", prolog, &error))?;
            for instruction in said.stdout.split(|&byte| byte == b'\n').filter_map(instruction) {
                match instruction {
                    Instruction::Export(name, value) => _ = task.env(name, value),
                    Instruction::Unset(name) => _ = task.env_remove(name),
                    Instruction::Print(text) => _ = io::stdout().write_all(&[text, b"\n"].concat()),
                }
            }
            if !said.status.success() {
                let problem = format!("the task prolog '{}' has failed, so the task has not run", printable(prolog));
                return Err(Error::new(exit_of(said.status).status(), problem));
            }
        }
        Err(cannot_run("the program", self.words[1].as_ref(), &task.exec()))
    }

    fn wait_and_run(&self, epilog: &Path) -> Result<u8, Error> {
        let mut task = process::Command::new("/proc/self/exe");
        task.arg0("muster").arg("task");
        if let Some(prolog) = &self.prolog {
            task.arg("--prolog").arg(prolog);
        }
        let mut task = task.arg("--").args(&self.words).spawn().map_err(Error::internal)?;
        // A signal for the rank goes to its whole process group.
        signals::OF_BATCH_SYSTEMS.into_iter().for_each(signals::ignore);
        let exit = exit_of(task.wait().map_err(Error::internal)?);
        signals::OF_BATCH_SYSTEMS.into_iter().for_each(signals::restore_default);

        match script(epilog, "epilog_task").env(TASK_PID, task.id().to_string()).stdout(Stdio::null()).status() {
            Ok(status) if status.success() => {}
            Ok(_) => say(format!("warning: the task epilog '{}' has failed", printable(epilog))),
            Err(error) => _ = cannot_run("the task epilog", epilog, &error).report(),
        }
        if let Exit::Signal(number) = exit {
            // The task's core file must not be replaced by this process's.
            let _ = rustix::process::setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) });
            signals::suffer(number);
        }
        Ok(exit.status())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_three_kinds_of_line_are_obeyed() {
        assert_eq!(instruction(b"export  A =b=c d"), Some(Instruction::Export("A".as_ref(), "b=c d".as_ref())));
        assert_eq!(instruction(b"unset A "), Some(Instruction::Unset("A".as_ref())));
        assert_eq!(instruction(b"print  two"), Some(Instruction::Print(b" two")));
        assert_eq!([&b"export A"[..], b"exports A=1", b"A=1", b""].map(instruction), [None, None, None, None]);
    }
}
