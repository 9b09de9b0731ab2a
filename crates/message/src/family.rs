//! The two families of MPI libraries, whose ranks never make one world.

use muster_model::Protocol;
use std::fmt;

/// The libraries that speak the same protocols.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    /// MPICH and its descendants, which speak PMI-1 or PMI-2.
    Mpich,
    /// Open MPI, which speaks PMIx.
    OpenMpi,
}

impl From<Protocol> for Family {
    fn from(protocol: Protocol) -> Self {
        if protocol == Protocol::Pmix { Self::OpenMpi } else { Self::Mpich }
    }
}

impl fmt::Display for Family {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Mpich => "MPICH's family (PMI)",
            Self::OpenMpi => "Open MPI (PMIx)",
        })
    }
}
