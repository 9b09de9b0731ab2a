//! Where a pool last ran, so that jobs which were meant for a cluster do not start on its login node unasked.

use super::host_options::HostOptions;
use crate::error::{Error, say};
use crate::pool::client::{living_keeper, read_job_table};
use muster_api::JobState;
use muster_model::{counted, hostlist, printable};
use muster_node::machine;
use muster_pool::folder::Folder;
use serde::{Deserialize, Serialize};
use std::path::PathBuf;

/// The options of `pool start` that say which nodes the pool has.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NodeOptions {
    pub options: HostOptions,
    pub cluster: Option<PathBuf>,
    #[serde(default)]
    pub no_nodes: bool,
}

/// What a start notes in the folder for the next one.
#[derive(Debug, Serialize, Deserialize)]
pub struct LastStart {
    /// As a folded list.
    pub hosts: String,
    /// `None` if the hosts were only lent, so that they cannot be asked for again.
    pub site: Option<NodeOptions>,
}

impl LastStart {
    pub fn note(&self, folder: &Folder) -> std::io::Result<()> {
        folder.note_site(&serde_json::to_vec(self)?)
    }

    /// The last start, unless it simply took this machine or its keeper still has its hosts.
    pub fn elsewhere(folder: &Folder) -> Option<Self> {
        let earlier = serde_json::from_slice::<Self>(&folder.noted_site()).ok()?;
        let is_here = earlier.named_site().is_none() && earlier.was_here();
        (!is_here && living_keeper(folder).is_none()).then_some(earlier)
    }

    fn was_here(&self) -> bool {
        hostlist::is_local(&self.hosts, &machine::host_name())
    }

    pub fn named_site(&self) -> Option<NodeOptions> {
        self.site.clone().filter(|site| site.options.names_hosts() || site.cluster.is_some() || site.no_nodes)
    }

    /// Refuses to move jobs to this machine that wait or may be retried. `is_here` says that the start would take it.
    pub fn go_on(&self, folder: &Folder, is_here: bool) -> Result<(), Error> {
        if is_here && self.was_here() {
            return Ok(());
        }
        let jobs = match read_job_table(folder).map(|job_table| job_table.counts()) {
            Ok(counts) if counts.unfinished() > 0 => Some(counted(counts.unfinished(), "unfinished job")),
            Ok(counts) if counts.is_success() => None,
            Ok(counts) => Some(counted(counts.sum(&JobState::UNSUCCESSFUL) - counts.unneeded, "unsuccessful job")),
            Err(_) => Some("a damaged journal".into()),
        };
        let hosts = if self.hosts.is_empty() { "the nodes that join".into() } else { printable(&self.hosts) };
        if !is_here {
            let with = jobs.map(|jobs| format!(" with {jobs}")).unwrap_or_default();
            say(format!("going on{with} on {hosts}, as before; --host or --cluster names other hosts"));
        } else if let Some(jobs) = jobs {
            return Err(Error::refused(format!(
                "the pool has {jobs}, and was lent {hosts}; start it in an allocation, or name hosts, as in --host localhost"
            )));
        }
        Ok(())
    }
}
