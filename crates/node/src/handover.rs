//! Hands the caller's input to a shepherd on the same machine that the caller has not forked.

use crate::sys::{process, signals};
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags};
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};

fn address(job_name: &str) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("input-of/{job_name}"))
}

fn is_own_user(socket: &UnixStream) -> bool {
    process::peer(socket).is_ok_and(|(_, uid)| uid == rustix::process::geteuid().as_raw())
}

/// Starts a thread that gives this process's stdin to the first of the user's processes that asks.
pub fn offer(job_name: &str) -> io::Result<()> {
    let listener = UnixListener::bind_addr(&address(job_name)?)?;
    std::thread::Builder::new().spawn(move || {
        signals::block(&Vec::from_iter(1..=64));
        let Some(socket) = listener.incoming().map_while(Result::ok).find(is_own_user) else { return };
        let fds = [rustix::stdio::stdin()];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmRights(&fds));
        // The shepherd reports a failure, since it then gets nothing.
        let _ = rustix::net::sendmsg(&socket, &[IoSlice::new(b"0")], &mut control, SendFlags::NOSIGNAL);
    })?;
    Ok(())
}

pub(crate) fn fetch(job_name: &str) -> io::Result<OwnedFd> {
    let socket = UnixStream::connect_addr(&address(job_name)?)?;
    if !is_own_user(&socket) {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    rustix::net::recvmsg(&socket, &mut [IoSliceMut::new(&mut [0])], &mut control, RecvFlags::CMSG_CLOEXEC)?;
    match control.drain().next() {
        Some(RecvAncillaryMessage::ScmRights(mut fds)) => fds.next(),
        _ => None,
    }
    .ok_or(io::ErrorKind::UnexpectedEof.into())
}
