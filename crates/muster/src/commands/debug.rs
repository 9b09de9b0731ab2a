//! `muster debug`, and `muster pane`, which it runs in each of its tmux panes and which is no command for users.

use crate::error::{Error, answer, say};
use crate::front::panes::FromPane;
use crate::front::terminal::{self, RawMode};
use crate::this_process::ThisProcess;
use crate::{inspection, launch};
use muster_io::{Link, Poller, wait_for};
use muster_message::Bytes;
use muster_model::{Input, Rank, Request, status};
use muster_node::sys::signals::{self, Signals};
use muster_syntax::flags::Parsed;
use muster_syntax::run::DEBUG;
use std::ffi::{OsStr, OsString};
use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::DirBuilderExt;
use std::{env, fs, process};

/// Tells the command inside a tmux of muster's own where to leave its exit status.
const STATUS_FILE: &str = "MUSTER_DEBUG_STATUS";

pub fn run(words: &[OsString]) -> Result<u8, Error> {
    let mut request = match DEBUG.parse(words, &ThisProcess)? {
        Parsed::Answer(text) => return answer(|out| out.write_all(text.as_bytes())),
        Parsed::Launch(request) => *request,
    };
    if request.supervision.restarts > 0 {
        return Err(Error::refused("a launch under a debugger is not started again; leave out --restarts"));
    } else if env::var_os("TMUX_PANE").is_none() && !request.preview.dry_run {
        return run_in_own_tmux(words);
    }
    leave_input_to_panes(&mut request);
    let status = launch::run_request(request).unwrap_or_else(Error::report);
    if let Some(file) = env::var_os(STATUS_FILE) {
        let _ = fs::write(file, [status]);
        signals::unblock(&muster_model::signal::ENDING);
        say(format!("the job has ended with status {status}; Enter leaves tmux"));
        let _ = io::stdin().read_line(&mut String::new());
    }
    Ok(status)
}

/// A thread that read the terminal would also take the Enter that leaves tmux.
fn leave_input_to_panes(request: &mut Request) {
    let is_debugged = |rank| request.debugging.as_ref().is_some_and(|debugging| debugging.includes(rank));
    if io::stdin().is_terminal() || matches!(request.stdio.input, Input::Rank(rank) if is_debugged(rank)) {
        request.stdio.input = Input::None;
    }
}

/// tmux takes a semicolon at the end of a word for the end of its command.
fn for_tmux(word: &OsStr) -> OsString {
    word.as_bytes().strip_suffix(b";").map_or_else(|| word.into(), |start| OsString::from_vec([start, b"\\;"].concat()))
}

/// A server of its own has this command's variables, limits and folder, which one that is running would lack.
fn run_in_own_tmux(words: &[OsString]) -> Result<u8, Error> {
    if !io::stdin().is_terminal() || !io::stdout().is_terminal() {
        return Err(Error::refused("the debuggers need tmux's panes; type the command at a terminal, or inside tmux"));
    }
    let folder = env::temp_dir().join(format!("muster-debug-{:016x}", muster_node::random()));
    fs::DirBuilder::new().mode(0o700).create(&folder).map_err(Error::internal)?;
    let (socket, status_file) = (folder.join("tmux"), folder.join("status"));
    let tmux = || {
        let mut command = process::Command::new("tmux");
        command.arg("-S").arg(&socket);
        command
    };
    let muster = env::current_exe().map_err(Error::internal)?;
    let inner = [muster.as_os_str(), "debug".as_ref()].into_iter().chain(words.iter().map(OsString::as_os_str));
    let ran = tmux().arg("new-session").args(inner.map(for_tmux)).env(STATUS_FILE, &status_file).status();
    let status = fs::read(&status_file).ok().and_then(|bytes| bytes.first().copied());
    let is_detached = status.is_none() && tmux().arg("has-session").output().is_ok_and(|ran| ran.status.success());
    if is_detached {
        say(format!("the job goes on; return to it with: tmux -S {} attach", muster_model::shell_word(&socket)));
        return Ok(status::SUCCESS);
    }
    let _ = fs::remove_dir_all(&folder);
    ran.map_err(|error| Error::refused(format!("cannot run tmux, which 'muster debug' needs: {error}")))?;
    status.ok_or_else(|| Error::internal("tmux has ended before the job"))
}

#[derive(clap::Args)]
pub struct Pane {
    /// The socket of the launch
    socket: String,
    rank: u32,
}

impl Pane {
    pub fn run(self) -> Result<u8, Error> {
        let mut raw_mode = RawMode::new(true);
        raw_mode.enter();
        let ended = self.relay();
        raw_mode.leave();
        match ended {
            Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => Err(Error::internal(error)),
            _ => Ok(status::SUCCESS),
        }
    }

    /// Until the launch or the terminal has gone.
    fn relay(&self) -> io::Result<()> {
        let (_, socket) = inspection::connect_to_all(&self.socket, "")?.pop().ok_or(io::ErrorKind::UnexpectedEof)?;
        let poller = Poller::new()?;
        let mut link = Link::over(socket, &poller, 0)?;
        let resizes = Signals::catch(&[signals::SIGWINCH])?;
        let size = || FromPane::Size(Rank(self.rank), terminal::size().unwrap_or_default());
        link.send(&size());
        loop {
            link.flush(&poller);
            let [has_keys, is_resized, _] = wait_for([rustix::stdio::stdin(), resizes.as_fd(), poller.as_fd()], None);
            if is_resized && resizes.take().is_some() {
                link.send(&size());
            }
            if has_keys {
                let mut keys = [0; 4096];
                let Ok(length @ 1..) = rustix::io::read(io::stdin(), &mut keys) else { return Ok(()) };
                link.send(&FromPane::Keys(Bytes::from(&keys[..length])));
            }
            link.fill()?;
            while let Some(bytes) = link.receive::<Bytes>()? {
                io::stdout().write_all(&bytes)?;
            }
            io::stdout().flush()?;
        }
    }
}
