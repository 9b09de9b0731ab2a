//! The real files and variables, for the parsers.

use muster_syntax::{MAX_FILE_BYTES, ProcessEnv, slurm};
use std::ffi::{OsStr, OsString};
use std::io::{self, Read};

const NARROWEST_HELP: usize = 40;
/// Longer lines are hard to read.
const WIDEST_HELP: usize = 100;

/// The real files and variables, for the parsers.
pub struct ThisProcess;

impl ProcessEnv for ThisProcess {
    fn read(&self, path: &OsStr) -> io::Result<Vec<u8>> {
        let file: Box<dyn Read> =
            if path == "-" { Box::new(io::stdin()) } else { Box::new(std::fs::File::open(path)?) };
        let mut bytes = Vec::new();
        if file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_FILE_BYTES {
            return Err(io::Error::other(format!("it is larger than the limit of {} MiB", MAX_FILE_BYTES >> 20)));
        }
        Ok(bytes)
    }

    fn var(&self, name: &str) -> Option<OsString> {
        let value = std::env::var_os(name).filter(|_| !slurm::is_imitated(name, |name| std::env::var_os(name)))?;
        // What an enclosing launch has chosen for its own ranks is no wish of the user's.
        let defaults = std::env::var_os(muster_model::DEFAULTS);
        let is_default =
            defaults.is_some_and(|record| muster_model::is_inherited_default(&record, name.as_ref(), &value));
        (!is_default).then_some(value)
    }

    fn slurm_release(&self) -> Option<muster_model::resources::SlurmRelease> {
        muster_batch::slurm::release()
    }

    fn user_name(&self) -> Option<OsString> {
        Some(crate::render::slurm::Site::here().user.into())
    }

    fn now(&self) -> jiff::ZonedDateTime {
        jiff::ZonedDateTime::now()
    }

    /// The terminal counts also when the text goes to a pager.
    fn columns(&self) -> usize {
        let of_terminal =
            |stream| Some(usize::from(rustix::termios::tcgetwinsize(stream).ok()?.ws_col)).filter(|&it| it > 0);
        let columns = [rustix::stdio::stdout(), rustix::stdio::stderr()].into_iter().find_map(of_terminal);
        let columns = columns.or_else(|| std::env::var("COLUMNS").ok()?.parse().ok());
        columns.unwrap_or(80).clamp(NARROWEST_HELP, WIDEST_HELP)
    }

    fn process_id(&self) -> u32 {
        std::process::id()
    }
}

/// For a trial reading of the words. A pipe cannot be read twice, and trying might wait for ever.
pub struct PlainFiles;

impl ProcessEnv for PlainFiles {
    fn read(&self, path: &OsStr) -> io::Result<Vec<u8>> {
        let is_plain = path != "-" && std::fs::metadata(path)?.is_file();
        if is_plain { ThisProcess.read(path) } else { Err(io::ErrorKind::NotSeekable.into()) }
    }

    fn var(&self, name: &str) -> Option<OsString> {
        ThisProcess.var(name)
    }
}
