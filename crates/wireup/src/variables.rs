//! The variables by which a rank finds its place and the server.

use crate::Family;
use crate::exchange::ServerConfig;
use crate::world::world_name;
use muster_message::World;
use muster_model::{EnvChange, Field, Protocol, Rank};
use std::ffi::OsStr;

/// What the launchers of Open MPI and Intel MPI would set for ranks that outnumber their CPUs.
pub const YIELDING: [(&str, &str); 4] = [
    ("OMPI_MCA_mpi_yield_when_idle", "1"),
    ("I_MPI_WAIT_MODE", "1"),
    ("I_MPI_THREAD_YIELD", "2"),
    ("I_MPI_SPIN_COUNT", "1"),
];

/// How a PMI-1 or PMI-2 client reaches the server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PmiChannel {
    /// An inherited socket with this number. Every client knows this way.
    Descriptor(i32),
    /// The world's port, which outlasts wrappers that close descriptors and serves one program after another.
    Port,
    /// None at all, so that it runs alone.
    Closed,
}

/// Whether the variable would tie a rank to the job, of any launcher, inside which muster was started.
pub fn is_stale_variable(name: &OsStr) -> bool {
    const PREFIXES: [&str; 19] = [
        "PMIX_SERVER_",
        "PMIX_DSTORE_",
        "OMPI_COMM_WORLD_",
        "OMPI_MCA_ess",
        "OMPI_MCA_orte_hnp_uri",
        "OMPI_MCA_orte_orte_hnp_uri",
        "OMPI_MCA_orte_local_daemon_uri",
        "OMPI_MCA_orte_launch",
        "OMPI_MCA_orte_bound_at_launch",
        "I_MPI_HYDRA_UUID",
        "OMPI_MCA_orte_ess_",
        "OMPI_MCA_orte_precondition_transports",
        "OMPI_MCA_schizo",
        "OMPI_PARENT_PORT",
        "MPI_LOCAL",
        "PMI_LOCAL_",
        "PALS_LOCAL_",
        "PALS_RANKID",
        "PALS_NODEID",
    ];
    const PMI: [&str; 7] = ["FD", "PORT", "ID", "RANK", "SIZE", "SPAWNED", "JOBID"];
    const PMIX: [&str; 8] =
        ["NAMESPACE", "RANK", "ID", "HOSTNAME", "VERSION", "SECURITY_MODE", "GDS_MODULE", "BFROP_BUFFER_TYPE"];
    let name = name.to_str().unwrap_or_default();
    PREFIXES.iter().any(|prefix| name.starts_with(prefix))
        || name.strip_prefix("PMI_").is_some_and(|rest| PMI.contains(&rest))
        || name.strip_prefix("PMIX_").is_some_and(|rest| PMIX.contains(&rest))
}

/// The changes for the ranks of one program. `port` is where the node listens for the world.
///
/// `family` is the program's own, if its file tells. A subprocess of the other family must then run alone: Open MPI
/// does if it finds no server. MPICH 5 aborts if it finds only PMIx, so it is given a world of one at the port.
pub fn rank_variables(
    config: &ServerConfig,
    world: &World,
    port: u16,
    channel: PmiChannel,
    family: Option<Family>,
) -> Vec<EnvChange> {
    let mut changes = vec![
        EnvChange::set("MUSTER_RANK", Field::Rank),
        EnvChange::set("MUSTER_SIZE", Field::Size),
        EnvChange::set("MUSTER_LOCAL_RANK", Field::LocalRank),
        EnvChange::set("MUSTER_LOCAL_SIZE", Field::LocalSize),
    ];
    if config.offer.includes(Protocol::Pmi1) {
        changes.extend(pmi_variables(config, world, port, channel));
    }
    if config.offer.includes(Protocol::Pmix) {
        changes.extend([
            EnvChange::set("OMPI_COMM_WORLD_RANK", Field::Rank),
            EnvChange::set("OMPI_COMM_WORLD_SIZE", Field::Size),
            EnvChange::set("OMPI_COMM_WORLD_LOCAL_RANK", Field::LocalRank),
            EnvChange::set("OMPI_COMM_WORLD_LOCAL_SIZE", Field::LocalSize),
            EnvChange::set("OMPI_COMM_WORLD_NODE_RANK", Field::LocalRank),
        ]);
        if family != Some(Family::Mpich) {
            changes.extend(pmix_variables(config, world, port));
        }
    }
    if config.crowded {
        changes.extend(YIELDING.map(|(name, value)| EnvChange::default(name, value)));
    }
    changes
}

