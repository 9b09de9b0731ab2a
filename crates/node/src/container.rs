//! Ranks that each start a container of their own.
//!
//! Without root, each container is a user namespace, and the kernel keeps its processes from opening the descriptors
//! and the memory of those in the next. MPI libraries try both, and abort or complain.

use crate::program::Executable;

const RUNTIMES: [&str; 5] = ["apptainer", "bwrap", "ch-run", "enroot", "singularity"];

/// They make the libraries share memory by the names of files alone.
const VARIABLES: [(&str, &str); 5] = [
    ("UCX_POSIX_USE_PROC_LINK", "n"),
    ("UCX_TLS", "^cma"),
    ("MPIR_CVAR_CH4_CMA_ENABLE", "0"),
    ("OMPI_MCA_btl_vader_single_copy_mechanism", "none"),
    ("OMPI_MCA_smsc", "^cma"),
];

/// Defaults for all of a node's ranks, since a rank outside a container cannot be reached from inside one either.
pub fn variables(programs: &[&Executable]) -> impl Iterator<Item = (String, String)> + use<> {
    let is_runtime = |program: &&Executable| RUNTIMES.iter().any(|runtime| program.path.ends_with(runtime));
    let chosen = if programs.iter().any(is_runtime) { &VARIABLES[..] } else { &[] };
    chosen.iter().map(|&(name, value)| (name.into(), value.into()))
}
