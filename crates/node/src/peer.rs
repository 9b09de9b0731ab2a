//! Asks the kernel who owns the other end of a loopback TCP connection.

use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};
use std::io;
use std::net::{SocketAddr, TcpStream};

const SOCK_DIAG_BY_FAMILY: u16 = 20;
const HEADER: usize = 16;

/// The user id of the socket that has connected to `stream`.
pub fn owner(stream: &TcpStream) -> io::Result<u32> {
    let (SocketAddr::V4(theirs), SocketAddr::V4(ours)) = (stream.peer_addr()?, stream.local_addr()?) else {
        return Err(io::ErrorKind::Unsupported.into());
    };
    // An `inet_diag_sockid` without its interface and cookie, as seen from their side.
    let address = |end: std::net::SocketAddrV4| [&end.ip().octets()[..], &[0; 12]].concat();
    let id = [&theirs.port().to_be_bytes()[..], &ours.port().to_be_bytes(), &address(theirs), &address(ours)].concat();
    let request = [
        &72u32.to_ne_bytes()[..],
        &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
        &(libc::NLM_F_REQUEST as u16).to_ne_bytes(),
        &[0; 8],
        &[libc::AF_INET as u8, libc::IPPROTO_TCP as u8, 0, 0],
        &[0xff; 4],
        &id,
        &[0; 4],
        &[0xff; 8],
    ];
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let kernel = rustix::net::socket_with(AddressFamily::NETLINK, SocketType::DGRAM, flags, Some(netlink::SOCK_DIAG))?;
    rustix::net::sendto(&kernel, &request.concat(), SendFlags::empty(), &netlink::SocketAddrNetlink::new(0, 0))?;
    let mut reply = [0; 512];
    rustix::net::recv(&kernel, &mut reply, RecvFlags::empty())?;
    let word = |at: usize| u32::from_ne_bytes([reply[at], reply[at + 1], reply[at + 2], reply[at + 3]]);
    if reply[4..6] != SOCK_DIAG_BY_FAMILY.to_ne_bytes() {
        return Err(io::Error::from_raw_os_error((word(HEADER) as i32).wrapping_neg()));
    }
    // The kernel may answer for a listener on that port, or for a closed socket, which shows as root's.
    let uid = word(HEADER + 64);
    let inode = word(HEADER + 68);
    let is_theirs = reply[HEADER + 4..][..4] == id[..4] && inode != 0;
    if is_theirs { Ok(uid) } else { Err(io::ErrorKind::NotConnected.into()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_open_socket_has_an_owner_and_a_closed_one_has_none() {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let (served, _) = listener.accept().unwrap();
        assert_eq!(owner(&served).unwrap(), rustix::process::geteuid().as_raw());
        drop(client);
        assert_eq!(owner(&served).unwrap_err().kind(), io::ErrorKind::NotConnected);
    }
}
