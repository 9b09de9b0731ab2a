//! Which hosts are silent: those behind any link that is.

use crate::protocol::HostId;
use std::collections::{BTreeMap, BTreeSet};

/// The hosts that have fallen silent, and those that no longer are.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct SilenceChange {
    pub silent: Vec<HostId>,
    pub heard: Vec<HostId>,
}

/// The silent links of the whole tree. It does no I/O.
#[derive(Debug, Default)]
pub(super) struct Silences {
    /// By the host at each link's far end, all that lie behind it.
    links: BTreeMap<HostId, Vec<HostId>>,
    hosts: BTreeSet<HostId>,
}

impl Silences {
    pub fn begin(&mut self, link: HostId, behind: Vec<HostId>) -> SilenceChange {
        self.links.insert(link, behind);
        self.review()
    }

    pub fn end(&mut self, link: HostId) -> SilenceChange {
        self.links.remove(&link);
        self.review()
    }

    /// The host is lost, and will have another link if it comes back.
    pub fn forget(&mut self, host: HostId) {
        self.links.remove(&host);
        if self.hosts.remove(&host) {
            for behind in self.links.values_mut() {
                behind.retain(|&other| other != host);
            }
        }
    }

    fn review(&mut self) -> SilenceChange {
        let before = std::mem::replace(&mut self.hosts, self.links.values().flatten().copied().collect());
        SilenceChange {
            silent: self.hosts.difference(&before).copied().collect(),
            heard: before.difference(&self.hosts).copied().collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_stays_silent_while_any_link_above_it_is() {
        let [parent, child, other] = [1, 2, 3].map(HostId);
        let mut silences = Silences::default();
        assert_eq!(silences.begin(child, vec![child]).silent, [child]);
        assert_eq!(silences.begin(parent, vec![parent, child, other]).silent, [parent, other]);
        assert_eq!(silences.end(parent).heard, [parent, other]);
        silences.forget(child);
        assert_eq!(silences.end(child), SilenceChange::default());
    }
}
