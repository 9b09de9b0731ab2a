//! Claims on cores, by which one user's simultaneous jobs keep out of each other's way.
//!
//! A claim is a socket bound to an abstract name. Binding is atomic, leaves no file, and ends when the job's last
//! process closes it, however that process ends.

use muster_model::{CpuSet, Level, Topology};
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

/// The claims of one user's jobs on one machine.
pub struct Board<'a> {
    prefix: String,
    topology: &'a Topology,
}

/// The result of claiming cores: the sockets that hold them, or the cores that another job has.
pub enum ClaimResult {
    /// The claim lasts while these are open.
    Held(Vec<OwnedFd>),
    /// Another job holds these hardware threads, which include some that were asked for. Nothing is held.
    Taken(CpuSet),
}

impl<'a> Board<'a> {
    /// Jobs see each other's claims only if they name the same `circle`.
    pub fn new(circle: &[u8], topology: &'a Topology) -> Self {
        // Names are short, and must agree between builds of muster.
        let digest = circle.iter().fold(0u64, |sum, &byte| sum.wrapping_mul(1_000_003).wrapping_add(byte.into()));
        Self { prefix: format!("muster/{}/{digest:x}/core", rustix::process::geteuid().as_raw()), topology }
    }

    /// Claims every core that `threads` touch. All jobs go in the same order, so of two that clash one wins.
    pub fn claim(&self, threads: &CpuSet) -> io::Result<ClaimResult> {
        let mut held = Vec::new();
        for core in self.cores().filter(|core| core.intersects(threads)) {
            match UnixDatagram::bind_addr(&self.address(core)?) {
                Ok(socket) => held.push(socket.into()),
                Err(error) if error.kind() == ErrorKind::AddrInUse => {
                    drop(held);
                    return Ok(ClaimResult::Taken(self.taken()?.union(core)));
                }
                Err(error) => return Err(error),
            }
        }
        Ok(ClaimResult::Held(held))
    }

    /// Connecting sends nothing, and unlike a trial claim does not disturb others that look at the same time.
    fn taken(&self) -> io::Result<CpuSet> {
        let asker = UnixDatagram::unbound()?;
        Ok(self.cores().filter(|core| self.address(core).and_then(|name| asker.connect_addr(&name)).is_ok()).collect())
    }

    fn cores(&self) -> impl Iterator<Item = &CpuSet> {
        self.topology.objects(Level::Core).iter().map(|core| &core.cpus)
    }

    fn address(&self, core: &CpuSet) -> io::Result<SocketAddr> {
        SocketAddr::from_abstract_name(format!("{}{}", self.prefix, core.first().unwrap_or(0)))
    }
}
