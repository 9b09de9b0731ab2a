//! The backtraces of ranks that crash, which the object that `sys/crash.c` builds takes from inside the rank.

use super::tracer;
use crate::preload::{Object, PlacedObject};
use muster_message::{Frame, Proc};
use muster_model::{CRASH_OBJECT, EnvChange, Environment};
use std::ffi::OsString;
use std::fs;
use std::path::PathBuf;

pub const OBJECT: Object =
    Object { name: CRASH_OBJECT, file: "crash.so", bytes: include_bytes!(concat!(env!("OUT_DIR"), "/crash.so")) };

/// The object's handler, and what the tools call the kernel's frame between that and the program's.
const HANDLER_FRAMES: [&str; 3] = ["muster_on_crash", "__restore_rt", "<signal handler called>"];

/// What a node's ranks need in order to leave a backtrace.
#[derive(Debug)]
pub struct CrashWatch {
    pub object: PlacedObject,
    command: OsString,
}

impl CrashWatch {
    pub fn new(object: PlacedObject, env: &Environment) -> Result<Self, String> {
        Ok(Self { object, command: tracer::native_command(env)?.join("\t".as_ref()) })
    }

    fn file_of(&self, proc: Proc) -> PathBuf {
        self.object.folder.join(format!("{}.{}", proc.world, proc.rank))
    }

    pub fn variables(&self, proc: Proc) -> [EnvChange; 2] {
        [
            EnvChange::set("MUSTER_CRASH_COMMAND", self.command.as_os_str()),
            EnvChange::set("MUSTER_CRASH_FILE", self.file_of(proc)),
        ]
    }

    /// `None` if the rank has not crashed, or was ended before the tool had written anything.
    pub fn backtrace(&self, proc: Proc) -> Option<Result<Vec<Frame>, String>> {
        let output = fs::read(self.file_of(proc)).ok().filter(|output| !output.is_empty())?;
        Some(tracer::read_stack(&String::from_utf8_lossy(&output)).map(|mut frames| {
            let handler = frames.iter().rposition(|frame| HANDLER_FRAMES.contains(&frame.function.as_str()));
            frames.split_off(handler.map_or(0, |last| last + 1))
        }))
    }
}
