//! What the user said about reaching other hosts.

use crate::resources::Cluster;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// How to reach other hosts, and what to send them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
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
    /// With those: the folders whose libraries stay behind, if not the system's.
    pub unsent_folders: Option<Vec<String>>,
    /// Files to copy into the ranks' working folder on each host first.
    pub preload_files: Vec<String>,
    /// What a hostfile says about single hosts, by their names as written.
    pub logins: BTreeMap<String, Login>,
}

impl Remote {
    /// Has the cluster's nodes reached where its file says.
    pub fn add_addresses(&mut self, cluster: &Cluster) {
        for (name, address) in &cluster.addresses {
            self.logins.entry(name.clone()).or_default().address = Some(address.clone());
        }
    }

    /// The name or the address under which a login reaches the host.
    pub fn address_of<'a>(&'a self, host: &'a str) -> &'a str {
        self.logins.get(host).and_then(|login| login.address.as_deref()).unwrap_or(host)
    }
}

/// How to log in to one host.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Login {
    /// Where the host is reached, if not under its name.
    pub address: Option<String>,
    pub user: Option<String>,
    pub port: Option<u16>,
    /// The host's name on the network that its ranks should use.
    pub interface_name: Option<String>,
}
