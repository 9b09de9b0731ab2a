//! The file of `--report`.

use muster_model::printable;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

/// Opened before the job starts, so that a bad path costs no run, and emptied only when there is a report for it.
#[derive(Debug)]
pub struct ReportFile(File, PathBuf);

/// The name that stands for the command's stdout.
const STDOUT: &str = "-";

impl ReportFile {
    pub fn open(path: &Path) -> Result<Self, String> {
        let file = if path.as_os_str() == STDOUT {
            io::stdout().as_fd().try_clone_to_owned().map(File::from)
        } else {
            File::options().append(true).create(true).open(path)
        };
        file.map(|file| Self(file, path.into())).map_err(|error| cannot_write(path, &error))
    }

    pub fn write(self, report: impl std::fmt::Display) -> Result<(), String> {
        if ![STDOUT, "/dev/stdout", "/dev/stderr"].iter().any(|stream| self.1.as_os_str() == *stream) {
            // This fails for a device or a pipe, which has nothing to empty.
            let _ = self.0.set_len(0);
        }
        let mut out = BufWriter::new(self.0);
        writeln!(out, "{report}").and_then(|()| out.flush()).map_err(|error| cannot_write(&self.1, &error))
    }
}

fn cannot_write(path: &Path, error: &io::Error) -> String {
    format!("cannot write the report to '{}': {error}", printable(path))
}
