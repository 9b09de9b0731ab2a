//! Ranks that each start a container of their own.
//!
//! Without root, each container is a user namespace, and the kernel keeps its processes from opening the descriptors
//! and the memory of those in the next. MPI libraries try both, and abort or complain.

use crate::program::Executable;
use muster_model::{EnvChange, EnvOverlay};
use std::{ffi::OsString, path::Path};

const RUNTIMES: [&str; 5] = ["apptainer", "bwrap", "ch-run", "enroot", "singularity"];

/// The commands behind which the host's files may be out of sight. `sys/yield.c` lists them too.
pub const OWN_FILE_TREES: [&str; 17] = [
    "apptainer",
    "bwrap",
    "ch-run",
    "chroot",
    "docker",
    "enroot",
    "firejail",
    "flatpak",
    "nsenter",
    "podman",
    "podman-hpc",
    "proot",
    "sarus",
    "shifter",
    "singularity",
    "udocker",
    "unshare",
];

/// Whether the command names one of [`OWN_FILE_TREES`], or is an image that runs itself.
pub fn may_start(program: &Executable, arguments: &[OsString]) -> bool {
    let is_runtime = |word: &Path| OWN_FILE_TREES.iter().any(|name| word.ends_with(name));
    let names_runtime = |argument: &OsString| argument.to_string_lossy().split(' ').map(Path::new).any(is_runtime);
    is_runtime(&program.path)
        || program.interpreter.as_ref().is_some_and(|interpreter| interpreter.ends_with("run-singularity"))
        || (!program.links_mpi() && arguments.iter().any(names_runtime))
}

/// They make the libraries share memory by the names of files alone.
const VARIABLES: [(&str, &str); 5] = [
    ("UCX_POSIX_USE_PROC_LINK", "n"),
    ("UCX_TLS", "^cma"),
    ("MPIR_CVAR_CH4_CMA_ENABLE", "0"),
    ("OMPI_MCA_btl_vader_single_copy_mechanism", "none"),
    ("OMPI_MCA_smsc", "^cma"),
];

pub fn is_runtime(program: &Executable) -> bool {
    RUNTIMES.iter().any(|runtime| program.path.ends_with(runtime))
}

/// Defaults for all of a node's ranks, since a rank outside a container cannot be reached from inside one either.
pub fn variables(env: &EnvOverlay) -> Vec<(&'static str, &'static str)> {
    let mut variables = VARIABLES.to_vec();
    if leaves_tcp_to_ucx(env) {
        // Without CMA, UCX 1.13 would send a host's large messages over TCP, where MPICH 4.0 hangs in `MPI_Finalize`.
        variables.push(("UCX_TCP_PUT_ENABLE", "n"));
    }
    variables
}

/// UCX warns of a setting for a transport that it does not open. Only a fabric's devices have a port, as in `mlx5_0:1`.
fn leaves_tcp_to_ucx(env: &EnvOverlay) -> bool {
    let has_no_port = |list: &OsString| list.to_string_lossy().split(',').any(|device| !device.contains(':'));
    env.get("UCX_TLS".as_ref()).is_none() && env.get("UCX_NET_DEVICES".as_ref()).is_none_or(has_no_port)
}

/// Copies of `changes` under the names that Apptainer lets into a container whose environment it cleans. Without
/// them each rank would find no launcher, run alone, and succeed. Other commands need none.
pub fn past_cleaning(program: &Executable, arguments: &[OsString], changes: &[EnvChange]) -> Vec<EnvChange> {
    let cleans = |word: &OsString| match word.as_encoded_bytes() {
        b"--cleanenv" | b"--containall" | b"--compat" => true,
        [b'-', letters @ ..] => {
            letters.iter().all(u8::is_ascii_alphabetic) && letters.iter().any(|it| b"eC".contains(it))
        }
        _ => false,
    };
    let is_apptainer = program.path.ends_with("apptainer") || program.path.ends_with("singularity");
    if !is_apptainer || !arguments.iter().any(cleans) {
        return Vec::new();
    }
    let mut copies = Vec::new();
    for change in changes {
        let (EnvChange::Set(name, value) | EnvChange::Default(name, value)) = change else { continue };
        for prefix in ["APPTAINERENV_", "SINGULARITYENV_"] {
            let mut prefixed = OsString::from(prefix);
            prefixed.push(name);
            copies.push(match change {
                EnvChange::Set(..) => EnvChange::Set(prefixed, value.clone()),
                _ => EnvChange::Default(prefixed, value.clone()),
            });
        }
    }
    copies
}
