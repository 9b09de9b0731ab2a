//! Where a pool last ran, so that jobs which were meant for a cluster do not start on its login node unasked.

use super::client::connect;
use super::wanted::HostOptions;
use crate::error::{Error, say};
use muster_model::{counted, hostlist, printable};
use muster_node::machine;
use muster_pool::folder::Folder;
use serde::{Deserialize, Serialize};
use std::path::PathBuf;

/// The options of `pool start` that say which nodes the pool has.
#[derive(Debug, Serialize, Deserialize)]
pub struct Site {
    pub options: HostOptions,
    pub cluster: Option<PathBuf>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Earlier {
    /// As a folded list.
    pub hosts: String,
    /// `None` if the hosts were only lent, so that they cannot be asked for again.
    pub site: Option<Site>,
}

impl Earlier {
    pub fn note(&self, folder: &Folder) {
        folder.note_site(&serde_json::to_vec(self).unwrap_or_default());
    }

    /// Where a start that names no hosts goes on with the folder's unfinished jobs, if that is not simply here.
    pub fn site_to_resume(folder: &Folder) -> Result<Option<Site>, Error> {
        let Ok(Self { hosts, site }) = serde_json::from_slice(&folder.noted_site()) else { return Ok(None) };
        let was_named = site.as_ref().is_some_and(|site| site.options.names_hosts() || site.cluster.is_some());
        let is_here = !was_named && hostlist::is_local(&hosts, &machine::host_name());
        if is_here || connect(folder, folder.keeper())?.is_some() {
            return Ok(None);
        }
        let unfinished = folder.read_book().map_or(0, |(book, _)| book.tally().unfinished());
        let (jobs, hosts) = (counted(unfinished, "unfinished job"), printable(hosts));
        if unfinished == 0 {
            Ok(None)
        } else if was_named {
            say(format!("going on with {jobs} on {hosts}, as before; --host or --cluster names other hosts"));
            Ok(site)
        } else {
            Err(Error::refused(format!(
                "the pool has {jobs}, and was lent {hosts}; start it in an allocation, or name hosts, as in --host localhost"
            )))
        }
    }
}
