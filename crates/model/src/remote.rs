//! What the user said about reaching other hosts.

use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Remote {
    /// The way to start processes on other hosts, in lower case and unchecked: `ssh`, `rsh`, `slurm`, `fork`, ...
    pub launcher: Option<String>,
    /// The launcher's program, which may be followed by arguments of its own. Empty for the usual one. With
    /// `{host}` in it, it is a whole command.
    pub launcher_command: Vec<String>,
    /// Further arguments for the launcher, ahead of the host's name.
    pub launcher_args: Vec<String>,
    /// The network interface, or a list of interfaces and subnets, over which the hosts reach each other.
    pub interface: Option<String>,
    /// The name by which other hosts reach this one.
    pub local_name: Option<String>,
    pub forward_x11: Option<bool>,
    /// Copy the programs to the hosts first.
    pub preload_binary: bool,
    /// Copy the programs' libraries with them, but for the system's own.
    pub preload_libraries: bool,
    /// Files to copy into the ranks' working folder on each host first.
    pub preload_files: Vec<String>,
    /// What a hostfile says about single hosts, by their names as written.
    pub logins: BTreeMap<String, Login>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Login {
    pub user: Option<String>,
    pub port: Option<u16>,
    /// The host's name on the network that its ranks should use.
    pub interface_name: Option<String>,
}
