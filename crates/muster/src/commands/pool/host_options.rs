//! Which hosts a pool takes: those that are named, or the surrounding allocation's, or this machine.

use crate::error::Error;
use crate::this_process::ThisProcess;
use muster_batch::job::{number, time_left};
use muster_model::hostlist::{self, HostIndex};
use muster_model::placement::{Placement, Scheduler};
use muster_model::resources::Cluster;
use muster_model::{HostSettings, Remote};
use muster_node::machine;
use muster_pool::nodes::{Cores, PoolHosts};
use muster_syntax::flags::Parsed;
use muster_syntax::{ProcessEnv, config, run::RUN, values};
use serde::{Deserialize, Serialize};
use std::ffi::{OsStr, OsString};
use std::time::Duration;

#[derive(Clone, Debug, clap::Args, Serialize, Deserialize)]
pub struct HostOptions {
    /// The hosts, as in a,b:8,n[1-4]; a number after a name says how many cores to take
    #[arg(short = 'H', long, visible_alias = "hosts", value_name = "LIST")]
    host: Option<String>,
    /// A file of hosts, as mpirun or mpiexec takes it
    #[arg(long, value_name = "FILE")]
    hostfile: Option<OsString>,
    /// How to start muster on them, as for 'muster run'
    #[arg(long, value_name = "HOW", allow_hyphen_values = true)]
    launcher: Option<OsString>,
    /// The interfaces or subnets over which other hosts reach this one
    #[arg(long, value_name = "LIST")]
    iface: Option<OsString>,
    /// Go on without the hosts that are not reached in this time, and take them in later (default 60)
    #[arg(long, value_name = "SECONDS")]
    start_timeout: Option<OsString>,
    /// A host that is silent for this long is lost (default 300, and for 'pool join' at most the pool's)
    #[arg(long, value_name = "SECONDS")]
    host_timeout: Option<OsString>,
    /// How long the hosts can be had (default: until the allocation ends); no job starts that would run past that
    #[arg(short, long, value_name = "LIMIT", value_parser = time_limit)]
    time: Option<Duration>,
}

fn time_limit(text: &str) -> Result<Duration, String> {
    values::time_limit(text).map_err(|error| error.to_string())?.ok_or("expected a time above zero".into())
}

/// A pool counts a Slurm allocation in CPUs, however many tasks it was asked for.
struct InCpus;

impl ProcessEnv for InCpus {
    fn read(&self, path: &OsStr) -> std::io::Result<Vec<u8>> {
        ThisProcess.read(path)
    }

    fn var(&self, name: &str) -> Option<OsString> {
        ThisProcess.var(name).filter(|_| name != "SLURM_TASKS_PER_NODE")
    }
}

impl HostOptions {
    pub fn names_hosts(&self) -> bool {
        self.host.is_some() || self.hostfile.is_some()
    }

    /// With what these leave open taken from `other`.
    pub fn or(self, other: Self) -> Self {
        Self {
            host: self.host.or(other.host),
            hostfile: self.hostfile.or(other.hostfile),
            launcher: self.launcher.or(other.launcher),
            iface: self.iface.or(other.iface),
            start_timeout: self.start_timeout.or(other.start_timeout),
            host_timeout: self.host_timeout.or(other.host_timeout),
            time: self.time.or(other.time),
        }
    }

    pub fn for_any_folder(&self) -> Self {
        let hostfile = self.hostfile.as_ref().and_then(|path| std::path::absolute(path).ok());
        Self { hostfile: hostfile.map(Into::into), ..self.clone() }
    }

    /// `described` gives the hosts if none are named, and it has any.
    pub fn resolve(&self, described: Option<&Cluster>) -> Result<(PoolHosts, Remote, HostSettings), Error> {
        let flags = [
            ("--host", self.host.clone().map(Into::into)),
            ("--hostfile", self.hostfile.clone()),
            ("--launcher", self.launcher.clone()),
            ("--iface", self.iface.clone()),
            ("--start-timeout", self.start_timeout.clone()),
            ("--host-timeout", self.host_timeout.clone()),
        ];
        let words = flags.into_iter().filter_map(|(flag, value)| Some([flag.into(), value?])).flatten();
        let Parsed::Launch(request) = RUN.parse(&Vec::from_iter(words.chain(["pool".into()])), &InCpus)? else {
            unreachable!("none of these flags asks for a text");
        };
        let (placement, settings) =
            (request.placement, config::resolve(&request.overrides, &ThisProcess)?.settings.hosts);
        let listed = described.filter(|cluster| !cluster.nodes.is_empty() && !self.names_hosts());
        let hosts =
            listed.map(|cluster| cluster.nodes.iter().map(|node| (node.name.clone(), Cores::AsDescribed)).collect());
        let batch = placement.scheduler;
        let wanted = PoolHosts {
            hosts: hosts.unwrap_or_else(|| self.hosts(&placement)),
            is_allocation: batch.is_some(),
            memory: batch.and_then(|_| number("SLURM_MEM_PER_NODE")).filter(|&megabytes| megabytes > 0),
            ends: self.time.or_else(|| batch.and_then(|_| time_left())).map(|left| muster_pool::wall_clock() + left),
            terms: None,
        };
        let mut remote = placement.remote;
        if let Some(cluster) = described {
            remote.add_addresses(cluster);
        }
        Ok((wanted, remote, settings))
    }

    fn hosts(&self, placement: &Placement) -> Vec<(String, Cores)> {
        let (mut index, mut hosts) = (HostIndex::default(), Vec::<(String, Option<u32>)>::new());
        for mention in &placement.hosts {
            match hosts.get_mut(index.insert(&mention.name)) {
                Some((_, sum)) => *sum = sum.iter().chain(&mention.slots).copied().reduce(u32::saturating_add),
                None => hosts.push((mention.name.clone(), mention.slots)),
            }
        }
        // To mpirun a bare name in a list is one slot, and PBS lists a whole node once.
        let bare = self.host.iter().flat_map(|list| hostlist::items(list)).filter(|item| !item.contains(':'));
        let bare: std::collections::HashSet<_> = bare.flat_map(hostlist::expand).flatten().collect();
        let lists_nodes =
            placement.scheduler == Some(Scheduler::Pbs) && hosts.iter().all(|(_, slots)| *slots == Some(1));
        let cores = |name: &String, slots| match slots {
            None => Cores::All,
            Some(1) if bare.contains(name) || (lists_nodes && !self.names_hosts()) => Cores::All,
            Some(slots) if self.names_hosts() => Cores::Exactly(slots),
            Some(slots) => Cores::AtMost(slots),
        };
        let hosts: Vec<_> = hosts
            .into_iter()
            .map(|(name, slots)| (cores(&name, slots), name))
            .map(|(cores, name)| (name, cores))
            .collect();
        if hosts.is_empty() { vec![(machine::host_name(), Cores::All)] } else { hosts }
    }
}
