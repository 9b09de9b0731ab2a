//! The variables that ranks start from, and those that muster adds to a job's own.

pub mod tmpdir;

use muster_message::{Setup, World};
use muster_model::{EnvChange, Environment, Field, Inherit, Protocol, Rank};
use muster_wireup::ServerConfig;
use std::borrow::Cow;
use std::ffi::OsStr;
use std::path::Path;

/// Whether the variable describes the machine or the login that it was set on.
fn belongs_to_host(name: &OsStr) -> bool {
    const NAMES: [&str; 19] = [
        "HOSTNAME",
        "HOST",
        "DISPLAY",
        "WAYLAND_DISPLAY",
        "XAUTHORITY",
        "DBUS_SESSION_BUS_ADDRESS",
        "XDG_RUNTIME_DIR",
        "KRB5CCNAME",
        "CUDA_VISIBLE_DEVICES",
        "ROCR_VISIBLE_DEVICES",
        "HIP_VISIBLE_DEVICES",
        "ZE_AFFINITY_MASK",
        "GPU_DEVICE_ORDINAL",
        "SLURMD_NODENAME",
        "SLURM_NODEID",
        "SLURM_CPUS_ON_NODE",
        "SLURM_TOPOLOGY_ADDR",
        "PBS_NODENUM",
        "PBS_VNODENUM",
    ];
    let name = name.to_str().unwrap_or_default();
    NAMES.contains(&name) || name.starts_with("SSH_") || name.starts_with("XDG_SESSION_")
}

/// Fits the caller's environment to this node: it loses the marks and the defaults of an enclosing job, and away from
/// home it takes this host's values for what belongs to a host.
pub fn localize(setup: &mut Setup) {
    let env = &mut setup.environment;
    muster_model::drop_inherited_defaults(env);
    env.retain(|name, _| !muster_wireup::is_stale_variable(name));
    let is_home = setup.home == Some(setup.node);
    if !is_home {
        env.retain(|name, _| !belongs_to_host(name));
        env.extend(std::env::vars_os().filter(|(name, _)| belongs_to_host(name)));
    }
    // On another host, the folder would be left behind where nobody looks for it.
    let may_make = is_home && !setup.is_probe;
    if let Some(written) = env.remove(OsStr::new(tmpdir::NAME))
        && let Some(folder) = tmpdir::settle(&written, Path::new(&setup.folder), may_make)
    {
        env.insert(tmpdir::NAME.into(), folder);
    }
}

pub fn inherited<'a>(all: &'a Environment, inherit: &Inherit) -> Cow<'a, Environment> {
    match inherit {
        Inherit::All => Cow::Borrowed(all),
        Inherit::Only(names) => {
            Cow::Owned(names.iter().filter_map(|name| Some((name.clone(), all.get(name)?.clone()))).collect())
        }
    }
}

/// What the config file adds for the protocols on offer.
pub fn configured(setup: &Setup) -> Vec<EnvChange> {
    let offered = Protocol::ALL.into_iter().filter(|&protocol| setup.settings.mpi.includes(protocol));
    let pairs = offered.flat_map(|protocol| &setup.settings.options(protocol).env);
    pairs.map(|(name, value)| EnvChange::set(name, value)).collect()
}

/// What `torch.distributed` reads, as torchrun sets it.
pub fn torch(config: &ServerConfig, world: &World, port: u16) -> Vec<EnvChange> {
    let first = world.map.node_of(Rank(0));
    let is_spread = world.map.nodes().any(|node| node != first);
    vec![
        EnvChange::set("RANK", Field::Rank),
        EnvChange::set("WORLD_SIZE", Field::Size),
        EnvChange::set("LOCAL_RANK", Field::LocalRank),
        EnvChange::set("LOCAL_WORLD_SIZE", Field::LocalSize),
        EnvChange::set("GROUP_RANK", Field::Node),
        EnvChange::default("MASTER_ADDR", if is_spread { config.host(first) } else { "127.0.0.1" }),
        EnvChange::default("MASTER_PORT", port.to_string()),
    ]
}
