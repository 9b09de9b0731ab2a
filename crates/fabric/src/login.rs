//! Turns a shell on another host into an agent, sending this binary if the host lacks it.
//!
//! The remote command is a bare `sh` that reads its script from the link, so neither the user's login shell nor the
//! launcher's way of quoting matters. What the host prints ahead of the script's own words is passed over.

use crate::binary::Binary;
use muster_io::{Interest, Link, Poller};
use std::io::{self, Read, Write};
use std::os::unix::fs::FileExt;
use std::process::{Child, ChildStdin, ChildStdout};
use std::rc::Rc;

pub const READY: &str = muster_batch::programs::AGENT_IS_READY;
const WANTS_BINARY: &str = "muster-agent-wants-the-binary\n";
/// The status of an agent that is another build than the one asked for.
pub const WRONG_BUILD: u8 = 3;

fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

/// One compound command, so that the shell has read all of it before anything else comes.
fn script(binary: &Binary, cache: &str) -> String {
    let Binary { size, owner, build, .. } = binary;
    let path = quoted(&binary.path.to_string_lossy());
    let cache = quoted(cache);
    let arch = std::env::consts::ARCH;
    let request = WANTS_BINARY.trim_end();
    format!("{{\nset -- {path} {owner} {cache} {build} {arch} {size} {request}\n{}}}\n", include_str!("login.sh"))
}

/// How far a login has come.
#[derive(Debug, PartialEq, Eq)]
pub enum LoginStage {
    Waiting,
    /// The shell has spoken, so the login itself has worked.
    Sending,
    Ready,
}

/// The talk with a host's shell, until its agent runs.
#[derive(Debug)]
pub struct ShellLogin {
    to: ChildStdin,
    from: ChildStdout,
    token: u64,
    binary: Rc<Binary>,
    /// The end of what the host has printed.
    heard: Vec<u8>,
    /// How much of the binary has been written, while that goes on.
    sent: Option<u64>,
}

impl ShellLogin {
    pub fn begin(shell: &mut Child, binary: Rc<Binary>, cache: &str, poller: &Poller, token: u64) -> io::Result<Self> {
        let (mut to, from) = shell.stdin.take().zip(shell.stdout.take()).expect("a launcher has pipes");
        // The script fits into the empty pipe. If the launcher has gone, its end tells more than this write.
        let _ = to.write_all(script(&binary, cache).as_bytes());
        rustix::io::ioctl_fionbio(&to, true)?;
        rustix::io::ioctl_fionbio(&from, true)?;
        poller.add(&from, token, Interest::IN)?;
        Ok(Self { to, from, token, binary, heard: Vec::new(), sent: None })
    }

    pub fn advance(&mut self, poller: &Poller) -> io::Result<LoginStage> {
        // On the stack, every caller that this is inlined into would touch its pages.
        let mut piece = vec![0; 1 << 16];
        while let Some(sent) = self.sent {
            let length = self.binary.file.read_at(&mut piece, sent)?;
            match self.to.write(&piece[..length]) {
                Ok(length @ 1..) => self.sent = Some(sent + length as u64),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                _ => {
                    self.sent = None;
                    poller.remove(&self.to);
                }
            }
        }
        match self.from.read(&mut piece) {
            Ok(length @ 1..) => self.heard.extend(&piece[..length]),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            // The launcher's end follows, with its reason.
            _ => poller.remove(&self.from),
        }
        let has_said = |words: &str| memchr::memmem::find(&self.heard, words.as_bytes()).is_some();
        if has_said(READY) {
            return Ok(LoginStage::Ready);
        } else if has_said(WANTS_BINARY) {
            self.sent = Some(0);
            self.heard = Vec::new();
            poller.add(&self.to, self.token, Interest::OUT)?;
            return Ok(LoginStage::Sending);
        }
        self.heard.drain(..self.heard.len().saturating_sub(WANTS_BINARY.len()));
        Ok(LoginStage::Waiting)
    }

    /// The agent says nothing more until it is spoken to, so no byte of the link has been read.
    pub fn into_link(self, poller: &Poller) -> io::Result<Link> {
        poller.remove(&self.from);
        poller.remove(&self.to);
        Link::new(self.from.into(), self.to.into(), poller, self.token)
    }
}
