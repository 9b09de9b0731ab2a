//! Tells whether a machine still has processes that an earlier agent of a pool has started.
//!
//! An agent and all its shepherds hold one abstract socket, whose name is gone when the last of them is. A shepherd
//! outlasts its ranks. Nothing ever connects, so a stranger who takes such a name can only make the pool more careful.

use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use serde::{Deserialize, Serialize};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

/// Whom an agent works for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PoolIdentity {
    /// The same for every start on one folder.
    pub folder: u64,
    pub keeper: u64,
}

/// The sign that one agent, or a shepherd of its, is there.
#[derive(Debug)]
pub struct Marker {
    socket: OwnedFd,
    name: MarkerName,
}

/// Three prefixes of one name, each longer than the last.
#[derive(Debug)]
struct MarkerName {
    of_folder: String,
    of_keeper: String,
    of_host: String,
    whole: String,
}

impl MarkerName {
    fn new(pool: PoolIdentity, host: &str, agent: u64) -> Self {
        let of_folder = format!("muster-pool/{:x}/", pool.folder);
        let of_keeper = format!("{of_folder}{:x}/", pool.keeper);
        let of_host = format!("{of_keeper}{}/", &blake3::hash(host.as_bytes()).to_hex()[..16]);
        Self { whole: format!("{of_host}{agent:x}"), of_folder, of_keeper, of_host }
    }

    /// One machine may stand for several of a keeper's hosts, whose agents have not come before this one.
    fn succeeds(&self, other: &str) -> bool {
        let is_for_other_host = other.starts_with(&self.of_keeper) && !other.starts_with(&self.of_host);
        other.starts_with(&self.of_folder) && !is_for_other_host && other != self.whole
    }
}

impl Marker {
    /// `host` is the pool's name for this machine.
    pub fn new(pool: PoolIdentity, host: &str) -> io::Result<Self> {
        let name = MarkerName::new(pool, host, crate::random());
        let socket = rustix::net::socket_with(AddressFamily::UNIX, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
        rustix::net::bind(&socket, &SocketAddrUnix::new_abstract_name(name.whole.as_bytes())?)?;
        // Out of the way of the numbers that a shepherd keeps for its ranks' descriptors.
        Ok(Self { socket: rustix::io::fcntl_dupfd_cloexec(socket, crate::sys::spawn::PMI_FD + 1)?, name })
    }

    /// Whether it is certain that no earlier agent of the pool, and no shepherd of one, is left on this machine.
    pub fn is_alone(&self) -> bool {
        let Ok(table) = std::fs::read("/proc/net/unix") else { return false };
        let table = String::from_utf8_lossy(&table);
        !table.lines().filter_map(|line| line.split_once(" @")).any(|(_, name)| self.name.succeeds(name))
    }
}

impl AsFd for Marker {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_earlier_agents_of_the_same_pool_and_host_count() {
        let pool = PoolIdentity { folder: crate::random(), keeper: 1 };
        let own = Marker::new(pool, "ash").unwrap();
        let _other_host = Marker::new(pool, "birch").unwrap();
        let _other_pool = Marker::new(PoolIdentity { folder: !pool.folder, ..pool }, "ash").unwrap();
        assert!(own.is_alone());
        for (pool, host) in [(pool, "ash"), (PoolIdentity { keeper: 2, ..pool }, "cedar")] {
            let earlier = Marker::new(pool, host).unwrap();
            assert!(!own.is_alone());
            drop(earlier);
        }
    }
}