/// 32 hexadecimal digits on which all ranks agree, and in which jobs differ.
fn job_key(config: &ServerConfig) -> String {
    let key: u128 = config.job.bytes().fold(0, |key, byte| key.wrapping_mul(257).wrapping_add(byte.into()));
    format!("{key:032x}")
}

/// JAX takes this for the address of Open MPI's launcher. It has rank 0 listen on that host, at a port that it takes from
/// bits 12 to 23 of the job's number. Nothing connects to the URI's own port.
fn launcher_uri(config: &ServerConfig, world: &World) -> String {
    let first = world.map.node_of(Rank(0));
    let is_spread = world.map.nodes().any(|node| node != first);
    let host = if is_spread { config.host(first) } else { "127.0.0.1" };
    let name = world_name(&config.job, world.id);
    let port_bits = name.bytes().fold(0, |bits: u32, byte| (bits * 257 + u32::from(byte)) % 4093);
    format!("{}.0;tcp://{host}:0", (1 << 24) | (port_bits << 12))
}

fn pmi_variables(config: &ServerConfig, world: &World, port: u16, channel: PmiChannel) -> Vec<EnvChange> {
    let key = job_key(config);
    let uuid = [&key[..8], &key[8..12], &key[12..16], &key[16..20], &key[20..]].join("-");
    let mut changes = vec![
        EnvChange::set("PMI_RANK", Field::Rank),
        EnvChange::set("PMI_SIZE", Field::Size),
        EnvChange::set("MPI_LOCALRANKID", Field::LocalRank),
        EnvChange::set("MPI_LOCALNRANKS", Field::LocalSize),
        // Intel MPI keys its PSM3 transport with this, and cannot reach a spawned world without it.
        EnvChange::set("I_MPI_HYDRA_UUID", uuid),
        // MPICH 5 aborts when it sees two protocols and is not told which to use.
        EnvChange::default("MPIR_CVAR_PMI_VERSION", "1"),
    ];
    match channel {
        PmiChannel::Descriptor(fd) => changes.push(EnvChange::set("PMI_FD", fd.to_string())),
        PmiChannel::Port => {
            changes.extend([
                EnvChange::set("PMI_PORT", format!("127.0.0.1:{port}")),
                EnvChange::set("PMI_ID", Field::Rank),
            ]);
        }
        PmiChannel::Closed => {}
    }
    changes.extend(world.parent.map(|_| EnvChange::set("PMI_SPAWNED", "1")));
    changes
}

fn pmix_variables(config: &ServerConfig, world: &World, port: u16) -> Vec<EnvChange> {
    let uri = format!("{}.0;tcp4://127.0.0.1:{port}", config.job);
    let key = job_key(config);
    let mut changes = vec![
        EnvChange::set("PMIX_NAMESPACE", world_name(&config.job, world.id)),
        EnvChange::set("PMIX_RANK", Field::Rank),
        EnvChange::set("PMIX_HOSTNAME", Field::Host),
        // Otherwise newer clients file this node's facts under the name up to its first dot, and do not find them.
        EnvChange::set("PMIX_MCA_pmix_keep_fqdn_hostnames", "1"),
        // Without this, PMIx 3 takes the server for one too old to hold the data of other worlds' ranks.
        EnvChange::set("PMIX_VERSION", "4.1.0"),
        EnvChange::set("PMIX_SECURITY_MODE", "native"),
        EnvChange::set("PMIX_GDS_MODULE", "hash"),
        EnvChange::set("PMIX_BFROP_BUFFER_TYPE", "PMIX_BFROP_BUFFER_NON_DESC"),
        // Without this, Open MPI 4 passes over the server and runs as lone ranks.
        EnvChange::set("OMPI_MCA_schizo", "ompi"),
        // Without this, it binds itself as its parameters say, whatever the plan is.
        EnvChange::set("OMPI_MCA_orte_bound_at_launch", "1"),
        EnvChange::set("OMPI_MCA_orte_hnp_uri", launcher_uri(config, world)),
        // Open MPI 4 reads this longer name first. With a launcher's URI it would refuse to spawn or connect.
        EnvChange::set("OMPI_MCA_orte_orte_hnp_uri", ""),
        // It keys its PSM transports with this.
        EnvChange::set("OMPI_MCA_orte_precondition_transports", format!("{}-{}", &key[..16], &key[16..])),
        EnvChange::set("OMPI_UNIVERSE_SIZE", config.universe.to_string()),
    ];
    // A client picks its encoding by the newest of these names that it knows.
    changes.extend(["21", "3", "4", "41"].map(|version| EnvChange::set(format!("PMIX_SERVER_URI{version}"), &uri)));
    changes
}
